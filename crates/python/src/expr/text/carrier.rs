//! A tokeniser in a pickle.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use stridewise::expr::text::Tokenizer;
use stridewise_media::text::Definition;

use crate::glue::{Object, detached};

/// What stands for a tokenizer in a pickled expression. It holds all of it, and needs no file.
#[pyclass(name = "_Tokenizer", module = "stridewise._native", frozen, weakref)]
pub(crate) struct Carrier(pub Tokenizer);

#[pymethods]
impl Carrier {
    #[new]
    fn new(py: Python<'_>, stored: &str) -> PyResult<Self> {
        detached(py, || Tokenizer::new(Definition::from_stored(stored)?)).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.0.definition().to_stored(),))
    }
}

/// The carrier of `tokenizer`. It is the same object while that lives, so that a pickle holds the
/// megabytes once, however many steps use them.
pub(in crate::expr) fn carrier<'py>(
    py: Python<'py>,
    tokenizer: &Tokenizer,
) -> PyResult<Object<'py>> {
    static LIVING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let living = LIVING.get_or_try_init(py, || {
        py.import("weakref")?.call_method0("WeakValueDictionary").map(Bound::unbind)
    })?;
    let key = (tokenizer.digest(), tokenizer.name());
    living.bind(py).call_method1("setdefault", (key, Carrier(tokenizer.clone())))
}
