//! Where the items of a batch of lists go.
//!
//! The lists' axes are laid out here, with a slot for every item of the longest list. Each slot's item
//! keeps the rank of a row, with an extent of 1 for each of the lists' axes, so that the options speak
//! of the same axes. The copy engine then pads all slots as one batch.

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index, Layout};
use stridewise_core::memory::try_collect;
use stridewise_core::tensor::Tensor;

use super::jagged::mask_over;
use super::rows::{BatchRows, MadeRows};
use super::survey::{check_null, check_row};
use super::{Collate, Extents, Nulls, Padding, Side};
use crate::expr::{Cell, Outline, Value};

/// A slot for each item of a batch's lists, and for their padding.
pub(super) struct Grid<'a> {
    options: &'a Collate,
    /// How many of a row's axes are those of lists.
    pub depth: usize,
    length_axis: usize,
    /// The most that is kept of each axis.
    limits: Dims,
    /// Each row's shape after truncation, end to end.
    shapes: Vec<usize>,
    /// The batch's, in a row's own order of axes.
    pub extents: Dims,
    items: Vec<Value>,
    /// For each slot, how many of its indices name a real item.
    real_depths: Vec<u8>,
}

impl<'a> Grid<'a> {
    pub fn new(options: &'a Collate, rows: &MadeRows) -> Result<Self> {
        let numbered = || rows.values.iter().zip(&rows.numbers);
        let depth = rows.list_depth();
        let mut rank = rows.outline.rank.or(options.shape.as_ref().map(Vec::len)).unwrap_or(depth);
        for (row, &number) in numbered().filter(|(row, _)| !row.is_null()) {
            rank = rank.max(row.extents().map_err(|error| error.at_row(number))?.len());
        }
        options.check_rank(rank)?;
        let length_axis = options.length_axis_in(rank)?;
        let mut slots = Self {
            options,
            depth,
            length_axis,
            limits: options.limits(rank, length_axis),
            shapes: Vec::new(),
            extents: Dims::new(),
            items: Vec::new(),
            real_depths: Vec::new(),
        };
        let fixed = |axis: usize| options.shape.as_ref().and_then(|shape| *shape.get(axis)?);
        let mut longest: Dims =
            (0..rank).map(|axis| fixed(axis).unwrap_or(0).min(slots.limits[axis])).collect();
        for (row, &number) in numbered() {
            let mut kept = Dims::from_elem(0, rank);
            let measured = match row {
                Value::Null => check_null(options),
                _ => slots.measure(row, &mut Dims::new(), &mut kept),
            };
            measured.map_err(|error| error.at_row(number))?;
            longest.iter_mut().zip(&kept).for_each(|(longest, &own)| *longest = own.max(*longest));
            slots.shapes.extend(kept);
        }
        slots.extents = options.padded_extents(&longest, length_axis)?;
        let count = Layout::new(&slots.shape(rows.values.len()), DType::UInt8)?.size();
        slots.items = try_collect(std::iter::repeat_n(Value::Null, count))?;
        slots.real_depths = try_collect(std::iter::repeat_n(0, count))?;
        for (place, row) in rows.values.iter().enumerate() {
            slots.lay(row, 0, place)?;
        }
        Ok(slots)
    }

    /// The number of slots on each axis, in a batch of so many `rows`.
    fn shape(&self, rows: usize) -> Dims {
        [rows].iter().chain(&self.extents[..self.depth]).copied().collect()
    }

    /// The items that truncation keeps of a list of `length` on `axis`.
    fn kept(&self, axis: usize, length: usize) -> Range<usize> {
        match axis == self.length_axis {
            true => self.options.kept_range(length),
            false => 0..length.min(self.limits[axis]),
        }
    }

    /// Checks `part` of a row, which lies in lists of the lengths `outer`, and widens `kept` to it.
    fn measure(&self, part: &Value, outer: &mut Dims, kept: &mut [usize]) -> Result<()> {
        let axis = outer.len();
        match part {
            Value::Null if self.options.nulls == Nulls::Error => {
                bail!(Value, "an item is null; nulls=\"pad\" would make it padding")
            }
            Value::Null => {}
            Value::List(items) => {
                let range = self.kept(axis, items.len());
                kept[axis] = kept[axis].max(range.len());
                outer.push(items.len());
                items[range].iter().try_for_each(|item| self.measure(item, outer, kept))?;
                outer.pop();
            }
            _ => {
                let shape: Dims = outer.iter().chain(part.form()?.1).copied().collect();
                if shape[axis..] != [0] {
                    check_row(self.options, &shape, kept.len(), None)?;
                }
                for axis in axis..shape.len().min(kept.len()) {
                    kept[axis] = kept[axis].max(shape[axis].min(self.limits[axis]));
                }
            }
        }
        Ok(())
    }

    /// Puts the items of `part`, whose first axis is the row's `axis`, in their slots. `place` counts
    /// the parts of the batch that are as deep.
    fn lay(&mut self, part: &Value, axis: usize, place: usize) -> Result<()> {
        if part.is_null() {
            return Ok(());
        }
        let slots: usize = self.extents[axis..self.depth].iter().product();
        self.real_depths[place * slots..][..slots].fill(axis as u8);
        if axis == self.depth {
            if part.tensor_form().is_some() {
                let new_axes = Dims::from_elem(Index::NewAxis, axis);
                self.items[place] = part.tensor()?.index(&new_axes)?.into();
            }
            return Ok(());
        }
        for (place, item) in self.places(part, axis, place)? {
            self.lay(&item, axis + 1, place)?;
        }
        Ok(())
    }

    /// The items that are kept of `list`, each with its place among the parts that are as deep.
    fn places(&self, list: &Value, axis: usize, place: usize) -> Result<Vec<(usize, Value)>> {
        let items = list.items()?;
        let items = &items[self.kept(axis, items.len())];
        let is_padded_first = axis == self.length_axis && self.options.pad_side == Side::Left;
        let skipped = if is_padded_first { self.extents[axis] - items.len() } else { 0 };
        Ok((place * self.extents[axis] + skipped..).zip(items.iter().cloned()).collect())
    }

    /// The reverse of [`Grid::lay`]: `part`, with what has been `made` of each slot's item.
    pub fn nest(
        &self,
        part: &Value,
        axis: usize,
        place: usize,
        made: &mut [Option<Cell>],
    ) -> Result<Cell> {
        if part.is_null() {
            return Ok(Cell::Null);
        }
        if axis == self.depth {
            return Ok(made[place].take().unwrap_or(Cell::List(Vec::new())));
        }
        let items = self.places(part, axis, place)?.into_iter();
        let items = items.map(|(place, item)| self.nest(&item, axis + 1, place, made));
        items.collect::<Result<_>>().map(Cell::List)
    }

    /// The shapes of so many `rows` as a whole.
    pub fn padding(&self, rows: usize) -> Result<Padding> {
        Padding::new(self.options, rows, self.shapes.clone(), self.extents.clone())
    }

    /// The options that truncate and convert the slots' items, and those as rows.
    pub fn take_items(&mut self, rows: &MadeRows) -> (Collate, BatchRows<'static>) {
        let per_row = self.extents[..self.depth].iter().product();
        let numbers = rows.numbers.iter().flat_map(|&number| std::iter::repeat_n(number, per_row));
        let items = MadeRows {
            values: std::mem::take(&mut self.items),
            numbers: numbers.collect(),
            outline: Outline::unmeasurable(rows.outline.dtype, Some(self.extents.len())),
        };
        let limit = |(axis, &limit): (usize, &usize)| {
            Some(limit).filter(|&limit| axis >= self.depth && limit < usize::MAX)
        };
        let options = Collate {
            truncate_to: Some(Extents::PerAxis(
                self.limits.iter().enumerate().map(limit).collect(),
            )),
            pad_to: None,
            multiple_of: None,
            shape: None,
            nulls: Nulls::Pad,
            ..self.options.clone()
        };
        (options, BatchRows::Made(Box::new(items)))
    }

    /// The batch, and the padding of the batch of all its slots.
    pub fn pad(&mut self, rows: &MadeRows) -> Result<(Tensor, Padding)> {
        let rank = self.extents.len();
        let (options, items) = self.take_items(rows);
        let extent = |axis: usize| Some(if axis < self.depth { 1 } else { self.extents[axis] });
        let options = options.pad_to((0..rank).map(extent).collect::<Vec<_>>());
        let padded = options.pad_rows(items)?;

        // Each of the lists' axes takes the place that the permutation gave its extent of 1.
        let axes = options.convert.axes(rank)?;
        let of_item = axes.iter().filter(|&&axis| axis >= self.depth);
        let apart: Dims = (0..self.depth).chain(of_item.copied()).collect();
        let extents = apart.iter().map(|&axis| self.extents[axis]);
        let shape: Dims<isize> =
            [rows.values.len()].into_iter().chain(extents).map(|n| n as isize).collect();
        let values = padded.values.reshape(&shape)?;
        if apart == axes {
            return Ok((values, padded.padding));
        }
        let place = |axis| apart.iter().position(|own| own == axis).map_or(0, |at| at as isize + 1);
        let order: Dims<isize> = [0].into_iter().chain(axes.iter().map(place)).collect();
        let convert = Convert::new().with_allocator(options.convert.batch_allocator());
        Ok((convert.permute(&order).run(&values)?, padded.padding))
    }

    /// Whether the lists and their items reach each place on the listed `axes` of so many `rows`.
    pub fn mask(&self, rows: usize, padding: &Padding, axes: &[usize]) -> Result<Tensor> {
        let rank = self.extents.len();
        let inner: Vec<_> = (self.depth..rank).filter(|axis| axes.contains(axis)).collect();
        let extent = |axis| if inner.contains(&axis) { self.extents[axis] } else { 1 };
        let shape: Dims =
            self.shape(rows).into_iter().chain((self.depth..rank).map(extent)).collect();
        if shape.contains(&0) {
            let extents = axes.iter().map(|&axis| self.extents[axis]);
            return Tensor::zeros(
                &[rows].into_iter().chain(extents).collect::<Dims>(),
                DType::Bool,
            );
        }
        let mut depths = self.real_depths.clone();
        if !inner.is_empty() {
            let inner: Vec<_> = inner.iter().map(|&axis| axis as isize).collect();
            let is_real = padding.mask(&inner, DType::UInt8)?;
            let is_real = is_real.as_slice::<u8>()?;
            depths = try_collect(is_real.iter().map(|is_real| is_real * rank as u8))?;
            let slots = depths.chunks_mut(is_real.len() / self.real_depths.len());
            for (slot, &real) in slots.zip(&self.real_depths) {
                slot.iter_mut().for_each(|depth| *depth = real.max(*depth));
            }
        }
        mask_over(&Tensor::from_vec(depths, &shape)?, axes)
    }
}
