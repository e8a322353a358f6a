//! The files that the rows of a table name. A table may be a stranger's, so a row decides neither
//! where credentials are sent, nor that a file of this machine is read.

use std::iter::once;
use std::path::{Component, Path, PathBuf};

use stridewise_core::error::{Error, ErrorKind, Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::Buffer;
use stridewise_core::threads::map_on_threads;

use crate::in_flight::overlap;
use crate::location::Location;
use crate::storage::Storage;
use crate::url::{scheme_of, shown};

/// The schemes that a table from a URL may name. Some of fsspec's others lead to the local disk.
const NETWORK_SCHEMES: [&str; 11] =
    ["http", "https", "hf", "s3", "s3a", "gs", "gcs", "az", "azure", "abfs", "abfss"];
/// The schemes in which the options choose the server, and a URL only chooses among its buckets.
const ONE_SERVER_SCHEMES: [&str; 5] = ["hf", "s3", "s3a", "gs", "gcs"];

/// Local files are read on several threads, since on a network's disk each call waits for a reply.
const MOST_LOCAL_THREADS: usize = 8;
const LOCAL_FILES_PER_THREAD: usize = 8;

/// Finds and reads the files that rows name.
pub struct NamedFiles {
    /// The folder that they must be in: a URL, or an absolute path.
    base: Option<PathBuf>,
    /// For the stores that the table's own storage is not meant for.
    default: Storage,
}

impl NamedFiles {
    /// With a `base`, names are relative to it and may not leave it.
    pub fn new(base: Option<&str>) -> Self {
        let absolute = |base: &str| match scheme_of(base) {
            Some(_) => base.into(),
            None => std::path::absolute(Path::new(".").join(base)).unwrap_or_else(|_| base.into()),
        };
        Self { base: base.map(absolute), default: Storage::default() }
    }

    /// Refuses a base that would put a secret into what is printed and pickled.
    pub fn check(&self) -> Result<()> {
        if self.base.as_ref().is_some_and(|base| Path::new(&shown(base)) != base) {
            bail!(
                Value,
                "base has a password or a query, which would be printed and pickled with the \
                 expression: give credentials in the table's storage_options, or in the environment"
            );
        }
        Ok(())
    }

    /// The contents of each file, or why it cannot be read. All are asked for together. `home` is
    /// the file that the table of these names was read from.
    pub fn read(&self, names: &[&str], home: Option<&Location>) -> Result<Vec<Result<Buffer>>> {
        let threads = names.len().div_ceil(LOCAL_FILES_PER_THREAD).clamp(1, MOST_LOCAL_THREADS);
        let base = self.base.as_ref().map(|base| self.locate(&base.to_string_lossy(), home));
        let base = base.transpose()?.map(Base::new);
        let is_local = |name: &str| match &base {
            Some(base) => base.location.local_path().is_some(),
            None => scheme_of(name).is_none(),
        };
        let threads = if names.iter().any(|name| is_local(name)) { threads } else { 1 };
        let found = map_on_threads(threads, names, |name| {
            checkpoint()?;
            let place = match &base {
                Some(base) => base.join(name),
                None => check_scheme(name, home).and_then(|()| self.locate(name, home)),
            };
            Ok(place.and_then(|place| match place.local_path() {
                Some(_) => read_local(&place, base.as_ref()).map(Found::Read),
                None => Ok(Found::Remote(place)),
            }))
        })?;
        let remote = found.iter().filter_map(|found| match found {
            Ok(Found::Remote(place)) => Some(place.clone()),
            _ => None,
        });
        let mut fetched = read_remote(&remote.collect::<Vec<_>>())?.into_iter();
        let contents = |found: Result<Found>| match found? {
            Found::Read(bytes) => Ok(bytes),
            Found::Remote(_) => fetched.next().expect("each remote file has been fetched"),
        };
        Ok(found.into_iter().map(contents).collect())
    }

    /// The place of `name`, with the table's options and cache if they are meant for its store.
    fn locate(&self, name: &str, home: Option<&Location>) -> Result<Location> {
        let is_meant = |home: &&Location| {
            let own = home.path().to_string_lossy();
            let scheme = scheme_of(&own);
            let has_one_server = scheme.as_deref().is_none_or(|s| ONE_SERVER_SCHEMES.contains(&s));
            let host = |url: &str| url.split('/').nth(2).map(str::to_owned);
            home.local_path().is_some()
                || (scheme == scheme_of(name) && (has_one_server || host(&own) == host(name)))
        };
        home.filter(is_meant).and_then(Location::storage).unwrap_or(&self.default).locate(name)
    }
}

enum Found {
    Read(Buffer),
    Remote(Location),
}

/// The folder that names may not leave.
struct Base {
    location: Location,
    /// If it is local: its path without symbolic links.
    real_path: Option<PathBuf>,
}

impl Base {
    fn new(location: Location) -> Self {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        Self { real_path: location.local_path().map(real), location }
    }

    /// The place of `name`, which may also be written in full.
    fn join(&self, name: &str) -> Result<Location> {
        let own = self.location.local_path().unwrap_or(self.location.path());
        let outside = || self.left_by(&shown(name.as_ref()));
        let relative = match Path::new(name).strip_prefix(own) {
            Ok(relative) => relative,
            Err(_) if scheme_of(name).is_some() => return Err(outside()),
            Err(_) => Path::new(name),
        };
        let mut below = PathBuf::new();
        for component in relative.components() {
            match component {
                Component::Normal(part) => below.push(part),
                Component::CurDir => {}
                Component::ParentDir if below.pop() => {}
                _ => return Err(outside()),
            }
        }
        Ok(self.location.join(below))
    }

    fn left_by(&self, name: &str) -> Error {
        let message = format!(
            "{name:?} leads out of base {:?}: give a base that holds it, or, if you trust the \
             table, whole paths and no base",
            self.location
        );
        Error::new(ErrorKind::Value, message)
    }
}

/// Refuses a name that may lead to the local disk, if the table came from a URL.
fn check_scheme(name: &str, home: Option<&Location>) -> Result<()> {
    let Some(home) = home.filter(|home| home.local_path().is_none()) else { return Ok(()) };
    let scheme = scheme_of(name);
    let is_network = scheme.as_deref().is_some_and(|scheme| NETWORK_SCHEMES.contains(&scheme));
    if !is_network && scheme != scheme_of(&home.path().to_string_lossy()) {
        bail!(
            Value,
            "{:?} is not followed, since a table from a URL could name any file of this machine: \
             give base=, the folder or URL that the files are in",
            shown(name.as_ref())
        );
    }
    Ok(())
}

fn read_local(place: &Location, base: Option<&Base>) -> Result<Buffer> {
    let blame = |error: Error| error.within(format_args!("{place:?}"));
    if let Some((base, real_base)) = base.and_then(|base| Some((base, base.real_path.as_ref()?)))
        && let Some(path) = place.local_path()
        && !path.canonicalize().map_err(|error| blame(error.into()))?.starts_with(real_base)
    {
        return Err(base.left_by(&place.to_string()).within("a symbolic link"));
    }
    place.open().and_then(|file| file.read(0..file.size())).map_err(blame)
}

fn read_remote(places: &[Location]) -> Result<Vec<Result<Buffer>>> {
    let mut contents = Vec::with_capacity(places.len());
    let reads = Location::open_each(places).map(|file| match file {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        Err(error) => Ok((Err(error), 0)),
        Ok(file) => Ok((Ok(file.fetch(once(0..file.size()))), file.size())),
    });
    overlap(reads, |fetch| {
        let place = &places[contents.len()];
        contents.push(match fetch.and_then(|fetch| fetch.wait()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => Err(error.within(format_args!("{place:?}"))),
            Ok(mut buffers) => Ok(buffers.remove(0)),
        });
        Ok(())
    })?;
    Ok(contents)
}
