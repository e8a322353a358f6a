//! Writes bundles a piece at a time, so that no tensor need be whole in memory.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::TensorRef;
use stridewise_store::atomic::{AtomicFile, ParkedFile};
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;

use super::{Entry, Metadata, entry, index, npy, npz, safetensors};
use crate::format::Format;

/// How much of a strided tensor is made contiguous at a time.
const BLOCK_BYTES: usize = 4 << 20;
const SUFFIXES: [(&str, Format); 4] = [
    (".npy", Format::Npy),
    (".npz", Format::Npz),
    (".safetensors", Format::Safetensors),
    (index::SUFFIX, Format::SafetensorsIndex),
];

/// Writes named tensors of any strides, in row-major order. A failure leaves an existing file as
/// it was.
///
/// The end of `path` decides the format: `.npy` (one tensor, and no metadata), `.npz`,
/// `.safetensors`, or `.safetensors.index.json` for shards of up to 5 GB beside it. Those replace the
/// shards of an earlier index. It is an error if the same checkpoint is there in its other form,
/// whole or as shards, since loaders would take the old one.
pub fn save<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<TensorRef<'a>>)>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    save_with(path, tensors, metadata, &Storage::default())
}

/// [`save`], with options for a URL.
pub fn save_with<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<TensorRef<'a>>)>,
    metadata: &BTreeMap<String, String>,
    storage: &Storage,
) -> Result<()> {
    let location = storage.locate(path)?;
    let (mut entries, mut views) = (Vec::new(), Vec::new());
    for (name, tensor) in tensors {
        let view: TensorRef<'a> = tensor.into();
        entries.push(Entry::new(name, view.dtype(), view.shape())?);
        views.push(view);
    }
    BundlePlan::new(&entries, metadata).write_to(&location, &mut |i, sink| sink.put(&views[i]))
}

/// Supplies the values of the entry at an index. Each is asked for once, in any order.
pub(super) type Fill<'a> = dyn FnMut(usize, &mut Sink<'_>) -> Result<()> + 'a;

type Draft = (AtomicFile, Vec<ParkedFile>);

/// All that a bundle's headers need.
#[derive(Clone, Copy, Debug)]
pub struct BundlePlan<'a> {
    /// The tensors to come.
    pub entries: &'a [Entry],
    /// The text to store beside them.
    pub metadata: &'a Metadata,
    /// Whether npz members are compressed.
    pub deflate: bool,
    /// The most that a shard of several tensors holds.
    pub shard_bytes: usize,
    /// Whether the other form of an earlier checkpoint of the same name is removed, or refused.
    pub replaces_other_form: bool,
}

impl<'a> BundlePlan<'a> {
    /// A plan with no compression, and with the shard size of the Hugging Face hub.
    pub fn new(entries: &'a [Entry], metadata: &'a Metadata) -> Self {
        Self {
            entries,
            metadata,
            deflate: false,
            shard_bytes: 5_000_000_000,
            replaces_other_form: false,
        }
    }

    /// The format that the end of `path` asks for, if it is a bundle's.
    pub fn format_for(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix)).map(|&(_, format)| format)
    }

    /// Fails if `format` has no room for the metadata.
    pub fn check_metadata(&self, format: Format) -> Result<()> {
        match format {
            Format::Npy if !self.metadata.is_empty() => bail!(Value, "npy holds no metadata"),
            Format::Npz => npz::comment(self.metadata).map(drop),
            _ => Ok(()),
        }
    }

    /// Every file that writing to `location` would replace.
    pub fn locations(&self, location: &Location) -> Vec<Location> {
        let mut files = vec![location.clone()];
        if Self::format_for(location.path()) == Some(Format::SafetensorsIndex) {
            let shards = index::shards(location.path(), self);
            files.extend(shards.iter().map(|(name, _)| location.with_file_name(name)));
        }
        files
    }

    /// The files of an earlier checkpoint that writing to `location` would remove.
    pub fn stale_files(&self, location: &Location) -> Result<Vec<Location>> {
        match Self::format_for(location.path()) {
            Some(Format::Safetensors | Format::SafetensorsIndex) => {
                index::stale_files(location, self)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Writes the bundle with the values that `fill` puts. Errors name `location`, except those
    /// that `fill` finds in its own input.
    pub fn write_to(&self, location: &Location, fill: &mut Fill<'_>) -> Result<()> {
        let stale = self.stale_files(location).map_err(|error| error.within(location))?;
        let (file, mut shards) = self.draft(location, fill)?;
        let commit = || {
            if shards.is_empty() && stale.is_empty() {
                return file.commit();
            }
            shards.push(file.park()?);
            ParkedFile::commit_all(shards, &stale)
        };
        commit().map_err(|error| error.within(location))
    }

    /// [`write_to`](Self::write_to), for a file without shards that is not to appear yet.
    pub fn park_at(&self, location: &Location, fill: &mut Fill<'_>) -> Result<ParkedFile> {
        if Self::format_for(location.path()) == Some(Format::SafetensorsIndex) {
            bail!(Value, "{location}: an index and its shards are more than one file");
        }
        self.draft(location, fill)?.0.park().map_err(|error| error.within(location))
    }

    /// The file and any shards, none of which is in its place yet.
    fn draft(&self, location: &Location, fill: &mut Fill<'_>) -> Result<Draft> {
        let mut from_input = false;
        let result = self.write_draft(location, &mut |index, sink| {
            fill(index, sink).inspect_err(|_| from_input = !sink.has_failed)
        });
        result.map_err(|error| if from_input { error } else { error.within(location) })
    }

    fn write_draft(&self, location: &Location, fill: &mut Fill<'_>) -> Result<Draft> {
        let Some(format) = Self::format_for(location.path()) else {
            bail!(Value, "the name must end in one of {}", SUFFIXES.map(|pair| pair.0).join(", "));
        };
        self.check_metadata(format)?;
        entry::positions(self.entries.iter().map(|entry| entry.name.as_str()))?;
        // A ZIP archive is written by going back to each member's header.
        let mut file =
            if format == Format::Npz { location.create_revisable()? } else { location.create()? };
        let mut shards = Vec::new();
        match (format, self.entries) {
            (Format::Npy, [entry]) => {
                file.write_all(&npy::header(entry)?)?;
                Sink::drive(0, entry, fill, &mut |bytes| file.write_all(bytes))?;
            }
            (Format::Npy, entries) => {
                bail!(Value, "npy holds one tensor, not {}: use npz or safetensors", entries.len())
            }
            (Format::Npz, _) => npz::write(&mut file, self, fill)?,
            (Format::SafetensorsIndex, _) => {
                shards = index::write(&mut file, location, self, fill)?
            }
            (_, entries) => {
                let codes = safetensors::codes(self)?;
                safetensors::write(&mut file, self, &codes, 0..entries.len(), fill)?;
            }
        }
        Ok((file, shards))
    }

    /// What `make` gives for each entry, so that one that cannot be written is refused before any
    /// is. An error names the tensor.
    pub(super) fn each_entry<T>(&self, make: impl Fn(&Entry) -> Result<T>) -> Result<Vec<T>> {
        let made = |entry: &Entry| {
            make(entry).map_err(|error| error.within(format_args!("tensor {:?}", entry.name)))
        };
        self.entries.iter().map(made).collect()
    }
}

/// Takes the values of one entry, in as many pieces as suits their source.
pub struct Sink<'a> {
    write: &'a mut dyn FnMut(&[u8]) -> io::Result<()>,
    written: usize,
    has_failed: bool,
}

impl Sink<'_> {
    /// Appends a tensor's elements in row-major order.
    pub fn put(&mut self, piece: &TensorRef<'_>) -> Result<()> {
        self.written += piece.layout().nbytes();
        piece.for_each_block(BLOCK_BYTES, &mut |bytes| {
            Ok((self.write)(bytes).inspect_err(|_| self.has_failed = true)?)
        })
    }

    /// Passes all the values of `entry`, the plan's at `index`, from `fill` to `write`.
    pub(super) fn drive(
        index: usize,
        entry: &Entry,
        fill: &mut Fill<'_>,
        write: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let mut sink = Sink { write, written: 0, has_failed: false };
        fill(index, &mut sink)?;
        if sink.written != entry.nbytes {
            let Entry { name, nbytes, .. } = entry;
            bail!(Value, "tensor {name:?} should have {nbytes} bytes, but got {}", sink.written);
        }
        Ok(())
    }
}
