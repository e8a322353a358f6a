//! `hash`, `lookup` and `is_in`: a number for each text or integer.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::hint::select_unpredictable;
use std::sync::OnceLock;

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::memory::{Pool, try_collect};
use stridewise_core::tensor::Tensor;
use twox_hash::XxHash3_64;

use super::function::dense;
use super::promotion::real;
use super::texts::{check_alike, scalars};
use super::{Category, Inputs};
use crate::expr::{
    Argument, Call, Context, Expr, Holds, Outline, Placement, Properties, Stack, Step, Value,
};

/// The code of a value that is not in the list.
const ABSENT: i64 = -1;
/// Comparing with each of so few numbers, such as special tokens, is quicker than hashing.
const FEW_VALUES: usize = 4;
/// A message quotes no more of a value than this many characters.
const QUOTED: usize = 60;

impl Expr {
    /// For each text or integer, an int64 below `buckets`: XXH3-64 of the text's UTF-8, or of the
    /// integer's 8 little-endian bytes, modulo `buckets`. Models depend on it, so it never changes.
    pub fn hash(&self, buckets: u64, seed: u64) -> Self {
        let call = Call::new("hash").argument(buckets).keyword("seed", seed, 0);
        self.then(call, Coding::Hash { buckets, seed })
    }

    /// For each text or number, its first place in `values`, as int64. One that is not there gives
    /// `default`, or without that an error.
    pub fn lookup(
        &self,
        values: impl IntoIterator<Item: Into<Category>>,
        default: Option<i64>,
    ) -> Self {
        let values: Vec<_> = values.into_iter().map(Into::into).collect();
        let step = Coding::Lookup(Places::new(&values), default);
        self.then(Call::new("lookup").argument(values).keyword("default", default, None), step)
    }

    /// For each text or number, whether it equals one of `values`.
    pub fn is_in(&self, values: impl IntoIterator<Item: Into<Category>>) -> Self {
        let values: Vec<_> = values.into_iter().map(Into::into).collect();
        let step = Coding::IsIn(Places::new(&values));
        self.then(Call::new("is_in").argument(values), step)
    }
}

enum Coding {
    Hash { buckets: u64, seed: u64 },
    Lookup(Places, Option<i64>),
    IsIn(Places),
}

impl Coding {
    fn dtype(&self) -> DType {
        if let Self::IsIn(_) = self { DType::Bool } else { DType::Int64 }
    }

    /// Refuses rows of a kind that it does not take.
    fn check_rows(&self, holds: Holds, dtype: Option<DType>) -> Result<()> {
        match (self, dtype.map(real).transpose()?) {
            (Self::Hash { .. }, Some(dtype)) if dtype.is_float() => {
                bail!(Type, "it takes text or integers, not {dtype}; add .cast(\"int64\")")
            }
            (Self::Hash { .. }, _) => Ok(()),
            (Self::Lookup(places, _) | Self::IsIn(places), _) => {
                places.kinds.iter().try_for_each(|&kind| check_alike(holds, kind))
            }
        }
    }

    /// A bucket, or a place that may be [`ABSENT`].
    #[inline]
    fn code_of_string(&self, string: &[u8]) -> i64 {
        match self {
            Self::Hash { buckets, seed } => {
                (XxHash3_64::oneshot_with_seed(*seed, string) % buckets) as i64
            }
            Self::Lookup(places, _) | Self::IsIn(places) => {
                places.strings.get(string).copied().unwrap_or(ABSENT)
            }
        }
    }

    /// The step's results for `codes`. `quote` names the value at a place among them.
    fn finish(&self, codes: Tensor, quote: impl Fn(usize) -> Result<Argument>) -> Result<Tensor> {
        let each = codes.as_slice::<i64>()?.iter().copied();
        match self {
            Self::Hash { .. } => Ok(codes),
            Self::IsIn(_) => {
                Tensor::from_values(each.map(|code| code != ABSENT), codes.shape(), Pool)
            }
            Self::Lookup(_, Some(default)) => {
                let results = each.map(|code| if code == ABSENT { *default } else { code });
                Tensor::from_values(results, codes.shape(), Pool)
            }
            Self::Lookup(_, None) => match { each }.position(|code| code == ABSENT) {
                Some(place) => Err(unknown(&quote(place)?)),
                None => Ok(codes),
            },
        }
    }

    fn of_numbers(&self, numbers: Tensor) -> Result<Tensor> {
        let dtype = numbers.dtype();
        self.check_rows(Holds::Tensors, Some(dtype))?;
        let wide = dense(numbers, key_dtype(dtype))?;
        let keys = wide.reinterpret(DType::UInt64)?;
        let each = keys.as_slice::<u64>()?.iter();
        let codes = match self {
            Self::Hash { .. } => Tensor::from_values(
                each.map(|key| self.code_of_string(&key.to_le_bytes())),
                keys.shape(),
                Pool,
            ),
            Self::Lookup(places, _) | Self::IsIn(places) => Tensor::from_vec(
                find_all(keys.as_slice()?, places.of_numbers(dtype))?,
                keys.shape(),
            ),
        };
        self.finish(codes?, |place| Ok(wide.reshape(&[-1])?.to_ref().get(&[place as _])?.into()))
    }

    fn of_stack(&self, numbers: &Stack) -> Result<Stack> {
        Stack::combine(&[numbers], |mut values| self.of_numbers(values.remove(0)))
    }
}

/// The place of each of `keys`, which may be [`ABSENT`].
fn find_all(keys: &[u64], places: &PlaceOf<u64>) -> Result<Vec<i64>> {
    if places.len() > FEW_VALUES {
        return try_collect(keys.iter().map(|key| places.get(key).copied().unwrap_or(ABSENT)));
    }
    let mut codes = try_collect(keys.iter().map(|_| ABSENT))?;
    for (&wanted, &place) in places {
        for (code, &key) in codes.iter_mut().zip(keys) {
            *code = select_unpredictable(key == wanted, place, *code);
        }
    }
    Ok(codes)
}

fn unknown(value: &Argument) -> Error {
    error!(Value, "{value} is not among the values; add it to them, or give default=")
}

impl Step for Coding {
    fn check(&self, _inputs: &[Expr]) -> Result<()> {
        match self {
            Self::Hash { buckets, .. } if !(1..1 << 63).contains(buckets) => {
                bail!(Value, "buckets must be from 1 to 2**63 - 1, not {buckets}")
            }
            Self::Lookup(places, _) | Self::IsIn(places) if places.kinds.len() > 1 => {
                bail!(Type, "the values must be all text, all bytes or all numbers")
            }
            _ => Ok(()),
        }
    }

    fn properties(&self) -> Properties {
        Properties { stacks: true, placement: Placement::Same, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].each_item(|item| {
            let like = if item.holds.is_string() { scalars(self.dtype()) } else { item.tensors()? };
            self.check_rows(item.holds, item.dtype)?;
            Ok(Outline { holds: Holds::Tensors, dtype: Some(self.dtype()), ..like })
        })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        row.each_item(&|row| match (row.input(0), row.input(0).as_string()) {
            (_, Some((holds, string))) => {
                self.check_rows(holds, None)?;
                let code = Tensor::from_vec(vec![self.code_of_string(string)], &[])?;
                self.finish(code, |_| Ok(quoted(holds, string))).map(Value::Tensor)
            }
            (Value::Loose(lists), _) => {
                lists.with_flat(&self.of_stack(&lists.flat()?)?).into_value()
            }
            (numbers, _) => self.of_numbers(numbers.tensor()?).map(Value::Tensor),
        })
    }

    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let Some(strings) = inputs.strings(0) else {
            return inputs.stack(0)?.map(|numbers| self.of_stack(&numbers)).transpose();
        };
        let Stack { values, nulls } =
            strings.map(DType::Int64, |string| self.code_of_string(string))?;
        // The loop over rows will say which value is unknown.
        Ok(Some(Stack { values: self.finish(values, |_| Ok(Argument::None))?, nulls }))
    }
}

fn quoted(holds: Holds, string: &[u8]) -> Argument {
    if holds == Holds::Bytes {
        return Argument::Bytes(string.iter().copied().take(QUOTED).collect());
    }
    let text = String::from_utf8_lossy(string);
    let more = text.chars().nth(QUOTED).map(|_| '…');
    Argument::Text(text.chars().take(QUOTED).chain(more).collect())
}

/// The dtype whose bits stand for a value of `dtype`.
fn key_dtype(dtype: DType) -> DType {
    match dtype {
        DType::UInt64 => dtype,
        _ if dtype.is_float() => DType::Float64,
        _ => DType::Int64,
    }
}

type PlaceOf<Key> = HashMap<Key, i64, BuildHasherDefault<QuickHasher>>;

/// The first place of each value in a list.
struct Places {
    /// What the values hold, each kind once.
    kinds: Vec<Holds>,
    strings: PlaceOf<Vec<u8>>,
    numbers: Vec<Scalar>,
    /// For each dtype that rows have had, the places of the numbers by their keys.
    by_dtype: Vec<OnceLock<PlaceOf<u64>>>,
}

impl Places {
    fn new(values: &[Category]) -> Self {
        let by_dtype = DType::ALL.iter().map(|_| OnceLock::new()).collect();
        let mut places =
            Self { kinds: Vec::new(), strings: PlaceOf::default(), numbers: Vec::new(), by_dtype };
        for (value, place) in values.iter().zip(0..) {
            let mut add = |string: &[u8]| _ = places.strings.entry(string.into()).or_insert(place);
            let kind = match value {
                Category::Text(text) => {
                    add(text.as_bytes());
                    Holds::Text
                }
                Category::Bytes(bytes) => {
                    add(bytes);
                    Holds::Bytes
                }
                Category::Number(number) => {
                    places.numbers.push(*number);
                    Holds::Tensors
                }
            };
            places.kinds.extend((!places.kinds.contains(&kind)).then_some(kind));
        }
        places
    }

    /// The places of the numbers that a value of `dtype` can equal. They are rounded to it, as for `==`.
    fn of_numbers(&self, dtype: DType) -> &PlaceOf<u64> {
        let known = &self.by_dtype[dtype as usize];
        // Not `get_or_init` with the work inside, whose lock a fork could catch held.
        if let Some(places) = known.get() {
            return places;
        }
        let mut places = PlaceOf::default();
        for (number, place) in self.numbers.iter().zip(0..) {
            let Ok(bytes) = number.encode(dtype) else { continue };
            let keys = match Scalar::decode(dtype, &bytes) {
                Scalar::Int(number) => vec![number as u64],
                float if float.to_f64().is_nan() => Vec::new(),
                float if float.to_f64() == 0.0 => vec![0, (-0.0_f64).to_bits()],
                float => vec![float.to_f64().to_bits()],
            };
            keys.into_iter().for_each(|key| _ = places.entry(key).or_insert(place));
        }
        known.get_or_init(|| places)
    }
}

/// The standard hasher resists crafted keys at several times the cost. These are the user's own list.
#[derive(Default)]
struct QuickHasher(u64);

impl Hasher for QuickHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = XxHash3_64::oneshot(bytes);
    }

    /// Both halves of the product are kept, so that the low bits depend on all of the number's.
    fn write_u64(&mut self, number: u64) {
        let product = u128::from(number) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    /// This is a string's length, which the hash of its bytes covers.
    fn write_usize(&mut self, _: usize) {}

    fn finish(&self) -> u64 {
        self.0
    }
}
