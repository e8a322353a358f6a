//! An epoch whose ranks or batches have changed on the way.
//!
//! A state does not list the rows that are left. It lists where each earlier set of ranks stopped,
//! and the rows are worked out from that again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail};

use super::feed::{Feed, Leg, Stop};
use crate::order::Sizes;

/// More ranks than this are the mark of a damaged state.
pub(super) const MAX_RANKS: usize = 1 << 20;

/// A leg that has ended. It is part of saved states.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stage {
    #[serde(flatten)]
    pub sizes: Sizes,
    /// One for each rank, or one for all.
    pub stops: Vec<Stop>,
}

impl Stage {
    /// The steps that it took: those of the rank that came furthest.
    pub fn steps(&self) -> usize {
        self.stops.iter().filter_map(|stop| stop.given).max().unwrap_or(0)
    }
}

pub(super) struct Course {
    pub stages: Vec<Stage>,
    /// The steps that those stages took.
    pub steps_before: usize,
    pub leg: Arc<dyn Leg>,
}

impl Course {
    /// Goes through `stages` of `epoch`, to the leg of ranks of these `sizes`.
    pub fn new(feed: Arc<dyn Feed>, epoch: u64, stages: &[Stage], sizes: Sizes) -> Result<Self> {
        let sizes_of = |number: usize| stages.get(number).map_or(sizes, |stage| stage.sizes);
        let leg = feed.leg(epoch, sizes_of(0))?;
        let mut course = Self { stages: Vec::new(), steps_before: 0, leg };
        for (number, stage) in stages.iter().enumerate() {
            course.end_leg(stage, sizes_of(number + 1))?;
        }
        Ok(course)
    }

    /// Ends the leg as `stage` says, and goes on with ranks of these `sizes`.
    pub fn end_leg(&mut self, stage: &Stage, sizes: Sizes) -> Result<()> {
        let ranks = stage.sizes.world_size;
        let mut stops = match stage.stops.as_slice() {
            [stop] if ranks <= MAX_RANKS => vec![stop.clone(); ranks],
            stops if stops.len() == ranks => stops.to_vec(),
            stops => bail!(Value, "the state has {} stops for world_size={ranks}", stops.len()),
        };
        self.leg = self.leg.rest(&mut stops, sizes)?;
        self.steps_before += stage.steps();
        if stops.iter().all(|stop| *stop == stops[0]) {
            stops.truncate(1);
        }
        self.stages.push(Stage { sizes: stage.sizes, stops });
        Ok(())
    }
}
