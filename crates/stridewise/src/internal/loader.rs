//! Loaders.

use crate::{Batches, Loader, Result};

pub trait LoaderMethods {
    fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize);
}

impl LoaderMethods for Loader {
    fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize) {
        Self::options_outside_state(self)
    }
}

pub trait BatchesMethods {
    fn is_ready(&mut self) -> bool;
    fn prepare(&mut self) -> Result<()>;
}

impl BatchesMethods for Batches {
    fn is_ready(&mut self) -> bool {
        Self::is_ready(self)
    }
    fn prepare(&mut self) -> Result<()> {
        Self::prepare(self)
    }
}
