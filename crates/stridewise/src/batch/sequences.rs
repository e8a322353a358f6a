//! The sequences that the rows of a packed field are cut into, by packs and by documents.

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};

use super::rows::BatchRows;
use super::{Collate, Packs};
use crate::expr::Value;

/// The real sequences of a batch, in order.
pub(super) struct Sequences {
    /// The batch's row that each is a part of, unless each row is one sequence.
    pub rows: Option<Vec<i64>>,
    /// Where each lies in its truncated row.
    pub fragments: Vec<Range<usize>>,
    pub packs: Option<PackEnds>,
}

/// Which sequences share a pack.
pub(super) struct PackEnds {
    pub pack_to: usize,
    /// The sequence after each pack's last.
    pub ends: Vec<usize>,
}

impl Sequences {
    /// Each fragment of `packs` as one sequence.
    pub fn of_packs(packs: &Packs) -> Self {
        let ends = PackEnds { pack_to: packs.pack_to, ends: packs.ends.clone() };
        Self { rows: None, fragments: packs.fragments.clone(), packs: Some(ends) }
    }

    /// The parts of each row's `documents` that truncation and `packs` keep.
    pub fn of_documents(
        collate: &Collate,
        rows: &BatchRows<'_>,
        documents: &[Value],
        packs: Option<&Packs>,
    ) -> Result<Self> {
        if documents.len() != rows.len() {
            bail!(
                Value,
                "documents has {} rows, but the field has {}",
                documents.len(),
                rows.len()
            );
        }
        let lengths = rows.map_shapes(|shape| collate.length_of(shape))?;
        let mut owners = Vec::new();
        let mut fragments = Vec::new();
        let mut row_ends = vec![0];
        for (row, (&length, documents)) in lengths.iter().zip(documents).enumerate() {
            let ranges = kept_documents(collate, documents, length);
            let ranges = ranges.map_err(|error| error.at_row(rows.number(row)))?;
            // Packs were planned with each document padded, so their fragments count that padding.
            let total = padded_sum(collate, &ranges);
            let wanted = packs.map_or(0..total, |packs| packs.fragments[row].clone());
            let mut start = 0;
            for range in ranges {
                let from = wanted.start.max(start);
                let to = wanted.end.min(start + range.len());
                // An empty document belongs to the fragment that it starts, or that ends its row.
                if from < to || (range.is_empty() && from == to && (to < wanted.end || to == total))
                {
                    fragments.push(range.start + (from - start)..range.start + (to - start));
                }
                start += padded_sum(collate, &[range]);
            }
            if fragments.len() == owners.len() {
                fragments.push(0..0);
            }
            owners.resize(fragments.len(), row as i64);
            row_ends.push(fragments.len());
        }
        let packs = packs.map(|packs| PackEnds {
            pack_to: packs.pack_to,
            ends: packs.ends.iter().map(|&end| row_ends[end]).collect(),
        });
        Ok(Self { rows: Some(owners), fragments, packs })
    }
}

/// The room that a row of `length` takes in a pack, if each of its `documents` is padded.
pub(super) fn padded_documents(
    collate: &Collate,
    documents: &Value,
    length: usize,
) -> Result<usize> {
    Ok(padded_sum(collate, &kept_documents(collate, documents, length)?))
}

fn padded_sum(collate: &Collate, ranges: &[Range<usize>]) -> usize {
    let multiple = collate.multiple().max(1);
    ranges.iter().fold(0, |sum, range| sum.saturating_add(range.len().next_multiple_of(multiple)))
}

/// Where each document lies in what truncation keeps of a row of `length`.
fn kept_documents(
    collate: &Collate,
    documents: &Value,
    length: usize,
) -> Result<Vec<Range<usize>>> {
    let kept = collate.kept_range(length);
    let clip = |range: Range<usize>| {
        let start = range.start.max(kept.start);
        let end = range.end.min(kept.end);
        let is_kept_empty = range.is_empty() && start == end && (end < kept.end || end == length);
        (start < end || is_kept_empty).then(|| start - kept.start..end - kept.start)
    };
    let ranges = document_ranges(documents, length).map_err(|error| error.within("documents"))?;
    Ok(ranges.into_iter().filter_map(clip).collect())
}

/// Where each document lies in a row of `length`. A row without a list of them is one document.
fn document_ranges(documents: &Value, length: usize) -> Result<Vec<Range<usize>>> {
    if documents.is_null() {
        return Ok(Vec::from_iter(Some(0..length)));
    }
    let stored = documents.tensor()?;
    let (dtype, shape) = (stored.dtype(), stored.shape());
    if shape.len() > 1 || !(dtype.is_integer() || shape == [0]) {
        bail!(Type, "expected a list of whole numbers, not {dtype} of shape {shape:?}");
    }
    let lengths = Convert::new().dtype(DType::Int64).run(&stored)?;
    let lengths = lengths.as_slice::<i64>()?;
    if let Some(negative) = lengths.iter().find(|&&length| length < 0) {
        bail!(Value, "a length cannot be {negative}");
    }
    let total: i128 = lengths.iter().map(|&length| i128::from(length)).sum();
    if total != length as i128 {
        bail!(Value, "the lengths add up to {total}, but the row has {length} items");
    }
    let mut end = 0;
    let range = |&length: &i64| {
        let start = end;
        end += length as usize;
        start..end
    };
    Ok(lengths.iter().map(range).collect())
}
