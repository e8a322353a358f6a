//! Axes cut into boxes that hold consecutive positions.

use crate::layout::Dims;

/// An axis of the input. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub extent: usize,
    pub stride: isize,
    /// The stride in the output; 0 for a reduced axis.
    pub out_stride: isize,
}

impl Axis {
    pub fn is_kept(&self) -> bool {
        self.out_stride != 0
    }
}

/// Cuts axes, listed outermost first, into tiles of at most some number of positions. A tile has
/// the inner axes whole, a piece of the next, and one position of each of the others.
#[derive(Debug)]
pub(super) struct Tiling {
    /// The axes of which a tile has one position.
    outer: Dims<Axis>,
    /// The axis of which it has a piece.
    cut: Axis,
    /// The axes that it has whole.
    whole: Dims<Axis>,
    /// The positions of `whole`.
    inner_size: usize,
    /// The extent of each piece of `cut` but the last.
    step: usize,
    /// The number of pieces of `cut`.
    pieces: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    /// The elements from the first tile's start to this one's, in the input.
    pub offset: isize,
    /// The same in the output.
    pub out_offset: isize,
    /// The positions in all earlier tiles.
    pub start: usize,
    /// The positions in this one.
    pub size: usize,
    /// The extent of its piece of the cut axis.
    extent: usize,
}

impl Tiling {
    /// No axis may be empty. No axes are one position.
    pub fn new(axes: &[Axis], capacity: usize) -> Self {
        let unit = [Axis { extent: 1, stride: 0, out_stride: 0 }];
        let axes = if axes.is_empty() { &unit } else { axes };
        let (mut at, mut inner_size) = (axes.len() - 1, 1);
        // An axis stays whole if a tile can hold it at least twice.
        while at > 0 && inner_size * axes[at].extent <= capacity / 2 {
            inner_size *= axes[at].extent;
            at -= 1;
        }
        let cut = axes[at];
        let step = (capacity / inner_size).clamp(1, cut.extent);
        let (outer, whole) = (Dims::from_slice(&axes[..at]), Dims::from_slice(&axes[at + 1..]));
        Self { outer, cut, whole, inner_size, step, pieces: cut.extent.div_ceil(step) }
    }

    /// The number of tiles.
    pub fn len(&self) -> usize {
        self.outer.iter().map(|axis| axis.extent).product::<usize>() * self.pieces
    }

    /// The positions in the largest tile.
    pub fn tile_size(&self) -> usize {
        self.step * self.inner_size
    }

    #[inline]
    pub fn tile(&self, index: usize) -> Tile {
        let (outer_position, piece) = if self.outer.is_empty() {
            (0, index)
        } else {
            (index / self.pieces, index % self.pieces)
        };
        let (at, cut) = (piece * self.step, self.cut);
        let (offset, out_offset) = locate(&self.outer, outer_position);
        let extent = self.step.min(cut.extent - at);
        Tile {
            offset: offset + at as isize * cut.stride,
            out_offset: out_offset + at as isize * cut.out_stride,
            start: (outer_position * cut.extent + at) * self.inner_size,
            size: extent * self.inner_size,
            extent,
        }
    }

    /// The axes of a tile, outermost first.
    pub fn axes(&self, tile: &Tile) -> impl Iterator<Item = Axis> + '_ {
        std::iter::once(Axis { extent: tile.extent, ..self.cut }).chain(self.whole.iter().copied())
    }

    /// The offset of a tile's `position` from its first.
    #[inline]
    pub fn offset_within(&self, position: usize) -> isize {
        if self.whole.is_empty() {
            return position as isize * self.cut.stride;
        }
        let (within, _) = locate(&self.whole, position % self.inner_size);
        (position / self.inner_size) as isize * self.cut.stride + within
    }
}

/// The offsets in the input and the output of a row-major `position` of `axes`.
#[inline]
fn locate(axes: &[Axis], mut position: usize) -> (isize, isize) {
    let (mut offset, mut out_offset) = (0, 0);
    for axis in axes.iter().rev() {
        let at = (position % axis.extent) as isize;
        offset += at * axis.stride;
        out_offset += at * axis.out_stride;
        position /= axis.extent;
    }
    (offset, out_offset)
}
