//! The children of a column of structs, as columns.

use std::sync::Arc;

use stridewise_core::threads::lock;

use super::{Chunk, Entry};
use crate::table::row_type::RowType;
use crate::table::stored::child_field;

impl Entry {
    /// The child of a struct that `path` leads to. Names in it may hold dots themselves.
    pub(in crate::table) fn descendant(&self, path: &str) -> Option<Arc<Self>> {
        if let Some((_, known)) = lock(&self.descendants).iter().find(|(at, _)| at == path) {
            return Some(known.clone());
        }
        let deeper = |(dot, _)| self.child(&path[..dot])?.descendant(&path[dot + 1..]);
        let found =
            self.child(path).map(Arc::new).or_else(|| path.match_indices('.').find_map(deeper))?;
        lock(&self.descendants).push((path.into(), found.clone()));
        Some(found)
    }

    pub(in crate::table) fn child(&self, name: &str) -> Option<Self> {
        let field = child_field(self.row_type.field()?, name)?;
        let child = |chunk: &Chunk| {
            let found = match chunk {
                Chunk::Tensors(_) => None,
                Chunk::Stored(stored) => stored.child(name).map(Chunk::Stored),
                Chunk::Picked(source, rows) => {
                    source.descendant(name).map(|child| Chunk::Picked(child, rows.clone()))
                }
            };
            // Where there are only nulls and empty lists, the child has the same.
            found.or_else(|| chunk.row_type().is_untyped.then(|| chunk.clone()))
        };
        let chunks = self.chunks.iter().map(child).collect::<Option<_>>()?;
        Some(match self.row_type.common {
            Some(_) => Self::new(chunks, RowType::of_field(&field)),
            None => Self::from_chunks(chunks),
        })
    }
}
