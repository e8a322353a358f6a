//! Takes the same rows from each column of a row group.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, SchemaRef};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;

use super::assemble::{assemble, null_bytes};
use super::footer::Footer;
use super::general::General;
use super::leaf::Leaf;
use super::pages::{Page, pages_of};
use crate::format::tables::guard::{foreign, guarded};
use crate::format::tables::parquet::nesting::{Number, numeric_leaves};
use crate::internal::{ErrorMethods, checkpoint};
use crate::{Error, Result, bail};

pub(super) struct Group {
    index: usize,
    rows_left: usize,
    schema: SchemaRef,
    /// For each column its leaves, or none if it is the general reader's.
    numeric: Vec<Vec<Leaf>>,
    general: General,
    nbytes: usize,
}

impl Group {
    /// Checks the page headers of `columns`, and decodes nothing.
    pub fn open(footer: &Footer, index: usize, columns: &[usize]) -> Result<Self> {
        let metadata = footer.metadata.row_group(index);
        let mut group = Self {
            index,
            rows_left: metadata.num_rows() as usize,
            schema: Arc::new(footer.schema.project(columns).map_err(foreign)?),
            numeric: Vec::new(),
            general: General::new(),
            nbytes: 0,
        };
        for &column in columns.iter().filter(|_| metadata.num_rows() > 0) {
            let (field, leaves) = (footer.schema.field(column), footer.leaves[column].clone());
            let chunks = &metadata.columns()[leaves.clone()];
            let pages = chunks.iter().map(|chunk| pages_of(&footer.data, chunk));
            let pages = pages.collect::<Result<Vec<_>>>().map_err(|e| place(e, index, field))?;
            let own = numeric_column(field, chunks, &pages).unwrap_or_else(|| {
                group.general.add(leaves.zip(pages), null_bytes(field.data_type()));
                Vec::new()
            });
            group.nbytes += own.iter().map(|leaf| leaf.nbytes).sum::<usize>();
            group.numeric.push(own);
        }
        group.nbytes += group.general.nbytes();
        Ok(group)
    }

    /// About the bytes that it decodes to.
    pub fn nbytes(&self) -> usize {
        self.nbytes.max(self.least_row_bytes().saturating_mul(self.rows_left))
    }

    fn least_row_bytes(&self) -> usize {
        let columns = self.schema.fields().iter().map(|field| null_bytes(field.data_type()));
        columns.fold(0, usize::saturating_add).max(1)
    }

    /// The next rows: at least one, and about `nbytes` of them at most.
    pub fn next(&mut self, footer: &Footer, nbytes: usize) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        let fields = self.schema.fields().clone();
        let most = (nbytes / self.least_row_bytes()).max(1);
        let rows = self.ready(footer, nbytes)?.min(most);
        if rows == 0 {
            return Ok(None);
        }
        self.rows_left -= rows;

        let others = self.general.take(rows);
        let mut others = others.iter().flat_map(RecordBatch::columns);
        let mut columns = Vec::new();
        for (field, leaves) in fields.iter().zip(&mut self.numeric) {
            if leaves.is_empty() {
                columns.extend(others.next().cloned());
                continue;
            }
            let leaves = leaves.iter_mut().map(|leaf| leaf.take(rows));
            let array = guarded(|| assemble(field, &leaves.collect::<Result<Vec<_>>>()?));
            columns.push(array.map_err(|failure| place(failure, self.index, field))?);
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(rows));
        guarded(|| RecordBatch::try_new_with_options(self.schema.clone(), columns, &rows)).map(Some)
    }

    /// How many rows every column has ready. Each gets its share of `nbytes` to decode more.
    fn ready(&mut self, footer: &Footer, nbytes: usize) -> Result<usize> {
        let (index, left) = (self.index, self.rows_left);
        let share =
            |own: usize| (nbytes as u128 * own as u128 / self.nbytes.max(1) as u128) as usize;
        let agreeing = |ready: usize| {
            if ready > left || (ready == 0 && left > 0) {
                let claim = footer.metadata.row_group(index).num_rows();
                bail!(Format, "its pages do not hold the {claim} rows that the footer claims");
            }
            Ok(ready)
        };
        let mut rows = left;
        for (field, leaves) in self.schema.fields().iter().zip(&mut self.numeric) {
            for leaf in leaves {
                let ready = leaf.ready(share(leaf.nbytes)).and_then(agreeing);
                rows = rows.min(ready.map_err(|failure| place(failure, index, field))?);
            }
        }
        if !self.general.is_empty() {
            let ready = self.general.ready(footer, index, nbytes).and_then(agreeing);
            rows = rows.min(ready.map_err(|e| e.within(format_args!("row group {index}")))?);
        }
        Ok(rows)
    }
}

/// The leaves of a column of numbers that is stored as its Arrow type implies, in known encodings.
fn numeric_column(
    field: &Field,
    chunks: &[ColumnChunkMetaData],
    pages: &[Vec<Page>],
) -> Option<Vec<Leaf>> {
    let leaves = numeric_leaves(field)?.into_iter().zip(chunks).zip(pages);
    let leaves = leaves.map(|(((number, nesting), chunk), pages)| {
        let stored = chunk.column_descr();
        let width = match stored.physical_type() {
            Type::BOOLEAN if number == Number::Bool => 1,
            Type::INT32 | Type::FLOAT => 4,
            Type::INT64 | Type::DOUBLE => 8,
            Type::FIXED_LEN_BYTE_ARRAY => stored.type_length() as usize,
            _ => return None,
        };
        let as_implied = width == number.stored_width()
            && stored.max_rep_level() == i16::from(nesting.max_repetition())
            && stored.max_def_level() == i16::from(nesting.max_definition);
        (as_implied && Leaf::can_decode(number, &nesting, pages))
            .then(|| Leaf::new(number, nesting, pages.clone()))
    });
    leaves.collect()
}

fn place(failure: Error, group: usize, field: &Field) -> Error {
    failure.within(format_args!("column {:?}, row group {group}", field.name()))
}
