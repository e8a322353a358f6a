//! The contents of a file, front to back, whether or not it is compressed.

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{Buffer, PooledBytes};

use super::inflate::{Inflater, codec_of};
use super::stored::Stored;
use super::{BlockFile, MOST_PIECE_BYTES};

/// The stored offsets at which a reader's pieces meet: `start`, the multiples of `step`, and `end`.
#[derive(Clone, Copy)]
pub(in crate::format::tables) struct Borders {
    pub start: usize,
    pub step: usize,
    pub end: usize,
}

impl Borders {
    /// The first that is greater than `offset`.
    pub fn after(self, offset: usize) -> usize {
        match offset {
            _ if offset < self.start => self.start,
            _ if offset < self.end => (offset + 1).next_multiple_of(self.step).min(self.end),
            _ => usize::MAX,
        }
    }
}

/// It gives chunks, none of which lies on both sides of a border.
pub(in crate::format::tables) struct ByteStream {
    pub(super) stored: Stored,
    borders: Borders,
    coding: Coding,
    chunk: Buffer,
    /// In a plain file, what has been read after the border that ends `chunk`.
    rest: Option<Buffer>,
    position: usize,
    /// Where the current piece has grown too large.
    limit: usize,
}

enum Coding {
    Plain,
    /// The file is said to be compressed, and its first bytes will tell how.
    Unknown,
    Compressed(Box<Inflater>),
}

impl ByteStream {
    pub fn new(file: &BlockFile, borders: Borders) -> Self {
        Self {
            stored: Stored::new(file.file.clone(), borders.end),
            borders,
            coding: if file.is_compressed { Coding::Unknown } else { Coding::Plain },
            chunk: Buffer::from_vec(Vec::<u8>::new()),
            rest: None,
            position: 0,
            limit: usize::MAX,
        }
    }

    /// Allows the stored bytes before `end` to be fetched ahead.
    pub fn expect(&mut self, end: usize) {
        self.stored.expect(end);
    }

    /// Refuses to give more than a piece may have from here on.
    pub fn begin_piece(&mut self) {
        self.limit = self.position + MOST_PIECE_BYTES;
    }

    /// How many bytes it has given or passed.
    pub fn position(&self) -> usize {
        self.position
    }

    /// A stored offset that is before a border just if the next byte is. None at the file's end.
    pub fn origin(&mut self) -> Result<Option<usize>> {
        if !matches!(self.coding, Coding::Plain) && self.peek()?.is_empty() {
            return Ok(None);
        }
        Ok(match &self.coding {
            Coding::Compressed(inflater) => Some(inflater.border() - 1),
            _ => (self.position < self.stored.size()).then_some(self.position),
        })
    }

    /// The next bytes, which stay until [`advance`](Self::advance). None at the file's end.
    pub fn peek(&mut self) -> Result<&Buffer> {
        if self.chunk.is_empty() {
            self.load()?;
        }
        Ok(&self.chunk)
    }

    /// Passes `count` of the bytes that [`peek`](Self::peek) gave.
    pub fn advance(&mut self, count: usize) {
        self.chunk = self.chunk.slice(count..self.chunk.len()).expect("they have been peeked at");
        self.position += count;
    }

    /// The next `count` bytes, or all that are left. They are a view if they lie in one chunk.
    pub fn take(&mut self, count: usize) -> Result<Buffer> {
        if count <= self.peek()?.len() {
            let bytes = self.chunk.slice(0..count)?;
            self.advance(count);
            return Ok(bytes);
        }
        let mut bytes = PooledBytes::new(count)?;
        let mut len = 0;
        while len < count && !self.peek()?.is_empty() {
            let more = self.chunk.len().min(count - len);
            bytes[len..len + more].copy_from_slice(&self.chunk.as_slice()[..more]);
            self.advance(more);
            len += more;
        }
        bytes.freeze(0..len)
    }

    /// Passes `count` bytes, or all that are left, and says how many. A plain file's are not read.
    pub fn skip(&mut self, count: usize) -> Result<usize> {
        let start = self.position;
        let target = start.saturating_add(count);
        while self.position < target {
            if matches!(self.coding, Coding::Plain) && self.chunk.is_empty() && self.rest.is_none()
            {
                self.position = target.min(self.stored.size());
                self.stored.seek(self.position)?;
                break;
            }
            match self.peek()?.len() {
                0 => break,
                len => self.advance(len.min(target - self.position)),
            }
        }
        Ok(self.position - start)
    }

    fn load(&mut self) -> Result<()> {
        if self.position > self.limit {
            bail!(
                Format,
                "one piece holds more than the limit of {MOST_PIECE_BYTES} bytes. If the file is \
                 sound and only inflates far more than its start or the other files do, decompress it"
            );
        }
        if let Coding::Compressed(inflater) = &mut self.coding {
            self.chunk = inflater.next(&mut self.stored, self.borders)?;
            return Ok(());
        }
        let bytes = match self.rest.take() {
            Some(rest) => Some(rest),
            None => self.stored.next()?,
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let codec = if self.position == 0 { codec_of(bytes.as_slice())? } else { None };
        match (codec, &self.coding) {
            (Some(codec), Coding::Plain) => bail!(
                Format,
                "this is compressed with {codec}, unlike the other files of its extension: add .gz or \
                 .zst to its name"
            ),
            (Some(codec), _) => {
                self.coding = Coding::Compressed(Box::new(Inflater::new(codec, bytes)?));
                return self.load();
            }
            (None, _) => self.coding = Coding::Plain,
        }
        let len = bytes.len().min(self.borders.after(self.position) - self.position);
        self.rest = (len < bytes.len()).then(|| bytes.slice(len..bytes.len())).transpose()?;
        self.chunk = bytes.slice(0..len)?;
        Ok(())
    }
}
