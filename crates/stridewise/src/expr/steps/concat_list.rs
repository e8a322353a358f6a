//! `concat_list`.

use smallvec::{SmallVec, smallvec};
use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Dims, Index};
use stridewise_core::tensor::Tensor;

use crate::expr::dtypes::{dtype_with, own_dtype};
use crate::expr::value::vector_of;
use crate::expr::{
    Argument, Call, Context, Expr, Holds, Outline, Properties, Stack, Step, Value, common_dtype,
};

/// One item of a [`concat_list`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ListItem {
    /// The row of a column or of an expression.
    Column(Expr),
    /// One element.
    Number(Scalar),
    /// Several elements.
    Numbers(Vec<Scalar>),
}

variant_from!(ListItem::Column: Expr, &str, String);
variant_from!(ListItem::Number: i32, i64, f64);

/// The items joined on their first axis. A scalar, a text or a struct counts as one element, and a
/// null item makes the row null. Dtypes are widened without loss, or it is an error.
pub fn concat_list(items: impl IntoIterator<Item = ListItem>) -> Expr {
    let items: Vec<_> = items.into_iter().collect();
    let written = items.iter().map(|item| match item {
        ListItem::Column(expr) => Argument::from(expr.clone()),
        ListItem::Number(number) => (*number).into(),
        ListItem::Numbers(numbers) => numbers.clone().into(),
    });
    let call = Call::new("concat_list").argument(written.collect::<Vec<_>>());
    let numbers = items.iter().filter_map(ListItem::numbers).flatten().copied().collect();
    Expr::new(call, ConcatList { items, numbers })
}

impl ListItem {
    fn numbers(&self) -> Option<&[Scalar]> {
        match self {
            Self::Column(_) => None,
            Self::Number(number) => Some(std::slice::from_ref(number)),
            Self::Numbers(numbers) => Some(numbers),
        }
    }
}

struct ConcatList {
    items: Vec<ListItem>,
    /// Those of all items.
    numbers: Vec<Scalar>,
}

impl ConcatList {
    /// The dtype that holds the numbers and all of `dtypes`, if there are any.
    fn dtype(&self, mut dtypes: impl Iterator<Item = DType>) -> Result<Option<DType>> {
        let Some(first) = dtypes.next() else { return Ok(None) };
        dtype_with(dtypes.try_fold(first, common_dtype)?, &self.numbers).map(Some)
    }

    /// The outline of joined text, bytes or structs, or lists of them.
    fn outline_of_objects(&self, inputs: &[&Outline]) -> Result<Outline> {
        let items = inputs.iter().map(|&input| input.item().unwrap_or_else(|| input.clone()));
        let mut items: Vec<_> = items.filter(|item| item.holds != Holds::Unknown).collect();
        items.extend(self.numbers.first().map(|_| Outline::unmeasurable(None, None)));
        let Some(first) = items.first() else { return Ok(Outline::opaque(Holds::Unknown)) };
        if let Some(other) = items.iter().find(|item| item.holds != first.holds) {
            let objects = if first.holds == Holds::Tensors { other } else { first };
            bail!(
                Type,
                "{} cannot be joined with {}: {}",
                first.kind(),
                other.kind(),
                objects.way_to_numbers()
            );
        }
        // Structs with differing children have no one type until the rows are there.
        let is_one_type = items.iter().all(|item| item.nested == first.nested);
        Ok(if is_one_type { Outline::list_of(first) } else { Outline::opaque(Holds::Unknown) })
    }
}

/// The items of `lists`, among which anything else counts as one item.
fn join_lists<'a>(lists: impl Iterator<Item = &'a Value>) -> Result<Value> {
    let mut items = Vec::new();
    for list in lists {
        match (list, list.shape()) {
            (Value::List(_), _) | (_, Some([_, ..])) => items.extend(list.items()?),
            _ => items.push(list.clone()),
        }
    }
    Value::list(items)
}

impl Step for ConcatList {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if inputs.is_empty() {
            bail!(Value, "at least one item must be a column");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { stacks: true, ..Properties::default() }
    }

    fn inserted(&self) -> &[Scalar] {
        &self.numbers
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let holds_objects = |input: &&Outline| input.nested.is_some() || input.holds.is_string();
        if inputs.iter().any(holds_objects) {
            return self.outline_of_objects(inputs);
        }
        inputs.iter().try_for_each(|input| input.tensors().map(drop))?;
        let dtype = self.dtype(inputs.iter().filter_map(|input| input.dtype))?;
        let of_numbers = (!self.numbers.is_empty()).then_some(1);
        let mut ranks =
            inputs.iter().filter_map(|input| Some(input.rank?.max(1))).chain(of_numbers);
        let rank = ranks.next();
        if let (Some(rank), Some(other)) = (rank, ranks.find(|&other| Some(other) != rank)) {
            bail!(
                Value,
                "items of {rank} axes cannot be joined with items of {other}: their shapes must agree after the first axis"
            );
        }
        let dtype = dtype.filter(|_| inputs.iter().all(|input| input.dtype.is_some()));
        let is_measurable = inputs.iter().all(|input| input.is_measurable);
        let is_unknown = rank.is_none() && inputs.iter().all(|input| input.holds == Holds::Unknown);
        let holds = if is_unknown { Holds::Unknown } else { Holds::Tensors };
        Ok(Outline { holds, is_measurable, ..Outline::measurable(dtype, rank) })
    }

    fn input_starts(&self, inputs: &[&[usize]]) -> Option<Vec<usize>> {
        let mut starts = Vec::with_capacity(inputs.len());
        let mut end = 0;
        for item in &self.items {
            end += item.numbers().map(<[_]>::len).unwrap_or_else(|| {
                starts.push(end);
                inputs[starts.len() - 1].first().copied().unwrap_or(1)
            });
        }
        Some(starts)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let of_numbers = [self.numbers.len()];
        let shapes = inputs.iter().map(|&shape| if shape.is_empty() { &[1] } else { shape });
        // An item without elements, such as an empty list of lists, may not know its other extents.
        let mut filled = shapes.clone().chain([&of_numbers[..]]).filter(|shape| shape[0] > 0);
        let Some(first) = filled.next() else {
            return Ok(shapes.max().map_or(smallvec![0], Dims::from_slice));
        };
        let mut joined = Dims::from_slice(first);
        for shape in filled {
            if shape[1..] != first[1..] {
                bail!(Value, "shapes {first:?} and {shape:?} differ after their first axis");
            }
            let sum = joined[0].checked_add(shape[0]);
            joined[0] = sum.ok_or_else(|| error!(Overflow, "the joined row is too long"))?;
        }
        Ok(joined)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.inputs().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let is_loose = |input: &Value| matches!(input, Value::Loose(_));
        let is_no_tensor = |input: &Value| input.shape().is_none();
        if self.numbers.is_empty()
            && (row.outline().nested.is_some() || row.inputs().any(is_no_tensor))
            && !row.inputs().any(is_loose)
        {
            return join_lists(row.inputs());
        }
        let forms = row.inputs().map(Value::form).collect::<Result<SmallVec<[_; 4]>>>()?;
        let shape =
            self.shape(&forms.iter().map(|&(_, shape)| shape).collect::<SmallVec<[_; 4]>>())?;
        let dtype = match row.outline().dtype {
            Some(dtype) => dtype,
            None => {
                // An empty row of a column without a dtype has only a guessed one, float32, which
                // would turn a row of integers into floats. So it is left out.
                let has_say = |&input: &usize| {
                    !forms[input].1.contains(&0) || row.of_input(input).outline().dtype.is_some()
                };
                let dtypes = (0..forms.len()).filter(has_say).map(|input| forms[input].0);
                self.dtype(dtypes)?.unwrap_or(own_dtype(&self.numbers))
            }
        };
        let (mut pieces, mut inputs) = (Vec::with_capacity(self.items.len()), row.inputs());
        for item in &self.items {
            if let Some(numbers) = item.numbers() {
                pieces.push(vector_of(numbers, dtype)?);
                continue;
            }
            for piece in inputs.next().expect("each column is an input").pieces() {
                let is_scalar = piece.shape().is_empty();
                pieces.push(if is_scalar {
                    piece.index(&[Index::NewAxis])?
                } else {
                    piece.clone()
                });
            }
        }
        Ok(Value::joined(pieces, shape, dtype))
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let Some(stacks) = inputs.iter().map(|input| input.whole()).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let rows = stacks[0].shape()[0];
        let mut shape =
            self.shape(&stacks.iter().map(|stack| &stack.shape()[1..]).collect::<Vec<_>>())?;
        shape.insert(0, rows);
        let (mut joined, mut stacks, mut start) =
            (Tensor::zeros(&shape, dtype)?, stacks.into_iter(), 0);
        for item in &self.items {
            let part = match item.numbers() {
                Some([]) => continue,
                Some(numbers) => vector_of(numbers, dtype)?.broadcast_to(&[rows, numbers.len()])?,
                None => match stacks.next().expect("each column is an input") {
                    scalars if scalars.shape().len() == 1 => {
                        scalars.index(&[(..).into(), Index::NewAxis])?
                    }
                    stack => stack.clone(),
                },
            };
            let end = start + part.shape()[1] as isize;
            Convert::new().run_into(
                &part,
                &mut joined.to_mut()?.index(&[(..).into(), (start..end).into()])?,
            )?;
            start = end;
        }
        Ok(Some(joined.into()))
    }
}
