//! Passes over the tags that programs put before and after a stream of frames.

use super::little_endian;

/// `bytes` without the ID3v2 tags that begin them, or the zeros that pad those.
pub(super) fn after_id3(mut bytes: &[u8]) -> &[u8] {
    const HEADER: usize = 10;
    const HAS_FOOTER: u8 = 0x10;
    while let Some(&[b'I', b'D', b'3', 2..=4, _, flags, ref size @ ..]) =
        bytes.first_chunk::<HEADER>()
    {
        let size = size.iter().fold(0, |size, &byte| size << 7 | usize::from(byte & 0x7F));
        let footer = if flags & HAS_FOOTER != 0 { HEADER } else { 0 };
        bytes = bytes.get(HEADER + size + footer..).unwrap_or_default();
        bytes = &bytes[bytes.iter().take_while(|&&byte| byte == 0).count()..];
    }
    bytes
}

/// `bytes` without the ID3v1, Lyrics3 and APE tags that end them.
pub(super) fn before_trailers(mut bytes: &[u8]) -> &[u8] {
    const ID3V1: usize = 128;
    if let Some((rest, [b'T', b'A', b'G', ..])) = bytes.split_last_chunk::<ID3V1>() {
        bytes = rest;
    }
    while let Some(len) = ape_len(bytes).or_else(|| lyrics_len(bytes))
        && let Some(rest) = bytes.len().checked_sub(len).filter(|_| len > 0)
    {
        bytes = &bytes[..rest];
    }
    bytes
}

fn ape_len(bytes: &[u8]) -> Option<usize> {
    const FOOTER: usize = 32;
    let footer = bytes.last_chunk::<FOOTER>().filter(|footer| footer.starts_with(b"APETAGEX"))?;
    let has_header = footer[23] & 0x80 != 0;
    Some(little_endian(footer, 12, 4).ok()? as usize + if has_header { FOOTER } else { 0 })
}

fn lyrics_len(bytes: &[u8]) -> Option<usize> {
    let footer = bytes.last_chunk::<15>()?;
    let digits = footer.strip_suffix(b"LYRICS200")?;
    Some(str::from_utf8(digits).ok()?.parse::<usize>().ok()? + footer.len())
}
