//! The `configs:` of a dataset card, which name the files of each split of each configuration.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::walk::{Found, Listed};

use super::choice::{Choice, some_of};
use super::refuse_mixing;
use super::splits::resolve;
use super::yaml::{self, Node};
use crate::format::bytes::unmarked;

pub(super) const NAME: &str = "README.md";
/// How much of a card is read. Its YAML must end within that.
const MAX_BYTES: usize = 8 << 20;
/// Each glob of a split costs a listing, and each path of a card may cost a request.
const MAX_GLOBS: usize = 1000;
const MAX_PATHS: usize = 100_000;

/// One configuration at least.
pub(super) struct Card(Vec<Config>);

pub(super) struct Config {
    name: String,
    is_default: bool,
    /// The folder that its paths start from.
    data_dir: String,
    /// If there are none, the names of the files show their splits.
    splits: Vec<Split>,
}

struct Split {
    name: String,
    paths: Vec<String>,
}

impl Card {
    /// The card in `file`, if it has `configs:`.
    pub fn read(file: &StoredFile) -> Result<Option<Self>> {
        let bytes = file.read(0..file.size().min(MAX_BYTES)).map_err(|error| error.within(NAME))?;
        let text = String::from_utf8_lossy(unmarked(bytes.as_slice()));
        Self::parse(&text, file.size() > MAX_BYTES).map_err(|error| {
            error!(Format, "{NAME}: {error}. Mend the card, or name the files with a glob")
        })
    }

    fn parse(text: &str, is_cut: bool) -> Result<Option<Self>> {
        let mut lines = text.trim_start().lines();
        if lines.next().map(str::trim_end) != Some("---") {
            return Ok(None);
        }
        let Some(count) = lines.clone().position(|line| line.trim_end() == "---") else {
            if is_cut {
                bail!(Format, "its YAML is longer than {} MiB", MAX_BYTES >> 20);
            }
            return Ok(None);
        };
        let front = lines.take(count).collect::<Vec<_>>().join("\n");
        // YAML that says nothing of the files need not be valid.
        if !front.contains("configs") {
            return Ok(None);
        }
        let root = yaml::parse(&front)?;
        let mut entries = root.get("configs").map(Node::items).unwrap_or_default();
        // Cards once listed bare names here, which say nothing of the files.
        entries.retain(|entry| entry.text().is_none());
        let configs = entries.into_iter().map(Config::parse).collect::<Result<Vec<_>>>()?;
        if let Some(name) = repeated(configs.iter().map(|config| &config.name)) {
            bail!(Format, "two configs are named {name:?}");
        }
        let splits = configs.iter().flat_map(|config| &config.splits);
        if splits.map(|split| split.paths.len()).sum::<usize>() > MAX_PATHS {
            bail!(Format, "it names over {MAX_PATHS} paths");
        }
        Ok((!configs.is_empty()).then_some(Self(configs)))
    }

    /// The configuration that is asked for, or the default. Only for a look are there several.
    pub fn chosen(&self, choice: &Choice) -> Result<Vec<&Config>> {
        let names: Vec<_> = self.0.iter().map(|config| &config.name).collect();
        if let Some(wanted) = &choice.config {
            return match self.0.iter().find(|config| config.name == *wanted) {
                Some(config) => Ok(vec![config]),
                None => bail!(Value, "no config {wanted:?} among {}", some_of(&names)),
            };
        }
        let is_default = |config: &&Config| config.is_default || self.0.len() == 1;
        let defaults: Vec<_> = self.0.iter().filter(is_default).collect();
        if defaults.len() == 1 {
            return Ok(defaults);
        }
        let found = format!("its {NAME} has the configs {}, and no one default", some_of(&names));
        refuse_mixing(
            &found,
            &format!("pick one with {}", choice.spelling.option("config")),
            choice,
        )?;
        Ok(self.0.iter().collect())
    }

    /// Refuses the `files` of a glob, by their paths below the card, unless one split of one
    /// configuration has all those that the card names.
    pub fn check_unmixed(&self, files: &[&Path], choice: &Choice) -> Result<()> {
        let mut parts = Vec::new();
        for config in &self.0 {
            for split in &config.splits {
                checkpoint()?;
                let patterns = Patterns::new(&config.paths(split).unwrap_or_default());
                let own = (0..files.len()).filter(|&file| patterns.matches(files[file]));
                parts.push((format!("{}/{}", config.name, split.name), own.collect::<Vec<_>>()));
            }
        }
        parts.retain(|(_, own)| !own.is_empty());
        let named: HashSet<_> = parts.iter().flat_map(|(_, own)| own).collect();
        if parts.is_empty() || parts.iter().any(|(_, own)| own.len() == named.len()) {
            return Ok(());
        }
        let names: Vec<_> = parts.iter().map(|(name, _)| name).collect();
        let found = format!("by its {NAME}, the files are of the splits {}", some_of(&names));
        let [config, split] = ["config", "split"].map(|name| choice.spelling.option(name));
        refuse_mixing(&found, &format!("open the folder, with {config} and {split}"), choice)
    }
}

impl Config {
    fn parse(entry: &Node) -> Result<Self> {
        let Some(name) = entry.get("config_name").and_then(Node::text) else {
            bail!(Format, "a config has no config_name");
        };
        let splits = entry.get("data_files").map_or(Ok(Vec::new()), parse_splits);
        let flag = entry.get("default").and_then(Node::text).unwrap_or_default();
        let is_marked = ["true", "yes", "on", "1"].iter().any(|yes| flag.eq_ignore_ascii_case(yes));
        Ok(Self {
            name: name.to_owned(),
            is_default: is_marked || name == "default",
            data_dir: entry.get("data_dir").and_then(Node::text).unwrap_or_default().to_owned(),
            splits: splits.map_err(|error| error.within(format_args!("config {name:?}")))?,
        })
    }

    /// The folder below the card's in which to go by names, if the card names no files.
    pub fn unlisted_folder(&self) -> Result<Option<PathBuf>> {
        self.splits.is_empty().then(|| inside(&self.data_dir)).transpose()
    }

    /// The paths and globs of the split that is asked for, or of the only one, from the card's
    /// folder. Only for a look are there several splits.
    pub fn chosen_paths(&self, choice: &Choice) -> Result<Vec<Vec<PathBuf>>> {
        let names: Vec<_> = self.splits.iter().map(|split| split.name.clone()).collect();
        let wanted = choice.split.as_ref().map(|wanted| resolve(&names, wanted)).transpose()?;
        if wanted.is_none() {
            super::splits::check_one(&names, choice)?;
        }
        let is_chosen = |split: &&Split| wanted.is_none_or(|wanted| *wanted == split.name);
        self.splits.iter().filter(is_chosen).map(|split| self.paths(split)).collect()
    }

    fn paths(&self, split: &Split) -> Result<Vec<PathBuf>> {
        let folder = inside(&self.data_dir)?;
        let globs = split.paths.iter().filter(|path| path.contains(['*', '?', '['])).count();
        if globs > MAX_GLOBS {
            bail!(Format, "{NAME}: a split has over {MAX_GLOBS} globs");
        }
        split.paths.iter().map(|path| Ok(folder.join(inside(path)?))).collect()
    }
}

/// `data_files` is a path or a list of them, which are for training, or a list of splits.
fn parse_splits(data_files: &Node) -> Result<Vec<Split>> {
    let paths = |node: &Node| -> Option<Vec<String>> {
        node.items().into_iter().map(|path| path.text().map(String::from)).collect()
    };
    if let Some(paths) = paths(data_files) {
        return Ok(vec![Split { name: "train".into(), paths }]);
    }
    let split = |entry: &Node| {
        Some(Split { name: entry.get("split")?.text()?.into(), paths: paths(entry.get("path")?)? })
    };
    let Some(splits) = data_files.items().into_iter().map(split).collect::<Option<Vec<_>>>() else {
        bail!(Format, "data_files must hold paths, or entries with a split and a path");
    };
    if let Some(name) = repeated(splits.iter().map(|split| &split.name)) {
        bail!(Format, "two splits are named {name:?}");
    }
    Ok(splits)
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    names.find(|&name| !seen.insert(name))
}

/// A card is a stranger's, so it must not lead to the user's other files.
fn inside(path: &str) -> Result<PathBuf> {
    let names = Path::new(path).components().filter(|name| *name != Component::CurDir);
    let is_plain = names.clone().all(|name| matches!(name, Component::Normal(_)));
    if !is_plain || path.contains("://") || path.contains("::") {
        bail!(Format, "its {NAME} names {path:?}, which is not inside the folder");
    }
    Ok(names.collect())
}

/// The files at these `paths` below `folder`, each once, in the order of the paths.
pub(super) fn files_at(folder: &Location, paths: &[PathBuf]) -> Result<Vec<Listed>> {
    let places: Vec<_> = paths.iter().map(|path| folder.join(path)).collect();
    let found = Location::find_all(&places).map_err(|error| error.within(NAME))?;
    let mut files = Vec::new();
    for (path, found) in paths.iter().zip(found) {
        match found {
            Found::File(file) => files.push(Listed { relative: path.clone(), file }),
            Found::Matches(matches) => files.extend(matches.into_iter().filter_map(|one| {
                let names: Vec<_> = one.file.location().path().iter().collect();
                let below = names.get(folder.path().iter().count()..)?;
                // As in datasets, a wildcard does not lead into `__pycache__` and the like.
                let mut folders = one.relative.parent()?.iter();
                let is_special = folders.any(|name| name.as_encoded_bytes().starts_with(b"__"));
                let relative = below.iter().collect();
                (!is_special).then_some(Listed { relative, file: one.file })
            })),
            Found::Folder => {
                let message = format!("its {NAME} names the folder {path:?}, and not files");
                return Err(Error::os(libc::EISDIR, message));
            }
        }
    }
    let mut seen = HashSet::new();
    files.retain(|listed| seen.insert(listed.relative.clone()));
    Ok(files)
}

/// A split's paths, to test names against without listing anything.
pub(super) struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self(paths.iter().filter_map(|path| Pattern::new(path.to_str()?).ok()).collect())
    }

    pub fn matches(&self, file: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.iter().any(|pattern| pattern.matches_path_with(file, options))
    }
}
