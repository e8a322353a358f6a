//! `stridewise.Tensor`.
#![allow(unsafe_code)]

use std::ffi::c_int;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{IntoPyDict, PyBytes, PyString, PyTuple, PyType};
use stridewise::{DType, Layout, Tensor};

use super::arguments::basic_index;
use super::{Ints, PyDType, Shape, buffer, dlpack, import, to_numpy, to_torch};
use crate::glue::{OrRaise, check_pickle, detached_if_long, items_of};
use crate::shape::{PyAlong, PyLayout};

/// The form of pickle that this release writes. Every later release must read it.
const PICKLE_VERSION: u32 = 1;

/// A strided view of memory that it keeps alive: its own, a file's or another library's.
///
/// `asarray` and `zeros` make one. NumPy, torch and other DLPack consumers take it without a copy.
/// It compares element by element, as a NumPy array does, and so has no hash.
///
/// >>> t = sw.asarray(np.arange(6).reshape(2, 3))
/// >>> t.permute((1, 0))[::-1].numpy().tolist()
/// [[2, 5], [1, 4], [0, 3]]
#[pyclass(name = "Tensor", module = "stridewise", frozen, weakref)]
pub(crate) struct PyTensor(pub Tensor);

#[pymethods]
impl PyTensor {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The step of each axis, in elements.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.layout().strides())
    }

    /// The element type, as a NumPy dtype. Its `str` is its name.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.0.dtype())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.layout().ndim()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.0.layout().size()
    }

    /// The bytes that the elements take when packed densely.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.layout().nbytes()
    }

    /// Whether the elements must not be written.
    #[getter]
    fn readonly(&self) -> bool {
        self.0.is_readonly()
    }

    /// The dtype, shape and strides, as one hashable value.
    #[getter]
    fn layout(&self) -> PyLayout {
        PyLayout(self.0.layout().clone())
    }

    /// The sub-tensors that span `axes`. With `keepdims` the other axes stay, with extent 1.
    #[pyo3(signature = (axes, *, keepdims=false))]
    fn along(&self, axes: Ints, keepdims: bool) -> PyResult<PyAlong> {
        PyAlong::of_tensor(&self.0, &axes, keepdims)
    }

    /// The view whose axis `i` is this one's axis `axes[i]`.
    fn permute(&self, axes: Ints) -> PyResult<Self> {
        self.0.permute(&axes).map(Self).or_raise()
    }

    /// The same elements in row-major order under `shape`, which may hold one -1. It is a view
    /// where strides can express that, and otherwise a copy.
    fn reshape(&self, py: Python<'_>, shape: Ints) -> PyResult<Self> {
        detached_if_long(py, self.nbytes(), || self.0.reshape(&shape)).map(Self)
    }

    /// The read-only view that repeats this one to fill `shape`, by NumPy's rules.
    fn broadcast_to(&self, shape: Shape) -> PyResult<Self> {
        self.0.broadcast_to(&shape).map(Self).or_raise()
    }

    /// The same bytes as another dtype. If its size differs, the last axis must be contiguous,
    /// and takes up the difference.
    fn view(&self, dtype: PyDType) -> PyResult<Self> {
        self.0.reinterpret(dtype.0).map(Self).or_raise()
    }

    /// A NumPy array over the same memory; for bfloat16 and float8, one of ml_dtypes.
    fn numpy<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(slf)
    }

    /// A torch tensor over the same memory.
    ///
    /// A tensor that is read-only, has negative strides or is misaligned is copied, since torch
    /// cannot honour that. `copy=False` raises instead, and `copy=True` always copies.
    #[pyo3(signature = (*, copy=None))]
    fn torch<'py>(&self, py: Python<'py>, copy: Option<bool>) -> PyResult<Bound<'py, PyAny>> {
        to_torch(py, &self.0, copy)
    }

    /// The elements as nested lists of Python's numbers.
    fn tolist<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(slf)?.call_method0("tolist")
    }

    /// The only element, as a Python number.
    fn item<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        match slf.get().0.shape() {
            shape if shape.iter().all(|&extent| extent == 1) => to_numpy(slf)?.call_method0("item"),
            shape => Err(PyValueError::new_err(format!("shape {shape:?} is not one element"))),
        }
    }

    /// The elements' bytes in row-major order.
    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, self.nbytes(), |mut rest| {
            detached_if_long(py, rest.len(), || {
                let mut append = |block: &[u8]| Ok(std::io::Write::write_all(&mut rest, block)?);
                self.0.to_ref().for_each_block(1 << 20, &mut append)
            })
        })
    }

    /// A 16-byte hash of the dtype, shape and values, whatever the strides. It is the same in
    /// every release, and is not cryptographic.
    fn digest<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let digest = detached_if_long(py, self.nbytes(), || self.0.digest())?;
        Ok(PyBytes::new(py, &digest.to_be_bytes()))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.index(&basic_index(key)?).map(Self).or_raise()
    }

    fn __len__(&self) -> PyResult<usize> {
        let extent = self.0.shape().first().copied();
        extent.ok_or_else(|| PyTypeError::new_err("a 0-d tensor has no length"))
    }

    fn __iter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        items_of(slf, slf.get().__len__()?)
    }

    fn __bool__(slf: &Bound<'_, Self>) -> PyResult<bool> {
        Self::item(slf)?.is_truthy()
    }

    fn __richcmp__<'py>(
        slf: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
        operation: CompareOp,
    ) -> PyResult<Bound<'py, PyAny>> {
        // NumPy would compare None or a string with each element, and `None in column` cannot use
        // an array as its answer. Declining makes Python say that they differ.
        if other.is_none() || other.is_instance_of::<PyString>() {
            return Ok(slf.py().NotImplemented().into_bound(slf.py()));
        }
        to_numpy(slf)?.rich_compare(other, operation)
    }

    fn __int__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        slf.py().get_type::<pyo3::types::PyInt>().call1((Self::item(slf)?,))
    }

    fn __float__(slf: &Bound<'_, Self>) -> PyResult<f64> {
        Self::item(slf)?.extract()
    }

    fn __index__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(slf)?.call_method0("__index__")
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let (py, tensor) = (slf.py(), slf.get());
        let options = [("separator", ", "), ("prefix", "Tensor(")].into_py_dict(py)?;
        let print = py.import("numpy")?.getattr("array2string")?;
        let values = print.call((to_numpy(slf)?,), Some(&options))?;
        Ok(format!("Tensor({values}, shape={}, dtype={})", tensor.shape(py)?, tensor.0.dtype()))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = [("copy", copy)].into_py_dict(slf.py())?;
        slf.py().import("numpy")?.call_method("asarray", (to_numpy(slf)?, dtype), Some(&options))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::check_request(stream, dl_device)?;
        dlpack::export(py, &self.0, max_version.is_some_and(|(major, _)| major >= 1), copy)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (stridewise::dlpack::CPU.device_type, stridewise::dlpack::CPU.device_id)
    }

    unsafe fn __getbuffer__(
        slf: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: Python lends the struct, and releases it through `__releasebuffer__`.
        unsafe { buffer::export(slf, view, flags) }
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: Python releases each filled buffer once.
        unsafe { buffer::release(view) }
    }

    fn __reduce_ex__<'py>(&self, py: Python<'py>, protocol: u8) -> PyResult<Bound<'py, PyTuple>> {
        let dense = detached_if_long(py, self.nbytes(), || self.0.to_contiguous())?;
        let flat = Layout::new(&[self.nbytes()], DType::UInt8).or_raise()?;
        let bytes = Tensor::from_buffer(dense.to_buffer(), 0, flat).or_raise()?;
        let bytes = Self(if self.readonly() { bytes.into_readonly() } else { bytes });
        let (module, carrier) = match protocol {
            5.. => ("pickle", "PickleBuffer"),
            _ => ("builtins", if self.readonly() { "bytes" } else { "bytearray" }),
        };
        let bytes = py.import(module)?.call_method1(carrier, (bytes,))?;
        let state = (PICKLE_VERSION, self.0.dtype().name(), self.shape(py)?, bytes);
        (py.get_type::<Self>().getattr("_unpickle")?, state).into_pyobject(py)
    }

    /// Pickles name this method, so its name and arguments are permanent.
    #[classmethod]
    fn _unpickle(
        _class: &Bound<'_, PyType>,
        version: u32,
        dtype: PyDType,
        shape: Shape,
        bytes: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        check_pickle("Tensor", version, PICKLE_VERSION)?;
        let layout = Layout::new(&shape, dtype.0).or_raise()?;
        let bytes = import(bytes, None)?.to_contiguous().or_raise()?.to_buffer();
        if bytes.len() != layout.nbytes() {
            let (dtype, shape, needed, found) = (dtype.0, &shape.0, layout.nbytes(), bytes.len());
            let message = format!("{dtype} of shape {shape:?} needs {needed} bytes, found {found}");
            return Err(PyValueError::new_err(message));
        }
        Tensor::from_buffer(bytes, 0, layout).map(Self).or_raise()
    }
}
