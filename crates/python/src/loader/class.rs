//! `Loader`, and its iterator.

use pyo3::exceptions::{PyRuntimeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::internal::{BatchesMethods, LoaderMethods};
use stridewise::{Batches, Loader, LoaderOptions, Table, Tensor};

use crate::batch::Options;
use crate::column::{PyTable, to_table};
use crate::glue::{OrRaise, detached};
use crate::tensor::{Count, Indices, PyTensor, imported};
use crate::train::field::Fields;
use crate::train::format::Format;

/// Model-ready batches of `table`, made ahead on a background thread. Each is what a Collator of
/// `fields` and `format` would give.
///
/// batch_size, max_tokens: the rows in a batch, or a bound on rows x padded length (the sum of
///     the lengths if packed). Give one of them.
/// shuffle, seed: an order for each epoch, which is the same in every release.
/// indices: the rows to use; by default all.
/// drop_last: leave out the rows that do not fill a whole `batch_size`.
/// bucket_by: a field whose similar lengths go together.
/// rank, world_size, uneven: this process's share. Where batches do not divide evenly, "repeat"
///     and "drop" keep the counts equal, and "allow" gives each row once.
/// prefetch: how many batches are made ahead; with 0 there is no thread.
/// pin_memory: give batches in torch's pinned memory.
///
/// >>> loader = sw.Loader({"ids": [[1, 2], [3], [4]]}, {"ids": sw.Field()}, batch_size=2)
/// >>> [batch["ids"].tolist() for batch in loader]
/// [[[1, 2], [3, 0]], [[4]]]
#[pyclass(name = "Loader", module = "stridewise", frozen, weakref)]
pub(super) struct PyLoader {
    loader: Loader,
    format: Format,
    pinned: bool,
    /// The arguments, for pickles.
    table: Table,
    fields: Py<PyDict>,
}

#[pymethods]
impl PyLoader {
    #[new]
    #[pyo3(
        signature = (
            table, fields, *, batch_size=None, max_tokens=None, shuffle=false, seed=0,
            indices=None, drop_last=false, bucket_by=None, rank=Count::new(0),
            world_size=Count::new(1), uneven="repeat", prefetch=Count::new(4), pin_memory=false,
            format="numpy"
        ),
        text_signature = "(table, fields, *, batch_size=None, max_tokens=None, shuffle=False, \
            seed=0, indices=None, drop_last=False, bucket_by=None, rank=0, world_size=1, \
            uneven='repeat', prefetch=4, pin_memory=False, format='numpy')"
    )]
    #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
    fn new(
        table: &Bound<'_, PyAny>,
        fields: &Bound<'_, PyAny>,
        batch_size: Option<Count>,
        max_tokens: Option<Count>,
        shuffle: bool,
        seed: i128,
        indices: Option<Indices>,
        drop_last: bool,
        bucket_by: Option<&str>,
        rank: Count,
        world_size: Count,
        uneven: &str,
        prefetch: Count,
        pin_memory: bool,
        format: &str,
    ) -> PyResult<Self> {
        let (py, format) = (table.py(), format.parse()?);
        let mut options = LoaderOptions::new()
            .shuffle(shuffle)
            .seed(unsigned("seed", seed)?)
            .drop_last(drop_last)
            .rank(rank.get("rank")?, world_size.get("world_size")?)
            .uneven(uneven.parse().or_raise()?)
            .prefetch(prefetch.get("prefetch")?);
        if let Some(rows) = batch_size {
            options = options.batch_size(rows.get("batch_size")?);
        }
        if let Some(tokens) = max_tokens {
            options = options.max_tokens(tokens.get("max_tokens")?);
        }
        if let Some(Indices(rows)) = indices {
            options = options.indices(rows);
        }
        if let Some(field) = bucket_by {
            options = options.bucket_by(field);
        }
        let Fields { given, collator, .. } = Fields::new(fields, Options::default)?;
        let table = to_table(table)?;
        let loader = detached(py, || Loader::new(&table, collator, options))?;
        Ok(Self { loader, format, pinned: pin_memory && can_pin(py)?, table, fields: given })
    }

    /// The current epoch, from 0. A finished pass advances it.
    #[getter]
    fn epoch(&self) -> u64 {
        self.loader.epoch()
    }

    /// Makes the next pass that of `epoch`. If a loaded state is in it, the position is kept.
    fn set_epoch(&self, epoch: i128) -> PyResult<()> {
        unsigned("epoch", epoch).map(|epoch| self.loader.set_epoch(epoch))
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as a dict
    /// that JSON can hold.
    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.loader.state(),))
    }

    /// Makes the next pass go on from the `state_dict` of any rank. It raises ValueError if the
    /// rows, the seed, the batching or `world_size` differ.
    fn load_state_dict(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
        let json = state.py().import("json")?.call_method1("dumps", (state,))?;
        self.loader.load_state(json.extract()?).or_raise()
    }

    fn __len__(&self) -> PyResult<usize> {
        self.loader.len().or_raise()
    }

    fn __iter__(&self, py: Python<'_>) -> PyResult<PyBatches> {
        refuse_workers(py)?;
        Ok(PyBatches { batches: self.loader.iter(), format: self.format, pinned: self.pinned })
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = PyDict::new(py);
        let state = self.state_dict(py)?;
        let in_state = "batch_size max_tokens shuffle seed drop_last bucket_by world_size uneven";
        for name in in_state.split(' ') {
            keywords.set_item(name, state.get_item(name)?)?;
        }
        let (indices, rank, prefetch) = self.loader.options_outside_state();
        let indices = indices.map(|rows| Tensor::from_vec(rows.to_vec(), &[rows.len()]));
        keywords.set_item("indices", indices.transpose().or_raise()?.map(PyTensor))?;
        keywords.set_item("rank", rank)?;
        keywords.set_item("prefetch", prefetch)?;
        keywords.set_item("pin_memory", self.pinned)?;
        keywords.set_item("format", self.format.name())?;
        ((PyTable(self.table.clone()), self.fields.bind(py).copy()?), keywords).into_pyobject(py)
    }

    fn __getstate__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.state_dict(py)
    }

    fn __setstate__(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
        self.load_state_dict(state)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let (rows, fields) = (self.table.len(), self.fields.bind(py).keys());
        format!("<Loader: {fields} of {rows} rows, epoch {}>", self.epoch())
    }
}

fn unsigned(name: &str, value: i128) -> PyResult<u64> {
    let wrong = |_| PyValueError::new_err(format!("{name} must be from 0 to 2**64 - 1: {value}"));
    value.try_into().map_err(wrong)
}

/// Whether there is an accelerator to pin memory for. If not, this warns.
fn can_pin(py: Python<'_>) -> PyResult<bool> {
    let found = py.import("torch")?.getattr("accelerator")?.call_method0("is_available")?;
    if !found.is_truthy()? {
        let message = c"pin_memory=True, but torch finds no accelerator: batches are not pinned";
        PyErr::warn(py, &py.get_type::<PyUserWarning>(), message, 1)?;
    }
    found.is_truthy()
}

fn refuse_workers(py: Python<'_>) -> PyResult<()> {
    let Some(data) = imported(py, "torch.utils.data")? else { return Ok(()) };
    let worker = data.call_method0("get_worker_info")?;
    if worker.is_none() || worker.getattr("num_workers")?.eq(1)? {
        return Ok(());
    }
    Err(PyRuntimeError::new_err(
        "each of several DataLoader workers would yield all of a Loader's batches: iterate the \
         Loader directly, or give the DataLoader a Collator as its collate_fn",
    ))
}

/// One pass of a Loader. Dropping it stops its thread.
#[pyclass(name = "_Batches", module = "stridewise")]
pub(super) struct PyBatches {
    batches: Batches,
    format: Format,
    pinned: bool,
}

#[pymethods]
impl PyBatches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        // The loader's position changes only with the GIL held, so no fork can catch it locked.
        if !self.batches.is_ready() {
            detached(py, || self.batches.prepare())?;
        }
        // A loop that never runs Python code, such as `list(loader)`, must stop on Ctrl-C too.
        py.check_signals()?;
        let batch = self.batches.next().transpose().or_raise()?;
        batch.map(|batch| self.format.dict(py, &batch, self.pinned)).transpose()
    }
}
