//! Turns the Arrow arrays of one column into a [`Column`], reading offsets and shapes but no values.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::layout::{Dims, Layout, check_rank};
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;

use super::dialects::{self, Description, Storage, daft};
use super::elements::Elements;
use super::{flat, nested};
use crate::column::chunk::Chunk;
use crate::column::index::{Agreement, RowIndex, check_count};
use crate::column::join::dtype_after;
use crate::column::{Column, DEFAULT_DTYPE, Form, TensorType};

/// Collects the parts of a column, which may differ in dialect and in shapes.
#[derive(Default)]
pub(crate) struct Decoder {
    parts: Vec<Decoded>,
    /// The one that holds the values so far.
    dtype: Option<DType>,
}

impl Decoder {
    /// Adds the rows of `array`. Errors number them from `first_row`.
    pub(crate) fn push(
        &mut self,
        field: &Field,
        array: &dyn Array,
        first_row: usize,
    ) -> Result<()> {
        let Some(Description { storage, dtype, permutation, extents, inner_shape }) =
            dialects::describe(field)?
        else {
            let extension = field.extension_type_name();
            let name = extension.map_or(field.data_type().to_string(), |name| format!("{name:?}"));
            bail!(Type, "Arrow type {name} does not hold numeric tensors{}", remedy(field));
        };
        let (untyped, dtype) = (dtype.is_none(), dtype.unwrap_or(DEFAULT_DTYPE));
        let reading = Reading { dtype, untyped, permutation, extents, inner_shape, first_row };
        let part = match storage {
            Storage::Nested => nested::read(array, &reading)?,
            Storage::Fixed(shape) => {
                reading.check_rank(shape.len())?;
                flat::read_fixed(array, &shape, &reading)?
            }
            Storage::Shaped { data, shape, rank } => {
                let rows = array.as_struct();
                flat::read_shaped(rows, rows.column(data), rows.column(shape), rank, &reading)?
            }
            Storage::Image { data } => daft::read_images(array.as_struct(), data, &reading)?,
        };
        self.add(part)
    }

    /// Adds rows that need no decoding.
    pub(crate) fn push_column(&mut self, column: &Column) -> Result<()> {
        self.add(Decoded::Whole(column.clone()))
    }

    fn add(&mut self, part: Decoded) -> Result<()> {
        if let Some(dtype) = part.dtype() {
            self.dtype = Some(dtype_after(self.dtype, dtype)?);
        }
        self.parts.push(part);
        Ok(())
    }

    /// Joins the parts, at least one. What a part could not tell, it takes from the others, or
    /// from the type of the `whole` column that they are rows of.
    pub(crate) fn finish(mut self, whole: Option<TensorType>) -> Result<Column> {
        if self.parts.iter().any(|part| matches!(part, Decoded::Ragged(part) if part.is_open())) {
            let agreed = self.agreed_shape();
            for part in &mut self.parts {
                if let Decoded::Ragged(part) = part {
                    part.fill_unstated(agreed.as_deref())?;
                }
            }
        }
        let finish = |part| match part {
            Decoded::Whole(column) => column,
            Decoded::Ragged(part) => {
                let dtype = part.dtype.unwrap_or(DEFAULT_DTYPE);
                let chunk = Chunk::ragged(part.values, dtype, part.index, part.permutation);
                Column::new(dtype, part.form, [chunk])
            }
        };
        Column::join(&self.parts.into_iter().map(finish).collect::<Vec<_>>(), whole)
    }

    /// The extents on which all rows with elements agree. The first is of no use: every list states it.
    fn agreed_shape(&self) -> Option<Dims> {
        let mut agreement = Agreement::default();
        for part in &self.parts {
            match part {
                Decoded::Whole(Column { form, .. }) => {
                    form.shape().into_iter().for_each(|shape| agreement.add(shape))
                }
                Decoded::Ragged(Ragged { permutation: Some(_), .. }) => {}
                Decoded::Ragged(Ragged { unstated: Unstated::Guessed { inner, .. }, .. }) => {
                    agreement.add(&[&[0], &inner[..]].concat());
                }
                Decoded::Ragged(Ragged { index, .. }) => {
                    let filled = index.shapes().filter(|shape| !shape.contains(&0));
                    filled.for_each(|shape| agreement.add(shape));
                }
            }
        }
        agreement.shape()
    }
}

/// What to do about a column that holds no tensors, for the end of a message.
fn remedy(field: &Field) -> String {
    match field.data_type() {
        DataType::Struct(children) if !children.is_empty() => {
            format!("; name one of its children, as in \"{}.{}\"", field.name(), children[0].name())
        }
        other if other.is_temporal() || other.is_decimal() => {
            "; to batch it, use sw.col(name).cast(dtype)".into()
        }
        _ => String::new(),
    }
}

/// The rows of one array.
#[expect(clippy::large_enum_variant, reason = "there is one for each array, not each row")]
pub(super) enum Decoded {
    Whole(Column),
    Ragged(Ragged),
}

pub(super) struct Ragged {
    values: Buffer,
    /// Unknown if the array's elements are of Arrow's null type; then it has no values.
    dtype: Option<DType>,
    index: RowIndex,
    permutation: Option<Dims>,
    form: Form,
    unstated: Unstated,
}

/// The empty lists of a part, whose further extents only other rows can tell.
pub(super) enum Unstated {
    /// The rows that end in one, with how many extents each states.
    Rows(Vec<(usize, usize)>),
    /// Any rows of length 0. For now they have the `inner` extents that the part's other rows share,
    /// of which the type fixes those that are `known`.
    Guessed { inner: Dims, known: Dims<Option<usize>> },
}

impl Unstated {
    pub(super) const NONE: Self = Self::Rows(Vec::new());
}

impl Ragged {
    /// Whether it may have empty lists that take extents from other parts.
    fn is_open(&self) -> bool {
        let has_unstated = match &self.unstated {
            Unstated::Rows(rows) => !rows.is_empty(),
            Unstated::Guessed { known, .. } => known.contains(&None),
        };
        has_unstated || (self.dtype.is_none() && !self.index.is_all_null())
    }

    /// Gives its empty lists the extents on which the rows of all parts have `agreed`.
    fn fill_unstated(&mut self, agreed: Option<&[usize]>) -> Result<()> {
        match (&self.unstated, agreed) {
            (Unstated::Guessed { inner, known }, _) => {
                let agreed = agreed.filter(|agreed| agreed.len() == inner.len() + 1);
                let extent = |axis: usize| known[axis].or(agreed.map(|agreed| agreed[axis + 1]));
                let due: Dims = (0..inner.len()).map(|axis| extent(axis).unwrap_or(0)).collect();
                if due != *inner {
                    self.index.reshape_empty_rows(&due)?;
                }
            }
            (Unstated::Rows(rows), Some(agreed)) => {
                for &(row, stated) in rows {
                    self.index.fill_extents(row, stated, agreed)?;
                }
                if self.dtype.is_none() && self.is_open() {
                    let lengthened = |own: &[usize]| {
                        own.iter().chain(agreed.iter().skip(own.len())).copied().collect()
                    };
                    let index = &self.index;
                    self.index = RowIndex::of_empty_rows(
                        (0..index.len()).map(|row| Some(lengthened(index.get(row)?.1))),
                    )?;
                    self.form = self.index.ragged_form();
                }
            }
            (Unstated::Rows(_), None) => {}
        }
        Ok(())
    }
}

impl Decoded {
    /// The dtype of its values, if it has any.
    fn dtype(&self) -> Option<DType> {
        match self {
            Self::Whole(column) => (!column.is_blank()).then_some(column.dtype),
            Self::Ragged(part) => part.dtype.filter(|_| part.index.reach() > 0),
        }
    }
}

/// What the type of an array says of its rows, whatever its storage.
pub(super) struct Reading {
    pub(super) dtype: DType,
    pub(super) untyped: bool,
    permutation: Option<Vec<i64>>,
    extents: Option<Vec<Option<usize>>>,
    pub(super) inner_shape: Option<Dims>,
    first_row: usize,
}

impl Reading {
    /// The rank of rows that are stored in this many levels of lists.
    pub(super) fn rank_of(&self, levels: usize) -> usize {
        self.inner_shape.as_ref().map_or(levels, |inner| levels.saturating_sub(1) + inner.len())
    }

    /// Puts the shape of the tensors that the innermost lists hold, if they do, for their length.
    #[inline]
    pub(super) fn unflatten(&self, lengths: &mut Dims) -> Result<()> {
        if let Some(inner) = &self.inner_shape {
            check_count(inner, lengths.pop().unwrap_or(0))?;
            lengths.extend_from_slice(inner);
        }
        Ok(())
    }

    /// The part of `len` rows that all have the stored `shape`, and lie one after another.
    pub(super) fn stacked(
        &self,
        elements: Elements,
        len: usize,
        shape: &[usize],
        nulls: Option<NullBuffer>,
    ) -> Result<Decoded> {
        let layout = Layout::new(&[&[len], shape].concat(), self.dtype)?;
        let axes = self.logical(&(1..=shape.len()).collect::<Dims>());
        let layout = layout.pick(&[&[0], &*axes].concat());
        let stack = Tensor::from_buffer(elements.values, 0, layout)?;
        let form = Form::Declared(self.logical(shape));
        Ok(Decoded::Whole(Column::new(self.dtype, form, [Chunk::stacked(&stack, nulls)])))
    }

    /// Names the array's row `row` in `error`.
    pub(super) fn blame(&self, error: Error, row: usize) -> Error {
        error.at_row(self.first_row + row)
    }

    /// The stored extent that the type promises for `axis`.
    pub(super) fn extent(&self, axis: usize) -> Option<usize> {
        *self.extents.as_ref()?.get(axis)?
    }

    /// Fails unless the type's permutation and extents suit rows of `rank`.
    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        check_rank(rank)?;
        if let Some(axes) = &self.permutation
            && (axes.len() != rank || !(0..rank as i64).all(|axis| axes.contains(&axis)))
        {
            bail!(Value, "invalid permutation {axes:?} for rank {rank}");
        }
        if let Some(extents) = self.extents.as_ref().filter(|extents| extents.len() != rank) {
            bail!(Value, "the type declares {} axes, but the storage has {rank}", extents.len());
        }
        Ok(())
    }

    /// Fails unless a row's stored shape keeps the type's promises.
    #[inline]
    pub(super) fn check_shape(&self, shape: &[usize]) -> Result<()> {
        self.check_rank(shape.len())?;
        let mut axes = self.extents.iter().flatten().zip(shape).enumerate();
        match axes.find(|(_, (promised, found))| promised.is_some_and(|extent| extent != **found)) {
            Some((axis, (Some(promised), _))) => bail!(
                Value,
                "shape differs from data length: the type gives axis {axis} the extent \
                 {promised}, found shape {shape:?}"
            ),
            _ => Ok(()),
        }
    }

    /// One value per stored axis, in the order of the logical axes. The rank has been checked.
    pub(super) fn logical(&self, stored: &[usize]) -> Dims {
        match &self.permutation {
            Some(axes) => axes.iter().map(|&axis| stored[axis as usize]).collect(),
            None => stored.into(),
        }
    }

    pub(super) fn ragged(
        &self,
        elements: Elements,
        index: RowIndex,
        form: Form,
        unstated: Unstated,
    ) -> Decoded {
        let axes = self.permutation.as_ref().map(|axes| axes.iter().map(|&axis| axis as usize));
        Decoded::Ragged(Ragged {
            values: elements.values,
            dtype: (!self.untyped).then_some(self.dtype),
            index,
            permutation: axes.map(Dims::from_iter).filter(|axes| !axes.is_sorted()),
            form,
            unstated,
        })
    }
}
