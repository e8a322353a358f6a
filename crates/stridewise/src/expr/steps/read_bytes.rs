//! `read_bytes`.

use std::cell::RefCell;
use std::fmt;

use stridewise_core::error::{Error, Result, bail};
use stridewise_store::named::NamedFiles;
use stridewise_store::system::is_absent;

use crate::expr::{Call, Context, Expr, Holds, Outline, Properties, Step, Value};

impl Expr {
    /// The contents of the file at the row's path or URL, or at each in a list. Bytes stay as they
    /// are. The files of a batch are fetched together.
    ///
    /// With a `base`, paths are relative to that folder or URL, and may not leave it. Without one,
    /// a table from a URL may not name local files. The table's own storage options are used for its
    /// store, or for any if it is local, and otherwise those of the environment.
    pub fn read_bytes(&self, base: Option<&str>) -> Self {
        let call = base.into_iter().fold(Call::new("read_bytes"), Call::argument);
        self.then(call, ReadBytes(NamedFiles::new(base)))
    }

    /// Whether the last step is [`Expr::read_bytes`].
    pub(crate) fn fetches(&self) -> bool {
        self.step_as::<ReadBytes>().is_some()
    }
}

pub(in crate::expr) struct ReadBytes(NamedFiles);

impl ReadBytes {
    /// What [`Step::run`] gives for each of `rows`, which are of one table.
    pub fn run_together(&self, rows: &[Context<'_>]) -> Result<Vec<Result<Value>>> {
        let Some(first) = rows.first() else { return Ok(Vec::new()) };
        let paths = RefCell::new(Vec::new());
        let mut starts = Vec::with_capacity(rows.len());
        for row in rows {
            starts.push(paths.borrow().len());
            // A row that fails here fails at the same item below.
            _ = row.each_item(&|item| {
                if let Value::Text(path) = item.input(0) {
                    paths.borrow_mut().push(path.clone());
                }
                Ok(Value::Null)
            });
        }
        let paths = paths.into_inner();
        let names: Vec<&str> = paths.iter().map(|path| &**path).collect();
        let files = self.0.read(&names, first.evaluator.home.as_deref())?;
        let contents = |(row, &start): (&Context<'_>, &usize)| {
            let files = RefCell::new(files[start..].iter().cloned());
            row.each_item(&|item| match item.input(0) {
                Value::Text(_) => {
                    let file = files.borrow_mut().next().expect("each path has been read");
                    file.map(Value::Bytes).map_err(mark_if_missing)
                }
                bytes @ Value::Bytes(_) => Ok(bytes.clone()),
                other => bail!(Type, "the row is {}, not a path or a URL", other.kind()),
            })
        };
        Ok(rows.iter().zip(&starts).map(contents).collect())
    }
}

impl Step for ReadBytes {
    fn check(&self, _: &[Expr]) -> Result<()> {
        self.0.check()
    }

    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].each_item(|item| {
            if !item.may_hold(Holds::Text) && item.holds != Holds::Bytes {
                bail!(
                    Type,
                    "the rows are {}, not paths or URLs; apply can make those",
                    item.kind()
                );
            }
            Ok(Outline::opaque(Holds::Bytes))
        })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        self.run_together(&[*row])?.remove(0)
    }
}

/// The cause of an error for a file that a row names, and that does not exist.
#[derive(Debug)]
pub(crate) struct MissingFile;

impl MissingFile {
    /// Whether it is the cause of `error`. The row is then at fault, as one with a broken image is.
    pub fn caused(error: &Error) -> bool {
        std::error::Error::source(error).is_some_and(|cause| cause.is::<Self>())
    }
}

fn mark_if_missing(error: Error) -> Error {
    if is_absent(&error) { error.caused_by(MissingFile) } else { error }
}

impl fmt::Display for MissingFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row names a file that does not exist")
    }
}

impl std::error::Error for MissingFile {}
