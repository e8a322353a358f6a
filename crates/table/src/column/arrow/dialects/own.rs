//! Our extension for the dtypes that Arrow lacks: bfloat16, the 8-bit floats and complex numbers.
//!
//! The storage is that of the chosen dialect, with fixed-size binary elements. The name stands on
//! the column itself, because other libraries drop one on a child.

use arrow_schema::{DataType, Field};
use serde::Deserialize;
use serde_json::json;
use stridewise_core::error::Result;

use super::{Description, Extension, Storage, metadata, shape, shaped};
use crate::column::arrow::Encoding;

pub(super) const NAME: &str = "stridewise.tensor";

#[derive(Deserialize)]
struct Metadata {
    dtype: String,
    /// Present if each row is one flat list.
    shape: Option<Vec<Option<i64>>>,
}

pub(super) fn describe(field: &Field) -> Result<Description> {
    let stated: Metadata = metadata(field)?;
    let storage = match (stated.shape, field.data_type()) {
        (Some(stated), _) => Storage::Fixed(shape(&stated)?),
        (None, DataType::Struct(_)) => shaped(field, None)?,
        (None, _) => Storage::Nested,
    };
    Ok(Description { dtype: Some(stated.dtype.parse()?), ..storage.into() })
}

pub(in crate::column::arrow) fn extension(encoding: &Encoding) -> Extension {
    let mut metadata = json!({ "dtype": encoding.dtype.name() });
    if let Some(shape) = encoding.shape.as_ref().filter(|shape| !shape.is_empty()) {
        metadata["shape"] = json!(shape[..]);
    }
    (NAME, metadata)
}
