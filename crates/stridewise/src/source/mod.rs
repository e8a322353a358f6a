//! Where a Loader's rows are, when they are not one table in memory.
//!
//! A [`LazyTable`] is stored rows (`origin`), some or all of them (`excerpt`), and what is done to each
//! piece of those (`operation`). A `scan` reads the columns that are wanted of it, a part at a time.

mod classes;
mod custom;
mod cut;
mod deriving;
mod eager;
mod excerpt;
mod file_reader;
mod files;
mod lazy;
mod local;
mod mix;
mod operation;
mod origin;
mod piece;
mod scan;
mod scan_reader;
mod take;
mod tokens;
mod whole;
mod withheld;

pub use custom::{PartSource, PieceReader, with_row_index};
pub use eager::TableExt;
pub use file_reader::{FileKind, FileReader};
pub use lazy::{LazyTable, open_files, open_table};
pub use mix::{Mix, MixSource};
pub(crate) use origin::Pieces;
pub(crate) use piece::{Lineage, Piece};
pub(crate) use scan::Scan;
pub(crate) use scan_reader::ScanReader;
pub use tokens::{TokenReader, open_tokens};
