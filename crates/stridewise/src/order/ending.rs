//! How an epoch ends, when its batches do not divide evenly among the ranks.
//!
//! To spread the last rows, the slots are rounded up to whole steps, and each lane that gets more
//! slots than it has batches cuts its last batches into more. So no lane needs another's rows.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail};

use super::{LoaderOptions, Plan, Uneven, Units, portion};

/// Ranks that take the slots in turn, from rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turns {
    pub world_size: usize,
    /// The slots that were given before they began.
    pub origin: usize,
}

impl Turns {
    /// The slot of `rank` in its turn number `turn`.
    pub fn slot(self, rank: usize, turn: usize) -> usize {
        turn.saturating_mul(self.world_size).saturating_add(self.origin + rank)
    }

    /// How many turns `rank` has among the first `slots`.
    pub fn count(self, rank: usize, slots: usize) -> usize {
        slots.saturating_sub(self.origin + rank).div_ceil(self.world_size)
    }

    /// The distance between the lanes that one rank takes from, of `lanes` in all.
    pub fn lane_stride(self, lanes: usize) -> usize {
        let mut divisor = lanes;
        let mut rest = self.world_size;
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        divisor
    }

    /// The lanes that `rank` takes from.
    pub fn lanes_of(self, rank: usize, lanes: usize) -> impl ExactSizeIterator<Item = usize> {
        let stride = self.lane_stride(lanes);
        (self.slot(rank, 0) % stride..lanes).step_by(stride)
    }
}

/// The end of an epoch whose count of batches is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// The slots that the lanes fill. Any further one repeats a batch.
    pub filled: usize,
    /// The slots that the ranks give.
    pub given: usize,
    /// The slots that the lanes would fill if the ranks did not matter.
    pub natural: usize,
    turns: Turns,
}

/// How a lane cuts its last batches into more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail {
    /// How many more.
    extra: usize,
    /// The lane's slots in one step of all ranks. The cut begins with a step.
    step: usize,
    /// The lane's batches that must stay as they are, since they have been given.
    pub fixed: usize,
}

impl Ending {
    /// The end of `natural` batches. `can_spread` says whether the lanes have the rows for an ending.
    pub fn new(
        options: &LoaderOptions,
        natural: usize,
        turns: Turns,
        can_spread: impl FnOnce(Self) -> bool,
    ) -> Result<Self> {
        let odd = natural.saturating_sub(turns.origin) % turns.world_size;
        let more = natural + (turns.world_size - odd);
        let ending = |filled, given| Self { filled, given, natural, turns };
        Ok(match options.uneven {
            _ if odd == 0 => ending(natural, natural),
            Uneven::Allow => ending(natural, natural),
            Uneven::Drop => ending(natural, natural - odd),
            Uneven::Repeat => ending(natural, more),
            Uneven::Spread if options.drop_last => ending(natural, natural - odd),
            Uneven::Spread if can_spread(ending(more, more)) => ending(more, more),
            Uneven::Spread if options.shuffle => ending(natural, more),
            Uneven::Spread => bail!(
                Value,
                "the rows cannot be spread over {} ranks in equal counts of batches, and to repeat \
                 some would count them twice: give uneven=\"allow\" if the ranks do not wait for \
                 each other, or else uneven=\"repeat\", or a larger batch_size",
                turns.world_size
            ),
        })
    }

    /// The end of `epoch`, if the plan counts its batches.
    pub fn counted(plan: &Plan, epoch: u64, turns: Turns) -> Result<Option<Self>> {
        let Some(natural) = plan.batches(epoch) else { return Ok(None) };
        let can_spread = |ending: Self| {
            (0..plan.lanes()).all(|lane| ending.uncut_batches(plan, epoch, lane).is_some())
        };
        Self::new(&plan.options, natural, turns, can_spread).map(Some)
    }

    /// How many batches of a counted `lane` stay as they are, unless it has too few rows for its slots.
    /// A bucketed lane's short batch may come sooner than is assumed here, and more may then stay.
    fn uncut_batches(self, plan: &Plan, epoch: u64, lane: usize) -> Option<usize> {
        let size = plan.batch_rows?;
        let rows = plan.quota(lane, epoch)?;
        let batches = rows.div_ceil(size);
        let Some(tail) = self.tail(plan, lane, batches) else { return Some(batches) };
        let first = tail.fixed.max(plan.last_pool_start(size, rows, Some(tail)) / size);
        let length = tail.length((first..batches).map(|batch| size.min(rows - batch * size)))?;
        Some(batches - length)
    }

    /// The first slot of a counted `epoch` whose batch other ranks might not have had.
    pub fn first_recut(self, plan: &Plan, epoch: u64) -> Option<usize> {
        let has_more_slots =
            |&lane: &usize| plan.slots_of(lane, self.filled) > plan.slots_of(lane, self.natural);
        let slot = |lane| Some(lane + self.uncut_batches(plan, epoch, lane)? * plan.lanes());
        (0..plan.lanes()).filter(has_more_slots).filter_map(slot).min()
    }

    /// What `lane`, whose rows make so many `batches`, must do to fill its slots.
    pub fn tail(self, plan: &Plan, lane: usize, batches: usize) -> Option<Tail> {
        let slots = plan.slots_of(lane, self.filled);
        let extra = slots.checked_sub(batches).filter(|&extra| extra > 0)?;
        // A cut that the lane would make for any ranks was the same for those that came before.
        if slots == plan.slots_of(lane, self.natural) {
            return Some(Tail { extra, step: 1, fixed: 0 });
        }
        let step = self.turns.world_size.div_ceil(plan.lanes());
        Some(Tail { extra, step, fixed: plan.slots_of(lane, self.turns.origin) })
    }
}

impl Tail {
    /// The most batches that it cuts anew, if all but one have two rows or more.
    pub(super) fn most_batches(self) -> usize {
        2 * (self.extra + self.step)
    }

    /// How many of the last batches, which have these `sizes` in rows, must be cut anew: those of as
    /// few steps as can be. None if all have too few rows.
    pub fn length(
        self,
        sizes: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator,
    ) -> Option<usize> {
        let batches = sizes.len();
        let mut rows = 0;
        for (length, size) in (1..).zip(sizes.rev()) {
            rows += size;
            let count: usize = length + self.extra;
            if rows >= count && (count.is_multiple_of(self.step) || length == batches) {
                return Some(length);
            }
        }
        None
    }

    /// Cuts `batches`, the last of `units`, into more.
    pub fn cut(self, units: &mut Units, batches: &[Range<usize>], options: &LoaderOptions) {
        let count = batches.len() + self.extra;
        let first = batches[0].start;
        let spans = units.spans.len();
        units.borders.retain(|&border| border <= first);
        units.borders.push(first);
        if options.pack_to.is_some() && spans - first >= count {
            let all = std::iter::once(first..spans).collect();
            let groups = if options.group_by.is_some() { batches.to_vec() } else { all };
            units.borders.extend(split(&groups, count).iter().map(|batch| batch.end));
            return;
        }
        let mut groups = units.spans.split_off(first);
        // Rows that a budget, a bucket or a group has put together do not join others.
        if options.rows_per_batch().is_some() && options.bucket_by.is_none() {
            groups = std::iter::once(groups[0].start..groups[groups.len() - 1].end).collect();
        }
        units.spans.extend(split(&groups, count));
        units.borders.extend(first + 1..=first + count);
    }
}

/// Cuts `ranges`, which have at least `count` items between them, into `count` of like length.
fn split(ranges: &[Range<usize>], count: usize) -> Vec<Range<usize>> {
    let mut pieces = vec![1; ranges.len()];
    for _ in ranges.len()..count {
        let longest = |&range: &usize| ranges[range].len().div_ceil(pieces[range]);
        if let Some(range) = (0..ranges.len()).max_by_key(longest) {
            pieces[range] += 1;
        }
    }
    let cut = |(range, pieces): (&Range<usize>, usize)| {
        let Range { start, end } = *range;
        let border = move |piece| end - portion(end - start, pieces - piece, pieces);
        (0..pieces).map(move |piece| border(piece)..border(piece + 1))
    };
    ranges.iter().zip(pieces).flat_map(cut).collect()
}
