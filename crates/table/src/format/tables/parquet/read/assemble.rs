//! Builds a column's Arrow array from the same rows of each of its leaves.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, GenericListArray, OffsetSizeTrait,
    StructArray, make_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::{foreign, require_memory};
use stridewise_core::memory::try_vec;

use super::leaf::LeafRows;
use crate::column::arrow::{arrow_buffer_of, pack_bits};
use crate::format::tables::measure::saturating_sum;
use crate::format::tables::parquet::nesting::leaf_count;

/// What a null list or string takes at most.
const OFFSET_BYTES: usize = size_of::<i64>();

/// The array of a column whose leaves are all numbers.
pub(super) fn assemble(field: &Field, leaves: &[LeafRows<'_>]) -> Result<ArrayRef> {
    Node { leaves, tier: 0, definition: 0 }.array(field)
}

/// The bytes that a row of this type takes in memory even if it is null, when the file has none.
pub(super) fn null_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeList(item, len) => {
            null_bytes(item.data_type()).saturating_mul(*len as usize)
        }
        DataType::FixedSizeBinary(width) => *width as usize,
        DataType::Struct(fields) => {
            saturating_sum(fields.iter().map(|field| null_bytes(field.data_type())))
        }
        DataType::Boolean => 1,
        other => other.primitive_width().unwrap_or(OFFSET_BYTES),
    }
}

/// A place in a column's type. All the leaves beneath it agree on its lists and nulls, so those
/// are taken from the first.
#[derive(Clone, Copy)]
struct Node<'a> {
    leaves: &'a [LeafRows<'a>],
    tier: usize,
    /// The definition level from which it is not null.
    definition: u8,
}

impl Node<'_> {
    fn array(mut self, field: &Field) -> Result<ArrayRef> {
        self.definition += u8::from(field.is_nullable());
        let (len, nulls, values) = (self.slots().len(), self.nulls()?, &self.leaves[0].values);
        Ok(match field.data_type() {
            DataType::Struct(fields) => {
                let (mut children, mut rest) = (Vec::new(), self.leaves);
                for child in fields {
                    let (own, after) = rest.split_at(leaf_count(child));
                    children.push(Self { leaves: own, ..self }.array(child)?);
                    rest = after;
                }
                Arc::new(StructArray::try_new(fields.clone(), children, nulls).map_err(foreign)?)
            }
            DataType::List(item) => self.list::<i32>(item, nulls)?,
            DataType::LargeList(item) => self.list::<i64>(item, nulls)?,
            DataType::FixedSizeList(item, size) => {
                let items = self.padded(self.items(item)?, *size as usize, nulls.as_ref())?;
                let lists =
                    FixedSizeListArray::try_new_with_length(item.clone(), *size, items, nulls, len);
                Arc::new(lists.map_err(foreign)?)
            }
            DataType::Boolean => Arc::new(BooleanArray::new(pack_bits(values.as_slice())?, nulls)),
            number => {
                let data = ArrayData::builder(number.clone()).len(len).nulls(nulls);
                make_array(data.add_buffer(arrow_buffer_of(values)).build().map_err(foreign)?)
            }
        })
    }

    fn slots(&self) -> Range<usize> {
        self.leaves[0].slots[self.tier].clone()
    }

    fn nulls(&self) -> Result<Option<NullBuffer>> {
        self.leaves[0].outline.tiers[self.tier].nulls.buffer(self.slots(), self.definition)
    }

    fn items(self, item: &Field) -> Result<ArrayRef> {
        Self { tier: self.tier + 1, definition: self.definition + 1, ..self }.array(item)
    }

    /// Where the items of list `index` begin among [`items`](Self::items).
    fn start(&self, index: usize) -> usize {
        let LeafRows { outline, slots, .. } = &self.leaves[0];
        outline.start(self.tier, slots[self.tier].start + index) - slots[self.tier + 1].start
    }

    fn list<O: OffsetSizeTrait>(
        self,
        item: &FieldRef,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let (len, total) = (self.slots().len(), self.start(self.slots().len()));
        if O::from_usize(total).is_none() {
            bail!(Format, "a row of {total} items is too long");
        }
        let mut offsets = try_vec(len + 1)?;
        let LeafRows { outline, slots, .. } = &self.leaves[0];
        let (starts, first) = (&outline.tiers[self.tier].starts, slots[self.tier + 1].start);
        offsets.extend(starts[self.slots()].iter().map(|start| O::usize_as(start - first)));
        offsets.push(O::usize_as(total));
        let offsets = OffsetBuffer::new(offsets.into());
        let lists = GenericListArray::try_new(item.clone(), offsets, self.items(item)?, nulls);
        Ok(Arc::new(lists.map_err(foreign)?))
    }

    /// `items` with `size` more for each null list, which has none in Parquet.
    fn padded(self, items: ArrayRef, size: usize, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
        if size == 0 {
            // pyarrow stores a stray value for each such list.
            return Ok(items.slice(0, 0));
        }
        let len = self.slots().len();
        for index in 0..len {
            let found = self.start(index + 1) - self.start(index);
            if found != size && nulls.is_none_or(|nulls| nulls.is_valid(index)) {
                bail!(Format, "a list of fixed size needs {size} values, found {found}");
            }
        }
        let Some(nulls) = nulls else { return Ok(items) };
        let total = len.saturating_mul(size);
        require_memory(total.saturating_mul(null_bytes(items.data_type()).saturating_add(1)))?;
        let items = items.to_data();
        let mut padded = MutableArrayData::try_new(vec![&items], true, total).map_err(foreign)?;
        // An empty run of valid lists at the end brings in the nulls after the last real one.
        for (first, end) in nulls.valid_slices().chain([(len, len)]) {
            padded.try_extend_nulls(first * size - padded.len()).map_err(foreign)?;
            padded.try_extend(0, self.start(first), self.start(end)).map_err(foreign)?;
        }
        let mut padded = padded.into_builder();
        if items.null_count() == 0 && items.child_data().is_empty() {
            // Zeros do for padding, and spare every reader a bit for each value.
            padded = padded.nulls(None);
        }
        Ok(make_array(padded.build().map_err(foreign)?))
    }
}
