//! The pages of the manual that have Rust blocks, so that those run as doctests.
