//! Parses JSON values into columns.

use arrow_schema::FieldRef;
use stridewise_core::error::Result;

use super::learner::{MOST_KEYS, MOST_LEVELS};
use super::lexer::Lexer;
use crate::format::bytes::unmarked;
use crate::format::tables::text::{self, Builder, Children, Fault, not_utf8, shown};

/// A missing key takes the room of a value, though it has no bytes in the file. This many take
/// 2 GiB.
const MOST_PADDING: usize = 1 << 27;

/// Reads values, and counts the nulls that it adds.
pub(super) struct Parser<'a> {
    pub lexer: Lexer<'a>,
    pub padding: usize,
}

impl Parser<'_> {
    /// Adds the next value, which lies within `depth` others, to `column`.
    #[inline(always)]
    fn value(&mut self, column: &mut Builder, depth: usize) -> Result<(), Fault> {
        let first = self.lexer.peek();
        let start = self.lexer.at;
        match (first, &mut column.values) {
            (b'"', text::Values::Text(strings)) => {
                self.lexer.string(&mut strings.bytes)?;
                strings.end();
                column.len += 1;
            }
            (b'-' | b'0'..=b'9' | b'N' | b'I', values)
                if !matches!(values, text::Values::Json(_)) =>
            {
                if !column.push_number(self.lexer.number()?) {
                    return Err(self.misfit(column, start, depth));
                }
            }
            _ => self.other_value(column, depth)?,
        }
        Ok(())
    }

    fn other_value(&mut self, column: &mut Builder, depth: usize) -> Result<(), Fault> {
        let start = self.lexer.at;
        match (self.lexer.peek(), &mut column.values) {
            (b'n', _) => return self.lexer.word("null").and_then(|()| self.null(column)),
            (_, text::Values::Json(strings)) => {
                self.lexer.skip(depth)?;
                strings.bytes.extend_from_slice(&self.lexer.bytes[start..self.lexer.at]);
                strings.end();
            }
            (first @ (b't' | b'f'), text::Values::Bool(values)) => {
                self.lexer.word(if first == b't' { "true" } else { "false" })?;
                values.push(first == b't');
            }
            (b'{', text::Values::Struct(children)) => self.object(children, column.len, depth)?,
            (b'[', text::Values::List { ends, item, size }) => {
                self.lexer.at += 1;
                let before = item.len;
                while self.lexer.has_more(b']', item.len == before)? {
                    self.value(item, depth + 1)?;
                }
                if size.is_some_and(|size| item.len - before != size) {
                    return Err(self.misfit(column, start, depth));
                }
                ends.push(item.len as i32);
            }
            (b'"', text::Values::Time(_)) => {
                let mut text = Vec::new();
                self.lexer.string(&mut text)?;
                return match column.push_time(&text) {
                    true => Ok(()),
                    false => Err(self.misfit(column, start, depth)),
                };
            }
            _ => return Err(self.misfit(column, start, depth)),
        }
        column.len += 1;
        Ok(())
    }

    /// Adds the object that is next to `children`, which have `len` values each.
    pub fn object(
        &mut self,
        children: &mut Children,
        len: usize,
        depth: usize,
    ) -> Result<(), Fault> {
        self.lexer.at += 1;
        let mut scratch = Vec::new();
        let mut likely = 0;
        let mut filled = 0;
        let mut is_first = true;
        while self.lexer.has_more(b'}', std::mem::take(&mut is_first))? {
            let key = self.lexer.key(&mut scratch)?;
            let Some(place) = children.find(key, likely) else {
                if children.refuses_others {
                    return Err(new_key(key, children.builders.len()));
                }
                self.lexer.skip(depth + 1)?;
                continue;
            };
            let child = &mut children.builders[place];
            if child.len > len {
                return Err(Fault::broken(format!("the key {:?} comes twice", child.field.name())));
            }
            self.value(child, depth + 1).map_err(|fault| fault.under(child.field.name()))?;
            likely = place + 1;
            filled += 1;
        }
        if filled < children.builders.len() {
            for child in children.builders.iter_mut().filter(|child| child.len == len) {
                self.null(child).map_err(|fault| fault.under(child.field.name()))?;
            }
        }
        Ok(())
    }

    fn null(&mut self, column: &mut Builder) -> Result<(), Fault> {
        self.padding = self.padding.saturating_add(column.weight);
        if self.padding > MOST_PADDING {
            return Err(Fault::fatal(format!(
                "the missing keys of one piece come to more than the limit of {MOST_PADDING} nulls: \
                 read fewer columns"
            )));
        }
        column.push_null()
    }

    /// The fault of the value at `start`, which `column` cannot take.
    #[cold]
    fn misfit(&mut self, column: &Builder, start: usize, depth: usize) -> Fault {
        self.lexer.at = start;
        match self.lexer.skip(depth) {
            Err(broken) => broken,
            Ok(()) if depth >= MOST_LEVELS => Fault::misfit(format!(
                "it nests deeper than the limit of {MOST_LEVELS} levels for a column"
            )),
            Ok(()) => column.misfit(&shown(&self.lexer.bytes[start..self.lexer.at])),
        }
    }
}

#[cold]
fn new_key(key: &[u8], known: usize) -> Fault {
    let key = shown(key);
    Fault::misfit(match known {
        MOST_KEYS.. => format!("the key \"{key}\" is past the limit of {MOST_KEYS} different ones"),
        _ => format!("the key \"{key}\" is new, and its value would be lost"),
    })
}

/// A column of JSON values that come one by one.
pub(in crate::format::tables) struct Values {
    pub column: Builder,
    padding: usize,
}

impl Values {
    /// With `is_learnt`, a key that a struct of `field` lacks is a misfit.
    pub fn new(field: &FieldRef, is_learnt: bool) -> Result<Self> {
        Ok(Self { column: Builder::new(field, is_learnt)?, padding: 0 })
    }

    /// Adds the one value that `json` is, or else nothing.
    pub fn push(&mut self, json: &[u8]) -> Result<(), Fault> {
        let len = self.column.len;
        let mut parser = Parser { lexer: lexer_of(json)?, padding: self.padding };
        let outcome = parser.value(&mut self.column, 0);
        self.padding = parser.padding;
        outcome.inspect_err(|_| self.column.truncate(len))
    }
}

/// A lexer at the start of `json`, if that is one sound value.
pub(super) fn lexer_of(json: &[u8]) -> Result<Lexer<'_>, Fault> {
    let bytes = unmarked(json);
    simdutf8::compat::from_utf8(bytes).map_err(|fault| not_utf8(bytes[fault.valid_up_to()]))?;
    let mut lexer = Lexer { bytes, at: 0, spans_lines: true };
    lexer.skip(0)?;
    if lexer.peek() != b'\n' {
        return Err(lexer.unexpected("the end"));
    }
    Ok(Lexer { at: 0, ..lexer })
}
