//! Cheap fields, made ahead of the shuffle.
//!
//! A shuffled batch of a click log would pick each of its rows from dozens of columns, with a cache
//! miss for every value. So such fields are made as each piece is read, in the stored order, and a batch
//! picks one finished row for each. They take the place of the columns that they are made from.
//!
//! An error must wait for its row's batch, as it does for a Table. So rows among which one fails are
//! left as they are, and marked. Every table has the same columns, and can be joined with any other:
//!
//! | Column | Rows that were made | Rows that were not |
//! |---|---|---|
//! | One for each expression, named by its fingerprint | Its values | Nulls that take no memory |
//! | Those that nothing else reads | Nulls that take no memory | As stored |
//! | [`UNMADE`] | Nulls that take no memory | True |

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::threads::parallel_map;
use stridewise_table::column::{Column, Rows};
use stridewise_table::table::{DictionaryCodes, Table};

use super::Slabs;
use super::whole::bind;
use crate::expr::value::filled_with;
use crate::expr::{Evaluator, Expr, Holds, Outline, Program, SMALL_ROW, Value};

/// No user's column has this name.
const UNMADE: &str = "\0unmade";

/// The bytes that one thread makes together, of a table in memory.
const GROUP_BYTES: usize = 16 << 20;
/// A buffer's size counts at least this for each string.
const STRING_BYTES: usize = 8;
/// The results may take this many times the bytes of the columns that they replace.
const MOST_GROWTH: f64 = 1.2;

fn column_name(expr: &Expr) -> String {
    format!("\0{:x}", expr.fingerprint())
}

/// What each step has made of the dictionaries of one reader, which its pieces share.
pub(crate) type KnownCodes = Arc<[DictionaryCodes]>;

/// Which expressions of a Loader's program are made ahead.
pub(crate) struct AheadPlan {
    /// Their steps alone.
    program: Arc<Program>,
    /// The node of each in the Loader's program, and in that one.
    nodes: Vec<(usize, usize)>,
    /// The columns that they replace.
    replaced: Vec<String>,
    /// What a row of all the results takes.
    pub row_bytes: usize,
}

impl AheadPlan {
    /// The plan for those of the nodes `wanted` that run on columns, and that make a buffer with the
    /// types of `schema` little larger, if there are any. The columns `kept` are needed as they are.
    pub fn new(whole: &Program, wanted: &[usize], schema: &Table, kept: &[&str]) -> Option<Self> {
        let sized = |&node: &usize| Some((bytes_of_result(&whole.nodes[node].expr, schema)?, node));
        let mut chosen: Vec<_> =
            wanted.iter().filter(|&&node| whole.nodes[node].can_stack).filter_map(sized).collect();
        chosen.sort_unstable();
        while !chosen.is_empty() {
            let nodes: Vec<_> = chosen.iter().map(|&(_, node)| node).collect();
            let mut replaced = read_only_by(whole, &nodes);
            replaced.retain(|name| !kept.contains(&name.as_str()));
            let freed: usize =
                replaced.iter().filter_map(|name| bytes_of_result(&name.into(), schema)).sum();
            let taken: usize = chosen.iter().map(|(nbytes, _)| nbytes).sum();
            if taken as f64 <= freed as f64 * MOST_GROWTH {
                let mut program = Program::default();
                let nodes = nodes
                    .into_iter()
                    .map(|node| (node, program.add(&whole.nodes[node].expr, "")))
                    .collect();
                return Some(Self { program: program.into(), nodes, replaced, row_bytes: taken });
            }
            chosen.pop();
        }
        None
    }

    pub fn replaces(&self, column: &str) -> bool {
        self.replaced.iter().any(|name| name == column)
    }

    /// For the pieces of a new reader.
    pub fn no_codes(&self) -> KnownCodes {
        self.program.nodes.iter().map(|_| DictionaryCodes::for_scan()).collect()
    }

    /// [`AheadPlan::make`], for a table of any size.
    pub fn make_all(&self, table: &Table, whole: &Program) -> Result<Table> {
        let codes = self.program.nodes.iter().map(|_| DictionaryCodes::default()).collect();
        let count = (GROUP_BYTES / self.row_bytes.max(1)).max(1);
        let groups = parallel_map((0..table.len().max(1)).step_by(count), |start| {
            let group = table.slice(start..table.len().min(start + count))?;
            self.make(group, false, whole, &codes, &Slabs::default())
        });
        Table::concat(&groups?)
    }

    /// The rows of `table`, with the expressions made. If it `is_view`, what is kept of it is copied.
    /// The time is counted on the Loader's program.
    pub fn make(
        &self,
        table: Table,
        is_view: bool,
        whole: &Program,
        codes: &KnownCodes,
        memory: &Slabs,
    ) -> Result<Table> {
        let name = |&(_, own): &(usize, usize)| column_name(&self.program.nodes[own].expr);
        let Some(columns) = self.columns(&table, whole, codes, memory)? else {
            let marks =
                Column::from_tensor(filled_with(true.into(), &[table.len()], DType::Bool)?)?;
            let table = if is_view { table.compact()? } else { table };
            let table =
                self.nodes.iter().try_fold(table, |table, node| table.with_nulls(&name(node)));
            return table?.with_column(UNMADE, marks);
        };
        let mut made = table.clone();
        if is_view {
            let kept = table.column_names().into_iter().filter(|name| !self.replaces(name));
            made = made.with_columns_of(&table.select(kept)?.compact()?)?;
        }
        for (node, column) in self.nodes.iter().zip(columns) {
            made = made.with_column(&name(node), column)?;
        }
        self.replaced.iter().map(String::as_str).chain([UNMADE]).try_fold(made, Table::with_nulls)
    }

    /// The column of each expression, unless some row cannot be made so.
    fn columns(
        &self,
        table: &Table,
        whole: &Program,
        codes: &KnownCodes,
        memory: &Slabs,
    ) -> Result<Option<Vec<Column>>> {
        let Ok(evaluator) = bind(self.program.clone(), table) else { return Ok(None) };
        let evaluator = Evaluator { dictionary_codes: codes.clone(), ..evaluator };
        let column = |&(node, own): &(usize, usize)| {
            let start = Instant::now();
            let column = evaluator.run_blocks(own, 0..table.len(), memory);
            whole.nodes[node].time.add(start.elapsed());
            column.transpose()
        };
        self.nodes.iter().map(column).collect::<Option<Result<_>>>().transpose()
    }
}

/// What a row of `expr` takes, if it is strings or of one shape, and a step reads only small such rows.
fn bytes_of_result(expr: &Expr, schema: &Table) -> Option<usize> {
    let mut program = Program::default();
    let node = program.add(expr, "");
    let evaluator = bind(program.into(), schema).ok()?;
    let nbytes = |Outline { holds, dtype, shape, rank, .. }: &Outline| match holds {
        _ if holds.is_string() => Some(STRING_BYTES),
        Holds::Tensors if *rank == Some(0) => Some((*dtype)?.size()),
        Holds::Tensors => Some(shape.as_ref()?.iter().product::<usize>() * (*dtype)?.size()),
        _ => None,
    };
    let is_small = |&leaf: &usize| nbytes(evaluator.outline(leaf)).is_some_and(|n| n <= SMALL_ROW);
    let is_ready = expr.step().is_none() || evaluator.program.leaves.iter().all(is_small);
    let is_numbers = expr.step().is_none() || evaluator.outline(node).holds == Holds::Tensors;
    nbytes(evaluator.outline(node)).filter(|_| is_ready && is_numbers)
}

/// The stored columns that no result of `program` reads but `nodes`.
fn read_only_by(program: &Program, nodes: &[usize]) -> Vec<String> {
    let others: Vec<_> = program.results().filter(|node| !nodes.contains(node)).collect();
    let needed: HashSet<_> = program.needed_for(&others).into_iter().collect();
    let leaves = program.leaves.iter().filter(|leaf| !needed.contains(leaf));
    leaves.filter_map(|&leaf| program.nodes[leaf].expr.as_column().map(String::from)).collect()
}

/// What a table holds of a program's results.
#[derive(Default)]
pub(crate) struct MadeAhead {
    columns: Vec<(usize, Column)>,
    /// It is not null in the rows that were not made, if there may be any.
    unmade: Option<Column>,
    /// Otherwise, the columns of which nothing will be read, without their rows.
    unread: Table,
}

impl MadeAhead {
    pub fn find(program: &Program, table: &Table) -> Result<Self> {
        let names: HashSet<_> = table.column_names().into_iter().collect();
        if !names.contains(UNMADE) {
            return Ok(Self::default());
        }
        let mut found = Self::default();
        for node in program.results() {
            let name = column_name(&program.nodes[node].expr);
            if names.contains(name.as_str()) {
                found.columns.push((node, table.column(&name)?));
            }
        }
        if table.stated_dtype(UNMADE)?.is_some() {
            found.unmade = Some(table.column(UNMADE)?);
        } else {
            let nodes: Vec<_> = found.columns.iter().map(|(node, _)| *node).collect();
            found.unread = table.select(read_only_by(program, &nodes))?.slice(..0)?;
        }
        Ok(found)
    }

    /// Where to find the column `name` of `table`. Only the type is needed of one that is not read.
    pub fn source_of<'a>(&'a self, name: &str, table: &'a Table) -> &'a Table {
        if self.unread.column_names().contains(&name) { &self.unread } else { table }
    }

    fn column(&self, node: usize) -> Option<&Column> {
        self.columns.iter().find(|(made, _)| *made == node).map(|(_, column)| column)
    }

    fn is_made(&self, row: usize) -> bool {
        self.unmade.as_ref().is_none_or(|marks| Rows::from(marks).peek(row).is_none())
    }

    pub(super) fn has(&self, node: usize) -> bool {
        self.column(node).is_some()
    }

    /// A view of `rows` of `node`, if it has all of them.
    pub(super) fn rows(&self, node: usize, rows: &[usize]) -> Option<Column> {
        let column = self.column(node)?;
        let has_all = self.unmade.is_none() || rows.iter().all(|&row| self.is_made(row));
        has_all.then(|| column.view_of_rows(rows).ok())?
    }
}

impl Evaluator {
    /// For each of the nodes `wanted`, its value in each of `rows`, which are in range. `draws` has
    /// a hash for each row, if any step is random. What was made ahead is not made again.
    pub fn run(&self, wanted: &[usize], rows: &[usize], draws: &[u64]) -> Result<Vec<Vec<Value>>> {
        let others: Vec<_> = wanted.iter().copied().filter(|&node| !self.ahead.has(node)).collect();
        let mut others = self.run_steps(&others, rows, draws)?.into_iter();
        let values = |&node: &usize| {
            let Some(column) = self.ahead.column(node) else {
                return Ok(others.next().expect("each other node has been made"));
            };
            let value = |&row: &usize| match self.ahead.is_made(row) {
                true => Ok(column.get(row)?.map_or(Value::Null, Value::Tensor)),
                false => Ok(self.run_steps(&[node], &[row], &[])?.remove(0).remove(0)),
            };
            rows.iter().map(value).collect()
        };
        wanted.iter().map(values).collect()
    }
}
