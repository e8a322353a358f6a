//! The text of a URL. Only on the web does `?` begin a query and `%` an escape: the key of an
//! object is taken letter for letter, as `aws s3` takes it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode, utf8_percent_encode};
use stridewise_core::error::{Result, error};
use url::Url;

/// What a file's name cannot have, unescaped, in a web address.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#').add(b'\\');
/// What a URL's parser would take for the end of a path, or change.
const KEPT_IN_A_PATH: &AsciiSet = &ESCAPED.remove(b'%');
/// The schemes whose keys we send ourselves, letter for letter.
const BUCKET_SCHEMES: [&str; 8] = ["s3", "s3a", "gs", "gcs", "az", "azure", "abfs", "abfss"];
/// A parameter is part of a signature if its name ends in one of these.
const SIGNING_WORDS: [&str; 7] =
    ["sig", "signature", "token", "key", "secret", "password", "credential"];

/// The path that a `file://` URL names. Escapes are undone, and `?` and `#` are part of the path.
pub(super) fn file_path(url: &Path) -> Result<PathBuf> {
    let text = percent_encode(url.as_os_str().as_encoded_bytes(), KEPT_IN_A_PATH).to_string();
    let path = Url::parse(&text).ok().and_then(|url| url.to_file_path().ok());
    path.ok_or_else(|| {
        error!(Value, "file:// takes an absolute path, so a third slash: or give the path alone")
    })
}

/// The scheme of `name` in lower case, if it is a URL. fsspec chains several, as in `a::b://`.
pub(super) fn scheme_of(name: &str) -> Option<String> {
    let (scheme, _) = name.split_once("://")?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "+-._:".contains(letter);
    let is_scheme = scheme.starts_with(|letter: char| letter.is_ascii_alphabetic());
    (is_scheme && scheme.chars().all(is_allowed)).then(|| scheme.to_ascii_lowercase())
}

pub(super) fn is_web(name: &str) -> bool {
    scheme_of(name).is_some_and(|scheme| is_web_scheme(&scheme))
}

fn is_web_scheme(scheme: &str) -> bool {
    scheme.ends_with("http") || scheme.ends_with("https")
}

/// The URL before its query, and the query with its `?`.
pub(super) fn split_query(url: &str) -> (&str, &str) {
    let start = if is_web(url) { url.find(['?', '#']) } else { start_of_parameters(url) };
    url.split_at(start.unwrap_or(url.len()))
}

/// Where `?name=` is, which in another library's URL is far more likely a query than a wildcard.
/// A bucket's URL has no query, but a signature that is pasted there must still not be shown.
fn start_of_parameters(url: &str) -> Option<usize> {
    let mut starts = url.match_indices('?').map(|(start, _)| start);
    let start = starts.find(|&start| parameter_name(&url[start + 1..]).is_some())?;
    let mut names = url[start..].split(['?', '&']).filter_map(parameter_name);
    let is_signing =
        |name: &str| SIGNING_WORDS.iter().any(|word| name.to_ascii_lowercase().ends_with(word));
    (!is_bucket(url) || names.any(is_signing)).then_some(start)
}

/// The name in `name=value`.
fn parameter_name(text: &str) -> Option<&str> {
    let (name, _) = text.split_once('=')?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
}

/// As [`split_query`], but in a bucket's URL even what is not shown is part of the key.
fn split_sent_query(url: &str) -> (&str, &str) {
    if is_bucket(url) { (url, "") } else { split_query(url) }
}

fn is_bucket(url: &str) -> bool {
    scheme_of(url).is_some_and(|scheme| BUCKET_SCHEMES.contains(&&*scheme))
}

/// The URL of `name` inside the folder at `url`, with the same query.
pub(super) fn join(url: &str, name: &str) -> String {
    match is_web(url) {
        true => join_written(url, utf8_percent_encode(name, ESCAPED)),
        false => join_written(url, name),
    }
}

/// As [`join`], for a name that has any escapes already.
pub(super) fn join_written(url: &str, name: impl Display) -> String {
    let (folder, query) = split_sent_query(url);
    let slash = if folder.is_empty() || folder.ends_with('/') { "" } else { "/" };
    format!("{folder}{slash}{name}{query}")
}

/// Whether it names a web server or a bucket, and nothing there.
pub(super) fn is_only_a_host(url: &str) -> bool {
    let place = split_query(url).0.trim_end_matches('/');
    let has_no_path = place.split_once("://").is_some_and(|(_, rest)| !rest.contains('/'));
    has_no_path && (is_web(url) || is_bucket(url))
}

/// The URL of the folder that holds `url`, with the same query.
pub(super) fn parent(url: &str) -> String {
    let (path, query) = split_sent_query(url);
    let end = path.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1);
    format!("{}{query}", &path[..end])
}

/// The URL without its query, and without any user and password.
pub(super) fn without_secrets(url: &str) -> String {
    let mut sections = split_query(url).0.split("://");
    let mut clean = sections.next().unwrap_or_default().to_owned();
    for section in sections {
        let is_web = is_web_scheme(&clean.to_ascii_lowercase());
        clean += "://";
        clean += match split_before_host(section) {
            Some((login, rest)) if is_login(login, is_web) => rest,
            _ => section,
        };
    }
    clean
}

/// Splits at the `@` that a host follows. A user or a password may have others.
fn split_before_host(text: &str) -> Option<(&str, &str)> {
    let first = text.find('@')?;
    let path_start = text[first..].find('/').map_or(text.len(), |slash| first + slash);
    let last = text[..path_start].rfind('@')?;
    Some((&text[..last], &text[last + 1..]))
}

/// Whether the text before an `@` is a secret. Azure has a container there, and a key may have an
/// `@` of its own.
fn is_login(text: &str, is_web: bool) -> bool {
    match text.split_once('/') {
        None => is_web || text.contains(':'),
        // A secret key may have a slash, but what follows a host's colon is a port.
        Some((host, _)) => {
            host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err())
        }
    }
}

/// A path or a URL as it may be shown to anyone.
pub fn shown(source: &Path) -> String {
    let text = source.to_string_lossy();
    if scheme_of(&text).is_some() { without_secrets(&text) } else { text.into_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_or_a_bucket_is_told_from_a_file() {
        assert!(
            ["https://host/", "http://host:8?a=/b", "s3://bucket"].map(is_only_a_host) == [true; 3]
        );
        assert!(
            ["https://host/a", "s3://bucket/a/", "memory://a"].map(is_only_a_host) == [false; 3]
        );
    }

    #[test]
    fn secrets_are_left_out_and_keys_are_not() {
        for (url, expected) in [
            ("https://me:word@host:8/a@b.npy?sig=1#x", "https://host:8/a@b.npy"),
            ("https://token@host/a", "https://host/a"),
            ("HTTPS://token@host/a", "HTTPS://host/a"),
            ("https://me:pa@ss@host/a@b", "https://host/a@b"),
            ("ftp://me@mail:word@host", "ftp://host"),
            ("http://host:80/a@b", "http://host:80/a@b"),
            ("s3://id:se/cret@bucket/key", "s3://bucket/key"),
            ("az://box/blob?sv=1&sig=2", "az://box/blob"),
            ("abfs://box@account.dfs.core.windows.net", "abfs://box@account.dfs.core.windows.net"),
            ("s3://bucket/part-?/day=1/a#b", "s3://bucket/part-?/day=1/a#b"),
            ("s3://bucket/search?page=1/0.parquet", "s3://bucket/search?page=1/0.parquet"),
            ("s3://bucket/a?X-Amz-Date=1&X-Amz-Signature=2", "s3://bucket/a"),
            ("zip://a.npy::ftp://me:word@host/b.zip", "zip://a.npy::ftp://host/b.zip"),
            ("folder/a?b=c", "folder/a?b=c"),
        ] {
            assert_eq!(shown(Path::new(url)), expected);
        }
    }

    #[test]
    fn a_sibling_keeps_the_query_and_is_escaped_only_on_the_web() {
        let sibling = |url| join(&parent(url), "a b%.npy");
        assert_eq!(sibling("http://host/x/y?sig=/1"), "http://host/x/a%20b%25.npy?sig=/1");
        assert_eq!(sibling("s3://bucket/y"), "s3://bucket/a b%.npy");
    }
}
