//! Turns files, folders and globs into the files of a table.
//!
//! A named file is taken as given. A folder's files are those that it lists itself (`hugging_face`,
//! `card`), or else those with the extension of one format (`formats`, `extensions`, `tokens`). They must be of one split of one
//! configuration (`splits`), and hold each row once (`copies`, `numbered`, `lakehouse`).

mod card;
mod choice;
mod copies;
mod extensions;
mod formats;
mod hive;
mod hugging_face;
mod lakehouse;
mod numbered;
mod split_words;
mod splits;
mod tokens;
mod tree;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::warnings::warn;
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;
use stridewise_store::system::is_absent;
use stridewise_store::walk::{Found, Listed};

use card::{Card, Patterns};
pub use choice::{Choice, Spelling, some_of};
use extensions::{is_hidden, shards_among};
pub(super) use formats::{TableFormat, format_by_name, is_compressed_name};
pub use hive::{HiveColumn, HiveValues};
pub(crate) use numbered::check_numbers;
pub use split_words::SplitWord;
use splits::Shard;
pub(crate) use splits::split_of;
pub(super) use tokens::index_of;
pub use tokens::{dataset_at, is_megatron_name};
use tree::{Tree, noting_folders};
pub use tree::{if_reachable, spelled, split_folder, subfolders};

use super::format_options::FormatOptions;

/// The files of a table.
#[derive(Clone, Debug)]
pub struct Listing {
    /// One at least, in the table's order.
    pub files: Vec<StoredFile>,
    /// The columns that their folders give.
    pub hive: Vec<HiveColumn>,
    /// Whether they come from a pickle, which holds files that were accepted as one table before.
    pub is_restored: bool,
    /// What the user has said about their contents.
    pub options: FormatOptions,
}

/// The shards of one source, and how they were found.
struct Source {
    shards: Vec<Shard>,
    origin: Origin,
}

#[derive(PartialEq)]
enum Origin {
    File,
    /// A `state.json` names them.
    Saved,
    Glob,
    Folder,
    /// A `dataset_dict.json` or a card names them, and the split has been picked already.
    Index,
}

/// The files of each source in turn. An error names its source. The inner one is that of a source
/// without any table, which may hold files of another kind.
pub(super) fn table_files(
    sources: &[PathBuf],
    storage: &Storage,
    choice: &Choice,
    options: FormatOptions,
) -> Result<Result<Listing>> {
    if sources.is_empty() {
        bail!(Value, "the list of files to read is empty");
    }
    choice.table_format()?;
    let locations = sources.iter().map(|source| storage.locate(source));
    let locations = Location::expand_all(locations.collect::<Result<_>>()?)?;
    let found = find(&locations).or_else(|error| find_datasets(&locations, error))?;
    let mut found: Vec<_> = locations.iter().zip(found).collect();
    if choice.format.is_none() {
        found = tokens::without_indexes(found)?;
    }
    let locations: Vec<_> = found.iter().map(|&(source, _)| source).collect();
    let mut all = Vec::new();
    for (source, (found, top)) in found {
        let is_glob = matches!(found, Found::Matches(_));
        let own = shards_of(source, found, top, choice).map_err(|error| error.within(source))?;
        if own.shards.is_empty() {
            return Ok(Err(no_table(is_glob, choice).within(source)));
        }
        all.push(own);
    }
    let others = if sources.len() > 1 { " and the other sources" } else { "" };
    pick_split(&mut all, choice).map_err(|e| e.within(format_args!("{}{others}", locations[0])))?;
    for (source, own) in locations.iter().zip(&all) {
        own.check(choice).map_err(|error| error.within(source))?;
    }
    let paths = all.iter().flat_map(|own| {
        // A named file has no folder below it, so whoever asks for partitions means those above.
        let is_whole = own.origin == Origin::File && choice.hive == Some(true);
        own.shards.iter().map(move |shard| match is_whole {
            true => shard.file.location().path(),
            false => &shard.relative,
        })
    });
    let hive = hive::columns(&paths.collect::<Vec<_>>(), choice.hive);
    let files = all.into_iter().flat_map(|own| own.shards).map(|shard| shard.file).collect();
    Ok(Ok(Listing { files, hive, is_restored: false, options }))
}

/// What is at each place, with what is directly in a folder if that came at no cost.
fn find(locations: &[Location]) -> Result<Vec<(Found, Option<Tree>)>> {
    match locations {
        [only] if TableFormat::of_name(only.path()).is_none() => {
            let found = noting_folders(|_| false, |enters| only.find_likely_folder(enters));
            let ((found, files), folders) = found.map_err(|error| error.within(only))?;
            Ok(vec![(found, files.map(|files| Tree { files, folders }))])
        }
        _ => Ok(Location::find_all(locations)?.into_iter().map(|found| (found, None)).collect()),
    }
}

/// Takes the places for prefixes of Megatron datasets, after the `error` that one of them is absent.
fn find_datasets(locations: &[Location], error: Error) -> Result<Vec<(Found, Option<Tree>)>> {
    if !is_absent(&error) {
        return Err(error);
    }
    let find = |prefix| match dataset_at(prefix)? {
        Some(data) => Ok((Found::File(data), None)),
        None => Err(error.clone()),
    };
    locations.iter().map(find).collect()
}

fn no_table(is_glob: bool, choice: &Choice) -> Error {
    if choice.is_flat_tokens {
        let message = "it has no .bin or .npy file: name others by a glob of one extension";
        return Error::os(libc::ENOENT, message);
    }
    let hint = match choice.format {
        Some(_) => format!("in the format that {} names", choice.spelling.option("format")),
        None => format!("by its extension ({} takes others)", choice.spelling.option("format")),
    };
    match is_glob {
        true => Error::os(
            libc::ENOENT,
            format!("no Arrow or Parquet file matches, nor one of JSON, CSV or tar, {hint}"),
        ),
        false => error!(
            Format,
            "no Arrow or Parquet file is in or below this folder, nor one of JSON, CSV or tar, {hint}. \
             open_files takes files of any kind, and open_tokens those of bare tokens"
        ),
    }
}

fn shards_of(
    source: &Location,
    found: Found,
    top: Option<Tree>,
    choice: &Choice,
) -> Result<Source> {
    let mut own = match found {
        Found::File(file) => {
            Source { shards: vec![Shard::named_alone(file)], origin: Origin::File }
        }
        Found::Matches(files) => matching(files, choice)?,
        Found::Folder => {
            let top = top.map_or_else(|| Tree::of(source, |_| false), Ok)?;
            if let Some(listed) = hugging_face::described(source, &top.files, choice)? {
                listed
            } else if let Some(card) = card_among(&top.files)? {
                return by_card(source, &card, choice);
            } else {
                by_names(source, Some(top), choice)?
            }
        }
    };
    if let Some(config) = choice.config.as_ref().filter(|_| !own.shards.is_empty()) {
        splits::keep_config(&mut own.shards, config)?;
    }
    Ok(own)
}

fn card_among(files: &[Listed]) -> Result<Option<Card>> {
    let file = files.iter().find(|listed| listed.relative == Path::new(card::NAME));
    file.map_or(Ok(None), |listed| Card::read(&listed.file))
}

/// Every table in or below a folder, of which `top` may have been listed already.
fn by_names(folder: &Location, top: Option<Tree>, choice: &Choice) -> Result<Source> {
    let mut tree = match top {
        Some(top) if top.folders.iter().all(|folder| is_hidden(folder)) => top,
        _ => Tree::of(folder, |path| !is_hidden(path))?,
    };
    lakehouse::check_folder(folder, &tree)?;
    tree.files.retain(|listed| !is_hidden(&listed.relative));
    let files = shards_among(tree.files, choice)?;
    let shards = files.into_iter().map(|listed| Shard::below(folder, listed)).collect();
    Ok(Source { shards, origin: Origin::Folder })
}

fn by_card(folder: &Location, card: &Card, choice: &Choice) -> Result<Source> {
    let mut shards = Vec::new();
    for config in card.chosen(choice)? {
        if let Some(below) = config.unlisted_folder()? {
            let mut own = by_names(&folder.join(below), None, choice)?;
            if !own.shards.is_empty() {
                pick_split(std::slice::from_mut(&mut own), choice)?;
                own.check(choice)?;
            }
            shards.extend(own.shards);
            continue;
        }
        for paths in config.chosen_paths(choice)? {
            let files = card::files_at(folder, &paths)?;
            if files.is_empty() {
                let message = format!("no file matches {}, which its card names", some_of(&paths));
                return Err(Error::os(libc::ENOENT, message));
            }
            let files = shards_among(without_hidden(files), choice)?;
            let names: Vec<_> = files.iter().map(|listed| listed.relative.as_path()).collect();
            let patterns = Patterns::new(&paths);
            // A card that spells out each file's name has vouched for it.
            let spelled_out: HashSet<_> = paths.iter().map(PathBuf::as_path).collect();
            if !names.iter().all(|name| spelled_out.contains(name)) {
                copies::check_no_copies(&names, choice)?;
                check_numbers(&names, &|path| patterns.matches(path))?;
            }
            shards.extend(files.into_iter().map(|listed| Shard::of_split(listed, None)));
        }
    }
    let mut seen = HashSet::new();
    shards.retain(|shard| seen.insert(shard.file.location().clone()));
    Ok(Source { shards, origin: Origin::Index })
}

/// Spark's `_metadata` is a Parquet file, but no shard. A glob may still ask for `_a.parquet`.
fn without_hidden(mut files: Vec<Listed>) -> Vec<Listed> {
    files.retain(|one| !is_hidden(&one.relative) || TableFormat::of_name(&one.relative).is_some());
    files
}

fn matching(files: Vec<Listed>, choice: &Choice) -> Result<Source> {
    let mut files = without_hidden(files);
    // A wildcard must not reach the unfinished files in Spark's `_temporary`, and the like.
    let is_shown = |one: &Listed| !one.relative.ancestors().skip(1).any(is_hidden);
    if files.iter().any(is_shown) {
        files.retain(is_shown);
    }
    let files = shards_among(files, choice)?;
    let Some(base) = files.first().map(Listed::base) else {
        return Ok(Source { shards: Vec::new(), origin: Origin::Glob });
    };
    lakehouse::check_matches(&files)?;
    if files.len() > 1 && choice.split.is_none() && choice.config.is_none() {
        check_against_card(&base, &files, choice)?;
    }
    let shards = files.into_iter().map(|listed| Shard::below(&base, listed)).collect();
    Ok(Source { shards, origin: Origin::Glob })
}

/// Refuses the matches of a glob if a card says that they are of several splits. The card is where
/// the glob starts, or one folder higher, as for `data/*.parquet`.
fn check_against_card(base: &Location, files: &[Listed], choice: &Choice) -> Result<()> {
    for (folder, below) in [(base.clone(), PathBuf::new())].into_iter().chain(base.split_name()) {
        let card = folder.join(card::NAME).open().and_then(|file| Card::read(&file));
        if let Some(card) = if_reachable(card)?.flatten() {
            let paths: Vec<_> = files.iter().map(|listed| below.join(&listed.relative)).collect();
            let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
            return card.check_unmixed(&paths, choice);
        }
    }
    Ok(())
}

/// Keeps the shards of the split that is asked for. One source of a list need not have any.
fn pick_split(sources: &mut [Source], choice: &Choice) -> Result<()> {
    let Some(wanted) = &choice.split else { return Ok(()) };
    let mut open: Vec<_> = sources.iter_mut().filter(|own| own.origin != Origin::Index).collect();
    // Named files are told apart from each other. A folder gives what it would give alone.
    let files = open.iter().filter(|own| own.origin == Origin::File).flat_map(|own| &own.shards);
    let of_files = splits::picker(&files.collect::<Vec<_>>(), wanted);
    let mut refusal = None;
    for own in &mut open {
        let alone;
        let picker = if own.origin == Origin::File {
            &of_files
        } else {
            alone = splits::picker(&own.shards.iter().collect::<Vec<_>>(), wanted);
            &alone
        };
        own.shards.retain(|shard| picker.as_ref().is_ok_and(|is_wanted| is_wanted(shard)));
        refusal = refusal.or(picker.as_ref().err().cloned());
    }
    refusal.filter(|_| sources.iter().all(|own| own.shards.is_empty())).map_or(Ok(()), Err)
}

impl Source {
    /// Refuses shards that are not one table.
    fn check(&self, choice: &Choice) -> Result<()> {
        if matches!(self.origin, Origin::File | Origin::Saved | Origin::Index) {
            return Ok(());
        }
        let is_mixed = splits::check_unmixed(&self.shards, choice)?;
        let files: Vec<_> = self.shards.iter().map(|shard| shard.relative.as_path()).collect();
        copies::check_no_copies(&files, choice)?;
        if self.origin == Origin::Folder && !is_mixed {
            check_numbers(&files, &|_| true)?;
            check_none_loose(&files)?;
        }
        Ok(())
    }
}

/// Refuses shards that lie beside a subfolder of shards, which may hold more rows or other ones.
fn check_none_loose(files: &[&Path]) -> Result<()> {
    let folders: HashMap<_, _> = files.iter().rev().map(|&file| (file.parent(), file)).collect();
    for file in files {
        if let Some(loose) = file.ancestors().skip(2).find_map(|above| folders.get(&Some(above))) {
            bail!(
                Value,
                "{loose:?} lies beside a subfolder of other tables, such as {file:?}: add \
                 \"/*{0}\" to the folder for its own files, or \"/**/*{0}\" for all",
                loose.extension().map(|end| format!(".{}", end.display())).unwrap_or_default()
            );
        }
    }
    Ok(())
}

/// The error for what was `found`, or only a warning if the files are just looked at.
fn refuse_mixing(found: &str, remedy: &str, choice: &Choice) -> Result<()> {
    if !choice.allows_mixing {
        bail!(Value, "{found}: {remedy}");
    }
    warn(format!("{found}, which are shown together: {remedy}"));
    Ok(())
}

/// Whether a file of this name is opened as JSON, CSV or tar.
pub fn is_uncounted_name(path: &Path) -> bool {
    TableFormat::of_name(path).and_then(TableFormat::uncounted).is_some()
}

/// Whether a file of this name is taken for a columnar table when its folder is read.
pub fn is_table_name(path: &Path) -> bool {
    !is_hidden(path) && format_by_name(path).is_some()
}
