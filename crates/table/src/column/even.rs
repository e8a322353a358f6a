//! Rows of one layout at even distances, which arithmetic finds without a look at any of them.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;

use arrow_buffer::NullBuffer;
use smallvec::SmallVec;
use stridewise_core::error::Result;
use stridewise_core::kernels::prefetch_far;
use stridewise_core::layout::{Layout, Order};
use stridewise_core::memory::{ALIGNMENT, try_collect};
use stridewise_core::tensor::Tensor;

use super::chunk::Chunk;
use super::parts::overlaps;
use super::{Column, Rows};

/// Setting up looks at every chunk of the column. With fewer rows than this for each chunk, that
/// costs more than looking up the rows one by one.
const ROWS_PER_CHUNK: usize = 4;
/// The rows of several chunks that are found before any of them is copied.
const FOUND_AT_ONCE: usize = 256;
/// How far ahead of its copy a row of one chunk is asked for.
const ROWS_AHEAD: usize = 64;

/// A tensor for each shorter run could take more memory than its rows.
const FEWEST_IN_A_RUN: usize = 32;

/// Some rows of a column, all row-major and of one layout.
pub struct EvenRows<'a> {
    /// One for each chunk of the column.
    chunks: SmallVec<[Spacing<'a>; 1]>,
    finder: ChunkFinder<'a>,
    /// The rows of the column, unless they are those of `run`.
    numbers: Option<Cow<'a, [usize]>>,
    run: Range<usize>,
}

/// Where the rows of one chunk lie. Even a null one has its bytes.
#[derive(Clone, Copy)]
pub(super) struct Spacing<'a> {
    pub first: *const u8,
    /// In bytes.
    pub step: isize,
    pub layout: &'a Layout,
    /// With the place of the chunk's first row in it.
    pub nulls: Option<(&'a NullBuffer, usize)>,
}

// SAFETY: the rows are only read, and the column that keeps them alive is borrowed.
unsafe impl Sync for Spacing<'_> {}

impl Spacing<'_> {
    #[inline(always)]
    fn start(&self, row: usize) -> *const u8 {
        self.first.wrapping_offset(row as isize * self.step)
    }
}

impl<'a> EvenRows<'a> {
    /// `rows`, if they are stored so.
    pub fn of(rows: &Rows<'a>) -> Result<Option<Self>> {
        let Some((mut column, selection)) = rows.column_and_selection() else { return Ok(None) };
        let (mut numbers, run) = match selection {
            Some(listed) if rows.is_run => (None, listed[0]..listed[0] + listed.len()),
            _ => (selection.cloned(), 0..column.len()),
        };
        while let [chunk] = &*column.chunks
            && let Some((source, picked)) = chunk.as_picked()
        {
            numbers = Some(match numbers {
                None => picked[run.clone()].into(),
                Some(places) => try_collect(places.iter().map(|&place| picked[place]))?.into(),
            });
            column = source;
        }
        if column.chunks.len() > 1.max(rows.len() / ROWS_PER_CHUNK) {
            return Ok(None);
        }
        let chunks = column.chunks.iter().map(|chunk| chunk.spacing());
        let Some(chunks) = chunks.collect::<Option<SmallVec<[_; 1]>>>() else { return Ok(None) };
        let Some(shape) = chunks.first().map(|first| first.layout.shape()) else { return Ok(None) };
        let is_alike = |chunk: &Spacing<'_>| {
            chunk.layout.shape() == shape && chunk.layout.is_contiguous(Order::C)
        };
        let are_alike = chunks.iter().all(is_alike);
        Ok(are_alike.then(|| Self { chunks, finder: ChunkFinder::new(column), numbers, run }))
    }

    /// That of every row.
    pub fn layout(&self) -> &'a Layout {
        self.chunks[0].layout
    }

    /// The places of the null rows.
    pub fn nulls(&self) -> Vec<usize> {
        let mut places = Vec::new();
        if self.chunks.iter().all(|chunk| chunk.nulls.is_none()) {
            return places;
        }
        let mut note = |place: usize, row: usize| {
            let (chunk, row) = self.finder.find(row);
            if self.chunks[chunk].nulls.is_some_and(|(nulls, first)| nulls.is_null(first + row)) {
                places.push(place);
            }
        };
        match &self.numbers {
            Some(numbers) => numbers.iter().enumerate().for_each(|(place, &row)| note(place, row)),
            None => {
                let mut start = 0;
                for (chunk, rows) in overlaps(self.finder.ends, self.run.clone()) {
                    if let Some((nulls, first)) = self.chunks[chunk].nulls {
                        let are_null = !&nulls.inner().slice(first + rows.start, rows.len());
                        places.extend(are_null.set_indices().map(|place| start + place));
                    }
                    start += rows.len();
                }
            }
        }
        places
    }

    /// Where the part `bytes` of the rows at `places` starts, if those are known to lie end to end.
    #[inline]
    pub fn in_one_piece(&self, places: Range<usize>, bytes: Range<usize>) -> Option<*const u8> {
        if self.numbers.is_some() || places.is_empty() {
            return None;
        }
        let (chunk, row) = self.finder.find(self.run.start + places.start);
        let is_whole = self.run.start + places.end <= self.finder.ends[chunk]
            && self.chunks[chunk].step == bytes.len() as isize;
        is_whole.then(|| self.chunks[chunk].start(row).wrapping_add(bytes.start))
    }

    /// Copies the part `bytes` of each of the rows at `places`, end to end.
    ///
    /// # Safety
    ///
    /// `dst` must have room for all, and be apart from the rows.
    pub unsafe fn gather(&self, places: Range<usize>, bytes: Range<usize>, dst: *mut u8) {
        assert!(bytes.end <= self.layout().nbytes());
        let (skip, width) = (bytes.start, bytes.len());
        // SAFETY: this function's contract, and the part is within every row.
        unsafe {
            // Inlined with a constant width, each copy is one instruction.
            match width {
                1 => self.copy(places, skip, 1, dst),
                2 => self.copy(places, skip, 2, dst),
                4 => self.copy(places, skip, 4, dst),
                8 => self.copy(places, skip, 8, dst),
                _ => self.copy(places, skip, width, dst),
            }
        }
    }

    /// [`EvenRows::gather`], of `width` bytes after the first `skip`.
    #[inline(always)]
    unsafe fn copy(&self, places: Range<usize>, skip: usize, width: usize, mut dst: *mut u8) {
        // SAFETY: each source below is so many bytes of rows that are in range, and the caller has
        // room for them.
        let mut append = |src: *const u8, count: usize| unsafe {
            dst.copy_from_nonoverlapping(src.wrapping_add(skip), count);
            dst = dst.add(count);
        };
        let fetch = |row: *const u8| {
            let first = row.wrapping_add(skip);
            (0..width).step_by(ALIGNMENT).for_each(|at| prefetch_far(first.wrapping_add(at)));
            // Unless it is one number, a row may reach into one more cache line.
            if width > size_of::<u64>() {
                prefetch_far(first.wrapping_add(width - 1));
            }
        };
        let (chunks, len) = (&self.chunks[..], self.finder.len());
        let listed = self.numbers.as_deref().map(|numbers| &numbers[places.clone()]);
        let run = self.run.start + places.start..self.run.start + places.end;
        match (listed.map_or(Ok(run), |listed| as_run(listed).ok_or(listed)), chunks) {
            (Ok(run), _) => {
                assert!(run.end <= len);
                for (chunk, rows) in overlaps(self.finder.ends, run) {
                    let chunk = chunks[chunk];
                    if chunk.step == width as isize {
                        append(chunk.start(rows.start), rows.len() * width);
                    } else {
                        rows.for_each(|row| append(chunk.start(row), width));
                    }
                }
            }
            (Err(listed), &[chunk]) => {
                for (at, &row) in listed.iter().enumerate() {
                    assert!(row < len);
                    if let Some(&later) = listed.get(at + ROWS_AHEAD) {
                        fetch(chunk.start(later));
                    }
                    append(chunk.start(row), width);
                }
            }
            (Err(listed), _) => {
                // The rows of a block are all found first, and then all copied. With no search
                // between them, the loads come close enough together for their cache misses to
                // overlap.
                let mut starts = [std::ptr::null(); FOUND_AT_ONCE];
                for block in listed.chunks(FOUND_AT_ONCE) {
                    for (start, &row) in starts.iter_mut().zip(block) {
                        let (chunk, row) = self.finder.find(row);
                        *start = chunks[chunk].start(row);
                        fetch(*start);
                    }
                    starts[..block.len()].iter().for_each(|&start| append(start, width));
                }
            }
        }
    }
}

impl Column {
    /// The runs of rows that are one row-major tensor each, with their first rows. All have the shape
    /// of the first. Null rows are in none, and neither are those of short runs within a chunk.
    #[doc(hidden)]
    pub fn even_runs(&self) -> Vec<(usize, Tensor)> {
        let mut runs = Vec::new();
        for (chunk, &end) in self.chunks.iter().zip(&*self.ends) {
            let first = end - chunk.len();
            if let Some((stack, None)) = chunk.as_stack() {
                runs.extend(stack.layout().is_contiguous(Order::C).then_some((first, stack)));
                continue;
            }
            let mut row = 0;
            while row < chunk.len() {
                let count = chunk.run_length(row);
                if count >= FEWEST_IN_A_RUN.min(chunk.len()) {
                    runs.extend(chunk.run(row, count).map(|values| (first + row, values)));
                }
                row += count;
            }
        }
        let shape = runs.first().map(|(_, values)| values.shape()[1..].to_vec());
        runs.retain(|(_, own)| {
            own.layout().size() > 0 && Some(&own.shape()[1..]) == shape.as_deref()
        });
        runs
    }
}

impl Chunk {
    /// How many rows from `row` on have its shape and lie end to end: one at least.
    fn run_length(&self, row: usize) -> usize {
        let dense = |row| self.peek(row).filter(|raw| raw.shape.is_empty() || raw.is_row_major());
        let Some(first) = dense(row) else { return 1 };
        let width = first.shape.iter().product::<usize>() * first.dtype.size();
        let follows = |&count: &usize| {
            dense(row + count).is_some_and(|next| {
                next.first == first.first.wrapping_add(count * width)
                    && next.shape.iter().eq(first.shape)
            })
        };
        1 + (1..self.len() - row).take_while(follows).count()
    }

    /// The `count` rows from `row` on that [`Chunk::run_length`] found, if one buffer has them all.
    fn run(&self, row: usize, count: usize) -> Option<Tensor> {
        let (values, offset, own) =
            self.locate(row).filter(|(.., own)| own.is_contiguous(Order::C))?;
        let layout = Layout::new(&[&[count], own.shape()].concat(), own.dtype()).ok()?;
        Tensor::from_buffer(values.clone(), offset, layout).ok()
    }
}

/// `rows` as a range, if each follows the one before.
pub fn as_run(rows: &[usize]) -> Option<Range<usize>> {
    let run = *rows.first()?..rows.last()? + 1;
    // Without an early exit the comparison is made in vectors.
    let strays = || rows.iter().zip(run.clone()).fold(0, |bits, (row, due)| bits | row ^ due);
    (run.len() == rows.len() && strays() == 0).then_some(run)
}

/// Finds the chunk of a row in a step or two, where a binary search would cost more than the copy.
struct ChunkFinder<'a> {
    ends: &'a [usize],
    /// The rows are cut into ranges of `1 << shift`, of about half a mean chunk at most.
    shift: u32,
    /// For each range, the chunk of its first row.
    firsts: SmallVec<[usize; 4]>,
}

impl<'a> ChunkFinder<'a> {
    /// `column` has rows.
    fn new(column: &'a Column) -> Self {
        let (ends, mut chunk) = (&column.ends[..], 0);
        let shift = (column.len() / ends.len()).ilog2().saturating_sub(1);
        let first_of = |row| {
            chunk += ends[chunk..].iter().take_while(|&&end| end <= row).count();
            chunk
        };
        Self { ends, shift, firsts: (0..column.len()).step_by(1 << shift).map(first_of).collect() }
    }

    /// The rows of the column.
    fn len(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    /// The chunk that holds `row`, and the row's place in it. Panics if there is no such row.
    #[inline(always)]
    fn find(&self, row: usize) -> (usize, usize) {
        let mut chunk = self.firsts[row >> self.shift];
        // The first step is as likely as not, so it is taken without a branch.
        chunk += usize::from(self.ends[chunk] <= row);
        while self.ends[chunk] <= row {
            chunk += 1;
        }
        (chunk, row - if chunk == 0 { 0 } else { self.ends[chunk - 1] })
    }
}
