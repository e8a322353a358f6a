//! The pickle of a LazyTable. Every later release must read what this one writes.
//!
//! A plain pickle holds no secret, since pickles end up in checkpoints. multiprocessing's and Ray's
//! do, since they only go to workers.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use stridewise::LazyTable;

use super::PyLazyTable;
use crate::column::PyTable;
use crate::glue::{Function, Object, check_pickle, detached};
use crate::store::Access;

pub(super) const VERSION: u32 = 1;

/// The Python objects that went into a LazyTable, from which its pickle makes it again.
#[derive(Default)]
pub(crate) struct Recipe {
    access: Access,
    /// The calls that were made on the table after it was opened: a list of names for `select`, a
    /// [`Function`] for `map`, or a method's name and its arguments. They own the functions that the
    /// table knows only weakly. None stands for a map and the later calls, which a pickle left out
    /// with its secrets.
    steps: Vec<Py<PyAny>>,
    /// Whether the table comes from a pickle that left its secrets out.
    is_withheld: bool,
}

/// A step as a pickle holds it, which for a map is the bare function.
fn pickled<'py>(step: &Object<'py>) -> Object<'py> {
    step.cast::<Function>().map_or(step, |function| function.get().callable.bind(step.py())).clone()
}

/// `table` after the call that [`pickled`] gave.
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
    pub(super) fn new(access: Access) -> Self {
        Self { access, ..Self::default() }
    }

    pub(super) fn then<'py>(
        &self,
        py: Python<'py>,
        step: impl IntoPyObject<'py>,
    ) -> PyResult<Self> {
        let mut steps: Vec<_> = self.steps.iter().map(|step| step.clone_ref(py)).collect();
        steps.push(step.into_py_any(py)?);
        Ok(Self { access: self.access.clone(), steps, is_withheld: self.is_withheld })
    }

    pub(super) fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.steps.iter().try_for_each(|step| visit.call(step))
    }

    fn holds_secret(&self, py: Python<'_>) -> PyResult<bool> {
        let Access { options, filesystem } = &self.access;
        if options.is_none() && filesystem.is_none() {
            return Ok(false);
        }
        let both = (options.as_deref(), filesystem.as_deref());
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
    // Local files need no options.
    whole_state(py, table, &if holds_secret { Access::default() } else { recipe.access.clone() })
}

/// `(the files as JSON, storage_options, filesystem, [a step, ...])`.
fn whole_state<'py>(
    py: Python<'py>,
    table: &PyLazyTable,
    access: &Access,
) -> PyResult<Bound<'py, PyTuple>> {
    let files = detached(py, || table.0.saved())?;
    let steps: Vec<_> = table.1.steps.iter().map(|step| pickled(step.bind(py))).collect();
    (files, access.options.as_deref(), access.filesystem.as_deref(), steps).into_pyobject(py)
}

/// `(the files as JSON, [a step, ...], whether a map follows, the columns or None, the calls that
/// choose rows)`, of which the last may be missing. Its second part is a list, where that of
/// [`whole_state`] never is.
fn withheld_state<'py>(py: Python<'py>, table: &PyLazyTable) -> PyResult<Bound<'py, PyTuple>> {
    let PyLazyTable(table, Recipe { steps, .. }) = table;
    let files = detached(py, || table.withheld())?;
    let is_kept = |step: &&Object<'_>| !step.is_instance_of::<Function>() && !step.is_none();
    let kept: Vec<_> = steps.iter().map(|step| step.bind(py)).take_while(is_kept).collect();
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
    let (files, options, filesystem, steps): (String, _, _, Vec<Object<'_>>) = state.extract()?;
    let access = Access::new(options, filesystem);
    let storage = access.storage(py)?;
    let rows = detached(py, || LazyTable::restore(&files, &storage))?;
    steps.into_iter().try_fold(PyLazyTable(rows, Recipe::new(access)), replay)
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
        table = PyLazyTable(rows, table.1.then(py, py.None())?);
    }
    Ok(table)
}

/// A table's pickle for a worker, with its secrets.
#[pyfunction]
pub(crate) fn reduce_for_worker<'py>(
    table: &Bound<'py, PyLazyTable>,
) -> PyResult<Bound<'py, PyTuple>> {
    let py = table.py();
    let recipe = &table.get().1;
    let state = match recipe.is_withheld {
        true => withheld_state(py, table.get())?,
        false => whole_state(py, table.get(), &recipe.access)?,
    };
    (table.get_type().getattr("_unpickle")?, (VERSION, state)).into_pyobject(py)
}
