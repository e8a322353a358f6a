//! Picks tensors and columns by name.

use stridewise::Result;
use stridewise_core::error::bail;

/// A name, or a glob of names.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: String,
    glob: Option<glob::Pattern>,
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), glob: glob::Pattern::new(text).ok() }
    }
}

impl Pattern {
    /// Whether it matches each of `names`. A name that is there is never taken for a glob.
    fn matches(&self, names: &[&str]) -> Vec<bool> {
        let glob = self.glob.as_ref().filter(|_| !names.contains(&self.text.as_str()));
        let matches = |name: &&str| glob.map_or(self.text == *name, |glob| glob.matches(name));
        names.iter().map(matches).collect()
    }

    /// For each name, the value of the last pattern that matches it, as in `input_ids=uint16`.
    pub fn assign<T: Copy>(values: &[(Self, T)], names: &[&str]) -> Result<Vec<Option<T>>> {
        let mut assigned = vec![None; names.len()];
        for (pattern, value) in values {
            let matches = matching(std::slice::from_ref(pattern), names)?;
            for (slot, _) in assigned.iter_mut().zip(matches).filter(|(_, is_match)| *is_match) {
                *slot = Some(*value);
            }
        }
        Ok(assigned)
    }
}

/// Whether each name matches any of the patterns. One that matches no name is probably a
/// slip, and is an error.
pub(crate) fn matching(patterns: &[Pattern], names: &[&str]) -> Result<Vec<bool>> {
    if let Some(idle) = patterns.iter().find(|p| !p.matches(names).contains(&true)) {
        let (text, count, some) = (&idle.text, names.len(), &names[..names.len().min(8)]);
        bail!(Key, "the glob {text:?} matches none of the {count} names, such as {some:?}");
    }
    Ok(matching_any(patterns, names))
}

fn matching_any(patterns: &[Pattern], names: &[&str]) -> Vec<bool> {
    patterns.iter().fold(vec![false; names.len()], |so_far, pattern| {
        so_far.into_iter().zip(pattern.matches(names)).map(|(one, other)| one || other).collect()
    })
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

    /// The names that are chosen.
    pub fn chosen(&self, names: &[&str]) -> Result<Vec<String>> {
        let chosen = names.iter().zip(self.choose(names)?).filter(|(_, is_chosen)| *is_chosen);
        Ok(chosen.map(|(&name, _)| name.to_owned()).collect())
    }

    /// Whether each name is chosen.
    pub fn choose(&self, names: &[&str]) -> Result<Vec<bool>> {
        if !self.lenient {
            matching(&self.only, names).and(matching(&self.skip, names))?;
        }
        let asked_for = matching_any(&self.only, names).into_iter();
        let chosen = |(is_asked_for, is_skipped): (bool, bool)| {
            (self.only.is_empty() || is_asked_for) && !is_skipped
        };
        Ok(asked_for.zip(matching_any(&self.skip, names)).map(chosen).collect())
    }
}
