//! Which of a saved division's sizes a resumed run keeps.

use std::fmt::Display;

use stridewise_core::error::{Result, bail};

use crate::loader::pipeline::Pipeline;
use crate::order::Division;

/// The division to go on with: the `saved` one, but for what this Loader has changed.
pub(super) fn next_division(
    pipeline: &Pipeline,
    saved: &Division,
    may_reshard: bool,
) -> Result<Division> {
    let options = &pipeline.options;
    if !may_reshard {
        check_same("batch_size", saved.batch_size, options.batch_size)?;
        check_same("max_tokens", saved.max_tokens, options.max_tokens)?;
        // To give a size in place of the default is the remedy for buffers that are too large.
        let buffer = saved.shuffle_buffer.or(options.shuffle_buffer);
        check_same("shuffle_buffer", buffer, options.shuffle_buffer)?;
    }
    let saved_lanes = if pipeline.is_table { saved.like_batches } else { saved.lanes };
    let ours = pipeline.division(if may_reshard { options.lanes } else { Some(saved_lanes) });
    let keeps_order = ours.lanes == saved.lanes
        && (ours.batch_size, ours.max_tokens) == (saved.batch_size, saved.max_tokens);
    let like_batches = if keeps_order { saved.like_batches } else { ours.like_batches };
    let has_same_buffers = (ours.lanes, ours.shuffle_buffer, &ours.weights)
        == (saved.lanes, saved.shuffle_buffer, &saved.weights)
        && saved.buffers.iter().all(Option::is_some);
    // The default sizes depend on the fields, which may have changed without a change of the order.
    let has_same_pools = has_same_buffers && options.group_by.as_ref().is_none_or(|_| keeps_order);
    Ok(Division {
        // Under `steps` no epoch ends, so the saved rule meant nothing.
        uneven: if saved.is_endless && !ours.is_endless { ours.uneven } else { saved.uneven },
        like_batches,
        buffers: if has_same_buffers { saved.buffers.clone() } else { ours.buffers.clone() },
        pool: if has_same_pools && ours.pool.is_some() == saved.pool.is_some() {
            saved.pool
        } else {
            ours.pool
        },
        ..ours
    })
}

fn check_same<T: PartialEq + Display>(name: &str, saved: Option<T>, ours: Option<T>) -> Result<()> {
    if saved != ours {
        let [saved, ours] = [saved, ours].map(|size| size.map_or("null".into(), |n| n.to_string()));
        bail!(
            Value,
            "the state was saved with {name}={saved}, not {ours}: load it with reshard=True"
        );
    }
    Ok(())
}
