//! How much of a row is kept, and how far a batch is padded.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, wrap_axis};

use super::options::{Collate, Extents, Side};
use super::rows::BatchRows;

/// An axis of a row, as an option looks it up.
#[derive(Clone, Copy)]
enum Axis {
    Length,
    Other(usize),
}

impl Collate {
    /// The length axis of rows of `rank`. For scalars it is 0, which they lack.
    #[inline]
    pub(super) fn length_axis_in(&self, rank: usize) -> Result<usize> {
        match self.length_axis {
            0 => Ok(0),
            axis => wrap_axis(axis, rank).map_err(|error| error.within("length_axis")),
        }
    }

    /// The length of a row of `shape`, before truncation. A null row's is 0.
    #[inline]
    pub(super) fn length_of(&self, shape: Option<&[usize]>) -> Result<usize> {
        match shape {
            None | Some([0]) => Ok(0),
            Some([]) => bail!(Value, "the rows are scalars, which have no length"),
            Some(shape) => Ok(shape[self.length_axis_in(shape.len())?]),
        }
    }

    /// What truncation keeps of a row of `length`.
    #[inline]
    pub(super) fn kept_range(&self, length: usize) -> Range<usize> {
        let kept = length.min(self.limit(Axis::Length));
        match self.truncate_side {
            Side::Left => length - kept..length,
            Side::Right => 0..kept,
        }
    }

    /// What truncation keeps of each row's length.
    pub(super) fn kept_lengths(&self, rows: &BatchRows<'_>) -> Result<Vec<usize>> {
        rows.map_shapes(|shape| Ok(self.kept_range(self.length_of(shape)?).len()))
    }

    /// The most that is kept of each axis.
    pub(super) fn limits(&self, rank: usize, length_axis: usize) -> Dims {
        (0..rank).map(|axis| self.limit(Axis::new(axis, length_axis))).collect()
    }

    /// The length of a batch whose longest row keeps `longest`.
    pub(crate) fn padded_length(&self, longest: usize) -> Result<usize> {
        self.padded_extent(Axis::Length, longest)
    }

    /// What `multiple_of` says of the length axis.
    pub(super) fn multiple(&self) -> usize {
        self.entry(&self.multiple_of, Axis::Length).unwrap_or(1)
    }

    /// Refuses padding that joined rows cannot have: any but that of each sequence to a multiple.
    pub(super) fn check_joinable(&self) -> Result<()> {
        if self.pad_to.is_some() {
            bail!(
                Value,
                "pad_to does not apply to a packed batch, which is not padded to a length"
            );
        }
        let Some(multiples) = &self.multiple_of else { return Ok(()) };
        if let Extents::PerAxis(multiples) = multiples
            && let axis = self.length_axis_in(multiples.len())?
            && multiples.iter().enumerate().any(|(at, multiple)| at != axis && multiple.is_some())
        {
            bail!(
                Value,
                "multiple_of pads a packed batch only on its length axis: give one number"
            );
        }
        if self.pad_side == Side::Left {
            bail!(
                Value,
                "pad_side does not apply to a packed batch, which pads sequences at their end"
            );
        }
        self.padded_length(0).map(drop)
    }

    /// The extents of a batch whose rows keep at most `longest`.
    pub(super) fn padded_extents(&self, longest: &[usize], length_axis: usize) -> Result<Dims> {
        let padded = |(axis, &extent)| self.padded_extent(Axis::new(axis, length_axis), extent);
        longest.iter().enumerate().map(padded).collect()
    }

    fn padded_extent(&self, axis: Axis, longest: usize) -> Result<usize> {
        let extent = longest.max(self.entry(&self.pad_to, axis).unwrap_or(0));
        let multiple = self.entry(&self.multiple_of, axis).unwrap_or(1);
        let limit = self.limit(axis);
        match extent.checked_next_multiple_of(multiple) {
            None if multiple == 0 => bail!(Value, "multiple_of must be 1 or more, not 0"),
            None => bail!(Overflow, "multiple_of={multiple} overflows extent {extent}"),
            Some(rounded) if rounded > extent.max(limit) => {
                let axis =
                    if let Axis::Other(axis) = axis { axis as isize } else { self.length_axis };
                bail!(
                    Value,
                    "multiple_of={multiple} rounds axis {axis} from {extent} to {rounded}, past \
                     truncate_to={limit}"
                )
            }
            Some(rounded) => Ok(rounded),
        }
    }

    #[inline]
    fn limit(&self, axis: Axis) -> usize {
        self.entry(&self.truncate_to, axis).unwrap_or(usize::MAX)
    }

    /// What an option says of one axis.
    #[inline]
    fn entry(&self, option: &Option<Extents>, axis: Axis) -> Option<usize> {
        match (option.as_ref()?, axis) {
            (Extents::First(extent), Axis::Length) => Some(*extent),
            (Extents::First(_), Axis::Other(_)) => None,
            (Extents::PerAxis(extents), Axis::Length) => {
                *extents.get(self.length_axis_in(extents.len()).ok()?)?
            }
            (Extents::PerAxis(extents), Axis::Other(axis)) => *extents.get(axis)?,
        }
    }
}

impl Axis {
    fn new(axis: usize, length_axis: usize) -> Self {
        if axis == length_axis { Self::Length } else { Self::Other(axis) }
    }
}
