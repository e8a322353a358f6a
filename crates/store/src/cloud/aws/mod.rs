//! The credentials of AWS, found where boto3 finds them, and renewed.

mod context;
mod profile;
mod sources;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use stridewise_core::error::{Error, Result};
use tokio::sync::Mutex;

use super::client::is_plain;
use super::config::Config;
use super::errors::Failure;
pub(super) use profile::ProfileSettings;
use sources::Sources;

/// Credentials are renewed this long before they expire, or halfway if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// While the old credentials last, a renewal that failed is tried again after this long.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Credentials {
    sources: Sources,
    /// Locked during a renewal, so that all requests wait for the same one.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    /// When the sources last answered, and their error if they had one.
    asked: Option<(Instant, Option<Error>)>,
}

struct Held {
    keys: Arc<AwsCredential>,
    /// When these keys took the place of others.
    changed_at: Option<Instant>,
    /// By the wall clock, which unlike `Instant` runs while the machine sleeps.
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

impl Credentials {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self { sources: Sources::new(config)?, state: Mutex::default() })
    }

    /// Looks again after the refusal of a request that `began` then, and says whether there are
    /// other keys than it had. A file or a program may have new ones at any time.
    pub async fn renew(&self, began: Instant) -> Result<bool> {
        let mut state = self.state.lock().await;
        let is_newer = |state: &State| {
            state.held.as_ref().and_then(|held| held.changed_at).is_some_and(|at| at > began)
        };
        if state.held.is_some() && !is_newer(&state) {
            self.ask(&mut state, Instant::now()).await?;
        }
        Ok(is_newer(&state))
    }

    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let wanted_at = Instant::now();
        let mut state = self.state.lock().await;
        let is_ahead = |time: Option<SystemTime>| time.is_none_or(|time| SystemTime::now() < time);
        if let Some(held) = state.held.as_ref().filter(|held| is_ahead(held.renew_at)) {
            return Ok(held.keys.clone());
        }
        self.ask(&mut state, wanted_at).await.or_else(|error| {
            let held = state.held.as_mut().filter(|held| is_ahead(held.expires_at)).ok_or(error)?;
            held.renew_at = held.expires_at.min(Some(SystemTime::now() + RENEWAL_PAUSE));
            Ok(held.keys.clone())
        })
    }

    /// Asks the sources, unless they have answered another request `since` this one began to wait.
    async fn ask(&self, state: &mut State, since: Instant) -> Result<Arc<AwsCredential>> {
        match (&state.asked, &state.held) {
            (Some((at, Some(error))), _) if *at > since => return Err(error.clone()),
            (Some((at, None)), Some(held)) if *at > since => return Ok(held.keys.clone()),
            _ => {}
        }
        let found = self.sources.find().await.and_then(|new| Held::new(new, state.held.as_ref()));
        state.asked = Some((Instant::now(), found.as_ref().err().cloned()));
        Ok(state.held.insert(found?).keys.clone())
    }
}

impl Held {
    fn new(found: reqsign_aws_v4::Credential, old: Option<&Self>) -> Result<Self> {
        let token = found.session_token.filter(|token| !token.is_empty());
        // object_store would panic on what cannot go into a header.
        if !is_plain(&found.access_key_id) || !token.as_deref().is_none_or(is_plain) {
            let message = "the credentials hold a space, a line break or another odd letter";
            return Err(Error::os(libc::EACCES, message));
        }
        let keys = AwsCredential {
            key_id: found.access_key_id,
            secret_key: found.secret_access_key,
            token,
        };
        let changed_at = old
            .and_then(|old| if *old.keys == keys { old.changed_at } else { Some(Instant::now()) });
        let expires_at = found.expires_in.map(|time| time.as_system_time());
        let renew_at = expires_at.map(|end| {
            let life = end.duration_since(SystemTime::now()).unwrap_or_default();
            end - RENEWAL_MARGIN.min(life / 2)
        });
        Ok(Self { keys: Arc::new(keys), changed_at, renew_at, expires_at })
    }
}

impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    fn get_credential<'a: 'b, 'b>(
        &'a self,
    ) -> BoxFuture<'b, object_store::Result<Arc<AwsCredential>>>
    where
        Self: 'b,
    {
        let wrap = |error: Error| object_store::Error::Generic {
            store: "S3",
            source: Box::new(Failure::from(error)),
        };
        self.current().map(move |keys| keys.map_err(wrap)).boxed()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}
