//! Picks tensors and columns by name.

use std::convert::Infallible;
use std::str::FromStr;

use stridewise::Result;
use stridewise::internal::bail;

/// A name, or a glob of names.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: String,
    glob: Option<glob::Pattern>,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), glob: glob::Pattern::new(text).ok() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.text == name || self.glob.as_ref().is_some_and(|glob| glob.matches(name))
    }
}

/// Whether each name matches any of the patterns. One that matches no name is probably a
/// slip, and is an error.
pub(crate) fn matching(patterns: &[Pattern], names: &[&str]) -> Result<Vec<bool>> {
    if let Some(idle) = patterns.iter().find(|p| !names.iter().any(|name| p.matches(name))) {
        let (text, count, some) = (&idle.text, names.len(), &names[..names.len().min(8)]);
        bail!(Key, "the glob {text:?} matches none of the {count} names, such as {some:?}");
    }
    Ok(names.iter().map(|name| patterns.iter().any(|pattern| pattern.matches(name))).collect())
}

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Selection {
    /// Use only the tensors or columns that match; repeat it, or put commas between globs
    #[arg(long, visible_alias = "columns", value_name = "GLOB", value_delimiter = ',')]
    pub only: Vec<Pattern>,

    /// Leave out the tensors or columns that match
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    skip: Vec<Pattern>,

    /// Whether a pattern may match nothing, as it may in one of two files.
    #[arg(skip)]
    pub lenient: bool,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.skip.is_empty()
    }

    /// Whether each name is chosen.
    pub fn choose(&self, names: &[&str]) -> Result<Vec<bool>> {
        if !self.lenient {
            matching(&self.only, names).and(matching(&self.skip, names))?;
        }
        let any = |patterns: &[Pattern], name| patterns.iter().any(|p| p.matches(name));
        let chosen =
            |name| (self.only.is_empty() || any(&self.only, name)) && !any(&self.skip, name);
        Ok(names.iter().copied().map(chosen).collect())
    }
}
