//! Lists and structs: taking them apart, making them, and running a step on each item.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index, MAX_RANK};

use crate::expr::{Context, StoredColumn, Value};

impl Value {
    /// The list of `items`. Tensors of one shape and dtype become one row with a new first axis,
    /// without a copy.
    pub(crate) fn list(items: Vec<Self>) -> Result<Self> {
        let first = items.first().and_then(Self::tensor_form);
        let is_even = |&(_, shape): &(_, &[usize])| {
            shape.len() < MAX_RANK && items.iter().all(|item| item.tensor_form() == first)
        };
        let Some((dtype, shape)) = first.filter(is_even) else {
            return Ok(Self::List(items.into()));
        };
        let shape: Dims = [items.len()].iter().chain(shape).copied().collect();
        let pieces = items.iter().map(|item| item.tensor()?.index(&[Index::NewAxis]));
        Ok(Self::joined(pieces.collect::<Result<_>>()?, shape, dtype))
    }

    /// The items of a list, or views along a tensor's first axis.
    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        match self {
            Self::List(items) => Ok(items.to_vec()),
            Self::Loose(loose) => loose.items(),
            _ => {
                let Some((dtype, [count, ..])) = self.tensor_form() else {
                    bail!(Type, "the row is {}, not a list", self.kind());
                };
                let mut items = Vec::with_capacity(*count);
                for piece in self.pieces() {
                    for at in 0..piece.shape()[0] as isize {
                        items.push(Self::Tensor(piece.index(&[at.into()])?).cast(dtype)?);
                    }
                }
                Ok(items)
            }
        }
    }

    /// The child called `name`, if the row is a struct that has one.
    pub(crate) fn child(&self, name: &str) -> Option<&Self> {
        let Self::Struct(children) = self else { return None };
        children.iter().find(|(own, _)| &**own == name).map(|(_, child)| child)
    }

    /// The items of a [`Value::List`] or the children of a struct. Other rows have none.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        let items = if let Self::List(items) = self { &items[..] } else { &[] };
        let children = if let Self::Struct(children) = self { &children[..] } else { &[] };
        items.iter().chain(children.iter().map(|(_, child)| child))
    }

    /// What `change` makes of each item that is no list and not null, in lists like the row's. A
    /// row that is no [`Value::List`] is its own only item.
    pub(crate) fn map_items(&self, change: &dyn Fn(&Self) -> Result<Self>) -> Result<Self> {
        match self {
            Self::Null => Ok(Self::Null),
            Self::List(items) => Self::list_of(items.len(), |at| items[at].map_items(change)),
            item => change(item),
        }
    }

    /// The list of what `make` gives for each place. An error names its place.
    fn list_of(count: usize, make: impl Fn(usize) -> Result<Self>) -> Result<Self> {
        let item = |at| make(at).map_err(|error| error.within(format_args!("item {at}")));
        Self::list((0..count).map(item).collect::<Result<_>>()?)
    }

    /// The bytes, or else the path, if the row is Hugging Face's struct of the two.
    pub(crate) fn as_file(&self) -> Result<Option<&Self>> {
        Ok(match self.child("bytes").zip(self.child("path")) {
            Some((Self::Null, Self::Text(path))) if path.is_remote() => {
                return Err(StoredColumn::remote_path("<name>.path"));
            }
            Some((Self::Null, path)) => Some(path),
            found => found.map(|(bytes, _)| bytes),
        })
    }
}

impl Context<'_> {
    /// What `run` makes of each item of the first input, at any depth, or of that input if it is no
    /// list. `run` sees the item as the first input, with the row's other inputs and draws. A null
    /// item stays null, and a struct of `bytes` and `path` is the file that it stands for.
    pub fn each_item(&self, run: &dyn Fn(&Context<'_>) -> Result<Value>) -> Result<Value> {
        match self.input(0) {
            Value::Null => Ok(Value::Null),
            Value::List(items) => Value::list_of(items.len(), |at| {
                let values = self.values_of_item(at, items.len());
                Context { values: &values, ..*self }.each_item(run)
            }),
            input => {
                let Some(file) = input.as_file()? else { return run(self) };
                let mut values = self.values.to_vec();
                values[self.of_input(0).node] = file.clone();
                Context { values: &values, ..*self }.each_item(run)
            }
        }
    }

    /// The row's values, with item `at` in the place of the first input's list of `count`. So it is
    /// too for the image steps that made that list, since later ones look back at a picture's file.
    fn values_of_item(&self, at: usize, count: usize) -> Vec<Value> {
        let mut values = self.values.to_vec();
        let mut made = self.of_input(0);
        while let Value::List(items) = &self.values[made.node]
            && items.len() == count
        {
            values[made.node] = items[at].clone();
            if !made.expr().step().is_some_and(|step| step.properties().is_image) {
                break;
            }
            made = made.of_input(0);
            if let Value::List(files) = &self.values[made.node]
                && let Some(Ok(Some(file))) = files.get(at).map(Value::as_file)
            {
                values[made.node] = file.clone();
                break;
            }
        }
        values
    }
}
