//! What is particular to plain web servers: signed addresses, and servers that know no ranges.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use object_store::client::HttpRequest;
use object_store::{GetRange, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tokio::sync::OnceCell;
use url::{Position, Url};

use super::client::Object;
use super::errors::status;
use super::read::{head, receive, stat_of};
use super::runtime::turn;
use super::transport::Streamed;
use crate::internal::{ErrorMethods, PerProcess, lock};
use crate::store::atomic::in_temporary_folder;
use crate::store::map::map_range;
use crate::store::system::Stat;
use crate::{Buffer, Error, Result, error};

/// More than a Loader has open at a time.
const MOST_DOWNLOADS: usize = 32;
/// What browsers leave in an address, but a request line cannot have.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The latest files from servers without ranges, in temporary files that have no name.
static DOWNLOADS: PerProcess<Mutex<VecDeque<Download>>> = PerProcess::new();

struct Download {
    address: WebAddress,
    stat: Stat,
    bytes: Arc<OnceCell<Buffer>>,
}

/// An address to be asked for exactly as it was given, since a signature covers its spelling.
///
/// It travels beside the request, so object_store neither escapes it nor quotes it in an error.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct WebAddress(Arc<Url>);

impl WebAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).map_err(|fault| error!(Value, "not a valid URL: {fault}"))?;
        let address = Self(Arc::new(url));
        if address.address(&mut HttpRequest::new(Vec::new().into())).is_none() {
            return Err(error!(
                Value,
                "not a valid URL: it is too long, or has a letter to escape"
            ));
        }
        Ok(address)
    }

    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// Sends `request` here, with any user and password. `parse` has seen that this can be done.
    pub fn address(&self, request: &mut HttpRequest) -> Option<()> {
        let rest = &self.0[Position::BeforePath..Position::AfterQuery];
        let plain = format!("{}{}", self.origin(), utf8_percent_encode(rest, UNSENDABLE));
        *request.uri_mut() = plain.parse().ok()?;
        if !self.0.username().is_empty() || self.0.password().is_some() {
            let login = format!("{}:{}", self.0.username(), self.0.password().unwrap_or_default());
            let login: Vec<u8> = percent_decode_str(&login).collect();
            let encoded = base64::engine::general_purpose::STANDARD.encode(login);
            let mut value = HeaderValue::from_str(&format!("Basic {encoded}")).ok()?;
            value.set_sensitive(true);
            request.headers_mut().insert("authorization", value);
        }
        Some(())
    }
}

pub(super) fn cannot_list() -> Error {
    Error::os(libc::ENOENT, "no such file, and HTTP has no folders or globs: list the files' URLs")
}

/// Asks with HEAD, or else for one byte: a signed address is good for GET alone.
pub(super) async fn stat(object: &Object) -> Result<Stat> {
    if object.is_folder_name {
        return Err(cannot_list());
    }
    forget_download(object);
    let refused = match head(object).await {
        Ok(stat) => return Ok(stat),
        Err(error) => error,
    };
    let lacks_length = refused.to_string().contains("Content-Length");
    if !lacks_length && !matches!(status(&refused), Some(400..=405 | 501)) {
        return Err(object.explain(refused));
    }
    let mut options = object.get_options();
    options.extensions.insert(Streamed);
    let ranged =
        object_store::GetOptions { range: Some(GetRange::Bounded(0..1)), ..options.clone() };
    let reply = match object.store().get_opts(&object.key, ranged).await {
        // The server knows no ranges, or the file is empty.
        Err(error)
            if matches!(error, object_store::Error::NotSupported { .. })
                || status(&error) == Some(416) =>
        {
            object.store().get_opts(&object.key, options).await
        }
        reply => reply,
    };
    reply.map(|reply| stat_of(&reply.meta)).map_err(|error| object.explain(error))
}

/// Whether this file has had to be fetched whole.
pub(super) fn is_downloaded(object: &Object, stat: &Stat) -> bool {
    object.web.is_some() && lock(DOWNLOADS.get()).iter().any(|one| one.is_of(object, stat))
}

/// All of a file, fetched once for everyone who wants some of it.
pub(super) async fn download(object: &Object, stat: &Stat) -> Result<Buffer> {
    let Some(address) = &object.web else {
        return Err(error!(Io, "the server does not answer a request for a range of bytes"));
    };
    let cell = {
        let mut downloads = lock(DOWNLOADS.get());
        let place = downloads.iter().position(|one| one.is_of(object, stat));
        let download = place.and_then(|place| downloads.remove(place)).unwrap_or_else(|| {
            Download { address: address.clone(), stat: stat.clone(), bytes: Arc::default() }
        });
        let cell = download.bytes.clone();
        downloads.push_front(download);
        downloads.truncate(MOST_DOWNLOADS);
        cell
    };
    let fetch = || async {
        let _turn = turn().await;
        let file = tempfile::tempfile().map_err(in_temporary_folder)?;
        let mut land = |offset: usize, bytes: &[u8]| {
            file.write_all_at(bytes, offset as u64).map_err(in_temporary_folder)
        };
        receive(object, stat, None, &mut land).await?;
        map_range(&file, 0..stat.size)
    };
    cell.get_or_try_init(fetch).await.cloned()
}

/// Forgets any download from this address, which may have changed within one tick of its clock.
fn forget_download(object: &Object) {
    lock(DOWNLOADS.get()).retain(|one| Some(&one.address) != object.web.as_ref());
}

impl Download {
    fn is_of(&self, object: &Object, stat: &Stat) -> bool {
        Some(&self.address) == object.web.as_ref() && self.stat == *stat
    }
}
