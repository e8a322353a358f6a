//! What a collator gives.

use std::any::Any;
use std::sync::Arc;

use stridewise_core::error::{Result, bail, error};
use stridewise_core::tensor::Tensor;

use crate::expr::Cell;

/// Each field's output, followed by its extra ones.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) names: Arc<[String]>,
    pub(super) outputs: Vec<Output>,
}

/// One entry of a [`Batch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Output {
    /// Padded or packed values, or an extra output.
    Tensor(Tensor),
    /// The rows of an [`as_list`](super::Field::as_list) field.
    List(Vec<Option<Tensor>>),
    /// The rows of a column of strings.
    Strings(Vec<Option<String>>),
    /// A [`max_length`](super::Field::max_length).
    Length(usize),
    /// The rows of a binary column.
    Bytes(Vec<Option<Vec<u8>>>),
    /// Rows that are lists or structs.
    Cells(Vec<Cell>),
    /// What a transform in another language has made of a batch.
    #[doc(hidden)]
    Foreign(Arc<dyn Any + Send + Sync>),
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

    /// Replaces the output called `name`, or adds it at the end.
    pub fn insert(&mut self, name: &str, output: Output) {
        match self.names.iter().position(|other| other == name) {
            Some(place) => self.outputs[place] = output,
            None => {
                self.names = self.names.iter().cloned().chain([name.into()]).collect();
                self.outputs.push(output);
            }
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
