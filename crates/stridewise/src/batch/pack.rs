//! Batches without padding: rows joined along their first axis, or kept apart.

use stridewise_core::internal::{
    ConvertMethods, Dims, ErrorMethods, TensorMethods, checkpoint, try_vec,
};
use stridewise_core::{DType, Layout, Result, Tensor, TensorMut, Workspace, bail, error};

use super::options::Collate;
use super::slot::for_each_row;
use super::survey::Survey;
use crate::Rows;

/// Rows joined along their first axis.
#[derive(Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The rows, end to end. It is writable, and never shares memory with them.
    pub values: Tensor,
    /// Where each row begins.
    pub packing: Packing,
}

/// Where the rows of a packed batch begin.
#[derive(Clone, Debug)]
pub struct Packing {
    offsets: Vec<i32>,
    workspace: Option<Workspace>,
}

impl Collate {
    /// The layout of the values that [`Collate::pack`] would give.
    pub fn pack_layout<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Layout> {
        let (survey, _, shape) = self.survey_packed(rows.into(), None)?;
        Layout::new(&shape, survey.dtype)
    }

    /// Joins the rows along their first axis, without padding. Their other extents must agree,
    /// and their lengths must add up to what int32 offsets can hold.
    pub fn pack<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Packed> {
        let (mut survey, packing, shape) = self.survey_packed(rows.into(), None)?;
        // SAFETY: the rows that `write` joins cover the shape.
        let values = unsafe { survey.allocate(&shape, |survey, out| packing.write(survey, out))? };
        Ok(Packed { values, packing })
    }

    /// Joins the rows into `out`, which sets the dtype and must have the shape that
    /// [`Collate::pack_layout`] tells, with any strides.
    pub fn pack_into<'a>(
        &self,
        rows: impl Into<Rows<'a>>,
        out: &mut TensorMut<'_>,
    ) -> Result<Packing> {
        let (mut survey, packing, shape) =
            self.survey_packed(rows.into(), Some(out.layout().dtype()))?;
        // SAFETY: the rows that `write` joins cover the shape.
        unsafe { survey.fill(&shape, out, |survey, out| packing.write(survey, out))? };
        Ok(packing)
    }

    /// Truncates and converts each row into a tensor of its own. A null row, if allowed, is `None`.
    pub fn each<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Vec<Option<Tensor>>> {
        self.check_unpadded("a list")?;
        self.check_unpacked()?;
        let mut survey = Survey::new(self, rows.into(), None)?;
        let mut tensors = try_vec(survey.rows.len())?;
        for row in 0..survey.rows.len() {
            checkpoint()?;
            let mut kept = Dims::from_slice(survey.kept(row));
            if let (Some(wanted), Some(0)) = (&self.shape, kept.first()) {
                (1..kept.len())
                    .filter(|&axis| wanted[axis].is_some())
                    .for_each(|axis| kept[axis] = survey.longest[axis]);
            }
            let shape: Dims = survey.permuted(&kept).collect();
            let write = |survey: &mut Survey<'_>, out: &mut TensorMut<'_>| {
                let strides = survey.unpermuted(out.layout().strides());
                // SAFETY: `out` is new, and has the shape that the row keeps, or no elements.
                unsafe { survey.write_row(row, out.as_mut_ptr(), &strides) }
            };
            let is_valid = survey.rows.get(row)?.is_some();
            // SAFETY: the row covers the shape.
            tensors.push(is_valid.then(|| unsafe { survey.allocate(&shape, write) }).transpose()?);
        }
        Ok(tensors)
    }

    fn survey_packed<'a>(
        &'a self,
        rows: Rows<'a>,
        out: Option<DType>,
    ) -> Result<(Survey<'a>, Packing, Dims)> {
        self.check_unpadded("a packed batch")?;
        let survey = Survey::new(self, rows, out)?;
        if survey.rank == 0 {
            bail!(Value, "the rows are scalars, which have no axis to be joined along");
        }
        let count = survey.rows.len();
        // A row without items takes no room, so its other extents do not matter.
        let first = (0..count).map(|row| survey.kept(row)).find(|kept| kept[0] > 0);
        let mut extents = Dims::from_slice(first.unwrap_or(&survey.longest));
        let mut offsets = try_vec(count + 1)?;
        let mut total = 0i32;
        for row in 0..count {
            let (kept, trailing) = (survey.kept(row), &extents[1..]);
            let at_row = |error: crate::Error| error.at_row(survey.rows.source_index(row));
            if kept[0] > 0 && kept[1..].iter().ne(trailing) {
                return Err(at_row(error!(
                    Value,
                    "shape {kept:?} cannot be packed with rows that end in {trailing:?}"
                )));
            }
            offsets.push(total);
            total = i32::try_from(kept[0])
                .ok()
                .and_then(|length| total.checked_add(length))
                .ok_or_else(|| {
                    at_row(error!(
                        Overflow,
                        "{} more items after {total} overflow int32 offsets", kept[0]
                    ))
                })?;
        }
        offsets.push(total);
        extents[0] = total as usize;
        let shape = survey.permuted(&extents).collect();
        Ok((survey, Packing { offsets, workspace: self.convert.asked_workspace().cloned() }, shape))
    }
}

/// The first element of the values, which threads share.
struct Start(*mut u8);

// SAFETY: each thread writes only its own rows through the pointer.
unsafe impl Sync for Start {}

impl Start {
    fn offset(&self, bytes: isize) -> *mut u8 {
        self.0.wrapping_offset(bytes)
    }
}

impl Packing {
    /// `out` has the batch's shape, and is apart from the rows.
    fn write(&self, survey: &mut Survey<'_>, out: &mut TensorMut<'_>) -> Result<()> {
        let nbytes = out.layout().nbytes();
        let first_value = survey.options.first_value.map(|value| survey.engine().filler(value));
        let first_value = first_value.transpose().map_err(|error| error.within("first_value"))?;
        if nbytes == 0 {
            return Ok(());
        }
        // Streamed bytes must not be written again before a fence.
        if first_value.is_none() {
            survey.expect_output(nbytes);
        }
        let strides = survey.unpermuted(out.layout().strides());
        let item = survey.run_item(&strides);
        let (start, step) = (Start(out.as_mut_ptr()), strides[0] * survey.dtype.size() as isize);
        for_each_row(survey.engine(), survey.rows.len(), nbytes, |row| {
            let (dst, kept) = (start.offset(self.offsets[row] as isize * step), survey.kept(row));
            // SAFETY: from its offset the row has its own stretch of `out`, of the shape it keeps.
            unsafe { survey.write_run(row, dst, &strides, item)? };
            let Some(filler) = &first_value else { return Ok(()) };
            let mut first = Dims::from_slice(kept);
            first[0] = kept[0].min(1);
            // SAFETY: this is the start of the same stretch.
            unsafe { filler.fill(dst, &first, &strides) }
        })
    }

    fn lengths(&self) -> impl Iterator<Item = i32> {
        self.offsets.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// Where each row begins, and where the last ends: int32 `[batch + 1]`.
    pub fn offsets(&self) -> Result<Tensor> {
        Tensor::from_values(
            self.offsets.iter().copied(),
            &[self.offsets.len()],
            self.workspace.as_ref(),
        )
    }

    /// Each item's position within its row: int64, as long as the joined axis.
    pub fn positions(&self) -> Result<Tensor> {
        let total = self.offsets.last().map_or(0, |&total| total as usize);
        let positions = self.lengths().flat_map(|length| 0..i64::from(length));
        Tensor::from_values(positions, &[total], self.workspace.as_ref())
    }

    /// The length of the longest row.
    pub fn max_length(&self) -> usize {
        self.lengths().max().unwrap_or(0) as usize
    }
}
