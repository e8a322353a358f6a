//! A Python function as the function of `apply`.

use std::any::Any;
use std::collections::HashSet;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use stridewise::expr::Argument;
use stridewise::{Buffer, Cell, Expr, Result, RowFunction};
use stridewise_core::error::bail;

use super::row_type::{RowType, needs_pil_or_torch};
use crate::glue::{Function, WeakFunction, callback};
use crate::tensor::within;

pub(super) struct PyFunction {
    pub function: WeakFunction,
    /// The callable's address.
    identity: usize,
    name: String,
    row_type: RowType,
    /// For each argument, whether it is a picture.
    pictures: Vec<bool>,
    is_misused: bool,
}

impl PyFunction {
    pub fn new(
        function: &Bound<'_, Function>,
        row_type: RowType,
        mut pictures: Vec<bool>,
    ) -> PyResult<Self> {
        let callable = function.get().callable.bind(function.py());
        let name = match callable.getattr_opt("__name__")? {
            Some(name) => name.str()?,
            None => callable.repr()?,
        };
        // A PIL image can be nothing else.
        pictures[0] |= row_type == RowType::Pil;
        let is_misused = row_type == RowType::Numpy && needs_pil_or_torch(callable)?;
        Ok(Self {
            function: WeakFunction::new(function)?,
            identity: callable.as_ptr().addr(),
            name: name.to_string(),
            row_type,
            pictures,
            is_misused,
        })
    }
}

impl RowFunction for PyFunction {
    fn call(&self, mut cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell> {
        // Other fields may share the row, and many libraries refuse a flipped or cropped view.
        for cell in &mut cells {
            if let Cell::Tensor(tensor) = cell {
                *tensor = tensor.to_contiguous()?.into_readonly();
            }
        }
        callback(|py| {
            let argument = |(cell, &is_picture)| to_object(py, cell, self.row_type, is_picture);
            let mut arguments = cells
                .into_iter()
                .zip(&self.pictures)
                .map(argument)
                .collect::<PyResult<Vec<_>>>()?;
            if let Some(seed) = seed {
                arguments.push(py.import("numpy.random")?.call_method1("default_rng", (seed,))?);
            }
            let result = self.function.call(&PyTuple::new(py, arguments)?)?;
            to_cell(&result, self.row_type, self.pictures[0])
                .map_err(|error| within(py, error, format_args!("what {} gave", self.name)))
        })
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn row_type(&self) -> Option<&'static str> {
        (self.row_type != RowType::Numpy).then(|| self.row_type.name())
    }

    fn check(&self) -> Result<()> {
        if self.is_misused {
            bail!(
                Type,
                "torchvision's transforms do not act on NumPy arrays: give as_=\"pil\" or as_=\"torch\""
            );
        }
        Ok(())
    }

    fn identity(&self) -> usize {
        self.identity
    }
}

/// A reference to each Python function in `expression`, for the object that holds that.
pub(super) fn functions_in(py: Python<'_>, expression: &Expr) -> PyResult<Vec<Py<Function>>> {
    let mut functions = Vec::new();
    // An expression may use another many times, and each is gone through once.
    let mut seen = HashSet::new();
    let whole = Argument::Expr(expression.clone());
    let mut pending = vec![&whole];
    while let Some(argument) = pending.pop() {
        match argument {
            Argument::Function(function) => {
                if let Some(own) = (&**function as &dyn Any).downcast_ref::<PyFunction>() {
                    functions.push(own.function.upgrade(py)?.unbind());
                }
            }
            Argument::Tuple(items) | Argument::List(items) => pending.extend(items),
            Argument::Expr(last) => {
                let calls = std::iter::successors(Some(last.call()), |call| {
                    call.receiver.as_ref().map(Expr::call)
                });
                for call in calls.take_while(|&call| seen.insert(std::ptr::from_ref(call))) {
                    pending.extend(&call.arguments);
                    pending.extend(call.keywords.iter().map(|(_, value)| value));
                }
            }
            _ => {}
        }
    }
    Ok(functions)
}

fn to_object(
    py: Python<'_>,
    cell: Cell,
    row_type: RowType,
    is_picture: bool,
) -> PyResult<Bound<'_, PyAny>> {
    match cell {
        Cell::Tensor(tensor) => row_type.argument(py, tensor, is_picture),
        Cell::Bytes(bytes) => Ok(PyBytes::new(py, bytes.as_slice()).into_any()),
        Cell::Text(text) => Ok(PyString::new(py, &text).into_any()),
        _ => Ok(py.None().into_bound(py)),
    }
}

fn to_cell(result: &Bound<'_, PyAny>, row_type: RowType, of_picture: bool) -> PyResult<Cell> {
    if result.is_none() {
        Ok(Cell::Null)
    } else if let Ok(bytes) = result.cast::<PyBytes>() {
        Ok(Cell::Bytes(Buffer::from_vec(bytes.as_bytes().to_vec())))
    } else if result.is_instance_of::<PyString>() {
        result.extract().map(Cell::Text)
    } else {
        row_type.result(result, of_picture).map(Cell::Tensor)
    }
}
