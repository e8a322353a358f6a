//! `apply`.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;

use crate::expr::{Argument, Call, Cell, Context, Expr, Holds, Outline, Properties, Step, Value};

/// What [`Expr::apply`] calls. Any closure of the right signature is one.
pub trait RowFunction: Any + Send + Sync {
    /// Makes a row from the expression's own row and those of the other columns. A random
    /// function gets a seed for its draws.
    fn call(&self, cells: Vec<Cell>, seed: Option<u64>) -> Result<Cell>;

    /// What an expression prints for it.
    fn name(&self) -> String {
        "<function>".into()
    }

    /// The most calls that may run at once in this process, if there is a limit.
    fn threads(&self) -> Option<usize> {
        None
    }

    /// What the functions whose calls count towards one limit have in common.
    #[doc(hidden)]
    fn state(&self) -> usize {
        self.identity()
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
    /// A [`Loader`](crate::Loader) calls it on several threads at once, up to its
    /// [`threads`](RowFunction::threads).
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
        let call = call.keyword("threads", function.threads(), None);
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
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.function.threads() == Some(0) {
            bail!(Value, "threads must be 1 or more, not 0");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties {
            is_costly: true,
            calls_back: true,
            mends: true,
            is_random: self.random,
            key: self.key,
            ..Properties::default()
        }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        self.function.check()?;
        for input in inputs {
            if matches!(input.holds, Holds::Times | Holds::Decimals) {
                input.tensors()?;
            }
        }
        Ok(Outline::opaque(Holds::Unknown))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let cells = row.inputs().map(Value::to_cell).collect::<Result<_>>()?;
        let _turn =
            self.function.threads().map(|most| Turn::wait(&*self.function, most)).transpose()?;
        self.function.call(cells, self.random.then(|| row.draws().bits(0)))?.into_value()
    }
}

/// The right to call a function whose threads are limited, until it is dropped. The limit holds for
/// all the expressions and Loaders of a process that have the function.
struct Turn {
    state: usize,
}

/// For each [`RowFunction::state`], how many calls are running, and a signal that one has ended.
static RUNNING: PerProcess<(Mutex<HashMap<usize, usize>>, Condvar)> = PerProcess::new();

/// How long a call waits for its turn between two looks at whether the host wants to stop.
const PATIENCE: Duration = Duration::from_millis(50);

impl Turn {
    fn wait(function: &dyn RowFunction, most: usize) -> Result<Self> {
        let (running, ended) = RUNNING.get();
        let state = function.state();
        loop {
            let mut counts = lock(running);
            let count = counts.entry(state).or_default();
            if *count < most {
                *count += 1;
                return Ok(Self { state });
            }
            drop(ended.wait_timeout(counts, PATIENCE));
            checkpoint()?;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (running, ended) = RUNNING.get();
        lock(running).retain(|&state, count| {
            *count -= usize::from(state == self.state);
            *count > 0
        });
        ended.notify_all();
    }
}
