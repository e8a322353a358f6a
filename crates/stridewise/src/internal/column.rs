//! Columns and their rows.

pub use crate::column::{ArrowArray, ArrowArrayStream, ArrowData, ArrowSchema, PortableColumn};
use crate::{Column, ColumnBuilder, DType, Dialect, Result, Rows, Tensor, TensorRef, Workspace};

pub trait ColumnMethods: Sized {
    fn from_arrow_data(data: &ArrowData) -> Result<Self>;
    fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData>;
    fn to_arrow_array(&self, dialect: Dialect) -> Result<(ArrowSchema, ArrowArray)>;
    fn row_shape(&self) -> Option<&[usize]>;
    fn rank(&self) -> Result<Option<usize>>;
    fn to_stack(&self) -> Result<Option<(Tensor, bool)>>;
    fn to_portable(&self) -> Result<PortableColumn>;
    fn from_portable(portable: PortableColumn) -> Result<Self>;
}

impl ColumnMethods for Column {
    fn from_arrow_data(data: &ArrowData) -> Result<Self> {
        Self::from_arrow_data(data)
    }
    fn to_arrow_data(&self, dialect: Dialect) -> Result<ArrowData> {
        Self::to_arrow_data(self, dialect)
    }
    fn to_arrow_array(&self, dialect: Dialect) -> Result<(ArrowSchema, ArrowArray)> {
        Self::to_arrow_array(self, dialect)
    }
    fn row_shape(&self) -> Option<&[usize]> {
        Self::row_shape(self)
    }
    fn rank(&self) -> Result<Option<usize>> {
        Self::rank(self)
    }
    fn to_stack(&self) -> Result<Option<(Tensor, bool)>> {
        Self::to_stack(self)
    }
    fn to_portable(&self) -> Result<PortableColumn> {
        Self::to_portable(self)
    }
    fn from_portable(portable: PortableColumn) -> Result<Self> {
        Self::from_portable(portable)
    }
}

pub trait ColumnBuilderMethods {
    fn set_workspace(&mut self, workspace: Option<Workspace>);
    fn append_bare(&mut self) -> Result<()>;
}

impl ColumnBuilderMethods for ColumnBuilder {
    fn set_workspace(&mut self, workspace: Option<Workspace>) {
        Self::set_workspace(self, workspace)
    }
    fn append_bare(&mut self) -> Result<()> {
        Self::append_bare(self)
    }
}

pub trait RowsMethods<'a> {
    fn dtype(&self, wanted: Option<DType>) -> Result<DType>;
    fn rank_hint(&self) -> Option<usize>;
    fn get(&self, row: usize) -> Result<Option<TensorRef<'a>>>;
}

impl<'a> RowsMethods<'a> for Rows<'a> {
    fn dtype(&self, wanted: Option<DType>) -> Result<DType> {
        Self::dtype(self, wanted)
    }
    fn rank_hint(&self) -> Option<usize> {
        Self::rank_hint(self)
    }
    #[inline]
    fn get(&self, row: usize) -> Result<Option<TensorRef<'a>>> {
        Self::get(self, row)
    }
}
