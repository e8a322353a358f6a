//! How many rows a stream holds. The order depends on these numbers, so they may never change.

use crate::order::LoaderOptions;
use crate::source::{Mix, MixSource};

const DEFAULT_BUFFER_BYTES: f64 = (512 << 20) as f64;
/// Rows that need no shuffling are read in windows of about this size, or of at least so many rows.
const SMALL_WINDOW_BYTES: f64 = (16 << 20) as f64;
const SMALL_WINDOW_ROWS: usize = 16;
/// Each file costs a request, so a window of files is kept to this many.
const MAX_WINDOW_FILES: usize = 1024;
/// Best-fit packs of a pool of this many rows are over 99% full.
const MAX_POOL_ROWS: usize = 8192;
/// A small buffer does not shrink the pool below this many rows, unless they take so many bytes.
const MIN_POOL_ROWS: usize = 1024;
const MIN_POOL_BYTES: f64 = (64 << 20) as f64;

pub(super) struct Limits {
    /// As given, or its default. There is none if no source is lazy.
    pub shuffle_buffer: Option<usize>,
    /// The stored rows in a window of each source.
    pub window_rows: Vec<usize>,
    /// The rows that are sorted or packed together, if any are.
    pub pool_rows: Option<usize>,
}

impl Limits {
    pub fn new(mix: &Mix, options: &LoaderOptions) -> Self {
        let sizes = mix.sources.iter().map(|source| source.stored_rows() as f64);
        let all_rows = sizes.clone().sum::<f64>().max(1.0);
        let weights = mix.weights.clone().unwrap_or_else(|| sizes.map(|n| n / all_rows).collect());
        let sources = || mix.sources.iter().zip(&weights);
        let mean_bytes: f64 = sources().map(|(source, weight)| row_bytes(source) * weight).sum();
        let rows_in = |bytes: f64| ((bytes / mean_bytes.max(1.0)) as usize).max(1);

        let is_lazy = mix.sources.iter().any(|source| matches!(source, MixSource::Lazy(_)));
        let buffer = options.shuffle_buffer.filter(|_| is_lazy);
        let buffer = buffer.unwrap_or_else(|| rows_in(DEFAULT_BUFFER_BYTES));
        let window = |(source, weight): (&MixSource, &f64)| {
            window_rows(source, ((buffer as f64 * weight).round() as usize).max(1), options.shuffle)
        };

        // Stored rows say nothing of how many a function makes of them, or how large those are.
        let least_pool = match (mix.sources.iter().any(MixSource::is_mapped), options.pack_to) {
            (true, Some(_)) => MAX_POOL_ROWS,
            (true, None) => MIN_POOL_ROWS,
            (false, _) => MIN_POOL_ROWS.min(rows_in(MIN_POOL_BYTES)),
        };
        let pool = options.bucket_pool.unwrap_or(buffer.clamp(least_pool, MAX_POOL_ROWS));
        let is_best_fit = options.pack_to.is_some() && !options.is_wrapped();
        Self {
            shuffle_buffer: is_lazy.then_some(buffer),
            window_rows: sources().map(window).collect(),
            pool_rows: (is_best_fit || options.bucket_by.is_some()).then_some(pool),
        }
    }
}

/// The mean uncompressed row, of all columns. Rows that are in memory anyway take nothing.
fn row_bytes(source: &MixSource) -> f64 {
    let MixSource::Lazy(table) = source else { return 0.0 };
    let bytes: f64 = table.parts().iter().map(|part| part.bytes as f64).sum();
    bytes / source.stored_rows().max(1) as f64
}

fn window_rows(source: &MixSource, buffer: usize, shuffle: bool) -> usize {
    let MixSource::Lazy(table) = source else { return usize::MAX };
    let are_files = table.parts().iter().all(|part| part.rows <= 1);
    // The order of the parts is a whole shuffle already, if each gives one row.
    if shuffle && (table.is_mapped() || !are_files) {
        return buffer;
    }
    let small = (SMALL_WINDOW_BYTES / row_bytes(source).max(1.0)) as usize;
    let most = if are_files { MAX_WINDOW_FILES } else { usize::MAX };
    small.clamp(SMALL_WINDOW_ROWS, most).min(buffer)
}
