//! `Collator`.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use pyo3::{PyTraverseError, PyVisit};

use super::columns::{Examples, Found};
use super::field::Fields;
use super::format::Format;
use crate::batch::Options;
use crate::glue::{OrRaise, detached};
use crate::shape::current_workspace;
use crate::tensor::within;

/// A picklable callable that makes one batch: a flat dict of what `fields` name.
///
/// Call it as `collator(batch, *, seed=None)`, with a list of dicts (as a DataLoader's
/// `collate_fn`), a dict of columns, or any table.
/// `format` is "numpy", "torch" or "dlpack" (Tensors). Scalars give `[batch]`, and text,
/// bytes, lists of them and dicts a list. Random steps draw afresh at each call, unless it is given a `seed`.
///
/// >>> collator = sw.Collator({"ids": sw.Field(lengths="n")})
/// >>> batch = collator([{"ids": [1, 2, 3]}, {"ids": [4]}])
/// >>> batch["ids"].tolist(), batch["n"].tolist()
/// ([[1, 2, 3], [4, 0, 0]], [3, 1])
#[pyclass(name = "Collator", module = "stridewise", frozen)]
pub(crate) struct PyCollator {
    fields: Fields,
    format: Format,
}

#[pymethods]
impl PyCollator {
    #[new]
    #[pyo3(signature = (fields, *, format="numpy"))]
    fn new(fields: &Bound<'_, PyAny>, format: &str) -> PyResult<Self> {
        let fields = Fields::new(fields, Options::default)?;
        fields.collator.check_alone().or_raise()?;
        Ok(Self { fields, format: format.parse().or_raise()? })
    }

    #[pyo3(signature = (batch, *, seed=None))]
    fn __call__<'py>(
        &self,
        batch: &Bound<'py, PyAny>,
        seed: Option<u64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, examples) = (batch.py(), Examples::new(batch)?);
        let Fields { collator, readings, .. } = match current_workspace() {
            Some(_) => &Fields::new(self.fields.given.bind(py), Options::in_workspace)?,
            None => &self.fields,
        };
        // Fields that read one column alike, as ids and labels do, share the reading.
        let (mut found, mut places) = (Vec::<(_, Found<'_>)>::new(), Vec::new());
        for ((name, source), &reading) in collator.sources().zip(readings) {
            let earlier = found.iter().position(|(key, _)| *key == (source, reading));
            places.push(earlier.unwrap_or(found.len()));
            if earlier.is_none() {
                let in_field = |error| within(py, error, format_args!("field {name:?}"));
                found.push((
                    (source, reading),
                    examples.find(py, source, reading).map_err(in_field)?,
                ));
            }
        }
        let inputs = places.iter().map(|&at| found[at].1.input()).collect::<PyResult<Vec<_>>>()?;
        let find = |leaf| examples.find_for_steps(py, &leaf).map_err(|e| within(py, e, leaf.user));
        let columns = collator.leaves().map(find).collect::<PyResult<Vec<_>>>()?;
        let table = if let Examples::Table(table) = &examples { Some(table) } else { None };
        let inputs = inputs.into_iter().map(Ok);
        let batch = detached(py, || collator.run_found(inputs, columns, table, seed))?;
        self.format.dict(py, &batch, false)
    }

    fn __getnewargs_ex__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<((Bound<'py, PyDict>,), Bound<'py, PyDict>)> {
        let keywords = [("format", self.format.name())].into_py_dict(py)?;
        Ok(((self.fields.given.bind(py).copy()?,), keywords))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.fields.given)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("Collator({}, format='{}')", self.fields.given.bind(py), self.format.name())
    }
}
