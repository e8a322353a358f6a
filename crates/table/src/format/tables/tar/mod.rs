//! WebDataset: tar archives whose neighbouring members make one row for each key.
//!
//! `members` finds an archive's files, `samples` groups them, `learning` works out the columns from
//! the first samples, and `columns` decodes them.
//!
//! Tar has no index, and a member's data may look just like headers: it may be an archive itself.
//! So nothing here searches for a header. An archive is entered in the middle only by following its
//! headers from the start, or from a sample that such a walk has reached before.

mod columns;
mod cutter;
mod learning;
mod members;
mod samples;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;
use stridewise_core::error::Result;
use stridewise_store::location::Location;

use super::blocks::{BlockFile, Cutter, RowFormat, Wanted};
use super::format_options::FormatOptions;
use cutter::SampleCutter;

/// The column of the keys.
const KEY: &str = "__key__";

/// The format of a table that has these files among its own.
pub(super) fn learn(
    files: &[Arc<BlockFile>],
    options: &FormatOptions,
) -> Result<Arc<dyn RowFormat>> {
    let schema = match &options.schema {
        Some(schema) => schema.clone(),
        None => learning::schema_of(files, options.learns_from_all)?,
    };
    let is_learnt = options.is_learnt();
    for field in schema.fields() {
        columns::ColumnDecoder::new(field, is_learnt)?;
    }
    let numbers = schema.fields().iter().map(|field| field.name().clone()).zip(0..).collect();
    Ok(Arc::new(WebDataset { schema, numbers, is_learnt, landmarks: Mutex::default() }))
}

struct WebDataset {
    schema: SchemaRef,
    /// The place of each column in the schema.
    numbers: HashMap<String, usize>,
    is_learnt: bool,
    /// Where some samples begin, ascending, in each plain file that has been entered in the middle.
    /// Nobody waits for the lock, which a forked child may find held for ever.
    landmarks: Mutex<HashMap<Location, Vec<usize>>>,
}

impl RowFormat for WebDataset {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// In a bucket, following the headers costs as much as reading everything.
    fn is_walked_cheaply(&self) -> bool {
        false
    }

    fn cutter(self: Arc<Self>, file: Arc<BlockFile>, wanted: Wanted) -> Result<Box<dyn Cutter>> {
        Ok(Box::new(SampleCutter::new(self, file, wanted)))
    }
}

impl WebDataset {
    /// The last place up to `offset` at which a sample of `file` is known to begin.
    fn landmark_before(&self, file: &Location, offset: usize) -> Option<usize> {
        let landmarks = self.landmarks.try_lock().ok()?;
        let known = landmarks.get(file)?;
        known[..known.partition_point(|&start| start <= offset)].last().copied()
    }

    /// Notes that samples of `file` begin at the ascending `starts`.
    fn add_landmarks(&self, file: &Location, starts: Vec<usize>) {
        if let Ok(mut landmarks) = self.landmarks.try_lock() {
            let known = landmarks.entry(file.clone()).or_default();
            let last = known.last().copied();
            known.extend(starts.into_iter().filter(|&start| Some(start) > last));
        }
    }
}
