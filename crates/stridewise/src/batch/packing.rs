//! Where the sequences of a packed batch lie, and the outputs that tell a model so.

use std::iter::repeat_n;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Element};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::{SharedAllocator, try_vec};
use stridewise_core::tensor::Tensor;

use super::sequences::PackEnds;
use super::survey::Survey;

/// Where the rows of a packed batch begin.
#[derive(Clone, Debug)]
pub struct Packing {
    /// Where each sequence begins in the flattened batch, and where the last ends.
    pub(super) offsets: Vec<i32>,
    /// What each sequence is, if there are packs. Otherwise sequence `i` is row `i`.
    members: Option<Vec<Member>>,
    allocator: SharedAllocator,
}

#[derive(Clone, Copy, Debug)]
enum Member {
    /// With its number in its pack, from 1.
    Row {
        row: usize,
        segment: i32,
    },
    Padding,
}

impl Packing {
    /// The surveyed rows end to end, with padding after each of `packs` that they do not fill.
    pub(super) fn new(survey: &Survey<'_>, packs: Option<&PackEnds>) -> Result<Self> {
        let count = survey.rows.len();
        let mut packing = Self {
            offsets: try_vec(count + 1 + packs.map_or(0, |packs| packs.ends.len()))?,
            members: None,
            allocator: survey.options.convert.batch_allocator(),
        };
        packing.offsets.push(0);
        let length = |row| survey.kept(row)[survey.length_axis];
        let Some(PackEnds { pack_to, ends }) = packs else {
            for row in 0..count {
                packing.add(length(row)).map_err(|error| error.at_row(survey.rows.number(row)))?;
            }
            return Ok(packing);
        };
        let (mut members, mut start) = (Vec::with_capacity(count + ends.len()), 0);
        for &end in ends {
            let mut room = *pack_to;
            for (row, segment) in (start..end).zip(1..) {
                let Some(left) = room.checked_sub(length(row)) else {
                    bail!(Value, "the rows of a pack take more than pack_to={pack_to}");
                };
                packing.add(length(row))?;
                members.push(Member::Row { row, segment });
                room = left;
            }
            if room > 0 {
                packing.add(room)?;
                members.push(Member::Padding);
            }
            start = end;
        }
        Ok(Self { members: Some(members), ..packing })
    }

    #[inline]
    fn add(&mut self, length: usize) -> Result<()> {
        let total = self.total() as i32;
        let end = i32::try_from(length).ok().and_then(|length| total.checked_add(length));
        let overflow =
            || error!(Overflow, "{length} more items after {total} overflow int32 offsets");
        self.offsets.push(end.ok_or_else(overflow)?);
        Ok(())
    }

    /// The length of the flattened batch.
    #[inline]
    pub(super) fn total(&self) -> usize {
        self.offsets.last().map_or(0, |&total| total as usize)
    }

    pub(super) fn has_packs(&self) -> bool {
        self.members.is_some()
    }

    pub(super) fn has_padding(&self) -> bool {
        self.members.iter().flatten().any(|member| matches!(member, Member::Padding))
    }

    /// The number of sequences, padding included.
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The row that a sequence is, unless it is padding.
    #[inline]
    pub(super) fn row(&self, sequence: usize) -> Option<usize> {
        match self.member(sequence) {
            Member::Row { row, .. } => Some(row),
            Member::Padding => None,
        }
    }

    #[inline]
    fn member(&self, sequence: usize) -> Member {
        let own = Member::Row { row: sequence, segment: (sequence + 1) as i32 };
        self.members.as_ref().map_or(own, |members| members[sequence])
    }

    #[inline]
    pub(super) fn length(&self, sequence: usize) -> usize {
        (self.offsets[sequence + 1] - self.offsets[sequence]) as usize
    }

    /// Where each row begins, and where the last ends: int32 `[batch + 1]`.
    pub fn offsets(&self) -> Result<Tensor> {
        Tensor::from_values(self.offsets.iter().copied(), &[self.offsets.len()], &self.allocator)
    }

    /// Each item's position within its row: int64, as long as the joined axis.
    pub fn positions(&self) -> Result<Tensor> {
        let positions = (0..self.len()).flat_map(|sequence| 0..self.length(sequence) as i64);
        Tensor::from_values(positions, &[self.total()], &self.allocator)
    }

    /// The length of the longest row.
    pub fn max_length(&self) -> usize {
        (0..self.len()).map(|sequence| self.length(sequence)).max().unwrap_or(0)
    }

    /// The length of each real sequence: int64.
    pub(super) fn lengths(&self) -> Result<Tensor> {
        let real = (0..self.len()).filter(|&sequence| self.row(sequence).is_some());
        let lengths = real.clone().map(|sequence| self.length(sequence) as i64);
        Tensor::from_values(lengths, &[real.count()], &self.allocator)
    }

    /// Each item's sequence number in its pack, or 0 on padding: int32.
    pub(super) fn segments(&self) -> Result<Tensor> {
        self.spread(|member| match member {
            Member::Row { segment, .. } => segment,
            Member::Padding => 0,
        })
    }

    /// One on real items, and zero on padding.
    pub(super) fn mask(&self, dtype: DType) -> Result<Tensor> {
        let mask = self.spread(|member| matches!(member, Member::Row { .. }))?;
        match dtype {
            DType::Bool => Ok(mask),
            _ => Convert::new().with_allocator(self.allocator.clone()).dtype(dtype).run(&mask),
        }
    }

    /// For each item, the value of its sequence.
    fn spread<T: Element>(&self, value: impl Fn(Member) -> T) -> Result<Tensor> {
        let items =
            (0..self.len()).flat_map(|at| repeat_n(value(self.member(at)), self.length(at)));
        Tensor::from_values(items, &[self.total()], &self.allocator)
    }
}
