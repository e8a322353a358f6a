//! The steps that read a row's neighbours.

use pyo3::prelude::*;
use stridewise::Edge;

use super::PyExpr;
use super::arguments::{self, ColumnArgument};
use crate::glue::Object;
use crate::tensor::Indices;

#[pymethods]
impl PyExpr {
    /// The table's rows at `offsets` from this one, stacked.
    ///
    /// Past the table's end, or a change in the column `within`, the nearest row repeats, or `edge`
    /// is a number to fill with. A value of `within` that comes back later raises. It applies only
    /// directly to `col`, in a Loader over a Table.
    #[pyo3(
        signature = (offsets, *, within=None, edge=None),
        text_signature = "(self, offsets, *, within=None, edge='repeat')"
    )]
    fn window(
        &self,
        offsets: Indices,
        within: Option<ColumnArgument>,
        edge: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let edge = edge.map_or(Ok(Edge::Repeat), arguments::edge)?;
        Self::checked(self.0.window(&offsets, within.map(|column| column.0), edge))
    }

    /// For each offset of a `window`, whether it is a row of its own: bool `[len(offsets)]`.
    fn in_bounds(&self) -> PyResult<Self> {
        Self::checked(self.0.in_bounds())
    }
}
