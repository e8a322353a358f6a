//! What later steps need to know of the `decode_audio` that their row comes from.

use stridewise_core::error::Result;

use super::DecodeAudio;
use super::log_mel::Features;
use crate::expr::{Context, Expr, Value};

/// The `decode_audio` that `expr` descends from, if there is one, and whether a function of the
/// user's comes after it.
pub(super) fn decoding(mut expr: &Expr) -> Option<(&DecodeAudio, bool)> {
    let mut is_called_back = false;
    loop {
        if let Some(decoding) = expr.step_as() {
            return Some((decoding, is_called_back));
        }
        is_called_back |= expr.step()?.properties().calls_back;
        expr = expr.inputs().first()?;
    }
}

/// Passes each clip of a step's first input to `make`, and gives the results in their places. The
/// input is one clip, unless it was decoded from a list of them.
pub(super) fn each_clip(
    row: &Context<'_>,
    mut make: impl FnMut(&Value) -> Result<Value>,
) -> Result<Value> {
    at_depth(row.input(0), list_depth(row.of_input(0)).unwrap_or(0), &mut make)
}

/// How many of the first axes of a row count clips. Clips of one length are one tensor, so only the
/// types tell.
fn list_depth(made: Context<'_>) -> Option<usize> {
    let rank = made.outline().rank?;
    if let Some(decoding) = made.expr().step_as::<DecodeAudio>() {
        return rank.checked_sub(decoding.clip_rank());
    }
    made.expr().inputs().first()?;
    let added = usize::from(made.expr().step_as::<Features>().is_some());
    let input = made.of_input(0);
    list_depth(input).filter(|_| input.outline().rank == rank.checked_sub(added))
}

fn at_depth(
    value: &Value,
    depth: usize,
    make: &mut dyn FnMut(&Value) -> Result<Value>,
) -> Result<Value> {
    match depth {
        _ if value.is_null() => Ok(Value::Null),
        0 => make(value),
        _ => {
            let items = value.items()?;
            let made = items.iter().map(|item| at_depth(item, depth - 1, make));
            Value::list(made.collect::<Result<_>>()?)
        }
    }
}
