//! Where a Loader's rows are, when they are not one table in memory.

mod ahead;
mod files;
mod lazy;
mod maps;
mod mix;
mod origin;
mod take;

pub use lazy::{LazyTable, open_files, open_table};
pub use mix::{Mix, MixSource};
pub(crate) use origin::Pieces;
