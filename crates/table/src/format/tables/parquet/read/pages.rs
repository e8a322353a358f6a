//! The pages of a column chunk, in order: checked as they come, and decompressed on demand.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::OnceLock;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{Buffer, PooledBytes};
use stridewise_store::file::StoredFile;

use super::bytes::ByteStream;
use super::header::{PageHeader, PageKind};
use super::seek::PageRange;
use crate::format::tables::codec::Codec;

/// Most headers take a few dozen bytes, but one may hold two whole values as statistics.
const USUAL_HEADER_BYTES: usize = 256;
const MAX_HEADER_BYTES: usize = 64 << 20;
/// A header that is cut short is tried again with this many times the bytes.
const HEADER_GROWTH: usize = 8;
const MOST_PAGES_AT_HAND: usize = 1 << 12;

#[derive(Clone)]
pub(super) struct Page {
    pub header: PageHeader,
    stored: Buffer,
    /// A dictionary's bytes, once they have been decompressed. It is looked at before it is read, and
    /// may hold all the text of a row group.
    plain: OnceLock<Buffer>,
}

impl Page {
    fn new(header: PageHeader, stored: Buffer) -> Self {
        Self { header, stored, plain: OnceLock::new() }
    }

    pub fn decompress(&self) -> Result<Buffer> {
        if let Some(plain) = self.plain.get() {
            return Ok(plain.clone());
        }
        let (header, stored) = (&self.header, self.stored.as_slice());
        if header.checksum.is_some_and(|checksum| checksum != crc32fast::hash(stored)) {
            bail!(Format, "damaged page: bad CRC");
        }
        let Some(codec) = header.codec else { return Ok(self.stored.clone()) };
        let mut bytes = PooledBytes::new(header.len)?;
        let (levels, values) = bytes.split_at_mut(header.uncompressed_prefix());
        levels.copy_from_slice(&stored[..levels.len()]);
        codec.decompress(&stored[levels.len()..], values)?;
        let plain = bytes.freeze(0..header.len)?;
        if header.kind == PageKind::Dictionary {
            _ = self.plain.set(plain.clone());
        }
        Ok(plain)
    }
}

/// A dictionary that lies before the first page that is read.
pub(super) enum FarDictionary {
    Fetched(Buffer),
    /// It is fetched only if a page uses it, since writers give up on one that grows large.
    Unfetched(StoredFile, Range<usize>),
}

/// The data pages that have entries, with the dictionary before any that uses it.
pub(super) struct PageStream {
    pub range: PageRange,
    bytes: ByteStream,
    codec: Option<Codec>,
    far_dictionary: Option<FarDictionary>,
    may_meet_dictionary: bool,
    /// The entries that the footer claims beyond the pages parsed, if those before are known.
    entries_left: Option<usize>,
    parsed: VecDeque<Page>,
}

impl PageStream {
    pub fn new(
        bytes: ByteStream,
        codec: Option<Codec>,
        range: PageRange,
        far_dictionary: Option<FarDictionary>,
    ) -> Self {
        Self {
            bytes,
            codec,
            may_meet_dictionary: far_dictionary.is_none(),
            far_dictionary,
            entries_left: range.entries,
            range,
            parsed: VecDeque::new(),
        }
    }

    /// Whether there is no page to come. It does not wait.
    pub fn is_done(&self) -> bool {
        self.parsed.is_empty() && self.is_all_parsed()
    }

    /// The next page's header.
    pub fn peek(&mut self) -> Result<Option<&PageHeader>> {
        while self.parsed.is_empty() && !self.is_all_parsed() {
            self.parse_one()?;
        }
        Ok(self.parsed.front().map(|page| &page.header))
    }

    pub fn take(&mut self) -> Result<Option<Page>> {
        self.peek()?;
        self.fetch_ahead();
        Ok(self.parsed.pop_front())
    }

    pub fn fetch_ahead(&mut self) {
        self.bytes.fetch_ahead();
    }

    /// The header of the next data page.
    pub fn first_with_rows(&mut self) -> Result<Option<PageHeader>> {
        loop {
            let first = self.parsed.iter().map(|page| page.header).find(PageHeader::has_rows);
            if first.is_some() || self.is_all_parsed() {
                return Ok(first);
            }
            self.parse_one()?;
        }
    }

    /// The next pages as far as a data page, and some more whose bytes have come already.
    pub fn at_hand(&mut self) -> Result<&VecDeque<Page>> {
        self.first_with_rows()?;
        while !self.is_all_parsed() && self.parsed.len() < MOST_PAGES_AT_HAND {
            let bytes = self.bytes.at_hand();
            let has_come = |header: PageHeader| header.len_in_file() <= bytes.len();
            if !PageHeader::parse(bytes, self.codec).is_ok_and(has_come) {
                break;
            }
            self.parse_one()?;
        }
        Ok(&self.parsed)
    }

    fn is_all_parsed(&self) -> bool {
        self.entries_left.map_or(self.bytes.rest().is_empty(), |left| left == 0)
    }

    fn parse_one(&mut self) -> Result<()> {
        checkpoint()?;
        let place = self.bytes.rest();
        if place.is_empty()
            && let Some(missing) = self.entries_left
        {
            bail!(Format, "the footer claims {missing} more values than the pages hold");
        }
        let page =
            self.take_page().map_err(|e| e.within(format_args!("page at byte {}", place.start)))?;
        let header = page.header;
        if header.kind == PageKind::Dictionary && !self.may_meet_dictionary {
            bail!(Format, "the dictionary at byte {} is not the first page", place.start);
        }
        if header.kind != PageKind::Dictionary && !header.has_rows() {
            return Ok(());
        }
        if header.has_rows()
            && let Some(left) = &mut self.entries_left
        {
            if header.entries > *left {
                bail!(
                    Format,
                    "the pages hold {} more values than the footer claims",
                    header.entries - *left
                );
            }
            *left -= header.entries;
        }
        self.may_meet_dictionary = false;
        if let Some(far) = self.far_dictionary.take_if(|_| header.uses_dictionary()) {
            self.parsed.push_back(self.dictionary_page(far)?);
        }
        self.parsed.push_back(page);
        Ok(())
    }

    fn take_page(&mut self) -> Result<Page> {
        let mut wanted = USUAL_HEADER_BYTES;
        let header = loop {
            self.bytes.have_at_hand(wanted)?;
            let bytes = self.bytes.at_hand();
            match PageHeader::parse(bytes, self.codec) {
                // A header does not state its length, so it may only be longer than the bytes at hand.
                Err(_) if bytes.len() < self.bytes.rest().len().min(MAX_HEADER_BYTES) => {
                    wanted = bytes.len() + wanted * HEADER_GROWTH;
                }
                parsed => break parsed?,
            }
        };
        let len = header.len_in_file();
        Ok(Page::new(header, self.bytes.take(len)?.slice(header.own_len..len)?))
    }

    fn dictionary_page(&self, far: FarDictionary) -> Result<Page> {
        let bytes = match far {
            FarDictionary::Fetched(bytes) => bytes,
            FarDictionary::Unfetched(file, range) => file.read(range)?,
        };
        let header = PageHeader::parse(bytes.as_slice(), self.codec)?;
        if header.kind != PageKind::Dictionary {
            bail!(Format, "a page uses a dictionary, but its column does not begin with one");
        }
        Ok(Page::new(header, bytes.slice(header.own_len..header.len_in_file())?))
    }
}
