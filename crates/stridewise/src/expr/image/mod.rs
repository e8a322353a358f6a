//! Steps that decode and resize images.
