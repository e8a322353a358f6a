//! Turns a [`Column`] into Arrow arrays of one type, without copying values that lie in order.

use arrow_array::{Array, ArrayRef, OffsetSizeTrait};
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use arrow_schema::Field;
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::{Buffer, try_collect, try_reserve, try_vec};
use stridewise_core::tensor::Tensor;

use super::dialects::{canonical, numbuf, own, ray};
use super::lists::{self, item_of};
use super::{Dialect, elements, nested};
use crate::column::{Column, Form, TensorType};

/// The most elements that one array with 32-bit offsets can hold.
const ARRAY_LIMIT: usize = i32::MAX as usize;

/// When a column gets a fixed-shape type, to which later rows must then keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FixedShapes {
    /// If its rows had one shape when it was made. For a column that is written whole.
    IfEqual,
    /// If it came from a fixed-shape type or from one array. For the first part of a stream.
    IfDeclared,
}

impl FixedShapes {
    /// The shape that the type of `column` may fix.
    pub(super) fn shape_of(self, column: &Column) -> Option<&[usize]> {
        match (&column.form, self) {
            (Form::Declared(shape), _) | (Form::Equal(shape), Self::IfEqual) => Some(shape),
            _ => None,
        }
    }
}

/// The Arrow type that a column is written as.
#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    dialect: Dialect,
    pub(crate) dtype: DType,
    /// The shape of every row, if the type fixes it.
    pub(super) shape: Option<Dims>,
    pub(super) rank: usize,
    /// Whether Arrow's storage goes without the name of its extension.
    is_plain: bool,
}

impl Encoding {
    pub(crate) fn new(column: &Column, dialect: Dialect, fixed: FixedShapes) -> Result<Self> {
        let dialect = if dialect == Dialect::Keep { Dialect::Arrow } else { dialect };
        let rank = if dialect == Dialect::Numbuf { None } else { column.rank()? }.unwrap_or(1);
        let shape = match fixed.shape_of(column) {
            _ if rank == 0 => Some(Dims::new()),
            _ if matches!(dialect, Dialect::List | Dialect::Numbuf) => None,
            // Ray joins blocks by their storage, and keeps the first one's shape if it does not
            // know the extension. So each row states its own.
            _ if dialect == Dialect::Ray && elements::native_type(column.dtype).is_none() => None,
            shape => shape.map(Dims::from),
        };
        // A shape without elements is not fixed in the type, since Parquet readers then lose count
        // of the rows: a fixed-size list of length 0 stores nothing.
        let shape = shape.filter(|shape| !shape.contains(&0));
        // A shape is checked when a row of it is read. If all rows are null none was, and a
        // declared shape whose size overflows must be refused here.
        shape.as_deref().map(|shape| Layout::new(shape, column.dtype)).transpose()?;
        Ok(Self { dialect, dtype: column.dtype, shape, rank, is_plain: false })
    }

    /// Plain lists for rows of rank 1, which every library reads. They are of a fixed size only if
    /// the column's source promises one, so that rows which happen to be alike get the usual type.
    pub(crate) fn of_vectors(column: &Column) -> Result<Self> {
        let fixed = Self::new(column, Dialect::Arrow, FixedShapes::IfDeclared)?;
        let dialect = if fixed.shape.is_some() { Dialect::Arrow } else { Dialect::List };
        Ok(Self { dialect, is_plain: true, ..fixed })
    }

    /// The field that describes the arrays.
    pub(crate) fn field(&self, name: &str) -> Result<Field> {
        let sample = self.encode(&Column::new(self.dtype, Form::Unranked, []))?;
        let extension = match self.dialect {
            _ if elements::native_type(self.dtype).is_none() => Some(own::extension(self)),
            _ if self.rank == 0 || self.is_plain => None,
            Dialect::Arrow | Dialect::Keep => Some(canonical::extension(self)),
            Dialect::Ray => Some(ray::extension(self)),
            Dialect::List | Dialect::Numbuf => None,
        };
        let mut field = Field::new(name, sample.data_type().clone(), true);
        if let Some((name, metadata)) = extension {
            field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
            field.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY, metadata.to_string());
        }
        Ok(field)
    }

    /// What the type says of its tensors.
    pub(crate) fn tensor_type(&self) -> TensorType {
        let rank = (self.dialect != Dialect::Numbuf).then_some(self.rank);
        TensorType { dtype: self.dtype, rank }
    }

    /// Checks that the shapes of `column` suit the type, and gives the rows at which its arrays must
    /// end: where its memory breaks, and where 32-bit offsets would overflow.
    pub(crate) fn cuts(&self, column: &Column) -> Result<Vec<usize>> {
        let unlimited = self.dialect == Dialect::Ray || self.rank == 0;
        let limit = if unlimited { usize::MAX } else { ARRAY_LIMIT };
        let fixed_size = self.shape.as_ref().map(|shape| shape.iter().product::<usize>());
        let known = self.shape.is_some() && self.shape.as_ref() == column.form.shape();
        let (mut cuts, mut start, mut scratch) = (Vec::new(), 0, Dims::new());
        for &end in column.ends.iter() {
            if let Some(size) = fixed_size.filter(|&size| known && size <= limit) {
                cuts.extend((start..end).step_by(limit / size).skip(1));
            } else {
                let mut held = 0;
                for row in start..end {
                    let size = match column.shape(row, &mut scratch) {
                        Some(shape) => self.check(shape, limit).map_err(|e| e.at_row(row))?,
                        None => fixed_size.unwrap_or(0).min(limit),
                    };
                    if size > limit - held {
                        cuts.push(row);
                        held = 0;
                    }
                    held += size;
                }
            }
            cuts.push(end);
            start = end;
        }
        Ok(cuts)
    }

    /// The size of a row that suits the type.
    fn check(&self, shape: &[usize], limit: usize) -> Result<usize> {
        let (size, rank, dialect) = (shape.iter().product(), self.rank, self.dialect);
        if dialect != Dialect::Numbuf && shape.len() != rank {
            bail!(
                Value,
                "mixed ranks: shape {shape:?} cannot follow rows of rank {rank}; reshape the rows, \
                 or use the numbuf dialect"
            );
        }
        if let Some(fixed) = self.shape.as_ref().filter(|fixed| fixed[..] != *shape) {
            bail!(Value, "shape {shape:?} cannot follow rows of the fixed shape {fixed:?}");
        }
        if size > limit {
            bail!(
                Overflow,
                "shape {shape:?} has {size} elements, and the {dialect} dialect holds at most \
                 {limit} in a row; the ray dialect has no such limit"
            );
        }
        Ok(size)
    }

    /// One array of rows of the type's dtype that [`Encoding::cuts`] has checked.
    pub(crate) fn encode(&self, column: &Column) -> Result<ArrayRef> {
        if let Some(shape) = &self.shape
            && (self.dialect == Dialect::Arrow || shape.is_empty())
        {
            let size = shape.iter().product();
            let (values, nulls) = slotted_values(column, size * self.dtype.size())?;
            if shape.is_empty() {
                return elements::write(values, self.dtype, nulls);
            }
            let items = elements::write(values, self.dtype, None)?;
            return lists::write_fixed(column.len(), size, items, nulls);
        }
        let survey = Survey::of(column)?;
        let items = elements::write(column.flat_values()?, self.dtype, None)?;
        match self.dialect {
            Dialect::Arrow | Dialect::Keep => canonical::write_variable(&survey, self.rank, items),
            Dialect::Ray => ray::write(&survey, self, items),
            Dialect::List => nested::write(&survey, self.rank, items),
            Dialect::Numbuf => numbuf::write(&survey, items),
        }
    }
}

/// The values of rows of `row_bytes` each, with a slot for every null row too.
fn slotted_values(column: &Column, row_bytes: usize) -> Result<(Buffer, Option<NullBuffer>)> {
    if let [chunk] = &*column.chunks
        && let Some((stack, nulls)) = chunk.as_stack()
    {
        return Ok((stack.to_contiguous()?.to_buffer(), nulls));
    }
    let values = column.flat_values()?;
    let Some(nulls) = Survey::of(column)?.nulls else { return Ok((values, None)) };
    let mut slots = Tensor::zeros(&[column.len(), row_bytes], DType::UInt8)?;
    let mut view = slots.to_mut()?;
    let (bytes, mut rest) = (view.as_mut_slice::<u8>()?, values.as_slice());
    for (start, end) in nulls.valid_slices() {
        let run;
        (run, rest) = rest.split_at((end - start) * row_bytes);
        bytes[start * row_bytes..end * row_bytes].copy_from_slice(run);
    }
    Ok((slots.to_buffer(), Some(nulls)))
}

/// The shapes of a column's rows. A null row has no extents and no elements.
pub(super) struct Survey {
    pub(super) nulls: Option<NullBuffer>,
    sizes: Vec<usize>,
    ranks: Vec<usize>,
    extents: Vec<usize>,
}

impl Survey {
    fn of(column: &Column) -> Result<Self> {
        let len = column.len();
        let (mut sizes, mut ranks, mut extents) = (try_vec(len)?, try_vec(len)?, Vec::new());
        let (mut nulls, mut scratch) = (NullBufferBuilder::new(len), Dims::new());
        for row in 0..len {
            let found = column.shape(row, &mut scratch);
            let shape = found.unwrap_or_default();
            nulls.append(found.is_some());
            sizes.push(found.map_or(0, |shape| shape.iter().product()));
            ranks.push(shape.len());
            try_reserve(&mut extents, shape.len())?;
            extents.extend(shape.iter().copied());
        }
        Ok(Self { nulls: nulls.finish(), sizes, ranks, extents })
    }

    pub(super) fn len(&self) -> usize {
        self.sizes.len()
    }

    /// Each row's shape, or `None` for a null row.
    pub(super) fn shapes(&self) -> impl Iterator<Item = Option<&[usize]>> {
        let mut rest = self.extents.as_slice();
        self.ranks.iter().enumerate().map(move |(row, &rank)| {
            let shape;
            (shape, rest) = rest.split_at(rank);
            self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(shape)
        })
    }

    /// A list of each row's `elements`.
    pub(super) fn data_lists<O: OffsetSizeTrait>(
        &self,
        elements: ArrayRef,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        lists::write::<O>(item_of(&elements), elements, self.sizes.iter().copied(), nulls)
    }

    /// A list of each row's extents, as int64.
    pub(super) fn shape_lists(&self) -> Result<ArrayRef> {
        let extents = try_collect(self.extents.iter().map(|&extent| extent as i64))?;
        let extents = elements::write(Buffer::from_vec(extents), DType::Int64, None)?;
        lists::write::<i32>(item_of(&extents), extents, self.ranks.iter().copied(), None)
    }

    /// A fixed-size list of each row's `rank` extents, as int32.
    pub(super) fn fixed_shape_lists(&self, rank: usize) -> Result<ArrayRef> {
        let mut extents = try_vec(self.len() * rank)?;
        for shape in self.shapes() {
            for axis in 0..rank {
                let extent = shape.map_or(0, |shape| shape[axis]);
                let overflow = |_| error!(Overflow, "extent {extent} does not fit Arrow's int32");
                extents.push(i32::try_from(extent).map_err(overflow)?);
            }
        }
        let extents = elements::write(Buffer::from_vec(extents), DType::Int32, None)?;
        lists::write_fixed(self.len(), rank, extents, None)
    }
}
