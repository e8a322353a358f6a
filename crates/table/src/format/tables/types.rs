//! Looks inside nested Arrow types, and replaces their parts.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};

/// The fields directly inside a type.
pub(super) fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// The types directly inside a type: its fields', or a dictionary's values'.
pub(super) fn inner_types(data_type: &DataType) -> Vec<&DataType> {
    match data_type {
        DataType::Dictionary(_, values) => vec![values],
        other => children(other).into_iter().map(|field| field.data_type()).collect(),
    }
}

/// `schema` with plain values, at any depth, for each dictionary whose values' type `is_decoded`.
pub(super) fn without_dictionaries(schema: &Schema, is_decoded: fn(&DataType) -> bool) -> Schema {
    fn plain(data_type: &DataType, is_decoded: fn(&DataType) -> bool) -> DataType {
        match data_type {
            DataType::Dictionary(_, values) if is_decoded(values) => plain(values, is_decoded),
            other => {
                let inner = inner_types(other).into_iter().map(|inner| plain(inner, is_decoded));
                with_inner_types(other, inner)
            }
        }
    }
    with_types(schema, schema.fields().iter().map(|field| plain(field.data_type(), is_decoded)))
}

/// `schema` with what `change` gives for each type that has none inside it, in the order of
/// Parquet's leaves.
#[cfg(feature = "parquet")]
pub(super) fn with_leaf_types(
    schema: &Schema,
    change: &mut dyn FnMut(&DataType) -> Option<DataType>,
) -> Schema {
    fn changed(own: &DataType, change: &mut dyn FnMut(&DataType) -> Option<DataType>) -> DataType {
        let inner = inner_types(own);
        if inner.is_empty() && !own.is_nested() {
            return change(own).unwrap_or_else(|| own.clone());
        }
        with_inner_types(own, inner.into_iter().map(|inner| changed(inner, change)))
    }
    with_types(schema, schema.fields().iter().map(|field| changed(field.data_type(), change)))
}

/// `schema` with other `types` for its fields, as far as they go.
pub(super) fn with_types(schema: &Schema, mut types: impl Iterator<Item = DataType>) -> Schema {
    let fields: Vec<_> =
        schema.fields().iter().map(|field| with_next_type(field, &mut types)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// `data_type` with others in the place of its [`inner_types`], as far as they go.
pub(super) fn with_inner_types(
    data_type: &DataType,
    mut types: impl Iterator<Item = DataType>,
) -> DataType {
    use DataType::*;
    let mut next = |field: &FieldRef| with_next_type(field, &mut types);
    match data_type {
        List(item) => List(next(item)),
        LargeList(item) => LargeList(next(item)),
        ListView(item) => ListView(next(item)),
        LargeListView(item) => LargeListView(next(item)),
        FixedSizeList(item, size) => FixedSizeList(next(item), *size),
        Map(entries, is_sorted) => Map(next(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(next).collect()),
        RunEndEncoded(ends, values) => RunEndEncoded(next(ends), next(values)),
        Dictionary(key, values) => {
            Dictionary(key.clone(), types.next().map_or(values.clone(), Box::new))
        }
        other => other.clone(),
    }
}

fn with_next_type(field: &FieldRef, types: &mut impl Iterator<Item = DataType>) -> FieldRef {
    match types.next().filter(|data_type| data_type != field.data_type()) {
        Some(data_type) => Arc::new(field.as_ref().clone().with_data_type(data_type)),
        None => field.clone(),
    }
}

pub(super) fn nanoseconds_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}
