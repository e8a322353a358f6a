//! `random_erase`.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::augment::Operation;

use super::Fill;
use super::chain::{Augmentation, channels_in};
use super::frames::size_in;
use super::resized_crop::{DRAWS_OF_A_PART, check_scale_and_ratio, random_part};
use crate::expr::{Call, Draws, Expr};

/// The options of [`Expr::random_erase`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RandomErase {
    p: f64,
    scale: (f64, f64),
    ratio: (f64, f64),
    value: Fill,
    key: u64,
}

impl Default for RandomErase {
    fn default() -> Self {
        Self { p: 0.5, scale: (0.02, 0.33), ratio: (0.3, 3.3), value: Fill::default(), key: 0 }
    }
}

impl RandomErase {
    /// With torchvision's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The chance that the step applies. By default, 0.5.
    pub fn p(mut self, p: f64) -> Self {
        self.p = p;
        self
    }

    /// The range of the part's share of the area. By default, 0.02 to 0.33.
    pub fn scale(mut self, least: f64, greatest: f64) -> Self {
        self.scale = (least, greatest);
        self
    }

    /// The range of the part's height over its width. By default, 0.3 to 3.3.
    pub fn ratio(mut self, least: f64, greatest: f64) -> Self {
        self.ratio = (least, greatest);
        self
    }

    /// What the part becomes. By default, 0.
    pub fn value(mut self, value: impl Into<Fill>) -> Self {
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
    /// The image with a random part overwritten, as by torchvision's `RandomErasing`.
    pub fn random_erase(&self, options: RandomErase) -> Self {
        let default = RandomErase::new();
        let RandomErase { p, key, .. } = options;
        let call = Call::new("random_erase")
            .keyword("p", p, default.p)
            .keyword("scale", options.scale, default.scale)
            .keyword("ratio", options.ratio, default.ratio)
            .keyword("value", options.value.clone(), default.value);
        self.augmented(call, options, p, key)
    }
}

impl Augmentation for RandomErase {
    fn check(&self) -> Result<()> {
        check_scale_and_ratio(self.scale, self.ratio, "height over width")?;
        if self.scale.1 > 1.0 {
            bail!(Value, "scale is a share of the area, up to 1, not {}", self.scale.1);
        }
        self.value.check(None, None)
    }

    fn check_pixels(&self, dtype: Option<DType>, channels: Option<usize>) -> Result<()> {
        self.value.check(dtype, channels)
    }

    fn draw(&self, frame: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        let ratio = (self.ratio.1.recip(), self.ratio.0.recip());
        let fits = |extent: usize, whole: usize| extent < whole;
        if let Some(part) = random_part(size_in(frame.shape())?, self.scale, ratio, draws, fits) {
            let shape = [part[0].len(), part[1].len(), channels_in(frame.shape())];
            let fill = self.value.pixels(shape, frame.dtype(), draws, DRAWS_OF_A_PART)?;
            operations.push(Operation::Erase { part, fill });
        }
        Ok(())
    }
}
