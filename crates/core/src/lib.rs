//! The tensor, layout and copy engine under stridewise. Depend on `stridewise` instead: this
//! crate's `internal` module serves the other stridewise crates and changes without notice.

#[cfg(target_endian = "big")]
compile_error!("stridewise supports little-endian targets only");

mod along;
mod convert;
pub mod dlpack;
mod dtype;
mod error;
#[doc(hidden)]
pub mod internal;
mod interrupt;
mod kernels;
mod layout;
mod memory;
mod process;
mod reduce;
mod shape_info;
mod tensor;
mod threads;
mod warnings;

pub use along::{Along, AlongKey, SubTensors};
pub use convert::{Constant, Convert, Take};
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use layout::{Index, Layout, MAX_RANK, Order};
pub use memory::{Buffer, Cycle, Workspace, get_pool_limit, set_pool_limit};
pub use reduce::{Reduce, Reduction, Stats};
pub use shape_info::ShapeInfo;
pub use tensor::{Tensor, TensorMut, TensorRef};
pub use threads::{get_num_threads, set_num_threads};
