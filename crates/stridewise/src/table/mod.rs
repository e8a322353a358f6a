//! Named columns.
