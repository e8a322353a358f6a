//! Globs, matched a name at a time, so that they work on any file system and on any bytes.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use stridewise_core::error::{Error, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The part of a glob from its first wildcard on.
pub(super) struct Glob {
    steps: Vec<Step>,
    /// What every match begins and ends with. They rule out most files at little cost, which counts
    /// where braces have made thousands of globs.
    start: String,
    end: String,
}

enum Step {
    Name(Pattern),
    /// `**`: any number of folders that are not hidden.
    Folders,
}

pub(super) fn has_wildcard(name: &Path) -> bool {
    first_wildcard(name).is_some()
}

/// Where the first wildcard is among the bytes of `name`.
pub(super) fn first_wildcard(name: &Path) -> Option<usize> {
    name.as_os_str().as_encoded_bytes().iter().position(|&byte| WILDCARDS.contains(&byte.into()))
}

impl Glob {
    pub fn new(pattern: &Path) -> Result<Self> {
        let names: Vec<_> = pattern.iter().map(|name| name.to_string_lossy()).collect();
        let mut steps = Vec::new();
        for name in &names {
            steps.push(if name == "**" { Step::Folders } else { Step::name(name)? });
        }
        if matches!(steps.last(), Some(Step::Folders)) {
            steps.push(Step::name("*")?);
        }
        let start = names.join("/").split(WILDCARDS).next().unwrap_or_default().to_owned();
        let end = names.last().and_then(|name| name.rsplit(['*', '?', ']']).next());
        Ok(Self { steps, start, end: end.unwrap_or_default().to_owned() })
    }

    /// The text before its first wildcard.
    pub fn start(&self) -> &str {
        &self.start
    }

    /// Whether the file at this relative path matches.
    pub fn matches(&self, file: &str) -> bool {
        file.starts_with(&self.start)
            && file.ends_with(&self.end)
            && self.steps_after(file).contains(&self.steps.len())
    }

    /// Whether a file in or below the folder at this relative path could match.
    pub fn may_match_in(&self, folder: &str) -> bool {
        (folder.starts_with(&self.start) || self.start.starts_with(folder))
            && self.steps_after(folder).iter().any(|&step| step < self.steps.len())
    }

    /// The steps that could come next once `path` is matched, ascending.
    fn steps_after(&self, path: &str) -> Vec<usize> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut next = Vec::new();
        self.reach(0, &mut next);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            for index in std::mem::take(&mut next) {
                match self.steps.get(index) {
                    Some(Step::Folders) if !name.starts_with('.') => self.reach(index, &mut next),
                    Some(Step::Name(pattern)) if pattern.matches_with(name, options) => {
                        self.reach(index + 1, &mut next);
                    }
                    _ => {}
                }
            }
            next.sort_unstable();
            next.dedup();
        }
        next
    }

    /// Adds the step at `index`, and those after any `**` there, which may match nothing.
    fn reach(&self, index: usize, steps: &mut Vec<usize>) {
        let skipped = self.steps[index..].iter().take_while(|step| matches!(step, Step::Folders));
        steps.extend(index..=index + skipped.count());
    }
}

impl Step {
    fn name(pattern: &str) -> Result<Self> {
        Pattern::new(pattern).map(Self::Name).map_err(|fault| {
            Error::os(libc::ENOENT, format!("no such file, and not a valid glob ({})", fault.msg))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_stars_reach_any_depth_but_no_hidden_folder() {
        let glob = Glob::new("a*/**/?.x".as_ref()).unwrap();
        for (file, expected) in [
            ("a/1.x", true),
            ("ab/c/d/1.x", true),
            ("a/.c/1.x", false),
            ("a/12.x", false),
            ("1.x", false),
        ] {
            assert_eq!(glob.matches(file), expected, "{file}");
        }
        assert!(glob.may_match_in("a/b/c") && !glob.may_match_in("b"));
    }
}
