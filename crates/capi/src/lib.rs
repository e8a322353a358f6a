//! The C interface of stridewise.
