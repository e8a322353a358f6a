//! Decodes a page of numbers: its levels, and then its values around the nulls.

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use parquet::basic::Encoding;
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::PooledBytes;

use super::dictionary::Dictionary;
use super::header::{PageHeader, PerLevel};
use super::outline::Outline;
use super::pages::Page;
use super::{strings, values};
use crate::format::tables::parquet::hybrid::bit_width;
use crate::format::tables::parquet::nesting::{Nesting, Number};

/// Whether we know the encodings of this page's values and levels.
pub(super) fn knows_page(number: Number, nesting: &Nesting, header: &PageHeader) -> bool {
    let PerLevel { repetition, definition } = header.level_encodings();
    values::is_known(number, header.encoding)
        && (nesting.max_repetition() == 0 || repetition == Encoding::RLE)
        && (nesting.max_definition == 0 || definition == Encoding::RLE)
}

/// A key into a dictionary of strings.
pub(super) const KEY: Number = Number::Exact { width: size_of::<i32>() };

/// What it takes to decode any page of a leaf.
pub(super) struct PageDecoder {
    pub number: Number,
    pub nesting: Nesting,
    dictionary: Dictionary,
    /// If the numbers are keys, the strings that they stand for.
    pub strings: Option<ArrayRef>,
}

impl PageDecoder {
    pub fn new(number: Number, nesting: Nesting) -> Self {
        Self { number, nesting, dictionary: Dictionary::empty(), strings: None }
    }

    /// For strings of this type, all of whose pages refer to a dictionary.
    pub fn of_keys(data_type: &DataType, nesting: Nesting) -> Self {
        Self { strings: Some(new_empty_array(data_type)), ..Self::new(KEY, nesting) }
    }

    /// About the bytes that an entry decodes to. In lists of lists it may begin an inner list.
    pub fn entry_bytes(&self) -> usize {
        self.number.width() + if self.nesting.max_repetition() > 1 { size_of::<i32>() } else { 0 }
    }

    pub fn set_dictionary(&mut self, page: &Page) -> Result<()> {
        let PageHeader { entries, len, .. } = page.header;
        if entries * self.number.stored_width() > len {
            bail!(Format, "a dictionary of {len} bytes claims {entries} entries");
        }
        if let Some(known) = &mut self.strings {
            *known = strings::decode(page.decompress()?.as_slice(), entries, known.data_type())?;
            self.dictionary = Dictionary::of_keys(entries);
            return Ok(());
        }
        let nbytes = entries * self.number.width();
        let mut decoded = PooledBytes::new(nbytes)?;
        let plain = page.decompress()?;
        values::decode(
            self.number,
            Encoding::PLAIN,
            plain.as_slice(),
            &self.dictionary,
            &mut decoded,
        )?;
        self.dictionary = Dictionary::new(decoded.freeze(0..nbytes)?, self.number.width());
        Ok(())
    }

    /// Writes a value for each slot at the front of `out`, with zeros for nulls.
    pub fn decode(&self, page: &Page, out: &mut [u8]) -> Result<Outline> {
        let (header, nesting, width) = (&page.header, &self.nesting, self.number.width());
        let lacks_keys = self.strings.is_some() && !header.uses_dictionary();
        if lacks_keys || !knows_page(self.number, nesting, header) {
            bail!(Format, "a page is in {}, which the footer does not list", header.encoding);
        }
        let bytes = page.decompress()?;
        let bits = PerLevel {
            repetition: bit_width(nesting.max_repetition()),
            definition: bit_width(nesting.max_definition),
        };
        let sections = header.sections(bytes.as_slice(), bits)?;
        let outline = Outline::decode(nesting, sections.levels, header.entries)?;

        // Nulls are not stored. So the values are decoded side by side, and then moved apart.
        let (tier, present) = (outline.values(), nesting.max_definition);
        let stored = tier.len - tier.nulls.count(present);
        let (slots, dictionary) = (&mut out[..tier.len * width], &self.dictionary);
        let front = &mut slots[..stored * width];
        values::decode(self.number, header.encoding, sections.values, dictionary, front)?;
        match width {
            _ if stored == tier.len => {}
            1 => tier.nulls.spread::<1>(slots.as_chunks_mut().0, stored, present),
            2 => tier.nulls.spread::<2>(slots.as_chunks_mut().0, stored, present),
            4 => tier.nulls.spread::<4>(slots.as_chunks_mut().0, stored, present),
            8 => tier.nulls.spread::<8>(slots.as_chunks_mut().0, stored, present),
            _ => tier.nulls.spread::<16>(slots.as_chunks_mut().0, stored, present),
        }
        Ok(outline)
    }
}
