//! `pad`.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::Scalar;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_media::image::{index_of, scratch};

use super::Fill;
use super::chain::channels_in;
use super::frames::{
    check_pictures, costly_image_step, each_frame, leading_axes, size_in, with_size,
};
use crate::expr::{Argument, Call, Context, Draws, Expr, Move, Outline, Properties, Step, Value};

impl Expr {
    /// The image within a border of `value`. As in torchvision, `padding` is one width for all four
    /// sides, or two for the left and right and for the top and bottom, or four for the left, the top,
    /// the right and the bottom.
    pub fn pad(&self, padding: &[usize], value: impl Into<Fill>) -> Self {
        let value = value.into();
        let widths = match padding {
            &[all] => all.into(),
            _ => Argument::Tuple(padding.iter().map(|&width| width.into()).collect()),
        };
        let call =
            Call::new("pad").argument(widths).keyword("value", value.clone(), Fill::default());
        self.then(call, Pad { padding: padding.into(), value })
    }
}

struct Pad {
    padding: Vec<usize>,
    value: Fill,
}

impl Pad {
    /// The widths before and after the rows, and those before and after the columns.
    fn margins(&self) -> Result<[[usize; 2]; 2]> {
        Ok(match self.padding[..] {
            [all] => [[all; 2]; 2],
            [across, down] => [[down; 2], [across; 2]],
            [left, top, right, bottom] => [[top, bottom], [left, right]],
            _ => bail!(
                Value,
                "padding is a number, (left and right, top and bottom), or (left, top, right, bottom)"
            ),
        })
    }
}

impl Step for Pad {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.value == Fill::Random {
            bail!(Value, "value is a number, or one for each channel");
        }
        self.margins().and_then(|_| self.value.check(None, None))
    }

    fn properties(&self) -> Properties {
        costly_image_step()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let outline = inputs[0].tensors()?;
        check_pictures(&outline)?;
        self.value.check(outline.dtype, outline.shape.as_deref().map(channels_in))?;
        Ok(outline)
    }

    fn inserted(&self) -> &[Scalar] {
        match &self.value {
            Fill::Levels(levels) => levels,
            Fill::Random => &[],
        }
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let mut size = size_in(inputs[0])?;
        for (extent, [before, after]) in size.iter_mut().zip(self.margins()?) {
            let padded = extent.checked_add(before).and_then(|extent| extent.checked_add(after));
            *extent = padded.ok_or_else(|| error!(Overflow, "the padding is too wide"))?;
        }
        Ok(with_size(inputs[0], size))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let margins = self.margins()?;
        each_frame(row.input(0), &|frame, _| {
            let dtype = frame.dtype();
            self.value.check(Some(dtype), Some(channels_in(frame.shape())))?;
            let shape = self.shape(&[frame.shape()])?;
            let border = self.value.pixels([0; 3], dtype, row.draws(), 0)?.broadcast_to(&shape)?;
            let inside = [0, 1].map(|axis| margins[axis][0]..shape[axis] - margins[axis][1]);

            let mut padded = scratch(&shape, dtype)?;
            let mut out = padded.to_mut()?;
            Convert::new().run_into(&border, &mut out)?;
            Convert::new().run_into(frame, &mut out.index(&index_of(&inside))?)?;
            Ok(padded)
        })
    }

    fn moves(&self, _: &[usize], after: &[usize], _: Draws) -> Result<Vec<Move>> {
        let axes = (leading_axes(after.len())..).zip(self.margins()?);
        Ok(axes
            .map(|(axis, [before, _])| Move::Pad { axis, before, extent: after[axis] })
            .collect())
    }
}
