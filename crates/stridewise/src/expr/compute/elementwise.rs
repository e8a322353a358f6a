//! The step that applies a function to each element, with NumPy's broadcasting within a row.

use smallvec::SmallVec;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index};
use stridewise_core::tensor::Tensor;

use super::Operand;
use super::function::{Binary, Term, Unary, broadcast};
use super::promotion::Type;
use crate::expr::loose::Loose;
use crate::expr::value::filled_with;
use crate::expr::{Context, Expr, Outline, Placement, Properties, Stack, Step, Value};

/// What is done to the result so far, which at first is the step's first input.
pub(super) enum Function {
    Unary(Unary),
    /// With the result so far on the left.
    Binary(Binary, Side),
    /// With the result so far on the right.
    Reflected(Binary, Side),
}

/// The other operand of a function.
pub(super) enum Side {
    /// The step's next input.
    Input,
    Constant(Term),
    /// Text or bytes, which no function here takes.
    Text,
}

impl From<&Operand> for Side {
    fn from(operand: &Operand) -> Self {
        match operand {
            Operand::Expr(_) => Self::Input,
            Operand::Number(number) => Self::Constant(Term::Number(*number)),
            Operand::Bool(value) => {
                let tensor = filled_with((*value).into(), &[], DType::Bool);
                Self::Constant(Term::Tensor(tensor.expect("a boolean fits")))
            }
            Operand::Tensor(tensor) => Self::Constant(Term::Tensor(tensor.clone())),
            Operand::Text(_) | Operand::Bytes(_) => Self::Text,
        }
    }
}

pub(super) struct Elementwise(pub Vec<Function>);

impl Elementwise {
    pub fn binary(function: Binary, right: &Operand) -> Self {
        Self(vec![Function::Binary(function, right.into())])
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.0.iter().filter_map(|function| match function {
            Function::Binary(_, side) | Function::Reflected(_, side) => Some(side),
            Function::Unary(_) => None,
        })
    }

    fn constants(&self) -> impl Iterator<Item = &Term> {
        self.sides()
            .filter_map(|side| if let Side::Constant(term) = side { Some(term) } else { None })
    }

    /// The greatest rank of a constant.
    fn least_rank(&self) -> usize {
        self.constants().map(|term| term.shape().len()).max().unwrap_or(0)
    }

    /// Goes through the functions, on values or on their types.
    fn fold<T, Other: From<T>>(
        &self,
        inputs: impl IntoIterator<Item = T>,
        constant: impl Fn(&Term) -> Result<Other>,
        unary: impl Fn(Unary, T) -> Result<T>,
        binary: impl Fn(Binary, Other, Other) -> Result<T>,
    ) -> Result<T> {
        let mut inputs = inputs.into_iter();
        let mut next_input = || inputs.next().expect("each expression is an input");
        let first = next_input();
        let mut other = |side: &Side| match side {
            Side::Input => Ok(next_input().into()),
            Side::Constant(term) => constant(term),
            Side::Text => bail!(Type, "the rows are numbers, and cannot be compared with text"),
        };
        self.0.iter().try_fold(first, |own, function| match function {
            Function::Unary(function) => unary(*function, own),
            Function::Binary(function, side) => binary(*function, own.into(), other(side)?),
            Function::Reflected(function, side) => binary(*function, other(side)?, own.into()),
        })
    }

    /// The result for `inputs`, with each constant as `constant` gives it.
    fn apply(
        &self,
        inputs: impl IntoIterator<Item = Tensor>,
        constant: impl Fn(&Term) -> Result<Term>,
    ) -> Result<Tensor> {
        self.fold(inputs, constant, Unary::apply, |function, left, right| {
            function.apply(&left, &right)
        })
    }

    /// The result for one row, of which `lists` is an input that is jagged or has null elements.
    fn run_loose(&self, row: &Context<'_>, lists: &Loose) -> Result<Value> {
        let flat = |tensor: Tensor| match tensor.shape() {
            [] => Ok(tensor),
            _ if lists.jagged_depth().is_some() => Err(lists.fault()),
            _ => tensor.broadcast_to(&lists.shape)?.reshape(&[-1]),
        };
        let count = lists.flat()?.values.shape()[0];
        let elements = |input: &Value| match input {
            Value::Loose(own) if own.lengths == lists.lengths => own.flat(),
            _ => Ok(flat(input.tensor()?)?.broadcast_to(&[count])?.into()),
        };
        let inputs = row.inputs().map(elements).collect::<Result<Vec<_>>>()?;
        let constant = |term: &Term| match term {
            Term::Tensor(tensor) => flat(tensor.clone()).map(Term::Tensor),
            Term::Number(_) => Ok(term.clone()),
        };
        let inputs: Vec<_> = inputs.iter().collect();
        let result = Stack::combine(&inputs, |values| self.apply(values, constant))?;
        lists.with_flat(&result).into_value()
    }
}

variant_from!(Term::Tensor: Tensor);
variant_from!(Type::Fixed: DType);

impl Step for Elementwise {
    fn check(&self, _inputs: &[Expr]) -> Result<()> {
        if self.0.is_empty() {
            bail!(Value, "give a low bound, a high one, or both");
        }
        if self.sides().any(|side| matches!(side, Side::Text)) {
            bail!(Type, "it takes numbers, not text; for a column, write col(name)");
        }
        if let [Term::Number(low), Term::Number(high)] = self.constants().collect::<Vec<_>>()[..]
            && low.to_f64() > high.to_f64()
        {
            bail!(Value, "the low bound {low} is above the high bound {high}");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties {
            stacks: true,
            broadcasts: true,
            placement: Placement::Same,
            has_constant_axes: self.least_rank() > 0,
            ..Properties::default()
        }
    }

    fn inserted(&self) -> &[Scalar] {
        match &self.0[..] {
            [
                Function::Binary(Binary::Multiply, side)
                | Function::Reflected(Binary::Multiply, side),
            ] if let Side::Constant(Term::Number(number)) = side => std::slice::from_ref(number),
            _ => &[],
        }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs.iter().try_for_each(|input| input.tensors().map(drop))?;
        let dtypes: Option<Vec<_>> = inputs.iter().map(|input| input.dtype).collect();
        let dtype = dtypes.map(|dtypes| {
            self.fold(dtypes, |term| Ok(term.type_of()), Unary::dtype, Binary::dtype)
        });
        let rank =
            inputs.iter().try_fold(self.least_rank(), |rank, input| Some(rank.max(input.rank?)));
        let is_measurable = inputs.iter().all(|input| input.is_measurable);
        Ok(Outline { is_measurable, ..Outline::measurable(dtype.transpose()?, rank) })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let mut shapes = inputs.iter().copied().chain(self.constants().map(Term::shape));
        shapes.try_fold(Dims::new(), |shape, other| broadcast(&shape, other))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.inputs().any(Value::is_null) {
            return Ok(Value::Null);
        }
        if let Some(Value::Loose(lists)) =
            row.inputs().find(|input| matches!(input, Value::Loose(_)))
        {
            return self.run_loose(row, lists);
        }
        row.each_item(&|row| {
            let inputs = row.inputs().map(Value::tensor).collect::<Result<SmallVec<[_; 3]>>>()?;
            self.apply(inputs, |term| Ok(term.clone())).map(Value::Tensor)
        })
    }

    fn run_stacked(&self, inputs: &[&Stack], _dtype: DType) -> Result<Option<Stack>> {
        let ranks = inputs.iter().map(|input| input.values.shape().len());
        let rank = ranks.fold(self.least_rank() + 1, usize::max);
        // Broadcasting lines shapes up from their ends, so the rows' axis must be as far from each end.
        let lined_up = |values: Tensor| {
            let mut indices = Dims::from_elem(Index::NewAxis, 1 + rank - values.shape().len());
            indices[0] = (..).into();
            values.index(&indices)
        };
        let apply = |values: Vec<Tensor>| {
            let values = values.into_iter().map(lined_up).collect::<Result<Vec<_>>>()?;
            self.apply(values, |term| Ok(term.clone()))
        };
        Stack::combine(inputs, apply).map(Some)
    }
}
