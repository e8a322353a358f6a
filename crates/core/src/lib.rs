//! The tensor, layout and copy engine under stridewise. Depend on `stridewise` instead: this
//! crate's hidden items serve the other stridewise crates and change without notice.

#[cfg(target_endian = "big")]
compile_error!("stridewise supports little-endian targets only");

mod along;
mod convert;
pub mod dlpack;
mod dtype;
mod error;
mod interrupt;
mod kernels;
mod layout;
mod memory;
mod placement;
mod process;
mod reduce;
mod shape_info;
mod tensor;
mod threads;

pub use along::{Along, AlongKey, SubTensors};
pub use convert::{Constant, Convert, Take};
#[doc(hidden)]
pub use convert::{Filler, Operands, Transform, check_out_shape};
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use layout::{Index, Layout, MAX_RANK, Order};
pub use memory::{Buffer, Cycle, Workspace, get_pool_limit, set_pool_limit};
pub use reduce::{Reduce, Reduction, Stats};
pub use shape_info::ShapeInfo;
pub use tensor::{Tensor, TensorMut, TensorRef};
pub use threads::{get_num_threads, set_num_threads};

/// What the other stridewise crates share. No part of the public interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::dtype::Kind;
    pub use crate::interrupt::{checkpoint, interruptible};
    pub use crate::kernels::prefetch;
    pub use crate::layout::{Dims, permutation, wrap_axis, wrap_index};
    pub use crate::memory::{ALIGNMENT, try_reserve, try_vec};
    pub use crate::threads::{lock, parallel_for};
}
