//! Gathers the values of one column.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use arrow_schema::{DataType, FieldRef, Fields};
use stridewise_core::error::{Result, bail};

use super::{Fault, Number, time};
use crate::format::tables::blocks::PRUNED;

/// Among so few children, comparing each name is quicker than hashing one.
const MOST_SEARCHED: usize = 12;
/// The least sizes that round to infinity.
const FLOAT16_LIMIT: f64 = 65520.0;
const FLOAT32_LIMIT: f64 = 3.402_823_567_797_336_6e38;

/// A parser adds to `values`, and then to `len`. Numbers are gathered in 64 bits, whatever their type.
pub(in crate::format::tables) struct Builder {
    pub field: FieldRef,
    pub values: Values,
    pub len: usize,
    /// Ascending.
    pub(super) nulls: Vec<usize>,
    /// How many values a null takes the room of.
    pub weight: usize,
}

pub(in crate::format::tables) enum Values {
    Null,
    Bool(Vec<bool>),
    Signed(Vec<i64>, RangeInclusive<i64>),
    Unsigned(Vec<u64>),
    /// With the least size that overflows the type.
    Float(Vec<f64>, f64),
    Time(Vec<i64>),
    Text(Strings),
    /// Arrow's JSON type, whose values stay as they are written.
    Json(Strings),
    List {
        ends: Vec<i32>,
        item: Box<Builder>,
        size: Option<usize>,
    },
    Struct(Children),
}

/// A piece has too few bytes for an offset to overflow.
pub(in crate::format::tables) struct Strings {
    pub bytes: Vec<u8>,
    pub(super) offsets: Vec<i32>,
}

impl Strings {
    fn new() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }

    /// Makes a string of the bytes that were added since the last.
    #[inline]
    pub fn end(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }
}

pub(in crate::format::tables) struct Children {
    pub builders: Vec<Builder>,
    places: HashMap<Vec<u8>, usize>,
    /// Whether a key that is none of theirs would be lost.
    pub refuses_others: bool,
}

impl Children {
    pub fn new(fields: &Fields, is_learnt: bool, refuses_others: bool) -> Result<Self> {
        let builders = fields.iter().map(|field| Builder::new(field, is_learnt));
        let names = fields.iter().map(|field| field.name().as_bytes().to_vec());
        let places = match fields.len() > MOST_SEARCHED {
            true => names.zip(0..).collect(),
            false => HashMap::new(),
        };
        Ok(Self { builders: builders.collect::<Result<_>>()?, places, refuses_others })
    }

    /// The place of the child of this name, which is `likely` if keys come in their usual order.
    #[inline]
    pub fn find(&self, name: &[u8], likely: usize) -> Option<usize> {
        let is_it = |builder: &Builder| builder.field.name().as_bytes() == name;
        match self.builders.get(likely) {
            Some(builder) if is_it(builder) => Some(likely),
            _ if self.places.is_empty() => self.builders.iter().position(is_it),
            _ => self.places.get(name).copied(),
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.builders.iter_mut().for_each(|builder| builder.truncate(len));
    }
}

impl Builder {
    /// With `is_learnt`, a struct refuses the keys that it has no child for.
    pub fn new(field: &FieldRef, is_learnt: bool) -> Result<Self> {
        let signed = |least: i64, most: i64| Values::Signed(Vec::new(), least..=most);
        let list = |item, size| {
            let item = Self::new(item, is_learnt).map(Box::new);
            item.map(|item| Values::List { ends: vec![0], item, size })
        };
        let values = match field.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Bool(Vec::new()),
            DataType::Int8 => signed(i8::MIN.into(), i8::MAX.into()),
            DataType::Int16 => signed(i16::MIN.into(), i16::MAX.into()),
            DataType::Int32 => signed(i32::MIN.into(), i32::MAX.into()),
            DataType::Int64 => signed(i64::MIN, i64::MAX),
            DataType::UInt8 => signed(0, u8::MAX.into()),
            DataType::UInt16 => signed(0, u16::MAX.into()),
            DataType::UInt32 => signed(0, u32::MAX.into()),
            DataType::UInt64 => Values::Unsigned(Vec::new()),
            DataType::Float16 => Values::Float(Vec::new(), FLOAT16_LIMIT),
            DataType::Float32 => Values::Float(Vec::new(), FLOAT32_LIMIT),
            DataType::Float64 => Values::Float(Vec::new(), f64::INFINITY),
            DataType::Date32 | DataType::Timestamp(..) => Values::Time(Vec::new()),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                match field.extension_type_name() {
                    Some("arrow.json") => Values::Json(Strings::new()),
                    _ => Values::Text(Strings::new()),
                }
            }
            DataType::List(item) | DataType::LargeList(item) => list(item, None)?,
            DataType::FixedSizeList(item, size @ 0..) => list(item, Some(*size as usize))?,
            DataType::Struct(fields) => {
                let refuses_others = is_learnt && !field.metadata().contains_key(PRUNED);
                Values::Struct(Children::new(fields, is_learnt, refuses_others)?)
            }
            other => bail!(
                Type,
                "the schema gives {:?} the type {other}, but text is read as booleans, integers, \
                 floats, strings, dates, timestamps, JSON, lists and structs",
                field.name()
            ),
        };
        let weight = match &values {
            Values::List { item, size: Some(size), .. } => item.weight.saturating_mul(*size),
            Values::Struct(children) => {
                children.builders.iter().fold(1, |sum, child| child.weight.saturating_add(sum))
            }
            _ => 1,
        };
        Ok(Self { field: field.clone(), values, len: 0, nulls: Vec::new(), weight })
    }

    /// Adds `number`, unless that would change it. A float is rounded to its type.
    #[inline(always)]
    pub fn push_number(&mut self, number: Number) -> bool {
        match (&mut self.values, number) {
            (Values::Signed(values, range), Number::Signed(value)) if range.contains(&value) => {
                values.push(value);
            }
            (Values::Float(values, limit), _) => match number.as_float() {
                Some(value) if value.abs() < *limit || !value.is_finite() => values.push(value),
                _ => return false,
            },
            (Values::Unsigned(values), Number::Signed(value @ 0..)) => values.push(value as u64),
            (Values::Unsigned(values), Number::Unsigned(value)) => values.push(value),
            _ => return false,
        }
        self.len += 1;
        true
    }

    /// Adds the date or the time that `text` is, if the column is of those.
    pub fn push_time(&mut self, text: &[u8]) -> bool {
        let Values::Time(values) = &mut self.values else { return false };
        let Some(value) = time::parse(text, self.field.data_type()) else { return false };
        values.push(value);
        self.len += 1;
        true
    }

    #[inline]
    pub fn push_null(&mut self) -> Result<(), Fault> {
        if !self.field.is_nullable() {
            return Err(Fault::misfit("the value is null or missing, which the schema forbids"));
        }
        self.pad(true);
        Ok(())
    }

    /// Adds a value that is never looked at: a null, or what lies under one.
    pub fn pad(&mut self, is_null: bool) {
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => values.push(false),
            Values::Signed(values, _) | Values::Time(values) => values.push(0),
            Values::Unsigned(values) => values.push(0),
            Values::Float(values, _) => values.push(0.0),
            Values::Text(strings) | Values::Json(strings) => strings.end(),
            Values::List { ends, item, size } => {
                (0..size.unwrap_or(0)).for_each(|_| item.pad(false));
                ends.push(item.len as i32);
            }
            Values::Struct(children) => {
                for child in &mut children.builders {
                    child.pad(is_null && child.field.is_nullable());
                }
            }
        }
        if is_null && !matches!(self.values, Values::Null) {
            self.nulls.push(self.len);
        }
        self.len += 1;
    }

    /// Takes back all after the first `len` values, even one that is half made.
    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        self.nulls.truncate(self.nulls.partition_point(|&row| row < len));
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => values.truncate(len),
            Values::Signed(values, _) | Values::Time(values) => values.truncate(len),
            Values::Unsigned(values) => values.truncate(len),
            Values::Float(values, _) => values.truncate(len),
            Values::Text(strings) | Values::Json(strings) => {
                strings.offsets.truncate(len + 1);
                strings.bytes.truncate(strings.offsets[len] as usize);
            }
            Values::List { ends, item, .. } => {
                ends.truncate(len + 1);
                item.truncate(ends[len] as usize);
            }
            Values::Struct(children) => children.truncate(len),
        }
    }

    /// Makes room for `factor` times what it holds, if that can be had.
    pub fn reserve(&mut self, factor: f64) {
        fn grow<T>(values: &mut Vec<T>, factor: f64) {
            _ = values.try_reserve_exact((values.len() as f64 * (factor - 1.0)) as usize);
        }
        match &mut self.values {
            Values::Null => {}
            Values::Bool(values) => grow(values, factor),
            Values::Signed(values, _) | Values::Time(values) => grow(values, factor),
            Values::Unsigned(values) => grow(values, factor),
            Values::Float(values, _) => grow(values, factor),
            Values::Text(strings) | Values::Json(strings) => {
                grow(&mut strings.bytes, factor);
                grow(&mut strings.offsets, factor);
            }
            Values::List { ends, item, .. } => {
                grow(ends, factor);
                item.reserve(factor);
            }
            Values::Struct(children) => {
                children.builders.iter_mut().for_each(|child| child.reserve(factor));
            }
        }
    }

    /// The fault of a `value`, as a message shows it, that is not of the column's type.
    #[cold]
    pub fn misfit(&self, value: &str) -> Fault {
        let own = match (&self.values, self.field.data_type()) {
            (Values::Null, _) => "null".into(),
            (Values::Bool(_), _) => "bool".into(),
            (Values::Text(_), _) => "string".into(),
            (Values::List { size: Some(size), .. }, _) => format!("list of {size}"),
            (Values::List { .. }, _) => "list".into(),
            (Values::Struct(_), _) => "struct".into(),
            (Values::Time(_), other) => format!("{other}, in ISO 8601"),
            (_, other) => other.to_string().to_lowercase(),
        };
        Fault::misfit(format!("{value} does not fit the type {own}"))
    }
}
