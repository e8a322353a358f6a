//! The options of the image steps that are chosen by name.

use stridewise_core::choices::choices;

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
    /// What the four numbers of a box are, in pixels from the top left corner.
    BoxFormat for "format" {
        /// `"xyxy"`: left, top, right and bottom.
        Xyxy = "xyxy",
        /// `"xywh"`: left, top, width and height.
        Xywh = "xywh",
    }
}
