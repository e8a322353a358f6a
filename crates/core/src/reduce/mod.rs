//! Reductions over any axes, and statistics that merge.
//!
//! [`Reduce`] checks the arguments, and `dispatch` picks a *fold* (`folds`): one reduction's
//! arithmetic, a value at a time. `axes` splits the input's axes into *kept* ones, which index the
//! outputs, and *reduced* ones. `plan` chooses a walk and cuts both kinds into tiles (`tiling`).
//! The `driver` shares the tiles among threads, where a `worker` feeds them to the loops of
//! `kernels::reduce`, in place or by way of a small copy (`staging`).

mod axes;
mod dispatch;
mod driver;
mod folds;
mod plan;
mod staging;
mod stats;
mod tiling;
mod worker;

use crate::dtype::{DType, Kind};
use crate::error::{Result, bail};
use crate::layout::{Dims, distinct_axes};
use crate::memory::{SharedAllocator, Workspace};
use crate::tensor::{Tensor, TensorRef};
pub use stats::Stats;

/// What a [`Reduce`] computes. Result types, NaN, ties and empty input follow NumPy, but floats
/// narrower than 32 bits give float32 sums and moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum. Integers give int64 or uint64, and wrap.
    Sum,
    /// The mean. Integers give float64, as for `Var` and `Std`.
    Mean,
    /// The variance: the squared distances from the mean, over their count less `ddof`.
    Var,
    /// The square root of the variance.
    Std,
    /// The least value, or NaN if there is one.
    Min,
    /// The greatest value, or NaN if there is one.
    Max,
    /// Where `Min` first occurs, as an int64 counted row-major over the reduced axes.
    ArgMin,
    /// Where `Max` first occurs, likewise.
    ArgMax,
    /// Whether any value is not zero.
    Any,
    /// Whether no value is zero.
    All,
    /// How many values are not zero, as an int64.
    CountNonzero,
}

impl Reduction {
    fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Var => "var",
            Self::Std => "std",
            Self::Min => "min",
            Self::Max => "max",
            Self::ArgMin => "argmin",
            Self::ArgMax => "argmax",
            Self::Any => "any",
            Self::All => "all",
            Self::CountNonzero => "count_nonzero",
        }
    }

    fn result_type(self, input: DType) -> Result<DType> {
        Ok(match (self, input.kind()) {
            (_, Kind::Complex) => bail!(Type, "{input} can be moved, but not computed with"),
            (Self::Min | Self::Max, _) => input,
            (Self::Any | Self::All, _) => DType::Bool,
            (Self::ArgMin | Self::ArgMax | Self::CountNonzero, _) => DType::Int64,
            (_, Kind::Float) if input != DType::Float64 => DType::Float32,
            (Self::Sum, Kind::Unsigned) => DType::UInt64,
            (Self::Sum, Kind::Signed | Kind::Bool) => DType::Int64,
            _ => DType::Float64,
        })
    }
}

/// A reduction and its options. It reads any strides in memory order, and its result is the same,
/// bit for bit, on any number of threads and any processor.
///
/// ```
/// # use stridewise_core::reduce::{Reduce, Reduction};
/// # use stridewise_core::tensor::Tensor;
/// let matrix = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 5.0, 6.0, 7.0], &[2, 3])?;
/// let means = Reduce::new(Reduction::Mean).axes(&[0]).run(&matrix)?;
/// assert_eq!(means.as_slice::<f32>()?, [3.0, 4.0, 5.0]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reduce {
    reduction: Reduction,
    axes: Option<Dims<isize>>,
    keepdims: bool,
    ddof: f64,
    allocator: SharedAllocator,
}

impl Reduce {
    /// The reduction over every axis.
    pub fn new(reduction: Reduction) -> Self {
        Self {
            reduction,
            axes: None,
            keepdims: false,
            ddof: 0.0,
            allocator: SharedAllocator::default(),
        }
    }

    /// Reduces these axes only. Negative ones count from the end.
    pub fn axes(self, axes: &[isize]) -> Self {
        Self { axes: Some(Dims::from_slice(axes)), ..self }
    }

    /// Whether the reduced axes stay in the result, with extent 1.
    pub fn keepdims(self, keepdims: bool) -> Self {
        Self { keepdims, ..self }
    }

    /// What `Var` and `Std` take from the count before dividing by it: 1 for a sample's variance.
    pub fn ddof(self, ddof: f64) -> Self {
        Self { ddof, ..self }
    }

    /// Takes the result's memory from `workspace`.
    pub fn workspace(self, workspace: &Workspace) -> Self {
        Self { allocator: workspace.into(), ..self }
    }

    /// The result, row-major.
    pub fn run<'a>(&self, x: impl Into<TensorRef<'a>>) -> Result<Tensor> {
        self.reduce(&x.into()).map_err(|error| error.within(self.reduction.name()))
    }

    fn reduce(&self, input: &TensorRef<'_>) -> Result<Tensor> {
        let (shape, rank) = (input.shape(), input.shape().len());
        let dtype = self.reduction.result_type(input.dtype())?;
        if self.ddof.is_nan() {
            bail!(Value, "ddof must be a number, not NaN");
        }
        let axes: Dims = match &self.axes {
            None => (0..rank).collect(),
            Some(axes) => distinct_axes(axes, rank)?,
        };
        let extent = |axis| match axes.contains(&axis) {
            true => self.keepdims.then_some(1),
            false => Some(shape[axis]),
        };
        let shape: Dims = (0..rank).filter_map(extent).collect();
        self.compute(input, &axes, &shape, dtype)
    }
}
