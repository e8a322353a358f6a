//! Rows into packs of one length. Each sequence is padded to a `multiple`, which divides that length.

use std::collections::BTreeSet;
use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_reserve;

use super::{CHECKPOINT_ROWS, Units};

/// A row, and the elements of it that are packed.
type Fragment = (usize, Range<usize>);

/// Best fit, decreasing: the longest row goes first, into the fullest pack that has room for it,
/// and of several such into the oldest. Rows of one length keep their order. A row that is longer
/// than a pack is first cut into whole packs and a rest.
pub(super) fn best_fit(
    fragments: impl Iterator<Item = Fragment>,
    pack_to: usize,
    multiple: usize,
    units: &mut Units,
) -> Result<()> {
    let mut rows: Vec<Fragment> = Vec::new();
    for (entry, mut left) in fragments {
        try_reserve(&mut rows, left.len() / pack_to + 1)?;
        while left.len() > pack_to {
            rows.push((entry, left.start..left.start + pack_to));
            left.start += pack_to;
        }
        rows.push((entry, left));
    }
    rows.sort_by_key(|(_, elements)| std::cmp::Reverse(elements.len()));

    let mut packs_by_room = BTreeSet::new();
    let mut pack_of_row = Vec::new();
    try_reserve(&mut pack_of_row, rows.len())?;
    let mut row_counts: Vec<usize> = Vec::new();
    for (number, (_, elements)) in rows.iter().enumerate() {
        if number.is_multiple_of(CHECKPOINT_ROWS) {
            checkpoint()?;
        }
        let length = elements.len().next_multiple_of(multiple);
        let (room, pack) = match packs_by_room.range((length, 0)..).next().copied() {
            Some(found) => {
                packs_by_room.remove(&found);
                found
            }
            None => {
                try_reserve(&mut row_counts, 1)?;
                row_counts.push(0);
                (pack_to, row_counts.len() - 1)
            }
        };
        packs_by_room.insert((room - length, pack));
        row_counts[pack] += 1;
        pack_of_row.push(pack);
    }

    // Each span starts empty, and grows as its rows are put in their places.
    let Units { entries, fragments, spans, .. } = units;
    let first_pack = spans.len();
    let mut start = entries.len();
    try_reserve(spans, row_counts.len())?;
    for count in row_counts {
        spans.push(start..start);
        start += count;
    }
    try_reserve(entries, rows.len())?;
    try_reserve(fragments, rows.len())?;
    entries.resize(start, 0);
    fragments.resize(start, 0..0);
    for ((entry, elements), pack) in rows.into_iter().zip(pack_of_row) {
        let span = &mut spans[first_pack + pack];
        entries[span.end] = entry;
        fragments[span.end] = elements;
        span.end += 1;
    }
    Ok(())
}

/// Joins fragments of rows end to end, and cuts them every `pack_to` elements. An empty row goes
/// with what came before it, so that no pack begins without need.
pub(super) fn wrapped(
    fragments: impl Iterator<Item = Fragment>,
    pack_to: usize,
    multiple: usize,
    units: &mut Units,
) -> Result<()> {
    let mut room = pack_to;
    let mut pack_start = units.entries.len();
    for (entry, mut left) in fragments {
        loop {
            if (units.entries.len() + 1).is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            if room == 0 && !left.is_empty() {
                units.close_span(pack_start)?;
                pack_start = units.entries.len();
                room = pack_to;
            }
            let taken = left.len().min(room);
            try_reserve(&mut units.entries, 1)?;
            try_reserve(&mut units.fragments, 1)?;
            units.entries.push(entry);
            units.fragments.push(left.start..left.start + taken);
            left.start += taken;
            room -= taken.next_multiple_of(multiple);
            if left.is_empty() {
                break;
            }
        }
    }
    units.close_span(pack_start)
}
