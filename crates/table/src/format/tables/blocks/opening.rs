//! Opens the files of a table by looking into a few of them.

use std::collections::HashSet;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::threads::map_on_threads;
use stridewise_store::file::StoredFile;
use twox_hash::XxHash3_128;

use super::file::UncountedFile;
use super::inflate::codec_of;
use super::{BLOCK_BYTES, BlockFile, Borders, ByteStream};
use crate::format::tables::file::SAMPLE_BYTES;
use crate::format::tables::format_options::FormatOptions;
use crate::format::tables::listing::is_compressed_name;
use crate::format::tables::opening::OpenFile;
use crate::format::tables::{csv, json, tar};
use crate::format::{Format, sniff_head};

/// So many files go into a table's fingerprint with their first and last bytes, and the others only
/// with their sizes. A corpus may have 100,000 files, and every rank opens it.
const MOST_PROBED: usize = 64;
/// So many files tell the columns and the inflation.
const MOST_SAMPLED: usize = 4;
/// How much of a file's contents tells its inflation, and to how many stored bytes that is measured.
const INFLATED_SAMPLE_BYTES: usize = 256 << 10;
const INFLATION_STEP: usize = 8 * BLOCK_BYTES;

/// What the ends of a file show.
struct Probe {
    number: usize,
    digest: u128,
    is_compressed: bool,
    is_columnar: bool,
}

/// Opens `files`, which are all of `format` by their names or by the user's word. It gives none if
/// only the names say so, and the files are Arrow or Parquet.
pub(in crate::format::tables) fn open_uncounted(
    files: &[StoredFile],
    format: Format,
    options: &FormatOptions,
) -> Result<Option<Vec<OpenFile>>> {
    // Even without rows, an archive has an end marker and a compressed file a header.
    let is_framed =
        |file: &StoredFile| format == Format::Tar || is_compressed_name(file.location().path());
    if let Some(file) = files.iter().find(|file| file.size() == 0 && is_framed(file)) {
        bail!(Format, "{file}: empty file: its download or its writer probably failed");
    }
    let filled: Vec<_> = (0..files.len()).filter(|&number| files[number].size() > 0).collect();
    let probes = probe(files, &spread(&filled, MOST_PROBED))?;
    if options.format.is_none() && probes.first().is_some_and(|probe| probe.is_columnar) {
        return Ok(None);
    }
    let extension = |number: usize| files[number].location().path().extension();
    let compressed = probes.iter().filter(|probe| probe.is_compressed);
    let compressed: HashSet<_> = compressed.map(|probe| extension(probe.number)).collect();
    let probe_of = |number| probes.iter().find(|probe| probe.number == number);
    let block_file = |(number, file): (usize, &StoredFile)| {
        let is_named_so =
            is_compressed_name(file.location().path()) || compressed.contains(&extension(number));
        let is_compressed = probe_of(number).map_or(is_named_so, |probe| probe.is_compressed);
        Arc::new(BlockFile::new(file.clone(), is_compressed))
    };
    let files: Vec<_> = files.iter().enumerate().map(block_file).collect();
    let sampled = if options.learns_from_all { filled } else { spread(&filled, MOST_SAMPLED) };
    let samples: Vec<_> = sampled.into_iter().map(|number| files[number].clone()).collect();
    let rows = Arc::new(match format {
        Format::Csv | Format::Tsv => csv::learn(format, &samples, options)?,
        Format::Tar => tar::learn(&samples, options)?,
        _ => json::learn(&samples, options)?,
    });
    let inflation = inflation(&files)?;
    let open = |(number, file): (usize, Arc<BlockFile>)| {
        let contents = UncountedFile {
            inflation: if file.is_compressed { inflation } else { 1 },
            file,
            format: rows.clone(),
            digest: probe_of(number).map_or(0, |probe| probe.digest),
            is_learnt: options.is_learnt(),
        };
        OpenFile { format: rows.format, contents: Arc::new(contents) }
    };
    Ok(Some(files.into_iter().enumerate().map(open).collect()))
}

/// At most `count` of `items`, evenly spaced from the first to the last.
fn spread<T: Clone>(items: &[T], count: usize) -> Vec<T> {
    if items.len() <= count {
        return items.to_vec();
    }
    (0..count).map(|place| items[place * (items.len() - 1) / (count - 1)].clone()).collect()
}

fn probe(files: &[StoredFile], numbers: &[usize]) -> Result<Vec<Probe>> {
    let start = |&number: &usize| {
        let size = files[number].size();
        files[number].fetch([0..size.min(SAMPLE_BYTES), size.saturating_sub(SAMPLE_BYTES)..size])
    };
    let fetches: Vec<_> = numbers.iter().map(start).collect();
    let mut probes = Vec::new();
    for (&number, fetch) in numbers.iter().zip(fetches) {
        let file = &files[number];
        let ends = fetch.wait().map_err(|failure| failure.within(file))?;
        let head = ends[0].as_slice();
        probes.push(Probe {
            number,
            digest: XxHash3_128::oneshot(&[head, ends[1].as_slice()].concat()),
            is_compressed: codec_of(head).map_err(|failure| failure.within(file))?.is_some(),
            is_columnar: sniff_head(head, file.size()).is_ok_and(Format::is_table),
        });
    }
    Ok(probes)
}

/// How many bytes a stored one yields at the starts of a few compressed files, on average.
fn inflation(files: &[Arc<BlockFile>]) -> Result<usize> {
    let is_telling = |file: &&Arc<BlockFile>| file.is_compressed && file.file.size() > 0;
    let samples = spread(&files.iter().filter(is_telling).collect::<Vec<_>>(), MOST_SAMPLED);
    let sizes = map_on_threads(MOST_SAMPLED, samples, |file| {
        let end = file.file.size().min(INFLATED_SAMPLE_BYTES);
        let mut stream = ByteStream::new(file, Borders { start: 0, step: INFLATION_STEP, end });
        let mut stored = 0;
        let mut measure = || {
            while stream.position() < INFLATED_SAMPLE_BYTES
                && let Some(origin) = stream.origin()?.filter(|&origin| origin < end)
            {
                stored = origin + 1;
                let len = stream.peek()?.len();
                stream.advance(len);
            }
            Ok(())
        };
        // Damage is the same on every rank, and is raised with its line when its rows are due.
        crate::format::tables::row_bytes::unless_damaged(measure())
            .map_err(|failure| failure.within(&file.file))?;
        Ok((stream.position(), stored))
    })?;
    let inflated: usize = sizes.iter().map(|(inflated, _)| inflated).sum();
    let stored: usize = sizes.iter().map(|(_, stored)| stored).sum();
    Ok(((inflated + stored / 2) / stored.max(1)).max(1))
}
