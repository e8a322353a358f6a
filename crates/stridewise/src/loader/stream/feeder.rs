//! Goes through one rank's share of one source, row by row, with the next window read ahead.

use std::sync::Arc;
use std::time::Instant;

use stridewise_core::error::{Result, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_vec;
use stridewise_store::retry::gave_up_before;

use super::reading::Readers;
use super::supply::{Loaded, Supply};
use crate::loader::task::Task;
use crate::order::{Measure, Place, Share, Slice, Window};

/// A row that has been read. It keeps its window in memory.
#[derive(Clone)]
pub(super) struct Drawn {
    pub window: Arc<Loaded>,
    /// Its number among the window's held rows.
    pub row: usize,
    pub place: Place,
}

impl Drawn {
    pub fn source(&self) -> usize {
        self.window.supply.number
    }

    pub fn measures(&self) -> &[Measure] {
        self.window.held.as_ref().map_or(&[], |held| &held.measures)
    }
}

/// It has the readers while it works, and gives them back with the window.
type ReadingAhead = Task<(Result<Loaded>, Readers)>;

pub(super) struct Feeder {
    supply: Arc<Supply>,
    share: Share,
    /// The next row, and the windows of its sweep.
    place: Place,
    windows: Arc<[Window]>,
    loaded: Option<Arc<Loaded>>,
    /// The reading of a later window, with its number.
    ahead: Option<(usize, ReadingAhead)>,
    readers: Readers,
    reads_ahead: bool,
    /// A share that is one window is kept for its next sweep, with its slices.
    kept: Option<(Vec<Slice>, Arc<Loaded>)>,
    /// For rows in memory, the epoch's order, once it has been needed.
    shuffled: Option<Vec<usize>>,
    /// How many sweeps have ended since the last row.
    barren_sweeps: usize,
}

impl Feeder {
    pub fn new(supply: Arc<Supply>, share: Share, place: Place) -> Result<Self> {
        Ok(Self {
            windows: share.windows(place.sweep)?.into(),
            supply,
            share,
            place,
            loaded: None,
            ahead: None,
            readers: Readers::new(),
            reads_ahead: false,
            kept: None,
            shuffled: None,
            barren_sweeps: 0,
        })
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// From now on, reads windows on other threads, beginning with the one that is due.
    pub fn read_ahead(&mut self) {
        self.reads_ahead = self.supply.rows_in_memory().is_none();
        self.pass_finished_windows();
        self.begin_reading(self.place.window);
    }

    /// The next row, without moving on. If this is interrupted, it can be called again. So it can
    /// after an outage, since a window that was given up before this call is read again.
    pub fn peek(&mut self) -> Result<Option<Drawn>> {
        // Read only when a row is not at hand.
        let mut due = None;
        let mut may_retry = true;
        loop {
            if let Some(loaded) = &self.loaded {
                if let Some(&row) = loaded.order.get(self.place.index) {
                    self.barren_sweeps = 0;
                    return Ok(Some(Drawn { window: loaded.clone(), row, place: self.place }));
                }
                if let Some(failure) = &loaded.failure {
                    let due = *due.get_or_insert_with(Instant::now);
                    if !may_retry || !gave_up_before(failure, due) {
                        return Err(failure.clone());
                    }
                    may_retry = false;
                    self.loaded = None;
                }
            }
            due.get_or_insert_with(Instant::now);
            checkpoint()?;
            self.pass_finished_windows();
            if self.place.window < self.windows.len() {
                self.load()?;
            } else if self.share.repeats {
                self.begin_sweep()?;
            } else {
                return Ok(None);
            }
        }
    }

    /// Moves past the row that [`Feeder::peek`] gave.
    pub fn advance(&mut self) {
        (self.place.index, self.place.cut) = (self.place.index + 1, 0);
    }

    /// Notes that the elements of the next row before `cut` have been given.
    pub fn cut_at(&mut self, cut: usize) {
        self.place.cut = cut;
    }

    fn pass_finished_windows(&mut self) {
        while let Some(window) = self.windows.get(self.place.window)
            && let Some(len) = self.place.len.or(window.known_len(self.share.is_mapped()))
            && self.place.index >= len
        {
            let Place { sweep, window, .. } = self.place;
            self.place = Place { sweep, window: window + 1, ..Place::default() };
            self.loaded = None;
        }
    }

    fn begin_sweep(&mut self) -> Result<()> {
        // The first sweep to end may have been only the rest of one.
        if self.barren_sweeps > 0 {
            return Err(self.supply.blame(self.share.emptiness()));
        }
        let sweep = self.place.sweep.wrapping_add(1);
        self.windows = self.share.windows(sweep)?.into();
        (self.place, self.ahead) = (Place { sweep, ..Place::default() }, None);
        self.barren_sweeps += 1;
        Ok(())
    }

    fn load(&mut self) -> Result<()> {
        let number = self.place.window;
        let kept = self.kept.take().filter(|(slices, _)| *slices == self.windows[number].slices);
        let loaded = match (self.supply.rows_in_memory(), kept) {
            (Some(rows), _) => self.pick(rows)?,
            (None, Some((_, kept))) => kept.reordered(&self.windows[number])?,
            (None, None) => self.read(number)?,
        };
        let window = &self.windows[number];
        if loaded.failure.is_none() {
            let len = loaded.order.len();
            let expected = self.place.len.or(window.known_len(self.share.is_mapped()));
            if let Some(expected) = expected.filter(|&expected| expected != len) {
                return Err(self.supply.blame(error!(
                    Value,
                    "the rows that were open when the state was saved were {expected}, and are now \
                     {len}: a function given to map must give the same each time"
                )));
            }
            self.place.len = Some(len);
        }
        if self.place.index == 0 {
            self.place.cut = self.place.cut.max(window.cut);
        }
        let loaded = Arc::new(loaded);
        if loaded.failure.is_none() {
            let is_whole_share = self.share.repeats && self.windows.len() == 1;
            self.kept = is_whole_share.then(|| (window.slices.clone(), loaded.clone()));
            // Nothing of the next sweep is read ahead, since the pass may well end with this one.
            self.begin_reading(number + 1);
        }
        self.loaded = Some(loaded);
        Ok(())
    }

    fn pick(&mut self, rows: usize) -> Result<Loaded> {
        if let (None, Some(mut random)) = (&self.shuffled, self.share.order_of_parts()) {
            let mut shuffled = try_vec(rows)?;
            shuffled.extend(0..rows);
            random.shuffle(&mut shuffled)?;
            self.shuffled = Some(shuffled);
        }
        self.supply.pick(&self.windows[self.place.window], self.shuffled.as_deref())
    }

    fn read(&mut self, number: usize) -> Result<Loaded> {
        if self.ahead.as_ref().is_none_or(|(begun, _)| *begun != number) {
            self.begin_reading(number);
        }
        let Some((_, task)) = &mut self.ahead else {
            let windows = (&self.windows[number], self.windows.get(number + 1));
            return self.supply.read(windows, &mut self.readers, None);
        };
        let (loaded, readers) = task.wait()?;
        (self.ahead, self.readers) = (None, readers);
        loaded
    }

    fn begin_reading(&mut self, number: usize) {
        self.ahead = None;
        if self.reads_ahead && number < self.windows.len() {
            let (supply, windows) = (self.supply.clone(), self.windows.clone());
            let mut readers = std::mem::take(&mut self.readers);
            let task = Task::spawn_with(move |signal| {
                let windows = (&windows[number], windows.get(number + 1));
                (supply.read(windows, &mut readers, Some(signal)), readers)
            });
            self.ahead = task.map(|task| (number, task));
        }
    }

    /// Tells the reading ahead to stop, without waiting for it.
    pub fn stop(&self) {
        self.ahead.iter().for_each(|(_, task)| task.stop());
    }
}
