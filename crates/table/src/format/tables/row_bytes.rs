//! Estimates the memory that rows and their readers take, by which a Loader sizes its buffers.

use stridewise_core::error::{ErrorKind, Result};

use super::Shards;

/// Of a table with more parts, only this many are looked at, spread evenly.
const MOST_PARTS: usize = 1024;

/// The columns of a part whose size the metadata does not tell.
struct Guess {
    part: usize,
    columns: Vec<String>,
    row_bytes: f64,
}

impl Shards {
    /// About what a row decodes to in these `columns`. Orders depend on it, so it is the same
    /// wherever the files are. It reads one small sample if the footers do not tell.
    pub fn row_bytes(&self, columns: &[String]) -> Result<f64> {
        let mut rows = 0.0;
        let mut known_bytes = 0.0;
        let mut guesses = Vec::new();
        for part in self.typical_parts() {
            let position = self.positions()[part];
            let own_rows = self.parts()[part].rows as f64;
            let projection = self.projection(position.file, Some(columns), None)?;
            let mut guess = Guess { part, columns: Vec::new(), row_bytes: 0.0 };
            let sizes = unless_damaged(projection.sizes(position.part_in_file))?;
            for (name, size) in sizes.into_iter().flatten() {
                if size.is_guess {
                    guess.columns.push(name.clone());
                    guess.row_bytes += size.bytes as f64 / own_rows;
                } else {
                    known_bytes += size.bytes as f64;
                }
            }
            rows += own_rows;
            known_bytes += projection.constant_bytes() as f64 * own_rows;
            guesses.extend((!guess.columns.is_empty()).then_some(guess));
        }
        Ok((known_bytes + self.corrected_bytes(guesses)?) / f64::max(rows, 1.0))
    }

    /// About what a reader of these `columns` holds while it is idle, wherever the files are.
    pub fn reader_bytes(&self, columns: &[String]) -> Result<usize> {
        let mut held = Vec::new();
        for position in self.typical_parts().map(|part| self.positions()[part]) {
            let cost =
                self.projection(position.file, Some(columns), None)?.cost(position.part_in_file);
            held.extend(unless_damaged(cost)?.map(|cost| cost.held));
        }
        let pages: usize = held.iter().map(|bytes| bytes / held.len()).sum();
        // The decoder's own buffers and the allocator's slack come to about half as much again.
        Ok(pages.saturating_add(pages / 2))
    }

    fn typical_parts(&self) -> impl Iterator<Item = usize> {
        let filled = || (0..self.parts().len()).filter(|&part| self.parts()[part].rows > 0);
        filled().step_by(filled().count().div_ceil(MOST_PARTS).max(1))
    }

    /// What `guesses` come to, if all are as far off as a sample shows the median one to be.
    fn corrected_bytes(&self, mut guesses: Vec<Guess>) -> Result<f64> {
        let bytes_of = |guess: &Guess| guess.row_bytes * self.parts()[guess.part].rows as f64;
        guesses.sort_by(|a, b| a.row_bytes.total_cmp(&b.row_bytes));
        let Some(median) = guesses.get(guesses.len() / 2) else { return Ok(0.0) };
        let position = self.positions()[median.part];
        let projection = self.projection(position.file, Some(&median.columns), None)?;
        let sampled = unless_damaged(projection.sampled_size(position.part_in_file))?;
        let factor = sampled.map_or(1.0, |bytes| bytes as f64 / bytes_of(median).max(1.0));
        Ok(factor * guesses.iter().map(bytes_of).sum::<f64>())
    }
}

/// A damaged part fails alike everywhere, so passing over it keeps the estimate the same on every
/// rank. Its error is raised when its rows are due. Any other failure may pass, and is raised now.
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::Format | ErrorKind::Overflow) => Ok(None),
        result => result.map(Some),
    }
}
