//! object_store's errors as ours, with the system's code that fits and no secret.
//!
//! Its own messages quote the server's reply, which may repeat a key or a signature. So only the
//! status and the code are taken from a reply.

use std::error::Error as StdError;
use std::io;

use object_store::client::{HttpError, HttpErrorKind};

use super::settings::Config;
use crate::internal::ErrorMethods;
use crate::store::system::changed;
use crate::{Error, error};

/// What the addresses have in them at which a cloud's machine gets its own credentials.
const CREDENTIAL_PATHS: [&str; 4] =
    ["/latest/api/token", "/latest/meta-data/", "/computeMetadata/", "/metadata/identity/"];
const CREDENTIALS: &str = "set them in the environment or the storage options, or pass the option \
                           anon for a public bucket";

pub(super) fn explain(error: object_store::Error, config: &Config) -> Error {
    let text = error.to_string();
    if CREDENTIAL_PATHS.iter().any(|path| text.contains(path)) {
        return Error::os(libc::EACCES, format!("no credentials were found: {CREDENTIALS}"));
    }
    if let Some(status) = status(&error) {
        return refusal(status, between(&text, "<Code>", "</Code>").map(|code| config.scrub(code)));
    }
    if let Some(fault) = causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
        return unreachable(fault, config);
    }
    if text.contains("redirect without LOCATION") {
        return error!(Io, "the bucket is in another region: set the option region, or AWS_REGION");
    }
    let deepest = causes(&error).last().map(ToString::to_string).unwrap_or(text);
    let message = deepest.split('<').next().unwrap_or_default();
    error!(Io, "{}", config.scrub(message).escape_debug())
}

/// The HTTP status with which a server refused. object_store tells it only in its message.
pub(super) fn status(error: &object_store::Error) -> Option<u16> {
    let text = causes(error).last()?.to_string();
    text.strip_prefix("Server returned non-2xx status code: ")?.get(..3)?.parse().ok()
}

fn refusal(status: u16, code: Option<String>) -> Error {
    let code = code.filter(|code| code.chars().all(char::is_alphanumeric));
    let reply = match &code {
        Some(code) => format!("HTTP {status}, {code}"),
        None => format!("HTTP {status}"),
    };
    match status {
        404 | 410 if matches!(code.as_deref(), Some("NoSuchBucket" | "ContainerNotFound")) => {
            Error::os(libc::ENOENT, format!("no such bucket ({reply})"))
        }
        404 | 410 => Error::os(libc::ENOENT, format!("no such file ({reply})")),
        401 | 403 => {
            Error::os(libc::EACCES, format!("permission denied ({reply}): check the credentials"))
        }
        412 | 416 => changed(),
        408 | 429 | 500.. => Error::os(
            libc::EIO,
            format!("the server kept failing ({reply}): the option max_retries waits for longer"),
        ),
        _ => error!(Io, "the server refused the request ({reply})"),
    }
}

/// A fault on the way to the server or back, which retries have not overcome.
pub(super) fn unreachable(fault: &HttpError, config: &Config) -> Error {
    let system = causes(fault).filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
    let code = system.and_then(io::Error::raw_os_error).unwrap_or(match fault.kind() {
        HttpErrorKind::Timeout => libc::ETIMEDOUT,
        HttpErrorKind::Connect => libc::ECONNREFUSED,
        HttpErrorKind::Request | HttpErrorKind::Interrupted => libc::ECONNRESET,
        _ => libc::EIO,
    });
    let cause = config.scrub(&causes(fault).last().map(ToString::to_string).unwrap_or_default());
    let message = format!("the request failed, even when retried: {cause}");
    Error::os(code, message).caused_by(io::Error::other(cause))
}

/// An error, its cause, and so on.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
