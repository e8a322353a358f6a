//! `center_crop` and `random_crop`.

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Kind};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, MAX_RANK};

use super::flip::{axis_within, has_channels_first, leading_axes, looks_like_clip, on_arrays};
#[cfg(feature = "image")]
use crate::expr::image::Reading;
use crate::expr::{Argument, Call, Context, Draws, Expr, Move, Outline, Properties, Step, Value};

/// The most that a crop keeps, or what a resize makes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CropSize {
    /// Of the first axis. A crop refuses it for images, where it would be taken for a square.
    First(usize),
    /// Of each leading axis. Two extents are a height and a width, also in a clip of images.
    Leading(Vec<usize>),
    /// The same, where `None` leaves an axis alone.
    Some(Vec<Option<usize>>),
    /// Each row's own, as whole numbers.
    Column(Expr),
}

variant_from!(CropSize::First: usize);
variant_from!(CropSize::Column: Expr);

impl<const N: usize> From<[usize; N]> for CropSize {
    fn from(extents: [usize; N]) -> Self {
        Self::Leading(extents.into())
    }
}

impl<const N: usize> From<[Option<usize>; N]> for CropSize {
    fn from(extents: [Option<usize>; N]) -> Self {
        Self::Some(extents.into())
    }
}

/// A size in one row.
pub(crate) type Extents = Dims<Option<usize>>;

impl CropSize {
    /// The extents, if all rows have the same.
    pub(crate) fn fixed(&self) -> Result<Extents> {
        Ok(match self {
            Self::First(extent) => Extents::from_elem(Some(*extent), 1),
            Self::Leading(extents) => extents.iter().copied().map(Some).collect(),
            Self::Some(extents) => Extents::from_slice(extents),
            Self::Column(_) => bail!(Value, "the size differs from row to row"),
        })
    }

    /// The extents for the step of `row`, whose second input is the column, if there is one.
    pub(crate) fn in_row(&self, row: &Context<'_>) -> Result<Extents> {
        let Self::Column(_) = self else { return self.fixed() };
        extents_in(row.input(1))
    }

    /// [`Self::in_row`] before the step's inputs are made, if that is cheap.
    #[cfg(feature = "image")]
    pub(crate) fn ahead(&self, row: &Context<'_>) -> Option<Extents> {
        let Self::Column(_) = self else { return self.fixed().ok() };
        extents_in(&row.cheap_input(1)?).ok()
    }

    /// Refuses a size that is wrong whatever the rows.
    pub(crate) fn check(&self) -> Result<()> {
        match self.fixed() {
            Ok(extents) if extents.is_empty() => bail!(Value, "size needs at least 1 extent"),
            Ok(extents) if extents.contains(&Some(0)) => {
                bail!(Value, "size must be at least 1 on each axis")
            }
            _ => Ok(()),
        }
    }

    /// The outline of a step that gives its first input this size.
    pub(crate) fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let outline = inputs[0].tensors()?;
        let Self::Column(_) = self else { return Ok(outline) };
        let sizes = inputs[1].tensors().map_err(|error| error.within("size"))?;
        check_sizes(sizes.dtype, sizes.rank)?;
        Ok(Outline { is_measurable: false, ..outline })
    }

    pub(crate) fn argument(&self) -> Argument {
        match self {
            Self::First(extent) => (*extent).into(),
            Self::Leading(extents) => Argument::Tuple(extents.iter().map(|&n| n.into()).collect()),
            Self::Some(extents) => Argument::Tuple(extents.iter().map(|&n| n.into()).collect()),
            Self::Column(column) => column.clone().into(),
        }
    }
}

fn check_sizes(dtype: Option<DType>, rank: Option<usize>) -> Result<()> {
    if let Some(dtype) =
        dtype.filter(|dtype| !matches!(dtype.kind(), Kind::Signed | Kind::Unsigned))
    {
        bail!(Type, "a size is whole numbers, not {dtype}");
    }
    if let Some(rank @ 2..) = rank {
        bail!(Value, "a size is a number or a list of them, not an array of rank {rank}");
    }
    Ok(())
}

fn extents_in(size: &Value) -> Result<Extents> {
    let size = size.tensor().map_err(|error| error.within("size"))?;
    check_sizes(Some(size.dtype()), Some(size.shape().len()))?;
    if !(1..=MAX_RANK).contains(&size.layout().size()) {
        bail!(Value, "a size has an extent for each axis, not {}", size.layout().size());
    }
    let extents = Convert::new().dtype(DType::Int64).run(&size)?.to_vec::<i64>()?;
    if extents.iter().any(|&extent| extent < 1) {
        bail!(Value, "the size is {extents:?}, but each extent must be at least 1");
    }
    Ok(extents.into_iter().map(|extent| Some(extent as usize)).collect())
}

impl Expr {
    /// The middle of the row, of at most `size`, rounded as torchvision rounds it.
    pub fn center_crop(&self, size: impl Into<CropSize>) -> Self {
        let size = size.into();
        let call = Call::new("center_crop").argument(size.argument());
        self.then(call, Crop { size, key: None, of_pictures: self.makes_pictures() })
    }

    /// A part of the row, of at most `size`, from a random place. Another `key` gives other draws.
    pub fn random_crop(&self, size: impl Into<CropSize>, key: u64) -> Self {
        let size = size.into();
        let call = Call::new("random_crop").argument(size.argument()).keyword("key", key, 0);
        self.then(call, Crop { size, key: Some(key), of_pictures: self.makes_pictures() })
    }
}

struct Crop {
    size: CropSize,
    /// `None` for a crop of the middle.
    key: Option<u64>,
    of_pictures: bool,
}

impl Crop {
    /// The axis that the first of `extents` is for, in rows of this `rank`.
    fn first_axis(&self, extents: &Extents, rank: usize) -> Result<usize> {
        let axes = extents.len();
        if axes > rank {
            bail!(Value, "the size covers {axes} axes, but the rows have {rank}");
        }
        if self.of_pictures && matches!(self.size, CropSize::Column(_)) && axes != 2 {
            bail!(Value, "an image's size is a height and a width, not {axes} numbers");
        }
        Ok(if self.of_pictures && axes == 2 { leading_axes(rank) } else { 0 })
    }

    /// Refuses two extents that read as a height and a width, but would fall on other axes.
    fn check_meaning(&self, extents: &Extents, lists: usize, shape: &[usize]) -> Result<()> {
        let [first, _] = extents[..] else { return Ok(()) };
        let passes_channels = || has_channels_first(shape) && first.is_some_and(|n| n > shape[0]);
        if !self.of_pictures && (looks_like_clip(lists, shape) || passes_channels()) {
            bail!(
                Value,
                "two extents are for the first two axes, which in shape {shape:?} do not look like \
                 a height and a width: give (None, height, width), with a None for each axis before \
                 the height, or end the size with None to crop the first two"
            );
        }
        Ok(())
    }

    /// Each axis that has an extent, and that extent.
    fn limits(&self, extents: &Extents, rank: usize) -> Result<Dims<(usize, usize)>> {
        let axes = self.first_axis(extents, rank)?..;
        Ok(axes.zip(extents).filter_map(|(axis, extent)| Some((axis, (*extent)?))).collect())
    }

    /// Each axis that is too long, and what is kept of it.
    fn kept(
        &self,
        shape: &[usize],
        limits: &[(usize, usize)],
        draws: Draws,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        // Draws are numbered by the extents, so a clip and a picture get the same part.
        let too_long = (0..).zip(limits).filter(|(_, (axis, size))| shape[*axis] > *size);
        too_long.map(move |(draw, &(axis, size))| {
            let spare = shape[axis] - size;
            let start = match self.key {
                Some(_) => draws.below(draw, spare + 1),
                None => (spare as f64 / 2.0).round_ties_even() as usize,
            };
            (axis, start..start + size)
        })
    }
}

impl Step for Crop {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        match &self.size {
            CropSize::First(n) if inputs[0].is_image() => bail!(
                Value,
                "size={n} would crop only the height of an image; give ({n}, {n}) for a square"
            ),
            size => size.check(),
        }
    }

    fn properties(&self) -> Properties {
        Properties::picking(self.key)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if let (Ok(extents), Some(rank)) = (self.size.fixed(), inputs[0].rank) {
            self.first_axis(&extents, rank)?;
        }
        self.size.outline(inputs)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let mut shape = Dims::from_slice(inputs[0]);
        for (axis, size) in self.limits(&self.size.fixed()?, shape.len())? {
            shape[axis] = size.min(shape[axis]);
        }
        Ok(shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let extents = self.size.in_row(row)?;
        on_arrays(row.input(0), 0, &|array, lists| {
            let (_, shape) = array.form()?;
            self.check_meaning(&extents, lists, shape)?;
            let mut limits = self.limits(&extents, lists + shape.len())?;
            for (axis, _) in &mut limits {
                *axis = axis_within(lists, *axis)?;
            }
            let mut kept = self.kept(shape, &limits, row.draws());
            kept.try_fold(array.clone(), |value, (axis, kept)| value.narrowed(axis, kept))
        })
    }

    #[cfg(feature = "image")]
    fn part_read(&self, row: &Context<'_>, shape: &[usize]) -> Option<Reading> {
        let limits = self.limits(&self.size.ahead(row)?, shape.len()).ok()?;
        let mut part: Vec<_> = shape.iter().map(|&extent| 0..extent).collect();
        self.kept(shape, &limits, row.draws()).for_each(|(axis, kept)| part[axis] = kept);
        Some(Reading::exactly(part[leading_axes(shape.len())..].first_chunk()?.clone()))
    }

    fn moves(&self, before: &[usize], after: &[usize], draws: Draws) -> Result<Vec<Move>> {
        // What a column said shows in the result.
        let made = if self.of_pictures { &after[leading_axes(after.len())..][..2] } else { after };
        let extents =
            self.size.fixed().unwrap_or_else(|_| made.iter().copied().map(Some).collect());
        let limits = self.limits(&extents, before.len())?;
        Ok(self
            .kept(before, &limits, draws)
            .map(|(axis, kept)| Move::Crop { axis, kept })
            .collect())
    }
}
