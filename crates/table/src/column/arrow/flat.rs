//! Storage with one flat list of elements per row, whose shape lies in the type or beside the list.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StructArray};
use arrow_buffer::NullBuffer;
use arrow_schema::Field;
use stridewise_core::dtype::{DType, Kind, Scalar};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::layout::{Dims, MAX_RANK, check_rank};

use super::arrow_error;
use super::decoder::{Decoded, Reading, Unstated};
use super::elements::{self, Elements};
use super::lists::Lists;
use crate::column::Form;
use crate::column::index::{RowIndex, check_count};

/// Rows between two looks for an interrupt.
pub(super) const ROWS_PER_CHECKPOINT: usize = 1 << 16;

/// Reads lists that all hold a tensor of `shape`.
pub(super) fn read_fixed(array: &dyn Array, shape: &[usize], reading: &Reading) -> Result<Decoded> {
    let lists = Lists::expect(array)?;
    let elements = Elements::read_span(lists.items, lists.span(0..array.len()), reading.dtype)?;
    let form = Form::Declared(reading.logical(shape));
    let Some(length) = lists.fixed_length() else {
        let shape_of = |row, found: &mut Dims| {
            found.extend_from_slice(shape);
            Ok(!lists.is_null(row))
        };
        let index = index_rows(array.len(), shape.len(), &lists, &elements, reading, shape_of)?;
        return Ok(reading.ragged(elements, index, form, Unstated::NONE));
    };
    check_count(shape, length)?;
    if elements.has_nulls() {
        for row in (0..array.len()).filter(|&row| !lists.is_null(row)) {
            elements.place(lists.range(row)?).map_err(|error| reading.blame(error, row))?;
        }
    }
    reading.stacked(elements, array.len(), shape, lists.nulls.cloned())
}

/// Reads a struct's list `data`. `shape_of` appends a row's extents, and tells whether it has any.
pub(super) fn read_variable(
    rows: &StructArray,
    data: &dyn Array,
    rank: Option<usize>,
    reading: &Reading,
    mut shape_of: impl FnMut(usize, &mut Dims) -> Result<bool>,
) -> Result<Decoded> {
    let lists = Lists::expect(data)?;
    let elements = Elements::read_span(lists.items, lists.span(0..data.len()), reading.dtype)?;
    let present = |row, shape: &mut Dims| {
        if rows.is_null(row) {
            return Ok(false);
        }
        match (shape_of(row, shape)?, !lists.is_null(row)) {
            (true, false) => bail!(Value, "null element in a tensor: shape {shape:?} has no data"),
            (false, true) => bail!(Value, "null dimension: the row has data but no shape"),
            (present, _) => Ok(present),
        }
    };
    let index = index_rows(rows.len(), rank.unwrap_or(1), &lists, &elements, reading, present)?;
    let form = match rank {
        Some(rank) if index.is_all_null() => Form::Ranked(rank),
        _ => index.ragged_form(),
    };
    Ok(reading.ragged(elements, index, form, Unstated::NONE))
}

fn index_rows(
    len: usize,
    rank: usize,
    lists: &Lists<'_>,
    elements: &Elements,
    reading: &Reading,
    mut shape_of: impl FnMut(usize, &mut Dims) -> Result<bool>,
) -> Result<RowIndex> {
    let mut index = RowIndex::with_capacity(len, rank)?;
    let mut shape = Dims::new();
    let mut add = |row| {
        shape.clear();
        if !shape_of(row, &mut shape)? {
            return index.push_null();
        }
        reading.check_shape(&shape)?;
        let range = lists.range(row)?;
        index.push(elements.place(range.clone())?, range.len(), &shape)
    };
    for row in 0..len {
        checkpoint_every(ROWS_PER_CHECKPOINT, row)?;
        add(row).map_err(|error| reading.blame(error, row))?;
    }
    Ok(index)
}

/// An array of extents, of any integer type.
pub(super) struct Extents {
    dtype: DType,
    elements: Elements,
}

impl Extents {
    pub(super) fn new(array: &dyn Array) -> Result<Self> {
        let found = array.data_type();
        let dtype = match elements::dtype_of(&Field::new("", found.clone(), true)) {
            Some(dtype) if dtype.is_integer() => dtype,
            // Every row is null or has rank 0, and the writer guessed the type from them.
            None if found.is_null() => DType::Int64,
            _ => bail!(Value, "a shape must hold integers, not {found}"),
        };
        Ok(Self { dtype, elements: Elements::read(array, dtype)? })
    }

    /// Appends the extents in `range` to `shape`.
    #[inline]
    pub(super) fn append(&self, range: Range<usize>, shape: &mut Dims) -> Result<()> {
        check_rank(range.len())?;
        self.elements
            .place(range.clone())
            .map_err(|_| error!(Value, "null dimension in the row's shape"))?;
        let size = self.dtype.size();
        let bytes = &self.elements.values.as_slice()[range.start * size..range.end * size];
        for bytes in bytes.chunks_exact(size) {
            let extent = match *bytes {
                [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
                _ => bytes.iter().rev().fold(0u64, |extent, &byte| extent << 8 | u64::from(byte)),
            };
            if self.dtype.kind() == Kind::Signed && bytes[size - 1] >= 0x80 {
                let extent = Scalar::decode(self.dtype, bytes);
                bail!(Value, "negative dimension {extent} in the row's shape");
            }
            shape.push(usize::try_from(extent).unwrap_or(usize::MAX));
        }
        Ok(())
    }
}

/// Reads a struct of a list `data` and a list `shapes`.
pub(super) fn read_shaped(
    rows: &StructArray,
    data: &dyn Array,
    shapes: &dyn Array,
    rank: Option<usize>,
    reading: &Reading,
) -> Result<Decoded> {
    let shapes = Lists::expect(shapes)?;
    let extents = Extents::new(shapes.items)?;
    let rank = shapes.fixed_length().or(rank).filter(|&rank| rank <= MAX_RANK);
    if let Some(rank) = rank {
        reading.check_rank(rank)?;
    }
    read_variable(rows, data, rank, reading, |row, shape| {
        let present = !shapes.is_null(row);
        if present {
            extents.append(shapes.range(row)?, shape)?;
        }
        Ok(present)
    })
}

/// A struct of two lists.
pub(super) fn write_struct(
    children: [(&str, ArrayRef); 2],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field =
        |(name, child): &(&str, ArrayRef)| Field::new(*name, child.data_type().clone(), true);
    let fields = children.iter().map(field).collect();
    let rows = StructArray::try_new(fields, children.map(|(_, child)| child).into(), nulls);
    Ok(Arc::new(rows.map_err(arrow_error)?))
}
