//! The copy engine: convert and take.

use sw::{Constant, Convert, Result, Take};

use crate::arguments::{self, items, need, per_axis, sw_doubles, sw_ints};
use crate::dtype::{from_optional_code, sw_dtype};
use crate::status::{create, guard, sw_status};
use crate::tensor::{sw_tensor, unwrap};
use crate::workspace::sw_workspace;

/// One pass that gives `(x * scale - mean) / std`, permuted and cast. Start from
/// `sw_convert_defaults()`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_convert_options {
    pub struct_size: usize,
    /// Axis `i` of the result is the source's axis `permute.values[i]`. None keeps the order.
    pub permute: sw_ints,
    /// None, one number, or one for each index of `channel_axis`; `mean` and `stddev` likewise.
    pub scale: sw_doubles,
    pub mean: sw_doubles,
    pub stddev: sw_doubles,
    /// An axis of the source. The default is -1, its last.
    pub channel_axis: i64,
    /// 0 keeps the source's dtype, or gives float32 for normalised integers.
    pub dtype: sw_dtype,
    /// Clamps to the result's finite range instead of failing or overflowing.
    pub saturate: bool,
    /// Where results are allocated, or NULL.
    pub workspace: *const sw_workspace,
}

pub(crate) unsafe fn read_options(options: *const sw_convert_options) -> Result<Convert> {
    let Some(options) = arguments::options(options)? else { return Ok(Convert::new()) };
    let mut convert =
        Convert::new().channel_axis(options.channel_axis as isize).saturate(options.saturate);
    if options.permute.count > 0 {
        convert =
            convert.permute(&per_axis(options.permute.values, options.permute.count, "permute")?);
    }
    type Setter = fn(Convert, Constant) -> Convert;
    let constants: [(_, _, Setter); 3] = [
        ("scale", options.scale, Convert::scale),
        ("mean", options.mean, Convert::mean),
        ("stddev", options.stddev, Convert::std),
    ];
    for (name, given, set) in constants {
        convert = match items(given.values, given.count, name)? {
            [] => convert,
            &[uniform] => set(convert, uniform.into()),
            per_channel => set(convert, per_channel.into()),
        };
    }
    if let Some(dtype) = from_optional_code(options.dtype)? {
        convert = convert.dtype(dtype);
    }
    if let Some(handle) = options.workspace.as_ref() {
        convert = convert.workspace(&handle.workspace);
    }
    Ok(convert)
}

/// Converts into a new row-major tensor. With NULL `options` that is a plain copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_convert(
    tensor: Option<&sw_tensor>,
    options: *const sw_convert_options,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || read_options(options)?.run(unwrap(tensor)?).map(sw_tensor))
}

/// Converts into `destination`, which has the result's shape and any strides, sets the dtype, and
/// may overlap `tensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_convert_into(
    tensor: Option<&sw_tensor>,
    options: *const sw_convert_options,
    destination: Option<&sw_tensor>,
) -> sw_status {
    guard(|| {
        let mut out = need(destination, "destination")?.0.to_mut_shared()?;
        read_options(options)?.run_into(unwrap(tensor)?, &mut out)
    })
}

/// Gathers the slices at `indices` along `axis` into a new tensor. `workspace` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_take(
    tensor: Option<&sw_tensor>,
    axis: i64,
    indices: *const i64,
    count: usize,
    workspace: Option<&sw_workspace>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        let mut take = Take::new().axis(axis as isize);
        if let Some(handle) = workspace {
            take = take.workspace(&handle.workspace);
        }
        take.run(unwrap(tensor)?, items(indices, count, "indices")?).map(sw_tensor)
    })
}
