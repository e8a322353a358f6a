//! `stats` and its result.

use numpy::{Element, PyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyType;
use stridewise::{Scalar, Stats};

use crate::column::RowSource;
use crate::glue::{OrRaise, detached};

/// The statistics of all the elements of `rows`, a Column or anything that Column takes.
///
/// With `channel_axis`, an axis of each row, they are those of each index of that axis. NaN is
/// left out and counted apart. Null rows and rows without elements are skipped.
#[pyfunction]
#[pyo3(signature = (rows, *, channel_axis=None))]
pub(crate) fn stats(rows: &Bound<'_, PyAny>, channel_axis: Option<isize>) -> PyResult<PyStats> {
    let source = RowSource::extract(rows, None)?;
    let view = source.rows();
    detached(rows.py(), || stridewise::stats(view, channel_axis)).map(PyStats)
}

/// What `stats` gives. Each figure is a number, or a NumPy array with an entry per channel.
///
/// It pickles, and `merge` combines those of two parts of a data set.
#[pyclass(name = "Stats", module = "stridewise", frozen)]
pub(crate) struct PyStats(Stats);

type Figure<'py> = PyResult<Bound<'py, PyAny>>;

impl PyStats {
    fn figure<'py, T>(&self, py: Python<'py>, values: Vec<T>) -> Figure<'py>
    where
        T: Element + IntoPyObject<'py> + Copy,
    {
        match values[..] {
            [value] if !self.0.is_per_channel() => value.into_bound_py_any(py),
            _ => Ok(PyArray1::from_vec(py, values).into_any()),
        }
    }

    /// The first of int64, uint64 and float64 that holds all the values.
    fn exact<'py>(&self, py: Python<'py>, values: Vec<Scalar>) -> Figure<'py> {
        fn integers<T: TryFrom<i128>>(values: &[Scalar]) -> Option<Vec<T>> {
            let integer = |value: &Scalar| match *value {
                Scalar::Int(value) => value.try_into().ok(),
                _ => None,
            };
            values.iter().map(integer).collect()
        }
        match (integers::<i64>(&values), integers::<u64>(&values)) {
            (Some(signed), _) => self.figure(py, signed),
            (_, Some(unsigned)) => self.figure(py, unsigned),
            _ => self.figure(py, values.into_iter().map(Scalar::to_f64).collect()),
        }
    }

    fn counts<'py>(&self, py: Python<'py>, counts: Vec<u64>) -> Figure<'py> {
        self.exact(py, counts.into_iter().map(Scalar::from).collect())
    }
}

#[pymethods]
impl PyStats {
    /// The number of values that are not NaN.
    #[getter]
    fn count<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.counts(py, self.0.count())
    }

    /// The number of NaNs.
    #[getter]
    fn nan_count<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.counts(py, self.0.nan_count())
    }

    /// The mean; NaN if there is no value.
    #[getter]
    fn mean<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.figure(py, self.0.mean())
    }

    /// The standard deviation of the population; NaN if there is no value.
    #[getter]
    fn std<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.figure(py, self.0.std())
    }

    /// The least value, an exact integer for integer rows; NaN if there is none.
    #[getter]
    fn min<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.exact(py, self.0.min())
    }

    /// The greatest value, an exact integer for integer rows; NaN if there is none.
    #[getter]
    fn max<'py>(&self, py: Python<'py>) -> Figure<'py> {
        self.exact(py, self.0.max())
    }

    /// The statistics of the values of both, which must have the same channels.
    fn merge(&self, other: &Self) -> PyResult<Self> {
        self.0.merge(&other.0).map(Self).or_raise()
    }

    /// Pickles name this method, so it stays.
    #[classmethod]
    fn _from_bytes(_class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        Stats::from_bytes(bytes).map(Self).or_raise()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        Ok((py.get_type::<Self>().getattr("_from_bytes")?, (self.0.to_bytes(),)))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let figure = |name| Ok(format!("{name}={}", this.getattr(name)?));
        let figures = ["count", "mean", "std", "min", "max", "nan_count"].into_iter().map(figure);
        Ok(format!("Stats({})", figures.collect::<PyResult<Vec<_>>>()?.join(", ")))
    }
}
