//! The `stridewise` command, as a library so that the Python package can offer it too.

mod commands;
mod input;
mod output;
mod overlap;
mod pieces;
mod shapes;
mod signals;
mod terminal;

use std::ffi::OsString;

use clap::Parser;
pub use commands::show::batch::{BatchSheet, BatchValue};
use commands::{batch, convert, diff, head, info, show, stats};
use stridewise::Result;
use stridewise_core::guard::silence_caught_panics;

const SUCCESS: u8 = 0;
const DIFFERENT: u8 = 1;
const TROUBLE: u8 = 2;

/// Look into, convert, batch and compare files of tensors: Arrow, Parquet, npy, npz and safetensors
#[derive(Parser)]
#[command(name = "stridewise", version, after_help = EXAMPLES)]
enum Command {
    Info(info::Info),
    Head(head::Head),
    Convert(convert::Convert),
    Batch(Box<batch::Batch>),
    Stats(stats::Stats),
    Diff(diff::Diff),
    Show(show::Show),
}

const EXAMPLES: &str = "\
Examples:
  stridewise info model.safetensors
  stridewise head s3://bucket/tokens --split train
  stridewise convert arrays/ table.arrow
  stridewise batch table.arrow batches --batch-size 64 --shuffle
  stridewise stats table.arrow
  stridewise diff old.npz new.npz --atol 1e-6
  stridewise show photos.parquet sheet.png

Exit status: 0 for success, 1 if diff finds a difference, 2 for trouble.";

/// Runs the command with these arguments, which leave out the program's name, and gives its exit
/// status. Meanwhile it handles the process's signals, so that Ctrl-C leaves no temporary file.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let arguments = ["stridewise".into()].into_iter().chain(arguments.into_iter().map(Into::into));
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => {
            _ = usage.print();
            return if usage.use_stderr() { TROUBLE } else { SUCCESS };
        }
    };
    silence_caught_panics();
    let status = match signals::catching(|| command.run()) {
        (Ok(status), _) => status,
        // As shells report it.
        (Err(_), Some(signal)) => 128 + signal,
        (Err(error), None) => {
            terminal::tell("error", error);
            TROUBLE
        }
    };
    terminal::tell_warnings();
    status
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::Info(info) => info.run()?,
            Self::Head(head) => head.run()?,
            Self::Convert(convert) => convert.run()?,
            Self::Batch(batch) => batch.run()?,
            Self::Stats(stats) => stats.run()?,
            Self::Diff(diff) => return Ok(if diff.run()? { SUCCESS } else { DIFFERENT }),
            Self::Show(show) => show.run()?,
        }
        Ok(SUCCESS)
    }
}
