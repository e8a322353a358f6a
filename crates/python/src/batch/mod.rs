//! `convert`, `take`, `collate` and `pack`, and the settings of the engine under them.

pub(crate) mod collate;
pub(crate) mod convert;
mod options;
pub(crate) mod results;

use pyo3::prelude::*;

use crate::glue::OrRaise;
use crate::tensor::Count;
pub(crate) use options::Options;

/// Sets how many threads an operation may use, from 1 to 1024. Results never depend on it.
#[pyfunction]
pub(crate) fn set_num_threads(n: Count) -> PyResult<()> {
    stridewise::set_num_threads(n.get("the thread count")?).or_raise()
}

/// How many threads an operation may use, its caller included.
///
/// At first that is `STRIDEWISE_NUM_THREADS`, or else the cores that the process may use, or its
/// share of them among `LOCAL_WORLD_SIZE` ranks. In a torch DataLoader's worker it is 1.
#[pyfunction]
pub(crate) fn get_num_threads(py: Python<'_>) -> PyResult<usize> {
    crate::tensor::spare_threads_in_worker(py)?;
    Ok(stridewise::get_num_threads())
}

/// Sets the most bytes of freed output memory that are kept for reuse, and frees the excess.
#[pyfunction]
pub(crate) fn set_pool_limit(nbytes: Count) -> PyResult<()> {
    nbytes.get("nbytes").map(stridewise::set_pool_limit)
}

/// The most bytes of freed output memory that are kept for reuse.
///
/// At first that is `STRIDEWISE_POOL_BYTES`, or else 512 MiB.
#[pyfunction]
pub(crate) fn get_pool_limit() -> usize {
    stridewise::get_pool_limit()
}
