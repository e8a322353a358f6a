//! One expression over all the rows of a table.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_reserve;
use stridewise_core::threads::parallel_map;
use stridewise_table::column::Column;
use stridewise_table::table::Table;

use super::Slabs;
use super::block::BLOCK_ROWS;
use super::function::dense;
use crate::expr::{Evaluator, Expr, Holds, Leaf, Program, Stack, StoredColumn, Value, with_values};

/// The rows of a new column that share their memory. Batches are picked fastest from few chunks.
const CHUNK_ROWS: usize = 32 * BLOCK_ROWS;

impl Expr {
    /// The expressions that it joins with `&`, or else itself. If it is a condition, it is true just
    /// where all of them are.
    pub(crate) fn conjuncts(&self) -> Vec<Self> {
        fn sides(expr: &Expr) -> &[Expr] {
            match expr.inputs() {
                both @ [_, _] if expr.call().name == "__and__" => both,
                _ => &[],
            }
        }
        self.walk(sides).into_iter().filter(|expr| sides(expr).is_empty()).cloned().collect()
    }

    /// `table` with the expression's rows as the column `name`. Errors begin with `user`, and name
    /// rows of the table. A table without rows gets the column's type, if that can be known.
    pub(crate) fn evaluate(&self, table: &Table, name: &str, user: &str) -> Result<Table> {
        if let Some(source) = self.as_column() {
            let cells = table.cells(source).map_err(|error| error.within(user))?;
            return table.clone().with_cells(name, &cells);
        }
        let whole = Whole::new(self, table, user)?;
        let outline = whole.evaluator.outline(whole.node);
        let chunks = whole.each_range(CHUNK_ROWS, |rows| {
            whole.evaluator.run_blocks(whole.node, rows, &Slabs::default())
        })?;
        if let Some(chunks @ [_, ..]) = chunks.into_iter().collect::<Option<Vec<_>>>().as_deref() {
            return table.clone().with_column(name, Column::concat(chunks)?);
        }
        let values = whole.each_block(|rows| whole.values(rows))?.concat();
        with_values(table.clone(), name, &values, outline).map_err(|error| error.within(user))
    }

    /// The rows of `table` in which it is true, and so not null. Errors are as for [`Expr::evaluate`].
    pub(crate) fn true_rows(&self, table: &Table, user: &str) -> Result<Vec<i64>> {
        let whole = Whole::new(self, table, user)?;
        let outline = whole.evaluator.outline(whole.node);
        if !outline.may_hold(Holds::Tensors) {
            bail!(
                Type,
                "{user}: {NO_CONDITION} {}; compare them, as in col(\"x\") == value",
                outline.kind()
            );
        }
        check_condition(outline.dtype, outline.rank).map_err(|error| error.within(user))?;
        let mut all = Vec::new();
        for found in whole.each_block(|rows| whole.true_rows(rows, user))? {
            try_reserve(&mut all, found.len())?;
            all.extend(found);
        }
        Ok(all)
    }
}

const NO_CONDITION: &str = "it needs one boolean for each row, but the rows are";

fn check_condition(dtype: Option<DType>, rank: Option<usize>) -> Result<()> {
    match (dtype, rank) {
        (_, Some(1..)) => {
            bail!(Type, "{NO_CONDITION} arrays; make one value of each, with len() or apply")
        }
        (Some(dtype), _) if dtype != DType::Bool => {
            bail!(Type, "{NO_CONDITION} {dtype}; compare them, as in col(\"x\") != 0")
        }
        _ => Ok(()),
    }
}

/// The program with its columns found in `table`. They may be jagged or hold nulls, as its results may.
pub(super) fn bind(program: Arc<Program>, table: &Table) -> Result<Evaluator> {
    let find = |Leaf { name, user, .. }| {
        StoredColumn::find_for_steps(table, name, true).map_err(|error| error.within(user))
    };
    let columns = program.leaves().map(find).collect::<Result<_>>()?;
    Ok(Evaluator::new(program, columns)?.of_table(table))
}

/// One expression, bound to a table.
struct Whole {
    evaluator: Evaluator,
    node: usize,
}

impl Whole {
    fn new(expr: &Expr, table: &Table, user: &str) -> Result<Self> {
        expr.check().map_err(|error| error.within(user))?;
        let mut program = Program::default();
        let node = program.add(expr, user);
        if program.any(|step| step.is_random) {
            bail!(
                Value,
                "{user}: a random step has no one value for a row; put it in a Field's source"
            );
        }
        let evaluator = bind(program.into(), table)?;
        evaluator.check_order()?;
        Ok(Self { evaluator, node })
    }

    /// What `work` makes of each range of `count` rows.
    fn each_range<T: Send>(
        &self,
        count: usize,
        work: impl Fn(Range<usize>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let len = self.evaluator.len();
        let ranges = (0..len).step_by(count).map(|start| start..len.min(start + count));
        // Costly rows are divided among the threads one by one, and the user's code must stay off them.
        if self.evaluator.program.any(|step| step.is_costly || step.calls_back) {
            return ranges.map(|rows| checkpoint().and_then(|()| work(rows))).collect();
        }
        parallel_map(ranges, work)
    }

    fn each_block<T: Send>(&self, work: impl Fn(&[usize]) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.each_range(BLOCK_ROWS, |rows| work(&rows.collect::<Vec<_>>()))
    }

    fn values(&self, rows: &[usize]) -> Result<Vec<Value>> {
        Ok(self.evaluator.run(&[self.node], rows, &[])?.remove(0))
    }

    fn true_rows(&self, rows: &[usize], user: &str) -> Result<Vec<i64>> {
        let block = self.evaluator.run_block(self.node, rows);
        let answers = match block.filter(|block| block.values.shape().len() == 1) {
            Some(Stack { values, nulls }) => {
                let mut answers = dense(values, DType::UInt8)?.to_vec::<u8>()?;
                nulls.into_iter().for_each(|place| answers[place] = 0);
                answers
            }
            None => {
                let answer = |(value, &row): (&Value, &usize)| {
                    is_true(value).map(u8::from).map_err(|error| error.at_row(row).within(user))
                };
                self.values(rows)?.iter().zip(rows).map(answer).collect::<Result<_>>()?
            }
        };
        // Each row is written, and only kept by counting it: a branch would be a coin toss.
        let mut kept = vec![0; rows.len()];
        let mut count = 0;
        for (&row, answer) in rows.iter().zip(answers) {
            kept[count] = row as i64;
            count += usize::from(answer != 0);
        }
        kept.truncate(count);
        Ok(kept)
    }
}

fn is_true(value: &Value) -> Result<bool> {
    if value.is_null() {
        return Ok(false);
    }
    let (dtype, shape) =
        value.form().map_err(|_| error!(Type, "{NO_CONDITION} {}", value.kind()))?;
    check_condition(Some(dtype), Some(shape.len()))?;
    Ok(value.tensor()?.to_ref().get(&[])?.to_f64() != 0.0)
}
