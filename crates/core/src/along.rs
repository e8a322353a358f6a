//! Sub-tensors along axes, which libnd4j calls TADs.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicPtr, Ordering};

use crate::error::Result;
use crate::kernels::gaps;
use crate::layout::{Dims, Layout, wrap_axis};
use crate::tensor::{Tensor, TensorMut};
use crate::threads::{get_num_threads, parallel_ranges};

/// What decides an [`Along`], in a form that can key a cache: equal for every spelling of the
/// same axes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AlongKey {
    layout: Layout,
    axes: Dims,
    keepdims: bool,
}

impl AlongKey {
    /// The layout of the whole tensor.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The axes that a sub-tensor spans, ascending.
    pub fn axes(&self) -> &[usize] {
        &self.axes
    }

    /// Whether the other axes stay in a sub-tensor, with extent 1.
    pub fn keepdims(&self) -> bool {
        self.keepdims
    }
}

/// Where the sub-tensors that span some axes lie: one layout for all, and an offset for each.
///
/// They are numbered row-major over the other axes, whatever the strides. Offsets are computed on
/// demand, so the size of this value does not depend on their number.
///
/// ```
/// # use stridewise_core::dtype::DType;
/// # use stridewise_core::layout::Layout;
/// let rows = Layout::new(&[3, 4], DType::Float32)?.along(&[1], false)?;
/// assert_eq!(rows.layout().shape(), [4]);
/// assert!(rows.offsets().eq([0, 4, 8]));
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Along {
    key: AlongKey,
    inner: Layout,
    outer: Layout,
}

impl Layout {
    /// The sub-tensors that span `axes`, which may be negative, unsorted or repeated. No axes give
    /// a scalar per element. With `keepdims` the other axes stay, with extent 1.
    pub fn along(&self, axes: &[isize], keepdims: bool) -> Result<Along> {
        let rank = self.ndim();
        let mut axes = axes.iter().map(|&axis| wrap_axis(axis, rank)).collect::<Result<Dims>>()?;
        axes.sort_unstable();
        axes.dedup();
        let others: Dims = (0..rank).filter(|axis| !axes.contains(axis)).collect();
        let inner = if keepdims {
            let mut shape = Dims::from_slice(self.shape());
            others.iter().for_each(|&axis| shape[axis] = 1);
            Self::from_checked(self.dtype(), shape, Dims::from_slice(self.strides()))
        } else {
            self.pick(&axes)
        };
        let key = AlongKey { layout: self.clone(), axes, keepdims };
        Ok(Along { key, inner, outer: self.pick(&others) })
    }
}

impl Along {
    /// The whole layout, the axes and `keepdims`.
    pub fn key(&self) -> &AlongKey {
        &self.key
    }

    /// The layout of every sub-tensor.
    pub fn layout(&self) -> &Layout {
        &self.inner
    }

    /// The number of sub-tensors.
    pub fn len(&self) -> usize {
        self.outer.size()
    }

    /// Whether there is no sub-tensor.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements from the whole tensor's first to that of sub-tensor `index`.
    pub fn offset(&self, index: usize) -> Option<isize> {
        (index < self.len()).then(|| self.locate(index))
    }

    /// Every sub-tensor's offset, in order.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + '_ {
        (0..self.len()).map(|index| self.locate(index))
    }

    fn locate(&self, mut index: usize) -> isize {
        let mut offset = 0;
        for (&extent, &stride) in self.outer.shape().iter().zip(self.outer.strides()).rev() {
            offset += (index % extent) as isize * stride;
            index /= extent;
        }
        offset
    }

    /// The offset for a view. An empty tensor's strides may point outside its buffer.
    fn locate_view(&self, index: usize) -> isize {
        if self.inner.size() == 0 { 0 } else { self.locate(index) }
    }
}

/// The views of a tensor that span some axes.
#[derive(Clone, Debug)]
pub struct SubTensors {
    tensor: Tensor,
    along: Along,
}

impl Tensor {
    /// The views that span `axes`, as [`Layout::along`] describes them.
    pub fn along(&self, axes: &[isize], keepdims: bool) -> Result<SubTensors> {
        Ok(SubTensors { along: self.layout().along(axes, keepdims)?, tensor: self.clone() })
    }
}

impl SubTensors {
    /// Their number, layout, offsets and key.
    pub fn along(&self) -> &Along {
        &self.along
    }

    /// Sub-tensor `index`.
    pub fn get(&self, index: usize) -> Option<Tensor> {
        (index < self.along.len()).then(|| self.view(index))
    }

    /// Every sub-tensor, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Tensor> + '_ {
        (0..self.along.len()).map(|index| self.view(index))
    }

    fn view(&self, index: usize) -> Tensor {
        let view = self.tensor.with_layout(self.along.inner.clone(), self.along.locate_view(index));
        view.expect("a sub-tensor lies within its tensor")
    }
}

impl TensorMut<'_> {
    /// Calls `kernel` with the number and the view of each sub-tensor that spans `axes`, on the
    /// thread pool. A failure stops the work, and the error is that of the lowest failing number.
    ///
    /// ```
    /// # use stridewise_core::tensor::TensorMut;
    /// let mut values = [1, 2, 3, 4, 5, 6];
    /// TensorMut::from_slice(&mut values, &[2, 3])?.for_each_along(&[1], |_, mut row| {
    ///     row.as_mut_slice::<i32>()?.reverse();
    ///     Ok(())
    /// })?;
    /// assert_eq!(values, [3, 2, 1, 6, 5, 4]);
    /// # Ok::<(), stridewise_core::error::Error>(())
    /// ```
    pub fn for_each_along(
        &mut self,
        axes: &[isize],
        kernel: impl Fn(usize, TensorMut<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        // The kernel's cost is unknown, so the tasks are many enough to even it out.
        const TASKS_PER_THREAD: usize = 16;
        let along = self.layout().along(axes, false)?;
        let (len, size) = (along.len(), along.inner.dtype().size() as isize);
        let share = len.div_ceil(TASKS_PER_THREAD * get_num_threads()).max(1);
        let has_gaps = along.inner.reach().len() > along.inner.nbytes();
        let _ban = has_gaps.then(gaps::Ban::new);
        let first = AtomicPtr::new(self.as_mut_ptr());
        parallel_ranges(len, share, &|mut indices| {
            indices.try_for_each(|index| {
                let start =
                    first.load(Ordering::Relaxed).wrapping_offset(along.locate_view(index) * size);
                // SAFETY: the elements of `self`, which is borrowed, have distinct addresses. Each
                // is in one sub-tensor, and each sub-tensor is lent once. Where one lies in the gaps of
                // another, the ban keeps the kernels from reading it.
                kernel(index, unsafe { TensorMut::from_raw_parts(start, along.inner.clone())? })
            })
        })
    }
}
