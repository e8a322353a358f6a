//! A tensor's row-major bytes a block at a time, for hashes and files.

use crate::error::Result;
use crate::interrupt::checkpoint;
use crate::kernels::LINE;
use crate::layout::{Index, Layout};
use crate::tensor::TensorRef;

/// A view may always copy this much at a time, and a larger one a share of its memory.
const STAGE_BYTES: usize = 32 << 20;
/// That share, which is also the most times that any of the memory is read.
const MOST_PASSES: usize = 8;

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl TensorRef<'_> {
    /// Passes the row-major bytes to `sink`, in pieces of whole elements and at most `max_bytes`.
    #[doc(hidden)]
    pub fn for_each_block(&self, max_bytes: usize, sink: Sink<'_>) -> Result<()> {
        let size = self.dtype().size();
        let max_bytes = (max_bytes / size).max(1) * size;
        let most_staged = STAGE_BYTES.max(self.layout().reach().len() / MOST_PASSES);
        let stage_bytes = bytes_sharing_lines(self.layout()).min(most_staged).max(max_bytes);
        self.for_each_stage(stage_bytes, &mut |staged| {
            staged.chunks(max_bytes).try_for_each(|block| checkpoint().and_then(|()| sink(block)))
        })
    }

    /// Passes on the bytes in place where they are dense, and else in copies of up to `stage_bytes`.
    fn for_each_stage(&self, stage_bytes: usize, sink: Sink<'_>) -> Result<()> {
        if let Some(bytes) = self.as_bytes() {
            return sink(bytes);
        }
        let nbytes = self.layout().nbytes();
        if nbytes <= stage_bytes {
            return self.to_tensor()?.to_ref().for_each_stage(stage_bytes, sink);
        }
        let extent = self.shape()[0];
        let rows = stage_bytes / (nbytes / extent);
        for start in (0..extent as isize).step_by(rows.max(1)) {
            // A row that is too large for the stage is cut along its own first axis.
            let index =
                if rows == 0 { Index::At(start) } else { (start..start + rows as isize).into() };
            self.index(&[index])?.for_each_stage(stage_bytes, sink)?;
        }
        Ok(())
    }
}

/// How far apart in row-major order the elements of one cache line may lie. The rows of a
/// transposed matrix share their lines, so copying fewer bytes at once reads each line many times.
fn bytes_sharing_lines(layout: &Layout) -> usize {
    let size = layout.dtype().size();
    let (mut farthest, mut dense_step) = (0, size);
    for (&extent, &stride) in layout.shape().iter().zip(layout.strides()).rev() {
        let step = stride.unsigned_abs().saturating_mul(size);
        if extent > 1 && (1..LINE).contains(&step) {
            farthest = dense_step.saturating_mul(extent.min(LINE.div_ceil(step)));
        }
        dense_step = dense_step.saturating_mul(extent);
    }
    farthest
}
