//! The keyword options that `convert`, `collate`, `pack` and `Field` share.

use std::mem::take;
use std::str::FromStr;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};
use stridewise::{Collate, Constant, Convert, DType, Extents, MAX_RANK};
use stridewise_core::dtype::Kind;

use crate::glue::{Object, OrRaise};
use crate::shape::current_workspace;
use crate::tensor::{Count, Ints, Number, PyDType, import_for, within};

/// A conversion into this thread's workspace, if it is in one.
#[inline]
pub(super) fn conversion() -> Convert {
    current_workspace().map_or_else(Convert::new, |workspace| Convert::new().workspace(&workspace))
}

/// `convert` with the constant called `name`, which is "scale", "mean" or "std".
pub(super) fn with_constant(convert: Convert, name: &str, value: &Object<'_>) -> PyResult<Convert> {
    let numbers = import_for(value, Some(DType::Float64))?;
    if numbers.shape().len() > 1 || numbers.dtype().kind() == Kind::Complex {
        let (dtype, shape) = (numbers.dtype(), numbers.shape());
        return Err(PyValueError::new_err(format!(
            "expected a real number or one for each channel, not {dtype} of shape {shape:?}"
        )));
    }
    let wide = Convert::new().dtype(DType::Float64).run(&numbers).or_raise()?;
    let constant = match wide.as_slice::<f64>().or_raise()? {
        [value] if wide.shape().is_empty() => Constant::from(*value),
        values => values.into(),
    };
    Ok(match name {
        "scale" => convert.scale(constant),
        "mean" => convert.mean(constant),
        _ => convert.std(constant),
    })
}

/// The options of a batch, gathered a keyword at a time.
#[derive(Default)]
pub(crate) struct Options {
    convert: Convert,
    collate: Collate,
}

impl Options {
    /// With the outputs in this thread's workspace, if it is in one.
    pub fn in_workspace() -> Self {
        Self { convert: conversion(), collate: Collate::new() }
    }

    /// Sets the option called `name`, and tells whether there is one. `None` sets nothing.
    pub fn set(&mut self, name: &str, value: &Object<'_>) -> PyResult<bool> {
        let Self { convert, collate } = self;
        let known = match name {
            "permute" => change(convert, value, |c| Ok(c.permute(&value.extract::<Ints>()?))),
            "dtype" => change(convert, value, |c| Ok(c.dtype(value.extract::<PyDType>()?.0))),
            "scale" | "mean" | "std" => change(convert, value, |c| with_constant(c, name, value)),
            "channel_axis" => change(convert, value, |c| Ok(c.channel_axis(value.extract()?))),
            "saturate" => change(convert, value, |c| Ok(c.saturate(value.extract()?))),
            "pad_value" => {
                change(collate, value, |c| Ok(c.pad_value(value.extract::<Number>()?.0)))
            }
            "length_axis" => change(collate, value, |c| Ok(c.length_axis(value.extract()?))),
            "pad_side" => change(collate, value, |c| Ok(c.pad_side(word(value)?))),
            "pad_to" => change(collate, value, |c| Ok(c.pad_to(extents(name, value)?))),
            "multiple_of" => change(collate, value, |c| Ok(c.multiple_of(extents(name, value)?))),
            "truncate_to" => change(collate, value, |c| Ok(c.truncate_to(extents(name, value)?))),
            "truncate_side" => change(collate, value, |c| Ok(c.truncate_side(word(value)?))),
            "nulls" => change(collate, value, |c| Ok(c.nulls(word(value)?))),
            _ => return Ok(false),
        };
        known.map(|()| true).map_err(|error| within(value.py(), error, name))
    }

    /// [`Options::set`] for what only a `Field` takes.
    pub fn set_for_field(&mut self, name: &str, value: &Object<'_>) -> PyResult<bool> {
        let first_value = |c: Collate| Ok(c.first_value(value.extract::<Number>()?.0));
        let known = match name {
            "shape" => change(&mut self.collate, value, |c| Ok(c.shape(&per_axis(value)?))),
            "first_value" => change(&mut self.collate, value, first_value),
            _ => return self.set(name, value),
        };
        known.map(|()| true).map_err(|error| within(value.py(), error, name))
    }

    /// Pads with zeros unless a `pad_value` is set later, whatever the other options.
    pub fn padding_with_zeros(self) -> Self {
        Self { collate: self.collate.pad_value(0), ..self }
    }

    /// The dtype that was asked for, if any.
    pub fn dtype(&self) -> Option<DType> {
        self.convert.asked_dtype()
    }

    pub fn finish(self) -> Collate {
        self.collate.convert(self.convert)
    }
}

/// Passes `options` through `step`, one of their builder's, unless its `value` is None.
fn change<T: Default>(
    options: &mut T,
    value: &Object<'_>,
    step: impl FnOnce(T) -> PyResult<T>,
) -> PyResult<()> {
    if !value.is_none() {
        *options = step(take(options))?;
    }
    Ok(())
}

fn word<T: FromStr<Err = stridewise::Error>>(value: &Object<'_>) -> PyResult<T> {
    value.extract::<&str>()?.parse().or_raise()
}

fn extents(name: &str, value: &Object<'_>) -> PyResult<Extents> {
    if value.is_instance_of::<PyString>() {
        let hint =
            if name == "pad_to" { "; without it, rows are padded to the longest" } else { "" };
        return Err(PyTypeError::new_err(format!(
            "expected a length, not {}{hint}",
            value.repr()?
        )));
    }
    if value.is_instance_of::<PyBool>() {
        return Err(PyTypeError::new_err(format!(
            "expected a length, as in {name}=512, not {value}"
        )));
    }
    match value.len() {
        Ok(_) => per_axis(value).map(Extents::from),
        Err(_) => value.extract::<Count>()?.get("an extent").map(Extents::from),
    }
}

fn per_axis(value: &Object<'_>) -> PyResult<Vec<Option<usize>>> {
    if value.len()? > MAX_RANK {
        return Err(PyValueError::new_err(format!("it has more than {MAX_RANK} entries")));
    }
    let entry = |item: Object<'_>| {
        item.extract::<Option<Count>>()?.map(|extent| extent.get("an extent")).transpose()
    };
    value.try_iter()?.map(|item| entry(item?)).collect()
}
