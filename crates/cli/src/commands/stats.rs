//! `stridewise stats`

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use stridewise::internal::{DTypeMethods, Kind, RowsMethods, StoredType, wrap_axis};
use stridewise::{DType, Result, Rows, Stats as Figures, stats};

use crate::input::{Arranged, Arrays, Input, Named, Selection, Surveyed, Tables, blame};
use crate::shapes::Shapes;
use crate::terminal::numbers::{counted, grouped, rounded, to_json};
use crate::terminal::{Progress, Report};

const MAX_BINS: usize = 12;
const BAR_WIDTH: usize = 40;
/// How many arrays of a folder are open at a time.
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
    /// A file, a folder or a quoted glob
    path: PathBuf,

    /// Give figures for each index of this axis of a row or a tensor, wherever there is one
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    channel_axis: Option<isize>,

    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A tensor or a column.
struct Subject {
    name: String,
    dtype: String,
    shapes: Shapes,
    /// None for a type that we do not compute with.
    figures: Option<Figures>,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let input = Input::open_one(&self.path, &self.selection)?;
        let (rows, subjects) = match &input {
            Input::Tables(tables) => (Some(tables.rows), self.of_tables(tables)?),
            Input::Arrays(arrays) => {
                // A folder of samples is a table, and any other arrays are taken one by one.
                let dtypes = Arranged::dtypes_of(arrays).ok().filter(|_| arrays.is_collection);
                let arranged = dtypes.as_ref().and_then(|d| Arranged::new(arrays, d, None).ok());
                match arranged.filter(|table| table.rows == arrays.sources.len() && table.rows > 1)
                {
                    Some(table) => (Some(table.rows), self.of_samples(&table, input.label())?),
                    None => (None, self.of_arrays(arrays)?),
                }
            }
        };
        if self.json {
            let list: Value = subjects.iter().map(|subject| subject.json(rows.is_some())).collect();
            let json = match rows {
                Some(rows) => json!({ "kind": "table", "rows": rows, "columns": list }),
                None => json!({ "kind": "tensors", "tensors": list }),
            };
            return Report::json(&json).print();
        }
        let (mut report, noun) = (Report::default(), if rows.is_some() { "row" } else { "tensor" });
        report.line(format!(
            "{}: {}",
            input.label(),
            counted(rows.unwrap_or(subjects.len()), noun)
        ));
        let [title, shape] =
            if rows.is_some() { ["column", "row shape"] } else { ["tensor", "shape"] };
        let headings = [title, "dtype", shape, ">values", ">NaN", ">mean", ">std", ">min", ">max"];
        report.grid(&headings, subjects.iter().flat_map(Subject::lines));
        for Subject { name, shapes, .. } in subjects.iter().filter(|s| s.shapes.lengths.len() > 1) {
            let title = format!(">length of {name}");
            report.grid(&[&title, ">rows", ""], histogram(&shapes.lengths));
        }
        report.print()
    }

    /// Merges the figures of more rows into those so far.
    fn add(&self, figures: &mut Option<Figures>, rows: Rows<'_>) -> Result<()> {
        if is_real(rows.dtype(None)?) {
            let more = stats(&rows, self.axis(rows.rank_hint()))?;
            *figures =
                Some(figures.as_ref().map_or(Ok(more.clone()), |so_far| so_far.merge(&more))?);
        }
        Ok(())
    }

    fn axis(&self, rank: Option<usize>) -> Option<isize> {
        self.channel_axis.filter(|&axis| rank.is_none_or(|rank| wrap_axis(axis, rank).is_ok()))
    }

    fn of_tables(&self, tables: &Tables) -> Result<Vec<Subject>> {
        let names = tables.model.tensor_names();
        let mut figures = vec![None; names.len()];
        let columns = tables.survey(|table| {
            names.iter().zip(&mut figures).try_for_each(|(name, figures)| {
                let place = format_args!("{}: column {name:?}", tables.label);
                self.add(figures, (&table.column(name)?).into()).map_err(|e| blame(e, place))
            })
        })?;
        let subject = |(Surveyed { name, dtype, shapes }, figures)| Subject {
            name,
            dtype: dtype.to_string(),
            shapes,
            figures,
        };
        Ok(columns.into_iter().zip(figures).map(subject).collect())
    }

    fn of_samples(&self, table: &Arranged<'_>, label: &str) -> Result<Vec<Subject>> {
        let all: Vec<_> = (0..table.rows as i64).collect();
        let mut subjects = Vec::new();
        for (name, cells) in &table.columns {
            let progress = Progress::of_rows("reading", table.rows);
            let (mut shapes, mut figures) = (Shapes::default(), None);
            cells.for_each_shape(|shape| shapes.add(shape))?;
            for some in all.chunks(STEP_ROWS) {
                let place = format_args!("{label}: column {name:?}");
                cells
                    .with_rows(some, |rows| self.add(&mut figures, rows))
                    .map_err(|e| blame(e, place))?;
                progress.advance(some.len())?;
            }
            subjects.push(Subject {
                name: name.clone(),
                dtype: cells.dtype().to_string(),
                shapes,
                figures,
            });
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
            subjects.push(Subject {
                name: entry.name.clone(),
                dtype: entry.stored.to_string(),
                shapes,
                figures,
            });
            progress.advance(entry.nbytes)?;
        }
        Ok(subjects)
    }
}

fn is_real(dtype: DType) -> bool {
    dtype.kind() != Kind::Complex
}

impl Subject {
    /// One line, or a title and then a line for each channel.
    fn lines(&self) -> Vec<Vec<String>> {
        let title = vec![self.name.clone(), self.dtype.clone(), self.shapes.to_string()];
        let Some(figures) = &self.figures else { return vec![title] };
        let columns: [Vec<String>; 6] = [
            figures.count().into_iter().map(|count| grouped(count as usize)).collect(),
            figures.nan_count().into_iter().map(|count| grouped(count as usize)).collect(),
            figures.mean().into_iter().map(rounded).collect(),
            figures.std().into_iter().map(rounded).collect(),
            figures.min().into_iter().map(rounded).collect(),
            figures.max().into_iter().map(rounded).collect(),
        ];
        let line = |start: Vec<String>, channel: usize| {
            start.into_iter().chain(columns.iter().map(|cells| cells[channel].clone())).collect()
        };
        if !figures.is_per_channel() {
            return vec![line(title, 0)];
        }
        let channel = |at| line(vec![format!("  channel {at}"), String::new(), String::new()], at);
        [title].into_iter().chain((0..columns[0].len()).map(channel)).collect()
    }

    fn json(&self, is_column: bool) -> Value {
        let mut json =
            json!({ "name": self.name, "dtype": self.dtype, "shape": self.shapes.common() });
        if is_column {
            self.shapes.describe(&mut json);
            let lengths = self.shapes.lengths.iter();
            json["lengths"] =
                lengths.map(|(length, rows)| json!({ "length": length, "rows": rows })).collect();
        }
        let Some(figures) = &self.figures else { return json };
        let fields: [(_, Vec<Value>); 6] = [
            ("count", figures.count().into_iter().map(Value::from).collect()),
            ("nan_count", figures.nan_count().into_iter().map(Value::from).collect()),
            ("mean", figures.mean().into_iter().map(to_json).collect()),
            ("std", figures.std().into_iter().map(to_json).collect()),
            ("min", figures.min().into_iter().map(to_json).collect()),
            ("max", figures.max().into_iter().map(to_json).collect()),
        ];
        for (key, mut values) in fields {
            json[key] =
                if figures.is_per_channel() { values.into() } else { values.swap_remove(0) };
        }
        json
    }
}

/// Bins of equal width: the lengths in each, its count of rows, and its bar.
fn histogram(lengths: &BTreeMap<usize, usize>) -> Vec<Vec<String>> {
    let (Some(&least), Some(&most)) = (lengths.keys().next(), lengths.keys().next_back()) else {
        return Vec::new();
    };
    let width = (most - least + 1).div_ceil(MAX_BINS);
    let bin = |first: usize| {
        let last = most.min(first + width - 1);
        (first, last, lengths.range(first..=last).map(|(_, rows)| rows).sum::<usize>())
    };
    let bins: Vec<_> = (least..=most).step_by(width).map(bin).collect();
    let fullest = bins.iter().map(|bin| bin.2).max().unwrap_or(1);
    let line = |(first, last, rows): (usize, usize, usize)| {
        let label = if first == last { first.to_string() } else { format!("{first}..{last}") };
        vec![label, grouped(rows), "█".repeat((rows * BAR_WIDTH).div_ceil(fullest))]
    };
    bins.into_iter().map(line).collect()
}
