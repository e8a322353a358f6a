//! Writes a table, some rows at a time.

use stridewise::internal::{
    ErrorMethods, Format, Location, TableMethods, TableWriterMethods, WriteOptionsMethods, Written,
    warn,
};
use stridewise::{Compression, Dialect, Error, Result, Table, TableWriter, WriteOptions};

use super::Convert;
use crate::input::{Arranged, Arrays, Input, Named, Tables, blame};
use crate::output::Protected;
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
        let options = self.write_options(input, is_parquet)?;
        let create = || -> Result<_> {
            let writer = TableWriter::create(location.given(), &options)?;
            Ok(Output { writer, rows: 0, columns: Vec::new() })
        };
        if self.shard_size.is_some() {
            check_earlier_shards(location, &input.protected())?;
        }
        let mut output = create()?;
        match input {
            Input::Arrays(arrays) => self.copy_arrays(arrays, &mut output)?,
            Input::Tables(tables) => {
                while !self.copy_rows(tables, &mut output)? {
                    output = create()?;
                }
            }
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
        Ok(options.dialect(self.dialect.unwrap_or_default()))
    }

    /// Gives whether the output is sound. It is not if some rows of a column were cast before a
    /// later one showed that it holds no tensors. By then every such column is known, so a second
    /// attempt leaves them alone from the start.
    fn copy_rows(&self, tables: &Tables, output: &mut Output) -> Result<bool> {
        let names = tables.model.tensor_names();
        let dtype = |name: &&str| Some(tables.model.column(name).ok()?.dtype());
        let dtypes: Vec<_> = names.iter().map(dtype).collect();
        let casts = self.casts.plan(&names, &dtypes).map_err(|e| e.within(&tables.label))?;
        let (mut cast_at_first, mut is_sound) = (None, true);
        tables.for_each("converting", &tables.model.column_names(), |mut rows| {
            let mut cast_now = 0;
            for (&name, &cast) in names.iter().zip(&casts) {
                // What is kept as it came is not looked into.
                let is_copied = cast.is_none() && self.dialect == Some(Dialect::Keep);
                if !is_copied
                    && tables.tensors(&rows, name)?.is_some()
                    && let Some(dtype) = cast
                {
                    rows = rows.cast_column(name, dtype).map_err(|e| blame(e, &tables.label))?;
                    cast_now += 1;
                }
            }
            is_sound &= *cast_at_first.get_or_insert(cast_now) == cast_now;
            if is_sound { output.write(rows) } else { Ok(()) }
        })?;
        for (&name, cast) in names.iter().zip(&casts) {
            match (tables.irregularity(name), cast) {
                (Some(why), Some(_)) if self.casts.names(name) => {
                    return Err(Error::new(why.kind(), format!("{why}; only tensors are cast")));
                }
                (Some(why), Some(_)) => warn(format!("carried along, and not cast: {why}")),
                _ => {}
            }
        }
        Ok(is_sound)
    }

    fn copy_arrays(&self, arrays: &Arrays, output: &mut Output) -> Result<()> {
        let names: Vec<_> = arrays.entries().iter().map(|entry| entry.name.as_str()).collect();
        let stored = Arranged::dtypes_of(arrays)?;
        let known: Vec<_> = stored.iter().copied().map(Some).collect();
        let casts = self.casts.plan(&names, &known).map_err(|e| e.within(&arrays.label))?;
        let dtypes: Vec<_> =
            casts.iter().zip(stored).map(|(cast, old)| cast.unwrap_or(old)).collect();
        let arranged = Arranged::new(arrays, &dtypes, self.rows)?;
        let progress = Progress::of_rows("converting", arranged.rows);
        arranged.for_each_part(|part| {
            progress.advance(part.len())?;
            output.write(part.with_metadata(arrays.metadata.clone()))
        })
    }
}

/// Shards replace or remove the files that their `pattern` names, so none may be an input.
fn check_earlier_shards(pattern: &Location, inputs: &Protected) -> Result<()> {
    let name = pattern.path().file_name().unwrap_or_default().to_string_lossy();
    let before = name.split('{').next().unwrap_or_default();
    let after = name.rsplit('}').next().unwrap_or_default();
    let folder = pattern.parent();
    if !folder.exists().map_err(|error| error.within(&folder))? {
        return Ok(());
    }
    for listed in folder.children().map_err(|error| error.within(&folder))? {
        let name = listed.relative.to_string_lossy();
        let number = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        if number.is_some_and(|digits| digits.parse::<u64>().is_ok()) {
            inputs.check(listed.file.location())?;
        }
    }
    Ok(())
}
