//! What the readers of a file have found out about its lines, for each other and for messages.

use std::collections::BTreeMap;

use stridewise_store::file::StoredFile;

use crate::format::tables::file::PIECE_BYTES;
use crate::format::tables::memo::Memo;

/// A reader that entered a file in the middle counts the lines before it only for a message, and
/// only through this many bytes. Beyond that, the message names the byte.
const MOST_COUNTED_BYTES: usize = 4 << 30;
const MOST_COUNTED_REMOTE_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(in crate::format::tables) struct Marks(Memo<Known>);

#[derive(Default)]
struct Known {
    /// The line at some offsets of a plain file, or 0 in an archive. Unless the format is seekable,
    /// rows begin there.
    lines: BTreeMap<usize, usize>,
    /// By their stored offsets.
    pieces: BTreeMap<usize, PieceMark>,
}

/// Where the rows of a piece begin.
#[derive(Clone, Copy)]
pub(in crate::format::tables) struct PieceMark {
    pub position: usize,
    pub line: Option<usize>,
    pub has_a_row_a_line: bool,
}

impl Marks {
    pub fn note_line(&self, position: usize, line: usize) {
        self.0.with(|known| known.lines.insert(position, line));
    }

    pub fn note_piece(&self, offset: usize, mark: PieceMark) {
        self.0.with(|known| known.pieces.insert(offset, mark));
    }

    /// The last offset up to `position` whose line is known, and that line.
    pub fn before(&self, position: usize) -> (usize, usize) {
        let last = |known: &mut Known| {
            known.lines.range(..=position).next_back().map(|(&offset, &line)| (offset, line))
        };
        self.0.with(last).flatten().unwrap_or((0, 1))
    }

    /// The line at an offset of a plain `file`, if counting is quick enough.
    pub fn line_at(&self, file: &StoredFile, position: usize) -> Option<usize> {
        let (mut offset, mut line) = self.before(position);
        let most = if file.is_local() { MOST_COUNTED_BYTES } else { MOST_COUNTED_REMOTE_BYTES };
        if position - offset > most {
            return None;
        }
        while offset < position {
            stridewise_core::interrupt::checkpoint().ok()?;
            let bytes = file.read(offset..position.min(offset + 8 * PIECE_BYTES)).ok()?;
            line += memchr::memchr_iter(b'\n', bytes.as_slice()).count();
            offset += bytes.len();
            self.note_line(offset, line);
        }
        Some(line)
    }

    /// Where a user would find a `row` of the piece that was read at a stored `offset`.
    pub fn place(&self, file: &StoredFile, offset: usize, row: usize) -> String {
        let mark = self.0.with(|known| known.pieces.get(&offset).copied()).flatten();
        let line = mark.and_then(|mark| mark.line.or_else(|| self.line_at(file, mark.position)));
        match mark.zip(line) {
            Some((mark, line)) if mark.has_a_row_a_line => format!("line {}", line + row),
            _ if offset == 0 => format!("row {row}"),
            Some((_, line)) => format!("row {row} of those from line {line} on"),
            None => format!("row {row} of those from byte {offset} on"),
        }
    }
}
