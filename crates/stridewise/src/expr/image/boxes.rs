//! `boxes_in`.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::BoxFormat;
use super::chain::Augment;
use super::file::was_transposed;
use super::geometry::Geometry;
use super::views::Views;
use crate::expr::{Call, Context, Expr, Outline, Step, Value};

impl Expr {
    /// These boxes as float32 `[n, 4]`, moved as `image` crops, flips, pads and resizes its pixels,
    /// and clipped to it. A box that is cropped away stays, with no area. Where the image is null, so
    /// are its boxes.
    ///
    /// An inverted box is an error, and so is one that fits the image only as it was stored, before
    /// it was turned upright.
    pub fn boxes_in(&self, image: impl Into<Expr>, format: BoxFormat) -> Self {
        let call = Call::new("boxes_in").argument(image.into());
        self.then(
            call.keyword("format", format.name(), BoxFormat::default().name()),
            BoxesIn(format),
        )
    }
}

/// Annotations often pass the edge of their image by a rounding error, of up to this many pixels.
const OVERHANG: f64 = 1.0;

struct BoxesIn(BoxFormat);

impl BoxesIn {
    /// Refuses boxes that cannot be what `format` and the image say that they are.
    fn check_boxes(
        &self,
        row: &Context<'_>,
        boxes: &[[f64; 4]],
        geometry: &Geometry,
    ) -> Result<()> {
        let [height, width] = [0, 1].map(|axis| geometry.original[axis] as f64);
        for stored @ &[left, top, third, fourth] in boxes {
            let (right, bottom, remedy) = match self.0 {
                BoxFormat::Xywh => {
                    (left + third, top + fourth, "its width and height must not be negative")
                }
                BoxFormat::Xyxy => {
                    (third, fourth, "if it holds a width and a height, give format=\"xywh\"")
                }
            };
            if right < left || bottom < top {
                bail!(Value, "box {stored:?} is inverted in format={:?}: {remedy}", self.0.name());
            }
            let fits =
                |width: f64, height: f64| right <= width + OVERHANG && bottom <= height + OVERHANG;
            if !fits(width, height)
                && fits(height, width)
                && was_transposed(row.of_input(1), geometry.original)?
            {
                bail!(
                    Value,
                    "box {stored:?} fits the image as it is stored, {height} x {width}, but not once \
                     it is turned upright: if the boxes were drawn on the stored pixels, give \
                     decode_image(exif=False)"
                );
            }
        }
        Ok(())
    }
}

impl Step for BoxesIn {
    fn check(&self, inputs: &[Expr]) -> Result<()> {
        for image in std::iter::successors(Some(&inputs[1]), |expr| expr.call().receiver.as_ref()) {
            if image.step_as::<Augment>().is_some_and(|step| step.what.warps()) {
                bail!(
                    Value,
                    "boxes cannot follow {}, which shears and rotates: use color_jitter instead",
                    image.call().name
                );
            }
            if image.step_as::<Views>().is_some() {
                bail!(Value, "for the boxes of each view, write boxes_in(image).views(n)");
            }
        }
        Ok(())
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[1].tensors()?;
        Ok(Outline { dtype: Some(DType::Float32), rank: Some(2), ..inputs[0].tensors()? })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let count = match inputs[0] {
            // An empty list says nothing of what it would have held.
            [0] | [0, _] => 0,
            [4] => 1,
            [count, 4] => *count,
            shape => bail!(Value, "boxes have shape [n, 4], not {shape:?}"),
        };
        Ok(Dims::from_slice(&[count, 4]))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.input(1).is_null() {
            return Ok(Value::Null);
        }
        let stored = row.input(0).tensor()?;
        let count = self.shape(&[stored.shape()])?[0];
        let geometry = Geometry::of(row.of_input(1))?;
        let mut boxes = Convert::new().dtype(DType::Float64).run(&stored)?;
        self.check_boxes(row, boxes.as_slice::<f64>()?.as_chunks().0, &geometry)?;
        for [left, top, right, bottom] in boxes.to_mut()?.as_mut_slice::<f64>()?.as_chunks_mut().0 {
            for (axis, start, end) in [(0, top, bottom), (1, left, right)] {
                // In the format xywh, the far edge counts from the near one.
                let origin = |start: f64| if self.0 == BoxFormat::Xywh { start } else { 0.0 };
                let [near, far] = geometry.follow(axis, [*start, *end + origin(*start)]);
                (*start, *end) = (near, far - origin(near));
            }
        }
        Convert::new()
            .dtype(DType::Float32)
            .run(&boxes)?
            .reshape(&[count as isize, 4])
            .map(Value::from)
    }
}
