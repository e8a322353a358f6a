//! Works out a table's columns from the first samples of a few of its files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, ErrorKind, Result, error};

use super::KEY;
use super::columns::{Content, Tensors};
use super::samples::{Item, Samples};
use crate::format::bundle::npy;
use crate::format::tables::blocks::{BlockFile, Borders, ByteStream};
use crate::format::tables::file::PIECE_BYTES;
use crate::format::tables::json::Learner;

/// The samples that begin within this many bytes of an archive's start are learnt from. Every rank
/// fetches them.
const LEARNT_BYTES: usize = 2 << 20;
/// This many are learnt from however large they are, as in Hugging Face's datasets.
const FEWEST_SAMPLES: usize = 5;
const MOST_COLUMNS: usize = 4096;

/// What the members of one extension have shown.
#[derive(Default)]
struct Seen {
    json: Option<Learner>,
    tensors: Option<(DType, usize)>,
}

#[derive(Default)]
struct Columns {
    /// In the order in which they first came.
    seen: Vec<(String, Seen)>,
    places: HashMap<String, usize>,
}

/// The columns of the first samples of `files`, or with `is_thorough` of all.
pub(super) fn schema_of(files: &[Arc<BlockFile>], is_thorough: bool) -> Result<SchemaRef> {
    let mut columns = Columns::default();
    for file in files {
        let end = if is_thorough { file.file.size() } else { LEARNT_BYTES };
        let mut stream = ByteStream::new(file, Borders { start: 0, step: PIECE_BYTES, end });
        stream.expect(if is_thorough { end } else { 0 });
        match columns.learn(&mut stream, is_thorough) {
            // Damage is raised when its rows are due, unless it leaves nothing to learn from.
            Err(error) if error.kind() == ErrorKind::Format && !columns.seen.is_empty() => {}
            learnt => learnt.map_err(|error| error.within(&file.file))?,
        }
    }
    let mut fields = vec![Field::new(KEY, DataType::LargeUtf8, true)];
    for (name, seen) in columns.seen {
        fields.push(seen.field(&name)?);
    }
    Ok(Arc::new(Schema::new(fields)))
}

impl Columns {
    fn learn(&mut self, stream: &mut ByteStream, is_thorough: bool) -> Result<()> {
        let mut samples = Samples::default();
        let mut count = 0;
        while samples.origin(stream)?.is_some()
            && (is_thorough || count < FEWEST_SAMPLES || stream.position() < LEARNT_BYTES)
        {
            stream.begin_piece();
            samples.visit(stream, |item, stream| self.add(item, stream))?;
            count += 1;
        }
        Ok(())
    }

    /// A broken member teaches nothing. It is a bad row when it is read.
    fn add(&mut self, item: &Item, stream: &mut ByteStream) -> Result<()> {
        let extension = item.extension();
        let place = match self.places.get(&*extension) {
            Some(&place) => place,
            None if extension == KEY => return item.member.skip(stream),
            None if self.seen.len() == MOST_COLUMNS => return Err(too_many_columns(item)),
            None => {
                self.places.insert(extension.to_string(), self.seen.len());
                self.seen.push((extension.to_string(), Seen::default()));
                self.seen.len() - 1
            }
        };
        let seen = &mut self.seen[place].1;
        match Content::of(&extension) {
            Content::Json => {
                let data = item.member.read(stream, None)?;
                _ = seen.json.get_or_insert_default().learn(data.as_slice());
            }
            Content::Npy => {
                if let Ok(tensor) = npy::tensor_in(&item.member.read(stream, None)?) {
                    let (dtype, _) =
                        seen.tensors.get_or_insert((tensor.dtype(), tensor.shape().len()));
                    *dtype = dtype.join_within_kind(tensor.dtype()).unwrap_or(*dtype);
                }
            }
            Content::Text | Content::Class | Content::Bytes => item.member.skip(stream)?,
        }
        Ok(())
    }
}

impl Seen {
    fn field(self, name: &str) -> Result<Field> {
        let data_type = match Content::of(name) {
            Content::Text => DataType::LargeUtf8,
            Content::Class => DataType::Int64,
            Content::Json => self.json.unwrap_or_default().data_type(),
            Content::Bytes => DataType::BinaryView,
            Content::Npy => {
                // If none could be read, any type will do: each says why when it is read.
                let (dtype, rank) = self.tensors.unwrap_or((DType::Float32, 1));
                return Tensors::new(dtype, rank)?.field(name);
            }
        };
        Ok(Field::new(name, data_type, true))
    }
}

fn too_many_columns(item: &Item) -> Error {
    item.member.blame(error!(
        Value,
        "the members have more than {MOST_COLUMNS} extensions, which is the limit. A key ends at \
         the first dot of a member's name, so rename members that have a dot before their number"
    ))
}
