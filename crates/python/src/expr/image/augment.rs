//! The steps that augment an image.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use stridewise::expr::{ColorJitter, Fill, GaussianBlur, Jitter, RandomErase};

use crate::expr::PyExpr;
use crate::glue::Object;
use crate::tensor::{Count, Number, within};

#[pymethods]
impl PyExpr {
    /// The uint8 image with its colours changed by random amounts and in a random order, as by
    /// torchvision's ColorJitter, with probability `p`.
    ///
    /// Each is `(min, max)`, or a number for that much either way. The first three are factors, of
    /// which 1 changes nothing, and `hue` is a share of the circle, from -0.5 to 0.5.
    #[pyo3(
        signature = (brightness=None, contrast=None, saturation=None, hue=None, *, p=1.0, key=0),
        text_signature = "(self, brightness=0, contrast=0, saturation=0, hue=0, *, p=1, key=0)"
    )]
    fn color_jitter(
        &self,
        brightness: Option<&Object<'_>>,
        contrast: Option<&Object<'_>>,
        saturation: Option<&Object<'_>>,
        hue: Option<&Object<'_>>,
        p: f64,
        key: u64,
    ) -> PyResult<Self> {
        let options = ColorJitter::new()
            .brightness(jitter(brightness, "brightness")?)
            .contrast(jitter(contrast, "contrast")?)
            .saturation(jitter(saturation, "saturation")?)
            .hue(jitter(hue, "hue")?);
        Self::checked(self.0.color_jitter(options.p(p).key(key)))
    }

    /// The uint8 image in grey, with probability `p`. It keeps its channels.
    #[pyo3(signature = (*, p=1.0, key=0), text_signature = "(self, *, p=1, key=0)")]
    fn grayscale(&self, p: f64, key: u64) -> PyResult<Self> {
        Self::checked(self.0.grayscale(p, key))
    }

    /// The uint8 image with its levels from `threshold` up inverted, with probability `p`.
    #[pyo3(
        signature = (threshold=128.0, *, p=1.0, key=0),
        text_signature = "(self, threshold=128, *, p=1, key=0)"
    )]
    fn solarize(&self, threshold: f64, p: f64, key: u64) -> PyResult<Self> {
        Self::checked(self.0.solarize(threshold, p, key))
    }

    /// The uint8 image blurred as by torchvision's GaussianBlur, with probability `p`.
    ///
    /// `kernel_size` is odd: an int, or `(width, height)`. `sigma` is a number, or the range that it
    /// is drawn from.
    #[pyo3(
        signature = (kernel_size, sigma=None, *, p=1.0, key=0),
        text_signature = "(self, kernel_size, sigma=(0.1, 2.0), *, p=1, key=0)"
    )]
    fn gaussian_blur(
        &self,
        kernel_size: &Object<'_>,
        sigma: Option<&Object<'_>>,
        p: f64,
        key: u64,
    ) -> PyResult<Self> {
        let (width, height) = pair(counts(kernel_size, "kernel_size")?, "kernel_size")?;
        let mut options = GaussianBlur::new(width).height(height).p(p).key(key);
        if let Some(sigma) = sigma {
            let (least, greatest) = pair(floats(sigma, "sigma")?, "sigma")?;
            options = options.sigma(least, greatest);
        }
        Self::checked(self.0.gaussian_blur(options))
    }

    /// The uint8 image after `num_ops` random operations of one `magnitude`, from 0 to 30, as by
    /// torchvision's RandAugment. Boxes cannot follow it.
    #[pyo3(
        signature = (num_ops=Count::new(2), magnitude=Count::new(9), *, key=0),
        text_signature = "(self, num_ops=2, magnitude=9, *, key=0)"
    )]
    fn rand_augment(&self, num_ops: Count, magnitude: Count, key: u64) -> PyResult<Self> {
        Self::checked(self.0.rand_augment(
            num_ops.get("num_ops")?,
            magnitude.get("magnitude")?,
            key,
        ))
    }

    /// The uint8 image after one random operation of a random magnitude, as by torchvision's
    /// TrivialAugmentWide. Boxes cannot follow it.
    #[pyo3(signature = (*, key=0))]
    fn trivial_augment(&self, key: u64) -> PyResult<Self> {
        Self::checked(self.0.trivial_augment(key))
    }

    /// The image with a random part overwritten, as by torchvision's RandomErasing, with
    /// probability `p`.
    ///
    /// `scale` bounds the part's share of the area, and `ratio` its height over its width. `value`
    /// is in the pixels' units: a number, one for each channel, or "random".
    #[pyo3(
        signature = (*, p=0.5, scale=None, ratio=None, value=None, key=0),
        text_signature = "(self, *, p=0.5, scale=(0.02, 0.33), ratio=(0.3, 3.3), value=0, key=0)"
    )]
    fn random_erase(
        &self,
        p: f64,
        scale: Option<[f64; 2]>,
        ratio: Option<[f64; 2]>,
        value: Option<&Object<'_>>,
        key: u64,
    ) -> PyResult<Self> {
        let mut options = RandomErase::new().p(p).value(fill(value)?).key(key);
        if let Some([least, greatest]) = scale {
            options = options.scale(least, greatest);
        }
        if let Some([least, greatest]) = ratio {
            options = options.ratio(least, greatest);
        }
        Self::checked(self.0.random_erase(options))
    }

    /// The image within a border of `value`, which is a number or one for each channel.
    ///
    /// As in torchvision, `padding` is an int, `(left and right, top and bottom)`, or
    /// `(left, top, right, bottom)`.
    #[pyo3(signature = (padding, value=None), text_signature = "(self, padding, value=0)")]
    fn pad(&self, padding: &Object<'_>, value: Option<&Object<'_>>) -> PyResult<Self> {
        Self::checked(self.0.pad(&counts(padding, "padding")?, fill(value)?))
    }

    /// `n` independent draws of the random steps so far, along a new first axis, from one decoding.
    ///
    /// Two expressions get the same draws, as an image and its mask must, only if their `n` and their
    /// `key` are equal.
    #[pyo3(signature = (n, *, key=0))]
    fn views(&self, n: Count, key: u64) -> PyResult<Self> {
        Self::checked(self.0.views(n.get("n")?, key))
    }
}

/// The items of a sequence, or else the one thing that the argument called `name` is.
fn one_or_more<T>(
    obj: &Object<'_>,
    name: &str,
    read: impl Fn(&Object<'_>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let items = match obj.len() {
        Ok(len) => (0..len).map(|at| read(&obj.get_item(at)?)).collect(),
        Err(_) => read(obj).map(|only| vec![only]),
    };
    items.map_err(|error| within(obj.py(), error, name))
}

pub(super) fn floats(obj: &Object<'_>, name: &str) -> PyResult<Vec<f64>> {
    one_or_more(obj, name, |item| Ok(item.extract::<Number>()?.0.to_f64()))
}

fn counts(obj: &Object<'_>, name: &str) -> PyResult<Vec<usize>> {
    one_or_more(obj, name, |item| item.extract::<Count>()?.get("it"))
}

/// Two numbers, or one twice.
fn pair<T: Copy>(numbers: Vec<T>, name: &str) -> PyResult<(T, T)> {
    match numbers[..] {
        [both] => Ok((both, both)),
        [first, second] => Ok((first, second)),
        _ => Err(PyValueError::new_err(format!(
            "{name} is one number or two, not {}",
            numbers.len()
        ))),
    }
}

fn jitter(obj: Option<&Object<'_>>, name: &str) -> PyResult<Jitter> {
    let numbers = obj.map_or(Ok(vec![0.0]), |obj| floats(obj, name))?;
    if let [amount] = numbers[..] {
        Ok(amount.into())
    } else {
        pair(numbers, name).map(Jitter::from)
    }
}

fn fill(value: Option<&Object<'_>>) -> PyResult<Fill> {
    let Some(value) = value else { return Ok(Fill::default()) };
    if !value.is_instance_of::<PyString>() {
        return one_or_more(value, "value", |item| Ok(item.extract::<Number>()?.0))
            .map(Fill::Levels);
    }
    match value.extract::<&str>()? {
        "random" => Ok(Fill::Random),
        other => Err(PyValueError::new_err(format!(
            "value is a number, one for each channel, or \"random\", not {other:?}"
        ))),
    }
}
