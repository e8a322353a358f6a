//! The lists and nulls that a leaf's levels describe.

use std::ops::Range;

use stridewise_core::error::{Error, Result, error};
use stridewise_core::memory::{try_collect, try_reserve};

use super::header::PerLevel;
use super::nulls::{Nulls, check_definition};
use crate::format::tables::parquet::hybrid::Levels;
use crate::format::tables::parquet::nesting::Nesting;

/// The slots at one depth of lists.
#[derive(Clone, Debug, Default)]
pub(super) struct Tier {
    pub len: usize,
    /// Where each slot's items begin in the next tier. Empty in the last.
    pub starts: Vec<usize>,
    pub nulls: Nulls,
}

/// The structure of some entries of a leaf, which may begin and end in the middle of a row.
#[derive(Debug)]
pub(super) struct Outline {
    pub tiers: Vec<Tier>,
    /// The tier in which the first entry goes on with a list begun before it.
    continues: usize,
    /// The deepest tier that the last entry reached.
    reached: Option<usize>,
}

impl Outline {
    pub fn new(nesting: &Nesting) -> Self {
        Self { tiers: vec![Tier::default(); nesting.floors.len()], continues: 0, reached: None }
    }

    /// The outline of a row whose lists have all begun, so that any page can go on with it.
    pub fn inside_a_row(nesting: &Nesting) -> Self {
        let lists = usize::from(nesting.max_repetition());
        let mut tiers = vec![Tier { len: 1, starts: vec![0], nulls: Nulls::default() }; lists];
        tiers.push(Tier::default());
        Self { tiers, continues: 0, reached: Some(lists) }
    }

    /// The outline of a page of `count` entries.
    pub fn decode(nesting: &Nesting, levels: PerLevel<&[u8]>, mut count: usize) -> Result<Self> {
        let mut outline = Self::new(nesting);
        let mut repetitions = Levels::new(levels.repetition, nesting.max_repetition());
        let mut definitions = Levels::new(levels.definition, nesting.max_definition);
        while count > 0 {
            let (definition, times) = definitions.next(count)?;
            // Outside lists each entry is a slot, so scattered nulls need not go one run at a time.
            if times < count && nesting.max_repetition() == 0 {
                outline.tiers[0].len = count;
                outline.tiers[0].nulls =
                    Nulls::decode(levels.definition, nesting.max_definition, count)?;
                break;
            }
            count -= times;
            check_definition(definition, nesting.max_definition)?;
            let reached =
                nesting.floors.iter().rposition(|&floor| floor <= definition).unwrap_or(0);
            let first_slot = outline.tiers[reached].len;
            let first_tier = if reached == nesting.floors.len() - 1 {
                Some(outline.add_values(&mut repetitions, times)?)
            } else {
                outline.add_bare_lists(&mut repetitions, times, reached)?
            };
            if let Some(from) = first_tier {
                match outline.reached {
                    None => outline.continues = from,
                    Some(open) if from > open => return Err(list_never_began()),
                    Some(_) => {}
                }
                outline.reached = Some(reached);
            }
            let tier = &mut outline.tiers[reached];
            if definition < nesting.present_from(reached) && first_slot < tier.len {
                tier.nulls.add(first_slot..tier.len, definition)?;
            }
        }
        Ok(outline)
    }

    /// Adds `count` entries that reach the last tier, and returns the tier in which the first has
    /// its first new slot. Most only add a value to the current list, and are just counted.
    #[inline(always)]
    fn add_values(&mut self, repetitions: &mut Levels<'_>, count: usize) -> Result<usize> {
        let last = self.tiers.len() - 1;
        let first_value = self.tiers[last].len;
        self.tiers[last].len += count;
        let [outer @ .., innermost, _] = &mut self.tiers[..] else { return Ok(last) };
        let mut first_tier = last;
        repetitions.all_but(last as u8, count, |at, level| {
            let from = usize::from(level);
            if at == 0 {
                first_tier = from;
            }
            if from != outer.len() {
                let Some(lists) = outer.get_mut(from..) else { return Err(too_deep(level)) };
                begin_lists(lists, innermost.len)?;
            }
            innermost.begin_list(first_value + at)
        })?;
        Ok(first_tier)
    }

    /// Adds `count` entries that end at an empty or null list in the tier `reached`. Returns the
    /// tier of the first new slot, if there is one.
    #[inline(always)]
    fn add_bare_lists(
        &mut self,
        repetitions: &mut Levels<'_>,
        count: usize,
        reached: usize,
    ) -> Result<Option<usize>> {
        let (last, items) = (self.tiers.len() - 1, self.tiers[reached + 1].len);
        let mut first_tier = None;
        repetitions.all_but(last as u8, count, |_, level| {
            let from = usize::from(level);
            if from > last {
                return Err(too_deep(level));
            }
            // DuckDB fills out a null array with entries that go on with no list, and add nothing.
            if from > reached {
                return Ok(());
            }
            first_tier = first_tier.or(Some(from));
            begin_lists(&mut self.tiers[from..=reached], items)
        })?;
        Ok(first_tier)
    }

    /// Adds the entries of the next page.
    pub fn append(&mut self, page: &Self) -> Result<()> {
        if page.continues > self.reached.unwrap_or(0) {
            return Err(list_never_began());
        }
        self.reached = page.reached.or(self.reached);
        for (depth, more) in page.tiers.iter().enumerate() {
            let items = self.tiers.get(depth + 1).map_or(0, |next| next.len);
            let tier = &mut self.tiers[depth];
            try_reserve(&mut tier.starts, more.starts.len())?;
            tier.starts.extend(more.starts.iter().map(|start| items + start));
            tier.nulls.append(tier.len, &more.nulls)?;
            tier.len += more.len;
        }
        Ok(())
    }

    /// The tier of the values.
    pub fn values(&self) -> &Tier {
        &self.tiers[self.tiers.len() - 1]
    }

    /// Where a slot's items begin. The slot after the last begins at the end.
    #[inline]
    pub fn start(&self, tier: usize, slot: usize) -> usize {
        self.tiers[tier].starts.get(slot).copied().unwrap_or(self.tiers[tier + 1].len)
    }

    /// The slots of these rows in each tier.
    pub fn slots(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        let mut slots = vec![rows];
        for tier in 0..self.tiers.len() - 1 {
            slots.push(self.start(tier, slots[tier].start)..self.start(tier, slots[tier].end));
        }
        slots
    }

    /// The outline of the rows from `row` on.
    pub fn tail(&self, row: usize) -> Result<Self> {
        let slots = self.slots(row..self.tiers[0].len);
        let mut tiers = Vec::new();
        for (depth, (tier, own)) in self.tiers.iter().zip(&slots).enumerate() {
            let kept = tier.starts.get(own.start..).unwrap_or_default();
            let starts = try_collect(kept.iter().map(|start| start - slots[depth + 1].start))?;
            tiers.push(Tier { len: own.len(), starts, nulls: tier.nulls.tail(own.start)? });
        }
        Ok(Self { tiers, continues: 0, reached: self.reached })
    }
}

/// Begins a list in each of these neighbouring tiers, one inside the other. The items of the
/// innermost begin at `start`.
#[inline(always)]
fn begin_lists(tiers: &mut [Tier], mut start: usize) -> Result<()> {
    for tier in tiers.iter_mut().rev() {
        tier.begin_list(start)?;
        start = tier.len - 1;
    }
    Ok(())
}

#[cold]
fn too_deep(level: u8) -> Error {
    error!(Format, "damaged page: repetition level {level} is over the schema's")
}

#[cold]
fn list_never_began() -> Error {
    error!(Format, "damaged page: it goes on with a list that never began")
}

impl Tier {
    /// Adds a slot whose items begin at `start`.
    #[inline(always)]
    fn begin_list(&mut self, start: usize) -> Result<()> {
        if self.starts.len() == self.starts.capacity() {
            try_reserve(&mut self.starts, 1)?;
        }
        self.starts.push(start);
        self.len += 1;
        Ok(())
    }
}
