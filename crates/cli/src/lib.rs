//! The `stridewise` command.
