//! Where lanes are kept: each of their numbers in an array of its own, as vectors need them.

use std::mem::MaybeUninit;

use super::Fold;
use crate::kernels::LINE;

/// The most lanes that a fold keeps.
pub(crate) const LANES: usize = 2048;

/// What a fold keeps while it reads: a number, or a struct of them. Many lanes are stored as one
/// array, a *plane*, for each number.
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

/// One number of each of `N` lanes. The gap keeps the same lane of several planes out of one cache set.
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

/// Declares a struct whose fields are lanes, and makes it a [`Lane`] with the planes of each.
macro_rules! lane_struct {
    ($(#[$doc:meta])* $name:ident<$($t:ident),*> { $($(#[$about:meta])* $field:ident: $ty:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name<$($t),*> {
            $($(#[$about])* pub $field: $ty),*
        }

        #[allow(unsafe_code)]
        impl<$($t: Lane),*> Lane for $name<$($t),*> {
            type Planes<const N: usize> = ($(<$ty as Lane>::Planes<N>,)*);

            #[inline(always)]
            unsafe fn load<const N: usize>(planes: &Self::Planes<N>, at: usize) -> Self {
                let ($($field,)*) = planes;
                // SAFETY: storing the struct stored every field.
                unsafe { Self { $($field: Lane::load($field, at)),* } }
            }

            #[inline(always)]
            unsafe fn store<const N: usize>(self, planes: &mut Self::Planes<N>, at: usize) {
                let ($($field,)*) = planes;
                // SAFETY: the caller keeps `at` in range.
                unsafe { $(self.$field.store($field, at);)* }
            }
        }
    };
}
pub(crate) use lane_struct;

/// The storage for `N` lanes of a fold.
pub(crate) type Planes<F, const N: usize = LANES> = <<F as Fold>::Lane as Lane>::Planes<N>;
