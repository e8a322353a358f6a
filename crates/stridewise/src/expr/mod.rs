//! How one row is made.
