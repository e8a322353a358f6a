//! Files that are numbered as in `train-00001-of-00003`, and so say how many there should be.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use stridewise_core::error::{Result, bail};

/// A name that is cut at its number.
#[derive(Clone, Copy)]
pub(super) struct Numbered<'a> {
    /// What comes before the number, with its separator.
    pub prefix: &'a str,
    pub digits: &'a str,
    number: u64,
    total: u64,
    /// What follows the total, without the hash by which the Hub tells one upload from another.
    suffix: &'a str,
}

impl<'a> Numbered<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let (before, after) = name.rsplit_once("-of-").or_else(|| name.rsplit_once("_of_"))?;
        let (prefix, digits) = before.split_at(before.trim_end_matches(is_digit).len());
        let rest = after.trim_start_matches(is_digit);
        let total = after[..after.len() - rest.len()].parse().ok()?;
        let unhashed = rest.strip_prefix('-').and_then(|rest| {
            let end = rest.trim_start_matches(|letter: char| letter.is_ascii_hexdigit());
            (rest.len() - end.len() >= 4 && end.starts_with('.')).then_some(end)
        });
        let number = digits.parse().ok().filter(|&number| number <= total)?;
        Some(Self { prefix, digits, number, total, suffix: unhashed.unwrap_or(rest) })
    }
}

/// The files of one name, by their numbers.
type Series<'a> = BTreeMap<u64, (&'a Path, Numbered<'a>)>;

/// Refuses the shards of two writings, and a series with a gap. `is_expected` says whether a file
/// would have been among `files` if it existed.
pub(crate) fn check_numbers(files: &[&Path], is_expected: &dyn Fn(&Path) -> bool) -> Result<()> {
    let stems: HashMap<_, _> = files.iter().map(|&file| (file.with_extension(""), file)).collect();
    // Each series, by its name and then by its folder.
    let mut all: BTreeMap<_, BTreeMap<_, Series<'_>>> = BTreeMap::new();
    let mut totals = HashMap::new();
    for &file in files {
        let Some(own) = file.file_name().and_then(|name| Numbered::parse(name.to_str()?)) else {
            continue;
        };
        let whole = file.with_file_name(own.prefix.trim_end_matches(['-', '.', '_']));
        if let Some(whole) = stems.get(&whole) {
            return two_writings(whole, file);
        }
        let series_name = (file.parent(), own.prefix, own.suffix);
        let (first, total) = *totals.entry(series_name).or_insert((file, own.total));
        if total != own.total {
            return two_writings(first, file);
        }
        let folders = all.entry((own.prefix, own.suffix, total)).or_default();
        match folders.entry(file.parent()).or_default().entry(own.number) {
            Entry::Occupied(other) => return two_writings(other.get().0, file),
            Entry::Vacant(place) => _ = place.insert((file, own)),
        }
    }
    for folders in all.into_values() {
        let mut series: Vec<_> = folders.into_values().collect();
        // A long series may be spread over folders, and then no number comes twice.
        let mut seen = HashSet::new();
        if series.iter().flat_map(Series::keys).all(|&number| seen.insert(number)) {
            series = vec![series.into_iter().flatten().collect()];
        }
        series.iter().try_for_each(|series| check_complete(series, is_expected))?;
    }
    Ok(())
}

fn two_writings(one: &Path, other: &Path) -> Result<()> {
    bail!(
        Value,
        "{one:?} and {other:?} are of two writings of the same rows: remove the stale files, or \
         name the others with a glob"
    )
}

fn check_complete(series: &Series<'_>, is_expected: &dyn Fn(&Path) -> bool) -> Result<()> {
    let Some((_, &(file, own))) = series.first_key_value() else { return Ok(()) };
    // Some writers count from 0 and some from 1.
    let is_from_one = own.number > 0 && series.contains_key(&own.total);
    let numbers = (0..own.total).map(|number| number + u64::from(is_from_one));
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let path_of = |number: u64| -> PathBuf {
        let width = own.digits.len();
        let rest = &name[own.prefix.len() + width..];
        file.with_file_name(format!("{}{number:0width$}{rest}", own.prefix))
    };
    // The total is only a name, and may be any number, so the search is bounded by the files.
    let gaps = numbers.filter(|number| !series.contains_key(number)).take(series.len());
    if let Some(missing) = gaps.map(path_of).find(|path| is_expected(path)) {
        bail!(
            Value,
            "shard {missing:?} is missing, and only {} of {} are here: fetch the others, or name \
             these with a glob",
            series.len(),
            own.total
        );
    }
    Ok(())
}
