//! `decode_image`.

use std::fs;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::tensor::Tensor;
use stridewise_core::warnings::warn;
use stridewise_media::image::ImageMode;
use stridewise_media::image::codec::{self, ImageHeader, Request};

use super::frames::{as_only_frame, costly_image_step};
use super::{OnBroken, Reading};
use crate::expr::encoded::is_url;
use crate::expr::{Call, Context, Expr, Holds, Outline, Properties, Step, Value};

/// The options of [`Expr::decode_image`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DecodeImage {
    pub(super) request: Request,
    errors: OnBroken,
}

impl Default for DecodeImage {
    fn default() -> Self {
        let request = Request { mode: ImageMode::Rgb, upright: true, max_pixels: Self::MAX_PIXELS };
        Self { request, errors: OnBroken::Raise }
    }
}

impl DecodeImage {
    /// The default of [`max_pixels`](Self::max_pixels), past which Pillow refuses an image too.
    pub const MAX_PIXELS: u64 = 178_956_970;

    /// To upright RGB, with an error for a broken image.
    pub fn new() -> Self {
        Self::default()
    }

    /// The channels of the result.
    pub fn mode(mut self, mode: ImageMode) -> Self {
        self.request.mode = mode;
        self
    }

    /// Whether to turn the image upright, as its EXIF orientation says.
    pub fn exif(mut self, exif: bool) -> Self {
        self.request.upright = exif;
        self
    }

    /// What becomes of an image that is broken, or over the limit.
    pub fn errors(mut self, errors: OnBroken) -> Self {
        self.errors = errors;
        self
    }

    /// An image with more pixels than this is refused from its header.
    pub fn max_pixels(mut self, max_pixels: u64) -> Self {
        self.request.max_pixels = max_pixels;
        self
    }

    /// Stands for an `error` that may quote `contents`. A row can name any file, such as a key.
    fn unquoted(&self, error: Error, contents: &[u8]) -> Error {
        let limit = self.request.max_pixels;
        let is_too_large = |header: ImageHeader| header.height as u64 * header.width as u64 > limit;
        match codec::image_format(contents) {
            _ if error.kind() != ErrorKind::Format => error,
            None => error!(Format, "not a JPEG, PNG, WebP, GIF, TIFF or BMP image"),
            Some(format) if codec::image_header(contents).is_ok_and(is_too_large) => error!(
                Format,
                "{format} image: it is over max_pixels={limit}; raise max_pixels if the file can \
                 be trusted"
            ),
            Some(format) => {
                error!(Format, "{format} image: the file is truncated, damaged or unsupported")
            }
        }
    }

    /// [`Self::decode`], with what `errors` makes of a failure.
    fn run_one(&self, row: &Context<'_>, lists: Option<usize>) -> Result<Value> {
        let mut error = match self.decode(row, lists) {
            Ok(pixels) => return Ok(pixels.into()),
            Err(error) => error,
        };
        let place = row.stored_place(0);
        if let Some(place) = &place {
            error = error.within(place);
        }
        match (error.kind(), self.errors) {
            (ErrorKind::Format, OnBroken::Null) => {
                let message = match (place, row.row_name()) {
                    (Some(_), _) => error.to_string(),
                    (None, Some(name)) => format!("{name}: {error}"),
                    (None, None) => format!("{error} (errors=\"raise\" would name the row)"),
                };
                warn(format!("decode_image made a broken image a null row: {message}"));
                Ok(Value::Null)
            }
            (ErrorKind::Format, OnBroken::Raise) => {
                bail!(Format, "{error} (errors=\"null\" would make it a null row)")
            }
            // A lack of memory or a missing file is no fault of the image, and may not recur.
            _ => Err(error),
        }
    }

    /// The pixels of the one file that `row` sees. It lies within so many `lists`, if that is known.
    fn decode(&self, row: &Context<'_>, lists: Option<usize>) -> Result<Tensor> {
        let reading = |[height, width]: [usize; 2]| {
            let lists = lists?;
            let channels = self.request.mode.channels().unwrap_or(1);
            let reading = row.reading(&as_only_frame(&[height, width, channels], lists))?;
            // A clip's frames may be joined into one tensor, which could not be told for reduced.
            Some(if lists == 0 { reading } else { Reading::exactly(reading.part) })
        };
        let is_named = || {
            let mut earlier = std::iter::successors(Some(row.expr()), |expr| expr.inputs().first());
            matches!(row.input(0), Value::Text(_)) || earlier.any(Expr::fetches)
        };
        let decode = |bytes: &[u8]| {
            codec::decode(bytes, &self.request, &reading)
                .map_err(|error| if is_named() { self.unquoted(error, bytes) } else { error })
        };
        match row.input(0) {
            Value::Bytes(bytes) => decode(bytes.as_slice()),
            // A URL may hold a secret, so it is not quoted.
            Value::Text(path) if is_url(path) => bail!(
                Value,
                "the row is a URL, and only local files are read by path; \
                 open a bucket's images with open_files"
            ),
            Value::Text(path) => read_file(path)
                .and_then(|bytes| decode(&bytes))
                .map_err(|error| error.within(format_args!("{path:?}"))),
            array => {
                let array = array.tensor()?;
                check_array(Some(array.dtype()), Some(array.shape().len()))?;
                decode(array.to_contiguous()?.as_slice()?)
            }
        }
    }
}

impl Expr {
    /// The `[height, width, channel]` pixels of a JPEG, PNG, WebP, BMP, TIFF or GIF, which is known
    /// by its content. The row holds its bytes, Hugging Face's image struct, or a local file's path.
    /// The struct's path is not followed in a table from a URL. A list of files gives a clip.
    ///
    /// ```
    /// use stridewise::{DecodeImage, Field, RandomResizedCrop, col};
    ///
    /// let photo = col("image").decode_image(DecodeImage::new());
    /// let view = photo.random_resized_crop(RandomResizedCrop::to(224, 224).scale(0.2, 1.0));
    /// assert_eq!(
    ///     view.to_string(),
    ///     "col('image').decode_image().random_resized_crop((224, 224), scale=(0.2, 1.0))"
    /// );
    /// let pixels = Field::new().source(view);
    /// ```
    pub fn decode_image(&self, options: DecodeImage) -> Self {
        let (request, default) = (options.request, DecodeImage::new());
        let call = Call::new("decode_image")
            .keyword("mode", request.mode.name(), default.request.mode.name())
            .keyword("exif", request.upright, default.request.upright)
            .keyword("errors", options.errors.name(), default.errors.name())
            .keyword("max_pixels", request.max_pixels, default.request.max_pixels);
        self.then(call, options)
    }
}

impl Step for DecodeImage {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.request.max_pixels == 0 {
            bail!(Value, "max_pixels must be at least 1");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        costly_image_step()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].each_item(|file| {
            if !(file.may_hold(Holds::Bytes) || file.may_hold(Holds::Text)) {
                let array = file.tensors()?;
                check_array(array.dtype, array.rank)?;
            }
            let dtype = (self.request.mode != ImageMode::Unchanged).then_some(DType::UInt8);
            Ok(Outline::unmeasurable(dtype, Some(3)))
        })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let lists = depth_of_files(row.input(0));
        row.each_item(&|file| self.run_one(file, lists))
    }
}

/// The number of lists around the files in a row, if it is the same for all.
fn depth_of_files(row: &Value) -> Option<usize> {
    let Value::List(items) = row else { return Some(0) };
    let mut depths = items.iter().filter(|item| !item.is_null()).map(depth_of_files);
    let first = depths.next()??;
    depths.all(|depth| depth == Some(first)).then_some(first + 1)
}

/// An array stands for bytes only if it is a vector of uint8.
fn check_array(dtype: Option<DType>, rank: Option<usize>) -> Result<()> {
    if dtype.is_some_and(|dtype| dtype != DType::UInt8) || rank.is_some_and(|rank| rank != 1) {
        bail!(
            Type,
            "the rows are numbers, not the bytes or the paths of image files; \
             pixels that are stored as arrays need no decoding"
        );
    }
    Ok(())
}

fn read_file(path: &str) -> Result<Vec<u8>> {
    // A pipe or a device might never end.
    if !fs::metadata(path)?.is_file() {
        bail!(Io, "not a regular file");
    }
    Ok(fs::read(path)?)
}
