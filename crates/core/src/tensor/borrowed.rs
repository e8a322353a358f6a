//! Views that borrow their memory, which is all that an operation needs of its operands.

use std::marker::PhantomData;
use std::ops::Range;

use super::Tensor;
use crate::dtype::{DType, Element, Scalar};
use crate::error::{Result, bail};
use crate::layout::{Index, Layout, Order, wrap_index};

/// A strided view that reads borrowed memory.
#[derive(Clone, Debug)]
pub struct TensorRef<'a> {
    first: *const u8,
    layout: Layout,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain bytes.
unsafe impl Send for TensorRef<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for TensorRef<'_> {}

impl<'a> TensorRef<'a> {
    /// Views row-major values.
    pub fn from_slice<T: Element>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        let layout = dense_layout::<T>(shape, values.len())?;
        // SAFETY: the layout covers exactly the slice.
        Ok(unsafe { Self::from_raw_parts(values.as_ptr().cast(), layout) })
    }

    /// Views the memory whose first element is at `first`, which may be misaligned.
    ///
    /// # Safety
    ///
    /// For `'a`, every byte from the lowest element to the highest must be readable, and nothing
    /// may write the elements. An operation may load the bytes between them too, so no other thread
    /// may write those while one runs.
    #[inline]
    pub unsafe fn from_raw_parts(first: *const u8, layout: Layout) -> Self {
        Self { first, layout, memory: PhantomData }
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
        self.first
    }

    /// The elements of a row-major, aligned view of `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        let first = self.typed::<T>()?;
        // SAFETY: `typed` found valid, aligned, dense elements, which are borrowed for `'a`.
        Ok(unsafe { std::slice::from_raw_parts(first, self.layout.size()) })
    }

    /// The bytes of a row-major view, or `None` for another layout.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        self.layout.is_contiguous(Order::C).then(|| match self.layout.nbytes() {
            0 => &[][..],
            // SAFETY: a dense view's elements are these bytes, which are borrowed for `'a`.
            len => unsafe { std::slice::from_raw_parts(self.first, len) },
        })
    }

    /// The element at `position`; of a complex one, its real part.
    pub fn get(&self, position: &[usize]) -> Result<Scalar> {
        if position.len() != self.layout.ndim() {
            bail!(Index, "position {position:?} does not match shape {:?}", self.shape());
        }
        let mut offset = 0;
        for ((&at, &extent), stride) in position.iter().zip(self.shape()).zip(self.layout.strides())
        {
            offset += wrap_index(at.try_into().unwrap_or(i64::MAX), extent)? as isize * stride;
        }
        let size = self.dtype().size();
        // SAFETY: the position is within the layout, so this is one of its elements.
        let bytes = unsafe { std::slice::from_raw_parts(self.address(offset), size) };
        Ok(Scalar::decode(self.dtype(), bytes))
    }

    /// The view that a basic index selects, as in NumPy.
    pub fn index(&self, index: &[Index]) -> Result<Self> {
        let (layout, offset) = self.layout.index(index)?;
        Ok(Self { first: self.address(offset), layout, memory: PhantomData })
    }

    /// The view whose axis `i` is this one's axis `axes[i]`.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        Ok(Self { layout: self.layout.permute(axes)?, ..*self })
    }

    /// Whether the ranges of memory that the two views span meet.
    #[doc(hidden)]
    pub fn may_overlap(&self, other: &TensorRef<'_>) -> bool {
        let (mine, theirs) = (self.addresses(), other.addresses());
        mine.start.max(theirs.start) < mine.end.min(theirs.end)
    }

    fn addresses(&self) -> Range<usize> {
        let reach = self.layout.reach();
        let at = |distance| self.first.addr().wrapping_add_signed(distance);
        at(reach.start)..at(reach.end)
    }

    fn address(&self, offset: isize) -> *const u8 {
        self.first.wrapping_offset(offset * self.dtype().size() as isize)
    }

    /// The first element, if the view can be a slice of `T`.
    fn typed<T: Element>(&self) -> Result<*const T> {
        if self.dtype() != T::DTYPE {
            bail!(Type, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        }
        let Some(bytes) = self.as_bytes() else {
            let (shape, strides) = (self.shape(), self.layout.strides());
            bail!(Buffer, "shape {shape:?} with strides {strides:?} is not contiguous");
        };
        if bytes.is_empty() {
            return Ok(std::ptr::dangling());
        }
        if !self.first.cast::<T>().is_aligned() {
            bail!(Buffer, "the tensor's memory is not aligned for {}", T::DTYPE);
        }
        if T::DTYPE == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            bail!(Buffer, "the tensor's booleans hold bytes other than 0 and 1");
        }
        Ok(self.first.cast())
    }
}

impl<'a> From<&'a Tensor> for TensorRef<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        tensor.to_ref()
    }
}

impl<'a> From<&TensorRef<'a>> for TensorRef<'a> {
    #[inline]
    fn from(view: &TensorRef<'a>) -> Self {
        view.clone()
    }
}

/// A strided view that may write borrowed memory. No two of its elements share an address.
#[derive(Debug)]
pub struct TensorMut<'a> {
    view: TensorRef<'a>,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> TensorMut<'a> {
    /// Views row-major values.
    pub fn from_slice<T: Element>(values: &'a mut [T], shape: &[usize]) -> Result<Self> {
        if T::DTYPE == DType::Bool {
            // A plain copy keeps a foreign boolean's byte, which Rust's `bool` may not hold.
            bail!(Type, "a slice of bool cannot be a destination: use a bool Tensor");
        }
        let layout = dense_layout::<T>(shape, values.len())?;
        // SAFETY: the layout covers exactly the slice, where any bits are a valid `T`.
        unsafe { Self::from_raw_parts(values.as_mut_ptr().cast(), layout) }
    }

    /// Views the memory whose first element is at `first`, which may be misaligned. A layout that
    /// overlaps itself is an error.
    ///
    /// # Safety
    ///
    /// For `'a`, every byte from the lowest element to the highest must be readable, the elements
    /// must be writable, and nothing else may use them, except as the source of an operation that
    /// writes this view. As for a [`TensorRef`], no other thread may write the bytes between them
    /// while an operation reads this view.
    pub unsafe fn from_raw_parts(first: *mut u8, layout: Layout) -> Result<Self> {
        layout.check_distinct()?;
        Ok(Self { view: TensorRef { first, layout, memory: PhantomData }, memory: PhantomData })
    }

    /// The dtype, shape and strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.view.layout
    }

    /// The address of the first element, which may be misaligned.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.view.first.cast_mut()
    }

    /// Borrows the view for reading.
    pub fn to_ref(&self) -> TensorRef<'_> {
        self.view.clone()
    }

    /// The elements of a row-major, aligned view of `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let first = self.view.typed::<T>()?.cast_mut();
        // SAFETY: `typed` found valid, aligned, dense elements, which this view alone may use.
        Ok(unsafe { std::slice::from_raw_parts_mut(first, self.layout().size()) })
    }

    /// The part that a basic index selects, as in NumPy. An empty index reborrows the whole.
    pub fn index(&mut self, index: &[Index]) -> Result<TensorMut<'_>> {
        Ok(TensorMut { view: self.view.index(index)?, memory: PhantomData })
    }
}

/// The row-major layout of `shape`, if that holds exactly `len` elements.
pub(super) fn dense_layout<T: Element>(shape: &[usize], len: usize) -> Result<Layout> {
    let layout = Layout::new(shape, T::DTYPE)?;
    if layout.size() != len {
        bail!(Value, "shape {shape:?} needs {} values, found {len}", layout.size());
    }
    Ok(layout)
}
