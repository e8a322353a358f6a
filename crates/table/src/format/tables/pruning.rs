//! Leaves out the children of structs that are not asked for, so that text need not be parsed for them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::blocks::PRUNED;

/// `fields`, with no more under them than `names` lead to. A name has a dot before each child's.
pub(super) fn pruned(fields: &Fields, names: &[&str]) -> Fields {
    fields.iter().filter_map(|field| prune(field, names)).collect()
}

fn prune(field: &FieldRef, names: &[&str]) -> Option<FieldRef> {
    if names.contains(&field.name().as_str()) {
        return Some(field.clone());
    }
    let below = names.iter().filter_map(|name| name.strip_prefix(field.name())?.strip_prefix('.'));
    let below: Vec<_> = below.collect();
    if below.is_empty() {
        return None;
    }
    let (DataType::Struct(children), None) = (field.data_type(), field.extension_type_name())
    else {
        return Some(field.clone());
    };
    // The error for a child that is not there lists those that are.
    if below.iter().any(|name| pruned(children, &[name]).is_empty()) {
        return Some(field.clone());
    }
    let mut own = Field::clone(field).with_data_type(DataType::Struct(pruned(children, &below)));
    own.metadata_mut().insert(PRUNED.to_owned(), String::new());
    Some(Arc::new(own))
}
