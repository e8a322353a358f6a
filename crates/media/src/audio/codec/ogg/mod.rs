//! Ogg's pages and packets, by RFC 3533.

mod index;

use std::borrow::Cow;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_reserve;
use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;

use super::{Clip, broken, bytes_at, opus, vorbis};
pub(super) use index::Index;

const MAGIC: &[u8] = b"OggS";
/// The bytes of a page before the sizes of its segments.
const HEADER_BYTES: usize = 27;
/// A segment of this size does not end its packet.
const FULL: u8 = 255;

const CONTINUES: u8 = 1;
const BEGINS_STREAM: u8 = 2;
const ENDS_STREAM: u8 = 4;

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub(super) fn open(bytes: &[u8]) -> Result<Clip<'_>> {
    let Some(pages) = pages(bytes)? else {
        return Ok(Clip::Lacking("Ogg with several streams", None));
    };
    pages[0].check()?;
    if !pages[0].has(BEGINS_STREAM) {
        return Err(broken("its first page is missing"));
    }
    let codec = match pages[0].body {
        [1, b'v', b'o', b'r', b'b', b'i', b's', ..] => return vorbis::open(pages),
        [b'O', b'p', b'u', b's', ..] => return opus::open(pages),
        [0x7F, b'F', b'L', b'A', b'C', ..] => "FLAC in Ogg",
        [b'S', b'p', b'e', b'e', b'x', ..] => "Speex",
        _ => "Ogg of an unknown codec",
    };
    Ok(Clip::Lacking(codec, None))
}

/// All pages of a stream that is whole, or `None` if the file has several streams. Their checksums are
/// checked only when their packets are read.
fn pages(mut bytes: &[u8]) -> Result<Option<Vec<Page<'_>>>> {
    let mut pages: Vec<Page<'_>> = Vec::new();
    loop {
        let page = Page::take(&mut bytes)?;
        if let Some(last) = pages.last()
            && (page.has(BEGINS_STREAM)
                || page.serial() != last.serial()
                || page.number() != last.number().wrapping_add(1))
        {
            page.check()?;
            last.check()?;
            return if page.has(BEGINS_STREAM) {
                Ok(None)
            } else {
                Err(broken("a page is missing"))
            };
        }
        try_reserve(&mut pages, 1)?;
        pages.push(page);
        if page.has(ENDS_STREAM) {
            // It holds the length.
            page.check()?;
            return Ok(Some(pages).filter(|_| memchr::memmem::find(bytes, MAGIC).is_none()));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    header: &'a [u8; HEADER_BYTES],
    /// Of its segments.
    sizes: &'a [u8],
    body: &'a [u8],
}

/// As much of a packet as one page holds.
struct Piece<'a> {
    bytes: &'a [u8],
    is_first: bool,
    is_last: bool,
}

impl<'a> Page<'a> {
    fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        let header: &[u8; HEADER_BYTES] = bytes.first_chunk().ok_or_else(super::cut_short)?;
        if !header.starts_with(MAGIC) {
            return Err(broken("a page is not where the one before it ends"));
        }
        let sizes = bytes_at(bytes, HEADER_BYTES, header[HEADER_BYTES - 1].into())?;
        let start = HEADER_BYTES + sizes.len();
        let body = bytes_at(bytes, start, sizes.iter().map(|&size| usize::from(size)).sum())?;
        *bytes = &bytes[start + body.len()..];
        Ok(Self { header, sizes, body })
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.header[at..].first_chunk().expect("the field is within the header")
    }

    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    fn has(&self, flag: u8) -> bool {
        self.header[5] & flag != 0
    }

    /// The position at the end of the last packet that ends here, if any does.
    fn granule(&self) -> Option<u64> {
        i64::from_le_bytes(self.field(6)).try_into().ok()
    }

    fn serial(&self) -> [u8; 4] {
        self.field(14)
    }

    fn number(&self) -> u32 {
        u32::from_le_bytes(self.field(18))
    }

    fn check(&self) -> Result<()> {
        const CHECKSUM_AT: usize = 22;
        let mut header = *self.header;
        header[CHECKSUM_AT..][..4].fill(0);
        let mut checksum = Crc32::new(0);
        for bytes in [&header, self.sizes, self.body] {
            checksum.process_buf_bytes(bytes);
        }
        if checksum.crc() != u32::from_le_bytes(self.field(CHECKSUM_AT)) {
            bail!(Format, "the file is damaged: the checksum of page {} is wrong", self.number());
        }
        Ok(())
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'a>> + use<'a> {
        let mut body = self.body;
        let continues = self.has(CONTINUES);
        self.sizes.split_inclusive(|&size| size < FULL).enumerate().map(move |(place, sizes)| {
            let bytes;
            (bytes, body) = body.split_at(sizes.iter().map(|&size| usize::from(size)).sum());
            Piece { bytes, is_first: place > 0 || !continues, is_last: sizes.last() != Some(&FULL) }
        })
    }
}

/// Passes each packet that begins in `pages` to `visit`, until that gives false.
pub(super) fn for_each_packet<'a>(
    pages: &[Page<'a>],
    mut visit: impl FnMut(Cow<'a, [u8]>) -> Result<bool>,
) -> Result<()> {
    let mut open: Option<Cow<'a, [u8]>> = None;
    for page in pages {
        page.check()?;
        for Piece { bytes, is_first, is_last } in page.pieces() {
            if is_first {
                open = Some(bytes.into());
            } else if let Some(packet) = &mut open {
                try_reserve(packet.to_mut(), bytes.len())?;
                packet.to_mut().extend_from_slice(bytes);
            }
            if let Some(packet) = open.take_if(|_| is_last)
                && !visit(packet)?
            {
                return Ok(());
            }
        }
    }
    Ok(())
}
