//! Where lanes are kept: each of their numbers in an array of its own, as vectors need them.

use std::mem::MaybeUninit;

use super::Fold;
use crate::kernels::LINE;

/// The most lanes that a fold keeps.
pub(crate) const LANES: usize = 2048;

/// A number or a tuple of them. Many of it are stored as one plane for each number.
pub(crate) trait Lane: Copy {
    /// Valid when uninitialised.
    type Planes<const N: usize>;

    /// # Safety
    ///
    /// Lane `at` must have been stored.
    unsafe fn load<const N: usize>(planes: &Self::Planes<N>, at: usize) -> Self;

    /// # Safety
    ///
    /// `at` must be below `N`.
    unsafe fn store<const N: usize>(self, planes: &mut Self::Planes<N>, at: usize);
}

/// The gap keeps the same lane of several planes out of one cache set.
#[repr(C, align(64))]
pub(crate) struct Plane<T, const N: usize = LANES> {
    pub(super) lanes: [MaybeUninit<T>; N],
    _gap: MaybeUninit<[u8; 3 * LINE]>,
}

macro_rules! number_lanes {
    ($($number:ty),*) => {$(
        impl Lane for $number {
            type Planes<const N: usize> = Plane<Self, N>;

            #[inline(always)]
            unsafe fn load<const N: usize>(plane: &Plane<Self, N>, at: usize) -> Self {
                // SAFETY: the caller has stored this lane.
                unsafe { plane.lanes.get_unchecked(at).assume_init() }
            }

            #[inline(always)]
            unsafe fn store<const N: usize>(self, plane: &mut Plane<Self, N>, at: usize) {
                // SAFETY: the caller keeps `at` in range.
                unsafe { plane.lanes.get_unchecked_mut(at).write(self) };
            }
        }
    )*};
}

number_lanes!(u8, u16, u32, i8, i16, i32, i64, f32, f64);

impl<A: Lane, B: Lane> Lane for (A, B) {
    type Planes<const N: usize> = (A::Planes<N>, B::Planes<N>);

    #[inline(always)]
    unsafe fn load<const N: usize>(planes: &Self::Planes<N>, at: usize) -> Self {
        // SAFETY: storing the pair stored both halves.
        unsafe { (A::load(&planes.0, at), B::load(&planes.1, at)) }
    }

    #[inline(always)]
    unsafe fn store<const N: usize>(self, planes: &mut Self::Planes<N>, at: usize) {
        // SAFETY: the caller keeps `at` in range.
        unsafe { (self.0.store(&mut planes.0, at), self.1.store(&mut planes.1, at)) };
    }
}

pub(crate) type Planes<F, const N: usize = LANES> = <<F as Fold>::Lane as Lane>::Planes<N>;
