//! Compares two tables, row by row.

use std::collections::HashSet;

use stridewise::{Column, Result, Table, Tensor};

use super::Diff;
use super::values::{Difference, Position};
use crate::input::{Cursor, Tables};
use crate::terminal::numbers::{counted, grouped};
use crate::terminal::{Progress, preview};

impl Diff {
    pub(super) fn of_tables(&self, a: &Tables, b: &Tables) -> Result<Vec<Difference>> {
        let [in_a, in_b] = [a, b].map(|tables| tables.schema.column_names());
        let names_of_b: HashSet<_> = in_b.iter().collect();
        let shared: Vec<_> =
            in_a.iter().copied().filter(|name| names_of_b.contains(name)).collect();
        let mut all: Vec<_> = shared.iter().map(|name| Difference::new(name)).collect();
        let tensors = [a, b].map(|tables| HashSet::<_>::from_iter(tables.schema.tensor_names()));
        let mut sides = [Cursor::new(a, &shared)?, Cursor::new(b, &shared)?];
        let total = if shared.is_empty() { 0 } else { a.rows.min(b.rows) };
        let (progress, mut row) = (Progress::of_rows("comparing", total), 0);
        while row < total {
            let count = sides[0].peek()?.len().min(sides[1].peek()?.len());
            let parts = [sides[0].take(count)?, sides[1].take(count)?];
            for (name, difference) in shared.iter().zip(&mut all) {
                match tensors.each_ref().map(|names| names.contains(name)) {
                    [true, true] => {
                        match [a.tensors(&parts[0], name)?, b.tensors(&parts[1], name)?] {
                            [Some(a), Some(b)] => self.compare_rows(difference, [a, b], row)?,
                            _ => compare_exactly(difference, &parts, row)?,
                        }
                    }
                    [false, false] => compare_exactly(difference, &parts, row)?,
                    _ => {}
                }
            }
            row += count;
            progress.advance(count)?;
        }
        for (name, difference) in shared.iter().zip(&mut all) {
            if a.rows != b.rows {
                difference.reasons.push(format!(
                    "{} against {}",
                    counted(a.rows, "row"),
                    grouped(b.rows)
                ));
            }
            let dtype = |side: usize| {
                tensors[side].contains(name).then(|| [a, b][side].schema.column(name)).transpose()
            };
            match [dtype(0)?, dtype(1)?].map(|column| column.map(|column| column.dtype())) {
                [Some(a), Some(b)] if a != b && !self.may_differ_in_dtype() => {
                    difference.reasons.push(format!("dtype {a} against {b}"));
                }
                [Some(_), None] | [None, Some(_)] => {
                    difference.reasons.push("only one holds tensors".into())
                }
                _ => {}
            }
        }
        let shared: HashSet<_> = shared.into_iter().collect();
        for (names, is_in_b) in [(&in_a, false), (&in_b, true)] {
            all.extend(
                names
                    .iter()
                    .filter(|name| !shared.contains(*name))
                    .map(|name| self.only_in(name, is_in_b)),
            );
        }
        Ok(all)
    }

    fn compare_rows(
        &self,
        difference: &mut Difference,
        [a, b]: [Column; 2],
        first: usize,
    ) -> Result<()> {
        for at in 0..a.len() {
            match [a.get(at)?, b.get(at)?] {
                [None, None] => {}
                [Some(a), Some(b)] if a.shape() == b.shape() => {
                    let place = Position { row: Some(first + at), shape: a.shape(), before: 0 };
                    difference.compare([&a, &b], place, self.tolerance())?;
                }
                rows => difference.add_row(first + at, || {
                    let shape = |row: Option<Tensor>| {
                        row.map_or("null".into(), |t| format!("shape {:?}", t.shape()))
                    };
                    rows.map(shape).join(" against ")
                }),
            }
        }
        Ok(())
    }
}

/// Compares rows that hold no tensors. They begin at row `first`.
fn compare_exactly(difference: &mut Difference, parts: &[Table; 2], first: usize) -> Result<()> {
    let name = difference.name.clone();
    for at in parts[0].differing_rows(&parts[1], &name)? {
        difference.add_row(first + at, || contents(parts, &name, at));
    }
    Ok(())
}

/// What two rows that hold no tensors hold instead.
fn contents(parts: &[Table; 2], name: &str, row: usize) -> String {
    let text = |part: &Table| {
        let start = part.cells(name).and_then(|cells| preview::start(&cells.value(row)?));
        start.unwrap_or_else(|_| part.stored_type(name).ok().flatten().unwrap_or_default())
    };
    parts.each_ref().map(text).join(" against ")
}
