//! Decompresses snappy's raw format, which is Parquet's usual codec.
//!
//! After its length, a block is a series of *elements*. Each begins with a tag, whose low two bits
//! say whether it is a literal, or a copy of earlier output whose distance takes 1, 2 or 4 bytes.
//!
//! In text and in most numbers an element is a few bytes, and literals and copies alternate at
//! random. A loop that branches on the tag, as the snap crate's does, then spends its time on
//! mispredictions. So [`usual_elements`] treats all alike: it selects a source, and moves more
//! bytes from it than the element has. [`one_element`] does the rest, and finds the errors.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;

/// What is moved at a time. A usual element takes one or two moves.
const MOVED: usize = 32;
/// The tag, and the most that is read after it.
const MOST_READ: usize = 1 + 2 * MOVED;
/// A literal's tag holds a length of up to this, and otherwise says how many bytes do.
const LONGEST_IN_TAG: usize = 60;

/// What a tag says.
#[derive(Clone, Copy)]
struct Tag {
    /// For an element that is not usual, it is more than any distance.
    len: u32,
    /// The bits of a copy's distance that are in the two bytes after the tag, and those in the tag.
    distance_mask: u16,
    distance: u16,
}

static TAGS: [Tag; 256] = {
    let mut tags = [Tag { len: u32::MAX, distance_mask: 0, distance: 0 }; 256];
    let mut tag = 0;
    while tag < tags.len() {
        let high = tag as u32 >> 2;
        let (len, distance_mask, distance) = match tag & 3 {
            // The distance only lets a literal pass the checks of a copy.
            0 if (high as usize) < LONGEST_IN_TAG => (high + 1, 0, high + 1),
            1 => (4 + (high & 7), 0xff, high >> 3 << 8),
            2 => (high + 1, 0xffff, 0),
            _ => (u32::MAX, 0, 0),
        };
        tags[tag] = Tag { len, distance_mask, distance: distance as u16 };
        tag += 1;
    }
    tags
};

/// The bytes of the input that have been read, and of the output that have been written.
#[derive(Clone, Copy)]
struct Progress {
    read: usize,
    written: usize,
}

/// Writes the block `input` to the start of `out`, and gives its length.
pub(super) fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize, &'static str> {
    if input.is_empty() {
        return Err("it is empty");
    }
    let len = snap::raw::decompress_len(input).map_err(|_| "its length is broken")?;
    let out = out.get_mut(..len).ok_or("it is longer than its page")?;
    let read = 1 + input.iter().take_while(|&&byte| byte >= 0x80).count();
    let mut done = Progress { read, written: 0 };
    loop {
        done = usual_elements(input, out, done);
        if done.read >= input.len() {
            return if done.written == len { Ok(len) } else { Err("it ends early") };
        }
        done = one_element(input, out, done).ok_or("a literal or a copy is out of bounds")?;
    }
}

/// Goes on up to the first element that is near the end, is a long literal, has a far distance,
/// repeats its own bytes or is broken. It may leave other bytes after those that it has written.
fn usual_elements(input: &[u8], out: &mut [u8], done: Progress) -> Progress {
    let Progress { mut read, mut written } = done;
    let (out_len, out) = (out.len(), out.as_mut_ptr());
    while read + MOST_READ <= input.len() && written + 2 * MOVED <= out_len {
        let element = &input[read..read + MOST_READ];
        let byte = usize::from(element[0]);
        let tag = TAGS[byte];
        let len = tag.len as usize;
        let after = u16::from_le_bytes([element[1], element[2]]);
        let distance = usize::from(after & tag.distance_mask | tag.distance);
        if distance < len || distance > written {
            break;
        }
        let is_literal = byte & 3 == 0;
        let earlier = out.wrapping_add(written - distance).cast_const();
        let from = select_unpredictable(is_literal, element[1..].as_ptr(), earlier);
        // SAFETY: two moves fit in `element` after its tag, and in `out` from `written` on, and so
        // from `earlier` too. A move may overlap its source, which `copy` allows. It changes none of
        // the `len` bytes that count, since `distance` is at least that.
        unsafe {
            let to = out.add(written);
            std::ptr::copy(from, to, MOVED);
            if len > MOVED {
                std::ptr::copy(from.add(MOVED), to.add(MOVED), MOVED);
            }
        }
        written += len;
        // The next tag waits for this, so it does not wait for the table.
        read += 1 + select_unpredictable(is_literal, 1 + (byte >> 2), byte & 3);
    }
    Progress { read, written }
}

/// Goes on by one element of any kind, unless it is broken.
fn one_element(input: &[u8], out: &mut [u8], done: Progress) -> Option<Progress> {
    let Progress { read, written } = done;
    let (&byte, rest) = input[read..].split_first()?;
    let number = |width: usize| {
        Some(rest.get(..width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let high = usize::from(byte >> 2);
    let (width, len, distance) = match byte & 3 {
        0 => {
            let width = (high + 1).saturating_sub(LONGEST_IN_TAG);
            let len = if width == 0 { high } else { number(width)? }.checked_add(1)?;
            out[written..].get_mut(..len)?.copy_from_slice(rest[width..].get(..len)?);
            return Some(Progress { read: read + 1 + width + len, written: written + len });
        }
        1 => (1, 4 + (high & 7), high >> 3 << 8 | number(1)?),
        2 => (2, high + 1, number(2)?),
        _ => (4, high + 1, number(4)?),
    };
    let start = written.checked_sub(distance).filter(|_| distance > 0)?;
    repeat_start(out[start..].get_mut(..distance + len)?, distance);
    Some(Progress { read: read + 1 + width, written: written + len })
}

/// Fills `bytes` with repeats of its first `period` bytes.
fn repeat_start(bytes: &mut [u8], period: usize) {
    if period == 1 {
        return bytes.fill(bytes[0]);
    }
    let mut filled = period;
    while filled < bytes.len() {
        let count = filled.min(bytes.len() - filled);
        bytes.copy_within(..count, filled);
        filled += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Xorshift, from a fixed seed.
    fn numbers() -> impl FnMut(usize) -> usize {
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        move |below| {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            (state >> 16) as usize % below
        }
    }

    /// Noise and repeats, of all lengths and distances.
    fn sample(len: usize, draw: &mut impl FnMut(usize) -> usize) -> Vec<u8> {
        let mut bytes = vec![0];
        while bytes.len() < len {
            let most = [4, 12, 70, 300][draw(4)];
            let farthest = [3, 70, 3000][draw(3)].min(bytes.len());
            let distance = (draw(3) > 0).then(|| 1 + draw(farthest));
            for _ in 0..draw(most) {
                bytes.push(distance.map_or_else(|| draw(256) as u8, |d| bytes[bytes.len() - d]));
            }
        }
        bytes.truncate(len);
        bytes
    }

    #[test]
    fn whole_and_damaged_blocks_give_what_the_snap_crate_gives() {
        let mut draw = numbers();
        for len in (0..300).chain([5000; 40]).chain([200_000]) {
            let plain = sample(len, &mut draw);
            let mut stored = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
            let (mut ours, mut theirs) = (vec![7; len], vec![7; len]);
            assert_eq!((decompress(&stored, &mut ours), &ours), (Ok(len), &plain));
            assert!(decompress(&stored[..stored.len() - 1], &mut ours).is_err());
            for _ in 0..30 {
                let place = draw(stored.len());
                let before = std::mem::replace(&mut stored[place], draw(256) as u8);
                let found = decompress(&stored, &mut ours).ok().map(|len| &ours[..len]);
                let expected = snap::raw::Decoder::new().decompress(&stored, &mut theirs);
                assert_eq!(found, expected.ok().map(|len| &theirs[..len]));
                stored[place] = before;
            }
        }
    }

    #[test]
    fn a_copy_may_have_a_distance_of_four_bytes() {
        let mut out = [0; 5];
        assert_eq!(decompress(&[5, 1 << 2, 8, 9, 2 << 2 | 3, 2, 0, 0, 0], &mut out), Ok(5));
        assert_eq!(out, [8, 9, 8, 9, 8]);
    }
}
