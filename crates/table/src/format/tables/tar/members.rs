//! The regular files of a tar archive, in the ustar, GNU and pax formats.
//!
//! A member is a header of one block, and its data, padded to whole blocks. A name or a size that
//! the header cannot hold is the data of a member before it. The archive ends with blocks of zeros.

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_store::file::StoredFile;
use tar::Header;

use crate::format::tables::blocks::{ByteStream, MOST_PIECE_BYTES};
use crate::format::tables::spelled;

const BLOCK_BYTES: usize = 512;
const MOST_MEMBER_BYTES: usize = MOST_PIECE_BYTES;
/// The largest long name or set of pax records.
const MOST_EXTENSION_BYTES: usize = 1 << 20;
/// Writers pad an archive to a whole record, which is 10 KiB by default and seldom over 1 MiB. A file
/// that was made at its full size and never filled has more zeros.
const MOST_END_BYTES: usize = 2 << 20;
const CHECKSUM_FIELD: std::ops::Range<usize> = 148..156;

/// A regular file whose header has been read. The stream is at its data.
pub(super) struct Member {
    /// Any bytes. It is never used as a path.
    pub name: Vec<u8>,
    pub size: usize,
    /// The stored offset of its first header.
    pub origin: usize,
}

/// What members of other types say of the next one.
#[derive(Default)]
struct Overrides {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    is_sparse: bool,
}

impl Member {
    /// The next regular file, or `None` at the archive's end. The stream is at a header.
    pub fn next(stream: &mut ByteStream) -> Result<Option<Self>> {
        let mut overrides = Overrides::default();
        let mut first_origin = None;
        loop {
            checkpoint()?;
            let position = stream.position();
            let origin = stream.origin()?;
            let block = stream.take(BLOCK_BYTES)?;
            let (Some(origin), Ok(block)) = (origin, block.as_slice().try_into()) else {
                return Err(unfinished(position, block.as_slice()));
            };
            let Some(header) = header_in(block, position)? else {
                if first_origin.is_some() {
                    bail!(Format, "damaged file: zeros at byte {position}, in place of a header");
                }
                return check_end(stream).map(|()| None);
            };
            let origin = *first_origin.get_or_insert(origin);
            let kind = header.entry_type().as_byte();
            let is_extension = matches!(kind, b'L' | b'K' | b'x' | b'X' | b'g');
            let own =
                if is_extension { Overrides::default() } else { std::mem::take(&mut overrides) };
            let size = own.size.or_else(|| header.entry_size().ok());
            let Some(size) = size.and_then(|size| isize::try_from(size).ok()) else {
                bail!(Format, "damaged file: the header at byte {position} has no valid size");
            };
            let name = own.name.unwrap_or_else(|| header.path_bytes().into_owned());
            let member = Self { name, size: size as usize, origin };
            member.check_size(if is_extension {
                MOST_EXTENSION_BYTES
            } else {
                MOST_MEMBER_BYTES
            })?;
            match kind {
                _ if kind == b'S' || own.is_sparse => {
                    let reason = "it is stored as a sparse file: make the archive without --sparse";
                    return Err(member.blame(error!(Format, "{reason}")));
                }
                b'0' | b'7' => return Ok(Some(member)),
                b'L' => {
                    let name = member.read(stream, None)?;
                    overrides.name = name.as_slice().split(|&byte| byte == 0).next().map(Vec::from);
                }
                b'x' | b'X' => {
                    let records = member.read(stream, None)?;
                    overrides.add_pax(records.as_slice()).ok_or_else(|| {
                        error!(Format, "damaged file: broken pax records at byte {position}")
                    })?;
                }
                // Links, devices, folders and pipes have no data, whatever size they state.
                b'1'..=b'6' => {}
                _ => member.skip(stream)?,
            }
            if !is_extension || kind == b'g' {
                first_origin = None;
            }
        }
    }

    /// Its data. If the stream is that of a plain file that can be `mapped`, a member that runs over
    /// several of its chunks is mapped alone, where joining those would copy it.
    pub fn read(&self, stream: &mut ByteStream, mapped: Option<&StoredFile>) -> Result<Buffer> {
        let start = stream.position();
        if let Some(file) = mapped
            && self.size > stream.peek()?.len()
        {
            self.skip(stream)?;
            return file.read(start..start + self.size);
        }
        let data = stream.take(self.size).map_err(|error| self.blame(error))?;
        self.finish(data.len(), stream).map(|()| data)
    }

    /// Passes over its data.
    pub fn skip(&self, stream: &mut ByteStream) -> Result<()> {
        let passed = stream.skip(self.size).map_err(|error| self.blame(error))?;
        self.finish(passed, stream)
    }

    /// Names this member in an error. The name is quoted, since it may hold any characters.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("member {:?}", spelled(&self.name)))
    }

    fn check_size(&self, most: usize) -> Result<()> {
        if self.size > most {
            let error =
                error!(Format, "it has {} bytes, and the limit is {} MiB", self.size, most >> 20);
            return Err(self.blame(error));
        }
        Ok(())
    }

    /// Passes over the padding, after the stream has given `found` bytes of the data.
    fn finish(&self, found: usize, stream: &mut ByteStream) -> Result<()> {
        let size = self.size;
        if found < size {
            let cut = error!(
                Format,
                "truncated file: it ends after {found} of this member's {size} bytes"
            );
            return Err(self.blame(cut));
        }
        stream.skip(size.next_multiple_of(BLOCK_BYTES) - size).map(drop)
    }
}

impl Overrides {
    /// Each record is `LENGTH KEY=VALUE\n`. Values may hold line breaks, as macOS's attributes do,
    /// which the tar crate's parser takes for the ends of records.
    fn add_pax(&mut self, mut records: &[u8]) -> Option<()> {
        while records.first().is_some_and(|&byte| byte != 0) {
            let space = records.iter().position(|&byte| byte == b' ')?;
            let length = str::from_utf8(&records[..space]).ok()?.parse().ok()?;
            let record = records.get(space + 1..length)?.strip_suffix(b"\n")?;
            let (key, value) = record.split_at(record.iter().position(|&byte| byte == b'=')?);
            match (key, &value[1..]) {
                (_, []) => {}
                (b"path", name) => self.name = Some(name.to_vec()),
                (b"size", size) => self.size = Some(str::from_utf8(size).ok()?.parse().ok()?),
                _ => self.is_sparse |= key.starts_with(b"GNU.sparse."),
            }
            records = &records[length..];
        }
        Some(())
    }
}

/// The header in the `block` at `position`, or `None` if it is all zeros.
fn header_in(block: &[u8; BLOCK_BYTES], position: usize) -> Result<Option<&Header>> {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    let whole = sum(block);
    if whole == 0 {
        return Ok(None);
    }
    // The checksum counts its own field as spaces. Some writers have summed signed bytes.
    let unsigned = whole - sum(&block[CHECKSUM_FIELD]) + sum(b"        ");
    let signed =
        || unsigned.wrapping_sub(256 * block.iter().filter(|b| !b.is_ascii()).count() as u32);
    let header = Header::from_byte_slice(block);
    match header.cksum() {
        Ok(stated) if stated == unsigned || stated == signed() => Ok(Some(header)),
        _ if position == 0 => Err(stranger(block)),
        _ => bail!(Format, "damaged file: the header at byte {position} fails its checksum"),
    }
}

/// The error for a file that has only `rest` at `position`, where a header is due.
fn unfinished(position: usize, rest: &[u8]) -> Error {
    match position {
        0 => stranger(rest),
        _ => error!(
            Format,
            "truncated file: it ends at byte {}, without tar's end marker",
            position + rest.len()
        ),
    }
}

/// The error for a file whose `start` is no header.
fn stranger(start: &[u8]) -> Error {
    let text = start.trim_ascii_start();
    let what = if start.starts_with(b"version https://git-lfs") {
        "this is a Git LFS pointer, not the data: run `git lfs pull` to fetch it"
    } else if text.starts_with(b"<") {
        "this is an HTML page or XML, not the data: the download probably failed"
    } else {
        "this is no tar archive, or a truncated or damaged one: it does not begin with a header"
    };
    error!(Format, "{what}")
}

/// Checks that only padding follows a block of zeros. Other readers stop there, and so lose the rest
/// of a file that is damaged or was joined from several.
fn check_end(stream: &mut ByteStream) -> Result<()> {
    let end = stream.position() - BLOCK_BYTES;
    let rest = stream.take(MOST_END_BYTES + 1)?;
    if rest.as_slice().iter().any(|&byte| byte != 0) {
        bail!(
            Format,
            "data follows the end marker at byte {end}: the file is damaged, or archives were \
             joined with cat, which tar --concatenate does properly"
        );
    }
    if rest.len() > MOST_END_BYTES {
        bail!(
            Format,
            "over {} MiB of zeros from byte {end} on: the file is damaged, or its download is \
             unfinished",
            MOST_END_BYTES >> 20
        );
    }
    Ok(())
}
