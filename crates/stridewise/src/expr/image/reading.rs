//! Looks ahead at what later steps will read of a picture, so that no more of it is made.

use super::Reading;
use crate::expr::{Context, Value};

impl Context<'_> {
    /// The steps that read this one's row. There are none to tell of if it ends an expression, since
    /// a batch then reads it too.
    pub(super) fn readers(&self) -> impl ExactSizeIterator<Item = Self> {
        let node = &self.evaluator.program.nodes[self.node];
        let readers = if node.is_result { &[][..] } else { &node.readers[..] };
        readers.iter().map(|&node| Self { node, ..*self })
    }

    /// All that is ever read of each frame of this step's row, which has `shape`, if that is known.
    pub(in crate::expr) fn reading(&self, shape: &[usize]) -> Option<Reading> {
        self.readings(shape)?.into_iter().reduce(Reading::and)
    }

    /// The same, for each of the steps that read it.
    pub(super) fn readings(&self, shape: &[usize]) -> Option<Vec<Reading>> {
        let readings = self.readers().map(|reader| {
            let inputs = &self.evaluator.program.nodes[reader.node].inputs;
            let step = reader.expr().step().filter(|_| !inputs[1..].contains(&self.node))?;
            step.part_read(&reader, shape)
        });
        readings.collect()
    }

    /// The value of an input that may not be made yet, unless that would take a costly step, such as
    /// the very decoding that is asking.
    pub(in crate::expr) fn cheap_input(&self, index: usize) -> Option<Value> {
        let input = self.of_input(index).node;
        if self.evaluator.program.any_in(input, |step| step.is_costly) {
            return None;
        }
        self.input_at(index, self.number()).ok()
    }
}
