//! Takes the samples of one piece out of an archive, to be decoded on another thread.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use stridewise_core::error::{Error, Result, error};
use stridewise_core::memory::Buffer;

use super::KEY;
use super::columns::{ColumnDecoder, Refusal};
use super::samples::{Item, Samples};
use crate::format::tables::blocks::{BlockFile, ByteStream, Cutter, Misfit, Parse, Parsed, Wanted};
use crate::format::tables::file::batch_of;
use crate::format::tables::spelled;

/// The least distance between the samples whose places are kept for later walks.
const LANDMARK_BYTES: usize = 2 << 20;

pub(super) struct SampleCutter {
    /// The place of each column in the table's schema.
    numbers: Arc<HashMap<String, usize>>,
    is_learnt: bool,
    file: Arc<BlockFile>,
    wanted: Wanted,
    samples: Samples,
    /// For each column of the table, its place among those wanted.
    places: Vec<Option<usize>>,
    /// For each column of the table, the number of the last sample that had it.
    last_seen: Vec<usize>,
    /// How many samples have been cut.
    count: usize,
}

/// The samples of a piece, with the data of the members that are wanted.
struct Piece {
    schema: SchemaRef,
    is_learnt: bool,
    /// Whether the data are views of a local file.
    is_mapped: bool,
    /// Each key, and its range of `members`.
    samples: Vec<(String, Range<usize>)>,
    /// Each with its column.
    members: Vec<(usize, Buffer)>,
    bad: Vec<Error>,
}

impl SampleCutter {
    pub fn new(
        numbers: Arc<HashMap<String, usize>>,
        is_learnt: bool,
        file: Arc<BlockFile>,
        wanted: Wanted,
    ) -> Self {
        let mut places = vec![None; numbers.values().max().map_or(0, |last| last + 1)];
        for (place, field) in wanted.schema.fields().iter().enumerate() {
            if let Some(&number) = numbers.get(field.name()) {
                places[number] = Some(place);
            }
        }
        let last_seen = vec![0; places.len()];
        let samples = Samples::default();
        Self { numbers, is_learnt, file, wanted, samples, places, last_seen, count: 0 }
    }

    /// Adds the next sample to `piece`, as a row or as a bad one.
    fn take_sample(&mut self, stream: &mut ByteStream, piece: &mut Piece) -> Result<()> {
        self.count += 1;
        let first = piece.members.len();
        let mut key = None;
        let mut repeated = None;
        let mapped = piece.is_mapped.then_some(&self.file.file);
        self.samples.visit(stream, |item, stream| {
            key.get_or_insert_with(|| spelled(item.key()));
            let extension = item.extension();
            let number = self.numbers.get(&*extension).filter(|_| extension != KEY);
            let Some(&number) = number else {
                return match self.wanted.refuses_new_columns {
                    true => Err(new_column(item)),
                    false => item.member.skip(stream),
                };
            };
            if std::mem::replace(&mut self.last_seen[number], self.count) == self.count {
                let twice = || error!(Format, "its sample has another {extension:?} before it");
                repeated.get_or_insert_with(|| item.member.blame(twice()));
            }
            match self.places[number].filter(|_| repeated.is_none()) {
                Some(place) => piece.members.push((place, item.member.read(stream, mapped)?)),
                None => item.member.skip(stream)?,
            }
            Ok(())
        })?;
        match repeated {
            Some(error) => {
                piece.members.truncate(first);
                piece.bad.push(error);
            }
            None => piece.samples.push((key.unwrap_or_default(), first..piece.members.len())),
        }
        Ok(())
    }
}

impl Cutter for SampleCutter {
    fn skip(&mut self, stream: &mut ByteStream, end: usize) -> Result<()> {
        if end == 0 {
            return Ok(());
        }
        let (mut landmark, _) = self.file.marks.before(end);
        stream.skip(landmark)?;
        while let Some(origin) = self.samples.origin(stream)?.filter(|&origin| origin < end) {
            if !self.file.is_compressed && origin - landmark >= LANDMARK_BYTES {
                landmark = origin;
                self.file.marks.note_line(landmark, 0);
            }
            // The limit on a piece holds for a sample that is passed over, too.
            stream.begin_piece();
            self.samples.visit(stream, |item, stream| item.member.skip(stream))?;
        }
        Ok(())
    }

    fn cut(&mut self, stream: &mut ByteStream, end: usize) -> Result<Parse> {
        let mut piece = Piece {
            schema: self.wanted.schema.clone(),
            is_learnt: self.is_learnt,
            is_mapped: self.file.file.is_local() && !self.file.is_compressed,
            samples: Vec::new(),
            members: Vec::new(),
            bad: Vec::new(),
        };
        while self.samples.origin(stream)?.is_some_and(|origin| origin < end) {
            self.take_sample(stream, &mut piece)?;
        }
        Ok(Box::new(move || piece.decode()))
    }
}

impl Piece {
    fn decode(mut self) -> Result<Parsed> {
        let fields = self.schema.fields();
        let columns = fields.iter().map(|field| ColumnDecoder::new(field, self.is_learnt));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let key_column = fields.iter().position(|field| field.name() == KEY);
        let mut rows = 0;
        'samples: for (key, members) in &self.samples {
            for (column, data) in &self.members[members.clone()] {
                let blame = |error: Error| {
                    let name = format!("{key}.{}", fields[*column].name());
                    error.into_format().within(format_args!("member {name:?}"))
                };
                match columns[*column].push(data) {
                    Ok(()) => {}
                    Err(Refusal::Misfit(error)) => return Err(blame(error)),
                    Err(Refusal::BadRow(error)) => {
                        self.bad.push(blame(error));
                        columns.iter_mut().for_each(|column| column.truncate(rows));
                        continue 'samples;
                    }
                }
            }
            if let Some(column) = key_column {
                columns[column].push_key(key);
            }
            rows += 1;
            columns.iter_mut().for_each(|column| column.fill_with_nulls(rows));
        }
        let arrays = columns.into_iter().map(|column| column.finish(self.is_mapped));
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(Parsed { batch: batch_of(&self.schema, arrays, rows)?, bad: self.bad })
    }
}

fn new_column(item: &Item) -> Error {
    let error = error!(
        Format,
        "the first samples, from which the columns were learnt, have no {:?}: name the columns \
         to read, or give them all in a schema",
        item.extension()
    );
    item.member.blame(error.caused_by(Misfit))
}
