//! Samples a tensor down to the numbers that a picture of it needs.

use stridewise::{Convert, DType, Index, Result, Tensor};
use stridewise_core::dtype::Kind;
use stridewise_core::interrupt::checkpoint;

/// The counts of channels that make an image: grey, RGB and RGBA.
const CHANNELS: [usize; 3] = [1, 3, 4];

/// Lines of cells, which may differ in length.
#[derive(Default)]
pub(super) struct Tile {
    pub lines: Vec<Vec<f64>>,
    /// The numbers in a cell if this is an image, and `None` if it is a heat map.
    pub channels: Option<usize>,
    /// Whether the numbers were uint8, whose range is known.
    pub is_bytes: bool,
}

/// Up to `limit` of the vectors, matrices or channel-last images in `tensor`, from `start` on.
pub(super) fn planes(tensor: &Tensor, start: usize, limit: usize) -> Result<Vec<Tensor>> {
    let (rank, is_channels_first) = match *tensor.shape() {
        [.., _, _, last] if CHANNELS.contains(&last) => (3, false),
        [.., first, _, _] if CHANNELS.contains(&first) => (3, true),
        ref shape => (shape.len().min(2) as isize, false),
    };
    let axes: Vec<_> = (-rank..0).collect();
    let all = tensor.along(&axes, false)?;
    let planes = (start..all.along().len()).take(limit).filter_map(|number| all.get(number));
    planes
        .map(|plane| if is_channels_first { plane.permute(&[1, 2, 0]) } else { Ok(plane) })
        .collect()
}

/// A channel-last image, thinned to at most `side` pixels each way. It holds no memory beyond that.
pub(super) fn shrunk(image: Tensor, side: usize) -> Result<Tensor> {
    let step = image.shape()[0].max(image.shape()[1]).div_ceil(side);
    if step <= 1 {
        return Ok(image);
    }
    Convert::new().run(&image.index(&[every(step), every(step)])?)
}

fn every(step: usize) -> Index {
    Index::Slice { start: None, stop: None, step: step as isize }
}

impl Tile {
    /// A tile of at most `side` cells each way for each of [`planes`]. All are thinned alike, so
    /// that their sizes can be compared.
    pub fn of_each(planes: &[Option<Tensor>], side: usize) -> Result<Vec<Self>> {
        let step = |axis: usize| {
            let extents = planes.iter().flatten().filter_map(|plane| plane.shape().get(axis));
            extents.max().map_or(1, |extent| extent.div_ceil(side).max(1))
        };
        let steps = [step(0), step(1)];
        let tile = |plane: &Option<Tensor>| match plane {
            Some(plane) if plane.layout().size() > 0 => Self::of_plane(plane, steps, side),
            _ => Ok(Self::default()),
        };
        planes.iter().map(tile).collect()
    }

    fn of_plane(plane: &Tensor, steps: [usize; 2], side: usize) -> Result<Self> {
        let is_bytes = plane.dtype() == DType::UInt8;
        let channels = match *plane.shape() {
            [_, _, channels] => Some(channels),
            [_, _] => is_bytes.then_some(1),
            _ => {
                // A vector is wrapped into a square.
                let values = sample(plane, &[plane.layout().size().div_ceil(side * side)])?;
                let lines = values.chunks((values.len() - 1).isqrt() + 1).map(Vec::from).collect();
                return Ok(Self { lines, ..Self::default() });
            }
        };
        // An image keeps its proportions, and a long, thin matrix would vanish if it did.
        let steps = if channels.is_some() { [steps[0].max(steps[1]); 2] } else { steps };
        let width = plane.shape()[1].div_ceil(steps[1]) * channels.unwrap_or(1);
        let lines = sample(plane, &steps)?.chunks(width).map(Vec::from).collect();
        Ok(Self { lines, channels, is_bytes })
    }

    /// One heat map with a line for each vector or number.
    pub fn of_lines(rows: &[Option<Tensor>], side: usize) -> Result<Vec<Self>> {
        let longest = rows.iter().flatten().map(|row| row.layout().size()).max().unwrap_or(0);
        let step = longest.div_ceil(side).max(1);
        let line =
            |row: &Option<Tensor>| row.as_ref().map_or(Ok(Vec::new()), |row| sample(row, &[step]));
        Ok(vec![Self { lines: rows.iter().map(line).collect::<Result<_>>()?, ..Self::default() }])
    }

    /// The cells in its longest line.
    pub fn width(&self) -> usize {
        self.lines.iter().map(Vec::len).max().unwrap_or(0) / self.channels.unwrap_or(1)
    }
}

/// The elements at these steps along the leading axes; of complex ones, their magnitudes.
fn sample(tensor: &Tensor, steps: &[usize]) -> Result<Vec<f64>> {
    checkpoint()?;
    let index: Vec<_> = steps.iter().take(tensor.shape().len()).map(|&step| every(step)).collect();
    let (some, dtype) = (tensor.index(&index)?, tensor.dtype());
    let numbers =
        |tensor: &Tensor| Convert::new().dtype(DType::Float64).run(tensor)?.to_vec::<f64>();
    if dtype.kind() != Kind::Complex {
        return numbers(&some);
    }
    let parts = numbers(&some.to_contiguous()?.reshape(&[-1])?.reinterpret(dtype.component())?)?;
    Ok(parts.chunks(2).map(|pair| pair[0].hypot(pair[1])).collect())
}
