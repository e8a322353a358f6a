//! Ray Data's three tensor types.

use arrow_array::ArrayRef;
use arrow_schema::Field;
use serde_json::{Value, json};
use stridewise_core::error::Result;

use super::{Description, Extension, Storage, metadata, shape, shaped};
use crate::column::arrow::Encoding;
use crate::column::arrow::encoding::Survey;
use crate::column::arrow::flat::write_struct;

pub(super) const FIXED_V1: &str = "ray.data.arrow_tensor";
pub(super) const FIXED: &str = "ray.data.arrow_tensor_v2";
pub(super) const VARIABLE: &str = "ray.data.arrow_variable_shaped_tensor";

pub(super) fn describe_fixed(field: &Field) -> Result<Description> {
    let stated: Vec<_> = metadata(field)?;
    Ok(Storage::Fixed(shape(&stated)?).into())
}

/// Ray does not keep rows to the rank in the metadata, so that serves only where there are none.
pub(super) fn describe_variable(field: &Field) -> Result<Description> {
    Ok(shaped(field, metadata(field).ok())?.into())
}

pub(in crate::column::arrow) fn extension(encoding: &Encoding) -> Extension {
    match &encoding.shape {
        Some(shape) => (FIXED, json!(shape[..])),
        None => (VARIABLE, json!(encoding.rank)),
    }
}

pub(in crate::column::arrow) fn write(
    survey: &Survey,
    encoding: &Encoding,
    elements: ArrayRef,
) -> Result<ArrayRef> {
    if encoding.shape.is_some() {
        return survey.data_lists::<i64>(elements, survey.nulls.clone());
    }
    let data = survey.data_lists::<i64>(elements, None)?;
    write_struct([("data", data), ("shape", survey.shape_lists()?)], survey.nulls.clone())
}

/// The JSON for a pickled integer or tuple of integers, which Ray 2.49 to 2.54 wrote as metadata.
///
/// Nothing is executed: any opcode that such a pickle does not need gives `None`.
pub(crate) fn pickle_to_json(pickle: &[u8]) -> Option<String> {
    let mut rest = pickle.strip_prefix(b"\x80")?.get(1..)?;
    let (mut integers, mut tuple) = (Vec::new(), false);
    loop {
        let opcode = *rest.split_off_first()?;
        let mut operand = |len: usize| rest.split_off(..len);
        let integer = match opcode {
            // BININT1, BININT2 and BININT.
            b'K' => i32::from(operand(1)?[0]),
            b'M' => u16::from_le_bytes(operand(2)?.try_into().ok()?).into(),
            b'J' => i32::from_le_bytes(operand(4)?.try_into().ok()?),
            b'.' => break,
            _ => {
                match opcode {
                    // FRAME and BINPUT; MARK and MEMOIZE; the five ways to end a tuple.
                    0x95 => _ = operand(8)?,
                    b'q' => _ = operand(1)?,
                    b'(' | 0x94 => {}
                    b')' | b't' | 0x85..=0x87 if !tuple => tuple = true,
                    _ => return None,
                }
                continue;
            }
        };
        if tuple {
            return None;
        }
        integers.push(integer);
    }
    match (tuple, &*integers) {
        (true, shape) => Some(Value::from(shape).to_string()),
        (false, [rank]) => Some(rank.to_string()),
        (false, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::pickle_to_json;

    #[test]
    fn only_pickles_of_integers_are_read() {
        let shape = b"\x80\x05\x95\x0a\0\0\0\0\0\0\0K\x02M\x00\x01J\x00\x00\x01\x00\x87\x94.";
        assert_eq!(pickle_to_json(shape).as_deref(), Some("[2,256,65536]"));
        assert_eq!(pickle_to_json(b"\x80\x05K\x03.").as_deref(), Some("3"));
        assert_eq!(pickle_to_json(b"\x80\x02cos\ngetcwd\n)R."), None);
        assert!((0..shape.len()).all(|len| pickle_to_json(&shape[..len]).is_none()));
    }
}
