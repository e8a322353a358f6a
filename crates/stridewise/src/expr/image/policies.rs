//! `rand_augment` and `trivial_augment`.

use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::augment::{Operation, Warp};

use super::chain::Augmentation;
use super::frames::size_in;
use crate::expr::{Call, Draws, Expr};

const GREATEST_MAGNITUDE: usize = 30;
const MOST_OPERATIONS: usize = 1000;
/// The number of operations to choose from, among them that which does nothing.
const CHOICES: usize = 14;

impl Expr {
    /// The uint8 image after `num_ops` random operations of one `magnitude`, from 0 to 30, as by
    /// torchvision's `RandAugment`. Boxes cannot follow it.
    pub fn rand_augment(&self, num_ops: usize, magnitude: usize, key: u64) -> Self {
        let call = Call::new("rand_augment").keyword("num_ops", num_ops, 2);
        let policy = RandAugment { num_ops, magnitude };
        self.augmented(call.keyword("magnitude", magnitude, 9), policy, 1.0, key)
    }

    /// The uint8 image after one random operation of a random magnitude, as by torchvision's
    /// `TrivialAugmentWide`. Boxes cannot follow it.
    pub fn trivial_augment(&self, key: u64) -> Self {
        self.augmented(Call::new("trivial_augment"), TrivialAugment, 1.0, key)
    }
}

/// What the operations do at the greatest magnitude.
struct Strongest {
    slope: f64,
    /// In pixels, down and across.
    shift: [f64; 2],
    degrees: f64,
    /// How far a factor is from 1.
    change: f64,
    bits_dropped: f64,
}

impl Strongest {
    /// A random operation, from the draws `first` and `first + 1`.
    fn draw(&self, magnitude: usize, draws: Draws, first: u64) -> Option<Operation> {
        let sign = if draws.uniform(first + 1) < 0.5 { -1.0 } else { 1.0 };
        let signed = |most: f64| sign * on_scale(0.0, most, magnitude);
        let factor = 1.0 + signed(self.change);
        let share = magnitude as f64 / GREATEST_MAGNITUDE as f64;
        Some(match draws.below(first, CHOICES) {
            0 => Operation::Warp(Warp::ShearX(signed(self.slope))),
            1 => Operation::Warp(Warp::ShearY(signed(self.slope))),
            2 => Operation::Warp(Warp::TranslateX(signed(self.shift[1]).trunc())),
            3 => Operation::Warp(Warp::TranslateY(signed(self.shift[0]).trunc())),
            4 => Operation::Warp(Warp::Rotate(signed(self.degrees))),
            5 => Operation::Brightness(factor),
            6 => Operation::Saturation(factor),
            7 => Operation::Contrast(factor),
            8 => Operation::Sharpness(factor),
            9 => Operation::Posterize((8.0 - share * self.bits_dropped).round() as u32),
            10 => Operation::Solarize(255.0 * on_scale(1.0, 0.0, magnitude)),
            11 => Operation::Autocontrast,
            12 => Operation::Equalize,
            _ => return None,
        })
    }
}

/// The point at `magnitude` of a scale from `first` to `last`. It is rounded as by `torch.linspace`,
/// since the last bit can decide a whole pixel of a shift or a whole level of a threshold.
fn on_scale(first: f64, last: f64, magnitude: usize) -> f64 {
    let step = (last as f32 - first as f32) / GREATEST_MAGNITUDE as f32;
    f64::from(match magnitude < GREATEST_MAGNITUDE / 2 {
        true => step.mul_add(magnitude as f32, first as f32),
        false => (-step).mul_add((GREATEST_MAGNITUDE - magnitude) as f32, last as f32),
    })
}

struct RandAugment {
    num_ops: usize,
    magnitude: usize,
}

impl Augmentation for RandAugment {
    fn check(&self) -> Result<()> {
        if self.magnitude > GREATEST_MAGNITUDE {
            bail!(Value, "magnitude is from 0 to {GREATEST_MAGNITUDE}, not {}", self.magnitude);
        }
        if self.num_ops > MOST_OPERATIONS {
            bail!(Value, "num_ops is at most {MOST_OPERATIONS}, not {}", self.num_ops);
        }
        Ok(())
    }

    fn warps(&self) -> bool {
        true
    }

    fn draw(&self, frame: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        let shift = size_in(frame.shape())?.map(|extent| 150.0 / 331.0 * extent as f64);
        let strongest =
            Strongest { slope: 0.3, shift, degrees: 30.0, change: 0.9, bits_dropped: 4.0 };
        let turns = 0..self.num_ops as u64;
        operations.extend(turns.filter_map(|turn| strongest.draw(self.magnitude, draws, 2 * turn)));
        Ok(())
    }
}

struct TrivialAugment;

impl Augmentation for TrivialAugment {
    fn warps(&self) -> bool {
        true
    }

    fn draw(&self, _: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        let strongest = Strongest {
            slope: 0.99,
            shift: [32.0; 2],
            degrees: 135.0,
            change: 0.99,
            bits_dropped: 6.0,
        };
        operations.extend(strongest.draw(draws.below(0, GREATEST_MAGNITUDE + 1), draws, 1));
        Ok(())
    }
}
