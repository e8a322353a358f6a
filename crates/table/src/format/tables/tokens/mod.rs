//! Files of token ids, as pretraining keeps them: a row of `input_ids` for each document of a
//! Megatron dataset, or for each run of tokens in a flat file.
//!
//! In both, any rows can be found by arithmetic or by an index, so a file is cut into many small
//! parts, which a shuffle takes in any order.

mod file;
mod flat;
mod header;
mod megatron;

use stridewise_core::error::{Result, bail};
use stridewise_core::threads::map_on_threads;
use stridewise_store::file::StoredFile;

pub use flat::Runs;
use flat::open_flat;
use megatron::open_megatron;

use super::format_options::FormatOptions;
use super::listing::index_of;
use super::opening::{OVERLAP, OpenFile};
use crate::format::Format;

/// Opens `files` if they hold tokens: by the user's word, or since the first has an index beside it.
pub(super) fn open_tokens(
    files: &[StoredFile],
    options: &FormatOptions,
) -> Result<Option<Vec<OpenFile>>> {
    if options.runs.is_none() && (options.format.is_some() || index_of(&files[0])?.is_none()) {
        return Ok(None);
    }
    let format = if options.runs.is_some() { Format::Tokens } else { Format::Megatron };
    options.check(Some(format))?;
    let open = |file| match &options.runs {
        Some(runs) => open_flat(file, runs, files.len()),
        None => match index_of(file)? {
            Some(index) => open_megatron(&index, file),
            None => bail!(Format, "it has no Megatron index beside it: open_tokens needs none"),
        },
    };
    let opened = map_on_threads(OVERLAP, files, |file| {
        Ok(OpenFile { format, contents: open(file).map_err(|error| error.within(file))? })
    });
    opened.map(Some)
}
