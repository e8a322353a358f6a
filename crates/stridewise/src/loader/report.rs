//! Where a Loader's time went, and what it gave.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::meter::SourceMeter;
use super::pipeline::Pipeline;

/// A loop that waits for less than this part of its time is not held up by its Loader.
const NOTABLE_WAIT: f64 = 0.05;

/// What a [`Loader`](super::Loader) has done since it was made. It prints as a short table that
/// names the bottleneck.
///
/// Times are in seconds. Those of work add up over all threads, so they may exceed the loop's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The batches that were yielded.
    pub batches: u64,
    /// The time of the passes, each up to its latest batch.
    pub seconds: f64,
    /// How much of that the loop waited for batches.
    pub waited: f64,
    /// How long reading waited for the bytes of files.
    pub fetching: f64,
    /// The time to turn those bytes into rows.
    pub decoding: f64,
    /// The time in the functions given to `map`.
    pub map: f64,
    /// Each field's name and time. A step that fields share counts for the first.
    pub fields: Vec<(String, f64)>,
    /// The time in the Loader's `transform`.
    pub transform: f64,
    /// What the batches had of each source.
    pub sources: Vec<SourceReport>,
    /// The rows that were left out or replaced.
    pub bad_rows: u64,
    /// The bytes that came from URLs.
    pub bytes_fetched: u64,
    /// The bytes that the disk cache gave in their place.
    pub bytes_cached: u64,
}

/// What a Loader's batches had of one source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceReport {
    /// Its name in a [`Mix`](crate::Mix), or else `"table"`.
    pub name: String,
    /// The rows, with each repeat.
    pub rows: u64,
    /// The sum of their lengths, if the Loader measures them to pack, bucket, budget or mix.
    pub tokens: Option<u64>,
    /// How many times a lane has begun to go through its share.
    pub sweeps: u64,
}

impl Report {
    pub(super) fn new(pipeline: &Pipeline) -> Self {
        let meter = &pipeline.meter;
        let options = &pipeline.options;
        let has_lengths = pipeline.schema.amount.is_some()
            || options.pack_to.is_some()
            || options.max_tokens.is_some()
            || options.bucket_by.is_some();
        let of_source = |(name, meter): (Option<&str>, &SourceMeter)| SourceReport {
            name: name.unwrap_or("table").into(),
            rows: meter.rows.load(Relaxed),
            tokens: has_lengths.then(|| meter.tokens.load(Relaxed)),
            sweeps: meter.sweeps.load(Relaxed),
        };
        let names = pipeline.sources.iter().map(|source| source.name.as_deref());
        let fetching = meter.fetching.seconds();
        let map = meter.mapping.seconds();
        Self {
            batches: meter.batches.load(Relaxed),
            seconds: meter.running.seconds().max(meter.waiting.seconds()),
            waited: meter.waiting.seconds(),
            fetching,
            decoding: (meter.reading.seconds() - fetching - map).max(0.0),
            map,
            fields: pipeline.schema.collator.seconds_of_fields(),
            transform: meter.transforming.seconds(),
            sources: names.zip(&meter.sources).map(of_source).collect(),
            bad_rows: meter.bad_rows.load(Relaxed),
            bytes_fetched: meter.fetched_bytes.load(Relaxed),
            bytes_cached: meter.cached_bytes.load(Relaxed),
        }
    }

    /// The work that took longest, unless the loop hardly waited for its batches.
    pub fn bottleneck(&self) -> Option<String> {
        let longest = self.work().into_iter().next().map(|(name, _)| name);
        longest.filter(|_| self.waited > NOTABLE_WAIT * self.seconds)
    }

    /// Each kind of work that was done, the longest first.
    fn work(&self) -> Vec<(String, f64)> {
        let Self { fetching, decoding, map, transform, .. } = *self;
        let stages = [
            ("fetching", fetching),
            ("decoding", decoding),
            ("map", map),
            ("transform", transform),
        ];
        let fields = self.fields.iter().map(|(name, time)| (format!("field {name:?}"), *time));
        let mut work: Vec<_> =
            stages.map(|(name, time)| (name.into(), time)).into_iter().chain(fields).collect();
        work.retain(|(_, time)| *time > 0.0);
        work.sort_by(|a, b| b.1.total_cmp(&a.1));
        work
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Any further kinds of work are shown as one.
        const MOST_LINES: usize = 8;

        let Self { batches, seconds, waited, bad_rows, bytes_fetched, bytes_cached, .. } = *self;
        writeln!(f, "{batches} batches in {seconds:.2} s, of which the loop waited {waited:.2} s")?;
        match self.bottleneck() {
            Some(work) => writeln!(f, "The bottleneck is {work}.")?,
            None if batches == 0 => {}
            None => writeln!(f, "The bottleneck is the loop itself, and not the Loader.")?,
        }
        let mut work = self.work();
        let total: f64 = work.iter().map(|(_, time)| time).sum();
        if work.len() > MOST_LINES {
            let others: f64 = work.drain(MOST_LINES - 1..).map(|(_, time)| time).sum();
            work.push(("other work".into(), others));
        }
        // A name is the user's text, which must have no power over a terminal.
        let sources: Vec<_> =
            self.sources.iter().map(|s| s.name.escape_debug().to_string()).collect();
        let names = work.iter().map(|(name, _)| name).chain(&sources);
        let width = names.map(|name| name.chars().count()).fold("source".len(), usize::max);
        writeln!(f, "\n{:width$}  {:>12}  {:>14}", "work", "seconds", "share")?;
        for (name, time) in &work {
            writeln!(f, "{name:width$}  {time:>12.3}  {:>13.0}%", 100.0 * time / total)?;
        }
        writeln!(f, "\n{:width$}  {:>12}  {:>14}  {:>6}", "source", "rows", "tokens", "sweeps")?;
        for (name, SourceReport { rows, tokens, sweeps, .. }) in sources.iter().zip(&self.sources) {
            let tokens = tokens.map_or("-".into(), |tokens| tokens.to_string());
            writeln!(f, "{name:width$}  {rows:>12}  {tokens:>14}  {sweeps:>6}")?;
        }
        write!(f, "\n{bad_rows} bad rows, {:.1} MB fetched", bytes_fetched as f64 / 1e6)?;
        if bytes_cached > 0 {
            write!(f, ", {:.1} MB from the cache", bytes_cached as f64 / 1e6)?;
        }
        Ok(())
    }
}
