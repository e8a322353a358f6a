//! The named arrays of one file or of many.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use stridewise::{Bundle, DType, Result, Tensor};
use stridewise_core::error::bail;
use stridewise_core::threads::{lock, map_on_threads};
use stridewise_store::file::StoredFile;
use stridewise_table::format::Format;
use stridewise_table::format::bundle::{Entry, StoredType};

use super::{Metadata, Named, Selection};
use crate::overlap;
use crate::terminal::Progress;

/// A process may have only so many mappings, so files past these are opened when they are used.
const OPEN_FILES: usize = 1024;
/// How many files are opened between two steps of the progress bar.
const STEP_FILES: usize = 64;

#[derive(Default)]
pub(crate) struct Arrays {
    pub label: String,
    /// With the shards of any index.
    pub files: Vec<StoredFile>,
    pub metadata: Metadata,
    /// Whether the user named a folder, a glob or several files.
    pub is_collection: bool,
    pub bundles: Vec<BundleFile>,
    /// Their names are unique over all the files.
    entries: Vec<Entry>,
    /// For each entry, the index of its bundle and its name there.
    pub(super) origins: Vec<(usize, String)>,
    /// The last bundle that had to be opened again, since its other arrays often come next.
    reopened: Mutex<Option<(usize, Arc<Bundle>)>>,
}

/// A file of arrays, or an index of shards.
pub(crate) struct BundleFile {
    pub file: StoredFile,
    pub format: Format,
    /// The path without its extension, and without the folder that all the files share.
    pub stem: String,
    open: Option<Bundle>,
}

impl Arrays {
    pub(super) fn open(
        label: String,
        files: Vec<StoredFile>,
        is_collection: bool,
        selection: &Selection,
    ) -> Result<Self> {
        let mut arrays = Self { label, is_collection, ..Self::default() };
        let (progress, folder) =
            (Progress::of_files("opening", files.len()), shared_folder(&files));
        for some in files.chunks(STEP_FILES) {
            let open = |file: &StoredFile| Ok((Format::of(file)?, Bundle::open(file)?));
            let opened = map_on_threads(overlap::at_once(some[0].location()), some, open)?;
            for (file, (format, bundle)) in some.iter().zip(opened) {
                let path = file.location().path();
                let stem = spelled(&path.strip_prefix(folder).unwrap_or(path).with_extension(""));
                arrays.add(BundleFile { file: file.clone(), format, stem, open: None }, bundle);
            }
            progress.advance(some.len())?;
        }
        arrays
            .name_entries()
            .and_then(|()| arrays.choose(selection))
            .map_err(|e| e.within(&arrays.label))?;
        Ok(arrays)
    }

    fn add(&mut self, mut file: BundleFile, bundle: Bundle) {
        let at = self.bundles.len();
        self.files.extend_from_slice(bundle.stored_files());
        self.entries.extend(bundle.entries().cloned());
        self.origins.extend(bundle.names().map(|name| (at, name.to_owned())));
        for (key, value) in bundle.metadata() {
            self.metadata.entry(key.clone()).or_insert_with(|| value.clone());
        }
        file.open = (at < OPEN_FILES).then_some(bundle);
        self.bundles.push(file);
    }

    /// In a collection an npy file's array takes the file's name, and other arrays take it as a
    /// prefix if their own names clash.
    fn name_entries(&mut self) -> Result<()> {
        for prefixed in [false, true] {
            for (entry, (at, key)) in self.entries.iter_mut().zip(&self.origins) {
                let BundleFile { format, stem, .. } = &self.bundles[*at];
                if self.is_collection && *format == Format::Npy {
                    entry.name.clone_from(stem);
                } else if prefixed {
                    entry.name = format!("{stem}.{key}");
                }
            }
            let mut seen = HashSet::new();
            match self.entries.iter().find(|entry| !seen.insert(&entry.name)) {
                None => break,
                Some(entry) if prefixed => bail!(
                    Value,
                    "two arrays are named {:?}; rename or leave out one of their files",
                    entry.name
                ),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// An array with a prefix is chosen by its name in its own file.
    fn choose(&mut self, selection: &Selection) -> Result<()> {
        let names = self.entries.iter().zip(&self.origins).map(|(entry, (at, key))| {
            if self.bundles[*at].format == Format::Npy { entry.name.as_str() } else { key }
        });
        let chosen = selection.choose(&names.collect::<Vec<_>>())?;
        let (mut for_entries, mut for_origins) = (chosen.iter(), chosen.iter());
        self.entries.retain(|_| for_entries.next() == Some(&true));
        self.origins.retain(|_| for_origins.next() == Some(&true));
        Ok(())
    }

    /// The dtype that each array has, all of which must be ours.
    pub fn dtypes(&self) -> Result<Vec<DType>> {
        let dtype = |(index, entry): (usize, &Entry)| {
            entry.stored.dtype().map_err(|error| error.within(self.place(index)))
        };
        self.entries.iter().enumerate().map(dtype).collect()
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

    /// The arrays at these indices, which must be of our dtypes. An absent index gives none.
    pub fn get_all(&self, indices: &[Option<usize>]) -> Result<Vec<Option<Tensor>>> {
        let threads = overlap::at_once(self.files[0].location());
        map_on_threads(threads, indices, |index| index.map(|index| self.get(index)).transpose())
    }

    fn read(&self, index: usize, get: fn(&Bundle, &str) -> Result<Tensor>) -> Result<Tensor> {
        let (at, key) = &self.origins[index];
        if let Some(bundle) = &self.bundles[*at].open {
            return get(bundle, key);
        }
        let last = lock(&self.reopened).clone();
        let bundle = match last {
            Some((last, bundle)) if last == *at => bundle,
            _ => Arc::new(Bundle::open(&self.bundles[*at].file)?),
        };
        *lock(&self.reopened) = Some((*at, bundle.clone()));
        get(&bundle, key)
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
        self.is_collection && self.entries.len() <= self.bundles.len()
    }

    fn place(&self, index: usize) -> String {
        let (at, key) = &self.origins[index];
        match &self.bundles[*at] {
            BundleFile { file, format: Format::Npy, .. } => file.to_string(),
            BundleFile { file, .. } => format!("{file}: tensor {key:?}"),
        }
    }
}

fn shared_folder(files: &[StoredFile]) -> &Path {
    let holds_all = |folder: &&Path| files.iter().all(|f| f.location().path().starts_with(folder));
    files[0].location().path().ancestors().skip(1).find(holds_all).unwrap_or("".as_ref())
}

/// A path as a name. Bytes that are not UTF-8 are spelled as in a URL, so that names stay apart.
fn spelled(path: &Path) -> String {
    let mut name = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        name += chunk.valid();
        name.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    name
}
