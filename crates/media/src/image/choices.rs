//! The options for images that are chosen by name.

use stridewise_core::choices::choices;

choices! {
    /// The channels of a decoded image.
    ImageMode for "mode" {
        /// `"RGB"`: three channels of uint8. Any alpha is dropped.
        Rgb = "RGB",
        /// `"RGBA"`: four channels of uint8.
        Rgba = "RGBA",
        /// `"L"`: one channel of uint8.
        Grey = "L",
        /// `"unchanged"`: the file's own channels, or a palette's indices. 16 bits stay uint16.
        Unchanged = "unchanged",
    }
}

choices! {
    /// How the pixels of a resized image are made.
    Interpolation for "interpolation" {
        /// `"bilinear"`, antialiased.
        Bilinear = "bilinear",
        /// `"nearest"`: each is a copy of the one under its centre. For masks, and any dtype.
        Nearest = "nearest",
        /// `"bicubic"`, antialiased.
        Bicubic = "bicubic",
    }
}

impl ImageMode {
    /// How many channels it gives, unless that depends on the file.
    #[doc(hidden)]
    pub fn channels(self) -> Option<usize> {
        match self {
            Self::Grey => Some(1),
            Self::Rgb => Some(3),
            Self::Rgba => Some(4),
            Self::Unchanged => None,
        }
    }
}
