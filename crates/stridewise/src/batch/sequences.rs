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
    pub stretches: Vec<Range<usize>>,
    pub packs: Option<PackEnds>,
}

/// Which sequences share a pack.
pub(super) struct PackEnds {
    pub pack_to: usize,
    /// The sequence after each pack's last.
    pub ends: Vec<usize>,
}

impl Sequences {
    /// Each stretch of `packs` as one sequence.
    pub fn of_packs(packs: &Packs) -> Self {
        let ends = PackEnds { pack_to: packs.pack_to, ends: packs.ends.clone() };
        Self { rows: None, stretches: packs.stretches.clone(), packs: Some(ends) }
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
        let (mut owners, mut stretches, mut row_ends) = (Vec::new(), Vec::new(), vec![0]);
        for (row, (&length, documents)) in lengths.iter().zip(documents).enumerate() {
            let window = collate.window(length);
            let wanted = packs.map_or(0..window.len(), |packs| packs.stretches[row].clone());
            let (from, to) = (window.start + wanted.start, window.start + wanted.end);
            let spans = document_spans(documents, length);
            for span in spans.map_err(|error| error.within("documents").at_row(rows.number(row)))? {
                let (start, end) = (span.start.max(from), span.end.min(to));
                // An empty document belongs to the stretch that it starts, or that ends its row.
                if start < end || (span.is_empty() && start == end && (end < to || to == length)) {
                    stretches.push(start - window.start..end - window.start);
                }
            }
            if stretches.len() == owners.len() {
                stretches.push(wanted);
            }
            owners.resize(stretches.len(), row as i64);
            row_ends.push(stretches.len());
        }
        let packs = packs.map(|packs| PackEnds {
            pack_to: packs.pack_to,
            ends: packs.ends.iter().map(|&end| row_ends[end]).collect(),
        });
        Ok(Self { rows: Some(owners), stretches, packs })
    }
}

/// Where each document lies in a row of `length`. A row without a list of them is one document.
fn document_spans(documents: &Value, length: usize) -> Result<Vec<Range<usize>>> {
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
    let span = |&length: &i64| {
        let start = end;
        end += length as usize;
        start..end
    };
    Ok(lengths.iter().map(span).collect())
}
