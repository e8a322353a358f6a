//! Why a request failed, with the system's code that fits and no secret.
//!
//! A server's reply may repeat a key or a signature, so only its status and its code are quoted.

use std::error::Error as StdError;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use http::HeaderMap;
use object_store::client::{HttpError, HttpErrorKind};
use stridewise_core::error::{Error, error};

use super::config::Config;
use super::headers::{parse_date, text_of};
use crate::retry::{busy, is_transient, transient};
use crate::system::changed;

/// The codes with which S3 says that a credential is no longer good, some with HTTP 400.
const STALE_CREDENTIAL_CODES: [&str; 5] = [
    "ExpiredToken",
    "InvalidToken",
    "TokenRefreshRequired",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
];

/// The failure of one try. It travels up through object_store as the cause of its error.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub error: Error,
    /// The status with which the store refused, if it did.
    pub status: Option<u16>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
    /// Whether newer credentials may help.
    pub blames_credentials: bool,
}

impl Failure {
    /// What lies behind an error of object_store.
    pub fn of(error: &object_store::Error, config: &Config) -> Self {
        if let Some(failure) = causes(error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        if let Some(fault) = causes(error).find_map(|cause| cause.downcast_ref::<HttpError>()) {
            return Self::unreachable(fault, config);
        }
        if let object_store::Error::NotSupported { .. } = error {
            return Error::os(libc::ESPIPE, "the server does not give ranges of bytes").into();
        }
        let deepest = causes(error).last().map(ToString::to_string).unwrap_or_default();
        let message = deepest.split('<').next().unwrap_or_default();
        error!(Io, "{}", config.scrub(message).escape_debug()).into()
    }

    /// A reply that says no.
    pub fn refusal(status: u16, headers: &HeaderMap, body: &[u8], config: &Config) -> Self {
        let body = String::from_utf8_lossy(body);
        let code = element(&body, "Code").or(text_of(headers, "x-ms-error-code"));
        let code = code.filter(|code| code.chars().all(char::is_alphabetic)).unwrap_or_default();
        let region = text_of(headers, "x-amz-bucket-region").or(element(&body, "Region"));
        let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let region = region.filter(is_name).filter(|_| matches!(status, 301 | 307 | 400 | 403));
        let reply = match code {
            "" => format!("HTTP {status}"),
            _ => format!("HTTP {status}, {}", config.scrub(code)),
        };
        let is_stale = STALE_CREDENTIAL_CODES.contains(&code);
        let denied =
            |remedy| Error::os(libc::EACCES, format!("permission denied ({reply}): {remedy}"));
        let failed = || Error::os(libc::EIO, format!("the server kept failing ({reply})"));
        let error = match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound") => {
                Error::os(libc::ENOENT, format!("no such bucket ({reply})"))
            }
            (404 | 410, _) => Error::os(libc::ENOENT, format!("no such file ({reply})")),
            (_, "RequestTimeTooSkewed") => denied("set this machine's clock"),
            (_, "ExpiredToken") => denied("the credentials have expired, so renew them"),
            (401 | 403, _) | (_, "AccessDenied") => denied("check the credentials"),
            _ if is_stale => denied("check the credentials"),
            (412 | 416, _) => changed(),
            (429 | 503, _) | (_, "SlowDown" | "Throttling") => busy(failed(), retry_after(headers)),
            (408 | 500 | 502 | 504 | 506.., _)
            | (_, "RequestTimeout" | "InternalError" | "OperationAborted") => {
                match retry_after(headers) {
                    Some(pause) => busy(failed(), Some(pause)),
                    None => transient(failed()),
                }
            }
            (301, _) => error!(
                Io,
                "the bucket is in another region, {} ({reply}): set the storage option region, and \
                 any endpoint_url, to match",
                region.unwrap_or("which the server does not name")
            ),
            _ => error!(Io, "the server refused the request ({reply})"),
        };
        // The reply to HEAD has no body, and so no code.
        let blames_credentials = is_stale || status == 403 && code.is_empty();
        Self { error, status: Some(status), region: region.map(str::to_owned), blames_credentials }
    }

    /// A fault on the way to the server or back.
    pub fn unreachable(fault: &HttpError, config: &Config) -> Self {
        let cause =
            config.scrub(&causes(fault).last().map(ToString::to_string).unwrap_or_default());
        let tls = causes(fault).find_map(|cause| cause.downcast_ref::<rustls::Error>());
        if let Some(rustls::Error::InvalidCertificate(_)) = tls {
            let message = format!(
                "the server is not trusted ({cause}): if its authority is your own, name that \
                 certificate's file in SSL_CERT_FILE, or for s3:// in AWS_CA_BUNDLE"
            );
            return Error::os(libc::EPROTO, message).into();
        }
        let request = causes(fault).find_map(|cause| cause.downcast_ref::<reqwest::Error>());
        if request.is_some_and(|request| request.is_builder() || request.is_redirect()) {
            return Error::os(libc::EIO, format!("the request failed: {cause}")).into();
        }
        let system = causes(fault).filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
        let code = system.and_then(io::Error::raw_os_error).unwrap_or(match fault.kind() {
            HttpErrorKind::Timeout => libc::ETIMEDOUT,
            HttpErrorKind::Connect => libc::ECONNREFUSED,
            _ => libc::ECONNRESET,
        });
        let is_silent = code == libc::ETIMEDOUT && request.is_some_and(|one| !one.is_connect());
        let limit = if is_silent { " (the storage option read_timeout allows longer)" } else { "" };
        transient(Error::os(code, format!("the request failed: {cause}{limit}"))).into()
    }

    /// This failure of a request for credentials, as that of the request that needs them. A
    /// service's 404 must not read as a missing file.
    pub fn of_credentials(self) -> Self {
        let error = self.error.within("while getting credentials");
        if is_transient(&error) {
            return error.into();
        }
        Error::os(libc::EACCES, error.to_string()).into()
    }
}

pub(super) fn no_credentials() -> Error {
    let message = "no credentials were found: set them in the environment or the storage options, \
                   or pass the storage option anon for a public bucket";
    Error::os(libc::EACCES, message)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, status: None, region: None, blames_credentials: false }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl StdError for Failure {}

/// The wait that a reply asks for, which HTTP lets it give in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = text_of(headers, "retry-after")?;
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => SystemTime::from(parse_date(text)?).duration_since(SystemTime::now()).ok(),
    }
}

/// An error, its cause, and so on.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The text of the first XML element with this name.
pub(super) fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}
