//! What `batch` says that it has written.

use serde_json::json;
use stridewise_store::location::Location;

use super::column::Batched;
use crate::terminal::Report;
use crate::terminal::numbers::{counted, grouped, size};

#[derive(Default)]
pub(super) struct Outcome<'a> {
    pub rows: usize,
    pub batches: usize,
    pub nbytes: usize,
    pub seconds: f64,
    pub columns: Vec<Batched>,
    /// The name of the tensor that says which rows of the input a batch holds.
    pub row_index: String,
    pub left_out: Vec<&'a str>,
}

impl Outcome<'_> {
    pub fn text(&self, input: &str, output: &Location) -> Report {
        let (rows, batches) = (counted(self.rows, "row"), counted(self.batches, "batch"));
        let mut report = Report::new(format!("{input}: {rows} -> {batches} in {output}"));
        let line = |column: &Batched| {
            vec![
                column.found.name.clone(),
                column.dtype.to_string(),
                column.found.shapes.to_string(),
                column.batches.to_string(),
                format!("{:.1}%", 100.0 * column.padding()),
            ]
        };
        let headings = ["column", "dtype", "row shape", "batch shape", ">padding"];
        report.grid(&headings, self.columns.iter().map(line));
        report.line("");
        let extras = self.columns.iter().flat_map(|column| &column.extras);
        let extras: Vec<_> = extras.chain([&self.row_index]).map(String::as_str).collect();
        report.line(format!("also in each batch: {}", extras.join(", ")));
        if !self.left_out.is_empty() {
            report.line(format!("left out, not tensors: {}", self.left_out.join(", ")));
        }
        let time = match self.seconds {
            seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1e3),
            seconds => format!("{seconds:.2} s"),
        };
        let [rows, nbytes] = [self.rows, self.nbytes].map(|n| (n as f64 / self.seconds) as usize);
        let rates = format!("{} rows/s, {}/s", grouped(rows), size(nbytes));
        report.line(format!("wrote {} in {time}: {rates}", size(self.nbytes)));
        report
    }

    pub fn json(&self) -> Report {
        let column = |column: &Batched| {
            let (name, dtype) = (&column.found.name, column.dtype.name());
            let mut json = json!({ "name": name, "dtype": dtype, "padding": column.padding() });
            column.found.shapes.describe(&mut json);
            json
        };
        Report::json(&json!({
            "rows": self.rows,
            "batches": self.batches,
            "bytes": self.nbytes,
            "seconds": self.seconds,
            "columns": self.columns.iter().map(column).collect::<Vec<_>>(),
            "left_out": self.left_out,
        }))
    }
}
