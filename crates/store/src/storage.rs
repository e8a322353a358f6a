//! Which file system a name belongs to.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use stridewise_core::error::{Error, Result, bail};

#[cfg(feature = "cloud")]
use super::cloud;
use crate::cache::{CACHE, CACHE_BYTES, Cache};
#[cfg(feature = "cloud")]
use crate::cloud::is_known;
use crate::file::{SavedFile, StoredFile};
use crate::foreign::{Foreign, ForeignFileSystem};
use crate::location::Location;
use crate::system::FileSystem;
use crate::url::{file_path, scheme_of, shown};

/// Makes the file system for the schemes that we do not know, from a storage's options.
pub type Fallback = fn(&[(String, String)]) -> Arc<dyn ForeignFileSystem>;

static FALLBACK: OnceLock<Fallback> = OnceLock::new();

/// Has every [`Storage`] that is made from now on pass unknown schemes to `fallback`.
pub fn set_fallback(fallback: Fallback) {
    _ = FALLBACK.set(fallback);
}

/// How to reach the files at `s3://`, `gs://`, `az://` and `http(s)://` URLs.
///
/// The default takes everything from the usual environment variables, such as
/// `AWS_ACCESS_KEY_ID`. It prints without its values.
///
/// ```no_run
/// # use stridewise_store::storage::Storage;
/// let storage = Storage::new([("region", "eu-west-1"), ("anon", "true")])?;
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone)]
pub struct Storage(Arc<Systems>);

struct Systems {
    /// Without those of the cache.
    options: Vec<(String, String)>,
    /// Bad options are refused when they are first needed.
    cache: Result<Option<Arc<Cache>>>,
    /// Made for the first URL that needs it, from the environment of that moment.
    #[cfg(feature = "cloud")]
    cloud: OnceLock<Arc<cloud::Cloud>>,
    foreign: Option<Arc<dyn FileSystem>>,
    /// Whether `foreign` has every name, and not only those of schemes that we do not know.
    is_all_foreign: bool,
    /// Whether `foreign` has had a name, so that options which we do not know may be its own.
    has_used_foreign: AtomicBool,
}

impl Default for Storage {
    fn default() -> Self {
        Self::with_foreign(Vec::new(), FALLBACK.get().map(|fallback| fallback(&[])), false)
    }
}

impl Storage {
    /// Takes the configuration keys of the object_store crate, s3fs's `key`, `secret`, `token`,
    /// `profile`, `anon` and `endpoint_url`, and `retry_seconds`, `max_retries`, `ca_bundle` and
    /// `part_bytes`. They override the environment.
    ///
    /// `cache` names a folder that keeps what is fetched, for every process of this user that names
    /// it, and `cache_bytes` is the most that it holds: by default half the free space.
    ///
    /// An unknown key is an error, and so is one that does nothing for the URLs it is used with. A
    /// key that begins with `aws_`, `google_`, `azure_` or `http_` is for that store alone.
    pub fn new(
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let options: Vec<_> = options.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        let foreign = FALLBACK.get().map(|fallback| fallback(&options));
        let storage = Self::with_foreign(options, foreign, false);
        storage.cache()?;
        // With another library there, an unknown option may be its own, which only a URL can tell.
        if storage.0.foreign.is_none() {
            storage.check_options()?;
        }
        Ok(storage)
    }

    /// A storage that gives the schemes that we do not know to `foreign`, or else every name.
    #[doc(hidden)]
    pub fn with_foreign(
        mut options: Vec<(String, String)>,
        foreign: Option<Arc<dyn ForeignFileSystem>>,
        is_all_foreign: bool,
    ) -> Self {
        let cache = Cache::from_options(&options).map(|cache| cache.map(Arc::new));
        options.retain(|(name, _)| name != CACHE && name != CACHE_BYTES);
        let foreign = foreign.map(|system| Arc::new(Foreign::new(system, &options)) as _);
        Self(Arc::new(Systems {
            options,
            cache,
            #[cfg(feature = "cloud")]
            cloud: OnceLock::new(),
            foreign,
            is_all_foreign,
            has_used_foreign: AtomicBool::new(false),
        }))
    }

    /// The place that a path or a URL names. An error names it.
    #[doc(hidden)]
    pub fn locate(&self, source: impl AsRef<Path>) -> Result<Location> {
        let source = source.as_ref();
        let place = self.place_of(source).map_err(|error| error.within(shown(source)))?;
        Ok(place.reached_by(Some(self)))
    }

    fn place_of(&self, source: &Path) -> Result<Location> {
        let cache = self.cache()?;
        let text = source.to_string_lossy();
        let scheme = scheme_of(&text);
        let system: Arc<dyn FileSystem> = match (scheme.as_deref(), &self.0.foreign) {
            (_, Some(foreign)) if self.0.is_all_foreign => foreign.clone(),
            (None, _) => return self.check_options().map(|()| Location::local(source)),
            (Some("file"), _) => {
                self.check_options()?;
                return file_path(source).map(Location::local);
            }
            #[cfg(feature = "cloud")]
            (Some(scheme), _) if cloud::Provider::of(scheme).is_some() => {
                self.check_options()?;
                self.cloud().clone()
            }
            (Some(_), Some(foreign)) => {
                self.0.has_used_foreign.store(true, Ordering::Relaxed);
                foreign.clone()
            }
            (Some(_), None) if !cfg!(feature = "cloud") => {
                bail!(Value, "this build lacks the \"cloud\" feature, which URLs need")
            }
            (Some(scheme), None) => bail!(
                Value,
                "{scheme}:// is none of s3://, gs://, az:// and http(s)://. The Python package and \
                 its command reach others through fsspec"
            ),
        };
        if source.to_str().is_none() {
            bail!(Value, "a URL must be UTF-8");
        }
        #[cfg(feature = "cloud")]
        if let Some(scheme) = &scheme {
            self.cloud().note_scheme(scheme);
        }
        cache.map_or(Ok(()), |cache| cache.prepare())?;
        Ok(Location::remote(system, text.into_owned()))
    }

    pub(super) fn cache(&self) -> Result<Option<&Arc<Cache>>> {
        self.0.cache.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    #[cfg(feature = "cloud")]
    fn cloud(&self) -> &Arc<cloud::Cloud> {
        self.0.cloud.get_or_init(|| Arc::new(cloud::Cloud::new(&self.0.options)))
    }

    fn check_options(&self) -> Result<()> {
        if self.0.has_used_foreign.load(Ordering::Relaxed) {
            return Ok(());
        }
        match self.0.options.iter().find(|(key, _)| !is_known(key)) {
            Some((key, _)) => bail!(
                Value,
                "unknown storage option {key:?}: the usual ones are key, secret, token, anon, region \
                 and endpoint_url, and the manual's page on storage has the rest"
            ),
            None => Ok(()),
        }
    }

    /// The file that was saved, without a look at it: reading it fails if it has changed.
    #[doc(hidden)]
    pub fn restore(&self, saved: &SavedFile) -> Result<StoredFile> {
        let location = self.locate(saved.name())?;
        #[cfg(feature = "cloud")]
        if let Some(cloud) = self.0.cloud.get() {
            cloud.note_restored();
        }
        Ok(StoredFile::new(location, saved.stat.clone()))
    }
}

#[cfg(not(feature = "cloud"))]
fn is_known(_key: &str) -> bool {
    false
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.0.options.iter().map(|(key, _)| key).collect();
        f.debug_struct("Storage").field("keys", &keys).finish_non_exhaustive()
    }
}
