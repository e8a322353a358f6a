//! Turns the members of one extension into an array. Nothing is unpickled.

use std::sync::Arc;

use arrow_array::builder::BinaryViewBuilder;
use arrow_array::{
    ArrayRef, BinaryArray, Int64Array, LargeBinaryArray, LargeStringArray, StringArray,
};
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_core::tensor::Tensor;

use super::KEY;
use crate::column::arrow::{Encoding, FixedShapes, arrow_buffer_of, arrow_error, holds};
use crate::column::{Column, Dialect, Row, TensorType};
use crate::format::bundle::npy;
use crate::format::tables::blocks::Misfit;
use crate::format::tables::json::Values;

/// A shorter member is copied even from a local file, since a view of it would cost more.
const LEAST_VIEW_BYTES: usize = 1 << 10;

/// What a member holds, by the last part of its extension.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Text,
    Class,
    Json,
    Npy,
    Bytes,
}

impl Content {
    pub fn of(extension: &str) -> Self {
        match extension.rsplit('.').next() {
            Some("txt") => Self::Text,
            Some("cls") => Self::Class,
            Some("json") => Self::Json,
            Some("npy") => Self::Npy,
            _ => Self::Bytes,
        }
    }
}

/// Why a member gives no value.
pub(super) enum Refusal {
    /// It is broken.
    BadRow(Error),
    /// It is sound, but not of the column's type.
    Misfit(Error),
}

/// The values of one column so far.
pub(super) struct ColumnDecoder {
    field: FieldRef,
    values: Held,
    len: usize,
}

enum Held {
    Bytes(Vec<Option<Buffer>>),
    Texts(Vec<Option<String>>),
    Integers(Vec<Option<i64>>),
    Tensors(Tensors, Vec<Option<Tensor>>),
    Json(Box<Values>),
}

impl ColumnDecoder {
    /// A field's type decides before its name does, so that a schema can ask for a `json` as bytes,
    /// or for a `caption` as text.
    pub fn new(field: &FieldRef, is_learnt: bool) -> Result<Self> {
        use DataType::{Binary, BinaryView, Int64, LargeBinary, LargeUtf8, Utf8};
        let name = field.name();
        let values = match (Content::of(name), field.data_type()) {
            (_, Utf8 | LargeUtf8) if name == KEY => Held::Texts(Vec::new()),
            (_, other) if name == KEY => bail!(Type, "column {KEY:?} is text, not {other}"),
            (_, Binary | LargeBinary | BinaryView) => Held::Bytes(Vec::new()),
            (Content::Npy, _) => Held::Tensors(Tensors::of_field(field)?, Vec::new()),
            (content, Utf8 | LargeUtf8) if content != Content::Json => Held::Texts(Vec::new()),
            (content, Int64) if content != Content::Json => Held::Integers(Vec::new()),
            _ => Held::Json(Box::new(Values::new(field, is_learnt)?)),
        };
        Ok(Self { field: field.clone(), values, len: 0 })
    }

    /// Adds the value in a member's `data`, or nothing.
    pub fn push(&mut self, data: &Buffer) -> Result<(), Refusal> {
        let bytes = data.as_slice();
        match &mut self.values {
            Held::Bytes(all) => all.push(Some(data.clone())),
            Held::Texts(all) => all.push(Some(text_in(bytes).map_err(Refusal::BadRow)?.into())),
            Held::Integers(all) => all.push(Some(integer_in(bytes).map_err(Refusal::BadRow)?)),
            Held::Tensors(tensors, all) => {
                let tensor = npy::tensor_in(data).map_err(Refusal::BadRow)?;
                tensors.check(&tensor).map_err(|error| Refusal::Misfit(error.caused_by(Misfit)))?;
                all.push(Some(tensor));
            }
            Held::Json(values) => values.push(bytes).map_err(|fault| match fault.is_bad_row() {
                true => Refusal::BadRow(fault.into()),
                false => Refusal::Misfit(fault.into()),
            })?,
        }
        self.len += 1;
        Ok(())
    }

    /// Adds to the column of the keys.
    pub fn push_key(&mut self, key: &str) {
        if let Held::Texts(all) = &mut self.values {
            all.push(Some(key.to_owned()));
            self.len += 1;
        }
    }

    /// Makes it `len` rows long.
    pub fn fill_with_nulls(&mut self, len: usize) {
        match &mut self.values {
            Held::Bytes(all) => all.resize(len, None),
            Held::Texts(all) => all.resize(len, None),
            Held::Integers(all) => all.resize(len, None),
            Held::Tensors(_, all) => all.resize(len, None),
            Held::Json(values) => (self.len..len).for_each(|_| values.column.pad(true)),
        }
        self.len = len;
    }

    /// Takes back what a bad row has added after the first `len` rows.
    pub fn truncate(&mut self, len: usize) {
        if let Held::Json(values) = &mut self.values {
            values.column.truncate(len.min(self.len));
        }
        self.fill_with_nulls(len);
    }

    /// Bytes stay where they are if they are `mapped`. Others are copied, since they would keep alive
    /// whole blocks that were fetched or inflated, with the members that are not wanted.
    pub fn finish(self, is_mapped: bool) -> Result<ArrayRef> {
        let data_type = self.field.data_type();
        Ok(match self.values {
            Held::Bytes(all) => {
                let slices = all.iter().map(|data| data.as_ref().map(Buffer::as_slice));
                match data_type {
                    DataType::Binary => Arc::new(slices.collect::<BinaryArray>()),
                    DataType::LargeBinary => Arc::new(slices.collect::<LargeBinaryArray>()),
                    _ => views_of(&all, is_mapped)?,
                }
            }
            Held::Texts(all) if *data_type == DataType::Utf8 => Arc::new(StringArray::from(all)),
            Held::Texts(all) => Arc::new(LargeStringArray::from(all)),
            Held::Integers(all) => Arc::new(Int64Array::from(all)),
            Held::Tensors(tensors, all) => tensors.array(&all)?,
            Held::Json(values) => values.column.finish().map_err(arrow_error)?,
        })
    }
}

fn views_of(all: &[Option<Buffer>], is_mapped: bool) -> Result<ArrayRef> {
    let is_copied = |data: &&Buffer| !is_mapped || data.len() < LEAST_VIEW_BYTES;
    let mut copies = try_vec(all.iter().flatten().filter(is_copied).map(Buffer::len).sum())?;
    for data in all.iter().flatten().filter(is_copied) {
        copies.extend_from_slice(data.as_slice());
    }
    if u32::try_from(copies.len()).is_err() {
        bail!(Overflow, "the members of one piece have over 4 GiB");
    }
    let mut views = BinaryViewBuilder::with_capacity(all.len());
    let block_of_copies = views.append_block(copies.into());
    let mut copied = 0;
    for data in all {
        let Some(data) = data else {
            views.append_null();
            continue;
        };
        // The limit on a member keeps its length within 32 bits.
        let len = data.len() as u32;
        let (block, offset) = match is_copied(&data) {
            true => (block_of_copies, copied),
            false => (views.append_block(arrow_buffer_of(data)), 0),
        };
        copied += if block == block_of_copies { len } else { 0 };
        guarded(|| views.try_append_view(block, offset, len))?;
    }
    Ok(Arc::new(views.finish()))
}

fn text_in(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|fault| {
        let place = fault.valid_up_to();
        error!(Format, "not UTF-8 at byte {place}: a schema can ask for the column as binary")
    })
}

fn integer_in(bytes: &[u8]) -> Result<i64> {
    str::from_utf8(bytes.trim_ascii()).ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
        let start = bytes[..bytes.len().min(32)].escape_ascii();
        error!(Format, "\"{start}\" is no int64: a schema can ask for the column as a string")
    })
}

/// The type of a column of npy members: one dtype and rank, and any extents.
pub(super) struct Tensors {
    dtype: DType,
    rank: usize,
    encoding: Encoding,
}

impl Tensors {
    pub fn new(dtype: DType, rank: usize) -> Result<Self> {
        let example = Tensor::zeros(&vec![1; rank], dtype)?;
        let column = Column::from_rows(&[Row::from(&example)], None)?;
        let encoding = match rank {
            1 => Encoding::of_vectors(&column)?,
            _ => Encoding::new(&column, Dialect::Arrow, FixedShapes::IfDeclared)?,
        };
        Ok(Self { dtype, rank, encoding })
    }

    pub fn field(&self, name: &str) -> Result<Field> {
        self.encoding.field(name)
    }

    fn of_field(field: &Field) -> Result<Self> {
        let name = field.name();
        let Some(TensorType { dtype, rank: Some(rank) }) = holds(field).tensor_type() else {
            bail!(Type, "column {name:?} holds tensors or binary, not {}", field.data_type());
        };
        let tensors = Self::new(dtype, rank)?;
        let own = tensors.field(name)?;
        if own.data_type() != field.data_type() {
            bail!(
                Type,
                "column {name:?} is read as {}, not {}",
                own.data_type(),
                field.data_type()
            );
        }
        Ok(tensors)
    }

    fn check(&self, tensor: &Tensor) -> Result<()> {
        let Self { dtype, rank, .. } = *self;
        if tensor.shape().len() != rank || dtype.join_within_kind(tensor.dtype()) != Some(dtype) {
            bail!(
                Format,
                "{} {:?} does not fit the column, which is {dtype} of rank {rank}: a schema can \
                 give it a wider dtype, or ask for it as binary",
                tensor.dtype(),
                tensor.shape()
            );
        }
        Ok(())
    }

    fn array(&self, all: &[Option<Tensor>]) -> Result<ArrayRef> {
        let rows: Vec<_> =
            all.iter().map(|row| row.as_ref().map_or(Row::Null, Row::from)).collect();
        self.encoding.encode(&Column::from_rows(&rows[..], Some(self.dtype))?)
    }
}
