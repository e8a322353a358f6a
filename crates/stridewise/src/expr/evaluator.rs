//! A program bound to its columns, which makes rows.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use stridewise_core::error::{Error, Result};
use stridewise_core::interrupt::{checkpoint, checkpoint_every};
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;
use stridewise_core::threads::parallel_for;
use stridewise_store::location::Location;
use stridewise_table::column::Column;
use stridewise_table::table::{Cells, DictionaryCodes};

use super::compute::MadeAhead;
use super::program::Node;
use super::window::WindowCache;
use super::{Context, Outline, Program, StoredColumn, Value};

/// Rows of cheap steps between two looks at whether the host wants to stop.
pub(super) const CHECKPOINT_ROWS: usize = 1024;

/// Makes the rows of a program's expressions.
pub(crate) struct Evaluator {
    pub(super) program: Arc<Program>,
    pub(super) columns: Vec<StoredColumn>,
    /// One for each node.
    pub(super) outlines: Vec<Outline>,
    /// The file that the columns were read from.
    pub(super) home: Option<Arc<Location>>,
    /// For each node, what it has made of the dictionaries of the column that it reads.
    pub(super) dictionary_codes: Arc<[DictionaryCodes]>,
    pub ahead: MadeAhead,
    /// For each node, what windows have found out about its rows.
    pub(super) window_caches: Vec<WindowCache>,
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
            let blame = |error: Error| error.within(node.expr.call().label()).within(&node.user);
            outlines.push(outline.map_err(blame)?);
        }
        let dictionary_codes = outlines.iter().map(|_| DictionaryCodes::default()).collect();
        let window_caches = outlines.iter().map(|_| WindowCache::default()).collect();
        let ahead = MadeAhead::default();
        Ok(Self { program, columns, outlines, home: None, dictionary_codes, ahead, window_caches })
    }

    pub fn outline(&self, node: usize) -> &Outline {
        &self.outlines[node]
    }

    /// The number of stored rows.
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, StoredColumn::len)
    }

    /// [`Evaluator::run`], from the stored columns.
    pub(super) fn run_steps(
        &self,
        wanted: &[usize],
        rows: &[usize],
        draws: &[u64],
    ) -> Result<Vec<Vec<Value>>> {
        let mut made: Vec<Vec<Value>> = Vec::new();
        if wanted.is_empty() {
            return Ok(made);
        }
        for _ in wanted {
            made.push(try_vec(rows.len())?);
        }
        let needed = self.program.needed_for(wanted);
        let is_costly = self.program.any(|step| step.is_costly);
        let run_row = |at: usize, values: &mut Vec<Value>| {
            values.resize(self.program.nodes.len(), Value::Null);
            let draw = draws.get(at).copied().unwrap_or(0);
            needed.iter().try_for_each(|&node| {
                let Node { user, time, .. } = &self.program.nodes[node];
                let run = || self.run_node(node, rows[at], draw, values);
                let value = if is_costly { self.program.time(time, run) } else { run() };
                values[node] = value.map_err(|error| error.at_row(rows[at]).within(user))?;
                Ok::<_, Error>(())
            })
        };
        if !is_costly {
            let start = Instant::now();
            let mut values = Vec::new();
            for at in 0..rows.len() {
                checkpoint_every(CHECKPOINT_ROWS, at + 1)?;
                // Packs cut a long row into fragments, which are listed one after another. They
                // share one value, so it is made only for the first.
                let is_repeat =
                    at > 0 && rows[at] == rows[at - 1] && draws.get(at) == draws.get(at - 1);
                if !is_repeat {
                    run_row(at, &mut values)?;
                }
                made.iter_mut()
                    .zip(wanted)
                    .for_each(|(made, &node)| made.push(values[node].clone()));
            }
            // A cheap step takes no longer than reading the clock does, so all count alike.
            let each = start.elapsed() / needed.len() as u32;
            needed.iter().for_each(|&node| self.program.nodes[node].time.add(each));
            return Ok(made);
        }
        let _files = self.fetch(wanted, rows, draws)?;
        let finished: Vec<_> = rows.iter().map(|_| OnceLock::new()).collect();
        let task = |at: usize| {
            let mut values = Vec::new();
            run_row(at, &mut values)?;
            let kept = wanted.iter().map(|&node| unpinned(&values[node], &values));
            _ = finished[at].set(kept.collect::<Result<Vec<_>>>()?);
            Ok(())
        };
        match self.must_stay_off_pool() {
            true => (0..rows.len()).try_for_each(|at| checkpoint().and_then(|()| task(at)))?,
            false => parallel_for(rows.len(), &task)?,
        }
        for row in finished.into_iter().filter_map(OnceLock::into_inner) {
            made.iter_mut().zip(row).for_each(|(made, value)| made.push(value));
        }
        Ok(made)
    }

    /// The column that `node` reads, if it is a leaf.
    pub(super) fn stored(&self, node: usize) -> Option<&StoredColumn> {
        Some(&self.columns[self.program.nodes[node].column?])
    }

    /// The same, if its rows are tensors.
    pub(super) fn stored_tensors(&self, node: usize) -> Option<&Column> {
        if let StoredColumn::Tensors(column) = self.stored(node)? { Some(column) } else { None }
    }

    /// The same, if its rows are text or bytes.
    pub(super) fn stored_strings(&self, node: usize) -> Option<&Cells> {
        match self.stored(node)? {
            StoredColumn::Strings(cells) | StoredColumn::Bytes(cells) => Some(cells),
            _ => None,
        }
    }

    /// The value of one node in `row`, given `values` of the nodes that it reads.
    pub(super) fn run_node(
        &self,
        node: usize,
        row: usize,
        draw: u64,
        values: &[Value],
    ) -> Result<Value> {
        let Node { expr, inputs, properties, column, .. } = &self.program.nodes[node];
        match (expr.step(), column) {
            (Some(_), _) if values[inputs[0]].is_null() && !properties.takes_null => {
                Ok(Value::Null)
            }
            (Some(_), _) if let Some(value) = self.fetched(node, row, draw) => value,
            (Some(step), _) => {
                let context = Context { evaluator: self, node, row, draw, values };
                step.run(&context).map_err(|error| error.within(expr.call().label()))
            }
            (None, column) => self.columns[column.expect("a leaf has a column")].get(row),
        }
    }
}

fn outline_of_step(node: &Node, outlines: &[Outline]) -> Result<Outline> {
    let step = node.expr.step().expect("only a leaf has no step");
    let inputs: Vec<_> = node.inputs.iter().map(|&input| &outlines[input]).collect();
    let outline = step.outline(&inputs)?;
    if outline.rank == Some(0) && node.properties.stacks {
        return Ok(Outline { shape: Some(Dims::new()), ..outline });
    }
    let shapes: Option<Vec<_>> = inputs.iter().map(|input| input.shape.as_deref()).collect();
    // The steps that run on columns can tell a shape also from inputs that had to be made.
    let can_tell = outline.is_measurable || node.properties.stacks;
    let shape = shapes.filter(|_| can_tell).map(|shapes| step.shape(&shapes));
    Ok(Outline { shape: shape.transpose()?, ..outline })
}

/// `value`, copied if it is a small view that would keep a large one among `values` in memory.
fn unpinned(value: &Value, values: &[Value]) -> Result<Value> {
    let Ok((dtype, shape)) = value.form() else { return Ok(value.clone()) };
    let size: usize = shape.iter().product();
    let mut large = values.iter().flat_map(Value::pieces).filter(|t| t.layout().size() / 2 > size);
    let is_viewed = |large: &Tensor| {
        value.pieces().iter().any(|piece| piece.to_ref().may_overlap(&large.to_ref()))
    };
    if large.any(is_viewed) { value.copied_as(dtype).map(Value::Tensor) } else { Ok(value.clone()) }
}
