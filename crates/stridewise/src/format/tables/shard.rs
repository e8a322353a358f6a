//! One file of a table, whatever its format.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::file::TableFile;
use super::guard::guarded;
use super::ipc::IpcFile;
use super::measure::batch_bytes;
use crate::format::{Format, sniff};
use crate::internal::ErrorMethods;
use crate::store::map;
use crate::{Error, Result, Table, bail};

/// An open file and the columns wanted of it. Its errors name it.
pub(super) struct Shard {
    path: PathBuf,
    pub format: Format,
    pub rows: usize,
    stored_bytes: usize,
    file: Box<dyn TableFile>,
    names: Option<Vec<String>>,
    columns: Vec<usize>,
    schema: SchemaRef,
    scanned: usize,
}

impl Shard {
    pub fn open(path: &Path, names: Option<&[String]>) -> Result<Self> {
        let open = || -> Result<Self> {
            let bytes = map(path)?;
            let (format, stored_bytes) = (sniff(bytes.as_slice())?, bytes.len());
            let file: Box<dyn TableFile> = match format {
                Format::ArrowFile | Format::ArrowStream => {
                    Box::new(IpcFile::open(bytes, format).map_err(Error::into_format)?)
                }
                #[cfg(feature = "parquet")]
                Format::Parquet => {
                    Box::new(super::parquet::ParquetFile::open(bytes).map_err(Error::into_format)?)
                }
                #[cfg(not(feature = "parquet"))]
                Format::Parquet => bail!(Format, "this build lacks the \"parquet\" feature"),
                Format::SafetensorsIndex => bail!(Format, "this is JSON, not Arrow or Parquet"),
                _ => bail!(Format, "this {format} file holds named tensors, not a table: load it"),
            };
            let (rows, columns) = (file.rows(), columns_named(file.schema(), names)?);
            // Not every type that a schema can state is one that an array can have.
            let types = guarded(|| file.schema().project(&columns).map(Arc::new))?;
            let no_rows = guarded(|| Result::<_>::Ok(RecordBatch::new_empty(types)));
            let schema =
                no_rows.map_err(|failure| failure.within("schema").into_format())?.schema();
            let (path, names) = (path.to_owned(), names.map(<[_]>::to_vec));
            Ok(Self { path, format, rows, stored_bytes, file, names, columns, schema, scanned: 0 })
        };
        open().map_err(|failure| failure.within(path.display()))
    }

    /// The file's bytes for each row, which are fewer than a row takes if it is compressed.
    pub fn stored_row_bytes(&self) -> usize {
        self.stored_bytes / self.rows.max(1)
    }

    pub fn read(mut self) -> Result<Table> {
        let batches = self.file.read(&self.columns).map_err(|failure| self.blame(failure))?;
        self.table(batches)
    }

    /// The next rows, about `nbytes` of them at most.
    pub fn next(&mut self, nbytes: usize) -> Result<Option<Table>> {
        let (mut batches, mut held, mut rows) = (Vec::new(), 0, 0);
        while held <= nbytes / 2 {
            let batch = self.file.next(&self.columns, nbytes - held).map_err(|e| self.blame(e))?;
            let Some(batch) = batch else { break };
            held += batch_bytes(&batch, batch.num_rows());
            rows += batch.num_rows();
            batches.push(batch);
        }
        let table = (rows > 0).then(|| self.table(batches)).transpose();
        self.scanned += rows;
        table
    }

    /// The table of these batches, which begin at the first row not yet scanned.
    pub fn table(&self, batches: Vec<RecordBatch>) -> Result<Table> {
        let origin = match self.scanned {
            0 => self.path.display().to_string(),
            first => format!("{}, counting from row {first}", self.path.display()),
        };
        let table = Table::from_batches(self.schema.clone(), batches, Some(&origin))?;
        match &self.names {
            Some(names) => table.select(names).map_err(|e| e.within(self.path.display())),
            None => Ok(table),
        }
    }

    fn blame(&self, failure: Error) -> Error {
        failure.into_format().within(self.path.display())
    }
}

/// The ascending indices of the columns that are, or as structs contain, those named.
fn columns_named(schema: &Schema, names: Option<&[String]>) -> Result<Vec<usize>> {
    let known: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let mut places = HashMap::new();
    for (index, &name) in known.iter().enumerate() {
        places.entry(name).and_modify(|place| *place = None).or_insert(Some(index));
    }
    let mut columns = Vec::new();
    for name in names.map_or(known.clone(), |names| names.iter().map(String::as_str).collect()) {
        let parents = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
        match [name].into_iter().chain(parents).find_map(|wanted| places.get(wanted)) {
            Some(&Some(index)) => columns.push(index),
            Some(None) => bail!(Format, "two columns are named {name:?}"),
            None => bail!(Key, "no column {name:?} among {known:?}"),
        }
    }
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}
