//! `Workspace`, and the one that each thread is inside.

use std::cell::RefCell;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stridewise::{Cycle, Workspace};

use crate::glue::OrRaise;
use crate::tensor::Count;

/// A `with` block that has not ended.
struct Block {
    workspace: Workspace,
    /// The address of the Python object, which the block keeps alive.
    object: usize,
    _cycle: Cycle,
}

thread_local! {
    static BLOCKS: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

/// The workspace of this thread's innermost `with` block.
#[inline]
pub(crate) fn current_workspace() -> Option<Workspace> {
    BLOCKS.try_with(|blocks| Some(blocks.borrow().last()?.workspace.clone())).ok().flatten()
}

/// An arena of `nbytes`, from which this thread's outputs come inside `with workspace:`.
///
/// Each block is a cycle. What does not fit spills to ordinary memory, and the next cycle has room
/// for it. A tensor that outlives its cycle stays valid: its memory is then not reused.
#[pyclass(name = "Workspace", module = "stridewise", frozen)]
pub(crate) struct PyWorkspace(Workspace);

#[pymethods]
impl PyWorkspace {
    #[new]
    fn new(nbytes: Count) -> PyResult<Self> {
        Workspace::new(nbytes.get("nbytes")?).map(Self).or_raise()
    }

    /// The bytes that a cycle can take without spilling.
    #[getter]
    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The bytes that did not fit in the latest cycle.
    #[getter]
    fn spilled(&self) -> usize {
        self.0.spilled()
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (workspace, object) = (this.get().0.clone(), this.as_ptr().addr());
        let block = Block { _cycle: workspace.cycle().or_raise()?, workspace, object };
        BLOCKS.with_borrow_mut(|blocks| blocks.push(block));
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        // Generators and coroutines may leave their blocks in any order.
        let left = BLOCKS.with_borrow_mut(|blocks| {
            let at = blocks.iter().rposition(|block| block.object == this.as_ptr().addr())?;
            Some(blocks.remove(at))
        });
        left.map(drop)
            .ok_or_else(|| PyRuntimeError::new_err("this thread has not entered the workspace"))
    }

    fn __repr__(&self) -> String {
        format!("<Workspace: capacity {}, spilled {}>", self.capacity(), self.spilled())
    }
}
