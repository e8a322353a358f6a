//! numbuf's `struct<dims: list<int64>, data: list<T>>`, known by its names alone.

use arrow_array::ArrayRef;
use stridewise_core::error::Result;

use crate::column::arrow::encoding::Survey;
use crate::column::arrow::flat::write_struct;

pub(super) const DIMS: &str = "dims";

pub(in crate::column::arrow) fn write(survey: &Survey, elements: ArrayRef) -> Result<ArrayRef> {
    let data = survey.data_lists::<i32>(elements, None)?;
    write_struct([(DIMS, survey.shape_lists()?), ("data", data)], survey.nulls.clone())
}
