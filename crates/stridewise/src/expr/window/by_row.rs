//! A window whose neighbours are made one at a time: any rows, null ones too.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::layout::Index;

use super::{BoundWindow, neighbour};
use crate::expr::loose::Loose;
use crate::expr::value::filled_with;
use crate::expr::{Context, Holds, Step, Value};

/// Neighbours between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 64;

impl BoundWindow<'_> {
    pub(super) fn by_row(&self, row: &Context<'_>) -> Result<Value> {
        // A null scalar becomes a null element, which `fill_null` can replace.
        let outline = row.outline();
        let holds_nulls = |dtype: &DType| outline.rank == Some(1) && Loose::can_hold(*dtype);
        let nullable = outline.dtype.filter(holds_nulls);
        if nullable.is_none() && row.input(0).is_null() {
            return Ok(Value::Null);
        }
        let neighbours = self.neighbours(row)?;
        if nullable.is_none() && neighbours.iter().flatten().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let is_list = match outline.holds {
            Holds::Unknown => row.input(0).tensor_form().is_none(),
            holds => holds == Holds::Lists,
        };
        if is_list {
            return Value::list(neighbours.into_iter().flatten().collect());
        }
        let (dtype, shape) = match nullable {
            Some(dtype) => (dtype, &[][..]),
            None => row.input(0).form()?,
        };
        let fill = self.window.fill();
        let dtype = match fill {
            Some(fill) => row.dtype_holding(dtype, fill)?,
            None => outline.dtype.unwrap_or(dtype),
        };
        let mut pieces = Vec::with_capacity(neighbours.len());
        let mut nulls = Vec::new();
        for (value, offset) in neighbours.iter().zip(&self.window.offsets) {
            let tensor = match (value, fill) {
                (None, Some(fill)) => filled_with(fill, shape, dtype)?,
                (None | Some(Value::Null), _) => {
                    nulls.push(pieces.len());
                    filled_with(Scalar::Int(0), shape, dtype)?
                }
                (Some(value), _) => value.tensor()?,
            };
            if tensor.shape() != shape || !dtype.holds(tensor.dtype()) {
                bail!(
                    Value,
                    "it is {dtype} of shape {shape:?}, but its neighbour at offset {offset} is {} of \
                     shape {:?}",
                    tensor.dtype(),
                    tensor.shape()
                );
            }
            pieces.push(tensor.index(&[Index::NewAxis])?);
        }
        let window = Value::joined(pieces, self.window.shape(&[shape])?, dtype);
        if nulls.is_empty() {
            return Ok(window);
        }
        Loose::vector(&window.copied_as(dtype)?, &nulls).into_value()
    }

    /// The input at each offset, or nothing where a number is to fill it. A row that repeats at an
    /// edge is made once, since it may have to be decoded.
    fn neighbours(&self, row: &Context<'_>) -> Result<Vec<Option<Value>>> {
        let episode = self.episode(row.number());
        let mut values = Vec::with_capacity(self.window.offsets.len());
        let mut last = (row.number(), row.input(0).clone());
        for (place, &offset) in self.window.offsets.iter().enumerate() {
            checkpoint_every(CHECKPOINT_ROWS, place + 1)?;
            let number = match neighbour(row.number(), offset, &episode) {
                Err(_) if self.window.fill().is_some() => {
                    values.push(None);
                    continue;
                }
                Ok(number) | Err(number) => number,
            };
            if number == row.number() {
                last = (number, row.input(0).clone());
            } else if number != last.0 {
                let offset = number as i64 - row.number() as i64;
                let made = row.input_at(0, number);
                last = (number, made.map_err(|e| e.within(format_args!("at offset {offset}")))?);
            }
            values.push(Some(last.1.clone()));
        }
        Ok(values)
    }
}
