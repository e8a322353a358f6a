//! The files that a table's rows are views of.

use std::collections::HashSet;

use arrow_array::Array;
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use stridewise_store::file::StoredFile;
use stridewise_store::mappings::files_holding;

use super::{Chunk, Entry};
use crate::table::Table;

/// The memory of some columns.
#[derive(Default)]
struct Memory<'a> {
    tensors: Vec<&'a [u8]>,
    arrays: Vec<Buffer>,
    /// Many chunks may pick from one entry or one column.
    seen: HashSet<*const ()>,
}

impl Table {
    /// The mapped files that hold the values of these columns. They are found by address, so it
    /// does not matter how the values came here: from `read_table`, from `load`, or by way of another library.
    #[doc(hidden)]
    pub fn files_of(&self, columns: &[String]) -> Vec<StoredFile> {
        let entries: Vec<_> = columns.iter().flat_map(|name| self.entry(name)).collect();
        let mut memory = Memory::default();
        entries.iter().for_each(|entry| memory.add(entry));
        let arrays = memory.arrays.iter().map(Buffer::as_slice);
        files_holding(arrays.chain(memory.tensors).collect())
    }
}

impl<'a> Memory<'a> {
    fn add(&mut self, entry: &'a Entry) {
        if !self.seen.insert(std::ptr::from_ref(entry).cast()) {
            return;
        }
        for chunk in &entry.chunks {
            match chunk {
                Chunk::Tensors(column) => column.list_buffers(&mut self.tensors, &mut self.seen),
                Chunk::Stored(stored) => self.add_array(&stored.unchecked().to_data()),
                Chunk::Picked(source, _) => self.add(source),
            }
        }
    }

    fn add_array(&mut self, array: &ArrayData) {
        self.arrays.extend_from_slice(array.buffers());
        array.child_data().iter().for_each(|child| self.add_array(child));
    }
}
