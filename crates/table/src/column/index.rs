//! Where each row of a ragged chunk starts, and its shape.

use std::hint::select_unpredictable;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::kernels::prefetch;
use stridewise_core::layout::{Dims, Layout, MAX_RANK, check_rank};
use stridewise_core::memory::{try_reserve, try_vec};

use super::Form;

/// The offset of a null row.
const NULL: usize = usize::MAX;

/// A record per row: its offset in elements, then its extents. One cache line thus tells all about
/// a row. Every shape in it makes a valid [`Layout`] of any dtype.
#[derive(Clone, Debug, Default)]
pub(super) struct RowIndex {
    records: Vec<usize>,
    len: usize,
    /// The rank of the first row that is not null. It sets the length of every record, unless
    /// there are `starts`.
    rank: Option<usize>,
    /// Where each record starts, and where the last ends. Empty while all rows have one rank.
    starts: Vec<usize>,
    /// The elements that the rows reach.
    reach: usize,
}

impl RowIndex {
    /// An index with room for `rows` rows of `rank`.
    pub(super) fn with_capacity(rows: usize, rank: usize) -> Result<Self> {
        let mut index = Self::default();
        try_reserve(&mut index.records, rows.saturating_mul(rank + 1))?;
        Ok(index)
    }

    /// The index of rows that differ only on their first axis, and so need no check one by one.
    ///
    /// `rows` gives each one's offset in elements and its length, unless it is null. One at least
    /// has elements. The other extents are `inner`.
    pub(super) fn of_lengths(
        rows: impl ExactSizeIterator<Item = Option<(usize, usize)>>,
        inner: &[usize],
    ) -> Result<Self> {
        let (len, rank, inner_size) =
            (rows.len(), inner.len() + 1, inner.iter().product::<usize>());
        let mut records = try_vec(len.saturating_mul(rank + 1))?;
        records.resize(len * (rank + 1), 0);
        let mut reach = 0;
        for (record, row) in records.chunks_exact_mut(rank + 1).zip(rows) {
            let (offset, length) = row.unwrap_or((NULL, 0));
            (record[0], record[1]) = (offset, length);
            for (axis, extent) in record[2..].iter_mut().enumerate() {
                *extent = inner[axis];
            }
            // Empty rows come at random, so a branch on them would cost more than all the rest.
            reach = reach.max(select_unpredictable(length == 0, 0, offset) + length * inner_size);
        }
        Ok(Self { records, len, rank: Some(rank), starts: Vec::new(), reach })
    }

    /// The index of rows without elements, each of which has a shape unless it is null.
    pub(super) fn of_empty_rows(shapes: impl Iterator<Item = Option<Dims>>) -> Result<Self> {
        let mut index = Self::default();
        for shape in shapes {
            match shape {
                Some(shape) => index.push(0, 0, &shape)?,
                None => index.push_null()?,
            }
        }
        Ok(index)
    }

    pub(super) fn all_null(len: usize) -> Self {
        Self { len, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn reach(&self) -> usize {
        self.reach
    }

    /// A row's offset in elements and its shape, unless it is null.
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> Option<(usize, &[usize])> {
        let record = if self.starts.is_empty() {
            let width = self.rank? + 1;
            &self.records[row * width..][..width]
        } else {
            &self.records[self.starts[row]..self.starts[row + 1]]
        };
        record.split_first().filter(|(offset, _)| **offset != NULL).map(|(at, shape)| (*at, shape))
    }

    /// Asks for what [`RowIndex::get`] would read, if all rows have one rank.
    #[inline(always)]
    pub(super) fn prefetch(&self, row: usize) {
        let width = self.rank.unwrap_or(0) + 1;
        prefetch(self.records.as_ptr().wrapping_add(row * width).cast());
    }

    /// Adds a null row. A failure changes nothing.
    pub(super) fn push_null(&mut self) -> Result<()> {
        match self.rank {
            Some(rank) => self.push_record(NULL, &[0; MAX_RANK][..rank]),
            None => {
                self.len += 1;
                Ok(())
            }
        }
    }

    /// Adds the row of the `count` elements from `offset`. A failure changes nothing.
    #[inline]
    pub(super) fn push(&mut self, offset: usize, count: usize, shape: &[usize]) -> Result<()> {
        check_count(shape, count)?;
        if self.rank != Some(shape.len()) {
            self.admit_rank(shape.len())?;
        }
        self.push_record(offset, shape)?;
        self.reach = self.reach.max(offset.saturating_add(count));
        Ok(())
    }

    #[inline]
    fn push_record(&mut self, offset: usize, shape: &[usize]) -> Result<()> {
        try_reserve(&mut self.records, shape.len() + 1)?;
        if !self.starts.is_empty() {
            try_reserve(&mut self.starts, 1)?;
            self.starts.push(self.records.len() + shape.len() + 1);
        }
        self.records.push(offset);
        self.records.extend(shape.iter().copied());
        self.len += 1;
        Ok(())
    }

    /// Prepares for a row whose rank is the first, or differs from the first.
    #[cold]
    fn admit_rank(&mut self, rank: usize) -> Result<()> {
        let width = self.rank.unwrap_or(rank) + 1;
        if self.rank.is_none() {
            try_reserve(&mut self.records, (self.len + 1).saturating_mul(width))?;
            self.records.resize(self.len * width, NULL);
            self.rank = Some(rank);
        } else if self.starts.is_empty() {
            try_reserve(&mut self.starts, self.len + 2)?;
            self.starts.extend((0..=self.len).map(|row| row * width));
        }
        Ok(())
    }

    /// Gives an empty row the extents of `agreed` that it lacks after its first `stated` axes.
    pub(super) fn fill_extents(
        &mut self,
        row: usize,
        stated: usize,
        agreed: &[usize],
    ) -> Result<()> {
        if self.ragged_form() != Form::Ranked(agreed.len()) {
            return Ok(());
        }
        let shape = &mut self.records[row * (agreed.len() + 1) + 1..][..agreed.len()];
        let lacking = shape.iter_mut().zip(agreed).skip(stated).filter(|(extent, _)| **extent == 0);
        lacking.for_each(|(extent, agreed)| *extent = *agreed);
        check_count(shape, 0)
    }

    /// Gives each row of length 0 these `inner` extents. All rows must have the rank for them.
    pub(super) fn reshape_empty_rows(&mut self, inner: &[usize]) -> Result<()> {
        check_count(&[&[0], inner].concat(), 0)?;
        for record in self.records.chunks_exact_mut(inner.len() + 2) {
            if record[1] == 0 {
                record[2..].copy_from_slice(inner);
            }
        }
        Ok(())
    }

    /// The index of rows that lie one after another, with a bare `[]` for each of the null rows
    /// `bare`, which ascend.
    pub(super) fn with_bare_rows(&self, bare: &[usize]) -> Result<Self> {
        let mut agreement = Agreement::default();
        self.shapes().for_each(|shape| agreement.add(shape));
        let empty = agreement.bare_shape();
        let mut index = Self::with_capacity(self.len, empty.len())?;
        for row in 0..self.len {
            match self.get(row) {
                Some((offset, shape)) => index.push(offset, shape.iter().product(), shape)?,
                None if bare.binary_search(&row).is_ok() => index.push(index.reach, 0, &empty)?,
                None => index.push_null()?,
            }
        }
        Ok(index)
    }

    /// The shapes of the rows that are not null.
    pub(super) fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        let rows = if self.is_all_null() { 0 } else { self.len };
        (0..rows).filter_map(|row| Some(self.get(row)?.1))
    }

    /// Whether no row has a shape.
    pub(super) fn is_all_null(&self) -> bool {
        self.rank.is_none()
    }

    /// The rank that all rows share, if they do.
    pub(super) fn ragged_form(&self) -> Form {
        self.rank.filter(|_| self.starts.is_empty()).map_or(Form::Unranked, Form::Ranked)
    }

    /// The shape that all rows share, if they do.
    pub(super) fn common_shape(&self) -> Option<Dims> {
        let mut shapes = self.shapes();
        let first = shapes.next()?;
        shapes.all(|shape| shape.iter().eq(first)).then(|| first.into())
    }
}

/// Fails unless `shape` makes a layout of exactly `count` elements.
#[inline]
pub(super) fn check_count(shape: &[usize], count: usize) -> Result<()> {
    let size = shape.iter().try_fold(1usize, |size, &extent| size.checked_mul(extent));
    if size != Some(count) {
        let needed = size.map_or("over 2^64".into(), |size| size.to_string());
        bail!(
            Value,
            "shape differs from data length: shape {shape:?} needs {needed} values, found {count}"
        );
    }
    check_rank(shape.len())?;
    // The product of the extents equals a count of values that exist, so the row fits in memory.
    // That proves nothing if one extent is 0, or if a cast could widen the values past the address
    // space. Those shapes are tried with the widest dtype.
    if (count == 0 || count > isize::MAX as usize / 16)
        && Layout::new(shape, DType::Complex128).is_err()
    {
        bail!(Overflow, "shape {shape:?} is too large for a row");
    }
    Ok(())
}

/// The extents on which rows agree, which an empty list takes for the axes that it cannot state.
#[derive(Default)]
pub(super) struct Agreement(Option<Dims>);

impl Agreement {
    /// Counts a row. An axis on which it differs from the rows before gets the extent 0.
    pub(super) fn add(&mut self, shape: &[usize]) {
        let agreed = self.0.get_or_insert_with(|| shape.into());
        agreed.iter_mut().zip(shape).filter(|(a, b)| **a != **b).for_each(|(a, _)| *a = 0);
    }

    /// The agreed extents, if any row was counted.
    pub(super) fn shape(self) -> Option<Dims> {
        self.0
    }

    /// The shape of a bare `[]` among the counted rows.
    pub(super) fn bare_shape(self) -> Dims {
        [0].into_iter().chain(self.0.into_iter().flatten().skip(1)).collect()
    }
}
