//! Arrow's canonical tensor types.

use arrow_array::ArrayRef;
use arrow_schema::Field;
use serde::Deserialize;
use serde_json::json;
use stridewise_core::error::{Result, bail};

use super::{Description, Extension, Storage, metadata, open_shape, shape, shaped};
use crate::column::arrow::Encoding;
use crate::column::arrow::encoding::Survey;
use crate::column::arrow::flat::write_struct;

pub(super) const FIXED: &str = "arrow.fixed_shape_tensor";
pub(super) const VARIABLE: &str = "arrow.variable_shape_tensor";

/// Shapes are in the order of the stored axes.
#[derive(Deserialize)]
struct Metadata {
    shape: Option<Vec<Option<i64>>>,
    uniform_shape: Option<Vec<Option<i64>>>,
    permutation: Option<Vec<i64>>,
    /// How arrow-rs spells it.
    permutations: Option<Vec<i64>>,
}

pub(super) fn describe_fixed(field: &Field) -> Result<Description> {
    let stated: Metadata = metadata(field)?;
    let Some(stored) = stated.shape else { bail!(Value, "the metadata of {FIXED} has no shape") };
    let permutation = stated.permutation.or(stated.permutations);
    Ok(Description { permutation, ..Storage::Fixed(shape(&stored)?).into() })
}

pub(super) fn describe_variable(field: &Field) -> Result<Description> {
    let stated: Metadata = metadata(field)?;
    Ok(Description {
        permutation: stated.permutation.or(stated.permutations),
        extents: stated.uniform_shape.as_deref().map(open_shape).transpose()?,
        ..shaped(field, None)?.into()
    })
}

/// Rows are written row-major, so there is never a permutation, which readers get wrong.
pub(in crate::column::arrow) fn extension(encoding: &Encoding) -> Extension {
    match &encoding.shape {
        Some(shape) => (FIXED, json!({ "shape": shape[..] })),
        None => (VARIABLE, json!({})),
    }
}

pub(in crate::column::arrow) fn write_variable(
    survey: &Survey,
    rank: usize,
    elements: ArrayRef,
) -> Result<ArrayRef> {
    let data = survey.data_lists::<i32>(elements, None)?;
    write_struct([("data", data), ("shape", survey.fixed_shape_lists(rank)?)], survey.nulls.clone())
}
