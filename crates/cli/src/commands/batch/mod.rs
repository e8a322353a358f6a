//! `stridewise batch`

mod field;
mod order;
mod shaping;

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;
use stridewise::internal::{Format, bail};
use stridewise::{DType, Result, Tensor, save};

use crate::input::{Arranged, Cells, Input, Metadata, Named, RowsAre, Selection, blame};
use crate::output::{Folder, Protected};
use crate::terminal::numbers::{counted, grouped, size};
use crate::terminal::{Progress, Report};
use field::Field;
use order::Order;
use shaping::Shaping;

const PREFIX: &str = "batch-";

/// Turn a table or a folder of arrays into padded batches, a file for each
#[derive(clap::Args)]
#[command(after_help = "\
A batch holds each column under its own name, and row_index. A column that may be padded also gets
NAME_mask, and NAME_lengths or, if a later axis is padded, NAME_shapes.

Examples:
  stridewise batch speech.arrow batches
  stridewise batch tokens.parquet batches --max-tokens 8192 --bucket-by input_ids --shuffle
  stridewise batch photos/ batches --scale 1/255 --mean 0.485,0.456,0.406 \\
      --std 0.229,0.224,0.225 --permute 2,0,1 --multiple-of 32,32,-")]
pub(crate) struct Batch {
    /// A table, or arrays: a file, a folder or a quoted glob
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Gets batch-00000.safetensors and so on, in place of any batches that it has
    #[arg(value_name = "OUT_DIR")]
    output: PathBuf,

    /// The format of the batches [default: safetensors, or npz for complex128]
    #[arg(long, value_parser = ["safetensors", "npz"])]
    format: Option<String>,

    #[command(flatten)]
    selection: Selection,

    /// If the input is arrays: a row is each array, each file, or each index of their first axis
    /// [default: what suits them]
    #[arg(long, value_name = "WHAT")]
    rows: Option<RowsAre>,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    order: Order,

    #[command(flatten)]
    shaping: Shaping,
}

impl Batch {
    pub fn run(self) -> Result<()> {
        let started = Instant::now();
        // The next run would take the batches for input.
        Protected::new(std::slice::from_ref(&self.input)).check(&self.output)?;
        let input = Input::open_one(&self.input, &self.selection)?;
        let label = input.label();
        let dtypes;
        let (rows, columns, left_out) = match &input {
            Input::Tables(tables) => {
                let table = tables.read()?;
                let cells = |name: &str| {
                    let column = table.column(name).map_err(|error| blame(error, label))?;
                    Ok((name.to_owned(), Cells::Stored(column.clone(), column.dtype())))
                };
                let columns = table.tensor_names().into_iter().map(cells).collect::<Result<_>>()?;
                (table.len(), columns, tables.other_names())
            }
            Input::Arrays(arrays) => {
                // Samples that differ in dtype can share a column once they are cast.
                let are_samples = arrays.are_rows() && arrays.sources[0].format == Format::Npy;
                let common = self
                    .shaping
                    .dtype
                    .filter(|_| are_samples && self.rows != Some(RowsAre::FirstAxis));
                dtypes = Arranged::dtypes_of(arrays)?
                    .into_iter()
                    .map(|d| common.unwrap_or(d))
                    .collect::<Vec<_>>();
                let arranged = Arranged::new(arrays, &dtypes, self.rows)?;
                arranged.require_whole_rows()?;
                (arranged.rows, arranged.columns, Vec::new())
            }
        };
        if columns.is_empty() {
            bail!(
                Value,
                "{label}: it holds no tensors; a struct's child must be named, as in --only a.b"
            );
        }
        let mut fields = self.shaping.fields(columns).map_err(|error| blame(error, label))?;
        let outcome = self.write(&input, rows, &mut fields, started)?;
        match self.json {
            true => outcome.json(&fields, &left_out).print(),
            false => self.report(label, &outcome, &fields, &left_out).print(),
        }
    }

    fn write(
        &self,
        input: &Input,
        rows: usize,
        fields: &mut [Field<'_>],
        started: Instant,
    ) -> Result<Outcome> {
        let label = input.label();
        let batches =
            self.order.batches(rows, fields, &self.shaping).map_err(|e| blame(e, label))?;
        let needs_npz = fields.iter().any(|field| field.dtype == DType::Complex128);
        let extension =
            self.format.as_deref().unwrap_or(if needs_npz { "npz" } else { "safetensors" });
        let width = batches.len().saturating_sub(1).to_string().len().max(5);
        let written = batches.iter().map(Vec::len).sum();
        let (mut folder, mut nbytes) = (Folder::create(&self.output)?, 0);
        let (progress, index_name) = (Progress::of_rows("batching", written), row_index(fields));
        for (number, rows) in batches.iter().enumerate() {
            let mut tensors = Vec::new();
            for field in &mut *fields {
                let outputs = field.batch(rows);
                tensors.extend(
                    outputs.map_err(|e| blame(e, format!("{label}: column {:?}", field.name)))?,
                );
            }
            tensors.push((index_name.clone(), Tensor::from_vec(rows.clone(), &[rows.len()])?));
            let named = tensors.iter().map(|(name, tensor)| (name, tensor));
            let stem = format!("{PREFIX}{number:0width$}");
            nbytes += folder.add(&stem, extension, |path| save(path, named, &Metadata::new()))?;
            progress.advance(rows.len())?;
        }
        folder.commit(&input.protected(), is_batch)?;
        let seconds = started.elapsed().as_secs_f64();
        Ok(Outcome { rows: written, count: batches.len(), nbytes, seconds })
    }

    fn report(
        &self,
        label: &str,
        outcome: &Outcome,
        fields: &[Field<'_>],
        left_out: &[&str],
    ) -> Report {
        let Outcome { rows, count, nbytes, seconds } = *outcome;
        let mut report = Report::default();
        let (output, batches) = (self.output.display(), counted(count, "batch"));
        report.line(format!("{label}: {} -> {batches} in {output}", counted(rows, "row")));
        let line = |field: &Field<'_>| {
            let padding = format!("{:.1}%", 100.0 * field.padding());
            vec![
                field.name.clone(),
                field.dtype.to_string(),
                field.shapes.to_string(),
                field.batches.to_string(),
                padding,
            ]
        };
        report.grid(
            &["column", "dtype", "row shape", "batch shape", ">padding"],
            fields.iter().map(line),
        );
        report.line("");
        let extras: Vec<_> =
            fields.iter().flat_map(Field::extras).chain([row_index(fields)]).collect();
        report.line(format!("also in each batch: {}", extras.join(", ")));
        if !left_out.is_empty() {
            report.line(format!("left out, not tensors: {}", left_out.join(", ")));
        }
        let per_second = |amount: usize| (amount as f64 / seconds) as usize;
        let time = if seconds < 1.0 {
            format!("{:.1} ms", seconds * 1e3)
        } else {
            format!("{seconds:.2} s")
        };
        let rates = format!("{} rows/s, {}/s", grouped(per_second(rows)), size(per_second(nbytes)));
        report.line(format!("wrote {} in {time}: {rates}", size(nbytes)));
        report
    }
}

/// What was written.
#[derive(Clone, Copy)]
struct Outcome {
    rows: usize,
    count: usize,
    nbytes: usize,
    seconds: f64,
}

impl Outcome {
    fn json(&self, fields: &[Field<'_>], left_out: &[&str]) -> Report {
        let column = |field: &Field<'_>| {
            let mut json = json!({ "name": field.name, "dtype": field.dtype.name(), "padding": field.padding() });
            field.shapes.describe(&mut json);
            json
        };
        Report::json(&json!({
            "rows": self.rows,
            "batches": self.count,
            "bytes": self.nbytes,
            "seconds": self.seconds,
            "columns": fields.iter().map(column).collect::<Vec<_>>(),
            "left_out": left_out,
        }))
    }
}

/// The name of the tensor that says which rows of the input a batch holds.
fn row_index(fields: &[Field<'_>]) -> String {
    let columns: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    field::free_name("row_index".into(), &columns)
}

/// Whether a file is named as we name batches.
fn is_batch(name: &str) -> bool {
    let parts = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(number, extension)| {
        let is_number = number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit());
        is_number && matches!(extension, "safetensors" | "npz")
    })
}
