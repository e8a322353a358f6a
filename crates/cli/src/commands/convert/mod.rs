//! `stridewise convert`

mod arrays;

use std::path::{Path, PathBuf};

use stridewise::internal::{BundlePlan, ErrorMethods, Format, WriteOptionsMethods, bail, error};
use stridewise::{Compression, DType, Dialect, Result, Table, TableWriter, WriteOptions};

use crate::input::{
    Arranged, Flattened, Input, Named, Pattern, RowsAre, Selection, blame, matching,
};
use crate::terminal::numbers::{counted, size};
use crate::terminal::{Progress, Report, tell};

/// Convert from any format to any other, and between arrays and a table's rows
#[derive(clap::Args)]
#[command(override_usage = "stridewise convert [OPTIONS] <IN>... <OUT>")]
#[command(after_help = "\
Examples:
  stridewise convert model.safetensors half.safetensors --dtype bfloat16 --keep '*norm*'
  stridewise convert arrays/ table.arrow
  stridewise convert shards/*.parquet all.arrow
  stridewise convert table.arrow table.parquet --compression zstd --dialect ray
  stridewise convert table.parquet arrays.npz")]
pub(crate) struct Convert {
    /// The inputs and then the output. Inputs are files, folders or quoted globs: all of tables, or
    /// all of arrays. The output's end decides its format: .arrow, .feather, .arrows, .parquet,
    /// .npy, .npz, .safetensors, .safetensors.index.json for shards, or / for a folder of npy files
    // As two arguments, they could have no option between them.
    #[arg(value_name = "PATH", required = true)]
    inputs: Vec<PathBuf>,

    #[arg(skip)]
    output: PathBuf,

    /// Cast the floating tensors to this; others are left alone
    #[arg(long, value_name = "T")]
    dtype: Option<DType>,

    /// Keep the tensors or columns that match as they are. The rest are cast if there is a
    /// --dtype, and are otherwise left out
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<Pattern>,

    #[command(flatten)]
    selection: Selection,

    /// When one side is arrays: a row is each array, each file, or each index of their first axis
    /// [default: what suits them]
    #[arg(long, value_name = "WHAT")]
    rows: Option<RowsAre>,

    /// How a table stores tensors: arrow, ray, list or numbuf [default: arrow]
    #[arg(long)]
    dialect: Option<Dialect>,

    /// zstd or lz4 for a table, also snappy or gzip for Parquet; deflate for npz [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<String>,

    /// The most that a safetensors shard holds, such as 500MB or 2GiB [default: 5GB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    shard_size: Option<usize>,
}

/// What is to be written.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Table,
    Bundle(Format),
    Folder,
}

impl Convert {
    pub fn run(mut self) -> Result<()> {
        self.output = self.inputs.pop().unwrap_or_default();
        if self.inputs.is_empty() || is_last_match(&self.output, &self.inputs) {
            bail!(
                Value,
                "{}: this looks like an input; name the output after the inputs",
                self.output.display()
            );
        }
        let target = self.target().map_err(|error| error.within(self.output.display()))?;
        if self.dtype.is_none() {
            self.selection.only.append(&mut self.keep);
        }
        let input = Input::open(&self.inputs, &self.selection)?;
        input.protected().check(&self.output)?;
        let written = match (&input, target) {
            (_, Target::Table) => self.write_table(&input)?,
            (Input::Arrays(arrays), _) => {
                let entries = arrays.entries().iter();
                let names: Vec<_> = entries.map(|entry| entry.name.as_str()).collect();
                self.write_arrays(arrays, &names, &input, target)?
            }
            (Input::Tables(tables), _) => {
                let arrays = Flattened::new(tables, self.rows)?;
                let names: Vec<_> =
                    (0..arrays.entries().len()).map(|i| arrays.column_of(i)).collect();
                if names.is_empty() && !arrays.left_out.is_empty() {
                    bail!(
                        Value,
                        "{}: no tensors are in the columns {:?}",
                        tables.label,
                        arrays.left_out
                    );
                }
                let written = self.write_arrays(&arrays, &names, &input, target)?;
                if !arrays.left_out.is_empty() {
                    tell("note", format!("left out {:?}, which hold no tensors", arrays.left_out));
                }
                if arrays.nulls > 0 {
                    tell("note", format!("left out {}", counted(arrays.nulls, "null row")));
                }
                written
            }
        };
        let mut report = Report::default();
        report.line(format!("{}: {written}", self.output.display()));
        report.print()
    }

    /// What the output's name asks for, if the flags suit that.
    fn target(&self) -> Result<Target> {
        let path = &self.output;
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let target = match BundlePlan::format_for(path) {
            Some(format) if !is_folder => Target::Bundle(format),
            _ if is_folder || path.extension().is_none() => Target::Folder,
            _ if WriteOptions::format_for(path).is_some() => Target::Table,
            _ => bail!(
                Value,
                "the name must end in .arrow, .feather, .arrows, .parquet, .npy, .npz, \
                 .safetensors or .safetensors.index.json, or in / for a folder"
            ),
        };
        match (target, self.codec()) {
            (_, None) | (Target::Table, _) | (Target::Bundle(Format::Npz), Some("deflate")) => {}
            (Target::Bundle(Format::Npz), Some(other)) => {
                bail!(Value, "npz has deflate, not {other}")
            }
            _ => bail!(Value, "--compression is for tables and npz"),
        }
        if self.dialect.is_some() && target != Target::Table {
            bail!(Value, "--dialect is for tables");
        }
        if self.shard_size.is_some() && target != Target::Bundle(Format::SafetensorsIndex) {
            bail!(Value, "--shard-size is for a name that ends in .safetensors.index.json");
        }
        Ok(target)
    }

    fn codec(&self) -> Option<&str> {
        self.compression.as_deref().filter(|&codec| codec != "none")
    }

    /// For each name, the dtype to cast it to should it be floating.
    fn casts(&self, names: &[&str], label: &str) -> Result<Vec<Option<DType>>> {
        let kept = matching(&self.keep, names).map_err(|error| error.within(label))?;
        Ok(kept.into_iter().map(|kept| self.dtype.filter(|_| !kept)).collect())
    }

    fn write_table(&self, input: &Input) -> Result<String> {
        let codec = self.codec().map(str::parse::<Compression>).transpose()?;
        let options =
            WriteOptions::new().dialect(self.dialect.unwrap_or_default()).compression(codec);
        let mut writer = TableWriter::create(&self.output, &options)?;
        let (mut rows, mut columns) = (0, Vec::new());
        let mut write = |table: Table| {
            rows += table.len();
            columns = table.column_names().into_iter().map(String::from).collect();
            writer.write(&table.with_metadata(input.metadata().clone()))
        };
        match input {
            Input::Tables(tables) => {
                let names = tables.model.tensor_names();
                let casts = self.casts(&names, &tables.label)?;
                tables.for_each("converting", |mut table| {
                    for (name, &cast) in names.iter().zip(&casts).filter(|(_, cast)| cast.is_some())
                    {
                        let column = table.column(name)?;
                        let place = format_args!("{}: column {name:?}", tables.label);
                        let cast = column.cast(after(column.dtype(), cast));
                        table = table.with_column(name, cast.map_err(|e| blame(e, place))?)?;
                    }
                    write(table)
                })?;
            }
            Input::Arrays(arrays) => {
                let names: Vec<_> =
                    arrays.entries().iter().map(|entry| entry.name.as_str()).collect();
                let pairs = Arranged::dtypes_of(arrays)?
                    .into_iter()
                    .zip(self.casts(&names, &arrays.label)?);
                let dtypes: Vec<_> = pairs.map(|(dtype, cast)| after(dtype, cast)).collect();
                let arranged = Arranged::new(arrays, &dtypes, self.rows)?;
                let progress = Progress::of_rows("converting", arranged.rows);
                arranged.for_each_part(|part| {
                    progress.advance(part.len()).and_then(|()| write(part))
                })?;
            }
        }
        writer.finish()?;
        let size = size(self.output.metadata()?.len() as usize);
        Ok(format!("{} of {columns:?}, {size}", counted(rows, "row")))
    }
}

/// Whether `output` exists and differs from several inputs only in its digits, as it does when a
/// shell's glob ends the line and the real output has been forgotten.
fn is_last_match(output: &Path, inputs: &[PathBuf]) -> bool {
    let undigited = |path: &Path| path.to_string_lossy().replace(|c: char| c.is_ascii_digit(), "");
    inputs.len() > 1
        && output.exists()
        && inputs.iter().all(|input| undigited(input) == undigited(output))
}

/// The dtype of a tensor after a cast that applies only to floats.
fn after(dtype: DType, cast: Option<DType>) -> DType {
    cast.filter(|_| dtype.is_float()).unwrap_or(dtype)
}

fn parse_size(text: &str) -> Result<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let unit = unit.strip_suffix('B').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('I').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix);
    let nbytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(n, power)| n * base.powi(power as i32));
    let nbytes = nbytes.filter(|&nbytes| nbytes >= 1.0);
    nbytes
        .map(|nbytes| nbytes as usize)
        .ok_or_else(|| error!(Value, "a size is like 500MB or 2GiB"))
}
