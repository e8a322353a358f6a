//! Goes from one row of JSON to the next.

use memchr::{memchr, memchr_iter};
use stridewise_core::error::Error;

use super::Learner;
use super::lexer::Lexer;
use crate::format::bytes::BYTE_ORDER_MARK;
use crate::format::tables::text::{Fault, Lesson, Text, not_utf8, shown};

/// Has `read` read the object at `start`, unless the line is blank, and says where the next row begins.
#[inline]
pub(super) fn next_row(
    run: &[u8],
    start: usize,
    is_array: bool,
    read: impl FnOnce(&mut Lexer<'_>) -> Result<(), Fault>,
) -> (usize, Result<(), Fault>) {
    let mut lexer = Lexer { bytes: run, at: start, spans_lines: is_array };
    // Files that were joined keep their marks.
    if !is_array && run[start..].starts_with(BYTE_ORDER_MARK) {
        lexer.at += BYTE_ORDER_MARK.len();
    }
    let first = lexer.peek();
    let object = lexer.at;
    let outcome = match first {
        b'{' => read(&mut lexer).and_then(|()| end_row(&mut lexer)),
        b'\n' => return (run.len().min(lexer.at + 1), Ok(())),
        b']' if is_array => end_row(&mut lexer),
        _ => Err(no_object(&mut lexer)),
    };
    let Err(mut fault) = outcome else { return (lexer.at, Ok(())) };
    // A row that is cut short may well end in something that looks like a misfit.
    if fault.is_misfit() {
        lexer.at = object;
        fault = lexer.skip(0).and_then(|()| end_row(&mut lexer)).err().unwrap_or(fault);
    }
    match is_array {
        true => (lexer.at.clamp(start + 1, run.len()), Err(fault.spreading())),
        false => (memchr(b'\n', &run[start..]).map_or(run.len(), |at| start + at + 1), Err(fault)),
    }
}

/// Passes what follows an object.
#[inline]
fn end_row(lexer: &mut Lexer<'_>) -> Result<(), Fault> {
    if !lexer.spans_lines {
        let end = lexer.at;
        if lexer.peek() != b'\n' {
            let fault = lexer.unexpected("the end of the line");
            return Err(match lexer.bytes[end] {
                b'\r' => fault.adding(": lines must end in a line feed, not in a carriage return"),
                _ => fault,
            });
        }
        lexer.at = lexer.bytes.len().min(lexer.at + 1);
    } else if !lexer.has_more(b']', false)? && lexer.peek() != b'\n' {
        let fault = lexer.unexpected("the end of the file");
        return Err(fault.adding(": a table is one array of objects, or one object a line"));
    }
    Ok(())
}

#[cold]
fn no_object(lexer: &mut Lexer<'_>) -> Fault {
    let start = lexer.at;
    match lexer.skip(0) {
        Ok(()) => Fault::broken(format!(
            "a row must be a JSON object, not {}",
            shown(&lexer.bytes[start..lexer.at])
        )),
        Err(_) => Lexer { at: start, ..lexer.clone() }.unexpected("an object"),
    }
}

/// What some rows have shown.
#[derive(Default)]
pub(super) struct Sample {
    pub types: Learner,
    pub rows: usize,
    /// It names its file and line.
    pub first_fault: Option<Error>,
}

impl Lesson for Sample {
    /// Whether the file is an array.
    type Start = bool;

    fn of(&is_array: &bool, text: &Text) -> Self {
        let mut sample = Self::default();
        let mut line = text.line.unwrap_or(1);
        for run in text.runs.iter().map(|run| run.as_slice()) {
            let mut start = 0;
            while start < run.len() {
                let (end, outcome) = next_row(run, start, is_array, |lexer| lexer.skip(0));
                let row = &run[start..end];
                let outcome = outcome.and_then(|()| match simdutf8::compat::from_utf8(row) {
                    Ok(_) => Ok(()),
                    Err(fault) => Err(not_utf8(row[fault.valid_up_to()])),
                });
                let blank = row.len() - row.trim_ascii_start().len();
                match outcome {
                    Ok(()) => {
                        _ = next_row(run, start, is_array, |lexer| {
                            sample.rows += 1;
                            sample.types.value(lexer, 0)
                        });
                    }
                    Err(fault) => {
                        sample.first_fault.get_or_insert_with(|| {
                            let line = line + memchr_iter(b'\n', &run[..start + blank]).count();
                            Error::from(fault)
                                .within(format_args!("{}: line {line}", text.file.file))
                        });
                        if is_array {
                            return sample;
                        }
                    }
                }
                start = end;
            }
            line += memchr_iter(b'\n', run).count();
        }
        sample
    }

    fn merge(&mut self, later: Self) {
        self.types.merge(later.types);
        self.rows += later.rows;
        self.first_fault = self.first_fault.take().or(later.first_fault);
    }

    fn is_telling(&self, fewest_rows: usize) -> bool {
        self.rows >= fewest_rows && !self.types.has_open_type()
    }
}
