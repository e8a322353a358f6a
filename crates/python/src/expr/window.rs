//! The steps that read a row's neighbours.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridewise::Edge;

use super::PyExpr;
use super::arguments::ColumnArgument;
use crate::glue::Object;
use crate::tensor::{Indices, Number, within};

#[pymethods]
impl PyExpr {
    /// Its values in the table's rows at `offsets` from this one, stacked. Of text or bytes it is a
    /// list, which a decoder takes. No step before it may be random.
    ///
    /// Past the table's end, or a change in the column `within`, the nearest row repeats. `edge` may
    /// instead be a number to fill with, or "drop", with which a Loader leaves the row out. A value
    /// of `within` that comes back later in the same Table or file raises.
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
        let edge = edge.map_or(Ok(Edge::Repeat), edge_of)?;
        Self::checked(self.0.window(&offsets, within.map(|column| column.0), edge))
    }

    /// For each offset of a `window`, whether it is a row of its own: bool `[len(offsets)]`.
    fn in_bounds(&self) -> PyResult<Self> {
        Self::checked(self.0.in_bounds())
    }
}

fn edge_of(edge: &Object<'_>) -> PyResult<Edge> {
    match edge.extract::<&str>() {
        Ok("repeat") => Ok(Edge::Repeat),
        Ok("drop") => Ok(Edge::Drop),
        Ok(other) => Err(PyValueError::new_err(format!(
            "edge is \"repeat\", \"drop\" or a number, not {other:?}"
        ))),
        Err(_) => {
            Ok(Edge::Fill(edge.extract::<Number>().map_err(|e| within(edge.py(), e, "edge"))?.0))
        }
    }
}
