//! The axes that make up one side of a tile.

use smallvec::SmallVec;

use super::axes::{self, Axes, Axis, Offset};

pub(super) type Table<T> = SmallVec<[T; 8]>;

/// The axes of one side of a tile, finest first, and how many indices of the last it takes.
#[derive(Clone, Default)]
pub(super) struct Group {
    pub axes: SmallVec<[Axis; 4]>,
    pub block: usize,
}

impl Group {
    pub fn count(&self) -> usize {
        axes::count(&self.axes)
    }

    pub fn inner(&self) -> usize {
        self.axes.split_last().map_or(1, |(_, whole)| axes::count(whole))
    }

    pub fn len(&self) -> usize {
        self.inner() * self.block
    }

    /// The source bytes from the first position to the last, within `steps` indices of the last axis.
    /// No axis may run backwards.
    pub fn span(&self, steps: usize) -> usize {
        let Some((last, whole)) = self.axes.split_last() else { return 0 };
        let inner: usize =
            whole.iter().map(|axis| (axis.extent - 1) * axis.step.src as usize).sum();
        inner + (steps - 1) * last.step.src as usize
    }

    /// How many of the first axes make one dense run of the source, in units of `unit` bytes.
    pub fn dense_axes(&self, unit: usize) -> usize {
        let mut end = unit as isize;
        for (taken, axis) in self.axes.iter().enumerate() {
            if axis.step.src != end {
                return taken;
            }
            end = axis.end().src;
        }
        self.axes.len()
    }

    /// Cuts the last axis into even blocks of about `wanted` positions, in multiples of `grain`
    /// indices. An axis that is only a little longer stays whole.
    pub fn cut(&mut self, wanted: usize, grain: usize) {
        let extent = self.axes.last().map_or(1, |axis| axis.extent);
        if self.count() <= wanted + wanted / 2 {
            self.block = extent;
            return;
        }
        let block = extent.div_ceil(extent.div_ceil((wanted / self.inner()).max(1)));
        self.block = if block >= grain { block.next_multiple_of(grain).min(extent) } else { block };
    }

    /// One entry for each position in the first `steps` indices of the last axis.
    pub fn table<T: Copy>(&self, steps: usize, zero: T, add: impl Fn(T, Offset) -> T) -> Table<T> {
        let mut table = Table::from_elem(zero, self.inner() * steps);
        let (entries, mut filled) = (table.as_mut_slice(), 1);
        for axis in &self.axes {
            let end = (filled * axis.extent).min(entries.len());
            if filled == 1 {
                (0..end).for_each(|i| entries[i] = add(zero, axis.step * i as isize));
            } else {
                (filled..end).for_each(|i| entries[i] = add(entries[i - filled], axis.step));
            }
            filled = end;
        }
        table
    }

    /// Adds the loop over the blocks, if there are several.
    pub fn side(&self, loops: &mut Axes) -> Side {
        let (extent, block) = (self.axes.last().map_or(1, |axis| axis.extent), self.block);
        let counter = self.axes.last().filter(|_| extent > block).map(|axis| {
            let blocks = Axis { extent: extent.div_ceil(block), step: axis.step * block as isize };
            let at = loops.iter().take_while(|other| reach(other) < reach(&blocks)).count();
            loops.insert(at, blocks);
            at
        });
        Side { inner: self.inner(), block, extent, counter }
    }
}

/// Loops that move less in the source go further in, so that reads form long streams. Writes
/// need that less, since nothing waits for them.
pub(super) fn reach(axis: &Axis) -> usize {
    match axis.step {
        Offset { src: 0, dst, .. } => dst.unsigned_abs(),
        Offset { src, dst, .. } => (src.unsigned_abs() / 16).min(dst.unsigned_abs()),
    }
}

/// One side of a tile: some whole axes, and a block of one more.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// The positions of the whole axes.
    pub inner: usize,
    pub block: usize,
    pub extent: usize,
    /// Which loop counts the blocks, if there are several.
    pub counter: Option<usize>,
}

impl Side {
    /// The indices of the blocked axis in the tile at `position` of the loops, and in that tile
    /// and all that follow it.
    #[inline]
    pub fn steps(&self, position: &[usize]) -> (usize, usize) {
        let left = self.extent - self.counter.map_or(0, |i| position[i] * self.block);
        (self.block.min(left), left)
    }

    #[inline]
    pub fn is_first(&self, position: &[usize]) -> bool {
        self.counter.is_none_or(|i| position[i] == 0)
    }
}
