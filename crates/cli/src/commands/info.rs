//! `stridewise info`

use std::path::PathBuf;

use serde_json::{Value, json};
use stridewise::Result;
use stridewise::internal::{Format, TableMethods};

use crate::input::{Arrays, Input, Named, Selection, Surveyed, Tables};
use crate::terminal::Report;
use crate::terminal::numbers::{counted, grouped, size};

/// Checking the CRCs of this much takes no time that anyone would notice.
const CHECKED_BYTES: usize = 64 << 20;

/// List the tensors or the columns of a file, with their dtypes and shapes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stridewise info model.safetensors
  stridewise info shards/ --json")]
pub(crate) struct Info {
    /// A file, a folder or a quoted glob
    path: PathBuf,

    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What was found, both for people and for scripts.
struct Listing {
    format: Format,
    contents: String,
    headings: &'static [&'static str],
    lines: Vec<Vec<String>>,
    json: Value,
}

impl Info {
    pub fn run(self) -> Result<()> {
        let input = Input::open_one(&self.path, &self.selection)?;
        let Listing { format, contents, headings, lines, mut json } = match &input {
            Input::Tables(tables) => list_columns(tables)?,
            Input::Arrays(arrays) => list_tensors(arrays)?,
        };
        let files = input.files();
        let stored: u64 = files.iter().flat_map(|file| file.metadata()).map(|f| f.len()).sum();
        if self.json {
            json["path"] = input.label().into();
            json["format"] = format.to_string().to_lowercase().replace(' ', "_").into();
            json["files"] = files.iter().map(|file| file.to_string_lossy()).collect();
            json["file_bytes"] = stored.into();
            json["metadata"] = json!(input.metadata());
            return Report::json(&json).print();
        }
        let mut report = Report::default();
        let among = if files.len() > 1 {
            format!(" in {}", counted(files.len(), "file"))
        } else {
            String::new()
        };
        report.line(format!(
            "{}: {format}, {}{among}, {contents}",
            input.label(),
            size(stored as usize)
        ));
        report.grid(headings, lines);
        report.metadata(input.metadata());
        report.print()
    }
}

fn list_tensors(arrays: &Arrays) -> Result<Listing> {
    let entries = arrays.entries();
    if arrays.nbytes() <= CHECKED_BYTES {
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
        format: arrays.sources[0].format,
        contents: format!("{}, {}", counted(entries.len(), "tensor"), counted(elements, "value")),
        headings: &["tensor", "dtype", "shape", ">size"],
        lines,
        json: json!({ "kind": "tensors", "tensors": tensors, "values": elements }),
    })
}

fn list_columns(tables: &Tables) -> Result<Listing> {
    let surveyed = tables.survey(|_| Ok(()))?;
    let (mut lines, mut columns) = (Vec::new(), Vec::new());
    for name in tables.model.column_names() {
        let stored = tables.model.stored_type(name)?.unwrap_or_default();
        let mut column = json!({ "name": name, "stored_as": stored, "dtype": null });
        let mut cells = [const { String::new() }; 4];
        if let Some(Surveyed { dtype, shapes, .. }) = surveyed.iter().find(|c| c.name == name) {
            let nbytes = shapes.elements.saturating_mul(dtype.size());
            (column["dtype"], column["bytes"]) = (dtype.name().into(), nbytes.into());
            shapes.describe(&mut column);
            cells = [dtype.to_string(), shapes.to_string(), grouped(shapes.nulls), size(nbytes)];
        }
        lines.push([name.to_owned()].into_iter().chain(cells).chain([stored]).collect());
        columns.push(column);
    }
    Ok(Listing {
        format: tables.format,
        contents: format!("{}, {}", counted(tables.rows, "row"), counted(columns.len(), "column")),
        headings: &["column", "dtype", "row shape", ">nulls", ">size", "stored as"],
        lines,
        json: json!({ "kind": "table", "rows": tables.rows, "columns": columns }),
    })
}
