//! The three forms that a field's rows can take in a batch, each with the outputs that it can give.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::field::{Extra, Field};
use super::labels::refuse_padded_labels;
use super::rows::BatchRows;
use super::sequences::Sequences;
use super::{Input, Nulls, Output, Padding};
use crate::expr::Outline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Padded,
    Packed,
    List,
}

impl Extra {
    /// The option that asks for it, and the forms that can give it.
    fn option(self) -> (&'static str, &'static [Form]) {
        match self {
            Self::Mask => ("mask", &[Form::Padded, Form::Packed]),
            Self::Shapes => ("shapes", &[Form::Padded]),
            Self::Lengths => ("lengths", &[Form::Padded, Form::Packed, Form::List]),
            Self::Offsets => ("offsets", &[Form::Packed]),
            Self::Positions => ("positions", &[Form::Packed]),
            Self::Segments => ("segments", &[Form::Packed]),
            Self::MaxLength => ("max_length", &[Form::Packed]),
        }
    }
}

/// The error for a field's `option` that its `rows` cannot heed.
pub(super) fn needs_numbers(option: &str, rows: &Outline) -> Error {
    let kind = rows.kind();
    let remedy = rows.way_to_numbers();
    error!(Type, "{option} needs numbers, but the rows are {kind}; leave it out, or {remedy}")
}

impl Field {
    pub(super) fn form(&self) -> Form {
        match (self.packed, self.as_list) {
            (true, _) => Form::Packed,
            (false, true) => Form::List,
            (false, false) => Form::Padded,
        }
    }

    /// Refuses options that contradict each other.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.source.iter().chain(&self.documents).try_for_each(|expr| expr.check())?;
        if self.packed && self.as_list {
            bail!(Value, "a field cannot be both packed and as_list");
        }
        if !self.packed && (self.batch_axis || self.documents.is_some()) {
            let option = if self.batch_axis { "batch_axis" } else { "documents" };
            bail!(Value, "{option} applies only to a packed field");
        }
        let has_mask = self.extras.iter().any(|&(_, extra)| extra == Extra::Mask);
        if !has_mask && (self.mask_axes.is_some() || self.mask_dtype.is_some()) {
            bail!(Value, "mask_axes and mask_dtype need a mask: give it a name");
        }
        if self.packed && self.mask_axes.is_some() {
            bail!(Value, "mask_axes applies only to a padded field");
        }
        for (name, extra) in &self.extras {
            let (option, forms) = extra.option();
            if !forms.contains(&self.form()) {
                let form = if forms[0] == Form::Padded { "padded" } else { "packed" };
                bail!(Value, "{option}={name:?} applies only to a {form} field");
            }
        }
        Ok(())
    }

    /// Refuses rows of a kind that the field cannot make a batch of.
    pub(super) fn check_rows(&self, rows: &Outline) -> Result<()> {
        if rows.dtype == Some(DType::UInt8)
            && self.collate.convert.expects_unit_range()
            && self.source.as_ref().is_some_and(|source| source.makes_pictures())
        {
            bail!(
                Value,
                "mean and std suit pixels from 0 to 1, but these go to 255: add scale=1 / 255, or \
                 scale=1 if that is meant"
            );
        }
        if !rows.holds.is_object() {
            return rows.tensors().map(drop);
        }
        let extra = self.extras.first().map(|(_, extra)| extra.option().0);
        let option =
            self.collate.option_for_numbers().or(self.packed.then_some("packed")).or(extra);
        option.map_or(Ok(()), |option| Err(needs_numbers(option, rows)))
    }

    /// Appends the field's own output, and then its extra ones in order. A packed field's rows are
    /// cut into `sequences`, if they are given. If it `refuses_padding`, integers must need none.
    pub(super) fn run(
        &self,
        input: Input<'_>,
        sequences: Option<&Sequences>,
        refuses_padding: bool,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let is_bare = !self.packed && self.extras.is_empty();
        match (self.form(), input) {
            (_, Input::Strings(strings)) if is_bare => outputs.push(Output::Strings(strings)),
            (_, Input::Bytes(values)) if is_bare => outputs.push(Output::Bytes(values)),
            (_, Input::Cells(cells)) if is_bare => outputs.push(Output::Cells(cells)),
            (Form::Padded, Input::Made(rows)) if rows.list_depth() > 0 => {
                self.pad_lists(&rows, refuses_padding, outputs)?;
            }
            (Form::Padded, input) => self.pad(input.into_numbers()?, refuses_padding, outputs)?,
            (Form::Packed, input) => {
                self.pack(input.into_numbers()?, sequences, refuses_padding, outputs)?;
            }
            (Form::List, Input::Made(rows)) if rows.list_depth() > 0 => {
                self.list_lists(&rows, outputs)?
            }
            (Form::List, input) => {
                let rows = input.into_numbers()?;
                outputs.push(Output::List(self.collate.each_row(rows.clone())?));
                for _ in &self.extras {
                    let lengths = self.collate.kept_lengths(&rows)?.into_iter().map(|n| n as i64);
                    let allocator = self.collate.convert.batch_allocator();
                    let lengths = Tensor::from_values(lengths, &[rows.len()], allocator)?;
                    outputs.push(Output::Tensor(lengths));
                }
            }
        }
        Ok(())
    }

    /// `flags` in the mask's dtype, and in the batch's memory.
    pub(super) fn as_mask(&self, flags: &Tensor) -> Result<Tensor> {
        let convert = Convert::new().with_allocator(self.collate.convert.batch_allocator());
        convert.dtype(self.dtype_of_mask()).run(flags).map_err(|error| error.within("mask"))
    }

    fn dtype_of_mask(&self) -> DType {
        self.mask_dtype.unwrap_or(DType::Bool)
    }

    fn pad(
        &self,
        rows: BatchRows<'_>,
        refuses_padding: bool,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        // A null scalar is padding too, though no shape shows it.
        let tells_nulls = self.mask_axes.as_ref().is_some_and(Vec::is_empty)
            || (refuses_padding && self.collate.nulls == Nulls::Pad);
        let is_present =
            if tells_nulls { rows.map_shapes(|shape| Ok(shape.is_some()))? } else { Vec::new() };
        let padded = self.collate.pad_rows(rows)?;
        let padding = padded.padding;
        if refuses_padding && (is_present.contains(&false) || !padding.is_absent()) {
            refuse_padded_labels(padded.values.dtype())?;
        }
        outputs.push(Output::Tensor(padded.values));
        let mask = |axes: &[isize]| padding.mask(axes, self.dtype_of_mask());
        self.add_padded_extras(&padding, &is_present, mask, outputs)
    }

    /// Appends the extra outputs of a padded field. `mask` makes its mask over some axes.
    pub(super) fn add_padded_extras(
        &self,
        padding: &Padding,
        is_present: &[bool],
        mask: impl Fn(&[isize]) -> Result<Tensor>,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let length_axis = [padding.length_axis() as isize];
        for (_, extra) in &self.extras {
            outputs.push(Output::Tensor(match (extra, self.mask_axes.as_deref()) {
                (Extra::Mask, Some([])) => {
                    self.as_mask(&Tensor::from_vec(is_present.to_vec(), &[is_present.len()])?)
                }
                (Extra::Mask, axes) => mask(axes.unwrap_or(&length_axis)),
                (Extra::Lengths, _) => padding.lengths(),
                (Extra::Shapes, _) => padding.shapes(),
                _ => unreachable!("the check refuses a padded field any other output"),
            }?));
        }
        Ok(())
    }

    fn pack(
        &self,
        rows: BatchRows<'_>,
        sequences: Option<&Sequences>,
        refuses_padding: bool,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        // Without a batch axis of 1, packs get an axis of their own.
        let batch_axis = self.batch_axis;
        let packs =
            sequences.and_then(|sequences| sequences.packs.as_ref()).filter(|_| !batch_axis);
        let lead = |tensor: Tensor| {
            let extents = tensor.shape().iter().map(|&extent| extent as isize);
            let shape: Dims<isize> = batch_axis.then_some(1).into_iter().chain(extents).collect();
            tensor.reshape(&shape)
        };
        let shaped = |items: Tensor| match packs {
            Some(packs) => items.reshape(&[packs.ends.len() as isize, packs.pack_to as isize]),
            None => lead(items),
        };
        let packed = self.collate.pack_rows(rows, sequences, packs.is_some())?;
        let packing = packed.packing;
        if refuses_padding && packing.has_padding() {
            refuse_padded_labels(packed.values.dtype())?;
        }
        outputs.push(Output::Tensor(if batch_axis { lead(packed.values)? } else { packed.values }));
        for (_, extra) in &self.extras {
            outputs.push(match extra {
                Extra::Mask => Output::Tensor(shaped(packing.mask(self.dtype_of_mask())?)?),
                Extra::Lengths => Output::Tensor(packing.lengths()?),
                Extra::Offsets => Output::Tensor(packing.offsets()?),
                Extra::Positions => Output::Tensor(shaped(packing.positions()?)?),
                Extra::Segments => Output::Tensor(shaped(packing.segments()?)?),
                Extra::MaxLength => Output::Length(packing.max_length()),
                Extra::Shapes => unreachable!("the check refuses a packed field shapes"),
            });
        }
        Ok(())
    }
}
