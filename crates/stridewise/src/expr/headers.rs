//! The shapes of an expression's rows, from the headers of the files that it decodes.
//!
//! The steps before the decoder run as usual. The decoder reads only a header, and the steps after it
//! work out only shapes. Each of those gives a *stand-in*: zeros that take no memory.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::Result;
use stridewise_core::threads::parallel_map;

use super::program::Node;
use super::value::filled_with;
use super::{Context, Evaluator, Outline, Value};

/// The files of so many rows are read together. They are not kept, so their batches read them again.
const FETCHED_AT_ONCE: usize = 64;

/// What is done at one node.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Run,
    ReadHeader,
    FindShape,
}

impl Evaluator {
    /// Whether headers tell the shapes of the rows of `node`, which have an axis.
    pub fn has_shapes_in_headers(&self, node: usize) -> bool {
        self.plan_for_headers(node).is_some()
    }

    /// A stand-in for `node` in each of `rows`, or the fault of that row. The node
    /// [has its shapes in headers](Self::has_shapes_in_headers).
    pub fn stand_ins(&self, node: usize, rows: Vec<usize>) -> Vec<Result<Value>> {
        let plan = self.plan_for_headers(node).expect("headers tell the shapes");
        let stand_in = |row: usize| {
            let mut values = vec![Value::Null; node + 1];
            for &(at, work) in &plan {
                let Node { user, time, .. } = &self.program.nodes[at];
                let value = self.program.time(time, || self.work_at(at, work, row, &values));
                values[at] = value.map_err(|error| error.at_row(row).within(user))?;
            }
            Ok(values.swap_remove(node))
        };
        let of_group = |rows: &[usize]| {
            self.fetch(&[node], rows, &[])
                .and_then(|_files| parallel_map(rows.to_vec(), |row| Ok(stand_in(row))))
                .unwrap_or_else(|error| vec![Err(error); rows.len()])
        };
        let group = if self.program.fetches_for(node) { FETCHED_AT_ONCE } else { usize::MAX };
        rows.chunks(group).flat_map(of_group).collect()
    }

    fn plan_for_headers(&self, node: usize) -> Option<Vec<(usize, Work)>> {
        let needed = self.program.needed_for(&[node]);
        // As they would be if the decoders' shapes were stored.
        let mut outlines = self.outlines.clone();
        let mut work = vec![Work::Run; node + 1];
        for &at in &needed {
            let Node { expr, inputs, properties, .. } = &self.program.nodes[at];
            let is_one_file = || outlines[inputs[0]].holds.is_string();
            if inputs.iter().any(|&input| work[input] != Work::Run) {
                let inputs: Vec<&Outline> = inputs.iter().map(|&input| &outlines[input]).collect();
                outlines[at] =
                    expr.step()?.outline(&inputs).ok().filter(|own| own.is_measurable)?;
                work[at] = Work::FindShape;
            } else if properties.has_header && is_one_file() {
                outlines[at].is_measurable = true;
                work[at] = Work::ReadHeader;
            } else if (properties.is_costly && !expr.fetches()) || properties.is_random {
                return None;
            }
        }
        let has_axis = outlines[node].rank.is_some_and(|rank| rank > 0);
        let plan = needed.into_iter().map(|at| (at, work[at])).collect();
        (work[node] != Work::Run && has_axis).then_some(plan)
    }

    fn work_at(&self, node: usize, work: Work, row: usize, values: &[Value]) -> Result<Value> {
        let expr = &self.program.nodes[node].expr;
        let Some(step) = expr.step().filter(|_| work != Work::Run) else {
            return self.run_node(node, row, 0, values);
        };
        let context = Context { evaluator: self, node, row, draw: 0, values };
        let shape = match work {
            Work::ReadHeader if context.input(0).is_null() => None,
            Work::ReadHeader => Some(step.shape_in_header(&context)),
            _ => {
                let shapes: Option<Vec<_>> = context.inputs().map(Value::shape).collect();
                shapes.map(|shapes| step.shape(&shapes))
            }
        };
        let Some(shape) = shape else { return Ok(Value::Null) };
        let shape = shape.map_err(|error| error.within(expr.call().name))?;
        filled_with(Scalar::Int(0), &shape, DType::UInt8).map(Value::Tensor)
    }
}
