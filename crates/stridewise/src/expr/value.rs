//! One row, as steps hand it on.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index, Layout};
use stridewise_core::memory::{Buffer, Pool, try_vec};
use stridewise_core::tensor::Tensor;

use super::loose::Loose;
use super::{Cell, Holds, Text};

/// A row.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Tensor(Tensor),
    Joined(Arc<Joined>),
    Loose(Arc<Loose>),
    Bytes(Buffer),
    Text(Text),
    /// Items that make no tensor: text, bytes, structs, or tensors that are null or differ in shape.
    /// Without items it also passes for a tensor of shape `[0]`, whose dtype is only a guess.
    List(Arc<[Value]>),
    /// The children of a struct, with their names.
    Struct(Arc<[(Text, Value)]>),
    /// A time or a decimal within a struct, which steps only hand on.
    Opaque(Arc<Cell>),
}

/// Tensors end to end on their first axis, which are copied and widened only when they reach their batch.
#[derive(Debug)]
pub struct Joined {
    /// Each has the rank and the later extents of `shape`, and a dtype that `dtype` holds.
    pieces: Vec<Tensor>,
    shape: Dims,
    dtype: DType,
}

variant_from!(Value::Tensor: Tensor);

impl Value {
    /// `pieces` as one row of `shape`, which they must make up, and of a dtype that holds theirs.
    pub(super) fn joined(mut pieces: Vec<Tensor>, shape: Dims, dtype: DType) -> Self {
        pieces.retain(|piece| piece.shape()[0] > 0);
        // Batches are written through raw pointers, in reliance on this.
        assert!(pieces.iter().all(|piece| piece.shape()[1..] == shape[1..]));
        assert_eq!(pieces.iter().map(|piece| piece.shape()[0]).sum::<usize>(), shape[0]);
        Self::Joined(Arc::new(Joined { pieces, shape, dtype }))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The shape of a row of numbers. Of jagged lists it is that of the longest.
    pub(crate) fn shape(&self) -> Option<&[usize]> {
        match self {
            Self::Tensor(tensor) => Some(tensor.shape()),
            Self::Joined(joined) => Some(&joined.shape),
            Self::Loose(loose) => Some(&loose.shape),
            Self::List(items) if items.is_empty() => Some(&[0]),
            _ => None,
        }
    }

    /// What messages call a row like it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Tensor(tensor) if tensor.shape().is_empty() => "a number",
            Self::Tensor(_) | Self::Joined(_) => "an array",
            Self::Loose(_) | Self::List(_) => "a list",
            Self::Bytes(_) => "bytes",
            Self::Text(_) => "text",
            Self::Struct(_) => "a struct",
            Self::Opaque(cell) if matches!(**cell, Cell::Decimal(_)) => "a decimal",
            Self::Opaque(_) => "a time",
        }
    }

    /// What a row of text or bytes holds, and its bytes.
    pub(crate) fn as_string(&self) -> Option<(Holds, &[u8])> {
        match self {
            Self::Text(text) => Some((Holds::Text, text.as_bytes())),
            Self::Bytes(bytes) => Some((Holds::Bytes, bytes.as_slice())),
            _ => None,
        }
    }

    /// The count of its characters, bytes or items, or the extent of its first axis.
    pub(crate) fn length(&self) -> Option<usize> {
        match self {
            Self::Text(text) => Some(text.chars().count()),
            Self::Bytes(bytes) => Some(bytes.len()),
            Self::List(items) => Some(items.len()),
            _ => self.shape()?.first().copied(),
        }
    }

    /// [`Value::form`], of nothing but a tensor.
    pub(crate) fn tensor_form(&self) -> Option<(DType, &[usize])> {
        matches!(self, Self::Tensor(_) | Self::Joined(_)).then(|| self.form().ok())?
    }

    /// The dtype and the shape, if the row is a tensor, whole or in pieces.
    pub(crate) fn form(&self) -> Result<(DType, &[usize])> {
        match self {
            Self::Tensor(tensor) => Ok((tensor.dtype(), tensor.shape())),
            Self::Joined(joined) => Ok((joined.dtype, &joined.shape)),
            Self::Loose(loose) => Err(loose.fault()),
            Self::Null => bail!(Value, "the row is null"),
            Self::List(items) if items.is_empty() => Ok((DType::Float32, &[0])),
            Self::List(_) if self.holds_numbers() => bail!(
                Value,
                "the row's items differ in shape, or some are null; .pad_jagged() would pad them"
            ),
            _ => bail!(Type, "the row is {}, not an array of numbers", self.kind()),
        }
    }

    /// The tensors that make up a row that has a [`Value::form`].
    pub(crate) fn pieces(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Joined(joined) => &joined.pieces,
            _ => &[],
        }
    }

    /// The row as one tensor, which copies it if it is in pieces.
    pub(crate) fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor.clone()),
            _ => self.copied_as(self.form()?.0),
        }
    }

    /// The row as `dtype`. A cast that loses nothing waits until the row is written.
    pub(super) fn cast(&self, dtype: DType) -> Result<Self> {
        if let Self::List(_) = self {
            return self.map_items(&|item| item.cast(dtype));
        }
        match self.form()? {
            (own, _) if own == dtype => Ok(self.clone()),
            (own, shape @ [_, ..]) if dtype.holds(own) => {
                Ok(Self::joined(self.pieces().into(), shape.into(), dtype))
            }
            _ => self.copied_as(dtype).map(Self::Tensor),
        }
    }

    /// A new row-major tensor of the row's values, cast to `dtype`.
    pub(super) fn copied_as(&self, dtype: DType) -> Result<Tensor> {
        if let Self::Tensor(tensor) = self {
            return Convert::new().dtype(dtype).run(tensor);
        }
        // SAFETY: the pieces cover the shape, and the tensor is dropped unread if one fails.
        let mut whole = unsafe { Tensor::uninit(self.form()?.1, dtype, Pool)? };
        let (mut out, mut start) = (whole.to_mut()?, 0);
        for piece in self.pieces() {
            let end = start + piece.shape()[0] as isize;
            Convert::new().run_into(piece, &mut out.index(&[(start..end).into()])?)?;
            start = end;
        }
        Ok(whole)
    }

    /// A view of the part `kept` of an axis. Both are within the row's shape.
    pub(crate) fn narrowed(&self, axis: usize, kept: Range<usize>) -> Result<Self> {
        let part = |range: Range<usize>| Index::from(range.start as isize..range.end as isize);
        match self {
            Self::Loose(loose) if axis == 0 => loose.narrowed(kept).into_value(),
            Self::List(items) if axis == 0 => Self::list(items[kept].to_vec()),
            Self::Joined(joined) if axis == 0 => {
                let (mut pieces, mut start) = (Vec::new(), 0);
                for piece in &joined.pieces {
                    let end = start + piece.shape()[0];
                    let own = |at: usize| at.clamp(start, end) - start;
                    pieces.push(piece.index(&[part(own(kept.start)..own(kept.end))])?);
                    start = end;
                }
                self.with_pieces(pieces, axis, kept.len())
            }
            _ => self.with_pieces(self.pieces_indexed(axis, part(kept.clone()))?, axis, kept.len()),
        }
    }

    /// A view of the row, reversed on one of its axes.
    pub(super) fn reversed(&self, axis: usize) -> Result<Self> {
        const REVERSED: Index = Index::Slice { start: None, stop: None, step: -1 };
        let mut pieces = self.pieces_indexed(axis, REVERSED)?;
        if axis == 0 {
            pieces.reverse();
        }
        self.with_pieces(pieces, axis, self.form()?.1[axis])
    }

    fn pieces_indexed(&self, axis: usize, index: Index) -> Result<Vec<Tensor>> {
        let mut indices = Dims::from_elem(Index::from(..), axis);
        indices.push(index);
        self.pieces().iter().map(|piece| piece.index(&indices)).collect()
    }

    /// A row like this one, of other `pieces`, which give it this `extent` on `axis`.
    fn with_pieces(&self, mut pieces: Vec<Tensor>, axis: usize, extent: usize) -> Result<Self> {
        if let Self::Tensor(_) = self {
            return Ok(Self::Tensor(pieces.swap_remove(0)));
        }
        let (dtype, shape) = self.form()?;
        let mut shape = Dims::from_slice(shape);
        shape[axis] = extent;
        Ok(Self::joined(pieces, shape, dtype))
    }
}

/// A vector of `numbers`.
pub(super) fn vector_of(numbers: &[Scalar], dtype: DType) -> Result<Tensor> {
    let mut bytes = try_vec(numbers.len() * dtype.size())?;
    for number in numbers {
        bytes.extend_from_slice(&number.encode(dtype)?[..dtype.size()]);
    }
    Tensor::from_buffer(Buffer::from_vec(bytes), 0, Layout::new(&[numbers.len()], dtype)?)
}

/// A view that repeats `number` to fill `shape`.
pub(super) fn filled_with(number: Scalar, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let layout = Layout::with_strides(shape, &Dims::from_elem(0, shape.len()), dtype)?;
    let bytes = Buffer::from_vec(number.encode(dtype)?.to_vec());
    Tensor::from_buffer(bytes.into_readonly(), 0, layout)
}

/// The bytes of a tensor that has just been made, and so is row-major and shared with nothing.
pub(super) fn edit_bytes(tensor: &mut Tensor) -> Result<&mut [u8]> {
    let nbytes = tensor.to_ref().as_bytes().expect("a new tensor is row-major").len();
    // SAFETY: these are the tensor's elements, and `to_mut` fails if anything else views them.
    Ok(unsafe { std::slice::from_raw_parts_mut(tensor.to_mut()?.as_mut_ptr(), nbytes) })
}
