//! Columns that hold integers in some shards and floats in others, as pandas writes them if only
//! some shards have a missing value. Together they are float64.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;

use super::shards::Shards;
use super::{Demand, if_reachable};
use crate::table::Table;

/// The dtype of a column in neighbouring files, and the parts of those files.
type Stated = (DType, Range<usize>);

impl Shards {
    /// The `schemas`, each of a range of `parts`, with no column that is of integers in one and of
    /// floats in another.
    ///
    /// A writer that has only nulls or empty lists guesses their type, mostly as floats, and that
    /// must not turn a column of token ids into floats. So such a column is read as far as its first
    /// integer and its first float, and a kind that has no value takes the dtype of the other.
    pub(super) fn reconcile_numbers(
        &self,
        schemas: &[Table],
        parts: &[Range<usize>],
    ) -> Result<Vec<Table>> {
        let mut columns = BTreeMap::<String, Vec<Stated>>::new();
        for (schema, parts) in schemas.iter().zip(parts) {
            for (name, dtype) in schema.number_dtypes() {
                columns.entry(name).or_default().push((dtype, parts.clone()));
            }
        }
        let mut dtypes = HashMap::new();
        for (name, stated) in &columns {
            let integers = || stated.iter().filter(|(dtype, _)| dtype.is_integer());
            let floats = || stated.iter().filter(|(dtype, _)| dtype.is_float());
            if integers().next().is_some() && floats().next().is_some() {
                let integer = self.first_with_values(name, integers())?;
                let float = self.first_with_values(name, floats())?;
                dtypes.insert(name.as_str(), (integer, float));
            }
        }
        let mut retype = |name: &str, own: DType| match *dtypes.get(name)? {
            (Some(_), Some(_)) if own.is_integer() => Some(DType::Float64),
            (None, float) if own.is_integer() => float,
            (integer, None) if own.is_float() => integer,
            _ => None,
        };
        schemas.iter().map(|schema| schema.retyped(&mut retype)).collect()
    }

    /// The first of the `stated` dtypes in whose parts the column `name` has a value.
    fn first_with_values<'a>(
        &self,
        name: &str,
        stated: impl Iterator<Item = &'a Stated>,
    ) -> Result<Option<DType>> {
        for (dtype, parts) in stated {
            for part in parts.clone() {
                // What cannot be read is taken at its word, and fails where it is used.
                if if_reachable(self.is_blank(name, part))? != Some(true) {
                    return Ok(Some(*dtype));
                }
            }
        }
        Ok(None)
    }

    fn is_blank(&self, name: &str, part: usize) -> Result<bool> {
        let own = &self.parts()[part];
        for piece in self.open(part, 0..own.rows, &[name.into()], Demand::all(own))? {
            if !piece?.column(name)?.is_blank() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
