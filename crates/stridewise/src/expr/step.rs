//! What every step of an expression tells and does.

use std::any::Any;
use std::ops::Range;

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::compute::Inputs;
use super::{Context, Draws, Expr, Outline, Stack, Value};

/// One operation on a row. Its inputs are the expression that it is called on, and then the
/// expressions among its arguments.
pub(crate) trait Step: Any + Send + Sync {
    /// Refuses arguments that are wrong whatever the table.
    fn check(&self, _inputs: &[Expr]) -> Result<()> {
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties::default()
    }

    /// What all of its rows have in common. It refuses inputs that no row could suit.
    fn outline(&self, inputs: &[&Outline]) -> Result<Outline>;

    /// The numbers among its arguments that it may put into a row.
    fn inserted(&self) -> &[Scalar] {
        &[]
    }

    /// Where each input of these shapes begins on the first axis, if a row is its inputs end to end.
    fn input_starts(&self, _inputs: &[&[usize]]) -> Option<Vec<usize>> {
        None
    }

    /// A row's shape, from the header of the one file that is its first input. It is asked only if its
    /// properties say `has_header`.
    fn shape_in_header(&self, _row: &Context<'_>) -> Result<Dims> {
        unreachable!("the step reads no header")
    }

    /// A row's shape, if the outline is measurable. An input that is not has an empty shape here.
    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok(inputs[0].into())
    }

    /// Makes one row.
    fn run(&self, row: &Context<'_>) -> Result<Value>;

    /// Makes many small rows at once, if it can, exactly as [`Step::run`] would make each. It is
    /// asked only if its properties say `stacks`. After an error the rows are made one by one.
    fn run_on_columns(&self, inputs: &Inputs<'_>) -> Result<Option<Stack>> {
        let Some(dtype) = inputs.dtype() else { return Ok(None) };
        let Some(stacks) = inputs.stacks()? else { return Ok(None) };
        self.run_stacked(&stacks.iter().collect::<Vec<_>>(), dtype)
    }

    /// [`Step::run_on_columns`], for a step whose inputs are all small rows of numbers.
    fn run_stacked(&self, _inputs: &[&Stack], _dtype: DType) -> Result<Option<Stack>> {
        Ok(None)
    }

    /// What it reads of each frame of its first input, which has `shape`, unless that is all. A
    /// decoder may leave the rest unwritten. The row's inputs are not made yet.
    #[cfg(feature = "image")]
    fn part_read(&self, _row: &Context<'_>, _shape: &[usize]) -> Option<super::image::Reading> {
        None
    }

    /// How it moved the pixels of a row of shape `before`, which became one of shape `after`.
    fn moves(&self, before: &[usize], after: &[usize], _draws: Draws) -> Result<Vec<Move>> {
        if before.get(..2) != after.get(..2) {
            bail!(Value, "it turned shape {before:?} into {after:?}, which boxes cannot follow");
        }
        Ok(Vec::new())
    }
}

/// How the places of a row's elements follow from those of the step's first input.
#[derive(Clone, Copy, Default)]
pub(crate) enum Placement {
    /// Each stays where it is.
    Same,
    /// Some are picked, by their places alone. The step has no other input.
    Picked,
    #[default]
    Other,
}

/// What those who run a step must know of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Properties {
    /// A row takes long enough to be a thread's task.
    pub is_costly: bool,
    pub is_random: bool,
    /// What sets a random step's draws apart from those of others like it.
    pub key: u64,
    pub placement: Placement,
    /// It decodes a file, and has a [`Step::shape_in_header`].
    pub has_header: bool,
    /// Its rows are pictures.
    pub is_image: bool,
    /// It runs the user's code, which must stay off the thread pool.
    pub calls_back: bool,
    /// It reads other rows of the table than the one that it makes.
    pub reads_neighbours: bool,
    /// It makes tensors of rows that have null elements or jagged lists.
    pub mends: bool,
    /// It runs even if its first input is null. Other steps then give a null row.
    pub takes_null: bool,
    /// It has a [`Step::run_on_columns`] or a [`Step::run_stacked`].
    pub stacks: bool,
    /// It broadcasts its inputs against each other, and keeps the null elements of any.
    pub broadcasts: bool,
    /// It broadcasts an array of its own against the row, so it cannot be given a part of that.
    pub has_constant_axes: bool,
}

impl Properties {
    /// Those of a step that draws under `key`, if it has one, to pick some of its input's elements.
    pub fn picking(key: Option<u64>) -> Self {
        let placement = Placement::Picked;
        Self { is_random: key.is_some(), key: key.unwrap_or(0), placement, ..Self::default() }
    }
}

/// One change to where a row's elements lie.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "image"), allow(dead_code))]
pub(crate) enum Move {
    Crop { axis: usize, kept: Range<usize> },
    Flip { axis: usize },
    Resize { axis: usize, extent: usize },
    Pad { axis: usize, before: usize, extent: usize },
}
