//! Some rows of an uncompressed record batch, from only the bytes that hold them.
//!
//! Only a list's offsets tell which of its items are needed. So the arrays are built in rounds: each
//! goes as far as the bytes at hand allow and notes those that it lacks, which are then fetched.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{Array, ArrayRef, OffsetSizeTrait, make_array, new_empty_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::memory::{Buffer, try_collect, try_vec};
use stridewise_store::file::StoredFile;

use super::dictionaries::{Values, id_of};
use super::message::Node;
use crate::column::arrow::arrow_buffer_of;

type ArrowBuffer = arrow_buffer::Buffer;

/// Whether the bytes of some rows of this array can be told from the others'.
pub(super) fn can_slice(node: &Node) -> bool {
    use DataType::*;
    !matches!(
        node.field.data_type(),
        ListView(_) | LargeListView(_) | Union(..) | RunEndEncoded(..)
    ) && node.children.iter().all(can_slice)
}

/// These `rows` of each of `columns`. `mapping` is all of the file, if it is local.
pub(super) fn read_rows(
    file: &StoredFile,
    mapping: Option<&Buffer>,
    columns: &[Node],
    dictionaries: &Values,
    rows: Range<usize>,
) -> Result<Vec<ArrayRef>> {
    let mut slicer = Slicer { mapping, dictionaries, held: HashMap::new(), missing: Vec::new() };
    let mut arrays = vec![None; columns.len()];
    loop {
        for (array, node) in arrays.iter_mut().zip(columns).filter(|(array, _)| array.is_none()) {
            *array = guarded(|| slicer.array(node, rows.clone()).map(|data| data.map(make_array)))?;
        }
        let missing = std::mem::take(&mut slicer.missing);
        if missing.is_empty() {
            return Ok(arrays.into_iter().flatten().collect());
        }
        let fetched = file.fetch(missing.clone()).wait()?;
        slicer.held.extend(missing.into_iter().zip(fetched));
    }
}

/// Its methods give `None` while they lack bytes.
struct Slicer<'a> {
    mapping: Option<&'a Buffer>,
    dictionaries: &'a Values,
    held: HashMap<Range<usize>, Buffer>,
    missing: Vec<Range<usize>>,
}

/// What an array holds besides its nulls.
#[derive(Default)]
struct Body {
    buffers: Vec<Option<ArrowBuffer>>,
    children: Vec<Option<ArrayData>>,
}

impl Slicer<'_> {
    fn array(&mut self, node: &Node, rows: Range<usize>) -> Result<Option<ArrayData>> {
        if rows.end > node.len {
            bail!(Format, "an array of {} items lacks the items {rows:?}", node.len);
        }
        let validity = match node.buffers.first().filter(|_| node.has_nulls) {
            Some(buffer) => self.bits(buffer, rows.clone())?.map(Some),
            None => Some(None),
        };
        let Body { buffers, children } = self.body(node, rows.clone())?;
        let (Some(validity), Some(buffers), Some(children)) =
            (validity, buffers.into_iter().collect(), children.into_iter().collect())
        else {
            return Ok(None);
        };
        let data = ArrayData::builder(node.field.data_type().clone()).len(rows.len());
        let data = data.nulls(validity.map(NullBuffer::new)).buffers(buffers).child_data(children);
        guarded(|| data.align_buffers(true).build()).map(Some)
    }

    fn body(&mut self, node: &Node, rows: Range<usize>) -> Result<Body> {
        use DataType::*;
        let mut body = Body::default();
        match node.field.data_type() {
            Null => {}
            Boolean => {
                body.buffers.push(self.bits(&node.buffers[1], rows)?.map(|bits| bits.sliced()))
            }
            Utf8 | Binary | List(_) | Map(..) => return self.lists::<i32>(node, rows),
            LargeUtf8 | LargeBinary | LargeList(_) => return self.lists::<i64>(node, rows),
            Utf8View | BinaryView => return self.views(node, rows),
            FixedSizeList(_, size) => {
                body.children.push(self.array(&node.children[0], scaled(rows, *size as usize))?);
            }
            Struct(_) => {
                for child in &node.children {
                    body.children.push(self.array(child, rows.clone())?);
                }
            }
            Dictionary(key_type, value_type) => {
                let values = id_of(&node.field).and_then(|id| self.dictionaries.get(&id).cloned());
                body.children
                    .push(Some(values.unwrap_or_else(|| new_empty_array(value_type)).to_data()));
                body.buffers.push(self.bytes(&node.buffers[1], scaled(rows, width_of(key_type)?))?);
            }
            other => {
                body.buffers.push(self.bytes(&node.buffers[1], scaled(rows, width_of(other)?))?)
            }
        }
        Ok(body)
    }

    /// Lists or strings, with their offsets counted from the first.
    fn lists<O: OffsetSizeTrait>(&mut self, node: &Node, rows: Range<usize>) -> Result<Body> {
        // An array without rows may have no offsets at all.
        let wanted = if rows.is_empty() { 0..0 } else { rows.start..rows.end + 1 };
        let Some(stored) = self.bytes(&node.buffers[1], scaled(wanted, size_of::<O>()))? else {
            return Ok(Body { buffers: vec![None], children: Vec::new() });
        };
        let stored = stored.chunks_exact(size_of::<O>()).map(|bytes| {
            let mut word = [0; size_of::<usize>()];
            word[..bytes.len()].copy_from_slice(bytes);
            usize::from_le_bytes(word)
        });
        let items = stored.clone().next().unwrap_or(0)..stored.clone().next_back().unwrap_or(0);
        let mut offsets = try_vec(rows.len() + 1)?;
        offsets.push(O::usize_as(0));
        for offset in stored.skip(1) {
            let rebased = offset.checked_sub(items.start).and_then(O::from_usize);
            offsets.push(
                rebased.ok_or_else(|| error!(Format, "the offset {offset} is out of order"))?,
            );
        }
        let mut body =
            Body { buffers: vec![Some(ArrowBuffer::from_vec(offsets))], children: Vec::new() };
        match node.children.first() {
            Some(child) => body.children.push(self.array(child, items)?),
            None => body.buffers.push(self.bytes(&node.buffers[2], items)?),
        }
        Ok(body)
    }

    /// String views, with only the range of each buffer of strings that they refer to.
    fn views(&mut self, node: &Node, rows: Range<usize>) -> Result<Body> {
        let Some(stored) = self.bytes(&node.buffers[1], scaled(rows, size_of::<u128>()))? else {
            return Ok(Body { buffers: vec![None], children: Vec::new() });
        };
        let mut views = try_collect(stored.as_chunks().0.iter().map(|&b| u128::from_le_bytes(b)))?;
        let outside = |view: u128| {
            Some(ByteView::from(view)).filter(|view| view.length > MAX_INLINE_VIEW_LEN)
        };

        let strings = &node.buffers[2..];
        let mut used: Vec<Option<Range<usize>>> = vec![None; strings.len()];
        for view in views.iter().copied().filter_map(outside) {
            let Some(range) = used.get_mut(view.buffer_index as usize) else {
                bail!(Format, "a string lies in buffer {} of {}", view.buffer_index, strings.len());
            };
            let (start, end) = (view.offset as usize, view.offset as usize + view.length as usize);
            let range = range.get_or_insert(start..end);
            *range = range.start.min(start)..range.end.max(end);
        }
        let used: Vec<_> = used.into_iter().map(Option::unwrap_or_default).collect();
        for word in &mut views {
            if let Some(view) = outside(*word) {
                let offset = view.offset - used[view.buffer_index as usize].start as u32;
                *word = view.with_offset(offset).as_u128();
            }
        }
        let mut buffers = vec![Some(ArrowBuffer::from_vec(views))];
        for (buffer, range) in strings.iter().zip(used) {
            buffers.push(self.bytes(buffer, range)?);
        }
        Ok(Body { buffers, children: Vec::new() })
    }

    fn bits(&mut self, buffer: &Range<usize>, bits: Range<usize>) -> Result<Option<BooleanBuffer>> {
        let bytes = self.bytes(buffer, bits.start / 8..bits.end.div_ceil(8))?;
        Ok(bytes.map(|bytes| BooleanBuffer::new(bytes, bits.start % 8, bits.len())))
    }

    /// The bytes `wanted` of the `buffer` that lies at this place in the file.
    fn bytes(
        &mut self,
        buffer: &Range<usize>,
        wanted: Range<usize>,
    ) -> Result<Option<ArrowBuffer>> {
        if wanted.is_empty() {
            return Ok(Some(ArrowBuffer::default()));
        }
        if wanted.end > buffer.len() {
            bail!(Format, "a buffer of {} bytes needs at least {} bytes", buffer.len(), wanted.end);
        }
        let place = buffer.start + wanted.start..buffer.start + wanted.end;
        if let Some(mapping) = self.mapping {
            return Ok(Some(arrow_buffer_of(&mapping.slice(place)?)));
        }
        let bytes = self.held.get(&place).map(arrow_buffer_of);
        if bytes.is_none() {
            self.missing.push(place);
        }
        Ok(bytes)
    }
}

/// The range of units that these `items` take, at `size` units each. One that overflows becomes a
/// range that nothing has.
fn scaled(items: Range<usize>, size: usize) -> Range<usize> {
    match items.end.checked_mul(size) {
        Some(end) => items.start * size..end,
        None => 0..usize::MAX,
    }
}

fn width_of(data_type: &DataType) -> Result<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => Ok(*width as usize),
        other => other.primitive_width().ok_or_else(|| error!(Format, "type {other} has no width")),
    }
}
