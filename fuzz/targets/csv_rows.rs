//! The input is read as CSV, which may be refused, but only as a format error. It is also taken for
//! the fields of a table, which must come back as they were written, in pieces of any size.
#![no_main]

use libfuzzer_sys::arbitrary::Unstructured;
use stridewise::{Result, TableReader};
use stridewise_fuzz::{storage_of, texts_in_pieces, unless_refused};

const URL: &str = "store://bucket/a.csv";

fn reader_of(text: &[u8]) -> TableReader {
    TableReader::new([URL]).storage(storage_of([(URL.to_owned(), text.to_vec())]))
}

fn count_rows(reader: TableReader) -> Result<usize> {
    reader.scan()?.map(|table| Ok(table?.len())).sum()
}

/// `field` as RFC 4180 writes it. Quotes within a field that needs none around it may stay bare.
fn written(field: &str, is_quoted: bool) -> String {
    match is_quoted
        || field.is_empty()
        || field.starts_with('"')
        || field.contains([',', '\r', '\n'])
    {
        true => format!("\"{}\"", field.replace('"', "\"\"")),
        false => field.to_owned(),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(table) = unless_refused(reader_of(input).read()) {
        assert_eq!(count_rows(reader_of(input).batch_bytes(1)).unwrap(), table.len());
    }

    let Ok((newline, rows)) = Unstructured::new(input).arbitrary::<(u8, Vec<(&str, &str, bool)>)>()
    else {
        return;
    };
    let newline = ["\n", "\r\n", "\r"][usize::from(newline) % 3];
    // The first row makes both columns text.
    let mut text = format!("a,b{newline}x,x{newline}");
    for &(a, b, is_quoted) in &rows {
        text +=
            &format!("{},{}{newline}", written(&format!("x{a}"), is_quoted), written(b, is_quoted));
    }
    // A zero byte before the first line feed marks a file as binary.
    if newline == "\r" && text.contains('\0') {
        return;
    }
    let expected =
        ["x"].into_iter().chain(rows.iter().map(|row| row.1)).map(|b| Some(b.to_owned()));
    assert_eq!(
        texts_in_pieces(reader_of(text.as_bytes()), "b").unwrap(),
        expected.collect::<Vec<_>>()
    );
});
