//! `show`.

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use stridewise::Tensor;
use stridewise_cli::{BatchSheet, BatchValue};

use super::augment::floats;
use crate::glue::{Object, detached};
use crate::store::{Address, to_storage};
use crate::tensor::{Count, import, is_list_or_tuple};

/// Draws the pictures of a batch, as the model will see them, into a PNG file.
///
/// `batch` is a Loader's, or one of its arrays. Every entry that holds images, clips, views or masks
/// is drawn, up to `limit` tiles of each, with its channels first or last. Floats are stretched from
/// their least value to their greatest, unless the Field's `mean` and `std` are given to be undone.
#[pyfunction]
#[pyo3(
    signature = (batch, path, *, mean=None, std=None, limit=Count::new(64)),
    text_signature = "(batch, path, *, mean=None, std=None, limit=64)"
)]
pub(crate) fn show(
    batch: &Object<'_>,
    path: Address,
    mean: Option<&Object<'_>>,
    std: Option<&Object<'_>>,
    limit: Count,
) -> PyResult<()> {
    let values = match batch.cast::<PyMapping>() {
        // Text, and whatever else is no array, has no picture.
        Ok(entries) => entries.values()?.iter().filter_map(|value| arrays(&value).ok()).collect(),
        Err(_) => vec![arrays(batch)?],
    };
    let sheet = BatchSheet {
        mean: mean.map(|mean| floats(mean, "mean")).transpose()?,
        std: std.map(|std| floats(std, "std")).transpose()?,
        limit: limit.get("limit")?,
    };
    let storage = to_storage(None, None)?;
    detached(batch.py(), || sheet.draw(&values, &storage.locate(path)?))
}

fn arrays(value: &Object<'_>) -> PyResult<BatchValue> {
    if !is_list_or_tuple(value) {
        return import(value, None).map(BatchValue::Stacked);
    }
    let rows = value.try_iter()?.filter(|row| !row.as_ref().is_ok_and(|row| row.is_none()));
    let rows: PyResult<Vec<Tensor>> = rows.map(|row| import(&row?, None)).collect();
    rows.map(BatchValue::Listed)
}
