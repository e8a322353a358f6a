//! `stridewise batch`

mod column;
mod decoding;
mod files;
mod order;
mod report;
mod rows;
mod shaping;
mod spill;

use std::path::PathBuf;
use std::time::Instant;

use stridewise::{DType, Result, Tensor};
use stridewise_core::error::bail;
use stridewise_store::location::Location;
use stridewise_table::format::Format;

use super::require_regular;
use crate::input::{Access, Arranged, Arrays, Input, Named, RowsAre, Selection, Tables, blame};
use crate::output::{Protected, Replacing};
use column::{Batched, Found, Names};
use decoding::Decoding;
use files::BatchFiles;
use order::{Lengths, Order};
use report::Outcome;
use rows::Rows;
use shaping::Shaping;

/// Turn a table or a folder of arrays into padded batches, a file for each
#[derive(clap::Args)]
#[command(after_help = "\
A batch holds each column under its own name, and row_index. A column that may be padded also gets
NAME_mask, and NAME_lengths or, if a later axis is padded, NAME_shapes.

Examples:
  stridewise batch speech.arrow batches
  stridewise batch tokens.parquet batches --max-tokens 8192 --bucket-by input_ids --shuffle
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

    /// The format of the batches [default: safetensors, or npz for complex128]
    #[arg(skip)]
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
    replacing: Replacing,

    #[command(flatten)]
    order: Order,

    #[command(flatten)]
    decoding: Decoding,

    #[command(flatten)]
    shaping: Shaping,

    #[command(flatten)]
    access: Access,
}

impl Batch {
    pub fn run(mut self) -> Result<()> {
        self.format = self.access.take_format(&["safetensors", "npz"]);
        let started = Instant::now();
        let output = self.access.locate(&self.output)?;
        // The next run would take the batches for input.
        Protected::new([&self.access.locate(&self.input)?]).check(&output)?;
        let input = Input::open_one(&self.input, &self.selection, &self.access)?;
        let label = input.label();
        if self.rows.is_some() && matches!(input, Input::Tables(_)) {
            bail!(Value, "{label}: --rows is for arrays, and this is a table; leave it out");
        }
        let (dtypes, mut lengths) = (self.dtypes(&input)?, self.order.lengths());
        let (rows, found) = match &input {
            Input::Tables(tables) => Rows::of_tables(tables, &self.decoding, &mut lengths)?,
            Input::Arrays(arrays) => self.of_arrays(arrays, &dtypes, &mut lengths)?,
        };
        let left_out = match &input {
            Input::Tables(tables) => left_out(tables, &found)?,
            Input::Arrays(_) => Vec::new(),
        };
        if found.is_empty() {
            bail!(
                Value,
                "{label}: it holds no tensors; a struct's child must be named, as in --only a.b, \
                 and encoded images need --decode"
            );
        }
        let names = Names::new(&found);
        let mut columns = self.shaping.plan(found, &names).map_err(|e| blame(e, label))?;
        let plan = self.order.plan(rows.len(), &columns, lengths).map_err(|e| blame(e, label))?;
        let row_index = names.free("row_index".into());
        let nbytes = self.write(&input, &output, rows, &plan, &mut columns, &row_index)?;
        let outcome = Outcome {
            rows: plan.iter().map(Vec::len).sum(),
            batches: plan.len(),
            nbytes,
            seconds: started.elapsed().as_secs_f64(),
            columns,
            row_index,
            left_out,
        };
        if self.json { outcome.json().print() } else { outcome.text(label, &output).print() }
    }

    /// If the input is arrays, the dtype that each is to have.
    fn dtypes(&self, input: &Input) -> Result<Vec<DType>> {
        let Input::Arrays(arrays) = input else { return Ok(Vec::new()) };
        // Samples that differ in dtype can share a column once they are cast.
        let are_samples = arrays.are_rows()
            && arrays.bundles[0].format == Format::Npy
            && self.rows != Some(RowsAre::FirstAxis);
        let common = self.shaping.dtype.filter(|_| are_samples);
        Ok(Arranged::dtypes_of(arrays)?.into_iter().map(|own| common.unwrap_or(own)).collect())
    }

    fn of_arrays<'a>(
        &self,
        arrays: &'a Arrays,
        dtypes: &'a [DType],
        lengths: &mut Lengths,
    ) -> Result<(Rows<'a>, Vec<Found>)> {
        self.decoding.require_images(&arrays.label, &[])?;
        let arranged = Arranged::new(arrays, dtypes, self.rows)?;
        arranged.require_whole_rows()?;
        let mut found = Vec::new();
        for (name, cells) in &arranged.columns {
            if let Some(lengths) = lengths.of(name) {
                cells.for_each_shape(|shape| lengths.add(shape))?;
            }
            let column = Found::of_tensors(name, cells.dtype(), cells.shapes()?);
            found.push(column.map_err(|error| blame(error, &arrays.label))?);
        }
        Ok((Rows::Arrays(arranged), found))
    }

    /// Makes the batch of each list of rows in `plan`, and gives the size of their files.
    fn write(
        &self,
        input: &Input,
        output: &Location,
        rows: Rows<'_>,
        plan: &[Vec<i64>],
        columns: &mut [Batched],
        row_index: &str,
    ) -> Result<usize> {
        let needs_npz = columns.iter().any(|column| column.dtype == DType::Complex128);
        let extension =
            self.format.as_deref().unwrap_or(if needs_npz { "npz" } else { "safetensors" });
        let inputs = input.protected();
        let mut files = BatchFiles::create(output, plan.len(), extension, inputs, self.replacing)?;
        rows.for_each_batch(plan, &files.scratch(), &mut |picked| {
            let mut tensors = Vec::new();
            for (at, column) in columns.iter_mut().enumerate() {
                let batch = picked.collate(at, &column.collator, input);
                let place = format_args!("{}: column {:?}", input.label(), column.found.name);
                let batch = batch.map_err(|error| match column.unnamed(error) {
                    // A decoder sees only bytes, so it has named no file.
                    error if column.found.is_decoded() => error.within(place),
                    error => blame(error, place),
                })?;
                tensors.extend(column.record(&batch)?);
            }
            let numbers = Tensor::from_vec(picked.numbers.to_vec(), &[picked.numbers.len()])?;
            tensors.push((row_index.to_owned(), numbers));
            files.add(tensors)
        })?;
        files.commit()
    }
}

/// The chosen columns that the batches lack.
fn left_out<'a>(tables: &'a Tables, found: &[Found]) -> Result<Vec<&'a str>> {
    tables.require_tensors(!found.is_empty())?;
    require_regular(tables)?;
    let mut names = tables.other_names();
    names.retain(|&name| !found.iter().any(|column| column.is_decoded() && column.name == name));
    Ok(names)
}
