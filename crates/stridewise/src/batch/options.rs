//! The options of a batch.

use stridewise_core::choices::choices;
use stridewise_core::convert::Convert;
use stridewise_core::dtype::Scalar;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::MAX_RANK;

use crate::expr::variant_from;

choices! {
    /// An end of a row's length axis.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Side for "a side" {
        /// Its start.
        Left = "left",
        /// Its end.
        #[default]
        Right = "right",
    }
    #[doc(hidden)] fn name;
}

choices! {
    /// What a null row does to a batch.
    Nulls for "nulls" {
        /// It is an error.
        Error = "error",
        /// It is all padding, or takes no room in a packed batch.
        Pad = "pad",
    }
}

/// An option's value for the axes of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extents {
    /// For the length axis alone, which by default is the first.
    First(usize),
    /// One entry for each axis, with `None` for no change.
    PerAxis(Vec<Option<usize>>),
}

variant_from!(Extents::First: usize);
variant_from!(Extents::PerAxis: Vec<Option<usize>>);

impl<const N: usize> From<[Option<usize>; N]> for Extents {
    fn from(extents: [Option<usize>; N]) -> Self {
        Self::PerAxis(extents.into())
    }
}

impl Extents {
    fn rank(&self) -> Option<usize> {
        match self {
            Self::First(_) => None,
            Self::PerAxis(extents) => Some(extents.len()),
        }
    }
}

/// Makes rows of differing shapes one batch: each is truncated, converted and written into its
/// slot in one pass.
///
/// Every option speaks of a row's own axes, before any permutation and without the batch axis.
///
/// ```
/// use stridewise::{Collate, DType, Row, Side, Tensor};
///
/// let long = Tensor::from_vec(vec![1i64, 2, 3, 4], &[4])?;
/// let short = Tensor::from_vec(vec![5i64], &[1])?;
/// let rows = [Row::from(&long), Row::from(&short)];
/// let batch = Collate::new().truncate_to(3).pad_side(Side::Left).run(&rows)?;
/// assert_eq!(batch.values.as_slice::<i64>()?, [1, 2, 3, 0, 0, 5]);
/// assert_eq!(batch.padding.mask(&[0], DType::UInt8)?.as_slice::<u8>()?, [1, 1, 1, 0, 0, 1]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Collate {
    pub(super) pad_value: Option<Scalar>,
    pub(super) pad_side: Side,
    pub(super) truncate_side: Side,
    pub(super) nulls: Nulls,
    pub(super) length_axis: isize,
    pub(super) pad_to: Option<Extents>,
    pub(super) multiple_of: Option<Extents>,
    pub(super) truncate_to: Option<Extents>,
    pub(super) shape: Option<Vec<Option<usize>>>,
    pub(super) first_value: Option<Scalar>,
    pub(super) convert: Convert,
}

impl Collate {
    /// Pads every axis with zeros, at its end, to the batch's longest.
    pub fn new() -> Self {
        Self::default()
    }

    /// What to pad with, in the result's units. Its dtype must hold the value. By default it is
    /// the [`first_value`](Self::first_value), or else 0.
    pub fn pad_value(mut self, value: impl Into<Scalar>) -> Self {
        self.pad_value = Some(value.into());
        self
    }

    /// The axis that sides, single extents and lengths speak of, and that rows are packed along. By
    /// default it is the first.
    pub fn length_axis(mut self, axis: isize) -> Self {
        self.length_axis = axis;
        self
    }

    /// Where the length axis is padded. Other axes are padded at their end.
    pub fn pad_side(mut self, side: Side) -> Self {
        self.pad_side = side;
        self
    }

    /// Which end of the length axis truncation drops. Other axes keep their start.
    pub fn truncate_side(mut self, side: Side) -> Self {
        self.truncate_side = side;
        self
    }

    /// What a null row does.
    pub fn nulls(mut self, nulls: Nulls) -> Self {
        self.nulls = nulls;
        self
    }

    /// Keeps at most this much of each row.
    pub fn truncate_to(mut self, extents: impl Into<Extents>) -> Self {
        self.truncate_to = Some(extents.into());
        self
    }

    /// Pads to at least this, after truncation.
    pub fn pad_to(mut self, extents: impl Into<Extents>) -> Self {
        self.pad_to = Some(extents.into());
        self
    }

    /// Rounds the padded extents up to a multiple of this, or in a packed batch the length of each
    /// sequence. Rounding past [`truncate_to`](Self::truncate_to) is an error.
    pub fn multiple_of(mut self, extents: impl Into<Extents>) -> Self {
        self.multiple_of = Some(extents.into());
        self
    }

    /// What rows must look like, with `None` for any extent. It also shapes an all-empty batch.
    pub fn shape(mut self, shape: &[Option<usize>]) -> Self {
        self.shape = Some(shape.into());
        self
    }

    /// Replaces each row's first element in a packed batch, as -100 does for labels.
    pub fn first_value(mut self, value: impl Into<Scalar>) -> Self {
        self.first_value = Some(value.into());
        self
    }

    /// How each row is converted. Its workspace, if any, holds the batch and its extra outputs.
    pub fn convert(mut self, convert: Convert) -> Self {
        self.convert = convert;
        self
    }

    /// What padding is filled with.
    pub(super) fn padding(&self) -> Scalar {
        self.pad_value.or(self.first_value).unwrap_or_default()
    }

    fn extents(&self) -> impl Iterator<Item = (&'static str, &Extents)> {
        let Self { truncate_to, pad_to, multiple_of, .. } = self;
        let all = [("truncate_to", truncate_to), ("pad_to", pad_to), ("multiple_of", multiple_of)];
        all.into_iter().filter_map(|(name, extents)| Some((name, extents.as_ref()?)))
    }

    /// An option that is set, and that only rows of numbers can heed.
    pub(super) fn option_for_numbers(&self) -> Option<&'static str> {
        let dtype = self.convert.asked_dtype().map(|_| "dtype");
        let arithmetic = self.convert.normalises().then_some("scale, mean or std");
        let permute = self.convert.asked_rank().map(|_| "permute");
        let shape = self.shape.as_ref().map(|_| "shape");
        let extent = self.extents().next().map(|(name, _)| name);
        dtype.or(arithmetic).or(permute).or(extent).or(shape)
    }

    /// The rank that the options imply, for a batch with no row to tell it.
    pub(super) fn implied_rank(&self) -> usize {
        let least = self.length_axis.saturating_add(1).max(self.length_axis.saturating_neg());
        let stated = self.extents().find_map(|(_, extents)| extents.rank());
        stated.or(self.convert.asked_rank()).unwrap_or(least.unsigned_abs().min(MAX_RANK))
    }

    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        for (name, extents) in self.extents() {
            match extents.rank() {
                None if rank == 0 => bail!(Value, "{name} needs an axis, but the rows are scalars"),
                Some(given) if given != rank => {
                    bail!(Value, "{name} has {given} entries, but the rows have {rank} axes");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses the options that ask for padding, on behalf of a list of rows.
    pub(super) fn check_unpadded(&self) -> Result<()> {
        if let Some((name, _)) = self.extents().find(|(name, _)| *name != "truncate_to") {
            bail!(Value, "{name} does not apply to a list, which is not padded");
        }
        Ok(())
    }

    pub(super) fn check_unpacked(&self) -> Result<()> {
        if self.first_value.is_some() {
            bail!(Value, "first_value applies only to a packed batch");
        }
        Ok(())
    }
}
