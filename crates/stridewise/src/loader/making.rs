//! Makes the batch of a selection, whose rows may lie in the buffers of several sources.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, Result, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::try_vec;
use stridewise_table::table::Table;

use super::chunk::{Chunk, is_bad_row, make_row};
use super::held::Held;
use super::lane::Selection;
use super::pipeline::Pipeline;
use crate::batch::Batch;
use crate::batch::{Known, Packs, Picks};
use crate::expr::Value;
use crate::expr::rows::Fetched;
use crate::order::BadRows;

/// A batch, and the errors of the rows that it was to have and has not, with their places among those.
pub(super) struct Made {
    pub batch: Batch,
    pub rows: usize,
    pub bad_rows: Vec<(usize, Error)>,
}

/// One row of a batch, or one fragment of a row in a pack.
#[derive(Clone)]
struct Pick<'a> {
    chunk: &'a Chunk,
    item: usize,
    /// The pack that it is in, and its elements.
    packed: Option<(usize, Range<usize>)>,
    draw: u64,
}

impl Pick<'_> {
    fn held(&self) -> &Arc<Held> {
        &self.chunk.buffer.held
    }

    fn sample(&self) -> usize {
        self.chunk.buffer.samples[self.item]
    }

    fn row(&self) -> i64 {
        self.held().row(self.sample()) as i64
    }

    fn blame(&self, error: Error, pipeline: &Pipeline) -> Error {
        let buffer = &self.chunk.buffer;
        pipeline.sources[buffer.source].blame_row(error, buffer.id(self.item))
    }
}

/// The batch of `selection`, which may have been given so many times before.
pub(super) fn make(pipeline: &Pipeline, selection: &Selection, repeats: u64) -> Result<Made> {
    if let Some(made) = make_stored(pipeline, selection) {
        return made;
    }
    let (mut picks, packs) = picks(pipeline, selection, repeats)?;
    let rows = picks.len();
    ask_for_pages(pipeline, &picks);
    let first = picks[0].held().clone();
    let is_one_table = picks.iter().all(|pick| Arc::ptr_eq(pick.held(), &first));
    let nodes = nodes_made_by_row(pipeline, &picks, is_one_table);
    let mut bad_rows = Vec::new();
    let known = if nodes.is_empty() {
        Known::default()
    } else {
        make_by_row(pipeline, &mut picks, &nodes, &mut bad_rows)?
    };

    let packs = pipeline.options.pack_to.map(|pack_to| {
        let places = || picks.iter().filter_map(|pick| pick.packed.clone());
        let mut ends = vec![0; packs];
        places().for_each(|(pack, _)| ends[pack] += 1);
        (1..packs).for_each(|pack| ends[pack] += ends[pack - 1]);
        Packs { pack_to, ends, fragments: places().map(|(_, elements)| elements).collect() }
    });
    let is_random = pipeline.schema.collator.is_random();
    let draws = if is_random { picks.iter().map(|pick| pick.draw).collect() } else { Vec::new() };
    let mut chosen = Picks { rows: Vec::new(), draws, packs, known };
    let batch = if is_one_table {
        chosen.rows = picks.iter().map(Pick::row).collect();
        first.bound.batch(&chosen)
    } else {
        let table;
        (table, chosen.rows) = joined(&picks)?;
        pipeline.schema.collator.bind_scattered(&table)?.batch(&chosen)
    };
    let blame = |error: Error| match place_blamed(&error, &chosen) {
        Some(place) => picks[place].blame(error, pipeline),
        None => error,
    };
    Ok(Made { batch: batch.map_err(blame)?, rows, bad_rows })
}

/// The common batch that needs only the numbers of its rows: its steps are cheap, and one table has them.
fn make_stored(pipeline: &Pipeline, selection: &Selection) -> Option<Result<Made>> {
    let is_cheap = !pipeline.schema.collator.program().any(|step| step.is_costly || step.is_random);
    let (Chunk { buffer, .. }, first, places) =
        selection.in_one_chunk().filter(|(chunk, ..)| is_cheap && chunk.early.is_none())?;
    let source = &pipeline.sources[buffer.source];
    let samples = &buffer.samples[first..];
    let rows = buffer.held.rows_of(places.iter().map(move |&place| samples[place]));
    if let Some(in_memory) = source.in_memory() {
        in_memory.rows_ahead.ask(rows.iter().map(|&row| row as usize));
    }
    let chosen = Picks { rows, ..Picks::default() };
    let blame = |error: Error| match place_blamed(&error, &chosen) {
        Some(at) => source.blame_row(error, buffer.id(first + places[at])),
        None => error,
    };
    let batch = buffer.held.bound.batch(&chosen).map_err(blame);
    Some(batch.map(|batch| Made { batch, rows: chosen.rows.len(), bad_rows: Vec::new() }))
}

/// The place among `picks` of the row that `error` names.
fn place_blamed(error: &Error, picks: &Picks) -> Option<usize> {
    picks.rows.iter().position(|&row| error.row() == Some(row as usize))
}

/// The picks of `selection`, and the count of its units.
fn picks<'a>(
    pipeline: &Pipeline,
    selection: &'a Selection,
    repeats: u64,
) -> Result<(Vec<Pick<'a>>, usize)> {
    let is_random = pipeline.schema.collator.is_random();
    let units = || {
        let spans = |(pool, units): &'a (Arc<super::pool::Pool>, Range<usize>)| {
            pool.units.spans[units.clone()].iter().map(move |span| (pool, span.clone()))
        };
        selection.units.iter().flat_map(spans)
    };
    let mut picks = try_vec(units().map(|(_, span)| span.len()).sum())?;
    for (unit, (pool, span)) in units().enumerate() {
        picks.extend(span.map(|entry| {
            let (chunk, item) = pool.rows.chunk(pool.units.entries[entry]);
            let packed = pool.units.fragments.get(entry).map(|elements| (unit, elements.clone()));
            let draw = if is_random { chunk.buffer.draw(pipeline, item, repeats) } else { 0 };
            Pick { chunk, item, packed, draw }
        }));
    }
    Ok((picks, units().count()))
}

/// Has the rows that lie in mapped files read together, before they are touched one by one.
fn ask_for_pages(pipeline: &Pipeline, picks: &[Pick<'_>]) {
    for (number, source) in pipeline.sources.iter().enumerate() {
        if let Some(rows) = source.in_memory() {
            let own = picks.iter().filter(|pick| pick.chunk.buffer.source == number);
            rows.rows_ahead.ask(own.map(|pick| pick.row() as usize));
        }
    }
}

/// The expressions that are made a row at a time, each in its own buffer, before the batch is: those
/// that some rows have made already, those that need a row's neighbours or its own table's
/// credentials, and those that may find a row bad.
fn nodes_made_by_row(pipeline: &Pipeline, picks: &[Pick<'_>], is_one_table: bool) -> Vec<usize> {
    let collator = &pipeline.schema.collator;
    let program = collator.program();
    let is_lenient = pipeline.options.bad_rows != BadRows::Raise;
    if program.is_empty() {
        return Vec::new();
    }
    let is_made_early = |node: usize| {
        picks
            .iter()
            .any(|pick| pick.chunk.early.as_ref().is_some_and(|early| early.nodes.contains(&node)))
    };
    let mut nodes = collator.batch_nodes();
    let is_needed = |&&node: &&usize| {
        (is_lenient && program.any_in(node, |step| step.is_costly))
            || (!is_one_table && program.any_in(node, |step| step.reads_neighbours))
            || (!is_one_table && program.fetches_for(node))
            || is_made_early(node)
    };
    let together =
        program.with_sharers(&nodes.iter().filter(is_needed).copied().collect::<Vec<_>>());
    nodes.retain(|node| together.contains(node));
    nodes
}

/// The values of `nodes` in `picks`, from which bad rows are dropped or replaced.
fn make_by_row(
    pipeline: &Pipeline,
    picks: &mut Vec<Pick<'_>>,
    nodes: &[usize],
    bad_rows: &mut Vec<(usize, Error)>,
) -> Result<Known> {
    let options = &pipeline.options;
    let _files = fetch_files(pipeline, picks, nodes)?;
    let mut good: Vec<(Pick<'_>, Arc<[Value]>)> = Vec::new();
    for (place, pick) in picks.iter().enumerate() {
        checkpoint()?;
        // The fragments of a row that packs have cut come one after another.
        let is_same = |(last, _): &&(Pick<'_>, _)| {
            std::ptr::eq(last.chunk, pick.chunk) && last.item == pick.item
        };
        let values = match good.last().filter(is_same) {
            Some((_, values)) => Ok(values.clone()),
            None => values_of(pick, nodes),
        };
        match values.map_err(|error| pick.blame(error, pipeline)) {
            Ok(values) => good.push((pick.clone(), values)),
            Err(error) if is_bad_row(&error, options) => bad_rows.push((place, error)),
            Err(error) => return Err(error),
        }
    }
    if let Some((_, last)) = bad_rows.last().filter(|_| good.is_empty()) {
        return Err(error!(
            Format,
            "every row of a batch is bad, so none can stand in for another. The last was {last}"
        ));
    }
    // Another row might not fit the room that a bad one leaves in a pack, or in a budget.
    if options.bad_rows == BadRows::Replace
        && options.pack_to.is_none()
        && options.max_tokens.is_none()
    {
        let spares: Vec<_> = good.iter().cycle().take(bad_rows.len()).cloned().collect();
        for ((place, _), spare) in bad_rows.iter().zip(spares) {
            good.insert(*place, spare);
        }
    }
    let of_node = |(place, &node): (usize, &usize)| {
        (node, good.iter().map(|(_, values)| values[place].clone()).collect())
    };
    let known = Known(nodes.iter().enumerate().map(of_node).collect());
    *picks = good.into_iter().map(|(pick, _)| pick).collect();
    Ok(known)
}

/// Reads the files that `nodes` need in `picks`, those of each chunk together.
fn fetch_files<'a>(
    pipeline: &Pipeline,
    picks: &[Pick<'a>],
    nodes: &[usize],
) -> Result<Vec<Fetched<'a>>> {
    if !pipeline.schema.collator.program().fetches() {
        return Ok(Vec::new());
    }
    let mut sorted: Vec<_> = picks.iter().collect();
    sorted.sort_by_key(|pick| std::ptr::from_ref(pick.chunk));
    let fetch = |own: &[&Pick<'a>]| {
        let Chunk { buffer, early, .. } = own[0].chunk;
        let is_made = |node: &usize| early.as_ref().is_some_and(|early| early.nodes.contains(node));
        let missing: Vec<_> = nodes.iter().copied().filter(|node| !is_made(node)).collect();
        let rows: Vec<_> = own.iter().map(|pick| pick.row() as usize).collect();
        let draws: Vec<_> = own.iter().map(|pick| pick.draw).collect();
        buffer.held.bound.fetch(&missing, &rows, &draws)
    };
    sorted.chunk_by(|one, other| std::ptr::eq(one.chunk, other.chunk)).map(fetch).collect()
}

/// The value of each of `nodes` in one pick. What was made early is not made again.
fn values_of(pick: &Pick<'_>, nodes: &[usize]) -> Result<Arc<[Value]>> {
    let made_early = pick.chunk.made(pick.item).cloned().transpose()?;
    let early = |node: &usize| {
        let place = pick.chunk.early.as_ref()?.nodes.binary_search(node).ok()?;
        Some(made_early.as_ref()?[place].clone())
    };
    let missing: Vec<_> = nodes.iter().copied().filter(|node| early(node).is_none()).collect();
    let fresh = make_row(pick.held(), &missing, pick.sample(), &[pick.draw])?;
    let mut fresh = fresh.iter().cloned();
    Ok(nodes.iter().filter_map(|node| early(node).or_else(|| fresh.next())).collect())
}

/// A view of the rows, buffer by buffer, and where each pick is in it.
fn joined(picks: &[Pick<'_>]) -> Result<(Table, Vec<i64>)> {
    let mut groups: Vec<(&Arc<Held>, Vec<i64>)> = Vec::new();
    let mut places = Vec::with_capacity(picks.len());
    for pick in picks {
        let known = groups.iter().rposition(|(held, _)| Arc::ptr_eq(held, pick.held()));
        let group = known.unwrap_or_else(|| {
            groups.push((pick.held(), Vec::new()));
            groups.len() - 1
        });
        places.push((group, groups[group].1.len()));
        groups[group].1.push(pick.row());
    }
    let mut tables = Vec::new();
    let mut starts = Vec::new();
    let mut len = 0;
    for (held, rows) in &groups {
        tables.push(held.table.take(rows)?);
        starts.push(len);
        len += rows.len();
    }
    let rows = places.into_iter().map(|(group, place)| (starts[group] + place) as i64);
    Ok((Table::concat(&tables)?, rows.collect()))
}
