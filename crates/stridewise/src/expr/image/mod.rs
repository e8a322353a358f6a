//! The steps for images. The work on pixels is in `stridewise_media::image`.
//!
//! A picture is `[height, width]` or `[height, width, channel]`. A row with more axes, or a list, is
//! a clip, and a step does the same to each of its frames (`frames`).
//!
//! Two things keep a recipe's cost down. A decoder or a resize asks the later steps what they will
//! read, and makes no more (`reading`). And neighbouring steps that keep a picture's size share one
//! copy of it (`chain`).

mod boxes;
mod chain;
mod choices;
mod colour;
mod decode;
mod erase;
mod file;
mod fill;
mod frames;
mod geometry;
mod pad;
mod policies;
mod reading;
mod resize;
mod resized_crop;
mod views;

pub use choices::{BoxFormat, OnBroken};
pub use colour::{ColorJitter, GaussianBlur, Jitter};
pub use decode::DecodeImage;
pub use erase::RandomErase;
pub(super) use file::decoded_mode;
pub use fill::Fill;
pub use resize::Resize;
pub use resized_crop::RandomResizedCrop;
pub(crate) use stridewise_media::image::Reading;
