//! Fields, collators and expressions.

pub use crate::batch::for_fronts::*;
pub use crate::expr::for_fronts::*;
use crate::{Batch, Collator, Expr, Field, Result};

pub trait CollatorMethods {
    fn sources(&self) -> impl Iterator<Item = (&str, &str)>;
    fn leaves(&self) -> impl Iterator<Item = Leaf<'_>>;
    fn check_alone(&self) -> Result<()>;
    fn run_inputs<'a>(&self, inputs: impl Iterator<Item = Result<Input<'a>>>) -> Result<Batch>;
    fn run_found<'a>(
        &self,
        inputs: impl Iterator<Item = Result<Input<'a>>>,
        columns: Vec<StoredColumn>,
        seed: Option<u64>,
    ) -> Result<Batch>;
}

impl CollatorMethods for Collator {
    fn sources(&self) -> impl Iterator<Item = (&str, &str)> {
        Self::sources(self)
    }
    fn leaves(&self) -> impl Iterator<Item = Leaf<'_>> {
        Self::leaves(self)
    }
    fn check_alone(&self) -> Result<()> {
        Self::check_alone(self)
    }
    fn run_inputs<'a>(&self, inputs: impl Iterator<Item = Result<Input<'a>>>) -> Result<Batch> {
        Self::run_inputs(self, inputs)
    }
    fn run_found<'a>(
        &self,
        inputs: impl Iterator<Item = Result<Input<'a>>>,
        columns: Vec<StoredColumn>,
        seed: Option<u64>,
    ) -> Result<Batch> {
        Self::run_found(self, inputs, columns, seed)
    }
}

pub trait FieldMethods {
    fn check(&self) -> Result<()>;
    fn plain_column<'a>(&'a self, name: &'a str) -> Option<&'a str>;
}

impl FieldMethods for Field {
    fn check(&self) -> Result<()> {
        Self::check(self)
    }
    fn plain_column<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        Self::plain_column(self, name)
    }
}

pub trait ExprMethods {
    fn check(&self) -> Result<()>;
    fn call(&self) -> &Call;
    fn as_bare_name(&self) -> Option<&str>;
}

impl ExprMethods for Expr {
    fn check(&self) -> Result<()> {
        Self::check(self)
    }
    fn call(&self) -> &Call {
        Self::call(self)
    }
    fn as_bare_name(&self) -> Option<&str> {
        Self::as_bare_name(self)
    }
}
