//! The size and the bytes of one version of an object.

use std::ops::Range;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use object_store::{GetOptions, GetRange, GetResult};
use stridewise_core::error::{Error, Result};
use stridewise_core::memory::Buffer;

use super::client::Store;
use super::errors::Failure;
use super::headers::UnstatedLength;
use super::object::Object;
use super::runtime::{Turn, turn};
use super::transport::Streamed;
use super::tries::Tries;
use super::web;
use crate::fetch::AlignedBlock;
use crate::retry::{Stage, is_transient, transient};
use crate::system::{Stat, changed};
use crate::traffic::BYTES_READ;

/// A longer range is fetched in parallel, since one connection gives under 100 MB a second.
const REQUEST_BYTES: usize = 8 << 20;
/// Begins the version of an object that has no ETag.
const TIME_MARK: &str = "modified ";
/// The size of a file whose server does not state it. It never leaves this folder.
const UNSTATED: usize = usize::MAX;

/// `modified` is in seconds since 1970.
pub(super) fn version_of(etag: Option<String>, modified: i64) -> String {
    etag.unwrap_or_else(|| format!("{TIME_MARK}{modified}"))
}

fn stat_of(reply: &GetResult) -> Stat {
    let is_stated = reply.extensions.get::<UnstatedLength>().is_none();
    let size = if is_stated { reply.meta.size as usize } else { UNSTATED };
    Stat {
        size,
        version: version_of(reply.meta.e_tag.clone(), reply.meta.last_modified.timestamp()),
    }
}

pub(super) async fn stat(object: Object) -> Result<Stat> {
    match &object.web {
        Some(_) if object.is_folder_name => return Err(web::cannot_list()),
        None if object.is_folder_name => return Err(Error::os(libc::ENOENT, "no such folder")),
        Some(_) => web::forget_download(&object),
        None => {}
    }
    // A signed address is good for GET alone, and S3 says only there what a 400 is about.
    let needs_get = |failure: &Failure| match object.web {
        Some(_) => matches!(failure.status, Some(400..=405 | 501)),
        None => failure.status == Some(400),
    };
    match head(&object, Stage::Opening).await {
        Ok(stat) if stat.size != UNSTATED => return Ok(stat),
        Err(failure) if !needs_get(&failure) => return Err(failure.error),
        _ => {}
    }
    let range = Some(GetRange::Bounded(0..1));
    let stat =
        match ask(&object, Stage::Opening, GetOptions { range, ..object.get_options() }).await {
            // The file is empty, or the server knows no ranges.
            Err(failure) if failure.status == Some(416) || lacks_ranges(&failure.error) => {
                ask(&object, Stage::Opening, object.get_options()).await?
            }
            stat => stat?,
        };
    if stat.size == UNSTATED { web::measure(&object, stat).await } else { Ok(stat) }
}

pub(super) async fn head(object: &Object, stage: Stage) -> Result<Stat, Failure> {
    ask(object, stage, GetOptions { head: true, ..object.get_options() }).await
}

/// What the headers of a reply say. Its body is not read.
async fn ask(object: &Object, stage: Stage, mut options: GetOptions) -> Result<Stat, Failure> {
    options.extensions.insert(Streamed);
    let options = &options;
    let get =
        |store: Store| async move { store.files.get_opts(&object.key, options.clone()).await };
    Ok(stat_of(&object.request(stage, get).await?))
}

fn lacks_ranges(error: &Error) -> bool {
    error.raw_os_error() == Some(libc::ESPIPE)
}

pub(super) async fn bytes(object: Object, stat: Stat, range: Range<usize>) -> Result<Buffer> {
    if !web::is_downloaded(&object, &stat) {
        match in_ranges(&object, &stat, range.clone()).await {
            Err(error) if lacks_ranges(&error) => {}
            result => return result,
        }
    }
    web::download(&object, &stat).await?.slice(range)
}

async fn in_ranges(object: &Object, stat: &Stat, range: Range<usize>) -> Result<Buffer> {
    // Memory is taken only once it is this range's turn.
    let mut first_turn = turn().await;
    let mut block = AlignedBlock::new(range.clone())?;
    let mut requests = Vec::new();
    for (start, room) in range.step_by(REQUEST_BYTES).zip(block.room().chunks_mut(REQUEST_BYTES)) {
        let turn = first_turn.take();
        requests.push(async move {
            let range = start..start + room.len();
            let mut land = |offset: usize, bytes: &[u8]| {
                room[offset..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            };
            receive(object, stat, Some(range), turn, &mut land).await
        });
    }
    try_join_all(requests).await?;
    block.finish()
}

/// Takes bytes, and their offset in what was asked for.
pub(super) type Land<'a> = dyn FnMut(usize, &[u8]) -> Result<()> + Send + 'a;

/// Gives `land` a range, or else the whole object, and counts the bytes. It fails with `ESPIPE` on a
/// server without ranges.
///
/// A reply that breaks off after new bytes is no failure: the rest is asked for at once.
pub(super) async fn receive(
    object: &Object,
    stat: &Stat,
    range: Option<Range<usize>>,
    turn: Turn,
    land: &mut Land<'_>,
) -> Result<usize> {
    let mut tries = Tries::new(&object.client, Stage::Open, turn);
    let mut transfer = Transfer { object, stat, range, landed: 0 };
    let mut furthest = 0;
    loop {
        match transfer.resume(tries.begin().await, land).await {
            Ok(()) => return Ok(transfer.landed),
            Err(failure) if transfer.landed > furthest && is_transient(&failure.error) => {
                furthest = transfer.landed;
                tries.note_progress();
            }
            Err(failure) => tries.recover(failure).await?,
        }
    }
}

struct Transfer<'a> {
    object: &'a Object,
    stat: &'a Stat,
    range: Option<Range<usize>>,
    landed: usize,
}

impl Transfer<'_> {
    /// Lands the bytes of one reply. Without a range, it has to start again.
    async fn resume(&mut self, store: Store, land: &mut Land<'_>) -> Result<(), Failure> {
        let wanted = self.range.as_ref().map_or(self.stat.size, Range::len);
        if self.range.is_none() {
            self.landed = 0;
        }
        let reply = self.get_rest(store).await?;
        let is_stated = stat_of(&reply).size != UNSTATED;
        let mut body = reply.into_stream();
        loop {
            let error = match body.try_next().await {
                Ok(Some(bytes)) if bytes.len() <= wanted - self.landed => {
                    BYTES_READ.add(bytes.len());
                    land(self.landed, &bytes)?;
                    self.landed += bytes.len();
                    continue;
                }
                Ok(None) | Err(_) if self.landed == wanted => return Ok(()),
                Ok(None) if wanted == UNSTATED => return Ok(()),
                Ok(_) if !is_stated => changed(),
                Ok(Some(_)) => Error::os(libc::EIO, "the reply is too long"),
                Ok(None) => transient(Error::os(libc::ECONNRESET, "the reply kept ending early")),
                Err(error) => self.object.explain(&error).error,
            };
            return Err(error.into());
        }
    }

    /// Asks for the version that was opened, and checks that the server has not ignored that.
    async fn get_rest(&self, store: Store) -> Result<GetResult, Failure> {
        let Self { object, stat, .. } = *self;
        let mut options = object.get_options();
        options.extensions.insert(Streamed);
        let rest = |range: &Range<usize>| (range.start + self.landed) as u64..range.end as u64;
        options.range = self.range.as_ref().map(rest).map(GetRange::Bounded);
        // If-Match compares strongly, so a weak ETag would fail even on an unchanged file.
        let is_strong = !stat.version.starts_with("W/") && !stat.version.starts_with(TIME_MARK);
        options.if_match = is_strong.then(|| stat.version.clone());
        let reply = store.files.get_opts(&object.key, options).await;
        let reply = reply.map_err(|error| object.explain(&error))?;
        let found = stat_of(&reply);
        let is_resized = found.size != stat.size && ![found.size, stat.size].contains(&UNSTATED);
        // Azure quotes an ETag in a reply, but not in a listing.
        if is_resized || found.version.trim_matches('"') != stat.version.trim_matches('"') {
            return Err(changed().into());
        }
        Ok(reply)
    }
}
