//! What the targets that read files share.
#![cfg(feature = "files")]

mod bucket;

use std::path::{Path, PathBuf};

pub use bucket::storage_of;
use stridewise::{Bundle, Column, ErrorKind, Result, TableReader, Tensor};

/// The value, or nothing if a file was refused as it should be.
pub fn unless_refused<T>(outcome: Result<T>) -> Option<T> {
    let proper = |kind| matches!(kind, ErrorKind::Format | ErrorKind::Memory);
    outcome.inspect_err(|error| assert!(proper(error.kind()), "{error:?}")).ok()
}

/// A column of text, read in the smallest pieces.
pub fn texts_in_pieces(reader: TableReader, name: &str) -> Result<Vec<Option<String>>> {
    let pieces = reader.batch_bytes(1).scan()?.map(|table| table?.strings(name, None));
    Ok(pieces.collect::<Result<Vec<_>>>()?.concat())
}

/// A name in the temporary folder that no other process uses.
pub fn own_path() -> PathBuf {
    std::env::temp_dir().join(format!("stridewise-fuzz-{}", std::process::id()))
}

/// A file of this process that holds `bytes`.
pub fn file_of(bytes: &[u8]) -> PathBuf {
    let path = own_path();
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Opens `bytes` as the bundle at `path`, and reads every value.
pub fn read_bundle(bytes: Vec<u8>, path: &Path) {
    let bundle = Bundle::parse(stridewise::Buffer::from_vec(bytes), path);
    for bundle in bundle.iter() {
        bundle.names().filter_map(|name| bundle.get(name).ok()).for_each(read_tensor);
    }
}

/// Reads the first rows' values.
pub fn read_column(column: &Column) {
    (0..column.len().min(64)).filter_map(|row| column.get(row).unwrap()).for_each(read_tensor);
}

fn read_tensor(tensor: Tensor) {
    tensor.digest().unwrap();
}
