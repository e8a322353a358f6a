//! The types in which the function of `apply` takes and gives rows.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use stridewise::{Index, Tensor};
use stridewise_core::choices::choices;

use crate::glue::{Object, OrRaise};
use crate::tensor::{import, is_instance, numpy_view, to_torch};

/// The transforms of torchvision that are meant for NumPy arrays.
const TAKE_ARRAYS: [&str; 6] =
    ["ToImage", "ToPILImage", "ToTensor", "to_image", "to_pil_image", "to_tensor"];

choices! {
    /// `as_`.
    #[derive(Clone, Copy, PartialEq)]
    pub(super) enum RowType for "as_" {
        Numpy = "numpy",
        Pil = "pil",
        Torch = "torch",
    }
}

impl RowType {
    /// A row as the function takes it. Only a picture becomes a PIL image, or has its channels put
    /// first for torch. A clip is a list of PIL images.
    pub fn argument(self, py: Python<'_>, row: Tensor, is_picture: bool) -> PyResult<Object<'_>> {
        let array = |row| numpy_view(py, row);
        let pil_image = |array| py.import("PIL.Image")?.call_method1("fromarray", (array,));
        match (self, row.shape()) {
            (_, []) => array(row)?.call_method0("item"),
            (Self::Torch, [_, _, _]) if is_picture => {
                to_torch(py, &row.permute(&[2, 0, 1]).or_raise()?, Some(true))
            }
            (Self::Torch, [_, _, _, _]) if is_picture => {
                to_torch(py, &row.permute(&[0, 3, 1, 2]).or_raise()?, Some(true))
            }
            (Self::Pil, &[frames, _, _, _]) if is_picture => {
                let frame = |at| self.argument(py, row.index(&[Index::from(at)]).or_raise()?, true);
                (0..frames as isize).map(frame).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
            }
            (Self::Torch, _) => to_torch(py, &row, Some(true)),
            (Self::Pil, [_, _, 1]) if is_picture => {
                pil_image(array(row)?.call_method1("squeeze", (2,))?)
            }
            (Self::Pil, _) if is_picture => pil_image(array(row)?),
            _ => array(row),
        }
    }

    /// A copy of the array that the function gave, since it may fill the same one for its next
    /// row. What it made of a picture is `[height, width, channel]` again.
    pub fn result(self, result: &Object<'_>, of_picture: bool) -> PyResult<Tensor> {
        let py = result.py();
        if self != Self::Numpy && is_instance(result, "PIL.Image", "Image")? {
            let pixels = py.import("numpy")?.call_method1("atleast_3d", (result,))?;
            return import(&pixels, Some(true));
        }
        let row = import(result, Some(true))?;
        let is_planar =
            self != Self::Numpy && of_picture && is_instance(result, "torch", "Tensor")?;
        match row.shape().len() {
            3 if is_planar => row.permute(&[1, 2, 0]).or_raise(),
            4 if is_planar => row.permute(&[0, 2, 3, 1]).or_raise(),
            _ => Ok(row),
        }
    }
}

/// Whether `function` begins with a transform of torchvision's that takes no NumPy array. Those of
/// `transforms.v2` give one back unchanged, as they do anything that they take for no picture.
pub(super) fn needs_pil_or_torch(function: &Object<'_>) -> PyResult<bool> {
    if is_instance(function, "functools", "partial")? {
        return needs_pil_or_torch(&function.getattr("func")?);
    }
    if is_instance(function, "torch.nn", "Sequential")? {
        return function.get_item(0).map_or(Ok(false), |first| needs_pil_or_torch(&first));
    }
    // A function is known by its own name, and an object by those of its classes.
    let classes = function.get_type().mro().into_iter();
    for named in function.hasattr("__name__")?.then(|| function.clone()).into_iter().chain(classes)
    {
        let module = named.getattr_opt("__module__")?.map(|module| module.to_string());
        if module.is_some_and(|module| module.starts_with("torchvision.transforms")) {
            return match named.getattr("__name__")?.extract::<&str>()? {
                "Compose" => {
                    let first = function.getattr("transforms")?.get_item(0);
                    first.map_or(Ok(false), |first| needs_pil_or_torch(&first))
                }
                "Lambda" => needs_pil_or_torch(&function.getattr("lambd")?),
                name => Ok(!TAKE_ARRAYS.contains(&name)),
            };
        }
    }
    Ok(false)
}
