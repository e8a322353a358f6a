//! The files of one table, opened as far as their footers.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_store::file::{SavedFile, StoredFile};
use stridewise_store::storage::Storage;
use twox_hash::XxHash3_128;

use super::Compression;
use super::file::{Part, TableFile};
use super::format_options::{FormatOptions, Quoting};
use super::listing::{HiveColumn, HiveValues, Listing};
use super::opening::{OpenFile, open_files};
use super::part::{Demand, PartReader};
use super::projection::Projection;
use super::scan::{ScanSizes, TableScan};
use crate::format::Format;
use crate::table::Table;

/// A table's files as a list of parts, any of which can be read alone. Clones share it.
#[derive(Clone)]
pub struct Shards(Arc<Catalogue>);

#[derive(Default)]
struct Catalogue {
    files: Vec<ShardInfo>,
    hive: Vec<HiveColumn>,
    /// The chosen columns, if not all.
    names: Option<Vec<String>>,
    schema: Table,
    /// Whether the files differ in their types.
    is_mixed: bool,
    is_restored: bool,
    options: FormatOptions,
    /// The first file that names the classes of a column, and its columns.
    labelled: Option<(usize, Table)>,
    parts: Vec<Part>,
    positions: Vec<PartPosition>,
    rows: usize,
}

/// Where a part lies.
#[derive(Clone, Copy)]
pub(super) struct PartPosition {
    pub file: usize,
    pub part_in_file: usize,
    pub row_in_file: usize,
    pub row_in_table: usize,
}

/// What a file's metadata says.
pub struct ShardInfo {
    /// The file.
    pub file: StoredFile,
    /// What its contents show it to be.
    pub format: Format,
    /// The rows that it claims, or its blocks if it does not count them.
    pub rows: usize,
    /// The codec of most of it, or the nearest one that can be written.
    pub compression: Option<Compression>,
    pub(super) contents: Arc<dyn TableFile>,
}

/// The columns of neighbouring files that have the same fields.
struct SharedSchema {
    table: Table,
    has_rows: bool,
    parts: Range<usize>,
}

/// What a pickle holds.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedShards {
    pub files: Vec<SavedFile>,
    pub hive: Vec<HiveColumn>,
    pub columns: Option<Vec<String>>,
    #[serde(default)]
    pub options: FormatOptions,
}

impl SavedShards {
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| {
            error!(Value, "cannot save the list of files: {cause}").caused_by(cause)
        })
    }

    /// The files that `json` lists, and the columns that were chosen.
    pub fn restore(json: &str, storage: &Storage) -> Result<(Listing, Option<Vec<String>>)> {
        let Self { files, hive, columns, options } =
            serde_json::from_str(json).map_err(|cause| {
                error!(Value, "not a saved list of files: {cause}").caused_by(cause)
            })?;
        let has_a_value_for_each = |column: &HiveColumn| match &column.values {
            HiveValues::Integers(values) => values.len() == files.len(),
            HiveValues::Texts(values) => values.len() == files.len(),
        };
        if files.is_empty() || !hive.iter().all(has_a_value_for_each) {
            bail!(Value, "not a saved list of files: some of them are missing");
        }
        let files = files.iter().map(|file| storage.restore(file)).collect::<Result<_>>()?;
        Ok((Listing { files, hive, is_restored: true, options }, columns))
    }
}

impl Shards {
    /// Opens all the files, for the columns `names` or else for all.
    pub(super) fn new(listing: Listing, names: Option<&[String]>) -> Result<Self> {
        let (shards, fault) = Self::up_to_a_fault(listing, names)?;
        fault.map_or(Ok(shards), Err)
    }

    /// The files before the first that is broken or has other columns, with its error. It fails if
    /// there are none.
    pub(super) fn up_to_a_fault(
        listing: Listing,
        names: Option<&[String]>,
    ) -> Result<(Self, Option<Error>)> {
        let (opened, fault) = open_files(&listing.files, &listing.options)?;
        Self::of_opened(listing, opened, fault, names)
    }

    /// The rest of [`Shards::up_to_a_fault`], once the files are `opened` as far as a `fault`.
    pub(super) fn of_opened(
        Listing { files, hive, is_restored, options }: Listing,
        opened: Vec<OpenFile>,
        mut fault: Option<Error>,
        names: Option<&[String]>,
    ) -> Result<(Self, Option<Error>)> {
        let mut catalogue = Catalogue {
            hive,
            is_restored,
            options,
            names: names.map(<[_]>::to_vec),
            ..Catalogue::default()
        };
        let mut schemas = Vec::new();
        for (file, opened) in files.into_iter().zip(opened) {
            if let Err(failure) = catalogue.add(file, opened, &mut schemas) {
                fault = Some(failure);
                break;
            }
        }
        let is_fatal = |fault: &mut Error| {
            catalogue.files.is_empty() || fault.kind() == ErrorKind::Interrupted
        };
        if let Some(fault) = fault.take_if(is_fatal) {
            return Err(fault);
        }
        // A writer that had no rows could only guess at the types.
        let telling = schemas.iter().filter(|schema| schema.has_rows || catalogue.rows == 0);
        let (tables, parts): (Vec<_>, Vec<_>) =
            telling.map(|schema| (schema.table.clone(), schema.parts.clone())).unzip();
        catalogue.schema = Table::common_schema(&tables)?;
        let mut shards = Self(Arc::new(catalogue));
        if schemas.len() > 1 {
            let schema = Table::common_schema(&shards.reconcile_numbers(&tables, &parts)?)?;
            let catalogue = Arc::get_mut(&mut shards.0).expect("nothing has cloned it");
            catalogue.schema = schema;
            catalogue.is_mixed = true;
        }
        Ok((shards, fault))
    }

    /// The columns in their widest types, and the first file's metadata, without any row.
    pub fn schema(&self) -> &Table {
        &self.0.schema
    }

    /// The files, in order: one at least.
    pub fn files(&self) -> &[ShardInfo] {
        &self.0.files
    }

    /// Whether the files say how many rows they have. If not, each is one part, and what is called a
    /// row of that is a block of its stored bytes, which [`open_blocks`](Self::open_blocks) reads.
    pub fn is_counted(&self) -> bool {
        self.0.files.first().is_none_or(|shard| shard.format.is_counted())
    }

    /// The rows of all the files.
    pub fn rows(&self) -> usize {
        self.0.rows
    }

    /// The parts of all the files in order, the empty ones too.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    /// Starts fetching these `columns` of some `rows` of a part, and does not wait.
    pub fn open(
        &self,
        part: usize,
        rows: Range<usize>,
        columns: &[String],
        demand: Demand,
    ) -> Result<PartReader> {
        let Some(own) = self.parts().get(part).filter(|own| rows.end <= own.rows) else {
            bail!(Index, "the table has no rows {rows:?} in a part {part}");
        };
        let position = self.0.positions[part];
        let schema = self.schema().select(columns)?;
        let projection = self.projection(position.file, Some(columns), Some(&schema))?;
        PartReader::new(projection, position, own.rows, rows, demand)
    }

    /// These `columns` of some `rows` of the table, a few at a time. Little else is fetched, unless
    /// the rows are not counted: then those before are parsed too, and the range may reach past the end.
    pub fn scan(&self, rows: Range<usize>, columns: &[String]) -> Result<TableScan> {
        TableScan::new(self.clone(), rows, Some(columns), ScanSizes::default())
    }

    /// Tells this table from others, wherever its files are and whatever they are called.
    pub fn fingerprint(&self) -> String {
        let hive: Vec<_> = self.0.hive.iter().filter(|column| !column.is_implied).collect();
        let mut bytes = serde_json::to_vec(&hive).unwrap_or_default();
        // Each makes other rows of the same bytes.
        bytes.extend(self.0.options.separator.map(|separator| separator as u8));
        bytes.extend(self.0.options.names.as_ref().map(|_| 0));
        if self.0.options.quoting != Quoting::Usual {
            bytes.extend(serde_json::to_vec(&self.0.options.quoting).unwrap_or_default());
        }
        for ShardInfo { file, contents, .. } in self.files() {
            bytes.extend((file.size() as u64).to_le_bytes());
            bytes.extend(contents.digest().to_le_bytes());
        }
        format!("{:032x}", XxHash3_128::oneshot(&bytes))
    }

    /// The files' names, sizes and versions, as JSON for [`restore`](Self::restore).
    pub fn saved(&self) -> Result<String> {
        let saved = SavedShards {
            files: self.files().iter().map(|info| info.file.saved()).collect(),
            hive: self.0.hive.clone(),
            columns: self.0.names.clone(),
            options: self.0.options.clone(),
        };
        saved.to_json()
    }

    /// Opens the same files again. It fails if one has changed.
    pub fn restore(saved: &str, storage: &Storage) -> Result<Self> {
        let (listing, columns) = SavedShards::restore(saved, storage)?;
        Self::new(listing, columns.as_deref())
    }

    /// Where each of [`parts`](Self::parts) lies.
    pub(super) fn positions(&self) -> &[PartPosition] {
        &self.0.positions
    }

    /// The columns that come from the names of folders.
    pub(super) fn hive(&self) -> &[HiveColumn] {
        &self.0.hive
    }

    /// What the user has said about the files' contents.
    pub(super) fn options(&self) -> &FormatOptions {
        &self.0.options
    }

    /// The columns that were chosen at opening, if not all.
    pub(super) fn names(&self) -> Option<&[String]> {
        self.0.names.as_deref()
    }

    /// The columns `names` of a file. They are widened to `schema`, if there is one: the same
    /// columns of [`schema`](Self::schema).
    pub(super) fn projection(
        &self,
        file: usize,
        names: Option<&[String]>,
        schema: Option<&Table>,
    ) -> Result<Projection> {
        let shard = &self.files()[file];
        let mut projection =
            Projection::new(&shard.file, &shard.contents, names, (self.hive(), file))?;
        projection.widest = schema.filter(|_| self.0.is_mixed).cloned();
        Ok(projection)
    }
}

impl Catalogue {
    /// Adds a file, or changes nothing. If its fields are not those of the file before, its
    /// columns join `schemas`.
    fn add(
        &mut self,
        file: StoredFile,
        opened: OpenFile,
        schemas: &mut Vec<SharedSchema>,
    ) -> Result<()> {
        checkpoint()?;
        let (OpenFile { format, contents }, number) = (opened, self.files.len());
        let parts = contents.parts();
        let total = parts.iter().try_fold(self.rows, |total, part| total.checked_add(part.rows));
        if total.is_none_or(|total| total > isize::MAX as usize) {
            bail!(Format, "{file}: the table claims more rows than can be counted");
        }
        let arrow_schema = contents.schema();
        let last = self.files.last().map(|last| last.contents.schema());
        let empty_table = || {
            let names = self.names.as_deref();
            Projection::new(&file, &contents, names, (&self.hive, number))?.empty_table()
        };
        // The metadata may name the classes of a column. Files that differ in those would give one
        // label two meanings.
        if !self.is_restored && last.is_none_or(|last| last.metadata() != arrow_schema.metadata()) {
            let own = empty_table()?;
            if let Some((other, labelled)) = &self.labelled {
                labelled.check_same_classes(&own).map_err(|failure| {
                    failure.within(format!("{file} does not match {}", self.files[*other].file))
                })?;
            }
            if self.labelled.is_none() && own.has_classes() {
                self.labelled = Some((number, own));
            }
        }
        if last.is_none_or(|last| last.fields() != arrow_schema.fields()) {
            let schema = empty_table()?;
            if let Some(first) = schemas.first() {
                Table::concat(&[first.table.clone(), schema.clone()]).map_err(|failure| {
                    failure
                        .into_format()
                        .within(format!("{file} does not match {}", self.files[0].file))
                })?;
            }
            schemas.push(SharedSchema {
                table: schema,
                has_rows: false,
                parts: self.parts.len()..0,
            });
        }

        let mut row_in_file = 0;
        for (part_in_file, part) in parts.iter().enumerate() {
            let row_in_table = self.rows + row_in_file;
            self.positions.push(PartPosition {
                file: number,
                part_in_file,
                row_in_file,
                row_in_table,
            });
            row_in_file += part.rows;
        }
        if let Some(schema) = schemas.last_mut() {
            schema.has_rows |= row_in_file > 0;
            schema.parts.end = self.positions.len();
        }
        self.rows += row_in_file;
        self.parts.extend(parts);
        let compression = contents.compression();
        self.files.push(ShardInfo { file, format, rows: row_in_file, compression, contents });
        Ok(())
    }
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.is_counted() { "rows" } else { "blocks" };
        write!(f, "Shards({} {unit} in {} files)", self.rows(), self.files().len())
    }
}
