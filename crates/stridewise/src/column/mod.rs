//! Columns of tensors whose shapes may differ.
