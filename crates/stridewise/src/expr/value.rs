//! One row, as steps hand it on.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::internal::{Dims, Pool, ScalarMethods, TensorMethods, try_vec};
use stridewise_core::{Buffer, Convert, DType, Index, Layout, Result, Scalar, Tensor, bail};

use super::loose::Loose;

/// A row.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Tensor(Tensor),
    Joined(Arc<Joined>),
    Loose(Arc<Loose>),
    Bytes(Buffer),
    Text(String),
}

/// Tensors end to end on their first axis, which are copied only when they reach their batch.
#[derive(Debug)]
pub struct Joined {
    /// Each has the rank and the later extents of `shape`, and a dtype that `dtype` holds.
    pieces: Vec<Tensor>,
    shape: Dims,
    dtype: DType,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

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
            Self::Null | Self::Bytes(_) | Self::Text(_) => None,
        }
    }

    /// The dtype and the shape, if the row is a tensor, whole or in pieces.
    pub(crate) fn form(&self) -> Result<(DType, &[usize])> {
        match self {
            Self::Tensor(tensor) => Ok((tensor.dtype(), tensor.shape())),
            Self::Joined(joined) => Ok((joined.dtype, &joined.shape)),
            Self::Loose(loose) => Err(loose.fault()),
            Self::Null => bail!(Value, "the row is null"),
            Self::Bytes(_) => bail!(Type, "the row is bytes, not an array"),
            Self::Text(_) => bail!(Type, "the row is a string, not an array"),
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

    /// The row as `dtype`: itself, if it has that dtype.
    pub(super) fn cast(&self, dtype: DType) -> Result<Self> {
        match self.form()?.0 == dtype {
            true => Ok(self.clone()),
            false => self.copied_as(dtype).map(Self::Tensor),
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
    pub(super) fn narrowed(&self, axis: usize, kept: Range<usize>) -> Result<Self> {
        let part = |range: Range<usize>| Index::from(range.start as isize..range.end as isize);
        match self {
            Self::Loose(loose) if axis == 0 => loose.narrowed(kept).into_value(),
            Self::Joined(joined) if axis == 0 => {
                let (mut pieces, mut start) = (Vec::new(), 0);
                for piece in &joined.pieces {
                    let end = start + piece.shape()[0];
                    let own = |at: usize| at.clamp(start, end) - start;
                    pieces.push(piece.index(&[part(own(kept.start)..own(kept.end))])?);
                    start = end;
                }
                let mut shape = joined.shape.clone();
                shape[0] = kept.len();
                Ok(Self::joined(pieces, shape, joined.dtype))
            }
            _ => self.indexed_on(axis, part(kept)),
        }
    }

    /// The row with `index` applied to one of its axes.
    pub(super) fn indexed_on(&self, axis: usize, index: Index) -> Result<Self> {
        let mut indices = Dims::from_elem(Index::from(..), axis);
        indices.push(index);
        self.tensor()?.index(&indices).map(Self::Tensor)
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
