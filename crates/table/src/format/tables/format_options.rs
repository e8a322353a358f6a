//! What the user says about the contents of a table's files.

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stridewise_core::error::{Result, bail};

use super::Runs;
use super::listing::Spelling;
use crate::column::arrow::arrow_error;
use crate::format::Format;

/// Pickles hold this as JSON, so every later release must read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FormatOptions {
    /// What `format=` names.
    pub(super) format: Option<String>,
    #[serde(serialize_with = "save_schema", deserialize_with = "restore_schema")]
    pub(super) schema: Option<SchemaRef>,
    /// Whether `schema` was learnt by whoever opened the whole table.
    pub(super) is_handed_on: bool,
    pub(super) separator: Option<char>,
    pub(super) quoting: Quoting,
    pub(super) names: Option<Vec<String>>,
    /// What `open_tokens` cuts the files into.
    pub(super) runs: Option<Runs>,
    /// Whether types are learnt from all rows, and not from the start of a few files.
    #[serde(skip)]
    pub(super) learns_from_all: bool,
    /// Whether a value that does not fit only makes the reader learn again, from all rows.
    #[serde(skip)]
    pub(super) may_learn_again: bool,
    #[serde(skip)]
    pub(super) spelling: Spelling,
}

/// What encloses the fields of CSV that hold a separator or a line break.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Quoting {
    /// The double quote.
    #[default]
    Usual,
    None,
    By(char),
}

impl FormatOptions {
    /// Whether the types are from the files, and not from the user.
    pub(super) fn is_learnt(&self) -> bool {
        self.schema.is_none() || self.is_handed_on
    }

    /// Refuses the options that would do nothing for `format`, which is none for Arrow and Parquet.
    pub(super) fn check(&self, format: Option<Format>) -> Result<()> {
        let is_delimited = matches!(format, Some(Format::Csv | Format::Tsv));
        let is_typed = format.is_none_or(Format::is_counted);
        let (option, owners) = match self {
            Self { separator: Some(_), .. } if !is_delimited => ("separator", "CSV and TSV"),
            Self { quoting: Quoting::None | Quoting::By(_), .. } if !is_delimited => {
                ("quote_char", "CSV and TSV")
            }
            Self { names: Some(_), .. } if !is_delimited => ("names", "CSV and TSV"),
            Self { schema: Some(_), .. } if is_typed => ("schema", "JSON, CSV and tar"),
            _ => return Ok(()),
        };
        let found = format.map_or("Arrow or Parquet".into(), |format| format.to_string());
        bail!(Value, "{} is for {owners}, and this is {found}", self.spelling.option(option))
    }
}

/// A schema as an IPC stream without rows.
pub(super) fn schema_to_bytes(schema: &Schema) -> Result<Vec<u8>> {
    StreamWriter::try_new(Vec::new(), schema)
        .and_then(StreamWriter::into_inner)
        .map_err(arrow_error)
}

pub(super) fn schema_from_bytes(stream: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(stream, None).map_err(arrow_error)?.schema())
}

fn save_schema<S: Serializer>(schema: &Option<SchemaRef>, out: S) -> Result<S::Ok, S::Error> {
    let bytes = schema.as_deref().map(schema_to_bytes).transpose();
    bytes.map_err(serde::ser::Error::custom)?.serialize(out)
}

fn restore_schema<'a, D: Deserializer<'a>>(input: D) -> Result<Option<SchemaRef>, D::Error> {
    let bytes = Option::<Vec<u8>>::deserialize(input)?;
    bytes.as_deref().map(schema_from_bytes).transpose().map_err(serde::de::Error::custom)
}
