//! `color_jitter`, `grayscale`, `solarize` and `gaussian_blur`.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::augment::Operation;

use super::chain::{Augmentation, between, check_bytes};
use crate::expr::{Argument, Call, Draws, Expr};

/// The widest kernel of a blur. Its time grows with its size.
const WIDEST_KERNEL: usize = 1023;

/// How much [`ColorJitter`] may change one quality of a picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Jitter {
    /// Up to this much either way.
    By(f64),
    /// From the least factor to the greatest.
    Between(f64, f64),
}

variant_from!(Jitter::By: f64);

impl From<(f64, f64)> for Jitter {
    fn from((least, greatest): (f64, f64)) -> Self {
        Self::Between(least, greatest)
    }
}

impl From<Jitter> for Argument {
    fn from(jitter: Jitter) -> Self {
        match jitter {
            Jitter::By(amount) => amount.into(),
            Jitter::Between(least, greatest) => (least, greatest).into(),
        }
    }
}

/// One of the four things that are jittered.
struct Quality {
    name: &'static str,
    /// The number that changes nothing.
    neutral: f64,
    limits: (f64, f64),
    operation: fn(f64) -> Operation,
}

const FACTORS: (f64, f64) = (0.0, f32::MAX as f64);
const QUALITIES: [Quality; 4] = [
    Quality { name: "brightness", neutral: 1.0, limits: FACTORS, operation: Operation::Brightness },
    Quality { name: "contrast", neutral: 1.0, limits: FACTORS, operation: Operation::Contrast },
    Quality { name: "saturation", neutral: 1.0, limits: FACTORS, operation: Operation::Saturation },
    Quality { name: "hue", neutral: 0.0, limits: (-0.5, 0.5), operation: Operation::Hue },
];

impl Quality {
    fn range(&self, jitter: Jitter) -> (f64, f64) {
        match jitter {
            Jitter::By(amount) => {
                ((self.neutral - amount).max(self.limits.0), self.neutral + amount)
            }
            Jitter::Between(least, greatest) => (least, greatest),
        }
    }
}

/// The options of [`Expr::color_jitter`]. By default it changes nothing.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ColorJitter {
    /// In the order of `QUALITIES`.
    jitters: [Jitter; 4],
    p: f64,
    key: u64,
}

impl Default for ColorJitter {
    fn default() -> Self {
        Self { jitters: [Jitter::By(0.0); 4], p: 1.0, key: 0 }
    }
}

impl ColorJitter {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, quality: usize, jitter: Jitter) -> Self {
        self.jitters[quality] = jitter;
        self
    }

    /// A factor of 0 gives black.
    pub fn brightness(self, jitter: impl Into<Jitter>) -> Self {
        self.with(0, jitter.into())
    }

    /// A factor of 0 gives the picture's mean grey.
    pub fn contrast(self, jitter: impl Into<Jitter>) -> Self {
        self.with(1, jitter.into())
    }

    /// A factor of 0 gives each pixel's grey.
    pub fn saturation(self, jitter: impl Into<Jitter>) -> Self {
        self.with(2, jitter.into())
    }

    /// A share of the circle of hues, from -0.5 to 0.5.
    pub fn hue(self, jitter: impl Into<Jitter>) -> Self {
        self.with(3, jitter.into())
    }

    /// The chance that the step applies. By default, 1.
    pub fn p(mut self, p: f64) -> Self {
        self.p = p;
        self
    }

    /// Another key gives other draws.
    pub fn key(mut self, key: u64) -> Self {
        self.key = key;
        self
    }
}

/// The kernel and the options of [`Expr::gaussian_blur`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GaussianBlur {
    size: [usize; 2],
    sigma: (f64, f64),
    p: f64,
    key: u64,
}

impl GaussianBlur {
    /// With a square kernel, whose `size` is odd.
    pub fn new(size: usize) -> Self {
        Self { size: [size; 2], sigma: (0.1, 2.0), p: 1.0, key: 0 }
    }

    /// Gives the kernel another height than its width.
    pub fn height(mut self, height: usize) -> Self {
        self.size[0] = height;
        self
    }

    /// The range of the standard deviation, in pixels. By default, 0.1 to 2.
    pub fn sigma(mut self, least: f64, greatest: f64) -> Self {
        self.sigma = (least, greatest);
        self
    }

    /// The chance that the step applies. By default, 1.
    pub fn p(mut self, p: f64) -> Self {
        self.p = p;
        self
    }

    /// Another key gives other draws.
    pub fn key(mut self, key: u64) -> Self {
        self.key = key;
        self
    }
}

impl Expr {
    /// The uint8 image with its brightness, contrast, saturation and hue changed by random amounts
    /// and in a random order, as by torchvision's `ColorJitter`.
    ///
    /// ```
    /// use stridewise::{ColorJitter, DecodeImage, col};
    ///
    /// let photo = col("image").decode_image(DecodeImage::new());
    /// let jittered = photo.color_jitter(ColorJitter::new().brightness(0.4).hue((0.0, 0.1)).p(0.8));
    /// assert_eq!(
    ///     jittered.grayscale(0.2, 0).to_string(),
    ///     "col('image').decode_image().color_jitter(brightness=0.4, hue=(0.0, 0.1), p=0.8)\
    ///      .grayscale(p=0.2)"
    /// );
    /// ```
    pub fn color_jitter(&self, options: ColorJitter) -> Self {
        let mut call = Call::new("color_jitter");
        for (quality, jitter) in QUALITIES.iter().zip(options.jitters) {
            call = call.keyword(quality.name, jitter, Jitter::By(0.0));
        }
        self.augmented(call.keyword("p", options.p, 1.0), options, options.p, options.key)
    }

    /// The uint8 image in grey, with probability `p`. It keeps its channels.
    pub fn grayscale(&self, p: f64, key: u64) -> Self {
        self.augmented(Call::new("grayscale").keyword("p", p, 1.0), Grayscale, p, key)
    }

    /// The uint8 image with its levels from `threshold` up inverted, with probability `p`.
    pub fn solarize(&self, threshold: f64, p: f64, key: u64) -> Self {
        let call = Call::new("solarize").keyword("threshold", threshold, 128.0);
        self.augmented(call.keyword("p", p, 1.0), Solarize(threshold), p, key)
    }

    /// The uint8 image blurred by a random amount, as by torchvision's `GaussianBlur`.
    pub fn gaussian_blur(&self, options: GaussianBlur) -> Self {
        let [height, width] = options.size;
        // torchvision names the width first here.
        let size: Argument = if height == width { width.into() } else { (width, height).into() };
        let call = Call::new("gaussian_blur")
            .argument(size)
            .keyword("sigma", options.sigma, GaussianBlur::new(1).sigma)
            .keyword("p", options.p, 1.0);
        self.augmented(call, options, options.p, options.key)
    }
}

impl Augmentation for ColorJitter {
    fn check(&self) -> Result<()> {
        for (quality, jitter) in QUALITIES.iter().zip(self.jitters) {
            let (least, greatest) = quality.range(jitter);
            if !(quality.limits.0 <= least && least <= greatest && greatest <= quality.limits.1) {
                let wanted = match quality.limits {
                    FACTORS => "a number from 0 up, or (min, max) with 0 <= min <= max",
                    _ => "a number from 0 to 0.5, or (min, max) with -0.5 <= min <= max <= 0.5",
                };
                bail!(Value, "{} is {wanted}", quality.name);
            }
        }
        Ok(())
    }

    fn draw(&self, _: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        let mut order = [0, 1, 2, 3];
        for last in 1..order.len() {
            order.swap(last, draws.below((QUALITIES.len() + last) as u64, last + 1));
        }
        for index in order {
            let quality = &QUALITIES[index];
            let range = quality.range(self.jitters[index]);
            if range != (quality.neutral, quality.neutral) {
                operations.push((quality.operation)(between(range, draws, index as u64)));
            }
        }
        Ok(())
    }
}

struct Grayscale;

impl Augmentation for Grayscale {
    fn is_random(&self) -> bool {
        false
    }

    fn draw(&self, _: &Tensor, _: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        operations.push(Operation::Grayscale);
        Ok(())
    }
}

struct Solarize(f64);

impl Augmentation for Solarize {
    fn check(&self) -> Result<()> {
        let threshold = self.0;
        // A share, as for float pixels in torchvision, would invert all but black.
        if !(threshold == 0.0 || (1.0..=255.0).contains(&threshold)) {
            bail!(Value, "threshold is a level from 0 to 255, such as 128, not {threshold}");
        }
        Ok(())
    }

    fn check_pixels(&self, dtype: Option<DType>, _: Option<usize>) -> Result<()> {
        check_bytes(dtype)
    }

    fn is_random(&self) -> bool {
        false
    }

    fn draw(&self, _: &Tensor, _: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        operations.push(Operation::Solarize(self.0));
        Ok(())
    }
}

impl Augmentation for GaussianBlur {
    fn check(&self) -> Result<()> {
        if let Some(size) = self.size.iter().find(|&&size| size % 2 == 0 || size > WIDEST_KERNEL) {
            bail!(Value, "kernel_size must be odd, and at most {WIDEST_KERNEL}, not {size}");
        }
        let (least, greatest) = self.sigma;
        if !(0.0 < least && least <= greatest && greatest.is_finite()) {
            bail!(Value, "sigma is a number above 0, or (min, max), not {:?}", self.sigma);
        }
        Ok(())
    }

    fn check_pixels(&self, dtype: Option<DType>, _: Option<usize>) -> Result<()> {
        check_bytes(dtype)
    }

    fn is_random(&self) -> bool {
        self.sigma.0 < self.sigma.1
    }

    fn draw(&self, _: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        operations.push(Operation::Blur { size: self.size, sigma: between(self.sigma, draws, 0) });
        Ok(())
    }
}
