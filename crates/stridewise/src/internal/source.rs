//! Lazy tables.
