//! Finds the page in which a row begins, in a chunk that has no index, from the pages' first bytes.
//!
//! A header says how long its page is and how many entries it has. Outside lists, those are its rows.
//! Within lists, the rows are counted in the repetition levels, which come first in the page: so
//! only its start is fetched and decompressed.

use std::ops::Range;

use parquet::basic::Encoding;
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_reserve;

use super::footer::Chunk;
use super::header::{PageHeader, PageKind};
use super::seek::SeekPoint;
use crate::format::tables::codec::Codec;
use crate::format::tables::parquet::hybrid::{Levels, little_endian};

const FIRST_PROBE_BYTES: usize = 1 << 10;
/// A page that does not tell its rows within this many bytes is where reading begins.
const MOST_PROBE_BYTES: usize = 16 << 20;

pub(super) struct Walk {
    codec: Option<Codec>,
    max_repetition: u8,
    /// The row to find.
    target: usize,
    /// The data pages so far.
    points: Vec<SeekPoint>,
    /// From the next page to the chunk's end. Empty once the walk is over.
    rest: Range<usize>,
    /// The first bytes of `rest`.
    held: Vec<u8>,
    /// How many of each page's first bytes are fetched. It grows when they prove too few.
    probe_bytes: usize,
    /// The rows that begin before `rest`, and the entries there.
    rows_begun: usize,
    entries_passed: usize,
    /// The entries of the whole chunk.
    entries: usize,
}

/// What a page's first bytes tell.
enum Sight {
    Rows {
        /// How many begin in the page.
        begun: usize,
        /// Whether its first entry belongs to a row of an earlier page.
        goes_on_with_one: bool,
    },
    TooFewBytes,
    /// Nothing, however many are fetched. If the page is damaged, reading it will say how.
    Nothing,
}

impl Walk {
    /// `points` are from an earlier walk of the chunk.
    pub fn new(
        chunk: &Chunk,
        max_repetition: u8,
        target: usize,
        mut points: Vec<SeekPoint>,
    ) -> Result<Self> {
        let is_over = points.last().is_some_and(|last| last.rows_begun() > target);
        // The walk goes on from the last known page, which it will list again.
        let resumed = if is_over { None } else { points.pop() };
        let start = resumed.map_or(chunk.bytes.start, |point| point.at);
        Ok(Self {
            codec: chunk.codec()?,
            max_repetition,
            target,
            points,
            rest: if is_over { 0..0 } else { start..chunk.bytes.end },
            held: Vec::new(),
            probe_bytes: FIRST_PROBE_BYTES,
            rows_begun: resumed.map_or(0, |point| point.rows_begun()),
            entries_passed: resumed.map_or(0, |point| point.entries_before),
            entries: chunk.entries,
        })
    }

    /// The bytes that it needs next, unless it is over.
    pub fn wanted(&self) -> Option<Range<usize>> {
        let Range { start, end } = self.rest;
        Some(start + self.held.len()..end.min(start + self.probe_bytes))
            .filter(|range| !range.is_empty())
    }

    /// Goes as far as it can with the bytes that it [`wanted`](Self::wanted).
    pub fn go_on(&mut self, bytes: &[u8]) -> Result<()> {
        try_reserve(&mut self.held, bytes.len())?;
        self.held.extend(bytes);
        while !self.held.is_empty() && !self.rest.is_empty() {
            checkpoint()?;
            let header = PageHeader::parse(&self.held, self.codec).ok();
            let sight = header.map_or(Sight::TooFewBytes, |header| self.look_at(&header));
            match (header, sight) {
                (Some(header), Sight::Rows { begun, goes_on_with_one }) => {
                    self.pass(&header, begun, goes_on_with_one);
                }
                (_, Sight::TooFewBytes) if self.held.len() < self.probe_bytes => break,
                (_, Sight::TooFewBytes) if self.probe_bytes < MOST_PROBE_BYTES => {
                    self.probe_bytes = self.next_probe(header);
                    break;
                }
                _ => self.rest = 0..0,
            }
        }
        Ok(())
    }

    pub fn into_points(self) -> Vec<SeekPoint> {
        self.points
    }

    /// How many bytes to try next. It grows slowly: a guess that falls short costs one more round
    /// trip, but one that is too long costs its bytes again at every page.
    fn next_probe(&self, header: Option<PageHeader>) -> usize {
        let least = header
            .and_then(|header| Some(header.codec?.least_for_front(header.stored_len, header.len)));
        match least {
            Some(least) if least > self.probe_bytes => least + FIRST_PROBE_BYTES,
            _ => self.probe_bytes + self.probe_bytes / 4 + 2 * FIRST_PROBE_BYTES,
        }
    }

    /// Notes the page at the front of `rest`, and moves on to the next.
    fn pass(&mut self, header: &PageHeader, rows_begun: usize, is_inside_the_row: bool) {
        let (len, entries) = (header.len_in_file(), header.data_entries());
        let row = self.rows_begun.checked_sub(is_inside_the_row.into());
        let is_possible = len <= self.rest.len() && entries <= self.entries - self.entries_passed;
        let Some(row) = row.filter(|_| is_possible) else {
            self.rest = 0..0;
            return;
        };
        if header.has_rows() {
            let entries_before = self.entries_passed;
            self.points.push(SeekPoint {
                at: self.rest.start,
                row,
                is_inside_the_row,
                entries_before,
            });
        }
        self.rows_begun += rows_begun;
        self.entries_passed += entries;
        self.held.drain(..len.min(self.held.len()));
        self.rest.start =
            if self.rows_begun > self.target { self.rest.end } else { self.rest.start + len };
    }

    fn look_at(&self, header: &PageHeader) -> Sight {
        if !header.has_rows() || self.max_repetition == 0 {
            return Sight::Rows { begun: header.data_entries(), goes_on_with_one: false };
        }
        let stored = &self.held[header.own_len..];
        let stored = &stored[..stored.len().min(header.stored_len)];
        // The first `len` bytes of the page as it is once decompressed.
        let front = |len: usize| match (header.kind, header.codec) {
            (PageKind::V1 { .. }, Some(codec)) => codec.decompress_front(stored, len),
            _ => stored.get(..len).map(<[u8]>::to_vec),
        };
        let too_few =
            if stored.len() < header.stored_len { Sight::TooFewBytes } else { Sight::Nothing };
        let levels = if let PageKind::V2 { level_bytes, .. } = header.kind {
            // Its count of rows is not enough, since some writers have split rows between pages.
            0..level_bytes.repetition
        } else {
            let is_readable = header.level_encodings().repetition == Encoding::RLE
                && header.codec.is_none_or(Codec::has_readable_front);
            if !is_readable {
                return Sight::Nothing;
            }
            // In a page of version 1 the levels follow their length.
            let start = size_of::<u32>();
            let Some(length) = front(start) else { return too_few };
            start..start + little_endian(&length) as usize
        };
        if levels.end > header.len.min(MOST_PROBE_BYTES) {
            return Sight::Nothing;
        }
        let Some(bytes) = front(levels.end) else { return too_few };
        self.count_rows(&bytes[levels], header.entries).unwrap_or(Sight::Nothing)
    }

    /// A row begins at each entry of repetition level 0.
    fn count_rows(&self, levels: &[u8], entries: usize) -> Result<Sight> {
        let mut levels = Levels::new(levels, self.max_repetition);
        let (mut begun, mut goes_on_with_one, mut done) = (0, false, 0);
        while done < entries {
            let (level, times) = levels.next(entries - done)?;
            goes_on_with_one |= done == 0 && level > 0;
            begun += if level == 0 { times } else { 0 };
            done += times;
        }
        Ok(Sight::Rows { begun, goes_on_with_one })
    }
}
