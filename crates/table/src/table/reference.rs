//! A table that is mapped from files, as the names of those files. Unlike its portable form, this
//! only passes between processes of one machine and one release.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Error, Result, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{Buffer, try_collect};

use super::entry::{Chunk, Entry};
use super::origin::MappedFile;
use super::{PortableEntry, Table};
use crate::column::TensorType;
use crate::column::pick::RowNumbers;

/// What another process needs to make the same table.
pub struct TableReference {
    /// JSON that says how the files and the two lists below make up the table.
    pub outline: String,
    /// Lists of picked rows, as words of this machine.
    pub row_numbers: Vec<Buffer>,
    /// The rows that are not mapped from a file.
    pub copies: Vec<PortableEntry>,
}

#[derive(Default, Serialize, Deserialize)]
struct Outline {
    len: usize,
    metadata: Vec<(String, String)>,
    files: Vec<MappedFile>,
    /// Each comes after those that it picks from.
    entries: Vec<EntryOutline>,
    /// Each column's name and entry.
    columns: Vec<(String, usize)>,
}

#[derive(Serialize, Deserialize)]
struct EntryOutline {
    chunks: Vec<ChunkOutline>,
    /// The dtype and the rank, which rows outside the entry may have widened.
    tensors: Option<(String, Option<usize>)>,
}

#[derive(Serialize, Deserialize)]
enum ChunkOutline {
    /// Rows of a file's column, or of the child that the further names lead to.
    Mapped {
        file: usize,
        path: Vec<String>,
        rows: Range<usize>,
    },
    Picked {
        entry: usize,
        row_numbers: usize,
    },
    Copied(usize),
}

/// Takes a table apart. What its columns share is described once.
#[derive(Default)]
struct Describer {
    outline: Outline,
    row_numbers: Vec<Buffer>,
    copies: Vec<PortableEntry>,
    known_files: HashMap<Arc<MappedFile>, usize>,
    known_entries: HashMap<*const Entry, Option<usize>>,
    known_numbers: HashMap<Range<*const usize>, usize>,
}

impl Table {
    /// The table by reference, if any of it is mapped from files that all still have their names.
    #[doc(hidden)]
    pub fn to_reference(&self) -> Result<Option<TableReference>> {
        let mut describer = Describer::default();
        let mapped = self.columns().map(|(name, entry)| describer.mapped(name, entry));
        let mapped = mapped.collect::<Result<Vec<_>>>()?;
        for file in &describer.outline.files {
            match MappedFile::at(&file.path) {
                Some(now) if now == *file => {}
                Some(now) if now.inode == file.inode => return Err(changed(file)),
                // The mapping still holds the rows of a file that was replaced or removed.
                _ => return Ok(None),
            }
        }
        if describer.outline.files.is_empty() {
            return Ok(None);
        }
        for ((name, entry), place) in self.columns().zip(mapped) {
            let place = match place {
                Some(place) => place,
                None => {
                    let copy = describer.copy(name, entry)?;
                    describer.add(entry, vec![copy])
                }
            };
            describer.outline.columns.push((name.into(), place));
        }
        let Describer { outline, row_numbers, copies, .. } = describer;
        let metadata = self.metadata().map(|(key, value)| (key.into(), value.into())).collect();
        let outline = serde_json::to_string(&Outline { len: self.len, metadata, ..outline });
        let outline =
            outline.map_err(|cause| error!(Value, "cannot describe the table: {cause}"))?;
        Ok(Some(TableReference { outline, row_numbers, copies }))
    }

    /// The table that [`Table::to_reference`] took apart. `read` maps some columns of a file.
    pub(crate) fn from_reference(
        reference: TableReference,
        read: impl Fn(&Path, &[&str]) -> Result<Self>,
    ) -> Result<Self> {
        let outline: Outline = serde_json::from_str(&reference.outline).map_err(|_| damaged())?;
        let files = outline.open_files(read)?;
        let row_numbers = reference.row_numbers.iter().map(read_row_numbers);
        let row_numbers = row_numbers.collect::<Result<Vec<_>>>()?;
        let copies = reference.copies.into_iter().map(Entry::from_portable);
        let copies = copies.collect::<Result<Vec<_>>>()?;

        let mut entries: Vec<Arc<Entry>> = Vec::new();
        for EntryOutline { chunks: outlines, tensors } in outline.entries {
            let mut chunks = Vec::new();
            for chunk in outlines {
                let found = match chunk {
                    ChunkOutline::Mapped { file, path, rows } => {
                        files.get(file).and_then(|table| table.chunks_at(&path, rows))
                    }
                    ChunkOutline::Picked { entry, row_numbers: at } => {
                        let picked = entries.get(entry).zip(row_numbers.get(at));
                        let sound =
                            picked.filter(|(from, rows)| rows.iter().all(|&row| row < from.len()));
                        sound
                            .map(|(source, rows)| vec![Chunk::Picked(source.clone(), rows.clone())])
                    }
                    ChunkOutline::Copied(at) => copies.get(at).map(|copy| copy.chunks.clone()),
                };
                chunks.extend(found.ok_or_else(damaged)?);
            }
            if chunks.is_empty() {
                return Err(damaged());
            }
            let mut entry = Entry::from_chunks(chunks);
            if let Some((dtype, rank)) = tensors {
                entry.row_type.tensors = Some(TensorType { dtype: dtype.parse()?, rank });
                entry.row_type.holds_tensors = true;
            }
            entries.push(Arc::new(entry));
        }
        let column = |(name, at): (String, usize)| {
            let entry = entries.get(at).filter(|entry| entry.len() == outline.len);
            Ok((name, entry.ok_or_else(damaged)?.clone()))
        };
        let columns = outline.columns.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        Ok(Self::from_entries(outline.len, columns, outline.metadata.into_iter().collect()))
    }

    /// The chunks of some rows of the column, or of its child, that the names in `path` lead to.
    fn chunks_at(&self, path: &[String], rows: Range<usize>) -> Option<Vec<Chunk>> {
        let (column, children) = path.split_first()?;
        let column = self.entry(column).ok().filter(|column| rows.end <= column.len())?;
        let child =
            children.iter().try_fold(column.slice(rows).ok()?, |at, name| at.child(name))?;
        Some(child.chunks)
    }
}

impl Outline {
    /// The columns that are used of each file, which must be as it was.
    fn open_files(&self, read: impl Fn(&Path, &[&str]) -> Result<Table>) -> Result<Vec<Table>> {
        let mut used = vec![Vec::new(); self.files.len()];
        for chunk in self.entries.iter().flat_map(|entry| &entry.chunks) {
            if let ChunkOutline::Mapped { file, path, .. } = chunk {
                used.get_mut(*file).ok_or_else(damaged)?.extend(path.first().map(String::as_str));
            }
        }
        let open = |(file, mut columns): (&MappedFile, Vec<&str>)| {
            checkpoint()?;
            columns.sort_unstable();
            columns.dedup();
            let table = read(&file.path, &columns);
            // The file is compared after it has been mapped. If that were done before, it could be
            // replaced in between, and the rows of another file would pass.
            if MappedFile::at(&file.path).as_ref() == Some(file) {
                table
            } else {
                Err(changed(file))
            }
        };
        self.files.iter().zip(used).map(open).collect()
    }
}

impl Describer {
    /// The place of the entry's outline, unless none of its rows is mapped.
    fn mapped(&mut self, name: &str, entry: &Arc<Entry>) -> Result<Option<usize>> {
        if let Some(&known) = self.known_entries.get(&Arc::as_ptr(entry)) {
            return Ok(known);
        }
        let found = entry.chunks.iter().map(|chunk| self.mapped_chunk(name, chunk));
        let found = found.collect::<Result<Vec<_>>>()?;
        let mut place = None;
        if found.iter().any(Option::is_some) {
            let mut chunks = Vec::new();
            for (chunk, outline) in entry.chunks.iter().zip(found) {
                let alone = || Entry::from_chunks(vec![chunk.clone()]);
                chunks.push(outline.map_or_else(|| self.copy(name, &alone()), Ok)?);
            }
            place = Some(self.add(entry, chunks));
        }
        self.known_entries.insert(Arc::as_ptr(entry), place);
        Ok(place)
    }

    fn mapped_chunk(&mut self, name: &str, chunk: &Chunk) -> Result<Option<ChunkOutline>> {
        Ok(match chunk {
            Chunk::Tensors(_) => None,
            Chunk::Stored(stored) => stored.mapped_from().map(|(file, path)| {
                let files = &mut self.outline.files;
                let file = *self.known_files.entry(file.clone()).or_insert_with(|| {
                    files.push(MappedFile::clone(file));
                    files.len() - 1
                });
                let rows = stored.row_number(0)..stored.row_number(stored.len());
                ChunkOutline::Mapped { file, path, rows }
            }),
            Chunk::Picked(source, rows) => match self.mapped(name, source)? {
                Some(entry) => {
                    Some(ChunkOutline::Picked { entry, row_numbers: self.numbers(rows)? })
                }
                None => None,
            },
        })
    }

    fn numbers(&mut self, rows: &RowNumbers) -> Result<usize> {
        if let Some(&known) = self.known_numbers.get(&rows.identity()) {
            return Ok(known);
        }
        let words = try_collect(rows.iter().map(|&row| row as u64))?;
        self.known_numbers.insert(rows.identity(), self.row_numbers.len());
        self.row_numbers.push(Buffer::from_vec(words));
        Ok(self.row_numbers.len() - 1)
    }

    fn copy(&mut self, name: &str, entry: &Entry) -> Result<ChunkOutline> {
        self.copies.push(entry.to_portable(name)?);
        Ok(ChunkOutline::Copied(self.copies.len() - 1))
    }

    fn add(&mut self, entry: &Entry, chunks: Vec<ChunkOutline>) -> usize {
        let tensors = entry.row_type.tensors.map(|them| (them.dtype.name().into(), them.rank));
        self.outline.entries.push(EntryOutline { chunks, tensors });
        self.outline.entries.len() - 1
    }
}

fn read_row_numbers(words: &Buffer) -> Result<RowNumbers> {
    let (words, _) = words.as_slice().as_chunks();
    Ok(try_collect(words.iter().map(|word| u64::from_ne_bytes(*word) as usize))?.into())
}

fn changed(file: &MappedFile) -> Error {
    let message = "the file has changed since the table was mapped from it; read it again, or send \
                   the rows themselves with pickle.dumps";
    Error::os(libc::ESTALE, message).within(file.path.display())
}

fn damaged() -> Error {
    error!(Value, "the reference to a mapped table is damaged, or is another release's")
}
