//! How to reach the files, and which of them to read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stridewise::{Result, Storage, TableReader};
use stridewise_core::error::bail;
use stridewise_store::location::Location;
use stridewise_store::url::shown;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct Access {
    /// Read only this split of a table, such as train
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,

    /// Read this configuration of a dataset card, or this subfolder of splits
    #[arg(long, value_name = "NAME")]
    pub config: Option<String>,

    /// Read a folder's files of this format, parquet or arrow, also if they lack its extension. For
    /// batch it also takes the format of the batches, safetensors or npz; repeat it to give both
    #[arg(long = "format", value_name = "NAME")]
    formats: Vec<String>,

    /// Make columns of key=value folders, as by default, and read split=NAME folders together
    #[arg(long, overrides_with = "no_hive")]
    hive: bool,

    /// Make no columns of key=value folders
    #[arg(long)]
    no_hive: bool,

    /// The class folders of images, in the order of their labels, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub classes: Option<Vec<OsString>>,

    /// Whether the files are only looked at, so that their splits may be mixed.
    #[arg(skip)]
    pub is_look: bool,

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
        let storage = Storage::new(options).map_err(|error| error.within("--storage-option"))?;
        // The options serve every URL of the command, and are refused only if none of those takes them.
        for argument in std::env::args_os() {
            _ = storage.locate(Path::new(&argument));
        }
        Ok(storage)
    }

    pub fn locate(&self, path: &Path) -> Result<Location> {
        self.storage()?.locate(path).map_err(|error| error.within(shown(path)))
    }

    /// The same, for a command that only shows what is there.
    pub fn for_a_look(&self) -> Self {
        Self { is_look: true, ..self.clone() }
    }

    /// Takes out the last `--format` that is one of `outputs`, which no input has.
    pub fn take_format(&mut self, outputs: &[&str]) -> Option<String> {
        self.formats.extract_if(.., |name| outputs.contains(&name.as_str())).last()
    }

    /// The format of the input's files.
    pub(super) fn format(&self) -> Option<&String> {
        self.formats.last()
    }

    /// A flag that was given, and that means nothing for arrays.
    pub(super) fn flag_for_tables(&self) -> Option<&'static str> {
        let flags = [
            ("--split", self.split.is_some()),
            ("--config", self.config.is_some()),
            ("--format", self.format().is_some()),
            ("--hive", self.hive),
            ("--classes", self.classes.is_some()),
        ];
        flags.into_iter().find(|(_, is_given)| *is_given).map(|(flag, _)| flag)
    }

    pub(super) fn reader(&self, sources: &[PathBuf]) -> Result<TableReader> {
        let reader = TableReader::new(sources).storage(self.storage()?);
        let mut reader = reader.naming_flags().allow_mixing(self.is_look);
        if let Some(split) = &self.split {
            reader = reader.split(split);
        }
        if let Some(config) = &self.config {
            reader = reader.config(config);
        }
        if let Some(format) = self.format() {
            reader = reader.format(format);
        }
        Ok(if self.hive || self.no_hive { reader.hive(self.hive) } else { reader })
    }
}
