//! The one loop in which requests are made again. It lies above object_store, so each try is signed
//! anew, with the credentials and for the region of that moment.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::client::{Client, Store};
use super::errors::Failure;
use super::object::Object;
use super::runtime::{Turn, turn};
use crate::retry::{Retry, Stage};

/// A request may need both another region and newer credentials. More would be a circle.
const MOST_CORRECTIONS: usize = 2;

/// The tries of one request.
pub(super) struct Tries<'a> {
    client: &'a Client,
    retry: Retry,
    corrections: usize,
    /// Held only during a try, so that a store which is away does not hold up the others.
    turn: Turn,
    /// The region and the start of the latest try.
    region: String,
    began: Instant,
}

impl<'a> Tries<'a> {
    /// `turn` is the first try's, if the caller has waited for it already.
    pub fn new(client: &'a Client, stage: Stage, turn: Turn) -> Self {
        let retry = client.limits.start(stage);
        Self { client, retry, corrections: 0, turn, region: String::new(), began: Instant::now() }
    }

    /// Waits for a turn, and gives the store to try.
    pub async fn begin(&mut self) -> Store {
        if self.turn.is_none() {
            self.turn = turn().await;
        }
        let store = self.client.store();
        self.region.clone_from(&store.region);
        self.began = Instant::now();
        store
    }

    /// Forgets the failures so far, since the server has given something.
    pub fn note_progress(&mut self) {
        self.retry = self.client.limits.start(Stage::Open);
        self.corrections = 0;
    }

    /// Returns when it is time for the next try, or fails if there is to be none.
    pub async fn recover(&mut self, failure: Failure) -> Result<(), Failure> {
        self.turn = None;
        let error = match self.correct(&failure).await {
            Ok(true) => {
                self.corrections += 1;
                return Ok(());
            }
            Ok(false) => failure.error.clone(),
            Err(error) => error,
        };
        let pause = self.retry.pause_after(error).map_err(|error| Failure { error, ..failure })?;
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// Changes what S3 has objected to, and says whether the next try would differ.
    async fn correct(&self, failure: &Failure) -> stridewise_core::error::Result<bool> {
        let Some(credentials) = &self.client.credentials else { return Ok(false) };
        if self.corrections == MOST_CORRECTIONS {
            return Ok(false);
        }
        if let Some(region) = failure.region.as_ref().filter(|region| **region != self.region) {
            return self.client.move_to(region).map(|()| true);
        }
        Ok(failure.blames_credentials && credentials.renew(self.began).await?)
    }
}

impl Object {
    /// The result of the first `attempt` that succeeds.
    pub async fn request<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        stage: Stage,
        attempt: impl Fn(Store) -> F,
    ) -> Result<T, Failure> {
        let mut tries = Tries::new(&self.client, stage, None);
        loop {
            let failure = match attempt(tries.begin().await).await {
                Ok(result) => {
                    self.client.has_succeeded.store(true, Ordering::Relaxed);
                    return Ok(result);
                }
                Err(error) => self.explain(&error),
            };
            tries.recover(failure).await?;
        }
    }

    /// A write cannot be done over later, so it waits for any server that this process has reached.
    pub fn stage_of_writing(&self) -> Stage {
        if self.client.has_succeeded.load(Ordering::Relaxed) { Stage::Open } else { Stage::Opening }
    }
}
