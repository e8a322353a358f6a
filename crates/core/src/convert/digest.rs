//! A hash of a tensor's contents. Users store it, so its definition never changes.

use twox_hash::XxHash3_128;

use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::{Tensor, TensorRef};

const BLOCK: usize = 512 << 10;

impl TensorRef<'_> {
    /// A 128-bit hash of the dtype, the shape and the values, whatever the strides. It is the same
    /// in every release, and is not cryptographic.
    ///
    /// It is XXH3-128 of the dtype's name, a zero byte, the rank and the extents as little-endian
    /// `u64`, and the row-major little-endian elements, with each boolean as 0 or 1.
    pub fn digest(&self) -> Result<u128> {
        let mut hasher = XxHash3_128::new();
        hasher.write(self.dtype().name().as_bytes());
        hasher.write(&[0]);
        for &word in [self.shape().len()].iter().chain(self.shape()) {
            hasher.write(&(word as u64).to_le_bytes());
        }
        self.for_each_block(BLOCK, &mut |bytes| {
            match self.dtype() {
                DType::Bool => {
                    hasher.write(&bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<_>>())
                }
                _ => hasher.write(bytes),
            }
            Ok(())
        })?;
        Ok(hasher.finish_128())
    }
}

impl Tensor {
    /// [`TensorRef::digest`] of this tensor.
    pub fn digest(&self) -> Result<u128> {
        self.to_ref().digest()
    }
}
