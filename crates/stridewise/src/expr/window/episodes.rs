//! Episodes: the runs of rows that have one value of a window's `within`.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_reserve;
use stridewise_table::table::Table;

use crate::expr::{Evaluator, Expr, Leaf, Program, Stack, StoredColumn, Value};

/// So many rows are compared with their predecessors at a time.
const BLOCK_ROWS: usize = 8192;

/// The shape and the bytes of a row, unless it is null.
type Key = Option<(Dims, Vec<u8>)>;

/// The row at which each episode begins, and then the count of rows.
pub(super) struct Episodes(Vec<usize>);

impl Episodes {
    /// Those of the node `within`, which are found once.
    pub fn of(evaluator: &Evaluator, within: usize) -> Result<&Self> {
        let known = &evaluator.window_caches[within].episodes;
        if let Some(episodes) = known.get() {
            return Ok(episodes);
        }
        let len = evaluator.len();
        let mut borders = vec![0];
        for start in (0..len.saturating_sub(1)).step_by(BLOCK_ROWS) {
            checkpoint()?;
            let rows: Vec<_> = (start..len.min(start + BLOCK_ROWS + 1)).collect();
            let changes = changes(evaluator, within, &rows)?;
            try_reserve(&mut borders, changes.len())?;
            borders.extend(changes.into_iter().map(|place| start + place));
        }
        borders.extend((len > 0).then_some(len));
        Ok(known.get_or_init(|| Self(borders)))
    }

    pub fn around(&self, row: usize) -> Range<usize> {
        let next = self.0.partition_point(|&border| border <= row);
        self.0[next - 1]..self.0[next]
    }

    fn starts(&self) -> &[usize] {
        &self.0[..self.0.len() - 1]
    }
}

/// The places among `rows` at which the value of `node` differs from the one before.
fn changes(evaluator: &Evaluator, node: usize, rows: &[usize]) -> Result<Vec<usize>> {
    fn of<T: PartialEq>(items: &[T]) -> Vec<usize> {
        (1..items.len()).filter(|&place| items[place] != items[place - 1]).collect()
    }

    if let Some(cells) = evaluator.stored_strings(node) {
        let strings: Result<Vec<_>> = rows.iter().map(|&row| cells.stored_bytes(row)).collect();
        return Ok(of(&strings?));
    }
    if let Some(Stack { values, nulls }) = evaluator.run_block(node, rows)
        && let Some(bytes) = values.to_ref().as_bytes().filter(|_| nulls.is_empty())
    {
        match bytes.len() / rows.len() {
            0 => {}
            4 => return Ok(of(bytes.as_chunks::<4>().0)),
            8 => return Ok(of(bytes.as_chunks::<8>().0)),
            width => return Ok(of(&bytes.chunks(width).collect::<Vec<_>>())),
        }
    }
    Ok(of(&keys(evaluator, node, rows)?))
}

fn keys(evaluator: &Evaluator, node: usize, rows: &[usize]) -> Result<Vec<Key>> {
    let key = |value: &Value| {
        if value.is_null() {
            return Ok(None);
        }
        if let Some((_, string)) = value.as_string() {
            return Ok(Some((Dims::new(), string.into())));
        }
        let tensor = value.tensor().map_err(|error| error.within("within"))?.to_contiguous()?;
        let bytes = tensor.to_ref().as_bytes().expect("it is contiguous");
        Ok(Some((tensor.shape().into(), bytes.into())))
    };
    evaluator.run(&[node], rows, &[])?[0].iter().map(key).collect()
}

/// The episodes of a table so far, or of a file that comes a piece at a time.
#[derive(Default)]
struct Seen {
    all: HashSet<Key>,
    last: Option<Key>,
}

impl Seen {
    /// Refuses a value of `within` that comes back after another. The rows of its episode are then
    /// not each other's neighbours, and every break would pass for the episode's end.
    fn add(
        &mut self,
        evaluator: &Evaluator,
        within: usize,
        name: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        for starts in Episodes::of(evaluator, within)?.starts().chunks(BLOCK_ROWS) {
            for (key, &row) in keys(evaluator, within, starts)?.into_iter().zip(starts) {
                if self.last.as_ref() != Some(&key) && !self.all.insert(key.clone()) {
                    bail!(
                        Value,
                        "the value of {} in {} comes back after another, so its rows are not \
                         neighbours: sort the table by it and then in order of time, or give each \
                         episode a value of its own. Shuffle with the Loader's shuffle or indices, \
                         not the table",
                        evaluator.program.nodes[within].expr,
                        name(row)
                    );
                }
                self.last = Some(key);
            }
        }
        Ok(())
    }
}

impl Evaluator {
    /// Refuses a table in which a value of some window's `within` comes back.
    pub fn check_order(&self) -> Result<()> {
        for (within, user) in self.program.withins() {
            let checked = Seen::default().add(self, within, &|row| format!("row {row}"));
            checked.map_err(|error| error.within(user))?;
        }
        Ok(())
    }
}

/// [`Evaluator::check_order`], for a file that comes a piece at a time.
pub(crate) struct EpisodeCheck {
    program: Arc<Program>,
    within: usize,
    seen: Seen,
}

impl EpisodeCheck {
    /// Errors begin with `user`.
    pub(super) fn new(within: &Expr, user: &str) -> Self {
        let mut program = Program::default();
        let within = program.add(within, user);
        Self { program: program.into(), within, seen: Seen::default() }
    }

    pub fn within(&self) -> &Expr {
        &self.program.nodes[self.within].expr
    }

    pub fn begin_file(&mut self) {
        self.seen = Seen::default();
    }

    /// Checks the file's next piece, whose rows messages call by `name`.
    pub fn add(&mut self, piece: &Table, name: &dyn Fn(usize) -> String) -> Result<()> {
        let find =
            |Leaf { name, is_mended, .. }| StoredColumn::find_for_steps(piece, name, is_mended);
        let columns = self.program.leaves().map(find).collect::<Result<_>>()?;
        let evaluator = Evaluator::new(self.program.clone(), columns)?;
        self.seen.add(&evaluator, self.within, name).map_err(|error| match error.row() {
            Some(_) => error.rename_row(name),
            None => error.within(&self.program.nodes[self.within].user),
        })
    }
}
