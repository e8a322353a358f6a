//! Errors keep their cause, and warnings wait until they are taken.

use std::error::Error as _;
use std::io;

use stridewise_core::error::{Error, error};
use stridewise_core::warnings::{take_warnings, warn};

#[test]
fn a_cause_survives_places_and_clones() {
    let error = Error::from(io::Error::from_raw_os_error(2)).at_row(3).within("a.parquet");
    let copy = error.clone();
    drop(error);
    let cause = copy.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    assert!(error!(Value, "our own").source().is_none());
}

#[test]
fn only_the_row_at_fault_is_renamed() {
    let error = error!(Value, "unlike row 7").at_row(7).within("column \"row 7\"");
    let moved = error.renumber_row(|row| row + 1000);
    assert_eq!(moved.row(), Some(1007));
    let named = moved.rename_row(|row| format!("é.arrow: row {row}"));
    assert_eq!(named.to_string(), "column \"row 7\": é.arrow: row 1007: unlike row 7");
    assert_eq!(named.row(), None);
}

#[test]
fn warnings_are_kept_once_each_and_within_a_bound() {
    for text in ["first", "second", "first"] {
        warn(text);
    }
    assert_eq!(take_warnings(), ["first", "second"]);
    assert!(take_warnings().is_empty());
    (0..130).for_each(|number| warn(number.to_string()));
    assert_eq!(take_warnings()[99..], ["99", "30 more warnings were left out"]);
}
