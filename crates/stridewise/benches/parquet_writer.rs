//! Times our Parquet writer against the parquet crate's, which gets all the cores and the best of
//! several settings. Run it with `cargo bench -p stridewise --bench parquet_writer`.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Int32Array, Int64Array, ListArray, RecordBatch,
    UInt8Array,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::basic::Compression as CrateCompression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use stridewise::{Compression, Dialect, WriteOptions, read_table, write_table};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ROUNDS: usize = 3;
/// The crate is given each row group in this many slices, so that its levels stay in the cache.
const SLICES: usize = 16;

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (source, target) = (folder.path().join("t.arrow"), folder.path().join("t.parquet"));
    println!("| Rows | Codec | Ours, ms | The crate, ms | Lead |\n|---|---|--:|--:|--:|");
    for (name, column) in columns() {
        let batch = RecordBatch::try_from_iter([("x", column)])?;
        let mut ipc =
            arrow_ipc::writer::FileWriter::try_new(File::create(&source)?, &batch.schema())?;
        ipc.write(&batch)?;
        ipc.finish()?;
        let table = read_table(&source)?;

        let codecs = [
            ("none", None, CrateCompression::UNCOMPRESSED),
            ("snappy", Some(Compression::Snappy), CrateCompression::SNAPPY),
        ];
        for (codec, own_codec, crate_codec) in codecs {
            let options = WriteOptions::new().dialect(Dialect::List).compression(own_codec);
            let ours =
                milliseconds(&batch, &target, || Ok(write_table(&table, &target, &options)?))?;
            let mut theirs = f64::INFINITY;
            for has_dictionary in [false, true] {
                let properties = WriterProperties::builder()
                    .set_compression(crate_codec)
                    .set_dictionary_enabled(has_dictionary)
                    .set_statistics_enabled(EnabledStatistics::None)
                    .set_write_batch_size(16 << 10)
                    .build();
                let write = || write_with_crate(&batch, &target, properties.clone());
                theirs = theirs.min(milliseconds(&batch, &target, write)?);
            }
            println!("| {name} | {codec} | {ours:.1} | {theirs:.1} | {:.1} |", theirs / ours);
        }
    }
    Ok(())
}

/// Lists of numbers are all that our own writer handles.
fn columns() -> [(&'static str, ArrayRef); 6] {
    let floats = |count| -> ArrayRef {
        Arc::new(Float32Array::from_iter_values(noise(count).map(|n| n as f32)))
    };
    let tokens = |count| -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(noise(count).map(|n| (n % 50_000) as i32)))
    };
    let ids = |count| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(noise(count).map(|n| (n % 100_000) as i64)))
    };
    let bytes = |count| -> ArrayRef {
        Arc::new(UInt8Array::from_iter_values(noise(count).map(|n| n as u8)))
    };
    let masks = |count| -> ArrayRef {
        Arc::new(BooleanArray::from(noise(count).map(|n| n % 2 == 0).collect::<Vec<_>>()))
    };
    let up_to = |longest: usize, rows| noise(rows).map(move |n| n % (longest + 1));
    let boxes = |count| lists(std::iter::repeat_n(4, count), floats);
    [
        ("100 of up to 128,000 float32", lists(up_to(128_000, 100), floats)),
        ("200 of up to 100,000 uint8", lists(up_to(100_000, 200), bytes)),
        ("6,000 of up to 2,047 int32 tokens", lists(up_to(2047, 6000), tokens)),
        ("600,000 of up to 10 int64 ids", lists(up_to(10, 600_000), ids)),
        ("300,000 of up to 64 booleans", lists(up_to(64, 300_000), masks)),
        ("400,000 of up to 4 lists of 4 float32", lists(up_to(4, 400_000), boxes)),
    ]
}

/// Numbers of 31 bits, from a linear congruential generator.
fn noise(count: usize) -> impl Iterator<Item = usize> {
    let mut state = count as u64;
    (0..count).map(move |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    })
}

fn lists(lengths: impl Iterator<Item = usize>, items: impl Fn(usize) -> ArrayRef) -> ArrayRef {
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let items = items(offsets[offsets.len() - 1] as usize);
    let field = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(field.into(), offsets, items, None))
}

/// The best time of `write`, which must leave the rows of `batch` at `path`.
fn milliseconds(batch: &RecordBatch, path: &Path, write: impl Fn() -> Result<()>) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        // Replacing a file would time the freeing of the old one too.
        _ = std::fs::remove_file(path);
        let start = Instant::now();
        write()?;
        best = best.min(start.elapsed().as_secs_f64() * 1e3);
    }
    let mut reader = ParquetRecordBatchReader::try_new(File::open(path)?, batch.num_rows())?;
    let found = reader.next().ok_or("no rows were written")??;
    assert!(contents(found.column(0)) == contents(batch.column(0)), "wrong rows were written");
    Ok(best)
}

/// The offsets at each depth of some lists, and their values. Writers name the fields differently.
fn contents(mut array: &ArrayRef) -> (Vec<&[i32]>, &ArrayRef) {
    let mut offsets = Vec::new();
    while let Some(lists) = array.as_list_opt::<i32>() {
        offsets.push(lists.value_offsets());
        array = lists.values();
    }
    (offsets, array)
}

/// Writes a batch of one leaf, with a row group for each thread.
fn write_with_crate(batch: &RecordBatch, path: &Path, properties: WriterProperties) -> Result<()> {
    let writer = ArrowWriter::try_new(File::create(path)?, batch.schema(), Some(properties))?;
    let (mut file, factory) = writer.into_serialized_writer()?;
    let field = batch.schema_ref().field(0);
    let encode = |mut writer: ArrowColumnWriter, rows: ArrayRef| -> Result<ArrowColumnChunk> {
        for slice in split(&rows, SLICES) {
            writer.write(&compute_leaves(field, &slice)?[0])?;
        }
        Ok(writer.close()?)
    };
    std::thread::scope(|scope| -> Result<()> {
        let mut threads = Vec::new();
        for (group, rows) in split(batch.column(0), stridewise::get_num_threads()).enumerate() {
            let writer = factory.create_column_writers(group)?.remove(0);
            threads.push(scope.spawn(move || encode(writer, rows)));
        }
        for thread in threads {
            let mut group = file.next_row_group()?;
            thread.join().map_err(|_| "a thread panicked")??.append_to_row_group(&mut group)?;
            group.close()?;
        }
        Ok(())
    })?;
    file.close()?;
    Ok(())
}

/// About `count` slices of equal length.
fn split(array: &ArrayRef, count: usize) -> impl Iterator<Item = ArrayRef> {
    let step = array.len().div_ceil(count);
    (0..array.len())
        .step_by(step)
        .map(move |start| array.slice(start, step.min(array.len() - start)))
}
