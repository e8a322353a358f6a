//! Columns, tables and every file format.
//!
//! Depend on `stridewise` instead. Only what it re-exports is part of the interface: the rest is
//! public for the other stridewise crates, and changes without notice.

pub mod column;
pub mod format;
pub mod stats;
pub mod table;
