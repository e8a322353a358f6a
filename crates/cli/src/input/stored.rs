//! What the Arrow type of a column says.

use arrow_schema::{DataType, FieldRef, Fields};
use stridewise::Table;

fn field(schema: &Table, name: &str) -> Option<FieldRef> {
    schema.cells(name).ok()?.field().cloned()
}

/// The children of a struct, or of the structs within lists.
fn struct_fields(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            struct_fields(item.data_type())
        }
        _ => None,
    }
}

/// Whether a column's type is only numbers or lists, and so makes no promise of tensors.
pub(super) fn is_plain(schema: &Table, name: &str) -> bool {
    field(schema, name).is_some_and(|field| {
        field.extension_type_name().is_none() && struct_fields(field.data_type()).is_none()
    })
}

pub(crate) fn holds_tensors(schema: &Table, name: &str) -> bool {
    schema.select([name]).is_ok_and(|alone| !alone.tensor_names().is_empty())
}

/// Whether a column is lists of structs that have a `role`, as a chat's messages do.
pub(super) fn holds_messages(schema: &Table, name: &str) -> bool {
    field(schema, name).is_some_and(|field| {
        let children = struct_fields(field.data_type());
        field.data_type().is_list() && children.is_some_and(|all| all.find("role").is_some())
    })
}

/// Whether a column is bytes, or Hugging Face's struct of `bytes` and `path`.
pub(super) fn may_hold_images(schema: &Table, name: &str) -> bool {
    match field(schema, name).as_ref().map(|field| field.data_type()) {
        Some(DataType::Struct(children)) => {
            children.len() == 2 && ["bytes", "path"].iter().all(|&n| children.find(n).is_some())
        }
        _ => schema.holds_bytes(name).unwrap_or(false),
    }
}

/// The full names of a struct's children, such as `audio.array`, at any depth. A child that holds
/// tensors or images is not taken apart, nor is a column that may hold images.
pub(crate) fn children(schema: &Table, name: &str) -> Vec<String> {
    let Some(field) = field(schema, name).filter(|_| !may_hold_images(schema, name)) else {
        return Vec::new();
    };
    let columns = schema.column_names();
    let mut names = Vec::new();
    for child in struct_fields(field.data_type()).into_iter().flatten() {
        let child = format!("{name}.{}", child.name());
        // A column of that very name hides the child, as does a namesake among the children.
        if columns.contains(&child.as_str()) || names.contains(&child) {
            continue;
        }
        let deeper =
            if holds_tensors(schema, &child) { Vec::new() } else { children(schema, &child) };
        if deeper.is_empty() { names.push(child) } else { names.extend(deeper) }
    }
    names
}
