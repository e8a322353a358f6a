//! The tensor data layer.

mod batch;
mod column;
mod io;
mod stats;
mod table;
mod train;

pub use batch::*;
pub use column::*;
pub use io::*;
pub use stats::stats;
pub use stridewise_core::*;
pub use table::*;
pub use train::*;
