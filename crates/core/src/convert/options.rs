//! `convert`: its options, and the checks on them.

use super::constants::{Constant, Normalisation};
use super::transform::{Operands, Transform};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::layout::{Dims, dims, permutation, wrap_axis};
use crate::memory::{SharedAllocator, Workspace};
use crate::tensor::{Tensor, TensorMut, TensorRef};

/// One pass that gives `((x * scale - mean) / std).permute(axes)` in another dtype.
///
/// The arithmetic is `(x * scale - mean) * (1 / std)`, unfused, in float32; in float64 if either
/// type is float64 or `x` holds integers wider than 16 bits. Floats round once, to nearest even,
/// and overflow to infinity. Integers truncate, and a value that does not fit is an error.
///
/// ```
/// # use stridewise_core::convert::Convert;
/// # use stridewise_core::tensor::Tensor;
/// let pixels = Tensor::from_vec(vec![0u8, 10, 20, 30, 40, 50], &[2, 3])?;
/// let planes = Convert::new().permute(&[1, 0]).mean([0.0, 10.0, 20.0]).std(2.0).run(&pixels)?;
/// assert_eq!(planes.as_slice::<f32>()?, [0.0, 15.0, 0.0, 15.0, 0.0, 15.0]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Convert {
    permute: Option<Dims<isize>>,
    dtype: Option<DType>,
    /// Boxed, so that a builder's steps move little.
    normalisation: Option<Box<Normalisation>>,
    channel_axis: Option<isize>,
    saturate: bool,
    allocator: SharedAllocator,
}

impl Convert {
    /// Whether it has no scale, and a mean and a deviation that suit values from 0 to 1.
    #[doc(hidden)]
    pub fn expects_unit_range(&self) -> bool {
        self.normalisation.as_ref().is_some_and(|constants| constants.expects_unit_range())
    }

    /// A plain copy into row-major order.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes axis `i` of the result the source's axis `axes[i]`.
    #[inline]
    pub fn permute(mut self, axes: &[isize]) -> Self {
        self.permute = Some(dims(axes));
        self
    }

    /// The result's dtype. By default it is the source's, or float32 for normalised integers.
    #[inline]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Multiplies by this first.
    pub fn scale(mut self, scale: impl Into<Constant>) -> Self {
        self.normalisation.get_or_insert_default().scale = Some(scale.into());
        self
    }

    /// Subtracts this after scaling.
    pub fn mean(mut self, mean: impl Into<Constant>) -> Self {
        self.normalisation.get_or_insert_default().mean = Some(mean.into());
        self
    }

    /// Divides by this last. It must not be zero.
    pub fn std(mut self, std: impl Into<Constant>) -> Self {
        self.normalisation.get_or_insert_default().std = Some(std.into());
        self
    }

    /// The source's axis that per-channel constants follow; by default the last.
    #[inline]
    pub fn channel_axis(mut self, axis: isize) -> Self {
        self.channel_axis = Some(axis);
        self
    }

    /// Clamps to the result's finite range instead of overflowing. NaN becomes integer 0.
    #[inline]
    pub fn saturate(mut self, saturate: bool) -> Self {
        self.saturate = saturate;
        self
    }

    /// Takes the result's memory from `workspace`.
    pub fn workspace(mut self, workspace: &Workspace) -> Self {
        self.allocator = workspace.into();
        self
    }

    /// Converts `x` into a new row-major tensor.
    pub fn run<'a>(&self, x: impl Into<TensorRef<'a>>) -> Result<Tensor> {
        self.allocate_and_write(&x.into())
    }

    /// Converts `x` into `out`, which has the result's shape and any strides, and sets the dtype.
    ///
    /// The arguments are checked before anything is written. After an overflow error the values of
    /// `out` are unspecified.
    pub fn run_into<'a>(&self, x: impl Into<TensorRef<'a>>, out: &mut TensorMut<'_>) -> Result<()> {
        self.write_checked(&x.into(), out)
    }

    fn allocate_and_write(&self, x: &TensorRef<'_>) -> Result<Tensor> {
        let axes = self.axes(x.shape().len())?;
        let mut shape = Dims::from_elem(0, axes.len());
        shape.iter_mut().zip(&axes).for_each(|(extent, &axis)| *extent = x.shape()[axis]);
        let dtype = self.result_dtype(x.dtype(), None)?;
        self.check_channels(x.shape())?;
        let mut transform = self.transform(x.dtype(), dtype, shape.len())?;
        // SAFETY: the result is new, so it is ours alone and apart from `x`. It has the permuted
        // shape, so `write` fills it, and it is dropped unread if that fails.
        unsafe {
            let result = Tensor::uninit(&shape, dtype, &self.allocator)?;
            write(&mut transform, x, &axes, result.as_ptr().cast_mut(), result.layout().strides())?;
            Ok(result)
        }
    }

    fn write_checked(&self, x: &TensorRef<'_>, out: &mut TensorMut<'_>) -> Result<()> {
        let axes = self.axes(x.shape().len())?;
        let permuted = x.layout().pick(&axes);
        check_out_shape(out, permuted.shape())?;
        let dtype = self.result_dtype(x.dtype(), Some(out.layout().dtype()))?;
        self.check_channels(x.shape())?;
        let mut transform = self.transform(x.dtype(), dtype, axes.len())?;
        let in_place = x.as_ptr() == out.as_mut_ptr() && permuted == *out.layout();
        if in_place && transform.values.only_moves() {
            return Ok(());
        }
        let copy =
            (!in_place && x.may_overlap(&out.to_ref())).then(|| x.to_tensor()).transpose()?;
        let x = copy.as_ref().map_or_else(|| x.clone(), Tensor::to_ref);
        // SAFETY: `out` has the permuted shape, and is apart from `x` or the very same elements.
        unsafe { write(&mut transform, &x, &axes, out.as_mut_ptr(), out.layout().strides()) }
    }

    /// For each axis of the result, the source's axis.
    #[inline]
    #[doc(hidden)]
    pub fn axes(&self, rank: usize) -> Result<Dims> {
        match &self.permute {
            Some(axes) => permutation(axes, rank).map_err(|error| error.within("permute")),
            None => Ok((0..rank).collect()),
        }
    }

    /// Sets all options but the constants and the allocator. The builder's steps would each move the
    /// whole, which shows in the time of a tiny call.
    #[inline]
    #[doc(hidden)]
    pub fn set(
        &mut self,
        permute: Option<&[isize]>,
        dtype: Option<DType>,
        channel_axis: isize,
        saturate: bool,
    ) {
        self.permute = permute.map(dims);
        self.dtype = dtype;
        self.channel_axis = Some(channel_axis);
        self.saturate = saturate;
    }

    /// The dtype that was asked for, if any.
    #[doc(hidden)]
    pub fn asked_dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The rank that the permutation implies, if there is one.
    #[doc(hidden)]
    pub fn asked_rank(&self) -> Option<usize> {
        self.permute.as_ref().map(Dims::len)
    }

    /// The same options for a source cut to its first `count` channels, or its last if `from_end`.
    #[doc(hidden)]
    pub fn keeping_channels(&self, count: usize, from_end: bool) -> Self {
        let mut kept = self.clone();
        let Normalisation { scale, mean, std } = &mut **kept.normalisation.get_or_insert_default();
        for constant in [scale, mean, std] {
            if let Some(Constant::PerChannel(values)) = constant {
                values.drain(..if from_end { values.len().saturating_sub(count) } else { 0 });
                values.truncate(count);
            }
        }
        kept
    }

    #[inline]
    fn normalisation(&self) -> &Normalisation {
        static NONE: Normalisation = Normalisation { scale: None, mean: None, std: None };
        self.normalisation.as_deref().unwrap_or(&NONE)
    }

    /// Whether a scale, a mean or a deviation is given.
    #[doc(hidden)]
    pub fn normalises(&self) -> bool {
        self.normalisation().is_some()
    }

    /// Where a batch made with these options comes from: the workspace if they name one, else the
    /// allocator of this thread's `allocating_from`, else the pool.
    #[inline]
    #[doc(hidden)]
    pub fn batch_allocator(&self) -> SharedAllocator {
        self.allocator.or_scoped()
    }

    /// The same options, with the result of [`Convert::run`] from `allocator`.
    #[doc(hidden)]
    pub fn with_allocator(self, allocator: SharedAllocator) -> Self {
        Self { allocator, ..self }
    }

    /// The result's dtype for a source of `from`, given that of `out` if there is one.
    #[inline]
    #[doc(hidden)]
    pub fn result_dtype(&self, from: DType, out: Option<DType>) -> Result<DType> {
        let promotes = self.normalisation().is_some() && (from.is_integer() || from == DType::Bool);
        match (self.dtype, out) {
            (Some(asked), Some(out)) if asked != out => {
                bail!(Value, "dtype is {asked}, but out holds {out}")
            }
            (asked, out) => {
                Ok(asked.or(out).unwrap_or(if promotes { DType::Float32 } else { from }))
            }
        }
    }

    /// The axis that per-channel constants follow in a source of `rank`, if there are any.
    #[inline]
    #[doc(hidden)]
    pub fn followed_axis(&self, rank: usize) -> Result<Option<usize>> {
        let axis = self.channel_axis.unwrap_or(-1);
        let used = self.normalisation.as_ref().is_some_and(|given| given.channels().is_some());
        // An unused axis is still checked, unless it is the default, which rank 0 lacks.
        let wrapped = (used || axis != -1).then(|| wrap_axis(axis, rank)).transpose();
        Ok(wrapped.map_err(|error| error.within("channel_axis"))?.filter(|_| used))
    }

    /// Checks that per-channel constants suit a source of `shape`.
    #[inline]
    #[doc(hidden)]
    pub fn check_channels(&self, shape: &[usize]) -> Result<()> {
        match self.followed_axis(shape.len())? {
            Some(axis) => self.normalisation().check_channels(shape, axis),
            None => Ok(()),
        }
    }

    /// The engine for sources of `rank`. It does not permute: its operands' strides do.
    #[inline]
    #[doc(hidden)]
    pub fn transform(&self, from: DType, to: DType, rank: usize) -> Result<Transform> {
        Transform::new(from, to, self.normalisation(), self.followed_axis(rank)?, self.saturate)
    }
}

/// Checks that a destination has exactly the result's shape.
pub fn check_out_shape(out: &TensorMut<'_>, shape: &[usize]) -> Result<()> {
    if out.layout().shape() != shape {
        bail!(
            Value,
            "out has shape {:?}, but the result has shape {shape:?}",
            out.layout().shape()
        );
    }
    Ok(())
}

/// Converts `x` into the destination whose axis `i`, of stride `strides[i]`, is `x`'s `axes[i]`.
/// The two must meet [`Transform::copy`]'s contract.
#[inline]
unsafe fn write(
    transform: &mut Transform,
    x: &TensorRef<'_>,
    axes: &[usize],
    dst: *mut u8,
    strides: &[isize],
) -> Result<()> {
    let mut dst_strides = Dims::from_elem(0, axes.len());
    axes.iter().zip(strides).for_each(|(&axis, &stride)| dst_strides[axis] = stride);
    let (shape, src_strides) = (x.shape(), x.layout().strides());
    let operands = Operands { shape, src: x.as_ptr(), src_strides, dst, dst_strides: &dst_strides };
    // SAFETY: the caller's promise.
    unsafe { transform.copy_whole(&operands) }
}
