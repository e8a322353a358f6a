//! `load` and `save`.

use std::collections::BTreeMap;

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList, PyMapping};
use stridewise::Bundle;

use crate::glue::detached;
use crate::store::{Address, to_storage};
use crate::tensor::{Purpose, PyTensor, import_for, within};

/// The tensors of a file, as a read-only mapping from their names. `load` makes one.
#[pyclass(name = "Bundle", module = "stridewise", frozen, mapping)]
pub(crate) struct PyBundle(Bundle);

#[pymethods]
impl PyBundle {
    /// The text stored beside the tensors, as a new dict.
    #[getter]
    fn metadata(&self) -> &BTreeMap<String, String> {
        self.0.metadata()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> bool {
        name.extract::<&str>().is_ok_and(|name| self.0.contains(name))
    }

    fn __getitem__(&self, name: &Bound<'_, PyAny>) -> PyResult<PyTensor> {
        let text: &str =
            name.extract().map_err(|_| PyKeyError::new_err((name.clone().unbind(),)))?;
        detached(name.py(), || self.0.get(text)).map(PyTensor)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.0.names())?.try_iter()
    }

    /// The tensor of that name, or `default` if there is none.
    #[pyo3(signature = (name, default=None, /))]
    fn get<'py>(
        this: &Bound<'py, Self>,
        name: &Bound<'py, PyAny>,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if this.get().__contains__(name) { this.get_item(name).map(Some) } else { Ok(default) }
    }

    /// A view of the names.
    fn keys<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "KeysView")
    }

    /// A view of the tensors, each read as it is reached.
    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "ValuesView")
    }

    /// A view of the pairs of name and tensor.
    fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "ItemsView")
    }

    fn __repr__(&self) -> String {
        const SHOWN: usize = 8;
        let mut lines = format!("<stridewise.Bundle {:?}", self.0.stored_files()[0]);
        for entry in self.0.entries().take(SHOWN) {
            lines += &format!("\n  {:?}: {} {:?}", entry.name, entry.stored, entry.shape);
        }
        if self.0.len() > SHOWN {
            lines += &format!("\n  and {} more", self.0.len() - SHOWN);
        }
        lines + ">"
    }
}

fn view<'py>(bundle: &Bound<'py, PyBundle>, class: &str) -> PyResult<Bound<'py, PyAny>> {
    bundle.py().import("collections.abc")?.call_method1(class, (bundle,))
}

/// Opens an npy, npz or safetensors file, an index of shards, or a checkpoint's folder.
///
/// Gives a mapping of names to read-only views of the mapped file, which must not be truncated
/// while they live. From a URL, a tensor is fetched at each lookup. The one tensor of an npy file
/// is named "array". An npz member's CRC is checked at its first use, unless `verify` is false. A
/// broken file raises `FormatError`.
#[pyfunction]
#[pyo3(signature = (path, *, verify=true, storage_options=None, filesystem=None))]
pub(crate) fn load(
    py: Python<'_>,
    path: Address,
    verify: bool,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<PyBundle> {
    let storage = to_storage(storage_options, filesystem)?;
    detached(py, || Ok(PyBundle(stridewise::load_with(path, &storage)?.verify(verify))))
}

/// Writes a mapping of names to arrays, or one array, with any strides.
///
/// The end of `path` decides the format: ".npy", ".npz", ".safetensors", or
/// ".safetensors.index.json" for shards. `metadata` maps text to text. Python's floats are stored
/// as float64. A failure leaves an existing file as it was.
#[pyfunction]
#[pyo3(signature = (path, tensors, *, metadata=None, storage_options=None, filesystem=None))]
pub(crate) fn save(
    path: Address,
    tensors: &Bound<'_, PyAny>,
    metadata: Option<&Bound<'_, PyMapping>>,
    storage_options: Option<&Bound<'_, PyAny>>,
    filesystem: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let storage = to_storage(storage_options, filesystem)?;
    let named = match tensors.cast::<PyMapping>() {
        Ok(mapping) => pairs(mapping, "tensors", |value| import_for(value, Purpose::Store))?,
        Err(_) => vec![("array".to_owned(), import_for(tensors, Purpose::Store)?)],
    };
    let texts = metadata.map(|texts| pairs(texts, "metadata", |value| value.extract::<String>()));
    let metadata = texts.transpose()?.into_iter().flatten().collect();
    let named = named.iter().map(|(name, tensor)| (name, tensor));
    detached(tensors.py(), || stridewise::save_with(path, named, &metadata, &storage))
}

/// The items of a mapping whose keys must be text. An error names the `argument` and the key.
fn pairs<T>(
    mapping: &Bound<'_, PyMapping>,
    argument: &str,
    convert: impl Fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(String, T)>> {
    let py = mapping.py();
    let pair = |item: Bound<'_, PyAny>| {
        let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let name = key.extract::<String>().map_err(|_| {
            PyTypeError::new_err(format!("the keys of {argument} must be str, not {key:?}"))
        })?;
        let value = convert(&value).map_err(|e| within(py, e, format!("{argument}[{name:?}]")))?;
        Ok((name, value))
    };
    mapping.items()?.into_iter().map(pair).collect()
}
