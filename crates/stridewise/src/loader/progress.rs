//! Where a Loader is, and what its next pass will therefore do.
//!
//! The position always counts the batches that were yielded. Whether a pass that was left early is
//! taken up, begun again or given up is decided only when the next one begins.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use super::pass::SharedSampler;
use super::pipeline::Pipeline;
use super::position::Position;
use super::sampler::Advance;

pub(super) struct Progress {
    pub at: Position,
    /// Changes when the user chooses another position. Passes from before then record nothing.
    pub generation: u64,
    /// Changes when batches are skipped. A pass that is under way then follows.
    pub skips: u64,
    /// Under `steps`, the last pass's sampler, whose buffers the next one goes on with.
    pub sampler: Option<SharedSampler>,
    /// The passes that have begun, and the one that `at` was last taken from.
    passes: u64,
    recorder: u64,
    /// The batches that the latest pass to yield any has yielded.
    yielded: usize,
    /// Where the first pass since the position was chosen began, until another has begun after it.
    before_first_pass: Option<Position>,
    /// Whether the rest of this epoch is due, however a pass ends.
    is_loaded: bool,
    has_failed: bool,
    /// Whether the last batch was yielded, to a loop that never asked for one more.
    is_exhausted: bool,
    /// Whether the pass that yielded it has since been dropped.
    is_left: bool,
    /// Whether `set_epoch` has named this epoch since that pass began.
    is_named_again: bool,
}

/// What a pass knows itself by.
#[derive(Clone, Copy)]
pub(super) struct PassId {
    generation: u64,
    number: u64,
}

impl Progress {
    pub fn new(at: Position) -> Self {
        Self {
            before_first_pass: Some(at.clone()),
            at,
            generation: 0,
            skips: 0,
            sampler: None,
            passes: 0,
            recorder: 0,
            yielded: 0,
            is_loaded: false,
            has_failed: false,
            is_exhausted: false,
            is_left: false,
            is_named_again: false,
        }
    }

    /// Moves to a position that the user chose.
    fn begin(&mut self, at: Position) {
        let sampler = self.sampler.take();
        *self = Self {
            generation: self.generation + 1,
            skips: self.skips,
            passes: self.passes,
            sampler,
            ..Self::new(at)
        };
    }

    pub fn load(&mut self, at: Position) {
        self.begin(at);
        self.is_loaded = true;
    }

    pub fn set_epoch(&mut self, pipeline: &Pipeline, epoch: u64) {
        if epoch != self.at.epoch {
            self.begin(self.at.start_of(pipeline, epoch));
        } else if pipeline.options.steps.is_none() {
            self.is_named_again = true;
        }
    }

    /// The position that a pass would start from now, unless it is the current one.
    fn next_start(&self, pipeline: &Pipeline) -> Result<Option<Position>> {
        let options = &pipeline.options;
        let epoch = self.at.epoch;
        let again = || Ok(Some(self.at.start_of(pipeline, epoch)));
        let next = || Ok(Some(self.at.start_of(pipeline, epoch.wrapping_add(1))));
        match &self.before_first_pass {
            _ if self.yielded == 0 || self.has_failed => Ok(None),
            Some(before) if self.yielded == 1 => Ok(Some(before.clone())),
            _ if self.is_exhausted && self.is_named_again => again(),
            _ if self.is_exhausted => next(),
            _ if self.is_loaded || options.steps.is_some() => Ok(None),
            _ if self.is_named_again || !options.shuffle => again(),
            _ if options.world_size == 1 => next(),
            _ => bail!(
                Value,
                "the last pass was left before the end of epoch {epoch}, and the other ranks' may not \
                 have been: call set_epoch before each pass, or give steps in place of a break"
            ),
        }
    }

    /// Begins a pass, from the position that is then current.
    pub fn start_pass(&mut self, pipeline: &Pipeline) -> Result<PassId> {
        if let Some(at) = self.next_start(pipeline)? {
            self.is_loaded &= self.before_first_pass.is_some() && self.yielded == 1;
            self.at = at;
            self.generation += 1;
        }
        if self.yielded > 0 {
            self.before_first_pass = None;
        }
        self.yielded = 0;
        (self.has_failed, self.is_exhausted, self.is_left, self.is_named_again) =
            Default::default();
        self.passes += 1;
        self.recorder = self.passes;
        Ok(PassId { generation: self.generation, number: self.passes })
    }

    pub fn is_current(&self, pass: PassId) -> bool {
        pass.generation == self.generation
    }

    /// Counts a batch of `pass`, which has brought that to `at`.
    pub fn record(&mut self, pass: PassId, at: &Position, advance: &Advance, is_last: bool) {
        if std::mem::replace(&mut self.recorder, pass.number) == pass.number {
            self.at.record(advance);
        } else {
            self.at = at.clone();
        }
        self.yielded += 1;
        self.is_exhausted = is_last;
    }

    pub fn fail(&mut self) {
        self.has_failed = true;
    }

    /// A pass has come to the end of its epoch.
    pub fn finish(&mut self, pipeline: &Pipeline) {
        self.begin(self.at.start_of(pipeline, self.at.epoch.wrapping_add(1)));
        self.before_first_pass = None;
    }

    /// A pass has been dropped.
    pub fn leave(&mut self) {
        self.is_left = self.is_exhausted;
    }

    /// A position in the epoch that `len` speaks of: that of a pass under way, or else of the next.
    pub fn for_len(&self, pipeline: &Pipeline) -> Position {
        let next = if self.is_left { self.next_start(pipeline).ok().flatten() } else { None };
        next.unwrap_or_else(|| self.at.clone())
    }

    /// The position that skipping starts from.
    pub fn for_skip(&self, pipeline: &Arc<Pipeline>) -> Result<Position> {
        let next = if self.is_left { self.next_start(pipeline)? } else { None };
        Ok(next.unwrap_or_else(|| self.at.clone()))
    }

    pub fn skip_to(&mut self, at: Position) {
        let generation = self.generation;
        let skips = self.skips + 1;
        self.load(at);
        (self.generation, self.skips) = (generation, skips);
        // The batches of a pass that goes on past skipped ones are no peek.
        self.before_first_pass = None;
    }
}
