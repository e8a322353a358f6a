//! Rows that are made before their batch, as they must be if their lengths decide the batch.
//!
//! An expression is known here by its *node*: its last step's number in the collator's program.

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use twox_hash::XxHash3_128;

use super::{Bound, Collator, Field, Picks};
use crate::expr::{Expr, Program, Value};

/// For some nodes, the value in each row of a batch, which the batch then does not make again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Known(pub Vec<(usize, Vec<Value>)>);

impl Known {
    pub(super) fn of(&self, node: usize) -> Option<&[Value]> {
        self.0.iter().find(|(known, _)| *known == node).map(|(_, values)| &values[..])
    }
}

impl Collator {
    /// The same fields, and a node for each of `probes`: expressions that are no part of a batch, but
    /// share their steps with the fields. Each comes with what errors call it. The result counts
    /// the time of each field, from zero.
    pub(crate) fn with_probes<const N: usize>(
        &self,
        probes: [(Option<&Expr>, &str); N],
    ) -> Result<(Self, [Option<usize>; N])> {
        let mut program = Program::timed();
        let plans = Self::plans(&self.fields, &mut program)?.into();
        let nodes = probes.map(|(probe, user)| probe.map(|probe| program.add(probe, user)));
        Ok((Self { plans, program: program.into(), ..self.clone() }, nodes))
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    /// The nodes that a batch is made from.
    pub(crate) fn batch_nodes(&self) -> Vec<usize> {
        let nodes = self.plans.iter().flat_map(|plan| [plan.node, plan.documents, plan.depths]);
        let mut nodes: Vec<_> = nodes.flatten().collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}

impl Bound {
    /// The node of a field whose lengths are not known until its rows have been made.
    pub fn computed_node(&self, field: usize) -> Option<usize> {
        self.collator.plans[field].node.filter(|&node| !self.evaluator.outline(node).is_measurable)
    }

    /// The first extent of `node` in the listed rows or in all, if stored shapes tell it.
    pub fn stored_lengths(&self, node: usize, rows: &[usize]) -> Result<Option<Vec<f64>>> {
        let outline = self.evaluator.outline(node);
        if !outline.is_measurable || outline.rank.is_none_or(|rank| rank == 0) {
            return Ok(None);
        }
        let length =
            |shape: Option<&[usize]>| Ok(*shape.and_then(<[_]>::first).unwrap_or(&0) as f64);
        self.evaluator.map_shapes(node, rows, length).map(Some)
    }

    /// For each of `nodes`, its value in each of `rows`. `draws` has a hash for each row, if any
    /// step is random.
    pub fn values(
        &self,
        nodes: &[usize],
        rows: &[usize],
        draws: &[u64],
    ) -> Result<Vec<Vec<Value>>> {
        self.evaluator.run(nodes, rows, draws)
    }

    /// What is known of `picks`, and also the packed fields' rows, if the batch has a fragment of a
    /// row that spans many packs. Only the fragment is worked out: making the whole row for each of
    /// its batches would take a time that grows with the square of its length.
    pub(super) fn make_long_rows(&self, picks: &Picks) -> Result<Option<Known>> {
        let Some(packs) = &picks.packs else { return Ok(None) };
        let is_far_in = |fragment: &Range<usize>| fragment.start >= packs.pack_to;
        if self.collator.program.is_empty() || !packs.fragments.iter().any(is_far_in) {
            return Ok(None);
        }
        let is_long =
            |fragment: &Range<usize>| is_far_in(fragment) || fragment.len() == packs.pack_to;
        let short = (0..picks.rows.len()).filter(|&pick| !is_long(&packs.fragments[pick]));
        let short_rows: Vec<_> = short.clone().map(|pick| picks.rows[pick] as usize).collect();
        let short_draws: Vec<_> = short.filter_map(|pick| picks.draws.get(pick).copied()).collect();
        let mut known = picks.known.clone();
        let fields = self.collator.fields.iter().map(|(_, field)| field).zip(&*self.collator.plans);
        for node in self.collator.batch_nodes() {
            let readers = fields.clone().filter(|(_, plan)| plan.node == Some(node));
            let readers: Vec<_> = readers.map(|(field, _)| field).collect();
            let reads_fragments = |field: &&Field| {
                field.packed && field.collate.length_axis == 0 && !field.pads_documents()
            };
            if readers.is_empty()
                || !readers.iter().all(reads_fragments)
                || fields.clone().any(|(_, plan)| plan.documents == Some(node))
                || known.of(node).is_some()
                || !self.evaluator.gains_by_fragments(node)
            {
                continue;
            }
            let mut values =
                self.evaluator.run(&[node], &short_rows, &short_draws)?.remove(0).into_iter();
            let make = |pick: usize| {
                let fragment = &packs.fragments[pick];
                if !is_long(fragment) {
                    return Ok(values.next().expect("each short row has been made"));
                }
                let read = |length| {
                    let starts = readers.iter().map(|field| field.collate.kept_range(length).start);
                    let least = starts.clone().min().unwrap_or(0);
                    least + fragment.start..starts.max().unwrap_or(0) + fragment.end
                };
                let draw = picks.draws.get(pick).copied().unwrap_or(0);
                self.evaluator.run_fragment(node, picks.rows[pick] as usize, draw, read)
            };
            known.0.push((node, (0..picks.rows.len()).map(make).collect::<Result<_>>()?));
        }
        Ok(Some(known))
    }
}

impl Field {
    /// The length of a row of this field after truncation, unless it is a scalar.
    pub(crate) fn length_of(&self, row: &Value) -> Result<Option<usize>> {
        if self.pads_documents() {
            bail!(
                Value,
                "a Loader can pad documents to multiple_of only in rows whose lengths are stored: \
                 make the rows with map, and not with a step"
            );
        }
        let extents = if row.is_null() { None } else { Some(row.extents()?) };
        let shape = extents.as_deref();
        if shape.is_some_and(<[_]>::is_empty) {
            return Ok(None);
        }
        Ok(Some(self.collate.kept_range(self.collate.length_of(shape)?).len()))
    }
}

impl Value {
    /// A scalar's value. Of any other row, its first extent, its characters or its bytes.
    pub(crate) fn amount(&self) -> Result<f64> {
        let amount = match self.length() {
            Some(length) => length as f64,
            None if self.is_null() => 0.0,
            None => {
                Convert::new().dtype(DType::Float64).run(&self.tensor()?)?.as_slice::<f64>()?[0]
            }
        };
        if amount.is_nan() {
            bail!(Value, "NaN has no place in an order");
        }
        Ok(amount)
    }

    /// A hash that equal rows share, whatever the width of their numbers.
    pub(crate) fn group_key(&self) -> Result<u64> {
        let hash = |kind, bytes: &[u8]| XxHash3_128::oneshot_with_seed(kind, bytes) as u64;
        Ok(match self {
            Self::Null => 0,
            Self::Text(text) => hash(1, text.as_bytes()),
            Self::Bytes(bytes) => hash(2, bytes.as_slice()),
            Self::List(_) | Self::Struct(_) => {
                let join = |key, part: &Self| Ok(hash(key, &part.group_key()?.to_le_bytes()));
                self.parts().try_fold::<_, _, Result<_>>(4, join)?
            }
            _ => {
                let tensor = self.tensor()?;
                let widest = match tensor.dtype() {
                    dtype if dtype.is_float() => DType::Float64,
                    dtype @ (DType::UInt64 | DType::Complex64 | DType::Complex128) => dtype,
                    _ => DType::Int64,
                };
                let wide = Convert::new().dtype(widest).run(&tensor)?;
                let extents = tensor.shape().iter().flat_map(|extent| extent.to_le_bytes());
                let shape = hash(3, &extents.collect::<Vec<_>>());
                hash(shape, wide.to_ref().as_bytes().unwrap_or_default())
            }
        })
    }
}
