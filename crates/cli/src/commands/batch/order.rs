//! Which rows go into which batch.

use stridewise::internal::{error, try_vec};
use stridewise::{
    Collator, Column, ColumnBuilder, DType, Loader, LoaderOptions, Result, Table, Tensor, TensorRef,
};

use super::field::{Field, free_name};
use super::shaping::Shaping;

#[derive(clap::Args)]
#[command(next_help_heading = "Order")]
pub(super) struct Order {
    /// The rows in a batch
    #[arg(short, long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: u32,

    /// In place of a batch size, bound the rows times their padded length
    #[arg(long, value_name = "N", conflicts_with_all = ["batch_size", "drop_last"])]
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

    /// Leave out the rows that do not fill a batch
    #[arg(long)]
    drop_last: bool,
}

impl Order {
    /// The rows of each batch.
    ///
    /// A [`Loader`] decides them, over a table of row numbers and of empty rows that have the real
    /// ones' lengths, since the real ones may lie in more files than can be open at once.
    pub fn batches(
        &self,
        rows: usize,
        fields: &[Field<'_>],
        shaping: &Shaping,
    ) -> Result<Vec<Vec<i64>>> {
        let mut options = LoaderOptions::new().shuffle(self.shuffle).seed(self.seed).prefetch(0);
        options = match self.max_tokens {
            Some(tokens) => options.max_tokens(tokens),
            None => options.batch_size(self.batch_size as usize).drop_last(self.drop_last),
        };
        let mut numbers = try_vec(rows)?;
        numbers.extend(0..rows as i64);
        let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        let number_name = free_name("row".into(), &names);
        let numbers = Column::from_tensor(Tensor::from_vec(numbers, &[rows])?)?;
        let mut table = Table::default().with_column(&number_name, numbers)?;
        let mut wanted = vec![(number_name.as_str(), stridewise::Field::new())];
        if let Some(field) = self.measured(fields)? {
            table = table.with_column(&field.name, hollow(field)?)?;
            let collate =
                if field.is_shaped { shaping.collate_first_axis() } else { Default::default() };
            wanted.push((&field.name, stridewise::Field::new().collate(collate)));
            options = self.bucket_by.iter().fold(options, LoaderOptions::bucket_by);
        }
        let loader = Loader::new(&table, Collator::new(wanted)?, options)?;
        loader.iter().map(|batch| batch?.tensor(&number_name)?.to_vec()).collect()
    }

    /// The column whose lengths matter, if any does.
    fn measured<'f, 'a>(&self, fields: &'f [Field<'a>]) -> Result<Option<&'f Field<'a>>> {
        let mut with_axis = fields.iter().filter(|field| !field.shapes.lengths.is_empty());
        let found = match (&self.bucket_by, self.max_tokens) {
            (None, None) => return Ok(None),
            (Some(name), _) => with_axis.clone().find(|field| field.name == *name),
            (None, Some(_)) => {
                with_axis.clone().find(|f| f.shapes.lengths.len() > 1).or(with_axis.clone().next())
            }
        };
        found.map(Some).ok_or_else(|| {
            let names: Vec<_> = with_axis.by_ref().map(|field| &field.name).collect();
            error!(Value, "--bucket-by and --max-tokens need a column whose rows have a length: one of {names:?}")
        })
    }
}

/// Rows of shape `[length, 0]`, which take no memory.
fn hollow(field: &Field<'_>) -> Result<Column> {
    let mut lengths = Vec::new();
    field.cells.for_each_shape(|shape| lengths.push(shape.map_or(0, |shape| shape[0])))?;
    let mut builder = ColumnBuilder::new(DType::UInt8);
    for length in lengths {
        builder.append(TensorRef::from_slice::<u8>(&[], &[length, 0])?)?;
    }
    builder.finish()
}
