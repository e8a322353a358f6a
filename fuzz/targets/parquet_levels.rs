//! The input is the encoded levels of the pages of a column of lists of lists. If a naive decoder
//! finds tensors in them the reader must give those, and it must not otherwise.
#![no_main]

use std::sync::Arc;

use bytes::Bytes;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use stridewise::{Table, TableReader};
use stridewise_fuzz::{file_of, unless_refused};

/// Definition levels: 0 a null row, 1 an empty one, 2 an empty inner list, 3 a value.
const SCHEMA: &str = "message m { optional group x (LIST) { repeated group list {
    required group element (LIST) { repeated group list { required int32 element; } } } } }";

type Rows = Vec<Option<Vec<Vec<i32>>>>;

/// The first `count` levels of two bits each.
fn naive_levels(mut bytes: &[u8], count: usize) -> Option<Vec<u8>> {
    let mut levels = Vec::new();
    while levels.len() < count {
        let digits = bytes.split_off(..=bytes.iter().take(10).position(|&byte| byte < 0x80)?)?;
        let header =
            digits.iter().rev().fold(0_u64, |sum, digit| sum << 7 | u64::from(digit & 0x7f));
        let run = u32::try_from(header >> 1).ok()? as usize;
        if header & 1 == 0 {
            levels.extend(vec![*bytes.split_off_first()?; run.min(count)]);
        } else {
            let packed = bytes.split_off(..bytes.len().min(run * 2))?;
            levels.extend(packed.iter().flat_map(|byte| [0, 2, 4, 6].map(|at| byte >> at & 3)));
        }
    }
    levels.truncate(count);
    Some(levels)
}

/// Each page's values count up from 0.
fn naive_rows(pages: &[(usize, [&[u8]; 2])]) -> Option<Rows> {
    let mut rows = Rows::new();
    for &(count, [repetitions, definitions]) in pages {
        let mut values = 0..;
        for levels in
            naive_levels(repetitions, count)?.into_iter().zip(naive_levels(definitions, count)?)
        {
            let mut inner =
                || if levels.1 == 3 { Vec::from_iter(values.next()) } else { Vec::new() };
            match levels {
                (0, 0) => rows.push(None),
                (0, 1) => rows.push(Some(Vec::new())),
                (0, 2 | 3) => rows.push(Some(vec![inner()])),
                (1, 2 | 3) => {
                    rows.last_mut()?.as_mut().filter(|row| !row.is_empty())?.push(inner())
                }
                (2, 3) => rows
                    .last_mut()?
                    .as_mut()?
                    .last_mut()
                    .filter(|list| !list.is_empty())?
                    .extend(inner()),
                (1 | 2, 0 | 1) | (2, 2) => {}
                _ => return None,
            }
        }
    }
    rows.iter()
        .flatten()
        .all(|row| row.iter().all(|list| list.len() == row[0].len()))
        .then_some(rows)
}

fn parquet_file(pages: &[(usize, [&[u8]; 2])], rows: usize) -> parquet::errors::Result<Vec<u8>> {
    let mut chunk = TrackedWrite::new(Vec::new());
    for &(count, levels) in pages {
        let sections =
            levels.iter().flat_map(|bytes| [&(bytes.len() as u32).to_le_bytes(), *bytes].concat());
        let buf: Bytes = sections.chain((0..count as i32).flat_map(i32::to_le_bytes)).collect();
        let len = buf.len();
        let page = Page::DataPage {
            buf,
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        SerializedPageWriter::new(&mut chunk).write_page(CompressedPage::new(page, len))?;
    }
    let chunk = Bytes::from(chunk.into_inner()?);
    let schema = Arc::new(parquet::schema::parser::parse_message_type(SCHEMA)?);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default())?;
    let summary = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: rows as u64,
        metadata: ColumnChunkMetaData::builder(file.schema_descr().column(0))
            .set_num_values(pages.iter().map(|page| page.0 as i64).sum())
            .set_total_compressed_size(chunk.len() as i64)
            .build()?,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    let mut group = file.next_row_group()?;
    group.append_column(&chunk, summary)?;
    group.close()?;
    file.into_inner()
}

fn rows_of(table: Table) -> stridewise::Result<Rows> {
    let column = table.column("x")?;
    let nested = |row: stridewise::Tensor| {
        let (values, width) = (row.to_vec::<i32>().unwrap(), row.shape()[1]);
        (0..row.shape()[0]).map(|list| values[list * width..][..width].to_vec()).collect()
    };
    (0..column.len()).map(|row| Ok(column.get(row)?.map(nested))).collect()
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let (mut pages, batch_bytes) = (Vec::new(), input.int_in_range(1..=256)?);
    for _ in 0..input.int_in_range(1..=4)? {
        let count = input.int_in_range(1..=200)?;
        let mut levels = || input.int_in_range(0..=40).and_then(|len| input.bytes(len));
        pages.push((count, [levels()?, levels()?]));
    }
    // The footer claims a row at least.
    let expected = naive_rows(&pages).filter(|rows| !rows.is_empty());
    let starts =
        pages.iter().flat_map(|&(count, [repetitions, _])| naive_levels(repetitions, count));
    let rows = starts.flatten().filter(|&level| level == 0).count().max(1);
    let reader =
        TableReader::new([file_of(&parquet_file(&pages, rows).unwrap())]).batch_bytes(batch_bytes);
    assert_eq!(unless_refused(reader.read().and_then(rows_of)), expected);
    let scanned = reader.scan().and_then(|scan| scan.map(|table| rows_of(table?)).collect());
    assert_eq!(unless_refused(scanned).map(|parts: Vec<Rows>| parts.concat()), expected);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
