//! Sub-tensors along axes.
