//! What a user asks of one entry of a batch. `form` makes it.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};

use super::Collate;
use crate::expr::Expr;

/// One entry of a batch, with the extra outputs that describe it.
///
/// By default the rows are padded. Each method that names an extra output may be called again, to
/// give that output under several names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Field {
    pub(super) source: Option<Expr>,
    pub(crate) collate: Collate,
    pub(super) extras: Vec<(String, Extra)>,
    pub(crate) packed: bool,
    pub(super) as_list: bool,
    pub(super) batch_axis: bool,
    pub(super) mask_axes: Option<Vec<isize>>,
    pub(super) mask_dtype: Option<DType>,
    pub(super) documents: Option<Expr>,
    /// If any field says so, `max_tokens` bounds those and no others, unless there is a `bucket_by`.
    #[doc(hidden)]
    pub holds_tokens: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extra {
    Mask,
    Lengths,
    Shapes,
    Offsets,
    Positions,
    Segments,
    MaxLength,
}

impl Field {
    /// The column of the field's own name, padded with zeros.
    pub fn new() -> Self {
        Self::default()
    }

    /// The column to read, which may be a struct's child like `"objects.bbox"`, or the expression
    /// that makes each row.
    pub fn source(mut self, source: impl Into<Expr>) -> Self {
        self.source = Some(source.into());
        self
    }

    /// How the rows are truncated, converted and padded.
    pub fn collate(mut self, collate: Collate) -> Self {
        self.collate = collate;
        self
    }

    /// Joins the rows along their length axis instead of padding them.
    pub fn packed(mut self, packed: bool) -> Self {
        self.packed = packed;
        self
    }

    /// Gives packed values, positions, segments and masks a leading axis of 1.
    pub fn batch_axis(mut self, batch_axis: bool) -> Self {
        self.batch_axis = batch_axis;
        self
    }

    /// Gives a tensor for each row instead of padding them.
    pub fn as_list(mut self, as_list: bool) -> Self {
        self.as_list = as_list;
        self
    }

    /// Adds a mask: one on real data, zero on padding. A packed field has one only under `pack_to`
    /// or with [`Collate::multiple_of`].
    pub fn mask(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Mask)
    }

    /// The axes of a row that the mask spans; by default the length axis. With none, it tells which
    /// rows are not null.
    pub fn mask_axes(mut self, axes: &[isize]) -> Self {
        self.mask_axes = Some(axes.into());
        self
    }

    /// The mask's dtype; by default bool.
    pub fn mask_dtype(mut self, dtype: DType) -> Self {
        self.mask_dtype = Some(dtype);
        self
    }

    /// Adds each row's length after truncation: int64 `[batch]`.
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

    /// Adds each packed item's sequence number: int32, from 1 in each pack, and 0 on padding.
    pub fn segments(self, name: impl Into<String>) -> Self {
        self.with(name.into(), Extra::Segments)
    }

    /// A column of lengths that divides each row of a packed field into sequences.
    pub fn documents(mut self, lengths: impl Into<Expr>) -> Self {
        self.documents = Some(lengths.into());
        self
    }

    fn with(mut self, name: String, extra: Extra) -> Self {
        self.extras.push((name, extra));
        self
    }

    pub(super) fn check_without_packs(&self) -> Result<()> {
        let is_unpadded = self.packed && self.collate.multiple_of.is_none();
        match self.extras.iter().find(|(_, extra)| is_unpadded && *extra == Extra::Mask) {
            Some((name, _)) => {
                bail!(
                    Value,
                    "mask={name:?} applies only to a padded field, or under pack_to or multiple_of"
                )
            }
            None => Ok(()),
        }
    }

    /// The stored column that the field called `name` reads as it is, if it does.
    #[doc(hidden)]
    pub fn plain_column<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.source.as_ref().map_or(Some(name), Expr::as_column)
    }

    /// What the length of each packed sequence is padded to a multiple of.
    pub(crate) fn sequence_multiple(&self) -> usize {
        self.collate.multiple().max(1)
    }

    /// Whether padding may lie within a row, after each of its documents.
    pub(super) fn pads_documents(&self) -> bool {
        self.documents.is_some() && self.sequence_multiple() > 1
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.packed
    }

    /// The length of a padded batch whose longest row keeps `longest`.
    pub(crate) fn padded_length(&self, longest: usize) -> Result<usize> {
        self.collate.padded_length(longest)
    }
}
