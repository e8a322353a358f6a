//! The boxes of an MP4 or M4A file, by ISO/IEC 14496-12: where the packets of its first track of
//! sound are, and which of their samples are to be heard.

use stridewise_core::error::{Result, error};
use stridewise_core::memory::try_vec;

use super::{Clip, aac, big_endian, broken, bytes_at, cut_short};

pub(super) fn begins(bytes: &[u8]) -> bool {
    // HEIF and AVIF images have the same boxes.
    let is_image = |brand: &[u8]| matches!(brand, [b'h', b'e', ..] | b"avif" | b"avis" | b"mif1");
    bytes.get(4..8) == Some(b"ftyp") && !bytes.get(8..12).is_some_and(is_image)
}

/// A track of AAC.
pub(super) struct Track<'a> {
    /// The codec's own header.
    pub config: &'a [u8],
    /// The rate that the track's description gives, or 0.
    pub rate: u32,
    pub packets: Vec<&'a [u8]>,
    /// The decoded seconds that are heard.
    pub heard: std::ops::Range<f64>,
}

pub(super) fn open(bytes: &[u8]) -> Result<Clip<'_>> {
    let movie = required(bytes, &[b"moov"])?;
    if find(movie, &[b"mvex"])?.is_some() {
        return Ok(Clip::Lacking("fragmented MP4", None));
    }
    let track = track_of_sound(movie)?;
    let tables = required(track, &[b"mdia", b"minf", b"stbl"])?;
    let descriptions = required(tables, &[b"stsd"])?.get(8..).unwrap_or_default();
    let (codec, description) = boxes(descriptions).next().ok_or_else(cut_short)??;
    let config = if codec == b"mp4a" { aac_config(description)? } else { None };
    let Some(config) = config else {
        return Ok(Clip::Lacking("MP4 without AAC", None));
    };
    let Some(heard) = heard(movie, track, tables)? else {
        return Ok(Clip::Lacking("MP4 with several edits", None));
    };
    let rate = big_endian(description, 24, 2)? as u32;
    aac::open(Track { config, rate, packets: packets(bytes, tables)?, heard })
}

/// The type and the body of each box in `bytes`.
fn boxes(mut bytes: &[u8]) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
    let mut take = move || {
        let all = std::mem::take(&mut bytes);
        // QuickTime may end a list with four zeros.
        if all.len() < 8 {
            return Ok(None);
        }
        let (header, size) = match big_endian(all, 0, 4)? {
            0 => (8, all.len()),
            1 => (16, big_endian(all, 8, 8)? as usize),
            size => (8, size as usize),
        };
        let body = all.get(header..size).ok_or_else(cut_short)?;
        bytes = &all[size..];
        Ok(Some((&all[4..8], body)))
    };
    std::iter::from_fn(move || take().transpose())
}

/// The body of the first box at a `path` of types.
fn find<'a>(bytes: &'a [u8], path: &[&[u8; 4]]) -> Result<Option<&'a [u8]>> {
    let Some((wanted, deeper)) = path.split_first() else { return Ok(Some(bytes)) };
    for found in boxes(bytes) {
        let (kind, body) = found?;
        if kind == *wanted {
            return find(body, deeper);
        }
    }
    Ok(None)
}

fn required<'a>(bytes: &'a [u8], path: &[&[u8; 4]]) -> Result<&'a [u8]> {
    let name = path[path.len() - 1].escape_ascii();
    find(bytes, path)?
        .ok_or_else(|| error!(Format, "the file is truncated, or lacks its {name} box"))
}

fn track_of_sound(movie: &[u8]) -> Result<&[u8]> {
    for found in boxes(movie) {
        if let (b"trak", track) = found?
            && required(track, &[b"mdia", b"hdlr"])?.get(8..12) == Some(b"soun")
        {
            return Ok(track);
        }
    }
    Err(error!(Format, "the file has no track of sound"))
}

/// The entries, of `width` bytes each, of a box that is a version, a count and a table.
fn entries(table: &[u8], width: usize) -> Result<std::slice::ChunksExact<'_, u8>> {
    Ok(bytes_at(table, 8, big_endian(table, 4, 4)? as usize * width)?.chunks_exact(width))
}

/// The AudioSpecificConfig in the description of an `mp4a` track, if its codec is AAC.
fn aac_config(description: &[u8]) -> Result<Option<&[u8]>> {
    // QuickTime's later versions have more fields, and one more box around the one that we need.
    let fields = match big_endian(description, 8, 2)? {
        1 => 44,
        2 => 64,
        _ => 28,
    };
    let children = description.get(fields..).unwrap_or_default();
    let children = find(children, &[b"wave"])?.unwrap_or(children);
    let stream = descriptor(required(children, &[b"esds"])?, 4, 3)?;
    let has_options = big_endian(stream, 2, 1)? & 0xE0 != 0;
    if has_options {
        return Ok(None);
    }
    let decoder = descriptor(stream, 3, 4)?;
    let is_aac = matches!(big_endian(decoder, 0, 1)?, 0x40 | 0x67);
    is_aac.then(|| descriptor(decoder, 13, 5)).transpose()
}

/// The body of the descriptor at `at`, which must have this `tag`.
fn descriptor(bytes: &[u8], mut at: usize, tag: u64) -> Result<&[u8]> {
    if big_endian(bytes, at, 1)? != tag {
        return Err(broken("the description of its codec is out of order"));
    }
    let mut len = 0;
    for _ in 0..4 {
        at += 1;
        let byte = big_endian(bytes, at, 1)?;
        len = len << 7 | (byte & 0x7F) as usize;
        if byte < 0x80 {
            break;
        }
    }
    bytes_at(bytes, at + 1, len)
}

/// Packets lie in chunks. The tables give each packet's size, each chunk's place in the file, and how
/// many packets the chunks of each run hold.
fn packets<'a>(file: &'a [u8], tables: &[u8]) -> Result<Vec<&'a [u8]>> {
    let sizes = required(tables, &[b"stsz"])?;
    let common_size = big_endian(sizes, 4, 4)? as usize;
    let count = big_endian(sizes, 8, 4)? as usize;
    if count.saturating_mul(common_size.max(4)) > file.len() {
        return Err(cut_short());
    }
    let chunks = match find(tables, &[b"co64"])? {
        Some(places) => entries(places, 8)?,
        None => entries(required(tables, &[b"stco"])?, 4)?,
    };
    let mut runs = entries(required(tables, &[b"stsc"])?, 12)?.peekable();

    let mut packets = try_vec(count)?;
    let mut in_a_chunk = 0;
    for (number, place) in (1u32..).zip(chunks) {
        if let Some(run) = runs.next_if(|run| run.starts_with(&number.to_be_bytes())) {
            in_a_chunk = big_endian(run, 4, 4)? as usize;
        }
        let mut at = big_endian(place, 0, place.len())? as usize;
        for packet in packets.len()..count.min(packets.len() + in_a_chunk) {
            let size = match common_size {
                0 => big_endian(sizes, 12 + 4 * packet, 4)? as usize,
                size => size,
            };
            packets.push(bytes_at(file, at, size)?);
            at += size;
        }
    }
    if packets.len() < count { Err(broken("its chunks lack packets")) } else { Ok(packets) }
}

/// The seconds of the track that are left once the encoder's delay and padding are dropped, unless
/// they are not one range.
fn heard(movie: &[u8], track: &[u8], tables: &[u8]) -> Result<Option<std::ops::Range<f64>>> {
    let track_ticks = ticks_a_second(required(track, &[b"mdia", b"mdhd"])?)?;
    let mut end = 0.0;
    for run in entries(required(tables, &[b"stts"])?, 8)? {
        end += (big_endian(run, 0, 4)? * big_endian(run, 4, 4)?) as f64 / track_ticks;
    }
    let Some(list) = find(track, &[b"edts", b"elst"])? else {
        let stated = itunes_gaps(movie).map(|[delay, _, len]| [delay, delay + len]);
        let [start, stop] = stated.map_or([0.0, end], |ends| ends.map(|at| at / track_ticks));
        return Ok(Some(start..stop.min(end)));
    };
    let width = if big_endian(list, 0, 1)? == 1 { 8 } else { 4 };
    // An edit that starts at -1 is a pause.
    let mut edits = entries(list, 2 * width + 4)?.filter(|edit| edit[width] < 0x80);
    let Some(edit) = edits.next() else { return Ok(Some(0.0..end)) };
    let start = big_endian(edit, width, width)? as f64 / track_ticks;
    // Its duration is in the movie's ticks, which are coarser than the track's own end.
    let tick = 1.0 / ticks_a_second(required(movie, &[b"mvhd"])?)?;
    let stop = start + big_endian(edit, 0, width)? as f64 * tick;
    let is_shorter = stop > start && stop + tick <= end;
    Ok(edits.next().is_none().then_some(start..if is_shorter { stop } else { end }))
}

/// Of a movie's or a track's header.
fn ticks_a_second(header: &[u8]) -> Result<f64> {
    match big_endian(header, if big_endian(header, 0, 1)? == 1 { 20 } else { 12 }, 4)? {
        0 => Err(broken("its time has no unit")),
        ticks => Ok(ticks as f64),
    }
}

/// The delay, the padding and the length, which Apple's encoders write in a tag instead of an edit.
fn itunes_gaps(movie: &[u8]) -> Option<[f64; 3]> {
    const NAME: &[u8] = b"iTunSMPB";
    let tags = find(movie, &[b"udta"]).ok()??;
    let after_name = &tags[memchr::memmem::find(tags, NAME)? + NAME.len()..];
    let text = str::from_utf8(find(after_name, &[b"data"]).ok()??.get(8..)?).ok()?;
    let mut numbers = text.split_whitespace().skip(1).map(|hex| u64::from_str_radix(hex, 16).ok());
    let gaps = [numbers.next()??, numbers.next()??, numbers.next()??];
    (gaps[2] > 0).then(|| gaps.map(|number| number as f64))
}
