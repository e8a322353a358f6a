//! The steps for images: `decode_image`, `resize`, `random_resized_crop` and `boxes_in`.
//!
//! Each has a file. The work on pixels is in `stridewise_media::image`.

mod boxes;
mod choices;
mod decode;
mod file;
mod resize;
mod resized_crop;

pub use choices::{BoxFormat, OnBroken};
pub use decode::DecodeImage;
pub(super) use file::decoded_mode;
pub use resize::Resize;
pub use resized_crop::RandomResizedCrop;
