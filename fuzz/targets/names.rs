//! The input is a glob, and the parts of a URL. The glob must find the files that a naive matcher
//! does, on disk and in a store, and the URL must never show its secrets. No network is used.
#![no_main]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use stridewise::Storage;
use stridewise_fuzz::storage_of;
use stridewise_store::url::shown;

const BUCKET: &str = "store://bucket";
const FILES: [&str; 12] =
    ["a", "ab", ".a", "é a", "%+", "b/a", "b/b", "b/.b", "b/ba/a", "b/ba/b/é", ".b/a", "é/.a/b"];
/// What a glob's names are made of. None can lead out of the folder.
const SIGNS: [&str; 11] = ["a", "b", "é", " ", "%", "+", ".a", "*", "?", "[ab]", "[!a]"];
const SCHEMES: [&str; 7] = ["s3", "gs", "az", "http", "HTTPS", "ftp", "zip://a::https"];
const SECRET: &str = "hunter2";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join("stridewise-fuzz-names");
    for path in FILES.map(|file| folder.join(file)) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    folder
});

/// The signs of each name. A name without any stands for `**`.
type Glob = [Vec<&'static str>];

fn name_matches(signs: &[&str], name: &str) -> bool {
    let Some((&sign, later)) = signs.split_first() else { return name.is_empty() };
    let rest = match sign {
        "*" if name_matches(later, name) => return true,
        "*" | "?" => name.strip_prefix(|_| true),
        "[ab]" => name.strip_prefix(['a', 'b']),
        "[!a]" => name.strip_prefix(|letter| letter != 'a'),
        literal => name.strip_prefix(literal),
    };
    rest.is_some_and(|rest| name_matches(if sign == "*" { signs } else { later }, rest))
}

fn path_matches(glob: &Glob, path: &[&str]) -> bool {
    let (Some(signs), Some(name)) = (glob.first(), path.first()) else {
        return glob.is_empty() && path.is_empty();
    };
    let is_hidden = name.starts_with('.');
    if signs.is_empty() {
        let takes_name = glob.len() == 1 && path.len() == 1 || path_matches(glob, &path[1..]);
        return takes_name && !is_hidden || path_matches(&glob[1..], path);
    }
    // Only a dot that is written matches a leading one.
    let has_dot = signs.iter().find(|&&sign| sign != "*") == Some(&".a");
    (has_dot || !is_hidden) && name_matches(signs, name) && path_matches(&glob[1..], &path[1..])
}

fn check_glob(input: &mut Unstructured<'_>) -> Result<()> {
    let mut glob = Vec::new();
    for _ in 0..input.int_in_range(1..=4)? {
        let signs = (0..input.int_in_range(0..=4)?).map(|_| input.choose(&SIGNS).copied());
        let mut signs = signs.collect::<Result<Vec<_>>>()?;
        signs.dedup_by(|a, b| (*a, *b) == ("*", "*"));
        glob.push(signs);
    }
    let spelt = |signs: &Vec<&str>| if signs.is_empty() { "**".into() } else { signs.concat() };
    let text = glob.iter().map(spelt).collect::<Vec<_>>().join("/");
    if !text.contains(['*', '?', '[']) {
        return Ok(());
    }
    let is_match = |file: &&str| path_matches(&glob, &file.split('/').collect::<Vec<_>>());
    let expected: BTreeSet<_> = FILES.into_iter().filter(is_match).map(PathBuf::from).collect();
    let bucket = storage_of(FILES.map(|file| (format!("{BUCKET}/{file}"), Vec::new())));
    for (storage, root) in [(Storage::default(), FOLDER.as_path()), (bucket, Path::new(BUCKET))] {
        let listed = storage.locate(root.join(&text)).unwrap().files_under().unwrap();
        let paths = listed.iter().map(|listed| listed.file.location().path());
        let found: BTreeSet<_> =
            paths.map(|path| path.strip_prefix(root).unwrap().into()).collect();
        assert_eq!((listed.len(), &found), (expected.len(), &expected), "{text} in {root:?}");
    }
    Ok(())
}

fn check_url(input: &mut Unstructured<'_>) -> Result<()> {
    let scheme = input.choose(&SCHEMES)?;
    let (password, key, name): (&str, &str, &str) = input.arbitrary()?;
    if [password, key, name].concat().contains(SECRET) {
        return Ok(());
    }
    // These would end the host, so a password has them escaped.
    let password = password.replace(['/', '?', '#'], "%");
    let url = format!("{scheme}://me:{SECRET}{password}{SECRET}@host/{key}?sig={SECRET}");
    let storage = storage_of([]);
    let place = storage.locate(&url).unwrap();
    let failure = place.files_under().err();
    let texts = (shown(url.as_ref()), place.parent(), place.join(name), failure);
    assert!(!format!("{texts:?}").contains(SECRET), "{url:?} shows as {texts:?}");

    // Any text at all may be given as a name.
    _ = storage.locate(key).map(|place| (place.with_file_name(name), place.files_under()));
    Ok(())
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    if input.arbitrary()? { check_glob(&mut input) } else { check_url(&mut input) }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
