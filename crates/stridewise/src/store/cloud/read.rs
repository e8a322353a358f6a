//! The size and the bytes of one version of an object.

use std::ops::Range;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use object_store::{GetOptions, GetRange, ObjectMeta};
use tokio::time::{sleep, timeout};

use super::client::Object;
use super::runtime::{Turn, turn};
use super::transport::{Streamed, patience, silence};
use super::web;
use crate::internal::ErrorMethods;
use crate::store::fetch::Landing;
use crate::store::system::{Stat, changed};
use crate::store::traffic::BYTES_READ;
use crate::{Buffer, Error, Result};

/// A longer range is fetched in parallel, since one connection gives under 100 MB a second.
const REQUEST_BYTES: usize = 8 << 20;
/// Begins the version of an object that has no ETag.
const TIME_MARK: &str = "modified ";
/// The wait before a broken reply is asked for again, for each failure in a row.
const PAUSE: Duration = Duration::from_millis(50);
/// The most replies in a row that may bring nothing. If they all stall, that takes minutes.
const MOST_EMPTY_REPLIES: usize = 5;

pub(super) fn stat_of(object: &ObjectMeta) -> Stat {
    let time = || format!("{TIME_MARK}{}", object.last_modified.timestamp());
    Stat { size: object.size as usize, version: object.e_tag.clone().unwrap_or_else(time) }
}

pub(super) async fn stat(object: Object) -> Result<Stat> {
    let _turn = turn().await;
    match &object.web {
        Some(_) => web::stat(&object).await,
        None if object.is_folder_name => Err(Error::os(libc::ENOENT, "no such folder")),
        None => head(&object).await.map_err(|error| object.explain(error)),
    }
}

pub(super) async fn head(object: &Object) -> object_store::Result<Stat> {
    let options = GetOptions { head: true, ..object.get_options() };
    Ok(stat_of(&object.store().get_opts(&object.key, options).await?.meta))
}

pub(super) async fn bytes(object: Object, stat: Stat, range: Range<usize>) -> Result<Buffer> {
    if !web::is_downloaded(&object, &stat) {
        match in_ranges(&object, &stat, range.clone()).await {
            Err(error) if error.raw_os_error() == Some(libc::ESPIPE) => {}
            result => return result,
        }
    }
    web::download(&object, &stat).await?.slice(range)
}

async fn in_ranges(object: &Object, stat: &Stat, range: Range<usize>) -> Result<Buffer> {
    // Memory is taken only once it is this range's turn.
    let mut first_turn: Turn = turn().await;
    let mut landing = Landing::new(range.clone())?;
    let mut requests = Vec::new();
    for (start, room) in range.step_by(REQUEST_BYTES).zip(landing.room().chunks_mut(REQUEST_BYTES))
    {
        let had = first_turn.take();
        requests.push(async move {
            let _turn = if had.is_some() { had } else { turn().await };
            let range = start..start + room.len();
            let mut land = |offset: usize, bytes: &[u8]| {
                room[offset..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            };
            receive(object, stat, Some(range), &mut land).await
        });
    }
    try_join_all(requests).await?;
    landing.finish()
}

/// Takes bytes, and their offset in what was asked for.
pub(super) type Land<'a> = dyn FnMut(usize, &[u8]) -> Result<()> + Send + 'a;

/// Gives `land` a range, or else the whole object. It fails with `ESPIPE` on a server without ranges.
///
/// object_store resumes a broken reply only a few times, only with an ETag, and never one that
/// stalls. So this goes on for as long as bytes keep coming.
pub(super) async fn receive(
    object: &Object,
    stat: &Stat,
    range: Option<Range<usize>>,
    land: &mut Land<'_>,
) -> Result<()> {
    let wanted = range.as_ref().map_or(stat.size, Range::len);
    let (mut furthest, mut failures, mut silences) = (0, 0, 0);
    loop {
        let mut landed = if range.is_some() { furthest } else { 0 };
        let rest = range.as_ref().map(|range| range.start + landed..range.end);
        let mut pieces = request(object, stat, rest).await?.into_stream();
        let fault = loop {
            match timeout(patience(silences), pieces.try_next()).await {
                Ok(Ok(Some(piece))) if piece.len() <= wanted - landed => {
                    BYTES_READ.add(piece.len());
                    land(landed, &piece)?;
                    landed += piece.len();
                }
                Ok(Ok(Some(_))) => return Err(Error::os(libc::EIO, "the reply is too long")),
                _ if landed == wanted => return Ok(()),
                Ok(Ok(None)) => break Error::os(libc::ECONNRESET, "the reply kept ending early"),
                Ok(Err(error)) => break object.explain(error),
                Err(_) => {
                    let source = Box::new(silence(patience(silences)));
                    silences += 1;
                    break object.explain(object_store::Error::Generic { store: "HTTP", source });
                }
            }
        };
        if landed > furthest {
            (furthest, failures, silences) = (landed, 0, silences.min(1));
        } else {
            failures += 1;
        }
        if failures > object.retries().min(MOST_EMPTY_REPLIES) {
            return Err(fault);
        }
        sleep(PAUSE * failures as u32).await;
    }
}

/// Asks for the version that `stat` describes, and checks that the server has not ignored that.
async fn request(
    object: &Object,
    stat: &Stat,
    range: Option<Range<usize>>,
) -> Result<object_store::GetResult> {
    let mut options = object.get_options();
    options.extensions.insert(Streamed);
    options.range = range.map(|range| GetRange::Bounded(range.start as u64..range.end as u64));
    // A weak ETag never matches.
    let is_strong = !stat.version.starts_with("W/") && !stat.version.starts_with(TIME_MARK);
    options.if_match = is_strong.then(|| stat.version.clone());
    let reply =
        object.store().get_opts(&object.key, options).await.map_err(|error| match error {
            object_store::Error::NotSupported { .. } => Error::os(libc::ESPIPE, "no ranges"),
            error => object.explain(error),
        })?;
    // Azure quotes an ETag in a reply, but not in a listing.
    let found = stat_of(&reply.meta);
    if found.size != stat.size || found.version.trim_matches('"') != stat.version.trim_matches('"')
    {
        return Err(changed());
    }
    Ok(reply)
}
