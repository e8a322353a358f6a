//! The Arrow type that holds the rows of two others without loss.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::{is_binary, is_text};
use crate::column::arrow::{
    SHAPE_KEY, holds_tensors, item_field, native_dtype, native_type, with_item,
};
use crate::table::entry::with_mark_of;

/// Whether an extension says how to read the field's storage as tensors.
pub(in crate::table) fn has_tensor_extension(field: &Field) -> bool {
    field.extension_type_name().is_some() && holds_tensors(field)
}

/// The field for the rows of both, which is as like `first` as it can be. Writers differ in a
/// number's width or a time's unit, in the order of a struct's children, in how they spell lists
/// and strings, and in the type that they give to what is null throughout.
pub(in crate::table) fn common_field(first: &FieldRef, other: &FieldRef) -> Option<FieldRef> {
    if Arc::ptr_eq(first, other) || first == other {
        return Some(first.clone());
    }
    let is_nullable = first.is_nullable() || other.is_nullable();
    let mut field = match (first.data_type(), other.data_type()) {
        (_, DataType::Null) => Field::clone(first).with_nullable(true),
        (DataType::Null, _) => Field::clone(other).with_name(first.name()).with_nullable(true),
        _ if has_tensor_extension(first) || has_tensor_extension(other) => {
            let is_same = first.extension_type_name() == other.extension_type_name()
                && first.extension_type_metadata() == other.extension_type_metadata()
                && fixed_lengths(first.data_type()) == fixed_lengths(other.data_type());
            let storage = common_type(first.data_type(), other.data_type()).filter(|_| is_same)?;
            Field::clone(first).with_data_type(storage).with_nullable(is_nullable)
        }
        (ours, theirs) => {
            let extensions = first.extension_type_name().zip(other.extension_type_name());
            if extensions.is_some_and(|(ours, theirs)| ours != theirs) {
                return None;
            }
            Field::clone(first)
                .with_data_type(common_type(ours, theirs)?)
                .with_nullable(is_nullable)
        }
    };
    // Extents that only one of them states do not hold for the rows of both.
    let are_typed = !first.data_type().is_null() && !other.data_type().is_null();
    if are_typed && first.metadata().get(SHAPE_KEY) != other.metadata().get(SHAPE_KEY) {
        field.metadata_mut().remove(SHAPE_KEY);
    }
    let field = with_mark_of(with_mark_of(field, first), other);
    Some(if field == **first { first.clone() } else { Arc::new(field) })
}

fn common_type(first: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (first, other) {
        _ if first == other => first.clone(),
        (Dictionary(_, values), _) => common_type(values, other)?,
        (_, Dictionary(_, values)) => common_type(first, values)?,
        (ListView(item), _) => common_type(&List(item.clone()), other)?,
        (LargeListView(item), _) => common_type(&LargeList(item.clone()), other)?,
        (_, ListView(item) | LargeListView(item)) => common_type(first, &List(item.clone()))?,
        // Units are ordered from the coarsest.
        (Timestamp(ours, zone), Timestamp(theirs, same)) if zone == same => {
            Timestamp(*ours.max(theirs), zone.clone())
        }
        (Duration(ours), Duration(theirs)) => Duration(*ours.max(theirs)),
        _ if is_text(first) && is_text(other) => first.clone(),
        (FixedSizeBinary(_), _) if is_binary(other) => Binary,
        _ if is_binary(first) && is_binary(other) => first.clone(),
        (Decimal128(ours, scale), Decimal128(theirs, same)) if scale == same => {
            Decimal128(*ours.max(theirs), *scale)
        }
        (FixedSizeList(ours, length), FixedSizeList(theirs, same)) if length == same => {
            FixedSizeList(common_field(ours, theirs)?, *length)
        }
        (LargeList(ours), List(theirs) | LargeList(theirs) | FixedSizeList(theirs, _))
        | (FixedSizeList(ours, _), LargeList(theirs)) => LargeList(common_field(ours, theirs)?),
        (
            List(ours) | FixedSizeList(ours, _),
            List(theirs) | LargeList(theirs) | FixedSizeList(theirs, _),
        ) => List(common_field(ours, theirs)?),
        (Struct(ours), Struct(theirs)) if ours.len() == theirs.len() => {
            let namesake = |child: &FieldRef| common_field(child, theirs.find(child.name())?.1);
            let has_same_names = theirs.iter().all(|child| ours.find(child.name()).is_some());
            Struct(ours.iter().map(namesake).collect::<Option<_>>().filter(|_| has_same_names)?)
        }
        // A key comes before its value, whatever they are called.
        (Map(ours, is_sorted), Map(theirs, also)) => {
            let (Struct(our_pair), Struct(their_pair)) = (ours.data_type(), theirs.data_type())
            else {
                return None;
            };
            let pair =
                our_pair.iter().zip(their_pair).map(|(ours, theirs)| common_field(ours, theirs));
            let entries =
                Field::clone(ours).with_data_type(Struct(pair.collect::<Option<Fields>>()?));
            Map(Arc::new(entries), *is_sorted && *also)
        }
        _ => native_type(native_dtype(first)?.join_within_kind(native_dtype(other)?)?)?,
    })
}

/// The length of a tensor type's flat list or of its shape list, if they are fixed.
fn fixed_lengths(storage: &DataType) -> Vec<i32> {
    match storage {
        DataType::FixedSizeList(_, length) => vec![*length],
        DataType::Struct(children) => {
            children.iter().flat_map(|child| fixed_lengths(child.data_type())).collect()
        }
        _ => Vec::new(),
    }
}

/// A field of numbers, or of plain lists of them, with `elements` in their place.
pub(in crate::table) fn with_elements(field: &Field, elements: &DataType) -> Option<FieldRef> {
    let data_type = match field.data_type() {
        _ if field.extension_type_name().is_some() => return None,
        lists if let Some(item) = item_field(lists) => {
            with_item(lists, with_elements(item, elements)?)?
        }
        other => native_dtype(other).map(|_| elements.clone())?,
    };
    Some(Arc::new(field.clone().with_data_type(data_type)))
}

/// A struct of `children`, each replaced by what `change` makes of it, if that makes anything of any.
pub(in crate::table) fn with_children_changed(
    children: &Fields,
    change: impl FnMut(&FieldRef) -> Option<FieldRef>,
) -> Option<DataType> {
    let changes: Vec<_> = children.iter().map(change).collect();
    let has_any = changes.iter().any(Option::is_some);
    let fields = changes.into_iter().zip(children).map(|(new, old)| new.unwrap_or(old.clone()));
    has_any.then(|| DataType::Struct(fields.collect()))
}
