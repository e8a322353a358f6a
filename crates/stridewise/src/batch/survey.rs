//! The first pass over the rows: every check, and what each keeps after truncation.

use std::ops::Range;

use smallvec::SmallVec;
use stridewise_core::convert::{Convert, Transform};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::kernels::prefetch;
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_vec;

use super::options::{Collate, Nulls, Side};
use super::rows::BatchRows;
use super::short::Runs;

/// Rows between two looks at whether the host wants to stop.
pub(super) const CHECKPOINT_ROWS: usize = 1 << 16;

/// Rows that are fit to be written.
pub(super) struct Survey<'a> {
    pub options: &'a Collate,
    pub rows: BatchRows<'a>,
    pub rank: usize,
    pub length_axis: usize,
    /// Each row's shape after truncation, end to end. A null row's is all zeros.
    pub shapes: Vec<usize>,
    /// The largest of those on each axis.
    pub longest: Dims,
    /// The part of each truncated row that is wanted, unless all of it is.
    fragments: Option<&'a [Range<usize>]>,
    /// Where the rows lie, if what each keeps is one run, and all are of one dtype.
    pub runs: Option<Runs<'a>>,
    /// The result's dtype.
    pub dtype: DType,
    /// For each axis of a result's row, the source's axis.
    pub axes: Dims,
    /// One for each dtype among the rows, of which there is seldom more than one.
    pub transforms: SmallVec<[(DType, Transform); 1]>,
}

impl<'a> Survey<'a> {
    /// `out` is the dtype of the caller's destination, if there is one.
    pub fn new(options: &'a Collate, rows: BatchRows<'a>, out: Option<DType>) -> Result<Self> {
        let convert = &options.convert;
        let source = rows.dtype(convert.asked_dtype().or(out))?;
        let dtype = convert.result_dtype(source, out)?;
        let rows = match (rows, &options.shape) {
            (BatchRows::Stored(rows), Some(shape)) => {
                BatchRows::Stored(rows.with_bare_shape(shape))
            }
            (BatchRows::Made(mut made), _) if convert.normalises() => {
                made.join_for_arithmetic(convert)?;
                BatchRows::Made(made)
            }
            (rows, _) => rows,
        };
        let rank = match &options.shape {
            Some(shape) => shape.len(),
            None => rows.rank()?.unwrap_or_else(|| options.implied_rank()),
        };
        options.check_rank(rank)?;
        let length_axis = options.length_axis_in(rank)?;
        let limits = options.limits(rank, length_axis);
        // Known extents hold even if no chosen row shows them, as when all are null.
        let declared = rows.declared_shape().filter(|shape| shape.len() == rank);
        let fixed = |axis: usize| {
            let asked = options.shape.as_ref().and_then(|shape| shape[axis]);
            asked.or(declared.map(|shape| shape[axis])).unwrap_or(0)
        };
        let mut survey = Self {
            options,
            rank,
            length_axis,
            shapes: try_vec(rows.len().saturating_mul(rank))?,
            longest: (0..rank).map(|axis| fixed(axis).min(limits[axis])).collect(),
            fragments: None,
            runs: None,
            dtype,
            axes: convert.axes(rank)?,
            transforms: SmallVec::new(),
            rows,
        };
        survey.measure(&limits)?;
        if survey.transforms.is_empty() {
            survey.add_transform(dtype, &limits)?;
        }
        Ok(survey)
    }

    fn measure(&mut self, limits: &[usize]) -> Result<()> {
        let (options, rank, count) = (self.options, self.rank, self.rows.len());
        let channel_axis = options.convert.followed_axis(rank)?;
        let is_picky = channel_axis.is_some() || options.shape.is_some();
        self.shapes.resize(count * rank, 0);
        if !is_picky && let Some(dtype) = self.measure_runs(limits)? {
            return self.add_transform(dtype, limits);
        }
        // Each dtype among the rows and their pieces.
        let mut dtypes = SmallVec::<[DType; 4]>::new();
        let mut note = |dtype: DType| {
            if dtypes.first() != Some(&dtype) && !dtypes.contains(&dtype) {
                dtypes.push(dtype);
            }
        };
        let longest = &mut self.longest[..];
        for row in 0..count {
            if (row + 1) % CHECKPOINT_ROWS == 0 {
                checkpoint()?;
            }
            let kept = &mut self.shapes[row * rank..][..rank];
            let measured = match &self.rows {
                BatchRows::Stored(rows) => rows.visit(row, |found| {
                    let Some(found) = found else { return check_null(options) };
                    // Shuffled rows lie far apart, so each is fetched while the others are measured.
                    prefetch(found.first);
                    if is_picky || found.shape.len() != rank {
                        check_row(options, found.shape, rank, channel_axis)?;
                    }
                    note(found.dtype);
                    truncate(found.shape, limits, kept, longest);
                    Ok(())
                }),
                BatchRows::Made(made) if made.values[row].is_null() => check_null(options),
                BatchRows::Made(made) => made.values[row].form().and_then(|(_, shape)| {
                    // A bare `[]` has the shape `[0]` whatever the rank of its column, so it
                    // is not checked against that rank. It keeps nothing.
                    if shape != [0] || rank <= 1 {
                        check_row(options, shape, rank, channel_axis)?;
                        made.values[row].pieces().iter().for_each(|piece| note(piece.dtype()));
                        truncate(shape, limits, kept, longest);
                    }
                    Ok(())
                }),
            };
            measured.map_err(|error| error.at_row(self.rows.number(row)))?;
        }
        dtypes.into_iter().try_for_each(|dtype| self.add_transform(dtype, limits))
    }

    /// Narrows each row to its fragment, which counts from the start of what truncation keeps.
    pub fn keep_fragments(&mut self, fragments: &'a [Range<usize>]) -> Result<()> {
        assert_eq!(fragments.len(), self.rows.len());
        let has_channels = self.options.convert.followed_axis(self.rank)? == Some(self.length_axis);
        for (row, fragment) in fragments.iter().enumerate() {
            let length = &mut self.shapes[row * self.rank + self.length_axis];
            let error = if fragment.end > *length || fragment.start > fragment.end {
                error!(Value, "it has {length} items, but items {fragment:?} were to be packed")
            } else if has_channels && fragment.len() != *length {
                error!(Value, "it cannot be cut, since scale, mean or std follow its length axis")
            } else {
                *length = fragment.len();
                continue;
            };
            return Err(error.at_row(self.rows.number(row)));
        }
        self.fragments = Some(fragments);
        self.runs = None;
        Ok(())
    }

    /// Where the kept part of a row of `length` starts on the length axis.
    #[inline(always)]
    pub fn first_kept(&self, row: usize, length: usize) -> usize {
        let dropped = match self.options.truncate_side {
            Side::Left => self.options.kept_range(length).start,
            Side::Right => 0,
        };
        dropped + self.fragments.map_or(0, |fragments| fragments[row].start)
    }

    fn add_transform(&mut self, from: DType, limits: &[usize]) -> Result<()> {
        let convert = &self.options.convert;
        let transform = |convert: &Convert| convert.transform(from, self.dtype, self.rank);
        let transform = match convert.followed_axis(self.rank)? {
            Some(axis) if limits[axis] < usize::MAX => {
                let from_end = axis == self.length_axis && self.options.truncate_side == Side::Left;
                transform(&convert.keeping_channels(limits[axis], from_end))?
            }
            _ => transform(convert)?,
        };
        self.transforms.push((from, transform));
        Ok(())
    }

    #[inline]
    pub fn transform(&self, from: DType) -> Option<&Transform> {
        self.transforms.iter().find(|(dtype, _)| *dtype == from).map(|(_, transform)| transform)
    }

    /// A transform into the result, for padding it and sharing out its rows.
    pub fn engine(&self) -> &Transform {
        &self.transforms[0].1
    }

    pub fn expect_output(&mut self, nbytes: usize) {
        self.transforms.iter_mut().for_each(|(_, transform)| transform.expect_output(nbytes));
    }

    /// The shape that a row keeps.
    #[inline]
    pub fn kept(&self, row: usize) -> &[usize] {
        &self.shapes[row * self.rank..][..self.rank]
    }

    /// Extents in a row's own order of axes, put in the result's.
    pub fn permuted(&self, extents: &[usize]) -> impl Iterator<Item = usize> {
        self.axes.iter().map(|&axis| extents[axis])
    }

    /// Strides in the result's order of axes, put in a row's own.
    pub fn unpermuted(&self, strides: &[isize]) -> Dims<isize> {
        let mut own = Dims::from_elem(0, self.rank);
        self.axes.iter().zip(strides).for_each(|(&axis, &stride)| own[axis] = stride);
        own
    }
}

/// Sets what a row of `shape` keeps, and counts that towards the `longest`.
#[inline(always)]
pub(super) fn truncate(
    shape: &[usize],
    limits: &[usize],
    kept: &mut [usize],
    longest: &mut [usize],
) {
    for (((kept, longest), &extent), &limit) in kept.iter_mut().zip(longest).zip(shape).zip(limits)
    {
        *kept = extent.min(limit);
        *longest = extent.min(limit).max(*longest);
    }
}

pub(super) fn check_null(options: &Collate) -> Result<()> {
    match options.nulls {
        Nulls::Pad => Ok(()),
        Nulls::Error => bail!(
            Value,
            "the row is null; nulls=\"pad\" would make it padding. Or fill_null replaces it, and a filter by is_null leaves it out"
        ),
    }
}

pub(super) fn check_row(
    options: &Collate,
    shape: &[usize],
    rank: usize,
    channel_axis: Option<usize>,
) -> Result<()> {
    // A row without items, such as an empty list of lists, may not know its other extents.
    let is_unknown = |axis: usize| axis > 0 && shape[0] == 0 && shape[axis] == 0;
    if let Some(wanted) = &options.shape {
        let fits = |axis: usize| wanted[axis].is_none_or(|n| n == shape[axis]) || is_unknown(axis);
        if shape.len() != wanted.len() || !(0..shape.len()).all(fits) {
            let name = |extent: &Option<usize>| extent.map_or("any".into(), |n| n.to_string());
            let names: Vec<_> = wanted.iter().map(name).collect();
            bail!(Value, "shape {shape:?} does not match [{}]", names.join(", "));
        }
    }
    if shape.len() != rank {
        bail!(Value, "shape {shape:?} has rank {}, but the first row has rank {rank}", shape.len());
    }
    match channel_axis {
        Some(axis) if !is_unknown(axis) => options.convert.check_channels(shape),
        _ => Ok(()),
    }
}
