//! Files of named tensors.

use std::path::{Path, PathBuf};

pub use crate::format::bundle::{BundlePlan, Entry, Sink, StoredType, checkpoint_files};
use crate::store::StoredFile;
use crate::{Buffer, Bundle, Result, Tensor};

pub trait BundleMethods: Sized {
    fn parse(bytes: Buffer, path: &Path) -> Result<Self>;
    fn open(file: &StoredFile) -> Result<Self>;
    fn stored_files(&self) -> &[StoredFile];
    fn get_bytes(&self, name: &str) -> Result<Tensor>;
    fn entries(&self) -> impl ExactSizeIterator<Item = &Entry>;
    fn files(&self) -> &[PathBuf];
}

impl BundleMethods for Bundle {
    fn parse(bytes: Buffer, path: &Path) -> Result<Self> {
        Self::parse(bytes, path)
    }
    fn open(file: &StoredFile) -> Result<Self> {
        Self::open(file)
    }
    fn stored_files(&self) -> &[StoredFile] {
        Self::stored_files(self)
    }
    fn get_bytes(&self, name: &str) -> Result<Tensor> {
        Self::get_bytes(self, name)
    }
    fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        Self::entries(self)
    }
    fn files(&self) -> &[PathBuf] {
        Self::files(self)
    }
}
