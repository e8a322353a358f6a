//! How to reach the files, and which of them to read.

use std::path::{Path, PathBuf};

use stridewise::internal::{ErrorMethods, Location, StorageMethods, bail, shown};
use stridewise::{Result, Storage, TableReader};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct Access {
    /// Read only this split of a table, such as train
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,

    /// Make columns of a table's key=value folders
    #[arg(long)]
    pub hive: bool,

    /// An option for URLs, such as endpoint_url=URL or anon=true; repeat it for each
    // It is parsed here and not by clap, whose errors would repeat a secret.
    #[arg(long, alias = "storage-options", value_name = "KEY=VALUE")]
    storage_option: Vec<String>,
}

impl Access {
    pub fn storage(&self) -> Result<Storage> {
        let mut options = Vec::new();
        for option in &self.storage_option {
            let Some(pair) = option.split_once('=') else {
                bail!(Value, "--storage-option takes KEY=VALUE, such as anon=true");
            };
            options.push(pair);
        }
        if options.is_empty() {
            return Ok(Storage::default());
        }
        Storage::new(options).map_err(|error| error.within("--storage-option"))
    }

    pub fn locate(&self, path: &Path) -> Result<Location> {
        self.storage()?.locate(path).map_err(|error| error.within(shown(path)))
    }

    pub(super) fn reader(&self, sources: &[PathBuf]) -> Result<TableReader> {
        let reader = TableReader::new(sources).storage(self.storage()?).hive(self.hive);
        Ok(match &self.split {
            Some(split) => reader.split(split),
            None => reader,
        })
    }
}
