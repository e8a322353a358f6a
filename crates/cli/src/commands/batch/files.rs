//! The files of the batches, and those of an earlier run that they replace.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use stridewise::{Bundle, DType, ErrorKind, Result, Tensor};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::map_on_threads;
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;
use stridewise_table::format::bundle::{BundlePlan, Entry};

use crate::input::{Metadata, is_hidden};
use crate::output::{Folder, Protected, Replacing, in_the_way};
use crate::overlap;

const PREFIX: &str = "batch-";
const MIN_DIGITS: usize = 5;
const EXTENSIONS: [&str; 2] = ["safetensors", "npz"];
/// About the most that waits to be sent to a URL together.
const WAITING_BYTES: usize = 64 << 20;

type Tensors = Vec<(String, Tensor)>;

pub(super) struct BatchFiles<'a> {
    folder: Folder,
    inputs: Protected,
    extension: &'a str,
    digits: usize,
    /// How many batches have been added, and the size of those that have been written.
    count: usize,
    nbytes: usize,
    /// Batches that are yet to be written, with their files' names, and how many are written at once.
    waiting: Vec<(String, Tensors)>,
    threads: usize,
    /// The batches of an earlier run.
    stale: Vec<Listed>,
}

/// What the name of a batch says.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    extension: String,
    digits: usize,
    number: usize,
}

impl<'a> BatchFiles<'a> {
    /// Prepares for a count of `batches` in this range, unless a file of the user's would be replaced
    /// or read with them.
    pub fn create(
        output: &Location,
        batches: RangeInclusive<usize>,
        extension: &'a str,
        inputs: Protected,
        replacing: Replacing,
    ) -> Result<Self> {
        let mut files = Self {
            folder: Folder::create(output)?,
            inputs,
            extension,
            digits: batches.end().saturating_sub(1).to_string().len().max(MIN_DIGITS),
            count: 0,
            nbytes: 0,
            waiting: Vec::new(),
            threads: overlap::at_once(output),
            stale: Vec::new(),
        };
        files.find_earlier_run(*batches.start())?;
        if files.stale.is_empty() {
            files.folder.check_empty(replacing)?;
        }
        Ok(files)
    }

    /// An earlier run is known by its files, which hold row numbers and count up from 0 without a
    /// gap. Anything else may be the user's, such as a copy of a batch under a date, unless the
    /// first `batches` of this run replace it.
    fn find_earlier_run(&mut self, batches: usize) -> Result<()> {
        let named = self.folder.earlier.iter().filter_map(|file| Some((Name::of(file)?, file)));
        let named: Vec<_> = named.collect::<BTreeMap<_, _>>().into_iter().collect();
        let is_alike = |file: &&Listed| {
            let has_extension = file.relative.extension().is_some_and(|own| own == self.extension);
            has_extension && !is_hidden(&file.relative) && Name::of(file).is_none()
        };
        if let Some(other) = self.folder.earlier.iter().find(is_alike) {
            return Err(in_the_way(other));
        }
        let are_batches = map_on_threads(self.threads, &named, |(_, file)| holds_batch(file))?;
        let mut last_of_run: Option<&Name> = None;
        for ((name, file), is_batch) in named.iter().zip(are_batches) {
            let is_replaced = name.extension == self.extension
                && name.digits == self.digits
                && name.number < batches;
            let is_next = name.number == 0 || last_of_run.is_some_and(|last| name.follows(last));
            if is_batch && (is_next || is_replaced) {
                self.inputs.check(file.file.location())?;
                self.stale.push((*file).clone());
                last_of_run = Some(name);
            } else if is_batch || name.extension == self.extension {
                return Err(in_the_way(file));
            }
        }
        Ok(())
    }

    /// Adds the next batch.
    pub fn add(&mut self, tensors: Tensors) -> Result<()> {
        let stem = format!("{PREFIX}{:0digits$}", self.count, digits = self.digits);
        self.waiting.push((self.folder.reserve(&stem, self.extension)?, tensors));
        self.count += 1;
        let tensors = self.waiting.iter().flat_map(|(_, tensors)| tensors);
        let nbytes: usize = tensors.map(|(_, tensor)| tensor.layout().nbytes()).sum();
        if self.waiting.len() >= self.threads || nbytes >= WAITING_BYTES {
            self.write_waiting()?;
        }
        Ok(())
    }

    fn write_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let write = |(name, tensors): &(String, Tensors)| save(&self.folder, name, tensors);
        self.nbytes += map_on_threads(self.threads, &waiting, write)?.into_iter().sum::<usize>();
        Ok(())
    }

    /// Puts the batches in the place of an earlier run's, and gives their size.
    pub fn commit(mut self) -> Result<usize> {
        self.write_waiting()?;
        self.folder.commit(&self.inputs, &self.stale)?;
        Ok(self.nbytes)
    }
}

impl Name {
    fn of(file: &Listed) -> Option<Self> {
        let (digits, extension) = file.relative.to_str()?.strip_prefix(PREFIX)?.split_once('.')?;
        let is_number = digits.len() >= MIN_DIGITS && digits.bytes().all(|b| b.is_ascii_digit());
        let number =
            digits.parse().ok().filter(|_| is_number && EXTENSIONS.contains(&extension))?;
        Some(Self { extension: extension.into(), digits: digits.len(), number })
    }

    fn follows(&self, last: &Self) -> bool {
        (&self.extension, self.digits, self.number)
            == (&last.extension, last.digits, last.number + 1)
    }
}

/// Whether a file has the tensor of row numbers that every batch has.
fn holds_batch(listed: &Listed) -> Result<bool> {
    checkpoint()?;
    let bundle = match Bundle::open(&listed.file) {
        Ok(bundle) => bundle,
        Err(error) if error.kind() == ErrorKind::Format => return Ok(false),
        Err(error) => return Err(error),
    };
    let mut entries = bundle.entries();
    Ok(entries.any(|entry| {
        entry.name.trim_end_matches('_') == "row_index"
            && entry.shape.len() == 1
            && entry.stored.dtype().is_ok_and(|dtype| dtype == DType::Int64)
    }))
}

/// Gives the size of the file.
fn save(folder: &Folder, name: &str, tensors: &Tensors) -> Result<usize> {
    let entry =
        |(name, tensor): &(String, Tensor)| Entry::new(name, tensor.dtype(), tensor.shape());
    let entries = tensors.iter().map(entry).collect::<Result<Vec<_>>>()?;
    let metadata = Metadata::new();
    let plan = BundlePlan::new(&entries, &metadata);
    folder.write(name, &plan, &mut |index, sink| sink.put(&tensors[index].1.to_ref()))
}
