//! Lazy tables, and the functions that open them.

mod lazy;
mod operations;
pub(crate) mod recipe;

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stridewise::{FileReader, LazyTable, TokenReader};

use crate::files::read::table_reader;
use crate::glue::{Keywords, Object, OrRaise, detached};
use crate::store::{Access, addresses};
use crate::tensor::{Count, PyDType};
pub(crate) use lazy::PyLazyTable;
use recipe::Recipe;

/// Opens the files that `read_table` reads as a LazyTable. It reads only the footers of Arrow IPC and
/// Parquet. Of JSON, CSV and tar it reads the start of a few files, for the types, and counts no rows.
///
/// source: a file, a folder of shards, a glob or a list of those, at a path or a URL.
/// columns: the columns to keep; by default all. A Loader fetches only those that it uses.
/// split: a name such as "train", which picks that split's files. A folder that mixes splits
///     needs it.
/// config, format, hive: which files are read and whether their folders become columns, as in
///     `read_table`.
/// schema, separator, quote_char, names: what JSON, CSV or tar holds, as in `read_table`.
/// cache, cache_bytes, storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(
    signature = (source, **keywords),
    text_signature = "(source, *, columns=None, split=None, config=None, format=None, \
        hive=None, schema=None, separator=None, quote_char='\"', names=None, cache=None, \
        cache_bytes=None, storage_options=None, filesystem=None)"
)]
pub(crate) fn open_table(
    source: &Object<'_>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<PyLazyTable> {
    let (reader, access) =
        table_reader(source, Keywords::new(source.py(), "open_table", keywords))?;
    Ok(PyLazyTable(detached(source.py(), || LazyTable::new(&reader))?, Recipe::new(access)))
}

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
#[pyo3(
    signature = (source, *, kind=None, classes=None, **keywords),
    text_signature = "(source, *, kind=None, classes=None, cache=None, cache_bytes=None, \
        storage_options=None, filesystem=None)"
)]
pub(crate) fn open_files(
    source: &Object<'_>,
    kind: Option<&str>,
    classes: Option<Vec<OsString>>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<PyLazyTable> {
    let access = Access::of(Keywords::new(source.py(), "open_files", keywords))?;
    let mut reader = FileReader::new(addresses(source)?).storage(access.storage(source.py())?);
    if let Some(kind) = kind {
        reader = reader.kind(kind.parse().or_raise()?);
    }
    if let Some(classes) = classes {
        reader = reader.classes(classes);
    }
    Ok(PyLazyTable(detached(source.py(), || reader.open())?, Recipe::new(access)))
}

/// A LazyTable of `input_ids`: every whole run of `length` tokens that starts at a multiple of
/// `stride` in a file. It reads bare `.bin` files, llm.c's and `.npy`.
///
/// source: a file, a folder, a glob or a list of those, at a path or a URL.
/// dtype: the type of the stored tokens, such as "uint16". Files without a header need it.
/// stride: by default `length`. For inputs and their next tokens, take one less.
/// split: a name such as "train", which picks that split's files. A folder that mixes splits
///     needs it.
/// cache, cache_bytes: a folder that keeps what is fetched from a URL, and the most that it holds, by
///     default half the free space.
/// storage_options, filesystem: how a URL is reached, as in `read_table`.
#[pyfunction]
#[pyo3(
    signature = (source, length, *, dtype=None, stride=None, split=None, **keywords),
    text_signature = "(source, length, *, dtype=None, stride=None, split=None, cache=None, \
        cache_bytes=None, storage_options=None, filesystem=None)"
)]
pub(crate) fn open_tokens(
    source: &Object<'_>,
    length: Count,
    dtype: Option<PyDType>,
    stride: Option<Count>,
    split: Option<String>,
    keywords: Option<Bound<'_, PyDict>>,
) -> PyResult<PyLazyTable> {
    let access = Access::of(Keywords::new(source.py(), "open_tokens", keywords))?;
    let storage = access.storage(source.py())?;
    let mut reader = TokenReader::new(addresses(source)?, length.get("length")?).storage(storage);
    if let Some(PyDType(dtype)) = dtype {
        reader = reader.dtype(dtype);
    }
    if let Some(stride) = stride {
        reader = reader.stride(stride.get("stride")?);
    }
    if let Some(split) = split {
        reader = reader.split(split);
    }
    Ok(PyLazyTable(detached(source.py(), || reader.open())?, Recipe::new(access)))
}
