//! The input is the members of a tar archive, and some damage to it. Reading may refuse the file,
//! but a scan must give the rows that reading it whole does. Headers get their checksums here, which
//! the fuzzer would never find.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use stridewise::{ErrorKind, Table, TableReader};
use stridewise_fuzz::storage_of;

const URL: &str = "store://bucket/a.tar";
const KEYS: [&str; 6] = ["a", "b", "d.e/a", "d/._a", "__m__/a", ""];
const EXTENSIONS: [&str; 7] = [".jpg", ".txt", ".cls", ".json", ".npy", ".x.TXT", ""];
const TYPES: &[u8] = b"00000\0LxKg125S?";

fn add_member(archive: &mut Vec<u8>, input: &mut Unstructured<'_>) -> Result<()> {
    let name = [*input.choose(&KEYS)?, *input.choose(&EXTENSIONS)?].concat();
    let kind = *input.choose(TYPES)?;
    let mut data = input.arbitrary::<&[u8]>()?.to_vec();
    if name.ends_with(".npy") {
        data = [&b"\x93NUMPY\x01\0"[..], &data[..]].concat();
    }
    let mut header = [0; 512];
    header[..name.len()].copy_from_slice(name.as_bytes());
    header[124..135].copy_from_slice(format!("{:011o}", data.len()).as_bytes());
    header[156] = kind;
    header[257..265].copy_from_slice(b"ustar\x0000");
    for _ in 0..input.int_in_range(0..=3)? {
        header[input.int_in_range(0..=511)?] = input.arbitrary()?;
    }
    header[148..156].fill(b' ');
    let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    archive.extend(header.into_iter().chain(data));
    archive.resize(archive.len().next_multiple_of(512), 0);
    Ok(())
}

fn keys_of(table: Table) -> Vec<Option<String>> {
    table.strings("__key__", None).unwrap()
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let cut = input.arbitrary::<Option<u16>>()?;
    let mut archive = Vec::new();
    while !input.is_empty() {
        add_member(&mut archive, &mut input)?;
    }
    archive.extend([0; 1024]);
    archive.truncate(cut.map_or(usize::MAX, usize::from));
    let reader = TableReader::new([URL]).storage(storage_of([(URL.to_owned(), archive)]));
    let scanned = reader.clone().batch_rows(2).scan().and_then(|scan| {
        scan.map(|table| table.map(keys_of)).collect::<stridewise::Result<Vec<_>>>()
    });
    match (reader.read().map(keys_of), scanned) {
        (Ok(whole), Ok(scanned)) => assert_eq!(whole, scanned.concat()),
        (Err(error), _) | (_, Err(error)) => {
            let kinds = [ErrorKind::Format, ErrorKind::Value, ErrorKind::Memory];
            assert!(kinds.contains(&error.kind()), "{error:?}");
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
