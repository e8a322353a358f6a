//! What an image's samples mean, and how they become another mode. The arithmetic is Pillow's.

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::layout::Index;
use stridewise_core::tensor::Tensor;

use crate::image::{ImageMode, scratch};

const OPAQUE: u8 = u8::MAX;

/// The channels of a stored pixel.
pub(super) enum Colours {
    Grey,
    GreyAlpha,
    Rgb,
    Rgba,
    /// Amounts of ink, so 0 is white.
    Cmyk,
    /// An index into these RGBA colours.
    Palette(Box<[[u8; 4]; 256]>),
}

impl Colours {
    /// A palette of these colours and opacities. Past their ends it is black, and opaque.
    pub fn palette(colours: &[[u8; 3]], opacities: &[u8]) -> Self {
        Self::Palette(Box::new(std::array::from_fn(|index| {
            let [red, green, blue] = colours.get(index).copied().unwrap_or_default();
            [red, green, blue, opacities.get(index).copied().unwrap_or(OPAQUE)]
        })))
    }

    pub fn channels(&self) -> usize {
        match self {
            Self::Grey | Self::Palette(_) => 1,
            Self::GreyAlpha => 2,
            Self::Rgb => 3,
            Self::Rgba | Self::Cmyk => 4,
        }
    }

    /// Pillow's name for this mode.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Grey => "L",
            Self::GreyAlpha => "LA",
            Self::Rgb => "RGB",
            Self::Rgba => "RGBA",
            Self::Cmyk => "CMYK",
            Self::Palette(_) => "P",
        }
    }

    /// Row-major `samples` of these colours, in `mode`.
    pub fn convert(&self, samples: Tensor, mode: ImageMode) -> Result<Tensor> {
        if mode == ImageMode::Unchanged {
            return Ok(samples);
        }
        let samples =
            if samples.dtype() == DType::UInt16 { high_bytes(&samples)? } else { samples };
        if mode.name() == self.name() {
            return Ok(samples);
        }
        match self {
            Self::Grey => recolour(&samples, mode, |[grey]| [grey, grey, grey, OPAQUE]),
            Self::GreyAlpha => recolour(&samples, mode, |[grey, alpha]| [grey, grey, grey, alpha]),
            Self::Rgb => recolour(&samples, mode, |[red, green, blue]| [red, green, blue, OPAQUE]),
            Self::Rgba => recolour(&samples, mode, |rgba| rgba),
            Self::Cmyk => recolour(&samples, mode, printed),
            Self::Palette(colours) => {
                recolour(&samples, mode, |[index]| colours[usize::from(index)])
            }
        }
    }

    /// Gives a byte to each sample of 1, 2 or 4 bits, in rows that start on a whole byte. Shades of
    /// grey are stretched to reach 255, and a palette's indices are not.
    pub fn unpacker(&self, bits: usize, width: usize) -> impl Fn(&[u8], &mut [u8]) + use<> {
        let greatest = u8::MAX >> (8 - bits);
        let factor = if matches!(self, Self::Palette(_)) { 1 } else { u8::MAX / greatest };
        move |packed, samples| {
            let packed_rows = packed.chunks_exact((width * bits).div_ceil(8));
            for (row, packed) in samples.chunks_exact_mut(width).zip(packed_rows) {
                for (column, sample) in row.iter_mut().enumerate() {
                    let (byte, bit) = (column * bits / 8, column * bits % 8);
                    *sample = (packed[byte] >> (8 - bits - bit) & greatest) * factor;
                }
            }
        }
    }
}

fn high_bytes(samples: &Tensor) -> Result<Tensor> {
    let every_second = Index::Slice { start: Some(1), stop: None, step: 2 };
    samples.reinterpret(DType::UInt8)?.index(&[Index::Ellipsis, every_second])?.to_contiguous()
}

/// The pixels in `mode`, by way of their RGBA colours.
fn recolour<const N: usize>(
    samples: &Tensor,
    mode: ImageMode,
    rgba: impl Fn([u8; N]) -> [u8; 4],
) -> Result<Tensor> {
    match mode {
        ImageMode::Grey => map_pixels(samples, |pixel| [luma(rgba(pixel))]),
        ImageMode::Rgb => map_pixels(samples, |pixel| {
            let [red, green, blue, _] = rgba(pixel);
            [red, green, blue]
        }),
        ImageMode::Rgba | ImageMode::Unchanged => map_pixels(samples, rgba),
    }
}

fn map_pixels<const FROM: usize, const TO: usize>(
    samples: &Tensor,
    map: impl Fn([u8; FROM]) -> [u8; TO],
) -> Result<Tensor> {
    let mut result = scratch(&[samples.shape()[0], samples.shape()[1], TO], DType::UInt8)?;
    let (pixels, _) = samples.as_slice::<u8>()?.as_chunks::<FROM>();
    let mut writable = result.to_mut()?;
    let (mapped, _) = writable.as_mut_slice::<u8>()?.as_chunks_mut::<TO>();
    for (mapped, &pixel) in mapped.iter_mut().zip(pixels) {
        *mapped = map(pixel);
    }
    Ok(result)
}

/// Brightness by ITU-R BT.601, whose weights are here in 65,536ths.
fn luma(rgba: [u8; 4]) -> u8 {
    let [red, green, blue, _] = rgba.map(u32::from);
    ((19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16) as u8
}

/// The colour of these inks on white, with no colour profile.
fn printed([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 4] {
    let light = |ink: u8| ((u32::from(!ink) * u32::from(!black) + 127) / 255) as u8;
    [light(cyan), light(magenta), light(yellow), OPAQUE]
}
