//! Where a stream's samples are among its pages.
//!
//! All positions follow from the first bytes of the packets, which say how many samples each gives.
//! The pages' own positions say only how much to drop at each end.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::Page;
use crate::audio::codec::broken;

/// A page in which a packet of sound begins.
pub struct Entry {
    pub page: usize,
    /// The decoded samples that the first such packet gives.
    pub samples: Range<u64>,
}

pub struct Index {
    pub entries: Vec<Entry>,
    /// The decoded samples from the pages' time zero to their end.
    pub timed: Range<u64>,
}

impl Index {
    /// `samples_of` is given the start of each packet in turn, and counts its samples, unless it holds
    /// no sound. No packet gives more than `longest`.
    pub fn new(
        pages: &[Page<'_>],
        longest: u64,
        mut samples_of: impl FnMut(&[u8]) -> Option<u64>,
    ) -> Result<Self> {
        let mut entries: Vec<Entry> = try_vec(pages.len())?;
        let mut count = 0;
        let mut is_sound = false;
        // The pages' position of the first decoded sample. It is not 0 in a stream cut from another.
        let mut origin = None;
        for (number, page) in pages.iter().enumerate() {
            let mut ended = None;
            for piece in page.pieces() {
                if piece.is_first {
                    let len = samples_of(piece.bytes);
                    let samples = count..count + len.unwrap_or(0);
                    count = samples.end;
                    is_sound = len.is_some();
                    if is_sound && entries.last().is_none_or(|last| last.page < number) {
                        entries.push(Entry { page: number, samples });
                    }
                }
                if is_sound && piece.is_last {
                    ended = Some(count);
                }
            }
            // The last page's position marks the end instead.
            if let (None, Some(ended), Some(granule)) = (origin, ended, page.granule())
                && number + 1 < pages.len()
            {
                page.check()?;
                origin = Some(i128::from(granule) - i128::from(ended));
            }
        }
        let origin = origin.unwrap_or(0);
        let stated_end = pages.iter().rev().find_map(Page::granule).map_or(0, i128::from) - origin;
        // Damage to a packet's first byte changes the count, and would go unseen in a page that is
        // not decoded.
        let padding = i128::from(count) - stated_end;
        if !(0..=longest.into()).contains(&padding) {
            pages.iter().try_for_each(Page::check)?;
        }
        if padding < -i128::from(longest) {
            return Err(broken("its packets hold less sound than its pages say"));
        }
        let [start, end] = [-origin, stated_end].map(|at| at.clamp(0, count.into()) as u64);
        Ok(Self { entries, timed: start..end.max(start) })
    }

    /// The last entry whose first packet ends by `sample`, or else the first. There must be one.
    pub fn before(&self, sample: u64) -> &Entry {
        let count = self.entries.partition_point(|entry| entry.samples.end <= sample);
        &self.entries[count.saturating_sub(1)]
    }
}
