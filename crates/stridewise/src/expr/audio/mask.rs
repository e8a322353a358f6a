//! `random_mask`.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::Scalar;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index, wrap_axis};

use super::clips::each_clip;
use crate::expr::value::filled_with;
use crate::expr::{Call, Context, Expr, Outline, Properties, Step, Value};

const MAX_COUNT: usize = 1 << 16;

/// The options of [`Expr::random_mask`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RandomMask {
    axis: isize,
    width: usize,
    count: usize,
    value: Scalar,
    key: u64,
}

impl RandomMask {
    /// One stretch of `axis` becomes 0. Each width from 0 to `width` is as likely, and so is each
    /// place where it fits.
    pub fn along(axis: isize, width: usize) -> Self {
        Self { axis, width, count: 1, value: Scalar::Int(0), key: 0 }
    }

    /// How many stretches to draw. They may overlap.
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }

    /// What the stretches are set to.
    pub fn value(mut self, value: impl Into<Scalar>) -> Self {
        self.value = value.into();
        self
    }

    /// Another key gives other draws.
    pub fn key(mut self, key: u64) -> Self {
        self.key = key;
        self
    }
}

impl Expr {
    /// The row with random stretches of one axis set to a value, as in SpecAugment.
    pub fn random_mask(&self, options: RandomMask) -> Self {
        let call = Call::new("random_mask")
            .argument(options.axis)
            .argument(options.width)
            .keyword("count", options.count, 1)
            .keyword("value", options.value, Scalar::Int(0))
            .keyword("key", options.key, 0);
        self.then(call, options)
    }
}

impl Step for RandomMask {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.count > MAX_COUNT {
            bail!(Value, "count may be at most {MAX_COUNT}, not {}", self.count);
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { is_random: true, key: self.key, ..Properties::default() }
    }

    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.value)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].rank.map(|rank| wrap_axis(self.axis, rank)).transpose()?;
        inputs[0].tensors()?.holding(self.value)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let mut drawn = 0;
        let mut below = |bound: usize| {
            drawn += 1;
            row.draws().below(drawn - 1, bound)
        };
        each_clip(row, |clip| {
            let (dtype, shape) = clip.form()?;
            let axis = wrap_axis(self.axis, shape.len())?;
            let dtype = row.dtype_holding(dtype, self.value)?;
            let filled = filled_with(self.value, shape, dtype)?;
            let mut masked = clip.copied_as(dtype)?;
            let mut stretch = Dims::from_elem(Index::from(..), axis + 1);
            for _ in 0..self.count {
                let width = below(self.width.min(shape[axis]) + 1);
                let start = below(shape[axis] - width + 1);
                stretch[axis] = (start as isize..(start + width) as isize).into();
                let mut out = masked.to_mut()?;
                Convert::new().run_into(&filled.index(&stretch)?, &mut out.index(&stretch)?)?;
            }
            Ok(masked.into())
        })
    }
}
