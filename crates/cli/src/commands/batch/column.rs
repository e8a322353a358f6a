//! A column on its way into batches: what it holds, the library's Field for it, and its tally.

use std::collections::HashSet;

use stridewise::{Collate, DType, Expr, Field, Result, Tensor};
use stridewise_core::error::bail;

use crate::shapes::Shapes;

/// What is known of a column before its first batch.
pub(super) struct Found {
    pub name: String,
    pub dtype: DType,
    /// Of its rows as they are stored.
    pub shapes: Shapes,
    /// The extents on which the rows to be batched agree; `None` if no row tells their rank.
    pub fixed: Option<Vec<Option<usize>>>,
    pub has_nulls: bool,
    /// Whether its rows have no axis. Unlike [`Found::rank`], the type tells that of null rows too.
    pub holds_numbers: bool,
    /// How its rows are made, if they are encoded images.
    pub decoded_by: Option<Expr>,
}

impl Found {
    pub fn of_tensors(name: &str, dtype: DType, shapes: Shapes) -> Result<Self> {
        if shapes.has_mixed_ranks() {
            bail!(
                Value,
                "column {name:?}: rows of mixed ranks cannot be batched: {shapes}; --skip leaves \
                 the column out"
            );
        }
        let fixed = shapes.fixed();
        let has_nulls = shapes.nulls > 0;
        let holds_numbers = fixed.as_ref().is_none_or(Vec::is_empty);
        Ok(Self {
            name: name.to_owned(),
            dtype,
            shapes,
            fixed,
            has_nulls,
            holds_numbers,
            decoded_by: None,
        })
    }

    pub fn is_decoded(&self) -> bool {
        self.decoded_by.is_some()
    }

    /// Whether it has the name and the type of what transformers' models take for their targets.
    pub fn holds_labels(&self) -> bool {
        self.name == "labels" && self.dtype.is_integer()
    }

    pub fn rank(&self) -> usize {
        self.fixed.as_ref().map_or(0, Vec::len)
    }

    /// How many leading axes it takes to reach every one on which the rows may need padding.
    pub fn uneven_axes(&self) -> usize {
        let last_ragged = self.fixed.iter().find_map(|axes| axes.iter().rposition(Option::is_none));
        last_ragged.map_or(usize::from(self.has_nulls), |axis| axis + 1)
    }
}

/// The columns' names, which no extra output may take.
pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn new(columns: &[Found]) -> Self {
        Self(columns.iter().map(|column| column.name.clone()).collect())
    }

    /// `name`, with as many underscores after it as it takes to differ from every column's.
    pub fn free(&self, mut name: String) -> String {
        while self.0.contains(&name) {
            name.push('_');
        }
        name
    }
}

pub(super) struct Batched {
    pub found: Found,
    /// Of its batches.
    pub dtype: DType,
    /// Its outputs are the values, the `extras`, and the rows' shapes, which are only for the tally.
    pub field: Field,
    /// The names of its mask and of its lengths or shapes, if it may be padded.
    pub extras: Vec<String>,
    /// The shapes of its batches so far, and how many of their values are not padding.
    pub batches: Shapes,
    filled: usize,
}

impl Batched {
    /// The mask spans `padded_axes` leading axes of a row; if none, it only tells the null rows.
    pub fn new(
        found: Found,
        collate: Collate,
        dtype: DType,
        padded_axes: usize,
        names: &Names,
    ) -> Self {
        let extra = |kind: &str| names.free(format!("{}_{kind}", found.name));
        let mut field = Field::new().collate(collate);
        let mut extras = Vec::new();
        if let Some(expression) = &found.decoded_by {
            field = field.source(expression.clone());
        }
        if padded_axes > 0 || found.has_nulls {
            let axes: Vec<_> = (0..padded_axes as isize).collect();
            field = field.mask(extra("mask")).mask_axes(&axes);
            extras.push(extra("mask"));
        }
        if padded_axes == 1 {
            field = field.lengths(extra("lengths"));
            extras.push(extra("lengths"));
        } else if padded_axes > 1 {
            field = field.shapes(extra("shapes"));
            extras.push(extra("shapes"));
        }
        let field = field.shapes(extra("tally"));
        Self { found, dtype, field, extras, batches: Shapes::default(), filled: 0 }
    }

    /// Takes its field's outputs off the front of a batch's, counts them in, and gives those that
    /// are to be saved.
    pub fn record(
        &mut self,
        outputs: &mut impl Iterator<Item = (String, Tensor)>,
    ) -> Result<Vec<(String, Tensor)>> {
        let saved: Vec<_> = outputs.take(1 + self.extras.len()).collect();
        let (_, shapes) = outputs.next().expect("the field ends with the rows' shapes");
        let (_, values) = &saved[0];
        self.batches.add(Some(values.shape()));
        self.filled += match (values.shape().len() - 1, saved.get(1)) {
            (0, None) => values.layout().size(),
            (0, Some((_, mask))) => mask.to_vec::<bool>()?.iter().filter(|&&v| v).count(),
            (rank, _) => {
                let shapes = shapes.as_slice::<i64>()?.chunks(rank);
                shapes.map(|shape| shape.iter().product::<i64>() as usize).sum()
            }
        };
        Ok(saved)
    }

    /// The share of its batches' values that are padding.
    pub fn padding(&self) -> f64 {
        (self.batches.elements - self.filled) as f64 / self.batches.elements.max(1) as f64
    }
}
