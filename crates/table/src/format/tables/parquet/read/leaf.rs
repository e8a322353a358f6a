//! Decodes one leaf of numbers, several pages at a time, in parallel and into one block.

use std::ops::Range;

use arrow_array::ArrayRef;
use parquet::basic::Encoding;
use stridewise_core::error::Result;
use stridewise_core::memory::{Buffer, PooledBytes};
use stridewise_core::threads::parallel_map;

use super::decoder::{PageDecoder, knows_page};
use super::footer::{Chunk, RowGroup, wrong_row_count};
use super::header::{PageHeader, PageKind};
use super::outline::Outline;
use super::pages::{Page, PageStream};
use super::values;
use crate::format::tables::measure::{greatest, share};
use crate::format::tables::parquet::nesting::{Nesting, Number};

/// Rows left over from a block are copied to the front of the next if they take less than this.
/// Otherwise they make a batch of their own.
const LEFTOVER_BYTES: usize = 256 << 10;

pub(super) struct Leaf {
    decoder: PageDecoder,
    pages: PageStream,
    /// The entries and the rows of its whole chunk.
    entries: usize,
    all_rows: usize,
    /// The rows from the block's first to the end of the pages.
    rows: Range<usize>,
    /// The rows before this one are passed over.
    first_wanted: usize,
    /// The latest block: its structure, a value for each slot of the last tier, and how many of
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
    /// Whether it knows the encodings of a chunk, whose first data page has this `header`.
    pub fn can_decode(
        number: Number,
        nesting: &Nesting,
        chunk: &Chunk,
        header: &PageHeader,
    ) -> bool {
        // The footer does not say which encodings are of values, and which of levels.
        #[expect(deprecated, reason = "writers still list it for levels that are not there")]
        let is_for_levels = |encoding| matches!(encoding, Encoding::RLE | Encoding::BIT_PACKED);
        let is_known = |encoding| is_for_levels(encoding) || values::is_known(number, encoding);
        chunk.encodings.encodings().all(is_known) && knows_page(number, nesting, header)
    }

    /// A reader of a `chunk` of `group`, from the row `first_wanted` on.
    pub fn new(
        decoder: PageDecoder,
        chunk: &Chunk,
        group: &RowGroup,
        pages: PageStream,
        first_wanted: usize,
    ) -> Result<Self> {
        let is_flat = decoder.nesting.max_repetition() == 0;
        if is_flat && chunk.entries != group.rows {
            return Err(wrong_row_count(group.rows));
        }
        let outline = if pages.range.begins_inside_a_row {
            Outline::inside_a_row(&decoder.nesting)
        } else {
            Outline::new(&decoder.nesting)
        };
        Ok(Self {
            decoder,
            rows: pages.range.rows.clone(),
            pages,
            entries: chunk.entries,
            all_rows: group.rows,
            first_wanted,
            outline,
            values: Buffer::from_vec(Vec::<u8>::new()),
            taken: 0,
        })
    }

    /// About the bytes that all of its chunk decodes to.
    pub fn nbytes(&self) -> usize {
        self.entries.saturating_mul(self.decoder.entry_bytes())
    }

    /// If its numbers are keys, the strings that they stand for.
    pub fn strings(&self) -> Option<ArrayRef> {
        self.decoder.strings.clone()
    }

    pub fn fetch_ahead(&mut self) {
        self.pages.fetch_ahead();
    }

    /// How many rows can be taken now: no more than 32-bit offsets can reach.
    pub fn ready(&self) -> usize {
        greatest(self.whole_rows(), |rows| {
            let slots = self.outline.slots(self.taken..self.taken + rows);
            slots.iter().all(|slots| i32::try_from(slots.len()).is_ok())
        })
    }

    /// The rows not yet taken that are known to be complete. The last may go on in the next page.
    fn whole_rows(&self) -> usize {
        let may_go_on = self.decoder.nesting.max_repetition() > 0 && !self.pages.is_done();
        self.outline.tiers[0].len.saturating_sub(self.taken + usize::from(may_go_on))
    }

    /// The next `rows`, which must be ready.
    pub fn take(&mut self, rows: usize) -> Result<LeafRows<'_>> {
        let slots = self.outline.slots(self.taken..self.taken + rows);
        self.taken += rows;
        let (own, width) = (&slots[slots.len() - 1], self.decoder.number.width());
        let values = self.values.slice(own.start * width..own.end * width)?;
        Ok(LeafRows { outline: &self.outline, slots, values })
    }

    /// Whether to decode more before `rows` are taken, of which `nbytes` may be held.
    pub fn is_short_of(&self, rows: usize, nbytes: usize) -> bool {
        let is_worth_it =
            self.whole_rows() == 0 || self.untaken_bytes() < LEFTOVER_BYTES.min(nbytes / 2);
        self.whole_rows() < rows && is_worth_it && !self.pages.is_done()
    }

    fn untaken_bytes(&self) -> usize {
        let slots = self.outline.slots(self.taken..self.outline.tiers[0].len);
        slots[slots.len() - 1].len() * self.decoder.number.width()
    }

    /// About how many more entries it takes to make `rows` ready.
    fn entries_needed(&self, rows: usize) -> usize {
        let (next_row, ready) = (self.rows.start + self.taken, self.whole_rows());
        let missing = self.first_wanted.saturating_sub(next_row) + rows.saturating_sub(ready);
        if next_row + ready + missing >= self.rows.end {
            return usize::MAX;
        }
        let estimate = share(self.entries, missing, self.all_rows);
        if ready > 0 {
            return estimate;
        }
        // A row that outlasts the block is copied to the next. Doubling keeps that cost linear.
        estimate.max(self.untaken_bytes() / self.decoder.entry_bytes())
    }

    /// The pages that are likely to make `rows` ready, within about `nbytes`, and one at least.
    /// Only this waits for the file.
    pub fn gather(&mut self, rows: usize, nbytes: usize) -> Result<Vec<Page>> {
        let (wanted, leftover) = (self.entries_needed(rows), self.untaken_bytes());
        let room = nbytes.saturating_sub(leftover).max(leftover) / self.decoder.entry_bytes();

        let (mut pages, mut entries) = (Vec::new(), 0);
        while (entries == 0 || entries < wanted.min(room))
            && let Some(header) = self.pages.peek()?
        {
            let more = header.data_entries();
            if entries > 0 && entries + more > room {
                break;
            }
            entries += more;
            pages.extend(self.pages.take()?);
        }
        Ok(pages)
    }

    /// Makes a new block of the rows not yet taken, and of the `pages` that it has gathered.
    pub fn decode(&mut self, mut pages: Vec<Page>) -> Result<()> {
        for dictionary in pages.extract_if(.., |page| page.header.kind == PageKind::Dictionary) {
            self.decoder.set_dictionary(&dictionary)?;
        }
        let width = self.decoder.number.width();
        let page_bytes = |page: &Page| page.header.entries * width;
        let mut outline = self.outline.tail(self.taken)?;
        let leftover = outline.values().len * width;

        // A page has a slot for each entry, unless lists are null or empty. So its values go where
        // they would be without those, and only move if there prove to be some.
        let mut block = PooledBytes::new(leftover + pages.iter().map(page_bytes).sum::<usize>())?;
        let (front, mut rest) = block.split_at_mut(leftover);
        front.copy_from_slice(&self.values.as_slice()[self.values.len() - leftover..]);
        let mut rooms = Vec::new();
        for page in &pages {
            let (room, after) = rest.split_at_mut(page_bytes(page));
            rooms.push((page, room));
            rest = after;
        }
        let outlines = parallel_map(rooms, |(page, out)| self.decoder.decode(page, out))?;
        let (mut room_start, mut end) = (leftover, leftover);
        for (page, own) in pages.iter().zip(outlines) {
            let len = own.values().len * width;
            if room_start != end {
                block.copy_within(room_start..room_start + len, end);
            }
            room_start += page_bytes(page);
            end += len;
            outline.append(&own)?;
        }

        self.rows.start += self.taken;
        self.taken = 0;
        self.outline = outline;
        self.values = block.freeze(0..end)?;
        let (found, claimed) = (self.outline.tiers[0].len, self.rows.len());
        if found > claimed || (found < claimed && self.pages.is_done()) {
            return Err(wrong_row_count(self.all_rows));
        }
        // The rows before the first wanted one count as taken.
        self.taken = self.first_wanted.saturating_sub(self.rows.start).min(self.whole_rows());
        Ok(())
    }
}
