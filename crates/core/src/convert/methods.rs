//! The methods of tensors that copy.

use super::options::Convert;
use super::transform::{Operands, Transform};
use crate::dtype::{DType, Element};
use crate::error::{Result, bail};
use crate::layout::{Dims, Layout, Order, resolve_shape};
use crate::memory::{Pool, try_vec};
use crate::tensor::{Tensor, TensorMut, TensorRef};

impl TensorRef<'_> {
    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Convert::new().run(self)
    }

    /// The elements in row-major order. `T` must be their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.dtype() != T::DTYPE {
            bail!(Type, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        }
        let layout = self.layout().contiguous(Order::C);
        let (len, mut values) = (layout.size(), try_vec::<T>(layout.size())?);
        // SAFETY: the layout covers the vector's first `len` places, which the conversion fills
        // with valid values: it makes booleans 0 or 1, and any bits are valid for other types.
        unsafe {
            let mut out = TensorMut::from_raw_parts(values.as_mut_ptr().cast(), layout)?;
            Convert::new().run_into(self.with_plain_booleans()?, &mut out)?;
            values.set_len(len);
        }
        Ok(values)
    }

    /// Booleans as the bytes that they are, so that a cast back to bool makes them 0 or 1.
    fn with_plain_booleans(&self) -> Result<Self> {
        let dtype = if self.dtype() == DType::Bool { DType::UInt8 } else { self.dtype() };
        // SAFETY: these are the same bytes, borrowed for as long.
        Ok(unsafe { Self::from_raw_parts(self.as_ptr(), self.layout().with_dtype(dtype)?) })
    }

    /// A row-major copy with the bytes of each number reversed, for big-endian input.
    #[doc(hidden)]
    pub fn byte_swapped(&self) -> Result<Tensor> {
        let size = self.dtype().size() as isize;
        let strides: Dims<_> = self.layout().strides().iter().map(|stride| stride * size).collect();
        // SAFETY: these strides describe this view's own elements.
        unsafe {
            Tensor::from_byte_strides(self.as_ptr(), self.shape(), &strides, self.dtype(), true)
        }
    }
}

impl Tensor {
    /// The elements in row-major order. `T` must be their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.to_ref().to_vec()
    }

    /// This tensor if it is row-major, or else a row-major copy.
    pub fn to_contiguous(&self) -> Result<Self> {
        if self.layout().is_contiguous(Order::C) {
            Ok(self.clone())
        } else {
            self.to_ref().to_tensor()
        }
    }

    /// The same elements in row-major order under another shape, in which one extent may be -1.
    /// It is a view unless the strides rule that out.
    pub fn reshape(&self, shape: &[isize]) -> Result<Self> {
        let shape = resolve_shape(shape, self.layout().size())?;
        match self.layout().reshape(&shape)? {
            Some(layout) => self.with_layout(layout, 0),
            None => self.to_ref().to_tensor()?.with_layout(Layout::new(&shape, self.dtype())?, 0),
        }
    }

    /// A row-major copy of what no layout can view: elements whose strides, in bytes, are not
    /// multiples of their size, or whose bytes must be reversed if `swap`.
    ///
    /// # Safety
    ///
    /// Every byte from the lowest element to the highest must be readable.
    #[doc(hidden)]
    pub unsafe fn from_byte_strides(
        first: *const u8,
        shape: &[usize],
        byte_strides: &[isize],
        dtype: DType,
        swap: bool,
    ) -> Result<Self> {
        Layout::with_strides(shape, byte_strides, DType::UInt8)?;
        // SAFETY: the copy below writes every byte, and the result is dropped unread if it fails.
        let result = unsafe { Self::uninit(shape, dtype, Pool)? };
        // As bytes, an element is two more axes: its real numbers, and the bytes of each.
        let (size, part) = (dtype.size() as isize, dtype.component().size() as isize);
        let shape = [shape, &[(size / part) as usize, part as usize]].concat();
        let src_strides = &[byte_strides, &[part, if swap { -1 } else { 1 }]].concat();
        let dst_strides = result.layout().strides().iter().map(|stride| stride * size);
        let dst_strides = &dst_strides.chain([part, 1]).collect::<Vec<_>>();
        let src = first.wrapping_offset(if swap { part - 1 } else { 0 });
        let operands = Operands {
            shape: &shape,
            src,
            src_strides,
            dst: result.as_ptr().cast_mut(),
            dst_strides,
        };
        // SAFETY: the caller vouches for the source, and the destination is new.
        unsafe { Transform::cast(DType::UInt8, DType::UInt8)?.copy_whole(&operands)? };
        Ok(result)
    }
}
