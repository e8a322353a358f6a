//! Objects that are sent in parts, and appear only when the parts are joined.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::sync::Mutex;

use super::client::Object;
use super::runtime::{start, start_for_good, turn};
use crate::internal::{interruptible, try_reserve};
use crate::store::pending::Pending;
use crate::store::system::Upload;
use crate::store::traffic::BYTES_WRITTEN;
use crate::{Result, bail};

const FIRST_PART_BYTES: usize = 8 << 20;
/// An object may have 10,000 parts, so they double in size after each so many.
const PARTS_OF_ONE_SIZE: usize = 1000;
const MOST_PARTS_UNDER_WAY: usize = 6;
/// How long a drop waits to hear that its parts are gone. After that the request goes on alone.
const ABORT_PATIENCE: Duration = Duration::from_secs(2);

/// Aborts that have outlasted that patience. While there is one, other drops do not wait.
static LATE_ABORTS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Multipart {
    object: Object,
    /// The bytes of the next part.
    held: Vec<u8>,
    /// Empty until the first part, and again once the parts are joined.
    upload: Arc<Mutex<Option<Box<dyn MultipartUpload>>>>,
    under_way: VecDeque<Pending<()>>,
    parts: usize,
    size: usize,
    /// Whether the server may have parts that nobody has joined.
    needs_abort: bool,
    /// Whether a part may be missing, so that the rest must never be joined.
    is_broken: bool,
}

impl Multipart {
    pub fn new(object: Object) -> Self {
        Self {
            object,
            held: Vec::new(),
            upload: Arc::default(),
            under_way: VecDeque::new(),
            parts: 0,
            size: 0,
            needs_abort: false,
            is_broken: false,
        }
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART_BYTES << (self.parts / PARTS_OF_ONE_SIZE)
    }

    /// Runs a step, after whose failure no other may run.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.is_broken {
            bail!(Io, "an earlier part of the upload failed");
        }
        step(self).inspect_err(|_| self.is_broken = true)
    }

    /// Starts to send what is held.
    fn send_part(&mut self) -> Result<()> {
        self.wait_for_all_but(MOST_PARTS_UNDER_WAY - 1)?;
        let (object, upload) = (self.object.clone(), self.upload.clone());
        let bytes = std::mem::take(&mut self.held);
        let len = bytes.len();
        self.needs_abort = true;
        // An interruption must not lose the id of an upload that has begun, or it could not be aborted.
        let sending = start_for_good(async move {
            let mut slot = upload.lock().await;
            let upload = match &mut *slot {
                Some(upload) => upload,
                None => {
                    let begun = object.store().put_multipart(&object.key).await;
                    slot.insert(begun.map_err(|error| object.explain(error))?)
                }
            };
            Ok(upload.put_part(bytes.into()))
        });
        let (sending, object) = (sending.wait()?, self.object.clone());
        self.under_way.push_back(start(async move {
            let _turn = turn().await;
            sending.await.map_err(|error| object.explain(error))?;
            BYTES_WRITTEN.add(len);
            Ok(())
        }));
        self.parts += 1;
        Ok(())
    }

    fn wait_for_all_but(&mut self, parts: usize) -> Result<()> {
        let done = self.under_way.len().saturating_sub(parts);
        self.under_way.drain(..done).try_for_each(Pending::wait)
    }

    /// Sends a small object in one request.
    fn put_whole(&mut self) -> Result<()> {
        let (object, bytes) = (self.object.clone(), std::mem::take(&mut self.held));
        let put = async move {
            object.store().put(&object.key, bytes.into()).await.map_err(|e| object.explain(e))
        };
        start(put).wait()?;
        BYTES_WRITTEN.add(self.size);
        Ok(())
    }

    fn join_parts(&mut self) -> Result<()> {
        let (object, upload, size) = (self.object.clone(), self.upload.clone(), self.size as u64);
        let join = async move {
            let mut slot = upload.lock().await;
            let Some(upload) = &mut *slot else { bail!(Io, "the upload has not begun") };
            let before = object.store().head(&object.key).await.ok();
            match upload.complete().await {
                Ok(_) => {}
                // If the reply to a first try was lost, the retry finds that the upload is over.
                Err(error) => match object.store().head(&object.key).await {
                    Ok(after)
                        if matches!(error, object_store::Error::NotFound { .. })
                            && after.size == size
                            && before.as_ref() != Some(&after) => {}
                    _ => return Err(object.explain(error)),
                },
            }
            *slot = None;
            Ok(())
        };
        start(join).wait()?;
        self.needs_abort = false;
        Ok(())
    }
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
        let (upload, must_wait) = (self.upload.clone(), LATE_ABORTS.load(Ordering::Relaxed) == 0);
        let aborted = start_for_good(async move {
            let mut abort = tokio::spawn(async move {
                if let Some(mut upload) = upload.lock().await.take() {
                    _ = upload.abort().await;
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
