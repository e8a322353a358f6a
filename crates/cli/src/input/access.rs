//! How to reach the files, and which of them to read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stridewise::{Result, Storage, TableReader};
use stridewise_core::error::{bail, error};
use stridewise_store::cache::{CACHE, CACHE_BYTES};
use stridewise_store::location::Location;
use stridewise_store::url::shown;

use crate::terminal::numbers::parse_size;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Files")]
pub(crate) struct Access {
    /// Read only this split of a table, such as train
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,

    /// Read this configuration of a dataset card, or this subfolder of splits
    #[arg(long, value_name = "NAME")]
    pub config: Option<String>,

    /// Read files of this format, also if they lack its extension: parquet, arrow, jsonl, json, csv,
    /// tsv or tar. For batch it also takes the format of the batches, safetensors or npz; repeat it to give both
    #[arg(long = "format", value_name = "NAME")]
    formats: Vec<String>,

    /// What lies between the fields of CSV or TSV: one character, or the word tab
    #[arg(long, value_name = "CHARACTER", value_parser = parse_separator)]
    separator: Option<char>,

    /// What encloses fields of CSV or TSV: one character, or none if quotes are only text
    #[arg(long, value_name = "CHARACTER", value_parser = parse_quote)]
    quote_char: Option<Quote>,

    /// The names of the columns of CSV or TSV without a header, with commas between them
    #[arg(long = "names", value_name = "NAMES", value_delimiter = ',')]
    column_names: Option<Vec<String>>,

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

    /// The most bytes of local JSON, CSV or tar that are gone through to count the rows, if there
    /// is a limit. Remote ones then have a small one.
    #[arg(skip)]
    pub most_counted: Option<usize>,

    /// Keep what is fetched from URLs in this folder
    #[arg(long, value_name = "FOLDER")]
    cache: Option<String>,

    /// The most that the cache holds, such as 500GB [default: half the free space]
    #[arg(long, value_name = "SIZE", requires = "cache", value_parser = parse_size)]
    cache_bytes: Option<usize>,

    /// An option for URLs, such as endpoint_url=URL or anon=true; repeat it for each
    // It is parsed here and not by clap, whose errors would repeat a secret.
    #[arg(long, alias = "storage-options", value_name = "KEY=VALUE")]
    storage_option: Vec<String>,
}

#[derive(Clone)]
struct Quote(Option<char>);

impl Access {
    pub fn storage(&self) -> Result<Storage> {
        let mut options = Vec::new();
        for option in &self.storage_option {
            let Some(pair) = option.split_once('=') else {
                bail!(Value, "--storage-option takes KEY=VALUE, such as anon=true");
            };
            options.push(pair);
        }
        let cache_bytes = self.cache_bytes.map(|nbytes| nbytes.to_string());
        options.extend(self.cache.as_deref().map(|folder| (CACHE, folder)));
        options.extend(cache_bytes.as_deref().map(|nbytes| (CACHE_BYTES, nbytes)));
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
    pub fn for_a_look(&self, most_counted: Option<usize>) -> Self {
        Self { is_look: true, most_counted, ..self.clone() }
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
            ("--separator", self.separator.is_some()),
            ("--quote-char", self.quote_char.is_some()),
            ("--names", self.column_names.is_some()),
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
        if let Some(separator) = self.separator {
            reader = reader.separator(separator);
        }
        if let Some(Quote(quote)) = self.quote_char {
            reader = reader.quote_char(quote);
        }
        if let Some(names) = &self.column_names {
            reader = reader.names(names);
        }
        Ok(if self.hive || self.no_hive { reader.hive(self.hive) } else { reader })
    }
}

fn parse_quote(text: &str) -> Result<Quote> {
    let quote = (text != "none").then(|| text.parse()).transpose();
    quote.map(Quote).map_err(|_| error!(Value, "a quote is one character, or the word none"))
}

fn parse_separator(text: &str) -> Result<char> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => {
            text.parse().map_err(|_| error!(Value, "a separator is one character, or the word tab"))
        }
    }
}
