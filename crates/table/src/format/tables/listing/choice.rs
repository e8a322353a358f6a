//! Which of a source's files are wanted, and how errors name the options that say so.

use super::formats::TableFormat;

/// Which of a source's files are wanted.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The split, such as `train`.
    pub split: Option<String>,
    /// The dataset's configuration.
    pub config: Option<String>,
    /// The name of the files' format.
    pub format: Option<String>,
    /// Whether `key=value` folders become columns, if the user has said. They do by default.
    pub hive: Option<bool>,
    /// Whether several splits or configurations are read together, for a look at the files.
    pub allows_mixing: bool,
    /// Whether a folder's files of text and tar are passed over.
    pub is_only_columnar: bool,
    /// Whether the files are flat ones of tokens.
    pub is_flat_tokens: bool,
    /// Whether errors name options as keywords or as flags.
    pub spelling: Spelling,
}

impl Choice {
    pub(super) fn table_format(&self) -> stridewise_core::error::Result<Option<TableFormat>> {
        self.format.as_deref().map(|name| TableFormat::named(name, self.spelling)).transpose()
    }
}

/// How the user writes options.
#[derive(Clone, Copy, Debug, Default)]
pub enum Spelling {
    /// As `split="train"`.
    #[default]
    Keywords,
    /// As `--split train`.
    Flags,
}

impl Spelling {
    /// The option `name`, without a value.
    pub fn option(self, name: &str) -> String {
        match self {
            Self::Keywords => format!("{name}="),
            Self::Flags => format!("--{}", name.replace('_', "-")),
        }
    }

    /// The option `name`, set to `value`.
    pub(crate) fn setting(self, name: &str, value: &str) -> String {
        match self {
            Self::Keywords => format!("{name}={value:?}"),
            Self::Flags => format!("--{name} {value}"),
        }
    }
}

/// A list for a message, cut short if it is long.
pub fn some_of<T: std::fmt::Debug>(items: &[T]) -> String {
    const MOST_SHOWN: usize = 12;
    match items.split_at_checked(MOST_SHOWN) {
        Some((first, others @ [_, ..])) => format!("{first:?} and {} more", others.len()),
        _ => format!("{items:?}"),
    }
}
