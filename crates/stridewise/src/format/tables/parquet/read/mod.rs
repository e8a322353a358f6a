//! Reads a Parquet file a row group at a time.

mod assemble;
mod delta;
mod footer;
mod general;
mod group;
mod leaf;
mod outline;
mod pages;
mod values;

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use self::footer::Footer;
use self::group::Group;
use crate::format::tables::file::TableFile;
use crate::format::tables::guard::require_memory_to_load;
use crate::format::tables::parallel::nested_map;
use crate::{Buffer, Result};

/// How much a whole read decodes at a time, which keeps lists within 32-bit offsets.
const READ_BYTES: usize = 1 << 30;

pub(in crate::format::tables) struct ParquetFile {
    footer: Footer,
    unread: Range<usize>,
    group: Option<Group>,
}

impl ParquetFile {
    pub fn open(bytes: Buffer) -> Result<Self> {
        let footer = Footer::read(bytes)?;
        Ok(Self { unread: 0..footer.metadata.num_row_groups(), footer, group: None })
    }
}

impl TableFile for ParquetFile {
    fn schema(&self) -> &SchemaRef {
        &self.footer.schema
    }

    fn rows(&self) -> usize {
        self.footer.rows
    }

    fn read(&mut self, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let groups = nested_map(self.unread.clone(), |i| Group::open(&self.footer, i, columns))?;
        let nbytes = groups.iter().map(Group::nbytes).fold(0, usize::saturating_add);
        if let Err(too_large) = require_memory_to_load(nbytes) {
            // If a damaged size is the cause, the first row is likely to show it.
            self.next(columns, 1)?;
            return Err(too_large);
        }
        let batches = nested_map(groups.into_iter(), |mut group| {
            let batches = std::iter::from_fn(|| group.next(&self.footer, READ_BYTES).transpose());
            batches.collect::<Result<Vec<_>>>()
        })?;
        Ok(batches.concat())
    }

    fn next(&mut self, columns: &[usize], nbytes: usize) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(group) = &mut self.group
                && let Some(batch) = group.next(&self.footer, nbytes)?
            {
                return Ok(Some(batch));
            }
            let Some(index) = self.unread.next() else { return Ok(None) };
            self.group = Some(Group::open(&self.footer, index, columns)?);
        }
    }
}
