//! The pickles of Column and Table. Every later release must read what this one writes.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stridewise::{Buffer, Column, DType, Layout, Table, TableReader, Tensor};
use stridewise_table::column::PortableColumn;
use stridewise_table::table::{PortableEntry, TableReference};

use super::{PyColumn, PyTable};
use crate::glue::{Object, OrRaise, detached};
use crate::tensor::{PyDType, PyTensor, import};

pub(super) const VERSION: u32 = 1;

/// `(dtype, form, [(shapes, values), ...])`, as [`PortableColumn`] describes them.
pub(super) fn column_state<'py>(
    py: Python<'py>,
    column: &Column,
    protocol: u8,
) -> PyResult<Bound<'py, PyTuple>> {
    let PortableColumn { dtype, form, chunks } = detached(py, || column.to_portable())?;
    let state_of = |(shapes, values)| {
        Ok((bytes_state(py, shapes, protocol)?, bytes_state(py, values, protocol)?))
    };
    let chunks = chunks.into_iter().map(state_of).collect::<PyResult<Vec<_>>>()?;
    (dtype.name(), form, chunks).into_pyobject(py)
}

pub(super) fn restore_column(state: &Object<'_>) -> PyResult<Column> {
    let (PyDType(dtype), form, chunks): (_, _, Vec<(Object<'_>, Object<'_>)>) = state.extract()?;
    let chunks =
        chunks.iter().map(|(shapes, values)| Ok((read_bytes(shapes)?, read_bytes(values)?)));
    let portable = PortableColumn { dtype, form, chunks: chunks.collect::<PyResult<_>>()? };
    detached(state.py(), || Column::from_portable(portable))
}

/// `(rows, metadata, [(name, a Column or an Arrow IPC stream), ...])`.
pub(super) fn table_state<'py>(
    py: Python<'py>,
    table: &Table,
    protocol: u8,
) -> PyResult<Bound<'py, PyTuple>> {
    let state_of = |(name, entry)| Ok((name, entry_state(py, entry, protocol)?));
    let columns = detached(py, || table.to_portable())?.into_iter().map(state_of);
    let columns: Vec<(String, _)> = columns.collect::<PyResult<_>>()?;
    (table.len(), table.metadata().collect::<BTreeMap<_, _>>(), columns).into_pyobject(py)
}

pub(super) fn restore_table(state: &Object<'_>) -> PyResult<Table> {
    let (len, metadata, columns): (_, BTreeMap<String, String>, Vec<(String, Object<'_>)>) =
        state.extract()?;
    let restore = |(name, entry)| Ok((name, restore_entry(&entry)?));
    let columns = columns.into_iter().map(restore).collect::<PyResult<_>>()?;
    Ok(detached(state.py(), || Table::from_portable(len, columns))?.with_metadata(metadata))
}

fn entry_state(py: Python<'_>, entry: PortableEntry, protocol: u8) -> PyResult<Object<'_>> {
    match entry {
        PortableEntry::Tensors(column) => PyColumn(column).into_bound_py_any(py),
        PortableEntry::Stream(bytes) => bytes_state(py, bytes, protocol),
    }
}

fn restore_entry(state: &Object<'_>) -> PyResult<PortableEntry> {
    Ok(match state.cast::<PyColumn>() {
        Ok(column) => PortableEntry::Tensors(column.get().0.clone()),
        Err(_) => PortableEntry::Stream(read_bytes(state)?),
    })
}

/// A table's pickle for a process on this machine, to which a mapped table goes by reference.
#[pyfunction]
pub(crate) fn reduce_for_worker<'py>(table: &Bound<'py, PyTable>) -> PyResult<Object<'py>> {
    // A reducer is not told the protocol, and multiprocessing moves nothing out of band.
    const PROTOCOL: u8 = 4;
    let (py, rows) = (table.py(), &table.get().0);
    let Some(TableReference { outline, row_numbers, copies }) =
        detached(py, || rows.to_reference())?
    else {
        return table.call_method1("__reduce_ex__", (PROTOCOL,));
    };
    let row_numbers = row_numbers.into_iter().map(|words| bytes_state(py, words, PROTOCOL));
    let copies = copies.into_iter().map(|copy| entry_state(py, copy, PROTOCOL));
    let state = (
        outline,
        row_numbers.collect::<PyResult<Vec<_>>>()?,
        copies.collect::<PyResult<Vec<_>>>()?,
    );
    (table.get_type().getattr("_map_again")?, (state,)).into_bound_py_any(py)
}

pub(super) fn map_again(state: &Object<'_>) -> PyResult<Table> {
    let (outline, row_numbers, copies): (_, Vec<Object<'_>>, Vec<Object<'_>>) = state.extract()?;
    let reference = TableReference {
        outline,
        row_numbers: row_numbers.iter().map(read_bytes).collect::<PyResult<_>>()?,
        copies: copies.iter().map(restore_entry).collect::<PyResult<_>>()?,
    };
    detached(state.py(), || TableReader::reopen(reference))
}

/// Bytes in the form that `protocol` moves best: out of band from 5 on.
fn bytes_state(py: Python<'_>, bytes: Buffer, protocol: u8) -> PyResult<Object<'_>> {
    let layout = Layout::new(&[bytes.len()], DType::UInt8).or_raise()?;
    let bytes = PyTensor(Tensor::from_buffer(bytes.into_readonly(), 0, layout).or_raise()?);
    let (module, class) =
        if protocol >= 5 { ("pickle", "PickleBuffer") } else { ("builtins", "bytes") };
    py.import(module)?.call_method1(class, (bytes,))
}

/// A view of the bytes that arrived for a [`bytes_state`].
fn read_bytes(state: &Object<'_>) -> PyResult<Buffer> {
    Ok(import(state, None)?.to_contiguous().or_raise()?.to_buffer())
}
