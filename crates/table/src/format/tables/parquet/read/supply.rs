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
use super::seek::{Span, Target};
use crate::format::tables::file::Request;
use crate::format::tables::read_ahead::ReadAhead;

/// A dictionary up to this size is fetched without waiting to see whether a page uses it.
const EAGER_DICTIONARY_BYTES: usize = 256 << 10;

/// The pages of a request, on their way.
pub(super) enum Supply {
    /// The first wanted pages have yet to be found.
    Seeking(EarlyRead<FirstWindows>),
    Fetching(FirstWindows),
}

/// The first bytes of all the leaves are one fetch, in which neighbouring chunks merge.
pub(super) struct FirstWindows {
    leaves: Vec<(ByteStream, Span)>,
    /// Two for each leaf: its dictionary, which is empty unless it is fetched, and its first window.
    windows: Windows,
}

enum Windows {
    Mapped(Vec<Buffer>),
    Fetching(Fetch),
}

impl Supply {
    pub fn start(file: &Arc<ParquetFile>, request: &Request) -> Result<Self> {
        let leaves = leaves_of(file, request);
        if !target(file, request, &leaves).needs_seeking() {
            return FirstWindows::start(file, request, &leaves).map(Self::Fetching);
        }
        let (own, request) = (file.clone(), request.clone());
        Ok(Self::Seeking(EarlyRead::start(&file.file, move || {
            // Seeking waits for a reply, and by then the other readers of the budget are open too.
            let mut windows = FirstWindows::start(&own, &request, &leaves)?;
            windows.fetch_ahead();
            Ok(windows)
        })))
    }

    /// The pages of each leaf of the request's columns, once their first bytes have come.
    pub fn wait(self, file: &ParquetFile, request: &Request) -> Result<Vec<(PageStream, Span)>> {
        let FirstWindows { leaves, windows } = match self {
            Self::Seeking(seeking) => seeking.wait()?,
            Self::Fetching(windows) => windows,
        };
        let fetched = match windows {
            Windows::Mapped(buffers) => buffers,
            Windows::Fetching(fetch) => fetch.wait()?,
        };
        let chunks = &file.groups[request.part].chunks;
        let numbered = leaves_of(file, request).into_iter().zip(leaves);
        let mut streams = Vec::new();
        for ((number, (mut bytes, span)), [dictionary, window]) in
            numbered.zip(fetched.as_chunks().0)
        {
            bytes.begin(window.clone());
            let dictionary = if span.dictionary.is_empty() {
                None
            } else if dictionary.is_empty() {
                Some(FarDictionary::Unfetched(file.file.clone(), span.dictionary.clone()))
            } else {
                Some(FarDictionary::Fetched(dictionary.clone()))
            };
            let pages = PageStream::new(bytes, chunks[number].codec()?, &span, dictionary);
            streams.push((pages, span));
        }
        Ok(streams)
    }
}

impl FirstWindows {
    fn start(file: &ParquetFile, request: &Request, leaves: &[usize]) -> Result<Self> {
        let mut spans = target(file, request, leaves).spans()?;
        // A Loader keeps many readers of pieces open for long, and the pages of a mapping would all
        // count as its memory. So those read even a local file in windows.
        let mapping = match request.read_ahead {
            ReadAhead::Pieces(..) => None,
            _ => request.selection.mapping_of(&file.file)?,
        };
        let read_ahead = if mapping.is_some() { &ReadAhead::Whole } else { &request.read_ahead };
        if mapping.is_some() {
            spans.iter_mut().for_each(|span| span.likely_end = span.pages.end);
        }
        let all_bytes = spans.iter().map(|span| span.likely_end - span.pages.start).sum();
        let chunks = leaves.iter().map(|&leaf| &file.groups[request.part].chunks[leaf]);
        let (mut leaves, mut ranges) = (Vec::new(), Vec::<Range<usize>>::new());
        for (span, chunk) in spans.into_iter().zip(chunks) {
            let (bytes, window) =
                ByteStream::new(&file.file, &span, chunk.page_bytes, read_ahead.clone(), all_bytes);
            let is_eager = span.dictionary.len() <= EAGER_DICTIONARY_BYTES;
            ranges.extend([if is_eager { span.dictionary.clone() } else { 0..0 }, window]);
            leaves.push((bytes, span));
        }
        let windows = match mapping {
            Some(all) => Windows::Mapped(
                ranges.into_iter().map(|range| all.slice(range)).collect::<Result<_>>()?,
            ),
            None => Windows::Fetching(file.file.fetch(ranges)),
        };
        Ok(Self { leaves, windows })
    }

    /// Asks for the windows after the first, as far as the read-ahead allows.
    pub fn fetch_ahead(&mut self) {
        self.leaves.iter_mut().for_each(|(bytes, _)| bytes.fetch_ahead());
    }
}

/// The numbers of the leaves of a request's columns.
fn leaves_of(file: &ParquetFile, request: &Request) -> Vec<usize> {
    request
        .selection
        .columns
        .iter()
        .flat_map(|&column| file.schema.leaves[column].clone())
        .collect()
}

fn target<'a>(file: &'a ParquetFile, request: &Request, leaves: &'a [usize]) -> Target<'a> {
    Target { file, group: request.part, leaves, rows: request.rows.clone() }
}
