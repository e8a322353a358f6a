//! Where a Loader's rows are, when they are not one table in memory.

mod classes;
mod custom;
mod file_reader;
mod files;
mod lazy;
mod local;
mod maps;
mod mix;
mod origin;
mod take;
mod withheld;

pub use custom::{PartSource, PieceReader, with_row_index};
pub use file_reader::{FileKind, FileReader};
pub use lazy::{LazyTable, open_files, open_table};
pub use mix::{Mix, MixSource};
pub(crate) use origin::Pieces;
