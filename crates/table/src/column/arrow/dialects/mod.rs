//! What each library's Arrow types mean. Metadata is only ever parsed as JSON.

pub(super) mod canonical;
pub(super) mod daft;
mod hugging_face;
pub(super) mod numbuf;
pub(super) mod own;
pub(super) mod ray;

use std::iter::successors;

use arrow_schema::{DataType, Field};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Dims, MAX_RANK};

use super::elements::dtype_of;
use super::lists::item_field;
use super::{Dialect, extents};
use crate::column::TensorType;

/// An extension's name and metadata.
pub(super) type Extension = (&'static str, Value);

/// How the rows of a field are stored.
pub(super) enum Storage {
    /// A list for each axis.
    Nested,
    /// A flat list per row, of one shape.
    Fixed(Dims),
    /// A struct, with the positions of its flat list and its shape list.
    Shaped { data: usize, shape: usize, rank: Option<usize> },
    /// Daft's struct of a flat list, a height, a width and a channel count.
    Image { data: usize },
}

/// What a field's type says of its tensors.
pub(super) struct Description {
    pub(super) storage: Storage,
    /// `None` if the elements are of Arrow's null type, as in a list of empty lists.
    pub(super) dtype: Option<DType>,
    /// Logical axis `i` is stored axis `permutation[i]`. Unchecked.
    pub(super) permutation: Option<Vec<i64>>,
    /// The stored extents that every row must have.
    pub(super) extents: Option<Vec<Option<usize>>>,
    /// In nested lists of fixed-shape tensors, the stored shape of each innermost list.
    pub(super) inner_shape: Option<Dims>,
}

impl From<Storage> for Description {
    fn from(storage: Storage) -> Self {
        Self { storage, dtype: None, permutation: None, extents: None, inner_shape: None }
    }
}

/// What the rows of a field are, by its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    /// Tensors or numbers, whose type is unknown if its description is broken.
    Tensors(Option<TensorType>),
    /// Only nulls, or lists of them, so that the type says nothing.
    Nothing,
    /// Anything else.
    Other,
}

impl Holds {
    /// The type of the tensors, if the rows are tensors and it can be told.
    pub(crate) fn tensor_type(self) -> Option<TensorType> {
        if let Self::Tensors(tensors) = self { tensors } else { None }
    }
}

/// What the rows of `field` are.
pub(crate) fn holds(field: &Field) -> Holds {
    let description = match describe(field) {
        Ok(Some(description)) => description,
        Ok(None) => return Holds::Other,
        Err(_) => return Holds::Tensors(None),
    };
    let Some(dtype) = description.dtype else { return Holds::Nothing };
    let rank = match (description.storage, field.data_type()) {
        (Storage::Nested, _) => {
            let lists = levels(field).count() - 1;
            Some(description.inner_shape.map_or(lists, |inner| lists - 1 + inner.len()))
        }
        (Storage::Fixed(shape), _) => Some(shape.len()),
        (Storage::Shaped { shape, .. }, DataType::Struct(children))
            if let DataType::FixedSizeList(_, rank) = children[shape].data_type() =>
        {
            usize::try_from(*rank).ok()
        }
        (Storage::Shaped { rank, .. }, _) => rank,
        (Storage::Image { .. }, _) => Some(3),
    };
    Holds::Tensors(Some(TensorType { dtype, rank: rank.filter(|&rank| rank <= MAX_RANK) }))
}

/// Whether `field` is of a tensor type, be its description sound or not.
pub(crate) fn holds_tensors(field: &Field) -> bool {
    matches!(holds(field), Holds::Tensors(_))
}

/// The dialect that comes nearest to the type of `field`, which holds tensors.
pub(crate) fn dialect_of(field: &Field) -> Dialect {
    match (field.extension_type_name(), field.data_type()) {
        (Some(ray::FIXED_V1 | ray::FIXED | ray::VARIABLE), _) => Dialect::Ray,
        (Some(name), _) if hugging_face::names_an_array(name) => Dialect::List,
        (_, DataType::Struct(children)) if children.find(numbuf::DIMS).is_some() => Dialect::Numbuf,
        (Some(_), _) | (None, DataType::Struct(_)) => Dialect::Arrow,
        (None, _) => Dialect::List,
    }
}

/// A field, then its items if it is a list, and so on down to the elements.
fn levels(field: &Field) -> impl Iterator<Item = &Field> {
    successors(Some(field), |list| item_field(list.data_type()).map(AsRef::as_ref))
}

/// Describes plain lists whose items at `depth` are the tensors that `inner` describes.
fn lists_of(inner: Description, depth: usize) -> Option<Description> {
    let shape = match inner.storage {
        Storage::Fixed(shape) if inner.dtype.is_some() => Some(shape),
        Storage::Fixed(_) | Storage::Nested => None,
        Storage::Shaped { .. } | Storage::Image { .. } => return None,
    };
    let permutation = inner.permutation.filter(|_| shape.is_some()).map(|axes| {
        let inner_axes = axes.into_iter().map(|axis| axis.saturating_add(depth as i64));
        (0..depth as i64).chain(inner_axes).collect()
    });
    Some(Description {
        dtype: inner.dtype,
        permutation,
        inner_shape: shape,
        ..Storage::Nested.into()
    })
}

/// Describes `field`, or gives `None` if it holds something other than numeric tensors.
pub(super) fn describe(field: &Field) -> Result<Option<Description>> {
    let extended = levels(field).enumerate().find(|(_, item)| item.extension_type_name().is_some());
    if let Some((depth @ 1.., item)) = extended
        && let Some(inner) = describe(item)?
    {
        return Ok(lists_of(inner, depth));
    }
    let description = match field.extension_type_name() {
        None | Some("arrow.bool8" | "lance.bfloat16") => {
            Some(with_stated_extents(plain(field).into(), field))
        }
        Some(canonical::FIXED) => Some(canonical::describe_fixed(field)?),
        Some(canonical::VARIABLE) => Some(canonical::describe_variable(field)?),
        Some(ray::FIXED_V1 | ray::FIXED) => Some(ray::describe_fixed(field)?),
        Some(ray::VARIABLE) => Some(ray::describe_variable(field)?),
        Some(daft::NAME) => daft::describe(field)?,
        Some(own::NAME) => return Ok(Some(with_stated_extents(own::describe(field)?, field))),
        Some(name) if hugging_face::names_an_array(name) => Some(hugging_face::describe(field)?),
        Some(_) => None,
    };
    let Some(description) = description else { return Ok(None) };
    let elements = element_field(field, &description.storage)?;
    let dtype = dtype_of(elements);
    let numeric = dtype.is_some() || elements.data_type().is_null();
    Ok(numeric.then_some(Description { dtype, ..description }))
}

/// Adds the extents that our own metadata gives to nested lists.
fn with_stated_extents(description: Description, field: &Field) -> Description {
    if !matches!(description.storage, Storage::Nested) {
        return description;
    }
    Description { extents: extents::stated_in(field, levels(field).count() - 1), ..description }
}

/// The storage of a field without an extension. Some libraries drop a struct's extension.
fn plain(field: &Field) -> Storage {
    let shaped = ["shape", numbuf::DIMS].iter().find_map(|shape| {
        let DataType::Struct(children) = field.data_type() else { return None };
        let item = |name| {
            children.find(name).and_then(|(at, child)| Some((at, item_field(child.data_type())?)))
        };
        let ((data, _), (shape, extent)) = (item("data")?, item(shape)?);
        let sound = children.len() == 2 && extent.data_type().is_integer();
        sound.then_some(Storage::Shaped { data, shape, rank: None })
    });
    shaped.unwrap_or(Storage::Nested)
}

/// The storage of a field whose extension promises a struct of data and shape.
fn shaped(field: &Field, rank: Option<usize>) -> Result<Storage> {
    match field.data_type() {
        DataType::Struct(children) if children.len() == 2 => {
            let data = children.find("data").map_or(0, |(at, _)| at);
            Ok(Storage::Shaped { data, shape: 1 - data, rank })
        }
        other => bail!(Value, "expected a struct of data and shape, found {other}"),
    }
}

fn element_field<'a>(field: &'a Field, storage: &Storage) -> Result<&'a Field> {
    let item = |list: &'a Field| item_field(list.data_type()).map(AsRef::as_ref);
    let list = match (storage, field.data_type()) {
        (Storage::Nested, _) => return Ok(levels(field).last().unwrap_or(field)),
        (Storage::Shaped { data, .. } | Storage::Image { data }, DataType::Struct(children)) => {
            &children[*data]
        }
        _ => field,
    };
    item(list).ok_or_else(|| error!(Value, "expected a list of values, found {}", list.data_type()))
}

/// The metadata of a field's extension. None, or an empty one, reads as `{}`.
fn metadata<T: DeserializeOwned>(field: &Field) -> Result<T> {
    let text = field.extension_type_metadata().map(str::trim).filter(|text| !text.is_empty());
    serde_json::from_str(text.unwrap_or("{}")).map_err(|cause| {
        let name = field.extension_type_name().unwrap_or_default();
        error!(Value, "the metadata of {name:?} is not the JSON that it should be: {cause}")
    })
}

/// An extent from metadata.
fn extent(stated: i64) -> Result<usize> {
    usize::try_from(stated)
        .map_err(|_| error!(Value, "negative dimension {stated} in the type's shape"))
}

/// A shape from metadata, in which every extent must be given.
fn shape(stated: &[Option<i64>]) -> Result<Dims> {
    let null = || error!(Value, "null dimension in the type's shape");
    stated.iter().map(|stated| extent(stated.ok_or_else(null)?)).collect()
}

/// A shape from metadata, in which `null` leaves an extent open.
fn open_shape(stated: &[Option<i64>]) -> Result<Vec<Option<usize>>> {
    stated.iter().map(|stated| stated.map(extent).transpose()).collect()
}
