//! What operators and categories take.

use stridewise_core::dtype::Scalar;
use stridewise_core::tensor::Tensor;

use crate::expr::{Argument, Expr, col};

/// The other side of an operator. A string is text here, and not a column's name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operand {
    /// The row of a column or of an expression.
    Expr(Expr),
    /// A plain number. It takes the dtype of the other side, unless that is of a lower kind.
    Number(Scalar),
    /// A boolean, which widens no dtype.
    Bool(bool),
    /// Numbers with a dtype and a shape of their own, which are broadcast against each row.
    Tensor(Tensor),
    /// Text, to be compared or joined.
    Text(String),
    /// Bytes, to be compared.
    Bytes(Vec<u8>),
}

/// One of the values that [`Expr::lookup`] and [`Expr::is_in`] look for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Category {
    /// A number, or a boolean as 0 or 1.
    Number(Scalar),
    /// Text.
    Text(String),
    /// Bytes.
    Bytes(Vec<u8>),
}

variant_from!(Operand::Expr: Expr);
variant_from!(Operand::Number: Scalar, i32, i64, u64, f64);
variant_from!(Operand::Bool: bool);
variant_from!(Operand::Tensor: Tensor);
variant_from!(Operand::Text: &str, String);
variant_from!(Operand::Bytes: &[u8], Vec<u8>);
variant_from!(Category::Number: Scalar, bool, i32, i64, u64, f64);
variant_from!(Category::Text: &str, String);
variant_from!(Category::Bytes: &[u8], Vec<u8>);

impl From<&Expr> for Operand {
    fn from(expr: &Expr) -> Self {
        Self::Expr(expr.clone())
    }
}

impl From<Operand> for Argument {
    fn from(operand: Operand) -> Self {
        match operand {
            // A bare name would be printed and pickled as text.
            Operand::Expr(expr) => Self::Expr(expr.as_bare_name().map(col).unwrap_or(expr)),
            Operand::Number(number) => Self::Number(number),
            Operand::Bool(value) => Self::Bool(value),
            Operand::Tensor(tensor) => Self::Tensor(tensor),
            Operand::Text(text) => Self::Text(text),
            Operand::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

impl From<Category> for Argument {
    fn from(category: Category) -> Self {
        match category {
            Category::Number(number) => Self::Number(number),
            Category::Text(text) => Self::Text(text),
            Category::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}
