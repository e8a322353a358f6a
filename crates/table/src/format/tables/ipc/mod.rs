//! Arrow IPC files and streams.

mod dictionaries;
mod frames;
mod inflate;
mod message;
mod read;
mod slice;
mod write;

pub(super) use frames::{Contents, MAGIC};
pub(super) use read::IpcFile;
pub(super) use write::IpcWriter;
