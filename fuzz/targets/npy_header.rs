//! The first byte picks the version, and the rest is the header's text.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [version, header @ ..] = input else { return };
    let (version, length) = (version % 3 + 1, (header.len() as u32).to_le_bytes());
    let length = &length[..if version == 1 { 2 } else { 4 }];
    let file = [b"\x93NUMPY", &[version, 0][..], length, header, &[1; 960]].concat();
    stridewise_fuzz::read_bundle(file, "a.npy".as_ref());
});
