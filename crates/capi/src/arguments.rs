//! From C's pointers and counts to checked values.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use stridewise_core::error::{bail, error};
use stridewise_core::layout::Dims;
use sw::{Layout, MAX_RANK, Result, TensorMut};

/// Integers in an option struct. `values` may be NULL if `count` is 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sw_ints {
    /// The first of them.
    pub values: *const i64,
    /// How many there are.
    pub count: usize,
}

/// Numbers in an option struct. `values` may be NULL if `count` is 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sw_doubles {
    /// The first of them.
    pub values: *const f64,
    /// How many there are.
    pub count: usize,
}

/// The argument called `name`, which must not be null.
pub(crate) fn need<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(Value, "{name} is NULL"))
}

/// `count` items, which need no pointer if there are none.
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if first.is_null() {
        bail!(Value, "{name} is NULL");
    }
    if count > isize::MAX as usize / size_of::<T>() {
        bail!(Overflow, "{name} cannot have {count} entries");
    }
    if !first.is_aligned() {
        bail!(Value, "{name} is misaligned");
    }
    Ok(std::slice::from_raw_parts(first, count))
}

/// One integer for each of `count` axes.
pub(crate) unsafe fn per_axis(first: *const i64, count: usize, name: &str) -> Result<Dims<isize>> {
    if count > MAX_RANK {
        bail!(Value, "{name} has {count} entries, above the rank limit of {MAX_RANK}");
    }
    let fit = |&n: &i64| n.try_into().map_err(|_| error!(Overflow, "{name} holds {n}"));
    items(first, count, name)?.iter().map(fit).collect()
}

/// A shape of `rank` extents.
pub(crate) unsafe fn extents(first: *const i64, rank: usize) -> Result<Dims> {
    let shape = per_axis(first, rank, "shape")?;
    let extents = shape.iter().map(|&extent| extent.try_into().ok()).collect::<Option<_>>();
    extents.ok_or_else(|| error!(Value, "shape {shape:?} has a negative extent"))
}

unsafe fn c_str<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    Ok(CStr::from_ptr(need(text.as_ref().map(|_| text), name)?))
}

pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    c_str(text, name)?.to_str().map_err(|_| error!(Value, "{name} is not UTF-8"))
}

/// A path, which may be any bytes.
pub(crate) unsafe fn path<'a>(path: *const c_char) -> Result<&'a Path> {
    Ok(Path::new(OsStr::from_bytes(c_str(path, "path")?.to_bytes())))
}

/// `text` for C, which cannot hold a zero byte.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Entry `index` of a list of `what`.
pub(crate) fn entry<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    list.get(index)
        .ok_or_else(|| error!(Index, "index {index} is out of range for {} {what}", list.len()))
}

/// An option struct, which begins with its size. A newer caller's is longer, and is understood as
/// long as it leaves the newer fields zero.
pub(crate) unsafe fn options<T: Copy>(options: *const T) -> Result<Option<T>> {
    let Some(&size) = options.cast::<usize>().as_ref() else { return Ok(None) };
    let known = size_of::<T>();
    if !(known..=4096).contains(&size) {
        bail!(Value, "struct_size is {size}, but these options take {known} bytes");
    }
    if items(options.cast::<u8>().add(known), size - known, "options")?
        .iter()
        .any(|&byte| byte != 0)
    {
        bail!(Value, "the options set a field that this release does not know");
    }
    Ok(Some(options.read()))
}

/// A caller's buffer of `capacity` bytes, as the dense destination of `layout`.
pub(crate) unsafe fn destination<'a>(
    buffer: *mut c_void,
    capacity: usize,
    layout: &Layout,
) -> Result<TensorMut<'a>> {
    let (shape, dtype, needed) = (layout.shape(), layout.dtype(), layout.nbytes());
    if capacity < needed {
        bail!(
            Buffer,
            "{dtype} of shape {shape:?} needs {needed} bytes, but the buffer has {capacity}"
        );
    }
    TensorMut::from_raw_parts(address(buffer, layout, "buffer")?, Layout::new(shape, dtype)?)
}

/// The address of the first element of `layout`, which may be null only if there is none.
pub(crate) fn address(data: *const c_void, layout: &Layout, name: &str) -> Result<*mut u8> {
    if data.is_null() && layout.size() > 0 {
        bail!(Value, "{name} is NULL");
    }
    Ok(data.cast_mut().cast())
}

/// Writes `values` to a caller's array of `capacity` integers.
pub(crate) unsafe fn write_ints(
    values: impl ExactSizeIterator<Item = i64>,
    out: *mut i64,
    capacity: usize,
) -> Result<()> {
    if capacity < values.len() {
        bail!(Buffer, "{} entries do not fit a capacity of {capacity}", values.len());
    }
    if out.is_null() && values.len() > 0 {
        bail!(Value, "out is NULL");
    }
    values.enumerate().for_each(|(at, value)| out.add(at).write_unaligned(value));
    Ok(())
}

/// A hash for keying caches within one release.
pub(crate) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
