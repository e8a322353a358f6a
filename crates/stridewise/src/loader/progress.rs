//! Where a Loader is: its epoch, and how far it has come in it.

use std::sync::Arc;

use stridewise_core::warnings::warn;

use super::course::Course;
use super::stream::Marker;

/// A shuffled epoch that has started over this often is probably never going to end.
const RESTARTS_BEFORE_WARNING: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub at: Position,
    /// Whether the next pass goes on from the position, and not from the start.
    pub is_restored: bool,
    /// Whether the last batch was yielded, to a loop that never asked for one more.
    pub is_exhausted: bool,
    /// Whether the pass that yielded it has since been dropped.
    pub is_left: bool,
    /// The last count of batches that was worked out, with its epoch.
    pub len: Option<(u64, usize)>,
    /// Changes with the epoch and on loading a state. Passes from before then record nothing.
    pub generation: u64,
    /// The position that was restored in this epoch, until the epoch starts over.
    restored_batches: usize,
    /// Whether a pass has yielded batches since the epoch was last chosen.
    has_begun: bool,
    restarts: usize,
    has_warned_of_restarts: bool,
}

#[derive(Clone, Default)]
pub(super) struct Position {
    pub epoch: u64,
    /// The batches of this epoch that have been yielded.
    pub batches: usize,
    /// How the epoch has gone, if it was resharded.
    pub course: Option<Arc<Course>>,
    /// In a stream, the rows that those batches came to.
    pub marker: Option<Marker>,
}

impl Progress {
    pub fn begin(&mut self, epoch: u64) {
        *self = Self {
            at: Position { epoch, ..Position::default() },
            generation: self.generation + 1,
            has_warned_of_restarts: self.has_warned_of_restarts,
            ..Self::default()
        };
    }

    pub fn advance(&mut self) {
        self.begin(self.at.epoch.wrapping_add(1));
    }

    pub fn restore(&mut self, at: Position) {
        self.begin(at.epoch);
        (self.restored_batches, self.is_restored) = (at.batches, true);
        self.at = at;
    }

    pub fn set_epoch(&mut self, epoch: u64) {
        if epoch != self.at.epoch {
            self.begin(epoch);
        } else if !self.is_restored {
            if self.is_exhausted {
                self.restored_batches = 0;
            }
            (self.is_exhausted, self.is_left, self.has_begun) = (false, false, false);
            self.rewind();
        }
    }

    /// Where a pass that begins now starts.
    pub fn start_pass(&mut self, is_shuffled: bool) -> Position {
        if self.is_exhausted {
            self.advance();
        } else if !self.is_restored {
            self.warn_of_starting_over(is_shuffled);
            self.rewind();
        }
        self.at.clone()
    }

    pub fn record(&mut self, at: &Position, is_last: bool) {
        self.at.clone_from(at);
        (self.is_restored, self.is_exhausted, self.has_begun) = (false, is_last, true);
    }

    fn rewind(&mut self) {
        if self.at.course.is_some() {
            (self.len, self.generation) = (None, self.generation + 1);
        }
        self.at = Position { epoch: self.at.epoch, ..Position::default() };
    }

    fn warn_of_starting_over(&mut self, is_shuffled: bool) {
        let epoch = self.at.epoch;
        let restored = std::mem::take(&mut self.restored_batches);
        if restored > 0 {
            warn(format!(
                "this pass starts epoch {epoch} from its first batch: an earlier pass, perhaps a \
                 peek, used up the position of the loaded state ({restored} batches). Load the \
                 state again to resume from there"
            ));
        }
        self.restarts += usize::from(std::mem::take(&mut self.has_begun));
        if is_shuffled && self.restarts >= RESTARTS_BEFORE_WARNING && !self.has_warned_of_restarts {
            self.has_warned_of_restarts = true;
            warn(format!(
                "epoch {epoch} starts over with the same shuffle, because no pass reaches its end: \
                 call set_epoch before each pass, or use steps= in place of break"
            ));
        }
    }
}
