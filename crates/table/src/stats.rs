//! Statistics over every element of ragged rows.
#![allow(unsafe_code)]

use std::ops::Range;

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::{checkpoint, checkpoint_every};
use stridewise_core::layout::{Dims, Layout, wrap_axis};
use stridewise_core::memory::{Allocator, Buffer, Pool};
use stridewise_core::reduce::Stats;
use stridewise_core::tensor::{TensorMut, TensorRef};
use stridewise_core::threads::parallel_map;

use crate::column::Rows;

/// Short rows are copied end to end until they fill this, and are then reduced as one tensor.
const STAGING_BYTES: usize = 256 << 10;
/// From here up, reducing a row where it lies is cheaper than copying it to the staging memory.
const LONG_ROW_BYTES: usize = 64 << 10;
const TASK_BYTES: usize = 1 << 20;
const CHECKPOINT_ROWS: usize = 1024;
/// What looking at a row costs, as the bytes that take as long.
const ROW_COST: usize = 128;
/// The channels, over all tasks, whose statistics wait to be merged.
const WAITING_CHANNELS: usize = 4096;

/// The statistics of all the elements of a [`Column`](crate::column::Column) or a list of rows, or of each
/// index of the rows' `channel_axis`. Null rows and rows without elements are skipped.
///
/// ```
/// # use stridewise_table::column::Row;
/// # use stridewise_core::tensor::TensorRef;
/// # use stridewise_table::stats::stats;
/// let short = TensorRef::from_slice(&[1u8, 10], &[1, 2])?;
/// let long = TensorRef::from_slice(&[2u8, 20, 6, 30], &[2, 2])?;
/// assert_eq!(stats(&[short.into(), Row::Null, long.into()], Some(-1))?.mean(), [3.0, 20.0]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
pub fn stats<'a>(rows: impl Into<Rows<'a>>, channel_axis: Option<isize>) -> Result<Stats> {
    gather(&rows.into(), channel_axis)
}

fn gather(rows: &Rows<'_>, channel_axis: Option<isize>) -> Result<Stats> {
    let dtype = rows.dtype(None)?;
    let Some((first, sample)) = sample_row(rows)? else {
        return Ok(Stats::empty(channel_axis.is_some()));
    };
    let at_first = |error: stridewise_core::error::Error| error.at_row(rows.source_index(first));
    if sample.layout().size() == 0 {
        return Stats::of(sample, channel_axis).map_err(at_first);
    }
    let axis = find_channels(&sample, channel_axis).map_err(at_first)?;
    let channels = axis.map_or(1, |axis| sample.shape()[axis]);
    let job = Job { rows, dtype, channel_axis, channels, first };

    // Floating sums depend on how the rows are grouped. So the ranges are cut by the rows alone,
    // never by the number of threads, and are merged in order.
    let most = (WAITING_CHANNELS / channels).max(8);
    let share = rows.len().div_ceil((estimate_bytes(rows)? / TASK_BYTES).clamp(1, most));
    let starts = (0..rows.len()).step_by(share);
    let parts = parallel_map(starts, |start| job.run(start..rows.len().min(start + share)))?;
    parts.iter().try_fold(job.nothing(), |all, part| all.merge(part))
}

/// The first row that has elements, or else the last that is not null.
fn sample_row<'a>(rows: &Rows<'a>) -> Result<Option<(usize, TensorRef<'a>)>> {
    let mut sample = None;
    for index in 0..rows.len() {
        checkpoint_every(CHECKPOINT_ROWS, index)?;
        let Some(row) = rows.get(index)? else { continue };
        if sample.insert((index, row)).1.layout().size() > 0 {
            break;
        }
    }
    Ok(sample)
}

/// The work in `rows`, judged by a few of them.
fn estimate_bytes(rows: &Rows<'_>) -> Result<usize> {
    let step = rows.len().div_ceil(32);
    (0..rows.len()).step_by(step).try_fold(0usize, |total, index| {
        let nbytes = rows.get(index)?.map_or(0, |row| row.layout().nbytes());
        Ok(total.saturating_add((nbytes + ROW_COST).saturating_mul(step)))
    })
}

#[inline]
fn find_channels(row: &TensorRef<'_>, channel_axis: Option<isize>) -> Result<Option<usize>> {
    let axis = channel_axis.map(|axis| wrap_axis(axis, row.shape().len())).transpose();
    axis.map_err(|error| error.within("channel_axis"))
}

struct Job<'a> {
    rows: &'a Rows<'a>,
    dtype: DType,
    channel_axis: Option<isize>,
    channels: usize,
    /// The row that set `channels`.
    first: usize,
}

impl Job<'_> {
    fn nothing(&self) -> Stats {
        Stats::empty(self.channel_axis.is_some())
    }

    fn run(&self, range: Range<usize>) -> Result<Stats> {
        let (mut stats, mut staging) = (self.nothing(), Staging::new()?);
        for index in range {
            checkpoint_every(CHECKPOINT_ROWS, index)?;
            let Some(row) = self.rows.get(index)? else { continue };
            let nbytes = row.layout().nbytes();
            if nbytes == 0 {
                continue;
            }
            let axis =
                self.check(&row).map_err(|error| error.at_row(self.rows.source_index(index)))?;
            if nbytes >= LONG_ROW_BYTES {
                checkpoint()?;
                stats = stats.merge(&Stats::of(row, self.channel_axis)?)?;
                continue;
            }
            if staging.filled + nbytes > STAGING_BYTES {
                stats = stats.merge(&staging.drain(self)?)?;
            }
            staging.push(&row, axis)?;
        }
        stats.merge(&staging.drain(self)?)
    }

    /// The row's channel axis, if that has the extent that the others have.
    #[inline]
    fn check(&self, row: &TensorRef<'_>) -> Result<Option<usize>> {
        let (axis, shape) = (find_channels(row, self.channel_axis)?, row.shape());
        if let Some(axis) = axis.filter(|&axis| shape[axis] != self.channels) {
            let (found, expected, first) =
                (shape[axis], self.channels, self.rows.source_index(self.first));
            bail!(
                Value,
                "shape {shape:?} has {found} channels on axis {axis}, but row {first} has {expected}"
            );
        }
        Ok(axis)
    }
}

/// Rows end to end, each with its channels last.
struct Staging {
    memory: Buffer,
    filled: usize,
}

impl Staging {
    fn new() -> Result<Self> {
        // SAFETY: only the `filled` bytes are read.
        Ok(Self { memory: unsafe { Pool.allocate(STAGING_BYTES)? }, filled: 0 })
    }

    #[inline]
    fn push(&mut self, row: &TensorRef<'_>, channel_axis: Option<usize>) -> Result<()> {
        let (rank, nbytes) = (row.shape().len(), row.layout().nbytes());
        assert!(self.filled + nbytes <= STAGING_BYTES);
        let end = self.memory.as_ptr().wrapping_add(self.filled).cast_mut();
        let moved = channel_axis.filter(|&axis| axis + 1 < rank);
        if let (Some(bytes), None) = (row.as_bytes(), moved) {
            // SAFETY: the staging memory is ours alone, and has room.
            unsafe { end.copy_from_nonoverlapping(bytes.as_ptr(), nbytes) };
        } else {
            let others = (0..rank).filter(|&axis| Some(axis) != moved);
            let row =
                row.permute(&others.chain(moved).map(|axis| axis as isize).collect::<Dims<_>>())?;
            // SAFETY: as above.
            let mut place =
                unsafe { TensorMut::from_raw_parts(end, Layout::new(row.shape(), row.dtype())?)? };
            Convert::new().run_into(row, &mut place)?;
        }
        self.filled += nbytes;
        Ok(())
    }

    fn drain(&mut self, job: &Job<'_>) -> Result<Stats> {
        let positions = std::mem::take(&mut self.filled) / job.dtype.size() / job.channels;
        let layout = Layout::new(&[positions, job.channels], job.dtype)?;
        // SAFETY: the layout covers no more than the bytes that were filled.
        let rows = unsafe { TensorRef::from_raw_parts(self.memory.as_ptr(), layout) };
        Stats::of(rows, job.channel_axis.and(Some(1)))
    }
}
