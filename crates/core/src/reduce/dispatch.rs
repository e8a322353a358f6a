//! Which fold computes a reduction of a dtype, and the dtype that it reads the input as.
#![allow(unsafe_code)]

use super::driver::Job;
use super::folds::{Count, Extreme, Find, FloatSum, IntegerSum, Key, Position, Variance};
use super::staging::deliver;
use super::{Reduce, Reduction};
use crate::convert::{Convert, Transform};
use crate::dtype::{DType, Kind};
use crate::error::{Result, bail};
use crate::kernels::reduce::Fold;
use crate::tensor::{Tensor, TensorRef};

impl Reduce {
    /// The result, of `shape` and `dtype`, over distinct `axes`.
    pub(super) fn compute(
        &self,
        input: &TensorRef<'_>,
        axes: &[usize],
        shape: &[usize],
        dtype: DType,
    ) -> Result<Tensor> {
        let count = axes.iter().map(|&axis| input.shape()[axis]).product::<usize>() as f64;
        let divisor = match self.reduction {
            Reduction::Var | Reduction::Std => (count - self.ddof).max(0.0),
            _ => count,
        };
        let filler = if count == 0.0 { Some(self.of_nothing(input, axes, divisor)?) } else { None };
        // SAFETY: below, every element is written, or the tensor is dropped.
        let mut output = unsafe { Tensor::uninit(shape, dtype, &self.allocator)? };
        if let Some(filler) = filler {
            let filler = Tensor::from_vec(vec![filler], &[])?.broadcast_to(shape)?;
            Convert::new().run_into(&filler, &mut output.to_mut()?)?;
        } else if !shape.contains(&0) {
            Dispatch { job: Job { input, axes }, output: &output }.run(self.reduction, divisor)?;
        }
        Ok(output)
    }

    /// The value of every output if the reduced axes are empty.
    fn of_nothing(&self, input: &TensorRef<'_>, axes: &[usize], divisor: f64) -> Result<f64> {
        Ok(match self.reduction {
            Reduction::Sum | Reduction::Any | Reduction::CountNonzero => 0.0,
            Reduction::All => 1.0,
            Reduction::Mean | Reduction::Var | Reduction::Std if divisor > 0.0 => 0.0,
            Reduction::Mean | Reduction::Var | Reduction::Std => f64::NAN,
            _ => bail!(
                Value,
                "axes {axes:?} of shape {:?} are empty: there is no value",
                input.shape()
            ),
        })
    }
}

/// Picks the fold for a job, and writes its results to `output`.
struct Dispatch<'a> {
    job: Job<'a>,
    output: &'a Tensor,
}

impl Dispatch<'_> {
    fn run(&self, reduction: Reduction, divisor: f64) -> Result<()> {
        use Reduction::*;
        let is_bool = self.job.input.dtype() == DType::Bool;
        match reduction {
            Sum if is_bool => self.write(Count, self.truth_dtype(), DType::Int64),
            Sum => self.sum(None),
            Mean => self.sum(Some(divisor)),
            Var | Std => self.variance(divisor, reduction == Std),
            Min | Max if is_bool => {
                self.write(Find(reduction == Max), self.truth_dtype(), DType::Bool)
            }
            ArgMin | ArgMax if is_bool => {
                let mask = u8::mask(reduction == ArgMax, true);
                self.write(Position(mask), DType::Bool, DType::Int64)
            }
            Min | Max | ArgMin | ArgMax => self.extreme(reduction),
            Any | All => self.write(Find(reduction == Any), self.truth_dtype(), DType::Bool),
            CountNonzero => self.write(Count, self.truth_dtype(), DType::Int64),
        }
    }

    /// The dtype of one byte to read the input as, where only being zero or not matters.
    fn truth_dtype(&self) -> DType {
        match self.job.input.dtype() {
            bytes @ (DType::Int8 | DType::UInt8) => bytes,
            _ => DType::Bool,
        }
    }

    /// The sum, or with a `divisor` the mean. Narrow integers are added up in wider lanes.
    fn sum(&self, divisor: Option<f64>) -> Result<()> {
        let (dtype, result) = (self.job.input.dtype(), self.output.dtype());
        match dtype {
            DType::Bool | DType::UInt8 => {
                self.write(IntegerSum::<u8, i32>::new(divisor), DType::UInt8, result)
            }
            DType::Int8 => self.write(IntegerSum::<i8, i32>::new(divisor), dtype, result),
            DType::Int16 => self.write(IntegerSum::<i16, i32>::new(divisor), dtype, result),
            DType::UInt16 => self.write(IntegerSum::<u16, i32>::new(divisor), dtype, result),
            _ if result == DType::Float32 => {
                self.write(FloatSum::<f32>::new(divisor), result, result)
            }
            // The mean of wider integers is summed in float64 too, since an integer sum could wrap.
            _ if result == DType::Float64 => {
                self.write(FloatSum::<f64>::new(divisor), result, result)
            }
            DType::Int32 => self.write(IntegerSum::<i32, i64>::new(None), dtype, result),
            _ => self.write(IntegerSum::<i64, i64>::new(None), result, result),
        }
    }

    fn variance(&self, divisor: f64, root: bool) -> Result<()> {
        match (self.job.input.dtype(), self.output.dtype()) {
            (DType::Bool | DType::UInt8, result) => {
                self.write(Variance::<u8>::new(divisor, root), DType::UInt8, result)
            }
            (_, single @ DType::Float32) => {
                self.write(Variance::<f32>::new(divisor, root), single, single)
            }
            (_, double) => self.write(Variance::<f64>::new(divisor, root), double, double),
        }
    }

    fn extreme(&self, reduction: Reduction) -> Result<()> {
        let dtype = self.job.input.dtype();
        match (dtype.kind(), dtype.size()) {
            (Kind::Float, 8) => self.extreme_of::<f64>(reduction, dtype),
            (Kind::Float, _) => self.extreme_of::<f32>(reduction, DType::Float32),
            (_, 1) => self.extreme_of::<i8>(reduction, dtype),
            (_, 2) => self.extreme_of::<i16>(reduction, dtype),
            (_, 4) => self.extreme_of::<i32>(reduction, dtype),
            _ => self.extreme_of::<i64>(reduction, dtype),
        }
    }

    fn extreme_of<T: Key>(&self, reduction: Reduction, dtype: DType) -> Result<()> {
        let greatest = matches!(reduction, Reduction::Max | Reduction::ArgMax);
        let mask = T::mask(greatest, dtype.kind() == Kind::Unsigned);
        match matches!(reduction, Reduction::ArgMin | Reduction::ArgMax) {
            true => self.write(Position(mask), dtype, DType::Int64),
            false => self.write(Extreme(mask), dtype, dtype),
        }
    }

    /// Runs `fold`, whose input has the bits of `reads` and whose output those of `gives`.
    fn write<F: Fold>(&self, fold: F, reads: DType, gives: DType) -> Result<()> {
        assert_eq!(gives.size(), size_of::<F::Output>());
        let cast = Transform::cast(gives, self.output.dtype())?;
        self.job.run(fold, reads, &|kept, tile, values| {
            assert_eq!(values.len(), tile.size);
            // SAFETY: nothing else has the new output, and the job delivers each of its tiles once.
            unsafe { deliver(values.as_ptr().cast(), &cast, kept, tile, self.output) }
        })
    }
}
