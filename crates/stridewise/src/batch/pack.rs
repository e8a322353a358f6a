//! Batches that are not padded row by row: rows joined along their length axis, or kept apart.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::{Tensor, TensorMut};
use stridewise_table::column::Rows;

use super::options::Collate;
use super::packing::Packing;
use super::rows::BatchRows;
use super::sequences::Sequences;
use super::slot::for_each_row;
use super::survey::Survey;

/// Rows joined along their length axis.
#[derive(Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The rows, end to end. It is writable, and never shares memory with them.
    pub values: Tensor,
    /// Where each row begins.
    pub packing: Packing,
}

/// Where each surveyed row begins in the values.
struct Offsets {
    packing: Packing,
    /// Those of the joined rows, or of one pack, in a row's own order of axes.
    extents: Dims,
    /// The number of packs, if the batch has an axis for them.
    packs: Option<usize>,
}

impl Collate {
    /// The layout of the values that [`Collate::pack`] would give.
    pub fn pack_layout<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Layout> {
        let survey = self.survey_packed(BatchRows::stored(rows), None)?;
        Layout::new(&Offsets::new(&survey, None, false)?.shape(&survey), survey.dtype)
    }

    /// Joins the rows along their length axis, with no padding but that of
    /// [`multiple_of`](Self::multiple_of). Their other extents must agree, and their lengths must add
    /// up to what int32 offsets can hold.
    pub fn pack<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Packed> {
        self.pack_rows(BatchRows::stored(rows), None, false)
    }

    /// Joins the rows, or their `sequences`. With `pack_axis` the values have an axis for the packs.
    pub(super) fn pack_rows(
        &self,
        rows: BatchRows<'_>,
        sequences: Option<&Sequences>,
        pack_axis: bool,
    ) -> Result<Packed> {
        let rows = match sequences.and_then(|sequences| sequences.rows.as_deref()) {
            Some(owners) => rows.select(owners)?,
            None => rows,
        };
        let mut survey = self.survey_packed(rows, None)?;
        if let Some(sequences) = sequences {
            survey.keep_fragments(&sequences.fragments)?;
        }
        let offsets = Offsets::new(&survey, sequences, pack_axis)?;
        let shape = offsets.shape(&survey);
        // SAFETY: the sequences that `write` joins cover the shape.
        let values = unsafe { survey.allocate(&shape, |survey, out| offsets.write(survey, out))? };
        Ok(Packed { values, packing: offsets.packing })
    }

    /// Joins the rows into `out`, which sets the dtype and must have the shape that
    /// [`Collate::pack_layout`] tells, with any strides.
    pub fn pack_into<'a>(
        &self,
        rows: impl Into<Rows<'a>>,
        out: &mut TensorMut<'_>,
    ) -> Result<Packing> {
        let mut survey = self.survey_packed(BatchRows::stored(rows), Some(out.layout().dtype()))?;
        let offsets = Offsets::new(&survey, None, false)?;
        let shape = offsets.shape(&survey);
        // SAFETY: the rows that `write` joins cover the shape.
        unsafe { survey.fill(&shape, out, |survey, out| offsets.write(survey, out))? };
        Ok(offsets.packing)
    }

    /// Truncates and converts each row into a tensor of its own. A null row, if allowed, is `None`.
    pub fn each<'a>(&self, rows: impl Into<Rows<'a>>) -> Result<Vec<Option<Tensor>>> {
        self.each_row(BatchRows::stored(rows))
    }

    pub(super) fn each_row(&self, rows: BatchRows<'_>) -> Result<Vec<Option<Tensor>>> {
        self.check_unpadded()?;
        self.check_unpacked()?;
        let mut survey = Survey::new(self, rows, None)?;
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
            let is_valid = survey.rows.with_shape(row, |shape| Ok(shape.is_some()))?;
            // SAFETY: the row covers the shape.
            tensors.push(is_valid.then(|| unsafe { survey.allocate(&shape, write) }).transpose()?);
        }
        Ok(tensors)
    }

    fn survey_packed<'a>(&'a self, rows: BatchRows<'a>, out: Option<DType>) -> Result<Survey<'a>> {
        self.check_joinable()?;
        let survey = Survey::new(self, rows, out)?;
        if survey.rank == 0 {
            bail!(Value, "the rows are scalars, which have no axis to be joined along");
        }
        Ok(survey)
    }
}

/// The extents that the rows share, on all axes but the length axis.
fn shared_extents(survey: &Survey<'_>) -> Result<Dims> {
    let axis = survey.length_axis;
    // A row without items takes no room, so its other extents do not matter.
    let mut filled = (0..survey.rows.len()).filter(|&row| survey.kept(row)[axis] > 0);
    let first = filled.next().map_or(&survey.longest[..], |row| survey.kept(row));
    let differs = |kept: &[usize]| (0..survey.rank).any(|at| at != axis && kept[at] != first[at]);
    let odd_one = (survey.rank > 1).then(|| filled.find(|&row| differs(survey.kept(row))));
    let Some(row) = odd_one.flatten() else { return Ok(first.into()) };
    let (kept, trailing) = (survey.kept(row), &first[1..]);
    let error = match axis {
        0 => error!(Value, "shape {kept:?} cannot be packed with rows that end in {trailing:?}"),
        _ => error!(Value, "shape {kept:?} cannot be packed on axis {axis} with shape {first:?}"),
    };
    Err(error.at_row(survey.rows.number(row)))
}

/// The first element of the values, which threads share.
pub(super) struct Destination(pub *mut u8);

// SAFETY: each thread writes only its own rows through the pointer.
unsafe impl Sync for Destination {}

impl Destination {
    pub fn offset(&self, bytes: isize) -> *mut u8 {
        self.0.wrapping_offset(bytes)
    }
}

impl Offsets {
    fn new(survey: &Survey<'_>, sequences: Option<&Sequences>, pack_axis: bool) -> Result<Self> {
        let ends = sequences.and_then(|sequences| sequences.packs.as_ref());
        let (mut extents, packing) = (shared_extents(survey)?, Packing::new(survey, ends)?);
        let apart = ends.filter(|_| pack_axis);
        extents[survey.length_axis] = apart.map_or(packing.total(), |packs| packs.pack_to);
        Ok(Self { packing, extents, packs: apart.map(|packs| packs.ends.len()) })
    }

    fn shape(&self, survey: &Survey<'_>) -> Dims {
        self.packs.into_iter().chain(survey.permuted(&self.extents)).collect()
    }

    /// `out` has the batch's shape, and is apart from the rows.
    fn write(&self, survey: &mut Survey<'_>, out: &mut TensorMut<'_>) -> Result<()> {
        let options = survey.options;
        let packing = &self.packing;
        let nbytes = out.layout().nbytes();
        let offset = |row: usize| packing.offsets[row] as usize;
        let is_plain = options.first_value.is_none() && !packing.may_be_padded();
        // SAFETY: without padding, the offsets are those of the rows.
        if is_plain && unsafe { survey.write_short(out, offset)? } {
            return Ok(());
        }
        // A large output is written with streaming stores, which a later store may overtake. That
        // rules them out if `first_value` is then written over the start of each row.
        if options.first_value.is_none() {
            survey.expect_output(nbytes);
        }
        let filler = |value: Option<Scalar>, name: &str| {
            let filler = value.map(|value| survey.engine().filler(value)).transpose();
            filler.map_err(|error| error.within(name))
        };
        let first_value = filler(options.first_value, "first_value")?;
        let pad_value = filler(packing.may_be_padded().then_some(options.padding()), "pad_value")?;
        if nbytes == 0 {
            return Ok(());
        }
        let axis = survey.length_axis;
        let size = survey.dtype.size() as isize;
        let (of_packs, of_rows) = out.layout().strides().split_at(self.packs.is_some().into());
        let pack_step = of_packs.first().map(|step| step * size);
        let strides = survey.unpermuted(of_rows);
        let item = survey.run_item(&strides);
        let step = strides[axis] * size;
        let pack_to = self.extents[axis];
        let start = Destination(out.as_mut_ptr());
        for_each_row(survey.engine(), packing.len(), nbytes, |sequence| {
            let offset = packing.offsets[sequence] as usize;
            let dst = start.offset(match pack_step {
                Some(pack_step) => {
                    (offset / pack_to) as isize * pack_step + (offset % pack_to) as isize * step
                }
                None => offset as isize * step,
            });
            let member = packing.member(sequence);
            if let Some(row) = member.row {
                // SAFETY: from its offset the row has its own range of `out`, of the shape that it
                // keeps.
                unsafe { survey.write_run(row, dst, &strides, item)? };
            }
            let padding = member.length..packing.length(sequence);
            for (filler, items) in [(&first_value, 0..member.length.min(1)), (&pad_value, padding)]
            {
                let Some(filler) = filler.as_ref().filter(|_| !items.is_empty()) else { continue };
                let mut shape = Dims::from_slice(&self.extents);
                shape[axis] = items.len();
                let dst = dst.wrapping_offset(items.start as isize * step);
                // SAFETY: these items lie in the sequence's own range of `out`.
                unsafe { filler.fill(dst, &shape, &strides)? };
            }
            Ok(())
        })
    }
}
