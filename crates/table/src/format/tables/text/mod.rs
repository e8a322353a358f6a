//! What JSON and CSV share: finding rows in a stream of text, and building columns of their values.

mod arrays;
mod builder;
mod cutter;
mod fault;
mod framing;
mod number;
mod rows;
mod sample;
mod search;
mod time;

pub(super) use builder::{Builder, Children, Values};
pub(super) use cutter::{Grammar, Splitter, Text, TextCutter};
pub(super) use fault::{Fault, shown};
pub(super) use framing::{Dialect, Framing};
pub(super) use number::{Number, NumberKinds};
pub(super) use rows::{Rows, not_utf8};
pub(super) use sample::{Lesson, learn_from};
pub(super) use search::{find, places};

/// The most bytes in a line, or in a row that has several.
const MOST_ROW_BYTES: usize = 256 << 20;
