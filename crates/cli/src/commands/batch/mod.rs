//! `stridewise batch`: a survey of the rows, a Loader over them, and a file for each batch.

mod column;
mod decoding;
mod files;
mod order;
mod report;
mod rows;
mod shaping;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use stridewise::{Collator, DType, Error, ErrorKind, Field, Loader, Output, Result};
use stridewise_core::error::bail;
use stridewise_table::format::Format;

use crate::input::{
    Access, ArrayTable, Arrays, Input, Named, RowsAre, Selection, Tables, Tokenizing, blame,
};
use crate::output::{Protected, Replacing};
use crate::terminal::Progress;
use column::{Found, Names};
use decoding::Decoding;
use files::BatchFiles;
use order::Order;
use report::Outcome;
use rows::Rows;
use shaping::Shaping;

/// What the library's errors say, and what a user of the command knows that as.
const SPELLINGS: [(&str, &str); 8] = [
    ("field \"", "column \""),
    ("bucket_by: ", "--bucket-by: "),
    ("pad_value: ", "--pad-value: "),
    ("max_tokens=", "--max-tokens "),
    ("multiple_of=", "--multiple-of "),
    ("truncate_to=", "--truncate-to "),
    ("nulls=\"pad\"", "--nulls pad"),
    ("errors=\"null\"", "--allow-broken"),
];

/// Turn a table or a folder of arrays into padded batches, a file for each
#[derive(clap::Args)]
#[command(after_help = "\
A batch holds each column under its own name, and row_index. A column that may be padded also gets
NAME_mask, and NAME_lengths or, if a later axis is padded, NAME_shapes.

Examples:
  stridewise batch speech.arrow batches
  stridewise batch tokens.parquet batches --max-tokens 8192 --bucket-by input_ids --shuffle
  stridewise batch corpus.jsonl batches --tokenizer SmolLM2-135M/ --truncate-to 2048
  stridewise batch photos/ batches --scale 1/255 --mean 0.485,0.456,0.406 \\
      --std 0.229,0.224,0.225 --permute 2,0,1 --multiple-of 32,32,-
  stridewise batch s3://bucket/photos batches --split train --resize 256 --center-crop 224,224")]
pub(crate) struct Batch {
    /// A table, arrays or images: a file, a folder, a quoted glob or a URL
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Gets batch-00000.safetensors and so on, in place of an earlier run's batches
    #[arg(value_name = "OUT_DIR")]
    output: PathBuf,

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
    replacing: Replacing,

    #[command(flatten)]
    order: Order,

    #[command(flatten)]
    tokenizing: Tokenizing,

    #[command(flatten)]
    decoding: Decoding,

    #[command(flatten)]
    shaping: Shaping,

    #[command(flatten)]
    access: Access,
}

impl Batch {
    pub fn run(mut self) -> Result<()> {
        let format = self.access.take_format(&["safetensors", "npz"]);
        let started = Instant::now();
        let output = self.access.locate(&self.output)?;
        // The next run would take the batches for input.
        Protected::new([&self.access.locate(&self.input)?]).check(&output)?;
        let input = Input::open_one(&self.input, &self.selection, &self.access)?;
        let input = self.tokenizing.apply(input)?;
        let label = input.label();
        let must_stream = self.order.shuffle_buffer.is_some();
        let (rows, found) = match &input {
            Input::Tables(_) if self.rows.is_some() => {
                bail!(Value, "{label}: --rows is for arrays, and this is a table; leave it out")
            }
            Input::Tables(tables) => Rows::of_tables(tables, &self.decoding, must_stream)?,
            Input::Arrays(arrays) => {
                self.decoding.require_images(label, &[])?;
                let table = ArrayTable::new(arrays, self.dtypes(arrays)?, self.rows)?;
                Rows::of_arrays(table, must_stream)?
            }
        };
        let left_out = match &input {
            Input::Tables(tables) => left_out(tables, &found)?,
            Input::Arrays(_) => Vec::new(),
        };
        if found.is_empty() {
            bail!(
                Value,
                "{label}: it holds no tensors; a struct's child must be named, as in --only a.b, \
                 encoded images need --decode, and text needs --tokenizer"
            );
        }
        let names = Names::new(&found);
        let mut columns = self.shaping.plan(found, &names).map_err(|e| blame(e, label))?;
        self.order.mark_tokens(&mut columns).map_err(|e| blame(e, label))?;
        let row_index = names.free("row_index".into());
        let fields = columns.iter().map(|column| (&column.found.name, column.field.clone()));
        let collator = Collator::new(fields.chain([(&row_index, Field::new())]))?;
        let explain = |error| in_flags(rows.blame(error), label);
        let options = self.order.options(rows.buffer());
        let loader = Loader::new(rows.source(&row_index)?, collator, options).map_err(explain)?;

        let needs_npz = columns.iter().any(|column| column.dtype == DType::Complex128);
        let extension = format.as_deref().unwrap_or(if needs_npz { "npz" } else { "safetensors" });
        // Under --max-tokens a stream cannot count its batches, but each has a row at least.
        let batches = loader.len().map_or(0..=rows.len, |len| len..=len);
        let mut files =
            BatchFiles::create(&output, batches, extension, input.protected(), self.replacing)?;
        let mut outcome = Outcome { columns, row_index, left_out, ..Outcome::default() };
        let progress = Progress::of_rows("batching", rows.len);
        for batch in &loader {
            let batch = batch.map_err(explain)?;
            let mut outputs = batch.iter().map(|(name, output)| match output {
                Output::Tensor(tensor) => (name.to_owned(), tensor.clone()),
                _ => unreachable!("padded numbers give only tensors"),
            });
            let mut tensors = Vec::new();
            for column in &mut outcome.columns {
                tensors.extend(column.record(&mut outputs)?);
            }
            tensors.extend(outputs);
            let len = tensors[0].1.shape()[0];
            files.add(tensors)?;
            outcome.rows += len;
            outcome.batches += 1;
            progress.advance(len)?;
        }
        drop(progress);
        outcome.nbytes = files.commit()?;
        outcome.seconds = started.elapsed().as_secs_f64();
        if self.json { outcome.json().print() } else { outcome.text(label, &output).print() }
    }

    /// The dtype that each array is to have in its column.
    ///
    /// Under `--dtype`, samples of one rank share a column whatever their dtypes. They are widened to
    /// get there, and not cast, since `--scale` and `--saturate` must see their own values.
    fn dtypes(&self, arrays: &Arrays) -> Result<Vec<DType>> {
        let stored = arrays.dtypes()?;
        let are_samples = arrays.are_rows()
            && arrays.bundles[0].format == Format::Npy
            && self.rows != Some(RowsAre::FirstAxis);
        if !are_samples || self.shaping.dtype.is_none() {
            return Ok(stored);
        }
        let ranks = arrays.entries().iter().map(|entry| entry.shape.len());
        let mut widest = HashMap::new();
        for (rank, dtype) in ranks.clone().zip(stored) {
            let wide = widest.entry(rank).or_insert(dtype);
            *wide = wide.join_within_kind(dtype).unwrap_or(DType::Float64);
        }
        Ok(ranks.map(|rank| widest[&rank]).collect())
    }
}

/// A Loader's error about the input called `label`, in the command's words.
fn in_flags(error: Error, label: &str) -> Error {
    let message = error.to_string();
    let spelled = SPELLINGS.iter().fold(message.clone(), |text, (from, to)| text.replace(from, to));
    let error = Error::new(error.kind(), spelled);
    // A decoder sees only bytes, so unlike a reader it has named no file.
    match error.kind() {
        ErrorKind::Format if message.starts_with("field ") => error.within(label),
        _ => blame(error, label),
    }
}

/// The chosen columns that the batches lack.
fn left_out<'a>(tables: &'a Tables, found: &[Found]) -> Result<Vec<&'a str>> {
    tables.require_regular(!found.is_empty())?;
    let mut names = tables.other_names();
    names.retain(|&name| !found.iter().any(|column| column.is_decoded() && column.name == name));
    Ok(names)
}
