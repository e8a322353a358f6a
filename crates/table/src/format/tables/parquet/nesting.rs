//! How a column's Arrow type maps onto Parquet's leaves and levels.

use arrow_schema::{DataType, Field};

use crate::format::tables::types::children;

/// The most levels in a Parquet schema, where a list takes two.
pub(super) const MAX_DEPTH: usize = 122;

/// What the levels of one leaf mean.
///
/// Tier 0 holds the rows, and each list on the way to the leaf adds a tier that holds its items.
#[derive(Clone, Debug)]
pub(super) struct Nesting {
    /// For each tier, the least definition level at which an entry reaches it. Ascending, from 0.
    pub floors: Vec<u8>,
    /// The definition level of a value.
    pub max_definition: u8,
}

impl Nesting {
    pub fn max_repetition(&self) -> u8 {
        (self.floors.len() - 1) as u8
    }

    /// The least definition level at which a slot of this tier is not null. A list of exactly
    /// that level is empty.
    pub fn present_from(&self, tier: usize) -> u8 {
        self.floors.get(tier + 1).map_or(self.max_definition, |next_floor| next_floor - 1)
    }
}

/// How a number is stored, and how it is held once decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    /// A bit; a byte once decoded.
    Bool,
    /// An integer of 1 or 2 bytes, stored in 4.
    Narrow { width: usize, signed: bool },
    /// 1, 2, 4, 8 or 16 bytes, stored as they are.
    Exact { width: usize },
}

impl Number {
    fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Bool,
            Int8 | Int16 | UInt8 | UInt16 => Self::Narrow {
                width: data_type.primitive_width()?,
                signed: data_type.is_signed_integer(),
            },
            Int32 | Int64 | UInt32 | UInt64 | Float16 | Float32 | Float64 => {
                Self::Exact { width: data_type.primitive_width()? }
            }
            FixedSizeBinary(width @ (1 | 2 | 4 | 8 | 16)) => Self::Exact { width: *width as usize },
            _ => return None,
        })
    }

    pub fn width(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Narrow { width, .. } | Self::Exact { width } => width,
        }
    }

    /// The bytes of a value in a plain page. A boolean counts as 1.
    pub fn stored_width(self) -> usize {
        if let Self::Narrow { .. } = self { size_of::<i32>() } else { self.width() }
    }
}

/// The leaves of a column that is nothing but lists, structs and numbers.
pub(super) fn numeric_leaves(field: &Field) -> Option<Vec<(Number, Nesting)>> {
    fn descend(field: &Field, mut at: Nesting, leaves: &mut Vec<(Number, Nesting)>) -> Option<()> {
        at.max_definition = at.max_definition.checked_add(field.is_nullable().into())?;
        match field.data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                at.max_definition = at.max_definition.checked_add(1)?;
                at.floors.push(at.max_definition);
                descend(item, at, leaves)
            }
            DataType::Struct(fields) if !fields.is_empty() => {
                fields.iter().try_for_each(|child| descend(child, at.clone(), leaves))
            }
            other => {
                leaves.push((Number::of(other)?, at));
                Some(())
            }
        }
    }
    let mut leaves = Vec::new();
    descend(field, Nesting { floors: vec![0], max_definition: 0 }, &mut leaves)?;
    Some(leaves)
}

/// How many Parquet columns hold a field.
pub(super) fn leaf_count(field: &Field) -> usize {
    match field.data_type() {
        DataType::RunEndEncoded(_, values) => leaf_count(values),
        other => children(other).into_iter().map(|child| leaf_count(child)).sum::<usize>().max(1),
    }
}
