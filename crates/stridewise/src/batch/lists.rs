//! Fields whose rows are lists of tensors of differing shapes: the tokens of a list of texts, say.
//! Each item is truncated and padded as a row of its own would be.

use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Index};
use stridewise_core::tensor::Tensor;

use super::Output;
use super::field::Field;
use super::grid::Grid;
use super::labels::refuse_padded_labels;
use super::rows::MadeRows;
use crate::expr::{Cell, Value};

impl MadeRows {
    /// How many levels of lists lie around the tensors of a row, at most.
    pub(super) fn list_depth(&self) -> usize {
        fn depth(value: &Value) -> usize {
            let Value::List(items) = value else { return 0 };
            items.iter().map(|item| 1 + depth(item)).max().unwrap_or(0)
        }
        self.values.iter().map(depth).max().unwrap_or(0)
    }
}

impl Field {
    /// Appends the outputs of a padded field, some of whose `rows` have a
    /// [`list_depth`](MadeRows::list_depth).
    pub(super) fn pad_lists(
        &self,
        rows: &MadeRows,
        refuses_padding: bool,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let mut grid = Grid::new(&self.collate, rows)?;
        let (values, padding) = grid.pad(rows)?;
        if refuses_padding && !padding.is_absent() {
            refuse_padded_labels(values.dtype())?;
        }
        outputs.push(Output::Tensor(values));
        let count = rows.values.len();
        let is_present: Vec<_> = rows.values.iter().map(|row| !row.is_null()).collect();
        let mask = |axes: &[isize]| {
            self.as_mask(&grid.mask(count, &padding, &padding.mask_axes(axes)?)?)
        };
        self.add_padded_extras(&grid.padding(count)?, &is_present, mask, outputs)
    }

    /// As [`Field::pad_lists`], for a field that is not padded: a list of tensors for each row.
    pub(super) fn list_lists(&self, rows: &MadeRows, outputs: &mut Vec<Output>) -> Result<()> {
        self.collate.check_unpadded()?;
        let mut grid = Grid::new(&self.collate, rows)?;
        let (options, items) = grid.take_items(rows);
        let axes = options.convert.axes(grid.extents.len())?;
        let index =
            |&axis: &usize| if axis < grid.depth { Index::from(0) } else { Index::from(..) };
        let indices: Dims<Index> = axes.iter().map(index).collect();
        let items = options.each_row(items)?.into_iter();
        let cell = |item: Option<Tensor>| item.map(|item| item.index(&indices).map(Cell::Tensor));
        let mut items = items.map(|item| cell(item).transpose()).collect::<Result<Vec<_>>>()?;
        let row = |(place, row)| grid.nest(row, 0, place, &mut items);
        outputs
            .push(Output::Cells(rows.values.iter().enumerate().map(row).collect::<Result<_>>()?));
        for _ in &self.extras {
            outputs.push(Output::Tensor(grid.padding(rows.values.len())?.lengths()?));
        }
        Ok(())
    }
}
