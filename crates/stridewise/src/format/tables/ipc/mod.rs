//! Arrow IPC files and streams.

mod frames;
mod inflate;
mod read;
mod write;

pub(super) use read::IpcFile;
pub(super) use write::IpcWriter;
