//! Cuts a stream of text into pieces of whole rows.

use std::sync::Arc;

use memchr::{memchr, memchr_iter};
use stridewise_core::error::{Error, ErrorKind, Result, bail};
use stridewise_core::guard::require_memory;
use stridewise_core::memory::{Buffer, try_reserve};

use super::{Framing, MOST_ROW_BYTES};
use crate::format::bytes::BYTE_ORDER_MARK;
use crate::format::sniff::check_is_text;
use crate::format::tables::blocks::{BlockFile, ByteStream, Cutter, Parse, Parsed, PieceMark};

/// About the most memory that a byte of text takes in columns, as the digit of `0,` does.
const MOST_GROWTH: usize = 4;

/// Whole rows that follow each other in a file.
pub(in crate::format::tables) struct Text {
    pub file: Arc<BlockFile>,
    /// Each has whole rows too. Most are views of the stream's chunks.
    pub runs: Vec<Buffer>,
    pub position: usize,
    /// Unknown if the file was entered in the middle.
    pub line: Option<usize>,
    pub newline: u8,
    /// How many lines begin in it.
    lines: usize,
}

impl Text {
    pub fn len(&self) -> usize {
        self.runs.iter().map(Buffer::len).sum()
    }
}

/// Takes rows from a stream, and keeps count of the lines.
pub(in crate::format::tables) struct Splitter {
    file: Arc<BlockFile>,
    pub framing: Framing,
    line: Option<usize>,
}

impl Splitter {
    pub fn new(file: Arc<BlockFile>) -> Self {
        Self { file, framing: Framing::Lines, line: Some(1) }
    }

    /// The line that it has come to, if it began at the start.
    pub fn line(&self) -> usize {
        self.line.unwrap_or(1)
    }

    /// Passes a byte order mark and blank lines at the start of a file, and gives what follows.
    pub fn begin(&mut self, stream: &mut ByteStream) -> Result<Buffer> {
        if stream.peek()?.as_slice().starts_with(BYTE_ORDER_MARK) {
            stream.advance(BYTE_ORDER_MARK.len());
        }
        loop {
            let chunk = stream.peek()?.clone();
            let blank = chunk.as_slice().iter().take_while(|byte| b"\r\n".contains(byte)).count();
            if blank == 0 {
                return check_is_text(chunk.as_slice()).map(|()| chunk);
            }
            self.advance(stream, &chunk, blank);
        }
    }

    /// Passes `count` bytes of the stream's next `chunk`, and says how many lines end in them.
    pub fn advance(&mut self, stream: &mut ByteStream, chunk: &Buffer, count: usize) -> usize {
        let lines = memchr_iter(self.framing.newline(), &chunk.as_slice()[..count]).count();
        self.line = self.line.map(|line| line + lines);
        stream.advance(count);
        lines
    }

    /// The next row, which is empty at the end of the file.
    pub fn next_row(&mut self, stream: &mut ByteStream) -> Result<Vec<u8>> {
        let mut row = Vec::new();
        while self.extend(&mut row, stream)?.is_some_and(|(_, has_ended)| !has_ended) {}
        Ok(row)
    }

    /// Adds what the next chunk has of `row`. Unless the file has ended, it gives the lines that this
    /// passed, and whether the row is whole now.
    fn extend(
        &mut self,
        row: &mut Vec<u8>,
        stream: &mut ByteStream,
    ) -> Result<Option<(usize, bool)>> {
        let chunk = stream.peek()?.clone();
        if chunk.is_empty() {
            return Ok(None);
        }
        let end = self.framing.first_end(chunk.as_slice());
        let count = end.unwrap_or(chunk.len());
        if row.len() + count > MOST_ROW_BYTES {
            let own_lines = memchr_iter(self.framing.newline(), row).count();
            self.line = self.line.map(|line| line - own_lines);
            let cause = if own_lines > 0 { ": a quote may never be closed" } else { "" };
            bail!(Format, "a row is longer than the limit of {MOST_ROW_BYTES} bytes{cause}");
        }
        try_reserve(row, count)?;
        row.extend_from_slice(&chunk.as_slice()[..count]);
        Ok(Some((self.advance(stream, &chunk, count), end.is_some())))
    }

    /// The next rows that begin before the stored offset `end`, as far as the chunk in which it has
    /// `enough` bytes.
    pub fn cut(&mut self, stream: &mut ByteStream, end: usize, enough: usize) -> Result<Text> {
        let mut text = Text {
            file: self.file.clone(),
            runs: Vec::new(),
            position: stream.position(),
            line: self.line,
            newline: self.framing.newline(),
            lines: 0,
        };
        match self.fill(&mut text, stream, end, enough) {
            Ok(()) => Ok(text),
            Err(failure) => Err(self.blame(failure, stream)),
        }
    }

    fn fill(
        &mut self,
        text: &mut Text,
        stream: &mut ByteStream,
        end: usize,
        enough: usize,
    ) -> Result<()> {
        // A row that lies in several chunks.
        let mut open = Vec::new();
        loop {
            if !open.is_empty() {
                let (lines, has_ended) = self.extend(&mut open, stream)?.unwrap_or((1, true));
                text.lines += lines;
                if has_ended {
                    text.runs.push(Buffer::from_vec(std::mem::take(&mut open)));
                }
                continue;
            }
            let is_full = stream.position() - text.position >= enough;
            match stream.origin()? {
                None if self.framing.is_in_array() => {
                    bail!(Format, "truncated file: its array is never closed")
                }
                Some(origin) if origin < end && !is_full => {}
                _ => return Ok(()),
            }
            let chunk = stream.peek()?.clone();
            let whole = self.framing.last_end(chunk.as_slice()).unwrap_or(0);
            text.runs.extend((whole > 0).then_some(chunk.slice(0..whole)?));
            open.extend_from_slice(&chunk.as_slice()[whole..]);
            text.lines += self.advance(stream, &chunk, chunk.len());
        }
    }

    /// Names the line in an error about the file's bytes.
    fn blame(&self, failure: Error, stream: &ByteStream) -> Error {
        let BlockFile { file, marks, .. } = &*self.file;
        if failure.kind() != ErrorKind::Format {
            return failure;
        }
        match self.line.or_else(|| marks.line_at(file, stream.position())) {
            Some(line) => failure.within(format_args!("line {line}")),
            None => failure.within(format_args!("byte {}", stream.position())),
        }
    }

    /// Enters a plain file of lines at the first one that begins at `offset` or later.
    fn seek(&mut self, stream: &mut ByteStream, offset: usize) -> Result<()> {
        self.line = None;
        stream.skip(offset - 1)?;
        loop {
            let chunk = stream.peek()?.as_slice();
            let end = memchr(b'\n', chunk);
            let count = end.map_or(chunk.len(), |at| at + 1);
            stream.advance(count);
            if end.is_some() || count == 0 {
                return Ok(());
            }
        }
    }

    /// Goes through the rows that begin before `end`, from the last place that any reader has noted.
    fn walk(&mut self, stream: &mut ByteStream, end: usize) -> Result<()> {
        while stream.origin().map_err(|e| self.blame(e, stream))?.is_some_and(|at| at < end) {
            let (position, line) = self.file.marks.before(end);
            if position > stream.position() {
                stream.skip(position - stream.position())?;
                self.line = Some(line);
            }
            self.cut(stream, end, 1)?;
            self.note(stream);
        }
        Ok(())
    }

    fn note(&self, stream: &ByteStream) {
        // At the file's end no row begins, and an array is no longer open.
        let is_inside = !self.file.is_compressed && stream.position() < self.file.file.size();
        if let Some(line) = self.line.filter(|_| is_inside) {
            self.file.marks.note_line(stream.position(), line);
        }
    }
}

/// What differs between the formats of text, for one file.
pub(in crate::format::tables) trait Grammar:
    Clone + Send + Sync + 'static
{
    /// Reads what comes before the first row, and sets the splitter's framing.
    fn begin(&mut self, splitter: &mut Splitter, stream: &mut ByteStream) -> Result<()>;

    fn parse(&self, text: &Text) -> Result<Parsed>;
}

pub(in crate::format::tables) struct TextCutter<G> {
    grammar: G,
    splitter: Splitter,
    /// Whether any line is a row, so that a reader need not see the file's start.
    is_seekable: bool,
    /// The stored offset of the next piece.
    offset: usize,
}

impl<G: Grammar> TextCutter<G> {
    pub fn new(file: Arc<BlockFile>, grammar: G, is_seekable: bool) -> Self {
        Self { grammar, splitter: Splitter::new(file), is_seekable, offset: 0 }
    }
}

impl<G: Grammar> Cutter for TextCutter<G> {
    fn skip(&mut self, stream: &mut ByteStream, end: usize) -> Result<()> {
        self.offset = end;
        if end > 0 && self.is_seekable {
            return self.splitter.seek(stream, end);
        }
        self.grammar.begin(&mut self.splitter, stream)?;
        self.splitter.walk(stream, end)
    }

    fn cut(&mut self, stream: &mut ByteStream, end: usize) -> Result<Parse> {
        let text = self.splitter.cut(stream, end, usize::MAX)?;
        self.splitter.note(stream);
        let offset = std::mem::replace(&mut self.offset, end);
        let grammar = self.grammar.clone();
        Ok(Box::new(move || {
            require_memory(text.len() * MOST_GROWTH)?;
            let parsed = grammar.parse(&text)?;
            let has_a_row_a_line = parsed.batch.num_rows() == text.lines;
            let mark = PieceMark { position: text.position, line: text.line, has_a_row_a_line };
            text.file.marks.note_piece(offset, mark);
            Ok(parsed)
        }))
    }
}
