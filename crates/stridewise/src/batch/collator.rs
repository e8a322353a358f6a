//! Several fields as one batch.

use std::sync::Arc;

use stridewise_core::internal::ErrorMethods;
use stridewise_core::{Error, Result, Tensor, bail, error};

use super::Field;
use crate::{Column, Rows, Table};

/// Makes a batch of named outputs from rows of a table.
///
/// ```
/// use stridewise::{Collator, Column, Field, Row, Table, Tensor};
///
/// let (long, short) = (Tensor::from_vec(vec![1, 2, 3], &[3])?, Tensor::from_vec(vec![4], &[1])?);
/// let tokens = Column::from_rows(&[Row::from(&long), Row::from(&short)], None)?;
/// let table = Table::from_columns([("tokens", tokens)])?;
///
/// let collator = Collator::new([("ids", Field::new().source("tokens").lengths("lengths"))])?;
/// let batch = collator.run(&table, Some(&[1, 0]))?;
/// assert_eq!(batch.tensor("ids")?.as_slice::<i32>()?, [4, 0, 0, 1, 2, 3]);
/// assert_eq!(batch.tensor("lengths")?.as_slice::<i64>()?, [1, 3]);
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Collator {
    pub(crate) fields: Arc<[(String, Field)]>,
    names: Arc<[String]>,
}

/// Each field's output, followed by its extra ones.
#[derive(Clone, Debug)]
pub struct Batch {
    names: Arc<[String]>,
    outputs: Vec<Output>,
}

/// One entry of a [`Batch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Output {
    /// Padded or packed values, or an extra output.
    Tensor(Tensor),
    /// The rows of an [`as_list`](Field::as_list) field.
    List(Vec<Option<Tensor>>),
    /// The rows of a column of strings.
    Strings(Vec<Option<String>>),
    /// A [`max_length`](Field::max_length).
    Length(usize),
}

/// The rows that one field reads.
pub enum Input<'a> {
    /// Tensors or numbers.
    Rows(Rows<'a>),
    /// Text.
    Strings(Vec<Option<String>>),
}

impl Collator {
    /// A collator of named fields. Two outputs of one name are an error.
    pub fn new<N: Into<String>>(fields: impl IntoIterator<Item = (N, Field)>) -> Result<Self> {
        let fields: Arc<[(String, Field)]> =
            fields.into_iter().map(|(name, field)| (name.into(), field)).collect();
        if fields.is_empty() {
            bail!(Value, "there are no fields: a batch holds only what they name");
        }
        let mut names = Vec::new();
        for (name, field) in fields.iter() {
            field.check().map_err(|error| in_field(error, name))?;
            for output in [name].into_iter().chain(field.extras.iter().map(|(name, _)| name)) {
                if names.contains(output) {
                    bail!(Value, "two outputs are named {output:?}");
                }
                names.push(output.clone());
            }
        }
        Ok(Self { fields, names: names.into() })
    }

    /// The batch of the listed rows of `table`, or of all of them.
    pub fn run(&self, table: &Table, indices: Option<&[i64]>) -> Result<Batch> {
        self.run_sources(&self.find_sources(table)?, indices)
    }

    /// Each field's name and the name of the column that it reads.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, field)| (&name[..], field.source.as_deref().unwrap_or(name)))
    }

    /// The batch of one input for each field.
    pub(crate) fn run_inputs<'a>(
        &self,
        inputs: impl Iterator<Item = Result<Input<'a>>>,
    ) -> Result<Batch> {
        let (mut outputs, mut rows) = (Vec::with_capacity(self.names.len()), None);
        for ((name, field), input) in self.fields.iter().zip(inputs) {
            let run = |input: Input<'_>| match (*rows.get_or_insert(input.len()), input.len()) {
                (expected, found) if expected != found => {
                    bail!(Value, "{found} rows, but field {:?} has {expected}", self.names[0])
                }
                _ => field.run(input, &mut outputs),
            };
            input.and_then(run).map_err(|error| in_field(error, name))?;
        }
        Ok(Batch { names: self.names.clone(), outputs })
    }

    pub(crate) fn find_sources(&self, table: &Table) -> Result<Vec<Source>> {
        let find = |(name, column)| Source::find(table, column).map_err(|e| in_field(e, name));
        self.sources().map(find).collect()
    }

    pub(crate) fn run_sources(&self, sources: &[Source], indices: Option<&[i64]>) -> Result<Batch> {
        self.run_inputs(sources.iter().map(|source| source.read(indices)))
    }
}

pub(crate) fn in_field(error: Error, name: &str) -> Error {
    error.within(format_args!("field {name:?}"))
}

/// A column of a table, found and checked.
pub enum Source {
    /// Tensors or numbers.
    Tensors(Column),
    /// The table, and the name of its column of text.
    Strings(Table, String),
}

impl Source {
    /// The column or struct's child called `name`.
    pub fn find(table: &Table, name: &str) -> Result<Self> {
        Ok(match table.holds_strings(name)? {
            true => Self::Strings(table.select([name])?, name.into()),
            false => Self::Tensors(table.column(name)?),
        })
    }

    /// The listed rows, or all of them.
    pub fn read(&self, indices: Option<&[i64]>) -> Result<Input<'_>> {
        Ok(match (self, indices) {
            (Self::Tensors(column), None) => Input::Rows(column.into()),
            (Self::Tensors(column), Some(rows)) => Input::Rows(Rows::from(column).select(rows)?),
            (Self::Strings(table, name), _) => Input::Strings(table.strings(name, indices)?),
        })
    }
}

impl Input<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            Self::Strings(strings) => strings.len(),
        }
    }
}

impl Batch {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Result<&Output> {
        let found = self.iter().find(|&(other, _)| other == name).map(|(_, output)| output);
        found.ok_or_else(|| error!(Key, "no output {name:?}; the outputs are {:?}", self.names))
    }

    /// The output called `name`, which must be a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        match self.get(name)? {
            Output::Tensor(tensor) => Ok(tensor),
            _ => bail!(Type, "output {name:?} is not one tensor"),
        }
    }

    /// The names and the outputs, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Output)> {
        self.names.iter().map(String::as_str).zip(&self.outputs)
    }

    /// The outputs, in the order of [`Batch::iter`]. No other view shares a tensor's memory.
    pub fn into_outputs(self) -> Vec<Output> {
        self.outputs
    }
}
