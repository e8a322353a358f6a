//! Paths that stand for several files, by wildcards or by braces.
//!
//! Braces alone stand for a list, each name of which must exist. With a wildcard they make one glob.
//! Either way, a file or a folder that has the very name is taken as it is.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Error, Result};

use crate::braces::{Braces, MOST_NAMES};
use crate::glob::{Glob, first_wildcard, has_wildcard};
use crate::location::Location;
use crate::walk::{Filter, Found, Listed, is_refusal};

/// The most globs that braces may make of one. Each file is tried against each of them.
const MOST_GLOBS: usize = 10_000;

impl Location {
    /// These places, with the list that braces stand for in the place of each that has them. An
    /// error names its place.
    pub fn expand_all(locations: Vec<Self>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for location in locations {
            match location.list().map_err(|error| error.within(&location))? {
                Some(list) => all.extend(list),
                None => all.push(location),
            }
        }
        Ok(all)
    }

    fn list(&self) -> Result<Option<Vec<Self>>> {
        if !self.stands_for_list() {
            return Ok(None);
        }
        match self.open() {
            Ok(_) => return Ok(None),
            Err(error) if !is_refusal(&error) => return Err(error),
            Err(_) if self.is_literal_folder()? => return Ok(None),
            Err(_) => {}
        }
        let (folder, pattern) = self.split_pattern()?;
        let names = expanded(&pattern, MOST_NAMES)?;
        Ok(Some(names.iter().map(|name| folder.join_written(name)).collect()))
    }

    /// Whether its name has wildcards or groups in braces.
    pub(super) fn is_pattern(&self) -> bool {
        pattern_start(self.path()).is_some()
    }

    /// Whether its name has groups in braces, and no wildcard.
    pub(super) fn stands_for_list(&self) -> bool {
        self.is_pattern() && !has_wildcard(self.path())
    }

    /// The files that this stands for, since nothing has this very name.
    pub(super) fn matches(&self) -> Result<Vec<Listed>> {
        let (folder, pattern) = self.split_pattern()?;
        match has_wildcard(&pattern) || pattern_start(&pattern).is_none() {
            true => folder.globbed(&pattern),
            false => folder.named(&pattern),
        }
    }

    /// The deepest folder above this whose name is meant as it is, and the rest.
    fn split_pattern(&self) -> Result<(Self, PathBuf)> {
        let start = pattern_start(self.path()).unwrap_or(usize::MAX);
        let mut folder = self.clone();
        let mut names = Vec::new();
        while folder.path().as_os_str().len() > start
            && (names.is_empty() || !folder.is_literal_folder()?)
        {
            let Some(name) = folder.path().file_name() else { break };
            names.push(name.to_owned());
            folder = folder.parent();
        }
        Ok((folder, names.iter().rev().collect()))
    }

    /// The files that the braces of `pattern` name in this folder, and those under the folders.
    fn named(&self, pattern: &Path) -> Result<Vec<Listed>> {
        let names = expanded(pattern, MOST_NAMES)?;
        let places: Vec<_> = names.iter().map(|name| self.join_written(name)).collect();
        let mut files = Vec::new();
        for ((name, place), found) in names.into_iter().zip(&places).zip(Self::find_all(&places)?) {
            match found {
                Found::File(file) => files.push(Listed { relative: name, file }),
                found => {
                    let inside = place.files_of(found).map_err(|error| error.within(place))?;
                    let below = |one: Listed| Listed { relative: name.join(one.relative), ..one };
                    files.extend(inside.into_iter().map(below));
                }
            }
        }
        Ok(files)
    }

    /// The files in this folder that match `pattern`.
    fn globbed(&self, pattern: &Path) -> Result<Vec<Listed>> {
        let names = expanded(pattern, MOST_GLOBS)?;
        let globs = names.iter().map(|name| Glob::new(name)).collect::<Result<Vec<_>>>()?;
        // Braces may be part of the files' names, where they need not make a valid glob.
        let as_written = Glob::new(pattern).ok().filter(|_| names != [pattern]);
        if self.local_path().is_some_and(|path| !path.is_dir()) {
            return Ok(Vec::new());
        }
        let any = |test: fn(&Glob, &str) -> bool, path: &Path| {
            let path = path.to_string_lossy();
            globs.iter().chain(&as_written).any(|glob| test(glob, &path))
        };
        let enters = |path: &Path| any(Glob::may_match_in, path);
        let mut files =
            self.walk(&Filter { enters: &enters, keeps: &|p| any(Glob::matches, p) })?;
        let Some(as_written) = as_written else { return Ok(files) };
        let is_as_written = |one: &Listed| as_written.matches(&one.relative.to_string_lossy());
        if files.iter().any(is_as_written) {
            files.retain(is_as_written);
        } else if !files.is_empty() {
            check_each_start_matches(&globs, &names, &files)?;
        }
        Ok(files)
    }
}

/// Braces before the first wildcard name things, as in `{cat,dog}/*`, and a name that matches nothing
/// is a mistake. Those after it only offer choices, as in `*.{jpg,JPG}`.
fn check_each_start_matches(globs: &[Glob], names: &[PathBuf], files: &[Listed]) -> Result<()> {
    let mut paths: Vec<_> = files.iter().map(|one| one.relative.to_string_lossy()).collect();
    paths.sort_unstable();
    let mut matched = HashSet::new();
    for glob in globs {
        let first = paths.partition_point(|path| **path < *glob.start());
        let mut alike = paths[first..].iter().take_while(|path| path.starts_with(glob.start()));
        if !matched.contains(glob.start()) && alike.any(|path| glob.matches(path)) {
            matched.insert(glob.start());
        }
    }
    match globs.iter().zip(names).find(|(glob, _)| !matched.contains(glob.start())) {
        Some((_, name)) => {
            Err(Error::os(libc::ENOENT, format!("no file matches {name:?}, which the braces name")))
        }
        None => Ok(()),
    }
}

/// Where the first wildcard or group is among the bytes of `name`.
fn pattern_start(name: &Path) -> Option<usize> {
    let group = Braces::parse(name.as_os_str().as_encoded_bytes()).start();
    group.into_iter().chain(first_wildcard(name)).min()
}

fn expanded(pattern: &Path, most: usize) -> Result<Vec<PathBuf>> {
    let names = Braces::parse(pattern.as_os_str().as_encoded_bytes()).expand(most)?;
    // An empty item, as in `{,old}/a`, must not leave a path that starts from the root.
    let relative = |mut name: Vec<u8>| {
        name.drain(..name.iter().take_while(|&&byte| byte == b'/').count());
        OsString::from_vec(name).into()
    };
    Ok(names.into_iter().map(relative).collect())
}
