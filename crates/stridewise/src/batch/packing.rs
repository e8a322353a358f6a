//! Where the sequences of a packed batch lie, and the outputs that tell a model so.

use std::iter::repeat_n;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Element};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::memory::{SharedAllocator, try_vec};
use stridewise_core::tensor::Tensor;

use super::sequences::PackEnds;
use super::survey::Survey;

/// Where the rows of a packed batch begin.
///
/// Padding from [`multiple_of`](super::Collate::multiple_of) belongs to the row before it, in all but
/// [`lengths`](Self::lengths): attention kernels split each sequence evenly among devices.
#[derive(Clone, Debug)]
pub struct Packing {
    /// Where each sequence begins in the flattened batch, and where the last ends.
    pub(super) offsets: Vec<i32>,
    /// What each sequence is, if any may hold padding. Otherwise sequence `i` is row `i`.
    members: Option<Vec<Member>>,
    allocator: SharedAllocator,
}

/// A row with any padding after it, or the padding at the end of a pack.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Member {
    pub row: Option<usize>,
    /// The items before its padding.
    pub length: usize,
    /// A row's number in its pack, from 1.
    segment: i32,
}

impl Packing {
    /// The surveyed rows end to end, each padded to its multiple, with more padding after each of
    /// `packs` that they do not fill.
    pub(super) fn new(survey: &Survey<'_>, packs: Option<&PackEnds>) -> Result<Self> {
        let count = survey.rows.len();
        let most = count + packs.map_or(0, |packs| packs.ends.len());
        let allocator = survey.options.convert.batch_allocator();
        let mut packing = Self { offsets: try_vec(most + 1)?, members: None, allocator };
        packing.offsets.push(0);
        let length = |row| survey.kept(row)[survey.length_axis];
        let blame = |row, error: Error| error.at_row(survey.rows.number(row));
        if packs.is_none() && survey.options.multiple() == 1 {
            (0..count).try_for_each(|row| packing.add(length(row)).map_err(|e| blame(row, e)))?;
            return Ok(packing);
        }
        let mut members = try_vec(most)?;
        let mut start = 0;
        for &end in packs.map_or(&[count][..], |packs| &packs.ends) {
            let pack_start = packing.total();
            for (row, segment) in (start..end).zip(1..) {
                let padded = survey.options.padded_length(length(row));
                padded.and_then(|padded| packing.add(padded)).map_err(|e| blame(row, e))?;
                members.push(Member { row: Some(row), length: length(row), segment });
            }
            start = end;
            let Some(PackEnds { pack_to, .. }) = packs else { continue };
            let Some(room) = pack_to.checked_sub(packing.total() - pack_start) else {
                bail!(Value, "the rows of a pack take more than pack_to={pack_to}");
            };
            if room > 0 {
                packing.add(room)?;
                members.push(Member::default());
            }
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

    pub(super) fn may_be_padded(&self) -> bool {
        self.members.is_some()
    }

    pub(super) fn has_padding(&self) -> bool {
        (0..self.len()).any(|sequence| self.member(sequence).length < self.length(sequence))
    }

    /// The number of sequences, padding included.
    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub(super) fn member(&self, sequence: usize) -> Member {
        match &self.members {
            Some(members) => members[sequence],
            None => Member {
                row: Some(sequence),
                length: self.length(sequence),
                segment: (sequence + 1) as i32,
            },
        }
    }

    /// With its padding.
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

    /// The length of each row, without its padding: int64 `[batch]`.
    pub fn lengths(&self) -> Result<Tensor> {
        let rows = (0..self.len()).map(|at| self.member(at)).filter(|member| member.row.is_some());
        let lengths = rows.clone().map(|member| member.length as i64);
        Tensor::from_values(lengths, &[rows.count()], &self.allocator)
    }

    /// Each item's sequence number in its pack, or 0 on padding: int32.
    pub(super) fn segments(&self) -> Result<Tensor> {
        self.spread(|member| member.segment)
    }

    /// One on real items, and zero on padding.
    pub(super) fn mask(&self, dtype: DType) -> Result<Tensor> {
        let mask = self.spread(|_| true)?;
        match dtype {
            DType::Bool => Ok(mask),
            _ => Convert::new().with_allocator(self.allocator.clone()).dtype(dtype).run(&mask),
        }
    }

    /// The value of its sequence for each real item, and zero for padding.
    fn spread<T: Element + Default>(&self, value: impl Fn(Member) -> T) -> Result<Tensor> {
        let items = (0..self.len()).flat_map(|sequence| {
            let member = self.member(sequence);
            let padding = repeat_n(T::default(), self.length(sequence) - member.length);
            repeat_n(value(member), member.length).chain(padding)
        });
        Tensor::from_values(items, &[self.total()], &self.allocator)
    }
}
