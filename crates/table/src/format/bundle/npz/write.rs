//! Writes npz archives whose members are aligned, so that they map as npy files do.

use std::cell::Cell;
use std::io::{self, Seek, SeekFrom, Write};

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::ALIGNMENT;
use stridewise_store::atomic::AtomicFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::format::bundle::save::{BundlePlan, Fill, Sink};
use crate::format::bundle::{Metadata, npy};

/// The limit of ZIP on a name and on the comment.
const MAX_TEXT_BYTES: usize = u16::MAX as usize;

/// The archive's comment that holds `metadata`.
pub(in crate::format::bundle) fn comment(metadata: &Metadata) -> Result<String> {
    let json =
        if metadata.is_empty() { String::new() } else { serde_json::json!(metadata).to_string() };
    if json.len() > MAX_TEXT_BYTES {
        bail!(Value, "npz holds {MAX_TEXT_BYTES} bytes of metadata, not {}", json.len());
    }
    Ok(json)
}

pub(in crate::format::bundle) fn write(
    file: &mut AtomicFile,
    plan: &BundlePlan<'_>,
    fill: &mut Fill<'_>,
) -> Result<()> {
    let headers = plan.each_entry(|entry| {
        if entry.name.contains('\0') || entry.name.len() + ".npy".len() > MAX_TEXT_BYTES {
            bail!(Value, "a name in npz must be under {MAX_TEXT_BYTES} bytes, and without NUL");
        }
        npy::header(entry)
    })?;
    let failure = Cell::new(None);
    let check = || failure.take().map_or(Ok(()), Err);
    let mut zip = ZipWriter::new(Unfailing { file: Some(file), failure: &failure, at: 0, end: 0 });
    zip.set_comment(comment(plan.metadata)?).map_err(io::Error::from)?;
    let method = if plan.deflate { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    for (index, (entry, header)) in plan.entries.iter().zip(headers).enumerate() {
        let options = SimpleFileOptions::default()
            .compression_method(method)
            .with_alignment(ALIGNMENT as u16)
            // Half of the format's limit leaves room for deflate to make things larger.
            .large_file(entry.nbytes > i32::MAX as usize);
        zip.start_file(format!("{}.npy", entry.name), options).map_err(io::Error::from)?;
        zip.write_all(&header)?;
        Sink::drive(index, entry, fill, &mut |bytes| zip.write_all(bytes).and_then(|()| check()))?;
    }
    zip.finish().map_err(io::Error::from)?;
    Ok(check()?)
}

/// Sets the file's first error aside and discards all that follows, since a `ZipWriter` whose
/// output fails prints to stderr when it is dropped.
struct Unfailing<'a> {
    file: Option<&'a mut AtomicFile>,
    failure: &'a Cell<Option<io::Error>>,
    at: u64,
    end: u64,
}

impl Unfailing<'_> {
    fn attempt(&mut self, action: impl FnOnce(&mut AtomicFile) -> io::Result<()>) {
        if let Some(Err(error)) = self.file.as_deref_mut().map(action) {
            self.failure.set(Some(error));
            self.file = None;
        }
    }
}

impl Write for Unfailing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|file| file.write_all(bytes));
        self.at += bytes.len() as u64;
        self.end = self.end.max(self.at);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Unfailing<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        let to = match position {
            SeekFrom::Start(to) => to,
            SeekFrom::Current(step) => self.at.saturating_add_signed(step),
            SeekFrom::End(step) => self.end.saturating_add_signed(step),
        };
        if to != self.at {
            self.attempt(|file| file.seek(SeekFrom::Start(to)).map(drop));
            self.at = to;
        }
        Ok(to)
    }
}
