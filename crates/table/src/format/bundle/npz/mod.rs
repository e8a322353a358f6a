//! NumPy's npz: a ZIP archive of npy files. Metadata is a JSON object in the archive's comment,
//! where NumPy does not take it for an array.

mod write;

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};

use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive, ZipReadOptions};

use super::entry::{Bytes, Member};
use super::npy::Header;
use super::range::{FileRange, RangeReader, stores_error_or};
use super::{Contents, StoredType};
pub(super) use write::{comment, write};

/// Deflate cannot shrink anything further than this.
const MAX_RATIO: u64 = 1032;
/// How much is inflated or summed between checkpoints.
const STEP_BYTES: usize = 4 << 20;

/// Clones share the directory, and each has a position of its own.
type Archive = ZipArchive<RangeReader>;

pub(super) fn read(bytes: &FileRange) -> Result<Contents> {
    let reader = bytes.reader();
    let mut archive = Archive::new(reader.clone())
        .map_err(|cause| blame("truncated file, or a damaged ZIP directory", cause))?;
    let start = |index| Some(archive.by_index_data(index).ok()?.header_start() as usize);
    reader.expect_reads_at(&(0..archive.len()).filter_map(start).collect::<Vec<_>>())?;
    if archive.has_duplicate_names() {
        bail!(Format, "duplicate names: two members of the archive have the same one");
    }
    // Members that share their bytes could multiply the limit on inflation.
    if archive.has_overlapping_files().map_err(damaged)? {
        bail!(Format, "overlapping offsets: members of the archive share bytes");
    }
    let names = archive.file_names().map(|name| name.map(String::from).map_err(damaged));
    let names = names.collect::<Result<Vec<_>>>()?;
    let mut members = Vec::new();
    for (index, name) in names.iter().enumerate() {
        checkpoint()?;
        // macOS adds a resource fork under each file's name.
        if let Some(name) = name.strip_suffix(".npy").filter(|_| !name.starts_with("__MACOSX/")) {
            let member = member(&mut archive, bytes, index, name);
            members.push(member.map_err(|error| error.within(format_args!("tensor {name:?}")))?);
        }
    }
    if members.is_empty() && names.iter().any(|name| name.ends_with("data.pkl")) {
        bail!(
            Format,
            "this is a PyTorch checkpoint: a pickle, never opened because it can run code. Load \
             it with torch and save it as safetensors"
        );
    }
    if let Some(name) = names.first().filter(|_| members.is_empty()) {
        bail!(Format, "this ZIP archive holds no npy file, but others such as {name:?}");
    }
    Ok(Contents {
        members,
        metadata: serde_json::from_slice(archive.comment()).unwrap_or_default(),
    })
}

fn member(archive: &mut Archive, bytes: &FileRange, index: usize, name: &str) -> Result<Member> {
    let mut file = open(archive, index)?;
    let (crc, packed, size) = (file.crc32(), file.compressed_size(), file.size());
    let start = file.data_start().unwrap_or(u64::MAX);
    let end = start.saturating_add(packed);
    if end > bytes.len() as u64 {
        bail!(Format, "truncated file: the member ends at byte {end} of {}", bytes.len());
    }
    let stored = file.compression() == CompressionMethod::Stored;
    if if stored { size != packed } else { size > packed.saturating_mul(MAX_RATIO) } {
        bail!(Format, "its {packed} bytes in the archive cannot hold the {size} that it claims");
    }
    let size = size as usize;
    let header = Header::read(&mut file, name, size)?;
    drop(file);
    let (needed, found) = (header.entry.nbytes, size - header.len);
    if matches!(header.entry.stored, StoredType::Known(_)) && needed != found {
        let shape = header.entry.shape;
        bail!(Format, "byte count differs from shape: {shape:?} needs {needed}, found {found}");
    }
    let packing = if stored {
        Packing::Stored(bytes.slice(start as usize..end as usize)?.of_array(needed))
    } else {
        Packing::Deflated { archive: archive.clone(), file: bytes.clone(), index, size }
    };
    let zipped = Zipped { packing, header_len: header.len, crc, verified: AtomicBool::new(false) };
    Ok(header.member(Bytes::Zipped(zipped)))
}

/// A reader of a member that leaves the CRC to [`Zipped::values`].
fn open(archive: &mut Archive, index: usize) -> Result<zip::read::ZipFile<'_, RangeReader>> {
    archive
        .by_index_with_options(index, ZipReadOptions::new().ignore_crc32(true))
        .map_err(|cause| blame("cannot unpack the member", cause))
}

/// An npy file inside an archive.
#[derive(Debug)]
pub(super) struct Zipped {
    packing: Packing,
    header_len: usize,
    crc: u32,
    verified: AtomicBool,
}

#[derive(Debug)]
enum Packing {
    Stored(FileRange),
    Deflated { archive: Archive, file: FileRange, index: usize, size: usize },
}

impl Zipped {
    /// The bytes after the header.
    pub fn values(&self, verify: bool) -> Result<Buffer> {
        let bytes = match &self.packing {
            Packing::Stored(range) => range.bytes()?,
            Packing::Deflated { archive, file, index, size } => {
                file.watching(|| inflate(archive.clone(), *index, *size))?
            }
        };
        if verify && !self.verified.load(Ordering::Relaxed) {
            let mut hasher = crc32fast::Hasher::new();
            for step in bytes.as_slice().chunks(STEP_BYTES) {
                checkpoint()?;
                hasher.update(step);
            }
            let (found, recorded) = (hasher.finalize(), self.crc);
            if found != recorded {
                bail!(Format, "bad CRC: {found:08x}, but the archive records {recorded:08x}");
            }
            self.verified.store(true, Ordering::Relaxed);
        }
        bytes.slice(self.header_len..bytes.len())
    }
}

fn inflate(mut archive: Archive, index: usize, size: usize) -> Result<Buffer> {
    let mut file = open(&mut archive, index)?;
    // Pages of zeros cost nothing until touched, so a size that lies takes no memory.
    let mut bytes = Tensor::zeros(&[size], DType::UInt8)?;
    for step in bytes.to_mut()?.as_mut_slice::<u8>()?.chunks_mut(STEP_BYTES) {
        checkpoint()?;
        file.read_exact(step).map_err(damaged)?;
    }
    if file.read(&mut [0]).map_err(damaged)? != 0 {
        bail!(Format, "the member inflates to more than the {size} bytes that it claims");
    }
    Ok(bytes.to_buffer())
}

fn damaged(cause: impl Into<ZipError>) -> Error {
    blame("damaged archive", cause.into())
}

/// Unless it comes from the store, even an error of input and output is the file's fault.
fn blame(fault: &str, cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => {
            stores_error_or(cause, |cause| error!(Format, "{fault}: {cause}").caused_by(cause))
        }
        cause => error!(Format, "{fault}: {cause}").caused_by(cause),
    }
}
