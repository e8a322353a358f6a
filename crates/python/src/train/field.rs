//! `Field`, and dicts of them.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use stridewise::internal::FieldMethods;
use stridewise::{Collator, DType, Field};

use crate::batch::{Options, unknown_option};
use crate::glue::OrRaise;
use crate::tensor::{Ints, PyDType, type_name, within};

/// How one column becomes entries of a batch. It takes `collate`'s options, and these:
///
/// source: the column to read, such as "objects.bbox"; by default the field's own name.
/// shape: what rows must look like, such as (None, 4). It also shapes an all-empty batch.
/// mask, lengths, shapes, offsets, positions, max_length: a name, or a tuple of names, for that
///     extra output. `mask_axes` and `mask_dtype` shape the mask.
/// packed: join the rows as `pack` does. `batch_axis` then gives values and positions a leading
///     axis of 1, and `first_value` replaces each row's first element.
/// as_list: give a list of tensors, unpadded.
#[pyclass(name = "Field", module = "stridewise", frozen)]
pub(crate) struct PyField {
    keywords: Py<PyDict>,
}

#[pymethods]
impl PyField {
    #[new]
    #[pyo3(
        signature = (**keywords),
        text_signature = "(*, source=None, shape=None, mask=None, lengths=None, shapes=None, \
            offsets=None, positions=None, max_length=None, mask_axes=None, mask_dtype=None, \
            packed=False, batch_axis=False, first_value=None, as_list=False, **options)"
    )]
    fn new(py: Python<'_>, keywords: Option<Bound<'_, PyDict>>) -> PyResult<Self> {
        let keywords = keywords.unwrap_or_else(|| PyDict::new(py));
        parse(&keywords, Options::default())?.0.check().or_raise()?;
        // A list of means, say, may be changed later by its owner.
        let keywords = py.import("copy")?.call_method1("deepcopy", (keywords,))?;
        Ok(Self { keywords: keywords.cast_into()?.unbind() })
    }

    fn __getnewargs_ex__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        Ok((PyTuple::empty(py), self.keywords.bind(py).copy()?))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let keywords = self.keywords.bind(py).iter();
        let keywords: Vec<_> = keywords.map(|(name, value)| format!("{name}={value:?}")).collect();
        format!("Field({})", keywords.join(", "))
    }
}

/// The field, and the dtype that it asks for.
fn parse(keywords: &Bound<'_, PyDict>, mut options: Options) -> PyResult<(Field, Option<DType>)> {
    let mut field = Field::new();
    for (name, value) in keywords {
        let name = name.extract::<&str>()?;
        if !options.set_for_field(name, &value)? {
            let set = with_option(field, name, &value).map_err(|e| within(value.py(), e, name));
            field = set?.ok_or_else(|| unknown_option("Field", name))?;
        }
    }
    let dtype = options.dtype();
    Ok((field.collate(options.finish()), dtype))
}

/// `field` with the option called `name`, if there is one. `None` sets nothing.
fn with_option(field: Field, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Option<Field>> {
    let named = |field, add: fn(Field, String) -> Field| {
        let names: Vec<String> = match value.is_instance_of::<PyString>() {
            true => vec![value.extract()?],
            false => value.extract()?,
        };
        Ok(names.into_iter().fold(field, add))
    };
    let change: &dyn Fn(Field) -> PyResult<Field> = match name {
        "source" => &|field| Ok(field.source(value.extract::<&str>()?)),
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
        "max_length" => &|field| named(field, Field::max_length),
        _ => return Ok(None),
    };
    if value.is_none() { Ok(Some(field)) } else { change(field).map(Some) }
}

/// A `fields` argument.
pub(crate) struct Fields {
    /// A copy of the argument, for pickles.
    pub given: Py<PyDict>,
    pub collator: Collator,
    /// What each field asks for.
    pub dtypes: Vec<Option<DType>>,
}

impl Fields {
    /// `base` gives the options that each field starts from.
    pub fn new(fields: &Bound<'_, PyAny>, base: fn() -> Options) -> PyResult<Self> {
        let wrong = |found: &Bound<'_, PyAny>| {
            let found = type_name(found);
            PyTypeError::new_err(format!(
                "fields must be a dict of str to Field, but found {found}"
            ))
        };
        let given = PyDict::new(fields.py());
        given.update(fields.cast::<PyMapping>().map_err(|_| wrong(fields))?)?;
        let (mut named, mut dtypes) = (Vec::new(), Vec::new());
        for (name, field) in &given {
            let keywords = &field.cast::<PyField>().map_err(|_| wrong(&field))?.get().keywords;
            let (field, dtype) = parse(keywords.bind(fields.py()), base())?;
            named.push((name.extract::<String>().map_err(|_| wrong(&name))?, field));
            dtypes.push(dtype);
        }
        Ok(Self { given: given.unbind(), collator: Collator::new(named).or_raise()?, dtypes })
    }
}
