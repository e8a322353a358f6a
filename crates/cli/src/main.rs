//! The `stridewise` command.

fn main() {}
