//! What `Loader.report` gives.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use stridewise::{Report, SourceReport};

/// Where a Loader's time went, and what it gave. It prints as a short table that names the
/// bottleneck.
#[pyclass(name = "_Report", module = "stridewise", frozen)]
pub(crate) struct PyReport(pub Report);

#[pymethods]
impl PyReport {
    /// The figures, as a dict that JSON can hold. Times are in seconds.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let report = &self.0;
        let sources = PyDict::new(py);
        for SourceReport { name, rows, tokens, sweeps, .. } in &report.sources {
            let counts = [("rows", Some(*rows)), ("tokens", *tokens), ("sweeps", Some(*sweeps))];
            sources.set_item(name, counts.into_py_dict(py)?)?;
        }
        let figures = PyDict::new(py);
        figures.set_item("bottleneck", report.bottleneck())?;
        figures.set_item("batches", report.batches)?;
        figures.set_item("seconds", report.seconds)?;
        figures.set_item("waited", report.waited)?;
        figures.set_item("fetching", report.fetching)?;
        figures.set_item("decoding", report.decoding)?;
        figures.set_item("map", report.map)?;
        figures.set_item("fields", report.fields.clone().into_py_dict(py)?)?;
        figures.set_item("transform", report.transform)?;
        figures.set_item("sources", sources)?;
        figures.set_item("bad_rows", report.bad_rows)?;
        figures.set_item("bytes_fetched", report.bytes_fetched)?;
        figures.set_item("bytes_cached", report.bytes_cached)?;
        Ok(figures)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
