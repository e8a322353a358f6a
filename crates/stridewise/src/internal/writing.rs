//! Writing tables.

use std::path::Path;

use super::Format;
use crate::WriteOptions;

pub trait WriteOptionsMethods {
    fn format_for(path: &Path) -> Option<Format>;
}

impl WriteOptionsMethods for WriteOptions {
    fn format_for(path: &Path) -> Option<Format> {
        Self::format_for(path)
    }
}
