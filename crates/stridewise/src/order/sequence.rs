//! The order in which a lane reads its share of a source.
//!
//! A source is measured in *units*: its rows, if it knows them, and otherwise fractions of what it
//! does know. The parts are laid end to end in an order that depends on the seed alone, and a share
//! is a range of that line.
//!
//! Read from front to back, a share of sorted files would fill each buffer with rows of one kind. So
//! each sweep cuts it into *segments*, shuffles them, and deals them to several *strands*, which are
//! read side by side. A range of the resulting [`Sequence`] has a slice of every strand.

use std::ops::Range;

use stridewise_core::error::Result;

use super::{Purpose, Random, apportion, portion};

/// The units of a stored row whose count of results is unknown. Shares may end within one, and
/// then divide its results in proportion.
const FRACTIONS: usize = 1 << 20;

/// A share is cut into at least this many segments. With fewer, every sweep would go through the rows
/// in nearly the same order.
const FEWEST_SEGMENTS: usize = 32;
/// A part that is not seekable is entered by walking from page to page, which in a bucket is a round
/// trip for each. So one of more than a few pages is cut only for a share that would otherwise have
/// under half of this many segments.
const FEWEST_WALKED_SEGMENTS: usize = 16;
const FEW_PAGES_BYTES: f64 = (4 << 20) as f64;

/// How a source's rows come to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// They are in memory, so a share is one buffer.
    Memory,
    /// They are read from parts whose counts of rows are known.
    Counted,
    /// A piece gives any number of them.
    Uncounted,
}

/// What the order needs to know of one part.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartSize {
    /// Its stored rows, or if it cannot count them, its stored bytes.
    pub len: usize,
    /// It is read in pieces that begin at the multiples of this.
    pub piece: usize,
    /// Whether a piece can be read without going through those before it.
    pub is_seekable: bool,
    /// Whether to go through those costs as much as to read them, as in a compressed text file.
    pub is_sequential: bool,
}

impl PartSize {
    /// A part that is one piece.
    pub fn whole(len: usize) -> Self {
        Self { len, piece: len.max(1), is_seekable: true, is_sequential: false }
    }
}

/// What the order needs to know of a source.
#[derive(Debug)]
pub(crate) struct Extent {
    pub kind: Kind,
    /// Tells its shuffles from those of other sources, wherever it stands in a mix.
    pub key: u64,
    /// About what a stored row decodes to, in the columns that are used.
    pub row_bytes: f64,
    /// About what the open reader of a strand holds between buffers.
    pub reader_bytes: usize,
    parts: Vec<PartSize>,
    /// The parts, in the order in which they are dealt to lanes.
    line: Slices,
}

/// Neighbouring units of one part.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slice {
    pub part: usize,
    pub units: Range<usize>,
    /// The units around them that the same reader goes through, over several buffers.
    pub segment: Range<usize>,
}

impl Slice {
    pub fn new(part: usize, units: Range<usize>) -> Self {
        Self { part, segment: units.clone(), units }
    }
}

impl Extent {
    /// `seed` is that of a shuffled Loader.
    pub fn new(
        kind: Kind,
        key: u64,
        parts: Vec<PartSize>,
        (row_bytes, reader_bytes): (f64, usize),
        seed: Option<u64>,
    ) -> Result<Self> {
        let mut extent =
            Self { kind, key, row_bytes, reader_bytes, parts, line: Slices::default() };
        let whole = |part| Slice::new(part, 0..extent.part_units(part));
        let mut line: Vec<_> = (0..extent.parts.len()).map(whole).collect();
        if let Some(seed) = seed {
            extent.dealing(seed).shuffle(&mut line)?;
        }
        extent.line = Slices::new(line);
        Ok(extent)
    }

    /// The draws that order the parts, or the rows of a source in memory.
    pub fn dealing(&self, seed: u64) -> Random {
        Random::at(seed, 0, Purpose::Parts, &[self.key])
    }

    /// The units in one of [`PartSize::len`].
    pub fn scale(&self) -> usize {
        if self.kind == Kind::Uncounted { FRACTIONS } else { 1 }
    }

    pub fn units(&self) -> usize {
        self.line.len()
    }

    pub fn stored_rows(&self) -> usize {
        self.units() / self.scale()
    }

    pub fn parts(&self) -> &[PartSize] {
        &self.parts
    }

    /// None for a part that does not exist.
    pub fn part_units(&self, part: usize) -> usize {
        self.parts.get(part).map_or(0, |part| part.len.saturating_mul(self.scale()))
    }

    /// The units of the largest piece.
    pub fn piece_units(&self) -> usize {
        let largest = self.parts.iter().map(|part| part.piece.min(part.len)).max();
        largest.unwrap_or(0).max(1) * self.scale()
    }

    /// The slices of a range of the line.
    pub(super) fn share(&self, units: Range<usize>) -> Vec<Slice> {
        let slices = self.line.cut(units).into_iter();
        slices.map(|slice| Slice::new(slice.part, slice.units)).collect()
    }

    /// Cuts a slice of a share that has `total` units, so that the share has about two segments
    /// for each of its `strands`.
    fn segments(&self, slice: &Slice, total: usize, strands: usize) -> Vec<Slice> {
        let PartSize { len, piece, is_seekable, is_sequential } = self.parts[slice.part];
        let piece = piece * self.scale();
        let Range { start, end } = slice.units;
        let its_part_of = |count: usize| ceil_portion(count, end - start, total);
        let pieces = (end - 1) / piece - start / piece + 1;
        let count = if is_sequential {
            1
        } else if is_seekable {
            its_part_of(2 * strands).min(pieces).max(its_part_of(FEWEST_SEGMENTS))
        } else if len as f64 * self.row_bytes <= FEW_PAGES_BYTES {
            its_part_of(FEWEST_SEGMENTS)
        } else {
            portion(FEWEST_WALKED_SEGMENTS, end - start, total).max(1)
        };
        // A function must be given whole pieces. Counted rows may be cut anywhere, but a cut within
        // a piece has that piece decoded twice.
        let grain = if self.kind == Kind::Uncounted || count <= pieces { piece } else { 1 };
        let border = |number: usize| match start + portion(end - start, number, count) {
            border if border == end => end,
            border => (border - border % grain).max(start),
        };
        (0..count)
            .map(|number| Slice::new(slice.part, border(number)..border(number + 1)))
            .collect()
    }
}

/// `whole * part / parts`, rounded up.
pub(super) fn ceil_portion(whole: usize, part: usize, parts: usize) -> usize {
    whole - portion(whole, parts - part, parts)
}

/// Slices one after another, whose units are numbered through.
#[derive(Debug, Default)]
struct Slices {
    slices: Vec<Slice>,
    ends: Vec<usize>,
}

impl Slices {
    fn new(mut slices: Vec<Slice>) -> Self {
        slices.retain(|slice| !slice.units.is_empty());
        let running_end = |end: &mut usize, slice: &Slice| {
            *end += slice.units.len();
            Some(*end)
        };
        Self { ends: slices.iter().scan(0, running_end).collect(), slices }
    }

    fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The slices of a range of the units. Each keeps its segment.
    fn cut(&self, units: Range<usize>) -> Vec<Slice> {
        let mut cut = Vec::new();
        let mut unit = units.start;
        let mut place = self.ends.partition_point(|&end| end <= unit);
        while unit < units.end {
            let slice = &self.slices[place];
            let start = slice.units.end - (self.ends[place] - unit);
            let count = self.ends[place].min(units.end) - unit;
            cut.push(Slice { units: start..start + count, ..slice.clone() });
            unit += count;
            place += 1;
        }
        cut
    }

    /// The lengths of `count` runs of whole slices that are as equal as can be.
    fn runs(&self, count: usize) -> Vec<usize> {
        let mut lengths = Vec::new();
        let mut slices_used = 0;
        let mut start = 0;
        for runs_left in (1..=count).rev() {
            let wanted = start + (self.len() - start) / runs_left;
            let reaching = self.ends.partition_point(|&end| end < wanted) + 1;
            slices_used = reaching.clamp(slices_used + 1, self.slices.len() - (runs_left - 1));
            lengths.push(self.ends[slices_used - 1] - start);
            start = self.ends[slices_used - 1];
        }
        lengths
    }
}

/// One sweep of a share.
pub(crate) struct Sequence {
    segments: Slices,
    /// The units of each strand, which is a run of the segments.
    strands: Vec<usize>,
}

impl Sequence {
    /// With no `strands`, the slices stay in their order.
    pub(super) fn new(
        extent: &Extent,
        share: Vec<Slice>,
        strands: usize,
        mut random: Random,
    ) -> Result<Self> {
        let whole = Slices::new(share);
        if strands == 0 {
            return Ok(Self { strands: vec![whole.len()], segments: whole });
        }
        let cut = |slice| extent.segments(slice, whole.len(), strands);
        let mut segments: Vec<_> = whole.slices.iter().flat_map(cut).collect();
        random.shuffle(&mut segments)?;
        let segments = Slices::new(segments);
        // If every strand had just one segment, the segments' order would change nothing. But where
        // parts are few, it matters more that a buffer has rows of each.
        let count = segments.slices.len();
        let few_parts = whole.slices.len().min(FEWEST_WALKED_SEGMENTS).min(count);
        let most =
            if count < 2 * FEWEST_SEGMENTS { count.div_ceil(2).max(few_parts) } else { count };
        Ok(Self { strands: segments.runs(strands.min(most)), segments })
    }

    pub fn strands(&self) -> usize {
        self.strands.len()
    }

    /// What a range of the sequence has of each strand.
    pub fn slices(&self, units: Range<usize>) -> Vec<Slice> {
        let starts = apportion(&self.strands, units.start);
        let ends = apportion(&self.strands, units.end);
        let mut slices = Vec::new();
        let mut first = 0;
        for (strand, length) in self.strands.iter().enumerate() {
            slices.extend(self.segments.cut(first + starts[strand]..first + ends[strand]));
            first += length;
        }
        slices
    }
}
