//! `stridewise convert`

mod arrays;
mod casts;
mod tables;

use std::path::{Path, PathBuf};

use stridewise::{Dialect, Result, WriteOptions};
use stridewise_core::error::bail;
use stridewise_store::location::Location;
use stridewise_table::format::Format;
use stridewise_table::format::bundle::BundlePlan;

use crate::input::{Access, Flattened, Input, Named, RowsAre, Selection, Tables, Tokenizing};
use crate::output::{Replacing, check_not_read_with};
use crate::terminal::numbers::{counted, parse_size};
use crate::terminal::{Report, tell};
use casts::{Casts, with_own_remedy};

/// Convert from any format to any other, and between arrays and a table's rows
#[derive(clap::Args)]
#[command(override_usage = "stridewise convert [OPTIONS] <IN>... <OUT>")]
#[command(after_help = "\
Examples:
  stridewise convert model.safetensors half.safetensors --dtype bfloat16 --keep '*norm*'
  stridewise convert arrays/ table.arrow
  stridewise convert shards/*.parquet all.arrow
  stridewise convert table.arrow table.parquet --compression zstd --dialect ray
  stridewise convert tokens/ 's3://bucket/tokens/part-{:05}.parquet' --shard-size 256MB \\
      --cast input_ids=uint16
  stridewise convert 'web/*.json.gz' ids.parquet --only text --tokenizer SmolLM2-135M/ --append-eos
  stridewise convert table.parquet arrays.npz")]
pub(crate) struct Convert {
    /// The inputs and then the output. Inputs are files, folders, quoted globs or URLs: all of
    /// tables, or all of arrays. The output's end decides its format: .arrow, .feather, .arrows, .parquet,
    /// .npy, .npz, .safetensors, .safetensors.index.json for shards, or / for a folder of npy files
    // As two arguments, they could have no option between them.
    #[arg(value_name = "PATH", required = true)]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    casts: Casts,

    #[command(flatten)]
    selection: Selection,

    /// When one side is arrays: a row is each array, each file, or each index of their first axis
    /// [default: what suits them]
    #[arg(long, value_name = "WHAT")]
    rows: Option<RowsAre>,

    /// How a table stores tensors: arrow, ray, list, numbuf, or keep for the types that they came
    /// in [default: those types, and for arrays arrow; but plain lists for arrays of one axis, and
    /// where Parquet could not hold null rows]
    #[arg(long)]
    dialect: Option<Dialect>,

    /// zstd or lz4 for a table, also snappy or gzip for Parquet; deflate for npz. Parquet from
    /// Parquet keeps its codec, and otherwise [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<String>,

    /// The size of a shard, such as 500MB or 2GiB: of a table named like part-{:05}.parquet, or of
    /// safetensors [default: 5GB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    shard_size: Option<usize>,

    #[command(flatten)]
    replacing: Replacing,

    #[command(flatten)]
    tokenizing: Tokenizing,

    #[command(flatten)]
    access: Access,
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
        let last = self.inputs.pop().unwrap_or_default();
        let output = self.access.locate(&last)?;
        if self.inputs.is_empty() || is_last_match(&output, &self.inputs) {
            bail!(Value, "{output}: this looks like an input; name the output after the inputs");
        }
        let target = self.target(&output).map_err(|error| error.within(&output))?;
        self.selection.only.extend(self.casts.take_selection());
        let input = Input::open(&self.inputs, &self.selection, &self.access)?;
        input.protected().check(&output)?;
        self.check_outside_inputs(&input, &output, target)?;
        if target != Target::Folder {
            self.replacing.check_file(&output)?;
        }
        let written = self.write(input, &output, target).map_err(with_own_remedy)?;
        Report::new(format!("{output}: {written}")).print()
    }

    /// Fails if the output would be taken for more of the input's files.
    fn check_outside_inputs(&self, input: &Input, output: &Location, target: Target) -> Result<()> {
        // A folder of tables is read with its subfolders and without its arrays.
        let is_table = matches!(input, Input::Tables(_));
        let output = match target {
            Target::Bundle(_) | Target::Folder if is_table => return Ok(()),
            Target::Folder => &output.join("array.npy"),
            _ => output,
        };
        let is_entered = |name: &str| is_table && !name.starts_with(['.', '_']);
        let check = |source| check_not_read_with(output, &self.access.locate(source)?, is_entered);
        self.inputs.iter().map(PathBuf::as_path).try_for_each(check)
    }

    /// Gives what was written, in words.
    fn write(&self, input: Input, output: &Location, target: Target) -> Result<String> {
        let is_table = matches!(input, Input::Tables(_));
        if self.rows.is_some() && is_table == (target == Target::Table) {
            bail!(Value, "--rows is for converting between arrays and a table; leave it out");
        }
        if target == Target::Table {
            return self.write_table(&input, output);
        }
        let input = &self.tokenizing.apply(input)?;
        match input {
            Input::Tables(tables) => self.take_apart(tables, input, output, target),
            Input::Arrays(arrays) => {
                let entries = arrays.entries().iter();
                let names: Vec<_> = entries.map(|entry| entry.name.as_str()).collect();
                self.write_arrays(&**arrays, &names, input, output, target)
            }
        }
    }

    fn take_apart(
        &self,
        tables: &Tables,
        input: &Input,
        output: &Location,
        target: Target,
    ) -> Result<String> {
        let arrays = Flattened::new(tables, self.rows)?;
        let names: Vec<_> = (0..arrays.entries().len()).map(|i| arrays.column_of(i)).collect();
        tables.require_regular(!names.is_empty())?;
        let (label, left_out) = (&tables.label, &arrays.left_out);
        if names.is_empty() && !left_out.is_empty() {
            bail!(
                Value,
                "{label}: no tensors are in the columns {left_out:?}; write a table, or name a \
                 struct's child, as in --only a.b"
            );
        }
        if arrays.nulls > 0 && target == Target::Bundle(Format::Npy) {
            bail!(
                Value,
                "{label}: npy has no place for {}, and the later rows would move up; write npz, \
                 which numbers them, or pad them with `stridewise batch`",
                counted(arrays.nulls, "null row")
            );
        }
        let written = self.write_arrays(&arrays, &names, input, output, target)?;
        if !left_out.is_empty() {
            tell("note", format!("left out {left_out:?}, which hold no tensors"));
        }
        if arrays.nulls > 0 {
            tell("note", format!("left out {}", counted(arrays.nulls, "null row")));
        }
        Ok(written)
    }

    /// What the output's name asks for, if the flags suit that.
    fn target(&self, output: &Location) -> Result<Target> {
        let path = output.path();
        let is_folder = output.local_path().is_some_and(Path::is_dir)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/");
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
        let is_pattern = target == Target::Table && has_shard_number(path);
        let is_index = target == Target::Bundle(Format::SafetensorsIndex);
        if self.shard_size.is_some() && !is_pattern && !is_index {
            bail!(
                Value,
                "--shard-size is for a name that ends in .safetensors.index.json, or for a table \
                 with a place for the number, such as 'out/part-{{:05}}.parquet'"
            );
        }
        if is_pattern && self.shard_size.is_none() {
            bail!(
                Value,
                "braces in a name are for the numbers of shards: give --shard-size, or take the \
                 braces out"
            );
        }
        Ok(target)
    }

    fn codec(&self) -> Option<&str> {
        self.compression.as_deref().filter(|&codec| codec != "none")
    }
}

/// Whether `output` exists and differs from several inputs only in its digits, as it does when a
/// shell's glob ends the line and the real output has been forgotten.
fn is_last_match(output: &Location, inputs: &[PathBuf]) -> bool {
    let undigited = |path: &Path| path.to_string_lossy().replace(|c: char| c.is_ascii_digit(), "");
    inputs.len() > 1
        && inputs.iter().all(|input| undigited(input) == undigited(output.path()))
        && output.exists().unwrap_or(false)
}

fn has_shard_number(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split_once('{').is_some_and(|(_, rest)| rest.contains('}'))
}
