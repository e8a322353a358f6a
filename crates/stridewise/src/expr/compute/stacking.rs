//! `stack`.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, check_rank};
use stridewise_core::memory::Pool;
use stridewise_core::tensor::Tensor;

use super::function::dense;
use super::promotion::Type;
use crate::expr::{Call, Context, Expr, Outline, Properties, Stack, Step, Value};

/// The items are interleaved this many elements at a time, so that the output stays in the first cache.
const TILE: usize = 64;

/// Items of one shape, along a new last axis: columns of numbers become a vector. Dtypes are
/// joined as NumPy joins them, and a null item makes the row null.
pub fn stack(items: impl IntoIterator<Item: Into<Expr>>) -> Expr {
    let items: Vec<Expr> = items.into_iter().map(Into::into).collect();
    Expr::new(Call::new("stack").argument(items), Stacking)
}

/// [`Expr::real_depths`] of a `stack`, given those of its items.
pub(in crate::expr) fn stacked_depths(items: impl Iterator<Item = Expr>) -> Expr {
    stack(items.map(|depths| depths.then(Call::new("deepen"), Deepen)))
}

/// Counts the new axis too, for the elements that are real on all the others.
struct Deepen;

impl Step for Deepen {
    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        Ok(inputs[0].clone())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let depths = row.input(0).tensor()?;
        let rank = depths.shape().len() as u8;
        let deeper =
            depths.to_vec::<u8>()?.into_iter().map(|depth| depth + u8::from(depth == rank));
        Tensor::from_vec(deeper.collect(), depths.shape()).map(Value::Tensor)
    }
}

struct Stacking;

fn joined_dtype(dtypes: impl IntoIterator<Item = DType>) -> Result<DType> {
    dtypes.into_iter().try_fold(DType::Bool, |joined, dtype| match joined.join(dtype) {
        Some(both) => Ok(both),
        None if joined == DType::Bool => Ok(dtype),
        None => Type::Fixed(joined).join(dtype.into()),
    })
}

impl Stacking {
    fn apply(&self, items: Vec<Tensor>) -> Result<Tensor> {
        let shape = self.shape(&items.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        let dtype = joined_dtype(items.iter().map(Tensor::dtype))?;
        let items = items.into_iter().map(|item| dense(item, dtype)).collect::<Result<Vec<_>>>()?;
        // SAFETY: the items have an element for each of the result's, and all are written below.
        let result = unsafe { Tensor::uninit(&shape, dtype, Pool)? };
        match dtype.size() {
            _ if result.layout().size() == 0 => {}
            1 => interleave::<1>(&items, &result),
            2 => interleave::<2>(&items, &result),
            4 => interleave::<4>(&items, &result),
            8 => interleave::<8>(&items, &result),
            _ => interleave::<16>(&items, &result),
        }
        Ok(result)
    }
}

/// Fills the new tensor `result` with an element of each of the row-major `items` in turn.
fn interleave<const SIZE: usize>(items: &[Tensor], result: &Tensor) {
    let first = result.as_ptr().cast_mut().cast::<MaybeUninit<[u8; SIZE]>>();
    // SAFETY: nothing else views the result yet, and its elements are `SIZE` bytes each.
    let out = unsafe { std::slice::from_raw_parts_mut(first, result.layout().size()) };
    let bytes = items.iter().map(|item| item.to_ref().as_bytes().expect("it is row-major"));
    let items: Vec<&[[u8; SIZE]]> = bytes.map(|bytes| bytes.as_chunks().0).collect();
    for (tile, out) in out.chunks_mut(TILE * items.len()).enumerate() {
        let (fours, rest) = items.as_chunks::<4>();
        let width = items.len();
        for (group, four) in fours.iter().enumerate() {
            write_side_by_side(four.map(|item| &item[tile * TILE..]), &mut out[4 * group..], width);
        }
        for (place, item) in rest.iter().enumerate() {
            write_side_by_side([&item[tile * TILE..]], &mut out[4 * fours.len() + place..], width);
        }
    }
}

/// Writes an element of each of `items` at the start of each row of `out`, whose last may be cut short.
#[inline(always)]
fn write_side_by_side<T: Copy, const COUNT: usize>(
    items: [&[T]; COUNT],
    out: &mut [MaybeUninit<T>],
    width: usize,
) {
    let rows = items[0].len().min(TILE);
    let items = items.map(|item| &item[..rows]);
    for row in 0..rows {
        let elements = items.map(|item| MaybeUninit::new(item[row]));
        out[row * width..][..COUNT].copy_from_slice(&elements);
    }
}

impl Step for Stacking {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        if inputs.is_empty() {
            bail!(Value, "there are no items");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { stacks: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        for (place, input) in inputs.iter().enumerate() {
            input.tensors().map_err(|error| error.within(format_args!("item {place}")))?;
        }
        let mut ranks = inputs.iter().filter_map(|input| input.rank);
        let rank = ranks.next();
        if let (Some(rank), Some(other)) = (rank, ranks.find(|&other| Some(other) != rank)) {
            bail!(
                Value,
                "items of {rank} axes and of {other} have no shape in common; concat_list joins scalars and vectors"
            );
        }
        let dtypes: Option<Vec<_>> = inputs.iter().map(|input| input.dtype).collect();
        let dtype = dtypes.map(joined_dtype).transpose()?;
        let is_measurable = inputs.iter().all(|input| input.is_measurable);
        Ok(Outline { is_measurable, ..Outline::measurable(dtype, rank.map(|rank| rank + 1)) })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let first = inputs[0];
        if let Some(place) = inputs.iter().position(|&shape| shape != first) {
            bail!(
                Value,
                "item {place} has shape {:?}, but item 0 has shape {first:?}",
                inputs[place]
            );
        }
        check_rank(first.len() + 1)?;
        Ok(first.iter().copied().chain([inputs.len()]).collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.inputs().any(Value::is_null) {
            return Ok(Value::Null);
        }
        self.apply(row.inputs().map(Value::tensor).collect::<Result<_>>()?).map(Value::Tensor)
    }

    fn run_stacked(&self, inputs: &[&Stack], _dtype: DType) -> Result<Option<Stack>> {
        let values = self.apply(inputs.iter().map(|input| input.values.clone()).collect())?;
        Ok(Some(Stack { values, nulls: Stack::nulls_of_any(inputs) }))
    }
}
