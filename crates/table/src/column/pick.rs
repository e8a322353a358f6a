//! Views of listed rows.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::{try_collect, try_vec};

use super::Column;
use super::chunk::Chunk;
use super::parts::position;

/// How many views of listed rows may lie on one another. Reading a row and dropping the view both
/// recurse through them all, so deeper ones are flattened.
pub(crate) const MAX_PICK_DEPTH: usize = 6;

/// A list of rows. Its clones and slices share their memory.
#[derive(Clone)]
pub(crate) struct RowNumbers {
    pub(super) all: Arc<Vec<usize>>,
    pub(super) range: Range<usize>,
}

impl RowNumbers {
    pub(crate) fn slice(&self, part: Range<usize>) -> Self {
        let first = self.range.start;
        Self { all: self.all.clone(), range: first + part.start..first + part.end }
    }

    /// The numbers at the listed `places`.
    pub(crate) fn at(&self, places: &[usize]) -> Result<Self> {
        try_collect(places.iter().map(|&place| self[place])).map(Self::from)
    }

    /// Tells lists that share their memory from those that do not.
    pub(crate) fn identity(&self) -> Range<*const usize> {
        self.as_ptr_range()
    }
}

impl From<Vec<usize>> for RowNumbers {
    fn from(rows: Vec<usize>) -> Self {
        Self { range: 0..rows.len(), all: Arc::new(rows) }
    }
}

impl Deref for RowNumbers {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.all[self.range.clone()]
    }
}

/// The parts that hold `rows`, each once, and the numbers of those rows among the parts' own.
/// `find` gives a row's part, its length, and the row's place in it.
pub(crate) fn flatten<'a, Part: Clone + 'a>(
    rows: &[usize],
    find: impl Fn(usize) -> (&'a Part, usize, usize),
) -> Result<(Vec<Part>, RowNumbers)> {
    let (mut parts, mut starts, mut end) = (Vec::new(), HashMap::new(), 0);
    let mut numbers = try_vec(rows.len())?;
    for &row in rows {
        let (part, len, place) = find(row);
        let start = *starts.entry(std::ptr::from_ref(part)).or_insert_with(|| {
            parts.push(part.clone());
            end += len;
            end - len
        });
        numbers.push(start + place);
    }
    Ok((parts, numbers.into()))
}

impl Column {
    /// A view of the listed rows. Panics if one is out of range.
    #[doc(hidden)]
    pub fn view_of_rows(&self, rows: &[usize]) -> Result<Self> {
        assert!(rows.iter().all(|&row| row < self.len()));
        self.pick(try_collect(rows.iter().copied())?.into())
    }

    /// A view of the listed rows, which are in range.
    pub(crate) fn pick(&self, rows: RowNumbers) -> Result<Self> {
        if self.depth < MAX_PICK_DEPTH {
            return Ok(self.with_chunks(self.dtype, [Chunk::picked(self.clone(), rows)]));
        }
        let (chunks, rows) = flatten(&rows, |row| self.stored_place(row))?;
        self.with_chunks(self.dtype, chunks).pick(rows)
    }

    /// The chunk that holds a row's values, its length, and the row's place in it.
    fn stored_place(&self, row: usize) -> (&Chunk, usize, usize) {
        let (at, row) = position(&self.ends, row);
        let chunk = &self.chunks[at];
        match chunk.as_picked() {
            Some((source, rows)) => source.stored_place(rows[row]),
            None => (chunk, chunk.len(), row),
        }
    }
}
