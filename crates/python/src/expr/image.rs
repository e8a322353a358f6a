//! The image steps.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridewise::{CropSize, DecodeImage, RandomResizedCrop, Resize};

use super::PyExpr;
use super::arguments::{ColumnArgument, crop_size};
use crate::glue::{Object, OrRaise};
use crate::tensor::Count;

const MAX_PIXELS: Count = Count::new(DecodeImage::MAX_PIXELS as u32);

#[pymethods]
impl PyExpr {
    /// The middle of the row, of at most `size`: an int for the first axis, or one for each leading
    /// axis. A shorter row stays whole.
    fn center_crop(&self, size: &Object<'_>) -> PyResult<Self> {
        Self::checked(self.0.center_crop(crop_size(size)?))
    }

    /// As `center_crop`, from a random place. Another `key` gives other draws.
    #[pyo3(signature = (size, *, key=0))]
    fn random_crop(&self, size: &Object<'_>, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_crop(crop_size(size)?, key))
    }

    /// The row reversed on `axis`, with probability `p`. Another `key` gives other draws.
    #[pyo3(signature = (axis=1, *, p=0.5, key=0))]
    fn random_flip(&self, axis: isize, p: f64, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_flip(axis, p, key))
    }

    /// The `[height, width, channel]` pixels of a JPEG, PNG, WebP, BMP, TIFF or GIF, from its bytes,
    /// Hugging Face's image struct or a local file's path.
    ///
    /// `mode` is "RGB", "RGBA" or "L", all uint8, or "unchanged", which keeps a palette's indices
    /// and 16 bits. `exif` turns the image upright. One that is broken, or has over `max_pixels`,
    /// raises FormatError, or with `errors="null"` becomes a null row, with a warning.
    #[pyo3(
        signature = (mode="RGB", *, exif=true, errors="raise", max_pixels=MAX_PIXELS),
        text_signature = "(self, mode='RGB', *, exif=True, errors='raise', max_pixels=178956970)"
    )]
    fn decode_image(
        &self,
        mode: &str,
        exif: bool,
        errors: &str,
        max_pixels: Count,
    ) -> PyResult<Self> {
        let options = DecodeImage::new()
            .mode(mode.parse().or_raise()?)
            .exif(exif)
            .errors(errors.parse().or_raise()?)
            .max_pixels(max_pixels.get("max_pixels")? as u64);
        Self::checked(self.0.decode_image(options))
    }

    /// A `[height, width]` or `[height, width, channel]` row at another size, as torchvision makes
    /// it with antialiasing.
    ///
    /// `size` is `(height, width)`, or an int for the shorter side, beside which `max_size` bounds
    /// the longer one. `interpolation` is "bilinear", "bicubic", or "nearest" for masks. A
    /// palette's indices are always resized by "nearest".
    #[pyo3(signature = (size, *, max_size=None, interpolation="bilinear"))]
    fn resize(
        &self,
        size: &Object<'_>,
        max_size: Option<Count>,
        interpolation: &str,
    ) -> PyResult<Self> {
        let mut options = match extents(size)? {
            (shorter_side, None) => Resize::shorter_side(shorter_side),
            (height, Some(width)) => Resize::to(height, width),
        };
        if let Some(max_size) = max_size {
            options = options.max_size(max_size.get("max_size")?);
        }
        Self::checked(self.0.resize(options.interpolation(interpolation.parse().or_raise()?)))
    }

    /// A random part of the image, resized to `(height, width)`, as torchvision draws it.
    ///
    /// `scale` bounds its share of the area, and `ratio` its width over its height. Another `key`
    /// gives other draws.
    #[pyo3(
        signature = (size, *, scale=None, ratio=None, interpolation="bilinear", key=0),
        text_signature = "(self, size, *, scale=(0.08, 1.0), ratio=(0.75, 1.3333333333333333), \
                          interpolation='bilinear', key=0)"
    )]
    fn random_resized_crop(
        &self,
        size: &Object<'_>,
        scale: Option<[f64; 2]>,
        ratio: Option<[f64; 2]>,
        interpolation: &str,
        key: u64,
    ) -> PyResult<Self> {
        let (height, width) = extents(size)?;
        let mut options = RandomResizedCrop::to(height, width.unwrap_or(height))
            .interpolation(interpolation.parse().or_raise()?)
            .key(key);
        if let Some([least, greatest]) = scale {
            options = options.scale(least, greatest);
        }
        if let Some([least, greatest]) = ratio {
            options = options.ratio(least, greatest);
        }
        Self::checked(self.0.random_resized_crop(options))
    }

    /// These boxes as float32 `[n, 4]`, moved as the expression `image` crops, flips and resizes its
    /// pixels, and clipped. One that is cropped away stays, with no area.
    ///
    /// `format` is "xyxy" or "xywh", for both the stored boxes and the result. An inverted box
    /// raises, and so does one that fits the image only as it was stored, before EXIF turned it.
    #[pyo3(signature = (image, *, format="xyxy"))]
    fn boxes_in(&self, image: ColumnArgument, format: &str) -> PyResult<Self> {
        Self::checked(self.0.boxes_in(image.0, format.parse().or_raise()?))
    }
}

/// One extent or two. As in torchvision, a sequence of one is that number.
fn extents(size: &Bound<'_, PyAny>) -> PyResult<(usize, Option<usize>)> {
    match crop_size(size)? {
        CropSize::First(extent) => Ok((extent, None)),
        CropSize::Leading(extents) if matches!(extents.len(), 1 | 2) => {
            Ok((extents[0], extents.get(1).copied()))
        }
        _ => Err(PyValueError::new_err(format!("size is an int or (height, width), not {size}"))),
    }
}
