//! The step that changes a picture's pixels and keeps its size.
//!
//! Each such step only decides on its operations. If nothing but another such step reads it, it
//! hands its picture on untouched. The last of the chain then runs the operations of all, on one copy.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::image::augment::{Operation, augment};

use super::frames::{check_pictures, costly_image_step, each_frame, leading_axes};
use crate::expr::steps::flip::check_probability;
use crate::expr::{Call, Context, Draws, Expr, Outline, Properties, Step, Value};

/// The draw that decides whether a step applies. Its other draws count from 0, and never get here.
const CHANCE: u64 = u64::MAX;

/// What one step of a chain does.
pub(super) trait Augmentation: Send + Sync + 'static {
    /// Refuses arguments that are wrong whatever the picture.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Refuses pictures of this dtype or with this many channels, as far as those are known.
    fn check_pixels(&self, dtype: Option<DType>, channels: Option<usize>) -> Result<()> {
        check_bytes(dtype)?;
        if let Some(channels) = channels.filter(|channels| !matches!(channels, 1 | 3)) {
            bail!(
                Value,
                "it takes 1 or 3 channels on the last axis, not {channels}: decode the image as \
                 \"RGB\" or \"L\""
            );
        }
        Ok(())
    }

    /// Whether its operations depend on its draws.
    fn is_random(&self) -> bool {
        true
    }

    /// Whether it may move pixels in ways that boxes cannot follow.
    fn warps(&self) -> bool {
        false
    }

    /// Adds what it does to `frame`.
    fn draw(&self, frame: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()>;
}

pub(super) fn check_bytes(dtype: Option<DType>) -> Result<()> {
    if let Some(dtype) = dtype.filter(|&dtype| dtype != DType::UInt8) {
        bail!(
            Type,
            "it takes uint8 pixels, not {dtype}: put it before any cast, and let the Field scale them"
        );
    }
    Ok(())
}

pub(super) struct Augment {
    pub what: Box<dyn Augmentation>,
    p: f64,
    key: u64,
}

impl Expr {
    /// This expression followed by `what`, with probability `p`.
    pub(super) fn augmented(&self, call: Call, what: impl Augmentation, p: f64, key: u64) -> Self {
        self.then(call.keyword("key", key, 0), Augment { what: Box::new(what), p, key })
    }
}

/// The number of channels in the shape of a picture or of a clip.
pub(super) fn channels_in(shape: &[usize]) -> usize {
    shape.get(leading_axes(shape.len()) + 2).copied().unwrap_or(1)
}

/// The step of `row`, if it leaves its operations to the next one.
fn deferred<'a>(row: &Context<'a>) -> Option<&'a Augment> {
    let mut readers = row.readers();
    let only = readers.next().filter(|_| readers.len() == 0)?;
    only.expr().step_as::<Augment>().and(row.expr().step_as())
}

impl Step for Augment {
    fn check(&self, _: &[Expr]) -> Result<()> {
        check_probability(self.p).and_then(|()| self.what.check())
    }

    fn properties(&self) -> Properties {
        let is_random = self.p < 1.0 || self.what.is_random();
        Properties { is_random, key: self.key, ..costly_image_step() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let outline = inputs[0].tensors()?;
        check_pictures(&outline)?;
        self.what.check_pixels(outline.dtype, outline.shape.as_deref().map(channels_in))?;
        Ok(outline)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if deferred(row).is_some() {
            return Ok(row.input(0).clone());
        }
        // From this step backwards.
        let mut chain = vec![(self, *row)];
        let mut earlier = row.of_input(0);
        while let Some(step) = deferred(&earlier) {
            chain.push((step, earlier));
            earlier = earlier.of_input(0);
        }
        each_frame(row.input(0), &|pixels, _| {
            let mut operations = Vec::new();
            for (place, (step, row)) in chain.iter().enumerate().rev() {
                let drawn = step.draw(pixels, row.draws(), &mut operations);
                drawn.map_err(|error| match place {
                    0 => error,
                    _ => error.within(format_args!("the {} before it", row.expr().call().name)),
                })?;
            }
            augment(pixels, &operations)
        })
    }
}

impl Augment {
    fn draw(&self, frame: &Tensor, draws: Draws, operations: &mut Vec<Operation>) -> Result<()> {
        self.what.check_pixels(Some(frame.dtype()), Some(channels_in(frame.shape())))?;
        if draws.uniform(CHANCE) < self.p {
            self.what.draw(frame, draws, operations)?;
        }
        Ok(())
    }
}

/// Draw number `index`, anywhere in a range.
pub(super) fn between((low, high): (f64, f64), draws: Draws, index: u64) -> f64 {
    low + (high - low) * draws.uniform(index)
}
