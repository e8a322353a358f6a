//! Arrow's PyCapsule protocol.
#![allow(unsafe_code)]

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use stridewise_table::column::{ArrowArray, ArrowArrayStream, ArrowData, ArrowSchema};

use crate::glue::{OrRaise, detached};
use crate::tensor::is_instance;

const SCHEMA: &CStr = c"arrow_schema";
const ARRAY: &CStr = c"arrow_array";
const STREAM: &CStr = c"arrow_array_stream";

/// All the arrays of an Arrow producer, or `None` for any other object.
pub(super) fn import(obj: &Bound<'_, PyAny>) -> PyResult<Option<ArrowData>> {
    let obj = &keeping_nan(obj)?;
    // Looking on the class leaves alone objects that make up attributes, such as column names.
    let class = obj.get_type();
    if class.hasattr("__arrow_c_array__")? {
        let (schema, array) = obj.call_method0("__arrow_c_array__")?.extract()?;
        // SAFETY: the protocol puts these structures in capsules of these names.
        return unsafe {
            let schema: ArrowSchema = take(&schema, SCHEMA)?;
            ArrowData::from_array(&schema, take::<ArrowArray>(&array, ARRAY)?).map(Some).or_raise()
        };
    }
    if !class.hasattr("__arrow_c_stream__")? {
        return Ok(None);
    }
    let capsule = obj.call_method0("__arrow_c_stream__")?;
    // SAFETY: as above. A producer that needs the GIL takes it, maybe on threads of its own.
    unsafe {
        let stream: ArrowArrayStream = take(&capsule, STREAM)?;
        detached(obj.py(), move || ArrowData::from_stream(stream)).map(Some)
    }
}

/// pyarrow's form of a pandas frame or series, whose own export makes a null of every NaN. Any
/// other object stays as it is.
fn keeping_nan<'py>(obj: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    for (class, maker) in [("DataFrame", "from_frame"), ("Series", "from_series")] {
        if is_instance(obj, "pandas", class)? {
            return obj.py().import("stridewise._arrow")?.call_method1(maker, (obj,));
        }
    }
    Ok(obj.clone())
}

/// Moves a structure out of its capsule, leaving a released one.
///
/// # Safety
///
/// A capsule called `name` must hold a `T`.
unsafe fn take<T: Default>(capsule: &Bound<'_, PyAny>, name: &CStr) -> PyResult<T> {
    let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?;
    // SAFETY: the caller vouches for the type, and the GIL keeps other consumers away.
    Ok(std::mem::take(unsafe { pointer.cast::<T>().as_mut() }))
}

/// What `__arrow_c_stream__` gives.
pub(super) fn export(py: Python<'_>, data: ArrowData) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, data.into_stream().or_raise()?, STREAM)
}

/// The pyarrow object that `maker`, a function of our `_arrow` module, makes of `data`.
pub(super) fn to_pyarrow<'py>(
    py: Python<'py>,
    maker: &str,
    data: ArrowData,
) -> PyResult<Bound<'py, PyAny>> {
    let schema = PyCapsule::new_with_value(py, data.schema().or_raise()?, SCHEMA)?;
    py.import("stridewise._arrow")?.call_method1(maker, (schema, export(py, data)?))
}
