//! Reads all the rows of a table, its parts in parallel.

use arrow_array::RecordBatch;
use stridewise_core::error::Result;
use stridewise_core::guard::require_memory;
use stridewise_core::threads::nested_map;
use stridewise_store::in_flight::{InFlight, Limit};

use super::file::{BatchReader, Cost};
use super::measure::saturating_sum;
use super::projection::Projection;
use super::read_ahead::ReadAhead;
use super::shards::{PartPosition, Shards};
use crate::table::Table;

/// How much of a part is decoded at a time, which keeps lists within 32-bit offsets.
const STEP_BYTES: usize = 1 << 30;
/// Remote parts are read in waves of about this size. One is fetched while another is decoded.
const WAVE: Limit = Limit { reads: usize::MAX, bytes: 64 << 20 };

/// A part that has rows.
struct Job<'a> {
    projection: &'a Projection,
    position: PartPosition,
    rows: usize,
    cost: Cost,
}

impl Shards {
    /// The whole table: mapped where it can be, and otherwise in memory.
    pub fn read(&self) -> Result<Table> {
        if !self.is_counted() {
            return self.read_blocks();
        }
        let projections =
            (0..self.files().len()).map(|file| self.projection(file, self.names(), None));
        let projections = projections.collect::<Result<Vec<_>>>()?;
        let mut jobs = Vec::new();
        for (part, &position) in
            self.parts().iter().zip(self.positions()).filter(|(part, _)| part.rows > 0)
        {
            let projection = &projections[position.file];
            let cost = projection.cost(position.part_in_file)?;
            jobs.push(Job { projection, position, rows: part.rows, cost });
        }
        require_room(&jobs)?;

        let decoded = if projections.iter().all(Projection::is_local) {
            nested_map(jobs.iter(), |job| job.decode(job.open(ReadAhead::Whole)?))?
        } else {
            decode_in_waves(&jobs)?
        };
        let mut batches = vec![Vec::new(); projections.len()];
        for (job, own) in jobs.iter().zip(decoded) {
            batches[job.position.file].extend(own);
        }
        let tables =
            projections.iter().zip(batches).map(|(file, batches)| file.whole_table(batches));
        let tables = tables.map(|table| table?.with_floats_of(self.schema()));
        Table::concat(&tables.collect::<Result<Vec<_>>>()?)
    }
}

impl Job<'_> {
    fn open(&self, read_ahead: ReadAhead) -> Result<Box<dyn BatchReader>> {
        self.projection.open(self.position.part_in_file, 0..self.rows, read_ahead, false)
    }

    fn decode(&self, mut reader: Box<dyn BatchReader>) -> Result<Vec<RecordBatch>> {
        let batches = std::iter::from_fn(|| reader.next(usize::MAX, STEP_BYTES).transpose());
        batches.collect::<Result<_>>().map_err(|failure| self.projection.blame(failure))
    }
}

/// Fails if the table will not fit in memory, before any of it is loaded.
fn require_room(jobs: &[Job<'_>]) -> Result<()> {
    let Some(largest) = jobs.iter().max_by_key(|job| job.cost.allocated) else { return Ok(()) };
    let Err(too_large) = require_memory(saturating_sum(jobs.iter().map(|job| job.cost.allocated)))
    else {
        return Ok(());
    };
    // If a damaged size is the cause, the first row is likely to show it.
    let mut reader = largest.open(ReadAhead::none(1))?;
    reader.next(1, 1).map_err(|failure| largest.projection.blame(failure))?;
    Err(largest
        .projection
        .blame(too_large.within("too large to load whole, but it can be scanned")))
}

fn decode_in_waves(jobs: &[Job<'_>]) -> Result<Vec<Vec<RecordBatch>>> {
    let mut unstarted =
        jobs.iter().map(|job| Ok(((job, job.open(ReadAhead::Whole)?), job.cost.fetched)));
    let mut in_flight = InFlight::default();
    let mut decoded = Vec::new();
    while decoded.len() < jobs.len() {
        let mut wave: Vec<(&Job<'_>, Box<dyn BatchReader>)> =
            std::iter::from_fn(|| in_flight.pop()).collect();
        in_flight.fill(WAVE, || unstarted.next())?;
        for (job, reader) in &mut wave {
            reader.arrive().map_err(|failure| job.projection.blame(failure))?;
        }
        decoded.extend(nested_map(wave.into_iter(), |(job, reader)| job.decode(reader))?);
    }
    Ok(decoded)
}
