//! Many small requests at once, since a bucket answers each of them slowly.

use stridewise_store::location::Location;

const REQUESTS_AT_ONCE: usize = 16;

/// How many of the files at `location` to work on at once.
pub(crate) fn at_once(location: &Location) -> usize {
    if location.local_path().is_some() { 1 } else { REQUESTS_AT_ONCE }
}
