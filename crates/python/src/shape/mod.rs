//! Layouts, sub-tensors along axes, and workspaces.

mod along;
mod layout;
mod workspace;

pub(crate) use along::{PyAlong, PyAlongKey};
pub(crate) use layout::PyLayout;
pub(crate) use workspace::{PyWorkspace, current_workspace};
