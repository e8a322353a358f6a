//! Aligned blocks of our own memory, and the pool that recycles the large ones.
//!
//! The first touch of a fresh page costs more than any kernel that writes it, so large blocks ask
//! for huge pages and are kept for the next output of about their size.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use memmap2::{MmapMut, MmapRaw};

use super::{ALIGNMENT, Buffer, out_of_memory, try_vec};
use crate::error::Result;
use crate::process::{PerProcess, Setting, count_from_env};
use crate::threads::lock;

/// From here up the system allocator would hand back fresh pages, so we map and recycle our own.
const MAPPED_FROM: usize = 128 << 10;
const HUGE_FROM: usize = 4 << 20;
const HUGE_PAGE: usize = 2 << 20;
const DEFAULT_LIMIT: usize = 512 << 20;
/// Bounds the search for a block that fits. A stream frees hundreds at a time, with each buffer.
const MOST_IDLE_BLOCKS: usize = 512;

static LIMIT: Setting = Setting::new();
static IDLE: PerProcess<Mutex<VecDeque<Mapping>>> = PerProcess::new();

/// The most bytes of freed output memory that are kept for reuse.
///
/// At first that is `STRIDEWISE_POOL_BYTES`, or else 512 MiB.
pub fn get_pool_limit() -> usize {
    LIMIT.get(|| count_from_env("STRIDEWISE_POOL_BYTES").unwrap_or(DEFAULT_LIMIT))
}

/// Sets the most bytes of freed output memory that are kept for reuse, and frees the excess.
pub fn set_pool_limit(nbytes: usize) {
    LIMIT.set(nbytes);
    recycle(None);
}

/// `len` bytes of anything, which start on a cache line.
///
/// # Safety
///
/// Every byte must be written before it is read or handed to a user.
#[inline]
pub(super) unsafe fn uninit(len: usize) -> Result<Buffer> {
    if len >= MAPPED_FROM {
        return mapped(len);
    }
    // Asking the system's allocator for alignment takes it off its fast path, so a little more is
    // asked for and the start is rounded up.
    let mut heap = try_vec::<MaybeUninit<u8>>(len + ALIGNMENT)?;
    let start = align(heap.as_mut_ptr().cast(), ALIGNMENT);
    // SAFETY: the vector owns `len` bytes from `start`, which the caller writes.
    Ok(unsafe { Buffer::owned(start, len, heap) })
}

/// `len` bytes that are safe to read. Only a small block is cleared: a mapping starts as zeros, and
/// its earlier users wrote nothing but whole values to it.
pub(super) fn initialised(len: usize) -> Result<Buffer> {
    if len < MAPPED_FROM { zeroed(len) } else { mapped(len) }
}

fn mapped(len: usize) -> Result<Buffer> {
    Ok(reuse(len).map_or_else(|| Mapping::new(len, len >= HUGE_FROM), Ok)?.lend(len))
}

/// `len` zeros, whose pages cost nothing until they are touched.
pub(crate) fn zeroed(len: usize) -> Result<Buffer> {
    if len >= MAPPED_FROM {
        return Ok(Mapping::new(len, false)?.lend(len));
    }
    // SAFETY: the bytes are ours alone, and are filled at once.
    unsafe { uninit(len).inspect(|bytes| bytes.as_ptr().cast_mut().write_bytes(0, len)) }
}

/// A mapping that is in use, and then goes back to the pool.
struct Lent(Option<Mapping>);

impl Drop for Lent {
    fn drop(&mut self) {
        recycle(self.0.take().filter(Mapping::is_worth_keeping));
    }
}

struct Mapping {
    map: MmapRaw,
    capacity: usize,
    huge: bool,
}

impl Mapping {
    fn new(len: usize, huge: bool) -> Result<Self> {
        // Rounding up lets the block serve the slightly larger batches that follow.
        let grain = if huge { HUGE_PAGE } else { MAPPED_FROM / 2 };
        let capacity = len.checked_next_multiple_of(grain).ok_or_else(|| out_of_memory(len))?;
        let slack = if huge { HUGE_PAGE } else { 0 };
        let map =
            MmapMut::map_anon(capacity.saturating_add(slack)).map_err(|_| out_of_memory(len))?;
        #[cfg(target_os = "linux")]
        if huge {
            // Only a hint: a kernel without huge pages gives small ones.
            _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { map: map.into(), capacity, huge })
    }

    fn lend(self, len: usize) -> Buffer {
        assert!(len <= self.capacity);
        let start = align(self.map.as_mut_ptr(), if self.huge { HUGE_PAGE } else { ALIGNMENT });
        // SAFETY: the mapping has `capacity` bytes from `start`, and nothing else refers to them.
        unsafe { Buffer::owned(start, len, Lent(Some(self))) }
    }

    /// Large zeroed blocks have small pages, which would slow every later user.
    fn is_worth_keeping(&self) -> bool {
        (self.huge || self.capacity <= HUGE_FROM) && self.capacity <= get_pool_limit()
    }
}

/// Asks for huge pages behind `memory`, if it is large. A lookup anywhere in a large table otherwise
/// waits longer for its page's address than for its value.
#[inline]
pub(super) fn prefer_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    if size_of_val(memory) >= HUGE_FROM {
        let first = memory.as_mut_ptr().cast::<u8>();
        let start = align(first, HUGE_PAGE);
        let len = (size_of_val(memory) - (start.addr() - first.addr())) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: these pages lie within `memory`, and the advice changes none of their bytes. It is
        // only a hint, so its failure does not matter.
        unsafe { libc::madvise(start.cast(), len, libc::MADV_HUGEPAGE) };
    }
    _ = memory;
}

fn align(pointer: *mut u8, to: usize) -> *mut u8 {
    pointer.wrapping_add(pointer.addr().wrapping_neg() % to)
}

/// Takes the smallest idle block of `len` to `2 * len` bytes, the latest of equals. If there is
/// none, a slightly smaller one is freed, since the block about to be made supersedes it.
fn reuse(len: usize) -> Option<Mapping> {
    let mut idle = lock(IDLE.get());
    let sized = |low: usize, high: usize| {
        let fitting = (0..idle.len()).rev().filter(|&i| (low..=high).contains(&idle[i].capacity));
        fitting.min_by_key(|&i| idle[i].capacity)
    };
    let found = sized(len, len.saturating_mul(2)).or_else(|| sized(len / 2 + 1, len))?;
    let mapping = idle.remove(found);
    drop(idle);
    mapping.filter(|mapping| mapping.capacity >= len)
}

/// Adds a block to the pool, and frees the oldest ones that are over its limits.
fn recycle(mapping: Option<Mapping>) {
    let limit = get_pool_limit();
    let mut idle = lock(IDLE.get());
    idle.extend(mapping);
    let mut total: usize = idle.iter().map(|mapping| mapping.capacity).sum();
    let mut excess = Vec::new();
    while (total > limit || idle.len() > MOST_IDLE_BLOCKS)
        && let Some(oldest) = idle.pop_front()
    {
        total -= oldest.capacity;
        excess.push(oldest);
    }
    // Unmapping is slow, so it waits until the lock is free.
    drop(idle);
}
