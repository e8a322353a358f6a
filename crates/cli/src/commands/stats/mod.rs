//! `stridewise stats`

mod subject;

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use stridewise::{DType, DecodeImage, OnBroken, Result, Row, Rows, Stats as Figures, Table, stats};
use stridewise_core::dtype::Kind;
use stridewise_core::error::bail;
use stridewise_core::layout::wrap_axis;
use stridewise_core::warnings::warn;
use stridewise_table::format::bundle::StoredType;

use crate::input::{
    Access, ArrayTable, Arrays, Findings, Images, Input, Named, Selection, Survey, Tables, blame,
    images, merged,
};
use crate::shapes::Shapes;
use crate::terminal::numbers::counted;
use crate::terminal::{Progress, Report};
use subject::{Subject, histogram};

/// How many arrays of a folder are open at a time, and how many images are decoded.
const STEP_ROWS: usize = 32;

/// Print the count, mean, standard deviation, range and NaNs of each tensor or column, and a
/// histogram of the lengths of ragged rows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stridewise stats speech.parquet
  stridewise stats photos.arrow --only image --channel-axis -1
  stridewise stats model.safetensors --json")]
pub(crate) struct Stats {
    /// A file, a folder, a quoted glob or a URL
    path: PathBuf,

    /// Give figures for each index of this axis of a row or a tensor, wherever there is one
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    channel_axis: Option<isize>,

    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: Access,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let input = Input::open_one(&self.path, &self.selection, &self.access)?;
        let (rows, subjects) = match &input {
            Input::Tables(tables) => (Some(tables.rows), self.of_tables(tables)?),
            Input::Arrays(arrays) => {
                // A folder of samples is a table, and any other arrays are taken one by one.
                let dtypes = arrays.dtypes().ok().filter(|_| arrays.is_collection);
                let table = dtypes.and_then(|dtypes| ArrayTable::new(arrays, dtypes, None).ok());
                match table.filter(|table| table.rows == arrays.bundles.len() && table.rows > 1) {
                    Some(table) => (Some(table.rows), self.of_samples(&table, input.label())?),
                    None => (None, self.of_arrays(arrays)?),
                }
            }
        };
        let mut all_figures = subjects.iter().filter_map(|subject| subject.figures.as_ref());
        if let Some(axis) = self.channel_axis
            && !all_figures.any(Figures::is_per_channel)
        {
            bail!(Value, "--channel-axis: nothing in {} has an axis {axis}", input.label());
        }
        if self.json {
            let list: Value = subjects.iter().map(|subject| subject.json(rows.is_some())).collect();
            let json = match rows {
                Some(rows) => json!({ "kind": "table", "rows": rows, "columns": list }),
                None => json!({ "kind": "tensors", "tensors": list }),
            };
            return Report::json(&json).print();
        }
        let noun = if rows.is_some() { "row" } else { "tensor" };
        let count = counted(rows.unwrap_or(subjects.len()), noun);
        let mut report = Report::new(format!("{}: {count}", input.label()));
        let [title, shape] =
            if rows.is_some() { ["column", "row shape"] } else { ["tensor", "shape"] };
        let headings = [title, "dtype", shape, ">values", ">NaN", ">mean", ">std", ">min", ">max"];
        report.grid(&headings, subjects.iter().flat_map(Subject::lines));
        for Subject { name, shapes, images, clips, .. } in &subjects {
            if let Some(clips) = clips {
                report.line("");
                report.line(format!("{name}, decoded as mono: {}", clips.summary()));
                let title = format!(">whole seconds of {name}");
                report.grid(&[&title, ">rows", ""], histogram(&clips.durations));
                continue;
            }
            if let Some(images) = images {
                report.line("");
                report.line(format!("{name}, decoded as RGB: {}", images.summary()));
            }
            if shapes.lengths.len() > 1 {
                let extent = if images.is_some() { "height" } else { "length" };
                let title = format!(">{extent} of {name}");
                report.grid(&[&title, ">rows", ""], histogram(&shapes.lengths));
            }
        }
        report.print()
    }

    /// Merges the figures of more rows into those so far.
    fn add(&self, figures: &mut Option<Figures>, rows: Rows<'_>) -> Result<()> {
        if is_real(rows.dtype(None)?) {
            *figures = merged(figures.take(), Some(stats(&rows, self.axis(rows.rank_hint()))?))?;
        }
        Ok(())
    }

    fn axis(&self, rank: Option<usize>) -> Option<isize> {
        self.channel_axis.filter(|&axis| rank.is_none_or(|rank| wrap_axis(axis, rank).is_ok()))
    }

    fn of_tables(&self, tables: &Tables) -> Result<Vec<Subject>> {
        let mut survey = Survey::of_all(tables, true)?;
        let read = survey.names();
        let names = &read[..read.len() - survey.images.len()];
        let mut figures: HashMap<String, Option<Figures>> = HashMap::new();
        tables.for_each("reading", &read, |rows| {
            survey.add(&rows)?;
            for name in names {
                let Some(column) = tables.tensors(&rows, name)? else { continue };
                let place = format_args!("{}: column {name:?}", tables.label);
                let figures = figures.entry(name.into()).or_default();
                self.add(figures, (&column).into()).map_err(|error| blame(error, place))?;
            }
            for images in &survey.images {
                let figures = figures.entry(images.name.clone()).or_default();
                self.add_pixels(figures, &rows, images)
                    .map_err(|error| blame(error, &tables.label))?;
            }
            Ok(())
        })?;
        let mut subjects = Vec::new();
        let Findings { tensors, images: mut encoded, clips: all_clips } = survey.finish();
        for found in tensors {
            let figures = figures.remove(&found.name).flatten();
            subjects.push(Subject::new(&found.name, found.dtype, found.shapes, figures));
        }
        encoded.retain(|images| all_clips.iter().all(|clips| clips.name != images.name));
        for images in encoded {
            let figures = figures.remove(&images.name).flatten();
            let mut subject = Subject::new(&images.name, "image", images.shapes.clone(), figures);
            subject.images = Some(images);
            subjects.push(subject);
        }
        for mut clips in all_clips {
            let figures = clips.figures.take();
            let mut subject = Subject::new(&clips.name, "audio", clips.shapes.clone(), figures);
            subject.clips = Some(clips);
            subjects.push(subject);
        }
        tables.require_tensors(!subjects.is_empty())?;
        for why in tables.irregular().values() {
            warn(format!("left out a column that holds no tensors: {why}"));
        }
        Ok(subjects)
    }

    /// Merges in the pixels of the sound images among `rows`, which were the last to be surveyed.
    fn add_pixels(
        &self,
        figures: &mut Option<Figures>,
        rows: &Table,
        found: &Images,
    ) -> Result<()> {
        for some in found.last_sound.chunks(STEP_ROWS) {
            let how = DecodeImage::new().errors(OnBroken::Null);
            let pixels = images::decode(rows, some, &found.name, how)?;
            let list: Vec<_> = pixels.iter().flatten().map(Row::from).collect();
            if !list.is_empty() {
                self.add(figures, (&list).into())?;
            }
        }
        Ok(())
    }

    fn of_samples(&self, table: &ArrayTable, label: &str) -> Result<Vec<Subject>> {
        let all: Vec<_> = (0..table.rows as i64).collect();
        let mut subjects = Vec::new();
        for (name, column) in &table.columns {
            let progress = Progress::of_rows("reading", table.rows);
            let mut figures = None;
            for some in all.chunks(STEP_ROWS) {
                let place = format_args!("{label}: column {name:?}");
                column
                    .with_rows(some, |rows| self.add(&mut figures, rows))
                    .map_err(|e| blame(e, place))?;
                progress.advance(some.len())?;
            }
            subjects.push(Subject::new(name, column.dtype(), column.shapes()?, figures));
        }
        Ok(subjects)
    }

    fn of_arrays(&self, arrays: &Arrays) -> Result<Vec<Subject>> {
        let (progress, mut subjects) = (Progress::of_bytes("reading", arrays.nbytes()), Vec::new());
        for (index, entry) in arrays.entries().iter().enumerate() {
            let (tensor, mut shapes) = (arrays.get_any(index)?, Shapes::default());
            shapes.add(Some(&entry.shape));
            let figures = matches!(entry.stored, StoredType::Known(dtype) if is_real(dtype))
                .then(|| Figures::of(&tensor, self.axis(Some(entry.shape.len()))))
                .transpose()
                .map_err(|error| blame(error, arrays.place(index)))?;
            subjects.push(Subject::new(&entry.name, &entry.stored, shapes, figures));
            progress.advance(entry.nbytes)?;
        }
        Ok(subjects)
    }
}

fn is_real(dtype: DType) -> bool {
    dtype.kind() != Kind::Complex
}
