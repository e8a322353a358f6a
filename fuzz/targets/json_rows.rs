//! The input is JSON Lines, or a JSON array. What serde_json reads, we read too, and pieces of any
//! size hold the same rows. Learning the types may refuse the file, but only as a format error.
#![no_main]

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use serde_json::Value;
use stridewise::{Table, TableReader};
use stridewise_fuzz::{storage_of, texts_in_pieces, unless_refused};

const URL: &str = "store://bucket/a.json";

/// The one column `a`, which keeps any value as it is written.
fn schema() -> Table {
    let json = HashMap::from([("ARROW:extension:name".to_owned(), "arrow.json".to_owned())]);
    let schema =
        Arc::new(Schema::new(vec![Field::new("a", DataType::Utf8, true).with_metadata(json)]));
    Table::from_arrow60(schema, Vec::new()).unwrap()
}

/// The objects that serde_json finds, if it takes the whole text.
fn objects_in(text: &[u8]) -> Option<Vec<serde_json::Map<String, Value>>> {
    if text.trim_ascii_start().starts_with(b"[") {
        return serde_json::from_slice(text).ok();
    }
    let is_filled = |line: &&[u8]| line.iter().any(|byte| !b" \t\r".contains(byte));
    let lines = text.split(|&byte| byte == b'\n').filter(is_filled);
    lines.map(|line| serde_json::from_slice(line).ok()).collect()
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let reader = TableReader::new([URL]).storage(storage_of([(URL.to_owned(), text.to_vec())]));
    unless_refused(reader.read());
    let found = texts_in_pieces(reader.schema(schema()), "a");
    let Some(objects) = objects_in(text) else { return };
    match found {
        Ok(found) => {
            let value =
                |json: Option<String>| json.map(|json| serde_json::from_str(&json).unwrap());
            let found: Vec<Option<Value>> = found.into_iter().map(value).collect();
            let expected = objects.iter().map(|row| row.get("a").filter(|a| !a.is_null()).cloned());
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
        // serde_json keeps the last of two values.
        Err(error) => assert!(error.to_string().contains("comes twice"), "{error}"),
    }
});
