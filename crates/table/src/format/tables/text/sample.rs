//! Learns types from the start of a few files, or from all rows.

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::threads::{get_num_threads, map_on_threads, parallel_map};

use super::{Splitter, Text};
use crate::format::tables::blocks::{BlockFile, Borders, ByteStream};
use crate::format::tables::file::PIECE_BYTES;
use crate::format::tables::format_options::FormatOptions;

/// A sample has so many chunks of each file. While that leaves a type open or has few rows, it grows
/// up to the limit. Schemas depend on these, and on nothing about the machine.
const CHUNKS: usize = 4;
const CHUNK_BYTES: usize = 256 << 10;
const MOST_SAMPLE_BYTES: usize = 8 << 20;
const FEWEST_ROWS: usize = 100;
/// Where a wrong guess costs only time, a chunk is no more than this part of its file. The sample is
/// parsed again with the rest, which would otherwise be much of the work for a small file.
const CHUNKS_IN_A_FILE: usize = 256;
const LEAST_CHUNK_BYTES: usize = 16 << 10;
const FILES_AT_ONCE: usize = 4;

/// What some rows have shown about the types.
pub(in crate::format::tables) trait Lesson: Default + Send {
    /// What a file says before its first row.
    type Start: Send + Sync;

    fn of(start: &Self::Start, text: &Text) -> Self;

    /// Adds what later rows have shown.
    fn merge(&mut self, later: Self);

    /// Whether it has seen `fewest_rows`, and no column has had only nulls.
    fn is_telling(&self, fewest_rows: usize) -> bool;
}

/// What each file says before its rows, which `begin` reads, and what those show. No row is read if
/// the options have a schema.
pub(in crate::format::tables) fn learn_from<L: Lesson>(
    files: &[Arc<BlockFile>],
    options: &FormatOptions,
    begin: impl Fn(&mut Splitter, &mut ByteStream) -> Result<L::Start> + Sync,
) -> Result<Vec<(L::Start, L)>> {
    let learn = |file: &Arc<BlockFile>| {
        let size = file.file.size();
        let chunk_bytes = match options.may_learn_again {
            true => (size / CHUNKS_IN_A_FILE).clamp(LEAST_CHUNK_BYTES, CHUNK_BYTES),
            false => CHUNK_BYTES,
        };
        let (step, end) = match options.learns_from_all {
            true => (PIECE_BYTES, size),
            false => (chunk_bytes, size.min(CHUNKS * chunk_bytes)),
        };
        let mut stream = ByteStream::new(file, Borders { start: 0, step, end });
        if options.learns_from_all {
            stream.expect(size);
        }
        let mut splitter = Splitter::new(file.clone());
        let start = begin(&mut splitter, &mut stream)?;
        let mut lesson = L::default();
        while options.schema.is_none() {
            let count = if options.learns_from_all { 2 * get_num_threads() } else { CHUNKS };
            let cut = |_| {
                let enough = step - stream.position() % step;
                splitter.cut(&mut stream, usize::MAX, enough)
            };
            let texts = (0..count).map(cut).collect::<Result<Vec<_>>>()?;
            let has_ended = texts.last().is_none_or(|text| text.runs.is_empty());
            for later in parallel_map(texts, |text| Ok(L::of(&start, &text)))? {
                lesson.merge(later);
            }
            let is_enough =
                lesson.is_telling(FEWEST_ROWS) || stream.position() >= MOST_SAMPLE_BYTES;
            if has_ended || is_enough && !options.learns_from_all {
                break;
            }
        }
        Ok((start, lesson))
    };
    let at_once = if options.learns_from_all { get_num_threads() } else { FILES_AT_ONCE };
    map_on_threads(at_once, files, |file| {
        learn(file).map_err(|failure: stridewise_core::error::Error| failure.within(&file.file))
    })
}
