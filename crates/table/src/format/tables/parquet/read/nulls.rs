//! Which slots of a tier are null.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow_buffer::NullBuffer;
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{try_collect, try_reserve, try_vec};

use crate::column::arrow::{pack_bits, unpack_bits};
use crate::format::tables::parquet::hybrid::{Run, bit_width, bits_at, fill_runs};

/// Stands for the level of a slot that is not null.
const PRESENT: u8 = u8::MAX;

/// The definition levels of a tier's slots, as far as the last null at least. So a tier without
/// nulls has none. A null's level tells which of the structs, list or value in its slot is null.
#[derive(Clone, Debug, Default)]
pub(super) struct Nulls {
    levels: Vec<u8>,
}

impl Nulls {
    /// The nulls of `count` entries outside any list, from their encoded levels up to `max`.
    pub fn decode(encoded: &[u8], max: u8, count: usize) -> Result<Self> {
        let (width, mut levels) = (bit_width(max), try_vec(count)?);
        levels.resize(count, max);
        fill_runs(encoded, width, &mut levels, |run, out| {
            match run {
                Run::Repeated { value, .. } if value == u32::from(max) => {}
                Run::Repeated { value, .. } => out.fill(value as u8),
                Run::Packed { bytes, .. } if width == 1 => unpack_bits(bytes, out),
                Run::Packed { bytes, .. } => {
                    for (place, level) in out.iter_mut().enumerate() {
                        *level = (bits_at(bytes, place * width) & ((1 << width) - 1)) as u8;
                    }
                }
            }
            Ok(())
        })?;
        check_definition(levels.iter().copied().fold(0, u8::max), max)?;
        Ok(Self { levels })
    }

    /// Marks `slots`, which lie after any null so far, as null with this level.
    pub fn add(&mut self, slots: Range<usize>, level: u8) -> Result<()> {
        self.reach(slots.start, slots.len())?;
        self.levels.resize(slots.end, level);
        Ok(())
    }

    /// Adds the nulls of `later` slots, of which the first is the slot `start`.
    pub fn append(&mut self, start: usize, later: &Self) -> Result<()> {
        if !later.levels.is_empty() {
            self.reach(start, later.levels.len())?;
            self.levels.extend_from_slice(&later.levels);
        }
        Ok(())
    }

    /// The nulls from the slot `start` on.
    pub fn tail(&self, start: usize) -> Result<Self> {
        let kept = self.levels.get(start..).unwrap_or_default();
        Ok(Self { levels: try_collect(kept.iter().copied())? })
    }

    /// How many slots have a level under `present`.
    pub fn count(&self, present: u8) -> usize {
        // A sum that fits a byte is taken in vectors of bytes.
        let of_block =
            |block: &[u8]| block.iter().map(|&level| u8::from(level < present)).sum::<u8>();
        self.levels.chunks(128).map(|block| usize::from(of_block(block))).sum()
    }

    /// Arrow's form of those among `slots` whose level is under `present`, if there are any.
    pub fn buffer(&self, slots: Range<usize>, present: u8) -> Result<Option<NullBuffer>> {
        let levels =
            self.levels.get(slots.start..slots.end.min(self.levels.len())).unwrap_or_default();
        if levels.iter().copied().fold(PRESENT, u8::min) >= present {
            return Ok(None);
        }
        let mut valid = try_vec(slots.len())?;
        valid.extend(levels.iter().map(|&level| u8::from(level >= present)));
        valid.resize(slots.len(), 1);
        Ok(Some(pack_bits(&valid)?.into()))
    }

    /// Moves the first `stored` values of `slots` to the slots whose level is `present`, and zeroes
    /// the others. It goes from the back, so that no value is overwritten before it has moved.
    pub fn spread<const WIDTH: usize>(
        &self,
        slots: &mut [[u8; WIDTH]],
        stored: usize,
        present: u8,
    ) {
        let after_the_nulls = slots.len() - self.levels.len();
        let mut unmoved = stored - after_the_nulls;
        slots.copy_within(unmoved..stored, self.levels.len());
        for (slot, &level) in self.levels.iter().enumerate().rev() {
            unmoved -= usize::from(level >= present);
            slots[slot] = select_unpredictable(level >= present, slots[unmoved], [0; WIDTH]);
        }
    }

    /// Lists the slots up to `end`, and makes room for `more` after them.
    fn reach(&mut self, end: usize, more: usize) -> Result<()> {
        let missing = end - self.levels.len();
        try_reserve(&mut self.levels, missing + more)?;
        self.levels.resize(end, PRESENT);
        Ok(())
    }
}

/// Refuses a definition level over the leaf's `max`.
#[inline]
pub(super) fn check_definition(level: u8, max: u8) -> Result<()> {
    if level > max {
        bail!(Format, "damaged page: definition level {level} is over the schema's");
    }
    Ok(())
}
