//! The input is a whole Arrow IPC or Parquet file.
#![no_main]

use stridewise::TableReader;
use stridewise_core::guard::silence_caught_panics;
use stridewise_fuzz::{file_of, read_column, unless_refused};

// The fuzzer's own hook aborts at any panic, also at one in arrow-rs that the reader would catch.
// That of the reader silences only those.
libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |file: &[u8]| {
    let scan = TableReader::new([file_of(file)]).batch_bytes(1 << 16).scan();
    for table in unless_refused(scan).into_iter().flatten().take(16).filter_map(unless_refused) {
        table
            .tensor_names()
            .iter()
            .flat_map(|name| table.column(name))
            .for_each(|c| read_column(&c));
    }
});
