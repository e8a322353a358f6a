//! Decodes one leaf of numbers, a window of pages at a time and those in parallel.

use std::ops::Range;

use parquet::basic::Encoding;

use super::footer::Chunk;
use super::header::{PageHeader, PageKind, PerLevel};
use super::outline::{Gap, Outline};
use super::pages::{Page, PageStream};
use super::seek::Span;
use super::values;
use crate::format::tables::measure::{greatest, share};
use crate::format::tables::parallel::parallel_map;
use crate::format::tables::parquet::hybrid::bit_width;
use crate::format::tables::parquet::nesting::{Nesting, Number};
use crate::internal::PooledBytes;
use crate::{Buffer, Result, bail};

/// Rows left over from a window are copied to the front of the next if they take less than this.
/// Otherwise they make a batch of their own.
const CARRIED_BYTES: usize = 256 << 10;

pub(super) struct Leaf {
    decoder: PageDecoder,
    pages: PageStream,
    /// The entries and the rows of its whole chunk.
    entries: usize,
    all_rows: usize,
    /// The rows from the window's first to the end of the pages.
    rows: Range<usize>,
    /// The rows before this one are passed over.
    first_wanted: usize,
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

    /// A reader of the rows from `first_wanted` on. Its chunk has `entries` in `all_rows`.
    pub fn new(
        (number, nesting): (Number, Nesting),
        (entries, all_rows): (usize, usize),
        (pages, span): (PageStream, Span),
        first_wanted: usize,
    ) -> Result<Self> {
        let empty = Buffer::from_vec(Vec::<u8>::new());
        let outline = match span.begins_inside_a_row {
            true => Outline::inside_a_row(&nesting),
            false => Outline::new(&nesting),
        };
        let is_flat = nesting.max_repetition() == 0;
        let decoder = PageDecoder { number, nesting, dictionary: empty.clone() };
        let rows = span.rows;
        let leaf = Self {
            decoder,
            pages,
            entries,
            all_rows,
            rows,
            first_wanted,
            outline,
            values: empty,
            taken: 0,
        };
        leaf.check_rows(!is_flat || entries == all_rows).map(|()| leaf)
    }

    /// About the bytes that all of its chunk decodes to.
    pub fn nbytes(&self) -> usize {
        self.entries.saturating_mul(self.decoder.entry_bytes())
    }

    /// How many rows can be taken now: no more than 32-bit offsets can reach.
    pub fn ready(&self) -> usize {
        greatest(self.whole_rows(), |rows| {
            let slots = self.outline.slots(self.taken..self.taken + rows);
            slots.iter().all(|slots| i32::try_from(slots.len()).is_ok())
        })
    }

    /// The last row of a window may go on in the next page.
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
            self.whole_rows() == 0 || self.untaken_bytes() < CARRIED_BYTES.min(nbytes / 2);
        self.whole_rows() < rows && is_worth_it && !self.pages.is_done()
    }

    fn untaken_bytes(&self) -> usize {
        let slots = self.outline.slots(self.taken..self.outline.tiers[0].len);
        slots[slots.len() - 1].len() * self.decoder.number.width()
    }

    /// The pages that are likely to make `rows` ready, within about `nbytes`, and one at least.
    /// Only this waits for the file.
    pub fn gather(&mut self, rows: usize, nbytes: usize) -> Result<Vec<Page>> {
        let unwanted = self.first_wanted.saturating_sub(self.rows.start + self.taken);
        let missing = unwanted + rows.saturating_sub(self.whole_rows());
        let wanted =
            match self.rows.start + self.taken + self.whole_rows() + missing < self.rows.end {
                true => share(self.entries, missing, self.all_rows),
                false => usize::MAX,
            };
        // Growing with a row that outlasts the window keeps the copying of its start linear.
        let carried = self.untaken_bytes();
        let wanted = wanted.max(if self.whole_rows() == 0 {
            carried / self.decoder.entry_bytes()
        } else {
            0
        });
        let room = nbytes.saturating_sub(carried).max(carried) / self.decoder.entry_bytes();

        let (mut pages, mut entries) = (Vec::new(), 0);
        while (entries == 0 || entries < wanted.min(room))
            && let Some(header) = self.pages.peek()?
        {
            let more = if header.has_rows() { header.entries } else { 0 };
            if entries > 0 && entries + more > room {
                break;
            }
            entries += more;
            pages.extend(self.pages.take()?);
        }
        Ok(pages)
    }

    /// Makes a new window of the rows not yet taken, and of the `pages` that it has gathered.
    pub fn decode(&mut self, mut pages: Vec<Page>) -> Result<()> {
        for dictionary in pages.extract_if(.., |page| page.header.kind == PageKind::Dictionary) {
            self.decoder.set_dictionary(&dictionary)?;
        }
        let width = self.decoder.number.width();
        let page_bytes = |page: &Page| page.header.entries * width;
        let mut outline = self.outline.tail(self.taken)?;
        let carried = outline.values().len * width;

        // A page has a slot for each entry, unless lists are null or empty. So its values go where
        // they would be without those, and only move if there prove to be some.
        let mut window = PooledBytes::new(carried + pages.iter().map(page_bytes).sum::<usize>())?;
        let (front, mut rest) = window.split_at_mut(carried);
        front.copy_from_slice(&self.values.as_slice()[self.values.len() - carried..]);
        let rooms =
            pages.iter().map_while(|page| Some((page, rest.split_off_mut(..page_bytes(page))?)));
        let outlines = parallel_map(rooms, |(page, out)| self.decoder.decode(page, out))?;
        let (mut room_start, mut end) = (carried, carried);
        for (page, own) in pages.iter().zip(outlines) {
            let len = own.values().len * width;
            if room_start != end {
                window.copy_within(room_start..room_start + len, end);
            }
            room_start += page_bytes(page);
            end += len;
            outline.append(&own)?;
        }

        self.rows.start += std::mem::take(&mut self.taken);
        (self.outline, self.values) = (outline, window.freeze(0..end)?);
        let (found, claimed) = (self.outline.tiers[0].len, self.rows.len());
        self.check_rows(if self.pages.is_done() { found == claimed } else { found <= claimed })?;
        self.taken = self.first_wanted.saturating_sub(self.rows.start).min(self.whole_rows());
        Ok(())
    }

    fn check_rows(&self, are_right: bool) -> Result<()> {
        if !are_right {
            bail!(
                Format,
                "its pages do not hold the {} rows that the footer claims",
                self.all_rows
            );
        }
        Ok(())
    }
}

fn knows_page(number: Number, nesting: &Nesting, header: &PageHeader) -> bool {
    let PerLevel { repetition, definition } = header.level_encodings();
    values::is_known(number, header.encoding)
        && (nesting.max_repetition() == 0 || repetition == Encoding::RLE)
        && (nesting.max_definition == 0 || definition == Encoding::RLE)
}

/// What it takes to decode any page of a leaf.
struct PageDecoder {
    number: Number,
    nesting: Nesting,
    /// Decoded values.
    dictionary: Buffer,
}

impl PageDecoder {
    /// About the bytes that an entry decodes to. In lists of lists it may begin an inner list.
    fn entry_bytes(&self) -> usize {
        self.number.width() + if self.nesting.max_repetition() > 1 { size_of::<i32>() } else { 0 }
    }

    fn set_dictionary(&mut self, page: &Page) -> Result<()> {
        let PageHeader { entries, len, .. } = page.header;
        if entries * self.number.stored_width() > len {
            bail!(Format, "a dictionary of {len} bytes claims {entries} entries");
        }
        let nbytes = entries * self.number.width();
        let mut decoded = PooledBytes::new(nbytes)?;
        values::decode(
            self.number,
            Encoding::PLAIN,
            page.decompress()?.as_slice(),
            &[],
            &mut decoded,
        )?;
        self.dictionary = decoded.freeze(0..nbytes)?;
        Ok(())
    }

    /// Writes a value for each slot at the front of `out`, with zeros for nulls.
    fn decode(&self, page: &Page, out: &mut [u8]) -> Result<Outline> {
        let (header, nesting, width) = (&page.header, &self.nesting, self.number.width());
        if !knows_page(self.number, nesting, header) {
            bail!(Format, "a page is in {}, which the footer does not list", header.encoding);
        }
        let bytes = page.decompress()?;
        let bits = PerLevel {
            repetition: bit_width(nesting.max_repetition()),
            definition: bit_width(nesting.max_definition),
        };
        let sections = header.sections(bytes.as_slice(), bits)?;
        let outline = Outline::decode(nesting, sections.levels, header.entries)?;

        // Nulls are not stored. So the values are decoded side by side, and then those after each
        // gap move back, the last first.
        let tier = outline.values();
        let mut nulls: usize = tier.gaps.iter().map(|gap| gap.slots.len()).sum();
        let present = &mut out[..(tier.len - nulls) * width];
        values::decode(
            self.number,
            header.encoding,
            sections.values,
            self.dictionary.as_slice(),
            present,
        )?;
        let mut end = tier.len;
        for Gap { slots, .. } in tier.gaps.iter().rev() {
            out.copy_within((slots.end - nulls) * width..(end - nulls) * width, slots.end * width);
            out[slots.start * width..slots.end * width].fill(0);
            end = slots.start;
            nulls -= slots.len();
        }
        Ok(outline)
    }
}
