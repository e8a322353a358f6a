//! Rows that stay in Arrow's arrays, which arrow-rs handles. Every array here has been checked,
//! unless a function says otherwise.

mod common;
mod conform;
mod strings;
mod tensors;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::DataType;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use stridewise_core::error::Result;
use stridewise_core::guard::require_memory;

use crate::column::arrow::arrow_error;
use crate::column::arrow::measure::array_bytes;
pub(super) use common::{common_field, has_tensor_extension, with_children_changed, with_elements};
pub(super) use conform::{conform, refusal};
pub(super) use strings::{bytes, from_bytes, from_strings, is_binary, is_text, stored_bytes, text};
pub(super) use tensors::{lists_field, tensor_field, to_lists};

/// About the most bytes that one call of arrow-rs is given to copy.
pub(super) const COPY_BYTES: usize = 16 << 20;

/// Fails unless there is room to copy `nbytes` into a growing buffer. arrow-rs would abort.
pub(super) fn require_room(nbytes: usize) -> Result<()> {
    // Doubling can ask for twice the bytes while the old buffer, of up to all of them, still lives.
    require_memory(nbytes.saturating_mul(3))
}

/// Slices of `array`, each of about [`COPY_BYTES`] at most unless one row has more.
pub(super) fn slices_to_copy(array: &ArrayRef) -> Vec<ArrayRef> {
    if array.len() <= 1 || array_bytes(array, 0..array.len()) <= COPY_BYTES {
        return vec![array.clone()];
    }
    let half = array.len() / 2;
    [array.slice(0, half), array.slice(half, array.len() - half)]
        .iter()
        .flat_map(slices_to_copy)
        .collect()
}

/// A copy of the rows at `places`, each an index into `arrays` and a row of that array.
pub(super) fn interleave(arrays: &[ArrayRef], places: &[(usize, usize)]) -> Result<ArrayRef> {
    let arrays: Vec<_> = arrays.iter().map(AsRef::as_ref).collect();
    arrow_select::interleave::interleave(&arrays, places).map_err(arrow_error)
}

/// The same rows without the other rows' strings, which a copy of views or of a dictionary's keys
/// still refers to.
pub(super) fn without_unused(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::Dictionary(..) => {
            garbage_collect_any_dictionary(array.as_any_dictionary()).map_err(arrow_error)?
        }
        DataType::Struct(_)
        | DataType::List(_)
        | DataType::LargeList(_)
        | DataType::FixedSizeList(..) => {
            let data = array.to_data();
            let child = |child: &_| Ok(without_unused(&make_array(Clone::clone(child)))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build().map_err(arrow_error)?)
        }
        _ => array.clone(),
    })
}
