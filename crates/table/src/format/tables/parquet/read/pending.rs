//! Starts fetching the pages that a request needs of each leaf.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_store::early_read::EarlyRead;
use stridewise_store::fetch::Fetch;

use super::ParquetFile;
use super::bytes::ByteStream;
use super::pages::{FarDictionary, PageStream};
use super::seek::{PageRange, Target};
use crate::format::tables::file::Request;
use crate::format::tables::read_ahead::ReadAhead;

/// A dictionary up to this size is fetched without waiting to see whether a page uses it.
const EAGER_DICTIONARY_BYTES: usize = 256 << 10;

/// The pages of a request, on their way.
pub(super) enum PendingPages {
    /// The first wanted pages have yet to be found.
    Seeking(EarlyRead<FirstBlocks>),
    Fetching(FirstBlocks),
}

/// The first bytes of all the leaves are one fetch, in which neighbouring chunks merge.
pub(super) struct FirstBlocks {
    leaves: Vec<(ByteStream, PageRange)>,
    /// Two for each leaf: its dictionary, which is empty unless it is fetched, and its first block.
    blocks: Blocks,
}

enum Blocks {
    Mapped(Vec<Buffer>),
    Fetching(Fetch),
}

impl PendingPages {
    pub fn start(file: &Arc<ParquetFile>, request: &Request) -> Result<Self> {
        if !Target::new(file, request).needs_seeking() {
            return FirstBlocks::start(file, request).map(Self::Fetching);
        }
        let (own, request) = (file.clone(), request.clone());
        Ok(Self::Seeking(EarlyRead::start(&file.file, move || {
            // Seeking waits for a reply, and by then the other readers of the budget are open too.
            let mut blocks = FirstBlocks::start(&own, &request)?;
            blocks.fetch_ahead();
            Ok(blocks)
        })))
    }

    /// The pages of each leaf of the request's columns, once their first bytes have come.
    pub fn wait(self, file: &ParquetFile, request: &Request) -> Result<Vec<PageStream>> {
        let FirstBlocks { leaves, blocks } = match self {
            Self::Seeking(seeking) => seeking.wait()?,
            Self::Fetching(blocks) => blocks,
        };
        let fetched = match blocks {
            Blocks::Mapped(buffers) => buffers,
            Blocks::Fetching(fetch) => fetch.wait()?,
        };
        let target = Target::new(file, request);
        let mut streams = Vec::new();
        for (at, (mut bytes, page_range)) in leaves.into_iter().enumerate() {
            let [dictionary, block] = &fetched.as_chunks().0[at];
            bytes.begin(block.clone());
            let dictionary = if page_range.dictionary.is_empty() {
                None
            } else if dictionary.is_empty() {
                Some(FarDictionary::Unfetched(file.file.clone(), page_range.dictionary.clone()))
            } else {
                Some(FarDictionary::Fetched(dictionary.clone()))
            };
            streams.push(PageStream::new(bytes, target.chunk(at).codec()?, page_range, dictionary));
        }
        Ok(streams)
    }
}

impl FirstBlocks {
    fn start(file: &ParquetFile, request: &Request) -> Result<Self> {
        let target = Target::new(file, request);
        let mut page_ranges = target.page_ranges()?;
        // A Loader keeps many readers of pieces open for long, and the pages of a mapping would all
        // count as its memory. So those read even a local file in blocks.
        let mapping = match request.read_ahead {
            ReadAhead::Pieces(..) => None,
            _ => request.selection.mapping_of(&file.file)?,
        };
        let read_ahead = if mapping.is_some() { &ReadAhead::Whole } else { &request.read_ahead };
        if mapping.is_some() {
            page_ranges.iter_mut().for_each(|range| range.likely_end = range.pages.end);
        }
        let all_bytes = page_ranges.iter().map(|range| range.likely_end - range.pages.start).sum();
        let (mut leaves, mut ranges) = (Vec::new(), Vec::<Range<usize>>::new());
        for (at, page_range) in page_ranges.into_iter().enumerate() {
            let page_bytes = target.chunk(at).page_bytes;
            let (bytes, block) =
                ByteStream::new(&file.file, &page_range, page_bytes, read_ahead.clone(), all_bytes);
            let is_eager = page_range.dictionary.len() <= EAGER_DICTIONARY_BYTES;
            ranges.extend([if is_eager { page_range.dictionary.clone() } else { 0..0 }, block]);
            leaves.push((bytes, page_range));
        }
        let blocks = match mapping {
            Some(all) => Blocks::Mapped(
                ranges.into_iter().map(|range| all.slice(range)).collect::<Result<_>>()?,
            ),
            None => Blocks::Fetching(file.file.fetch(ranges)),
        };
        Ok(Self { leaves, blocks })
    }

    /// Asks for the blocks after the first, as far as the read-ahead allows.
    pub fn fetch_ahead(&mut self) {
        self.leaves.iter_mut().for_each(|(bytes, _)| bytes.fetch_ahead());
    }
}
