//! The one copy engine, and everything that copies.
//!
//! [`Convert`] checks arguments and makes a [`Transform`]. For each pair of layouts that merges
//! and orders the axes (`axes`), cuts them into tiles and picks a mover (`tiling`, `plan`). The `driver`
//! then rearranges each tile by element width and passes its rows through the arithmetic and the
//! casts (`values`).
#![allow(unsafe_code)]

mod axes;
mod blocks;
mod constants;
mod digest;
mod driver;
mod group;
mod methods;
mod options;
mod plan;
mod recent;
mod rows;
mod take;
mod tiling;
mod transform;
mod values;

pub use constants::Constant;
pub use options::{Convert, check_out_shape};
pub use take::Take;
pub use transform::{Filler, Operands, Transform};
