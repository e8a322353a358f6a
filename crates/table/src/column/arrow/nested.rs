//! Storage with a list for each axis, and with none for scalars.

use std::hint::select_unpredictable;
use std::iter::successors;
use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_reserve;

use super::decoder::{Decoded, Reading, Unstated};
use super::elements::{Elements, check_present};
use super::encoding::Survey;
use super::flat::ROWS_PER_CHECKPOINT;
use super::lists::{self, Lists, item_of};
use super::measure::Starts;
use crate::column::Form;
use crate::column::index::RowIndex;

/// Reads nested lists, in which each row must be rectangular.
pub(super) fn read(array: &dyn Array, reading: &Reading) -> Result<Decoded> {
    let levels: Vec<_> = successors(Lists::new(array), |outer| Lists::new(outer.items)).collect();
    let rank = reading.rank_of(levels.len());
    reading.check_rank(rank)?;
    let span = levels.iter().fold(0..array.len(), |lists, level| level.span(lists));
    let items = levels.last().map_or(array, |inner| inner.items.as_ref());
    let elements = Elements::read_span(items, span, reading.dtype)?;
    if array.data_type().is_null() {
        let index = RowIndex::all_null(array.len());
        return Ok(reading.ragged(elements, index, Form::Unranked, Unstated::NONE));
    }
    let nulls = levels.first().map_or_else(|| elements.nulls.clone(), |outer| outer.nulls.cloned());
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    let known = |(axis, level): (usize, &Lists<'_>)| level.fixed_length().or(reading.extent(axis));
    let mut known: Dims<_> = levels.iter().enumerate().map(known).collect();
    if let (Some(last @ None), Some(inner)) = (known.last_mut(), &reading.inner_shape) {
        *last = inner.iter().try_fold(1usize, |size, &extent| size.checked_mul(extent));
    }

    // Gives a row's elements, and how many of its extents it states: an empty list states no more.
    let measure = |row: usize, shape: &mut Dims| {
        let (mut range, mut stated) = (row..row + 1, 0);
        shape.clear();
        for (level, known) in levels.iter().zip(&known) {
            if range.is_empty() {
                shape.push(known.unwrap_or(0));
                continue;
            }
            if stated > 0 {
                check_present(level.nulls, range.clone())?;
            }
            let (length, items) = level.rectangle(range)?;
            shape.push(length);
            (range, stated) = (items, stated + 1);
        }
        reading.unflatten(shape)?;
        reading.check_shape(shape)?;
        let start = elements.place(range.clone())?;
        Ok((start..start + range.len(), stated))
    };
    let measure = |row, shape: &mut Dims| measure(row, shape).map_err(|e| reading.blame(e, row));

    let mut shape = Dims::new();
    let fixed: Option<Dims> = levels.iter().map(Lists::fixed_length).collect();
    if let Some(mut fixed) = fixed.filter(|_| !reading.untyped) {
        let inner_nulls = levels.iter().skip(1).any(|level| level.nulls.is_some());
        if inner_nulls || (elements.has_nulls() && !levels.is_empty()) {
            for row in (0..array.len()).filter(|&row| !is_null(row)) {
                measure(row, &mut shape)?;
            }
        }
        reading.unflatten(&mut fixed)?;
        reading.check_shape(&fixed)?;
        return reading.stacked(elements, array.len(), &fixed, nulls);
    }

    let is_plain = !reading.untyped
        && reading.inner_shape.is_none()
        && (0..rank).all(|axis| reading.extent(axis).is_none());
    if let Some(even) = Even::find(array, &levels, &elements).filter(|_| is_plain) {
        let index = even.index()?;
        let unstated = Unstated::Guessed { inner: even.inner, known: known[1..].into() };
        return Ok(reading.ragged(elements, index, Form::Ranked(rank), unstated));
    }

    let mut index = RowIndex::with_capacity(array.len(), rank)?;
    let mut unstated = Vec::new();
    for row in 0..array.len() {
        checkpoint_every(ROWS_PER_CHECKPOINT, row)?;
        if is_null(row) {
            index.push_null()?;
            continue;
        }
        let (range, stated) = measure(row, &mut shape)?;
        index.push(range.start, range.len(), &shape).map_err(|error| reading.blame(error, row))?;
        if known[stated..].contains(&None) {
            try_reserve(&mut unstated, 1)?;
            unstated.push((row, stated));
        }
    }
    let form = match known.iter().copied().collect() {
        _ if reading.untyped => Form::Unranked,
        Some(mut shape) => {
            reading.unflatten(&mut shape)?;
            Form::Declared(reading.logical(&shape))
        }
        None => Form::Ranked(rank),
    };
    Ok(reading.ragged(elements, index, form, Unstated::Rows(unstated)))
}

/// Rows that lie in order and differ only in their length, as most do. They are checked all at
/// once, which for short rows takes a fraction of the time.
struct Even<'a> {
    rows: usize,
    starts: Starts<'a>,
    nulls: Option<&'a NullBuffer>,
    /// The extents after the first.
    inner: Dims,
    /// Where the first row begins among the elements.
    first_element: usize,
}

impl<'a> Even<'a> {
    /// `None` for any other rows, broken ones too, and if there is no element.
    fn find(array: &'a dyn Array, levels: &[Lists<'a>], elements: &Elements) -> Option<Self> {
        let (outer, inner_levels) = levels.split_first()?;
        if !outer.lie_in_order() || elements.has_nulls() {
            return None;
        }
        let (starts, _) = Starts::of_lists(array)?;
        let (mut range, mut inner) = (starts.items(0..array.len()), Dims::new());
        for level in inner_levels {
            if range.is_empty() || level.nulls.is_some() {
                return None;
            }
            let (length, items) = level.rectangle(range).ok()?;
            inner.push(length);
            range = items;
        }
        let has_elements = |row| !outer.is_null(row) && !starts.items(row..row + 1).is_empty();
        if range.is_empty() || !(0..array.len()).any(has_elements) {
            return None;
        }
        let first_element = elements.place(range).ok()?;
        Some(Self { rows: array.len(), starts, nulls: outer.nulls, inner, first_element })
    }

    /// A row's items, unless it is null.
    #[inline(always)]
    fn items(&self, row: usize) -> Option<Range<usize>> {
        self.nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| self.starts.items(row..row + 1))
    }

    fn index(&self) -> Result<RowIndex> {
        let first_item = self.starts.items(0..0).start;
        let item_size: usize = self.inner.iter().product();
        let rows = (0..self.rows).map(|row| {
            let items = self.items(row)?;
            let offset = self.first_element + (items.start - first_item) * item_size;
            Some((select_unpredictable(items.is_empty(), 0, offset), items.len()))
        });
        RowIndex::of_lengths(rows, &self.inner)
    }
}

/// Nests `elements`, the values of the surveyed rows, in `rank` lists.
pub(super) fn write(survey: &Survey, rank: usize, elements: ArrayRef) -> Result<ArrayRef> {
    (0..rank).rev().try_fold(elements, |items, axis| {
        let mut lengths = Vec::new();
        for shape in survey.shapes() {
            let (count, length) = match shape {
                Some(shape) => (shape[..axis].iter().product(), shape[axis]),
                None => (usize::from(axis == 0), 0),
            };
            if lengths.len() + count > i32::MAX as usize {
                bail!(Overflow, "axis {axis} needs too many lists for 32-bit offsets");
            }
            try_reserve(&mut lengths, count)?;
            lengths.resize(lengths.len() + count, length);
        }
        let nulls = survey.nulls.clone().filter(|_| axis == 0);
        lists::write::<i32>(item_of(&items), items, lengths.into_iter(), nulls)
    })
}
