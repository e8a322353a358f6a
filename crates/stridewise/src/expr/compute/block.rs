//! Many rows at once: each step runs over all of them before the next begins.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::layout::Index;
use stridewise_core::memory::try_collect;
use stridewise_core::tensor::Tensor;
use stridewise_table::column::{Column, Rows, as_run};
use stridewise_table::table::Cells;

use super::Slabs;
use super::function::dense;
use crate::expr::steps::FillNullWith;
use crate::expr::{Evaluator, Outline, Stack};

/// The rows that are made together. The values of a few dozen columns fit the second cache.
pub(super) const BLOCK_ROWS: usize = 4096;

/// The code of a null string. No step gives it to any other.
const NULL: i64 = i64::MIN;

/// Some rows of an evaluator's table.
struct Block<'a> {
    evaluator: &'a Evaluator,
    rows: &'a [usize],
    /// Whether each follows the one before.
    is_run: bool,
    /// The values of the nodes that several steps read. The others' memory is used again at once.
    shared: RefCell<HashMap<usize, Stack>>,
}

impl Evaluator {
    /// The value of `node` in all of `rows`, if the rows are small and every step can make them at
    /// once. After a failure too it gives nothing, since going row by row names the row.
    pub(crate) fn run_stacked(&self, node: usize, rows: &[usize]) -> Option<Column> {
        if self.ahead.has(node) {
            return self.ahead.rows(node, rows);
        }
        self.window_views(node, rows).or_else(|| self.run_block(node, rows)?.into_column().ok())
    }

    /// [`Evaluator::run_stacked`] for any number of neighbouring rows, a block at a time.
    pub(in crate::expr) fn run_blocks(
        &self,
        node: usize,
        rows: Range<usize>,
        memory: &Slabs,
    ) -> Result<Option<Column>> {
        let mut whole: Option<Tensor> = None;
        let mut nulls = Vec::new();
        for start in (0..rows.len()).step_by(BLOCK_ROWS) {
            checkpoint()?;
            let own: Vec<_> = (rows.start + start..rows.end).take(BLOCK_ROWS).collect();
            let Some(block) = self.run_block(node, &own) else { return Ok(None) };
            let shape = [&[rows.len()], &block.values.shape()[1..]].concat();
            let whole = match &mut whole {
                Some(whole) => whole,
                None => {
                    // SAFETY: the blocks cover the tensor, which is dropped unread if one is missing.
                    whole.insert(unsafe { Tensor::uninit(&shape, block.values.dtype(), memory)? })
                }
            };
            let place = Index::from(start as isize..(start + own.len()) as isize);
            Convert::new().run_into(&block.values, &mut whole.to_mut()?.index(&[place])?)?;
            nulls.extend(block.nulls.iter().map(|row| start + row));
        }
        whole.map(|values| Stack { values, nulls }.into_column()).transpose()
    }

    pub(in crate::expr) fn run_block(&self, node: usize, rows: &[usize]) -> Option<Stack> {
        if rows.is_empty() || !self.program.nodes[node].can_stack {
            return None;
        }
        Block { evaluator: self, rows, is_run: as_run(rows).is_some(), shared: RefCell::default() }
            .stack(node)
            .ok()?
    }
}

impl Block<'_> {
    fn stack(&self, node: usize) -> Result<Option<Stack>> {
        if let Some(known) = self.shared.borrow().get(&node) {
            return Ok(Some(known.clone()));
        }
        let own = &self.evaluator.program.nodes[node];
        let stack = match (own.expr.step(), self.evaluator.stored_tensors(node)) {
            (Some(step), _) => step.run_on_columns(&Inputs { block: self, node })?,
            (None, Some(column)) => Stack::gather(column, self.rows)?,
            (None, None) => None,
        };
        if let Some(stack) = stack.as_ref().filter(|_| own.readers.len() > 1) {
            self.shared.borrow_mut().insert(node, stack.clone());
        }
        Ok(stack)
    }
}

/// What a step sees while it makes a block of rows.
pub(crate) struct Inputs<'a> {
    block: &'a Block<'a>,
    node: usize,
}

impl<'a> Inputs<'a> {
    fn nodes(&self) -> &'a [usize] {
        &self.block.evaluator.program.nodes[self.node].inputs
    }

    /// The evaluator, and the step's number in its program.
    pub fn node(&self) -> (&'a Evaluator, usize) {
        (self.block.evaluator, self.node)
    }

    /// The rows' numbers in the table.
    pub fn rows(&self) -> &'a [usize] {
        self.block.rows
    }

    pub fn outline(&self, index: usize) -> &'a Outline {
        self.block.evaluator.outline(self.nodes()[index])
    }

    /// The dtype of the step's own rows, if it is known.
    pub fn dtype(&self) -> Option<DType> {
        self.block.evaluator.outline(self.node).dtype
    }

    /// Makes an input, if it is small rows of one shape.
    pub fn stack(&self, index: usize) -> Result<Option<Stack>> {
        self.block.stack(self.nodes()[index])
    }

    /// Makes every input, if all are small rows of one shape.
    pub fn stacks(&self) -> Result<Option<Vec<Stack>>> {
        (0..self.nodes().len())
            .map(|index| self.stack(index).transpose())
            .collect::<Option<Result<_>>>()
            .transpose()
    }

    /// The rows of an input, if it is a stored column of tensors.
    pub(super) fn stored_rows(&self, index: usize) -> Option<Rows<'a>> {
        Some(Rows::picked(self.block.evaluator.stored_tensors(self.nodes()[index])?, self.rows()))
    }

    /// An input that is a stored column of text or bytes, perhaps with its nulls filled.
    pub(super) fn strings(&self, index: usize) -> Option<Strings<'_>> {
        let evaluator = self.block.evaluator;
        let mut input = *self.nodes().get(index)?;
        let mut fill = None;
        let made = &evaluator.program.nodes[input];
        if let Some(FillNullWith(value)) = made.expr.step_as() {
            fill = Some(value.as_string()?.1);
            input = made.inputs[0];
        }
        Some(Strings { inputs: self, cells: evaluator.stored_strings(input)?, fill })
    }
}

/// Rows of text or bytes, where they are stored.
pub(super) struct Strings<'a> {
    /// Those of the step that reads them.
    inputs: &'a Inputs<'a>,
    cells: &'a Cells,
    /// What stands for a null.
    fill: Option<&'a [u8]>,
}

impl<'a> Strings<'a> {
    /// The `code` of each row, as `dtype`. A step must give the same `code` each time. Nulls give 0.
    pub fn map(&self, dtype: DType, code: impl Fn(&[u8]) -> i64) -> Result<Stack> {
        let of_null = self.fill.map_or(NULL, &code);
        let Block { evaluator, rows, is_run, .. } = *self.inputs.block;
        let known = &evaluator.dictionary_codes[self.inputs.node];
        let mut codes = self.cells.codes(rows, is_run, known, of_null, &code)?;
        let mut nulls = Vec::new();
        if self.fill.is_none() && codes.contains(&NULL) {
            for (place, code) in codes.iter_mut().enumerate().filter(|(_, code)| **code == NULL) {
                nulls.push(place);
                *code = 0;
            }
        }
        Ok(Stack { values: dense(Tensor::from_vec(codes, &[rows.len()])?, dtype)?, nulls })
    }

    pub fn list(&self) -> Result<Vec<Option<&'a [u8]>>> {
        let mut strings = try_collect(self.inputs.rows().iter().map(|_| None))?;
        for (string, &row) in strings.iter_mut().zip(self.inputs.rows()) {
            *string = self.cells.stored_bytes(row)?.or(self.fill);
        }
        Ok(strings)
    }
}
