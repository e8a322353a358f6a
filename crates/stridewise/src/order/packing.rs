//! Rows into packs of one length.

use std::collections::BTreeSet;
use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{try_reserve, try_vec};

use super::{CHECKPOINT_ROWS, Units};

/// Best fit, decreasing: the longest row goes first, into the fullest pack that has room for it,
/// and of several such into the oldest. Rows of one length keep their order.
pub(super) fn best_fit(
    entries: &[usize],
    length: impl Fn(usize) -> usize,
    pack_to: usize,
) -> Result<Units> {
    let mut rows: Vec<(usize, usize)> = try_vec(entries.len())?;
    rows.extend(entries.iter().map(|&entry| (length(entry), entry)));
    rows.sort_by_key(|&(length, _)| std::cmp::Reverse(length));

    let mut packs_by_room = BTreeSet::new();
    let mut pack_of_row = try_vec(rows.len())?;
    let mut row_counts: Vec<usize> = Vec::new();
    for (number, &(length, _)) in rows.iter().enumerate() {
        if number.is_multiple_of(CHECKPOINT_ROWS) {
            checkpoint()?;
        }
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
    let (mut spans, mut start) = (try_vec(row_counts.len())?, 0);
    for count in row_counts {
        spans.push(start..start);
        start += count;
    }
    let (mut entries, mut stretches) = (try_vec(rows.len())?, try_vec(rows.len())?);
    entries.resize(rows.len(), 0);
    stretches.resize(rows.len(), 0..0);
    for ((length, entry), pack) in rows.into_iter().zip(pack_of_row) {
        let span: &mut Range<usize> = &mut spans[pack];
        (entries[span.end], stretches[span.end]) = (entry, 0..length);
        span.end += 1;
    }
    Ok(Units { entries, stretches, spans })
}

/// Joins stretches of rows end to end, and cuts them every `pack_to` elements. An empty row goes
/// with what came before it, so that no pack begins without need.
pub(super) fn wrapped(
    rows: impl Iterator<Item = (usize, Range<usize>)>,
    pack_to: usize,
) -> Result<Units> {
    let (mut units, mut room) = (Units::default(), pack_to);
    for (entry, mut left) in rows {
        loop {
            if units.entries.len().is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            if room == 0 && !left.is_empty() {
                units.close_span()?;
                room = pack_to;
            }
            let taken = left.len().min(room);
            try_reserve(&mut units.entries, 1)?;
            try_reserve(&mut units.stretches, 1)?;
            units.entries.push(entry);
            units.stretches.push(left.start..left.start + taken);
            left.start += taken;
            room -= taken;
            if left.is_empty() {
                break;
            }
        }
    }
    units.close_span()?;
    Ok(units)
}
