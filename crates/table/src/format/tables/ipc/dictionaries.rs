//! The dictionaries that are in force at any record batch.
//!
//! A stream may replace or extend a dictionary between two batches. Only the messages that count
//! for the batch at hand are fetched.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_ipc::reader::read_dictionary;
use arrow_schema::{DataType, Field, SchemaRef};
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::guarded;
use stridewise_core::interrupt::checkpoint;
use stridewise_store::file::StoredFile;

use super::inflate::{Inflated, inflate};
use super::message::{Frame, parse};
use crate::column::arrow::arrow_buffer_of;
use crate::format::tables::memo::Memo;
use crate::format::tables::types::children;

/// The values of dictionaries, by their ids.
pub(super) type Values = HashMap<i64, ArrayRef>;

pub(super) struct Dictionaries {
    file: StoredFile,
    schema: SchemaRef,
    /// Each dictionary's messages, in order.
    updates: HashMap<i64, Vec<Update>>,
    /// The form of each that was last decoded, and how many of its messages made it.
    latest: Memo<HashMap<i64, (usize, ArrayRef)>>,
}

struct Update {
    /// Its place among all the messages.
    position: usize,
    is_delta: bool,
    frame: Frame,
}

/// The id of a dictionary-encoded field.
pub(super) fn id_of(field: &Field) -> Option<i64> {
    #[expect(deprecated, reason = "arrow-rs's own reader has no other link to a dictionary")]
    field.dict_id()
}

impl Dictionaries {
    pub fn new(file: &StoredFile, schema: &SchemaRef) -> Self {
        let (updates, latest) = Default::default();
        Self { file: file.clone(), schema: schema.clone(), updates, latest }
    }

    pub fn add(&mut self, id: i64, is_delta: bool, position: usize, frame: Frame) {
        self.updates.entry(id).or_default().push(Update { position, is_delta, frame });
    }

    /// Those that `fields` use in the message at `position`.
    pub fn at<'a>(
        &self,
        position: usize,
        fields: impl IntoIterator<Item = &'a Field>,
    ) -> Result<Values> {
        let mut values = Values::new();
        if self.updates.is_empty() {
            return Ok(values);
        }
        let mut unvisited: Vec<&Field> = fields.into_iter().collect();
        while let Some(field) = unvisited.pop() {
            match (field.data_type(), id_of(field)) {
                (DataType::Dictionary(_, value_type), Some(id)) => {
                    values.extend(self.one(id, value_type, position)?.map(|array| (id, array)));
                }
                (other, _) => unvisited.extend(children(other).into_iter().map(AsRef::as_ref)),
            }
        }
        Ok(values)
    }

    /// A dictionary as it is at `position`. One that only nulls refer to may have no message.
    fn one(&self, id: i64, value_type: &DataType, position: usize) -> Result<Option<ArrayRef>> {
        let updates = self.updates.get(&id).map_or(&[][..], Vec::as_slice);
        let count = updates.partition_point(|update| update.position < position);
        let latest = self.latest.with(|latest| latest.get(&id).cloned()).flatten();
        let latest = latest.filter(|(made_of, _)| *made_of <= count);
        let (done, mut array) = latest.map_or((0, None), |(done, array)| (done, Some(array)));
        let undone = &updates[done..count];
        let needed = &undone[undone.iter().rposition(|update| !update.is_delta).unwrap_or(0)..];

        let fetches = needed.iter().map(|update| Ok(self.file.fetch(update.frame.buffers()?)));
        for (update, fetch) in needed.iter().zip(fetches.collect::<Result<Vec<_>>>()?) {
            checkpoint()?;
            let nested = children(value_type).into_iter().map(AsRef::as_ref);
            let mut known = self.at(update.position, nested)?;
            known.extend(array.map(|array| (id, array)));
            let Inflated { header, body } = inflate(&update.frame, &fetch.wait()?, usize::MAX)?;
            let (message, _) = parse(&header)?;
            let Some(entries) = message.header_as_dictionary_batch() else {
                bail!(Format, "damaged Arrow metadata: a dictionary's header overlaps itself");
            };
            let (body, version) = (arrow_buffer_of(&body), message.version());
            guarded(|| read_dictionary(&body, entries, &self.schema, &mut known, &version))?;
            array = known.remove(&id);
        }
        if let Some(array) = &array {
            self.latest.with(|latest| latest.insert(id, (count, array.clone())));
        }
        Ok(array)
    }
}
