//! Which rows go into which batch.

use std::collections::HashMap;

use stridewise::order::plan_batches;
use stridewise::{LoaderOptions, Result};
use stridewise_core::error::error;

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

    /// Shuffle the rows, as the first epoch of a Loader over a Table would
    #[arg(long)]
    shuffle: bool,

    /// Decides the shuffle
    #[arg(long, value_name = "N", default_value_t = 0, requires = "shuffle")]
    seed: u64,

    /// Leave out the rows that do not fill a batch
    #[arg(long)]
    drop_last: bool,
}

/// The first extent of each row, for the columns on which the order may depend.
pub(super) struct Lengths {
    wanted: Wanted,
    columns: HashMap<String, Runs>,
}

enum Wanted {
    None,
    Named(String),
    /// It takes all the rows to tell which columns are ragged.
    All,
}

/// Each length with how many rows in a row have it, so a column of one shape takes no memory.
#[derive(Default)]
pub(super) struct Runs(Vec<(usize, usize)>);

impl Lengths {
    /// Where to record the lengths of a column, if they may matter.
    pub fn of(&mut self, column: &str) -> Option<&mut Runs> {
        let is_wanted = match &self.wanted {
            Wanted::None => false,
            Wanted::Named(name) => name == column,
            Wanted::All => true,
        };
        is_wanted.then(|| self.columns.entry(column.to_owned()).or_default())
    }
}

impl Runs {
    /// Adds a row, which is null if it has no shape.
    pub fn add(&mut self, shape: Option<&[usize]>) {
        let length = shape.and_then(|shape| shape.first().copied()).unwrap_or(0);
        match self.0.last_mut() {
            Some((last, rows)) if *last == length => *rows += 1,
            _ => self.0.push((length, 1)),
        }
    }

    /// The length of each row, after truncation to `limit`.
    fn kept(self, limit: Option<usize>) -> Vec<usize> {
        let limit = limit.unwrap_or(usize::MAX);
        let repeated = |(length, rows)| std::iter::repeat_n(limit.min(length), rows);
        self.0.into_iter().flat_map(repeated).collect()
    }
}

impl Order {
    /// An empty record of the lengths that [`Order::plan`] needs.
    pub fn lengths(&self) -> Lengths {
        let wanted = match (&self.bucket_by, self.max_tokens) {
            (Some(name), _) => Wanted::Named(name.clone()),
            (None, Some(_)) => Wanted::All,
            (None, None) => Wanted::None,
        };
        Lengths { wanted, columns: HashMap::new() }
    }

    /// The rows of each batch.
    pub fn plan(
        &self,
        rows: usize,
        columns: &[Batched],
        mut lengths: Lengths,
    ) -> Result<Vec<Vec<i64>>> {
        let mut options =
            LoaderOptions::new().shuffle(self.shuffle).seed(self.seed).drop_last(self.drop_last);
        let default_size = self.max_tokens.is_none().then_some(DEFAULT_BATCH_SIZE);
        if let Some(size) = self.batch_size.or(default_size) {
            options = options.batch_size(size as usize);
        }
        options = self.max_tokens.into_iter().fold(options, LoaderOptions::max_tokens);
        options = self.bucket_by.iter().fold(options, LoaderOptions::bucket_by);
        let measured = self.measured(columns)?.into_iter().map(|column| {
            let name = column.found.name.as_str();
            let runs = lengths.columns.remove(name).unwrap_or_default();
            (name, &column.field, runs.kept(column.limit))
        });
        let measured = measured.collect();
        drop(lengths);
        plan_batches(&options, rows, measured)
    }

    /// The columns whose lengths matter, as in a Loader: the one to bucket by, or else each whose
    /// lengths vary, or else the first that has a length.
    fn measured<'a>(&self, columns: &'a [Batched]) -> Result<Vec<&'a Batched>> {
        let count = |column: &Batched| column.found.shapes.lengths.len();
        let with_length = columns.iter().filter(|c| count(c) > 0 && !c.found.is_decoded());
        let search = with_length.clone();
        let found: Vec<_> = match (&self.bucket_by, self.max_tokens) {
            (None, None) => return Ok(Vec::new()),
            (Some(name), _) => search.filter(|column| column.found.name == *name).collect(),
            _ if search.clone().any(|c| count(c) > 1) => search.filter(|c| count(c) > 1).collect(),
            _ => search.take(1).collect(),
        };
        (!found.is_empty()).then_some(found).ok_or_else(|| {
            let names: Vec<_> = with_length.map(|column| &column.found.name).collect();
            error!(
                Value,
                "--bucket-by and --max-tokens need a column whose rows have a length: one of \
                 {names:?}"
            )
        })
    }
}
