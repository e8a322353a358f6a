//! A column on its way into batches.

use stridewise::internal::RowsMethods;
use stridewise::{Collate, DType, Result, Tensor};

use crate::input::Cells;
use crate::shapes::Shapes;

pub(super) struct Field<'a> {
    pub name: String,
    pub cells: Cells<'a>,
    /// Of its rows.
    pub shapes: Shapes,
    pub collate: Collate,
    /// Whether the options of shape and value apply to it.
    pub is_shaped: bool,
    /// How many leading axes may be padded.
    pub padded_axes: usize,
    /// The names of its mask and of its lengths or shapes, if it may be padded.
    pub extras: Option<[String; 2]>,
    /// Of its batches.
    pub dtype: DType,
    /// The shapes of its batches so far, and how many of their values are not padding.
    pub batches: Shapes,
    pub filled: usize,
}

impl Field<'_> {
    /// The named tensors that it adds to the batch of these rows.
    pub fn batch(&mut self, rows: &[i64]) -> Result<Vec<(String, Tensor)>> {
        let batch = self.cells.with_rows(rows, |rows| self.collate.run(rows))?;
        self.batches.add(Some(batch.values.shape()));
        let (shapes, rank) = (batch.padding.shapes()?, batch.values.shape().len() - 1);
        let size = |shape: &[i64]| shape.iter().product::<i64>() as usize;
        self.filled +=
            if rank == 0 { rows.len() } else { shapes.as_slice()?.chunks(rank).map(size).sum() };
        let mut tensors = vec![(self.name.clone(), batch.values)];
        let Some([mask_name, extents_name]) = self.extras.clone() else { return Ok(tensors) };
        if self.padded_axes == 0 {
            // The rows are numbers or are all null, so the mask can only tell the null ones.
            let valid = self.cells.with_rows(rows, |rows| {
                (0..rows.len()).map(|row| Ok(rows.get(row)?.is_some())).collect::<Result<Vec<_>>>()
            })?;
            self.filled -= valid.iter().filter(|&&valid| !valid && rank == 0).count();
            tensors.push((mask_name, Tensor::from_vec(valid, &[rows.len()])?));
            return Ok(tensors);
        }
        let axes: Vec<_> = (0..self.padded_axes as isize).collect();
        tensors.push((mask_name, batch.padding.mask(&axes, DType::Bool)?));
        tensors
            .push((extents_name, if axes.len() == 1 { batch.padding.lengths()? } else { shapes }));
        Ok(tensors)
    }

    /// The names of the tensors that it adds beside its values.
    pub fn extras(&self) -> impl Iterator<Item = String> {
        self.extras.clone().into_iter().flatten().take(self.padded_axes.min(1) + 1)
    }

    /// The share of its batches' values that are padding.
    pub fn padding(&self) -> f64 {
        (self.batches.elements - self.filled) as f64 / self.batches.elements.max(1) as f64
    }
}

/// `name`, with as many underscores after it as it takes to differ from every column's.
pub(super) fn free_name(mut name: String, columns: &[&str]) -> String {
    while columns.contains(&name.as_str()) {
        name.push('_');
    }
    name
}
