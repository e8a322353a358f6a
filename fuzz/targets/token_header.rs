//! The first bytes pick the options and a magic, and the rest is a flat file of tokens. If it opens,
//! its first and last rows must be read, and be of the length asked for.
#![no_main]

use stridewise::{DType, ErrorKind, TokenReader};
use stridewise_fuzz::storage_of;

const URL: &str = "store://bucket/a.bin";
const DTYPES: [Option<DType>; 4] =
    [None, Some(DType::UInt8), Some(DType::UInt16), Some(DType::Int64)];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [length, stride, choices, rest @ ..] = input else { return };
    let llm_c = |magic: i32| [&magic.to_le_bytes()[..], rest, &[0; 1020]].concat();
    let file = match choices % 4 {
        0 => rest.to_vec(),
        1 => llm_c(20240520),
        2 => llm_c(20240801),
        _ => [&b"\x93NUMPY\x01\0"[..], rest].concat(),
    };
    let length = usize::from(*length);
    let mut reader = TokenReader::new([URL], length).stride(usize::from(*stride));
    if let Some(dtype) = DTYPES[usize::from(choices / 4 % 4)] {
        reader = reader.dtype(dtype);
    }
    match reader.storage(storage_of([(URL.to_owned(), file)])).open() {
        Ok(table) if table.is_empty().unwrap() => {}
        Ok(table) => {
            let column = table.take(&[0, -1]).unwrap().column("input_ids").unwrap();
            assert!((0..2).all(|row| column.get(row).unwrap().unwrap().shape() == [length]));
        }
        Err(error) => {
            assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Value), "{error:?}");
        }
    }
});
