//! What must be read of a lazy table, and done to it, to give some of its columns.

use stridewise_core::error::Result;

use super::operation::{Operation, is_within};
use super::origin::Origin;
use super::{LazyTable, Piece};

pub(crate) struct Scan {
    pub table: LazyTable,
    /// The stored columns that are read first, and the filters that need no others.
    pub(super) first_columns: Vec<String>,
    pub(super) first_filters: Vec<Operation>,
    /// Those that are read only where these filters keep a row.
    pub(super) later_columns: Vec<String>,
    /// The other operations, without the work whose results nothing uses.
    operations: Vec<Operation>,
    /// None stands for all the columns.
    wanted: Option<Vec<String>>,
    /// Whether every stored column is meant, even one that the schema does not know of.
    pub(super) wants_every_column: bool,
}

impl LazyTable {
    /// How to read the `wanted` columns, or all, of a table that is [settled](Self::settled).
    pub(crate) fn scan(&self, wanted: Option<&[String]>) -> Scan {
        let (mut operations, needed) = needed_for(&self.operations, wanted);
        let wants_every_column = wanted.is_none() && needed.is_none() && !self.is_selected;
        let mut first_columns = needed.unwrap_or_else(|| self.stored_names());
        let first_filters = take_first_filters(&mut operations);
        let mut later_columns = Vec::new();
        // Only a columnar file gives one column for less than all. Each of many files would be asked
        // for late, and no longer beside the others.
        let is_columnar = matches!(self.origin, Origin::Shards(_)) && self.origin.is_counted();
        if is_columnar && !first_filters.is_empty() {
            let keys = needed_for(&first_filters, Some(&[])).1.unwrap_or_default();
            let has_key = |name: &String| keys.iter().any(|key| is_within(key, name));
            operations.insert(0, Operation::Select(first_columns.clone()));
            (first_columns, later_columns) = first_columns.into_iter().partition(has_key);
        }

        Scan {
            table: self.clone(),
            first_columns,
            first_filters,
            later_columns,
            operations,
            wanted: wanted.map(<[_]>::to_vec),
            wants_every_column,
        }
    }
}

impl Scan {
    /// About what a stored row decodes to, wherever the files are.
    pub fn row_bytes(&self) -> Result<f64> {
        self.table.row_bytes(&self.stored_columns())
    }

    /// About what an open reader holds while it is idle, wherever the files are.
    pub fn reader_bytes(&self) -> Result<usize> {
        self.table.reader_bytes(&self.stored_columns())
    }

    pub(super) fn stored_columns(&self) -> Vec<String> {
        [&self.first_columns[..], &self.later_columns].concat()
    }

    /// The operations that are left once a piece has been read.
    pub(super) fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// [`Scan::apply`], after which the piece holds no memory of rows that it has dropped.
    pub fn finish(&self, piece: Piece) -> Result<Piece> {
        let mut piece = self.apply(piece)?;
        if piece.is_view() {
            piece.table = piece.table.compact().map_err(|e| self.table.blame_piece(e, &piece))?;
        }
        Ok(piece)
    }

    /// Takes a piece that has been read through the operations. If one leaves no row, the later
    /// ones do not see it: an empty list has no type, and tokenisers refuse it.
    pub fn apply(&self, mut piece: Piece) -> Result<Piece> {
        for operation in &self.operations {
            if !piece.table.is_empty() {
                operation.apply(&mut piece, &self.table)?;
            }
        }
        if piece.table.is_empty() {
            return Ok(Piece { table: Default::default(), ..piece });
        }
        if let Some(wanted) = &self.wanted {
            piece.table =
                piece.table.select(wanted).map_err(|e| self.table.blame_piece(e, &piece))?;
        }
        Ok(piece)
    }
}

/// Those of `operations` that the `wanted` columns need, and the columns that they must be given.
/// None stands for all the columns, as a function is given.
fn needed_for(
    operations: &[Operation],
    wanted: Option<&[String]>,
) -> (Vec<Operation>, Option<Vec<String>>) {
    let first_map = operations.iter().position(|one| matches!(one, Operation::Map(_)));
    let mut needed = wanted.map(<[_]>::to_vec);
    let mut used = Vec::new();
    for (number, operation) in operations.iter().enumerate().rev() {
        let mut operation = operation.clone();
        match (&mut operation, &mut needed) {
            (Operation::Map(_), _) => needed = None,
            // The wanted columns have been checked against it, unless a map kept them from being known.
            (Operation::Select(_), Some(_)) if first_map.is_none_or(|map| number < map) => continue,
            (Operation::Select(names), _) => needed = Some(names.clone()),
            (Operation::Filter(condition), Some(needed)) => add_new(needed, condition.columns()),
            (Operation::WithColumns(columns), Some(needed)) => {
                columns.retain(|(name, _)| needed.iter().any(|used| is_within(used, name)));
                needed.retain(|used| !columns.iter().any(|(name, _)| is_within(used, name)));
                columns.iter().for_each(|(_, expr)| add_new(needed, expr.columns()));
            }
            (Operation::Filter(_) | Operation::WithColumns(_), None) | (Operation::Slice(_), _) => {
            }
        }
        used.push(operation);
    }
    used.reverse();
    (used, needed)
}

fn add_new(names: &mut Vec<String>, more: Vec<String>) {
    for name in more {
        if !names.contains(&name) {
            names.push(name);
        }
    }
}

/// Takes out the first filters, as far as they read only stored columns. They keep their order,
/// since one may drop the rows on which the next would fail.
fn take_first_filters(operations: &mut Vec<Operation>) -> Vec<Operation> {
    let mut filters = Vec::new();
    while let Some(place) = operations.iter().position(Operation::changes_rows)
        && let Operation::Filter(condition) = &operations[place]
        && !condition
            .columns()
            .iter()
            .any(|name| operations[..place].iter().any(|o| o.changes(name)))
    {
        filters.push(operations.remove(place));
    }
    filters
}
