//! The steps for audio: `decode_audio`, `pad_to`, `log_mel` and `random_mask`.
//!
//! Each has a file. The work on samples is in `stridewise_media::audio`.

mod clips;
mod decode;
mod log_mel;
mod mask;
mod pad;

pub use decode::{DecodeAudio, Seconds};
pub use log_mel::LogMel;
pub use mask::RandomMask;
pub use stridewise_media::audio::MelStyle;
