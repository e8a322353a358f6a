//! The arguments of the image steps.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridewise::{CropSize, DecodeImage};

use super::arguments::crop_size;
use crate::tensor::Count;

pub(super) const MAX_PIXELS: Count = Count::new(DecodeImage::MAX_PIXELS as u32);

/// One extent or two. As in torchvision, a sequence of one is that number.
pub(super) fn size(size: &Bound<'_, PyAny>) -> PyResult<(usize, Option<usize>)> {
    match crop_size(size)? {
        CropSize::First(extent) => Ok((extent, None)),
        CropSize::Leading(extents) if matches!(extents.len(), 1 | 2) => {
            Ok((extents[0], extents.get(1).copied()))
        }
        _ => Err(PyValueError::new_err(format!("size is an int or (height, width), not {size}"))),
    }
}
