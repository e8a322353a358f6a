//! `is_null` and `len`, which ask about a row as a whole.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_core::memory::{try_collect, try_vec};
use stridewise_core::tensor::Tensor;

use super::Inputs;
use super::texts::scalars;
use crate::expr::{Call, Context, Expr, Holds, Outline, Properties, Stack, Step, Value};

const NO_LENGTH: &str = "a single number has no length";

impl Expr {
    /// Whether the row is null. NaN is not, and neither is a list with null elements.
    pub fn is_null(&self) -> Self {
        self.then(Call::new("is_null"), IsNull)
    }

    /// The extent of the row's first axis, as int64; or the count of a text's characters, of its
    /// bytes, or of a list's items.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> Self {
        self.then(Call::new("len"), Len)
    }
}

struct IsNull;

impl Step for IsNull {
    fn properties(&self) -> Properties {
        Properties { mends: true, takes_null: true, stacks: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        // Stored shapes would take the result for null, where a list is.
        let is_measurable = inputs[0].is_measurable && inputs[0].rank == Some(0);
        Ok(Outline { is_measurable, ..scalars(DType::Bool) })
    }

    fn shape(&self, _inputs: &[&[usize]]) -> Result<Dims> {
        Ok(Dims::new())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        Tensor::from_vec(vec![row.input(0).is_null()], &[]).map(Value::Tensor)
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let found = match (inputs.strings(0), inputs.stack(0)?) {
            (Some(strings), _) => Some(strings.map(DType::Bool, |_| 0)?),
            (_, None) => stored_lengths(inputs)?,
            (_, stack) => stack,
        };
        let Some(Stack { nulls, .. }) = found else { return Ok(None) };
        let mut answers = try_collect(inputs.rows().iter().map(|_| false))?;
        nulls.into_iter().for_each(|place| answers[place] = true);
        Ok(Some(Tensor::from_vec(answers, &[inputs.rows().len()])?.into()))
    }
}

struct Len;

impl Step for Len {
    fn properties(&self) -> Properties {
        Properties { mends: true, stacks: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        match inputs[0] {
            Outline { rank: Some(0), .. } => bail!(Type, "{NO_LENGTH}"),
            Outline { holds: Holds::Structs, .. } => {
                bail!(Type, "a struct has no length: name one of its children, as \"column.child\"")
            }
            input => Ok(Outline { is_measurable: input.is_measurable, ..scalars(DType::Int64) }),
        }
    }

    fn shape(&self, _inputs: &[&[usize]]) -> Result<Dims> {
        Ok(Dims::new())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let input = row.input(0);
        let length = match input.length() {
            Some(length) => length,
            None if input.shape().is_some() => bail!(Type, "{NO_LENGTH}"),
            None => bail!(Type, "{} has no length", input.kind()),
        };
        Tensor::from_vec(vec![length as i64], &[]).map(Value::Tensor)
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let count = if inputs.outline(0).holds == Holds::Text { characters } else { <[u8]>::len };
        match inputs.strings(0) {
            Some(strings) => strings.map(DType::Int64, |string| count(string) as i64).map(Some),
            None => stored_lengths(inputs),
        }
    }
}

/// The characters of UTF-8 text: its bytes that continue no other.
fn characters(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte & 0b1100_0000 != 0b1000_0000).count()
}

/// The first extent of each row of the step's input, if that is a stored column whose rows have one.
fn stored_lengths(inputs: &Inputs<'_>) -> Result<Option<Stack>> {
    let Some(rows) = inputs.stored_rows(0) else { return Ok(None) };
    let mut lengths = try_vec(rows.len())?;
    let mut nulls = Vec::new();
    for place in 0..rows.len() {
        match rows.visit(place, |row| Ok(row.map(|row| row.shape.first().copied())))? {
            Some(Some(length)) => lengths.push(length as i64),
            Some(None) => return Ok(None),
            None => {
                nulls.push(place);
                lengths.push(0);
            }
        }
    }
    Ok(Some(Stack { values: Tensor::from_vec(lengths, &[rows.len()])?, nulls }))
}
