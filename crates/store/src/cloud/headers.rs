//! The headers of replies, which real servers write more freely than object_store reads them.

use chrono::{DateTime, NaiveDateTime, Utc};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderMap, HeaderValue};

/// The two older forms of date that RFC 9110 has every recipient accept.
const OLD_DATE_FORMATS: [&str; 2] = ["%a %b %e %H:%M:%S %Y", "%A, %d-%b-%y %H:%M:%S GMT"];

/// Marks a reply that does not say how long the file is. Its Content-Length is then made up.
#[derive(Clone, Copy)]
pub(super) struct UnstatedLength;

pub(super) fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn parse_date(text: &str) -> Option<DateTime<Utc>> {
    let old = |format: &&str| NaiveDateTime::parse_from_str(text, format).ok();
    match DateTime::parse_from_rfc2822(text) {
        Ok(date) => Some(date.to_utc()),
        Err(_) => OLD_DATE_FORMATS.iter().find_map(old).map(|date| date.and_utc()),
    }
}

/// Rewrites the head of a successful reply so that object_store refuses none of it.
pub(super) fn normalise(head: &mut Parts) {
    let headers = &mut head.headers;
    let not_ascii = headers.iter().filter(|(_, value)| value.to_str().is_err());
    for name in not_ascii.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    let modified = text_of(headers, LAST_MODIFIED.as_str()).and_then(parse_date);
    if let Ok(value) = HeaderValue::try_from(modified.unwrap_or_default().to_rfc2822()) {
        headers.insert(LAST_MODIFIED, value);
    }
    if !headers.contains_key(CONTENT_LENGTH) {
        // For a range, object_store takes both lengths from Content-Range.
        if !headers.contains_key(CONTENT_RANGE) {
            head.extensions.insert(UnstatedLength);
        }
        headers.insert(CONTENT_LENGTH, HeaderValue::from(0));
    }
}
