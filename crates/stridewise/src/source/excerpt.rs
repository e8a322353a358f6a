//! The stored rows that a lazy table has left, after slices and filters of whole partitions.

use std::ops::Range;
use std::sync::Arc;

use stridewise_table::column::parts::running_ends;
use stridewise_table::format::tables::Part;

use super::LazyTable;
use crate::order::portion;

/// Ranges of the origin's parts, which pass for parts themselves. Each begins where a piece does,
/// or else lies within one piece. So its pieces begin at the multiples of `piece_rows`, as those of
/// any part do.
pub(super) struct Excerpt {
    parts: Vec<Part>,
    /// For each part, the origin's part, and its first row there.
    starts: Vec<(usize, usize)>,
    ends: Arc<[usize]>,
}

impl LazyTable {
    /// The parts in the table's order, empty ones too.
    pub(crate) fn parts(&self) -> &[Part] {
        self.excerpt.as_ref().map_or(self.origin.parts(), |excerpt| &excerpt.parts)
    }

    /// The stored row at which each part ends.
    pub(crate) fn ends(&self) -> &[usize] {
        self.excerpt.as_ref().map_or(&self.origin_ends, |excerpt| &excerpt.ends)
    }

    /// The stored row at which a part begins.
    pub(crate) fn start_of(&self, part: usize) -> usize {
        self.ends()[part] - self.parts()[part].rows
    }

    /// The origin's part that has a `row` of `part`, and the row's number in that.
    pub(super) fn in_origin(&self, part: usize, row: usize) -> (usize, usize) {
        let (own, first) = self.excerpt.as_ref().map_or((part, 0), |excerpt| excerpt.starts[part]);
        (own, first + row)
    }

    /// The number among all the origin's rows of a `row` of `part`.
    pub(super) fn origin_row(&self, part: usize, row: usize) -> usize {
        let (part, row) = self.in_origin(part, row);
        self.origin_ends[part] - self.origin.parts()[part].rows + row
    }

    /// The place of a part's file among all those that were opened.
    pub(crate) fn file_of(&self, part: usize) -> usize {
        self.origin.file_number(self.in_origin(part, 0).0)
    }

    pub(crate) fn keeping_parts(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        self.keeping(|part| if is_kept(part) { 0..usize::MAX } else { 0..0 })
    }

    /// The table of only the rows that are `kept` of each part.
    pub(super) fn keeping(&self, kept: impl Fn(usize) -> Range<usize>) -> Self {
        let mut parts = Vec::new();
        let mut starts = Vec::new();
        for (number, part) in self.parts().iter().enumerate() {
            let (own, first) = self.in_origin(number, 0);
            let rows = kept(number);
            let start = first + rows.start.min(part.rows);
            let end = first + rows.end.min(part.rows);
            let border = start.next_multiple_of(part.piece_rows).min(end);
            for rows in [start..border, border.max(start)..end] {
                if !rows.is_empty() {
                    let bytes = portion(part.bytes as usize, rows.len(), part.rows) as u64;
                    parts.push(Part { rows: rows.len(), bytes, ..*part });
                    starts.push((own, rows.start));
                }
            }
        }
        let ends = running_ends(parts.iter().map(|part| part.rows));
        Self { excerpt: Some(Excerpt { parts, starts, ends }.into()), ..self.clone() }
    }
}
