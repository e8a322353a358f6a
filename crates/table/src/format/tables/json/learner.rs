//! Learns a type from JSON values.
//!
//! Of two kinds in one place the first stays, so that only whoever reads that column gets an error.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};
use stridewise_core::error::Result;

use super::lexer::Lexer;
use super::values::lexer_of;
use crate::format::tables::text::{Fault, NumberKinds};

/// The most levels of lists and structs in a column. Arrow's files take little more.
pub(super) const MOST_LEVELS: usize = 50;
/// The most children of a struct. Objects with more keys are likely to be maps.
pub(super) const MOST_KEYS: usize = 4096;

#[derive(Default)]
pub(in crate::format::tables) enum Learner {
    #[default]
    Null,
    Bool,
    Number(NumberKinds),
    Text,
    List(Box<Learner>),
    Struct(Keys),
}

/// In the order in which they first came.
#[derive(Default)]
pub(in crate::format::tables) struct Keys {
    children: Vec<(Vec<u8>, Learner)>,
    places: HashMap<Vec<u8>, usize>,
}

impl Keys {
    /// The place of `key`, unless it is one too many. It is `likely` if keys come in their usual order.
    fn place(&mut self, key: &[u8], likely: usize) -> Option<usize> {
        if self.children.get(likely).is_some_and(|(name, _)| name == key) {
            return Some(likely);
        }
        if !self.places.contains_key(key) && self.children.len() < MOST_KEYS {
            self.places.insert(key.to_vec(), self.children.len());
            self.children.push((key.to_vec(), Learner::Null));
        }
        self.places.get(key).copied()
    }
}

impl Learner {
    /// Learns from the one value that `json` is.
    pub fn learn(&mut self, json: &[u8]) -> Result<()> {
        Ok(self.value(&mut lexer_of(json)?, 0)?)
    }

    /// Learns from the next value, which has been checked, and lies within `depth` others.
    pub(super) fn value(&mut self, lexer: &mut Lexer<'_>, depth: usize) -> Result<(), Fault> {
        let first = lexer.peek();
        if matches!(self, Self::Null) {
            *self = match first {
                b'n' => Self::Null,
                b'{' | b'[' if depth >= MOST_LEVELS => Self::Null,
                b'{' => Self::Struct(Keys::default()),
                b'[' => Self::List(Box::default()),
                b'"' => Self::Text,
                b't' | b'f' => Self::Bool,
                _ => Self::Number(NumberKinds::default()),
            };
        }
        let mut is_first = true;
        match (first, self) {
            (b'-' | b'0'..=b'9' | b'N' | b'I', Self::Number(kinds)) => kinds.add(lexer.number()?),
            (b'[', Self::List(item)) => {
                lexer.at += 1;
                while lexer.has_more(b']', std::mem::take(&mut is_first))? {
                    item.value(lexer, depth + 1)?;
                }
            }
            (b'{', Self::Struct(keys)) => {
                lexer.at += 1;
                let mut scratch = Vec::new();
                let mut likely = 0;
                while lexer.has_more(b'}', std::mem::take(&mut is_first))? {
                    match keys.place(lexer.key(&mut scratch)?, likely) {
                        Some(place) => {
                            keys.children[place].1.value(lexer, depth + 1)?;
                            likely = place + 1;
                        }
                        None => lexer.skip(depth + 1)?,
                    }
                }
            }
            _ => lexer.skip(depth)?,
        }
        Ok(())
    }

    /// Adds what `later` values have shown.
    pub(super) fn merge(&mut self, later: Self) {
        match (self, later) {
            (own @ Self::Null, later) => *own = later,
            (Self::Number(kinds), Self::Number(later)) => kinds.merge(later),
            (Self::List(item), Self::List(later)) => item.merge(*later),
            (Self::Struct(keys), Self::Struct(later)) => {
                for (likely, (key, child)) in later.children.into_iter().enumerate() {
                    if let Some(place) = keys.place(&key, likely) {
                        keys.children[place].1.merge(child);
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether some place has had only nulls.
    pub(super) fn has_open_type(&self) -> bool {
        match self {
            Self::Null => true,
            Self::List(item) => item.has_open_type(),
            Self::Struct(keys) => keys.children.iter().any(|(_, child)| child.has_open_type()),
            _ => false,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Number(kinds) => kinds.data_type().unwrap_or(DataType::Float64),
            Self::Text => DataType::Utf8,
            Self::List(item) => {
                DataType::List(Arc::new(Field::new_list_field(item.data_type(), true)))
            }
            Self::Struct(_) => DataType::Struct(self.fields()),
        }
    }

    /// Its children, if it is a struct.
    pub(super) fn fields(&self) -> Fields {
        let Self::Struct(keys) = self else { return Fields::empty() };
        let field = |(name, child): &(Vec<u8>, Self)| {
            Field::new(String::from_utf8_lossy(name), child.data_type(), true)
        };
        keys.children.iter().map(field).collect()
    }
}
