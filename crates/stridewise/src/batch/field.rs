//! How one column becomes entries of a batch.

use stridewise_core::internal::{Dims, checkpoint, try_vec};
use stridewise_core::{DType, Result, Tensor, bail};

use super::survey::CHECKPOINT_ROWS;
use super::{Input, Output};
use crate::{Collate, Rows};

/// One entry of a batch, with the extra outputs that describe it.
///
/// By default the rows are padded. Each method that names an extra output may be called again, to
/// give that output under several names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Field {
    pub(crate) source: Option<String>,
    pub(crate) collate: Collate,
    pub(crate) extras: Vec<(String, Extra)>,
    pub(crate) packed: bool,
    as_list: bool,
    batch_axis: bool,
    mask_axes: Option<Vec<isize>>,
    mask_dtype: Option<DType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extra {
    Mask,
    Lengths,
    Shapes,
    Offsets,
    Positions,
    MaxLength,
}

impl Field {
    /// The column of the field's own name, padded with zeros.
    pub fn new() -> Self {
        Self::default()
    }

    /// The column to read, which may be a struct's child, like `"objects.bbox"`.
    pub fn source(mut self, column: impl Into<String>) -> Self {
        self.source = Some(column.into());
        self
    }

    /// How the rows are truncated, converted and padded.
    pub fn collate(mut self, collate: Collate) -> Self {
        self.collate = collate;
        self
    }

    /// Joins the rows along their first axis instead of padding them.
    pub fn packed(mut self, packed: bool) -> Self {
        self.packed = packed;
        self
    }

    /// Gives packed values and positions a leading axis of 1.
    pub fn batch_axis(mut self, batch_axis: bool) -> Self {
        self.batch_axis = batch_axis;
        self
    }

    /// Gives a tensor for each row instead of padding them.
    pub fn as_list(mut self, as_list: bool) -> Self {
        self.as_list = as_list;
        self
    }

    /// Adds a padded field's mask: one on real data, zero on padding.
    pub fn mask(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Mask)
    }

    /// The axes of a row that the mask spans; by default the first.
    pub fn mask_axes(mut self, axes: &[isize]) -> Self {
        self.mask_axes = Some(axes.into());
        self
    }

    /// The mask's dtype; by default bool.
    pub fn mask_dtype(mut self, dtype: DType) -> Self {
        self.mask_dtype = Some(dtype);
        self
    }

    /// Adds each row's first extent after truncation: int64 `[batch]`.
    pub fn lengths(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Lengths)
    }

    /// Adds a padded field's row shapes after truncation: int64 `[batch, rank]`.
    pub fn shapes(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Shapes)
    }

    /// Adds where a packed field's rows begin and the last ends: int32 `[batch + 1]`.
    pub fn offsets(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Offsets)
    }

    /// Adds each packed item's position within its row: int64.
    pub fn positions(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Positions)
    }

    /// Adds the length of a packed field's longest row.
    pub fn max_length(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::MaxLength)
    }

    fn with(mut self, name: String, extra: Extra) -> Self {
        self.extras.push((name, extra));
        self
    }

    /// Refuses options that contradict each other.
    pub(crate) fn check(&self) -> Result<()> {
        if self.packed && self.as_list {
            bail!(Value, "a field cannot be both packed and as_list");
        }
        if self.batch_axis && !self.packed {
            bail!(Value, "batch_axis applies only to a packed field");
        }
        let has_mask = self.extras.iter().any(|&(_, extra)| extra == Extra::Mask);
        if !has_mask && (self.mask_axes.is_some() || self.mask_dtype.is_some()) {
            bail!(Value, "mask_axes and mask_dtype need a mask: give it a name");
        }
        let padded = !self.packed && !self.as_list;
        for (name, extra) in &self.extras {
            let (option, form) = match extra {
                Extra::Mask if !padded => ("mask", "padded"),
                Extra::Shapes if !padded => ("shapes", "padded"),
                Extra::Offsets if !self.packed => ("offsets", "packed"),
                Extra::Positions if !self.packed => ("positions", "packed"),
                Extra::MaxLength if !self.packed => ("max_length", "packed"),
                _ => continue,
            };
            bail!(Value, "{option}={name:?} applies only to a {form} field");
        }
        Ok(())
    }

    /// Appends the field's own output, and then its extra ones in order.
    pub(crate) fn run(&self, input: Input<'_>, outputs: &mut Vec<Output>) -> Result<()> {
        let rows = match input {
            Input::Rows(rows) => rows,
            Input::Strings(_) if self.packed || !self.extras.is_empty() => {
                bail!(Type, "the rows are strings, which cannot be packed or give extra outputs")
            }
            Input::Strings(strings) => {
                outputs.push(Output::Strings(strings));
                return Ok(());
            }
        };
        let extras = self.extras.iter().map(|&(_, extra)| extra);
        if self.as_list {
            outputs.push(Output::List(self.collate.each(&rows)?));
            for _lengths in extras {
                outputs.push(Output::Tensor(self.length_tensor(&rows)?));
            }
        } else if self.packed {
            let packed = self.collate.pack(&rows)?;
            outputs.push(self.with_batch_axis(packed.values)?);
            for extra in extras {
                outputs.push(match extra {
                    Extra::Offsets => Output::Tensor(packed.packing.offsets()?),
                    Extra::Positions => self.with_batch_axis(packed.packing.positions()?)?,
                    Extra::MaxLength => Output::Length(packed.packing.max_length()),
                    _ => Output::Tensor(self.length_tensor(&rows)?),
                });
            }
        } else {
            let padded = self.collate.run(rows)?;
            let axes = self.mask_axes.as_deref().unwrap_or(&[0]);
            outputs.push(Output::Tensor(padded.values));
            for extra in extras {
                outputs.push(Output::Tensor(match extra {
                    Extra::Mask => {
                        padded.padding.mask(axes, self.mask_dtype.unwrap_or(DType::Bool))
                    }
                    Extra::Shapes => padded.padding.shapes(),
                    _ => padded.padding.lengths(),
                }?));
            }
        }
        Ok(())
    }

    /// A packed tensor, with the batch axis if that was asked for.
    fn with_batch_axis(&self, tensor: Tensor) -> Result<Output> {
        let extents = tensor.shape().iter().map(|&extent| extent as isize);
        let shape: Dims<isize> = self.batch_axis.then_some(1).into_iter().chain(extents).collect();
        tensor.reshape(&shape).map(Output::Tensor)
    }

    /// What is kept of each row's first axis; of a null row, nothing.
    pub(crate) fn kept_lengths(&self, rows: &Rows<'_>) -> Result<Vec<usize>> {
        let mut lengths = try_vec(rows.len())?;
        for row in 0..rows.len() {
            if (row + 1).is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            let Some(length) = rows.get(row)?.map_or(Some(0), |view| view.shape().first().copied())
            else {
                bail!(Value, "the rows are scalars, which have no length");
            };
            lengths.push(self.collate.kept_length(length));
        }
        Ok(lengths)
    }

    fn length_tensor(&self, rows: &Rows<'_>) -> Result<Tensor> {
        let lengths = self.kept_lengths(rows)?.into_iter().map(|length| length as i64);
        Tensor::from_vec(lengths.collect(), &[rows.len()])
    }
}
