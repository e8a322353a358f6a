//! `stridewise convert`

use std::path::{Path, PathBuf};

use stridewise::{
    BundlePlan, Compression, DType, Dialect, Entry, Format, Result, Sink, StoredType, Table,
    TableWriter, WriteOptions, bail, error,
};

use crate::input::{
    Arranged, Flattened, Input, Metadata, Named, Pattern, RowsAre, Selection, blame, matching,
};
use crate::output::{Folder, Protected};
use crate::pieces::for_each_piece;
use crate::terminal::numbers::{counted, size};
use crate::terminal::{Progress, Report, tell};

/// Convert from any format to any other, and between arrays and a table's rows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stridewise convert model.safetensors half.safetensors --dtype bfloat16 --keep '*norm*'
  stridewise convert arrays/ table.arrow
  stridewise convert shards/*.parquet all.arrow
  stridewise convert table.arrow table.parquet --compression zstd --dialect ray
  stridewise convert table.parquet arrays.npz")]
pub(crate) struct Convert {
    /// Files, folders or quoted globs: all of tables, or all of arrays
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,

    /// Its end decides the format: .arrow, .feather, .arrows, .parquet, .npy, .npz, .safetensors,
    /// .safetensors.index.json for shards, or / for a folder of npy files
    #[arg(value_name = "OUT")]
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

    /// What the table's rows are, when one side is arrays [default: what suits them]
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
        let kept = matching("--keep", &self.keep, names).map_err(|error| error.within(label))?;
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

    /// `names` are those by which `--keep` knows the arrays.
    fn write_arrays(
        &self,
        arrays: &dyn Named,
        names: &[&str],
        input: &Input,
        target: Target,
    ) -> Result<String> {
        let mut entries = arrays.entries().to_vec();
        for (index, (entry, cast)) in
            entries.iter_mut().zip(self.casts(names, input.label())?).enumerate()
        {
            if let StoredType::Narrow(_) = entry.stored {
                continue;
            }
            let dtype = entry.stored.dtype().map_err(|cause| {
                error!(Format, "{}: {cause}; --skip leaves it out", arrays.place(index))
            })?;
            *entry = Entry::new(&entry.name, after(dtype, cast), &entry.shape)?;
        }
        let progress = Progress::of_bytes("converting", arrays.nbytes());
        let mut fill = |index: usize, sink: &mut Sink<'_>| {
            let cast = entries[index].stored.dtype().ok();
            let copied = arrays.visit(index, &mut |tensor| {
                for_each_piece([&tensor], &mut |[piece]| {
                    match cast.filter(|&dtype| dtype != piece.dtype()) {
                        Some(dtype) => {
                            sink.put(&stridewise::Convert::new().dtype(dtype).run(piece)?.to_ref())?
                        }
                        None => sink.put(&piece.to_ref())?,
                    }
                    progress.advance(piece.layout().nbytes())
                })
            });
            copied.map_err(|error| blame(error, arrays.place(index)))
        };
        let (path, protected) = (self.output.as_path(), input.protected());
        let mut plan = BundlePlan::new(&entries, input.metadata());
        let (none, format) = (
            Metadata::new(),
            if let Target::Bundle(format) = target { format } else { Format::Npy },
        );
        let lost = plan.check_metadata(format).inspect_err(|_| plan.metadata = &none).err();
        let (count, nbytes) =
            (counted(entries.len(), "tensor"), entries.iter().map(|e| e.nbytes).sum());
        let written = if target == Target::Folder {
            write_folder(path, &entries, &protected, &mut fill)?;
            count
        } else if format == Format::Npy && entries.len() > 1 {
            let stacked =
                [stacked(arrays, &entries).map_err(|error| error.within(path.display()))?];
            let mut fill_all =
                |_, sink: &mut Sink<'_>| (0..entries.len()).try_for_each(|i| fill(i, sink));
            BundlePlan::new(&stacked, &none).write(path, &mut fill_all)?;
            format!("{count} stacked as {:?}", stacked[0].shape)
        } else {
            plan.deflate = self.codec().is_some();
            plan.shard_bytes = self.shard_size.unwrap_or(plan.shard_bytes);
            plan.files(path).iter().try_for_each(|file| protected.check(file))?;
            plan.write(path, &mut fill)?;
            count
        };
        drop(progress);
        if let Some(why) = lost {
            tell("note", format!("left out the metadata: {why}"));
        }
        Ok(format!("{written}, {}", size(nbytes)))
    }
}

/// The dtype of a tensor after a cast that applies only to floats.
fn after(dtype: DType, cast: Option<DType>) -> DType {
    cast.filter(|_| dtype.is_float()).unwrap_or(dtype)
}

fn write_folder(
    path: &Path,
    entries: &[Entry],
    inputs: &Protected,
    fill: &mut dyn FnMut(usize, &mut Sink<'_>) -> Result<()>,
) -> Result<()> {
    let (mut folder, none) = (Folder::create(path)?, Metadata::new());
    for (index, entry) in entries.iter().enumerate() {
        let plan = BundlePlan::new(std::slice::from_ref(entry), &none);
        folder
            .add(&entry.name, "npy", |file| plan.write(file, &mut |_, sink| fill(index, sink)))?;
    }
    folder.commit(inputs, |_| false)
}

/// The one array that has all of `entries` along a new first axis.
fn stacked(arrays: &dyn Named, entries: &[Entry]) -> Result<Entry> {
    let (first, count) = (&entries[0], entries.len());
    if !arrays.are_rows() {
        let some: Vec<_> = entries.iter().take(4).map(|entry| &entry.name).collect();
        bail!(
            Value,
            "npy holds one tensor, not {count} such as {some:?}: pick one with --only, or write npz"
        );
    }
    if let Some(other) =
        entries.iter().find(|e| (&e.stored, &e.shape) != (&first.stored, &first.shape))
    {
        let [a, b] = [first, other].map(|e| format!("{:?} is {} {:?}", e.name, e.stored, e.shape));
        bail!(
            Value,
            "the rows do not stack, since {a} and {b}: write npz, or pad them with `stridewise batch`"
        );
    }
    Entry::new("", first.stored.dtype()?, &[&[count], &first.shape[..]].concat())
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
