//! Our reader and writer against the parquet crate's, on seeded random nested columns.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{Field, Fields};
use arrow_select::concat::concat_batches;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterVersion};
use stridewise_store::location::Location;

use super::ParquetWriter;
use crate::format::tables::file::{Request, Selection, TableSink};
use crate::format::tables::opening::open_files;
use crate::format::tables::read_ahead::ReadAhead;

const CASES: u64 = 150;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn field(&mut self, name: &str, array: &ArrayRef) -> Arc<Field> {
        let nullable = array.null_count() > 0 || self.below(2) == 0;
        Arc::new(Field::new(name, array.data_type().clone(), nullable))
    }

    fn array(&mut self, len: usize, depth: usize) -> ArrayRef {
        let rarity = self.pick(&[0, 0, 2, 30]);
        let nulls = (rarity > 0).then(|| (0..len).map(|_| self.below(rarity) > 0).collect());
        if depth == 0 {
            return self.leaf(len, nulls);
        }
        match self.below(4) {
            0 => {
                let children = [self.array(len, depth - 1), self.array(len, 0)];
                let fields = [self.field("a", &children[0]), self.field("b", &children[1])];
                Arc::new(StructArray::new(Fields::from(fields), children.into(), nulls))
            }
            1 => {
                let size = 1 + self.below(4);
                let items = self.array(len * size, depth - 1);
                let item = self.field("item", &items);
                Arc::new(FixedSizeListArray::new(item, size as i32, items, nulls))
            }
            _ => {
                let longest = self.pick(&[2, 5, if depth == 1 { 60 } else { 8 }]);
                let offsets = OffsetBuffer::from_lengths((0..len).map(|_| self.below(longest)));
                let items = self.array(offsets[len] as usize, depth - 1);
                Arc::new(ListArray::new(self.field("item", &items), offsets, items, nulls))
            }
        }
    }

    fn leaf(&mut self, len: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let (kind, spread) = (self.below(9), self.pick(&[1, 3, 300, 1 << 30]));
        let scale = self.pick(&[1, -1, 0x1234_5678_9abc_def1]);
        let values = (0..len).map(|_| (self.below(spread) as i64).wrapping_mul(scale));
        match kind {
            0 => Arc::new(BooleanArray::new(values.map(|v| v & 1 == 1).collect(), nulls)),
            1 => Arc::new(Int8Array::new(values.map(|v| v as i8).collect(), nulls)),
            2 => Arc::new(UInt8Array::new(values.map(|v| v as u8).collect(), nulls)),
            3 => Arc::new(Int16Array::new(values.map(|v| v as i16).collect(), nulls)),
            4 => Arc::new(UInt32Array::new(values.map(|v| v as u32).collect(), nulls)),
            5 => Arc::new(Int64Array::new(values.collect(), nulls)),
            6 => Arc::new(Float32Array::new(values.map(|v| v as f32).collect(), nulls)),
            7 => {
                let bytes = values.flat_map(|v| (v as i16).to_le_bytes()).collect();
                Arc::new(FixedSizeBinaryArray::new(2, bytes, nulls))
            }
            _ => {
                let (offsets, text, _) =
                    StringArray::from_iter_values(values.map(|v| v.to_string())).into_parts();
                Arc::new(StringArray::new(offsets, text, nulls))
            }
        }
    }

    fn batch(&mut self) -> RecordBatch {
        let len = 2 + self.below(120);
        let columns = ["x", "y", "z"].map(|name| {
            let depth = self.below(4);
            (name, self.array(len, depth))
        });
        RecordBatch::try_from_iter(columns).unwrap().slice(1, len - 1)
    }
}

/// These `columns` of the file's `rows`, decoded about `nbytes` at a time.
fn read(
    path: &Path,
    columns: &[usize],
    rows: Range<usize>,
    read_ahead: ReadAhead,
    nbytes: usize,
) -> RecordBatch {
    let (mut opened, _) =
        open_files(&[Location::local(path).open().unwrap()], &Default::default()).unwrap();
    let file = opened.remove(0).contents;
    let schema = Arc::new(file.schema().project(columns).unwrap());
    let selection = Selection {
        columns: columns.to_vec(),
        schema: schema.clone(),
        mapping: Default::default(),
    };
    let (selection, mut batches, mut first) = (Arc::new(selection), Vec::new(), 0);
    for (part, own) in file.parts().into_iter().enumerate() {
        let rows = rows.start.saturating_sub(first)..rows.end.saturating_sub(first).min(own.rows);
        first += own.rows;
        if !rows.is_empty() {
            let request = Request {
                keeps_dictionaries: false,
                selection: selection.clone(),
                part,
                rows,
                read_ahead: read_ahead.clone(),
            };
            let mut reader = file.clone().open(request).unwrap();
            batches.extend(std::iter::from_fn(|| reader.next(usize::MAX, nbytes).unwrap()));
        }
    }
    concat_batches(&schema, &batches).unwrap()
}

#[test]
fn we_read_what_the_parquet_crate_writes() {
    for seed in 0..CASES {
        let mut random = Random(seed);
        let batch = random.batch();
        let mut properties = WriterProperties::builder()
            .set_writer_version(
                random.pick(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]),
            )
            .set_compression(random.pick(&[
                Compression::UNCOMPRESSED,
                Compression::SNAPPY,
                Compression::LZ4,
            ]))
            .set_dictionary_enabled(random.below(2) == 0)
            .set_dictionary_page_size_limit(random.pick(&[40, 1 << 20]))
            .set_data_page_size_limit(random.pick(&[30, 500, 1 << 20]))
            .set_write_batch_size(7)
            .set_max_row_group_row_count(Some(random.pick(&[17, 1000])));
        let text = format!("{:?}", batch.schema());
        if !text.contains("Boolean") && !text.contains("Utf8") && random.below(2) == 0 {
            properties = properties.set_encoding(Encoding::BYTE_STREAM_SPLIT);
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer =
            ArrowWriter::try_new(file.as_file(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();

        let (path, len) = (file.path(), batch.num_rows());
        assert_eq!(read(path, &[0, 1, 2], 0..len, ReadAhead::Whole, 1 << 30), batch, "seed {seed}");
        let (nbytes, expected) = (random.pick(&[1, 200, 3000]), batch.project(&[0, 2]).unwrap());
        assert_eq!(
            read(path, &[0, 2], 0..len, ReadAhead::Scan(1), nbytes),
            expected,
            "seed {seed}"
        );
        let start = random.below(len);
        let rows = start..start + 1 + random.below(len - start);
        let expected = expected.slice(start, rows.len());
        assert_eq!(read(path, &[0, 2], rows, ReadAhead::none(9), nbytes), expected, "seed {seed}");
    }
}

#[test]
fn the_parquet_crate_reads_what_we_write() {
    for seed in 0..CASES {
        let mut random = Random(!seed);
        let batch = random.batch();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.parquet");
        let codecs = ["", "zstd", "lz4", "snappy", "gzip"].map(|name| name.parse().ok());
        let (codec, group_bytes) = (random.pick(&codecs), random.pick(&[300, 1 << 20]));
        let file = Location::local(&path).create().unwrap();
        let mut writer =
            Box::new(ParquetWriter::new(file, &batch.schema(), codec, group_bytes).unwrap());
        let cut = random.below(batch.num_rows());
        writer.write(batch.slice(0, cut)).unwrap();
        writer.write(batch.slice(cut, batch.num_rows() - cut)).unwrap();
        writer.finish().unwrap().commit().unwrap();

        let reader = ParquetRecordBatchReader::try_new(File::open(&path).unwrap(), 1000).unwrap();
        let parts: Vec<_> = reader.map(Result::unwrap).collect();
        assert_eq!(concat_batches(&batch.schema(), &parts).unwrap(), batch, "seed {seed}");
    }
}
