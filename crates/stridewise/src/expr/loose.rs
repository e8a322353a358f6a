//! A row of nested lists that is no tensor yet, because it has null elements or is jagged.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::layout::{Dims, Layout, MAX_RANK};
use stridewise_core::memory::{Buffer, try_collect};
use stridewise_core::tensor::Tensor;

use super::dtypes::{dtype_with, own_dtype};
use super::{Outline, Stack, StoredColumn, Value};

/// Nested lists of numbers.
#[derive(Clone, Debug)]
pub struct Loose {
    /// For each depth, the length of each list there. The first depth has one list: the row.
    pub(super) lengths: Vec<Vec<usize>>,
    /// The little-endian bytes of each number, unless it is null.
    elements: Vec<Option<u64>>,
    dtype: DType,
    /// The longest list at each depth.
    pub(super) shape: Dims,
}

impl Loose {
    pub(super) fn new(lengths: Vec<Vec<usize>>, elements: Vec<Option<u64>>, dtype: DType) -> Self {
        let shape = lengths.iter().map(|lists| lists.iter().copied().max().unwrap_or(0)).collect();
        Self { lengths, elements, dtype, shape }
    }

    pub(super) fn can_hold(dtype: DType) -> bool {
        dtype.size() <= size_of::<u64>()
    }

    /// The row-major `values`, but for those at the places `nulls`.
    pub(super) fn vector(values: &Tensor, nulls: &[usize]) -> Self {
        let (dtype, bytes) = (values.dtype(), values.to_ref().as_bytes().expect("it is row-major"));
        let mut elements: Vec<_> = bytes.chunks_exact(dtype.size()).map(word).map(Some).collect();
        nulls.iter().for_each(|&place| elements[place] = None);
        Self::new(vec![vec![elements.len()]], elements, dtype)
    }

    /// All the elements as one vector.
    pub(super) fn flat(&self) -> Result<Stack> {
        let nulls = (0..self.elements.len()).filter(|&at| self.elements[at].is_none()).collect();
        Ok(Stack { values: self.tensor_of(&[self.elements.len()])?, nulls })
    }

    /// The same lists of other elements: a row-major vector whose dtype it [`Loose::can_hold`].
    pub(super) fn with_flat(&self, flat: &Stack) -> Self {
        let Self { elements, dtype, .. } = Self::vector(&flat.values, &flat.nulls);
        Self::new(self.lengths.clone(), elements, dtype)
    }

    /// The row as a tensor, if nothing stands in the way.
    pub(super) fn into_value(self) -> Result<Value> {
        if self.jagged_depth().is_none() && !self.elements.contains(&None) {
            return self.tensor_of(&self.shape).map(Value::Tensor);
        }
        Ok(if self.shape.is_empty() { Value::Null } else { Value::Loose(Arc::new(self)) })
    }

    /// Why it is no tensor.
    pub(super) fn fault(&self) -> Error {
        match self.jagged_depth() {
            Some(depth) => error!(
                Value,
                "the row is not rectangular: its lists on axis {depth} differ in length; \
                 .pad_jagged() would pad them"
            ),
            None => {
                error!(Value, "the row has null elements; .fill_null(value) would replace them")
            }
        }
    }

    pub(super) fn jagged_depth(&self) -> Option<usize> {
        let is_jagged =
            |depth: &usize| self.lengths[*depth].iter().any(|&n| n != self.shape[*depth]);
        (0..self.shape.len()).find(is_jagged)
    }

    /// The elements, with zero for null, in a `shape` that has room for exactly them.
    fn tensor_of(&self, shape: &[usize]) -> Result<Tensor> {
        let size = self.dtype.size();
        // Whole words are written, each over the spare bytes of the last.
        let len = self.elements.len() * size;
        let mut bytes = try_collect(repeat_n(0, len + size_of::<u64>()))?;
        for (at, element) in self.elements.iter().enumerate() {
            let word = element.unwrap_or(0).to_le_bytes();
            bytes[at * size..][..word.len()].copy_from_slice(&word);
        }
        bytes.truncate(len);
        Tensor::from_buffer(Buffer::from_vec(bytes), 0, Layout::new(shape, self.dtype)?)
    }

    pub(super) fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let cast = Convert::new().dtype(dtype).run(&self.tensor_of(&[self.elements.len()])?)?;
        let bytes = cast.to_ref().as_bytes().expect("a new tensor is row-major");
        let pairs = self.elements.iter().zip(bytes.chunks_exact(dtype.size()));
        let elements = pairs.map(|(old, new)| old.map(|_| word(new))).collect();
        Ok(Self::new(self.lengths.clone(), elements, dtype))
    }

    /// The same in a dtype that holds `number`, and that number as an element.
    fn holding(&self, number: Scalar) -> Result<(Self, Option<u64>)> {
        let dtype = dtype_with(self.dtype, &[number])?;
        Ok((self.cast(dtype)?, Some(word(&number.encode(dtype)?[..dtype.size()]))))
    }

    pub(super) fn with_nulls_as(&self, number: Scalar) -> Result<Self> {
        let (mut filled, element) = self.holding(number)?;
        filled.elements.iter_mut().for_each(|old| *old = old.or(element));
        Ok(filled)
    }

    /// The same lists, with `number` for every element.
    pub(super) fn filled_with(&self, number: Scalar) -> Result<Self> {
        let (mut filled, element) = self.holding(number)?;
        filled.elements.fill(element);
        Ok(filled)
    }

    /// For each element of the padded row, how many of its leading indices name a real item: uint8.
    pub(super) fn real_depths(&self) -> Result<Tensor> {
        let size = Layout::new(&self.shape, DType::UInt8)?.size();
        let mut depths = try_collect(repeat_n(0_u8, size))?;
        // Where each list of one depth starts among the padded elements, and how many an item takes.
        let mut starts = vec![0];
        let mut item = size;
        for ((lengths, &extent), depth) in self.lengths.iter().zip(&self.shape).zip(1..) {
            item /= extent.max(1);
            let mut inner = Vec::new();
            for (&start, &length) in starts.iter().zip(lengths) {
                depths[start..start + length * item].fill(depth);
                inner.extend((0..length).map(|index| start + index * item));
            }
            starts = inner;
        }
        Tensor::from_vec(depths, &self.shape)
    }

    /// With each list padded to the longest at its depth.
    pub(super) fn padded_with(&self, number: Scalar) -> Result<Self> {
        let (Self { lengths, elements, dtype, shape }, padding) = self.holding(number)?;
        let size = Layout::new(&shape, dtype)?.size();
        // Where each list of one depth, and in the end each element, lies among the padded ones.
        let (mut places, mut even_lengths, mut lists) = (vec![0], Vec::new(), 1);
        for (lengths, &extent) in lengths.iter().zip(&shape) {
            let items = |(place, length): (&usize, &usize)| place * extent..place * extent + length;
            places = places.iter().zip(lengths).flat_map(items).collect();
            even_lengths.push(try_collect(repeat_n(extent, lists))?);
            lists *= extent;
        }
        let mut padded = try_collect(repeat_n(padding, size))?;
        places.into_iter().zip(elements).for_each(|(place, element)| padded[place] = element);
        Ok(Self::new(even_lengths, padded, dtype))
    }

    /// Each item of the first axis, as a row of its own.
    pub(super) fn items(&self) -> Result<Vec<Value>> {
        let mut rest: Vec<_> = self.lengths[1..].iter().map(|lists| lists.iter()).collect();
        let mut elements = self.elements.iter();
        let item = |_| {
            let mut count = 1;
            let take_lists = |lists: &mut std::slice::Iter<'_, usize>| {
                let own: Vec<_> = lists.take(count).copied().collect();
                count = own.iter().sum();
                own
            };
            let lengths = rest.iter_mut().map(take_lists).collect();
            let elements = elements.by_ref().take(count).copied().collect();
            Self::new(lengths, elements, self.dtype).into_value()
        };
        (0..self.shape[0]).map(item).collect()
    }

    /// The part `kept` of the first axis.
    pub(super) fn narrowed(&self, mut kept: Range<usize>) -> Self {
        let mut lengths = vec![vec![kept.len()]];
        for lists in &self.lengths[1..] {
            lengths.push(lists[kept.clone()].to_vec());
            kept = lists[..kept.start].iter().sum()..lists[..kept.end].iter().sum();
        }
        Self::new(lengths, self.elements[kept].to_vec(), self.dtype)
    }
}

/// Up to eight little-endian bytes as one word.
#[inline]
pub(super) fn word(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ if let Ok(all) = bytes.try_into() => u64::from_le_bytes(all),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Makes a column of a front's nested lists, which are told to it in depth-first order. Each row is
/// at depth 0.
#[derive(Default)]
pub struct LooseBuilder {
    /// Each row's lists, numbers and nulls, with the depth of each.
    rows: Vec<Vec<(usize, Token)>>,
}

enum Token {
    List(usize),
    Number(Scalar),
    Null,
}

impl LooseBuilder {
    /// Adds a list of `length` items, which must be told next.
    pub fn list(&mut self, depth: usize, length: usize) -> Result<()> {
        if depth >= MAX_RANK {
            bail!(Value, "the lists are nested deeper than the limit of {MAX_RANK}");
        }
        self.add(depth, Token::List(length));
        Ok(())
    }

    /// Adds a number, or a null in the place of a number or of a list.
    pub fn number(&mut self, depth: usize, number: Option<Scalar>) {
        self.add(depth, number.map_or(Token::Null, Token::Number));
    }

    fn add(&mut self, depth: usize, token: Token) {
        match self.rows.last_mut() {
            Some(row) if depth > 0 => row.push((depth, token)),
            _ => self.rows.push(vec![(depth, token)]),
        }
    }

    /// The column: of int64, or of float32 if any number is a float.
    pub fn finish(self) -> Result<StoredColumn> {
        let (mut rank, mut numbers) = (0, Vec::new());
        for (depth, token) in self.rows.iter().flatten() {
            match token {
                Token::List(_) => rank = rank.max(depth + 1),
                Token::Number(number) => numbers.push(*number),
                Token::Null => {}
            }
        }
        let dtype = dtype_with(own_dtype(&numbers), &numbers)?;
        let rows =
            self.rows.iter().map(|row| Self::row(row, rank, dtype)).collect::<Result<_>>()?;
        let outline = Outline::measurable((!numbers.is_empty()).then_some(dtype), Some(rank));
        Ok(StoredColumn::Listed(rows, outline))
    }

    fn row(tokens: &[(usize, Token)], rank: usize, dtype: DType) -> Result<Value> {
        let (mut lengths, mut elements) = (vec![Vec::new(); rank], Vec::new());
        for (depth, token) in tokens {
            match token {
                Token::Null if *depth == 0 => return Ok(Value::Null),
                Token::Null if *depth < rank => lengths[*depth].push(0),
                Token::Null => elements.push(None),
                Token::List(length) => lengths[*depth].push(*length),
                Token::Number(number) if *depth < rank => {
                    bail!(Value, "the number {number} stands where other rows have a list")
                }
                Token::Number(number) => elements.push(Some(word(&number.encode(dtype)?[..8]))),
            }
        }
        Loose::new(lengths, elements, dtype).into_value()
    }
}
