//! `window` and `in_bounds`: the steps that read a row's neighbours.
//!
//! A window is made in the first of these ways that suits it:
//!
//! | The rows are | It is | Module |
//! |---|---|---|
//! | End to end, as stored or made once, and the offsets consecutive | A view, which is copied once, into its batch | `even` |
//! | End to end | Copied a run of offsets at a time | `even` |
//! | Small, and made on whole columns | Made with all the neighbours of a batch at once | `stacked` |
//! | Anything else | Made a neighbour at a time | `by_row` |

mod by_row;
mod episodes;
mod even;
mod stacked;
mod tables;

use std::ops::Range;
use std::sync::OnceLock;

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

pub(crate) use self::episodes::EpisodeCheck;
use self::episodes::Episodes;
use self::even::EvenColumn;
use crate::expr::compute::Inputs;
use crate::expr::{
    Argument, Call, Context, Evaluator, Expr, Holds, Outline, Properties, Stack, Step, Value,
};

/// What a window holds where it reaches past the table or the episode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Edge {
    /// The nearest row that is within it.
    #[default]
    Repeat,
    /// A row of this number.
    Fill(Scalar),
    /// Nothing: a [`Loader`](crate::Loader) leaves the row out, and as a table's column it is null.
    Drop,
}

impl Expr {
    /// Its values in the table's rows at `offsets` from this one, stacked. Of text or bytes it is a
    /// list. No step before it may be random.
    ///
    /// The window ends with the table, and where `within` changes, whose equal values must be
    /// adjacent. A [`Collator`](crate::Collator) alone sees no row's neighbours.
    pub fn window(&self, offsets: &[i64], within: Option<Self>, edge: Edge) -> Self {
        let call = Call::new("window").argument(Argument::from(offsets.to_vec()));
        let call = call.keyword("within", within, None);
        let call = match edge {
            Edge::Repeat => call,
            Edge::Fill(number) => call.keyword("edge", Some(number), None),
            Edge::Drop => call.keyword("edge", "drop", "repeat"),
        };
        self.then(call, Window::new(offsets, edge))
    }

    /// For each offset of a [`window`](Self::window), whether it is a row of its own: bool.
    pub fn in_bounds(&self) -> Self {
        let count = self.step_as::<Window>().map_or(0, |window| window.offsets.len());
        self.then(Call::new("in_bounds"), InBounds { count })
    }
}

struct Window {
    offsets: Vec<i64>,
    /// The same, as runs of consecutive ones: the first of each, and its length.
    runs: Vec<(i64, usize)>,
    /// The least and the greatest offset, 0 among them.
    reach: (i64, i64),
    edge: Edge,
}

impl Window {
    fn new(offsets: &[i64], edge: Edge) -> Self {
        let runs = offsets.chunk_by(|a, b| a.checked_add(1) == Some(*b));
        let all = offsets.iter().copied();
        Self {
            offsets: offsets.into(),
            runs: runs.map(|run| (run[0], run.len())).collect(),
            reach: (all.clone().fold(0, i64::min), all.fold(0, i64::max)),
            edge,
        }
    }

    fn fill(&self) -> Option<Scalar> {
        if let Edge::Fill(number) = self.edge { Some(number) } else { None }
    }

    fn is_whole(&self, row: usize, episode: &Range<usize>) -> bool {
        let (least, most) = self.reach;
        neighbour(row, least, episode).is_ok() && neighbour(row, most, episode).is_ok()
    }
}

/// The row at `offset` from `row`, or as an error the nearest to it that is in `episode`.
fn neighbour(row: usize, offset: i64, episode: &Range<usize>) -> Result<usize, usize> {
    let wanted = offset.saturating_add(row as i64);
    match wanted.clamp(episode.start as i64, episode.end as i64 - 1) {
        nearest if nearest == wanted => Ok(nearest as usize),
        nearest => Err(nearest as usize),
    }
}

/// What windows have found out about one node's rows in a whole table.
#[derive(Default)]
pub(super) struct WindowCache {
    /// If the node is some window's `within`.
    episodes: OnceLock<Episodes>,
    /// If it is a window.
    even: OnceLock<Option<EvenColumn>>,
}

/// A window of one evaluator's table.
struct BoundWindow<'a> {
    window: &'a Window,
    evaluator: &'a Evaluator,
    node: usize,
    /// The node whose values it holds.
    input: usize,
    episodes: Option<&'a Episodes>,
}

impl<'a> BoundWindow<'a> {
    /// None unless `node` is a window.
    fn at(evaluator: &'a Evaluator, node: usize) -> Result<Option<Self>> {
        let own = &evaluator.program.nodes[node];
        let Some(window) = own.expr.step_as::<Window>() else { return Ok(None) };
        let episodes = own.inputs.get(1).map(|&within| Episodes::of(evaluator, within));
        Ok(Some(Self {
            window,
            evaluator,
            node,
            input: own.inputs[0],
            episodes: episodes.transpose()?,
        }))
    }

    fn of(evaluator: &'a Evaluator, node: usize) -> Result<Self> {
        Ok(Self::at(evaluator, node)?.expect("the node is a window"))
    }

    /// The rows that the window of `row` may hold.
    fn episode(&self, row: usize) -> Range<usize> {
        self.episodes.map_or_else(|| 0..self.evaluator.len(), |episodes| episodes.around(row))
    }

    /// For each of `rows` and each offset, whether that is a row of its own.
    fn flags(&self, rows: &[usize]) -> Vec<bool> {
        let mut flags = Vec::with_capacity(rows.len() * self.window.offsets.len());
        for &row in rows {
            let episode = self.episode(row);
            let bounds = episode.start as i64 - row as i64..episode.end as i64 - row as i64;
            flags.extend(self.window.offsets.iter().map(|offset| bounds.contains(offset)));
        }
        flags
    }
}

impl Step for Window {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if self.offsets.is_empty() {
            bail!(Value, "there must be at least one offset");
        }
        if inputs.iter().any(|input| input.has_step(|step| step.is_random)) {
            bail!(
                Value,
                "a random step has no one value for a neighbour: put it after the window, where its \
                 draws are the same for the whole window"
            );
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties {
            reads_neighbours: true,
            takes_null: true,
            stacks: true,
            ..Properties::default()
        }
    }

    fn inserted(&self) -> &[Scalar] {
        if let Edge::Fill(number) = &self.edge { std::slice::from_ref(number) } else { &[] }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        match (inputs[0].holds, self.fill()) {
            (Holds::Unknown, None) => Ok(inputs[0].clone()),
            (holds, None) if holds.is_object() => Ok(Outline::list_of(inputs[0])),
            (_, fill) => {
                let rows = fill.into_iter().try_fold(inputs[0].numbers()?, Outline::holding)?;
                Ok(Outline { rank: rows.rank.map(|rank| rank + 1), ..rows })
            }
        }
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok([self.offsets.len()].into_iter().chain(inputs[0].iter().copied()).collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let window = BoundWindow::of(row.evaluator, row.node)?;
        if self.edge == Edge::Drop && !self.is_whole(row.number(), &window.episode(row.number())) {
            return Ok(Value::Null);
        }
        if let Some(view) = window.view(row.number())? {
            return Ok(view.into());
        }
        match window.stacked(&[row.number()])? {
            Some(stack) => Ok(stack.index(&[0.into()])?.into()),
            None => window.by_row(row),
        }
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let (evaluator, node) = inputs.node();
        Ok(BoundWindow::of(evaluator, node)?.stacked(inputs.rows())?.map(Stack::from))
    }
}

struct InBounds {
    /// Of the window's offsets.
    count: usize,
}

impl Step for InBounds {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if inputs[0].step_as::<Window>().is_none() {
            bail!(Value, "it applies only directly to the result of window");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { takes_null: true, stacks: true, ..Properties::default() }
    }

    fn outline(&self, _: &[&Outline]) -> Result<Outline> {
        Ok(Outline::measurable(Some(DType::Bool), Some(1)))
    }

    fn shape(&self, _: &[&[usize]]) -> Result<Dims> {
        Ok(Dims::from_slice(&[self.count]))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let flags = BoundWindow::of(row.evaluator, row.of_input(0).node)?.flags(&[row.number()]);
        Tensor::from_vec(flags, &[self.count]).map(Value::Tensor)
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let (evaluator, node) = inputs.node();
        let window = BoundWindow::of(evaluator, evaluator.program.nodes[node].inputs[0])?;
        let shape = [inputs.rows().len(), self.count];
        Ok(Some(Tensor::from_vec(window.flags(inputs.rows()), &shape)?.into()))
    }
}
