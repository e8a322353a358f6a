//! `Expr`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use stridewise::expr::Call;
use stridewise::{DecodeImage, Edge, Expr, RandomResizedCrop, Resize, Scalar};

use super::arguments::{self, ColumnArgument, crop_size, to_object, to_objects};
use super::function::{PyFunction, functions_in};
use super::image;
use crate::glue::{Function, Object, OrRaise};
use crate::tensor::{Count, Indices, Number, PyDType};

/// How one row is made from stored columns. A Field takes one as its `source`.
///
/// `col` and `concat_list` start one, and each method gives a new one. Expressions compare by value
/// and pickle. An argument that names a column may be an expression. A number takes the column's
/// dtype, which is widened if it does not fit.
#[pyclass(name = "Expr", module = "stridewise", frozen, eq, hash)]
pub(crate) struct PyExpr(pub Expr, Vec<Py<Function>>);

impl PyExpr {
    /// It owns the functions that `expression` knows only weakly, and must be made while another does.
    pub(super) fn new(py: Python<'_>, expression: Expr) -> PyResult<Self> {
        functions_in(py, &expression).map(|functions| Self(expression, functions))
    }

    pub(super) fn checked(expression: Expr) -> PyResult<Self> {
        expression.check().or_raise()?;
        Python::attach(|py| Self::new(py, expression))
    }
}

impl PartialEq for PyExpr {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Hash for PyExpr {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

#[pymethods]
impl PyExpr {
    /// A part of the first axis, as `row[start:stop]`.
    #[pyo3(signature = (start, stop=None))]
    fn slice(&self, start: Option<isize>, stop: Option<isize>) -> PyResult<Self> {
        Self::checked(self.0.slice(start.unwrap_or(0), stop))
    }

    /// The row as `dtype`. Timestamps, dates and durations cast to int64 in their own unit, and
    /// decimals to floats.
    fn cast(&self, dtype: PyDType) -> PyResult<Self> {
        Self::checked(self.0.cast(dtype.0))
    }

    /// The row where `condition`, a column of its shape, is not zero, and `other` elsewhere.
    #[pyo3(name = "where")]
    fn where_(&self, condition: ColumnArgument, other: Number) -> PyResult<Self> {
        Self::checked(self.0.where_(condition.0, other.0))
    }

    /// A row of the same shape and dtype, filled with `value`.
    fn full_like(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.full_like(value.0))
    }

    /// The row with `value` in the place of null elements, or of a null scalar.
    fn fill_null(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.fill_null(value.0))
    }

    /// The row with its inner lists padded to the longest among them. A Field's mask is false on
    /// that padding.
    #[pyo3(signature = (value=Number(Scalar::Int(0))), text_signature = "(self, value=0)")]
    fn pad_jagged(&self, value: Number) -> PyResult<Self> {
        Self::checked(self.0.pad_jagged(value.0))
    }

    /// The table's rows at `offsets` from this one, stacked.
    ///
    /// Past the table's end, or a change in the column `within`, the nearest row repeats, or `edge`
    /// is a number to fill with. A value of `within` that comes back later raises. It applies only
    /// directly to `col`, in a Loader over a Table.
    #[pyo3(
        signature = (offsets, *, within=None, edge=None),
        text_signature = "(self, offsets, *, within=None, edge='repeat')"
    )]
    fn window(
        &self,
        offsets: Indices,
        within: Option<ColumnArgument>,
        edge: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let edge = edge.map_or(Ok(Edge::Repeat), arguments::edge)?;
        Self::checked(self.0.window(&offsets, within.map(|column| column.0), edge))
    }

    /// For each offset of a `window`, whether it is a row of its own: bool `[len(offsets)]`.
    fn in_bounds(&self) -> PyResult<Self> {
        Self::checked(self.0.in_bounds())
    }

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
        signature = (mode="RGB", *, exif=true, errors="raise", max_pixels=image::MAX_PIXELS),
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
        let mut options = match image::size(size)? {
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
        let (height, width) = image::size(size)?;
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

    /// The array `fn(row, *others)`, with a NumPy Generator last if `random`.
    ///
    /// Each argument is a read-only NumPy array, a number, bytes or a str. A null row stays null
    /// without a call, and None makes one. A Loader calls `fn` on several threads.
    ///
    /// `as_` may also be "pil" or "torch", which torchvision's transforms need. A picture then
    /// arrives as a PIL image or a `[channel, height, width]` tensor, and the result is turned back.
    #[pyo3(
        signature = (r#fn, *, as_="numpy", with_columns=None, random=false, key=0),
        text_signature = "(self, fn, *, as_='numpy', with_columns=(), random=False, key=0)"
    )]
    fn apply(
        &self,
        r#fn: &Object<'_>,
        as_: &str,
        with_columns: Option<&Object<'_>>,
        random: bool,
        key: u64,
    ) -> PyResult<Self> {
        let with_columns = with_columns.map(arguments::held).transpose()?;
        let others = with_columns.as_ref().map_or(Ok(Vec::new()), arguments::columns)?;
        let pictures = [&self.0].into_iter().chain(&others).map(Expr::is_image).collect();
        let owned = Function::new(r#fn, "apply")?;
        let function = PyFunction::new(&owned, as_.parse().or_raise()?, pictures)?;
        Self::checked(self.0.apply(Arc::new(function), &others, random, key))
    }

    /// Unpickling makes the last call again.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Object<'py>, Bound<'py, PyTuple>)> {
        let Call { receiver, name, arguments, keywords } = self.0.call();
        let mut arguments = to_objects(py, arguments)?;
        let Some(receiver) = receiver else {
            return Ok((py.import("stridewise")?.getattr(*name)?, PyTuple::new(py, arguments)?));
        };
        let named = PyDict::new(py);
        for (name, value) in keywords {
            named.set_item(name, to_object(py, value)?)?;
        }
        arguments.insert(0, name.into_pyobject(py)?.into_any());
        let caller = py.import("operator")?.getattr("methodcaller")?;
        let caller = caller.call(PyTuple::new(py, arguments)?, Some(&named))?;
        Ok((caller, PyTuple::new(py, [Self::new(py, receiver.clone())?])?))
    }

    /// An expression never changes, and its functions are known by their identity.
    fn __deepcopy__<'py>(this: Bound<'py, Self>, memo: &Object<'py>) -> Bound<'py, Self> {
        _ = memo;
        this
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.1.iter().try_for_each(|function| visit.call(function))
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
