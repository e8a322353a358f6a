//! From a table to a training loop.
