//! Parquet.
//!
//! Parquet gives each element of a list two levels, which say where lists begin and what is null.
//! General readers and writers visit them one by one. Columns of numbers take a path of our own
//! that handles a run of equal levels at once and pages in parallel; the parquet crate does the
//! other columns, the schema and the footer.
//!
//! | Word | Meaning |
//! |---|---|
//! | leaf | A field with no field inside it. Parquet stores each on its own. |
//! | chunk | The pages of one leaf in one row group. |
//! | entry | What has a pair of levels: a value, a null or an empty list. |
//! | repetition level | The depth of the list that an entry goes on with. At 0 it begins a row. |
//! | definition level | How many of the nullable fields and lists above an entry are present. |
//! | tier | All that lies at one depth of lists: the rows, their items, and so on to the values. |
//! | slot | A place in a tier, as Arrow counts them. An empty list has none in the next tier. |

mod hybrid;
mod ids;
mod intervals;
mod nesting;
mod read;
#[cfg(test)]
mod tests;
mod thrift;
mod times;
mod write;

pub(super) use read::{FileSchema, ParquetFile};
pub(super) use write::ParquetWriter;

/// How the name of the writer begins in the footers of our own files.
const CREATED_BY: &str = "stridewise";
