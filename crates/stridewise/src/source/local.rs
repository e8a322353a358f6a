//! The local files that a source is read from.
