//! Fetches the files of many rows together, before the rows are made one by one.
//!
//! A store is fast only in parallel, and the kernels' pool must not wait for one. So the thread that
//! asks for rows first runs the steps up to each `read_bytes`, and has all their files read at once.
//! While it holds the [`Fetched`], any thread that comes to one of those steps finds its value there.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;
use stridewise_table::table::Table;

use crate::expr::steps::ReadBytes;
use crate::expr::{Context, Evaluator, Program, Value};

/// The values of costly steps, by their node, row and draw.
type Values = HashMap<(usize, usize, u64), Result<Value>>;

/// What a [`Fetched`] holds, with the address of its evaluator.
type Held = (usize, Arc<Values>);

/// They are not kept in the evaluator, where a fork could catch the lock held.
static HELD: PerProcess<Mutex<Vec<Held>>> = PerProcess::new();

/// Keeps the files of some rows until it is dropped. It borrows the evaluator, which therefore keeps
/// its address.
#[derive(Default)]
#[must_use]
pub(crate) struct Fetched<'a>(Vec<Arc<Values>>, PhantomData<&'a Evaluator>);

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        for own in &self.0 {
            lock(HELD.get()).retain(|(_, values)| !Arc::ptr_eq(values, own));
        }
    }
}

impl Program {
    /// Whether any step reads files.
    pub(crate) fn fetches(&self) -> bool {
        self.nodes.iter().any(|node| node.expr.fetches())
    }

    /// Whether `node`, or a step that it is made from, reads files.
    pub(crate) fn fetches_for(&self, node: usize) -> bool {
        self.needed_for(&[node]).into_iter().any(|node| self.nodes[node].expr.fetches())
    }
}

impl Evaluator {
    /// The same, for the columns of `table`, whose home decides how its rows' files are reached.
    pub fn of_table(self, table: &Table) -> Self {
        Self { home: table.home().cloned(), ..self }
    }

    /// Reads the files that the nodes `wanted` need in `rows`. It fails only if the host wants to
    /// stop: a row's own error waits until the row is made.
    pub fn fetch(&self, wanted: &[usize], rows: &[usize], draws: &[u64]) -> Result<Fetched<'_>> {
        let mut fetched = Fetched::default();
        if !self.program.fetches() {
            return Ok(fetched);
        }
        for node in self.program.needed_for(wanted) {
            let own = &self.program.nodes[node];
            let Some(step) = own.expr.step_as::<ReadBytes>() else { continue };
            let picks = (0..rows.len()).map(|at| (rows[at], draws.get(at).copied().unwrap_or(0)));
            let mut picks: Vec<_> = picks.collect();
            picks.retain(|&(row, draw)| self.fetched(node, row, draw).is_none());
            // Packs cut a long row into fragments, which are listed one after another.
            picks.dedup();
            if picks.is_empty() {
                continue;
            }
            let values = self.program.time(&own.time, || self.read_files(node, step, &picks))?;
            let values = Arc::new(values);
            lock(HELD.get()).push((std::ptr::from_ref(self).addr(), values.clone()));
            fetched.0.push(values);
        }
        Ok(fetched)
    }

    /// The values of `node`, whose step is `step`, and of the costly steps that make its paths.
    fn read_files(&self, node: usize, step: &ReadBytes, picks: &[(usize, u64)]) -> Result<Values> {
        let needed = self.program.needed_for(&self.program.nodes[node].inputs);
        let mut made = Values::new();
        let mut ready = Vec::with_capacity(picks.len());
        'rows: for &(row, draw) in picks {
            checkpoint()?;
            let mut values = vec![Value::Null; node];
            for &earlier in &needed {
                let value = self.run_node(earlier, row, draw, &values);
                if self.program.nodes[earlier].properties.is_costly {
                    made.insert((earlier, row, draw), value.clone());
                }
                match value {
                    Ok(value) => values[earlier] = value,
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                    Err(_) => continue 'rows,
                }
            }
            ready.push((row, draw, values));
        }
        let rows: Vec<_> = ready
            .iter()
            .map(|(row, draw, values)| Context {
                evaluator: self,
                node,
                row: *row,
                draw: *draw,
                values,
            })
            .collect();
        let blame = |error: Error| error.within("read_bytes");
        for (row, value) in rows.iter().zip(step.run_together(&rows).map_err(blame)?) {
            made.insert((node, row.row, row.draw), value.map_err(blame));
        }
        Ok(made)
    }

    /// The value of a costly `node`, if a [`Fetched`] holds it.
    pub(in crate::expr) fn fetched(
        &self,
        node: usize,
        row: usize,
        draw: u64,
    ) -> Option<Result<Value>> {
        if !self.program.nodes[node].properties.is_costly || !self.program.fetches() {
            return None;
        }
        let address = std::ptr::from_ref(self).addr();
        let held = lock(HELD.get());
        let mut own = held.iter().filter(|(evaluator, _)| *evaluator == address);
        own.find_map(|(_, values)| values.get(&(node, row, draw)).cloned())
    }

    /// Whether making a row may run the user's code, or wait for the file of a neighbour, which is
    /// not fetched ahead. Neither may happen on the kernels' pool.
    pub(in crate::expr) fn must_stay_off_pool(&self) -> bool {
        self.program.any(|step| step.calls_back)
            || (self.program.any(|step| step.reads_neighbours) && self.program.fetches())
    }
}
