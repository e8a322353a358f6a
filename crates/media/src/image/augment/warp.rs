//! Shears, shifts and rotations. Each new pixel is a copy of the nearest old one.

use std::iter::repeat_n;

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::try_collect;

use super::vectorised::vectorised;

/// Added to a float32 of under a third of it, this leaves the nearest whole number in its low bits.
const ROUNDER: f32 = (3 << 22) as f32;
/// Up to this extent every place that a warp can name is small enough for [`ROUNDER`].
const LONGEST_SIDE: usize = 1 << 21;
/// The place of a pixel that comes from outside the picture.
const OUTSIDE: u32 = u32::MAX;

/// A movement of a picture within its own frame.
#[derive(Clone, Copy, Debug)]
pub enum Warp {
    /// Moves each row to the left by this many times its distance from the top.
    ShearX(f64),
    /// Moves each column up by this many times its distance from the left.
    ShearY(f64),
    /// Moves the picture to the right by this many pixels.
    TranslateX(f64),
    /// Moves the picture down by this many pixels.
    TranslateY(f64),
    /// Turns it anticlockwise about its centre, by this many degrees.
    Rotate(f64),
}

impl Warp {
    /// Where a new pixel comes from: its old x and its old y, each as so many times the new x, the
    /// new y and 1. Places count from the centre.
    fn matrix(self, [height, width]: [f64; 2]) -> [[f64; 3]; 2] {
        match self {
            Self::ShearX(slope) => [[1.0, slope, slope * height / 2.0], [0.0, 1.0, 0.0]],
            Self::ShearY(slope) => [[1.0, 0.0, 0.0], [slope, 1.0, slope * width / 2.0]],
            Self::TranslateX(pixels) => [[1.0, 0.0, -pixels], [0.0, 1.0, 0.0]],
            Self::TranslateY(pixels) => [[1.0, 0.0, 0.0], [0.0, 1.0, -pixels]],
            Self::Rotate(degrees) => {
                let (sin, cos) = (-degrees.rem_euclid(360.0)).to_radians().sin_cos();
                [[cos, sin, 0.0], [-sin, cos, 0.0]]
            }
        }
    }

    /// Writes every plane of `new` from that of `old`.
    pub(super) fn run(self, old: &[u8], size: [usize; 2], new: &mut [u8]) -> Result<()> {
        let [height, width] = size;
        let area = height * width;
        if height.max(width) > LONGEST_SIDE || area >= OUTSIDE as usize {
            bail!(Value, "a picture of {width} x {height} is too large to warp: crop it first");
        }
        let [across, down] = self.matrix(size.map(|extent| extent as f64));
        let sources = [Source::new(down, height), Source::new(across, width)];
        let mut places = try_collect(repeat_n(0, width))?;
        for row in 0..height {
            find_places(&sources, from_centre(row as i32, height), &mut places);
            let run = Run::of(&places);
            for (old, new) in old.chunks_exact(area).zip(new.chunks_exact_mut(area)) {
                run.copy(old, &mut new[row * width..][..width]);
            }
        }
        Ok(())
    }
}

/// Gives one coordinate of the old pixel.
///
/// Where a place falls just between two pixels, the last bit decides which is copied. So this rounds
/// as torch does, which goes through float32 coordinates from -1 to 1. On some processors torch fuses
/// a product with a sum, and may then choose the other pixel.
struct Source {
    weights: [f32; 3],
    extent: usize,
}

impl Source {
    fn new(weights: [f64; 3], extent: usize) -> Self {
        Self { weights: weights.map(|weight| weight as f32 / (0.5 * extent as f32)), extent }
    }

    /// The old pixel's coordinate. If that is negative, it wraps round to a large one.
    #[inline(always)]
    fn at(&self, x: f32, y: f32) -> u32 {
        let [of_x, of_y, shift] = self.weights;
        let unit = x * of_x + y * of_y + shift;
        let place = (unit + 1.0) * (0.5 * self.extent as f32) - 0.5;
        (place + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits())
    }
}

#[inline(always)]
fn from_centre(place: i32, extent: usize) -> f32 {
    place as f32 - 0.5 * (extent - 1) as f32
}

vectorised! {
    /// Where in a plane each pixel of the row at `y` comes from.
    fn find_places(sources: &[Source; 2], y: f32, places: &mut [u32]) {
        let [down, across] = sources;
        let (height, width) = (down.extent as u32, across.extent as u32);
        for (column, place) in places.iter_mut().enumerate() {
            let x = from_centre(column as i32, across.extent);
            let (row, column) = (down.at(x, y), across.at(x, y));
            let inside = row.wrapping_mul(width).wrapping_add(column);
            *place = if (row < height) & (column < width) { inside } else { OUTSIDE };
        }
    }

    fn are_consecutive(places: &[u32]) -> bool {
        let pairs = places.iter().zip(places.iter().skip(1));
        pairs.fold(true, |all, (&place, &next)| all & (next == place.wrapping_add(1)))
    }
}

/// The stretch of a new row that comes from within the picture.
struct Run<'a> {
    start: usize,
    places: &'a [u32],
    /// Whether it is a stretch of one old row, as in all but rotations and `ShearY`.
    is_consecutive: bool,
}

impl<'a> Run<'a> {
    fn of(places: &'a [u32]) -> Self {
        let is_inside = |&place: &u32| place != OUTSIDE;
        let end = places.iter().rposition(is_inside).map_or(0, |last| last + 1);
        let start = places[..end].iter().position(is_inside).unwrap_or(0);
        let places = &places[start..end];
        Self { start, places, is_consecutive: are_consecutive(places) }
    }

    fn copy(&self, plane: &[u8], row: &mut [u8]) {
        let (before, row) = row.split_at_mut(self.start);
        let (inside, after) = row.split_at_mut(self.places.len());
        before.fill(0);
        after.fill(0);
        match self.places.first() {
            Some(&first) if self.is_consecutive => {
                inside.copy_from_slice(&plane[first as usize..][..inside.len()]);
            }
            _ => {
                for (new, &place) in inside.iter_mut().zip(self.places) {
                    *new = plane.get(place as usize).copied().unwrap_or(0);
                }
            }
        }
    }
}
