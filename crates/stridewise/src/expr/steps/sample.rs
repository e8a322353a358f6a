//! `sample`.

use std::collections::HashMap;

use stridewise_core::convert::Take;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::{Call, Context, Draws, Expr, Holds, Move, Outline, Properties, Step, Value};

impl Expr {
    /// One random item of a list or of a tensor's first axis, or null if there is none. With `n`,
    /// that many different ones in a random order, or all of them if there are fewer.
    ///
    /// Lists of one length that are sampled with one `key` give the items at the same places.
    pub fn sample(&self, n: Option<usize>, key: u64) -> Self {
        let call = n.into_iter().fold(Call::new("sample"), Call::argument).keyword("key", key, 0);
        self.then(call, Sample { n, key })
    }
}

struct Sample {
    n: Option<usize>,
    key: u64,
}

impl Sample {
    /// Different places in a list of `length`: the first steps of Fisher and Yates's shuffle, which
    /// notes only the places that it has changed. Resumed runs rely on them, so they may never change.
    fn places(&self, length: usize, draws: Draws) -> Vec<usize> {
        let mut moved = HashMap::new();
        let draw = |turn: usize| {
            let place = turn + draws.below(turn as u64, length - turn);
            let first = moved.get(&turn).copied().unwrap_or(turn);
            moved.insert(place, first).unwrap_or(place)
        };
        (0..self.n.unwrap_or(1).min(length)).map(draw).collect()
    }
}

impl Step for Sample {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if self.n.is_none() && inputs[0].real_depths().is_some() {
            bail!(Value, "the item would keep the padding of pad_jagged: sample before padding");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { mends: true, ..Properties::picking(Some(self.key)) }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let input = inputs[0];
        match input.holds {
            Holds::Text | Holds::Bytes | Holds::Structs => {
                bail!(Type, "the rows are {}, not lists to sample from", input.kind())
            }
            _ if input.rank == Some(0) => {
                bail!(Type, "the rows are scalars, not lists to sample from")
            }
            Holds::Lists if let Some(item) = input.item().filter(|_| self.n.is_none()) => Ok(item),
            _ => {
                // Where items may differ in shape, that of a sample depends on the draw.
                let is_even = input.rank == Some(1) || input.shape.is_some();
                let rank = input.rank.map(|rank| rank - usize::from(self.n.is_none()));
                Ok(Outline { rank, is_measurable: input.is_measurable && is_even, ..input.clone() })
            }
        }
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let Some((&length, item)) = inputs[0].split_first() else {
            bail!(Type, "the row is a number, not a list");
        };
        Ok(self.n.map(|n| n.min(length)).iter().chain(item).copied().collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let input = row.input(0);
        let items = match (input, input.tensor_form()) {
            (_, Some((_, &[length, ..]))) => {
                let places = self.places(length, row.draws());
                return match (self.n, places.first()) {
                    (None, None) => Ok(Value::Null),
                    (None, Some(&at)) => Ok(input.narrowed(0, at..at + 1)?.items()?.remove(0)),
                    (Some(_), _) => {
                        let places: Vec<_> = places.into_iter().map(|at| at as i64).collect();
                        Take::new().run(&input.tensor()?, &places).map(Value::Tensor)
                    }
                };
            }
            (Value::List(items), _) => items.clone(),
            _ => input.items()?.into(),
        };
        let mut drawn =
            self.places(items.len(), row.draws()).into_iter().map(|at| items[at].clone());
        match self.n {
            None => Ok(drawn.next().unwrap_or(Value::Null)),
            Some(_) => Value::list(drawn.collect()),
        }
    }

    fn moves(&self, _: &[usize], _: &[usize], _: Draws) -> Result<Vec<Move>> {
        bail!(Value, "it picks items at random, which boxes cannot follow")
    }
}
