//! `stridewise diff`

mod tables;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::json;
use stridewise::{Result, Tensor};
use stridewise_core::error::{bail, error};
use stridewise_store::url::shown;
use stridewise_table::format::bundle::StoredType;

use crate::input::{Access, Arrays, Flattened, Input, Named, Selection, Tables};
use crate::terminal::numbers::{counted, grouped};
use crate::terminal::{Progress, Report, tell};
use values::{Difference, Position, Tolerance};

/// Compare two files: which tensors differ, where first, and by how much
#[derive(clap::Args)]
#[command(after_help = "\
Values are the same if |a - b| <= atol + rtol * |b|, and NaN is the same as NaN. Dtypes must agree
too, unless a tolerance is given. Formats, order and metadata need not.

Exit status: 0 if they are the same, 1 if they differ, 2 for trouble.

Examples:
  stridewise diff table.arrow table.parquet
  stridewise diff model.safetensors half.safetensors --rtol 0.004")]
pub(crate) struct Diff {
    /// A file, a folder, a quoted glob or a URL
    a: PathBuf,

    /// Another, in any format
    b: PathBuf,

    /// The absolute tolerance
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = parse_tolerance)]
    atol: Option<f64>,

    /// The tolerance as a share of B's value
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = parse_tolerance)]
    rtol: Option<f64>,

    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: Access,
}

impl Diff {
    /// Gives whether they are the same.
    pub fn run(mut self) -> Result<bool> {
        self.selection.lenient = true;
        let a = Input::open_one(&self.a, &self.selection, &self.access)?;
        let b = Input::open_one(&self.b, &self.selection, &self.access)?;
        let (noun, all) = match (&a, &b) {
            (Input::Tables(a), Input::Tables(b)) => ("column", self.of_tables(a, b)?),
            (Input::Arrays(a), Input::Arrays(b)) => ("tensor", self.of_arrays(&**a, b, false)?),
            (Input::Tables(a), Input::Arrays(b)) => ("tensor", self.across(a, b, false)?),
            (Input::Arrays(a), Input::Tables(b)) => ("tensor", self.across(b, a, true)?),
        };
        if all.is_empty() && !self.selection.only.is_empty() {
            bail!(Key, "--only matches nothing in {} or {}", a.label(), b.label());
        }
        let found: Vec<_> = all.iter().filter(|difference| difference.is_found()).collect();
        if self.json {
            let differences: Vec<_> = found.iter().map(|difference| difference.json()).collect();
            let json = json!({ "same": found.is_empty(), "compared": all.len(), "differences": differences });
            return Report::json(&json).print().map(|()| found.is_empty());
        }
        let count = counted(all.len(), noun);
        let verdict = match found.len() {
            0 => format!("are the same: {count}"),
            some => format!("differ in {} of {count}", grouped(some)),
        };
        let mut report = Report::new(format!("{} and {} {verdict}", a.label(), b.label()));
        let lines = found.iter().flat_map(|difference| {
            let names =
                [difference.name.clone()].into_iter().chain(std::iter::repeat(String::new()));
            names.zip(difference.describe()).map(|(name, part)| vec![name, part])
        });
        report.grid(&[noun, "difference"], lines);
        report.print()?;
        if a.metadata() != b.metadata() {
            tell("note", "their metadata differs, which does not count");
        }
        Ok(found.is_empty())
    }

    fn tolerance(&self) -> Tolerance {
        Tolerance { absolute: self.atol.unwrap_or(0.0), relative: self.rtol.unwrap_or(0.0) }
    }

    /// Whether the two types may be compared without a word.
    fn may_differ_in_dtype(&self) -> bool {
        self.atol.or(self.rtol).is_some()
    }

    fn only_in(&self, name: &str, is_in_b: bool) -> Difference {
        let side = shown(if is_in_b { &self.b } else { &self.a });
        let mut difference = Difference::new(name);
        difference.reasons.push(format!("only in {side}"));
        difference
    }

    /// Compares a table as `convert` would take it apart.
    fn across(&self, tables: &Tables, arrays: &Arrays, swapped: bool) -> Result<Vec<Difference>> {
        let flattened = Flattened::new(tables, None)?;
        let mut all = self.of_arrays(&flattened, arrays, swapped)?;
        all.extend(flattened.left_out.iter().map(|name| self.only_in(name, swapped)));
        Ok(all)
    }

    /// `left` is A, unless the two are `swapped`.
    fn of_arrays(
        &self,
        left: &dyn Named,
        right: &Arrays,
        swapped: bool,
    ) -> Result<Vec<Difference>> {
        let names = right.entries().iter().map(|entry| entry.name.as_str());
        let mut unmatched: HashMap<_, _> = names.zip(0..).collect();
        // The one tensor of an npy file has no name of its own.
        let lone = match (left.entries(), right.entries()) {
            ([a], [b]) if a.name == "array" || b.name == "array" => Some(b.name.as_str()),
            _ => None,
        };
        let (progress, mut all) = (Progress::of_bytes("comparing", left.nbytes()), Vec::new());
        for (index, entry) in left.entries().iter().enumerate() {
            let Some(other) = unmatched.remove(lone.unwrap_or(&entry.name)) else {
                all.push(self.only_in(&entry.name, swapped));
                continue;
            };
            let mut difference = Difference::new(&entry.name);
            let [a, b] = in_order([entry, &right.entries()[other]], swapped);
            let are_ours = [a, b].iter().all(|entry| matches!(entry.stored, StoredType::Known(_)));
            if a.stored != b.stored && !(are_ours && self.may_differ_in_dtype()) {
                difference.reasons.push(format!("dtype {} against {}", a.stored, b.stored));
            }
            let whole = right.get_any(other)?;
            if a.shape != b.shape {
                difference.reasons.push(format!("shape {:?} against {:?}", a.shape, b.shape));
            } else if are_ours {
                let mut place = Position { row: None, shape: &a.shape, before: 0 };
                let mut start = 0;
                left.visit(index, &mut |part| {
                    let end = start + part.shape().first().map_or(0, |&rows| rows as isize);
                    let twin = if a.shape.is_empty() {
                        whole.clone()
                    } else {
                        whole.index(&[(start..end).into()])?
                    };
                    difference.compare(
                        in_order([&part, &twin], swapped),
                        place,
                        self.tolerance(),
                    )?;
                    (start, place.before) = (end, place.before + part.layout().size());
                    progress.advance(part.layout().nbytes())
                })?;
            } else if a.stored == b.stored {
                left.visit(index, &mut |bytes: Tensor| {
                    if bytes.as_slice::<u8>()? != whole.as_slice::<u8>()? {
                        difference.reasons.push(format!("the bytes of its {} values", a.stored));
                    }
                    progress.advance(entry.nbytes)
                })?;
            }
            all.push(difference);
        }
        let rest =
            right.entries().iter().filter(|entry| unmatched.contains_key(entry.name.as_str()));
        all.extend(rest.map(|entry| self.only_in(&entry.name, !swapped)));
        Ok(all)
    }
}

fn in_order<T>([left, right]: [T; 2], swapped: bool) -> [T; 2] {
    if swapped { [right, left] } else { [left, right] }
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance = text.parse().ok().filter(|&tolerance: &f64| tolerance >= 0.0);
    tolerance.ok_or_else(|| error!(Value, "a tolerance is a number, 0 or more"))
}
