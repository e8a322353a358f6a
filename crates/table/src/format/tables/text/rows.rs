//! Parses the rows of a piece, and sets the broken ones aside.

use memchr::memchr_iter;
use stridewise_core::error::{Error, Result};

use super::{Children, Fault, Text};
use crate::column::arrow::arrow_error;
use crate::format::tables::blocks::{Parsed, Wanted};
use crate::format::tables::file::batch_of;
use crate::format::tables::format_options::FormatOptions;
use crate::format::tables::listing::Spelling;

/// So many bad rows on end mean that the format is wrong, and not the rows.
const MOST_BAD_ON_END: usize = 100;
/// The rows in this many bytes tell how much room the columns need.
const TELLING_BYTES: usize = 32 << 10;
const SPARE_ROOM: f64 = 1.15;

/// The columns of a piece in the making.
pub(in crate::format::tables) struct Rows<'a> {
    text: &'a Text,
    wanted: &'a Wanted,
    /// What to tell of a value that does not fit.
    remedy: &'static str,
    pub columns: Children,
    pub len: usize,
    bad: Vec<Error>,
    bad_on_end: usize,
    /// How far into the text its lines have been counted, and how many ended there.
    counted: (usize, usize),
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a Text, wanted: &'a Wanted, options: &FormatOptions) -> Result<Self> {
        let is_learnt = options.is_learnt();
        let remedy = match (is_learnt, options.spelling) {
            (false, _) => "",
            (true, Spelling::Keywords) => {
                ". The types were learnt from other rows: give them with schema=, where \
                 pyarrow.json_() takes any JSON value, or leave the column out with columns="
            }
            (true, Spelling::Flags) => {
                ". The types were learnt from other rows: leave the column out with --skip"
            }
        };
        Ok(Self {
            text,
            wanted,
            remedy,
            columns: Children::new(wanted.schema.fields(), is_learnt, wanted.refuses_new_columns)?,
            len: 0,
            bad: Vec::new(),
            bad_on_end: 0,
            counted: (0, 0),
        })
    }

    /// Parses all the text. `read_row` is given a run and a place in it. It adds the row there, if the
    /// line is not blank, and says where the next begins, also if it fails.
    #[inline]
    pub fn parse(
        mut self,
        mut read_row: impl FnMut(&mut Self, &[u8], usize) -> (usize, Result<(), Fault>),
    ) -> Result<Parsed> {
        let mut passed = 0;
        let mut has_room = false;
        for run in &self.text.runs {
            let run = run.as_slice();
            let mut invalid = first_invalid(run, 0);
            let mut start = 0;
            while start < run.len() {
                let len = self.len;
                let (end, mut outcome) = read_row(&mut self, run, start);
                if invalid < end {
                    if outcome.as_ref().err().is_none_or(Fault::is_misfit) {
                        outcome = Err(not_utf8(run[invalid]));
                    }
                    invalid = first_invalid(run, end);
                }
                match outcome {
                    Ok(()) if self.len > len => self.bad_on_end = 0,
                    Ok(()) => {}
                    Err(fault) => {
                        let blank =
                            run[start..end].len() - run[start..end].trim_ascii_start().len();
                        self.set_aside(fault, len, passed + start + blank)?;
                    }
                }
                start = end;
                if !has_room && passed + start >= TELLING_BYTES {
                    has_room = true;
                    let factor = SPARE_ROOM * self.text.len() as f64 / (passed + start) as f64;
                    self.columns.builders.iter_mut().for_each(|column| column.reserve(factor));
                }
            }
            passed += run.len();
        }
        let arrays = self.columns.finish().map_err(arrow_error)?;
        Ok(Parsed { batch: batch_of(&self.wanted.schema, arrays, self.len)?, bad: self.bad })
    }

    /// Takes back the row at `offset` of the text, which came after `len` others.
    #[cold]
    fn set_aside(&mut self, fault: Fault, len: usize, offset: usize) -> Result<()> {
        let is_bad_row = fault.is_bad_row();
        let fault = if fault.is_misfit() { fault.adding(self.remedy) } else { fault };
        let error = Error::from(fault).within(self.place(offset));
        if !is_bad_row {
            return Err(error);
        }
        self.columns.truncate(len);
        self.len = len;
        self.bad.push(error);
        self.bad_on_end += 1;
        if self.bad_on_end >= MOST_BAD_ON_END {
            let first = &self.bad[self.bad.len() - MOST_BAD_ON_END];
            let message = format!("{first} (the first of {MOST_BAD_ON_END} bad rows on end)");
            return Err(Error::new(first.kind(), message));
        }
        Ok(())
    }

    fn place(&mut self, offset: usize) -> String {
        let Text { file, runs, position, line, newline, .. } = self.text;
        let (from, mut lines) = self.counted;
        let mut start = 0;
        for run in runs {
            let within = |at: usize| at.saturating_sub(start).min(run.len());
            lines += memchr_iter(*newline, &run.as_slice()[within(from)..within(offset)]).count();
            start += run.len();
        }
        self.counted = (offset, lines);
        match line.or_else(|| file.marks.line_at(&file.file, *position)) {
            Some(first) => format!("line {}", first + lines),
            None => format!("the line at byte {}", position + offset),
        }
    }
}

/// Where the first byte from `start` on that is not UTF-8 lies, if any does.
fn first_invalid(bytes: &[u8], start: usize) -> usize {
    simdutf8::compat::from_utf8(&bytes[start..])
        .map_or_else(|fault| start + fault.valid_up_to(), |_| usize::MAX)
}

pub(in crate::format::tables) fn not_utf8(byte: u8) -> Fault {
    Fault::broken(format!(
        "the byte {byte:#04x} is not UTF-8: if the file has another encoding, save it as UTF-8"
    ))
}
