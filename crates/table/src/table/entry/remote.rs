//! Marks the paths of the image structs in a table from a URL, so that they are not followed: a
//! stranger's table could name any file of this machine.
//!
//! The mark is metadata on the struct's child `path`. Being part of the Arrow type, it stays with
//! the rows through copies, pickles, files and other Arrow libraries.

use std::sync::Arc;

use arrow_array::{Array, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef};

use super::{Chunk, Entry, Leaf};
use crate::column::arrow::{item_field, with_item};
use crate::table::arrays::with_children_changed;
use crate::table::stored::with_types;
use crate::table::{Cells, Table};

const MARK: &str = "stridewise.remote";

impl Table {
    /// The same rows, as those of a table from a URL.
    #[doc(hidden)]
    pub fn with_remote_paths(mut self) -> Self {
        for entry in &mut self.entries {
            *entry = entry.with_remote_paths();
        }
        self
    }

    /// For each image struct from a URL, the names of its column and of the children that lead to it.
    #[doc(hidden)]
    pub fn remote_structs(&self) -> Vec<Vec<&str>> {
        let mut found = Vec::new();
        for (name, entry) in self.columns() {
            let routes = entry.row_type.field().into_iter().flat_map(|field| routes_in(field));
            found.extend(routes.map(|route| [vec![name], route].concat()));
        }
        found
    }
}

impl Cells {
    /// Whether a row, which is an image struct or its path, came from a URL.
    #[doc(hidden)]
    pub fn is_remote(&self, row: usize) -> bool {
        let Ok((Leaf::Stored(stored), _)) = self.locate(row) else { return false };
        is_marked(stored.field()) || !routes_in(stored.field()).is_empty()
    }
}

impl Entry {
    fn with_remote_paths(self: &Arc<Self>) -> Arc<Self> {
        if self.row_type.field().and_then(|field| marked(field)).is_none() {
            return self.clone();
        }
        let chunk = |chunk: &Chunk| match chunk {
            Chunk::Stored(stored) if let Some(field) = marked(stored.field()) => {
                let array = retyped(stored.unchecked().to_data(), field.data_type());
                Chunk::Stored(stored.with_array(field, make_array(array)))
            }
            Chunk::Picked(source, rows) => Chunk::Picked(source.with_remote_paths(), rows.clone()),
            other => other.clone(),
        };
        Arc::new(Self::from_chunks(self.chunks.iter().map(chunk).collect()))
    }
}

fn is_marked(field: &Field) -> bool {
    field.metadata().get(MARK).is_some()
}

fn with_mark(mut field: Field) -> Field {
    field.metadata_mut().extend([(MARK, "true")]);
    field
}

/// `field`, which is to hold the rows of `other` too, with the mark of `other`.
pub(in crate::table) fn with_mark_of(field: Field, other: &Field) -> Field {
    if is_marked(other) { with_mark(field) } else { field }
}

/// The names that lead from `field` to each marked struct. Lists have none.
fn routes_in(field: &Field) -> Vec<Vec<&str>> {
    let DataType::Struct(children) = field.data_type() else {
        return item_field(field.data_type()).map_or_else(Vec::new, |item| routes_in(item));
    };
    let mut routes = Vec::new();
    for child in children {
        routes.extend(is_marked(child).then(Vec::new));
        let deeper = routes_in(child).into_iter();
        routes.extend(deeper.map(|route| [vec![child.name().as_str()], route].concat()));
    }
    routes
}

/// `field` with every image struct in it marked, if it has any.
fn marked(field: &Field) -> Option<FieldRef> {
    let data_type = match field.data_type() {
        DataType::Struct(children) => {
            let has_bytes = children.find("bytes").is_some();
            let mark = |child: &FieldRef| match has_bytes && child.name() == "path" {
                true => Some(Arc::new(with_mark(Field::clone(child)))),
                false => marked(child),
            };
            with_children_changed(children, mark)?
        }
        lists => with_item(lists, marked(item_field(lists)?)?)?,
    };
    Some(Arc::new(field.clone().with_data_type(data_type)))
}

/// `array` with a type that differs from its own only in its children's names and metadata.
fn retyped(array: ArrayData, wanted: &DataType) -> ArrayData {
    let fields = match wanted {
        DataType::Struct(children) => &children[..],
        _ if let Some(item) = item_field(wanted) => std::slice::from_ref(item),
        _ => return array,
    };
    let children = array.child_data().iter().zip(fields);
    let children = children.map(|(child, field)| retyped(child.clone(), field.data_type()));
    with_types(&array, wanted, children.collect())
}
