//! One of a Loader's sources: what the order knows of it, and what messages call its rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stridewise_core::error::{Error, Result};
use stridewise_core::memory::try_vec;
use stridewise_core::threads::get_num_threads;
use stridewise_core::warnings::warn;
use stridewise_store::file::StoredFile;
use stridewise_store::watch::Watch;
use stridewise_table::table::Table;

use super::chunk::{BadStreak, make_early};
use super::held::{Held, Ids, RowId};
use super::lazy_rows::Lazy;
use super::measuring::Sizes;
use super::rows_ahead::RowsAhead;
use super::schema::Schema;
use crate::order::{Extent, Kind, PartSize, hash};
use crate::source::{Mix, MixSource};

/// A table's rows are made and measured this many at a time, and then dropped.
const MEASURED_AT_ONCE: usize = 256;

pub(super) struct Source {
    /// None for a table on its own.
    pub name: Option<String>,
    /// Before `indices`, `filter` or `map`.
    pub stored_rows: usize,
    /// Why its rows are not counted, if they are not, as the end of a sentence.
    pub why_uncounted: Option<&'static str>,
    /// Whether a lane must make its rows in order to measure them.
    pub computes_rows: bool,
    pub rows: SourceRows,
    has_random_sizes: bool,
    /// That of its windows, if any of them drops rows.
    dropping_reach: Option<(usize, usize)>,
    identity: OnceLock<Value>,
}

pub(super) enum SourceRows {
    Memory(InMemory),
    Lazy(Lazy),
}

pub(super) struct InMemory {
    pub held: Arc<Held>,
    /// As the user gave it, before its types were widened.
    table: Table,
    pub rows_ahead: RowsAhead,
    /// The samples in the order in which they are dealt to lanes, once that has been needed.
    pub dealt: OnceLock<Arc<Vec<usize>>>,
}

impl Source {
    /// Source `number` of `mix`, or only the `selection` of its rows.
    pub fn new(
        mix: &Mix,
        number: usize,
        selection: Option<Arc<Vec<i64>>>,
        schema: &Schema,
    ) -> Result<(Self, Extent)> {
        let name = mix.names.get(number).cloned();
        let options = &schema.options;
        let blame = |error| in_source(error, name.as_deref());
        let program = schema.collator.program();
        let is_lazy = matches!(mix.sources[number], MixSource::Lazy(_));
        let why_uncounted = mix.sources[number].why_uncounted().or_else(|| {
            let drops_later = program.drops_edges() && is_lazy && selection.is_none();
            drops_later.then_some("after a window with edge=\"drop\"")
        });
        let (rows, kind, parts, bytes) = match &mix.sources[number] {
            MixSource::Table(table) => {
                let rows = InMemory::new(table, (number, name.is_none()), selection, schema)
                    .map_err(blame)?;
                let part = PartSize::whole(rows.held.len());
                (SourceRows::Memory(rows), Kind::Memory, vec![part], (0.0, 0))
            }
            MixSource::Lazy(table) => {
                let (rows, parts) = Lazy::new(table, number, selection, schema).map_err(blame)?;
                let kind = if why_uncounted.is_some() { Kind::Uncounted } else { Kind::Counted };
                let row_bytes = rows.scan.row_bytes().map_err(blame)?;
                let reader_bytes = rows.scan.reader_bytes().map_err(blame)?;
                (SourceRows::Lazy(rows), kind, parts, (row_bytes, reader_bytes))
            }
        };
        let pending = match &rows {
            SourceRows::Memory(rows) => rows.held.pending.clone(),
            SourceRows::Lazy(_) => schema.pending[number].clone(),
        };
        let key =
            name.iter().flat_map(|name| name.bytes()).fold(0, |key, b| hash(key, &[b.into()]));
        let extent = Extent::new(kind, key, parts, bytes, options.shuffle.then_some(options.seed))?;
        let source = Self {
            name,
            // A state then knows whether the same rows were dropped, as far as their count tells.
            stored_rows: match program.drops_edges() && why_uncounted.is_none() {
                true => extent.units(),
                false => mix.sources[number].stored_rows(),
            },
            dropping_reach: program.drops_edges().then(|| program.window_reach()),
            why_uncounted,
            computes_rows: pending.is_some(),
            has_random_sizes: pending.is_some_and(|pending| pending.is_random),
            rows,
            identity: OnceLock::new(),
        };
        Ok((source, extent))
    }

    pub fn in_memory(&self) -> Option<&InMemory> {
        match &self.rows {
            SourceRows::Memory(rows) => Some(rows),
            SourceRows::Lazy(_) => None,
        }
    }

    pub fn is_counted(&self) -> bool {
        self.why_uncounted.is_none()
    }

    pub fn has_random_sizes(&self) -> bool {
        self.has_random_sizes
    }

    /// What tells its rows from others: a fingerprint of the files, or one for each of `columns` that
    /// is in memory, so that a state outlives a change of the fields.
    pub fn identity(&self, columns: &[String], files: &Arc<[StoredFile]>) -> Value {
        // Not `get_or_init`, whose lock a fork could catch held.
        if let Some(identity) = self.identity.get() {
            return identity.clone();
        }
        let identity = match &self.rows {
            SourceRows::Lazy(rows) => match self.dropping_reach {
                Some((back, ahead)) => {
                    format!("{}-{back}-{ahead}", rows.table.fingerprint()).into()
                }
                None => rows.table.fingerprint().into(),
            },
            SourceRows::Memory(rows) => {
                let watch = Watch::start(files.clone());
                let of_column = |name: &String| match watch {
                    Ok(_) => {
                        (name.clone(), rows.table.fingerprint(std::slice::from_ref(name)).into())
                    }
                    // The rows that the state counts are gone, so no table is known to have them.
                    Err(_) => (name.clone(), "changed".into()),
                };
                Value::Object(columns.iter().map(of_column).collect())
            }
        };
        _ = self.identity.set(identity.clone());
        identity
    }

    /// Names the source in `error`.
    pub fn blame(&self, error: Error) -> Error {
        in_source(error, self.name.as_deref())
    }

    /// Names the source in `error`, and in place of its row, where a user would find the row `id`.
    pub fn blame_row(&self, error: Error, id: RowId) -> Error {
        self.blame(match &self.rows {
            SourceRows::Memory(_) => error.renumber_row(|_| id.row),
            SourceRows::Lazy(rows) => error.rename_row(|_| rows.table.place_of(id.row, id.made)),
        })
    }
}

pub(super) fn in_source(error: Error, name: Option<&str>) -> Error {
    match name {
        Some(name) => error.within(format_args!("source {name:?}")),
        None => error,
    }
}

impl InMemory {
    fn new(
        table: &Table,
        (number, is_alone): (usize, bool),
        selection: Option<Arc<Vec<i64>>>,
        schema: &Schema,
    ) -> Result<Self> {
        let options = &schema.options;
        let copies = match &selection {
            Some(rows) if schema.collator.is_random() => count_copies(rows)?,
            _ => Vec::new(),
        };
        // Binding the whole table lets the error for a missing column name its field.
        let rows = match (schema.conform(table), &schema.ahead) {
            (Ok(rows), Some(ahead)) => ahead.make_all(&rows, schema.collator.program())?,
            (rows, _) => rows.unwrap_or_else(|_| table.clone()),
        };
        let mut held = schema.hold(rows, number, selection, Ids::Source { copies })?;
        // Only a table on its own counts its batches. The rows of a mix are left to the lanes, which
        // make them once, and so is what a random step makes, which differs from sweep to sweep.
        if is_alone && held.pending.as_ref().is_some_and(|pending| !pending.is_random) {
            measure_made_rows(&mut held, schema)?;
        }
        for measure in &held.sizes.measures {
            (0..held.len())
                .try_for_each(|sample| measure.check_fits(sample, held.row(sample), options))?;
        }
        // Rows that come in order are best left to the system's own reading ahead.
        let rows_ahead = match options.shuffle || held.rows.is_some() || options.sorts() {
            true => {
                let is_read = |name: &&String| {
                    schema.ahead.as_ref().is_none_or(|ahead| !ahead.replaces(name))
                };
                RowsAhead::new(
                    table,
                    &Vec::from_iter(schema.columns.iter().filter(is_read).cloned()),
                )
            }
            false => RowsAhead::default(),
        };
        Ok(Self { held: held.into(), table: table.clone(), rows_ahead, dealt: OnceLock::new() })
    }
}

/// Makes every row once for its size alone, so that the count of batches is known. A bad row is no
/// sample from then on.
fn measure_made_rows(held: &mut Held, schema: &Schema) -> Result<()> {
    let threads = if schema.options.prefetch > 0 { get_num_threads() } else { 1 };
    let mut sizes = Sizes::default();
    let mut good = Vec::new();
    let mut streak = BadStreak::default();
    for start in (0..held.len()).step_by(MEASURED_AT_ONCE) {
        let samples: Vec<_> = (start..held.len().min(start + MEASURED_AT_ONCE)).collect();
        let early = make_early(held, &samples, &[], schema, threads)?;
        let mut places = Vec::new();
        for (place, row) in early.rows.into_iter().enumerate() {
            match row {
                Ok(_) => {
                    streak.end();
                    places.push(place);
                }
                Err(error) => warn(streak.add(error, &schema.options)?),
            }
        }
        sizes.append(early.sizes.select(&places));
        good.extend(places.into_iter().map(|place| start + place));
    }
    if good.len() < held.len() {
        held.ids.keep(&good);
        held.rows = Some(Arc::new(good.iter().map(|&sample| held.row(sample) as i64).collect()));
    }
    (held.sizes, held.pending) = (sizes, None);
    Ok(())
}

/// How often each of `rows` has come before in them.
pub(super) fn count_copies(rows: &[i64]) -> Result<Vec<usize>> {
    let mut counts = HashMap::new();
    let mut copies = try_vec(rows.len())?;
    for row in rows {
        let count = counts.entry(row).or_insert(0);
        copies.push(*count);
        *count += 1;
    }
    Ok(copies)
}
