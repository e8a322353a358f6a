//! How many bytes the rows of an array take, so that work can be cut by size.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, LargeBinaryType, LargeUtf8Type, Utf8Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

/// Where each list or string of an array begins among its items.
#[derive(Clone, Copy)]
pub(crate) enum Starts<'a> {
    Small(&'a [i32]),
    Large(&'a [i64]),
    Every(usize),
}

impl<'a> Starts<'a> {
    /// The starts and the items of a list array.
    pub fn of_lists(array: &'a dyn Array) -> Option<(Self, &'a ArrayRef)> {
        let small = array.as_list_opt::<i32>().map(|a| (Self::Small(a.offsets()), a.values()));
        let large = || array.as_list_opt::<i64>().map(|a| (Self::Large(a.offsets()), a.values()));
        let fixed = || {
            let lists = array.as_fixed_size_list_opt()?;
            Some((Self::Every(lists.value_length() as usize), lists.values()))
        };
        small.or_else(large).or_else(fixed)
    }

    /// The starts and the bytes of an array of strings or byte strings that lie end to end.
    pub fn of_strings(array: &'a dyn Array) -> Option<(Self, &'a [u8])> {
        fn parts<T: ByteArrayType>(array: &dyn Array) -> Option<(&[T::Offset], &[u8])> {
            array.as_bytes_opt::<T>().map(|strings| (strings.value_offsets(), strings.value_data()))
        }
        let small = |(starts, bytes)| (Self::Small(starts), bytes);
        let large = |(starts, bytes)| (Self::Large(starts), bytes);
        match array.data_type() {
            DataType::Utf8 => parts::<Utf8Type>(array).map(small),
            DataType::LargeUtf8 => parts::<LargeUtf8Type>(array).map(large),
            DataType::Binary => parts::<BinaryType>(array).map(small),
            DataType::LargeBinary => parts::<LargeBinaryType>(array).map(large),
            _ => None,
        }
    }

    /// The items of these lists.
    #[inline]
    pub fn items(self, lists: Range<usize>) -> Range<usize> {
        match self {
            Self::Small(starts) => starts[lists.start] as usize..starts[lists.end] as usize,
            Self::Large(starts) => starts[lists.start] as usize..starts[lists.end] as usize,
            Self::Every(step) => lists.start * step..lists.end * step,
        }
    }
}

/// Whether these rows of lists, or of structs with a list of `data`, hold no value at any depth.
/// The offsets need not have been checked.
pub(crate) fn has_no_values(array: &dyn Array, rows: Range<usize>) -> bool {
    if rows.is_empty() || rows.end > array.len() {
        return rows.is_empty();
    }
    if let Some((starts, items)) = Starts::of_lists(array) {
        return has_no_values(items, starts.items(rows));
    }
    let data = array.as_struct_opt().and_then(|structs| structs.column_by_name("data"));
    data.is_some_and(|data| has_no_values(data, rows))
}

/// About how many bytes these rows of `array` hold, found without visiting them. Its offsets need
/// not have been checked.
pub(crate) fn array_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    if rows.is_empty() || rows.end > array.len() {
        return 0;
    }
    let count = rows.len();
    if let Some((starts, items)) = Starts::of_lists(array) {
        let offsets = if matches!(starts, Starts::Every(_)) { 0 } else { 4 * count };
        return offsets + array_bytes(items, starts.items(rows));
    }
    if let Some((starts, bytes)) = Starts::of_strings(array) {
        return 4 * count + starts.items(rows).len().min(bytes.len());
    }
    let views = |buffers: &[arrow_buffer::Buffer]| {
        (16 + buffers.iter().map(|buffer| buffer.len()).sum::<usize>() / array.len()) * count
    };
    match array.data_type() {
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|child| array_bytes(child, rows.clone())).sum()
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            4 * count + array_bytes(maps.entries(), Starts::Small(maps.offsets()).items(rows))
        }
        // Writers may spell each row's value out.
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            let mean = array_bytes(values, 0..values.len()) / values.len().max(1);
            mean.max(4).saturating_mul(count)
        }
        DataType::Utf8View => views(array.as_string_view().data_buffers()),
        DataType::BinaryView => views(array.as_binary_view().data_buffers()),
        DataType::FixedSizeBinary(width) => *width as usize * count,
        DataType::Boolean => count,
        other => other.primitive_width().unwrap_or(8).saturating_mul(count),
    }
}
