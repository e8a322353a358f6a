//! Arguments that many functions share, and the errors that name them.

use std::fmt::Display;
use std::ops::Deref;

use pyo3::exceptions::{
    PyBufferError, PyIndexError, PyKeyError, PyOverflowError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyRange, PySlice, PyTuple};
use stridewise::{Convert, DType, Index, Scalar};
use stridewise_core::dtype::Kind;
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_vec;

use super::{import_for, numpy};
use crate::glue::OrRaise;

/// The name of an object's class, for messages.
pub(crate) fn type_name(obj: &Bound<'_, PyAny>) -> String {
    obj.get_type().name().map_or_else(|_| "this object".into(), |name| name.to_string())
}

pub(crate) fn is_list_or_tuple(obj: &Bound<'_, PyAny>) -> bool {
    obj.is_instance_of::<PyList>() || obj.is_instance_of::<PyTuple>()
}

/// Whether `error` finds fault with what was given, and not with the machine.
pub(crate) fn is_refusal(py: Python<'_>, error: &PyErr) -> bool {
    error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyTypeError>(py)
}

/// `read` of each of `items`. An error names its item, by the `noun` and its number.
pub(crate) fn read_items<'py, T>(
    items: &Bound<'py, PyAny>,
    noun: &str,
    mut read: impl FnMut(Bound<'py, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let blame = |number, error| within(items.py(), error, format_args!("{noun} {number}"));
    items.try_iter()?.enumerate().map(|(at, item)| read(item?).map_err(|e| blame(at, e))).collect()
}

/// Puts `place` (an argument, a row, a column) before the message of an error about bad input.
#[cold]
pub(crate) fn within(py: Python<'_>, error: PyErr, place: impl Display) -> PyErr {
    let class = error.get_type(py);
    // Other classes may not be made from a message alone.
    let plain = [
        py.get_type::<PyValueError>(),
        py.get_type::<PyTypeError>(),
        py.get_type::<PyOverflowError>(),
        py.get_type::<PyIndexError>(),
        py.get_type::<PyBufferError>(),
        py.get_type::<PyKeyError>(),
        py.get_type::<crate::glue::FormatError>(),
    ];
    if !plain.iter().any(|known| known.is(&class)) {
        return error;
    }
    // The `str` of a KeyError would put its message in quotes.
    match error.value(py).getattr("args").and_then(|args| args.extract::<(String,)>()) {
        Ok((message,)) => PyErr::from_type(class, format!("{place}: {message}")),
        Err(_) => error,
    }
}

/// One int or a sequence of them, such as axes.
pub(crate) struct Ints(pub Dims<isize>);

impl FromPyObject<'_, '_> for Ints {
    type Error = PyErr;

    #[inline]
    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut ints = Dims::new();
        if let Ok(tuple) = obj.cast_exact::<PyTuple>() {
            for item in tuple.iter_borrowed() {
                ints.push(item.extract()?);
            }
        } else if obj.len().is_ok() {
            // A longer list than any rank is wrong already, and may be endless.
            for item in obj.try_iter()?.take(4 * stridewise::MAX_RANK) {
                ints.push(item?.extract()?);
            }
        } else {
            ints.push(obj.extract()?);
        }
        Ok(Self(ints))
    }
}

impl Deref for Ints {
    type Target = [isize];

    fn deref(&self) -> &[isize] {
        &self.0
    }
}

/// One extent or a sequence of them.
pub(crate) struct Shape(pub Dims);

impl FromPyObject<'_, '_> for Shape {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ints(ints) = obj.extract()?;
        let extents = ints.iter().map(|&extent| extent.try_into().ok()).collect::<Option<_>>();
        let negative = || PyValueError::new_err(format!("shape {ints:?} has a negative extent"));
        extents.map(Self).ok_or_else(negative)
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

/// An int argument that cannot be negative.
#[derive(Clone, Copy)]
pub(crate) struct Count(i64);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if obj.is_instance_of::<pyo3::types::PyBool>() {
            return Err(PyTypeError::new_err(format!(
                "expected a whole number, not {}",
                obj.repr()?
            )));
        }
        obj.extract().map(Self)
    }
}

impl Count {
    pub const fn new(count: u32) -> Self {
        Self(count as i64)
    }

    /// The count, or an error that calls it `name`.
    pub fn get(self, name: &str) -> PyResult<usize> {
        let negative = |_| PyValueError::new_err(format!("{name} cannot be negative: {}", self.0));
        self.0.try_into().map_err(negative)
    }
}

/// One real number, exactly: Python's, NumPy's or a 0-d tensor.
pub(crate) struct Number(pub Scalar);

impl FromPyObject<'_, '_> for Number {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if obj.is_instance_of::<PyInt>() {
            let near = |_| obj.extract::<f64>().map(Scalar::from);
            return obj.extract::<i128>().map(Scalar::from).or_else(near).map(Self);
        }
        if let Ok(float) = obj.cast::<PyFloat>() {
            return Ok(Self(float.value().into()));
        }
        match import_for(&obj, Some(DType::Float64)) {
            Ok(one) if one.shape().is_empty() && one.dtype().kind() != Kind::Complex => {
                one.to_ref().get(&[]).map(Self).or_raise()
            }
            _ => Err(PyTypeError::new_err(format!("expected a real number, not {}", obj.repr()?))),
        }
    }
}

/// A copy of a flat list, range or array of positions. Negative ones are left to the caller.
pub(crate) struct Indices(pub Vec<i64>);

impl FromPyObject<'_, '_> for Indices {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match Self::with_shape(&obj)? {
            (indices, shape) if shape.len() == 1 => Ok(indices),
            (_, shape) => {
                Err(PyValueError::new_err(format!("indices must be flat, not of shape {shape:?}")))
            }
        }
    }
}

impl Indices {
    /// Positions of any rank in row-major order, and their shape.
    pub fn with_shape(obj: &Bound<'_, PyAny>) -> PyResult<(Self, Dims)> {
        let py = obj.py();
        Self::read(obj).map_err(|error| match error.is_instance_of::<PyOverflowError>(py) {
            true => PyIndexError::new_err(format!("an index is out of range: {}", error.value(py))),
            false => within(py, error, "indices"),
        })
    }

    fn read(obj: &Bound<'_, PyAny>) -> PyResult<(Self, Dims)> {
        let is_int = |item: Bound<'_, PyAny>| {
            numpy::is_scalar(&item) && item.hasattr("__index__").unwrap_or(false)
                || item.is_exact_instance_of::<PyInt>()
        };
        // These may mix Python's and NumPy's ints, which no one dtype does.
        if obj.is_instance_of::<PyRange>()
            || obj.cast::<PyList>().is_ok_and(|l| l.iter().all(is_int))
        {
            let mut indices = try_vec(obj.len()?).or_raise()?;
            for item in obj.try_iter()? {
                indices.push(item?.extract()?);
            }
            let shape = Dims::from_slice(&[indices.len()]);
            return Ok((Self(indices), shape));
        }
        let mut tensor = import_for(obj, None)?;
        match tensor.dtype() {
            DType::Int64 => {}
            dtype if dtype.is_integer() || tensor.layout().size() == 0 => {
                tensor = Convert::new().dtype(DType::Int64).run(&tensor).or_raise()?;
            }
            DType::Bool => {
                let message =
                    "expected positions, not a bool mask; np.flatnonzero(mask) gives them";
                return Err(PyTypeError::new_err(message));
            }
            dtype => return Err(PyTypeError::new_err(format!("expected integers, not {dtype}"))),
        }
        Ok((Self(tensor.to_vec().or_raise()?), Dims::from_slice(tensor.shape())))
    }
}

impl Deref for Indices {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

/// The key of `tensor[key]`.
pub(super) fn basic_index(key: &Bound<'_, PyAny>) -> PyResult<Dims<Index>> {
    match key.cast::<PyTuple>() {
        Ok(entries) => entries.iter().map(|entry| index_entry(&entry)).collect(),
        Err(_) => Ok(Dims::from_slice(&[index_entry(key)?])),
    }
}

fn index_entry(entry: &Bound<'_, PyAny>) -> PyResult<Index> {
    let py = entry.py();
    if entry.is_none() {
        return Ok(Index::NewAxis);
    }
    if entry.is(py.Ellipsis()) {
        return Ok(Index::Ellipsis);
    }
    if entry.is_instance_of::<PySlice>() {
        // As in Python, a bound may lie any distance outside the axis.
        let part = |name: &str| {
            let bound = entry.getattr(name)?;
            bound.extract::<Option<isize>>().or_else(|error| match bound.cast::<PyInt>() {
                Ok(huge) => Ok(Some(if huge.gt(0)? { isize::MAX } else { -isize::MAX })),
                Err(_) => Err(error),
            })
        };
        let (start, stop, step) = (part("start")?, part("stop")?, part("step")?.unwrap_or(1));
        return Ok(Index::Slice { start, stop, step });
    }
    match entry.extract() {
        Ok(position) if !entry.is_instance_of::<PyBool>() => Ok(Index::At(position)),
        Err(_) if entry.is_instance_of::<PyInt>() => {
            Err(PyIndexError::new_err(format!("index {entry} is out of range")))
        }
        _ => Err(PyIndexError::new_err(format!(
            "a Tensor is indexed by ints, slices, None and ..., not by {}; to gather, use take",
            type_name(entry)
        ))),
    }
}
