//! Tells a file's format from its first bytes.

use std::fmt;

use stridewise_core::error::{Result, bail};
use stridewise_store::file::StoredFile;

/// How much of a file's start shows its format.
pub(crate) const SNIFFED_BYTES: usize = 4096;

/// What to do with CSV or JSON.
const TEXT_REMEDY: &str = "if it is a table, pass format=\"csv\", \"tsv\" or \"jsonl\"";

/// A format that we read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One NumPy array.
    Npy,
    /// A ZIP archive, which should hold npy files.
    Npz,
    /// One safetensors file.
    Safetensors,
    /// A JSON object, which should list safetensors shards.
    SafetensorsIndex,
    /// Arrow IPC with a footer, also called Feather.
    ArrowFile,
    /// Arrow IPC without a footer.
    ArrowStream,
    /// Parquet.
    Parquet,
    /// A JSON object on each line.
    JsonLines,
    /// One JSON array of objects.
    Json,
    /// Fields between commas, or between another separator.
    Csv,
    /// Fields between tabs.
    Tsv,
    /// A WebDataset.
    Tar,
    /// Megatron's `.bin`, with its `.idx`.
    Megatron,
    /// Tokens end to end, as `open_tokens` reads them.
    Tokens,
}

impl Format {
    /// The format that the contents of `file` show. An error names the file.
    pub fn of(file: &StoredFile) -> Result<Self> {
        let head = file.read(0..file.size().min(SNIFFED_BYTES));
        head.and_then(|head| sniff_head(head.as_slice(), file.size())).map_err(|e| e.within(file))
    }

    /// Whether it holds a table, and not named tensors.
    pub fn is_table(self) -> bool {
        !matches!(self, Self::Npy | Self::Npz | Self::Safetensors | Self::SafetensorsIndex)
    }

    /// Whether a file says how many rows it has.
    pub fn is_counted(self) -> bool {
        !matches!(self, Self::JsonLines | Self::Json | Self::Csv | Self::Tsv | Self::Tar)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::SafetensorsIndex => "safetensors index",
            Self::ArrowFile => "Arrow IPC file",
            Self::ArrowStream => "Arrow IPC stream",
            Self::Parquet => "Parquet",
            Self::JsonLines => "JSON Lines",
            Self::Json => "JSON",
            Self::Csv => "CSV",
            Self::Tsv => "TSV",
            Self::Tar => "WebDataset tar",
            Self::Megatron => "Megatron dataset",
            Self::Tokens => "flat tokens",
        })
    }
}

const MAGICS: &[(&[u8], Format)] = &[
    (b"\x93NUMPY", Format::Npy),
    (b"PK\x03\x04", Format::Npz),
    (b"PK\x05\x06", Format::Npz),
    (b"ARROW1", Format::ArrowFile),
    (b"PAR1", Format::Parquet),
    (b"\xff\xff\xff\xff", Format::ArrowStream),
];

/// What people pass by mistake.
const STRANGERS: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer, not the data: run `git lfs pull` to fetch it"),
    (b"\x80\x02", PICKLE),
    (b"\x80\x03", PICKLE),
    (b"\x80\x04", PICKLE),
    (b"\x80\x05", PICKLE),
    (
        b"\x1f\x8b",
        "a gzip file: decompress it first, or if it holds JSON, CSV or tar, pass format=",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "a zstd file: decompress it first, or if it holds JSON, CSV or tar, pass format=",
    ),
    (b"\x89HDF", "an HDF5 file, which is not supported"),
    (b"GGUF", "a GGUF file, which is not supported"),
    (b"FEA1", "a Feather version 1 file, which is not supported: save it again as version 2"),
    (b"PARE", "an encrypted Parquet file, which is not supported"),
    (b"\x89PNG", "a PNG image: open_files and decode_image read images"),
    (b"\xff\xd8\xff", "a JPEG image: open_files and decode_image read images"),
];
const PICKLE: &str = "a Python pickle, which is never opened because it can run code";

/// The format of a file of `size` bytes, from its first [`SNIFFED_BYTES`], or an error that says what
/// it is instead.
pub(crate) fn sniff_head(head: &[u8], size: usize) -> Result<Format> {
    let head = &head[..head.len().min(SNIFFED_BYTES)];
    let (first, rest) = head.split_at(head.len().min(8));
    let is_text = !first.iter().any(|&byte| byte == 0 || byte == 0xff);
    let magic = MAGICS.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, format)| format);
    // Safetensors has a length in place of a magic. One that begins like a magic ends in zeros.
    let may_be_length = first.ends_with(&[0; 4]) || magic.is_none_or(|f| f == Format::ArrowStream);
    if may_be_length && !is_text && rest.trim_ascii_start().starts_with(b"{") {
        return Ok(Format::Safetensors);
    }
    if let Some(format) = magic {
        return Ok(format);
    }
    if is_old_arrow_stream(head, size) {
        return Ok(Format::ArrowStream);
    }
    if let Some((_, what)) = STRANGERS.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!(Format, "this is {what}");
    }
    let text = super::bytes::unmarked(head).trim_ascii_start();
    match text.first() {
        Some(b'{') if is_text => Ok(Format::SafetensorsIndex),
        Some(b'<') if is_text => {
            bail!(Format, "this is an HTML page or XML, not the data: the download probably failed")
        }
        _ if size == 0 => bail!(Format, "empty file"),
        _ if is_lines_of_text(text) => bail!(
            Format,
            "wrong magic \"{}\": this is text, not an npy, npz, safetensors, Arrow or Parquet \
             file: {TEXT_REMEDY}",
            first.escape_ascii()
        ),
        _ if rest.is_empty() => bail!(Format, "truncated file: only {size} bytes"),
        _ => bail!(
            Format,
            "wrong magic \"{}\": not an npy, npz, safetensors, Arrow or Parquet file. Bare values, \
             such as tokens, do not say their dtype: open_tokens reads tokens, and \
             numpy.memmap(path, dtype, \"r\") any values",
            first.escape_ascii()
        ),
    }
}

/// Refuses a file that should be UTF-8 text, if its first bytes show that it is something else.
pub(crate) fn check_is_text(head: &[u8]) -> Result<()> {
    let head = &head[..head.len().min(SNIFFED_BYTES)];
    if let [0xff, 0xfe, ..]
    | [0xfe, 0xff, ..]
    | [0, 0, 0xfe, 0xff, ..]
    | [1..=0x7f, 0, 1..=0x7f, 0, ..]
    | [0, 1..=0x7f, 0, 1..=0x7f, ..] = head
    {
        bail!(Format, "this is UTF-16 or UTF-32 text: save it with the encoding UTF-8");
    }
    let starts_with =
        |start: &[u8]| head.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if [&b"<!doctype html"[..], b"<html", b"<?xml"].into_iter().any(starts_with) {
        bail!(Format, "this is an HTML page or XML, not the data: the download probably failed");
    }
    // A header may begin with the letters of a magic.
    let is_binary = head.contains(&0);
    let stranger = STRANGERS
        .iter()
        .find(|(magic, _)| head.starts_with(magic) && (is_binary || magic.len() > 8));
    if let Some((_, what)) = stranger {
        bail!(Format, "this is {what}");
    }
    match MAGICS.iter().find(|(magic, _)| head.starts_with(magic) && is_binary) {
        Some((_, format)) => bail!(Format, "this is {format}, not text"),
        None if head.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) => {
            bail!(Format, "this is binary data, not text: its first line has a zero byte")
        }
        None => Ok(()),
    }
}

fn is_lines_of_text(head: &[u8]) -> bool {
    let is_plain = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    head.contains(&b'\n') && head.iter().all(is_plain)
}

/// Before Arrow 0.15 a stream began with its first message's length, padded so that the message
/// ends at a multiple of 8, and then the offset of the flatbuffer's root.
fn is_old_arrow_stream(head: &[u8], size: usize) -> bool {
    let [length, root, ..] = head.as_chunks().0 else { return false };
    let [length, root] = [length, root].map(|word| u32::from_le_bytes(*word) as usize);
    length % 8 == 4 && length < size && root % 4 == 0 && (8..length.min(64)).contains(&root)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sniff(bytes: &[u8]) -> Result<Format> {
        sniff_head(bytes, bytes.len())
    }

    #[test]
    fn a_safetensors_length_may_look_like_any_magic() {
        for length in [0x7b_u64, 0x3c, 0x0280, 0x8b1f, 0x0403_4b50, u64::MAX] {
            let bytes = [&length.to_le_bytes()[..], b"{}"].concat();
            assert_eq!(sniff(&bytes).unwrap(), Format::Safetensors);
        }
        assert_eq!(sniff(b"PAR1\x15\0\x15\xf6{").unwrap(), Format::Parquet);
        assert_eq!(sniff(br#"{"meta":{}}"#).unwrap(), Format::SafetensorsIndex);
    }

    #[test]
    fn strangers_are_called_what_they_are() {
        for (bytes, cause) in [
            (&b""[..], "empty file"),
            (b"\x93NU", "truncated file"),
            (b"\n<!DOCTYPE html>", "HTML page"),
            (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
            (b"\x80\x04\x95\x10\0\0\0\0\0\0\0", "pickle"),
            (b"a,b,c\n1,2,3\n", "wrong magic"),
            (b"a\n1\n", "pass format="),
        ] {
            assert!(sniff(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
