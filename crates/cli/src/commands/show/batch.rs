//! Draws a batch that is in memory, for Python's `stridewise.show`.

use stridewise::{Convert, DType, Index, Result, Tensor};
use stridewise_core::error::bail;
use stridewise_store::location::Location;

use super::colours::Palette;
use super::tile::{self, Tile};
use super::{MOST_TILES, sheet};

/// One entry of a batch.
pub enum BatchValue {
    /// Its first axis counts the rows.
    Stacked(Tensor),
    /// A tensor for each row.
    Listed(Vec<Tensor>),
}

/// How a batch is drawn.
pub struct BatchSheet {
    /// What was taken from float pixels: one number, or one for each channel.
    pub mean: Option<Vec<f64>>,
    /// What they were then divided by.
    pub std: Option<Vec<f64>>,
    /// The most tiles of each entry.
    pub limit: usize,
}

impl BatchSheet {
    /// Writes a PNG of those `values` that hold images, clips or masks.
    pub fn draw(&self, values: &[BatchValue], output: &Location) -> Result<()> {
        sheet::check_name(output)?;
        if !(1..=MOST_TILES.into()).contains(&self.limit) {
            bail!(Value, "limit is from 1 to {MOST_TILES}, not {}", self.limit);
        }
        let groups = values.iter().map(|value| self.planes(value)).collect::<Result<Vec<_>>>()?;
        let count = groups.iter().map(Vec::len).sum();
        if count == 0 {
            bail!(Value, "the batch has no pictures: no entry has rows with a height and a width");
        }
        let side = sheet::tile_side(count);
        // An entry of small views is enlarged no further than that of the largest.
        let extents = groups.iter().flatten().flat_map(|plane| plane.shape().iter().take(2));
        let largest = extents.max().map_or(1, |&extent| extent.max(1));
        let side = side.min(largest * sheet::zoom(largest, side));
        let mut pictures = Vec::new();
        for planes in groups {
            let is_undone = (self.mean.is_some() || self.std.is_some())
                && planes.iter().all(|plane| plane.dtype().is_float() && plane.shape().len() == 3);
            let shown =
                |plane| if is_undone { self.undone(&plane).map(Some) } else { Ok(Some(plane)) };
            let tiles =
                Tile::of_each(&planes.into_iter().map(shown).collect::<Result<Vec<_>>>()?, side)?;
            let palette = if is_undone {
                Palette::for_images(self.white())
            } else {
                Palette::for_tiles(&tiles)
            };
            pictures.extend(sheet::paint(&tiles, &palette, side));
        }
        sheet::write(output, &pictures).map(drop).map_err(|error| error.within(output))
    }

    /// The first images or masks of an entry. Rows are taken apart first, or three masks would pass
    /// for the channels of one image.
    fn planes(&self, value: &BatchValue) -> Result<Vec<Tensor>> {
        let rows = match value {
            BatchValue::Listed(rows) => rows.clone(),
            BatchValue::Stacked(rows) => {
                let count = rows.shape().first().map_or(0, |&count| count.min(self.limit));
                (0..count as isize)
                    .map(|row| rows.index(&[Index::At(row)]))
                    .collect::<Result<_>>()?
            }
        };
        let mut planes = Vec::new();
        // Rows of `[n, 4]` are boxes.
        for row in rows.iter().filter(|row| !matches!(row.shape(), [] | [_] | [_, 4])) {
            planes.extend(tile::planes(row, 0, self.limit - planes.len())?);
        }
        Ok(planes)
    }

    /// A channel-last image as it was before it was normalised.
    fn undone(&self, image: &Tensor) -> Result<Tensor> {
        let mut convert = Convert::new().dtype(DType::Float32);
        if let Some(std) = &self.std {
            convert = convert.scale(std.clone());
        }
        if let Some(mean) = &self.mean {
            convert = convert.mean(mean.iter().map(|mean| -mean).collect::<Vec<_>>());
        }
        convert.run(image)
    }

    /// The full level of such an image. A mean or a deviation above 1 was taken of unscaled bytes.
    fn white(&self) -> f64 {
        let mut numbers = self.mean.iter().chain(&self.std).flatten();
        if numbers.any(|&number| number > 1.0) { 255.0 } else { 1.0 }
    }
}
