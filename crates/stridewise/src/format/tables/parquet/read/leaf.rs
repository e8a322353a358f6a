//! Decodes one leaf of numbers, a window of pages at a time and those in parallel.

use std::collections::VecDeque;
use std::ops::Range;

use parquet::basic::Encoding;

use super::outline::{Gap, Outline};
use super::pages::{Kind, Page};
use super::values;
use crate::format::tables::block::Block;
use crate::format::tables::measure::greatest;
use crate::format::tables::parallel::parallel_map;
use crate::format::tables::parquet::hybrid::bit_width;
use crate::format::tables::parquet::nesting::{Nesting, Number};
use crate::{Buffer, Result, bail};

pub(super) struct Leaf {
    /// About the bytes that all of it, and one entry, decode to.
    pub nbytes: usize,
    entry_bytes: usize,
    number: Number,
    nesting: Nesting,
    pages: VecDeque<Page>,
    dictionary: Buffer,
    /// The latest window: its structure, a value for each slot of the last tier, and how many of
    /// its rows have been taken.
    outline: Outline,
    values: Buffer,
    taken: usize,
}

/// Some rows of a leaf.
pub(super) struct LeafRows<'a> {
    pub outline: &'a Outline,
    /// Their slots in each tier.
    pub slots: Vec<Range<usize>>,
    pub values: Buffer,
}

impl Leaf {
    /// Whether it knows every encoding in `pages`.
    pub fn can_decode(number: Number, nesting: &Nesting, pages: &[Page]) -> bool {
        let maxima = [nesting.max_repetition(), nesting.max_definition];
        pages.iter().all(|page| {
            let encodings = if let Kind::V1(own) = page.kind { own } else { [Encoding::RLE; 2] };
            values::is_known(number, page.encoding)
                && (0..2).all(|which| maxima[which] == 0 || encodings[which] == Encoding::RLE)
        })
    }

    pub fn new(number: Number, nesting: Nesting, pages: Vec<Page>) -> Self {
        let empty = Buffer::from_vec(Vec::<u8>::new());
        // Only its levels tell how many inner lists a page has.
        let entry_bytes = number.width() + 4 * usize::from(nesting.max_repetition() > 1);
        Self {
            nbytes: pages.iter().map(|page| page.count * entry_bytes).sum(),
            entry_bytes,
            number,
            outline: Outline::new(&nesting),
            nesting,
            pages: pages.into(),
            dictionary: empty.clone(),
            values: empty,
            taken: 0,
        }
    }

    /// How many rows can be taken now. If none, it first decodes about `nbytes` more. 0 is the end.
    pub fn ready(&mut self, nbytes: usize) -> Result<usize> {
        while self.whole_rows() == 0 && !self.pages.is_empty() {
            self.decode_window(nbytes)?;
        }
        Ok(greatest(self.whole_rows(), |rows| {
            let slots = self.outline.slots(self.taken..self.taken + rows);
            slots.iter().all(|slots| i32::try_from(slots.len()).is_ok())
        }))
    }

    /// The last row of a window may go on in the next page.
    fn whole_rows(&self) -> usize {
        let may_go_on = self.nesting.max_repetition() > 0 && !self.pages.is_empty();
        self.outline.tiers[0].len.saturating_sub(self.taken + usize::from(may_go_on))
    }

    /// The next `rows`, which must be ready.
    pub fn take(&mut self, rows: usize) -> Result<LeafRows<'_>> {
        let slots = self.outline.slots(self.taken..self.taken + rows);
        self.taken += rows;
        let (own, width) = (&slots[slots.len() - 1], self.number.width());
        let values = self.values.slice(own.start * width..own.end * width)?;
        Ok(LeafRows { outline: &self.outline, slots, values })
    }

    fn decode_window(&mut self, nbytes: usize) -> Result<()> {
        let width = self.number.width();
        if let Some(page) = self.pages.pop_front_if(|page| page.kind == Kind::Dictionary) {
            self.dictionary = self.decode_dictionary(&page)?;
        }
        let mut outline = self.outline.tail(self.taken)?;
        let mut end = outline.values().len * width;
        // Growing with a row that outlasts the window keeps the copying of its start linear.
        let (mut room, mut pages) = (nbytes.saturating_sub(end).max(end), Vec::new());
        while let Some(cost) = self.pages.front().map(|page| page.count * self.entry_bytes)
            && (cost <= room || pages.is_empty())
        {
            room = room.saturating_sub(cost);
            pages.extend(self.pages.pop_front());
        }

        // A page has a slot for each entry, unless lists are null or empty. So its values go where
        // they would be without those, and only move if there prove to be some.
        let mut block =
            Block::new(end + pages.iter().map(|page| page.count * width).sum::<usize>())?;
        let (carried, mut rest) = block.split_at_mut(end);
        carried.copy_from_slice(&self.values.as_slice()[self.values.len() - end..]);
        let rooms = pages.iter().map_while(|p| Some((p, rest.split_off_mut(..p.count * width)?)));
        let decoded = parallel_map(rooms, |(page, out)| self.decode_page(page, out))?;
        let mut at = end;
        for (page, part) in pages.iter().zip(decoded) {
            let len = part.values().len * width;
            if at != end {
                block.copy_within(at..at + len, end);
            }
            (at, end) = (at + page.count * width, end + len);
            outline.append(&part)?;
        }
        (self.outline, self.values, self.taken) = (outline, block.freeze(0..end)?, 0);
        Ok(())
    }

    fn decode_dictionary(&self, page: &Page) -> Result<Buffer> {
        let (count, len) = (page.count, page.len);
        if count * self.number.stored_width() > len {
            bail!(Format, "a dictionary of {len} bytes claims {count} entries");
        }
        let mut block = Block::new(count * self.number.width())?;
        values::decode(
            self.number,
            Encoding::PLAIN,
            page.decompress()?.as_slice(),
            &[],
            &mut block,
        )?;
        block.freeze(0..count * self.number.width())
    }

    /// Writes a value for each slot at the front of `out`, with zeros for nulls.
    fn decode_page(&self, page: &Page, out: &mut [u8]) -> Result<Outline> {
        let (nesting, width) = (&self.nesting, self.number.width());
        let bytes = page.decompress()?;
        let widths = [nesting.max_repetition(), nesting.max_definition].map(bit_width);
        let [repetitions, definitions, stored] = page.sections(bytes.as_slice(), widths)?;
        let outline = Outline::decode(nesting, [repetitions, definitions], page.count)?;

        let tier = outline.values();
        let mut nulls: usize = tier.gaps.iter().map(|gap| gap.slots.len()).sum();
        let present = &mut out[..(tier.len - nulls) * width];
        values::decode(self.number, page.encoding, stored, self.dictionary.as_slice(), present)?;
        let mut end = tier.len;
        for Gap { slots, .. } in tier.gaps.iter().rev() {
            out.copy_within((slots.end - nulls) * width..(end - nulls) * width, slots.end * width);
            out[slots.start * width..slots.end * width].fill(0);
            (end, nulls) = (slots.start, nulls - slots.len());
        }
        Ok(outline)
    }
}
