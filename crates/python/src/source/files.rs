//! `open_files`.

use std::ffi::OsString;

use pyo3::prelude::*;
use stridewise::FileReader;

use super::{PyLazyTable, Recipe};
use crate::glue::{OrRaise, detached};
use crate::store::{Address, addresses, to_storage, with_cache};
use crate::tensor::Count;

/// A LazyTable with a row for each file under a folder or glob, in natural order, hidden files
/// aside.
///
/// Its columns are `path`, below the folder; `bytes`, which are read when they are used; and, if
/// every file is in a subfolder, `label`: the place of its top folder in `.classes`.
///
/// source: a folder, a glob, a file or a list of those, at a path or a URL. Braces stand for a list.
///     With several, `path` is below the deepest folder that holds them all.
/// kind: "image" or "audio" keeps only such files, by their extensions in any case.
/// classes: the folders' names, in the order of their numbers. By default they are all the subfolders,
///     sorted, and using `label` raises if those are splits, or differ from a sibling split's.
/// cache, cache_bytes: a folder that keeps what is fetched from a URL, and the most that it holds, by
///     default half the free space.
/// storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(signature = (
    source, *, kind=None, classes=None, cache=None, cache_bytes=None, storage_options=None,
    filesystem=None
))]
fn open_files(
    source: &Bound<'_, PyAny>,
    kind: Option<&str>,
    classes: Option<Vec<OsString>>,
    cache: Option<Address>,
    cache_bytes: Option<Count>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyLazyTable> {
    let options = with_cache(source.py(), storage_options, cache, cache_bytes)?;
    let storage_options = options.as_ref();
    let storage = to_storage(storage_options, filesystem)?;
    let recipe = Recipe::new(storage_options, filesystem)?;
    let mut reader = FileReader::new(addresses(source)?).storage(storage);
    if let Some(kind) = kind {
        reader = reader.kind(kind.parse().or_raise()?);
    }
    if let Some(classes) = classes {
        reader = reader.classes(classes);
    }
    Ok(PyLazyTable(detached(source.py(), || reader.open())?, recipe))
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(open_files, module)?)
}
