//! `stridewise info`

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde_json::{Value, json};
use stridewise::Result;
use stridewise_table::format::Format;

use crate::input::{
    Access, Arrays, Findings, Input, Named, Selection, Survey, Surveyed, Tables, stored,
};
use crate::terminal::Report;
use crate::terminal::numbers::{counted, grouped, size};

/// Checking the CRCs of this much takes no time that anyone would notice.
const CHECKED_BYTES: usize = 64 << 20;
/// Files at URLs are read through only if they are as small as this, unless the user asks.
const FETCHED_BYTES: usize = 256 << 10;

/// List the tensors or the columns of a file, with their dtypes and shapes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stridewise info model.safetensors
  stridewise info shards/ --json
  stridewise info s3://bucket/photos --split train")]
pub(crate) struct Info {
    /// A file, a folder, a quoted glob or a URL
    path: PathBuf,

    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Read every row of a table at a URL too, and not only its footers
    #[arg(long)]
    all_rows: bool,

    #[command(flatten)]
    access: Access,
}

/// What was found, both for people and for scripts.
struct Listing {
    /// `None` for files of images.
    format: Option<Format>,
    contents: String,
    headings: &'static [&'static str],
    lines: Vec<Vec<String>>,
    remarks: Vec<String>,
    json: Value,
}

impl Info {
    pub fn run(self) -> Result<()> {
        let access = self.access.for_a_look((!self.all_rows).then_some(usize::MAX));
        let input = Input::open_one(&self.path, &self.selection, &access)?;
        let (files, stored) = (input.files(), input.file_bytes());
        let reads_values =
            files.iter().all(|file| file.is_local()) || self.all_rows || stored <= FETCHED_BYTES;
        let Listing { format, contents, headings, lines, remarks, mut json } = match &input {
            Input::Tables(tables) => list_columns(tables, reads_values)?,
            Input::Arrays(arrays) => list_tensors(arrays, reads_values)?,
        };
        let format = format.map_or("images".into(), |format| format.to_string());
        if self.json {
            json["path"] = input.label().into();
            json["format"] = format.to_lowercase().replace(' ', "_").into();
            json["files"] = files.iter().map(ToString::to_string).collect();
            json["file_bytes"] = stored.into();
            json["metadata"] = json!(input.metadata());
            return Report::json(&json).print();
        }
        let among = if files.len() > 1 {
            format!(" in {}", counted(files.len(), "file"))
        } else {
            String::new()
        };
        let mut report = Report::new(format!(
            "{}: {format}, {}{among}, {contents}",
            input.label(),
            size(stored)
        ));
        report.grid(headings, lines);
        if !remarks.is_empty() {
            report.line("");
            remarks.iter().for_each(|remark| report.line(remark));
        }
        report.metadata(input.metadata());
        report.print()
    }
}

fn list_tensors(arrays: &Arrays, reads_values: bool) -> Result<Listing> {
    let entries = arrays.entries();
    if reads_values && arrays.nbytes() <= CHECKED_BYTES {
        (0..entries.len()).try_for_each(|index| arrays.get_any(index).map(drop))?;
    }
    let (mut lines, mut tensors, mut elements) = (Vec::new(), Vec::new(), 0_usize);
    for entry in entries {
        let (name, dtype, shape) = (&entry.name, entry.stored.to_string(), &entry.shape);
        elements = elements.saturating_add(shape.iter().fold(1, |n, &m| m.saturating_mul(n)));
        tensors
            .push(json!({ "name": name, "dtype": dtype, "shape": shape, "bytes": entry.nbytes }));
        lines.push(vec![name.clone(), dtype, format!("{shape:?}"), size(entry.nbytes)]);
    }
    Ok(Listing {
        format: Some(arrays.bundles[0].format),
        contents: format!("{}, {}", counted(entries.len(), "tensor"), counted(elements, "value")),
        headings: &["tensor", "dtype", "shape", ">size"],
        lines,
        remarks: Vec::new(),
        json: json!({ "kind": "tensors", "tensors": tensors, "values": elements }),
    })
}

fn list_columns(tables: &Tables, reads_rows: bool) -> Result<Listing> {
    let mut survey = Survey::of_all(tables, false)?;
    if reads_rows {
        tables.for_each("reading", &tables.schema.column_names(), |rows| survey.add(&rows))?;
    }
    let found = &survey.finish();
    let tensors = found.tensors.iter().map(|column| (column.name.as_str(), column)).collect();
    let mut columns =
        Columns { tables, reads_rows, found, tensors, lines: Vec::new(), remarks: Vec::new() };
    let (others, mut described) = (tables.other_names(), Vec::new());
    let others: HashSet<_> = others.into_iter().collect();
    for name in tables.schema.column_names() {
        let mut column = columns.describe(name, "")?;
        let children =
            if others.contains(name) { stored::children(&tables.schema, name) } else { Vec::new() };
        if !children.is_empty() {
            let children = children.iter().map(|child| columns.describe(child, "  "));
            column["children"] = children.collect::<Result<_>>()?;
        }
        described.push(column);
    }
    let Columns { lines, mut remarks, .. } = columns;
    if !reads_rows {
        remarks.push("Only footers were read: --all-rows finds shapes, nulls and sizes.".into());
    }
    let rows = tables.counted_rows().map_or("rows not counted".into(), |rows| counted(rows, "row"));
    let count = counted(described.len(), "column");
    Ok(Listing {
        format: tables.format(),
        contents: format!("{rows}, {count}"),
        headings: &["column", "dtype", "row shape", ">nulls", ">size", "stored as"],
        lines,
        remarks,
        json: json!({
            "kind": "table",
            "rows": tables.counted_rows(),
            "all_rows_read": reads_rows,
            "columns": described,
        }),
    })
}

/// What a table's columns and their children hold, and the text about them so far.
struct Columns<'a> {
    tables: &'a Tables,
    reads_rows: bool,
    found: &'a Findings,
    tensors: HashMap<&'a str, &'a Surveyed>,
    lines: Vec<Vec<String>>,
    remarks: Vec<String>,
}

impl Columns<'_> {
    /// Adds the line of a column, and gives the same as JSON.
    fn describe(&mut self, name: &str, indent: &str) -> Result<Value> {
        let stored = self.tables.schema.stored_type(name)?.unwrap_or_default();
        let mut json = json!({ "name": name, "stored_as": stored, "dtype": null });
        let mut cells = [const { String::new() }; 4];
        if let Some(found @ Surveyed { dtype, shapes, .. }) = self.tensors.get(name) {
            (json["dtype"], cells[0]) = (dtype.name().into(), dtype.to_string());
            if self.reads_rows {
                shapes.describe(&mut json);
                json["bytes"] = found.nbytes().into();
                cells[1..].clone_from_slice(&[
                    shapes.to_string(),
                    grouped(shapes.nulls),
                    size(found.nbytes()),
                ]);
            } else {
                let declared = self.declared_shape(name)?;
                cells[1] = declared.as_deref().map_or("unknown".into(), with_open_extents);
                json["shape"] = json!(declared);
            }
        } else if let Some(clips) = self.found.clips.iter().find(|clips| clips.name == name) {
            json["audio"] = clips.json();
            let shapes = clips.shapes.to_string();
            cells = ["audio".into(), shapes, grouped(clips.nulls), size(clips.nbytes)];
            self.remarks.push(format!("{name}: {}", clips.summary()));
        } else if let Some(images) = self.found.images.iter().find(|images| images.name == name) {
            json["images"] = images.json();
            let (shapes, nulls) = (images.shapes.to_string(), grouped(images.nulls()));
            cells = ["image".into(), shapes, nulls, size(images.nbytes)];
            self.remarks.push(format!("{name}: {}", images.summary()));
        } else if let Some(why) = self.tables.irregular().get(name) {
            json["not_tensors"] = why.to_string().into();
            self.remarks.push(format!("not tensors: {why}"));
        }
        let title = format!("{indent}{name}");
        self.lines.push([title].into_iter().chain(cells).chain([stored]).collect());
        Ok(json)
    }

    /// What the type of a column of tensors says of its rows' shapes.
    fn declared_shape(&self, name: &str) -> Result<Option<Vec<Option<usize>>>> {
        let column = self.tables.schema.column(name)?;
        Ok(match column.row_shape() {
            Some(shape) => Some(shape.iter().copied().map(Some).collect()),
            None => column.rank().ok().flatten().map(|rank| vec![None; rank]),
        })
    }
}

/// Such as `[?, 12]`.
fn with_open_extents(shape: &[Option<usize>]) -> String {
    let extent = |extent: &Option<usize>| extent.map_or("?".into(), |extent| extent.to_string());
    format!("[{}]", shape.iter().map(extent).collect::<Vec<_>>().join(", "))
}
