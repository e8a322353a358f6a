//! Comparisons, which take text and bytes as well as numbers.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::elementwise::Elementwise;
use super::function::Binary;
use super::{Inputs, Operand};
use crate::expr::{Context, Holds, Outline, Properties, Stack, Step, Value};

pub(super) struct Comparison {
    function: Binary,
    /// The same comparison, for rows that are numbers.
    numbers: Elementwise,
    /// The other side, if it is constant text or bytes.
    constant: Option<(Holds, Vec<u8>)>,
}

impl Comparison {
    pub fn new(function: Binary, other: &Operand) -> Self {
        let constant = match other {
            Operand::Text(text) => Some((Holds::Text, text.as_bytes().to_vec())),
            Operand::Bytes(bytes) => Some((Holds::Bytes, bytes.clone())),
            _ => None,
        };
        let numbers = Elementwise::binary(function, other);
        Self { function, numbers, constant }
    }

    /// UTF-8 sorts as its code points do, so bytes serve for text too.
    fn holds_for(&self, left: &[u8], right: &[u8]) -> bool {
        self.function.holds_for(left.cmp(right)) == Some(true)
    }
}

/// Refuses a comparison that could never be true.
pub(super) fn check_alike(rows: Holds, others: Holds) -> Result<()> {
    if rows != others && rows != Holds::Unknown && others != Holds::Unknown {
        let [rows, others] = [rows, others].map(|holds| Outline::opaque(holds).kind());
        bail!(Type, "the rows are {rows}, and cannot be compared with {others}");
    }
    Ok(())
}

/// The outline of one number for each row of text.
pub(super) fn scalars(dtype: DType) -> Outline {
    Outline::unmeasurable(Some(dtype), Some(0))
}

impl Step for Comparison {
    fn properties(&self) -> Properties {
        self.numbers.properties()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let other = match &self.constant {
            Some((holds, _)) => *holds,
            None => inputs.get(1).map_or(Holds::Tensors, |input| input.holds),
        };
        inputs[0].each_item(|item| {
            if item.holds.is_string() || other.is_string() {
                check_alike(item.holds, other)?;
                let rank = (item.holds != Holds::Unknown).then_some(0);
                return Ok(Outline { rank, ..scalars(DType::Bool) });
            }
            let inputs: Vec<_> = [item].into_iter().chain(inputs.get(1).copied()).collect();
            Ok(Outline { dtype: Some(DType::Bool), ..self.numbers.outline(&inputs)? })
        })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        self.numbers.shape(inputs)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.inputs().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let constant = self.constant.as_ref().map(|(holds, bytes)| (*holds, &bytes[..]));
        let other = row.inputs().nth(1).map_or(constant, Value::as_string);
        let other_holds = other.map_or(Holds::Tensors, |(holds, _)| holds);
        row.each_item(&|row| {
            let own = row.input(0).as_string();
            check_alike(own.map_or(Holds::Tensors, |(holds, _)| holds), other_holds)?;
            match own.zip(other) {
                Some(((_, left), (_, right))) => {
                    Tensor::from_vec(vec![self.holds_for(left, right)], &[]).map(Value::Tensor)
                }
                None => self.numbers.run(row),
            }
        })
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let Some(left) = inputs.strings(0) else { return self.numbers.run_on_columns(inputs) };
        if let Some((_, right)) = &self.constant {
            return left.map(DType::Bool, |left| self.holds_for(left, right).into()).map(Some);
        }
        let Some(right) = inputs.strings(1) else { return Ok(None) };
        let mut nulls = Vec::new();
        let pairs = left.list()?.into_iter().zip(right.list()?).enumerate();
        let answers = pairs.map(|(place, (left, right))| {
            let answer = left.zip(right).map(|(left, right)| self.holds_for(left, right));
            nulls.extend(answer.is_none().then_some(place));
            answer == Some(true)
        });
        let values = Tensor::from_vec(answers.collect(), &[inputs.rows().len()])?;
        Ok(Some(Stack { values, nulls }))
    }
}
