//! What `pad` and `random_erase` put into a picture.

use std::f64::consts::TAU;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{try_collect, try_vec};
use stridewise_core::tensor::Tensor;

use crate::expr::value::vector_of;
use crate::expr::{Argument, Draws};

/// The levels of new pixels, in the picture's own units. For integer pixels they are rounded.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fill {
    /// One for all channels, or one for each.
    Levels(Vec<Scalar>),
    /// Noise: any level of uint8 as likely as another, and a standard normal for floats.
    Random,
}

impl Default for Fill {
    fn default() -> Self {
        Self::from(0)
    }
}

impl From<i32> for Fill {
    fn from(level: i32) -> Self {
        Self::Levels(vec![level.into()])
    }
}

impl From<f64> for Fill {
    fn from(level: f64) -> Self {
        Self::Levels(vec![level.into()])
    }
}

impl<T: Into<Scalar>, const N: usize> From<[T; N]> for Fill {
    fn from(levels: [T; N]) -> Self {
        Self::Levels(levels.map(Into::into).into())
    }
}

impl From<Fill> for Argument {
    fn from(fill: Fill) -> Self {
        match fill {
            Fill::Levels(levels) if levels.len() == 1 => levels[0].into(),
            Fill::Levels(levels) => Self::Tuple(levels.into_iter().map(Into::into).collect()),
            Fill::Random => "random".into(),
        }
    }
}

impl Fill {
    /// Refuses pictures of this dtype or with this many channels, as far as those are known.
    pub(super) fn check(&self, dtype: Option<DType>, channels: Option<usize>) -> Result<()> {
        match (self, dtype) {
            (Self::Levels(levels), _) if levels.is_empty() => bail!(Value, "value has no number"),
            (Self::Levels(levels), _) => {
                let count = levels.len();
                if let Some(channels) = channels.filter(|&channels| count != 1 && count != channels)
                {
                    bail!(
                        Value,
                        "value has {count} numbers, but the image has {channels} channels"
                    );
                }
                dtype.map(|dtype| pixel(levels, dtype)).transpose().map(drop)
            }
            (Self::Random, Some(dtype)) if dtype != DType::UInt8 && !dtype.is_float() => {
                bail!(Type, "value=\"random\" is for uint8 or float pixels, not {dtype}")
            }
            (Self::Random, _) => Ok(()),
        }
    }

    /// Pixels that broadcast to `shape`. Noise takes the draws from number `first` on.
    pub(super) fn pixels(
        &self,
        shape: [usize; 3],
        dtype: DType,
        draws: Draws,
        first: u64,
    ) -> Result<Tensor> {
        let [height, width, channels] = shape;
        let count = height * width * channels;
        let planes = match self {
            Self::Levels(levels) => return pixel(levels, dtype),
            Self::Random if dtype == DType::UInt8 => {
                let mut levels = try_vec(count + size_of::<u64>())?;
                for draw in (first..).take(count.div_ceil(size_of::<u64>())) {
                    levels.extend(draws.bits(draw).to_le_bytes());
                }
                levels.truncate(count);
                Tensor::from_vec(levels, &[channels, height, width])?
            }
            Self::Random => {
                let levels =
                    try_collect((0..count).map(|at| normal(draws, first + 2 * at as u64)))?;
                let levels = Tensor::from_vec(levels, &[channels, height, width])?;
                Convert::new().dtype(dtype).run(&levels)?
            }
        };
        planes.permute(&[1, 2, 0])
    }
}

/// A standard normal from the draws `first` and `first + 1`, by Box and Muller's transform.
fn normal(draws: Draws, first: u64) -> f64 {
    (-2.0 * (1.0 - draws.uniform(first)).ln()).sqrt() * (TAU * draws.uniform(first + 1)).cos()
}

fn pixel(levels: &[Scalar], dtype: DType) -> Result<Tensor> {
    let rounded = |&level: &Scalar| match level {
        Scalar::Float(level) if !dtype.is_float() => Scalar::Float(level.round_ties_even()),
        level => level,
    };
    let levels: Vec<_> = levels.iter().map(rounded).collect();
    if let Some(level) = levels.iter().find(|level| level.encode(dtype).is_err()) {
        bail!(Overflow, "value={level} does not fit the {dtype} pixels: cast them first");
    }
    vector_of(&levels, dtype)
}
