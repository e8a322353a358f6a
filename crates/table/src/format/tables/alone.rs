//! One file of a table, described so that another machine can read it without the others.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_store::storage::Storage;

use super::listing::TableFormat;
use super::measure::share;
use super::scan::ScanSizes;
use super::shards::SavedShards;
use super::{Shards, TableScan};
use crate::table::Table;

const PIECES_IN_A_RANGE: usize = 8;

/// What [`Shards::lone_files`] tells of one file.
pub struct FileOutline {
    /// Its name, without secrets.
    pub name: String,
    /// JSON for [`LoneScan::new`].
    pub saved: String,
    /// The rows and the uncompressed bytes of each of its parts. If the rows are not counted, those are
    /// ranges of blocks that can be read alone.
    pub parts: Vec<(usize, u64)>,
}

impl Shards {
    /// The files in order, each on its own.
    pub fn lone_files(&self) -> Result<Vec<FileOutline>> {
        let mut outlines = Vec::new();
        let mut options = self.options().clone();
        if !self.is_counted() {
            // One file would show other types than all of them do.
            options.is_handed_on = options.is_learnt();
            options.schema = Some(self.files()[0].contents.schema().clone());
            options.format = Some(TableFormat::of_uncounted(self.files()[0].format).name().into());
        }
        for (number, info) in self.files().iter().enumerate() {
            let lone = SavedShards {
                files: vec![info.file.saved()],
                hive: self.hive().iter().map(|column| column.of_file(number)).collect(),
                columns: self.names().map(<[_]>::to_vec),
                options: options.clone(),
            };
            let saved = lone.to_json()?;
            outlines.push(FileOutline { name: info.file.to_string(), saved, parts: Vec::new() });
        }
        for (part, position) in self.parts().iter().zip(self.positions()) {
            let is_divided = !self.is_counted() && part.is_seekable;
            let step = if is_divided { PIECES_IN_A_RANGE * part.piece_rows } else { usize::MAX };
            let ranges =
                (0..part.rows.max(1)).step_by(step).map(|start| step.min(part.rows - start));
            let with_bytes = |rows| (rows, share(part.bytes as usize, rows, part.rows) as u64);
            outlines[position.file].parts.extend(ranges.map(with_bytes));
        }
        Ok(outlines)
    }
}

/// Some rows of one file, a few at a time, in the types of the whole table.
pub struct LoneScan {
    scan: TableScan,
    schema: Table,
}

impl LoneScan {
    /// Opens the file that `FileOutline::saved` names, for some `rows` or blocks. It fails if that has
    /// changed.
    pub fn new(saved: &str, rows: Range<usize>, schema: Table, storage: &Storage) -> Result<Self> {
        let (mut listing, columns) = SavedShards::restore(saved, storage)?;
        // Each machine may have a copy of its own, whose time tells nothing.
        for file in listing.files.iter_mut().filter(|file| file.is_local()) {
            let copy = file.location().open().map_err(|failure| failure.within(&file))?;
            if copy.size() == file.size() {
                *file = copy;
            }
        }
        let shards = Shards::new(listing, columns.as_deref())?;
        if !shards.is_counted() {
            let scan = TableScan::new(shards, 0..usize::MAX, None, ScanSizes::default())?;
            return Ok(Self { scan: scan.within_blocks(rows), schema });
        }
        let names: Vec<_> = schema.column_names().into_iter().map(String::from).collect();
        Ok(Self { scan: shards.scan(rows, &names)?, schema })
    }
}

impl Iterator for LoneScan {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        Some(self.scan.next()?.and_then(|table| table.widened_to(&self.schema)))
    }
}
