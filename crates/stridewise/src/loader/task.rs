//! The loop on which a buffer is read.

pub(super) use stridewise_core::threads::on_threads;
