//! `apply`.

use std::any::Any;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

use crate::expr::{Argument, Call, Context, Expr, Holds, Outline, Properties, Step, Value};

/// One row of one column, as a [`RowFunction`] takes and gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Cell {
    /// A missing row.
    Null,
    /// An array or a number.
    Tensor(Tensor),
    /// A row of a binary column.
    Bytes(Buffer),
    /// A string, or the path of a file whose bytes are not stored.
    Text(String),
}

/// What [`Expr::apply`] calls. Any closure of the right signature is one.
pub trait RowFunction: Any + Send + Sync {
    /// Makes a row from the expression's own row and those of the other columns. A random
    /// function gets a seed for its draws.
    fn call(&self, cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell>;

    /// What an expression prints for it.
    fn name(&self) -> String {
        "<function>".into()
    }

    /// What the rows are turned into for it, if not the front's usual arrays: Python's `as_`.
    #[doc(hidden)]
    fn row_type(&self) -> Option<&'static str> {
        None
    }

    /// Refuses a function that cannot work on the rows that it would be given.
    #[doc(hidden)]
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// What tells it from every other living function: by default its address.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<F> RowFunction for F
where
    F: Fn(Vec<Cell>, Option<u64>) -> Result<Cell> + Send + Sync + 'static,
{
    fn call(&self, cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell> {
        self(cells, seed)
    }
}

impl Expr {
    /// What `function` makes of the row and of the rows of `with_columns`. A null row stays null,
    /// without a call. If `random`, the function gets a seed, which another `key` changes.
    ///
    /// A [`Loader`](crate::Loader) calls it on several threads at once.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use stridewise::{Cell, Collator, Column, Field, Table, Tensor, col};
    /// let sum = |cells: Vec<Cell>, _seed: Option<u64>| {
    ///     let [Cell::Tensor(row)] = &cells[..] else { return Ok(Cell::Null) };
    ///     let total: i32 = row.as_slice::<i32>()?.iter().sum();
    ///     Tensor::from_vec(vec![total], &[]).map(Cell::Tensor)
    /// };
    /// let pairs = Column::from_tensor(Tensor::from_vec(vec![1, 2, 30, 40], &[2, 2])?)?;
    /// let field = Field::new().source(col("x").apply(Arc::new(sum), &[], false, 0));
    /// let batch = Collator::new([("sum", field)])?.run(&Table::from_columns([("x", pairs)])?, None)?;
    /// assert_eq!(batch.tensor("sum")?.as_slice::<i32>()?, [3, 70]);
    /// # Ok::<(), stridewise::Error>(())
    /// ```
    pub fn apply(
        &self,
        function: Arc<dyn RowFunction>,
        with_columns: &[Self],
        random: bool,
        key: u64,
    ) -> Self {
        let call = Call::new("apply").argument(Argument::Function(function.clone()));
        let call = call.keyword("as_", function.row_type(), None);
        let call = call.keyword("with_columns", with_columns.to_vec(), Vec::new());
        let call = call.keyword("random", random, false).keyword("key", key, 0);
        self.then(call, Apply { function, random, key })
    }
}

struct Apply {
    function: Arc<dyn RowFunction>,
    random: bool,
    key: u64,
}

impl Step for Apply {
    fn properties(&self) -> Properties {
        Properties {
            is_costly: true,
            calls_back: true,
            is_random: self.random,
            key: self.key,
            ..Properties::default()
        }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        self.function.check()?;
        for input in
            inputs.iter().filter(|input| !matches!(input.holds, Holds::Text | Holds::Bytes))
        {
            input.tensors()?;
        }
        Ok(Outline::unmeasurable(None, None))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let cell = |value: &Value| match value {
            Value::Null => Ok(Cell::Null),
            Value::Bytes(bytes) => Ok(Cell::Bytes(bytes.clone())),
            Value::Text(text) => Ok(Cell::Text(text.clone())),
            _ => value.tensor().map(Cell::Tensor),
        };
        let cells = row.inputs().map(cell).collect::<Result<_>>()?;
        Ok(match self.function.call(cells, self.random.then(|| row.draws().bits(0)))? {
            Cell::Null => Value::Null,
            Cell::Tensor(tensor) => Value::Tensor(tensor),
            Cell::Bytes(bytes) => Value::Bytes(bytes),
            Cell::Text(text) => Value::Text(text),
        })
    }
}
