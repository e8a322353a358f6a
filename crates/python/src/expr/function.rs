//! A Python function as the function of `apply`.

use std::any::Any;
use std::collections::HashSet;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stridewise::expr::Argument;
use stridewise::{Cell, Expr, Result, RowFunction};
use stridewise_core::error::bail;

use super::row_type::{RowType, needs_pil_or_torch};
use crate::column::{cell_to_object, object_to_cell};
use crate::glue::{Function, WeakFunction, callback};
use crate::tensor::within;

pub(super) struct PyFunction {
    pub function: WeakFunction,
    /// The callable's address.
    identity: usize,
    /// The address of the object whose method it is, or else its own.
    state: usize,
    threads: Option<usize>,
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
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let callable = function.get().callable.bind(function.py());
        let name = match callable.getattr_opt("__name__")? {
            Some(name) => name.str()?,
            None => callable.repr()?,
        };
        // A PIL image can be nothing else.
        pictures[0] |= row_type == RowType::Pil;
        let is_misused = row_type == RowType::Numpy && needs_pil_or_torch(callable)?;
        // Each mention of a bound method makes a new one. That of a built-in function is its module.
        let owner = callable.getattr_opt("__self__")?;
        let owner = owner.filter(|owner| !owner.is_none() && !owner.is_instance_of::<PyModule>());
        Ok(Self {
            function: WeakFunction::new(function)?,
            identity: callable.as_ptr().addr(),
            state: owner.as_ref().unwrap_or(callable).as_ptr().addr(),
            threads,
            name: name.to_string(),
            row_type,
            pictures,
            is_misused,
        })
    }
}

impl RowFunction for PyFunction {
    fn call(&self, cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell> {
        // Other fields may share the row, and many libraries refuse a flipped or cropped view.
        let prepare =
            |cell: Cell| cell.map_tensors(&|view| Ok(view.to_contiguous()?.into_readonly()));
        let cells = cells.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        callback(|py| {
            let argument = |(cell, &is_picture)| {
                cell_to_object(py, cell, &|row| self.row_type.argument(py, row.clone(), is_picture))
            };
            let mut arguments =
                cells.iter().zip(&self.pictures).map(argument).collect::<PyResult<Vec<_>>>()?;
            if let Some(seed) = seed {
                arguments.push(py.import("numpy.random")?.call_method1("default_rng", (seed,))?);
            }
            let result = self.function.call(&PyTuple::new(py, arguments)?)?;
            object_to_cell(&result, &|array| self.row_type.result(array, self.pictures[0]))
                .map_err(|error| within(py, error, format_args!("what {} gave", self.name)))
        })
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn threads(&self) -> Option<usize> {
        self.threads
    }

    fn state(&self) -> usize {
        self.state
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
