//! `Field`, and dicts of them.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyMapping, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use stridewise::{Collator, DType, Field};

use crate::batch::Options;
use crate::expr::ColumnArgument;
use crate::glue::{OrRaise, check_pickle, unknown_option};
use crate::tensor::{Ints, Purpose, PyDType, type_name, within};

/// The state that a pickle holds beside the keywords. Those of 0.1 and 0.2 hold none.
const PICKLE_VERSION: u32 = 1;

/// How the rows of one column, or of an expression, become entries of a batch.
///
/// source: the column to read, such as "objects.bbox", or an expression made with `col`; by default
///     the field's own name.
/// shape: what rows must look like, such as (None, 4). It also shapes an all-empty batch.
/// truncate_to, pad_to, multiple_of: at most, at least, and rounded up. An int for the length axis,
///     or one entry per axis with None for no change.
/// length_axis: the axis that those ints, the sides, `lengths` and the mask speak of; by default 0.
/// pad_value: by default `first_value`, or else 0. Integers that are named "labels" or built with
///     -100 must be given one if they need padding, unless they have a mask or lengths.
/// pad_side, truncate_side: "right" by default.
/// nulls: "error", or "pad" to make a null row all padding.
/// dtype, permute, scale, mean, std, channel_axis, saturate: as for `convert`.
/// mask, lengths, shapes, offsets, positions, segments, max_length: a name, or a tuple of names, for
///     that extra output. `mask_axes` and `mask_dtype` shape the mask.
/// packed: join the rows as `pack` does. `batch_axis` then gives values and positions a leading
///     axis of 1, `first_value` replaces each sequence's first element, and `documents` names a
///     column of lengths that divides each row into sequences.
/// as_list: give a list of tensors, unpadded.
#[pyclass(name = "Field", module = "stridewise", frozen)]
pub(crate) struct PyField {
    keywords: Py<PyDict>,
    /// Whether `__init__` has run. A pickle of 0.1 or 0.2 calls only `__new__`, and keeps the
    /// meaning that it had there: it pads with zeros by default, and True is a length of 1.
    is_initialised: AtomicBool,
}

#[pymethods]
impl PyField {
    #[new]
    #[pyo3(
        signature = (**keywords),
        text_signature = "(*, source=None, shape=None, mask=None, lengths=None, shapes=None, \
            offsets=None, positions=None, max_length=None, mask_axes=None, mask_dtype=None, \
            packed=False, batch_axis=False, first_value=None, as_list=False, segments=None, \
            documents=None, **options)"
    )]
    fn new(py: Python<'_>, keywords: Option<Bound<'_, PyDict>>) -> PyResult<Self> {
        let keywords = keywords.unwrap_or_else(|| PyDict::new(py));
        parse_stored(&keywords, Options::default())?.0.check().or_raise()?;
        // A list of means, say, may be changed later by its owner.
        let keywords = py.import("copy")?.call_method1("deepcopy", (keywords,))?;
        Ok(Self { keywords: keywords.cast_into()?.unbind(), is_initialised: false.into() })
    }

    #[pyo3(signature = (**keywords))]
    fn __init__(&self, keywords: Option<Bound<'_, PyDict>>) -> PyResult<()> {
        keywords.map(|keywords| parse(&keywords, Options::default())).transpose()?;
        self.is_initialised.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn __getstate__(&self) -> Option<u32> {
        self.is_initialised.load(Ordering::Relaxed).then_some(PICKLE_VERSION)
    }

    fn __setstate__(&self, version: u32) -> PyResult<()> {
        check_pickle("Field", version, PICKLE_VERSION)?;
        self.is_initialised.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn __getnewargs_ex__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        Ok((PyTuple::empty(py), self.keywords.bind(py).copy()?))
    }

    /// Fields are equal if they were given equal keywords.
    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let theirs = other.keywords.bind(py);
        let array_equal = py.import("numpy")?.getattr("array_equal")?;
        for (name, own) in self.keywords.bind(py) {
            let Some(other) = theirs.get_item(name)? else { return Ok(false) };
            let is_nan = |value: &Bound<'_, PyAny>| value.extract().is_ok_and(f64::is_nan);
            let is_equal = match (own.extract(), other.extract()) {
                (Ok(ColumnArgument(own)), Ok(ColumnArgument(other))) => own == other,
                (Ok(_), _) | (_, Ok(_)) => false,
                _ if is_nan(&own) => is_nan(&other),
                _ => array_equal.call1((own, other))?.is_truthy()?,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(self.keywords.bind(py).len() == theirs.len())
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        pyo3::types::PyFrozenSet::new(py, self.keywords.bind(py).keys())?.hash()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.keywords)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let keywords = self.keywords.bind(py).iter();
        let keywords: Vec<_> = keywords.map(|(name, value)| format!("{name}={value:?}")).collect();
        format!("Field({})", keywords.join(", "))
    }
}

/// How a field reads a list of rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Reading {
    /// What it casts them to.
    pub dtype: Option<DType>,
    /// Whether it has an option that only numbers can use, which makes bytes a row of uint8.
    pub wants_numbers: bool,
}

fn parse(keywords: &Bound<'_, PyDict>, mut options: Options) -> PyResult<(Field, Reading)> {
    let (mut field, mut wants_numbers) = (Field::new(), false);
    for (name, value) in keywords {
        let name = name.extract::<&str>()?;
        wants_numbers |= !value.is_none() && !["source", "nulls", "as_list"].contains(&name);
        if !options.set_for_field(name, &value)? {
            let set = with_option(field, name, &value).map_err(|e| within(value.py(), e, name));
            field = set?.ok_or_else(|| unknown(value.py(), name))?;
        }
    }
    let reading = Reading { dtype: options.dtype(), wants_numbers };
    Ok((field.collate(options.finish()), reading))
}

/// [`parse`], with the meanings of 0.1 and 0.2.
fn parse_stored(keywords: &Bound<'_, PyDict>, options: Options) -> PyResult<(Field, Reading)> {
    let keywords = keywords.copy()?;
    for name in ["truncate_to", "pad_to", "multiple_of"] {
        if let Some(value) = keywords.get_item(name)?
            && let Ok(flag) = value.cast::<PyBool>()
        {
            keywords.set_item(name, u8::from(flag.is_true()))?;
        }
    }
    parse(&keywords, options.padding_with_zeros())
}

/// `field` with the option called `name`, if there is one. `None` sets nothing.
fn with_option(field: Field, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Field>> {
    let named = |field, add: fn(Field, String) -> Field| {
        let names: Vec<String> = match value.is_instance_of::<PyString>() {
            true => vec![value.extract()?],
            false => value.extract().map_err(|_| not_a_name(name, value))?,
        };
        Ok(names.into_iter().fold(field, add))
    };
    let change: &dyn Fn(Field) -> PyResult<Field> = match name {
        "source" => &|field| Ok(field.source(value.extract::<ColumnArgument>()?.0)),
        "documents" => &|field| Ok(field.documents(value.extract::<ColumnArgument>()?.0)),
        "packed" => &|field| Ok(field.packed(value.extract()?)),
        "batch_axis" => &|field| Ok(field.batch_axis(value.extract()?)),
        "as_list" => &|field| Ok(field.as_list(value.extract()?)),
        "mask_axes" => &|field| Ok(field.mask_axes(&value.extract::<Ints>()?)),
        "mask_dtype" => &|field| Ok(field.mask_dtype(value.extract::<PyDType>()?.0)),
        "mask" => &|field| named(field, Field::mask),
        "lengths" => &|field| named(field, Field::lengths),
        "shapes" => &|field| named(field, Field::shapes),
        "offsets" => &|field| named(field, Field::offsets),
        "positions" => &|field| named(field, Field::positions),
        "segments" => &|field| named(field, Field::segments),
        "max_length" => &|field| named(field, Field::max_length),
        _ => return Ok(None),
    };
    if value.is_none() { Ok(Some(field)) } else { change(field).map(Some) }
}

/// The refusal of `value` as the name of an extra output.
fn not_a_name(option: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let example = if option == "mask" { "attention_mask" } else { option };
    let other = match option {
        "max_length" => "; to keep rows short, give truncate_to",
        "lengths" => "; to fix the length, give pad_to and truncate_to",
        "shapes" => "; to say what rows look like, give shape",
        _ => "",
    };
    PyTypeError::new_err(format!(
        "expected a name for this extra output, as in {option}={example:?}, not {}{other}",
        type_name(value)
    ))
}

/// The refusal of an unknown option, with ours for what other libraries call so.
fn unknown(py: Python<'_>, name: &str) -> PyErr {
    let meant = match name {
        "column" | "name" | "key" => "source",
        "truncation" | "truncate" | "max_len" => "truncate_to",
        "padding" | "pad" | "length" => "pad_to",
        "pad_to_multiple_of" => "multiple_of",
        "padding_value" | "pad_token_id" | "fill_value" => "pad_value",
        "padding_side" => "pad_side",
        "truncation_side" => "truncate_side",
        "attention_mask" | "return_attention_mask" => "mask",
        _ => return unknown_option("Field", name),
    };
    PyTypeError::new_err(format!(
        "{}; did you mean '{meant}'?",
        unknown_option("Field", name).value(py)
    ))
}

/// A `fields` argument.
pub(crate) struct Fields {
    /// A copy of the argument, for pickles.
    pub given: Py<PyDict>,
    pub collator: Collator,
    /// One for each field that reads a column as it is.
    pub readings: Vec<Reading>,
}

impl Fields {
    /// What Python's numbers in `column` are read for: they keep all their digits if a field asks.
    pub fn purpose(&self, column: &str) -> Purpose {
        let mut readers = self.collator.sources().zip(&self.readings);
        let wants_digits = readers.any(|((_, source), reading)| {
            source == column && reading.dtype == Some(DType::Float64)
        });
        if wants_digits { Purpose::Store } else { Purpose::Compute }
    }

    /// `base` gives the options that each field starts from.
    pub fn new(fields: &Bound<'_, PyAny>, base: fn() -> Options) -> PyResult<Self> {
        let wrong = |found: &Bound<'_, PyAny>| {
            let found = type_name(found);
            PyTypeError::new_err(format!(
                "fields must be a dict of str to Field, but found {found}; write \
                 {{\"name\": sw.Field(source=...)}}"
            ))
        };
        let given = PyDict::new(fields.py());
        given.update(fields.cast::<PyMapping>().map_err(|_| wrong(fields))?)?;
        let (mut named, mut readings) = (Vec::new(), Vec::new());
        for (name, field) in &given {
            let PyField { keywords, is_initialised } =
                field.cast::<PyField>().map_err(|_| wrong(&field))?.get();
            let parse = if is_initialised.load(Ordering::Relaxed) { parse } else { parse_stored };
            let (field, reading) = parse(keywords.bind(fields.py()), base())?;
            let name = name.extract::<String>().map_err(|_| wrong(&name))?;
            readings.extend(field.plain_column(&name).map(|_| reading));
            named.push((name, field));
        }
        Ok(Self { given: given.unbind(), collator: Collator::new(named).or_raise()?, readings })
    }
}
