//! `center_crop` and `random_crop`.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::{
    Argument, Call, Context, Draws, Expr, Move, Outline, Placement, Properties, Step, Value,
};

/// The most that a crop keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CropSize {
    /// Of the first axis. It is refused for images, where it would be taken for a square.
    First(usize),
    /// Of each leading axis.
    Leading(Vec<usize>),
}

impl From<usize> for CropSize {
    fn from(extent: usize) -> Self {
        Self::First(extent)
    }
}

impl<const N: usize> From<[usize; N]> for CropSize {
    fn from(extents: [usize; N]) -> Self {
        Self::Leading(extents.into())
    }
}

impl CropSize {
    fn extents(&self) -> &[usize] {
        match self {
            Self::First(extent) => std::slice::from_ref(extent),
            Self::Leading(extents) => extents,
        }
    }

    fn argument(&self) -> Argument {
        match self {
            Self::First(extent) => (*extent).into(),
            Self::Leading(extents) => Argument::Tuple(extents.iter().map(|&n| n.into()).collect()),
        }
    }
}

impl Expr {
    /// The middle of the row, of at most `size`, rounded as torchvision rounds it.
    pub fn center_crop(&self, size: impl Into<CropSize>) -> Self {
        let size = size.into();
        self.then(Call::new("center_crop").argument(size.argument()), Crop { size, key: None })
    }

    /// A part of the row, of at most `size`, from a random place. Another `key` gives other draws.
    pub fn random_crop(&self, size: impl Into<CropSize>, key: u64) -> Self {
        let size = size.into();
        let call = Call::new("random_crop").argument(size.argument()).keyword("key", key, 0);
        self.then(call, Crop { size, key: Some(key) })
    }
}

struct Crop {
    size: CropSize,
    /// `None` for a crop of the middle.
    key: Option<u64>,
}

impl Crop {
    fn check_rank(&self, rank: usize) -> Result<()> {
        let axes = self.size.extents().len();
        if axes > rank {
            bail!(Value, "the size covers {axes} axes, but the rows have {rank}");
        }
        Ok(())
    }

    /// Each axis that is too long, and what is kept of it.
    fn kept(&self, shape: &[usize], draws: Draws) -> impl Iterator<Item = (usize, Range<usize>)> {
        let axes = shape.iter().zip(self.size.extents()).enumerate();
        axes.filter(|(_, (extent, size))| extent > size).map(move |(axis, (extent, size))| {
            let spare = extent - size;
            let start = match self.key {
                Some(_) => draws.below(axis as u64, spare + 1),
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
            size if size.extents().is_empty() || size.extents().contains(&0) => {
                bail!(
                    Value,
                    "size needs one extent or more, each at least 1, not {:?}",
                    size.extents()
                )
            }
            _ => Ok(()),
        }
    }

    fn properties(&self) -> Properties {
        Properties {
            is_random: self.key.is_some(),
            key: self.key.unwrap_or(0),
            placement: Placement::Picked,
            ..Properties::default()
        }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].rank.map(|rank| self.check_rank(rank)).transpose()?;
        inputs[0].tensors()
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        self.check_rank(inputs[0].len())?;
        let mut shape = Dims::from_slice(inputs[0]);
        shape
            .iter_mut()
            .zip(self.size.extents())
            .for_each(|(extent, &size)| *extent = size.min(*extent));
        Ok(shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let (_, shape) = row.input(0).form()?;
        self.check_rank(shape.len())?;
        let mut kept = self.kept(shape, row.draws());
        kept.try_fold(row.input(0).clone(), |value, (axis, kept)| value.narrowed(axis, kept))
    }

    fn part_read(&self, shape: &[usize], draws: Draws) -> Option<[Range<usize>; 2]> {
        let mut part = [0..shape[0], 0..shape[1]];
        for (axis, kept) in self.kept(shape, draws).filter(|(axis, _)| *axis < 2) {
            part[axis] = kept;
        }
        Some(part)
    }

    fn moves(&self, before: &[usize], _: &[usize], draws: Draws) -> Result<Vec<Move>> {
        Ok(self.kept(before, draws).map(|(axis, kept)| Move::Crop { axis, kept }).collect())
    }
}
