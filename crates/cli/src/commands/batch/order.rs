//! The options that say which rows go into which batch.

use stridewise::{LoaderOptions, Result};
use stridewise_core::error::bail;

use super::column::Batched;

const DEFAULT_BATCH_SIZE: u32 = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Order")]
pub(super) struct Order {
    /// The rows in a batch, or with --max-tokens the most [default: 32]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Option<u32>,

    /// Bound the rows times their padded length, in place of the default batch size
    #[arg(long, value_name = "N", conflicts_with = "drop_last")]
    max_tokens: Option<usize>,

    /// Put rows of similar lengths in this column together, which saves padding
    #[arg(long, value_name = "COLUMN")]
    bucket_by: Option<String>,

    /// Shuffle the rows, as the first epoch of a Loader would
    #[arg(long)]
    shuffle: bool,

    /// Decides the shuffle
    #[arg(long, value_name = "N", default_value_t = 0, requires = "shuffle")]
    seed: u64,

    /// Stream the rows, and shuffle among this many at a time [default: all of an input that is small
    /// or can be mapped, else as many as take 32 MiB]
    #[arg(long, value_name = "N", requires = "shuffle", value_parser = clap::value_parser!(u64).range(1..))]
    pub shuffle_buffer: Option<u64>,

    /// Leave out the rows that do not fill a batch
    #[arg(long)]
    drop_last: bool,
}

impl Order {
    /// `buffer` is the count of rows that a stream may hold, unless the user has said otherwise.
    pub fn options(&self, buffer: usize) -> LoaderOptions {
        let mut options =
            LoaderOptions::new().shuffle(self.shuffle).seed(self.seed).drop_last(self.drop_last);
        options = options.shuffle_buffer(self.shuffle_buffer.map_or(buffer, |rows| rows as usize));
        let default_size = self.max_tokens.is_none().then_some(DEFAULT_BATCH_SIZE);
        if let Some(size) = self.batch_size.or(default_size) {
            options = options.batch_size(size as usize);
        }
        options = self.max_tokens.into_iter().fold(options, LoaderOptions::max_tokens);
        self.bucket_by.iter().fold(options, LoaderOptions::bucket_by)
    }

    /// Marks the columns that `--max-tokens` bounds without `--bucket-by`: each whose lengths vary,
    /// or else the first that has a length. A Loader would choose from the rows that it holds, and
    /// could take a ragged column for an even one, or the height of an image for tokens.
    pub fn mark_tokens(&self, columns: &mut [Batched]) -> Result<()> {
        let lengths = |column: &Batched| column.found.shapes.lengths.len();
        let mut sequences: Vec<_> =
            columns.iter_mut().filter(|c| lengths(c) > 0 && !c.found.is_decoded()).collect();
        let names: Vec<_> = sequences.iter().map(|column| &column.found.name).collect();
        let is_missing = match &self.bucket_by {
            Some(name) => !names.contains(&name),
            None => self.max_tokens.is_some() && names.is_empty(),
        };
        if is_missing {
            bail!(
                Value,
                "--bucket-by and --max-tokens need a column whose rows have a length: one of \
                 {names:?}"
            );
        }
        if sequences.iter().any(|column| lengths(column) > 1) {
            sequences.retain(|column| lengths(column) > 1);
        } else {
            sequences.truncate(1);
        }
        sequences.into_iter().for_each(|column| column.field.holds_tokens = true);
        Ok(())
    }
}
