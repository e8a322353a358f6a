//! Writes a table, some rows at a time.

use std::sync::Arc;

use stridewise::{Compression, Dialect, Error, Result, Table, TableWriter, WriteOptions};
use stridewise_core::warnings::warn;
use stridewise_store::location::Location;
use stridewise_table::format::Format;
use stridewise_table::format::tables::Written;

use super::Convert;
use crate::input::{ArrayTable, Arrays, Input, Named, Tables, Tokens, blame};
use crate::terminal::Progress;
use crate::terminal::numbers::{counted, size};

/// Parquet that grows by more than this factor, and past this size, gets a warning.
const SURPRISING_GROWTH: usize = 2;
const NOTICEABLE_BYTES: usize = 64 << 10;

/// A table on its way out.
struct Output {
    writer: TableWriter,
    rows: usize,
    columns: Vec<String>,
}

impl Output {
    fn write(&mut self, table: Table) -> Result<()> {
        self.rows += table.len();
        self.columns = table.column_names().into_iter().map(String::from).collect();
        self.writer.write(&table)
    }
}

impl Convert {
    pub(super) fn write_table(&self, input: &Input, location: &Location) -> Result<String> {
        let is_parquet = WriteOptions::format_for(location.path()) == Some(Format::Parquet);
        let tokens = self.tokenizing.tokens(input)?;
        let options = self.write_options(input, is_parquet)?;
        let writer = TableWriter::create(location.given(), &options)?.quiet_if_dropped();
        let inputs = input.protected();
        writer.earlier_shards().iter().try_for_each(|shard| inputs.check(shard))?;
        self.replacing.check(writer.earlier_shards().first())?;
        let mut output = Output { writer, rows: 0, columns: Vec::new() };
        match input {
            Input::Arrays(arrays) => self.copy_arrays(arrays, &mut output)?,
            Input::Tables(tables) => self.copy_rows(tables, tokens.as_ref(), &mut output)?,
        }
        let Output { writer, rows, columns } = output;
        let Written { files, nbytes } = writer.finish_counting()?;
        let nbytes = nbytes as usize;
        if let Input::Tables(tables) = input
            && is_parquet
            && self.compression.is_none()
            && tables.format() == Some(Format::Parquet)
            && nbytes > NOTICEABLE_BYTES.max(SURPRISING_GROWTH * input.file_bytes())
        {
            let (before, after) = (size(input.file_bytes()), size(nbytes));
            warn(format!(
                "the table grew from {before} to {after}; --compression zstd or a narrower --cast \
                 would shrink it"
            ));
        }
        let shards = self.shard_size.map(|_| format!(" in {}", counted(files, "file")));
        let (rows, shards) = (counted(rows, "row"), shards.unwrap_or_default());
        Ok(format!("{rows} of {columns:?}, {}{shards}", size(nbytes)))
    }

    fn write_options(&self, input: &Input, is_parquet: bool) -> Result<WriteOptions> {
        let codec = match (&self.compression, input) {
            (None, Input::Tables(tables)) if is_parquet => tables.parquet_compression(),
            _ => self.codec().map(str::parse::<Compression>).transpose()?,
        };
        let options = WriteOptions::new().storage(self.access.storage()?).compression(codec);
        let options = self.shard_size.into_iter().fold(options, WriteOptions::shard_bytes);
        let is_table = matches!(input, Input::Tables(_));
        Ok(if is_table { options.keeping_types() } else { options }.dialect(self.dialect))
    }

    fn copy_rows(
        &self,
        tables: &Tables,
        tokens: Option<&Tokens>,
        output: &mut Output,
    ) -> Result<()> {
        let tokenised = |rows: Table, first: usize| match tokens {
            Some(tokens) => tokens.replace(&rows, first, tables),
            None => Ok(rows),
        };
        let schema = tokenised(tables.schema.clone(), 0)?;
        let names = schema.tensor_names();
        let dtype = |name: &&str| Some(schema.column(name).ok()?.dtype());
        let dtypes: Vec<_> = names.iter().map(dtype).collect();
        let casts = self.casts.plan(&names, &dtypes).map_err(|e| e.within(&tables.label))?;
        tables.for_each("converting", &tables.schema.column_names(), |rows| {
            let mut rows = tokenised(rows, output.rows)?;
            for (&name, &cast) in names.iter().zip(&casts) {
                // What the user asks to keep as it came is not looked into.
                if cast.is_some() || self.dialect != Some(Dialect::Keep) {
                    tables.tensors(&rows, name)?;
                }
                let Some(dtype) = cast else { continue };
                if let Some(why) = tables.irregular().get(name) {
                    let remedy = format!("only tensors are cast, and --keep {name:?} spares it");
                    return Err(Error::new(why.kind(), format!("{why}; {remedy}")));
                }
                rows = rows.cast_column(name, dtype).map_err(|e| blame(e, &tables.label))?;
            }
            output.write(rows)
        })
    }

    fn copy_arrays(&self, arrays: &Arc<Arrays>, output: &mut Output) -> Result<()> {
        let names: Vec<_> = arrays.entries().iter().map(|entry| entry.name.as_str()).collect();
        let stored = arrays.dtypes()?;
        let known: Vec<_> = stored.iter().copied().map(Some).collect();
        let casts = self.casts.plan(&names, &known).map_err(|e| e.within(&arrays.label))?;
        let dtypes: Vec<_> =
            casts.iter().zip(stored).map(|(cast, old)| cast.unwrap_or(old)).collect();
        let table = ArrayTable::new(arrays, dtypes, self.rows)?;
        let progress = Progress::of_rows("converting", table.rows);
        for part in table.scan() {
            let part = part?;
            progress.advance(part.len())?;
            output.write(part.with_metadata(arrays.metadata.clone()))?;
        }
        Ok(())
    }
}
