//! Files of named tensors: npy, npz, safetensors and its sharded index.

mod checkpoint;
mod entry;
mod index;
mod literal;
pub(super) mod npy;
mod npz;
mod range;
mod safetensors;
mod save;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::layout::Layout;
use stridewise_core::memory::Buffer;
use stridewise_core::tensor::Tensor;
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;
use stridewise_store::system::is_absent;

use super::{Format, SNIFFED_BYTES, sniff_head};
pub use checkpoint::checkpoint_files;
use entry::{Bytes, Member};
pub use entry::{Entry, StoredType};
use range::FileRange;
pub use save::{BundlePlan, Sink, save, save_with};

type Metadata = BTreeMap<String, String>;

/// Opens an npy, npz or safetensors file, an index of safetensors shards, or the folder of such a
/// checkpoint. The contents decide the format. Only headers are read, but for a local npy file of
/// up to 64 MiB.
///
/// An npz array of that size is copied when it is asked for. Other local tensors are mapped, so
/// their file must not be written to while they live. From a URL, each tensor is fetched when it is
/// asked for.
///
/// ```
/// # use stridewise_core::tensor::Tensor;
/// # use stridewise_table::format::bundle::{load, save};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let weight = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// save(&path, [("weight", &weight)], &Default::default())?;
/// let bundle = load(&path)?;
/// assert_eq!(bundle.get("weight")?.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<Bundle> {
    load_with(path, &Storage::default())
}

/// [`load`], with options for a URL.
pub fn load_with(path: impl AsRef<Path>, storage: &Storage) -> Result<Bundle> {
    let location = storage.locate(path)?;
    let mut bundle = Bundle::open(&file_at(&location).map_err(|error| error.within(&location))?)?;
    let kept = bundle.contents.members.iter_mut().try_for_each(Member::keep_if_small);
    kept.map(|()| bundle).map_err(|error| error.within(&location))
}

/// The file that is here, or the checkpoint in the folder that is.
fn file_at(location: &Location) -> Result<StoredFile> {
    match location.open() {
        Err(error) if is_absent(&error) && location.is_folder()? => {
            let message =
                "this folder does not hold exactly one safetensors index or file: name one";
            checkpoint::checkpoint_in(location)?.ok_or_else(|| Error::os(libc::EISDIR, message))
        }
        opened => opened,
    }
}

/// The named tensors of a file, each read when it is asked for. [`load`] makes one.
#[derive(Debug)]
pub struct Bundle {
    contents: Contents,
    positions: HashMap<String, usize>,
    location: Location,
    /// The file that was opened, and then any shards.
    files: Vec<StoredFile>,

    verify: bool,
}

/// What a format's reader finds.
#[derive(Debug, Default)]
struct Contents {
    members: Vec<Member>,
    metadata: Metadata,
}

impl Bundle {
    /// The bundle in a file. An error names it.
    #[doc(hidden)]
    pub fn open(file: &StoredFile) -> Result<Self> {
        let open = || Self::new(FileRange::start(file)()?, file.location(), vec![file.clone()]);
        open().map_err(|error| error.within(file))
    }

    /// The bundle in `bytes`, which are those of the file at `path`.
    #[doc(hidden)]
    pub fn parse(bytes: Buffer, path: &Path) -> Result<Self> {
        Self::new(FileRange::AtHand(bytes), &Location::local(path), Vec::new())
    }

    fn new(bytes: FileRange, location: &Location, mut files: Vec<StoredFile>) -> Result<Self> {
        let contents = match format_of(&bytes)? {
            Format::Npy => npy::read(&bytes),
            Format::Npz => npz::read(&bytes),
            Format::Safetensors => safetensors::read(&bytes),
            Format::SafetensorsIndex => index::read(&bytes, location, &mut files),
            table => bail!(Format, "this is a table ({table}): open it with read_table"),
        };
        let contents = contents.map_err(|error| error.into_format())?;
        let names = contents.members.iter().map(|member| member.entry.name.as_str());
        let positions = entry::positions(names).map_err(|error| error.into_format())?;

        Ok(Self { contents, positions, location: location.clone(), files, verify: true })
    }

    /// Whether an npz member's CRC is checked when it is first read, as it is by default. The
    /// check reads the whole member.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.contents.members.len()
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The tensors' names, in the file's order. The one tensor of an npy file is `"array"`.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries().map(|entry| entry.name.as_str())
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// The text stored beside the tensors.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.contents.metadata
    }

    /// A read-only view of the file. A tensor that is compressed, big-endian, at a URL or an npz
    /// array of up to 64 MiB is instead brought into new memory, at each call.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        self.read(name, |member| {
            member.entry.stored.dtype()?;
            member.tensor(self.bytes_of(member)?)
        })
    }

    /// The stored bytes of a tensor, which is all that we can give of a foreign type.
    #[doc(hidden)]
    pub fn get_bytes(&self, name: &str) -> Result<Tensor> {
        self.read(name, |member| {
            let bytes = self.bytes_of(member)?;
            let layout = Layout::new(&[bytes.len()], DType::UInt8)?;
            Tensor::from_buffer(bytes, 0, layout)
        })
    }

    /// What the headers say of each tensor.
    #[doc(hidden)]
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.contents.members.iter().map(|member| &member.entry)
    }

    /// The file that was opened, and then any shards.
    #[doc(hidden)]
    pub fn stored_files(&self) -> &[StoredFile] {
        &self.files
    }

    fn read(&self, name: &str, decode: impl FnOnce(&Member) -> Result<Tensor>) -> Result<Tensor> {
        let file = &self.location;
        let Some(&position) = self.positions.get(name) else {
            let some: Vec<_> = self.names().take(8).collect();
            bail!(Key, "{file}: no tensor {name:?} among its {}, such as {some:?}", self.len());
        };
        decode(&self.contents.members[position])
            .map(Tensor::into_readonly)
            .map_err(|error| error.into_format().within(format_args!("{file}: tensor {name:?}")))
    }

    fn bytes_of(&self, member: &Member) -> Result<Buffer> {
        match &member.bytes {
            Bytes::Plain(range) => range.bytes(),
            Bytes::Zipped(zipped) => zipped.values(self.verify),
        }
    }
}

fn format_of(file: &FileRange) -> Result<Format> {
    sniff_head(file.first(SNIFFED_BYTES)?.as_slice(), file.len())
}
