//! What every try passes through, below object_store. Here a refusal becomes a [`Failure`], while
//! its status and headers are still at hand.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use stridewise_core::error::Error;
use tokio::time::timeout;

use super::config::Config;
use super::errors::{Failure, element, no_credentials};
use super::headers::{normalise, text_of};
use super::web::WebAddress;
use crate::retry::transient;

/// How long a server may be silent, unless the option `read_timeout` says otherwise.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a server may take to join the parts of an upload.
const JOINING_TIMEOUT: Duration = Duration::from_secs(300);
/// The slowest that a request's own bytes are expected to go.
const LEAST_BYTES_A_SECOND: usize = 64 << 10;
/// A page of a listing that is empty to each of object_store's parsers.
const EMPTY_PAGE: &str = "<Page><Blobs></Blobs></Page>";

/// Marks a request for a file's bytes, which are passed on as they come.
#[derive(Clone, Copy)]
pub(super) struct Streamed;

/// Marks a request for a page of a listing, whose reply then carries a [`RawPage`]. object_store
/// would refuse the whole page for one odd key, and would not notice that it is cut.
#[derive(Clone, Copy)]
pub(super) struct Listing;

#[derive(Clone)]
pub(super) struct RawPage(pub Bytes);

/// Who is asked for credentials.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Issuer {
    /// The metadata service, which only a cloud's own machines have.
    Machine,
    Service,
}

impl Issuer {
    /// object_store's own requests for Google's and Azure's tokens are known by their headers.
    fn of(request: &HttpRequest) -> Option<Self> {
        let headers = request.headers();
        if headers.contains_key("metadata-flavor") || headers.contains_key("metadata") {
            return Some(Self::Machine);
        }
        let is_form = text_of(headers, "content-type") == Some("application/x-www-form-urlencoded");
        let is_oauth = is_form && request.method() == Method::POST;
        request.extensions().get().copied().or(is_oauth.then_some(Self::Service))
    }
}

pub(super) struct Connector(pub Config);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Transport::new(options.clone(), self.0.clone()).map(HttpClient::new)
    }
}

pub(super) struct Transport {
    client: HttpClient,
    /// For uploads. The read timeout of `client` also runs while a request is being sent.
    sender: OnceLock<HttpClient>,
    options: ClientOptions,
    config: Config,
    has_succeeded: AtomicBool,
}

impl HttpService for Transport {
    fn call<'a: 'b, 'b>(
        &'a self,
        request: HttpRequest,
    ) -> BoxFuture<'b, Result<HttpResponse, HttpError>>
    where
        Self: 'b,
    {
        let wrap = |failure| HttpError::new(HttpErrorKind::Unknown, failure);
        self.send(request).map(move |reply| reply.map_err(wrap)).boxed()
    }
}

impl Transport {
    pub fn new(mut options: ClientOptions, config: Config) -> object_store::Result<Self> {
        let connector = ReqwestConnector::default();
        // A machine without root certificates can still speak plain HTTP.
        let client = connector.connect(&options).or_else(|_| {
            options = options.clone().with_no_system_certificates(true);
            connector.connect(&options)
        })?;
        let has_succeeded = AtomicBool::new(false);
        Ok(Self { client, sender: OnceLock::new(), options, config, has_succeeded })
    }

    /// Makes one try. A reply that is not [`Streamed`] is whole.
    pub async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, Failure> {
        if let Some(web) = request.extensions_mut().remove::<WebAddress>() {
            web.address(&mut request, &self.config);
        }
        let issuer = Issuer::of(&request);
        let reply = match upload_timeout(&request).filter(|_| issuer.is_none()) {
            None => self.exchange(&self.client, request).await,
            Some(limit) => {
                let reply = timeout(limit, self.exchange(self.sender()?, request)).await;
                reply.unwrap_or_else(|_| {
                    let message = format!("no answer for {} seconds", limit.as_secs());
                    Err(transient(Error::os(libc::ETIMEDOUT, message)).into())
                })
            }
        };
        let has_succeeded = self.has_succeeded.fetch_or(reply.is_ok(), Ordering::Relaxed);
        reply.map_err(|failure| match (issuer, failure.status) {
            (None, _) => failure,
            (Some(Issuer::Machine), Some(401..=405)) => no_credentials().into(),
            (Some(Issuer::Machine), None) if !has_succeeded && !was_hung_up(&failure) => {
                no_credentials().into()
            }
            (Some(_), _) => failure.of_credentials(),
        })
    }

    fn sender(&self) -> Result<&HttpClient, Failure> {
        if let Some(sender) = self.sender.get() {
            return Ok(sender);
        }
        let options = self.options.clone().with_read_timeout_disabled();
        let sender = ReqwestConnector::default().connect(&options);
        let sender = sender.map_err(|error| Failure::of(&error, &self.config))?;
        Ok(self.sender.get_or_init(|| sender))
    }

    async fn exchange(
        &self,
        client: &HttpClient,
        request: HttpRequest,
    ) -> Result<HttpResponse, Failure> {
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let is_listing = request.extensions().get::<Listing>().is_some();
        let is_post = request.method() == Method::POST;
        let unreachable = |fault| Failure::unreachable(&fault, &self.config);
        let (mut head, body) = client.execute(request).await.map_err(unreachable)?.into_parts();
        let status = head.status.as_u16();
        if !head.status.is_success() {
            let body = body.bytes().await.unwrap_or_default();
            return Err(Failure::refusal(status, &head.headers, &body, &self.config));
        }
        normalise(&mut head);
        if is_streamed {
            return Ok(HttpResponse::from_parts(head, body));
        }
        let body = body.bytes().await.map_err(unreachable)?;
        // S3 sends 200 before it joins parts or deletes, and tells of a failure in the body.
        if is_post && element(&String::from_utf8_lossy(&body), "Error").is_some() {
            return Err(Failure::refusal(status, &head.headers, &body, &self.config));
        }
        if is_listing {
            head.extensions.insert(RawPage(body));
            return Ok(HttpResponse::from_parts(head, Bytes::from(EMPTY_PAGE).into()));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// Whether a server took the connection before it failed, and so is there.
fn was_hung_up(failure: &Failure) -> bool {
    failure.error.raw_os_error() == Some(libc::ECONNRESET)
}

/// How long a request may take in all, if it needs longer than the read timeout allows.
fn upload_timeout(request: &HttpRequest) -> Option<Duration> {
    let sending = (request.body().content_length() / LEAST_BYTES_A_SECOND) as u64;
    let query = request.uri().query().unwrap_or_default();
    if request.method() == Method::POST && query.contains("uploadId=") {
        return Some(JOINING_TIMEOUT);
    }
    (sending > 0).then(|| READ_TIMEOUT + Duration::from_secs(sending))
}

// object_store's traits ask for these. The settings are left out, since they hold secrets.
impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}
