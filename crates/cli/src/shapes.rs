//! What the rows of a column look like.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};
use stridewise::{Column, Result, Rows};
use stridewise_core::interrupt::checkpoint;

/// A summary of the shapes of rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shapes {
    pub rows: usize,
    pub nulls: usize,
    pub elements: usize,
    /// The least and the greatest extent of each axis, for each rank that occurs.
    ranges: BTreeMap<usize, Vec<(usize, usize)>>,
    /// How many rows have each first extent.
    pub lengths: BTreeMap<usize, usize>,
}

impl Shapes {
    /// Adds a row, which is null if it has no shape.
    pub fn add(&mut self, shape: Option<&[usize]>) {
        self.rows += 1;
        let Some(shape) = shape else { return self.nulls += 1 };
        self.elements = self.elements.saturating_add(shape.iter().product());
        let first = || shape.iter().map(|&extent| (extent, extent)).collect();
        let ranges = self.ranges.entry(shape.len()).or_insert_with(first);
        for ((least, most), &extent) in ranges.iter_mut().zip(shape) {
            (*least, *most) = (extent.min(*least), extent.max(*most));
        }
        if let Some(&length) = shape.first() {
            *self.lengths.entry(length).or_default() += 1;
        }
    }

    pub fn add_column(&mut self, column: &Column) -> Result<()> {
        for_each_shape(column, |shape| self.add(shape))
    }

    /// Adds rows that are empty lists of lists. They cannot tell their later extents, and take
    /// those on which the other rows agree.
    pub fn add_empty_lists(&mut self, count: usize, rank: usize) {
        let agreed = self.fixed().filter(|fixed| fixed.len() == rank).unwrap_or(vec![None; rank]);
        let mut shape: Vec<_> = agreed.into_iter().map(|extent| extent.unwrap_or(0)).collect();
        shape[0] = 0;
        (0..count).for_each(|_| self.add(Some(&shape)));
    }

    pub fn has_mixed_ranks(&self) -> bool {
        self.ranges.len() > 1
    }

    /// The least and the greatest extent of each axis, if the rows have one rank.
    pub fn ranges(&self) -> Option<&[(usize, usize)]> {
        self.ranges.values().next().filter(|_| !self.has_mixed_ranks()).map(Vec::as_slice)
    }

    /// The extent of each axis on which all rows agree, if the rows have one rank.
    pub fn fixed(&self) -> Option<Vec<Option<usize>>> {
        let fixed = |&(least, most): &(usize, usize)| (least == most).then_some(least);
        Some(self.ranges()?.iter().map(fixed).collect())
    }

    /// The shape of every row, if they have one and none is null.
    pub fn common(&self) -> Option<Vec<usize>> {
        self.fixed().filter(|_| self.nulls == 0)?.into_iter().collect()
    }

    /// Adds its fields to a JSON object. An extent that varies is null in `shape`.
    pub fn describe(&self, object: &mut Value) {
        let each = |pick: fn(usize, usize) -> usize| {
            json!(
                self.ranges()
                    .map(|ranges| ranges.iter().map(|r| pick(r.0, r.1)).collect::<Vec<_>>())
            )
        };
        object["shape"] = json!(self.fixed());
        object["min_shape"] = each(|least, _| least);
        object["max_shape"] = each(|_, most| most);
        object["null_rows"] = self.nulls.into();
    }
}

/// Such as `[7..29, 12]`.
impl fmt::Display for Shapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = |&(least, most): &(usize, usize)| {
            if least == most { least.to_string() } else { format!("{least}..{most}") }
        };
        let shape = |ranges: &Vec<_>| {
            format!("[{}]", ranges.iter().map(extent).collect::<Vec<_>>().join(", "))
        };
        let shapes: Vec<_> = self.ranges.values().map(shape).collect();
        if shapes.is_empty() { f.write_str("unknown") } else { f.write_str(&shapes.join(" or ")) }
    }
}

/// Passes each row's shape to `each`, or `None` for a null row.
pub(crate) fn for_each_shape(
    column: &Column,
    mut each: impl FnMut(Option<&[usize]>),
) -> Result<()> {
    let rows = Rows::from(column);
    for row in 0..rows.len() {
        if row % 65536 == 0 {
            checkpoint()?;
        }
        each(rows.get(row)?.as_ref().map(|tensor| tensor.shape()));
    }
    Ok(())
}
