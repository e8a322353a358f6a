//! Makes only a range of a long row's first axis.
//!
//! A backward pass finds the range that is read of each step's row. Steps that work element by
//! element then run on that range alone, and zeros that take no memory stand for the rest. So every
//! row keeps its whole shape, and the steps that only join or view rows need know nothing of this.

use std::ops::Range;

use stridewise_core::dtype::Scalar;
use stridewise_core::error::Result;
use stridewise_core::layout::Dims;

use super::program::Node;
use super::value::filled_with;
use super::{Draws, Evaluator, Move, Placement, Value};

impl Evaluator {
    /// Whether [`Evaluator::run_fragment`] takes `node`, and saves work on it. It must be made from its
    /// own row of stored tensors, by cheap steps whose shapes are known before they run, and of which
    /// one at least does more than view its inputs.
    pub fn gains_by_fragments(&self, node: usize) -> bool {
        let needed = self.program.needed_for(&[node]);
        let can_run = |&node: &usize| {
            let Node { properties, column, .. } = &self.program.nodes[node];
            self.outlines[node].is_measurable
                && !(properties.is_costly || properties.reads_neighbours)
                && !properties.has_constant_axes
                && (column.is_none() || self.stored_tensors(node).is_some())
        };
        needed.iter().all(can_run) && needed.iter().any(|&node| self.is_elementwise(node))
    }

    fn is_elementwise(&self, node: usize) -> bool {
        let step = self.program.nodes[node].expr.step();
        step.is_some_and(|step| matches!(step.properties().placement, Placement::Same))
    }

    /// The value of `node` in `row`, which is right only in the range that is `read` of a row of its
    /// length.
    pub fn run_fragment(
        &self,
        node: usize,
        row: usize,
        draw: u64,
        read: impl Fn(usize) -> Range<usize>,
    ) -> Result<Value> {
        let needed = self.program.needed_for(&[node]);
        let run = || {
            // A null row has no axis here, like a scalar.
            let mut shapes = vec![Dims::new(); node + 1];
            for &node in &needed {
                let own =
                    self.map_shapes(node, &[row], |shape| Ok(shape.unwrap_or_default().into()));
                shapes[node] = own?.remove(0);
            }
            let mut ranges = vec![0..0; node + 1];
            let length = length_of(&shapes[node]);
            let wanted = read(length);
            ranges[node] = wanted.start.min(length)..wanted.end.min(length);
            for &node in needed.iter().rev() {
                self.add_ranges_read(node, draw, &shapes, &mut ranges);
            }
            let mut values = vec![Value::Null; node + 1];
            for &at in &needed {
                let value = self.run_range(at, row, draw, ranges[at].clone(), &values);
                values[at] = value.map_err(|error| error.at_row(row))?;
            }
            // With the range as one tensor of the row's dtype, a batch need never join the row.
            match values.swap_remove(node) {
                Value::Joined(joined) => {
                    let range = ranges[node].clone();
                    among_zeros(&Value::Joined(joined).narrowed(0, range.clone())?, range, length)
                }
                value => Ok(value),
            }
        };
        run().map_err(|error| error.within(&self.program.nodes[node].user))
    }

    /// Widens the range of each of a step's inputs by what the step's own range is made from.
    fn add_ranges_read(
        &self,
        node: usize,
        draw: u64,
        shapes: &[Dims],
        ranges: &mut [Range<usize>],
    ) {
        let Node { expr, inputs, salt, .. } = &self.program.nodes[node];
        let wanted = ranges[node].clone();
        let Some(step) = expr.step().filter(|_| !wanted.is_empty()) else { return };
        let input_shapes: Vec<_> = inputs.iter().map(|&input| &shapes[input][..]).collect();
        let starts = step.input_starts(&input_shapes);
        for (place, &input) in inputs.iter().enumerate() {
            let length = length_of(&shapes[input]);
            let moves = || step.moves(&shapes[input], &shapes[node], Draws::new(draw, *salt)).ok();
            let read = match (step.properties().placement, &starts) {
                (_, Some(starts)) => {
                    let own = |item: usize| item.saturating_sub(starts[place]).min(length);
                    own(wanted.start)..own(wanted.end)
                }
                (Placement::Same, _) if shapes[input] == shapes[node] => wanted.clone(),
                (Placement::Picked, _) if let Some(moves) = moves() => {
                    moves.iter().rev().fold(wanted.clone(), |range, moved| match moved {
                        Move::Crop { axis: 0, kept } => {
                            kept.start + range.start..kept.start + range.end
                        }
                        Move::Flip { axis: 0 } => length - range.end..length - range.start,
                        _ => range,
                    })
                }
                _ => 0..length,
            };
            ranges[input] = match &ranges[input] {
                known if read.is_empty() => known.clone(),
                known if known.is_empty() => read,
                known => known.start.min(read.start)..known.end.max(read.end),
            };
        }
    }

    /// [`Evaluator::run_node`], on only `range` of the inputs if the step works element by element.
    fn run_range(
        &self,
        node: usize,
        row: usize,
        draw: u64,
        range: Range<usize>,
        values: &[Value],
    ) -> Result<Value> {
        let Node { expr, inputs, properties, .. } = &self.program.nodes[node];
        let shape = |input: &usize| values[*input].form().ok().map(|(_, shape)| shape);
        let shapes: Option<Vec<_>> = inputs.iter().map(shape).collect();
        let are_alike = |shapes: &Vec<&[usize]>| shapes.iter().all(|shape| *shape == shapes[0]);
        let whole = shapes
            .filter(|shapes| {
                self.is_elementwise(node) && (properties.broadcasts || are_alike(shapes))
            })
            .and_then(|shapes| expr.step()?.shape(&shapes).ok());
        let Some(whole @ &[length, ..]) = whole.as_deref() else {
            return self.run_node(node, row, draw, values);
        };
        // The other inputs are broadcast along the first axis.
        let spans_axis = |own: &[usize]| own.len() == whole.len() && own[0] == length;
        let mut narrowed = values.to_vec();
        for &input in inputs.iter().filter(|input| shape(input).is_some_and(spans_axis)) {
            narrowed[input] = values[input].narrowed(0, range.clone())?;
        }
        among_zeros(&self.run_node(node, row, draw, &narrowed)?, range, length)
    }
}

fn length_of(shape: &[usize]) -> usize {
    shape.first().copied().unwrap_or(0)
}

/// A row of `length` that holds `part` in `range`.
fn among_zeros(part: &Value, range: Range<usize>, length: usize) -> Result<Value> {
    let part = part.tensor()?;
    let dtype = part.dtype();
    let shape = |length| -> Dims { [length].iter().chain(&part.shape()[1..]).copied().collect() };
    let zeros = |length| filled_with(Scalar::Int(0), &shape(length), dtype);
    let pieces = vec![zeros(range.start)?, part.clone(), zeros(length - range.end)?];
    Ok(Value::joined(pieces, shape(length), dtype))
}
