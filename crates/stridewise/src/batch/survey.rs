//! The first pass over the rows: every check, and the shape that each keeps.

use smallvec::SmallVec;
use stridewise_core::internal::{
    ConvertMethods, Dims, ErrorMethods, Transform, checkpoint, prefetch, try_vec,
};
use stridewise_core::{Convert, DType, Result, bail};

use super::options::{Collate, Nulls, Side};
use crate::Rows;
use crate::column::RawRow;

/// Rows between two looks at whether the host wants to stop.
pub(super) const CHECKPOINT_ROWS: usize = 1 << 16;

/// Rows that are fit to be written.
pub(super) struct Survey<'a> {
    pub options: &'a Collate,
    pub rows: Rows<'a>,
    pub rank: usize,
    /// Each row's shape after truncation, end to end. A null row's is all zeros.
    pub shapes: Vec<usize>,
    /// The largest of those on each axis.
    pub longest: Dims,
    /// The result's dtype.
    pub dtype: DType,
    /// For each axis of a result's row, the source's axis.
    pub axes: Dims,
    /// One for each dtype among the rows, of which there is seldom more than one.
    pub transforms: SmallVec<[(DType, Transform); 1]>,
}

impl<'a> Survey<'a> {
    /// `out` is the dtype of the caller's destination, if there is one.
    pub fn new(options: &'a Collate, mut rows: Rows<'a>, out: Option<DType>) -> Result<Self> {
        let convert = &options.convert;
        let source = rows.dtype(convert.asked_dtype().or(out))?;
        let dtype = convert.result_dtype(source, out)?;
        if let Some(shape) = &options.shape {
            rows = rows.with_bare_shape(shape);
        }
        let rank = Self::rank(options, &rows)?;
        options.check_rank(rank)?;
        let limits = options.limits(rank);
        // Known extents hold even if no chosen row shows them, as when all are null.
        let declared = rows.declared_shape().filter(|shape| shape.len() == rank);
        let fixed = |axis: usize| {
            let asked = options.shape.as_ref().and_then(|shape| shape[axis]);
            asked.or(declared.map(|shape| shape[axis])).unwrap_or(0)
        };
        let mut survey = Self {
            options,
            rank,
            shapes: try_vec(rows.len().saturating_mul(rank))?,
            longest: (0..rank).map(|axis| fixed(axis).min(limits[axis])).collect(),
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

    fn rank(options: &Collate, rows: &Rows<'_>) -> Result<usize> {
        if let Some(shape) = &options.shape {
            return Ok(shape.len());
        }
        for row in 0..rows.len() {
            if let Some(view) = rows.get(row)? {
                return Ok(view.shape().len());
            }
        }
        Ok(rows.rank_hint().or_else(|| options.implied_rank()).unwrap_or(1))
    }

    fn measure(&mut self, limits: &[usize]) -> Result<()> {
        let (options, rank) = (self.options, self.rank);
        let channel_axis = options.convert.followed_axis(rank)?;
        let is_picky = channel_axis.is_some() || options.shape.is_some();
        self.shapes.resize(self.rows.len() * rank, 0);
        let mut last_dtype = None;
        for row in 0..self.rows.len() {
            if (row + 1) % CHECKPOINT_ROWS == 0 {
                checkpoint()?;
            }
            let kept = &mut self.shapes[row * rank..][..rank];
            let longest = &mut self.longest[..];
            let dtype = self.rows.visit(row, |found| {
                let Some(RawRow { first, dtype, shape, .. }) = found else {
                    return match options.nulls {
                        Nulls::Pad => Ok(None),
                        Nulls::Error => {
                            bail!(Value, "the row is null; nulls=\"pad\" would make it padding")
                        }
                    };
                };
                // Shuffled rows lie far apart, so each is fetched while the others are measured.
                prefetch(first);
                if is_picky || shape.len() != rank {
                    check_row(options, shape, rank, channel_axis)?;
                }
                for (((kept, longest), &extent), &limit) in
                    kept.iter_mut().zip(longest).zip(shape).zip(limits)
                {
                    *kept = extent.min(limit);
                    *longest = extent.min(limit).max(*longest);
                }
                Ok(Some(dtype))
            });
            let dtype = dtype.map_err(|error| error.at_row(self.rows.source_index(row)))?;
            if dtype != last_dtype
                && let Some(new) = dtype.filter(|&d| self.transform(d).is_none())
            {
                self.add_transform(new, limits)?;
            }
            last_dtype = dtype;
        }
        Ok(())
    }

    fn add_transform(&mut self, from: DType, limits: &[usize]) -> Result<()> {
        let convert = &self.options.convert;
        let transform = |convert: &Convert| convert.transform(from, self.dtype, self.rank);
        let transform = match convert.followed_axis(self.rank)? {
            Some(axis) if limits[axis] < usize::MAX => {
                let from_end = axis == 0 && self.options.truncate_side == Side::Left;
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

fn check_row(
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
