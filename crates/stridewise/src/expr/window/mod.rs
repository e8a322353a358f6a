//! `window` and `in_bounds`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::layout::{Dims, Index};
use stridewise_core::tensor::Tensor;
use stridewise_table::column::{Column, Rows};

use crate::expr::loose::Loose;
use crate::expr::value::filled_with;
use crate::expr::{Argument, Call, Context, Expr, Outline, Properties, Stack, Step, Value};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 4096;

/// What a window holds where it reaches past the table or the episode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Edge {
    /// The nearest row that is within it.
    #[default]
    Repeat,
    /// A row of this number.
    Fill(Scalar),
}

impl Expr {
    /// The table's rows at `offsets` from this one, stacked. The window ends with the table, and
    /// where the column `within` changes, whose equal values must be adjacent. It applies only directly to a column, in a
    /// [`Loader`](crate::Loader) over a [`Table`](crate::Table).
    pub fn window(&self, offsets: &[i64], within: Option<Self>, edge: Edge) -> Self {
        let fill = match edge {
            Edge::Repeat => None,
            Edge::Fill(number) => Some(number),
        };
        let call = Call::new("window").argument(Argument::from(offsets.to_vec()));
        let call = call.keyword("within", within, None).keyword("edge", fill, None);
        self.then(call, Window { offsets: offsets.into(), fill })
    }

    /// For each offset of a [`window`](Self::window), whether it is a row of its own: bool.
    pub fn in_bounds(&self) -> Self {
        let window = self.step_as::<Window>().cloned();
        self.then(Call::new("in_bounds"), InBounds(window.unwrap_or_default()))
    }
}

#[derive(Clone, Default)]
struct Window {
    offsets: Vec<i64>,
    fill: Option<Scalar>,
}

impl Window {
    /// The offsets that stay within the table and the episode, as far as any is asked for.
    fn reach(&self, row: &Context<'_>) -> Result<RangeInclusive<i64>> {
        let (number, last) = (row.number() as i64, row.table_len() as i64 - 1);
        let (least, most) = Step::reach(self);
        let back = least.max(-number);
        let ahead = most.min(last - number);
        let Some(episode) = row.inputs().nth(1) else { return Ok(back..=ahead) };
        let scalars = row.stored_input(1).filter(|column| column.row_shape() == Some(&[]));
        let own_key = if scalars.is_some() { None } else { key_of(episode)? };
        let furthest = |limit: i64| {
            let mut reached = 0;
            while reached != limit {
                let next = (number + reached + limit.signum()) as usize;
                checkpoint_every(CHECKPOINT_ROWS, next)?;
                let is_within = match scalars {
                    Some(column) => is_same_scalar(column, row.number(), next)?,
                    None => own_key == key_of(&row.input_at(1, next)?)?,
                };
                if !is_within {
                    break;
                }
                reached += limit.signum();
            }
            Ok::<_, Error>(reached)
        };
        Ok(furthest(back)?..=furthest(ahead)?)
    }
}

/// Refuses a value of `within` that comes back after another. The rows of its episode are then not
/// each other's neighbours, and every break would pass for the episode's end.
fn check_episodes_are_whole(table: &Context<'_>, within: &Expr) -> Result<()> {
    let scalars = table.stored_input(1).filter(|column| column.row_shape() == Some(&[]));
    let mut seen = HashSet::new();
    let mut current = None;
    for row in 0..table.table_len() {
        checkpoint_every(CHECKPOINT_ROWS, row + 1)?;
        if let Some(column) = scalars.filter(|_| row > 0)
            && is_same_scalar(column, row - 1, row)?
        {
            continue;
        }
        let value = table.input_at(1, row)?;
        let episode = key_of(&value)?.map(|(shape, bytes)| (shape, bytes.into_owned()));
        if current.as_ref() != Some(&episode) && !seen.insert(episode.clone()) {
            bail!(
                Value,
                "the value of {within} in row {row} comes back after another, so its rows are not \
                 neighbours: sort the table by it and then in order of time, or give each episode \
                 a value of its own. Shuffle with the Loader's shuffle or indices, not the table"
            );
        }
        current = Some(episode);
    }
    Ok(())
}

/// The shape and the bytes of a row, unless it is null.
fn key_of(value: &Value) -> Result<Option<(Dims, Cow<'_, [u8]>)>> {
    Ok(match value {
        Value::Null => None,
        Value::Text(text) => Some((Dims::new(), text.as_bytes().into())),
        Value::Bytes(bytes) => Some((Dims::new(), bytes.as_slice().into())),
        _ => {
            let tensor = value.tensor()?.to_contiguous()?;
            let bytes = tensor.to_ref().as_bytes().expect("it is contiguous");
            Some((tensor.shape().into(), bytes.to_vec().into()))
        }
    })
}

/// Whether two rows of a column of scalars are equal, without the cost of [`key_of`].
fn is_same_scalar(column: &Column, first: usize, second: usize) -> Result<bool> {
    let rows = Rows::from(column);
    let bytes = |row| Ok::<_, Error>(rows.get(row)?.and_then(|scalar| scalar.as_bytes()));
    Ok(bytes(first)? == bytes(second)?)
}

impl Step for Window {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if inputs[0].as_column().is_none() {
            bail!(Value, "it applies only directly to col(name); put the other steps after it");
        }
        if self.offsets.is_empty() {
            bail!(Value, "there must be at least one offset");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { reads_neighbours: true, takes_null: true, ..Properties::default() }
    }

    fn reach(&self) -> (i64, i64) {
        let offsets = self.offsets.iter().copied();
        (offsets.clone().fold(0, i64::min), offsets.fold(0, i64::max))
    }

    fn inserted(&self) -> &[Scalar] {
        self.fill.as_slice()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let rows = self.fill.into_iter().try_fold(inputs[0].numbers()?, Outline::holding)?;
        Ok(Outline { rank: rows.rank.map(|rank| rank + 1), ..rows })
    }

    fn check_table(&self, row: &Context<'_>) -> Result<()> {
        match row.expr().inputs().get(1) {
            Some(within) => check_episodes_are_whole(row, within),
            None => Ok(()),
        }
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok([self.offsets.len()].into_iter().chain(inputs[0].iter().copied()).collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        // A null scalar becomes a null element, which `fill_null` can replace.
        let holds_nulls = |dtype: &DType| row.outline().rank == Some(1) && Loose::can_hold(*dtype);
        let nullable = row.outline().dtype.filter(holds_nulls);
        let (dtype, shape) = match (nullable, row.input(0)) {
            (Some(dtype), _) => (dtype, &[][..]),
            (None, Value::Null) => return Ok(Value::Null),
            (None, value) => value.form()?,
        };
        let (dtype, reach) = (row.outline().dtype.unwrap_or(dtype), self.reach(row)?);
        let nearest = |offset: &i64| {
            (row.number() as i64 + offset.clamp(reach.start(), reach.end())) as usize
        };
        let numbers: Vec<_> = self.offsets.iter().map(nearest).collect();
        let is_filled = self.fill.is_some() && !self.offsets.iter().all(|at| reach.contains(at));
        if let Some(column) = row.stored_input(0).filter(|_| !is_filled)
            && let Some(stack) = Stack::gather(column, &numbers)?
            && let Some(rows) = stack.whole()
        {
            return Value::from(rows.clone()).cast(dtype);
        }
        let (mut pieces, mut nulls) = (Vec::with_capacity(self.offsets.len()), Vec::new());
        for (offset, number) in self.offsets.iter().zip(numbers) {
            let neighbour = match self.fill {
                Some(fill) if !reach.contains(offset) => filled_with(fill, shape, dtype)?,
                _ => match row.input_at(0, number)? {
                    Value::Null if nullable.is_some() => {
                        nulls.push(pieces.len());
                        filled_with(Scalar::Int(0), shape, dtype)?
                    }
                    Value::Null => return Ok(Value::Null),
                    value => value.tensor()?,
                },
            };
            if neighbour.shape() != shape {
                let other = neighbour.shape();
                bail!(
                    Value,
                    "its shape is {shape:?}, but that of its neighbour {number} is {other:?}"
                );
            }
            pieces.push(neighbour.index(&[Index::NewAxis])?);
        }
        let window = Value::joined(pieces, self.shape(&[shape])?, dtype);
        if nulls.is_empty() {
            return Ok(window);
        }
        Loose::vector(&window.copied_as(dtype)?, &nulls).into_value()
    }
}

struct InBounds(Window);

impl Step for InBounds {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if inputs[0].step_as::<Window>().is_none() {
            bail!(Value, "it applies only directly to the result of window");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { takes_null: true, ..Properties::default() }
    }

    fn outline(&self, _: &[&Outline]) -> Result<Outline> {
        Ok(Outline::measurable(Some(DType::Bool), Some(1)))
    }

    fn shape(&self, _: &[&[usize]]) -> Result<Dims> {
        Ok(Dims::from_slice(&[self.0.offsets.len()]))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let (offsets, reach) = (&self.0.offsets, self.0.reach(&row.of_input(0))?);
        let flags = offsets.iter().map(|offset| reach.contains(offset)).collect();
        Tensor::from_vec(flags, &[offsets.len()]).map(Value::Tensor)
    }
}
