//! A column as plain buffers, which is what its pickle holds. Later releases must read this form.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::{Buffer, try_reserve};
use stridewise_core::tensor::Tensor;

use super::chunk::Chunk;
use super::index::RowIndex;
use super::{Column, Form};

/// The rank of a null row.
const NULL: u64 = u64::MAX;

/// A column's own rows, and nothing else of its memory. All words are little-endian `u64`.
pub struct PortableColumn {
    /// The element type.
    pub dtype: DType,
    /// What is known of every row: `0`; `1, rank`; or a shape after `2` (found) or `3` (declared).
    pub form: Vec<u64>,
    /// For each chunk, its shapes and its row-major values. The shapes are runs of rows, each as
    /// the words `count, rank, extents...`, where the rank of null rows is `u64::MAX`.
    pub chunks: Vec<(Buffer, Buffer)>,
}

impl Column {
    /// Shares the values that lie in order, and copies the others.
    #[doc(hidden)]
    pub fn to_portable(&self) -> Result<PortableColumn> {
        let words =
            |tag, shape: &[usize]| [&[tag], shape].concat().iter().map(|&n| n as u64).collect();
        let form = match &self.form {
            Form::Unranked => words(0, &[]),
            Form::Ranked(rank) => words(1, &[*rank]),
            Form::Equal(shape) => words(2, shape),
            Form::Declared(shape) => words(3, shape),
        };
        let chunks = self.chunks.iter().map(|chunk| {
            let part = self.with_chunks(self.dtype, [chunk.clone()]);
            Ok((Buffer::from_vec(shape_runs(chunk)?), part.flat_values()?))
        });
        Ok(PortableColumn { dtype: self.dtype, form, chunks: chunks.collect::<Result<_>>()? })
    }

    /// Views the buffers, after checking them against each other.
    #[doc(hidden)]
    pub fn from_portable(portable: PortableColumn) -> Result<Self> {
        let PortableColumn { dtype, form, chunks } = portable;
        let form = match *form {
            [0] => Form::Unranked,
            [1, rank @ ..=32] => Form::Ranked(rank as usize),
            [2, ref shape @ ..] => Form::Equal(row_layout(shape, dtype)?.shape().into()),
            [3, ref shape @ ..] => Form::Declared(row_layout(shape, dtype)?.shape().into()),
            _ => bail!(Value, "a pickled column has the unknown form {form:?}"),
        };
        let read = |(shapes, values): (Buffer, _)| read_chunk(&shapes, values, dtype, &form);
        let parts =
            chunks.into_iter().map(|chunk| Ok(Self::new(dtype, form.clone(), [read(chunk)?])));
        let none = Ok(Self::new(dtype, form.clone(), []));
        Self::concat(&parts.chain([none]).collect::<Result<Vec<_>>>()?)
    }
}

fn shape_runs(chunk: &Chunk) -> Result<Vec<u64>> {
    let stacked = matches!(chunk.as_stack(), Some((_, None)));
    let (distinct, count) = if stacked { (1, chunk.len() as u64) } else { (chunk.len(), 1) };
    let (mut words, mut last, mut scratch) = (Vec::new(), 0, Dims::new());
    for row in 0..distinct {
        let run: Dims<u64> = match chunk.shape(row, &mut scratch) {
            Some(shape) => [shape.len()].iter().chain(shape).map(|&n| n as u64).collect(),
            None => Dims::from_elem(NULL, 1),
        };
        if words.get(last + 1..) == Some(&run[..]) {
            words[last] += count;
        } else {
            try_reserve(&mut words, run.len() + 1)?;
            last = words.len();
            words.push(count);
            words.extend(run);
        }
    }
    Ok(words)
}

fn row_layout(shape: &[u64], dtype: DType) -> Result<Layout> {
    Layout::new(&shape.iter().map(|&extent| extent as usize).collect::<Dims>(), dtype)
}

fn read_chunk(shapes: &Buffer, values: Buffer, dtype: DType, form: &Form) -> Result<Chunk> {
    let damaged = || error!(Value, "a pickled column's shapes do not match its values");
    let mut words = shapes.as_slice().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mut index = RowIndex::default();
    while let Some(count) = words.next() {
        let rank = words.next().ok_or_else(damaged)?;
        if rank == NULL {
            (0..count).try_for_each(|_| index.push_null())?;
            continue;
        }
        let extents: Dims<u64> = words.by_ref().take(rank as usize).collect();
        let row = row_layout(&extents, dtype)?;
        let room = values.len() - index.reach() * dtype.size();
        let suits = form.rank().is_none_or(|rank| rank == row.ndim())
            && form.shape().is_none_or(|shape| shape[..] == *row.shape());
        let fits = row.nbytes().checked_mul(count as usize).is_some_and(|nbytes| nbytes <= room);
        if extents.len() as u64 != rank || !suits || !fits {
            return Err(damaged());
        }
        if index.len() == 0 && words.len() == 0 {
            let layout = Layout::new(&[&[count as usize], row.shape()].concat(), dtype);
            if let Ok(layout) = layout {
                return Ok(Chunk::stacked(&Tensor::from_buffer(values, 0, layout)?, None));
            }
        }
        (0..count).try_for_each(|_| index.push(index.reach(), row.size(), row.shape()))?;
    }
    Ok(Chunk::ragged(values, dtype, index, None))
}
