//! One value of any type, as JSON and as a few words.

use arrow_array::temporal_conversions as calendar;
use serde_json::{Value, json};
use stridewise::{DType, Index, Result, Scalar, Tensor};
use stridewise_core::dtype::Kind;
use stridewise_core::interrupt::checkpoint;
use stridewise_media::image::codec::{ImageHeader, image_header};
use stridewise_table::table::Value as Cell;

use super::numbers::{rounded, size, to_json};
use super::shortened;

/// The most characters that a value takes in a line of text.
const WIDTH: usize = 48;

/// How much of a value is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Enough to fill [`WIDTH`].
    Start,
}

impl Extent {
    /// How many items to take of a list of `len`, if `enough` of them fill the width.
    fn items(self, len: usize, enough: usize) -> usize {
        if self == Self::Whole { len } else { len.min(enough) }
    }
}

/// A tensor as nested lists.
fn of_tensor(tensor: &Tensor, extent: Extent) -> Result<Value> {
    let Some(&len) = tensor.shape().first() else { return number(tensor) };
    checkpoint()?;
    let size = tensor.layout().size();
    // A tensor without values may claim any number of empty lists.
    let count = if size == 0 { 0 } else { extent.items(len, WIDTH.div_ceil(size / len)) };
    (0..count).map(|at| of_tensor(&tensor.index(&[Index::At(at as isize)])?, extent)).collect()
}

fn number(scalar: &Tensor) -> Result<Value> {
    let (dtype, bytes) = (scalar.dtype(), scalar.to_ref().as_bytes().unwrap_or_default());
    let real = Scalar::decode(dtype, bytes);
    Ok(match dtype.kind() {
        _ if dtype == DType::Bool => json!(real != Scalar::Int(0)),
        Kind::Complex => {
            json!([to_json(real), to_json(Scalar::decode(dtype, &bytes[bytes.len() / 2..]))])
        }
        _ => to_json(real),
    })
}

/// The start of a value. A tensor that does not fit is followed by its shape.
pub(crate) fn start(cell: &Cell<'_>) -> Result<String> {
    let whole = text(&json(cell, Extent::Start)?);
    let start = shortened(&whole, WIDTH);
    Ok(match cell {
        Cell::Tensor(tensor) if start != whole => format!("{start} {:?}", tensor.shape()),
        _ => start,
    })
}

pub(crate) fn json(cell: &Cell<'_>, extent: Extent) -> Result<Value> {
    Ok(match cell {
        Cell::Null => Value::Null,
        Cell::Tensor(tensor) => of_tensor(tensor, extent)?,
        Cell::Text(text) => json!(text),
        Cell::Bytes(bytes) => of_bytes(bytes).into(),
        Cell::List(items) => {
            let items = &items[..extent.items(items.len(), WIDTH)];
            items.iter().map(|item| json(item, extent)).collect::<Result<_>>()?
        }
        Cell::Struct(children) => {
            let child = |(name, child): &(&str, _)| Ok((name.to_string(), json(child, extent)?));
            children.iter().map(child).collect::<Result<_>>()?
        }
        Cell::Instant(count, unit) => {
            of_instant(*count, unit).unwrap_or_else(|| format!("{count} {unit} after 1970")).into()
        }
        Cell::Duration(count, unit) => format!("{count} {unit}").into(),
        Cell::Decimal(digits) => json!(digits),
    })
}

/// In ISO 8601, unless it lies beyond the calendar.
fn of_instant(count: i64, unit: &str) -> Option<String> {
    let time = match unit {
        "D" => return Some(calendar::date32_to_datetime(count as i32)?.date().to_string()),
        "s" => calendar::timestamp_s_to_datetime(count),
        "ms" => calendar::timestamp_ms_to_datetime(count),
        "us" => calendar::timestamp_us_to_datetime(count),
        _ => calendar::timestamp_ns_to_datetime(count),
    };
    Some(format!("{:?}", time?))
}

/// Bytes are only described: `<JPEG RGB 375 x 500, 12.30 kB>`.
fn of_bytes(bytes: &[u8]) -> String {
    match image_header(bytes) {
        Ok(ImageHeader { format, mode, height, width, .. }) => {
            format!("<{format} {mode} {height} x {width}, {}>", size(bytes.len()))
        }
        Err(_) => format!("<{}>", size(bytes.len())),
    }
}

/// Like JSON, with spaces, bare keys, and floats to five figures.
fn text(value: &Value) -> String {
    match value {
        Value::Number(number) if number.is_f64() => rounded(number.as_f64().unwrap_or_default()),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        Value::Object(children) => {
            let children = children.iter().map(|(name, child)| format!("{name}: {}", text(child)));
            format!("{{{}}}", children.collect::<Vec<_>>().join(", "))
        }
        Value::String(text) => format!("{:?}", shortened(text, WIDTH)),
        other => other.to_string(),
    }
}
