//! Reads the tokens of JSON, with the `NaN` and `Infinity` that Python writes.

use crate::format::tables::text::{Fault, Number, find, shown};

/// The most arrays and objects within each other.
const MOST_DEPTH: usize = 500;

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    /// Whether a line feed is white space, or else the end of the text.
    pub spans_lines: bool,
}

impl<'a> Lexer<'a> {
    /// The next byte that is no white space. At the end of the text it is a line feed.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte @ b'!'..) => return byte,
                Some(b' ' | b'\t' | b'\r') => self.at += 1,
                Some(b'\n') if self.spans_lines => self.at += 1,
                other => return other.map_or(b'\n', |&byte| byte),
            }
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        // Not `at += usize::from(is_next)`: where the caller then branches on `is_next`, Rust 1.95's
        // release builds lose the addition (rust-lang/rust#158206).
        if self.peek() != byte {
            return false;
        }
        self.at += 1;
        true
    }

    /// The fault of finding something other than what is `expected`.
    #[cold]
    pub fn unexpected(&self, expected: &str) -> Fault {
        let rest = &self.bytes[self.at.min(self.bytes.len())..];
        let line = rest[..find(rest, 0, |byte| byte == b'\n')].trim_ascii_end();
        Fault::broken(match line {
            [] => format!("broken JSON: it is cut short, where {expected} should come"),
            _ => format!("broken JSON: {expected} should come before `{}`", shown(line)),
        })
    }

    #[inline]
    pub fn word(&mut self, word: &'static str) -> Result<(), Fault> {
        if !self.bytes[self.at..].starts_with(word.as_bytes()) {
            return Err(self.unexpected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<Number, Fault> {
        let Some((number, end)) = Number::scan(self.bytes, self.at) else {
            return self.odd_number();
        };
        self.at = end;
        Ok(number)
    }

    #[cold]
    fn odd_number(&mut self) -> Result<Number, Fault> {
        let (word, value) = match self.peek() {
            b'N' => ("NaN", f64::NAN),
            b'I' => ("Infinity", f64::INFINITY),
            _ => ("-Infinity", f64::NEG_INFINITY),
        };
        self.word(word).map(|()| Number::Float(value))
    }

    /// Whether another item follows, after the opening bracket if `is_first` and else after an item.
    #[inline(always)]
    pub fn has_more(&mut self, closer: u8, is_first: bool) -> Result<bool, Fault> {
        match self.peek() {
            b',' if !is_first => self.at += 1,
            byte if byte == closer => {
                self.at += 1;
                return Ok(false);
            }
            _ if is_first => {}
            _ if closer == b'}' => return Err(self.unexpected("a comma or `}`")),
            _ => return Err(self.unexpected("a comma or `]`")),
        }
        Ok(true)
    }

    /// Reads a key and its colon. One with escapes is spelled out in `scratch`.
    #[inline(always)]
    pub fn key<'s>(&mut self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], Fault>
    where
        'a: 's,
    {
        if self.peek() != b'"' {
            return Err(self.unexpected("a key in double quotes"));
        }
        let start = self.at + 1;
        let end = self.plain_end(start);
        let key = if self.bytes.get(end) == Some(&b'"') {
            self.at = end + 1;
            &self.bytes[start..end]
        } else {
            scratch.clear();
            self.string(scratch)?;
            scratch
        };
        if self.eat(b':') { Ok(key) } else { Err(self.unexpected("a colon")) }
    }

    /// Where the bytes of a string that stand for themselves end.
    #[inline(always)]
    fn plain_end(&self, start: usize) -> usize {
        find(self.bytes, start, |byte| (byte == b'"') | (byte == b'\\') | (byte < b' '))
    }

    /// Adds the string whose opening quote is next to `out`.
    #[inline]
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.at += 1;
        loop {
            let end = self.plain_end(self.at);
            out.extend_from_slice(&self.bytes[self.at..end]);
            self.at = end;
            if self.ends_string()? {
                return Ok(());
            }
            match self.escape()? {
                letter @ ..0x80 => out.push(letter as u8),
                unit => {
                    out.extend_from_slice(self.letter(unit)?.encode_utf8(&mut [0; 4]).as_bytes())
                }
            }
        }
    }

    /// Passes a closing quote, or else finds an escape.
    #[inline(always)]
    fn ends_string(&mut self) -> Result<bool, Fault> {
        match self.bytes.get(self.at) {
            Some(b'"') => {
                self.at += 1;
                Ok(true)
            }
            Some(b'\\') => Ok(false),
            None | Some(b'\n' | b'\r') => {
                Err(Fault::broken("broken JSON: it is cut short, within a string"))
            }
            Some(byte) => Err(Fault::broken(format!(
                "broken JSON: a string has the control character {byte:#04x}, which must be escaped"
            ))),
        }
    }

    /// The UTF-16 unit that the next escape stands for.
    #[inline(always)]
    fn escape(&mut self) -> Result<u32, Fault> {
        let unit = match self.bytes.get(self.at + 1) {
            Some(b'n') => b'\n',
            Some(&letter @ (b'"' | b'\\' | b'/')) => letter,
            Some(b't') => b'\t',
            Some(b'r') => b'\r',
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'u') if let Some(unit) = self.bytes.get(self.at + 2..).and_then(hexadecimal) => {
                self.at += 6;
                return Ok(unit);
            }
            _ => return Err(self.unexpected("a known escape")),
        };
        self.at += 2;
        Ok(unit.into())
    }

    /// The character that begins with `unit`, which takes the next escape too if it is half of a pair.
    #[inline(always)]
    fn letter(&mut self, unit: u32) -> Result<char, Fault> {
        if let Some(letter) = char::from_u32(unit) {
            return Ok(letter);
        }
        let second = if self.bytes.get(self.at) == Some(&b'\\') { self.escape()? } else { 0 };
        let letter = char::decode_utf16([unit as u16, second as u16]).next().and_then(Result::ok);
        letter.ok_or_else(|| {
            Fault::broken(format!("the escape \\u{unit:04x} is half a character, not Unicode"))
        })
    }

    /// Passes a value within `depth` others, and checks it.
    pub fn skip(&mut self, depth: usize) -> Result<(), Fault> {
        match self.peek() {
            b'"' => self.skip_string(),
            b'{' | b'[' if depth >= MOST_DEPTH => {
                Err(Fault::broken(format!("it nests deeper than the limit of {MOST_DEPTH} levels")))
            }
            opener @ (b'{' | b'[') => {
                self.at += 1;
                let closer = if opener == b'{' { b'}' } else { b']' };
                let mut is_first = true;
                while self.has_more(closer, std::mem::take(&mut is_first))? {
                    if opener == b'{' {
                        self.key(&mut Vec::new())?;
                    }
                    self.skip(depth + 1)?;
                }
                Ok(())
            }
            b't' => self.word("true"),
            b'f' => self.word("false"),
            b'n' => self.word("null"),
            _ => {
                self.at = match Number::pass(self.bytes, self.at) {
                    Some(end) => end,
                    None => return self.odd_number().map(drop),
                };
                Ok(())
            }
        }
    }

    fn skip_string(&mut self) -> Result<(), Fault> {
        self.at += 1;
        loop {
            self.at = self.plain_end(self.at);
            if self.ends_string()? {
                return Ok(());
            }
            self.escape()?;
        }
    }
}

/// The value of the first four bytes, if they are hexadecimal digits.
#[inline(always)]
fn hexadecimal(bytes: &[u8]) -> Option<u32> {
    const DIGITS: [i8; 256] = {
        let mut digits = [-1; 256];
        let mut byte = 0;
        while byte < digits.len() {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                digits[byte] = digit as i8;
            }
            byte += 1;
        }
        digits
    };
    // One that is no digit sets the sign.
    let digits = bytes.first_chunk::<4>()?.iter().map(|&byte| i32::from(DIGITS[usize::from(byte)]));
    u32::try_from(digits.fold(0, |unit, digit| unit << 4 | digit)).ok()
}
