//! The three forms that a field's rows can take in a batch, each with the outputs that it can give.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::field::{Extra, Field};
use super::labels::refuse_padded_labels;
use super::rows::BatchRows;
use super::sequences::Sequences;
use super::{Collate, Input, Nulls, Output};

/// A field's options, once they are known to agree.
#[derive(Debug)]
pub(super) enum Form {
    Padded(Vec<PaddedExtra>),
    Packed {
        extras: Vec<PackedExtra>,
        batch_axis: bool,
    },
    /// With the number of names that its lengths have.
    List(usize),
}

#[derive(Debug)]
pub(super) enum PaddedExtra {
    /// Over these axes, or the length axis.
    Mask(Option<Vec<isize>>, DType),
    Lengths,
    Shapes,
}

#[derive(Debug)]
pub(super) enum PackedExtra {
    Mask(DType),
    Lengths,
    Offsets,
    Positions,
    Segments,
    MaxLength,
}

impl Form {
    /// Refuses options that contradict each other.
    pub fn of(field: &Field) -> Result<Self> {
        field.source.iter().chain(&field.documents).try_for_each(|expr| expr.check())?;
        if field.packed && field.as_list {
            bail!(Value, "a field cannot be both packed and as_list");
        }
        if !field.packed && (field.batch_axis || field.documents.is_some()) {
            let option = if field.batch_axis { "batch_axis" } else { "documents" };
            bail!(Value, "{option} applies only to a packed field");
        }
        let has_mask = field.extras.iter().any(|&(_, extra)| extra == Extra::Mask);
        if !has_mask && (field.mask_axes.is_some() || field.mask_dtype.is_some()) {
            bail!(Value, "mask_axes and mask_dtype need a mask: give it a name");
        }
        if field.packed && field.mask_axes.is_some() {
            bail!(Value, "mask_axes applies only to a padded field");
        }
        let mask_dtype = field.mask_dtype.unwrap_or(DType::Bool);
        Ok(if field.packed {
            let extras = chosen(field, |extra| match extra {
                Extra::Mask => Some(PackedExtra::Mask(mask_dtype)),
                Extra::Lengths => Some(PackedExtra::Lengths),
                Extra::Offsets => Some(PackedExtra::Offsets),
                Extra::Positions => Some(PackedExtra::Positions),
                Extra::Segments => Some(PackedExtra::Segments),
                Extra::MaxLength => Some(PackedExtra::MaxLength),
                Extra::Shapes => None,
            });
            Self::Packed { extras: extras?, batch_axis: field.batch_axis }
        } else if field.as_list {
            Self::List(chosen(field, |extra| (extra == Extra::Lengths).then_some(()))?.len())
        } else {
            Self::Padded(chosen(field, |extra| match extra {
                Extra::Mask => Some(PaddedExtra::Mask(field.mask_axes.clone(), mask_dtype)),
                Extra::Lengths => Some(PaddedExtra::Lengths),
                Extra::Shapes => Some(PaddedExtra::Shapes),
                _ => None,
            })?)
        })
    }

    /// Appends the field's own output, and then its extra ones in order. A packed field's rows are
    /// cut into `sequences`, if they are given. If it `refuses_padding`, integers must need none.
    pub fn run(
        &self,
        collate: &Collate,
        input: Input<'_>,
        sequences: Option<&Sequences>,
        refuses_padding: bool,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let is_bare =
            matches!(self, Self::List(0)) || matches!(self, Self::Padded(e) if e.is_empty());
        match (self, input) {
            (_, Input::Strings(strings)) if is_bare => outputs.push(Output::Strings(strings)),
            (_, Input::Bytes(values)) if is_bare => outputs.push(Output::Bytes(values)),
            (Self::Padded(extras), input) => {
                pad(collate, input.into_numbers()?, extras, refuses_padding, outputs)?
            }
            (Self::Packed { extras, batch_axis }, input) => {
                pack(
                    collate,
                    input.into_numbers()?,
                    sequences,
                    extras,
                    *batch_axis,
                    refuses_padding,
                    outputs,
                )?;
            }
            (Self::List(names), input) => {
                let rows = input.into_numbers()?;
                outputs.push(Output::List(collate.each_row(rows.clone())?));
                for _ in 0..*names {
                    let lengths = collate.kept_lengths(&rows)?.into_iter().map(|n| n as i64);
                    let allocator = collate.convert.batch_allocator();
                    outputs.push(Output::Tensor(Tensor::from_values(
                        lengths,
                        &[rows.len()],
                        allocator,
                    )?));
                }
            }
        }
        Ok(())
    }
}

/// The field's extra outputs as one form has them. It is an error if it lacks one.
fn chosen<T>(field: &Field, in_form: impl Fn(Extra) -> Option<T>) -> Result<Vec<T>> {
    let refuse = |name: &str, extra| {
        let (option, form) = match extra {
            Extra::Mask => ("mask", "padded"),
            Extra::Shapes => ("shapes", "padded"),
            Extra::Lengths => ("lengths", "tensor"),
            Extra::Offsets => ("offsets", "packed"),
            Extra::Positions => ("positions", "packed"),
            Extra::Segments => ("segments", "packed"),
            Extra::MaxLength => ("max_length", "packed"),
        };
        error!(Value, "{option}={name:?} applies only to a {form} field")
    };
    field
        .extras
        .iter()
        .map(|(name, extra)| in_form(*extra).ok_or_else(|| refuse(name, *extra)))
        .collect()
}

fn pad(
    collate: &Collate,
    rows: BatchRows<'_>,
    extras: &[PaddedExtra],
    refuses_padding: bool,
    outputs: &mut Vec<Output>,
) -> Result<()> {
    let spans_no_axis =
        |extra: &_| matches!(extra, PaddedExtra::Mask(Some(axes), _) if axes.is_empty());
    let is_present = match extras.iter().any(spans_no_axis) {
        true => rows.map_shapes(|shape| Ok(shape.is_some()))?,
        false => Vec::new(),
    };
    // A null scalar is padding too, though no shape shows it.
    let has_null = refuses_padding
        && collate.nulls == Nulls::Pad
        && rows.map_shapes(|shape| Ok(shape.is_none()))?.contains(&true);
    let padded = collate.pad_rows(rows)?;
    let padding = padded.padding;
    if refuses_padding && (has_null || !padding.is_absent()) {
        refuse_padded_labels(padded.values.dtype())?;
    }
    outputs.push(Output::Tensor(padded.values));
    for extra in extras {
        outputs.push(Output::Tensor(match extra {
            PaddedExtra::Mask(None, dtype) => {
                padding.mask(&[padding.length_axis() as isize], *dtype)
            }
            PaddedExtra::Mask(Some(axes), dtype) if axes.is_empty() => {
                let flags = Tensor::from_vec(is_present.clone(), &[is_present.len()])?;
                let convert = Convert::new().with_allocator(collate.convert.batch_allocator());
                convert.dtype(*dtype).run(&flags).map_err(|error| error.within("mask"))
            }
            PaddedExtra::Mask(Some(axes), dtype) => padding.mask(axes, *dtype),
            PaddedExtra::Lengths => padding.lengths(),
            PaddedExtra::Shapes => padding.shapes(),
        }?));
    }
    Ok(())
}

fn pack(
    collate: &Collate,
    rows: BatchRows<'_>,
    sequences: Option<&Sequences>,
    extras: &[PackedExtra],
    batch_axis: bool,
    refuses_padding: bool,
    outputs: &mut Vec<Output>,
) -> Result<()> {
    // Without a batch axis of 1, packs get an axis of their own.
    let packs = sequences.and_then(|sequences| sequences.packs.as_ref()).filter(|_| !batch_axis);
    let lead = |tensor: Tensor| {
        let extents = tensor.shape().iter().map(|&extent| extent as isize);
        let shape: Dims<isize> = batch_axis.then_some(1).into_iter().chain(extents).collect();
        tensor.reshape(&shape)
    };
    let shaped = |items: Tensor| match packs {
        Some(packs) => items.reshape(&[packs.ends.len() as isize, packs.pack_to as isize]),
        None => lead(items),
    };
    let packed = collate.pack_rows(rows, sequences, packs.is_some())?;
    let packing = packed.packing;
    if refuses_padding && packing.has_padding() {
        refuse_padded_labels(packed.values.dtype())?;
    }
    outputs.push(Output::Tensor(if batch_axis { lead(packed.values)? } else { packed.values }));
    for extra in extras {
        outputs.push(match extra {
            PackedExtra::Mask(dtype) => Output::Tensor(shaped(packing.mask(*dtype)?)?),
            PackedExtra::Lengths => Output::Tensor(packing.lengths()?),
            PackedExtra::Offsets => Output::Tensor(packing.offsets()?),
            PackedExtra::Positions => Output::Tensor(shaped(packing.positions()?)?),
            PackedExtra::Segments => Output::Tensor(shaped(packing.segments()?)?),
            PackedExtra::MaxLength => Output::Length(packing.max_length()),
        });
    }
    Ok(())
}
