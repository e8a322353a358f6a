//! Joins rows and cuts them to one length, as language models are fed.

use stridewise_core::choices::choices;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::Tensor;

use super::{Column, Rows};

choices! {
    /// What [`chunk`] does with a last piece that is too short.
    Remainder for "remainder" {
        /// Leave it out.
        Drop = "drop",
        /// Keep it as a shorter row.
        Keep = "keep",
    }
}

/// Joins `rows` along their first axis and cuts them into rows of `length`. The other axes must
/// agree, and no row may be null. Values that already lie one after another are not copied.
///
/// ```
/// # use stridewise_table::column::{Column, Remainder, chunk};
/// # use stridewise_core::tensor::Tensor;
/// let documents = Column::from_tensor(Tensor::from_vec((0..10).collect(), &[2, 5])?)?;
/// let blocks = chunk(&documents, 4, Remainder::Drop)?;
/// assert_eq!(blocks.len(), 2);
/// assert_eq!(blocks.get(1)?.unwrap().as_slice::<i32>()?, [4, 5, 6, 7]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
pub fn chunk<'a>(rows: impl Into<Rows<'a>>, length: usize, remainder: Remainder) -> Result<Column> {
    if length == 0 {
        bail!(Value, "length must be at least 1, not 0");
    }
    let rows = rows.into();
    let column = match rows.column_and_selection() {
        Some((column, None)) => column.clone(),
        _ => Column::from_rows(&rows, None)?,
    };
    let joined = joined_shape(&column, &rows)?;
    let values = column.flat_values()?;
    let view = |offset, count, length| {
        let layout = Layout::new(&[&[count, length], &joined[1..]].concat(), column.dtype)?;
        Column::from_tensor(Tensor::from_buffer(values.clone(), offset, layout)?)
    };
    let whole = view(0, joined[0] / length, length)?;
    let end = whole.nbytes(0..whole.len());
    match (remainder, joined[0] % length) {
        (Remainder::Drop, _) | (_, 0) => Ok(whole),
        (Remainder::Keep, rest) => Column::concat(&[whole, view(end, 1, rest)?]),
    }
}

/// The shape of `column`, which holds `rows`, joined along their first axis.
fn joined_shape(column: &Column, rows: &Rows<'_>) -> Result<Dims> {
    let mut joined: Option<Dims> = None;
    let mut scratch = Dims::new();
    for row in 0..rows.len() {
        let blame = |error: Error| error.at_row(rows.source_index(row));
        let null = || blame(error!(Value, "a null row cannot be joined"));
        let shape = column.shape(row, &mut scratch).ok_or_else(null)?;
        match &mut joined {
            _ if shape.is_empty() => {
                return Err(blame(error!(Value, "shape [] has no first axis to join along")));
            }
            None => joined = Some(shape.into()),
            Some(joined) if joined[1..].iter().eq(&shape[1..]) => {
                joined[0] = joined[0].saturating_add(shape[0])
            }
            Some(joined) => {
                let trailing = &joined[1..];
                let message = error!(
                    Value,
                    "shape {shape:?} must end in {trailing:?}, as the rows before do"
                );
                return Err(blame(message));
            }
        }
    }
    Ok(joined.unwrap_or_else(|| Dims::from_elem(0, rows.rank_hint().unwrap_or(1).max(1))))
}
