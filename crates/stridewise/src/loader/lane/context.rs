//! What the lanes of one rank share in one epoch.

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::threads::{ThreadKind, Workers, get_num_threads};

use crate::loader::pipeline::Pipeline;
use crate::order::{Bookmark, Ending, Plan, Tail, Turns};

pub(in crate::loader) struct Context {
    pub pipeline: Arc<Pipeline>,
    pub plan: Arc<Plan>,
    /// Under `steps` it is 0.
    pub epoch: u64,
    pub turns: Turns,
    /// If the plan counts its batches.
    pub ending: Option<Ending>,
    /// None if the caller's thread is to do all the work.
    /// One buffer is read on every core, so a thread for each lane or source would only hold more
    /// memory.
    pub queue: Option<Workers>,
    pub threads: usize,
    /// Whether a lane's place is worth keeping, since to find it again would take reading, or going
    /// through all the sweeps so far.
    pub keeps_marks: bool,
}

impl Context {
    pub fn new(
        pipeline: Arc<Pipeline>,
        plan: Arc<Plan>,
        epoch: u64,
        turns: Turns,
        reads_ahead: bool,
    ) -> Result<Arc<Self>> {
        let epoch = if plan.division.is_endless { 0 } else { epoch };
        let ending = Ending::counted(&plan, epoch, turns)?;
        let threads = if plan.options.prefetch > 0 { get_num_threads() } else { 1 };
        let queue = reads_ahead.then(|| Workers::new(ThreadKind::Load, 1));
        let keeps_marks = match plan.is_lazy() {
            true => !plan.can_jump() || plan.options.sorts(),
            false => !plan.can_jump() && plan.goes_on(),
        };
        Ok(Arc::new(Self { pipeline, plan, epoch, turns, ending, queue, threads, keeps_marks }))
    }

    /// The same, for lanes that read nothing ahead, and keep marks whatever their rows.
    pub fn with_marks(&self) -> Arc<Self> {
        let pipeline = self.pipeline.clone();
        let plan = self.plan.clone();
        Arc::new(Self { pipeline, plan, queue: None, keeps_marks: true, ..*self })
    }

    /// How a counted lane must cut its last batches.
    pub(super) fn tail(&self, lane: usize) -> Option<Tail> {
        let batches = self.plan.quota(lane, self.epoch)?.div_ceil(self.plan.batch_rows?);
        self.ending?.tail(&self.plan, lane, batches)
    }

    /// Moves `bookmark` as near to its lane's batch `batch` as needs no reading.
    pub fn jump(&self, bookmark: &mut Bookmark, batch: usize) {
        self.plan.jump(bookmark, self.epoch, batch, self.tail(bookmark.lane));
    }
}
