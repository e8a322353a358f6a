//! The input is JSON, tried as the index of the corpus's shards and as one file's header.
#![no_main]

const INDEX: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/corpus/safetensors/sharded/index");

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    stridewise_fuzz::read_bundle(json.to_vec(), INDEX.as_ref());
    let file = [&(json.len() as u64).to_le_bytes(), json, &[1; 24]].concat();
    stridewise_fuzz::read_bundle(file, "a.safetensors".as_ref());
});
