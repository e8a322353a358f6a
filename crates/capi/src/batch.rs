//! Padded and packed batches.

use std::ffi::c_void;

use stridewise_core::error::{bail, error};
use sw::{Collate, Extents, Layout, Nulls, Packing, Padding, Result, Side, Tensor, TensorMut};

use crate::arguments::{self, destination, need, per_axis, sw_ints};
use crate::column::sw_rows;
use crate::convert::{self, sw_convert_options};
use crate::dtype::{from_code, sw_dtype};
use crate::layout::sw_layout;
use crate::status::{answer, create, free, sw_status};
use crate::tensor::sw_tensor;

/// Every option speaks of a row's own axes, before any permutation and without the batch axis.
/// Start from `sw_collate_defaults()`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_collate_options {
    pub struct_size: usize,
    /// How each row is converted, or NULL. Its workspace holds whatever the batch allocates.
    pub convert: *const sw_convert_options,
    /// Keeps at most this much. One entry is for the first axis; otherwise there is one for each
    /// axis, with -1 for no change. `pad_to` and `multiple_of` likewise.
    pub truncate_to: sw_ints,
    /// Then pads to at least this.
    pub pad_to: sw_ints,
    /// Then rounds up to a multiple of this.
    pub multiple_of: sw_ints,
    /// What rows must look like, with -1 for any extent.
    pub shape: sw_ints,
    /// In the result's units. Its dtype must hold the value.
    pub pad_value: f64,
    /// For `sw_pack`: what replaces each row's first element, or NULL.
    pub first_value: *const f64,
    /// Pads the first axis at its start.
    pub pad_left: bool,
    /// Drops the start of the first axis, not its end.
    pub truncate_left: bool,
    /// Makes a null row all padding, not an error.
    pub pad_nulls: bool,
}

unsafe fn open_extents(given: sw_ints, name: &str) -> Result<Vec<Option<usize>>> {
    let extent = |extent: isize| match extent {
        -1 => Ok(None),
        _ => extent.try_into().map(Some).map_err(|_| error!(Value, "{name} cannot be {extent}")),
    };
    per_axis(given.values, given.count, name)?.into_iter().map(extent).collect()
}

unsafe fn read_options(options: *const sw_collate_options) -> Result<Collate> {
    let Some(options) = arguments::options(options)? else { return Ok(Collate::new()) };
    let side = |left| if left { Side::Left } else { Side::Right };
    let mut collate = Collate::new()
        .convert(convert::read_options(options.convert)?)
        .pad_value(options.pad_value)
        .pad_side(side(options.pad_left))
        .truncate_side(side(options.truncate_left))
        .nulls(if options.pad_nulls { Nulls::Pad } else { Nulls::Error });
    type Setter = fn(Collate, Extents) -> Collate;
    let limits: [(_, _, Setter); 3] = [
        ("truncate_to", options.truncate_to, Collate::truncate_to),
        ("pad_to", options.pad_to, Collate::pad_to),
        ("multiple_of", options.multiple_of, Collate::multiple_of),
    ];
    for (name, given, set) in limits {
        let extents = open_extents(given, name)?;
        collate = match *extents {
            [] | [None] => collate,
            [Some(first)] => set(collate, first.into()),
            _ => set(collate, extents.into()),
        };
    }
    if options.shape.count > 0 {
        collate = collate.shape(&open_extents(options.shape, "shape")?);
    }
    if let Some(&value) = options.first_value.as_ref() {
        collate = collate.first_value(value);
    }
    Ok(collate)
}

/// The values of a padded or a packed batch, and what tells its rows apart.
pub struct sw_batch {
    values: Tensor,
    rows: Arrangement,
}

enum Arrangement {
    Padded(Padding),
    Packed(Packing),
}

fn padding(batch: Option<&sw_batch>) -> Result<&Padding> {
    match &need(batch, "batch")?.rows {
        Arrangement::Padded(padding) => Ok(padding),
        Arrangement::Packed(_) => bail!(Value, "a packed batch has offsets, not padding"),
    }
}

fn packing(batch: Option<&sw_batch>) -> Result<&Packing> {
    match &need(batch, "batch")?.rows {
        Arrangement::Packed(packing) => Ok(packing),
        Arrangement::Padded(_) => bail!(Value, "a padded batch has lengths, not offsets"),
    }
}

/// The batch that `write` puts in the caller's buffer, which it borrows.
unsafe fn in_buffer(
    buffer: *mut c_void,
    capacity: usize,
    layout: Layout,
    write: impl FnOnce(&mut TensorMut<'_>) -> Result<Arrangement>,
) -> Result<sw_batch> {
    let rows = write(&mut destination(buffer, capacity, &layout)?)?;
    Ok(sw_batch { values: Tensor::from_raw_parts(buffer.cast(), layout, true, ()), rows })
}

/// The layout of the values that `sw_collate` would give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_collate_layout(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || {
        need(rows, "rows")?.with(|rows| Ok((&read_options(options)?.layout(rows)?).into()))
    })
}

/// Truncates, converts and pads the rows into a new batch, in one pass. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_collate(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    out: Option<&mut *mut sw_batch>,
) -> sw_status {
    create(out, || {
        let padded = need(rows, "rows")?.with(|rows| read_options(options)?.run(rows))?;
        Ok(sw_batch { values: padded.values, rows: Arrangement::Padded(padded.padding) })
    })
}

/// As `sw_collate`, with the values row-major at the start of a buffer of `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_collate_into(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    buffer: *mut c_void,
    capacity: usize,
    out: Option<&mut *mut sw_batch>,
) -> sw_status {
    create(out, || {
        let collate = read_options(options)?;
        need(rows, "rows")?.with(|rows| {
            in_buffer(buffer, capacity, collate.layout(&rows)?, |values| {
                collate.run_into(rows, values).map(Arrangement::Padded)
            })
        })
    })
}

/// The layout of the values that `sw_pack` would give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_pack_layout(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    out: Option<&mut sw_layout>,
) -> sw_status {
    answer(out, || {
        need(rows, "rows")?.with(|rows| Ok((&read_options(options)?.pack_layout(rows)?).into()))
    })
}

/// Joins the rows along their first axis, without padding. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_pack(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    out: Option<&mut *mut sw_batch>,
) -> sw_status {
    create(out, || {
        let packed = need(rows, "rows")?.with(|rows| read_options(options)?.pack(rows))?;
        Ok(sw_batch { values: packed.values, rows: Arrangement::Packed(packed.packing) })
    })
}

/// As `sw_pack`, with the values row-major at the start of a buffer of `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_pack_into(
    rows: Option<&sw_rows>,
    options: *const sw_collate_options,
    buffer: *mut c_void,
    capacity: usize,
    out: Option<&mut *mut sw_batch>,
) -> sw_status {
    create(out, || {
        let collate = read_options(options)?;
        need(rows, "rows")?.with(|rows| {
            in_buffer(buffer, capacity, collate.pack_layout(&rows)?, |values| {
                collate.pack_into(rows, values).map(Arrangement::Packed)
            })
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_free(batch: Option<Box<sw_batch>>) {
    free(batch);
}

/// The values. If they lie in the caller's buffer, the tensor borrows that.
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_values(
    batch: Option<&sw_batch>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || Ok(sw_tensor(need(batch, "batch")?.values.clone())))
}

/// Padded: each row's shape after truncation, int64 [batch, rank].
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_shapes(
    batch: Option<&sw_batch>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || padding(batch)?.shapes().map(sw_tensor))
}

/// Padded: each row's first extent after truncation, int64 [batch].
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_lengths(
    batch: Option<&sw_batch>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || padding(batch)?.lengths().map(sw_tensor))
}

/// Padded: one on real data and zero on padding, over the batch axis and a row's listed axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_batch_mask(
    batch: Option<&sw_batch>,
    axes: *const i64,
    count: usize,
    dtype: sw_dtype,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || {
        padding(batch)?.mask(&per_axis(axes, count, "axes")?, from_code(dtype)?).map(sw_tensor)
    })
}

/// Packed: where each row begins and the last ends, int32 [batch + 1].
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_offsets(
    batch: Option<&sw_batch>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || packing(batch)?.offsets().map(sw_tensor))
}

/// Packed: each item's position within its row, int64.
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_positions(
    batch: Option<&sw_batch>,
    out: Option<&mut *mut sw_tensor>,
) -> sw_status {
    create(out, || packing(batch)?.positions().map(sw_tensor))
}

/// Packed: the length of the longest row.
#[unsafe(no_mangle)]
pub extern "C" fn sw_batch_max_length(
    batch: Option<&sw_batch>,
    out: Option<&mut usize>,
) -> sw_status {
    answer(out, || packing(batch).map(Packing::max_length))
}
