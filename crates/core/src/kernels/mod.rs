//! The inner loops, each built for the baseline and for the vector instruction sets.
#![allow(unsafe_code)]

mod isa;

pub(crate) use isa::Isa;
