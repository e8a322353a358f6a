//! Tells tables apart by a sample of their values. Saved states hold the result, so it must never
//! change.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use twox_hash::XxHash3_128;

use super::{Table, Value};

/// How many evenly spaced rows are read.
const SAMPLED_ROWS: usize = 128;
/// How many bytes are read from the start, the middle and the end of a longer value.
const SAMPLED_BYTES: usize = 256;

impl Table {
    /// A digest of the length and of some rows of `columns`, whatever their chunks, file format and
    /// dialect. What cannot be read adds nothing to it, and fails where it is used.
    #[doc(hidden)]
    pub fn fingerprint(&self, columns: &[String]) -> String {
        self.digest_of_sample(columns, |value| Ok(value))
    }

    /// For a column of float64, the [`fingerprint`](Self::fingerprint) that it would have as
    /// float32. That is what a state of 0.1 or 0.2 holds for a table made of Python's floats.
    #[doc(hidden)]
    pub fn fingerprint_as_float32(&self, column: &str) -> Option<String> {
        let is_wide = self.stated_dtype(column).ok()? == Some(DType::Float64);
        is_wide.then(|| self.digest_of_sample(&[column.into()], as_float32))
    }

    fn digest_of_sample(
        &self,
        columns: &[String],
        prepare: fn(Value<'_>) -> Result<Value<'_>>,
    ) -> String {
        let mut hasher = XxHash3_128::new();
        add_count(&mut hasher, self.len);
        let count = self.len.min(SAMPLED_ROWS);
        let row_at =
            |turn: usize| turn as u128 * (self.len - 1) as u128 / (count - 1).max(1) as u128;
        for cells in columns.iter().filter_map(|name| self.cells(name).ok()) {
            for row in (0..count).map(row_at) {
                _ = cells
                    .value(row as usize)
                    .and_then(prepare)
                    .and_then(|value| add_value(&mut hasher, value));
            }
        }
        format!("{:016x}", hasher.finish_128() as u64)
    }
}

fn as_float32(value: Value<'_>) -> Result<Value<'_>> {
    match value {
        Value::Tensor(tensor) => {
            Convert::new().dtype(DType::Float32).run(&tensor).map(Value::Tensor)
        }
        other => Ok(other),
    }
}

fn add_value(hasher: &mut XxHash3_128, value: Value<'_>) -> Result<()> {
    match value {
        Value::Null => hasher.write(b"null"),
        // All empty rows hash alike. Nested lists lose the extents after a zero, so hashing those
        // would make the digest depend on the file's dialect.
        Value::Tensor(tensor) if tensor.shape().contains(&0) => add_count(hasher, 0),
        Value::Tensor(tensor) => {
            tensor.shape().iter().for_each(|&extent| add_count(hasher, extent));
            add_bytes(hasher, tensor.to_contiguous()?.to_buffer().as_slice());
        }
        Value::Text(text) => add_bytes(hasher, text.as_bytes()),
        Value::Decimal(text) => add_bytes(hasher, text.as_bytes()),
        Value::Bytes(bytes) => add_bytes(hasher, bytes),
        Value::Instant(count, _) | Value::Duration(count, _) => hasher.write(&count.to_le_bytes()),
        Value::List(items) => {
            add_count(hasher, items.len());
            items.into_iter().try_for_each(|item| add_value(hasher, item))?;
        }
        Value::Struct(mut children) => {
            children.sort_by_key(|(name, _)| *name);
            children.into_iter().try_for_each(|(_, child)| add_value(hasher, child))?;
        }
    }
    Ok(())
}

fn add_bytes(hasher: &mut XxHash3_128, bytes: &[u8]) {
    add_count(hasher, bytes.len());
    if bytes.len() <= 3 * SAMPLED_BYTES {
        return hasher.write(bytes);
    }
    for start in [0, (bytes.len() - SAMPLED_BYTES) / 2, bytes.len() - SAMPLED_BYTES] {
        hasher.write(&bytes[start..start + SAMPLED_BYTES]);
    }
}

fn add_count(hasher: &mut XxHash3_128, count: usize) {
    hasher.write(&(count as u64).to_le_bytes());
}
