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
use stridewise_core::internal::Dims;
use stridewise_core::{DType, Result, bail, error};

use super::elements::dtype_of;
use super::lists::item_field;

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
}

impl From<Storage> for Description {
    fn from(storage: Storage) -> Self {
        Self { storage, dtype: None, permutation: None, extents: None }
    }
}

/// Whether `field` is of a tensor type, be its description sound or not.
pub(crate) fn holds_tensors(field: &Field) -> bool {
    describe(field).map_or(true, |found| found.is_some_and(|found| found.dtype.is_some()))
}

/// Describes `field`, or gives `None` if it holds something other than numeric tensors.
pub(super) fn describe(field: &Field) -> Result<Option<Description>> {
    let description = match field.extension_type_name() {
        None | Some("arrow.bool8" | "lance.bfloat16") => Some(plain(field).into()),
        Some(canonical::FIXED) => Some(canonical::describe_fixed(field)?),
        Some(canonical::VARIABLE) => Some(canonical::describe_variable(field)?),
        Some(ray::FIXED_V1 | ray::FIXED) => Some(ray::describe_fixed(field)?),
        Some(ray::VARIABLE) => Some(ray::describe_variable(field)?),
        Some(daft::NAME) => daft::describe(field)?,
        Some(own::NAME) => return own::describe(field).map(Some),
        Some(name) if hugging_face::names_an_array(name) => Some(hugging_face::describe(field)?),
        Some(_) => None,
    };
    let Some(description) = description else { return Ok(None) };
    let elements = element_field(field, &description.storage)?;
    let dtype = dtype_of(elements);
    let numeric = dtype.is_some() || elements.data_type().is_null();
    Ok(numeric.then_some(Description { dtype, ..description }))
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
        (Storage::Nested, _) => {
            return Ok(successors(Some(field), |&f| item(f)).last().unwrap_or(field));
        }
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
