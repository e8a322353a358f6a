//! How a picture's pixels have moved since it was read or decoded.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::frames::{full_shape, leading_axes, size_in};
use crate::expr::{Context, Move, Value};

/// The size that a picture had at first, and every move since.
pub(super) struct Geometry {
    pub original: [usize; 2],
    /// Each with the axis of the row's height at that time.
    moves: Vec<(Move, usize)>,
}

impl Geometry {
    /// That of the row that `made` has made.
    pub fn of(mut made: Context<'_>) -> Result<Self> {
        let Some(mut after) = picture_shape(made.value()) else {
            bail!(Value, "the image has no height and width");
        };
        let mut moves = Vec::new();
        while let Some(step) = made.expr().step()
            && let Some(before) = picture_shape(made.input(0))
        {
            let own = step.moves(&before, &after, made.draws());
            let own = own.map_err(|error| error.within(made.expr().call().name))?;
            if own.is_empty() && size_in(&before)? != size_in(&after)? {
                bail!(Value, "shape {before:?} became {after:?}, which boxes cannot follow");
            }
            moves.extend(own.into_iter().rev().map(|moved| (moved, leading_axes(before.len()))));
            (made, after) = (made.of_input(0), before);
        }
        moves.reverse();
        Ok(Self { original: size_in(&after)?, moves })
    }

    /// Where a box's two edges end up: on axis 0 its top and bottom, and on axis 1 its sides.
    pub fn follow(&self, axis: usize, mut edges: [f64; 2]) -> [f64; 2] {
        let mut extent = self.original[axis] as f64;
        for (change, height_axis) in &self.moves {
            let own = height_axis + axis;
            match *change {
                Move::Crop { axis, ref kept } if axis == own => {
                    edges = edges.map(|edge| edge - kept.start as f64);
                    extent = kept.len() as f64;
                }
                Move::Flip { axis } if axis == own => {
                    edges = [extent - edges[1], extent - edges[0]];
                }
                Move::Resize { axis, extent: resized } if axis == own => {
                    edges = edges.map(|edge| edge * resized as f64 / extent);
                    extent = resized as f64;
                }
                // What was cropped away does not come back in the padding.
                Move::Pad { axis, before, extent: padded } if axis == own => {
                    edges = edges.map(|edge| edge.clamp(0.0, extent) + before as f64);
                    extent = padded as f64;
                }
                _ => {}
            }
        }
        edges.map(|edge| edge.clamp(0.0, extent))
    }
}

fn picture_shape(value: &Value) -> Option<Dims> {
    match value {
        Value::Tensor(picture) => Some(full_shape(picture)),
        other => other.shape().map(Dims::from_slice),
    }
    .filter(|shape| shape.len() >= 2)
}
