//! Rows that stand for encoded files: their bytes, a vector of uint8, or a local file's path.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_store::location::Location;

use super::Value;

/// Passes the contents of a `file` of this `kind` to `work`. If it is a path, errors name it. A long
/// file is mapped, so only what `work` reads is brought from the disk.
pub(super) fn with_contents<T>(
    file: &Value,
    kind: &str,
    work: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T> {
    match file {
        Value::Bytes(bytes) => work(bytes.as_slice()),
        // A URL may hold a secret, so it is not quoted.
        Value::Text(path) if is_url(path) => bail!(
            Value,
            "the row is a URL, and only local files are read by path; \
             fetch it with read_bytes, or open a bucket's files with open_files"
        ),
        Value::Text(path) => {
            let read = Location::local(&**path).open().and_then(|file| file.read(0..file.size()));
            read.and_then(|bytes| work(bytes.as_slice()))
                .map_err(|error| error.within(format_args!("{path:?}")))
        }
        array => match array.form() {
            Ok((DType::UInt8, [_])) => work(array.tensor()?.to_contiguous()?.as_slice()?),
            _ => bail!(
                Type,
                "the row is {}, not the bytes or the path of an {kind} file",
                array.kind()
            ),
        },
    }
}

pub(super) fn is_url(path: &str) -> bool {
    path.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'))
}
