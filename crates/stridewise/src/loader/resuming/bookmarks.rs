//! Finds the bookmarks that a resumed rank needs among the saved states.

use stridewise_core::error::{Result, bail};
use stridewise_core::warnings::warn;

use super::ranks::Ranks;
use crate::loader::history::Bookmarks;
use crate::loader::state::Saved;

impl Ranks<'_> {
    /// The latest bookmark that the states have of each of `lanes`, which ascend. It is an error if a
    /// lane has none, and its place could be found only by reading other ranks' rows.
    pub(super) fn bookmarks(&self, lanes: &[usize]) -> Result<Bookmarks> {
        let plan = &self.history.plan;
        let turns = self.stop.turns;
        let stride = turns.lane_stride(plan.lanes());
        // The first slot that was not given, and whether a state is at hand, for each stride's lanes.
        let mut firsts = vec![usize::MAX; stride];
        let mut is_saved = vec![false; stride];
        for rank in 0..turns.world_size {
            let group = turns.slot(rank, 0) % stride;
            let next = self.stop.of_rank(rank).map_or(usize::MAX, |turn| turns.slot(rank, turn));
            firsts[group] = firsts[group].min(next);
            let state = &self.states[rank % self.states.len()];
            is_saved[group] |= state.rank == Some(rank) || self.stop.of_rank(rank).is_none();
        }
        let mut found = Bookmarks::new();
        let is_of_stage = |state: &&Saved| {
            state.stage.number == plan.stage.number
                && (plan.goes_on() || state.epoch == self.stop.epoch)
        };
        for bookmark in self.states.iter().filter(is_of_stage).flat_map(|state| &state.bookmarks) {
            let place = (bookmark.epoch, bookmark.batches);
            let due =
                (self.stop.epoch, plan.slots_of(bookmark.lane, firsts[bookmark.lane % stride]));
            let is_later =
                found.get(&bookmark.lane).is_none_or(|other| (other.epoch, other.batches) < place);
            if lanes.binary_search(&bookmark.lane).is_ok() && place <= due && is_later {
                found.insert(bookmark.lane, bookmark.clone());
            }
        }
        let is_lost = |&&lane: &&usize| {
            !is_saved[lane % stride] && plan.slots_of(lane, firsts[lane % stride]) > 0
        };
        if plan.is_lazy() && !plan.can_jump() && lanes.iter().any(|lane| is_lost(&lane)) {
            self.refuse_or_warn_of_replay(lanes.len())?;
        }
        // Ranks that have finished a sweep no longer say where its lanes were, but they have no row left.
        let is_finished = |&&lane: &&usize| !plan.goes_on() && firsts[lane % stride] == usize::MAX;
        let finished = lanes.iter().filter(is_finished);
        found.extend(finished.map(|&lane| (lane, plan.end(lane, self.stop.epoch))));
        // A later stage begins where its history says, which is worked out now, and kept in states.
        let lacking: Vec<_> =
            lanes.iter().copied().filter(|lane| !found.contains_key(lane)).collect();
        if !self.history.is_fresh() {
            found.extend(self.history.starts(self.pipeline, self.stop.epoch, &lacking)?);
        }
        Ok(found)
    }

    /// A rank may read its own lanes' rows again to find its place, but not those of all ranks.
    fn refuse_or_warn_of_replay(&self, lanes: usize) -> Result<()> {
        let options = &self.pipeline.options;
        let turns = self.stop.turns;
        if turns.world_size != options.world_size
            || lanes > turns.lanes_of(0, self.history.plan.lanes()).len()
        {
            bail!(
                Value,
                "each rank's place depends on the data, so other ranks or batches need the list of all \
                 {} ranks' states, not one",
                turns.world_size
            );
        }
        warn(format!(
            "this state is not rank {}'s own, so resuming replays the {} batches so far, reading their \
             files again: save each rank's state, and load its own or the list of all",
            options.rank,
            self.first().turn
        ));
        Ok(())
    }
}
