//! The sizes that a Loader's order depends on: its lanes, batches, buffers, pools and weights.
//!
//! A state holds them, so a resumed run keeps its order even if the defaults here change, or the
//! fields do.

use serde::{Deserialize, Serialize};

use super::{Extent, Kind, LoaderOptions, Uneven};

const MIB: usize = 1 << 20;
/// What the default buffers of all lanes take together, within the next two bounds on each.
pub(crate) const DEFAULT_RANK_BYTES: usize = 4096 * MIB;
const LEAST_DEFAULT_BYTES: usize = 64 * MIB;
const MOST_DEFAULT_BYTES: usize = 512 * MIB;
/// Beside its values, a buffered row has its place in the shuffled order.
const PLACE_BYTES: f64 = size_of::<usize>() as f64;

/// Rows that need no shuffling are read in buffers of about this size, or of at least so many rows.
const SMALL_BUFFER_BYTES: usize = 16 * MIB;
const SMALL_BUFFER_ROWS: usize = 16;
/// Each file costs a request, so a buffer of files is kept to this many.
const MOST_BUFFERED_FILES: usize = 1024;

/// A buffer has rows from at least this many places in its share. It has more while each can give
/// it [`STRAND_BYTES`], and fewer if their open readers would hold more than [`READERS_BYTES`].
const FEWEST_STRANDS: usize = 16;
const MOST_STRANDS: usize = 192;
const STRAND_BYTES: usize = 2 * MIB;
const READERS_BYTES: usize = 128 * MIB;

/// Best-fit packs of a pool of this many rows are over 99% full.
const MOST_POOL_ROWS: usize = 8192;
/// A small buffer does not shrink the pool below this many rows, unless they take so many bytes.
const FEWEST_POOL_ROWS: usize = 1024;
const LEAST_POOL_BYTES: usize = 64 * MIB;
/// Under `group_by` a pool has at least this many batches, so that most groups fill one.
const GROUPED_POOL_BATCHES: usize = 16;

/// A mix's weights, which add up to 1, each from a count of rows or tokens on. The first is from 0.
pub(crate) type Weights = Vec<(u64, Vec<f64>)>;

/// How rows are divided among lanes and cut into batches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Division {
    pub lanes: usize,
    pub batch_size: Option<usize>,
    pub max_tokens: Option<f64>,
    pub uneven: Uneven,
    /// Whether there are `steps`, under which no epoch ends.
    pub is_endless: bool,
    /// As the user gave it.
    pub shuffle_buffer: Option<usize>,
    /// For each source, unless it had not yet been added to the mix.
    pub buffers: Vec<Option<BufferSize>>,
    /// The rows that a lane sorts or packs together. A table's pool has all its rows.
    pub pool: Option<usize>,
    /// So many of a table's buckets in a row are of like length.
    pub like_batches: usize,
    /// None if each source has its size as its weight.
    pub weights: Option<Weights>,
    /// Whether the weights are shares of lengths, and not of rows.
    pub by_length: bool,
}

/// A source's part of a lane's buffer. A counted source has only `rows`, and one in memory neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BufferSize {
    pub rows: Option<usize>,
    pub bytes: Option<usize>,
    pub strands: usize,
}

/// What a division depends on, beside the options.
pub(crate) struct Sources<'a> {
    pub extents: &'a [Extent],
    pub weights: Option<&'a Weights>,
    pub by_length: bool,
    /// Whether it is a lone table in memory, which all ranks go through as one lane.
    pub is_table: bool,
    /// Whether rows are made, and then held, in order to be measured.
    pub are_computed: bool,
}

impl Division {
    pub fn new(options: &LoaderOptions, sources: &Sources<'_>) -> Self {
        let asked_lanes = options.lanes.unwrap_or(options.world_size);
        let lanes = if sources.is_table { 1 } else { asked_lanes };
        let size = |(extent, share)| Some(buffer_size(extent, share, lanes, options));
        let shares = sources.mean_shares();
        let buffers: Vec<_> =
            sources.extents.iter().zip(shares.iter().copied()).map(size).collect();
        let has_pools = !sources.is_table || sources.are_computed;
        let aligns_buckets = options.bucket_by.is_some() && options.bucket_pool.is_some();
        Self {
            lanes,
            batch_size: options.batch_size,
            max_tokens: options.max_tokens,
            uneven: options.uneven,
            is_endless: options.steps.is_some(),
            shuffle_buffer: options.shuffle_buffer,
            buffers,
            pool: has_pools.then(|| pool_rows(options, sources, &shares, lanes)),
            like_batches: if sources.is_table && aligns_buckets { asked_lanes } else { 1 },
            weights: sources.weights.cloned(),
            by_length: sources.by_length,
        }
    }

    /// About what one lane's buffers take.
    pub fn buffer_bytes(&self, extents: &[Extent]) -> usize {
        let of_source = |(size, extent): (&Option<BufferSize>, &Extent)| {
            let BufferSize { rows, bytes, .. } = size.filter(|_| extent.kind != Kind::Memory)?;
            let rows = rows.unwrap_or(usize::MAX).min(extent.stored_rows().div_ceil(self.lanes));
            Some(((rows as f64 * extent.row_bytes) as usize).min(bytes.unwrap_or(usize::MAX)))
        };
        self.buffers.iter().zip(extents).filter_map(of_source).sum()
    }
}

impl Sources<'_> {
    /// Each source's part of the rows, over all of a schedule.
    fn mean_shares(&self) -> Vec<f64> {
        let all_rows: usize = self.extents.iter().map(Extent::stored_rows).sum();
        let share = |(source, extent): (usize, &Extent)| match self.weights {
            Some(entries) => {
                entries.iter().map(|(_, weights)| weights[source]).sum::<f64>()
                    / entries.len() as f64
            }
            None => extent.stored_rows() as f64 / all_rows.max(1) as f64,
        };
        self.extents.iter().enumerate().map(share).collect()
    }
}

fn default_bytes(lanes: usize) -> usize {
    (DEFAULT_RANK_BYTES / lanes).clamp(LEAST_DEFAULT_BYTES, MOST_DEFAULT_BYTES)
}

/// The buffer of a source that has this `share` of the rows.
fn buffer_size(extent: &Extent, share: f64, lanes: usize, options: &LoaderOptions) -> BufferSize {
    let its = |whole: usize| ((whole as f64 * share).round() as usize).max(1);
    let rows_in =
        |bytes: usize| ((bytes as f64 / (extent.row_bytes + PLACE_BYTES)) as usize).max(1);
    let asked = options.shuffle_buffer.map(its);
    let bytes = its(default_bytes(lanes));
    let readers_in = |bytes: usize| (bytes / extent.reader_bytes.max(1)).max(1);
    let are_files = extent.parts().iter().all(|part| part.len <= 1);
    match extent.kind {
        Kind::Memory => BufferSize::default(),
        Kind::Uncounted if !options.shuffle => {
            BufferSize { rows: asked, bytes: Some(its(SMALL_BUFFER_BYTES)), strands: 0 }
        }
        Kind::Uncounted => {
            // Each strand's reader holds all that a function made of one piece.
            let piece_rows = extent.piece_units() / extent.scale();
            let strands = (rows_in(bytes) / piece_rows).clamp(1, its(FEWEST_STRANDS));
            let strands = strands.min(readers_in(its(READERS_BYTES)));
            BufferSize { rows: asked, bytes: asked.is_none().then_some(bytes), strands }
        }
        // If each part has one row, the order of the parts is a whole shuffle already.
        Kind::Counted if !options.shuffle || are_files => {
            let most = if are_files { MOST_BUFFERED_FILES } else { usize::MAX };
            let small = rows_in(its(SMALL_BUFFER_BYTES)).clamp(SMALL_BUFFER_ROWS, most);
            let rows = small.min(asked.unwrap_or(usize::MAX));
            BufferSize { rows: Some(rows), bytes: None, strands: usize::from(options.shuffle) }
        }
        Kind::Counted => {
            let rows = asked.unwrap_or(rows_in(bytes));
            // Shares of whole batches differ from the mean by up to a batch.
            let slack = if lanes > 1 { options.rows_per_batch().unwrap_or(1) } else { 0 };
            let holds_share = rows >= extent.units().div_ceil(lanes).saturating_add(slack);
            if holds_share {
                return BufferSize { rows: Some(rows), bytes: None, strands: 0 };
            }
            let affordable = (rows as f64 * extent.row_bytes) as usize / STRAND_BYTES;
            let strands = affordable.clamp(its(FEWEST_STRANDS), its(MOST_STRANDS));
            // More places mix better than more rows do, so a default buffer gives up to half of its
            // room to readers. Two buffers are held at a time, so what it gives counts twice.
            let spare = if asked.is_none() { bytes } else { 0 };
            let strands = strands.min(readers_in(its(READERS_BYTES) + spare));
            let given = (strands * extent.reader_bytes).saturating_sub(its(READERS_BYTES));
            let rows = asked.unwrap_or(rows_in(bytes - given.min(spare) / 2));
            BufferSize { rows: Some(rows), bytes: None, strands }
        }
    }
}

fn pool_rows(
    options: &LoaderOptions,
    sources: &Sources<'_>,
    shares: &[f64],
    lanes: usize,
) -> usize {
    let lazy = sources.extents.iter().zip(shares).filter(|(extent, _)| extent.kind != Kind::Memory);
    let mean_bytes: f64 = lazy.map(|(extent, share)| extent.row_bytes * share).sum();
    let rows_in = |bytes: usize| ((bytes as f64 / mean_bytes.max(1.0)) as usize).max(1);
    let is_uncounted = sources.extents.iter().any(|extent| extent.kind == Kind::Uncounted);
    let buffer = options.shuffle_buffer.unwrap_or(rows_in(default_bytes(lanes)));
    // Stored rows say nothing of the size of what is made of them. Rows that are packed are mostly
    // tokens, but others may be whole images.
    let default = match (is_uncounted || sources.are_computed, options.pack_to) {
        (true, Some(_)) => MOST_POOL_ROWS,
        (true, None) if sources.are_computed => FEWEST_POOL_ROWS,
        (true, None) => {
            options.shuffle_buffer.unwrap_or(usize::MAX).clamp(FEWEST_POOL_ROWS, MOST_POOL_ROWS)
        }
        (false, _) => buffer.clamp(FEWEST_POOL_ROWS.min(rows_in(LEAST_POOL_BYTES)), MOST_POOL_ROWS),
    };
    let grouped = options.group_by.as_ref().and(options.batch_size).unwrap_or(0);
    options.bucket_pool.unwrap_or(default.max(grouped.saturating_mul(GROUPED_POOL_BATCHES)))
}
