//! Where a Loader's rows are, when they are not one table in memory.

mod mix;

#[allow(unused_imports)]
pub use mix::*;
