//! Reads a part in which any rows can be found without the others, a step of rows at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_store::early_read::EarlyRead;
use stridewise_store::file::StoredFile;
use stridewise_store::in_flight::InFlight;

use super::file::{BatchReader, Request, batch_of};
use super::measure::take_front;
use super::read_ahead::ReadAhead;

/// How a format sizes and reads the steps of one part.
pub(super) trait Steps: Send + Sync + 'static {
    /// The rows of a step, and how many steps to have under way for `bytes_ahead`.
    fn plan(&self, read_ahead: &ReadAhead, rows_left: usize, bytes_ahead: usize) -> (usize, usize);

    /// The selected columns of some of the part's `rows`. It may wait for the store.
    fn read(&self, request: &Request, rows: Range<usize>) -> Result<Vec<ArrayRef>>;
}

pub(super) struct StepReader {
    file: StoredFile,
    steps: Arc<dyn Steps>,
    request: Request,
    unstarted: Range<usize>,
    started: InFlight<EarlyRead<RecordBatch>>,
    /// Rows that have been read but not yet given.
    rest: Option<RecordBatch>,
}

impl StepReader {
    /// Starts the first steps, and does not wait.
    pub fn open(file: &StoredFile, request: Request, steps: Arc<dyn Steps>) -> Self {
        let first_bytes = request.read_ahead.first_bytes().min(request.read_ahead.bytes());
        let unstarted = request.rows.clone();
        let started = InFlight::default();
        let mut reader =
            Self { file: file.clone(), steps, request, unstarted, started, rest: None };
        reader.start_more(first_bytes);
        reader
    }

    /// Starts as many steps as suit `bytes_ahead`.
    fn start_more(&mut self, bytes_ahead: usize) {
        let Self { file, steps, request, unstarted, started, .. } = self;
        let (step_rows, most) = steps.plan(&request.read_ahead, unstarted.len(), bytes_ahead);
        started.fill_to(most, || {
            let start = unstarted.clone().next()?;
            let end = (start + 1).next_multiple_of(step_rows).min(unstarted.end);
            unstarted.start = end;
            let (steps, request) = (steps.clone(), request.clone());
            Some(EarlyRead::start(file, move || {
                batch_of(&request.selection.schema, steps.read(&request, start..end)?, end - start)
            }))
        });
    }
}

impl BatchReader for StepReader {
    fn fetch_ahead(&mut self) {
        self.start_more(self.request.read_ahead.bytes());
    }

    fn arrive(&mut self) -> Result<()> {
        if self.rest.is_none() {
            // The step that is needed now is read whatever the budget says.
            self.start_more(self.request.read_ahead.bytes().max(1));
            self.rest = self.started.pop().map(EarlyRead::wait).transpose()?;
            self.fetch_ahead();
        }
        Ok(())
    }

    fn next(&mut self, rows: usize, nbytes: usize) -> Result<Option<RecordBatch>> {
        checkpoint()?;
        self.arrive()?;
        // The rows are decoded already, and a piece would only be joined again.
        let minds_bytes = self.request.read_ahead.piece_rows().is_none();
        Ok(take_front(&mut self.rest, rows, minds_bytes.then_some(nbytes)))
    }
}
