//! Which files become the rows of [`open_files`](super::open_files).

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stridewise_core::choices::choices;
use stridewise_core::error::{Error, Result, bail};
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;
use stridewise_store::url::shown;
use stridewise_store::walk::{Found, Listed};
use stridewise_table::format::tables::Spelling;

use super::LazyTable;
use super::classes::check_one_split;
use super::files::{Files, drop_special};
use super::origin::Origin;

choices! {
    /// The files to keep, by their extensions in any case.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum FileKind for "kind" {
        /// JPEG, PNG, WebP and the like.
        Image = "image",
        /// WAV, FLAC, MP3 and the like.
        Audio = "audio",
    }
}

impl FileKind {
    /// Formats that we cannot decode are among them, so that their files fail and are not left out
    /// unseen.
    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Image => &[
                "avif", "bmp", "gif", "heic", "heif", "jfif", "jp2", "jpe", "jpeg", "jpg", "jxl",
                "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
            ],
            Self::Audio => &[
                "aac", "aif", "aiff", "amr", "au", "caf", "flac", "m4a", "m4b", "mp3", "oga",
                "ogg", "opus", "sph", "wav", "wave", "wma",
            ],
        }
    }

    fn has(self, file: &Path) -> bool {
        let extension = file.extension().unwrap_or_default();
        self.extensions().iter().any(|known| extension.eq_ignore_ascii_case(known))
    }
}

/// The sources and the options of [`open_files`](super::open_files).
///
/// ```no_run
/// # use stridewise::{FileKind, FileReader};
/// let photos = FileReader::new(["train/cat", "train/dog"]).kind(FileKind::Image).open()?;
/// # Ok::<(), stridewise::Error>(())
/// ```
#[derive(Clone)]
pub struct FileReader {
    sources: Vec<PathBuf>,
    storage: Storage,
    classes: Option<Vec<OsString>>,
    kind: Option<FileKind>,
}

impl FileReader {
    /// Takes the files of each source in turn. A source is a file, a folder or a glob, at a path or
    /// URL. With several, `path` is below the deepest folder that holds them all.
    pub fn new(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self {
            sources: sources.into_iter().map(|source| source.as_ref().to_owned()).collect(),
            storage: Storage::default(),
            classes: None,
            kind: None,
        }
    }

    /// How URLs are reached: credentials, an endpoint and the like.
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = storage;
        self
    }

    /// Makes `label` the place of a file's top folder among these names.
    pub fn classes(mut self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.classes = Some(names.into_iter().map(|name| name.as_ref().to_owned()).collect());
        self
    }

    /// Keeps only the files of this kind.
    pub fn kind(mut self, kind: FileKind) -> Self {
        self.kind = Some(kind);
        self
    }

    /// Lists the files, and reads none.
    pub fn open(&self) -> Result<LazyTable> {
        let sources = self.sources.iter().map(|source| self.storage.locate(source));
        let sources = Location::expand_all(sources.collect::<Result<_>>()?)?;
        let Some(first) = sources.first() else {
            bail!(Value, "the list of files to read is empty");
        };
        let mut listed = Vec::new();
        for (source, found) in sources.iter().zip(Location::find_all(&sources)?) {
            listed.extend(self.files_of(source, found).map_err(|error| error.within(source))?);
        }
        if listed.is_empty() {
            return Err(self.no_file(first).within(first));
        }
        let classes = self.classes.as_deref();
        let files = match sources.len() {
            1 => Files::of_listed(listed, classes, Spelling::Keywords),
            _ => Files::of_several(listed, classes),
        };
        LazyTable::of(Origin::Files(Arc::new(files.map_err(|error| error.within(first))?)))
    }

    /// One file at least, unless `source` is itself a file of another kind.
    fn files_of(&self, source: &Location, found: Found) -> Result<Vec<Listed>> {
        let is_file = matches!(found, Found::File(_));
        let mut listed = source.files_of(found)?;
        listed.retain(|one| self.kind.is_none_or(|kind| kind.has(&one.relative)));
        if listed.is_empty() && !is_file {
            return Err(self.no_file(source));
        }
        check_one_split(&listed)?;
        drop_special(&mut listed, self.classes.as_deref());
        Ok(listed)
    }

    fn no_file(&self, source: &Location) -> Error {
        let file = match self.kind {
            Some(kind) => format!("{} file (by its extension)", kind.name()),
            None => "file".to_owned(),
        };
        let message = match source.path().to_string_lossy().contains('*') {
            true => {
                format!("no {file} matches, hidden ones aside (only ** reaches into subfolders)")
            }
            false => format!("there is no {file} here, hidden ones aside"),
        };
        Error::os(libc::ENOENT, message)
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL's query may be a signature.
        let sources: Vec<String> = self.sources.iter().map(|source| shown(source)).collect();
        let mut fields = f.debug_struct("FileReader");
        fields.field("sources", &sources).field("kind", &self.kind).finish_non_exhaustive()
    }
}
