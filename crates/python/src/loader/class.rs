//! `Loader`.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::{PyTypeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use stridewise::{Loader, LoaderOptions, Tensor};

use super::batches::PyBatches;
use super::mix::loader_of;
use super::traps::{check_process_group, check_worker};
use crate::batch::Options;
use crate::expr::ColumnArgument;
use crate::glue::{OrRaise, detached, raise_warnings};
use crate::tensor::{Count, Indices, PyTensor, pinned_allocator};
use crate::train::field::Fields;
use crate::train::format::Format;

/// Model-ready batches of a Table, a LazyTable or a Mix, made ahead on background threads. Each is
/// what a Collator of `fields` and `format` would give.
///
/// batch_size, max_tokens: the rows in a batch, and a bound on rows x padded length (the sum of
///     the lengths if packed). Give one of them, or both.
/// shuffle, seed: an order for each epoch, which is the same in every release.
/// shuffle_buffer: about how many stored rows of a LazyTable are shuffled together; by default
///     those of 512 MiB.
/// indices: the rows of a Table to use; by default all.
/// drop_last: leave out the rows that do not fill a whole `batch_size`.
/// bucket_by, bucket_pool: a field whose similar lengths go together, or a column of numbers, and
///     how many rows are sorted at a time.
/// pack_to, packing: pack rows into sequences of this length, which `batch_size` counts.
///     "best_fit" keeps rows whole, and "wrapped" joins them end to end and cuts them.
/// steps: make every pass exactly this many batches, going through the rows again if need be.
/// rank, world_size: this process's share; by default all rows. A `world_size` above 1 needs
///     `rank`, and in a process group of several ranks one of the two must be given.
/// uneven: where batches do not divide evenly among the ranks, "repeat" and "drop" keep the counts
///     equal, and "allow" gives each row once.
/// prefetch: how many batches are made ahead; with 0 there is no thread. There are no worker
///     processes, and so no `num_workers`: `set_num_threads` says how many cores are used.
/// pin_memory: give batches in torch's pinned memory.
/// format: "numpy", "torch", or "dlpack" for Tensors.
///
/// >>> loader = sw.Loader({"ids": [[1, 2], [3], [4]]}, {"ids": sw.Field()}, batch_size=2)
/// >>> [batch["ids"].tolist() for batch in loader]
/// [[[1, 2], [3, 0]], [[4]]]
#[pyclass(name = "Loader", module = "stridewise", frozen, weakref)]
pub(super) struct PyLoader {
    loader: Loader,
    format: Format,
    pinned: bool,
    /// Whether it was given neither `rank` nor `world_size`.
    lacks_ranks: bool,
    /// Whether it shuffles, and its epoch was never set.
    lacks_epoch: AtomicBool,
    /// The arguments, for pickles.
    table: Py<PyAny>,
    fields: Py<PyDict>,
}

#[pymethods]
impl PyLoader {
    #[new]
    #[pyo3(
        signature = (
            table, fields, *, batch_size=None, max_tokens=None, shuffle=false, seed=0,
            indices=None, drop_last=false, bucket_by=None, rank=None, world_size=None,
            uneven="spread", prefetch=Count::new(4), pin_memory=false, format="numpy",
            shuffle_buffer=None, steps=None, pack_to=None, packing="best_fit", bucket_pool=None,
            lanes=None, group_by=None, too_long="raise", bad_rows="raise"
        ),
        text_signature = "(table, fields, *, batch_size=None, max_tokens=None, shuffle=False, \
            seed=0, indices=None, drop_last=False, bucket_by=None, rank=None, world_size=None, \
            uneven='spread', prefetch=4, pin_memory=False, format='numpy', shuffle_buffer=None, \
            steps=None, pack_to=None, packing='best_fit', bucket_pool=None, lanes=None, group_by=None, \
            too_long='raise', bad_rows='raise')"
    )]
    #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
    fn new(
        table: &Bound<'_, PyAny>,
        fields: &Bound<'_, PyAny>,
        batch_size: Option<Count>,
        max_tokens: Option<f64>,
        shuffle: bool,
        seed: i128,
        indices: Option<Indices>,
        drop_last: bool,
        bucket_by: Option<&str>,
        rank: Option<Count>,
        world_size: Option<Count>,
        uneven: &str,
        prefetch: Count,
        pin_memory: bool,
        format: &str,
        shuffle_buffer: Option<Count>,
        steps: Option<Count>,
        pack_to: Option<Count>,
        packing: &str,
        bucket_pool: Option<Count>,
        lanes: Option<Count>,
        group_by: Option<ColumnArgument>,
        too_long: &str,
        bad_rows: &str,
    ) -> PyResult<Self> {
        let (py, format) = (table.py(), format.parse()?);
        let lacks_ranks = rank.is_none() && world_size.is_none();
        let world_size = world_size.map_or(Ok(1), |count| count.get("world_size"))?;
        if world_size > 1 && rank.is_none() {
            return Err(PyValueError::new_err(format!(
                "world_size={world_size} needs rank, or every process would read the first share \
                 and none the others"
            )));
        }
        let mut options = LoaderOptions::new()
            .shuffle(shuffle)
            .seed(unsigned("seed", seed)?)
            .drop_last(drop_last)
            .rank(rank.map_or(Ok(0), |rank| rank.get("rank"))?, world_size)
            .uneven(uneven.parse().or_raise()?)
            .packing(packing.parse().or_raise()?)
            .too_long(too_long.parse().or_raise()?)
            .bad_rows(bad_rows.parse().or_raise()?)
            .prefetch(prefetch.get("prefetch")?);
        type Setter = fn(LoaderOptions, usize) -> LoaderOptions;
        let counts: [(_, _, Setter); _] = [
            ("batch_size", batch_size, LoaderOptions::batch_size),
            ("lanes", lanes, LoaderOptions::lanes),
            ("shuffle_buffer", shuffle_buffer, LoaderOptions::shuffle_buffer),
            ("steps", steps, LoaderOptions::steps),
            ("pack_to", pack_to, LoaderOptions::pack_to),
            ("bucket_pool", bucket_pool, LoaderOptions::bucket_pool),
        ];
        for (name, count, set) in counts {
            if let Some(count) = count {
                options = set(options, count.get(name)?);
            }
        }
        options = max_tokens.into_iter().fold(options, LoaderOptions::max_tokens_f64);
        if let Some(key) = group_by {
            options = options.group_by(key.0);
        }
        if let Some(Indices(rows)) = indices {
            options = options.indices(rows);
        }
        if let Some(field) = bucket_by {
            options = options.bucket_by(field);
        }
        let fields = Fields::new(fields, Options::default)?;
        let (loader, table) = loader_of(table, &fields, options)?;
        if lacks_ranks {
            check_process_group(py)?;
        }
        let pinned = pin_memory && can_pin(py)?;
        Ok(Self {
            loader,
            format,
            pinned,
            lacks_ranks,
            lacks_epoch: shuffle.into(),
            table: table.unbind(),
            fields: fields.given,
        })
    }

    /// The current epoch, from 0. A finished pass advances it.
    #[getter]
    fn epoch(&self) -> u64 {
        self.loader.epoch()
    }

    /// Makes the next pass that of `epoch`. If a loaded state is in it, the position is kept.
    fn set_epoch(&self, epoch: i128) -> PyResult<()> {
        self.loader.set_epoch(unsigned("epoch", epoch)?);
        self.lacks_epoch.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as a dict
    /// that JSON can hold.
    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.loader.state(),))
    }

    /// Makes the next pass go on from the `state_dict` of any rank, or from the list of all ranks'
    /// states. It raises ValueError if the rows, the seed, the batching or `world_size` differ.
    ///
    /// reshard: let `world_size`, `batch_size` and `max_tokens` differ. The rest of the epoch then
    ///     has each row that was not yet given once.
    #[pyo3(signature = (state, *, reshard=false))]
    fn load_state_dict(&self, state: &Bound<'_, PyAny>, reshard: bool) -> PyResult<()> {
        let py = state.py();
        let json: String = py.import("json")?.call_method1("dumps", (state,))?.extract()?;
        self.loader.move_to(detached(py, || self.loader.read_state(&json, reshard))?);
        Ok(())
    }

    /// Passes over this rank's next `n` batches without making them, also in the middle of a pass.
    fn skip(&self, py: Python<'_>, n: Count) -> PyResult<()> {
        let batches = n.get("n")?;
        self.loader.skip_to(detached(py, || self.loader.after_skipping(batches))?);
        Ok(())
    }

    /// A state that is equal on all ranks, for `stridewise.torch`.
    fn _common_state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.loader.common_state(),))
    }

    /// Makes the next pass go on from `step` of `epoch`, for `stridewise.torch`.
    fn _seek(&self, epoch: i128, step: Count) -> PyResult<()> {
        self.loader.seek(unsigned("epoch", epoch)?, step.get("step")?);
        self.lacks_epoch.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// The Table, LazyTable or Mix that it reads, for `stridewise.torch`.
    #[getter]
    fn _table(&self) -> &Py<PyAny> {
        &self.table
    }

    /// Whether `len` exists and is the same in every epoch, for `stridewise.torch`.
    fn _has_steady_len(&self) -> bool {
        self.loader.has_steady_len()
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        detached(py, || self.loader.len())
    }

    /// Without this, `if loader:` would raise where `len` does.
    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        match self.__len__(py) {
            Err(unknown) if unknown.is_instance_of::<PyTypeError>(py) => Ok(true),
            len => Ok(len? > 0),
        }
    }

    fn __iter__(&self, py: Python<'_>) -> PyResult<PyBatches> {
        check_worker(py, self.lacks_epoch.load(Ordering::Relaxed))?;
        if self.lacks_ranks {
            check_process_group(py)?;
        }
        let mut batches = self.loader.iter();
        if self.pinned {
            batches.allocate_from(pinned_allocator(py)?);
        }
        raise_warnings(py)?;
        Ok(PyBatches { batches, format: self.format, pinned: self.pinned })
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = self.keywords(py)?;
        let indices = self.loader.options().indices.as_ref();
        let indices = indices.map(|rows| Tensor::from_vec(rows.to_vec(), &[rows.len()]));
        keywords.set_item("indices", indices.transpose().or_raise()?.map(PyTensor))?;
        ((&self.table, self.fields.bind(py).copy()?), keywords).into_pyobject(py)
    }

    fn __getstate__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let state = self.state_dict(py)?;
        // A spawned worker gets its Loader this way.
        state.set_item("lacks_epoch", self.lacks_epoch.load(Ordering::Relaxed))?;
        Ok(state)
    }

    fn __setstate__(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
        if !state.call_method1("get", ("lacks_epoch",))?.is_truthy()? {
            self.lacks_epoch.store(false, Ordering::Relaxed);
        }
        self.load_state_dict(state, false)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let signature =
            py.import("inspect")?.call_method1("signature", (py.get_type::<Self>(),))?;
        let parameters = signature.getattr("parameters")?;
        let mut chosen = Vec::new();
        for (name, value) in self.keywords(py)? {
            if value.ne(parameters.get_item(&name)?.getattr("default")?)? {
                chosen.push(format!("{name}={}", value.repr()?));
            }
        }
        if let Some(indices) = &self.loader.options().indices {
            chosen.push(format!("indices=<{} rows>", indices.len()));
        }
        let (rows, fields) = (self.loader.stored_rows(), self.fields.bind(py).keys());
        let (epoch, chosen) = (self.epoch(), chosen.join(", "));
        Ok(format!("<Loader: {fields} of {rows} rows, epoch {epoch}; {chosen}>"))
    }
}

impl PyLoader {
    /// The constructor's keywords, but for `indices`, which may be long.
    fn keywords<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let options = self.loader.options();
        let keywords = PyDict::new(py);
        keywords.set_item("batch_size", options.batch_size)?;
        match options.max_tokens {
            Some(tokens) if tokens.fract() == 0.0 => {
                keywords.set_item("max_tokens", tokens as u64)?
            }
            tokens => keywords.set_item("max_tokens", tokens)?,
        }
        keywords.set_item("shuffle", options.shuffle)?;
        keywords.set_item("seed", options.seed)?;
        keywords.set_item("drop_last", options.drop_last)?;
        keywords.set_item("bucket_by", &options.bucket_by)?;
        if !self.lacks_ranks {
            keywords.set_item("rank", options.rank)?;
            keywords.set_item("world_size", options.world_size)?;
        }
        keywords.set_item("uneven", options.uneven.name())?;
        keywords.set_item("bucket_pool", options.bucket_pool)?;
        keywords.set_item("shuffle_buffer", options.shuffle_buffer)?;
        keywords.set_item("steps", options.steps)?;
        keywords.set_item("pack_to", options.pack_to)?;
        keywords.set_item("packing", options.packing.name())?;
        keywords.set_item("lanes", options.lanes)?;
        keywords.set_item("group_by", options.group_by.clone().map(ColumnArgument))?;
        keywords.set_item("too_long", options.too_long.name())?;
        keywords.set_item("bad_rows", options.bad_rows.name())?;
        keywords.set_item("prefetch", options.prefetch)?;
        keywords.set_item("pin_memory", self.pinned)?;
        keywords.set_item("format", self.format.name())?;
        Ok(keywords)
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
