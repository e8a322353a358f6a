//! The options of the image steps that are chosen by name.

use std::str::FromStr;

use crate::{Error, Result, error};

/// Defines an enum whose variants are parsed from, and written as, their names in Python. The first
/// is the default.
macro_rules! choices {
    ($(#[$about:meta])* $choice:ident for $option:literal {
        $(#[$about_default:meta])* $default:ident = $default_name:literal,
        $($(#[$about_other:meta])* $other:ident = $name:literal,)+
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $choice {
            $(#[$about_default])*
            #[default]
            $default,
            $($(#[$about_other])* $other,)+
        }

        impl $choice {
            pub(super) fn name(self) -> &'static str {
                match self {
                    Self::$default => $default_name,
                    $(Self::$other => $name,)+
                }
            }
        }

        impl FromStr for $choice {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $default_name => Ok(Self::$default),
                    $($name => Ok(Self::$other),)+
                    _ => Err(error!(Value, "{} is one of {:?}, not {name:?}", $option, [$default_name, $($name),+])),
                }
            }
        }
    };
}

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
    /// What becomes of an image that cannot be decoded.
    OnBroken for "errors" {
        /// `"raise"`: the batch fails.
        Raise = "raise",
        /// `"null"`: the row is null, with a warning.
        Null = "null",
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

choices! {
    /// What the four numbers of a box are, in pixels from the top left corner.
    BoxFormat for "format" {
        /// `"xyxy"`: left, top, right and bottom.
        Xyxy = "xyxy",
        /// `"xywh"`: left, top, width and height.
        Xywh = "xywh",
    }
}
