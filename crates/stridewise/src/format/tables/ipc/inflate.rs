//! Checks a message's claims, and decompresses its buffers.
//!
//! arrow-rs would decompress into memory that it cannot fail to get. But the format lets any buffer
//! of a compressed message be plain, so it is handed a message in which all of them are.

use std::io::{BufWriter, Write};
use std::ops::Range;

use arrow_ipc::{CompressionType, MetadataVersion};
use arrow_schema::{DataType, Fields, UnionMode};

use super::frames::parse;
use crate::format::tables::block::Block;
use crate::format::tables::codec::Codec;
use crate::format::tables::parallel::parallel_map;
use crate::format::tables::schema::children;
use crate::internal::{ALIGNMENT, ErrorMethods};
use crate::store::map;
use crate::{Buffer, Result, bail};

/// What stands before a plain buffer, in place of its decompressed size.
const PLAIN: [u8; 8] = [0xff; 8];
/// Some arrays need no bytes at all. This bounds the work that a few bytes can ask for.
const MAX_WEIGHTLESS_LENGTH: usize = 1 << 26;

/// A message whose claims hold.
pub(super) struct Packed {
    header: Buffer,
    body: Buffer,
    codec: Option<Codec>,
    /// Where the header lists its buffers.
    listing: usize,
    pieces: Vec<Piece>,
}

#[derive(Default)]
struct Piece {
    stored: Range<usize>,
    is_compressed: bool,
    len: usize,
}

impl Packed {
    /// Only the buffers of `columns`, among `fields`, will be decompressed.
    pub fn new(header: Buffer, body: Buffer, fields: &Fields, columns: &[usize]) -> Result<Self> {
        let (message, batch) = parse(header.as_slice())?;
        let codec = match batch.compression().map(|compression| compression.codec()) {
            None => None,
            Some(CompressionType::ZSTD) => Some(Codec::Zstd),
            Some(CompressionType::LZ4_FRAME) => Some(Codec::Lz4Frame),
            Some(other) => bail!(Format, "unknown compression {}", other.0),
        };
        let Some(buffers) = batch.buffers() else { bail!(Format, "a batch lists no buffers") };
        let pieces = buffers.iter().map(|buffer| Piece::new(buffer, body.as_slice(), codec));
        let mut pieces = pieces.collect::<Result<Vec<_>>>()?;
        if pieces.iter().map(|piece| piece.stored.len()).sum::<usize>() > body.len() {
            bail!(Format, "the buffers of a batch overlap");
        }
        let nbytes: usize = pieces.iter().map(|piece| piece.len).sum();
        let lengths = batch.nodes().into_iter().flatten().map(|node| node.length());
        let limit = nbytes.saturating_mul(8).max(MAX_WEIGHTLESS_LENGTH);
        if let Some(len) = lengths.chain([batch.length()]).find(|&len| len as usize > limit) {
            bail!(Format, "a batch of {nbytes} bytes claims an array of {len} items");
        }

        if message.header_as_record_batch().is_some() {
            let mut variadic = batch.variadicBufferCounts().into_iter().flatten();
            let mut rest = pieces.iter_mut();
            for (index, field) in fields.iter().enumerate() {
                let count = buffer_count(field.data_type(), message.version(), &mut variadic);
                let unused = columns.binary_search(&index).is_err();
                for piece in rest.by_ref().take(count).filter(|_| unused) {
                    *piece = Piece::default();
                }
            }
        }
        let listing = buffers.bytes().as_ptr().addr() - header.as_ptr().addr();
        Ok(Self { header, body, codec, listing, pieces })
    }

    /// The bytes that [`inflate`](Self::inflate) needs.
    pub fn inflated_len(&self) -> usize {
        self.codec.map_or(0, |_| self.pieces.iter().map(Piece::room).sum())
    }

    /// The header and the body with nothing compressed. A body of over `spill_from` bytes goes to
    /// a temporary file, which is mapped and unlinked.
    pub fn inflate(self, spill_from: usize) -> Result<(Buffer, Buffer)> {
        let Some(codec) = self.codec else { return Ok((self.header, self.body)) };
        let mut header = self.header.as_slice().to_vec();
        let mut at = 0;
        for (piece, entry) in self.pieces.iter().zip(header[self.listing..].as_chunks_mut().0) {
            let (start, len) = (at + ALIGNMENT - PLAIN.len(), PLAIN.len() + piece.len);
            *entry = arrow_ipc::Buffer::new(start as i64, len as i64).0;
            at += piece.room();
        }
        let body = if at > spill_from { self.spill(codec) } else { self.load(codec) };
        Ok((Buffer::from_vec(header), body?))
    }

    fn load(&self, codec: Codec) -> Result<Buffer> {
        let len = self.inflated_len();
        let mut block = Block::new(len)?;
        let mut rest = &mut block[..];
        let rooms = self.pieces.iter().map_while(|p| Some((p, rest.split_off_mut(..p.room())?)));
        parallel_map(rooms, |(piece, room)| {
            let (prefix, room) = room.split_at_mut(ALIGNMENT);
            let (out, padding) = room.split_at_mut(piece.len);
            prefix.fill(PLAIN[0]);
            padding.fill(0);
            let stored = &self.body.as_slice()[piece.stored.clone()];
            if piece.is_compressed {
                return codec.decompress(stored, out);
            }
            out.copy_from_slice(stored);
            Ok(())
        })?;
        block.freeze(0..len)
    }

    fn spill(&self, codec: Codec) -> Result<Buffer> {
        let write = || -> Result<Buffer> {
            let (file, path) = tempfile::NamedTempFile::with_prefix("stridewise-")?.into_parts();
            let mut out = BufWriter::new(file);
            for piece in &self.pieces {
                let stored = &self.body.as_slice()[piece.stored.clone()];
                out.write_all(&[PLAIN[0]; ALIGNMENT])?;
                match piece.is_compressed {
                    true => codec.stream(stored, piece.len, &mut out)?,
                    false => out.write_all(stored)?,
                }
                out.write_all(&[0; ALIGNMENT][..piece.room() - ALIGNMENT - piece.len])?;
            }
            out.flush()?;
            map(&path)
        };
        let folder = std::env::temp_dir();
        write().map_err(|e| e.within(format_args!("unpacking a batch in {}", folder.display())))
    }
}

impl Piece {
    fn new(buffer: &arrow_ipc::Buffer, body: &[u8], codec: Option<Codec>) -> Result<Self> {
        let (start, len) = (buffer.offset() as usize, buffer.length() as usize);
        let Some(bytes) = body.get(start..).and_then(|rest| rest.get(..len)) else {
            let (start, len, have) = (buffer.offset(), buffer.length(), body.len());
            bail!(Format, "a buffer of {len} bytes at {start} lies outside its batch of {have}");
        };
        let Some(codec) = codec.filter(|_| len > 0) else {
            return Ok(Self { stored: start..start + len, is_compressed: false, len });
        };
        let Some((claim, data)) = bytes.split_first_chunk() else {
            bail!(Format, "a compressed buffer of {len} bytes has no room for its size");
        };
        let stored = start + claim.len()..start + len;
        if *claim == PLAIN {
            return Ok(Self { stored, is_compressed: false, len: data.len() });
        }
        let len = u64::from_le_bytes(*claim) as usize;
        codec.check_claim(data.len(), len)?;
        Ok(if len == 0 { Self::default() } else { Self { stored, is_compressed: true, len } })
    }

    /// Its bytes in the new body: a prefix, then its own, aligned and padded.
    fn room(&self) -> usize {
        ALIGNMENT + self.len.next_multiple_of(ALIGNMENT)
    }
}

/// How many buffers an array of this type has in a message, its children's included.
fn buffer_count(
    data_type: &DataType,
    version: MetadataVersion,
    variadic: &mut dyn Iterator<Item = i64>,
) -> usize {
    use DataType::*;
    let own = match data_type {
        Null | RunEndEncoded(..) => 0,
        Struct(_) | FixedSizeList(..) => 1,
        Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => 3,
        Utf8View | BinaryView => 2 + variadic.next().unwrap_or(0) as u32 as usize,
        Union(_, mode) => {
            1 + usize::from(*mode == UnionMode::Dense) + usize::from(version < MetadataVersion::V5)
        }
        _ => 2,
    };
    let nested = children(data_type).into_iter();
    own + nested.map(|child| buffer_count(child.data_type(), version, variadic)).sum::<usize>()
}
