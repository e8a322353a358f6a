//! libstridewise. It translates arguments and errors, and nothing more.
//!
//! `include/stridewise.h` is generated from this crate, doc comments included, and its preamble is
//! the contract of every `unsafe` function here: a pointer is null or valid for what its type and
//! count say. Their unsafe operations only pass that promise on, so they are not marked again.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]
#![allow(non_camel_case_types, reason = "these are the names that C sees")]

// The header lists things in this order.
mod status;

mod settings;

mod dtype;
mod layout;

mod tensor;
mod views;

mod list;
mod workspace;

mod shape_info;

mod along;
mod convert;
mod reduce;

mod batch;
mod builder;
mod column;
mod table;

mod arrow;
mod bundle;
mod dlpack;
mod twml;

mod arguments;
