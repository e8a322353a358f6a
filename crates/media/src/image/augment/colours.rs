//! Operations that need all three channels of a pixel.

use super::Rgb;
use super::levels::SUMMED_AT_ONCE;
use super::vectorised::{larger, smaller, truncated, vectorised};

/// torchvision turns a float from 0 to 1 into a level by multiplying with just under 256.
const HUE_GAIN: f32 = 255.999 / 255.0;

#[inline(always)]
fn grey(red: u8, green: u8, blue: u8) -> i32 {
    truncated(f32::from(red) * 0.2989 + f32::from(green) * 0.587 + f32::from(blue) * 0.114)
}

vectorised! {
    pub(super) fn total_grey(rgb: Rgb<'_>) -> u64 {
        let [reds, greens, blues] = rgb.map(|plane| plane.chunks(SUMMED_AT_ONCE));
        let mut total = 0;
        for ((red, green), blue) in reds.zip(greens).zip(blues) {
            let mut sum = 0;
            for ((&red, &green), &blue) in red.iter().zip(green).zip(blue) {
                sum += grey(red, green, blue);
            }
            total += sum as u64;
        }
        total
    }

    pub(super) fn make_grey(rgb: Rgb<'_>) {
        let [reds, greens, blues] = rgb;
        for ((red, &green), &blue) in reds.iter_mut().zip(&*greens).zip(&*blues) {
            *red = grey(*red, green, blue) as u8;
        }
        greens.copy_from_slice(reds);
        blues.copy_from_slice(reds);
    }

    pub(super) fn saturate(rgb: Rgb<'_>, factor: f64) {
        let [reds, greens, blues] = rgb;
        let share_of_grey = (1.0 - factor) as f32;
        let factor = factor as f32;
        for ((red, green), blue) in reds.iter_mut().zip(greens).zip(blues) {
            let rest = grey(*red, *green, *blue) as f32 * share_of_grey;
            let blended = |level: u8| truncated(f32::from(level) * factor + rest) as u8;
            (*red, *green, *blue) = (blended(*red), blended(*green), blended(*blue));
        }
    }

    /// Turning the hue keeps a pixel's least and its greatest channel. Measured in units of their
    /// difference, the circle of hues is 6 long, with red at 0, green at 2 and blue at 4. Working in
    /// those units spares the divisions of a round trip through HSV.
    pub(super) fn turn_hue(rgb: Rgb<'_>, turn: f32) {
        let [reds, greens, blues] = rgb;
        let shift = 6.0 * turn;
        for ((red, green), blue) in reds.iter_mut().zip(greens).zip(blues) {
            let (r, g, b) = (f32::from(*red), f32::from(*green), f32::from(*blue));
            let most = larger(larger(r, g), b);
            let least = smaller(smaller(r, g), b);
            let unit = most - least;
            let unless_red = if most == g { b - r + 2.0 * unit } else { r - g + 4.0 * unit };
            let hue = if most == r { g - b } else { unless_red } + shift * unit;
            let hue = if hue < 0.0 { hue + 6.0 * unit } else { hue };
            let hue = if hue >= 6.0 * unit { hue - 6.0 * unit } else { hue };
            // A channel is full within 1 unit of its own hue, and falls to the least at 2.
            let level = |above: f32| {
                truncated((least + smaller(larger(above, 0.0), unit)) * HUE_GAIN) as u8
            };
            *red = level((hue - 3.0 * unit).abs() - unit);
            *green = level(2.0 * unit - (hue - 2.0 * unit).abs());
            *blue = level(2.0 * unit - (hue - 4.0 * unit).abs());
        }
    }
}
