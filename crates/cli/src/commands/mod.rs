//! A module for each subcommand, whose arguments are a struct with a `run` method.

pub(crate) mod batch;
pub(crate) mod convert;
pub(crate) mod diff;
pub(crate) mod head;
pub(crate) mod info;
pub(crate) mod show;
pub(crate) mod stats;
