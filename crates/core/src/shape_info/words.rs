//! The packed form: rank, extents, strides, options, element-wise stride, order.

use super::ShapeInfo;
use crate::dtype::DType;
use crate::error::{Result, bail, error};
use crate::layout::{Dims, Layout, MAX_RANK, Order};
use crate::memory::Workspace;
use crate::tensor::Tensor;

const EMPTY: i64 = 1 << 3;
const UNSIGNED: i64 = 1 << 23;
const VIEW: i64 = 1 << 25;
/// Bit 0 and the bits from 26 up say nothing about the elements.
const MEANINGFUL: i64 = (1 << 26) - 2;

const DTYPES: [(DType, i64); 13] = [
    (DType::BFloat16, 1 << 11),
    (DType::Float16, 1 << 12),
    (DType::Float32, 1 << 13),
    (DType::Float64, 1 << 14),
    (DType::Int8, 1 << 15),
    (DType::Int16, 1 << 16),
    (DType::Int32, 1 << 17),
    (DType::Int64, 1 << 18),
    (DType::Bool, 1 << 19),
    (DType::UInt8, 1 << 15 | UNSIGNED),
    (DType::UInt16, 1 << 16 | UNSIGNED),
    (DType::UInt32, 1 << 17 | UNSIGNED),
    (DType::UInt64, 1 << 18 | UNSIGNED),
];

const UNSUPPORTED: [(&str, i64); 4] = [
    ("sparse", 2 | 4 | 16 | 32 | 64 | 128),
    ("complex", 1 << 9),
    ("quantised", 1 << 10),
    ("string", 1 << 20 | 1 << 22 | 1 << 24),
];

const LETTERS: [(Order, i64); 2] = [(Order::C, b'c' as i64), (Order::F, b'f' as i64)];

pub(super) fn dtype_bits(dtype: DType) -> Result<i64> {
    let found = DTYPES.iter().find(|entry| entry.0 == dtype);
    found.map(|entry| entry.1).ok_or_else(|| error!(Type, "shape info cannot describe {dtype}"))
}

fn dtype_in(options: i64) -> Result<DType> {
    if let Some((kind, _)) = UNSUPPORTED.iter().find(|entry| options & entry.1 != 0) {
        bail!(Value, "options {options} mark a {kind} array, which is not supported");
    }
    let found = DTYPES.iter().find(|entry| entry.1 == options & MEANINGFUL & !(EMPTY | VIEW));
    found
        .map(|entry| entry.0)
        .ok_or_else(|| error!(Value, "options {options} name no single dtype"))
}

impl ShapeInfo {
    /// Reads libnd4j's words: `2 * rank + 4` of them, or either form of a scalar.
    pub fn from_words(words: &[i64]) -> Result<Self> {
        Self::parse(words).map_err(|error| error.within("shape info"))
    }

    fn parse(words: &[i64]) -> Result<Self> {
        let [rank, ref axes @ .., options, ews, letter] = *words else {
            bail!(Value, "found {} words, but even a scalar has 4", words.len());
        };
        if !(0..=MAX_RANK as i64).contains(&rank) {
            bail!(Value, "rank {rank} is not from 0 to {MAX_RANK}");
        }
        let rank = rank as usize;
        let axes = match axes {
            [0, 1] if rank == 0 => &[],
            [_, _] if rank == 0 => bail!(Value, "a scalar's 6 words begin 0, 0, 1, not {words:?}"),
            _ if axes.len() == 2 * rank => axes,
            _ => bail!(Value, "rank {rank} needs {} words, found {}", 2 * rank + 4, words.len()),
        };
        let (shape, strides) = axes.split_at(rank);
        let (Some(shape), Some(strides)) = (narrow::<usize>(shape), narrow::<isize>(strides))
        else {
            bail!(
                Value,
                "shape {shape:?} has a negative extent, or it or {strides:?} is too large"
            );
        };
        let Some(&(order, _)) = LETTERS.iter().find(|entry| entry.1 == letter) else {
            bail!(Value, "order {letter} is neither 99 ('c') nor 102 ('f')");
        };
        let written = Layout::with_strides(&shape, &strides, dtype_in(options)?)?;
        let (empty_flag, view_flag) = (options & EMPTY != 0, options & VIEW != 0);
        Ok(Self { written, order, ews, empty_flag, view_flag })
    }

    /// libnd4j's words. A scalar has the form of six words, which it has written since 2024.
    pub fn to_words(&self) -> Vec<i64> {
        self.words().collect()
    }

    /// The words as an int64 tensor in `workspace`.
    pub fn to_words_in(&self, workspace: &Workspace) -> Result<Tensor> {
        let mut tensor = workspace.zeros(&[self.words().count()], DType::Int64)?;
        let mut view = tensor.to_mut()?;
        view.as_mut_slice()?.iter_mut().zip(self.words()).for_each(|(slot, word)| *slot = word);
        Ok(tensor)
    }

    fn words(&self) -> impl Iterator<Item = i64> {
        let layout = &self.written;
        let (shape, strides) = if layout.ndim() == 0 {
            (&[0][..], &[1][..])
        } else {
            (layout.shape(), layout.strides())
        };
        let dtype = dtype_bits(layout.dtype()).expect("every builder checks the dtype");
        let flags = i64::from(self.empty_flag) * EMPTY + i64::from(self.view_flag) * VIEW;
        std::iter::once(layout.ndim() as i64)
            .chain(shape.iter().map(|&extent| extent as i64))
            .chain(strides.iter().map(|&stride| stride as i64))
            .chain([dtype | flags, self.ews, LETTERS[self.order as usize].1])
    }
}

fn narrow<T: TryFrom<i64>>(words: &[i64]) -> Option<Dims<T>> {
    words.iter().map(|&word| word.try_into().ok()).collect()
}
