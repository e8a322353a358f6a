//! The options that turn encoded images into pixels.

use stridewise::{DType, DecodeImage, ImageMode, Interpolation, OnBroken, Resize, Result, col};
use stridewise_core::error::{bail, error};

use super::column::Found;
use crate::input::Images;

#[derive(clap::Args)]
#[command(next_help_heading = "Encoded images")]
pub(super) struct Decoding {
    /// Decode the columns of images into uint8 [height, width, channel]. Each option below implies
    /// it, and so does a folder of images
    #[arg(long)]
    decode: bool,

    /// Resize the shorter side to N, or to HEIGHT,WIDTH
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    resize: Option<Size>,

    /// How to resize: bilinear, bicubic or nearest [default: bilinear]
    #[arg(long, value_name = "HOW", requires = "resize")]
    interpolation: Option<Interpolation>,

    /// Then keep at most this much of the centre: N for a square, or HEIGHT,WIDTH
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    center_crop: Option<Size>,

    /// The channels: RGB, RGBA, or L for grey [default: RGB]
    #[arg(long, value_name = "MODE", value_parser = ["RGB", "RGBA", "L"], hide_possible_values = true)]
    image_mode: Option<String>,

    /// Make a broken image a null row, with a warning, and do not stop at it
    #[arg(long)]
    allow_broken: bool,
}

/// Such as `256` or `224,224`.
#[derive(Clone, Copy)]
enum Size {
    Side(usize),
    Both([usize; 2]),
}

impl Decoding {
    pub fn is_wanted(&self) -> bool {
        self.decode
            || self.resize.is_some()
            || self.center_crop.is_some()
            || self.image_mode.is_some()
            || self.allow_broken
    }

    /// Fails if the options were given in vain.
    pub fn require_images(&self, label: &str, found: &[Images]) -> Result<()> {
        if self.is_wanted() && found.is_empty() {
            bail!(
                Value,
                "{label}: no column holds encoded images, which --decode, --resize and their kin \
                 are for; `stridewise info` lists the columns"
            );
        }
        Ok(())
    }

    /// A column of images as the rows of pixels that these options make of it. The Loader's
    /// source has it under the name `stored`.
    pub fn column(&self, stored: String, images: Images) -> Result<Found> {
        let mode = self.image_mode.as_deref().unwrap_or("RGB");
        let errors = if self.allow_broken { OnBroken::Null } else { OnBroken::Raise };
        let how = DecodeImage::new().mode(mode.parse::<ImageMode>()?).errors(errors);
        let mut pixels = col(stored).decode_image(how);

        // The least and the greatest height, and the same of the width.
        let stored = images.shapes.ranges().unwrap_or(&[(0, usize::MAX); 2]);
        let mut ranges = [stored[0], stored[1]];
        if let Some(size) = self.resize {
            let resize = match size {
                Size::Side(side) => Resize::shorter_side(side),
                Size::Both([height, width]) => Resize::to(height, width),
            };
            pixels =
                pixels.resize(self.interpolation.into_iter().fold(resize, Resize::interpolation));
            ranges = match size {
                Size::Side(side) => [(side, usize::MAX); 2],
                Size::Both(extents) => extents.map(|extent| (extent, extent)),
            };
        }
        if let Some(size) = self.center_crop {
            let extents = match size {
                Size::Side(side) => [side; 2],
                Size::Both(extents) => extents,
            };
            pixels = pixels.center_crop(extents);
            for ((least, most), extent) in ranges.iter_mut().zip(extents) {
                (*least, *most) = (extent.min(*least), extent.min(*most));
            }
        }
        let [height, width] = ranges.map(|(least, most)| (least == most).then_some(least));
        // Each letter of a mode is a channel.
        let fixed = Some(vec![height, width, Some(mode.len())]);
        Ok(Found {
            has_nulls: images.nulls() > 0 || self.allow_broken,
            holds_numbers: false,
            name: images.name,
            dtype: DType::UInt8,
            shapes: images.shapes,
            fixed,
            decoded_by: Some(pixels),
        })
    }
}

fn parse_size(text: &str) -> Result<Size> {
    let extent = |part: &str| {
        let extent = part.trim().parse().ok().filter(|&extent: &usize| extent > 0);
        extent.ok_or_else(|| error!(Value, "a size in pixels is like 256 or 224,224"))
    };
    Ok(match text.split_once([',', 'x']) {
        Some((height, width)) => Size::Both([extent(height)?, extent(width)?]),
        None => Size::Side(extent(text)?),
    })
}
