//! The input picks a Parquet file and some of its rows, and damages what a reader uses to find
//! them. An undamaged file must give those rows. A damaged one must be refused, or give as many.
#![no_main]

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, ListArray, RecordBatch, StringArray};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use stridewise::{Table, TableReader};
use stridewise_core::guard::silence_caught_panics;
use stridewise_fuzz::{file_of, storage_of, unless_refused};
use stridewise_table::format::tables::Demand;

/// Enough that the reader seeks to the later rows of each column, and does not read up to them.
const ROWS: usize = 1000;
const URL: &str = "store://bucket/rows.parquet";
/// How a page's header begins: its kind (data, dictionary or data of version 2) as a Thrift field.
const HEADERS: [[u8; 3]; 3] = [[0x15, 0, 0x15], [0x15, 4, 0x15], [0x15, 6, 0x15]];
/// The offset indexes and the footer lie within this many bytes of the end.
const TAIL_BYTES: usize = 1500;
/// How far after the start of a header damage may be, which reaches the page's levels.
const REACH: usize = 63;

struct File {
    bytes: Vec<u8>,
    /// The places near which damage is done.
    marks: Vec<usize>,
}

static FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    let zstd = Compression::ZSTD(Default::default());
    let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::LZ4_RAW, zstd];
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let mut files = Vec::new();
    for (number, codec) in codecs.into_iter().enumerate() {
        for (version, has_index) in versions.into_iter().flat_map(|v| [(v, false), (v, true)]) {
            let properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_statistics_enabled(EnabledStatistics::None)
                .set_offset_index_disabled(!has_index)
                .set_dictionary_enabled(number % 2 == 0)
                .set_dictionary_page_size_limit(2000)
                .set_write_batch_size(16)
                .set_data_page_size_limit(4000);
            files.push(write(properties.build()));
        }
    }
    files
});

/// Numbers that do not compress. Some rows are null, and some empty.
fn numbers(row: usize) -> Option<Vec<i64>> {
    let noise =
        |n: usize| (n + 100 * row).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(n as u32);
    (!row.is_multiple_of(11)).then(|| (0..row % 37).map(|n| noise(n) as i64).collect())
}

fn text(row: usize) -> String {
    format!("{:x?}", numbers(row))
}

fn write(properties: WriterProperties) -> File {
    let lists = (0..ROWS).map(|row| numbers(row).map(|values| values.into_iter().map(Some)));
    let columns: [(_, ArrayRef); 2] = [
        ("numbers", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("text", Arc::new(StringArray::from_iter_values((0..ROWS).map(text)))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    let bytes = writer.into_inner().unwrap();
    let is_header = |&at: &usize| HEADERS.iter().any(|header| bytes[at..].starts_with(header));
    let tail = (bytes.len() - TAIL_BYTES..bytes.len()).step_by(REACH);
    let marks = (0..bytes.len()).filter(is_header).chain(tail).collect();
    File { bytes, marks }
}

fn read(reader: &TableReader, rows: Range<usize>) -> Option<Table> {
    let shards = unless_refused(reader.shards())?;
    // A damaged footer may claim fewer rows, or other columns.
    let names: Vec<_> = shards.schema().column_names().into_iter().map(String::from).collect();
    if rows.end > shards.parts().first()?.rows || names != ["numbers", "text"] {
        return None;
    }
    let pieces: stridewise::Result<Vec<_>> =
        shards.open(0, rows, &names, Demand::all(&shards.parts()[0])).and_then(Iterator::collect);
    unless_refused(pieces.and_then(|pieces| Table::concat(&pieces)))
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let file = input.choose(&FILES)?;
    let start = input.choose_index(ROWS)?;
    let rows = start..ROWS.min(start + input.int_in_range(1..=60)?);
    let (is_local, mut bytes) = (input.arbitrary()?, file.bytes.clone());
    for _ in 0..input.int_in_range(0..=4)? {
        let at = input.choose(&file.marks)? + input.int_in_range(0..=REACH)?;
        bytes[at.min(file.bytes.len() - 1)] ^= input.arbitrary::<u8>()?;
    }
    let is_sound = bytes == file.bytes;
    let reader = match is_local {
        true => TableReader::new([file_of(&bytes)]),
        false => TableReader::new([URL]).storage(storage_of([(URL.into(), bytes)])),
    };
    let table = read(&reader, rows.clone());
    assert!(table.as_ref().is_none_or(|table| table.len() == rows.len()));
    if is_sound {
        let table = table.unwrap();
        let (column, texts) =
            (table.column("numbers").unwrap(), table.strings("text", None).unwrap());
        for (at, row) in rows.enumerate() {
            let found = column.get(at).unwrap().map(|tensor| tensor.to_vec().unwrap());
            assert_eq!((found, texts[at].as_deref()), (numbers(row), Some(&*text(row))));
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |input: &[u8]| {
    run(Unstructured::new(input)).unwrap_or_default()
});
