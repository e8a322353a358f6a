//! Private methods that the other crates may call. Each is documented where it is defined.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt::Display;
use std::ops::Range;

use super::{Allocator, Dims, Kind, SharedAllocator, Transform};
use crate::dlpack::DLDevice;
use crate::{
    Buffer, Convert, DType, Element, Error, Layout, Result, Scalar, Tensor, TensorMut, TensorRef,
};

pub trait TensorRefMethods {
    fn for_each_block(
        &self,
        max_bytes: usize,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>;
    fn byte_swapped(&self) -> Result<Tensor>;
    fn may_overlap(&self, other: &TensorRef<'_>) -> bool;
}

impl TensorRefMethods for TensorRef<'_> {
    fn for_each_block(
        &self,
        max_bytes: usize,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        Self::for_each_block(self, max_bytes, sink)
    }
    fn byte_swapped(&self) -> Result<Tensor> {
        Self::byte_swapped(self)
    }
    fn may_overlap(&self, other: &TensorRef<'_>) -> bool {
        Self::may_overlap(self, other)
    }
}

pub trait TensorMethods: Sized {
    /// # Safety
    ///
    /// That of the method of this name.
    unsafe fn from_byte_strides(
        first: *const u8,
        shape: &[usize],
        byte_strides: &[isize],
        dtype: DType,
        swap: bool,
    ) -> Result<Self>;
    /// # Safety
    ///
    /// That of the method of this name.
    unsafe fn uninit(shape: &[usize], dtype: DType, allocator: impl Allocator) -> Result<Self>;
    fn from_values<T: Element>(
        values: impl Iterator<Item = T>,
        shape: &[usize],
        allocator: impl Allocator,
    ) -> Result<Self>;
    fn zeroed(shape: &[usize], dtype: DType, allocator: impl Allocator) -> Result<Self>;
    fn to_buffer(&self) -> Buffer;
    /// # Safety
    ///
    /// That of the method of this name.
    unsafe fn to_mut_shared(&self) -> Result<TensorMut<'_>>;
}

impl TensorMethods for Tensor {
    unsafe fn from_byte_strides(
        first: *const u8,
        shape: &[usize],
        byte_strides: &[isize],
        dtype: DType,
        swap: bool,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_byte_strides(first, shape, byte_strides, dtype, swap) }
    }
    #[inline]
    unsafe fn uninit(shape: &[usize], dtype: DType, allocator: impl Allocator) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::uninit(shape, dtype, allocator) }
    }
    fn from_values<T: Element>(
        values: impl Iterator<Item = T>,
        shape: &[usize],
        allocator: impl Allocator,
    ) -> Result<Self> {
        Self::from_values(values, shape, allocator)
    }
    fn zeroed(shape: &[usize], dtype: DType, allocator: impl Allocator) -> Result<Self> {
        Self::zeroed(shape, dtype, allocator)
    }
    fn to_buffer(&self) -> Buffer {
        Self::to_buffer(self)
    }
    unsafe fn to_mut_shared(&self) -> Result<TensorMut<'_>> {
        // SAFETY: the caller's promise.
        unsafe { Self::to_mut_shared(self) }
    }
}

pub trait ConvertMethods: Sized {
    fn axes(&self, rank: usize) -> Result<Dims>;
    fn set(
        &mut self,
        permute: Option<&[isize]>,
        dtype: Option<DType>,
        channel_axis: isize,
        saturate: bool,
    );
    fn asked_dtype(&self) -> Option<DType>;
    fn asked_rank(&self) -> Option<usize>;
    fn keeping_channels(&self, count: usize, from_end: bool) -> Self;
    fn normalises(&self) -> bool;
    fn batch_allocator(&self) -> SharedAllocator;
    fn with_allocator(self, allocator: SharedAllocator) -> Self;
    fn result_dtype(&self, from: DType, out: Option<DType>) -> Result<DType>;
    fn followed_axis(&self, rank: usize) -> Result<Option<usize>>;
    fn check_channels(&self, shape: &[usize]) -> Result<()>;
    fn transform(&self, from: DType, to: DType, rank: usize) -> Result<Transform>;
}

impl ConvertMethods for Convert {
    #[inline]
    fn axes(&self, rank: usize) -> Result<Dims> {
        Self::axes(self, rank)
    }
    #[inline]
    fn set(
        &mut self,
        permute: Option<&[isize]>,
        dtype: Option<DType>,
        channel_axis: isize,
        saturate: bool,
    ) {
        Self::set(self, permute, dtype, channel_axis, saturate);
    }
    #[inline]
    fn asked_dtype(&self) -> Option<DType> {
        Self::asked_dtype(self)
    }
    #[inline]
    fn asked_rank(&self) -> Option<usize> {
        Self::asked_rank(self)
    }
    #[inline]
    fn keeping_channels(&self, count: usize, from_end: bool) -> Self {
        Self::keeping_channels(self, count, from_end)
    }
    #[inline]
    fn normalises(&self) -> bool {
        Self::normalises(self)
    }
    #[inline]
    fn batch_allocator(&self) -> SharedAllocator {
        Self::batch_allocator(self)
    }
    fn with_allocator(self, allocator: SharedAllocator) -> Self {
        Self::with_allocator(self, allocator)
    }
    #[inline]
    fn result_dtype(&self, from: DType, out: Option<DType>) -> Result<DType> {
        Self::result_dtype(self, from, out)
    }
    #[inline]
    fn followed_axis(&self, rank: usize) -> Result<Option<usize>> {
        Self::followed_axis(self, rank)
    }
    #[inline]
    fn check_channels(&self, shape: &[usize]) -> Result<()> {
        Self::check_channels(self, shape)
    }
    #[inline]
    fn transform(&self, from: DType, to: DType, rank: usize) -> Result<Transform> {
        Self::transform(self, from, to, rank)
    }
}

pub trait DLDeviceMethods: Sized {
    fn check_host(self) -> Result<()>;
}

impl DLDeviceMethods for DLDevice {
    fn check_host(self) -> Result<()> {
        Self::check_host(self)
    }
}

pub trait DTypeMethods: Sized {
    fn kind(self) -> Kind;
    fn component(self) -> Self;
    fn of_kind(kind: Kind, size: usize) -> Option<Self>;
}

impl DTypeMethods for DType {
    #[inline]
    fn kind(self) -> Kind {
        Self::kind(self)
    }
    #[inline]
    fn component(self) -> Self {
        Self::component(self)
    }
    #[inline]
    fn of_kind(kind: Kind, size: usize) -> Option<Self> {
        Self::of_kind(kind, size)
    }
}

pub trait ScalarMethods: Sized {
    fn encode(self, dtype: DType) -> Result<[u8; 16]>;
    fn decode(dtype: DType, bytes: &[u8]) -> Self;
}

impl ScalarMethods for Scalar {
    fn encode(self, dtype: DType) -> Result<[u8; 16]> {
        Self::encode(self, dtype)
    }
    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        Self::decode(dtype, bytes)
    }
}

pub trait ErrorMethods: Sized {
    fn within(self, place: impl Display) -> Self;
    fn at_row(self, row: usize) -> Self;
    fn rename_row(self, name: impl FnOnce(usize) -> String) -> Self;
    fn renumber_row(self, renumber: impl FnOnce(usize) -> usize) -> Self;
    fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self;
    fn os(code: i32, message: impl Into<String>) -> Self;
    fn into_format(self) -> Self;
}

impl ErrorMethods for Error {
    fn within(self, place: impl Display) -> Self {
        Self::within(self, place)
    }
    fn at_row(self, row: usize) -> Self {
        Self::at_row(self, row)
    }
    fn rename_row(self, name: impl FnOnce(usize) -> String) -> Self {
        Self::rename_row(self, name)
    }
    fn renumber_row(self, renumber: impl FnOnce(usize) -> usize) -> Self {
        Self::renumber_row(self, renumber)
    }
    fn caused_by(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::caused_by(self, cause)
    }
    fn os(code: i32, message: impl Into<String>) -> Self {
        Self::os(code, message)
    }
    fn into_format(self) -> Self {
        Self::into_format(self)
    }
}

pub trait LayoutMethods: Sized {
    fn reach(&self) -> Range<isize>;
    fn pick(&self, axes: &[usize]) -> Self;
}

impl LayoutMethods for Layout {
    fn reach(&self) -> Range<isize> {
        Self::reach(self)
    }
    #[inline]
    fn pick(&self, axes: &[usize]) -> Self {
        Self::pick(self, axes)
    }
}

pub trait BufferMethods: Sized {
    fn owner<T: Any>(&self) -> Option<&T>;
    /// # Safety
    ///
    /// That of the method of this name.
    unsafe fn uninit(len: usize, allocator: impl Allocator) -> Result<Self>;
}

impl BufferMethods for Buffer {
    fn owner<T: Any>(&self) -> Option<&T> {
        Self::owner(self)
    }
    #[inline]
    unsafe fn uninit(len: usize, allocator: impl Allocator) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { allocator.allocate(len) }
    }
}
