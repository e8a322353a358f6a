//! How many bytes rows take, so that batches can be cut by size.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;

/// Where each list or string of an array begins among its items.
#[derive(Clone, Copy)]
pub(super) enum Starts<'a> {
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

/// About how many bytes these rows of `array` hold, found without visiting them.
pub(super) fn array_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let count = rows.len();
    let strings = |starts: Starts| 4 * count + starts.items(rows.clone()).len();
    let views = |buffers: &[arrow_buffer::Buffer]| {
        (16 + buffers.iter().map(|buffer| buffer.len()).sum::<usize>() / array.len().max(1)) * count
    };
    match (array.data_type(), Starts::of_lists(array)) {
        (_, Some((starts @ Starts::Every(_), items))) => array_bytes(items, starts.items(rows)),
        (_, Some((starts, items))) => 4 * count + array_bytes(items, starts.items(rows)),
        (DataType::Struct(_), _) => {
            array.as_struct().columns().iter().map(|child| array_bytes(child, rows.clone())).sum()
        }
        (DataType::Utf8, _) => strings(Starts::Small(array.as_string().offsets())),
        (DataType::LargeUtf8, _) => strings(Starts::Large(array.as_string().offsets())),
        (DataType::Binary, _) => strings(Starts::Small(array.as_binary().offsets())),
        (DataType::LargeBinary, _) => strings(Starts::Large(array.as_binary().offsets())),
        (DataType::Utf8View, _) => views(array.as_string_view().data_buffers()),
        (DataType::BinaryView, _) => views(array.as_binary_view().data_buffers()),
        (DataType::FixedSizeBinary(width), _) => *width as usize * count,
        (DataType::Boolean, _) => count,
        (other, _) => other.primitive_width().unwrap_or(8) * count,
    }
}

/// [`array_bytes`] of a batch's first `rows`.
pub(super) fn batch_bytes(batch: &RecordBatch, rows: usize) -> usize {
    batch.columns().iter().map(|column| array_bytes(column, 0..rows)).sum()
}

/// The greatest count up to `most` that `fits`, but not 0 unless `most` is.
pub(super) fn greatest(most: usize, fits: impl Fn(usize) -> bool) -> usize {
    if most <= 1 || fits(most) {
        return most;
    }
    let (mut good, mut bad) = (1, most);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        if fits(middle) { good = middle } else { bad = middle }
    }
    good
}

/// Removes a batch's first `rows`, and returns them.
pub(super) fn split_front(batch: &mut RecordBatch, rows: usize) -> RecordBatch {
    let front = batch.slice(0, rows);
    *batch = batch.slice(rows, batch.num_rows() - rows);
    front
}

/// [`split_front`] with as many rows as fit in `nbytes`, and at least one.
pub(super) fn split_bytes(batch: &mut RecordBatch, nbytes: usize) -> RecordBatch {
    let rows = greatest(batch.num_rows(), |rows| batch_bytes(batch, rows) <= nbytes);
    split_front(batch, rows)
}
