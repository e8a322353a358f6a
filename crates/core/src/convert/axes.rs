//! The loops of a copy, in their simplest form.

use std::ops::{Add, AddAssign, Mul};

use smallvec::SmallVec;

/// A distance in each operand: bytes in the source and the destination, entries in the tables of
/// per-channel constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Offset {
    pub src: isize,
    pub dst: isize,
    pub channel: isize,
}

// Wrapping, since the step past an axis's end is computed but never used.
impl Add for Offset {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            src: self.src.wrapping_add(other.src),
            dst: self.dst.wrapping_add(other.dst),
            channel: self.channel.wrapping_add(other.channel),
        }
    }
}

impl AddAssign for Offset {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<isize> for Offset {
    type Output = Self;

    #[inline(always)]
    fn mul(self, times: isize) -> Self {
        Self {
            src: self.src.wrapping_mul(times),
            dst: self.dst.wrapping_mul(times),
            channel: self.channel.wrapping_mul(times),
        }
    }
}

/// One loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub extent: usize,
    pub step: Offset,
}

pub(super) type Axes = SmallVec<[Axis; 6]>;

impl Axis {
    /// Runs the axis backwards, and gives the offset at which it now starts.
    pub fn flip(&mut self) -> Offset {
        let last = self.step * (self.extent as isize - 1);
        self.step = self.step * -1;
        last
    }

    /// The step that an axis must have to carry on where this one ends.
    pub fn end(&self) -> Offset {
        self.step * self.extent as isize
    }
}

/// Whether two channel offsets find the same constants in tables of this `period`.
pub(super) fn same_channel(a: isize, b: isize, period: usize) -> bool {
    a == b || (a - b) % period as isize == 0
}

/// Puts the destination's finest axis first and makes its steps positive, so that writes go
/// forward. Gives the offset at which the axes now start.
pub(super) fn order(axes: &mut Axes) -> Offset {
    axes.sort_unstable_by_key(|axis| axis.step.dst.unsigned_abs());
    // The tables can only be read forwards, so the channel axis keeps its direction.
    let backwards = axes.iter_mut().filter(|axis| axis.step.dst < 0 && axis.step.channel == 0);
    backwards.fold(Offset::default(), |origin, axis| origin + axis.flip())
}

/// Merges neighbouring axes that step through memory as one, so that kernels get the longest runs.
pub(super) fn coalesce(axes: &mut Axes, period: usize) {
    axes.dedup_by(|outer, inner| {
        let (end, next) = (inner.end(), outer.step);
        let merges = end.src == next.src
            && end.dst == next.dst
            && same_channel(end.channel, next.channel, period);
        if merges {
            inner.extent *= outer.extent;
        }
        merges
    });
}

/// Counts through the positions of `axes`, the first of them fastest.
pub(super) struct Odometer<'a> {
    axes: &'a [Axis],
    pub position: SmallVec<[usize; 8]>,
    pub offset: Offset,
}

impl<'a> Odometer<'a> {
    /// Starts at the `index`th position.
    #[inline]
    pub fn new(axes: &'a [Axis], mut index: usize) -> Self {
        let mut position = SmallVec::from_elem(0, axes.len());
        let mut offset = Offset::default();
        for (at, axis) in position.iter_mut().zip(axes) {
            if index > 0 {
                (*at, index) = (index % axis.extent, index / axis.extent);
                offset += axis.step * *at as isize;
            }
        }
        Self { axes, position, offset }
    }

    /// Moves on, and after the last position back to the first.
    #[inline]
    pub fn advance(&mut self) {
        for (at, axis) in self.position.iter_mut().zip(self.axes) {
            if *at + 1 < axis.extent {
                *at += 1;
                self.offset += axis.step;
                return;
            }
            self.offset += axis.step * -(*at as isize);
            *at = 0;
        }
    }
}

/// The number of positions of `axes`.
#[inline]
pub(super) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
