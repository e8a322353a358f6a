//! Windows of rows that have one shape and lie end to end, whatever their type of list.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::Tensor;
use stridewise_table::column::Column;

use super::{BoundWindow, Edge, neighbour};
use crate::expr::compute::Slabs;
use crate::expr::value::{edit_bytes, filled_with};
use crate::expr::{Evaluator, Outline};

/// The most that a computed input may take, to be made for all rows at once.
const MOST_MADE_BYTES: usize = 128 << 20;

/// The runs of a column's rows that are one row-major tensor each. Rows between them are null, of
/// another shape, or scattered.
pub(super) struct EvenColumn {
    runs: Vec<Run>,
    row_shape: Dims,
    /// The bytes of a row, which has some.
    pub width: usize,
    /// If the offsets are consecutive, a view of every window that lies within a run.
    windows: Option<Column>,
}

struct Run {
    rows: Range<usize>,
    values: Tensor,
    /// The place among all the views of the one that begins with its first row.
    first_window: usize,
}

impl EvenColumn {
    /// `length` is that of a window, if its offsets are consecutive.
    fn new(column: &Column, length: Option<usize>) -> Result<Option<Self>> {
        let mut runs = Vec::new();
        let mut windows = Vec::new();
        let mut first_window = 0;
        for (start, values) in column.even_runs() {
            let rows = start..start + values.shape()[0];
            let count = length.map_or(0, |length| (rows.len() + 1).saturating_sub(length));
            if count > 0 {
                windows.push(Column::from_tensor(sliding(&values, count)?)?);
            }
            runs.push(Run { rows, values, first_window });
            first_window += count;
        }
        let Some(first) = runs.first() else { return Ok(None) };
        let row_shape = first.values.shape()[1..].into();
        let width = first.values.layout().nbytes() / first.rows.len();
        let windows = (!windows.is_empty()).then(|| Column::concat(&windows)).transpose()?;
        Ok(Some(Self { runs, row_shape, width, windows }))
    }

    fn run_of(&self, row: usize) -> Option<&Run> {
        let run = self.runs.get(self.runs.partition_point(|run| run.rows.end <= row))?;
        (run.rows.start <= row).then_some(run)
    }

    /// The bytes of `row`, and of the rest of its run.
    fn bytes_from(&self, row: usize) -> Option<&[u8]> {
        let run = self.run_of(row)?;
        Some(&run.values.to_ref().as_bytes()?[(row - run.rows.start) * self.width..])
    }

    /// Fills `out` with the rows from `row` on, unless one of them is in no run.
    fn copy(&self, mut row: usize, mut out: &mut [u8]) -> Option<()> {
        while !out.is_empty() {
            let bytes = self.bytes_from(row)?;
            let count = bytes.len().min(out.len());
            out.split_off_mut(..count)?.copy_from_slice(&bytes[..count]);
            row += count / self.width;
        }
        Some(())
    }
}

/// The `count` longest windows that begin at different rows of `values`, as a view.
fn sliding(values: &Tensor, count: usize) -> Result<Tensor> {
    let dense = Layout::new(values.shape(), values.dtype())?;
    let shape = [&[count, values.shape()[0] + 1 - count], &values.shape()[1..]].concat();
    let strides = [&dense.strides()[..1], dense.strides()].concat();
    let layout = Layout::with_strides(&shape, &strides, values.dtype())?;
    Tensor::from_buffer(values.to_buffer().into_readonly(), 0, layout)
}

/// Fills `out` with copies of `row`, by doubling what it has.
fn repeat(row: &[u8], out: &mut [u8]) {
    let mut done = row.len().min(out.len());
    out[..done].copy_from_slice(&row[..done]);
    while done < out.len() {
        let count = done.min(out.len() - done);
        out.copy_within(..count, done);
        done += count;
    }
}

impl<'a> BoundWindow<'a> {
    /// Its input, if that is a column in the window's own dtype.
    pub(super) fn even(&self) -> Result<Option<&'a EvenColumn>> {
        let known = &self.evaluator.window_caches[self.node].even;
        if let Some(even) = known.get() {
            return Ok(even.as_ref());
        }
        let dtype = self.evaluator.outline(self.node).dtype;
        let column = self.input_column()?.filter(|column| Some(column.dtype()) == dtype);
        let length = if let [(_, length)] = self.window.runs[..] { Some(length) } else { None };
        let even = column.map(|column| EvenColumn::new(&column, length)).transpose()?.flatten();
        Ok(known.get_or_init(|| even).as_ref())
    }

    /// Its input in every row, if that is stored, or is cheap to make and to keep. Otherwise each row
    /// is made again for every window that holds it.
    fn input_column(&self) -> Result<Option<Column>> {
        let Self { evaluator, input, .. } = *self;
        if let Some(stored) = evaluator.stored_tensors(input) {
            return Ok(Some(stored.clone()));
        }
        let Outline { dtype: Some(dtype), shape: Some(shape), .. } = evaluator.outline(input)
        else {
            return Ok(None);
        };
        let row_bytes = shape.iter().product::<usize>() * dtype.size();
        match row_bytes.saturating_mul(evaluator.len()) {
            ..=MOST_MADE_BYTES => {
                evaluator.run_blocks(input, 0..evaluator.len(), &Slabs::default())
            }
            _ => Ok(None),
        }
    }

    /// The place of the window of `row` among the views of `even`, if it is one.
    fn place_of_view(&self, even: &EvenColumn, row: usize) -> Option<usize> {
        let run = even.run_of(row)?;
        let episode = self.episode(row);
        let both = run.rows.start.max(episode.start)..run.rows.end.min(episode.end);
        let first = neighbour(row, self.window.offsets[0], &both).ok()?;
        self.window.is_whole(row, &both).then(|| run.first_window + (first - run.rows.start))
    }

    pub(super) fn view(&self, row: usize) -> Result<Option<Tensor>> {
        let Some(even @ EvenColumn { windows: Some(windows), .. }) = self.even()? else {
            return Ok(None);
        };
        self.place_of_view(even, row).map_or(Ok(None), |place| windows.get(place))
    }

    /// The windows of `rows`: views where they can be, and copies of those at an edge.
    fn views(&self, rows: &[usize]) -> Result<Option<Column>> {
        let Some(even @ EvenColumn { windows: Some(windows), .. }) = self.even()? else {
            return Ok(None);
        };
        let mut others = Vec::new();
        let place = |&row: &usize| {
            self.place_of_view(even, row).unwrap_or_else(|| {
                others.push(row);
                windows.len() + others.len() - 1
            })
        };
        let places: Vec<_> = rows.iter().map(place).collect();
        if others.is_empty() {
            return windows.view_of_rows(&places).map(Some);
        }
        let Some(copies) = self.copies(even, &others)? else { return Ok(None) };
        Column::concat(&[windows.clone(), Column::from_tensor(copies)?])?
            .view_of_rows(&places)
            .map(Some)
    }

    /// The windows of `rows` as one tensor, unless a row that they need is in no run.
    pub(super) fn copies(&self, even: &EvenColumn, rows: &[usize]) -> Result<Option<Tensor>> {
        let dtype = even.runs[0].values.dtype();
        let length = self.window.offsets.len();
        let fill = self.window.fill().map(|fill| filled_with(fill, &[], dtype)).transpose()?;
        let fill = fill.as_ref().and_then(|fill| fill.to_ref().as_bytes());
        let mut stack =
            Tensor::zeros(&[&[rows.len(), length], &even.row_shape[..]].concat(), dtype)?;
        let mut outs = edit_bytes(&mut stack)?.chunks_mut(length * even.width).zip(rows);
        let copied = outs.try_for_each(|(out, &row)| self.copy_window(even, row, fill, out));
        Ok(copied.map(|()| stack))
    }

    fn copy_window(
        &self,
        even: &EvenColumn,
        row: usize,
        fill: Option<&[u8]>,
        mut out: &mut [u8],
    ) -> Option<()> {
        let episode = self.episode(row);
        even.run_of(row)?;
        if self.window.edge == Edge::Drop && !self.window.is_whole(row, &episode) {
            return None;
        }
        let pad = |edge_row: usize, out: &mut [u8]| {
            if !out.is_empty() {
                repeat(fill.or_else(|| Some(&even.bytes_from(edge_row)?[..even.width]))?, out);
            }
            Some(())
        };
        for &(offset, count) in &self.window.runs {
            let first = offset.saturating_add(row as i64);
            let before =
                |end: usize| (end as i64).saturating_sub(first).clamp(0, count as i64) as usize;
            let inside = before(episode.start)..before(episode.end);
            pad(episode.start, out.split_off_mut(..inside.start * even.width)?)?;
            let start = first.max(episode.start as i64) as usize;
            even.copy(start, out.split_off_mut(..inside.len() * even.width)?)?;
            pad(episode.end - 1, out.split_off_mut(..(count - inside.end) * even.width)?)?;
        }
        Some(())
    }
}

impl Evaluator {
    /// The value of `node` in all of `rows`, if it is a window that is mostly views of a stored column.
    /// After a failure too it gives nothing, since going row by row names the row.
    pub(in crate::expr) fn window_views(&self, node: usize, rows: &[usize]) -> Option<Column> {
        BoundWindow::at(self, node).ok()??.views(rows).ok()?
    }
}
