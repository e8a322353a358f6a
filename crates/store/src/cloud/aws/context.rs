//! The files, hashes and network through which reqsign works.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, FileRead, HttpSend, StaticEnv};
use ring::{digest, hmac};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::threads::lock;

use crate::cloud::config::last;
use crate::cloud::transport::{Issuer, Transport};

/// A context without a network, in which these variables are set and this profile is chosen.
pub(super) fn offline(variables: &[(String, String)], profile: Option<&str>) -> Context {
    let mut environment = StaticEnv {
        home_dir: last(variables, "HOME").map(Into::into),
        envs: variables.iter().cloned().collect(),
    };
    let profile = profile.or(last(variables, "AWS_DEFAULT_PROFILE")).unwrap_or("default");
    environment.envs.insert("AWS_PROFILE".into(), profile.into());
    Context::new().with_env(environment).with_file_read(Disk).with_crypto(Ring)
}

/// Reads on the calling thread, since the files are few and small.
#[derive(Debug)]
struct Disk;

impl FileRead for Disk {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

/// Sends one provider's requests, and keeps their failure, which reqsign does not always pass on.
#[derive(Clone, Debug)]
pub(super) struct Network {
    pub transport: Arc<Transport>,
    /// The start of a host's name, and the server that takes that host's place.
    pub endpoints: Vec<(&'static str, String)>,
    pub failure: Arc<Mutex<Option<Error>>>,
}

impl HttpSend for Network {
    async fn http_send(
        &self,
        mut request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default();
        if let Some((_, endpoint)) =
            self.endpoints.iter().find(|(start, _)| host.starts_with(start))
        {
            let rest = request.uri().path_and_query().map_or("", |rest| rest.as_str());
            *request.uri_mut() = format!("{}{rest}", endpoint.trim_end_matches('/')).parse()?;
        }
        let reply = send(&self.transport, request, Issuer::Service).await;
        *lock(&self.failure) = reply.as_ref().err().cloned();
        reply.map_err(|error| reqsign_core::Error::unexpected(error.to_string()))
    }
}

/// Makes one try of a request for credentials.
pub(super) async fn send(
    transport: &Transport,
    mut request: http::Request<Bytes>,
    issuer: Issuer,
) -> Result<http::Response<Bytes>> {
    // object_store would panic on a URL that it cannot parse.
    if url::Url::parse(&request.uri().to_string()).is_err() {
        bail!(Value, "the address at which to get credentials is not a valid URL");
    }
    request.extensions_mut().insert(issuer);
    let (head, body) = transport.send(request.map(Into::into)).await?.into_parts();
    let body = body.bytes().await.map_err(|fault| error!(Io, "{fault}"))?;
    Ok(http::Response::from_parts(head, body))
}

/// The hashes of the library that TLS has already.
#[derive(Debug)]
struct Ring;

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    hash.as_ref()
        .try_into()
        .map_err(|_| reqsign_core::Error::unexpected("a hash of the wrong size"))
}
