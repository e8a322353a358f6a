//! Tables in Arrow IPC and Parquet files. Record batches go in and out; what their columns mean is
//! for [`Table`](crate::Table) to say.

mod block;
mod codec;
mod file;
mod guard;
mod ipc;
mod listing;
mod measure;
mod options;
mod parallel;
#[cfg(feature = "parquet")]
mod parquet;
mod read;
mod schema;
mod shard;
mod write;

pub use options::{Compression, WriteOptions};
pub use read::ShardInfo;
pub use read::{TableReader, TableScan, read_table, scan_table};
pub use write::{TableWriter, Written, write_table};
