//! The image steps.

mod augment;
pub(crate) mod show;

use pyo3::prelude::*;
use stridewise::{CropSize, DecodeImage, MAX_RANK, RandomResizedCrop, Resize};

use super::PyExpr;
use super::arguments::{ColumnArgument, is_column};
use crate::glue::{Object, OrRaise};
use crate::tensor::Count;

const MAX_PIXELS: Count = Count::new(DecodeImage::MAX_PIXELS as u32);

#[pymethods]
impl PyExpr {
    /// The middle of the row, of at most `size`: an int for the first axis, or one for each leading
    /// axis, where None leaves that alone, or a column of such sizes. `(height, width)` also crops
    /// the frames of a clip of images. A shorter row stays whole.
    fn center_crop(&self, size: &Object<'_>) -> PyResult<Self> {
        Self::checked(self.0.center_crop(crop_size(size)?))
    }

    /// As `center_crop`, from a random place. Another `key` gives other draws.
    #[pyo3(signature = (size, *, key=0))]
    fn random_crop(&self, size: &Object<'_>, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_crop(crop_size(size)?, key))
    }

    /// The row reversed on `axis`, with probability `p`. Another `key` gives other draws.
    ///
    /// Without an axis it is the width of an image or of a clip's frames, and otherwise axis 1.
    #[pyo3(signature = (axis=None, *, p=0.5, key=0))]
    fn random_flip(&self, axis: Option<isize>, p: f64, key: u64) -> PyResult<Self> {
        Self::checked(self.0.random_flip(axis, p, key))
    }

    /// The `[height, width, channel]` pixels of a JPEG, PNG, WebP, BMP, TIFF or GIF, from its bytes,
    /// Hugging Face's image struct or a local file's path. A list of those gives a clip.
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
    /// it with antialiasing. Of a clip, each frame is resized.
    ///
    /// `size` is `(height, width)`, where None leaves an axis alone, or an int for the shorter side,
    /// beside which `max_size` bounds the longer one, or a column of either. With `cover`, the result
    /// is the least size of the same proportions that covers `size`.
    ///
    /// `interpolation` is "bilinear", "bicubic", or "nearest" for masks. A palette's indices are
    /// always resized by "nearest".
    #[pyo3(signature = (size, *, max_size=None, cover=false, interpolation="bilinear"))]
    fn resize(
        &self,
        size: &Object<'_>,
        max_size: Option<Count>,
        cover: bool,
        interpolation: &str,
    ) -> PyResult<Self> {
        let mut options = Resize::sized(image_size(size)?).cover(cover);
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
        let size = match image_size(size)? {
            CropSize::First(side) => [side; 2].into(),
            size => size,
        };
        let mut options = RandomResizedCrop::sized(size)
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

    /// These boxes as float32 `[n, 4]`, moved as the expression `image` crops, flips, pads and
    /// resizes its pixels, and clipped. One that is cropped away stays, with no area.
    ///
    /// `format` is "xyxy" or "xywh", for both the stored boxes and the result. An inverted box
    /// raises, and so does one that fits the image only as it was stored, before EXIF turned it.
    #[pyo3(signature = (image, *, format="xyxy"))]
    fn boxes_in(&self, image: ColumnArgument, format: &str) -> PyResult<Self> {
        Self::checked(self.0.boxes_in(image.0, format.parse().or_raise()?))
    }
}

fn crop_size(size: &Object<'_>) -> PyResult<CropSize> {
    if is_column(size) {
        return Ok(CropSize::Column(size.extract::<ColumnArgument>()?.0));
    }
    if size.len().is_err() {
        return size.extract::<Count>()?.get("size").map(CropSize::First);
    }
    let extent =
        |item: Object<'_>| item.extract::<Option<Count>>()?.map(|n| n.get("size")).transpose();
    let extents = size.try_iter()?.take(MAX_RANK + 1).map(|item| extent(item?));
    extents.collect::<PyResult<_>>().map(CropSize::Some)
}

/// As in torchvision, a sequence of one is that number.
fn image_size(size: &Object<'_>) -> PyResult<CropSize> {
    Ok(match crop_size(size)? {
        CropSize::Some(extents) if let [Some(side)] = extents[..] => CropSize::First(side),
        size => size,
    })
}
