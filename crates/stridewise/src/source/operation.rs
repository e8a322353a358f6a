//! What a lazy table does to each piece that it reads.

use std::sync::Arc;

use stridewise_core::error::{Error, Result};
use stridewise_table::table::Table;

use super::cut::Cut;
use super::{LazyTable, Piece};
use crate::expr::Expr;

pub(super) type Map = Arc<dyn Fn(Table) -> Result<Table> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Operation {
    Select(Vec<String>),
    Map(Map),
    Filter(Expr),
    WithColumns(Vec<(String, Expr)>),
    /// A slice of rows that are not counted. One of counted rows is only an excerpt.
    Slice(Arc<Cut>),
}

impl Operation {
    /// Whether it may give other rows than it is given.
    pub fn changes_rows(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Filter(_) | Self::Slice(_))
    }

    /// Whether `column` may have other values after it.
    pub fn changes(&self, column: &str) -> bool {
        match self {
            Self::Map(_) => true,
            Self::WithColumns(columns) => columns.iter().any(|(name, _)| is_within(column, name)),
            Self::Select(_) | Self::Filter(_) | Self::Slice(_) => false,
        }
    }

    /// What it makes of the columns of a table without rows.
    pub fn apply_to_schema(&self, schema: Table) -> Result<Table> {
        match self {
            Self::Select(names) => schema.select(names),
            Self::Map(map) => mapped(schema, &**map),
            Self::Filter(condition) => true_rows(&schema, condition).map(|_| schema),
            Self::WithColumns(columns) => with_columns(&schema, columns, &|error, _| error),
            Self::Slice(_) => Ok(schema),
        }
    }

    /// Applies it to a piece of `table`. Errors name the stored file and row.
    pub fn apply(&self, piece: &mut Piece, table: &LazyTable) -> Result<()> {
        let in_piece = |error| table.blame_piece(error, piece);
        match self {
            Self::Select(names) => piece.table = piece.table.select(names).map_err(in_piece)?,
            Self::Map(map) => {
                piece.table = mapped(piece.table.clone(), &**map).map_err(in_piece)?;
                piece.lineage.kept = None;
                piece.lineage.is_mapped = true;
            }
            Self::Filter(condition) => {
                let rows = true_rows(&piece.table, condition);
                piece.keep(&rows.map_err(|error| table.blame_step(error, piece, condition))?)?;
            }
            Self::WithColumns(columns) => {
                let blame = |error, expr: &Expr| table.blame_step(error, piece, expr);
                piece.table = with_columns(&piece.table, columns, &blame)?;
            }
            Self::Slice(cut) => {
                let rows = cut.rows_of(table.origin_row(piece.part, piece.stored.start));
                let rows = rows.start..rows.end.min(piece.table.len());
                piece.keep(&rows.map(|row| row as i64).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

impl LazyTable {
    pub(crate) fn blame_piece(&self, error: Error, piece: &Piece) -> Error {
        error.within(format_args!("the piece at {}", self.place(piece.part, piece.stored.start)))
    }

    fn blame_step(&self, error: Error, piece: &Piece, expr: &Expr) -> Error {
        if !blames_own_row(&error, &piece.table, expr) {
            return self.blame_piece(error, piece);
        }
        error.rename_row(|row| self.place_in(piece, row))
    }

    /// Where a user would find a `row` of `piece`.
    pub(crate) fn place_in(&self, piece: &Piece, row: usize) -> String {
        let Piece { part, stored, lineage, .. } = piece;
        self.place_of_result(*part, stored.start, lineage.original(row), lineage.is_mapped)
    }
}

/// Whether an error of `expr` names a row by its number in `table`. That of a broken column has the
/// number in its file already.
pub(super) fn blames_own_row(error: &Error, table: &Table, expr: &Expr) -> bool {
    let is_broken = |name: &String| table.column(name).is_err_and(|own| own.row() == error.row());
    error.row().is_some() && !expr.columns().iter().any(is_broken)
}

/// Whether `name` is `column`, or a child of it.
pub(super) fn is_within(name: &str, column: &str) -> bool {
    name.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn true_rows(table: &Table, condition: &Expr) -> Result<Vec<i64>> {
    condition.true_rows(table, "filter")
}

/// `table` with more `columns`, each of which is made from its own, and not from the others.
pub(super) fn with_columns(
    table: &Table,
    columns: &[(String, Expr)],
    blame: &dyn Fn(Error, &Expr) -> Error,
) -> Result<Table> {
    columns.iter().try_fold(table.clone(), |wider, (name, expr)| {
        let made = expr.evaluate(table, name, &format!("with_columns: {name:?}"));
        wider.with_columns_of(&made.map_err(|error| blame(error, expr))?.select([name])?)
    })
}

/// What `map` makes of `piece`.
pub(super) fn mapped(piece: Table, map: &(dyn Fn(Table) -> Result<Table> + Sync)) -> Result<Table> {
    // Image paths from a URL are marked, so that they are never opened as local files. A function
    // that builds new structs drops the marks, so they are put back on its result.
    let is_remote = !piece.remote_structs().is_empty();
    // Its home says whether the files that its rows name may be local, and is put back too.
    let home = piece.home().cloned();
    let made = map(piece)?;
    let remote_home = made.home().filter(|own| own.local_path().is_none());
    let home = remote_home.or(home.as_ref()).or(made.home()).cloned();
    let made = made.with_home(home);
    Ok(if is_remote { made.with_remote_paths() } else { made })
}
