//! A lane's part in the even end of an epoch, which [`Ending`] explains.

use stridewise_core::error::Result;

use super::{Context, Lane};
use crate::order::{Ending, Tail, Units};

impl Lane {
    /// Cuts the last of an epoch's `units` into as many batches as the ranks need.
    pub(super) fn end_epoch(&mut self, units: &mut Units) -> Result<()> {
        let Context { plan, turns, .. } = &*self.context;
        let options = &plan.options;
        let is_table = plan.is_formed_whole() && plan.batch_rows.is_none();
        if self.first_recut.is_some() || (self.ending.is_none() && !is_table) {
            return Ok(());
        }
        // Counted units are batches, and those that were given before a resume were cut like the rest.
        let (first_unit, first) = match is_table {
            true => (self.given, self.batches),
            false => (0, self.batches.saturating_sub(self.given)),
        };
        let mut batches = units.batches(first_unit, options.units_per_batch());
        batches.pop_if(|last| options.drop_last && last.len() < options.units_per_batch());
        let count = first + batches.len();
        let length = |tail: Tail| {
            let free = batches.iter().skip(tail.fixed.saturating_sub(first));
            tail.length(free.map(|batch| units.entries_in(batch)))
        };
        if self.ending.is_none() {
            let can_spread = |ending: Ending| {
                ending.tail(plan, 0, count).is_none_or(|tail| length(tail).is_some())
            };
            self.ending = Some(Ending::new(options, count, *turns, can_spread)?);
        }
        if let Some(tail) = self.ending.and_then(|ending| ending.tail(plan, self.number, count))
            && let Some(length) = length(tail)
        {
            tail.cut(units, &batches[batches.len() - length..], options);
            self.first_recut = Some(count - length);
        }
        Ok(())
    }
}
