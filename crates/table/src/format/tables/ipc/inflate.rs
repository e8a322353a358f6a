//! Makes a message that arrow-rs can read from the wanted buffers of one in a file.
//!
//! arrow-rs would decompress into memory that it cannot fail to get. But the format lets any buffer
//! of a compressed message be plain, so it is handed a message in which all of them are.

use std::io::{BufWriter, Write};

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{ALIGNMENT, Buffer, PooledBytes};
use stridewise_core::threads::parallel_map;
use stridewise_store::location::Location;

use super::message::{Frame, check_lengths, parse};
use crate::format::tables::codec::Codec;

/// What stands before a plain buffer of a compressed message, in place of its decompressed size.
const PLAIN: [u8; 8] = [0xff; 8];

/// A header, and the body that it describes.
pub(super) struct Inflated {
    pub header: Vec<u8>,
    pub body: Buffer,
}

/// `stored` has the bytes of each of the frame's buffers, and none for those that are not wanted.
/// A body of over `spill_from` bytes goes to a temporary file, which is mapped and unlinked.
pub(super) fn inflate(frame: &Frame, stored: &[Buffer], spill_from: usize) -> Result<Inflated> {
    let (_, batch) = parse(&frame.header)?;
    let buffers = stored.iter().map(|bytes| PackedBuffer::new(bytes.as_slice(), frame.codec));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let len: usize = buffers.iter().map(PackedBuffer::room).sum();
    if let Some(codec) = frame.codec {
        let unwanted = frame.body.len() - stored.iter().map(Buffer::len).sum::<usize>();
        check_lengths(batch, len.saturating_add(codec.most_from(unwanted)))?;
    }

    let mut header = frame.header.to_vec();
    let listed = batch.buffers().map_or(&frame.header[..0], |listed| listed.bytes());
    let listed_at = listed.as_ptr().addr() - frame.header.as_ptr().addr();
    let prefix_len = if frame.codec.is_some() { PLAIN.len() } else { 0 };
    let mut at = 0;
    for (buffer, entry) in buffers.iter().zip(header[listed_at..].as_chunks_mut().0) {
        let (start, len) = (at + ALIGNMENT - prefix_len, prefix_len + buffer.len);
        *entry = arrow_ipc::Buffer::new(start as i64, len as i64).0;
        at += buffer.room();
    }
    let body = if len > spill_from { spill(&buffers) } else { load(&buffers, len) }?;
    Ok(Inflated { header, body })
}

fn load(buffers: &[PackedBuffer<'_>], len: usize) -> Result<Buffer> {
    let mut block = PooledBytes::new(len)?;
    let mut rest = &mut block[..];
    let rooms =
        buffers.iter().map_while(|buffer| Some((buffer, rest.split_off_mut(..buffer.room())?)));
    parallel_map(rooms, |(buffer, room)| {
        let (prefix, room) = room.split_at_mut(ALIGNMENT);
        let (out, padding) = room.split_at_mut(buffer.len);
        prefix.fill(PLAIN[0]);
        padding.fill(0);
        match buffer.codec {
            Some(codec) => codec.decompress(buffer.stored, out)?,
            None => out.copy_from_slice(buffer.stored),
        }
        Ok(())
    })?;
    block.freeze(0..len)
}

fn spill(buffers: &[PackedBuffer<'_>]) -> Result<Buffer> {
    let write = || -> Result<Buffer> {
        let (file, path) = tempfile::NamedTempFile::with_prefix("stridewise-")?.into_parts();
        let mut out = BufWriter::new(file);
        for buffer in buffers {
            out.write_all(&[PLAIN[0]; ALIGNMENT])?;
            match buffer.codec {
                Some(codec) => codec.stream(buffer.stored, buffer.len, &mut out)?,
                None => out.write_all(buffer.stored)?,
            }
            out.write_all(&[0; ALIGNMENT][..buffer.room() - ALIGNMENT - buffer.len])?;
        }
        out.flush()?;
        Location::local(&path).open()?.whole()
    };
    let folder = std::env::temp_dir();
    write().map_err(|e| e.within(format_args!("unpacking a batch in {}", folder.display())))
}

/// A buffer whose claim to a size holds.
#[derive(Default)]
struct PackedBuffer<'a> {
    stored: &'a [u8],
    codec: Option<Codec>,
    /// Its bytes once decompressed.
    len: usize,
}

impl<'a> PackedBuffer<'a> {
    fn new(bytes: &'a [u8], codec: Option<Codec>) -> Result<Self> {
        let plain = |stored: &'a [u8]| Self { stored, codec: None, len: stored.len() };
        let Some(codec) = codec.filter(|_| !bytes.is_empty()) else { return Ok(plain(bytes)) };
        let Some((claim, stored)) = bytes.split_first_chunk() else {
            bail!(Format, "a compressed buffer of {} bytes has no room for its size", bytes.len());
        };
        if *claim == PLAIN {
            return Ok(plain(stored));
        }
        let len = u64::from_le_bytes(*claim) as usize;
        codec.check_claim(stored.len(), len)?;
        Ok(if len == 0 { Self::default() } else { Self { stored, codec: Some(codec), len } })
    }

    /// Its bytes in the new body: a prefix, then its own, aligned and padded.
    fn room(&self) -> usize {
        ALIGNMENT + self.len.next_multiple_of(ALIGNMENT)
    }
}
