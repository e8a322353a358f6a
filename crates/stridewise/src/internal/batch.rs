//! Fields and collators.

pub use crate::batch::collator::{Input, Source};
use crate::{Batch, Collator, Field, Result};

pub trait CollatorMethods {
    fn sources(&self) -> impl Iterator<Item = (&str, &str)>;
    fn run_inputs<'a>(&self, inputs: impl Iterator<Item = Result<Input<'a>>>) -> Result<Batch>;
}

impl CollatorMethods for Collator {
    fn sources(&self) -> impl Iterator<Item = (&str, &str)> {
        Self::sources(self)
    }
    fn run_inputs<'a>(&self, inputs: impl Iterator<Item = Result<Input<'a>>>) -> Result<Batch> {
        Self::run_inputs(self, inputs)
    }
}

pub trait FieldMethods {
    fn check(&self) -> Result<()>;
}

impl FieldMethods for Field {
    fn check(&self) -> Result<()> {
        Self::check(self)
    }
}
