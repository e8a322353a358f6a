//! Operations in which a byte's new level follows from its old one.
//!
//! Arithmetic on vectors is quicker than looking bytes up one by one, so only `equalize` has a table.

use super::vectorised::{truncated, vectorised};

/// The sum of this many bytes fits 32 bits, of which a vector holds more than of 64.
pub(super) const SUMMED_AT_ONCE: usize = 1 << 16;

vectorised! {
    /// `factor` parts of each level to `1 - factor` parts of `other`.
    pub(super) fn blend(bytes: &mut [u8], factor: f64, other: f32) {
        let rest = other * (1.0 - factor) as f32;
        let factor = factor as f32;
        for byte in bytes {
            *byte = truncated(f32::from(*byte) * factor + rest) as u8;
        }
    }

    pub(super) fn total(bytes: &[u8]) -> u64 {
        let mut total = 0;
        for bytes in bytes.chunks(SUMMED_AT_ONCE) {
            total += u64::from(bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>());
        }
        total
    }

    pub(super) fn solarize(bytes: &mut [u8], threshold: f32) {
        let Ok(least) = u8::try_from(threshold.ceil() as u32) else { return };
        for byte in bytes {
            *byte = if *byte >= least { !*byte } else { *byte };
        }
    }

    pub(super) fn posterize(bytes: &mut [u8], bits: u32) {
        let kept = !u8::MAX.checked_shr(bits).unwrap_or(0);
        for byte in bytes {
            *byte &= kept;
        }
    }

    pub(super) fn autocontrast(plane: &mut [u8]) {
        let mut least = u8::MAX;
        let mut most = 0;
        for &byte in &*plane {
            least = least.min(byte);
            most = most.max(byte);
        }
        if least < most {
            let step = f32::from(most - least) * (1.0 / 255.0);
            for byte in plane {
                *byte = truncated(f32::from(*byte - least) / step) as u8;
            }
        }
    }
}

pub(super) fn equalize(plane: &mut [u8]) {
    let counts = histogram(plane);
    let brightest = counts.iter().rfind(|&&count| count > 0).unwrap_or(&0);
    let step = (plane.len() - brightest) / 255;
    if step == 0 {
        return;
    }
    let mut darker = 0;
    let table = counts.map(|count| {
        let level = ((darker + step / 2) / step).min(255) as u8;
        darker += count;
        level
    });
    plane.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
}

fn histogram(plane: &[u8]) -> [usize; 256] {
    // Neighbours are often equal, and adding to one counter twice in a row makes the processor wait.
    let mut counts = [[0; 256]; 4];
    let (fours, rest) = plane.as_chunks::<4>();
    for four in fours {
        counts.iter_mut().zip(four).for_each(|(counts, &byte)| counts[usize::from(byte)] += 1);
    }
    rest.iter().for_each(|&byte| counts[0][usize::from(byte)] += 1);
    std::array::from_fn(|level| counts.iter().map(|counts| counts[level]).sum())
}
