//! The named arrays of one file or of many.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use stridewise::internal::{BundleMethods, Entry, ErrorMethods, Format, StoredType, bail};
use stridewise::{Bundle, Result, Tensor, load};

use super::{Metadata, Named, Selection};
use crate::terminal::Progress;

/// A process may have only so many mappings, so files past these are opened at each use.
const OPEN_FILES: usize = 1024;

pub(crate) struct Arrays {
    pub label: String,
    /// With the shards of any index.
    pub files: Vec<PathBuf>,
    pub metadata: Metadata,
    /// Whether the user named a folder, a glob or several files.
    pub is_collection: bool,
    pub sources: Vec<Source>,
    /// Their names are unique over all the files.
    entries: Vec<Entry>,
    /// For each entry, its source and its name there.
    pub(super) origins: Vec<(usize, String)>,
}

pub(crate) struct Source {
    path: PathBuf,
    pub format: Format,
    /// The path without its extension, and without the folder that all the sources share.
    pub stem: String,
    bundle: Option<Bundle>,
}

impl Arrays {
    pub(super) fn open(
        label: String,
        paths: Vec<PathBuf>,
        is_collection: bool,
        selection: &Selection,
    ) -> Result<Self> {
        let (mut files, mut sources, mut metadata) = (Vec::new(), Vec::new(), Metadata::new());
        let (mut entries, mut origins) = (Vec::new(), Vec::new());
        let (progress, folder) =
            (Progress::of_files("opening", paths.len()), shared_folder(&paths));
        for (at, path) in paths.iter().enumerate() {
            let (format, bundle) = (Format::of_file(path)?, load(path)?);
            files.extend_from_slice(bundle.files());
            entries.extend(bundle.entries().cloned());
            origins.extend(bundle.names().map(|name| (at, name.to_owned())));
            for (key, value) in bundle.metadata() {
                metadata.entry(key.clone()).or_insert_with(|| value.clone());
            }
            let stem = path.strip_prefix(folder).unwrap_or(path).with_extension("");
            let (stem, bundle) =
                (stem.to_string_lossy().into(), (at < OPEN_FILES).then_some(bundle));
            sources.push(Source { path: path.clone(), format, stem, bundle });
            progress.advance(1)?;
        }
        let mut arrays = Self { label, files, metadata, is_collection, sources, entries, origins };
        arrays
            .name_entries()
            .and_then(|()| arrays.choose(selection))
            .map_err(|e| e.within(&arrays.label))?;
        Ok(arrays)
    }

    /// In a collection an npy file's array takes the file's name, and other arrays take it as a
    /// prefix if their own names clash.
    fn name_entries(&mut self) -> Result<()> {
        for prefixed in [false, true] {
            for (entry, (source, key)) in self.entries.iter_mut().zip(&self.origins) {
                let Source { format, stem, .. } = &self.sources[*source];
                if self.is_collection && *format == Format::Npy {
                    entry.name.clone_from(stem);
                } else if prefixed {
                    entry.name = format!("{stem}.{key}");
                }
            }
            let mut seen = HashSet::new();
            match self.entries.iter().find(|entry| !seen.insert(&entry.name)) {
                None => break,
                Some(entry) if prefixed => bail!(Value, "two arrays are named {:?}", entry.name),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// An array with a prefix is chosen by its name in its own file.
    fn choose(&mut self, selection: &Selection) -> Result<()> {
        let names = self.entries.iter().zip(&self.origins).map(|(entry, (source, key))| {
            if self.sources[*source].format == Format::Npy { entry.name.as_str() } else { key }
        });
        let chosen = selection.choose(&names.collect::<Vec<_>>())?;
        let (mut for_entries, mut for_origins) = (chosen.iter(), chosen.iter());
        self.entries.retain(|_| for_entries.next() == Some(&true));
        self.origins.retain(|_| for_origins.next() == Some(&true));
        Ok(())
    }

    /// The array at `index`, which must be of one of our dtypes.
    pub fn get(&self, index: usize) -> Result<Tensor> {
        self.read(index, Bundle::get)
    }

    /// The array at `index`, or its bytes if it is of a foreign type.
    pub fn get_any(&self, index: usize) -> Result<Tensor> {
        match self.entries[index].stored {
            StoredType::Known(_) => self.get(index),
            _ => self.read(index, Bundle::get_bytes),
        }
    }

    fn read(&self, index: usize, get: fn(&Bundle, &str) -> Result<Tensor>) -> Result<Tensor> {
        let (source, key) = &self.origins[index];
        match &self.sources[*source] {
            Source { bundle: Some(bundle), .. } => get(bundle, key),
            Source { path, .. } => get(&load(path)?, key),
        }
    }
}

impl Named for Arrays {
    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn visit(&self, index: usize, each: &mut dyn FnMut(Tensor) -> Result<()>) -> Result<()> {
        each(self.get_any(index)?)
    }

    fn are_rows(&self) -> bool {
        self.is_collection && self.entries.len() <= self.sources.len()
    }

    fn place(&self, index: usize) -> String {
        let (source, key) = &self.origins[index];
        match &self.sources[*source] {
            Source { path, format: Format::Npy, .. } => path.display().to_string(),
            Source { path, .. } => format!("{}: tensor {key:?}", path.display()),
        }
    }
}

fn shared_folder(paths: &[PathBuf]) -> &Path {
    let mut folders = paths[0].ancestors().skip(1);
    folders.find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or("".as_ref())
}
