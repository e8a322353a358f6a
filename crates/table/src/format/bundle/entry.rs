//! What a header says of one tensor.

use std::collections::HashMap;
use std::fmt;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Layout, Order, check_rank};
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

use super::npz::Zipped;
use super::range::FileRange;

/// A tensor's name, type and size, without its values.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Any text.
    pub name: String,
    /// The type of its elements.
    pub stored: StoredType,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// The size of its values, uncompressed.
    pub nbytes: usize,
}

impl Entry {
    /// The entry of a tensor of one of our dtypes.
    pub fn new(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let nbytes = byte_count(shape, 8 * dtype.size())?;
        Layout::new(shape, dtype)?;
        let stored = StoredType::Known(dtype);
        Ok(Self { name: name.into(), stored, shape: shape.to_vec(), nbytes })
    }
}

/// An element type in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredType {
    /// One of ours.
    Known(DType),
    /// A type of safetensors that we can only list and copy, such as `F4`.
    Narrow(&'static str),
    /// The `descr` of a NumPy type that we can only list, such as `<U8`.
    NumPy(String),
}

impl StoredType {
    /// The dtype, or why there is none.
    pub fn dtype(&self) -> Result<DType> {
        match self {
            Self::Known(dtype) => Ok(*dtype),
            Self::Narrow(name) => {
                bail!(Format, "unsupported dtype {name}: it can only be listed and copied")
            }
            Self::NumPy(descr) => Err(super::npy::refusal(descr)),
        }
    }
}

impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Known(dtype) => dtype.name(),
            Self::Narrow(name) => name,
            Self::NumPy(descr) => descr,
        })
    }
}

/// An entry, and where and how its values are stored.
#[derive(Debug)]
pub(super) struct Member {
    pub entry: Entry,
    pub bytes: Bytes,
    pub fortran: bool,
    pub big_endian: bool,
}

impl Member {
    /// The tensor whose stored `values` these are.
    pub fn tensor(&self, values: Buffer) -> Result<Tensor> {
        let order = if self.fortran { Order::F } else { Order::C };
        let layout = Layout::new(&self.entry.shape, self.entry.stored.dtype()?)?.contiguous(order);
        let tensor = Tensor::from_buffer(values, 0, layout)?;
        if self.big_endian { tensor.to_ref().byte_swapped() } else { Ok(tensor) }
    }

    /// Reads a small npy file's array now, as NumPy does, so that the file may then be written to.
    pub fn keep_if_small(&mut self) -> Result<()> {
        match &mut self.bytes {
            Bytes::Plain(range) => range.keep_copy(),
            Bytes::Zipped(_) => Ok(()),
        }
    }
}

#[derive(Debug)]
pub(super) enum Bytes {
    Plain(FileRange),
    Zipped(Zipped),
}

/// The bytes that `shape` takes at `bits` an element.
pub(super) fn byte_count(shape: &[usize], bits: usize) -> Result<usize> {
    check_rank(shape.len())?;
    let overflow = || error!(Overflow, "shape overflows: {shape:?} needs more than 2^63 bytes");
    let total = shape.iter().try_fold(bits as u128, |bits, &n| bits.checked_mul(n as u128));
    let total = total.filter(|total| total / 8 <= isize::MAX as u128).ok_or_else(overflow)?;
    if total % 8 != 0 {
        bail!(Value, "shape {shape:?} at {bits} bits an element is not a whole number of bytes");
    }
    Ok((total / 8) as usize)
}

/// The place of each name, none of which may come twice.
pub(super) fn positions<'a>(
    names: impl Iterator<Item = &'a str>,
) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::new();
    for (position, name) in names.enumerate() {
        if positions.insert(name.to_owned(), position).is_some() {
            bail!(Value, "duplicate names: {name:?} appears twice");
        }
    }
    Ok(positions)
}
