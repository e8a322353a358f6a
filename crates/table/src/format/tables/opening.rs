//! Reads the metadata of many files, overlapped.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::parallel_map;
use stridewise_store::early_read::EarlyRead;
use stridewise_store::file::StoredFile;
use stridewise_store::in_flight::InFlight;

use super::blocks::open_uncounted;
use super::file::{SAMPLE_BYTES, TableFile};
use super::format_options::FormatOptions;
use super::ipc::{self, IpcFile};
use super::listing::TableFormat;
#[cfg(feature = "parquet")]
use super::parquet::{FileSchema, ParquetFile};
#[cfg(feature = "parquet")]
use super::tail::RawFooter;
use super::tail::Tail;
use super::tokens::open_tokens;
use crate::format::{Format, SNIFFED_BYTES, sniff_head};

/// How many remote files are being opened at a time.
pub(super) const OVERLAP: usize = 32;
/// How many local files a thread opens in a row.
const LOCAL_FILES_A_TASK: usize = 32;
/// A footer is guessed to be this fraction of its file. Every rank reads every footer, so a
/// generous guess would cost more than the second request that a short one does.
const FOOTER_FRACTION: usize = 256;
const LEAST_GUESS: usize = 4 << 10;
const MOST_FIRST_GUESS: usize = 256 << 10;
const PARQUET_MAGIC: &[u8] = b"PAR1";

/// A file whose metadata has been read.
pub(super) struct OpenFile {
    pub format: Format,
    pub contents: Arc<dyn TableFile>,
}

/// The files in order, up to the first that cannot be opened, whose error names it.
pub(super) fn open_files(
    files: &[StoredFile],
    options: &FormatOptions,
) -> Result<(Vec<OpenFile>, Option<Error>)> {
    if let Some(opened) = open_tokens(files, options)? {
        return Ok((opened, None));
    }
    let format = match &options.format {
        Some(name) => TableFormat::named(name, options.spelling)?.uncounted(),
        None => {
            TableFormat::of_list(files.iter().map(|file| file.location().path()), options.spelling)?
        }
    };
    options.check(format)?;
    if let Some(format) = format
        && let Some(opened) = open_uncounted(files, format, options)?
    {
        return Ok((opened, None));
    }
    options.check(None)?;
    if !files.iter().all(StoredFile::is_local) {
        return Ok(open_in_turn(files));
    }
    let mut opened = Vec::new();
    for (some, failure) in
        parallel_map(files.chunks(LOCAL_FILES_A_TASK), |some| Ok(open_in_turn(some)))?
    {
        opened.extend(some);
        if failure.is_some() {
            return Ok((opened, failure));
        }
    }
    Ok((opened, None))
}

fn open_in_turn(files: &[StoredFile]) -> (Vec<OpenFile>, Option<Error>) {
    let (mut opened, mut previous) = (Vec::new(), Previous::default());
    let (mut reads, mut unstarted) = (InFlight::default(), files.iter());
    for file in files {
        let start = |next: &StoredFile| {
            let (own, guess) = (next.clone(), previous.guess_tail(next));
            EarlyRead::start(next, move || Metadata::fetch(&own, guess))
        };
        reads.fill_to(OVERLAP, || unstarted.next().map(start));
        let read = reads.pop().expect("each file has a read");
        match checkpoint().and_then(|()| read.wait()?.parse(file, &mut previous)) {
            Ok(file) => opened.push(file),
            Err(failure) => return (opened, Some(failure.into_format().within(file))),
        }
    }
    (opened, None)
}

/// What the file before had. The next one mostly has the same schema, which it then shares.
#[derive(Default)]
struct Previous {
    footer_len: Option<usize>,
    ipc_schema: Option<SchemaRef>,
    #[cfg(feature = "parquet")]
    parquet_schema: Option<Arc<FileSchema>>,
}

impl Previous {
    /// How many of a file's last bytes are likely to hold its footer.
    fn guess_tail(&self, file: &StoredFile) -> usize {
        match self.footer_len {
            Some(len) => len + len / 4 + 2 * SAMPLE_BYTES,
            None => (file.size() / FOOTER_FRACTION).clamp(LEAST_GUESS, MOST_FIRST_GUESS),
        }
    }
}

/// A file's metadata, fetched but not yet parsed: that takes a deeper stack than an [`EarlyRead`]'s
/// thread has.
enum Metadata {
    Ipc(Format, ipc::Contents),
    #[cfg(feature = "parquet")]
    Parquet(RawFooter),
}

impl Metadata {
    fn fetch(file: &StoredFile, guess: usize) -> Result<Self> {
        let tail = Tail::read(file, guess)?;
        match format_of(&tail)? {
            format @ Format::ArrowFile => Ok(Self::Ipc(format, ipc::Contents::of_file(&tail)?)),
            format @ Format::ArrowStream => Ok(Self::Ipc(format, ipc::Contents::of_stream(&tail)?)),
            #[cfg(feature = "parquet")]
            Format::Parquet => Ok(Self::Parquet(tail.footer(PARQUET_MAGIC, "Parquet")?)),
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => bail!(Format, "this build lacks the \"parquet\" feature"),
            Format::SafetensorsIndex => bail!(
                Format,
                "this is JSON, not Arrow or Parquet: if it is a table, pass format=\"jsonl\""
            ),
            other => bail!(Format, "this {other} file holds named tensors, not a table: load it"),
        }
    }

    fn parse(self, file: &StoredFile, previous: &mut Previous) -> Result<OpenFile> {
        match self {
            Self::Ipc(format, contents) => {
                previous.footer_len = Some(contents.footer_len());
                let contents = IpcFile::new(file, contents, &mut previous.ipc_schema)?;
                Ok(OpenFile { format, contents: Arc::new(contents) })
            }
            #[cfg(feature = "parquet")]
            Self::Parquet(footer) => {
                previous.footer_len = Some(footer.bytes.len());
                let contents = ParquetFile::new(file, &footer, &mut previous.parquet_schema)?;
                Ok(OpenFile { format: Format::Parquet, contents: Arc::new(contents) })
            }
        }
    }
}

/// The first bytes decide, unless they would cost a request and the last ones tell.
fn format_of(tail: &Tail) -> Result<Format> {
    let (size, bytes) = (tail.file.size(), tail.bytes.as_slice());
    let head_len = size.min(SNIFFED_BYTES);
    if bytes.len() == size {
        return sniff_head(&bytes[..head_len], size);
    }
    match tail.file.is_local() {
        false if bytes.ends_with(PARQUET_MAGIC) => Ok(Format::Parquet),
        false if bytes.ends_with(ipc::MAGIC) => Ok(Format::ArrowFile),
        _ => sniff_head(tail.file.read(0..head_len)?.as_slice(), size),
    }
}
