//! Divides the rows of lazy tables and mixes among ranks. A rank's share of a source is a run of
//! rows in the epoch's order of parts.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, Result};
use stridewise_core::interrupt::checkpoint;

use super::pattern::{Pattern, counts_before};
use super::windows::Slices;
use super::{
    Bookmark, LoaderOptions, Place, Purpose, Random, Slice, Uneven, Unseen, Window, portion,
};

/// Weights become whole numbers that add up to about this.
const WEIGHT_SCALE: f64 = (1u64 << 40) as f64;

/// What the order needs to know of a source.
pub(crate) struct SourceOrder {
    /// The stored rows of each part. A table in memory is one part.
    pub part_rows: Vec<usize>,
    pub window_rows: usize,
    /// Whether a stored row may give any number of rows.
    pub is_mapped: bool,
}

/// The rows that one set of ranks has to give: an epoch's, or what others left of it.
#[derive(Clone)]
pub(crate) struct Division {
    pub options: LoaderOptions,
    pub epoch: u64,
    /// How often the ranks have changed in this epoch.
    pub changes: u64,
    sources: Arc<[SourceOrder]>,
    /// Each source's parts, in the epoch's order.
    orders: Arc<[Slices]>,
    /// The sources' weights, unless they are their sizes.
    weights: Option<Vec<usize>>,
    /// The rows that the ranks draw together, if there are no `steps`.
    rows: usize,
    /// What the earlier ranks left of each source.
    rests: Option<Arc<[Rest]>>,
}

/// [`Unseen`] rows, ready to be divided.
struct Rest {
    sweep: u64,
    windows: Vec<Window>,
    /// The rows of `windows`, each as a part of that number.
    window_rows: Slices,
    slices: Slices,
}

/// All that one rank draws from.
pub(crate) struct Allotment {
    pub pattern: Pattern,
    pub shares: Vec<Share>,
    /// How many rows it draws. Without a limit it goes on until its shares end.
    pub limit: Option<usize>,
}

/// One rank's rows of one source.
pub(crate) struct Share {
    division: Division,
    source: usize,
    rank: usize,
    first_sweep: u64,
    /// Its first sweep: windows that other ranks left open, and then stored rows.
    first: (Vec<Window>, Vec<Slice>),
    /// The rows of its later sweeps.
    own: Vec<Slice>,
    /// Whether it has later sweeps.
    pub repeats: bool,
}

impl Division {
    pub fn new(
        options: LoaderOptions,
        sources: Arc<[SourceOrder]>,
        weights: Option<&[f64]>,
        epoch: u64,
    ) -> Result<Self> {
        let mut orders = Vec::new();
        for (number, source) in sources.iter().enumerate() {
            let parts = source.part_rows.iter().enumerate().filter(|&(_, &rows)| rows > 0);
            let mut parts: Vec<_> = parts.map(|(part, &rows)| Slice::new(part, 0..rows)).collect();
            if let Some(mut random) = order_of_parts(&options, epoch, number) {
                random.shuffle(&mut parts)?;
            }
            orders.push(Slices::new(parts));
        }
        let sizes: Vec<usize> = orders.iter().map(Slices::rows).collect();
        let rows: usize = sizes.iter().sum();
        let is_stored = sources.iter().all(|source| !source.is_mapped);
        let are_sizes = |weights: &[f64]| {
            let is_size =
                |(weight, &size): (&f64, &usize)| (weight * rows as f64 - size as f64).abs() < 1e-3;
            is_stored && weights.iter().zip(&sizes).all(is_size)
        };
        let weights = weights
            .filter(|weights| !are_sizes(weights))
            .map(|weights| weights.iter().map(|w| (w * WEIGHT_SCALE).ceil() as usize).collect());
        let orders = orders.into();
        Ok(Self { options, epoch, changes: 0, sources, orders, weights, rows, rests: None })
    }

    /// The rows in a whole batch, if the count of batches does not depend on the data.
    pub fn rows_per_batch(&self) -> Option<usize> {
        self.options.rows_per_batch().filter(|_| self.sources.iter().all(|s| !s.is_mapped))
    }

    /// The batches of all ranks together, if that is known and `steps` does not decide it.
    pub fn batches(&self) -> Option<usize> {
        let (options, size) = (&self.options, self.rows_per_batch()?);
        let batches = options.batches_of(self.rows, size);
        // As over a table, the short batch is the first to be dropped.
        let drops = options.uneven == Uneven::Drop && !batches.is_multiple_of(options.world_size);
        let batches = if drops { self.rows / size } else { batches };
        options.steps.is_none().then_some(batches)
    }

    /// The rows of one rank's sweep through all its sources, rounded up.
    pub fn rows_per_rank(&self) -> usize {
        self.orders.iter().map(Slices::rows).sum::<usize>().div_ceil(self.options.world_size)
    }

    /// The positions of `rank` among the `rows` that all ranks draw.
    fn positions(&self, rank: usize, rows: usize) -> Range<usize> {
        let ranks = self.options.world_size;
        let start = |rank: usize| match self.batches().zip(self.rows_per_batch()) {
            Some((batches, size)) => {
                let before = rank * (batches / ranks) + rank.min(batches % ranks);
                // The last rank with a batch also holds the rows that are dropped, so that the
                // shuffle decides which those are.
                if before == batches && rank > 0 { rows } else { before * size }
            }
            None => portion(rows, rank, ranks),
        };
        start(rank)..start(rank + 1)
    }

    pub fn allot(&self, rank: usize) -> Allotment {
        let options = &self.options;
        let repeats = options.steps.is_some() || self.weights.is_some();
        let evenly = |rows: usize| {
            portion(rows, rank, options.world_size)..portion(rows, rank + 1, options.world_size)
        };
        let sizes: Vec<usize> = match &self.rests {
            Some(rests) if !repeats => rests.iter().map(Rest::rows).collect(),
            _ => self.orders.iter().map(Slices::rows).collect(),
        };
        let (pattern, runs): (_, Vec<_>) = match &self.weights {
            Some(weights) => {
                let period = weights.iter().sum();
                let coordinates = [self.changes, rank as u64];
                let mut random =
                    Random::at(options.seed, self.epoch, Purpose::Pattern, &coordinates);
                let start = match options.shuffle {
                    true => random.below(period),
                    false => self.positions(rank, self.rows).start,
                };
                let runs = sizes.iter().map(|&size| evenly(size)).collect();
                (Pattern::new(weights.clone(), start, period), runs)
            }
            // Each rank's share of a source is just what its stretch of the pattern draws.
            None => {
                let Range { start, end } = self.positions(rank, sizes.iter().sum());
                let ends = counts_before(&sizes, start).into_iter().zip(counts_before(&sizes, end));
                let runs = ends.map(|(start, end)| start..end).collect();
                (Pattern::new(sizes, start, end - start), runs)
            }
        };
        let share = |(source, run): (usize, Range<usize>)| {
            let whole = &self.orders[source];
            let own = if repeats { whole.cut(run.clone()) } else { Vec::new() };
            let (first_sweep, first) = match self.rests.as_ref().map(|rests| &rests[source]) {
                None => (0, (Vec::new(), whole.cut(run))),
                Some(rest) if repeats => (rest.sweep, rest.cut(evenly(rest.rows()))),
                Some(rest) => (rest.sweep, rest.cut(run)),
            };
            Share { division: self.clone(), source, rank, first_sweep, first, own, repeats }
        };
        let shares = runs.into_iter().enumerate().map(share).collect();
        Allotment { pattern, shares, limit: self.limit(rank) }
    }

    fn limit(&self, rank: usize) -> Option<usize> {
        if self.options.steps.is_some() || self.sources.iter().any(|source| source.is_mapped) {
            return None;
        }
        let rows = self.positions(rank, self.rows).len();
        let Some((batches, size)) = self.batches().zip(self.rows_per_batch()) else {
            return Some(rows);
        };
        let own = self.options.own_batches(rank, batches);
        Some(rows.min(own.min(self.options.given_batches(rank, batches)).saturating_mul(size)))
    }

    /// What is left for ranks of other `options`. A rank without a bookmark has finished.
    pub fn rest(&self, bookmarks: &[Option<Bookmark>], options: LoaderOptions) -> Result<Self> {
        let mut earliest: Vec<Option<Unseen>> = self.sources.iter().map(|_| None).collect();
        let mut given = 0usize;
        for (rank, bookmark) in bookmarks.iter().enumerate() {
            checkpoint()?;
            let Some(bookmark) = bookmark else {
                given = given.saturating_add(self.positions(rank, self.rows).len());
                continue;
            };
            given = given.saturating_add(bookmark.given_rows()?);
            for (source, share) in self.allot(rank).shares.iter().enumerate() {
                let Some(unseen) = bookmark.unseen(source, share)? else { continue };
                match &mut earliest[source] {
                    Some(others) if others.sweep < unseen.sweep => {}
                    Some(others) if others.sweep == unseen.sweep => {
                        others.windows.extend(unseen.windows);
                        others.slices.extend(unseen.slices);
                    }
                    place => *place = Some(unseen),
                }
            }
        }
        let mut rests = Vec::new();
        for (source, unseen) in earliest.into_iter().enumerate() {
            let unseen = unseen.unwrap_or_default();
            let coordinates = [self.changes, source as u64];
            let random = Random::at(options.seed, self.epoch, Purpose::Rest, &coordinates);
            rests.push(Rest::new(unseen, options.shuffle.then_some(random))?);
        }
        let rows = match self.weights {
            Some(_) => self.rows.saturating_sub(given),
            None => rests.iter().map(Rest::rows).sum(),
        };
        let (changes, rests) = (self.changes + 1, Some(rests.into()));
        Ok(Self { options, changes, rows, rests, ..self.clone() })
    }
}

fn order_of_parts(options: &LoaderOptions, epoch: u64, source: usize) -> Option<Random> {
    options.shuffle.then(|| Random::at(options.seed, epoch, Purpose::Parts, &[source as u64]))
}

impl Rest {
    fn new(unseen: Unseen, random: Option<Random>) -> Result<Self> {
        let Unseen { sweep, windows, mut slices } = unseen;
        // Windows had cut the parts into pieces, which are better read in one go.
        slices.sort_by_key(|slice| (slice.part, slice.rows.start));
        let mut joined: Vec<Slice> = Vec::new();
        for slice in slices {
            match joined.last_mut() {
                Some(last) if (last.part, last.rows.end) == (slice.part, slice.rows.start) => {
                    last.rows.end = slice.rows.end;
                }
                _ => joined.push(slice),
            }
        }
        if let Some(mut random) = random {
            random.shuffle(&mut joined)?;
        }
        let lens = windows.iter().map(|window| window.known_len(true).unwrap_or(0));
        let window_rows = lens.enumerate().map(|(number, len)| Slice::new(number, 0..len));
        let window_rows = Slices::new(window_rows.collect());
        Ok(Self { sweep, windows, window_rows, slices: Slices::new(joined) })
    }

    fn rows(&self) -> usize {
        self.window_rows.rows() + self.slices.rows()
    }

    /// A run of the rows, which has its portion of the open windows and of the stored rows.
    fn cut(&self, run: Range<usize>) -> (Vec<Window>, Vec<Slice>) {
        let in_windows = |row| portion(self.window_rows.rows(), row, self.rows());
        let (start, end) = (in_windows(run.start), in_windows(run.end));
        let windows = self.window_rows.cut(start..end).into_iter();
        let windows = windows.map(|slice| self.windows[slice.part].keeping(&[slice.rows]));
        (windows.collect(), self.slices.cut(run.start - start..run.end - end))
    }
}

impl Share {
    pub fn is_mapped(&self) -> bool {
        self.division.sources[self.source].is_mapped
    }

    /// The draws that order the source's parts, or the rows of a table in memory.
    pub fn order_of_parts(&self) -> Option<Random> {
        order_of_parts(&self.division.options, self.division.epoch, self.source)
    }

    /// The error of a share that must go on, but has no rows.
    pub fn emptiness(&self) -> Error {
        if self.is_mapped() {
            let (rank, ranks) = (self.rank, self.division.options.world_size);
            return stridewise_core::error::error!(
                Value,
                "the share of rank {rank} of {ranks} is empty after map, so it cannot go on: let \
                 the function keep more rows, or use more files or fewer ranks"
            );
        }
        self.division.options.empty_share(self.rank)
    }

    pub fn windows(&self, sweep: u64) -> Result<Vec<Window>> {
        let Division { options, epoch, changes, sources, .. } = &self.division;
        let random = |purpose, window: usize| {
            let coordinates =
                [*changes, self.source as u64, self.rank as u64, sweep, window as u64];
            Random::at(options.seed, *epoch, purpose, &coordinates)
        };
        let is_first = sweep == self.first_sweep;
        let (mut windows, mut slices) =
            if is_first { self.first.clone() } else { (Vec::new(), self.own.clone()) };
        // A share that is one window is shuffled whole anyway, and so need not be read again.
        let window_rows = sources[self.source].window_rows;
        if options.shuffle && !is_first && self.own_rows() > window_rows {
            random(Purpose::LaterSweep, 0).shuffle(&mut slices)?;
        }
        let random = options.shuffle.then_some(|window| random(Purpose::Window, window));
        windows.extend(Window::all_of(&slices, window_rows, random));
        Ok(windows)
    }

    fn own_rows(&self) -> usize {
        self.own.iter().map(|slice| slice.rows.len()).sum()
    }

    /// The place after `drawn` rows. If there are any, the source must not be mapped.
    pub fn place_after(&self, mut drawn: usize) -> Result<Place> {
        if drawn == 0 {
            return Ok(Place { sweep: self.first_sweep, ..Place::default() });
        }
        let len = |window: &Window| window.known_len(false).unwrap_or(0);
        let (mut sweep, mut windows) = (self.first_sweep, self.windows(self.first_sweep)?);
        let first_rows: usize = windows.iter().map(len).sum();
        let own_rows = self.own_rows();
        if drawn >= first_rows && own_rows > 0 {
            sweep += 1 + ((drawn - first_rows) / own_rows) as u64;
            drawn = (drawn - first_rows) % own_rows;
            windows = self.windows(sweep)?;
        }
        for (number, window) in windows.iter().enumerate() {
            if drawn < len(window) {
                return Ok(Place { sweep, window: number, index: drawn, ..Place::default() });
            }
            drawn -= len(window);
        }
        Ok(Place { sweep, window: windows.len(), ..Place::default() })
    }
}
