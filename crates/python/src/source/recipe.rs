//! The pickle of a LazyTable. Every later release must read what this one writes.
//!
//! A plain pickle holds no secret, since pickles end up in checkpoints. multiprocessing's and Ray's
//! do, since they only go to workers.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use stridewise::LazyTable;

use super::PyLazyTable;
use crate::column::PyTable;
use crate::expr::PyExpr;
use crate::glue::{Function, Object, check_pickle, detached};
use crate::store::to_storage;

pub(super) const VERSION: u32 = 1;

/// The Python objects that went into a LazyTable, from which its pickle makes it again.
#[derive(Default)]
pub(crate) struct Recipe {
    storage_options: Option<Arc<Py<PyAny>>>,
    filesystem: Option<Arc<Py<PyAny>>>,
    steps: Vec<Step>,
    /// Whether the table comes from a pickle that left its secrets out.
    is_withheld: bool,
}

/// A call that was made on the table after it was opened.
pub(super) enum Step {
    Select(Vec<String>),
    /// It owns the function, which the table knows only weakly.
    Map(Py<Function>),
    /// These two own the functions in their expressions.
    Filter(Py<PyExpr>),
    WithColumns(Vec<(String, Py<PyExpr>)>),
    Slice(usize, Option<usize>),
    /// A map and the later calls, which a pickle left out with its secrets.
    WithheldMaps,
}

impl Step {
    /// A list of names, a function, or a method's name and its arguments.
    fn pickled<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        match self {
            Self::Select(names) => names.into_bound_py_any(py),
            Self::Map(function) => Ok(function.get().callable.bind(py).clone()),
            Self::Filter(condition) => ("filter", condition).into_bound_py_any(py),
            Self::WithColumns(columns) => {
                let columns = columns.iter().map(|(name, expr)| (name, expr));
                ("with_columns", columns.into_py_dict(py)?).into_bound_py_any(py)
            }
            Self::Slice(start, stop) => ("slice", start, stop).into_bound_py_any(py),
            Self::WithheldMaps => unreachable!("a withheld table has no whole state"),
        }
    }
}

/// `table` after the call that [`Step::pickled`] gave.
fn replay(table: PyLazyTable, step: Object<'_>) -> PyResult<PyLazyTable> {
    let py = step.py();
    if step.is_callable() {
        return table.map(step);
    }
    if !step.is_instance_of::<PyTuple>() {
        return table.select(py, step.extract()?);
    }
    let argument = step.get_item(1)?;
    match step.get_item(0)?.extract::<&str>()? {
        "filter" => table.filter(&argument),
        "with_columns" => table.with_columns(py, Some(argument.cast()?)),
        "slice" => table.slice(py, argument.extract()?, step.get_item(2)?.extract()?),
        other => Err(PyValueError::new_err(format!("a LazyTable has no method {other:?}"))),
    }
}

impl Recipe {
    pub(super) fn new(
        storage_options: Option<&Object<'_>>,
        filesystem: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        // The caller may go on to change the options.
        let copy = |options: &Object<'_>| {
            Ok::<_, PyErr>(Arc::new(options.py().get_type::<PyDict>().call1((options,))?.unbind()))
        };
        Ok(Self {
            storage_options: storage_options.map(copy).transpose()?,
            filesystem: filesystem.map(|filesystem| Arc::new(filesystem.clone().unbind())),
            steps: Vec::new(),
            is_withheld: false,
        })
    }

    pub(super) fn then(&self, py: Python<'_>, step: Step) -> Self {
        let mut steps = self.copy_steps(py);
        steps.push(step);
        Self {
            storage_options: self.storage_options.clone(),
            filesystem: self.filesystem.clone(),
            steps,
            is_withheld: self.is_withheld,
        }
    }

    fn copy_steps(&self, py: Python<'_>) -> Vec<Step> {
        let copy = |step: &Step| match step {
            Step::Select(names) => Step::Select(names.clone()),
            Step::Map(function) => Step::Map(function.clone_ref(py)),
            Step::Filter(condition) => Step::Filter(condition.clone_ref(py)),
            Step::WithColumns(columns) => Step::WithColumns(
                columns.iter().map(|(name, expr)| (name.clone(), expr.clone_ref(py))).collect(),
            ),
            &Step::Slice(start, stop) => Step::Slice(start, stop),
            Step::WithheldMaps => Step::WithheldMaps,
        };
        self.steps.iter().map(copy).collect()
    }

    pub(super) fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.steps.iter().try_for_each(|step| match step {
            Step::Map(function) => visit.call(function),
            Step::Filter(condition) => visit.call(condition),
            Step::WithColumns(columns) => columns.iter().try_for_each(|(_, expr)| visit.call(expr)),
            Step::Select(_) | Step::Slice(..) | Step::WithheldMaps => Ok(()),
        })
    }

    fn holds_secret(&self, py: Python<'_>) -> PyResult<bool> {
        if self.storage_options.is_none() && self.filesystem.is_none() {
            return Ok(false);
        }
        let both = (self.storage_options.as_deref(), self.filesystem.as_deref());
        py.import("stridewise._secrets")?.call_method1("holds_secret", (both,))?.is_truthy()
    }
}

/// The state in a plain pickle: [`whole_state`] if that holds no secret, or [`withheld_state`].
pub(super) fn state<'py>(py: Python<'py>, table: &PyLazyTable) -> PyResult<Bound<'py, PyTuple>> {
    let PyLazyTable(rows, recipe) = table;
    let holds_secret = recipe.holds_secret(py)?;
    if recipe.is_withheld || rows.has_secret_urls() || (holds_secret && rows.is_remote()) {
        return withheld_state(py, table);
    }
    if holds_secret {
        // Local files need no options.
        return whole_state(
            py,
            rows,
            &Recipe { steps: recipe.copy_steps(py), ..Recipe::default() },
        );
    }
    whole_state(py, rows, recipe)
}

/// `(the files as JSON, storage_options, filesystem, [a step, ...])`.
fn whole_state<'py>(
    py: Python<'py>,
    table: &LazyTable,
    recipe: &Recipe,
) -> PyResult<Bound<'py, PyTuple>> {
    let Recipe { storage_options, filesystem, steps, .. } = recipe;
    let files = detached(py, || table.saved())?;
    let steps = steps.iter().map(|step| step.pickled(py)).collect::<PyResult<Vec<_>>>()?;
    (files, storage_options.as_deref(), filesystem.as_deref(), steps).into_pyobject(py)
}

/// `(the files as JSON, [a step, ...], whether a map follows, the columns or None, the calls that
/// choose rows)`, of which the last may be missing. Its second part is a list, where that of
/// [`whole_state`] never is.
fn withheld_state<'py>(py: Python<'py>, table: &PyLazyTable) -> PyResult<Bound<'py, PyTuple>> {
    let PyLazyTable(table, Recipe { steps, .. }) = table;
    let files = detached(py, || table.withheld())?;
    let kept = steps.iter().take_while(|step| !matches!(step, Step::Map(_) | Step::WithheldMaps));
    let kept = kept.map(|step| step.pickled(py)).collect::<PyResult<Vec<_>>>()?;
    let is_mapped = kept.len() < steps.len();
    let schema = table.known_schema().filter(|_| is_mapped).map(PyTable);
    (files, kept, is_mapped, schema, table.calls_choosing_rows()).into_pyobject(py)
}

pub(super) fn restore(version: u32, state: &Object<'_>) -> PyResult<PyLazyTable> {
    check_pickle("LazyTable", version, VERSION)?;
    if state.get_item(1)?.is_instance_of::<PyList>() {
        return restore_withheld(state);
    }
    let py = state.py();
    let (files, options, filesystem, steps): (String, Option<_>, Option<_>, Vec<Object<'_>>) =
        state.extract()?;
    let storage = to_storage(options.as_ref(), filesystem.as_ref())?;
    let recipe = Recipe::new(options.as_ref(), filesystem.as_ref())?;
    let table = PyLazyTable(detached(py, || LazyTable::restore(&files, &storage))?, recipe);
    steps.into_iter().try_fold(table, replay)
}

fn restore_withheld(state: &Object<'_>) -> PyResult<PyLazyTable> {
    let py = state.py();
    let files: String = state.get_item(0)?.extract()?;
    let recipe = Recipe { is_withheld: true, ..Recipe::default() };
    let mut table = PyLazyTable(detached(py, || LazyTable::from_withheld(&files))?, recipe);
    for step in state.get_item(1)?.try_iter()? {
        table = replay(table, step?)?;
    }
    if state.get_item(2)?.is_truthy()? {
        let schema: Option<Bound<'_, PyTable>> = state.get_item(3)?.extract()?;
        let calls = if state.len()? > 4 { state.get_item(4)?.extract()? } else { String::new() };
        let rows = table.0.with_withheld_maps(schema.map(|schema| schema.get().0.clone()), calls);
        table = PyLazyTable(rows, table.1.then(py, Step::WithheldMaps));
    }
    Ok(table)
}

/// A table's pickle for a worker, with its secrets.
#[pyfunction]
fn reduce_for_worker<'py>(table: &Bound<'py, PyLazyTable>) -> PyResult<Bound<'py, PyTuple>> {
    let py = table.py();
    let PyLazyTable(rows, recipe) = table.get();
    let state = match recipe.is_withheld {
        true => withheld_state(py, table.get())?,
        false => whole_state(py, rows, recipe)?,
    };
    (table.get_type().getattr("_unpickle")?, (VERSION, state)).into_pyobject(py)
}

impl PyLazyTable {
    /// Gives multiprocessing the pickle for workers. `stridewise.ray` finds it there.
    pub(crate) fn register_reducer(py: Python<'_>) -> PyResult<()> {
        let arguments = (py.get_type::<Self>(), wrap_pyfunction!(reduce_for_worker, py)?);
        py.import("multiprocessing.reduction")?.call_method1("register", arguments).map(drop)
    }
}
