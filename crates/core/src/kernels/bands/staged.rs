//! A slice's way from its stage to the destination.

use std::ptr::copy_nonoverlapping;

use super::walk::Slice;
use super::{Overlapping, PITCH};
use crate::kernels::gather::Row;
use crate::kernels::x86::stream_line;
use crate::kernels::{LINE, prefetch_partial_line};

/// Where a band starts or stops writing a row.
#[derive(Clone, Copy, PartialEq)]
enum Border {
    /// Between two bands: at the start of the line that they share.
    Band,
    /// Between two tiles: at the end of the line that they share.
    Tile,
    /// At the row's very end, which may be anywhere in a line.
    Row,
}

/// The rows of a slice that have not yet left their stage.
pub(super) struct Staged<'a> {
    rows: &'a [Row],
    /// Where the band begins: in the stage, for the first of those rows, and in the tile.
    from: *const u8,
    to: *mut u8,
    /// The band's bytes of each row, and how many of the last of them are the next tile's.
    len: usize,
    overlap: usize,
    borders: [Border; 2],
}

impl<'a> Staged<'a> {
    pub const NOTHING: Self = Self {
        rows: &[],
        from: std::ptr::null(),
        to: std::ptr::null_mut(),
        len: 0,
        overlap: 0,
        borders: [Border::Band; 2],
    };

    #[inline(always)]
    pub fn new(whole: &Overlapping<'a>, slice: &Slice, stage: *const u8) -> Self {
        let Overlapping { tile, own, follows } = *whole;
        let start = match (slice.columns.start == 0, follows) {
            (false, _) => Border::Band,
            (true, true) => Border::Tile,
            (true, false) => Border::Row,
        };
        let end = match (slice.is_in_last_band, slice.columns.end > own) {
            (false, _) => Border::Band,
            (true, true) => Border::Tile,
            (true, false) => Border::Row,
        };
        Self {
            rows: &tile.rows[slice.rows.clone()],
            from: stage.wrapping_add(LINE),
            to: tile.dst.wrapping_add(slice.columns.start * tile.unit),
            len: slice.columns.len() * tile.unit,
            overlap: slice.columns.end.saturating_sub(own) * tile.unit,
            borders: [start, end],
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Asks for the lines that rows cover only in part, since those cannot be streamed.
    #[inline(always)]
    pub fn prefetch_partial_lines(&self) {
        for (border, at) in self.borders.into_iter().zip([0, self.len]) {
            if border == Border::Row {
                for row in self.rows {
                    prefetch_partial_line(self.to.wrapping_offset(row.dst).wrapping_add(at));
                }
            }
        }
    }

    /// [`Staged::write`] for all rows that are left, under its contract.
    #[inline(always)]
    pub unsafe fn write_all(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.write(self.len()) }
    }

    /// Writes up to `count` more rows.
    ///
    /// # Safety
    ///
    /// That of [`Bands::run`](super::Bands::run), with AVX2. The stage must hold the rows, each after
    /// what the band before left of its first line.
    #[inline(always)]
    pub unsafe fn write(&mut self, count: usize) {
        let (now, later) = self.rows.split_at(count.min(self.len()));
        for row in now {
            let to = self.to.wrapping_offset(row.dst);
            // SAFETY: the held bytes lie before the band's in the stage, as they do in the row.
            // A band between two others is a whole number of lines wide.
            unsafe {
                if self.borders == [Border::Band; 2] {
                    let held = to.addr() % LINE;
                    for line in 0..self.len / LINE {
                        let at = (line * LINE) as isize - held as isize;
                        stream_line(self.from.offset(at), to.offset(at));
                    }
                } else {
                    self.write_outer_row(to);
                }
            }
            self.from = self.from.wrapping_add(PITCH);
        }
        self.rows = later;
    }

    /// Writes the next row of a tile's first or last band, under the contract of [`Staged::write`].
    #[target_feature(enable = "avx2")]
    unsafe fn write_outer_row(&self, to: *mut u8) {
        let (first, last) = (to.addr(), to.addr() + self.len);
        let start = match self.borders[0] {
            Border::Band => first / LINE * LINE,
            Border::Tile => first.next_multiple_of(LINE),
            Border::Row => first,
        };
        let end = match self.borders[1] {
            Border::Band => last / LINE * LINE,
            Border::Tile => (last - self.overlap).next_multiple_of(LINE).min(last),
            Border::Row => last,
        };
        let (shift, len) = (start.wrapping_sub(first) as isize, end.saturating_sub(start));
        let (from, to) = (self.from.wrapping_offset(shift), to.wrapping_offset(shift));
        let mut done = len.min(start.wrapping_neg() % LINE);
        // SAFETY: the head, the whole lines and the tail divide the `len` bytes between them, which
        // are in the stage and are this band's to write.
        unsafe {
            if done > 0 {
                copy_nonoverlapping(from, to, done);
            }
            while done + LINE <= len {
                stream_line(from.add(done), to.add(done));
                done += LINE;
            }
            if done < len {
                copy_nonoverlapping(from.add(done), to.add(done), len - done);
            }
        }
    }
}
