//! A lazy table as one of a Loader's sources.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use stridewise_core::error::Result;
use stridewise_table::column::parts::position;
use stridewise_table::format::tables::Part;

use super::held::{Held, Ids, RowId};
use super::schema::Schema;
use super::source::count_copies;
use crate::order::PartSize;
use crate::source::{LazyTable, Scan};

/// So many of the rows that `indices` chose are read at a time, to see which have whole windows.
const TRIED_AT_ONCE: usize = 1024;

pub(super) struct Lazy {
    pub table: LazyTable,
    /// Of the columns that are used.
    pub scan: Arc<Scan>,
    /// The first sample of each of the extent's parts.
    pub starts: Vec<usize>,
    /// The row that each sample is, if `indices` chose them.
    pub selection: Option<Vec<RowId>>,
    /// For each file, whether its episodes are known to be whole. Empty if there is nothing to check.
    checked_files: Vec<AtomicBool>,
}

impl Lazy {
    /// `table` as source `number`, or only the `selection` of its rows.
    pub fn new(
        table: &LazyTable,
        number: usize,
        selection: Option<Arc<Vec<i64>>>,
        schema: &Schema,
    ) -> Result<(Self, Vec<PartSize>)> {
        let size = |(number, part): (usize, &Part)| PartSize {
            len: part.rows,
            piece: part.piece_rows,
            is_seekable: part.is_seekable,
            is_sequential: table.is_sequential(number),
        };
        let mut parts: Vec<_> = table.parts().iter().enumerate().map(size).collect();
        let has_episodes = !schema.collator.program().episode_checks().is_empty();
        let files = match parts.len().checked_sub(1) {
            Some(last) if has_episodes && !table.has_a_file_for_each_row() => {
                table.file_of(last) + 1
            }
            _ => 0,
        };
        let mut this = Self {
            table: table.clone(),
            scan: table.scan(Some(&schema.columns)).into(),
            starts: Vec::new(),
            selection: None,
            checked_files: (0..files).map(|_| AtomicBool::new(false)).collect(),
        };
        if let Some(rows) = selection {
            let mut ids = this.samples_among(&rows, number, schema)?;
            if schema.options.shuffle {
                // Their order does not matter, so they are read as they lie in the files.
                ids.sort_by_key(|id| id.row);
                parts.iter_mut().for_each(|part| part.len = 0);
                ids.iter().for_each(|id| parts[position(table.ends(), id.row).0].len += 1);
            } else {
                parts = vec![PartSize::whole(ids.len())];
            }
            this.selection = Some(ids);
        }
        let start =
            |next: &mut usize, part: &PartSize| Some(std::mem::replace(next, *next + part.len));
        this.starts = parts.iter().scan(0, start).collect();
        Ok((this, parts))
    }

    /// The listed `rows`, but for those that a window drops.
    fn samples_among(&self, rows: &[i64], source: usize, schema: &Schema) -> Result<Vec<RowId>> {
        let id = |(&row, copy)| RowId { row: row as usize, made: None, copy };
        let ids: Vec<_> = rows.iter().zip(count_copies(rows)?).map(id).collect();
        if !schema.collator.program().drops_edges() {
            return Ok(ids);
        }
        let mut kept = Vec::new();
        for ids in ids.chunks(TRIED_AT_ONCE) {
            let held = self.hold_listed(ids.to_vec(), source, schema)?;
            kept.extend((0..held.len()).map(|sample| held.id(sample)));
        }
        Ok(kept)
    }

    /// Reads rows by their numbers, and holds them in their stored order, among their neighbours.
    pub fn hold_listed(&self, ids: Vec<RowId>, source: usize, schema: &Schema) -> Result<Held> {
        self.check_episodes(ids.iter().map(|id| position(self.table.ends(), id.row).0), schema)?;
        let (back, ahead) = schema.collator.program().window_reach();
        let last = self.table.len()? - 1;
        let mut wanted: Vec<_> = ids.iter().map(|id| id.row).collect();
        wanted.sort_unstable();
        let mut stored: Vec<i64> = Vec::new();
        for row in wanted {
            let first =
                (row.saturating_sub(back) as i64).max(stored.last().map_or(0, |held| held + 1));
            stored.extend(first..=row.saturating_add(ahead).min(last) as i64);
        }
        let table = schema.conform(&self.table.select(&schema.columns)?.take(&stored)?)?;
        let place = |id: &RowId| stored.partition_point(|&row| row < id.row as i64) as i64;
        let places = Arc::new(ids.iter().map(place).collect());
        let held = schema.hold(table, source, Some(places), Ids::Listed(ids));
        let describe = |row: usize| self.table.place_of(stored[row] as usize, None);
        held.map_err(|error| error.rename_row(describe))
    }

    /// Refuses the files of `parts` if a value of a window's `within` comes back in one. A buffer has
    /// too little of a file to tell, so those columns are read through, once for each file.
    pub fn check_episodes(
        &self,
        parts: impl Iterator<Item = usize>,
        schema: &Schema,
    ) -> Result<()> {
        let table = &self.table;
        let is_due =
            |&file: &usize| self.checked_files.get(file).is_some_and(|is| !is.load(Relaxed));
        let files: HashSet<_> = parts.map(|part| table.file_of(part)).filter(is_due).collect();
        if files.is_empty() {
            return Ok(());
        }
        let mut checks = schema.collator.program().episode_checks();
        let columns: HashSet<_> =
            checks.iter().flat_map(|check| check.within().columns()).collect();
        let table = table.keeping_parts(|part| files.contains(&table.file_of(part)));
        let mut last_file = None;
        for piece in table.scan(Some(&Vec::from_iter(columns))).in_order() {
            let piece = piece?;
            let file = table.file_of(piece.part);
            if last_file.replace(file) != Some(file) {
                checks.iter_mut().for_each(|check| check.begin_file());
            }
            for check in checks.iter_mut().filter(|_| !piece.table.is_empty()) {
                check.add(&piece.table, &|row| table.place_in(&piece, row))?;
            }
        }
        files.into_iter().for_each(|file| self.checked_files[file].store(true, Relaxed));
        Ok(())
    }
}
