//! Refuses batches that would teach a model their padding, or let packed documents see each other.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};

use super::Collator;
use super::field::{Extra, Field};

/// The label that torch's cross entropy leaves out of the loss.
const IGNORED_LABEL: i128 = -100;

impl Field {
    /// Whether the field called `name` holds labels, and nothing would tell its padding from class 0.
    pub(super) fn lacks_label_padding(&self, name: &str) -> bool {
        let tells_padding = |(_, extra): &(String, Extra)| {
            matches!(extra, Extra::Mask | Extra::Lengths | Extra::Shapes)
        };
        (name == "labels" || self.ignores_some())
            && self.collate.pad_value.or(self.collate.first_value).is_none()
            && !self.extras.iter().any(tells_padding)
    }

    fn ignores_some(&self) -> bool {
        self.source.iter().any(|rows| rows.inserts(Scalar::Int(IGNORED_LABEL)))
    }
}

/// Refuses a batch of `dtype` that was padded for a field that [`Field::lacks_label_padding`].
pub(super) fn refuse_padded_labels(dtype: DType) -> Result<()> {
    if dtype.is_integer() {
        bail!(
            Value,
            "these labels need padding, and the default of 0 would be trained on as a class: give \
             pad_value={IGNORED_LABEL}, or whichever label the loss ignores"
        );
    }
    Ok(())
}

impl Collator {
    /// The same fields for wrapped packs, where labels that are built with the ignored one are padded
    /// with it too. Only an epoch's last pack has padding, so a refusal would come after all its work.
    pub(crate) fn for_wrapping(&self) -> Result<Self> {
        Self::new(self.fields.iter().cloned().map(|(name, mut field)| {
            if field.packed && field.ignores_some() && field.lacks_label_padding(&name) {
                field.collate.pad_value = Some(Scalar::Int(IGNORED_LABEL));
            }
            (name, field)
        }))
    }

    /// Refuses outputs for a batch in which several documents share a sequence, if transformers
    /// would not keep them apart: it looks for their boundaries in `position_ids` only when it is
    /// given no `attention_mask`.
    pub(crate) fn check_document_boundaries(&self) -> Result<()> {
        let has = |output: &str| self.names.iter().any(|name| name == output);
        if has("attention_mask") && has("position_ids") {
            bail!(
                Value,
                "given an attention_mask, transformers ignores the boundaries in position_ids, and \
                 packed documents see each other: leave attention_mask out, or rename it"
            );
        }
        Ok(())
    }
}
