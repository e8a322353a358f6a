//! The formats that names and the option `format` stand for, and the one that a folder is read in.

use std::path::Path;

use stridewise_core::error::{Result, bail};

use super::choice::Spelling;
use super::extensions::is_other;
use crate::format::Format;

const CODEC_EXTENSIONS: [&str; 5] = ["gz", "gzip", "zst", "zstd", "tgz"];

/// JSON that describes a dataset or a model, and holds no rows.
const DESCRIPTIONS: [&str; 16] = [
    "config",
    "croissant",
    "datapackage",
    "dataset-metadata",
    "dataset_dict",
    "dataset_info",
    "dataset_infos",
    "generation_config",
    "info",
    "manifest",
    "metadata",
    "special_tokens_map",
    "state",
    "stats",
    "tokenizer",
    "tokenizer_config",
];

/// What the option `format` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::format::tables) enum TableFormat {
    Parquet,
    Arrow,
    JsonLines,
    /// It is read as [`JsonLines`](Self::JsonLines) is, but its files may well hold no rows.
    Json,
    Csv,
    Tsv,
    Tar,
}

impl TableFormat {
    const ALL: [Self; 7] =
        [Self::Parquet, Self::Arrow, Self::JsonLines, Self::Json, Self::Csv, Self::Tsv, Self::Tar];

    pub fn named(name: &str, spelling: Spelling) -> Result<Self> {
        match Self::ALL.into_iter().find(|format| name.eq_ignore_ascii_case(format.name())) {
            Some(format) => Ok(format),
            None => {
                let names = Self::ALL.map(Self::name);
                bail!(Value, "{} takes one of {names:?}, not {name:?}", spelling.option("format"))
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
            Self::JsonLines => "jsonl",
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Tar => "tar",
        }
    }

    pub(super) fn of_columnar(format: Format) -> Option<Self> {
        match format {
            Format::ArrowFile | Format::ArrowStream => Some(Self::Arrow),
            Format::Parquet => Some(Self::Parquet),
            _ => None,
        }
    }

    /// The one that a name's extension stands for, under any of a codec.
    pub fn of_name(path: &Path) -> Option<Self> {
        if let Some(format) = format_by_name(path) {
            return Self::of_columnar(format);
        }
        let is_compressed = is_compressed_name(path);
        match extension(without_codec(path).as_ref()).as_str() {
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            // Nobody compresses a description, and C4 names its shards so.
            "json" if is_compressed => Some(Self::JsonLines),
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" => Some(Self::Tsv),
            "tar" => Some(Self::Tar),
            _ => (extension(path) == "tgz").then_some(Self::Tar),
        }
    }

    /// How its files are opened, unless their contents tell, as those of Arrow and Parquet do.
    pub fn uncounted(self) -> Option<Format> {
        match self {
            Self::Parquet | Self::Arrow => None,
            Self::JsonLines | Self::Json => Some(Format::JsonLines),
            Self::Csv => Some(Format::Csv),
            Self::Tsv => Some(Format::Tsv),
            Self::Tar => Some(Format::Tar),
        }
    }

    /// The opposite of [`uncounted`](Self::uncounted).
    pub fn of_uncounted(format: Format) -> Self {
        Self::ALL.into_iter().find(|own| own.uncounted() == Some(format)).unwrap_or(Self::Json)
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::JsonLines | Self::Json | Self::Csv | Self::Tsv)
    }

    /// The format of a folder with these `files`: none for Arrow and Parquet, or else tar, or else
    /// one of text.
    pub(super) fn of_folder(files: &[&Path], spelling: Spelling) -> Result<Option<Self>> {
        let first = |is_wanted: &dyn Fn(Self) -> bool| {
            let named = files.iter().filter_map(|&file| Some((file, Self::of_name(file)?)));
            named.into_iter().find(|&(file, own)| is_wanted(own) && !is_description(file))
        };
        let found = match (first(&|own| own.uncounted().is_none()), first(&|own| own == Self::Tar))
        {
            (Some(columnar), Some(tar)) => return Err(two_formats(columnar, tar, spelling)),
            (Some(_), None) => return Ok(None),
            (None, tar) => tar.or_else(|| first(&Self::is_text)),
        };
        let Some((file, format)) = found else { return Ok(None) };
        match first(&|own| format.is_text() && own != format) {
            Some(other) => Err(two_formats((file, format), other, spelling)),
            None => Ok(Some(format)),
        }
    }

    /// The format in which files that the user has listed are opened, by their names.
    pub fn of_list<'a>(
        files: impl Iterator<Item = &'a Path> + Clone,
        spelling: Spelling,
    ) -> Result<Option<Format>> {
        let mut named = files.filter_map(|file| Some((file, Self::of_name(file)?)));
        let Some((first, format)) = named.next() else { return Ok(None) };
        match named.find(|(_, other)| other.uncounted() != format.uncounted()) {
            Some((other, _)) => bail!(
                Value,
                "{:?} and {:?} are named as two formats, and a table has one: open them apart, or if \
                 the names mislead, pass {}",
                first.file_name().unwrap_or_default(),
                other.file_name().unwrap_or_default(),
                spelling.option("format")
            ),
            None => Ok(format.uncounted()),
        }
    }

    /// Tells the `files` that are in this format, which is not columnar. If none has its extension,
    /// those are that have another of text, or an unknown one.
    pub(super) fn picker(self, files: &[&Path]) -> impl Fn(&Path) -> bool + use<> {
        let rows = files.iter().filter(|file| !is_description(file));
        let has = |format| rows.clone().any(|file| Self::of_name(file) == Some(format));
        let twin = match self {
            Self::JsonLines => Self::Json,
            Self::Json => Self::JsonLines,
            other => other,
        };
        let named = [self, twin].into_iter().find(|&format| has(format));
        move |file| match (named, Self::of_name(file)) {
            _ if is_description(file) => false,
            (Some(_), own) => own == named,
            (None, Some(own)) => self.is_text() && own.is_text(),
            (None, None) => {
                let is_txt = self.is_text() && extension(&without_codec(file)) == "txt";
                !is_other(file) || is_txt && !is_other(&without_codec(file).with_extension(""))
            }
        }
    }
}

fn two_formats(
    (one, format): (&Path, TableFormat),
    (other, other_format): (&Path, TableFormat),
    spelling: Spelling,
) -> stridewise_core::error::Error {
    stridewise_core::error::error!(
        Value,
        "{one:?} and {other:?} are of two formats, and a table has one: pass {} or {}, or a glob",
        spelling.setting("format", format.name()),
        spelling.setting("format", other_format.name())
    )
}

/// The columnar format that a name's extension asks for.
pub(in crate::format::tables) fn format_by_name(path: &Path) -> Option<Format> {
    match extension(path).as_str() {
        "arrow" | "feather" | "ipc" => Some(Format::ArrowFile),
        "arrows" => Some(Format::ArrowStream),
        "parquet" | "pq" | "parq" => Some(Format::Parquet),
        _ => None,
    }
}

pub(in crate::format::tables) fn is_compressed_name(path: &Path) -> bool {
    CODEC_EXTENSIONS.contains(&extension(path).as_str())
}

/// `a.jsonl` for `a.jsonl.gz`.
pub(super) fn without_codec(path: &Path) -> std::path::PathBuf {
    if is_compressed_name(path) { path.with_extension("") } else { path.to_owned() }
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(super) fn is_description(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    extension(path) == "json" && (DESCRIPTIONS.contains(&stem.as_str()) || stem.ends_with(".index"))
}
