//! What holds for the whole process.

use std::ffi::c_char;

use crate::status::{guard, sw_status};

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sw_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// How many threads an operation may use, its caller included.
#[unsafe(no_mangle)]
pub extern "C" fn sw_get_num_threads() -> usize {
    sw::get_num_threads()
}

/// Sets that number, from 1 to 1024. With 1 no thread is ever started. Results never depend on it.
#[unsafe(no_mangle)]
pub extern "C" fn sw_set_num_threads(count: usize) -> sw_status {
    guard(|| sw::set_num_threads(count))
}

/// Caps the bytes of freed output memory that are kept for reuse.
#[unsafe(no_mangle)]
pub extern "C" fn sw_set_pool_limit(nbytes: usize) -> sw_status {
    guard(|| {
        sw::set_pool_limit(nbytes);
        Ok(())
    })
}
