//! Each thread's latest plan.
//!
//! Planning a small copy takes about as long as making it, and the next copy often has the same
//! layouts: the next row of a batch, or the next turn of a loop.

use std::cell::Cell;

use super::axes::{self, Axes, Offset};
use super::plan::Plan;
use super::tiling::Job;

/// All that a [`Plan`] is made from.
#[derive(PartialEq)]
pub(super) struct Request {
    /// Of extent 2 or more, in any order.
    pub axes: Axes,
    pub origin: Offset,
    pub job: Job,
}

impl Request {
    pub fn plan(&self) -> Plan {
        let mut axes = Axes::from_slice(&self.axes);
        let origin = self.origin + axes::order(&mut axes);
        axes::coalesce(&mut axes, self.job.period);
        Plan::new(axes, origin, self.job)
    }
}

thread_local! {
    static LATEST: Cell<Option<Box<(Request, Plan)>>> = const { Cell::new(None) };
}

/// Runs `work` with the plan for `request`, which is only made if it is not this thread's latest.
#[inline]
pub(super) fn with_plan<R>(request: Request, work: impl FnOnce(&Plan) -> R) -> R {
    // The plan is taken out of the cell while it runs. A signal handler that runs at a checkpoint
    // may make another copy on this thread, and would replace it in mid-use.
    let latest = match LATEST.try_with(Cell::take).ok().flatten() {
        Some(latest) if latest.0 == request => latest,
        Some(mut stale) => {
            stale.1 = request.plan();
            stale.0 = request;
            stale
        }
        None => {
            let plan = request.plan();
            Box::new((request, plan))
        }
    };
    let result = work(&latest.1);
    _ = LATEST.try_with(|place| place.set(Some(latest)));
    result
}
