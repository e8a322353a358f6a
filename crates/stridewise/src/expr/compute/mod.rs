//! Steps that compute on whole columns: operators, categories and `stack`.
//!
//! Each step makes one row in `run`, and many at once in `run_on_columns`, through the same code.
//! A `Block` tries the second. Whatever it cannot do, and every failure, is left to the loop over
//! rows, which can name the row.
//!
//! | Module | Job |
//! |---|---|
//! | `operators`, `operand` | The methods and operators of [`Expr`](super::Expr), and what they take |
//! | `elementwise` | The step that applies a `Function` to rows, by broadcasting |
//! | `function`, `promotion` | What each function does to tensors, and in which dtype |
//! | `kernels`, `logarithm` | The inner loops |
//! | `texts`, `sum`, `guarded` | Comparisons of text; its `+`; `&` and `\|` beside `is_null` |
//! | `categories` | `hash`, `lookup` and `is_in` |
//! | `queries`, `stacking` | `is_null` and `len`; `stack` |
//! | `block`, `whole` | Many rows at once; all the rows of a table |
//! | `ahead`, `slabs` | Fields that are made before the shuffle, and their memory |

mod ahead;
mod block;
mod categories;
mod elementwise;
mod function;
mod guarded;
mod kernels;
mod logarithm;
mod operand;
mod operators;
mod promotion;
mod queries;
mod slabs;
mod stacking;
mod sum;
mod texts;
mod whole;

pub(crate) use ahead::{AheadPlan, KnownCodes, MadeAhead};
pub(crate) use block::Inputs;
pub use operand::{Category, Operand};
pub use operators::Operator;
pub(crate) use slabs::Slabs;
pub use stacking::stack;
pub(super) use stacking::stacked_depths;
