//! Learns the types of a file's fields.

use super::cells::Kinds;
use super::fields::Fields;
use super::header::Header;
use crate::format::bytes::unmarked;
use crate::format::tables::text::{Lesson, Text};

/// What some rows have shown of each field.
#[derive(Default)]
pub(super) struct Sample {
    pub kinds: Vec<Kinds>,
    rows: usize,
}

impl Header {
    /// Whether `row` is the header again, as in files that were joined.
    pub fn is_repeated_in(&self, row: &[u8]) -> bool {
        self.names.len() > 1 && unmarked(row).trim_ascii_end() == self.text
    }
}

impl Lesson for Sample {
    type Start = Header;

    fn of(header: &Header, text: &Text) -> Self {
        let mut sample = Self { kinds: vec![Kinds::default(); header.names.len()], rows: 0 };
        let mut row = Vec::new();
        for run in text.runs.iter().map(|run| run.as_slice()) {
            let mut start = 0;
            while start < run.len() {
                let mut fields = Fields::new(run, start, header.dialect);
                row.clear();
                row.extend(fields.by_ref().take(header.names.len()));
                let is_sound = fields.by_ref().count() == 0
                    && row.len() == header.names.len()
                    && fields.fault.is_none()
                    && !header.is_repeated_in(&run[start..fields.at]);
                if is_sound {
                    sample.kinds.iter_mut().zip(&row).for_each(|(kinds, &field)| kinds.add(field));
                    sample.rows += 1;
                }
                start = fields.at;
            }
        }
        sample
    }

    fn merge(&mut self, later: Self) {
        self.kinds.resize(later.kinds.len(), Kinds::default());
        self.kinds.iter_mut().zip(later.kinds).for_each(|(own, later)| own.merge(later));
        self.rows += later.rows;
    }

    fn is_telling(&self, fewest_rows: usize) -> bool {
        self.rows >= fewest_rows && !self.kinds.iter().any(|kinds| kinds.is_open())
    }
}
