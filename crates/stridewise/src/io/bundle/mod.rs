//! Files of named tensors.
