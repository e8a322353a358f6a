//! Workspaces.

use std::sync::Mutex;

use stridewise_core::error::error;
use stridewise_core::threads::lock;
use sw::{Cycle, Workspace};

use crate::arguments::need;
use crate::status::{answer, create, free, guard, sw_status};

/// An aligned arena for the outputs of one cycle of a loop. What does not fit spills to the heap,
/// and the next cycle has room for it. A tensor stays valid after its cycle, and after the
/// workspace is freed.
pub struct sw_workspace {
    pub(crate) workspace: Workspace,
    open_cycles: Mutex<Vec<Cycle>>,
}

/// A workspace that starts with room for `nbytes`.
#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_create(
    nbytes: usize,
    out: Option<&mut *mut sw_workspace>,
) -> sw_status {
    create(out, || {
        Ok(sw_workspace { workspace: Workspace::new(nbytes)?, open_cycles: Mutex::default() })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_free(workspace: Option<Box<sw_workspace>>) {
    free(workspace);
}

/// Begins a cycle. One begun inside another is part of it.
#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_begin(workspace: Option<&sw_workspace>) -> sw_status {
    guard(|| {
        let handle = need(workspace, "workspace")?;
        lock(&handle.open_cycles).push(handle.workspace.cycle()?);
        Ok(())
    })
}

/// Ends a cycle, and grows the workspace to hold what the cycle took.
#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_end(workspace: Option<&sw_workspace>) -> sw_status {
    guard(|| {
        let cycle = lock(&need(workspace, "workspace")?.open_cycles).pop();
        cycle.map(drop).ok_or_else(|| error!(Value, "the workspace has no open cycle"))
    })
}

/// The bytes that a cycle can take without spilling.
#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_capacity(
    workspace: Option<&sw_workspace>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(need(workspace, "workspace")?.workspace.capacity()))
}

/// The bytes that did not fit in the latest cycle.
#[unsafe(no_mangle)]
pub extern "C" fn sw_workspace_spilled(
    workspace: Option<&sw_workspace>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || Ok(need(workspace, "workspace")?.workspace.spilled()))
}
