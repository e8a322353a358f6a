//! Globs, matched a name at a time, so that they work on any file system and on any bytes.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use stridewise_core::error::{Error, Result};

/// The part of a glob from its first wildcard on.
pub(super) struct Glob(Vec<Step>);

enum Step {
    Name(Pattern),
    /// `**`: any number of folders that are not hidden.
    Folders,
}

pub(super) fn has_wildcard(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

impl Glob {
    pub fn new(pattern: &Path) -> Result<Self> {
        let mut steps = Vec::new();
        for name in pattern.iter().map(|name| name.to_string_lossy()) {
            steps.push(if name == "**" { Step::Folders } else { Step::name(&name)? });
        }
        if matches!(steps.last(), Some(Step::Folders)) {
            steps.push(Step::name("*")?);
        }
        Ok(Self(steps))
    }

    /// Whether the file at this relative path matches.
    pub fn matches(&self, file: &Path) -> bool {
        self.steps_after(file).contains(&self.0.len())
    }

    /// Whether a file in or below the folder at this relative path could match.
    pub fn may_match_in(&self, folder: &Path) -> bool {
        self.steps_after(folder).iter().any(|&step| step < self.0.len())
    }

    /// The steps that could come next once `path` is matched, ascending.
    fn steps_after(&self, path: &Path) -> Vec<usize> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut next = Vec::new();
        self.reach(0, &mut next);
        for name in path.iter().map(|name| name.to_string_lossy()) {
            for index in std::mem::take(&mut next) {
                match self.0.get(index) {
                    Some(Step::Folders) if !name.starts_with('.') => self.reach(index, &mut next),
                    Some(Step::Name(pattern)) if pattern.matches_with(&name, options) => {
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
        let skipped = self.0[index..].iter().take_while(|step| matches!(step, Step::Folders));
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
            assert_eq!(glob.matches(file.as_ref()), expected, "{file}");
        }
        assert!(glob.may_match_in("a/b/c".as_ref()) && !glob.may_match_in("b".as_ref()));
    }
}
