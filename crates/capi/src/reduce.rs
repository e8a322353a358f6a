//! Reductions over a tensor, and statistics over rows.

use stridewise_core::error::bail;
use sw::{Reduce, Reduction, Result, Stats};

use crate::arguments::{self, entry, need, per_axis, sw_ints};
use crate::column::sw_rows;
use crate::status::{answer, create, free, sw_status};
use crate::tensor::{sw_tensor, unwrap};
use crate::workspace::sw_workspace;

/// What `sw_reduce` computes. Result types, NaN, ties and empty input follow NumPy, but floats
/// narrower than 32 bits give float32 sums and moments.
pub type sw_reduction = i32;

pub const SW_SUM: sw_reduction = 1;
pub const SW_MEAN: sw_reduction = 2;
pub const SW_VAR: sw_reduction = 3;
pub const SW_STD: sw_reduction = 4;
pub const SW_MIN: sw_reduction = 5;
pub const SW_MAX: sw_reduction = 6;
pub const SW_ARGMIN: sw_reduction = 7;
pub const SW_ARGMAX: sw_reduction = 8;
pub const SW_ANY: sw_reduction = 9;
pub const SW_ALL: sw_reduction = 10;
pub const SW_COUNT_NONZERO: sw_reduction = 11;

fn from_code(code: sw_reduction) -> Result<Reduction> {
    Ok(match code {
        SW_SUM => Reduction::Sum,
        SW_MEAN => Reduction::Mean,
        SW_VAR => Reduction::Var,
        SW_STD => Reduction::Std,
        SW_MIN => Reduction::Min,
        SW_MAX => Reduction::Max,
        SW_ARGMIN => Reduction::ArgMin,
        SW_ARGMAX => Reduction::ArgMax,
        SW_ANY => Reduction::Any,
        SW_ALL => Reduction::All,
        SW_COUNT_NONZERO => Reduction::CountNonzero,
        _ => bail!(Value, "unknown reduction {code}"),
    })
}

/// Start from `sw_reduce_defaults()`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_reduce_options {
    pub struct_size: usize,
    /// The axes to reduce. `{NULL, 0}`, the default, means all of them.
    pub axes: sw_ints,
    /// What `SW_VAR` and `SW_STD` take from the count before dividing by it.
    pub ddof: f64,
    /// Whether the reduced axes stay, with extent 1.
    pub keepdims: bool,
    /// Where the result is allocated, or NULL.
    pub workspace: *const sw_workspace,
}

/// Reduces into a new row-major tensor. NULL `options` reduce every axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_reduce(
    tensor: Option<&sw_tensor>,
    reduction: sw_reduction,
    options: *const sw_reduce_options,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let mut reduce = Reduce::new(from_code(reduction)?);
        if let Some(sw_reduce_options { axes, ddof, keepdims, workspace, .. }) =
            arguments::options(options)?
        {
            reduce = reduce.keepdims(keepdims).ddof(ddof);
            if !axes.values.is_null() || axes.count > 0 {
                reduce = reduce.axes(&per_axis(axes.values, axes.count, "axes")?);
            }
            if let Some(handle) = workspace.as_ref() {
                reduce = reduce.workspace(&handle.workspace);
            }
        }
        reduce.run(unwrap(tensor)?).map(sw_tensor)
    })
}

/// Statistics of all the elements of some rows, with NaN left out.
pub struct sw_stats {
    stats: Stats,
    /// Made once, since `Stats` gives each figure for all channels at a time.
    channels: Vec<sw_channel_stats>,
}

impl sw_stats {
    fn new(stats: Stats) -> Self {
        let (count, nan_count) = (stats.count(), stats.nan_count());
        let (mean, stddev, min, max) = (stats.mean(), stats.std(), stats.min(), stats.max());
        let channel = |at: usize| sw_channel_stats {
            count: count[at],
            nan_count: nan_count[at],
            mean: mean[at],
            stddev: stddev[at],
            min: min[at].to_f64(),
            max: max[at].to_f64(),
        };
        Self { channels: (0..count.len()).map(channel).collect(), stats }
    }
}

/// The statistics of `rows`: for each index of `*channel_axis`, or of all together if it is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_stats_create(
    rows: Option<&sw_rows>,
    channel_axis: Option<&i64>,
    out: Option<&mut *mut sw_stats>,
) -> sw_status {
    let axis = channel_axis.map(|&axis| axis as isize);
    create(out, || need(rows, "rows")?.with(|rows| sw::stats(rows, axis)).map(sw_stats::new))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_stats_free(stats: Option<Box<sw_stats>>) {
    free(stats);
}

/// The statistics of the rows of both.
#[unsafe(no_mangle)]
pub extern "C" fn sw_stats_merge(
    stats: Option<&sw_stats>,
    other: Option<&sw_stats>,
    out: Option<&mut *mut sw_stats>,
) -> sw_status {
    create(out, || {
        need(stats, "stats")?.stats.merge(&need(other, "other")?.stats).map(sw_stats::new)
    })
}

/// The number of channels, which is 1 without a channel axis.
#[unsafe(no_mangle)]
pub extern "C" fn sw_stats_length(stats: Option<&sw_stats>, out: Option<&mut usize>) -> sw_status {
    answer(out, || Ok(need(stats, "stats")?.channels.len()))
}

/// The statistics of one channel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_channel_stats {
    pub count: u64,
    pub nan_count: u64,
    pub mean: f64,
    pub stddev: f64,
    pub min: f64,
    pub max: f64,
}

/// The figures of one channel.
#[unsafe(no_mangle)]
pub extern "C" fn sw_stats_get(
    stats: Option<&sw_stats>,
    channel: usize,
    out: Option<&mut sw_channel_stats>,
) -> sw_status {
    answer(out, || entry(&need(stats, "stats")?.channels, channel, "channels").copied())
}
