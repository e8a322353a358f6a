//! Daft's tensors, embeddings and images, which share one extension name.

use arrow_array::StructArray;
use arrow_schema::{DataType, Field};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use stridewise_core::error::{Result, bail, error};

use super::{Description, Storage, extent, metadata, shape, shaped};
use crate::column::arrow::decoder::{Decoded, Reading};
use crate::column::arrow::flat::{Extents, read_variable};

pub(super) const NAME: &str = "daft.super_extension";

#[derive(Deserialize)]
enum Kind {
    Tensor(IgnoredAny),
    FixedShapeTensor(IgnoredAny, Vec<Option<i64>>),
    Embedding(IgnoredAny, i64),
    Image(IgnoredAny),
    /// The mode, height and width.
    FixedShapeImage(String, i64, i64),
}

/// `None` for Daft's other types, such as sparse tensors and pickled objects.
pub(super) fn describe(field: &Field) -> Result<Option<Description>> {
    let Ok(stated) = metadata::<Value>(field) else { return Ok(None) };
    // Older releases wrote the type alone.
    let Ok(kind) = Kind::deserialize(stated.get("datatype").unwrap_or(&stated)) else {
        return Ok(None);
    };
    let storage = match kind {
        Kind::Tensor(_) => shaped(field, None)?,
        Kind::FixedShapeTensor(_, stated) => Storage::Fixed(shape(&stated)?),
        Kind::Embedding(_, length) => Storage::Fixed([extent(length)?][..].into()),
        Kind::FixedShapeImage(mode, height, width) => {
            // A letter for each channel, then the depth: L, LA16, RGB32F.
            let channels = mode.chars().take_while(char::is_ascii_alphabetic).count();
            Storage::Fixed([extent(height)?, extent(width)?, channels][..].into())
        }
        Kind::Image(_) => match field.data_type() {
            DataType::Struct(children) if let Some((data, _)) = children.find("data") => {
                Storage::Image { data }
            }
            other => bail!(Value, "expected a struct with an image's data, found {other}"),
        },
    };
    Ok(Some(storage.into()))
}

/// Reads images as `[height, width, channel]`.
pub(in crate::column::arrow) fn read_images(
    rows: &StructArray,
    data: usize,
    reading: &Reading,
) -> Result<Decoded> {
    let axis = |name| {
        Extents::new(
            rows.column_by_name(name).ok_or_else(|| error!(Value, "images have no {name}"))?,
        )
    };
    let axes = [axis("height")?, axis("width")?, axis("channel")?];
    read_variable(rows, rows.column(data), Some(3), reading, |row, shape| {
        axes.iter().try_for_each(|axis| axis.append(row..row + 1, shape)).map(|()| true)
    })
}
