//! Files of images, seen as a table's rows.

use std::ops::Range;

use stridewise::internal::{Listed, TableMethods, open_listed, warn};
use stridewise::{LazyTable, Result, Table};

use super::Scan;

/// The library calls the column `bytes`, which would be an odd name for a batch of pixels.
const IMAGE_COLUMN: &str = "image";
const BYTES_COLUMN: &str = "bytes";
/// Two folders of these names are hardly classes, though one may be.
const SPLITS: [&str; 5] = ["train", "val", "valid", "validation", "test"];
/// How many files are read at a time.
const STEP_ROWS: usize = 64;

#[derive(Clone)]
pub(super) struct PictureFiles(LazyTable);

impl PictureFiles {
    pub fn open(files: Vec<Listed>) -> Result<Self> {
        let table = open_listed(files)?;
        let classes = table.classes().unwrap_or_default();
        let is_split = |class: &&String| SPLITS.contains(&class.as_str());
        if classes.iter().filter(is_split).count() > 1 {
            warn(format!(
                "the folders {classes:?} are read as the classes of one table; if they are splits, \
                 pick one with --split"
            ));
        }
        Ok(Self(table))
    }

    /// The columns, without rows.
    pub fn model(&self) -> Result<Table> {
        let names = self.0.column_names()?;
        let rename = |name: &str| if name == BYTES_COLUMN { IMAGE_COLUMN } else { name }.to_owned();
        self.read(0..0, &names.iter().map(|name| rename(name)).collect::<Vec<_>>())
    }

    pub fn scan(&self, rows: Range<usize>, columns: Vec<String>) -> Result<Scan> {
        let (files, end) = (self.clone(), rows.end);
        let read = move |start: usize| files.read(start..end.min(start + STEP_ROWS), &columns);
        let starts = rows.start..end.max(rows.start + 1);
        Ok(Box::new(starts.step_by(STEP_ROWS).map(read)))
    }

    fn read(&self, rows: Range<usize>, columns: &[String]) -> Result<Table> {
        let stored =
            columns.iter().map(|name| if name == IMAGE_COLUMN { BYTES_COLUMN } else { name });
        let mut table = self.0.select(stored)?.slice(rows)?;
        if columns.iter().any(|name| name == IMAGE_COLUMN) {
            let files = table.bytes(BYTES_COLUMN, None)?;
            table = table.with_bytes(IMAGE_COLUMN, files)?;
        }
        table.select(columns)
    }
}
