//! Tables in files. Record batches go in and out; what their columns mean is
//! for [`Table`](crate::table::Table) to say.
//!
//! Reading goes `listing` (which files), `opening` (their footers), `shards` (a list of parts), and
//! then `whole`, `scan` or `part`. A format only has to implement the traits in `file`, or
//! if its files do not count their rows, those in `blocks`.

mod alone;
mod blocks;
mod codec;
mod csv;
mod file;
mod format_options;
mod ipc;
mod json;
pub mod listing;
mod measure;
mod memo;
mod numbers;
mod opening;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod part;
mod places;
mod projection;
mod pruning;
mod read;
mod read_ahead;
mod row_bytes;
mod scan;
mod schema;
mod shards;
mod steps;
mod tail;
mod tar;
mod text;
mod tokens;
mod types;
mod whole;
mod withheld;
mod write;

pub use alone::LoneScan;
pub use blocks::{BlockReader, Piece};
pub use file::Part;
pub use listing::Spelling;
pub(crate) use listing::check_numbers;
pub use listing::{SplitWord, if_reachable, some_of, spelled};
pub use options::{Compression, WriteOptions};
pub use part::{Demand, PartReader};
pub use read::{TableReader, read_table, scan_table};
pub use scan::TableScan;
pub use shards::{ShardInfo, Shards};
pub use tokens::Runs;
pub use write::{TableWriter, Written, prepare_shard_folder, write_table};
