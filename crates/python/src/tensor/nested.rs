//! Python's numbers and nested lists, read without losing a digit.

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyTuple};
use stridewise::{Convert, DType, Index, Layout, MAX_RANK, Scalar, Tensor};
use stridewise_core::dtype::Kind;
use stridewise_core::layout::Dims;
use stridewise_core::memory::{try_reserve, try_vec};

use super::{import_for, numpy};
use crate::glue::OrRaise;

/// What Python's numbers are read for, which decides the dtype of floats.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To be computed with. Floats are float32, as models take them.
    Compute,
    /// To be kept in a column or a file. Floats are float64, with all their digits.
    Store,
    /// To be cast to this dtype by the caller, who may scale or saturate on the way. They are given
    /// in a dtype from which that rounds only once.
    Cast(DType),
}

impl Purpose {
    /// The dtype that they will be cast to, if any.
    pub fn cast(self) -> Option<DType> {
        if let Self::Cast(dtype) = self { Some(dtype) } else { None }
    }

    /// The dtype that holds Python's floats beside arrays of these two, if nothing is lost to it.
    pub(super) fn common(self, one: DType, other: DType) -> Option<DType> {
        let is_wide = |dtype: &DType| matches!(dtype.component(), DType::Float32 | DType::Float64);
        let is_allowed = self == Self::Store && one != other && is_wide(&one) && is_wide(&other);
        one.join_within_kind(other).filter(|_| is_allowed)
    }
}

impl From<Option<DType>> for Purpose {
    fn from(dtype: Option<DType>) -> Self {
        dtype.map_or(Self::Compute, Self::Cast)
    }
}

/// The tensor of a number or of nested lists and tuples, or `None` for any other object.
/// `depth` counts the lists around `obj`.
pub(super) fn parse(
    obj: &Bound<'_, PyAny>,
    purpose: Purpose,
    depth: usize,
) -> PyResult<Option<Tensor>> {
    let mut numbers = Numbers::default();
    if let Some(shape) = numbers.read(obj)? {
        return reshaped(&numbers.finish(purpose)?, &shape).map(Some);
    }
    if let Ok(complex) = obj.cast::<PyComplex>() {
        let parts = Tensor::from_vec(vec![complex.real(), complex.imag()], &[2]).or_raise()?;
        let dtype = match purpose {
            Purpose::Store | Purpose::Cast(DType::Complex128) => DType::Complex128,
            _ => DType::Complex64,
        };
        let parts = Convert::new().dtype(dtype.component()).run(&parts).or_raise()?;
        return reshaped(&parts.reinterpret(dtype).or_raise()?, &[]).map(Some);
    }
    Sequence::new(obj).map(|items| stack(&items, purpose, depth)).transpose()
}

fn reshaped(flat: &Tensor, shape: &[usize]) -> PyResult<Tensor> {
    Tensor::from_buffer(flat.to_buffer(), 0, Layout::new(shape, flat.dtype()).or_raise()?)
        .or_raise()
}

/// Joins items that have dtypes of their own, such as arrays, along a new first axis.
fn stack(items: &Sequence<'_, '_>, purpose: Purpose, depth: usize) -> PyResult<Tensor> {
    check_depth(depth)?;
    let mut parts = try_vec(items.len()).or_raise()?;
    for index in 0..items.len() {
        let item = items.get(index)?;
        item.py().check_signals()?;
        let nested = Sequence::new(&item).map(|_| parse(&item, purpose, depth + 1)).transpose()?;
        parts.push(nested.flatten().map_or_else(|| import_for(&item, purpose), Ok)?);
    }
    let first = parts.first().ok_or_else(|| PyValueError::new_err("the list changed size"))?;
    if let Some(other) = parts.iter().find(|part| part.shape() != first.shape()) {
        return Err(jagged(format!("shapes {:?} and {:?}", first.shape(), other.shape())));
    }
    let mut dtype = first.dtype();
    for other in parts.iter().map(Tensor::dtype).filter(|&other| other != first.dtype()) {
        let one = first.dtype();
        let mixed = || PyTypeError::new_err(format!("the list mixes dtypes {one} and {other}"));
        dtype = purpose.cast().or(purpose.common(one, other)).ok_or_else(mixed)?;
    }
    let mut whole = Tensor::zeros(&[&[parts.len()], first.shape()].concat(), dtype).or_raise()?;
    let (mut slots, copy) = (whole.to_mut().or_raise()?, Convert::new());
    for (index, part) in parts.iter().enumerate() {
        copy.run_into(part, &mut slots.index(&[Index::At(index as isize)]).or_raise()?)
            .or_raise()?;
    }
    Ok(whole)
}

fn check_depth(depth: usize) -> PyResult<()> {
    if depth < MAX_RANK {
        return Ok(());
    }
    Err(PyValueError::new_err(format!("lists are nested deeper than the limit of {MAX_RANK}")))
}

fn jagged(found: String) -> PyErr {
    PyValueError::new_err(format!("nested lists are jagged: they hold {found} side by side"))
}

enum Sequence<'a, 'py> {
    List(&'a Bound<'py, PyList>),
    Tuple(&'a Bound<'py, PyTuple>),
}

impl<'a, 'py> Sequence<'a, 'py> {
    fn new(obj: &'a Bound<'py, PyAny>) -> Option<Self> {
        obj.cast().map(Self::List).ok().or_else(|| obj.cast().map(Self::Tuple).ok())
    }

    fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Tuple(tuple) => tuple.len(),
        }
    }

    #[inline]
    fn get(&self, index: usize) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::List(list) => list.get_item(index),
            Self::Tuple(tuple) => tuple.get_item(index),
        }
    }
}

/// How to read one of [`Numbers`]'s words.
#[derive(Clone, Copy, PartialEq)]
enum Word {
    Bool,
    Int,
    /// An integer above the range of `i64`.
    Unsigned,
    /// The nearest `f64` to an integer that 64 bits cannot hold.
    Huge,
    Float,
}

/// The numbers of any count of nested lists, which will share one dtype.
#[derive(Default)]
pub(super) struct Numbers {
    words: Vec<i64>,
    kinds: Vec<Word>,
    lists_read: usize,
}

impl Numbers {
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Appends the numbers of `obj` and gives its shape, if it holds only Python's real numbers.
    pub fn read(&mut self, obj: &Bound<'_, PyAny>) -> PyResult<Option<Dims>> {
        let (mut shape, mut first) = (Dims::new(), obj.clone());
        while let Some(items) = Sequence::new(&first) {
            check_depth(shape.len())?;
            shape.push(items.len());
            if items.len() == 0 {
                break;
            }
            first = items.get(0)?;
        }
        let (start, size) = (self.len(), Layout::new(&shape, DType::Int64).or_raise()?.size());
        try_reserve(&mut self.words, size).and(try_reserve(&mut self.kinds, size)).or_raise()?;
        if self.walk(obj, &shape)? {
            return Ok(Some(shape));
        }
        self.words.truncate(start);
        self.kinds.truncate(start);
        Ok(None)
    }

    fn walk(&mut self, obj: &Bound<'_, PyAny>, shape: &[usize]) -> PyResult<bool> {
        let Some((&extent, inner)) = shape.split_first() else { return self.push(obj) };
        let Some(items) = Sequence::new(obj) else {
            return if self.push(obj)? {
                Err(jagged("lists and numbers".into()))
            } else {
                Ok(false)
            };
        };
        if items.len() != extent {
            return Err(jagged(format!("lengths {extent} and {}", items.len())));
        }
        self.lists_read += 1;
        if self.lists_read.is_multiple_of(1024) {
            obj.py().check_signals()?;
        }
        for index in 0..extent {
            let item = items.get(index)?;
            if !(if inner.is_empty() { self.push(&item)? } else { self.walk(&item, inner)? }) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn push(&mut self, obj: &Bound<'_, PyAny>) -> PyResult<bool> {
        let (kind, word) = if obj.is_exact_instance_of::<PyInt>() {
            integer(obj)?
        } else if let Ok(float) = obj.cast_exact::<PyFloat>() {
            (Word::Float, float.value().to_bits() as i64)
        } else if let Ok(truth) = obj.cast_exact::<PyBool>() {
            (Word::Bool, truth.is_true().into())
        } else if obj.is_instance_of::<PyInt>() {
            integer(obj)?
        } else if obj.is_instance_of::<PyFloat>() && !numpy::is_scalar(obj) {
            (Word::Float, obj.extract::<f64>()?.to_bits() as i64)
        } else if Sequence::new(obj).is_some() {
            return Err(jagged("numbers and lists".into()));
        } else {
            return Ok(false);
        };
        self.words.push(word);
        self.kinds.push(kind);
        Ok(true)
    }

    /// All the numbers as one flat tensor.
    ///
    /// Unless they are to be cast, that is of bool, int64 or the floats of their `purpose`, and an
    /// integer that it cannot hold is an error.
    pub fn finish(self, purpose: Purpose) -> PyResult<Tensor> {
        let wanted = purpose.cast();
        let seen = self.kinds.iter().fold(0u8, |seen, &kind| seen | 1 << kind as u8);
        let only = |kinds: &[Word]| kinds.iter().fold(seen, |rest, &k| rest & !(1 << k as u8)) == 0;
        let float = match purpose {
            Purpose::Compute | Purpose::Cast(DType::Float32) => DType::Float32,
            _ => DType::Float64,
        };
        let (held, dtype) = match wanted {
            // A column takes float32 without values for a guess, which gives way to later rows.
            _ if seen == 0 => (DType::Int64, wanted.unwrap_or(DType::Float32)),
            Some(complex) if complex.kind() == Kind::Complex => return self.encode(complex, false),
            _ if only(&[Word::Bool]) => (DType::Int64, DType::Bool),
            _ if only(&[Word::Bool, Word::Int]) => (DType::Int64, DType::Int64),
            _ if only(&[Word::Float]) => (DType::Float64, float),
            None if only(&[Word::Bool, Word::Int, Word::Unsigned, Word::Huge]) => {
                return self.encode(DType::Int64, true);
            }
            None => return self.encode(float, true),
            Some(wanted) => {
                return self.encode(float, true).or_else(|_| self.encode(wanted, false));
            }
        };
        if seen == 0 {
            return Tensor::zeros(&[0], dtype).or_raise();
        }
        let shape = [self.len()];
        let words = Tensor::from_vec(self.words, &shape).and_then(|w| w.reinterpret(held));
        match held == dtype {
            true => words.or_raise(),
            false => Convert::new().dtype(dtype).run(&words.or_raise()?).or_raise(),
        }
    }

    /// Writes the numbers one at a time. If `exact`, an integer may not be rounded.
    fn encode(&self, dtype: DType, exact: bool) -> PyResult<Tensor> {
        let mut bytes = try_vec::<u8>(self.len() * dtype.size()).or_raise()?;
        for (&word, &kind) in self.words.iter().zip(&self.kinds) {
            let float = f64::from_bits(word as u64);
            let number: Scalar = match kind {
                Word::Bool | Word::Int => word.into(),
                Word::Unsigned => (word as u64).into(),
                Word::Huge if !dtype.component().is_float() => {
                    return Err(PyOverflowError::new_err(format!("{float} does not fit {dtype}")));
                }
                Word::Float if dtype == DType::Float32 => (float as f32).into(),
                Word::Float if dtype.is_integer() => float.trunc().into(),
                Word::Huge | Word::Float => float.into(),
            };
            let element = number.encode(dtype).or_raise()?;
            let is_kept = || match (number, Scalar::decode(dtype, &element)) {
                (Scalar::Int(given), Scalar::Float(stored)) => given == stored as i128,
                _ => kind != Word::Huge,
            };
            if exact && !is_kept() {
                return Err(PyValueError::new_err(format!(
                    "the integer {number} among floats would be rounded to {dtype}: give a dtype"
                )));
            }
            bytes.extend_from_slice(&element[..dtype.size()]);
        }
        let shape = [bytes.len()];
        Tensor::from_vec(bytes, &shape).and_then(|bytes| bytes.reinterpret(dtype)).or_raise()
    }
}

#[inline]
fn integer(obj: &Bound<'_, PyAny>) -> PyResult<(Word, i64)> {
    obj.extract()
        .map(|signed| (Word::Int, signed))
        .or_else(|_: PyErr| obj.extract().map(|unsigned: u64| (Word::Unsigned, unsigned as i64)))
        .or_else(|_| obj.extract().map(|near: f64| (Word::Huge, near.to_bits() as i64)))
}
