//! The input is a Megatron dataset, and some damage to its index. If it is read at all, its documents
//! must be the tokens of the `.bin`, each once and in order.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use stridewise::TableReader;
use stridewise_fuzz::{storage_of, unless_refused};

const INDEX: &str = "store://bucket/a.idx";
const DATA: &str = "store://bucket/a.bin";

/// The index of uint8 documents, given as the lengths of their sequences.
fn index_of(documents: &[Vec<u8>]) -> Vec<u8> {
    let lengths = documents.concat();
    let mut index = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0\x01".to_vec();
    index.extend([lengths.len(), documents.len() + 1].map(|n| (n as u64).to_le_bytes()).concat());
    index.extend(lengths.iter().flat_map(|&length| i32::from(length).to_le_bytes()));
    let mut start = 0_u64;
    for length in lengths {
        index.extend(start.to_le_bytes());
        start += u64::from(length);
    }
    let mut bound = 0_u64;
    for sequences in [0].into_iter().chain(documents.iter().map(Vec::len)) {
        bound += sequences as u64;
        index.extend(bound.to_le_bytes());
    }
    index
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let damage: Vec<(u16, u8)> = input.arbitrary()?;
    let documents: Vec<Vec<u8>> = input.arbitrary()?;
    let mut index = index_of(&documents);
    for &(place, byte) in &damage {
        let place = usize::from(place) % index.len();
        index[place] = byte;
    }
    let size = documents.concat().into_iter().map(usize::from).sum();
    let data: Vec<u8> = (0..size).map(|n: usize| (n % 251) as u8).collect();
    let storage = storage_of([(INDEX.to_owned(), index), (DATA.to_owned(), data.clone())]);
    let Some(table) = unless_refused(TableReader::new([INDEX]).storage(storage).read()) else {
        assert!(!damage.is_empty());
        return Ok(());
    };
    let column = table.column("input_ids").unwrap();
    if column.dtype() == stridewise::DType::UInt8 {
        let row = |row| column.get(row).unwrap().unwrap().to_vec::<u8>().unwrap();
        assert_eq!((0..column.len()).flat_map(row).collect::<Vec<_>>(), data);
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
