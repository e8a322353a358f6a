//! A Python function as a Loader's `transform`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use stridewise::{Batch, Output};

use crate::glue::{Function, WeakFunction, callback};
use crate::tensor::{Owner, PyTensor, import, to_numpy, to_torch};
use crate::train::format::Format;

/// The one output of a batch that has been through a function.
const RESULT: &str = "result";

/// What the engine calls. The batch that it gives holds the function's result, for [`result_of`].
pub(super) fn transform(
    function: &Bound<'_, Function>,
    format: Format,
    pinned: bool,
) -> PyResult<impl Fn(Batch, u64) -> stridewise::Result<Batch> + use<>> {
    // An import on one of the Loader's threads could outlast the interpreter.
    function.py().import("numpy.random")?;
    if format == Format::Torch {
        function.py().import("torch")?;
    }
    let function = WeakFunction::new(function)?;
    Ok(move |batch: Batch, seed: u64| {
        callback(|py| {
            let given = format.dict(py, &batch, pinned)?.into_any();
            let rng = py.import("numpy.random")?.call_method1("default_rng", (seed,))?;
            let result = function.call(&PyTuple::new(py, [given, rng])?)?;
            let result = if pinned { pin(&result)? } else { result };
            let mut holder = Batch::default();
            holder.insert(RESULT, Output::Foreign(Arc::new(Owner::new(&result))));
            Ok(holder)
        })
    })
}

/// What the function returned, if `batch` has been through one.
pub(super) fn result_of<'py>(py: Python<'py>, batch: &Batch) -> Option<Bound<'py, PyAny>> {
    let (_, Output::Foreign(result)) = batch.iter().next()? else { return None };
    result.downcast_ref::<Owner>().map(|result| result.bind(py).clone())
}

/// `value` with its arrays in pinned memory, also within dicts, lists and tuples. As in torch's
/// DataLoader, any other type takes part by having a `pin_memory` method, and torch copies nothing that
/// is pinned already.
fn pin<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let items = || value.try_iter()?.map(|item| pin(&item?)).collect::<PyResult<Vec<_>>>();
    let pin_as = |format: Format| {
        // An array of text or objects has no place on a device.
        let Ok(tensor) = import(value, None) else { return Ok(value.clone()) };
        let pinned = to_torch(py, &tensor, None)?.call_method0("pin_memory")?;
        let pinned = Bound::new(py, PyTensor(import(&pinned, None)?))?;
        if format == Format::NumPy { to_numpy(&pinned) } else { Ok(pinned.into_any()) }
    };
    if let Some(method) = value.getattr_opt("pin_memory")? {
        method.call0()
    } else if let Ok(entries) = value.cast_exact::<PyDict>() {
        let pinned = PyDict::new(py);
        entries.copy()?.iter().try_for_each(|(name, entry)| pinned.set_item(name, pin(&entry)?))?;
        Ok(pinned.into_any())
    } else if value.is_exact_instance_of::<PyList>() {
        Ok(PyList::new(py, items()?)?.into_any())
    } else if value.is_exact_instance_of::<PyTuple>() {
        Ok(PyTuple::new(py, items()?)?.into_any())
    } else if value.is_instance_of::<PyTensor>() {
        pin_as(Format::DLPack)
    } else if value.get_type().is(py.import("numpy")?.getattr("ndarray")?) {
        pin_as(Format::NumPy)
    } else {
        Ok(value.clone())
    }
}
