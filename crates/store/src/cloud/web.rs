//! What is particular to plain web servers: signed addresses, and servers that know no ranges.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use object_store::HeaderValue;
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::memory::Buffer;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;
use tokio::sync::OnceCell;
use url::{Position, Url};

use super::config::Config;
use super::object::Object;
use super::provider::HTTP_TOKEN;
use super::read::receive;
use super::runtime::turn;
use crate::atomic::in_temporary_folder;
use crate::map::map_range;
use crate::system::Stat;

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
        if address.uri().is_none() {
            bail!(Value, "not a valid URL: it is too long, or has a letter to escape");
        }
        Ok(address)
    }

    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub fn has_login(&self) -> bool {
        !self.0.username().is_empty() || self.0.password().is_some()
    }

    fn uri(&self) -> Option<http::Uri> {
        let rest = &self.0[Position::BeforePath..Position::AfterQuery];
        format!("{}{}", self.origin(), utf8_percent_encode(rest, UNSENDABLE)).parse().ok()
    }

    /// Sends `request` here, with any login or token. reqwest drops those from a redirect to another
    /// server. The address and the token have been checked, so this cannot fail.
    pub fn address(&self, request: &mut HttpRequest, config: &Config) -> Option<()> {
        *request.uri_mut() = self.uri()?;
        let authorization = if self.has_login() {
            let login = format!("{}:{}", self.0.username(), self.0.password().unwrap_or_default());
            let login: Vec<u8> = percent_decode_str(&login).collect();
            format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login))
        } else if let Some(token) = config.get(HTTP_TOKEN) {
            format!("Bearer {token}")
        } else {
            return Some(());
        };
        let mut value = HeaderValue::from_str(&authorization).ok()?;
        value.set_sensitive(true);
        request.headers_mut().insert("authorization", value);
        Some(())
    }
}

pub(super) fn cannot_list() -> Error {
    Error::os(libc::ENOENT, "no such file, and HTTP has no folders or globs: list the files' URLs")
}

/// Whether this file has had to be fetched whole.
pub(super) fn is_downloaded(object: &Object, stat: &Stat) -> bool {
    object.web.is_some() && lock(DOWNLOADS.get()).iter().any(|one| one.is_of(object, stat))
}

/// All of a file, fetched once for everyone who wants some of it.
pub(super) async fn download(object: &Object, stat: &Stat) -> Result<Buffer> {
    slot(object, stat)?.get_or_try_init(|| fetch_whole(object, stat)).await.cloned()
}

/// Completes the `stat` of a file whose server does not state its size, by downloading it.
pub(super) async fn measure(object: &Object, stat: Stat) -> Result<Stat> {
    let bytes = fetch_whole(object, &stat).await?;
    let stat = Stat { size: bytes.len(), ..stat };
    _ = slot(object, &stat)?.set(bytes);
    Ok(stat)
}

/// The place of this file's bytes, which becomes the latest of the downloads.
fn slot(object: &Object, stat: &Stat) -> Result<Arc<OnceCell<Buffer>>> {
    let Some(address) = &object.web else {
        bail!(Io, "the server does not answer a request for a range of bytes");
    };
    let mut downloads = lock(DOWNLOADS.get());
    let place = downloads.iter().position(|one| one.is_of(object, stat));
    let download = place.and_then(|place| downloads.remove(place)).unwrap_or_else(|| Download {
        address: address.clone(),
        stat: stat.clone(),
        bytes: Arc::default(),
    });
    let slot = download.bytes.clone();
    downloads.push_front(download);
    downloads.truncate(MOST_DOWNLOADS);
    Ok(slot)
}

async fn fetch_whole(object: &Object, stat: &Stat) -> Result<Buffer> {
    // A descriptor is taken only once it is this file's turn.
    let turn = turn().await;
    let file = tempfile::tempfile().map_err(in_temporary_folder)?;
    let mut land = |offset: usize, bytes: &[u8]| {
        file.write_all_at(bytes, offset as u64).map_err(in_temporary_folder)
    };
    let size = receive(object, stat, None, turn, &mut land).await?;
    map_range(&file, 0..size)
}

/// Forgets any download from this address, which may have changed within one tick of its clock.
pub(super) fn forget_download(object: &Object) {
    lock(DOWNLOADS.get()).retain(|one| Some(&one.address) != object.web.as_ref());
}

impl Download {
    fn is_of(&self, object: &Object, stat: &Stat) -> bool {
        Some(&self.address) == object.web.as_ref() && self.stat == *stat
    }
}
