//! What every request passes through, below object_store's retries.
//!
//! object_store retries a request that fails before its reply begins. So here a reply that is slow
//! to begin fails, and one that is not a file's bytes begins only when it is whole.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use tokio::time::timeout;

use super::web::WebAddress;
use crate::store::traffic::REQUESTS;

/// How long a server may be silent at first. Each silence doubles it, for a server that is only slow.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 4;
/// The slowest that a request's own bytes are expected to go.
const LEAST_BYTES_A_SECOND: usize = 64 << 10;

/// How long to wait for a server that has been silent so many times.
pub(super) fn patience(silences: u32) -> Duration {
    PATIENCE * (1 << silences.min(MOST_DOUBLINGS))
}

/// Marks a request for a file's bytes, which are passed on as they come.
#[derive(Clone, Copy)]
pub(super) struct Streamed;

#[derive(Debug)]
pub(super) struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { client, silences: AtomicU32::new(0) }))
    }
}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    /// How many requests in a row have had no answer in time.
    silences: AtomicU32,
}

impl HttpService for Service {
    fn call<'a: 'b, 'b>(
        &'a self,
        request: HttpRequest,
    ) -> BoxFuture<'b, Result<HttpResponse, HttpError>>
    where
        Self: 'b,
    {
        self.exchange(request).boxed()
    }
}

impl Service {
    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        REQUESTS.add(1);
        if let Some(web) = request.extensions_mut().remove::<WebAddress>() {
            web.address(&mut request);
        }
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let silences = self.silences.load(Ordering::Relaxed);
        let sending = (request.body().content_length() / LEAST_BYTES_A_SECOND) as u64;
        // Joining the parts of an upload takes a server a while.
        let limit = match request.method().as_str() {
            "POST" => patience(MOST_DOUBLINGS),
            _ => patience(silences) + Duration::from_secs(sending),
        };
        let Ok(response) = timeout(limit, self.client.execute(request)).await else {
            self.silences.fetch_max(silences + 1, Ordering::Relaxed);
            return Err(silence(limit));
        };
        self.silences.store(0, Ordering::Relaxed);
        let response = response.map_err(worth_retrying)?;
        if is_streamed && response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let (mut whole, mut pieces) = (Vec::new(), body.bytes_stream());
        while let Some(piece) = timeout(limit, pieces.next()).await.map_err(|_| silence(limit))? {
            whole.extend_from_slice(&piece.map_err(worth_retrying)?);
        }
        Ok(HttpResponse::from_parts(head, whole.into()))
    }
}

/// The error of a server that has said nothing for this long.
pub(super) fn silence(limit: Duration) -> HttpError {
    let message = format!("no answer for {} seconds", limit.as_secs());
    HttpError::new(
        HttpErrorKind::Timeout,
        std::io::Error::new(std::io::ErrorKind::TimedOut, message),
    )
}

/// object_store gives up on a fault that it cannot place, but on a network most of them pass.
fn worth_retrying(error: HttpError) -> HttpError {
    let cause = std::error::Error::source(&error);
    let request = cause.and_then(|cause| cause.downcast_ref::<reqwest::Error>());
    let is_lasting = request.is_some_and(|cause| cause.is_builder() || cause.is_redirect());
    match error.kind() {
        HttpErrorKind::Unknown | HttpErrorKind::Decode if !is_lasting => {
            HttpError::new(HttpErrorKind::Interrupted, error)
        }
        _ => error,
    }
}
