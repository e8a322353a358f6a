//! The loops of every reduction: rows of values folded into a row of independent lanes.
//!
//! No lane reads another until [`Kernels::halve`], so the compiler vectorises across lanes without
//! reordering any arithmetic, and every instruction set gives the same bits.

#[cfg(target_arch = "x86_64")]
pub(crate) mod bytes;

use std::array;
use std::mem::MaybeUninit;

use super::{Isa, LINE, build_for, prefetch};

/// The most lanes that a fold keeps.
pub(crate) const LANES: usize = 2048;
/// The rows that a lane takes in between being loaded and stored.
const ROWS_PER_VISIT: usize = 4;
/// The outputs that [`Kernels::gather`] keeps in registers.
pub(crate) const GROUP: usize = 8;
/// How far ahead a stream of memory is asked for, in bytes.
const AHEAD: usize = 2048;

/// One kind of reduction, in two levels: a narrow [`Fold::Lane`] that vectorises and lasts for a
/// block of values, and a [`Fold::Total`] for any number of them.
pub(crate) trait Fold: Copy + Sync {
    /// A number type for which any bits are valid.
    type Input: Copy;
    type Lane: Lane;
    type Total: Copy + Send;
    type Output: Copy;

    /// The most values in a block. Lanes are wide enough for this many.
    const BLOCK: usize = 1 << 15;

    /// The lane for a block whose first value is `first`, which [`Fold::step`] will see again.
    fn start(self, first: Self::Input) -> Self::Lane;

    /// Takes in the value at `position` of the block. Positions ascend.
    fn step(self, lane: Self::Lane, value: Self::Input, position: u32) -> Self::Lane;

    /// Joins two lanes that started alike. The positions in `b` count from `distance`.
    fn combine(self, a: Self::Lane, b: Self::Lane, distance: u32) -> Self::Lane;

    /// The total of a block of `count` values that begins at position `start` of the reduction.
    fn total(self, lane: Self::Lane, start: usize, count: usize) -> Self::Total;

    /// Joins the totals of earlier and later values.
    fn merge(self, earlier: Self::Total, later: Self::Total) -> Self::Total;

    fn output(self, total: Self::Total) -> Self::Output;

    /// Whether no other value could change the output.
    fn is_settled(self, _total: Self::Total) -> bool {
        false
    }

    /// What does the work of [`Fold::step`] faster on `isa`, with the same result.
    fn shortcut(_isa: Isa) -> Option<Shortcut<Self>> {
        None
    }
}

/// Folds as many leading rows of a matrix as suit it, and gives their number.
pub(crate) type Shortcut<F> = unsafe fn(&mut Planes<F>, Matrix) -> usize;

/// A number or a tuple of them. [`LANES`] of it are stored as one plane for each number.
pub(crate) trait Lane: Copy {
    /// Valid when uninitialised.
    type Planes;

    /// # Safety
    ///
    /// Lane `at` must have been stored.
    unsafe fn load(planes: &Self::Planes, at: usize) -> Self;

    /// # Safety
    ///
    /// `at` must be below [`LANES`].
    unsafe fn store(self, planes: &mut Self::Planes, at: usize);
}

/// The gap keeps the same lane of several planes out of one cache set.
#[repr(C, align(64))]
pub(crate) struct Plane<T> {
    lanes: [MaybeUninit<T>; LANES],
    _gap: MaybeUninit<[u8; 3 * LINE]>,
}

macro_rules! number_lanes {
    ($($number:ty),*) => {$(
        impl Lane for $number {
            type Planes = Plane<Self>;

            #[inline(always)]
            unsafe fn load(plane: &Plane<Self>, at: usize) -> Self {
                // SAFETY: the caller has stored this lane.
                unsafe { plane.lanes.get_unchecked(at).assume_init() }
            }

            #[inline(always)]
            unsafe fn store(self, plane: &mut Plane<Self>, at: usize) {
                // SAFETY: the caller keeps `at` in range.
                unsafe { plane.lanes.get_unchecked_mut(at).write(self) };
            }
        }
    )*};
}

number_lanes!(u8, u16, u32, i8, i16, i32, i64, f32, f64);

impl<A: Lane, B: Lane> Lane for (A, B) {
    type Planes = (A::Planes, B::Planes);

    #[inline(always)]
    unsafe fn load(planes: &Self::Planes, at: usize) -> Self {
        // SAFETY: storing the pair stored both halves.
        unsafe { (A::load(&planes.0, at), B::load(&planes.1, at)) }
    }

    #[inline(always)]
    unsafe fn store(self, planes: &mut Self::Planes, at: usize) {
        // SAFETY: the caller keeps `at` in range.
        unsafe { (self.0.store(&mut planes.0, at), self.1.store(&mut planes.1, at)) };
    }
}

pub(crate) type Planes<F> = <<F as Fold>::Lane as Lane>::Planes;

/// Rows of `width` adjacent values, `stride` values apart.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub first: *const u8,
    pub rows: usize,
    pub width: usize,
    pub stride: isize,
}

/// Runs of `count` values, `stride` values apart, that begin `offsets` values from `first`.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a> {
    pub first: *const u8,
    pub offsets: &'a [isize],
    pub count: usize,
    pub stride: isize,
}

/// The loops of one fold. Each needs its lanes to be within [`LANES`], those that it reads to have
/// been started, and its pointers to be valid for what it reads and writes.
pub(crate) struct Kernels<F: Fold> {
    /// `(first, channels, copies)`: starts `copies` runs of `channels` lanes from one row.
    pub start: unsafe fn(F, &mut Planes<F>, *const u8, usize, usize),
    /// `(matrix, position, step)`: folds row `i`, at `position + i * step`, into the first lanes.
    pub accumulate: unsafe fn(F, &mut Planes<F>, Matrix, u32, u32),
    pub shortcut: Option<Shortcut<F>>,
    /// `(channels, copies)`: combines a power of two of copies into the first.
    pub halve: unsafe fn(F, &mut Planes<F>, usize, usize),
    /// `(channels, count, outputs)`: writes the outputs of a reduction that is one block.
    pub finish: unsafe fn(F, &mut Planes<F>, usize, usize, *mut F::Output),
    /// Writes the output of each run, which is one block, and fills up the last [`GROUP`].
    pub gather: unsafe fn(F, Runs<'_>, *mut F::Output),
}

impl<F: Fold> Kernels<F> {
    pub fn new(isa: Isa) -> Self {
        let start = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, first: *const u8, channels: usize, copies: usize
        ) {
            // SAFETY: the caller's, as `Kernels` states it.
            unsafe { start(fold, planes, first.cast(), channels, copies) }
        });
        let accumulate = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, matrix: Matrix, position: u32, step: u32
        ) {
            // SAFETY: as above.
            unsafe { accumulate(fold, planes, matrix, position, step) }
        });
        let halve = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, channels: usize, copies: usize
        ) {
            // SAFETY: as above.
            unsafe { halve(fold, planes, channels, copies) }
        });
        let finish = build_for!(isa, fn<F: Fold>(
            fold: F, planes: &mut Planes<F>, channels: usize, count: usize, outputs: *mut F::Output
        ) {
            for at in 0..channels {
                // SAFETY: as above.
                unsafe {
                    outputs.add(at).write(fold.output(fold.total(Lane::load(planes, at), 0, count)));
                }
            }
        });
        let gather = build_for!(isa, fn<F: Fold>(fold: F, runs: Runs<'_>, outputs: *mut F::Output) {
            // SAFETY: as above.
            unsafe { gather(fold, runs, outputs) }
        });
        Self { start, accumulate, shortcut: F::shortcut(isa), halve, finish, gather }
    }
}

#[inline(always)]
unsafe fn start<F: Fold>(
    fold: F,
    planes: &mut Planes<F>,
    first: *const F::Input,
    channels: usize,
    copies: usize,
) {
    // SAFETY: the row has `channels` values, and `channels * copies` lanes exist.
    unsafe {
        if channels == 1 {
            let lane = fold.start(first.read_unaligned());
            return (0..copies).for_each(|at| lane.store(planes, at));
        }
        for copy in 0..copies {
            for at in 0..channels {
                fold.start(first.add(at).read_unaligned()).store(planes, copy * channels + at);
            }
        }
    }
}

#[inline(always)]
unsafe fn accumulate<F: Fold>(
    fold: F,
    planes: &mut Planes<F>,
    matrix: Matrix,
    position: u32,
    step: u32,
) {
    // The processor follows long rows by itself, but loses the thread among interleaved short ones.
    let visited = ROWS_PER_VISIT * matrix.width * size_of::<F::Input>();
    let is_stream = matrix.stride == matrix.width as isize && visited <= 2 * AHEAD;
    let mut row = 0;
    while row < matrix.rows {
        let first = matrix.first.cast::<F::Input>().wrapping_offset(row as isize * matrix.stride);
        let position = position + row as u32 * step;
        // SAFETY: each visit reads rows that the matrix has left.
        row += unsafe {
            if matrix.rows - row >= ROWS_PER_VISIT {
                for line in 0..if is_stream { visited / LINE } else { 0 } {
                    prefetch(first.cast::<u8>().wrapping_add(2 * AHEAD + line * LINE));
                }
                visit::<F, ROWS_PER_VISIT>(fold, planes, first, matrix, position, step)
            } else {
                visit::<F, 1>(fold, planes, first, matrix, position, step)
            }
        };
    }
}

/// Folds the `ROWS` rows from `first` on, and gives their number.
#[inline(always)]
unsafe fn visit<F: Fold, const ROWS: usize>(
    fold: F,
    planes: &mut Planes<F>,
    first: *const F::Input,
    matrix: Matrix,
    position: u32,
    step: u32,
) -> usize {
    for at in 0..matrix.width {
        // SAFETY: the rows have `width` values each, and as many lanes were started.
        unsafe {
            let mut lane = F::Lane::load(planes, at);
            for row in 0..ROWS {
                let value = first.offset(row as isize * matrix.stride).add(at).read_unaligned();
                lane = fold.step(lane, value, position + row as u32 * step);
            }
            lane.store(planes, at);
        }
    }
    ROWS
}

#[inline(always)]
unsafe fn halve<F: Fold>(fold: F, planes: &mut Planes<F>, channels: usize, mut copies: usize) {
    while copies > 1 {
        copies /= 2;
        let half = copies * channels;
        for at in 0..half {
            // SAFETY: `2 * half` lanes were started.
            unsafe {
                let (a, b) = (Lane::load(planes, at), Lane::load(planes, half + at));
                fold.combine(a, b, copies as u32).store(planes, at);
            }
        }
    }
}

/// A lane for each run, filled a value at a time. That is slower than reading whole vectors, but
/// still faster than memory, and leaves nothing to combine.
#[inline(always)]
unsafe fn gather<F: Fold>(fold: F, runs: Runs<'_>, outputs: *mut F::Output) {
    let step = GROUP * size_of::<F::Input>();
    for (index, offsets) in runs.offsets.chunks(GROUP).enumerate() {
        let padded = || array::from_fn(|at| offsets[at.min(offsets.len() - 1)]);
        let offsets: [isize; GROUP] = offsets.try_into().unwrap_or_else(|_| padded());
        let mut first = runs.first.cast::<F::Input>();
        let mut ahead = first.wrapping_offset(offsets[0]).cast::<u8>();
        ahead = ahead.wrapping_add(AHEAD.max(step * runs.count));
        // SAFETY: `first` stays on a position of the runs, and the outputs have room for a group.
        unsafe {
            let begin = |value| fold.step(fold.start(value), value, 0);
            let mut lanes = [begin(first.offset(offsets[0]).read_unaligned()); GROUP];
            for at in 1..GROUP {
                lanes[at] = begin(first.offset(offsets[at]).read_unaligned());
            }
            prefetch(ahead);
            for position in 1..runs.count as u32 {
                (first, ahead) = (first.wrapping_offset(runs.stride), ahead.wrapping_add(step));
                prefetch(ahead);
                for at in 0..GROUP {
                    let value = first.offset(offsets[at]).read_unaligned();
                    lanes[at] = fold.step(lanes[at], value, position);
                }
            }
            for (at, lane) in lanes.into_iter().enumerate() {
                outputs.add(index * GROUP + at).write(fold.output(fold.total(lane, 0, runs.count)));
            }
        }
    }
}
