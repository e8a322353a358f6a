//! Takes the same rows from each column of a row group.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::DataType::{Binary, Dictionary, LargeBinary, LargeUtf8, Utf8};
use arrow_schema::{Field, FieldRef, Schema};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;
use stridewise_core::error::{Error, Result};
use stridewise_core::guard::guarded;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::nested_map;

use super::ParquetFile;
use super::assemble::{assemble, null_bytes};
use super::decoder::{KEY, PageDecoder, knows_page};
use super::general::{GeneralLeaves, GeneralReader, is_worth_a_dictionary};
use super::leaf::Leaf;
use super::pages::PageStream;
use super::pending::PendingPages;
use super::strings::keyed;
use crate::format::tables::file::{BatchReader, Request, batch_of};
use crate::format::tables::measure::{saturating_sum, share};
use crate::format::tables::parquet::nesting::{Nesting, Number, numeric_leaves};
use crate::format::tables::parquet::times::retimed;

pub(super) struct GroupReader {
    file: Arc<ParquetFile>,
    request: Request,
    rows_left: usize,
    /// Until the first bytes have come.
    pending: Option<PendingPages>,
    /// The columns of numbers or of keys, which our own code decodes.
    numeric: Vec<NumericColumn>,
    /// The other columns: first their pages, and then their reader.
    unstarted: GeneralLeaves,
    general: Option<GeneralReader>,
    /// About what all the rows of all the columns decode to.
    nbytes: usize,
}

struct NumericColumn {
    /// Its place among the request's columns.
    place: usize,
    field: FieldRef,
    leaves: Vec<Leaf>,
}

impl GroupReader {
    pub fn open(file: Arc<ParquetFile>, request: Request) -> Result<Self> {
        Ok(Self {
            pending: Some(PendingPages::start(&file, &request)?),
            rows_left: request.rows.len(),
            file,
            request,
            numeric: Vec::new(),
            unstarted: GeneralLeaves::default(),
            general: None,
            nbytes: 0,
        })
    }

    /// Gives the column at this `place` in the request to our decoder, or else to the general one.
    fn add_column(&mut self, place: usize, mut pages: Vec<PageStream>) -> Result<()> {
        let (schema, group) = (&self.file.schema, &self.file.groups[self.request.part]);
        let column = self.request.selection.columns[place];
        let (field, numbers) = (&schema.arrow.fields()[column], schema.leaves[column].clone());

        let chunks = &group.chunks[numbers.clone()];
        let is_keyed = self.request.keeps_dictionaries
            && matches!(field.data_type(), Utf8 | LargeUtf8 | Binary | LargeBinary)
            && is_worth_a_dictionary(&chunks[0], &mut pages[0], self.request.rows.len())?;
        let mut decoders = Vec::new();
        if is_keyed && chunks[0].has_plain_pages == Some(false) {
            let nesting = Nesting { floors: vec![0], max_definition: field.is_nullable().into() };
            let stored = schema.leaf(numbers.start);
            let can_decode = |header| knows_page(KEY, &nesting, &header);
            if pages[0].first_with_rows()?.is_some_and(can_decode)
                && stored.physical_type() == Type::BYTE_ARRAY
                && has_levels(&stored, &nesting)
            {
                decoders.push(PageDecoder::of_keys(field.data_type(), nesting));
            }
        }
        for (index, (number, nesting)) in numeric_leaves(field).into_iter().flatten().enumerate() {
            let can_decode = |header| Leaf::can_decode(number, &nesting, &chunks[index], &header);
            if pages[index].first_with_rows()?.is_some_and(can_decode)
                && is_as_implied(number, &nesting, &schema.leaf(numbers.start + index))
            {
                decoders.push(PageDecoder::new(number, nesting));
            }
        }
        if decoders.is_empty() || decoders.len() < chunks.len() {
            let decoded = saturating_sum(chunks.iter().map(|chunk| chunk.decoded_bytes));
            self.nbytes = self.nbytes.saturating_add(decoded);
            self.unstarted.null_bytes =
                self.unstarted.null_bytes.saturating_add(null_bytes(field.data_type()));
            self.unstarted.dictionaries.extend(is_keyed.then_some(column));
            self.unstarted.pages.extend(numbers.zip(pages));
            return Ok(());
        }
        let mut leaves = Vec::new();
        let first_wanted = self.request.rows.start;
        for ((decoder, chunk), stream) in decoders.into_iter().zip(chunks).zip(pages) {
            leaves.push(Leaf::new(decoder, chunk, group, stream, first_wanted)?);
        }
        self.nbytes = self.nbytes.saturating_add(saturating_sum(leaves.iter().map(Leaf::nbytes)));
        self.numeric.push(NumericColumn { place, field: field.clone(), leaves });
        Ok(())
    }

    /// How many rows, from 1 to `rows`, the columns of numbers have ready. Each leaf gets its
    /// share of `nbytes` to decode more.
    fn ready_numbers(&mut self, rows: usize, nbytes: usize) -> Result<usize> {
        let (group, all_bytes) = (self.request.part, self.nbytes);
        let mut least = rows;
        loop {
            let mut gathered = Vec::new();
            for NumericColumn { field, leaves, .. } in &mut self.numeric {
                for leaf in leaves {
                    let own_bytes = share(nbytes, leaf.nbytes(), all_bytes);
                    if leaf.is_short_of(least, own_bytes) {
                        let pages =
                            leaf.gather(rows, own_bytes).map_err(|e| blame(e, group, field))?;
                        gathered.push((&*field, leaf, pages));
                    }
                }
            }
            if gathered.is_empty() {
                break;
            }
            nested_map(gathered.into_iter(), |(field, leaf, pages)| {
                leaf.decode(pages).map_err(|failure| blame(failure, group, field))
            })?;
            // One round has tried for all the rows. Another is only for a leaf that still has none.
            least = 1;
        }
        let leaves = self.numeric.iter().flat_map(|column| &column.leaves);
        Ok(leaves.map(Leaf::ready).fold(rows, usize::min))
    }

    /// How many rows, from 1 to `rows`, the other columns have ready.
    fn ready_others(&mut self, rows: usize, nbytes: usize) -> Result<usize> {
        if !self.unstarted.pages.is_empty() {
            let Request { part, rows, read_ahead, .. } = &self.request;
            let most_rows = read_ahead.piece_rows().unwrap_or(usize::MAX);
            let (leaves, group) = (std::mem::take(&mut self.unstarted), &self.file.groups[*part]);
            self.general =
                Some(leaves.start(&self.file.schema, group, rows.clone(), most_rows, nbytes)?);
        }
        self.general.as_mut().map_or(Ok(rows), |general| Ok(general.ready()?.min(rows)))
    }
}

impl BatchReader for GroupReader {
    fn fetch_ahead(&mut self) {
        if let Some(PendingPages::Fetching(blocks)) = &mut self.pending {
            blocks.fetch_ahead();
        }
        self.numeric.iter_mut().flat_map(|column| &mut column.leaves).for_each(Leaf::fetch_ahead);
        self.general.iter().for_each(GeneralReader::fetch_ahead);
    }

    fn arrive(&mut self) -> Result<()> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        let (group, selection) = (self.request.part, self.request.selection.clone());
        let streams = pending.wait(&self.file, &self.request);
        let mut streams =
            streams.map_err(|e| e.within(format_args!("row group {group}")))?.into_iter();
        for (at, (&column, field)) in
            selection.columns.iter().zip(selection.schema.fields()).enumerate()
        {
            let own = streams.by_ref().take(self.file.schema.leaves[column].len()).collect();
            self.add_column(at, own).map_err(|failure| blame(failure, group, field))?;
        }
        Ok(())
    }

    fn next(&mut self, rows: usize, nbytes: usize) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        if self.rows_left == 0 {
            return Ok(None);
        }
        self.arrive()?;
        let (group, schema) = (self.request.part, self.request.selection.schema.clone());
        let least_row_bytes =
            saturating_sum(schema.fields().iter().map(|field| null_bytes(field.data_type())));
        let rows = rows.min(self.rows_left).min((nbytes / least_row_bytes.max(1)).max(1));
        let rows = self.ready_numbers(rows, nbytes)?;
        let rows = self
            .ready_others(rows, nbytes)
            .map_err(|e| e.within(format_args!("row group {group}")))?;
        self.rows_left -= rows;

        let numbers =
            nested_map(self.numeric.iter_mut(), |NumericColumn { place: at, field, leaves }| {
                let array = guarded(|| match leaves[0].strings() {
                    Some(strings) => keyed(field, leaves[0].take(rows)?, strings),
                    None => {
                        let taken = leaves.iter_mut().map(|leaf| leaf.take(rows));
                        assemble(field, &taken.collect::<Result<Vec<_>>>()?)
                    }
                });
                Ok((*at, array.map_err(|failure| blame(failure, group, field))?))
            })?;
        let others = self.general.as_mut().and_then(|general| general.take(rows));
        let mut others = others.iter().flat_map(RecordBatch::columns).cloned();
        // Both kinds are in the request's order, so the others fill the places between the numbers.
        let mut columns = Vec::new();
        for (at, array) in numbers {
            columns.extend(others.by_ref().take(at - columns.len()));
            columns.push(array);
        }
        columns.extend(others);
        let mut fields = schema.fields().to_vec();
        for (array, field) in columns.iter_mut().zip(&mut fields) {
            match (array.data_type(), field.data_type()) {
                (Dictionary(_, values), plain) if **values == *plain => {
                    *field =
                        Arc::new(Field::clone(field).with_data_type(array.data_type().clone()));
                }
                _ => *array = retimed(array, field.data_type())?,
            }
        }
        let schema = match fields[..] == schema.fields()[..] {
            true => schema,
            false => Arc::new(Schema::new(fields)),
        };
        batch_of(&schema, columns, rows).map(Some)
    }
}

/// Whether a leaf is stored with the width and the levels that its Arrow type implies.
fn is_as_implied(number: Number, nesting: &Nesting, stored: &ColumnDescriptor) -> bool {
    let width = match stored.physical_type() {
        Type::BOOLEAN if number == Number::Bool => 1,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE => 8,
        Type::FIXED_LEN_BYTE_ARRAY => stored.type_length() as usize,
        _ => return false,
    };
    width == number.stored_width() && has_levels(stored, nesting)
}

fn has_levels(stored: &ColumnDescriptor, nesting: &Nesting) -> bool {
    stored.max_rep_level() == i16::from(nesting.max_repetition())
        && stored.max_def_level() == i16::from(nesting.max_definition)
}

/// Names a column and its row group in an error.
fn blame(failure: Error, group: usize, field: &Field) -> Error {
    failure.within(format_args!("column {:?}, row group {group}", field.name()))
}
