//! The files in a column of bytes, or of Hugging Face's struct of `bytes` and `path`.

use stridewise_store::location::Location;
use stridewise_table::table::Value as Cell;

/// What one row holds.
pub(super) enum Encoded<T> {
    Null,
    /// A path in a table from a URL. Decoding the row says why it is not followed.
    Unfollowed,
    File(T),
}

/// Passes the bytes of a row's file to `look`. A file that cannot be read has none.
pub(super) fn look_at<T>(
    row: &Cell<'_>,
    is_remote: bool,
    look: impl FnOnce(&[u8]) -> T,
) -> Encoded<T> {
    let parts = match row {
        Cell::Bytes(bytes) => return Encoded::File(look(bytes)),
        Cell::Struct(parts) => parts.as_slice(),
        _ => &[],
    };
    let part = |wanted| parts.iter().find(|(name, _)| *name == wanted).map(|(_, part)| part);
    match (part("bytes"), part("path")) {
        (Some(Cell::Bytes(bytes)), _) => Encoded::File(look(bytes)),
        (_, Some(Cell::Text(_))) if is_remote => Encoded::Unfollowed,
        (_, Some(Cell::Text(path))) => {
            let file = Location::local(path).open().and_then(|file| file.whole());
            Encoded::File(look(file.as_ref().map_or(&[], |bytes| bytes.as_slice())))
        }
        _ => Encoded::Null,
    }
}
