//! Rows as the data that a template sees.

use stridewise_core::error::{Result, bail};
use stridewise_media::text::chat::Data;

use crate::expr::Value;

pub(super) fn data_of(row: &Value) -> Result<Data> {
    Ok(match row {
        Value::Null => Data::none(),
        Value::Text(text) => Data::from(&**text),
        _ => bail!(Type, "the row is not a list of messages"),
    })
}
