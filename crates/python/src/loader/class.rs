//! `Loader`.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::{PyBaseException, PyTypeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use stridewise::{Loader, LoaderOptions, Tensor};

use super::batches::PyBatches;
use super::mix::loader_of;
use super::report::PyReport;
use super::transform;
use super::traps::{check_process_group, check_worker};
use crate::batch::Options;
use crate::expr::ColumnArgument;
use crate::glue::{Function, OrRaise, detached, raise_warnings};
use crate::tensor::{Count, Indices, PyTensor, is_refusal, pinned_allocator};
use crate::train::field::Fields;
use crate::train::format::Format;

/// Model-ready batches of a Table, a LazyTable or a Mix, made ahead on background threads. Each is
/// what a Collator of `fields` and `format` would give.
///
/// batch_size, max_tokens: the rows in a batch, and a bound on rows x padded length (the sum of
///     the lengths if packed), which may be a float. Give one of them, or both.
/// shuffle, seed: an order for each epoch, which never depends on threads or timing.
/// shuffle_buffer: about how many rows of a stream a lane shuffles among; by default those of
///     4 GiB / `lanes`, but from 64 to 512 MiB.
/// indices: the rows to use; by default all.
/// drop_last: leave out the rows that do not fill a whole `batch_size`.
/// bucket_by, bucket_pool: a field whose similar lengths go together, or a column of numbers, and
///     how many rows are sorted, grouped or packed by best fit at a time.
/// group_by: a column or an expression, of which every batch holds one value.
/// pack_to, packing: pack rows into sequences of this length, which `batch_size` counts.
///     "best_fit" keeps rows whole, and "wrapped" joins them end to end and cuts them.
/// too_long: under best fit, "split" cuts a row that is longer than a pack, in place of raising.
/// steps: make every pass this many batches. The next pass goes on where it stopped.
/// rank, world_size: this process's share; by default all rows. A `world_size` above 1 needs
///     `rank`, and in a process group of several ranks one of the two must be given.
/// lanes: how many shares a stream is divided into; by default `world_size`. With the same lanes,
///     any number of ranks gives the same sequence of batches.
/// uneven: where batches do not divide evenly among the ranks, "spread" cuts the last rows into
///     smaller batches, "repeat" and "drop" add or drop batches, and "allow" lets the counts differ.
/// bad_rows: "drop" leaves out a row that cannot be decoded, and "replace" repeats a good row of its
///     batch. Both warn, and raise after 100 in a row.
/// transform: `fn(batch, rng)`, whose result is given in the place of each batch. It runs on several
///     threads, and the NumPy Generator depends only on `seed` and the batch's place.
/// prefetch: how many batches are made ahead; with 0 there is no thread. There are no worker
///     processes, and so no `num_workers`: `set_num_threads` says how many cores are used.
/// pin_memory: give batches in torch's pinned memory.
/// format: "numpy", "torch", or "dlpack" for Tensors.
///
/// >>> loader = sw.Loader({"ids": [[1, 2], [3], [4]]}, {"ids": sw.Field()}, batch_size=2)
/// >>> [batch["ids"].tolist() for batch in loader]
/// [[[1, 2], [3, 0]], [[4]]]
#[pyclass(name = "Loader", module = "stridewise", frozen, weakref)]
pub(crate) struct PyLoader {
    /// Or why there is none, which `__init__` raises. Unpickling does not call that, so a stored
    /// Loader opens even if its arguments have since been found unsafe, and raises when it is used.
    engine: Result<Loader, Py<PyBaseException>>,
    format: Format,
    pinned: bool,
    /// Whether it was given neither `rank` nor `world_size`.
    lacks_ranks: bool,
    /// A `world_size` above 1 that came without `rank`. In a pickle of 0.1 or 0.2 it means rank 0.
    lone_world_size: Option<usize>,
    /// Whether it shuffles, and its epoch was never set.
    lacks_epoch: AtomicBool,
    /// The arguments, for pickles. They own the functions that the engine knows only weakly.
    table: Py<PyAny>,
    fields: Py<PyDict>,
    group_by: Option<Py<PyAny>>,
    transform: Option<Py<Function>>,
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
            lanes=None, group_by=None, too_long="raise", bad_rows="raise", transform=None
        ),
        text_signature = "(table, fields, *, batch_size=None, max_tokens=None, shuffle=False, \
            seed=0, indices=None, drop_last=False, bucket_by=None, rank=None, world_size=None, \
            uneven='spread', prefetch=4, pin_memory=False, format='numpy', shuffle_buffer=None, \
            steps=None, pack_to=None, packing='best_fit', bucket_pool=None, lanes=None, group_by=None, \
            too_long='raise', bad_rows='raise', transform=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "Python's keywords")]
    fn new(
        table: &Bound<'_, PyAny>,
        fields: &Bound<'_, PyAny>,
        batch_size: Option<Count>,
        max_tokens: Option<Budget>,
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
        transform: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (py, format) = (table.py(), format.parse().or_raise()?);
        let lacks_ranks = rank.is_none() && world_size.is_none();
        let world_size = world_size.map_or(Ok(1), |count| count.get("world_size"))?;
        let lone_world_size = (world_size > 1 && rank.is_none()).then_some(world_size);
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
        if let Some(Budget(tokens)) = max_tokens {
            options = options.max_tokens_f64(tokens);
        }
        if let Some(key) = &group_by {
            options = options.group_by(key.0.clone());
        }
        if let Some(Indices(rows)) = indices {
            options = options.indices(rows);
        }
        if let Some(field) = bucket_by {
            options = options.bucket_by(field);
        }
        let fields = Fields::new(fields, Options::default)?;
        let pinned = pin_memory && can_pin(py)?;
        let function = transform.map(|given| Function::new(given, "transform")).transpose()?;
        if let Some(function) = &function {
            options = options.transform(transform::transform(function, format, pinned)?);
        }
        let (engine, table) = match loader_of(table, &fields, options) {
            Ok((engine, table)) => (Ok(engine), table),
            Err(error) if is_refusal(py, &error) => (Err(error.into_value(py)), table.clone()),
            Err(error) => return Err(error),
        };
        Ok(Self {
            engine,
            format,
            pinned,
            lacks_ranks,
            lone_world_size,
            lacks_epoch: shuffle.into(),
            table: table.unbind(),
            fields: fields.given,
            group_by: group_by.map(|key| key.into_pyobject(py)).transpose()?.map(Bound::unbind),
            transform: function.map(Bound::unbind),
        })
    }

    #[pyo3(signature = (*_arguments, **_keywords))]
    fn __init__(
        &self,
        py: Python<'_>,
        _arguments: &Bound<'_, PyTuple>,
        _keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        if let Some(world_size) = self.lone_world_size {
            return Err(PyValueError::new_err(format!(
                "world_size={world_size} needs rank, or every process would read the first share \
                 and none the others"
            )));
        }
        self.engine(py)?;
        if self.lacks_ranks { check_process_group(py) } else { Ok(()) }
    }

    /// The current epoch, from 0. A finished pass advances it.
    #[getter]
    fn epoch(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.engine(py)?.epoch())
    }

    /// Makes the next pass that of `epoch`, which under `steps` starts where it would in an unbroken
    /// run. If a loaded state is in that epoch, its position is kept.
    fn set_epoch(&self, py: Python<'_>, epoch: i128) -> PyResult<()> {
        self.engine(py)?.set_epoch(unsigned("epoch", epoch)?);
        self.lacks_epoch.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as a dict
    /// that JSON can hold.
    fn state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, self.engine(py)?.state())
    }

    /// Makes the next pass go on from a `state_dict`, or from the list of all ranks' states, with the
    /// same sequence of batches. `world_size`, `steps` and a Mix's weights may differ, and a Mix may
    /// have more sources. It raises ValueError if the rows, the seed or the batching differ.
    ///
    /// reshard: let `batch_size`, `max_tokens` and `shuffle_buffer` differ too, and divide what is
    ///     left into this Loader's lanes. Each row that was not yet given then comes once.
    #[pyo3(signature = (state, *, reshard=false))]
    fn load_state_dict(&self, state: &Bound<'_, PyAny>, reshard: bool) -> PyResult<()> {
        let py = state.py();
        let engine = self.engine(py)?;
        let json: String = py.import("json")?.call_method1("dumps", (state,))?.extract()?;
        engine.move_to(detached(py, || engine.read_state(&json, reshard))?);
        Ok(())
    }

    /// Passes over this rank's next `n` batches without making them, also in the middle of a pass.
    /// Without `steps` it goes no further than the end of the epoch.
    fn skip(&self, py: Python<'_>, n: Count) -> PyResult<()> {
        let batches = n.get("n")?;
        let engine = self.engine(py)?;
        let from = engine.place_for_skip().or_raise()?;
        engine.skip_to(detached(py, || engine.after_skipping(from, batches))?);
        Ok(())
    }

    /// Where the time of its passes went, and what they gave. It prints as a short table that names
    /// the bottleneck, and has `to_dict()`.
    fn report(&self, py: Python<'_>) -> PyResult<PyReport> {
        Ok(PyReport(self.engine(py)?.report()))
    }

    // The names with an underscore are for `stridewise.torch`. Rust's `Loader` says what they do.

    fn _common_state_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, self.engine(py)?.common_state())
    }

    fn _settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, self.engine(py)?.settings())
    }

    #[getter]
    fn _step(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.engine(py)?.step())
    }

    fn _seek(&self, py: Python<'_>, epoch: i128, step: Count) -> PyResult<()> {
        self.engine(py)?.seek(unsigned("epoch", epoch)?, step.get("step")?);
        self.lacks_epoch.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn _seeks_by_replay(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.engine(py)?.seeks_by_replay())
    }

    fn _renumber(&self, py: Python<'_>, epoch: u64, step: usize) -> PyResult<()> {
        self.engine(py)?.renumber(epoch, step).or_raise()
    }

    /// `(is_even, is_repeat, rows)`.
    fn _last_step(&self, py: Python<'_>) -> PyResult<(bool, bool, Option<usize>)> {
        let engine = self.engine(py)?;
        let at = engine.place_for_len();
        let last = detached(py, || engine.last_step(&at))?;
        Ok((last.is_even, last.is_repeat, last.rows))
    }

    /// The Table, LazyTable or Mix that it reads.
    #[getter]
    fn _table(&self) -> &Py<PyAny> {
        &self.table
    }

    /// The `len` of every epoch that these ranks go through whole, if they all have the same.
    fn _steady_len(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        let engine = self.engine(py)?;
        let len = || engine.len_at(&engine.first_place());
        detached(py, || engine.has_steady_len().then(len).transpose())
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        let engine = self.engine(py)?;
        let at = engine.place_for_len();
        detached(py, || engine.len_at(&at))
    }

    /// Without this, `if loader:` would raise where `len` does.
    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        match self.__len__(py) {
            Err(unknown) if unknown.is_instance_of::<PyTypeError>(py) => Ok(true),
            len => Ok(len? > 0),
        }
    }

    fn __iter__(this: &Bound<'_, Self>) -> PyResult<PyBatches> {
        let py = this.py();
        let loader @ &Self { format, pinned, .. } = this.get();
        check_worker(py, loader.lacks_epoch.load(Ordering::Relaxed))?;
        if loader.lacks_ranks {
            check_process_group(py)?;
        }
        let allocator = pinned.then(|| pinned_allocator(py)).transpose()?;
        let mut batches = loader.engine(py)?.iter();
        if let Some(allocator) = allocator {
            batches.allocate_from(allocator);
        }
        let batches = PyBatches { batches, format, pinned, loader: this.clone().unbind() };
        raise_warnings(py).map(|()| batches)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.engine.as_ref().err())?;
        visit.call(&self.table)?;
        visit.call(&self.fields)?;
        visit.call(&self.group_by)?;
        visit.call(&self.transform)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = self.keywords(py)?;
        let indices = self.engine(py)?.options().indices.as_ref();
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
        let lacks_epoch = state.call_method1("get", ("lacks_epoch",))?;
        // Only the pickles of 0.1 and 0.2 lack that entry. What refuses a later one is its data.
        if self.engine.is_err() && lacks_epoch.is_none() {
            return Ok(());
        }
        if !lacks_epoch.is_truthy()? {
            self.lacks_epoch.store(false, Ordering::Relaxed);
        }
        self.load_state_dict(state, false)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let engine = match &self.engine {
            Ok(engine) => engine,
            Err(refusal) => {
                return Ok(format!("<Loader that cannot be used: {}>", refusal.bind(py)));
            }
        };
        let signature =
            py.import("inspect")?.call_method1("signature", (py.get_type::<Self>(),))?;
        let parameters = signature.getattr("parameters")?;
        let mut chosen = Vec::new();
        for (name, value) in self.keywords(py)? {
            if value.ne(parameters.get_item(&name)?.getattr("default")?)? {
                chosen.push(format!("{name}={}", value.repr()?));
            }
        }
        if let Some(indices) = &engine.options().indices {
            chosen.push(format!("indices=<{} rows>", indices.len()));
        }
        let rows = engine.rows().map_or("uncounted".into(), |rows| rows.to_string());
        let fields = self.fields.bind(py).keys();
        let (epoch, chosen) = (engine.epoch(), chosen.join(", "));
        Ok(format!("<Loader: {fields} of {rows} rows, epoch {epoch}; {chosen}>"))
    }
}

impl Drop for PyLoader {
    fn drop(&mut self) {
        if let Some(leftovers) = self.engine.as_ref().ok().and_then(Loader::take_leftovers) {
            Python::try_attach(|py| py.detach(|| drop(leftovers)));
        }
    }
}

impl PyLoader {
    fn engine(&self, py: Python<'_>) -> PyResult<&Loader> {
        self.engine
            .as_ref()
            .map_err(|refusal| PyErr::from_value(refusal.bind(py).clone().into_any()))
    }

    /// The constructor's keywords, but for `indices`, which may be long.
    fn keywords<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let options = self.engine(py)?.options();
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
        keywords.set_item("group_by", &self.group_by)?;
        keywords.set_item("too_long", options.too_long.name())?;
        keywords.set_item("bad_rows", options.bad_rows.name())?;
        keywords.set_item("transform", self.transform.as_ref().map(|f| &f.get().callable))?;
        keywords.set_item("prefetch", options.prefetch)?;
        keywords.set_item("pin_memory", self.pinned)?;
        keywords.set_item("format", self.format.name())?;
        Ok(keywords)
    }
}

/// `max_tokens`: any number, but not True or False.
struct Budget(f64);

impl FromPyObject<'_, '_> for Budget {
    type Error = PyErr;

    fn extract(obj: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if obj.is_instance_of::<PyBool>() {
            return Err(PyTypeError::new_err(format!("expected a number, not {}", obj.repr()?)));
        }
        obj.extract().map(Self)
    }
}

fn from_json(py: Python<'_>, text: String) -> PyResult<Bound<'_, PyAny>> {
    py.import("json")?.call_method1("loads", (text,))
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
