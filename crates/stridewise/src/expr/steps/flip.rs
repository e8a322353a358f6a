//! `random_flip`, and how it and the crops find their axes in clips and in lists.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::wrap_axis;

#[cfg(feature = "image")]
use crate::expr::image::Reading;
use crate::expr::{Call, Context, Draws, Expr, Move, Outline, Properties, Step, Value};

impl Expr {
    /// The row reversed on `axis`, with probability `p`. Another `key` gives other draws.
    ///
    /// Without an axis it is the width of an image or of a clip's frames, and otherwise axis 1.
    /// Rows that look like a clip or have their channels first need an axis, unless an image step
    /// has made them.
    pub fn random_flip(&self, axis: impl Into<Option<isize>>, p: f64, key: u64) -> Self {
        let of_pictures = self.makes_pictures();
        let axis = axis.into();
        let call = Call::new("random_flip").keyword("axis", axis, None).keyword("p", p, 0.5);
        self.then(call.keyword("key", key, 0), Flip { axis, p, key, of_pictures })
    }

    /// Whether the rows are pictures or clips that an image step made, and no function has changed.
    pub(crate) fn makes_pictures(&self) -> bool {
        let chain = std::iter::successors(Some(self), |expr| expr.call().receiver.as_ref());
        let mut steps = chain.filter_map(|expr| Some(expr.step()?.properties()));
        steps.find(|step| step.is_image || step.calls_back).is_some_and(|step| step.is_image)
    }
}

/// The number of axes before the height, in pictures or clips of this rank.
pub(in crate::expr) fn leading_axes(rank: usize) -> usize {
    rank.saturating_sub(3)
}

/// Whether `shape` ends in `[channel, height, width]`, as far as extents can tell. An image of many
/// bands must pass, so it takes a few planes that are large or square, or up to 16 that are both.
pub(in crate::expr) fn has_channels_first(shape: &[usize]) -> bool {
    match *shape {
        [.., 1..=4, height, width] => height.min(width) >= 16 || (height == width && width > 4),
        [.., 5..=16, height, width] => height == width && width > 16,
        _ => false,
    }
}

/// Whether an array of `shape`, within so many `lists`, looks like the frames of a clip, with their
/// channels first or last.
pub(super) fn looks_like_clip(lists: usize, shape: &[usize]) -> bool {
    lists + shape.len() > 3 && (matches!(shape, [.., (5..), (5..), _]) || has_channels_first(shape))
}

/// An array's own number for an `axis` of its row. The `lists` around it count as the row's first axes.
pub(super) fn axis_within(lists: usize, axis: usize) -> Result<usize> {
    let Some(own) = axis.checked_sub(lists) else {
        bail!(
            Value,
            "axis {axis} is a list of items that differ in shape: resize or pad them first"
        );
    };
    Ok(own)
}

/// What `work` makes of `row`, or of each array in it if it is a list of arrays that differ. It is
/// also told the number of lists around the array.
pub(super) fn on_arrays(
    row: &Value,
    lists: usize,
    work: &dyn Fn(&Value, usize) -> Result<Value>,
) -> Result<Value> {
    match row {
        Value::Null => Ok(Value::Null),
        Value::List(items) => {
            let made = items.iter().map(|item| on_arrays(item, lists + 1, work));
            Value::list(made.collect::<Result<_>>()?)
        }
        array => work(array, lists),
    }
}

struct Flip {
    axis: Option<isize>,
    p: f64,
    key: u64,
    of_pictures: bool,
}

impl Flip {
    fn axis(&self, rank: usize) -> Result<usize> {
        let width = 1 + if self.of_pictures { leading_axes(rank) } else { 0 };
        wrap_axis(self.axis.unwrap_or(width as isize), rank)
    }

    fn applies(&self, draws: Draws) -> bool {
        draws.uniform(0) < self.p
    }
}

/// Refuses a `p` that is no probability.
pub(in crate::expr) fn check_probability(p: f64) -> Result<()> {
    if !(0.0..=1.0).contains(&p) {
        bail!(Value, "p is a probability, from 0 to 1, not {p}");
    }
    Ok(())
}

impl Step for Flip {
    fn check(&self, _: &[Expr]) -> Result<()> {
        check_probability(self.p)
    }

    fn properties(&self) -> Properties {
        Properties::picking(Some(self.key))
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].rank.map(|rank| self.axis(rank)).transpose()?;
        inputs[0].tensors()
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        on_arrays(row.input(0), 0, &|array, lists| {
            let (_, shape) = array.form()?;
            let is_ambiguous = || looks_like_clip(lists, shape) || has_channels_first(shape);
            if self.axis.is_none() && !self.of_pictures && is_ambiguous() {
                bail!(
                    Value,
                    "the default is axis 1, which in shape {shape:?} does not look like the width: \
                     give axis=-2 if the channels come last, axis=-1 if the width does, or axis=1"
                );
            }
            let axis = axis_within(lists, self.axis(lists + shape.len())?)?;
            if self.applies(row.draws()) { array.reversed(axis) } else { Ok(array.clone()) }
        })
    }

    #[cfg(feature = "image")]
    fn part_read(&self, row: &Context<'_>, shape: &[usize]) -> Option<Reading> {
        let mut reading = row.reading(shape)?;
        let axis = self.axis(shape.len()).ok()?;
        let in_frame = axis.checked_sub(leading_axes(shape.len()));
        if let Some(range) = in_frame.and_then(|axis| reading.part.get_mut(axis))
            && self.applies(row.draws())
        {
            *range = shape[axis] - range.end..shape[axis] - range.start;
        }
        Some(reading)
    }

    fn moves(&self, before: &[usize], _: &[usize], draws: Draws) -> Result<Vec<Move>> {
        let axis = self.axis(before.len())?;
        Ok(Vec::from_iter(self.applies(draws).then_some(Move::Flip { axis })))
    }
}
