//! Lays tiles out in a grid, as a PNG file.

use std::io;

use stridewise::Result;
use stridewise_core::error::bail;
use stridewise_store::location::Location;

use super::colours::{BACKGROUND, Palette, Rgb};
use super::tile::Tile;

/// About the most pixels along a side of the sheet.
const SHEET_SIDE: usize = 2048;
/// Small tiles are enlarged to no more than this, and their cells to no more than the next.
const ENLARGED_SIDE: usize = 512;
const MAX_ZOOM: usize = 32;
const GAP: usize = 4;

/// Lines of pixels. Those that a line lacks are background.
pub(super) type Picture = Vec<Vec<Rgb>>;

pub(super) fn check_name(output: &Location) -> Result<()> {
    if !output.path().extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png")) {
        bail!(Value, "{output}: the name must end in .png");
    }
    Ok(())
}

/// The most pixels along a side of each of `count` tiles.
pub(super) fn tile_side(count: usize) -> usize {
    SHEET_SIDE / (count.saturating_sub(1).isqrt() + 1)
}

/// The whole factor by which a tile of this `extent` is enlarged, where it may take `side` pixels.
pub(super) fn zoom(extent: usize, side: usize) -> usize {
    (side.min(ENLARGED_SIDE) / extent.max(1)).clamp(1, MAX_ZOOM)
}

/// Colours the tiles, and enlarges all of them by one whole factor.
pub(super) fn paint(tiles: &[Tile], palette: &Palette, side: usize) -> Vec<Picture> {
    let largest = tiles.iter().map(|tile| tile.width().max(tile.lines.len())).max().unwrap_or(0);
    let zoom = zoom(largest, side);
    let picture = |tile: &Tile| {
        let line = |values: &Vec<f64>| {
            let cells = values.chunks(tile.channels.unwrap_or(1)).map(|cell| palette.colour(cell));
            vec![cells.flat_map(|colour| std::iter::repeat_n(colour, zoom)).collect(); zoom]
        };
        tile.lines.iter().flat_map(line).collect()
    };
    tiles.iter().map(picture).collect()
}

/// Writes one picture as it is, or several in a grid that is about square. Gives its size.
pub(super) fn write(output: &Location, pictures: &[Picture]) -> Result<(usize, usize)> {
    let gap = if pictures.len() > 1 { GAP } else { 0 };
    let cell_width = pictures.iter().flatten().map(Vec::len).max().unwrap_or(0).max(1) + gap;
    let cell_height = pictures.iter().map(Vec::len).max().unwrap_or(0).max(1) + gap;
    let across = ((pictures.len() * cell_height).div_ceil(cell_width) - 1).isqrt() + 1;
    let down = pictures.len().div_ceil(across);
    let across = pictures.len().div_ceil(down);
    let (width, height) = (across * cell_width + gap, down * cell_height + gap);
    let mut pixels = vec![BACKGROUND; width * height];
    for (place, picture) in pictures.iter().enumerate() {
        let corner =
            (place / across * cell_height + gap) * width + place % across * cell_width + gap;
        for (y, line) in picture.iter().enumerate() {
            pixels[corner + y * width..][..line.len()].copy_from_slice(line);
        }
    }
    let mut file = output.create()?;
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    let encoded = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(pixels.as_flattened())?;
        writer.finish()
    });
    encoded.map_err(io::Error::from)?;
    file.commit().map(|()| (width, height))
}
