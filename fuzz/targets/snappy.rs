//! The input is a block of snappy, and is also compressed to make a sound one. Our decoder must give
//! what the snap crate gives, and refuse what it refuses.
#![no_main]

#[path = "../../crates/table/src/format/tables/codec/snappy.rs"]
mod snappy;

/// A block that claims more is refused by both.
const ROOM: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let len = snap::raw::decompress_len(input).map_or(0, |len| len.min(ROOM));
    let mut ours = vec![0; len];
    let mut theirs = vec![0; len];
    let found = snappy::decompress(input, &mut ours).ok().map(|len| &ours[..len]);
    let expected = snap::raw::Decoder::new().decompress(input, &mut theirs);
    assert_eq!(found, expected.ok().map(|len| &theirs[..len]));

    let stored = snap::raw::Encoder::new().compress_vec(input).unwrap();
    let mut plain = vec![0; input.len()];
    assert_eq!(snappy::decompress(&stored, &mut plain), Ok(input.len()));
    assert_eq!(plain, input);
});
