//! A buffer seen through a layout. Nothing here copies.
#![allow(unsafe_code)]

mod borrowed;

use std::any::Any;

use crate::dtype::{DType, Element};
use crate::error::{Result, bail};
use crate::layout::{Index, Layout};
use crate::memory::{Allocator, Buffer, SharedAllocator, Workspace, zeroed};
pub use borrowed::{TensorMut, TensorRef};

/// A strided view that shares ownership of its memory. Cloning it copies no elements.
///
/// ```
/// # use stridewise_core::tensor::Tensor;
/// let matrix = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], &[2, 3])?;
/// let columns = matrix.permute(&[1, 0])?;
/// assert_eq!(columns.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    buffer: Buffer,
    /// The first element's place in the buffer, in bytes.
    offset: usize,
    layout: Layout,
}

impl Tensor {
    /// The tensor whose first element lies `offset` bytes into `buffer`. It may be misaligned.
    #[inline]
    pub fn from_buffer(buffer: Buffer, offset: usize, layout: Layout) -> Result<Self> {
        let reach = layout.reach();
        let end = offset.checked_add_signed(reach.end).filter(|&end| end <= buffer.len());
        if offset.checked_add_signed(reach.start).is_none() || end.is_none() {
            let (shape, strides, dtype) = (layout.shape(), layout.strides(), layout.dtype());
            bail!(
                Value,
                "{dtype} of shape {shape:?} and strides {strides:?} at byte {offset} reaches \
                 outside a buffer of {} bytes",
                buffer.len()
            );
        }
        Ok(Self { buffer, offset, layout })
    }

    /// Takes over a vector of row-major values without copying it.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = borrowed::dense_layout::<T>(shape, values.len())?;
        Self::from_buffer(Buffer::from_vec(values), 0, layout)
    }

    /// Wraps foreign memory whose first element is at `first`. `owner` is dropped, on any thread,
    /// when the last view dies.
    ///
    /// # Safety
    ///
    /// That of [`Buffer::from_raw_parts`], for every byte from the lowest element to the highest.
    pub unsafe fn from_raw_parts(
        first: *mut u8,
        layout: Layout,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Self {
        let reach = layout.reach();
        let lowest = first.wrapping_offset(reach.start);
        // SAFETY: the caller vouches for exactly these bytes.
        let buffer = unsafe { Buffer::from_raw_parts(lowest, reach.len(), writable, owner) };
        Self { buffer, offset: reach.start.unsigned_abs(), layout }
    }

    /// A row-major tensor of zeros, whose pages cost nothing until they are touched.
    pub fn zeros(shape: &[usize], dtype: DType) -> Result<Self> {
        let layout = Layout::new(shape, dtype)?;
        Self::from_buffer(zeroed(layout.nbytes())?, 0, layout)
    }

    /// A new row-major tensor with whatever its memory last held.
    ///
    /// # Safety
    ///
    /// Every element must be written before the tensor is read or handed to a user.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn uninit(shape: &[usize], dtype: DType, allocator: impl Allocator) -> Result<Self> {
        let layout = Layout::new(shape, dtype)?;
        // SAFETY: the elements are all of the bytes, and the caller writes them.
        let buffer = unsafe { allocator.allocate(layout.nbytes())? };
        Ok(Self { buffer, offset: 0, layout })
    }

    /// A new row-major tensor of the first values that `values` yields, which must be enough.
    #[doc(hidden)]
    pub fn from_values<T: Element>(
        values: impl Iterator<Item = T>,
        shape: &[usize],
        allocator: impl Allocator,
    ) -> Result<Self> {
        // SAFETY: the tensor is only returned once every element has been written.
        let tensor = unsafe { Self::uninit(shape, T::DTYPE, allocator)? };
        let (first, len) = (tensor.as_ptr().cast::<T>().cast_mut(), tensor.layout.size());
        let written = values.take(len).fold(0, |index, value| {
            // SAFETY: the memory is new and aligned, and `index` is below `len`.
            unsafe { first.add(index).write(value) };
            index + 1
        });
        assert_eq!(written, len, "too few values for shape {shape:?}");
        Ok(tensor)
    }

    /// The dtype, shape and strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The address of the first element, which may be misaligned.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.buffer.as_ptr().wrapping_add(self.offset)
    }

    /// Whether the elements must not be written.
    #[inline]
    pub fn is_readonly(&self) -> bool {
        !self.buffer.is_writable()
    }

    /// The same view, read-only.
    pub fn into_readonly(self) -> Self {
        Self { buffer: self.buffer.into_readonly(), ..self }
    }

    /// The bytes from the lowest element to the highest: of a contiguous tensor, its elements.
    #[doc(hidden)]
    pub fn to_buffer(&self) -> Buffer {
        let reach = self.layout.reach();
        let at = |distance| self.offset.wrapping_add_signed(distance);
        self.buffer.slice(at(reach.start)..at(reach.end)).expect("invariant 4")
    }

    /// Borrows the tensor for reading.
    #[inline]
    pub fn to_ref(&self) -> TensorRef<'_> {
        // SAFETY: by invariant 4 the buffer covers the layout, and `self` keeps it alive.
        unsafe { TensorRef::from_raw_parts(self.as_ptr(), self.layout.clone()) }
    }

    /// Borrows the tensor for writing. It must be writable and the only view of its memory.
    pub fn to_mut(&mut self) -> Result<TensorMut<'_>> {
        if !self.is_readonly() && !self.buffer.is_unique() {
            bail!(Buffer, "cannot write to a tensor while other views share its memory");
        }
        // SAFETY: no other view exists, and this one is borrowed mutably.
        unsafe { self.to_mut_shared() }
    }

    /// Borrows the tensor for writing although other views may exist, as foreign callers need.
    ///
    /// # Safety
    ///
    /// Nothing else may use the elements meanwhile, except as the source of the same operation.
    #[doc(hidden)]
    pub unsafe fn to_mut_shared(&self) -> Result<TensorMut<'_>> {
        if self.is_readonly() {
            bail!(Value, "cannot write to a read-only tensor");
        }
        // SAFETY: the buffer is writable and covers the layout; the caller rules out other uses.
        unsafe { TensorMut::from_raw_parts(self.as_ptr().cast_mut(), self.layout.clone()) }
    }

    /// The elements of a row-major, aligned tensor of `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.to_ref().as_slice()
    }

    /// The view that a basic index selects, as in NumPy.
    pub fn index(&self, index: &[Index]) -> Result<Self> {
        let (layout, offset) = self.layout.index(index)?;
        self.with_layout(layout, offset)
    }

    /// The view whose axis `i` is this one's axis `axes[i]`.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        self.with_layout(self.layout.permute(axes)?, 0)
    }

    /// The read-only view that repeats this one to fill `shape`, by NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.broadcast_to(shape)?, 0)?.into_readonly())
    }

    /// The same bytes as another dtype. If its size differs, the last axis must be contiguous,
    /// and takes up the difference.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        self.with_layout(self.layout.reinterpret(dtype)?, 0)
    }

    /// Another view of the buffer, whose first element lies `offset` elements past this one's.
    pub(crate) fn with_layout(&self, layout: Layout, offset: isize) -> Result<Self> {
        let offset = self.offset.wrapping_add_signed(offset * self.dtype().size() as isize);
        Self::from_buffer(self.buffer.clone(), offset, layout)
    }
}

impl Workspace {
    /// A row-major tensor of zeros in this workspace.
    pub fn zeros(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        // SAFETY: the tensor is new and dense, and all its bytes are filled at once.
        unsafe {
            let tensor = Tensor::uninit(shape, dtype, SharedAllocator::from(self))?;
            tensor.as_ptr().cast_mut().write_bytes(0, tensor.layout.nbytes());
            Ok(tensor)
        }
    }
}
