//! A row of any kind, as users' code sees it.

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

use super::Text;
use crate::expr::Value;

/// One row of one column, as a [`RowFunction`](crate::RowFunction) takes and gives it, and as a
/// batch holds lists and structs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Cell {
    /// A missing row, item or child.
    Null,
    /// An array or a number.
    Tensor(Tensor),
    /// A row of a binary column.
    Bytes(Buffer),
    /// A string, or the path of a file whose bytes are not stored.
    Text(String),
    /// A list that is no tensor. A map is a list of lists of a key and a value.
    List(Vec<Cell>),
    /// The children of a struct, with their names.
    Struct(Vec<(String, Cell)>),
    /// A timestamp or a date in a struct: so many of a unit, named as NumPy does, since 1970 began.
    Instant(i64, &'static str),
    /// A duration in a struct, or a time since midnight: so many of a unit.
    Duration(i64, &'static str),
    /// A decimal number in a struct, written out.
    Decimal(String),
    /// The path in a struct of `bytes` and `path` from a URL, which no decoder follows.
    RemotePath(String),
}

impl Cell {
    pub(crate) fn into_value(self) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Tensor(tensor) => Value::Tensor(tensor),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Text(text) => Value::Text(text.into()),
            Self::RemotePath(path) => Value::Text(Text::from(path).into_remote()),
            Self::List(items) => {
                Value::list(items.into_iter().map(Self::into_value).collect::<Result<_>>()?)?
            }
            Self::Struct(children) => {
                let child = |(name, child): (String, Self)| Ok((name.into(), child.into_value()?));
                Value::Struct(children.into_iter().map(child).collect::<Result<_>>()?)
            }
            Self::Instant(..) | Self::Duration(..) | Self::Decimal(_) => {
                Value::Opaque(Arc::new(self))
            }
        })
    }

    /// The same, with what `change` makes of each tensor in it.
    #[doc(hidden)]
    pub fn map_tensors(self, change: &dyn Fn(Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(match self {
            Self::Tensor(tensor) => Self::Tensor(change(tensor)?),
            Self::List(items) => {
                let items = items.into_iter().map(|item| item.map_tensors(change));
                Self::List(items.collect::<Result<_>>()?)
            }
            Self::Struct(children) => {
                let child = |(name, child): (_, Self)| Ok((name, child.map_tensors(change)?));
                Self::Struct(children.into_iter().map(child).collect::<Result<_>>()?)
            }
            other => other,
        })
    }
}

impl Value {
    /// The row with copies of its text, and views of its tensors and bytes.
    pub(crate) fn to_cell(&self) -> Result<Cell> {
        Ok(match self {
            Self::Null => Cell::Null,
            Self::Tensor(_) | Self::Joined(_) => Cell::Tensor(self.tensor()?),
            Self::Bytes(bytes) => Cell::Bytes(bytes.clone()),
            Self::Text(path) if path.is_remote() => Cell::RemotePath(path.to_string()),
            Self::Text(text) => Cell::Text(text.to_string()),
            Self::List(_) | Self::Loose(_) => {
                Cell::List(self.items()?.iter().map(Self::to_cell).collect::<Result<_>>()?)
            }
            Self::Struct(children) => {
                let child = |(name, child): &(Text, Self)| Ok((name.to_string(), child.to_cell()?));
                Cell::Struct(children.iter().map(child).collect::<Result<_>>()?)
            }
            Self::Opaque(cell) => Cell::clone(cell),
        })
    }
}
