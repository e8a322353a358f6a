//! A program bound to its columns, which makes rows and measures them.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use stridewise_core::internal::{
    Dims, ErrorMethods, TensorRefMethods, checkpoint, parallel_for, try_vec,
};
use stridewise_core::{Error, Result, bail};

use super::program::Node;
use super::{Context, Outline, Program, StoredColumn, Value};

/// Rows of cheap steps between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 1024;

/// Makes the rows of a program's expressions.
pub(crate) struct Evaluator {
    pub(super) program: Arc<Program>,
    pub(super) columns: Vec<StoredColumn>,
    /// One for each node.
    pub(super) outlines: Vec<Outline>,
}

impl Evaluator {
    /// Checks every step against `columns`, of which there is one for each of the program's leaves.
    pub fn new(program: Arc<Program>, columns: Vec<StoredColumn>) -> Result<Self> {
        let mut outlines = Vec::with_capacity(program.nodes.len());
        for node in &program.nodes {
            let outline = match node.column {
                Some(column) => Ok(columns[column].outline()),
                None => outline_of_step(node, &outlines),
            };
            let blame = |error: Error| error.within(node.expr.call().name).within(&node.user);
            outlines.push(outline.map_err(blame)?);
        }
        Ok(Self { program, columns, outlines })
    }

    pub fn outline(&self, node: usize) -> &Outline {
        &self.outlines[node]
    }

    /// The number of stored rows.
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, StoredColumn::len)
    }

    /// For each of the nodes `wanted`, its value in each of `rows`, which are in range. `draws` has
    /// a hash for each row, if any step is random.
    pub fn run(&self, wanted: &[usize], rows: &[usize], draws: &[u64]) -> Result<Vec<Vec<Value>>> {
        let mut made: Vec<Vec<Value>> = Vec::new();
        for _ in wanted {
            made.push(try_vec(rows.len())?);
        }
        let run_row = |at: usize, values: &mut Vec<Value>| {
            values.resize(self.program.nodes.len(), Value::Null);
            let draw = draws.get(at).copied().unwrap_or(0);
            (0..values.len()).try_for_each(|node| {
                let user = &self.program.nodes[node].user;
                let value = self.run_node(node, rows[at], draw, values);
                values[node] = value.map_err(|error| error.at_row(rows[at]).within(user))?;
                Ok::<_, Error>(())
            })
        };
        if !self.program.any(|nature| nature.is_costly) {
            let mut values = Vec::new();
            for at in 0..rows.len() {
                if (at + 1).is_multiple_of(CHECKPOINT_ROWS) {
                    checkpoint()?;
                }
                run_row(at, &mut values)?;
                made.iter_mut()
                    .zip(wanted)
                    .for_each(|(made, &node)| made.push(values[node].clone()));
            }
            return Ok(made);
        }
        let finished: Vec<_> = rows.iter().map(|_| OnceLock::new()).collect();
        let task = |at: usize| {
            let mut values = Vec::new();
            run_row(at, &mut values)?;
            let kept = wanted.iter().map(|&node| unpinned(&values[node], &values));
            _ = finished[at].set(kept.collect::<Result<Vec<_>>>()?);
            Ok(())
        };
        match self.program.any(|nature| nature.calls_back) {
            true => (0..rows.len()).try_for_each(|at| checkpoint().and_then(|()| task(at)))?,
            false => parallel_for(rows.len(), &task)?,
        }
        for row in finished.into_iter().filter_map(OnceLock::into_inner) {
            made.iter_mut().zip(row).for_each(|(made, value)| made.push(value));
        }
        Ok(made)
    }

    /// The value of one node in `row`, given `values` of the nodes that it reads.
    pub(super) fn run_node(
        &self,
        node: usize,
        row: usize,
        draw: u64,
        values: &[Value],
    ) -> Result<Value> {
        let Node { expr, inputs, nature, column, .. } = &self.program.nodes[node];
        match (expr.step(), column) {
            (Some(_), _) if values[inputs[0]].is_null() && !nature.takes_null => Ok(Value::Null),
            (Some(step), _) => {
                let context = Context { evaluator: self, node, row, draw, values };
                step.run(&context).map_err(|error| error.within(expr.call().name))
            }
            (None, column) => self.columns[column.expect("a leaf has a column")].get(row),
        }
    }

    /// Passes the shape of `node` in each of `rows` to `visit`, without making the rows.
    pub fn for_each_shape(
        &self,
        node: usize,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(Option<&[usize]>) -> Result<()>,
    ) -> Result<()> {
        if !self.outlines[node].is_measurable {
            bail!(
                Value,
                "the length of a row is not known until decode_image or apply has made it. Use \
                 batch_size, or store the lengths in a column of numbers and name it in bucket_by"
            );
        }
        let mut needed = self.program.needed_for(node);
        needed.retain(|&node| self.outlines[node].is_measurable);
        let mut shapes = vec![Some(Dims::new()); node + 1];
        for (count, row) in rows.enumerate() {
            if (count + 1).is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            for &node in &needed {
                shapes[node] = self.shape(node, row, &shapes).map_err(|error| error.at_row(row))?;
            }
            visit(shapes[node].as_deref()).map_err(|error| error.at_row(row))?;
        }
        Ok(())
    }

    fn shape(&self, node: usize, row: usize, shapes: &[Option<Dims>]) -> Result<Option<Dims>> {
        let Node { expr, inputs, nature, column, .. } = &self.program.nodes[node];
        let Some(step) = expr.step() else {
            return self.columns[column.expect("a leaf has a column")].shape(row);
        };
        let known = inputs.iter().map(|&input| shapes[input].as_deref());
        match known.collect::<Option<SmallVec<[_; 4]>>>() {
            Some(known) => step.shape(&known).map(Some).map_err(|e| e.within(expr.call().name)),
            None if nature.takes_null && self.outlines[node].rank == Some(0) => {
                Ok(Some(Dims::new()))
            }
            None => Ok(None),
        }
    }
}

fn outline_of_step(node: &Node, outlines: &[Outline]) -> Result<Outline> {
    let step = node.expr.step().expect("only a leaf has no step");
    let inputs: Vec<_> = node.inputs.iter().map(|&input| &outlines[input]).collect();
    let outline = step.outline(&inputs)?;
    let shapes: Option<Vec<_>> = inputs.iter().map(|input| input.shape.as_deref()).collect();
    let shape = shapes.filter(|_| outline.is_measurable).map(|shapes| step.shape(&shapes));
    Ok(Outline { shape: shape.transpose()?, ..outline })
}

/// `value`, copied if it is a small view that would keep a large one among `values` in memory.
fn unpinned(value: &Value, values: &[Value]) -> Result<Value> {
    let Ok((dtype, shape)) = value.form() else { return Ok(value.clone()) };
    let size: usize = shape.iter().product();
    let mut large = values.iter().flat_map(Value::pieces).filter(|t| t.layout().size() / 2 > size);
    let is_viewed = |large: &stridewise_core::Tensor| {
        value.pieces().iter().any(|piece| piece.to_ref().may_overlap(&large.to_ref()))
    };
    if large.any(is_viewed) { value.copied_as(dtype).map(Value::Tensor) } else { Ok(value.clone()) }
}
