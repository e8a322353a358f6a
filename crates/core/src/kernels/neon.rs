//! The NEON register.

use std::arch::aarch64::*;

use super::vector::Vector;

impl Vector for uint8x16_t {
    const LANES: usize = 1;

    #[inline(always)]
    unsafe fn load_lanes(first: *const u8, _: *const u8) -> Self {
        // SAFETY: the trait's contract.
        unsafe { vld1q_u8(first) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the trait's contract.
        unsafe { vld1q_u8(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the trait's contract.
        unsafe { vst1q_u8(to, self) }
    }

    #[inline(always)]
    unsafe fn zip<const WIDTH: usize>(self, other: Self) -> (Self, Self) {
        macro_rules! zip {
            ($to:ident, $low:ident, $high:ident, $back:ident) => {
                ($back($low($to(self), $to(other))), $back($high($to(self), $to(other))))
            };
        }
        // SAFETY: the trait's contract.
        unsafe {
            match WIDTH {
                1 => (vzip1q_u8(self, other), vzip2q_u8(self, other)),
                2 => zip!(vreinterpretq_u16_u8, vzip1q_u16, vzip2q_u16, vreinterpretq_u8_u16),
                4 => zip!(vreinterpretq_u32_u8, vzip1q_u32, vzip2q_u32, vreinterpretq_u8_u32),
                _ => zip!(vreinterpretq_u64_u8, vzip1q_u64, vzip2q_u64, vreinterpretq_u8_u64),
            }
        }
    }

    #[inline(always)]
    unsafe fn pick(self, indices: Self) -> Self {
        // SAFETY: the trait's contract.
        unsafe { vqtbl1q_u8(self, indices) }
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the trait's contract.
        unsafe { vorrq_u8(self, other) }
    }
}
