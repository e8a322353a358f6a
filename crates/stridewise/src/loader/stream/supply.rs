//! One source of a stream: turns a window of it into rows that the fields can read.

use std::sync::Arc;

use serde_json::Value;
use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::memory::try_vec;
use stridewise_table::table::Table;

use super::reading::{Origin, Readers, Reading};
use super::shaping::{Held, Shaping, in_source};
use crate::batch::Collator;
use crate::loader::table::identify;
use crate::loader::task::StopSignal;
use crate::order::{LoaderOptions, Window};
use crate::source::{LazyTable, Mix, MixSource};

pub(super) struct Supply {
    pub number: usize,
    /// A fingerprint of the files, or one for each column that is in memory.
    pub identity: Value,
    name: Option<String>,
    rows: Supplied,
    shaping: Arc<Shaping>,
}

enum Supplied {
    Memory(Arc<Held>),
    /// With the count of stored rows before each part.
    Lazy(LazyTable, Vec<usize>),
}

/// A window that has been read.
pub(super) struct Loaded {
    pub supply: Arc<Supply>,
    /// None if it has no rows.
    pub held: Option<Arc<Held>>,
    /// The rows of `held` that it gives.
    pub order: Vec<usize>,
    /// What kept the rows after those from being read.
    pub failure: Option<Error>,
    origins: Vec<Origin>,
}

impl Supply {
    /// The sources of `mix`. Fields are checked against all the columns that are known already.
    pub fn all_of(
        mix: &Mix,
        collator: &Collator,
        options: &LoaderOptions,
    ) -> Result<Vec<Arc<Self>>> {
        let shaping = Arc::new(Shaping::new(mix, collator, options)?);
        let mut supplies = Vec::new();
        for (number, source) in mix.sources.iter().enumerate() {
            let name = mix.names.get(number).cloned();
            let (rows, identity) = match source {
                MixSource::Table(table) => {
                    let held = shaping.shape(table).and_then(|t| shaping.hold(t, number));
                    let held = held.map_err(|error| in_source(error, name.as_deref()))?;
                    (Supplied::Memory(held.into()), identify(table, &shaping.columns))
                }
                MixSource::Lazy(table) => {
                    let (mut starts, mut rows) = (Vec::new(), 0);
                    for part in table.parts() {
                        starts.push(rows);
                        rows += part.rows;
                    }
                    (Supplied::Lazy(table.clone(), starts), table.fingerprint().into())
                }
            };
            supplies.push(Arc::new(Self {
                number,
                identity,
                name,
                rows,
                shaping: shaping.clone(),
            }));
        }
        Ok(supplies)
    }

    pub fn blame(&self, error: Error) -> Error {
        in_source(error, self.name.as_deref())
    }

    /// The count of rows, if they are in memory.
    pub fn rows_in_memory(&self) -> Option<usize> {
        match &self.rows {
            Supplied::Memory(held) => Some(held.table.len()),
            Supplied::Lazy(..) => None,
        }
    }

    /// A window of rows in memory. Its slices count positions in `shuffled`, if there is that.
    pub fn pick(self: &Arc<Self>, window: &Window, shuffled: Option<&[usize]>) -> Result<Loaded> {
        let mut rows = try_vec(window.stored_rows())?;
        rows.extend(window.slices.iter().flat_map(|slice| slice.rows.clone()));
        let mut order = window.order(rows.len())?;
        for row in &mut order {
            *row = shuffled.map_or(rows[*row], |shuffled| shuffled[rows[*row]]);
        }
        let held = match &self.rows {
            Supplied::Memory(held) => Some(held.clone()),
            Supplied::Lazy(..) => None,
        };
        Ok(Loaded { supply: self.clone(), held, order, failure: None, origins: Vec::new() })
    }

    /// Reads `window`, and begins to fetch the `next`. With a `signal` it uses further threads. It
    /// fails only if it is interrupted.
    pub fn read(
        self: &Arc<Self>,
        (window, next): (&Window, Option<&Window>),
        readers: &mut Readers,
        signal: Option<&StopSignal>,
    ) -> Result<Loaded> {
        let (supply, order, origins) = (self.clone(), Vec::new(), Vec::new());
        let mut loaded = Loaded { supply, held: None, order, failure: None, origins };
        let Supplied::Lazy(table, _) = &self.rows else { return Ok(loaded) };
        let shape = |piece: Table| self.shaping.shape(&piece);
        let reading = Reading { table, columns: &self.shaping.columns, shape: &shape };
        let (stretches, mut failure) = reading.window(window, next, readers, signal);
        // The rows before a failure can be given, unless they are to be shuffled with the others.
        if !stretches.is_empty() && (failure.is_none() || !window.is_shuffled()) {
            failure = loaded.fill(stretches, window).err().or(failure);
        }
        match failure {
            Some(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            failure => Ok(Loaded { failure: failure.map(|error| self.blame(error)), ..loaded }),
        }
    }
}

impl Loaded {
    /// The same rows, in the order of another `window` that has the same slices.
    pub fn reordered(&self, window: &Window) -> Result<Self> {
        let order = window.order(self.held.as_ref().map_or(0, |held| held.table.len()))?;
        let (supply, held) = (self.supply.clone(), self.held.clone());
        Ok(Self { supply, held, order, failure: None, origins: self.origins.clone() })
    }

    fn fill(&mut self, stretches: Vec<(Table, Origin)>, window: &Window) -> Result<()> {
        let (mut tables, mut rows) = (Vec::new(), 0);
        for (table, origin) in stretches {
            self.origins.push(Origin { first_held: rows, ..origin });
            rows += table.len();
            tables.push(table);
        }
        let shaping = &self.supply.shaping;
        let (table, bound) = shaping.bind(Table::concat(&tables)?, self.supply.number)?;
        let held = shaping.measure(table, bound);
        let held = held.map_err(|error| error.rename_row(|row| self.describe(row)))?;
        (self.order, self.held) = (window.order(rows)?, Some(held.into()));
        Ok(())
    }

    /// The part of a held row, the stored row that it is or was made from, and if a function made
    /// it, which of its results it is.
    fn locate(&self, row: usize) -> Option<(usize, usize, Option<usize>)> {
        let after = self.origins.partition_point(|origin| origin.first_held <= row);
        let origin = self.origins.get(after.checked_sub(1)?)?;
        let past = row - origin.first_held;
        Some(match origin.first_made {
            Some(first) => (origin.part, origin.stored_row, Some(first + past)),
            None => (origin.part, origin.stored_row + past, None),
        })
    }

    /// The row of the whole source that a held row stands for, and which copy of it that is.
    pub fn identify(&self, row: usize) -> (usize, usize) {
        match (&self.supply.rows, self.locate(row)) {
            (Supplied::Lazy(_, starts), Some((part, stored, made))) => {
                (starts[part] + stored, made.unwrap_or(0))
            }
            _ => (row, 0),
        }
    }

    /// Where a user would find a held row.
    pub fn describe(&self, row: usize) -> String {
        match (&self.supply.rows, self.locate(row)) {
            (Supplied::Lazy(table, _), Some((part, stored, None))) => table.place(part, stored),
            (Supplied::Lazy(table, _), Some((part, stored, Some(made)))) => {
                format!(
                    "row {made} of what map gave for the piece at {}",
                    table.place(part, stored)
                )
            }
            _ => format!("row {row}"),
        }
    }

    /// Names the source of a held row, and its place there, in `error`.
    pub fn blame(&self, error: Error, row: usize) -> Error {
        self.supply.blame(error.rename_row(|_| self.describe(row)))
    }
}
