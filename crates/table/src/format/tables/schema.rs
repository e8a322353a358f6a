//! Arrow schemas as IPC and Parquet files store them: in a flatbuffer.

use arrow_schema::Schema;
use flatbuffers::{ErrorTraceDetail, InvalidFlatbuffer, VerifierOptions};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::interrupt::checkpoint;

use super::types::inner_types;

/// The most bytes in an IPC header or footer, or in a Parquet footer.
pub(super) const MAX_METADATA_BYTES: usize = 256 << 20;
/// Each repair verifies the flatbuffer anew. This bounds the bytes of all those passes.
const MAX_REPAIR_BYTES: usize = 1 << 30;
/// The most levels of types within types. Their flatbuffer has four more, above and below them.
const MAX_DEPTH: usize = 60;
const UNREADABLE: &str = "(binary or pickled data, which is never executed)";

/// Refuses to write what could not be read back, before any code recurses through it.
pub(super) fn check_depth(schema: &Schema) -> Result<()> {
    for field in schema.fields() {
        let mut types = vec![field.data_type()];
        for _ in 0..MAX_DEPTH {
            types = types.into_iter().flat_map(inner_types).collect();
        }
        if !types.is_empty() {
            bail!(
                Value,
                "column {:?} nests deeper than the limit of {MAX_DEPTH} levels",
                field.name()
            );
        }
    }
    Ok(())
}

/// Refuses a header of `len` bytes before it is read.
pub(super) fn check_metadata_len(len: usize) -> Result<()> {
    if len > MAX_METADATA_BYTES {
        bail!(Format, "{len} bytes of metadata are over the limit of {MAX_METADATA_BYTES}");
    }
    Ok(())
}

/// Limits for a flatbuffer, whose parts may be shared so that it unfolds to any size.
pub(super) fn limits(flatbuffer: &[u8]) -> Result<VerifierOptions> {
    let len = flatbuffer.len();
    check_metadata_len(len)?;
    Ok(VerifierOptions {
        max_depth: MAX_DEPTH + 4,
        max_tables: len / 4,
        max_apparent_size: 16 * len + (1 << 20),
        ignore_missing_null_terminator: false,
    })
}

/// The error for a flatbuffer that fails its verification.
pub(super) fn invalid(fault: InvalidFlatbuffer) -> stridewise_core::error::Error {
    if fault == InvalidFlatbuffer::DepthLimitReached {
        return error!(Format, "the schema nests deeper than the limit of {MAX_DEPTH} levels");
    }
    error!(Format, "damaged Arrow metadata: {}", fault.to_string().lines().next().unwrap_or(""))
}

/// The schema in an IPC message.
pub(super) fn from_message(flatbuffer: &[u8]) -> Result<Schema> {
    let mut bytes = flatbuffer.to_vec();
    repair(&mut bytes, |limits, bytes| arrow_ipc::root_as_message_with_opts(limits, bytes).err())?;
    convert(arrow_ipc::root_as_message(&bytes).map_err(invalid)?.header_as_schema())
}

pub(super) fn convert(schema: Option<arrow_ipc::Schema<'_>>) -> Result<Schema> {
    let Some(schema) = schema else { bail!(Format, "damaged Arrow metadata: it has no schema") };
    if !schema.endianness().equals_to_target_endianness() {
        bail!(Format, "big-endian Arrow data is not supported");
    }
    guarded(|| arrow_ipc::convert::try_fb_to_schema(schema))
}

/// Verifies a flatbuffer, and points metadata values that are not UTF-8 at text instead.
///
/// arrow-rs would refuse the whole file for one, and Ray 2.49 to 2.54 pickled their shapes there.
pub(super) fn repair(
    bytes: &mut Vec<u8>,
    verify: impl Fn(&VerifierOptions, &[u8]) -> Option<InvalidFlatbuffer>,
) -> Result<()> {
    let mut verified = 0;
    while let Some(fault) = verify(&limits(bytes)?, bytes) {
        checkpoint()?;
        verified += bytes.len();
        let InvalidFlatbuffer::Utf8Error { range, error_trace, .. } = &fault else {
            return Err(invalid(fault));
        };
        let pointer = match error_trace.as_ref() {
            [ErrorTraceDetail::TableField { field_name, position }, ..]
                if field_name == "value" && verified <= MAX_REPAIR_BYTES =>
            {
                *position
            }
            _ => return Err(invalid(fault)),
        };
        let text = crate::column::pickle_to_json(&bytes[range.clone()]);
        let text = text.as_deref().unwrap_or(UNREADABLE);
        let start = bytes.len().next_multiple_of(4);
        bytes[pointer..pointer + 4].copy_from_slice(&((start - pointer) as u32).to_le_bytes());
        bytes.resize(start, 0);
        bytes.extend((text.len() as u32).to_le_bytes());
        bytes.extend(text.bytes().chain([0]));
    }
    Ok(())
}
