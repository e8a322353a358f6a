//! A file's name with a place for a shard's number.

use std::path::Path;

use stridewise_core::error::{Result, bail};

/// What sets a number off from the rest of a name.
const SEPARATORS: [char; 3] = ['-', '_', '.'];

pub(super) struct Pattern {
    before: String,
    /// The least number of digits.
    digits: usize,
    after: String,
}

impl Pattern {
    pub fn of(path: &Path) -> Result<Self> {
        let Some(pattern) = path.file_name().and_then(|name| Self::parse(name.to_str()?)) else {
            bail!(
                Value,
                "shards need one place for their number in the file's name, as in \
                 part-{{:05}}.parquet"
            );
        };
        Ok(pattern)
    }

    /// Reads `{}`, `{:05}` or `{:05d}`, as Python's `format` would.
    fn parse(name: &str) -> Option<Self> {
        let (before, rest) = name.split_once('{')?;
        let (place, after) = rest.split_once('}').filter(|(_, after)| !after.contains('{'))?;
        let digits = match place {
            "" | ":d" => 0,
            _ => place.strip_suffix('d').unwrap_or(place).strip_prefix(":0")?.parse::<u8>().ok()?,
        };
        Some(Self { before: before.into(), digits: digits.into(), after: after.into() })
    }

    /// The name of a shard.
    pub fn name(&self, number: usize) -> String {
        let Self { before, digits, after } = self;
        format!("{before}{number:0digits$}{after}")
    }

    /// The number of the shard that has this very `name`.
    pub fn number_in(&self, name: &str) -> Option<usize> {
        let number = name.strip_prefix(&self.before)?.strip_suffix(&self.after)?.parse().ok()?;
        (self.name(number) == name).then_some(number)
    }

    /// Whether `name` is of the same table written in another way: with other digits, in another
    /// format, or as one file.
    pub fn resembles(&self, name: &str) -> bool {
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let own_ending = self.after.rsplit_once('.').map_or("", |(ending, _)| ending);
        let Some(stem) = stem.strip_suffix(own_ending) else { return false };
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        stem.strip_prefix(&self.before).is_some_and(is_number)
            || stem == self.before.trim_end_matches(SEPARATORS)
    }
}

/// Whether the last name of `path` has braces, as a pattern does.
pub(super) fn has_braces(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split_once('{').is_some_and(|(_, rest)| rest.contains('}'))
}
