//! Objects that are sent in parts, and appear only when the parts are joined.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt, PutPayload};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::interruptible;
use stridewise_core::memory::try_reserve;
use stridewise_core::threads::Task;
use tokio::sync::Mutex;

use super::client::Store;
use super::object::Object;
use super::provider::PART_BYTES;
use super::read::head;
use super::runtime::{start, start_for_good};
use crate::retry::Stage;
use crate::system::Upload;
use crate::traffic::BYTES_WRITTEN;

const DEFAULT_PART_BYTES: usize = 8 << 20;
/// S3 takes no smaller part but the last, and Azure no larger one.
const ALLOWED_PART_BYTES: RangeInclusive<usize> = 5 << 20..=4000 << 20;
/// Cloudflare R2 wants all parts but the last to be of one size, and this many are.
const EQUAL_PARTS: usize = 8000;
/// An object may have only 10,000 parts, so the later ones double in size after each so many.
const PARTS_PER_DOUBLING: usize = 200;
const MOST_PARTS_UNDER_WAY: usize = 6;
/// How long a drop waits to hear that its parts are gone. After that the request goes on alone.
const ABORT_PATIENCE: Duration = Duration::from_secs(2);

/// Aborts that have outlasted that patience. While there is one, other drops do not wait.
static LATE_ABORTS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Multipart {
    object: Object,
    /// The bytes of the next part.
    held: Vec<u8>,
    first_part_bytes: usize,
    /// Empty until the first part, and locked while the server is asked for it.
    id: Arc<Mutex<Option<MultipartId>>>,
    is_dropped: Arc<AtomicBool>,
    sent: Vec<PartId>,
    under_way: VecDeque<Task<PartId>>,
    parts: usize,
    size: usize,
    /// Whether the server may have parts that nobody has joined.
    needs_abort: bool,
    /// Whether a part may be missing, so that the rest must never be joined.
    is_broken: bool,
}

impl Multipart {
    pub fn new(object: Object) -> Result<Self> {
        let asked = object.client.config.get(PART_BYTES).map_or(Ok(DEFAULT_PART_BYTES), str::parse);
        let first_part_bytes = asked.ok().filter(|bytes| ALLOWED_PART_BYTES.contains(bytes));
        let first_part_bytes = first_part_bytes.ok_or_else(|| {
            error!(Value, "{PART_BYTES} must be a count of bytes from 5 MiB to 4000 MiB")
        })?;
        Ok(Self {
            object,
            held: Vec::new(),
            first_part_bytes,
            id: Arc::default(),
            is_dropped: Arc::default(),
            sent: Vec::new(),
            under_way: VecDeque::new(),
            parts: 0,
            size: 0,
            needs_abort: false,
            is_broken: false,
        })
    }

    fn part_bytes(&self) -> usize {
        part_bytes(self.first_part_bytes, self.parts)
    }

    /// Runs a step, after whose failure no other may run.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.is_broken {
            bail!(Io, "an earlier part of the upload failed");
        }
        step(self).inspect_err(|_| self.is_broken = true)
    }

    /// The upload's id, for which the server is asked the first time.
    fn id(&mut self) -> Result<MultipartId> {
        let object = self.object.clone();
        let slot = self.id.clone();
        let is_dropped = self.is_dropped.clone();
        self.needs_abort = true;
        // An interruption must not lose the id of an upload that has begun, or it could not be aborted.
        let begin = async move {
            let mut slot = slot.lock().await;
            if slot.is_none() {
                let key = &object.key;
                let is_dropped = &is_dropped;
                let create = |store: Store| async move {
                    match is_dropped.load(Ordering::Relaxed) {
                        true => Ok(None),
                        false => store.bucket()?.create_multipart(key).await.map(Some),
                    }
                };
                *slot = object.request(object.stage_of_writing(), create).await?;
            }
            slot.clone().ok_or_else(|| error!(Io, "the upload was abandoned"))
        };
        start_for_good(begin).wait()
    }

    /// Starts to send what is held.
    fn send_part(&mut self) -> Result<()> {
        self.wait_for_all_but(MOST_PARTS_UNDER_WAY - 1)?;
        let id = self.id()?;
        let object = self.object.clone();
        let number = self.parts;
        let bytes = PutPayload::from(std::mem::take(&mut self.held));
        self.under_way.push_back(start(async move {
            let key = &object.key;
            let id = &id;
            let bytes = &bytes;
            let put = |store: Store| async move {
                store.bucket()?.put_part(key, id, number, bytes.clone()).await
            };
            let part = object.request(object.stage_of_writing(), put).await?;
            BYTES_WRITTEN.add(bytes.content_length());
            Ok(part)
        }));
        self.parts += 1;
        Ok(())
    }

    fn wait_for_all_but(&mut self, parts: usize) -> Result<()> {
        let done = self.under_way.len().saturating_sub(parts);
        for part in self.under_way.drain(..done) {
            self.sent.push(part.wait()?);
        }
        Ok(())
    }

    /// Sends a small object in one request.
    fn put_whole(&mut self) -> Result<()> {
        let object = self.object.clone();
        let bytes = PutPayload::from(std::mem::take(&mut self.held));
        let send = async move {
            let key = &object.key;
            let bytes = &bytes;
            let put = |store: Store| async move { store.files.put(key, bytes.clone()).await };
            Ok(object.request(object.stage_of_writing(), put).await?)
        };
        start(send).wait()?;
        BYTES_WRITTEN.add(self.size);
        Ok(())
    }

    fn join_parts(&mut self) -> Result<()> {
        let id = self.id()?;
        let parts = std::mem::take(&mut self.sent);
        let joined = start(join(self.object.clone(), id, parts, self.size)).wait();
        joined.map_err(|error| match self.parts > EQUAL_PARTS {
            true => error.within(format_args!(
                "if the store wants parts of one size, as R2 does, set the storage option \
                 {PART_BYTES} to {}",
                self.size.div_ceil(EQUAL_PARTS)
            )),
            false => error,
        })?;
        self.needs_abort = false;
        Ok(())
    }
}

/// The size of the part with this `number`, counted from 0.
fn part_bytes(first_part_bytes: usize, number: usize) -> usize {
    let doublings = (number + 1).saturating_sub(EQUAL_PARTS).div_ceil(PARTS_PER_DOUBLING);
    (first_part_bytes << doublings.min(16)).min(*ALLOWED_PART_BYTES.end())
}

async fn join(object: Object, id: MultipartId, parts: Vec<PartId>, size: usize) -> Result<()> {
    let key = &object.key;
    let id = &id;
    let parts = &parts;
    // What is there now tells a lost reply from a failure, below. A writer may lack the right to
    // read it, so this may fail.
    let before = head(&object, Stage::Opening).await.ok();
    let complete = |store: Store| async move {
        store.bucket()?.complete_multipart(key, id, parts.clone()).await
    };
    let Err(failure) = object.request(Stage::Open, complete).await else { return Ok(()) };
    // If the reply to a first try was lost, the next finds that the upload is over.
    if failure.status == Some(404)
        && let Ok(after) = head(&object, Stage::Open).await
        && after.size == size
        && before.as_ref() != Some(&after)
    {
        return Ok(());
    }
    Err(failure.error)
}

impl Upload for Multipart {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.step(|this| {
            this.size += bytes.len();
            while !bytes.is_empty() {
                if this.held.len() == this.part_bytes() {
                    this.send_part()?;
                }
                let room = this.part_bytes() - this.held.len();
                let (now, later) = bytes.split_at(bytes.len().min(room));
                try_reserve(&mut this.held, if this.parts == 0 { now.len() } else { room })?;
                this.held.extend_from_slice(now);
                bytes = later;
            }
            Ok(())
        })
    }

    fn seal(&mut self) -> Result<()> {
        self.step(|this| {
            if !this.held.is_empty() {
                this.send_part()?;
            }
            this.wait_for_all_but(0)
        })
    }

    fn commit(&mut self) -> Result<()> {
        if self.parts == 0 {
            return self.step(Self::put_whole);
        }
        self.seal()?;
        self.join_parts()
    }
}

impl Drop for Multipart {
    /// Waits a little for the abort, since the process may be about to end.
    fn drop(&mut self) {
        if !self.needs_abort {
            return;
        }
        self.under_way.clear();
        self.is_dropped.store(true, Ordering::Relaxed);
        let object = self.object.clone();
        let slot = self.id.clone();
        let must_wait = LATE_ABORTS.load(Ordering::Relaxed) == 0;
        let aborted = start_for_good(async move {
            let mut abort = tokio::spawn(async move {
                if let Some(id) = &*slot.lock().await {
                    let key = &object.key;
                    let abort = |store: Store| async move {
                        store.bucket()?.abort_multipart(key, id).await
                    };
                    _ = object.request(Stage::Open, abort).await;
                }
            });
            if tokio::time::timeout(ABORT_PATIENCE, &mut abort).await.is_err() {
                LATE_ABORTS.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move {
                    _ = abort.await;
                    LATE_ABORTS.fetch_sub(1, Ordering::Relaxed);
                });
            }
            Ok(())
        });
        if must_wait {
            _ = interruptible(|| false, || aborted.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_equal_up_to_62_gib_and_ten_thousand_hold_2_tib() {
        let sizes: Vec<_> = (0..10_000).map(|part| part_bytes(DEFAULT_PART_BYTES, part)).collect();
        let equal: usize = sizes.iter().take_while(|&&size| size == sizes[0]).sum();
        assert_eq!(equal >> 30, 62);
        assert_eq!(sizes.iter().sum::<usize>() >> 40, 2);
        assert!(sizes.iter().all(|size| ALLOWED_PART_BYTES.contains(size)));
    }
}
