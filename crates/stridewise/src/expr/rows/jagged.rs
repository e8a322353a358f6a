//! A list of tensors that differ in shape, or that has null items: what a step makes of each item.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::{Dims, Index};
use stridewise_core::tensor::Tensor;

use crate::expr::dtypes::{dtype_with, own_dtype};
use crate::expr::value::filled_with;
use crate::expr::{Value, common_dtype};

impl Value {
    /// Whether the row holds nothing but numbers, lists and nulls.
    pub(crate) fn holds_numbers(&self) -> bool {
        match self {
            Self::List(items) => items.iter().all(Self::holds_numbers),
            _ => self.is_null() || self.shape().is_some(),
        }
    }

    /// The shape of a tensor, and of a list of tensors the least one that has room for it.
    pub(crate) fn extents(&self) -> Result<Dims> {
        let Self::List(items) = self else { return Ok(self.form()?.1.into()) };
        let mut longest = Dims::new();
        let mut rank = None;
        for (at, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
            let own = item.extents()?;
            // Lists of nothing but nulls and empty lists do not show all of their axes.
            if item.first_tensor().is_some() && *rank.get_or_insert(own.len()) != own.len() {
                bail!(Value, "item {at} has shape {own:?}, but an earlier one has another rank");
            }
            longest.resize(longest.len().max(own.len()), 0);
            longest.iter_mut().zip(own).for_each(|(longest, own)| *longest = own.max(*longest));
        }
        longest.insert(0, items.len());
        Ok(longest)
    }

    /// The row if it is a tensor, or else the first one in its lists.
    pub(crate) fn first_tensor(&self) -> Option<&Self> {
        match self {
            Self::List(items) => items.iter().find_map(Self::first_tensor),
            _ => self.tensor_form().map(|_| self),
        }
    }

    /// Passes each list and tensor in the row to `visit`, with its indices, outer lists first.
    fn walk(
        &self,
        place: &mut Vec<Index>,
        visit: &mut dyn FnMut(&[Index], &Self) -> Result<()>,
    ) -> Result<()> {
        if !self.is_null() {
            visit(place, self)?;
        }
        for (at, item) in self.parts().enumerate() {
            place.push((at as isize).into());
            item.walk(place, visit)?;
            place.pop();
        }
        Ok(())
    }
}

/// `list` as one tensor, with `number` after the end of each item and in the place of null ones.
/// `known` is the dtype of all such rows, and they have `rank` axes.
pub(in crate::expr) fn padded(
    list: &Value,
    number: Scalar,
    known: Option<DType>,
    rank: Option<usize>,
) -> Result<Tensor> {
    let shape = padded_shape(list, rank)?;
    let mut dtype = known;
    list.walk(&mut Vec::new(), &mut |_, part| {
        if let Some((own, shape)) = part.tensor_form().filter(|_| known.is_none())
            && !shape.contains(&0)
        {
            dtype = Some(common_dtype(dtype.unwrap_or(own), own)?);
        }
        Ok(())
    })?;
    let dtype = dtype_with(dtype.unwrap_or(own_dtype(&[number])), &[number])?;
    let mut whole = filled_with(number, &shape, dtype)?.to_ref().to_tensor()?;
    list.walk(&mut Vec::new(), &mut |place, part| match part.tensor_form() {
        Some(_) => write_at(&mut whole, place, &part.tensor()?),
        None => Ok(()),
    })?;
    Ok(whole)
}

/// For each element of [`padded`], how many of its leading indices name a real item: uint8.
pub(in crate::expr) fn real_depths(list: &Value, rank: Option<usize>) -> Result<Tensor> {
    let shape = padded_shape(list, rank)?;
    let mut depths = Tensor::zeros(&shape, DType::UInt8)?;
    list.walk(&mut Vec::new(), &mut |place, part| {
        let mut real = Dims::from_slice(&shape[place.len()..]);
        let own = part.tensor_form().map_or(&[][..], |(_, own)| own);
        for known in 0..=own.len() {
            real[..known].copy_from_slice(&own[..known]);
            let depth = Scalar::Int((place.len() + known) as i128);
            write_at(&mut depths, place, &filled_with(depth, &real, DType::UInt8)?)?;
        }
        Ok(())
    })?;
    Ok(depths)
}

fn padded_shape(list: &Value, rank: Option<usize>) -> Result<Dims> {
    let mut shape = list.extents()?;
    shape.resize(shape.len().max(rank.unwrap_or(0)), 0);
    Ok(shape)
}

/// Copies `part` to the start of the item of `whole` at `place`.
fn write_at(whole: &mut Tensor, place: &[Index], part: &Tensor) -> Result<()> {
    let corner = part.shape().iter().map(|&extent| Index::from(0..extent as isize));
    let indices: Vec<_> = place.iter().copied().chain(corner).collect();
    Convert::new().run_into(part, &mut whole.to_mut()?.index(&indices)?)
}
