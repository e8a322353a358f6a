//! Padded batches, and what tells their data from their padding.

use stridewise_core::convert::Transform;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Layout, wrap_axis};
use stridewise_core::memory::SharedAllocator;
use stridewise_core::tensor::{Tensor, TensorMut};
use stridewise_table::column::Rows;

use super::options::{Collate, Side};
use super::rows::BatchRows;
use super::slot::{Slots, for_each_row};
use super::survey::Survey;

/// A padded batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Padded {
    /// The rows, along a new first axis. It is writable, and never shares memory with them.
    pub values: Tensor,
    /// Where the data ends and the padding begins.
    pub padding: Padding,
}

/// The shapes of a padded batch's rows, in their own order of axes.
#[derive(Clone, Debug)]
pub struct Padding {
    rows: usize,
    shapes: Vec<usize>,
    extents: Dims,
    length_axis: usize,
    side: Side,
    allocator: SharedAllocator,
}

impl Collate {
    /// The layout of the values that [`Collate::run`] would give.
    pub fn layout<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Layout> {
        let (survey, _, shape) = self.survey_padded(BatchRows::stored(rows), None)?;
        self.padding().encode(survey.dtype).map_err(|error| error.within("pad_value"))?;
        Layout::new(&shape, survey.dtype)
    }

    /// Pads the rows into a new batch.
    pub fn run<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Padded> {
        self.pad_rows(BatchRows::stored(rows))
    }

    pub(super) fn pad_rows(&self, rows: BatchRows<'_>) -> Result<Padded> {
        let (mut survey, extents, shape) = self.survey_padded(rows, None)?;
        // SAFETY: `write` covers each slot with the row and its padding.
        let values =
            unsafe { survey.allocate(&shape, |survey, out| write(survey, &extents, out))? };
        let padding = Padding::new(self, survey.rows.len(), survey.shapes, extents)?;
        Ok(Padded { values, padding })
    }

    /// Pads the rows into `out`, which sets the dtype but not the padding: it must have the shape
    /// that [`Collate::layout`] tells, with any strides.
    pub fn run_into<'a>(
        &self,
        rows: impl Into<Rows<'a>>,
        out: &mut TensorMut<'_>,
    ) -> Result<Padding> {
        let (mut survey, extents, shape) =
            self.survey_padded(BatchRows::stored(rows), Some(out.layout().dtype()))?;
        // SAFETY: `write` covers each slot with the row and its padding.
        unsafe { survey.fill(&shape, out, |survey, out| write(survey, &extents, out))? };
        Padding::new(self, survey.rows.len(), survey.shapes, extents)
    }

    /// The survey, a slot's extents in a row's own order, and the batch's shape.
    fn survey_padded<'a>(
        &'a self,
        rows: BatchRows<'a>,
        out: Option<DType>,
    ) -> Result<(Survey<'a>, Dims, Dims)> {
        self.check_unpacked()?;
        let survey = Survey::new(self, rows, out)?;
        let extents = self.padded_extents(&survey.longest, survey.length_axis)?;
        let shape = [survey.rows.len()].into_iter().chain(survey.permuted(&extents)).collect();
        Ok((survey, extents, shape))
    }
}

/// Whether each of `shapes`, which lie end to end, is `extents`.
fn fill_their_slots(shapes: &[usize], extents: &[usize]) -> bool {
    shapes.iter().zip(extents.iter().cycle()).all(|(kept, extent)| kept == extent)
}

/// `out` has the batch's shape, and is apart from the rows.
fn write(survey: &mut Survey<'_>, extents: &[usize], out: &mut TensorMut<'_>) -> Result<()> {
    let (options, nbytes) = (survey.options, out.layout().nbytes());
    let size: usize = extents.iter().product();
    let is_full = survey.runs.is_some() && fill_their_slots(&survey.shapes, extents);
    if is_full {
        options.padding().encode(survey.dtype).map_err(|error| error.within("pad_value"))?;
        // SAFETY: every row keeps `size` elements.
        if unsafe { survey.write_short(out, |row| row * size)? } {
            return Ok(());
        }
    }
    survey.expect_output(nbytes);
    let filler =
        survey.engine().filler(options.padding()).map_err(|error| error.within("pad_value"))?;
    if nbytes == 0 {
        return Ok(());
    }
    let padded_first =
        (options.pad_side == Side::Left && survey.rank > 0).then_some(survey.length_axis);
    let strides = survey.unpermuted(&out.layout().strides()[1..]);
    let item = survey.run_item(&strides);
    let slots = Slots::new(out, extents, strides, padded_first);
    for_each_row(survey.engine(), survey.rows.len(), nbytes, |row| {
        // SAFETY: the slot is this task's own, and at least as large as what the row keeps.
        unsafe {
            let start = if is_full {
                slots.start(row)
            } else {
                slots.pad(row, survey.kept(row), &filler)?
            };
            survey.write_run(row, start, &slots.strides, item)
        }
    })
}

impl Padding {
    /// That of so many `rows`, which keep `shapes`, end to end, in a batch of these `extents`.
    pub(super) fn new(
        options: &Collate,
        rows: usize,
        shapes: Vec<usize>,
        extents: Dims,
    ) -> Result<Self> {
        let length_axis = options.length_axis_in(extents.len())?;
        let (side, allocator) = (options.pad_side, options.convert.batch_allocator());
        Ok(Self { rows, shapes, extents, length_axis, side, allocator })
    }

    /// Whether the rows fill the batch, with no room for padding.
    pub(super) fn is_absent(&self) -> bool {
        self.extents.contains(&0) || fill_their_slots(&self.shapes, &self.extents)
    }

    /// The axis of a row that [`Padding::lengths`] speaks of.
    pub fn length_axis(&self) -> usize {
        self.length_axis
    }

    /// Each row's shape after truncation: int64 `[batch, rank]`, with zeros for a null row.
    pub fn shapes(&self) -> Result<Tensor> {
        let values = self.shapes.iter().map(|&extent| extent as i64);
        Tensor::from_values(values, &[self.rows, self.extents.len()], &self.allocator)
    }

    /// Each row's extent on the length axis after truncation: int64 `[batch]`.
    pub fn lengths(&self) -> Result<Tensor> {
        if self.extents.is_empty() {
            bail!(Value, "the rows are scalars, which have no length");
        }
        let lengths = self.shapes.iter().skip(self.length_axis).step_by(self.extents.len());
        let values = lengths.map(|&extent| extent as i64);
        Tensor::from_values(values, &[self.rows], &self.allocator)
    }

    /// One on real data and zero on padding, over the batch axis and the listed axes of a row.
    pub fn mask(&self, axes: &[isize], dtype: DType) -> Result<Tensor> {
        let axes = self.mask_axes(axes)?;
        let extents: Dims = axes.iter().map(|&axis| self.extents[axis]).collect();
        let shape: Dims = [self.rows].into_iter().chain(extents.iter().copied()).collect();
        let engine = Transform::cast(dtype, dtype)?;
        let (zero, one) = (engine.filler(Scalar::Int(0))?, engine.filler(Scalar::Int(1))?);
        // SAFETY: the loop below covers each slot, and the tensor is dropped unread if it fails.
        let mut mask = unsafe { Tensor::uninit(&shape, dtype, &self.allocator)? };
        let (nbytes, strides) = (mask.layout().nbytes(), mask.layout().strides()[1..].into());
        let padded_first = axes
            .iter()
            .position(|&axis| axis == self.length_axis)
            .filter(|_| self.side == Side::Left);
        let slots = Slots::new(&mut mask.to_mut()?, &extents, strides, padded_first);
        for_each_row(&engine, if nbytes == 0 { 0 } else { self.rows }, nbytes, |row| {
            let kept: Dims =
                axes.iter().map(|axis| self.shapes[row * self.extents.len() + axis]).collect();
            // SAFETY: the slot is this task's own, and at least as large as `kept`.
            unsafe { one.fill(slots.pad(row, &kept, &zero)?, &kept, &slots.strides) }
        })?;
        Ok(mask)
    }

    pub(super) fn mask_axes(&self, axes: &[isize]) -> Result<Dims> {
        let wrapped = axes.iter().map(|&axis| wrap_axis(axis, self.extents.len()));
        let wrapped = wrapped.collect::<Result<Dims>>().map_err(|error| error.within("mask"))?;
        if axes.is_empty() || (1..axes.len()).any(|i| wrapped[..i].contains(&wrapped[i])) {
            bail!(Value, "mask: axes {axes:?} must name one axis or more, each once");
        }
        Ok(wrapped)
    }
}
