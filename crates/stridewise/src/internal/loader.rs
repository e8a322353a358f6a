//! Loaders.

use std::sync::Arc;

use super::Allocator;
pub use crate::loader::CheckedState;
pub use crate::order::plan_batches;
use crate::{Batches, Loader, Result};

pub trait LoaderMethods {
    fn check_state(&self, state: &str, may_reshard: bool) -> Result<CheckedState>;
    fn restore(&self, state: CheckedState);
    fn common_state(&self) -> String;
    fn seek(&self, epoch: u64, step: usize);
    fn has_steady_len(&self) -> bool;
    fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize);
}

impl LoaderMethods for Loader {
    fn check_state(&self, state: &str, may_reshard: bool) -> Result<CheckedState> {
        Self::check_state(self, state, may_reshard)
    }
    fn restore(&self, state: CheckedState) {
        Self::restore(self, state);
    }
    fn common_state(&self) -> String {
        Self::common_state(self)
    }
    fn seek(&self, epoch: u64, step: usize) {
        Self::seek(self, epoch, step);
    }
    fn has_steady_len(&self) -> bool {
        Self::has_steady_len(self)
    }
    fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize) {
        Self::options_outside_state(self)
    }
}

pub trait BatchesMethods {
    fn allocate_from(&mut self, allocator: Arc<dyn Allocator>);
    fn is_ready(&mut self) -> bool;
    fn prepare(&mut self) -> Result<()>;
    fn is_ending(&self) -> bool;
    fn stop_threads(&mut self);
}

impl BatchesMethods for Batches {
    fn allocate_from(&mut self, allocator: Arc<dyn Allocator>) {
        Self::allocate_from(self, allocator);
    }
    fn is_ready(&mut self) -> bool {
        Self::is_ready(self)
    }
    fn prepare(&mut self) -> Result<()> {
        Self::prepare(self)
    }
    fn is_ending(&self) -> bool {
        Self::is_ending(self)
    }
    fn stop_threads(&mut self) {
        Self::stop_threads(self);
    }
}
