//! A Python list, read in place as rows.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stridewise::{DType, Layout, Row, Tensor, TensorRef};
use stridewise_core::kernels::prefetch;
use stridewise_core::memory::{try_reserve, try_vec};

use super::import::borrow_array;
use super::nested::Numbers;
use super::{Purpose, PyTensor, import_for, numpy, within};
use crate::glue::OrRaise;

const ITEMS_AHEAD: usize = 8;

/// Views of a list's items, with all that keeps them alive.
pub(crate) struct RowList<'py> {
    /// Really borrowed from the other fields.
    rows: Vec<Row<'static>>,
    /// The dtype to cast the rows to, if Python's floats are to be stored beside float32 arrays.
    pub common: Option<DType>,
    /// Unlike the list, this cannot change while the GIL is released.
    _items: Bound<'py, PyTuple>,
    _imports: Vec<Tensor>,
}

impl<'py> RowList<'py> {
    /// Reads the items of any iterable: `None`, or whatever `asarray` takes.
    ///
    /// Rows of Python's numbers share one dtype, which suits their `purpose`.
    pub fn extract(list: &Bound<'py, PyAny>, purpose: impl Into<Purpose>) -> PyResult<Self> {
        let purpose = purpose.into();
        let py = list.py();
        let items: Bound<'_, PyTuple> = py.get_type::<PyTuple>().call1((list,))?.cast_into()?;
        let (mut rows, mut imports) = (try_vec(items.len()).or_raise()?, Vec::new());
        let (mut numbers, mut places) = (Numbers::default(), Vec::new());
        let count = items.len();
        for (index, item) in items.iter_borrowed().enumerate() {
            // Objects lie anywhere, so a long list is bound by the wait for each.
            if index + 2 * ITEMS_AHEAD < count {
                numpy::prefetch_shape(&*items.get_borrowed_item(index + ITEMS_AHEAD)?);
                let later = items.get_borrowed_item(index + 2 * ITEMS_AHEAD)?.as_ptr().cast::<u8>();
                prefetch(later);
                prefetch(later.wrapping_add(64));
            }
            let at_row = |error| within(py, error, format_args!("row {index}"));
            // SAFETY: `items` keeps the array.
            if let Some(view) = unsafe { borrow_array(&item) }.map_err(at_row)? {
                rows.push(Row::Tensor(view));
                continue;
            }
            let start = numbers.len();
            rows.push(if item.is_none() {
                Row::Null
            } else if let Ok(tensor) = item.cast_exact::<PyTensor>() {
                // SAFETY: `items` keeps the tensor.
                unsafe { row(&tensor.get().0) }
            } else if let Some(shape) = numbers.read(&item).map_err(at_row)? {
                if shape[..] != [0] {
                    try_reserve(&mut places, 1).or_raise()?;
                    places.push((index, start, shape));
                }
                Row::Empty
            } else {
                py.check_signals()?;
                try_reserve(&mut imports, 1).or_raise()?;
                let tensor = imports.push_mut(import_for(&item, purpose).map_err(at_row)?);
                // SAFETY: `imports` keeps the memory.
                unsafe { row(tensor) }
            });
        }
        let mut common = None;
        if !places.is_empty() {
            // Lists with no number in them, such as `[[], []]`, follow the other rows.
            let others = rows.iter().filter(|_| numbers.len() == 0).find_map(dtype_of);
            let own = purpose.cast().or(others).map_or(purpose, Purpose::Cast);
            let values = imports.push_mut(numbers.finish(own)?);
            let first_array = rows.iter().find_map(dtype_of);
            common = first_array.and_then(|dtype| purpose.common(values.dtype(), dtype));
            if common.is_some() {
                // Other mixtures stay an error, which names the row.
                common = common.filter(|_| {
                    rows.iter()
                        .filter_map(dtype_of)
                        .all(|dtype| Some(dtype) == first_array || dtype == values.dtype())
                });
            }
            for (index, start, shape) in places {
                let layout = Layout::new(&shape, values.dtype()).or_raise()?;
                let first = values.as_ptr().wrapping_add(start * values.dtype().size());
                // SAFETY: `read` put this row's numbers there, and `imports` keeps them.
                rows[index] = Row::Tensor(unsafe { TensorRef::from_raw_parts(first, layout) });
            }
        }
        Ok(Self { rows, common, _items: items, _imports: imports })
    }

    pub fn rows(&self) -> &[Row<'_>] {
        &self.rows
    }
}

fn dtype_of(row: &Row<'_>) -> Option<DType> {
    if let Row::Tensor(view) = row { Some(view.dtype()) } else { None }
}

/// # Safety
///
/// The tensor's memory must outlive every use of the row.
unsafe fn row(tensor: &Tensor) -> Row<'static> {
    // SAFETY: the caller keeps the memory.
    Row::Tensor(unsafe { TensorRef::from_raw_parts(tensor.as_ptr(), tensor.layout().clone()) })
}
