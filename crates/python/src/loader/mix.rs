//! `Mix`, and a Loader's `table` argument.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyMapping, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use stridewise::{Loader, LoaderOptions, Mix, MixSource};

use crate::column::{PyTable, table_for};
use crate::expr::ColumnArgument;
use crate::glue::{OrRaise, detached};
use crate::source::PyLazyTable;
use crate::store::is_path;
use crate::tensor::{Purpose, is_list_or_tuple, type_name, within};
use crate::train::field::Fields;

/// A Loader's table, drawn from several: a dict of names to Tables or LazyTables.
///
/// weights: each name's share of the rows; by default its size. An epoch has as many rows as the
///     sources together, and a lane goes through its whole share of a source before it repeats a
///     row. A mapped source needs weights, and the Loader's `steps`. A list such as
///     `[(0, {...}), (10**9, {...})]` is a schedule: each entry starts after that many rows in all.
/// by: a column or an expression. The weights are then shares of its lengths, such as tokens, and a
///     schedule counts those.
/// column: a name for an int64 column of each row's source number.
///
/// >>> mix = sw.Mix({"a": {"x": [1, 2]}, "b": {"x": [3, 4]}}, column="source")
/// >>> batch = next(iter(sw.Loader(mix, {"x": sw.Field(), "source": sw.Field()}, batch_size=4)))
/// >>> sorted(zip(batch["x"].tolist(), batch["source"].tolist()))
/// [(1, 0), (2, 0), (3, 1), (4, 1)]
#[pyclass(name = "Mix", module = "stridewise", frozen)]
pub(crate) struct PyMix {
    mix: Mix,
    /// The arguments, for pickles.
    sources: Py<PyDict>,
    keywords: Py<PyDict>,
}

#[pymethods]
impl PyMix {
    #[new]
    #[pyo3(signature = (sources, *, weights=None, column=None, by=None))]
    fn new(
        sources: &Bound<'_, PyAny>,
        weights: Option<&Bound<'_, PyAny>>,
        column: Option<&str>,
        by: Option<ColumnArgument>,
    ) -> PyResult<Self> {
        let py = sources.py();
        let (kept, mut named) = (PyDict::new(py), Vec::new());
        for (name, source) in items(sources, "sources", "table")? {
            let source = to_source(&source, &|_| Purpose::Compute)
                .map_err(|e| within(py, e, format_args!("{name:?}")));
            let (source, object) = source?;
            kept.set_item(&name, object)?;
            named.push((name, source));
        }
        let (mut mix, keywords) = (Mix::new(named).or_raise()?, PyDict::new(py));
        if let Some(weights) = weights {
            let is_schedule = is_list_or_tuple(weights);
            let entries =
                if is_schedule { schedule(weights)? } else { vec![(0, shares(weights)?)] };
            let given = entries
                .iter()
                .map(|(start, shares)| Ok((*start, shares.clone().into_py_dict(py)?)));
            let given = given.collect::<PyResult<Vec<_>>>()?;
            mix = mix.schedule(entries).or_raise()?;
            match is_schedule {
                true => keywords.set_item("weights", given)?,
                false => keywords.set_item("weights", &given[0].1)?,
            }
        }
        if let Some(by) = by {
            mix = mix.by(by.0.clone()).or_raise()?;
            keywords.set_item("by", by)?;
        }
        if let Some(column) = column {
            mix = mix.column(column).or_raise()?;
            keywords.set_item("column", column)?;
        }
        Ok(Self { mix, sources: kept.unbind(), keywords: keywords.unbind() })
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        ((self.sources.bind(py).copy()?,), self.keywords.bind(py).copy()?).into_pyobject(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.sources)?;
        visit.call(&self.keywords)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let keywords = self.keywords.bind(py).iter();
        let keywords: String =
            keywords.map(|(name, value)| format!(", {name}={value:?}")).collect();
        format!("Mix({:?}{keywords})", self.sources.bind(py))
    }
}

/// The weight of each name.
type Shares = Vec<(String, f64)>;

fn shares(weights: &Bound<'_, PyAny>) -> PyResult<Shares> {
    let number = |(name, weight): (String, Bound<'_, PyAny>)| {
        Ok((name, weight.extract().map_err(|e| within(weights.py(), e, "weights"))?))
    };
    items(weights, "weights", "number")?.into_iter().map(number).collect()
}

fn schedule(entries: &Bound<'_, PyAny>) -> PyResult<Vec<(u64, Shares)>> {
    let entry = |entry: PyResult<Bound<'_, PyAny>>| {
        let pair = entry?.extract::<[Bound<'_, PyAny>; 2]>().ok();
        let start = |start: &Bound<'_, PyAny>| start.extract::<f64>().ok().filter(|n| *n >= 0.0);
        match pair.and_then(|[first, weights]| Some((start(&first)?, weights))) {
            Some((start, weights)) => Ok((start.ceil() as u64, shares(&weights)?)),
            None => Err(PyTypeError::new_err(
                "weights must be a dict of str to number, or a schedule: a list of pairs of a start \
                 and such a dict",
            )),
        }
    };
    entries.try_iter()?.map(entry).collect()
}

fn items<'py>(
    mapping: &Bound<'py, PyAny>,
    argument: &str,
    value: &str,
) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
    let items = mapping.cast::<PyMapping>().ok().map(|mapping| mapping.items()).transpose()?;
    items.and_then(|items| items.extract().ok()).ok_or_else(|| {
        let found = type_name(mapping);
        PyTypeError::new_err(format!("{argument} must be a dict of str to {value}, not {found}"))
    })
}

/// A table of either kind, and the object that pickles it.
fn to_source<'py>(
    table: &Bound<'py, PyAny>,
    purpose: &dyn Fn(&str) -> Purpose,
) -> PyResult<(MixSource, Bound<'py, PyAny>)> {
    if let Ok(lazy) = table.cast::<PyLazyTable>() {
        return Ok((lazy.get().0.clone().into(), table.clone()));
    }
    if table.is_instance_of::<PyMix>() {
        return Err(PyTypeError::new_err("a Mix cannot hold another: list all sources in one"));
    }
    if is_path(table)? {
        return Err(PyTypeError::new_err(
            "expected a table, not a path: give it to sw.open_table to stream its files, or to \
             sw.read_table to read them whole",
        ));
    }
    let rows = table_for(table, purpose)?;
    Ok((rows.clone().into(), Bound::new(table.py(), PyTable(rows))?.into_any()))
}

/// A loader of any kind of `table`, and the object that pickles that and owns its functions.
pub(super) fn loader_of<'py>(
    table: &Bound<'py, PyAny>,
    fields: &Fields,
    options: LoaderOptions,
) -> PyResult<(Loader, Bound<'py, PyAny>)> {
    let py = table.py();
    let collator = fields.collator.clone();
    if let Ok(mix) = table.cast::<PyMix>() {
        let mix = &mix.get().mix;
        return Ok((detached(py, || Loader::new(mix, collator, options))?, table.clone()));
    }
    let (source, object) = to_source(table, &|column| fields.purpose(column))?;
    let loader = detached(py, || match &source {
        MixSource::Lazy(table) => Loader::new(table, collator, options),
        MixSource::Table(table) => Loader::new(table, collator, options),
        _ => unreachable!("the two crates are released together"),
    })?;
    Ok((loader, object))
}
