//! States of versions 1 and 2, which releases 0.1 and 0.2 wrote.
//!
//! Such a state counts batches in an order that the engine no longer makes. This module holds as much
//! of that order as it takes to say which rows are unseen, and hands those to the engine as a reshard
//! does. The engine's states then keep the old [`Epoch`] as their root, and [`starts`] works the rows
//! out from it again.
//!
//! Stored states rely on every number here, so none may change, or come from the engine's defaults.
//!
//! | Question | Module |
//! |---|---|
//! | Is the state sound, and of this Loader's rows? | `checking` |
//! | What did all ranks have in common? | `epoch` |
//! | Which rows went together? | `forming` |
//! | What is left of a table? | `table` |
//! | Which rows of a stream were a rank's, and in what order? | `shares`, `pattern`, `windows` |
//! | Where was that rank? | `bookmark`, `replay` |
//! | What does each lane inherit? | `stream`, `runs` |

mod bookmark;
mod checking;
mod epoch;
mod forming;
mod pattern;
mod replay;
mod runs;
mod shares;
mod stream;
mod table;
mod windows;

use std::sync::Arc;

use serde_json::{Value, json};
use stridewise_core::error::{Error, Result, error};

use self::checking::OldState;
use self::epoch::Epoch;
use super::history::{Bookmarks, Root};
use super::pipeline::Pipeline;
use super::state::{Saved, read};
use crate::order::{Division, Plan, Stage};

/// The positions that `states` stand for: one state, or if `is_list`, one of each rank.
pub(super) fn migrate(
    pipeline: &Arc<Pipeline>,
    states: &[Value],
    is_list: bool,
    may_reshard: bool,
) -> Result<Vec<Saved>> {
    let mut states = checking::parse(pipeline, states, is_list)?;
    let options = &pipeline.options;
    let keeps_order = |state: &OldState| {
        let is_plain = state.epoch.steps.is_none() && state.epoch.stages.len() == 1;
        is_plain && pipeline.is_table && !(options.shuffle && options.is_wrapped())
    };
    if states.iter().all(keeps_order) {
        let same_place = |OldState { epoch, position, .. }: &OldState| {
            let saved = start_of(epoch, epoch.division(pipeline)?);
            Ok(Saved { position: *position, turn: *position, ..saved })
        };
        return states.iter().map(same_place).collect();
    }
    let mut epoch = checking::common_epoch(pipeline, &states);
    // Ranks that were in different epochs have no common place, but each can go on from its own.
    if epoch.is_err() && !may_reshard && states.len() == options.world_size {
        states = vec![states.swap_remove(options.rank)];
        epoch = checking::common_epoch(pipeline, &states);
    }
    let epoch = epoch?;
    // Under `steps` the engine finds a later pass by going through those before it.
    let would_replay = epoch.had_bookmarks(pipeline) && epoch.steps.is_some() && epoch.number > 0;
    if !epoch.has_begun() && !would_replay {
        Ok(vec![start_of(&epoch, epoch.with_sizes(0, pipeline.division(options.lanes)))])
    } else if pipeline.is_table {
        table::migrate(pipeline, &epoch)
    } else {
        stream::migrate(pipeline, &epoch, &states)
    }
}

/// Where `lanes` of `plan` begin, whose stage went on from the old epoch `root`.
pub(super) fn starts(
    pipeline: &Arc<Pipeline>,
    root: &Value,
    plan: &Plan,
    lanes: &[usize],
) -> Result<Bookmarks> {
    let epoch: Epoch = read(root, "root")?;
    epoch.check(pipeline)?;
    if pipeline.is_table {
        Ok(Bookmarks::from([(0, table::start(pipeline, &epoch)?)]))
    } else {
        stream::starts(pipeline, &epoch, plan, lanes)
    }
}

/// The start of `epoch` in the engine's own order.
fn start_of(epoch: &Epoch, division: Division) -> Saved {
    Saved {
        division,
        stage: Stage::default(),
        root: Root::Start,
        ended: Vec::new(),
        world_size: epoch.last().world_size,
        steps: epoch.steps,
        epoch: epoch.number,
        position: 0,
        origin: 0,
        steps_before: 0,
        turn: epoch.earlier_steps(),
        rank: None,
        bookmarks: Vec::new(),
    }
}

/// The start of the stage that goes on from `epoch`, with so many `rows` if they are counted.
fn going_on_from(epoch: &Epoch, division: Division, rows: Option<usize>) -> Saved {
    let position = epoch.steps_before(epoch.stages.len());
    Saved {
        stage: Stage {
            number: 1,
            epoch: epoch.of_lanes(),
            rows: rows.filter(|_| epoch.ends()),
            shared_by: None,
        },
        root: Root::Migrated(json!(epoch)),
        position,
        steps_before: epoch.earlier_steps() + position,
        turn: 0,
        ..start_of(epoch, division)
    }
}

fn damaged(what: &str) -> Error {
    error!(Value, "the state is damaged: its {what} is impossible for these rows")
}
