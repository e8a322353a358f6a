//! The `Array2D` to `Array5D` of Hugging Face datasets: nested lists with a declared shape.

use arrow_schema::Field;
use serde::de::IgnoredAny;
use stridewise_core::error::Result;

use super::{Description, Storage, metadata, open_shape};

pub(super) fn names_an_array(extension: &str) -> bool {
    let rest = extension.strip_prefix("datasets.").and_then(|rest| rest.rsplit('.').next());
    rest.is_some_and(|name| name.starts_with("Array") && name.ends_with("DExtensionType"))
}

pub(super) fn describe(field: &Field) -> Result<Description> {
    let (stated, _dtype): (Vec<_>, IgnoredAny) = metadata(field)?;
    Ok(Description { extents: Some(open_shape(&stated)?), ..Storage::Nested.into() })
}
