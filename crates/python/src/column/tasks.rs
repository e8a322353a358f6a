//! What `stridewise.ray` needs to share files out among tasks. None of it is public.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise_table::format::tables::{LoneScan, prepare_shard_folder};

use super::PyTable;
use crate::files::read::{PyTableScan, table_reader};
use crate::glue::{Keywords, Object, detached};
use crate::store::{Address, to_storage};

/// A file's name, its saved form, and the rows and bytes of each of its parts.
type Outline = (String, String, Vec<(usize, u64)>);

/// The columns that `scan_table` would give, without rows, an outline of each of its files, and
/// whether their rows are counted.
#[pyfunction]
#[pyo3(
    signature = (source, **keywords),
    text_signature = "(source, *, columns, split, hive, storage_options, filesystem, config=None, \
        format=None, schema=None, separator=None, quote_char='\"', names=None)"
)]
pub(crate) fn _outline_files(
    source: &Object<'_>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<(PyTable, Vec<Outline>, bool)> {
    let (reader, _) = table_reader(source, Keywords::new(source.py(), "_outline_files", keywords))?;
    detached(source.py(), || {
        let shards = reader.shards()?;
        let files =
            shards.lone_files()?.into_iter().map(|file| (file.name, file.saved, file.parts));
        Ok((PyTable(shards.schema().clone()), files.collect(), shards.is_counted()))
    })
}

/// The rows from `start` to `stop` of a saved file, as Tables in the types of `schema`.
#[pyfunction]
#[pyo3(signature = (saved, start, stop, schema, *, storage_options, filesystem))]
pub(crate) fn _scan_file(
    saved: &str,
    start: usize,
    stop: usize,
    schema: &Bound<'_, PyTable>,
    storage_options: Option<&Object<'_>>,
    filesystem: Option<&Object<'_>>,
) -> PyResult<PyTableScan> {
    let storage = to_storage(storage_options, filesystem)?;
    let columns = schema.get().0.clone();
    detached(schema.py(), || LoneScan::new(saved, start..stop, columns, &storage))
        .map(PyTableScan::new)
}

/// Makes a folder, or makes sure that it holds no file. Gives its name from any directory.
#[pyfunction]
#[pyo3(signature = (folder, *, storage_options, filesystem))]
pub(crate) fn _empty_folder(
    py: Python<'_>,
    folder: Address,
    storage_options: Option<&Object<'_>>,
    filesystem: Option<&Object<'_>>,
) -> PyResult<std::ffi::OsString> {
    let storage = to_storage(storage_options, filesystem)?;
    let folder = detached(py, || {
        let folder = storage.locate(folder)?;
        prepare_shard_folder(&folder).map(|()| folder)
    })?;
    Ok(folder.local_path().map_or_else(|| folder.given(), PathBuf::from).into())
}

/// Removes the files directly in `folder` whose names have this start and this end.
#[pyfunction]
#[pyo3(signature = (folder, start, end, *, storage_options, filesystem))]
pub(crate) fn _remove_files(
    py: Python<'_>,
    folder: Address,
    start: &str,
    end: &str,
    storage_options: Option<&Object<'_>>,
    filesystem: Option<&Object<'_>>,
) -> PyResult<()> {
    let storage = to_storage(storage_options, filesystem)?;
    detached(py, || {
        for child in storage.locate(folder)?.children()? {
            let name = child.relative.to_string_lossy();
            if name.starts_with(start) && name.ends_with(end) {
                child.file.location().remove()?;
            }
        }
        Ok(())
    })
}
