//! The files that a source is read from.

use stridewise_store::file::StoredFile;

use super::origin::Origin;
use super::{LazyTable, MixSource};

impl LazyTable {
    /// Its files, in order.
    pub(super) fn files(&self) -> Vec<&StoredFile> {
        match &self.origin {
            Origin::Shards(shards) => shards.files().iter().map(|shard| &shard.file).collect(),
            Origin::Files(files) => (0..files.parts().len()).map(|row| files.file(row)).collect(),
            Origin::Custom(source) => source.files(),
        }
    }
}

impl MixSource {
    /// The local files that the rows of these columns may be views of.
    pub(crate) fn local_files(&self, columns: &[String]) -> Vec<StoredFile> {
        match self {
            Self::Table(table) => table.files_of(columns),
            Self::Lazy(table) => {
                table.files().into_iter().filter(|file| file.is_local()).cloned().collect()
            }
        }
    }
}
