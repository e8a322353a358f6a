//! Arrow's five list types as one, in and out. Offsets are checked as they are read.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, GenericListArray, OffsetSizeTrait};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::memory::try_vec;

use super::arrow_error;

/// The field of the items of any list type.
pub fn item_field(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => Some(item),
        _ => None,
    }
}

/// Lists of the kind of `like` that hold `item`, unless `like` is a list view or no list at all.
pub(crate) fn with_item(like: &DataType, item: FieldRef) -> Option<DataType> {
    match like {
        DataType::List(_) => Some(DataType::List(item)),
        DataType::LargeList(_) => Some(DataType::LargeList(item)),
        DataType::FixedSizeList(_, length) => Some(DataType::FixedSizeList(item, *length)),
        _ => None,
    }
}

/// An array of any list type.
pub struct Lists<'a> {
    bounds: Bounds<'a>,
    pub(super) nulls: Option<&'a NullBuffer>,
    /// The items of all the lists.
    pub items: &'a ArrayRef,
    item_count: usize,
}

enum Bounds<'a> {
    Fixed(usize),
    Offsets32(&'a [i32]),
    Offsets64(&'a [i64]),
    Views32(&'a [i32], &'a [i32]),
    Views64(&'a [i64], &'a [i64]),
}

impl<'a> Lists<'a> {
    /// `None` if `array` holds no lists.
    pub fn new(array: &'a dyn Array) -> Option<Self> {
        let (bounds, items) = match array.data_type() {
            DataType::FixedSizeList(_, size) => {
                (Bounds::Fixed(usize::try_from(*size).ok()?), array.as_fixed_size_list().values())
            }
            DataType::List(_) => {
                let lists = array.as_list();
                (Bounds::Offsets32(lists.value_offsets()), lists.values())
            }
            DataType::LargeList(_) => {
                let lists = array.as_list();
                (Bounds::Offsets64(lists.value_offsets()), lists.values())
            }
            DataType::ListView(_) => {
                let lists = array.as_list_view();
                (Bounds::Views32(lists.value_offsets(), lists.value_sizes()), lists.values())
            }
            DataType::LargeListView(_) => {
                let lists = array.as_list_view();
                (Bounds::Views64(lists.value_offsets(), lists.value_sizes()), lists.values())
            }
            _ => return None,
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        Some(Self { bounds, nulls, items, item_count: items.len() })
    }

    /// [`Lists::new`], where the column's type promises a list.
    pub(super) fn expect(array: &'a dyn Array) -> Result<Self> {
        Self::new(array)
            .ok_or_else(|| error!(Value, "expected a list, found {}", array.data_type()))
    }

    /// The length of every list, if the type fixes it.
    pub(super) fn fixed_length(&self) -> Option<usize> {
        if let Bounds::Fixed(length) = self.bounds { Some(length) } else { None }
    }

    #[inline]
    pub(super) fn is_null(&self, list: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(list))
    }

    /// The items of one list.
    #[inline]
    pub fn range(&self, list: usize) -> Result<Range<usize>> {
        let sized = |start: i64, size: i64| (start, start.saturating_add(size));
        let (start, end) = match self.bounds {
            Bounds::Fixed(length) => sized(list.saturating_mul(length) as i64, length as i64),
            Bounds::Offsets32(offsets) => (offsets[list].into(), offsets[list + 1].into()),
            Bounds::Offsets64(offsets) => (offsets[list], offsets[list + 1]),
            Bounds::Views32(starts, sizes) => sized(starts[list].into(), sizes[list].into()),
            Bounds::Views64(starts, sizes) => sized(starts[list], sizes[list]),
        };
        if start < 0 || start > end || end as usize > self.item_count {
            bail!(Value, "list offsets {start}..{end} do not fit {} values", self.item_count);
        }
        Ok(start as usize..end as usize)
    }

    /// Whether there are lists, each of which begins where the one before ends, among the items.
    pub(super) fn lie_in_order(&self) -> bool {
        let (ascend, fences) = match self.bounds {
            Bounds::Offsets32(offsets) => (offsets.is_sorted(), offsets.len()),
            Bounds::Offsets64(offsets) => (offsets.is_sorted(), offsets.len()),
            _ => return false,
        };
        ascend && fences > 1 && self.range(0).is_ok() && self.range(fences - 2).is_ok()
    }

    /// The items from the first of `lists` to the last, or all if the offsets do not tell.
    pub(super) fn span(&self, lists: Range<usize>) -> Range<usize> {
        if lists.is_empty() {
            return 0..0;
        }
        match (&self.bounds, self.range(lists.start), self.range(lists.end - 1)) {
            (Bounds::Views32(..) | Bounds::Views64(..), ..) => 0..self.item_count,
            (_, Ok(first), Ok(last)) if first.start <= last.end => first.start..last.end,
            _ => 0..self.item_count,
        }
    }

    /// The length that `lists`, at least one, must share, and the items of them all.
    #[inline]
    pub(super) fn rectangle(&self, lists: Range<usize>) -> Result<(usize, Range<usize>)> {
        let first = self.range(lists.start)?;
        let length = first.len();
        if lists.len() == 1 {
            return Ok((length, first));
        }
        let fences = lists.start..=lists.end;
        let expected = |list: usize| first.start.wrapping_add((list - lists.start) * length);
        let even = match self.bounds {
            Bounds::Fixed(_) => true,
            Bounds::Offsets32(offsets) => evenly_spaced(&offsets[fences], length),
            Bounds::Offsets64(offsets) => evenly_spaced(&offsets[fences], length),
            Bounds::Views32(..) | Bounds::Views64(..) => lists.clone().all(|list| {
                self.range(list).is_ok_and(|items| items == (expected(list)..expected(list + 1)))
            }),
        };
        if !even {
            return Err(self.unevenness(lists, length));
        }
        Ok((length, first.start..self.range(lists.end - 1)?.end))
    }

    #[cold]
    fn unevenness(&self, lists: Range<usize>, length: usize) -> Error {
        let mut lengths = lists.map(|list| self.range(list).map(|items| items.len()));
        match lengths.find(|other| !other.as_ref().is_ok_and(|&other| other == length)) {
            Some(Ok(other)) => {
                error!(
                    Value,
                    "row is not rectangular: it has lists of {length} and of {other}; to batch it, \
                     use sw.col(name).pad_jagged()"
                )
            }
            Some(Err(error)) => error,
            None => error!(Value, "the row's list views do not lie one after another"),
        }
    }
}

/// Without an early exit, so that the loop is vectorised.
fn evenly_spaced<T: Copy + Into<i64>>(offsets: &[T], step: usize) -> bool {
    let gap = |(&start, &end): (&T, &T)| end.into().saturating_sub(start.into()) ^ step as i64;
    offsets.iter().zip(&offsets[1..]).map(gap).fold(0, |uneven, gap| uneven | gap) == 0
}

/// A list array of `items`, which `item` describes, cut into `lengths`.
pub(crate) fn write<O: OffsetSizeTrait>(
    item: FieldRef,
    items: ArrayRef,
    lengths: impl ExactSizeIterator<Item = usize>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let lists = GenericListArray::<O>::try_new(item, offsets(lengths, items.len())?, items, nulls);
    Ok(Arc::new(lists.map_err(arrow_error)?))
}

/// The offsets that cut `total` items into `lengths`.
pub(crate) fn offsets<O: OffsetSizeTrait>(
    lengths: impl ExactSizeIterator<Item = usize>,
    total: usize,
) -> Result<OffsetBuffer<O>> {
    if O::from_usize(total).is_none() {
        bail!(Overflow, "{total} values are too many for a list with 32-bit offsets");
    }
    let mut offsets = try_vec(lengths.len() + 1)?;
    offsets.push(O::usize_as(0));
    offsets.extend(lengths.scan(0, |end, length| {
        *end += length;
        Some(O::usize_as(*end))
    }));
    Ok(OffsetBuffer::new(offsets.into()))
}

/// An array of `count` lists of `length` items each.
pub(super) fn write_fixed(
    count: usize,
    length: usize,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let Ok(length) = i32::try_from(length) else {
        bail!(Overflow, "{length} values are too many for a fixed-size list");
    };
    let lists =
        FixedSizeListArray::try_new_with_length(item_of(&items), length, items, nulls, count);
    Ok(Arc::new(lists.map_err(arrow_error)?))
}

/// Nullable, as every library's own lists are, so that its types equal ours.
pub(super) fn item_of(items: &ArrayRef) -> FieldRef {
    Arc::new(Field::new_list_field(items.data_type().clone(), true))
}
