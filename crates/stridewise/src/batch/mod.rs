//! Rows to padded or packed batches.
