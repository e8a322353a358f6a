//! Which tokens lie in a range of their text. tokenizers 1.0 gives no offsets.
//!
//! Usually the tokens spell the text, and a walk along both tells where each lies. Where a normaliser
//! has changed the text, or a byte has no token, the place of a cut is found by tokenising the text
//! before it: however that is split, its tokens are together as long as those before the cut.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use tokenizers::pipeline::Model;

use super::Tokenizer;

/// The bytes that each token of a tokeniser stands for.
pub struct Spellings {
    tokenizer: Tokenizer,
    /// By id.
    tokens: Vec<Spelling>,
    bytes: Vec<u8>,
    /// By id, a token of up to 15 bytes that strips nothing: those bytes, and their count in the last.
    /// It is 0 for any other. Nearly every token is then compared in one step, from one cache line.
    short: Vec<u128>,
}

#[derive(Clone, Default)]
struct Spelling {
    bytes: Range<usize>,
    /// Whether it is an added token that takes in the white space before it, and that after it.
    strips: [bool; 2],
}

impl Spellings {
    /// Those of all the tokens of `tokenizer`.
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let pipeline = tokenizer.pipeline();
        let mut all = Self {
            tokenizer: tokenizer.clone(),
            tokens: Vec::new(),
            bytes: Vec::new(),
            short: Vec::new(),
        };
        for (token, id) in pipeline.get_vocab(false) {
            let bytes = match pipeline.get_model() {
                Model::BPE(model) if model.is_byte_level() => token.chars().map(as_byte).collect(),
                Model::WordPiece(_) => token.strip_prefix("##").unwrap_or(&token).into(),
                _ => fallback_byte(&token)
                    .map_or(token.replace('▁', " ").into(), |byte| vec![byte]),
            };
            all.set(id, &bytes, [false; 2]);
        }
        for (id, token) in pipeline.get_added_vocabulary().get_added_tokens_decoder() {
            all.set(id, token.content.as_bytes(), [token.lstrip, token.rstrip]);
        }
        all
    }

    fn set(&mut self, id: u32, bytes: &[u8], strips: [bool; 2]) {
        let id = id as usize;
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.tokens.resize(self.tokens.len().max(id + 1), Spelling::default());
        self.tokens[id] = Spelling { bytes: start..self.bytes.len(), strips };
        let mut short = [0; 16];
        if bytes.len() < short.len() && strips == [false; 2] {
            short[..bytes.len()].copy_from_slice(bytes);
            short[15] = bytes.len() as u8;
        }
        self.short.resize(self.tokens.len(), 0);
        self.short[id] = u128::from_le_bytes(short);
    }

    /// For each of `ids`, which are those of `text`, whether it overlaps one of `ranges`. These are
    /// in order, and apart.
    pub fn overlapping(
        &self,
        text: &str,
        ids: &[i32],
        ranges: &[Range<usize>],
    ) -> Result<Vec<bool>> {
        let mut marks = Marks::new(ranges, ids.len());
        if self.walk(text, ids, &mut marks).is_some() {
            return Ok(marks.of_tokens);
        }
        let cuts = ranges.iter().flat_map(|range| [range.start, range.end]).chain([text.len()]);
        let cuts = self.measure(text, cuts)?;
        let ranges: Vec<_> = cuts.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
        let mut marks = Marks::new(&ranges, ids.len());
        let mut start = 0;
        for &id in ids {
            let end = start + self.tokens[id as usize].bytes.len();
            marks.add(start..end);
            start = end;
        }
        if cuts.last() != Some(&start) {
            bail!(
                Value,
                "the tokenizer changes the text so that its tokens cannot be traced back to the \
                 messages: make the mask with transformers, in a function given to apply"
            );
        }
        Ok(marks.of_tokens)
    }

    /// The length of the token `id`, if it is a short one with which `text` begins.
    fn short_at_start(&self, id: i32, text: &[u8]) -> Option<usize> {
        let token = self.short[id as usize];
        let len = (token >> 120) as usize;
        let differing = token ^ u128::from_le_bytes(*text.first_chunk()?);
        (len > 0 && differing.trailing_zeros() as usize >= 8 * len).then_some(len)
    }

    /// Marks the tokens, if they spell the text.
    fn walk(&self, text: &str, ids: &[i32], marks: &mut Marks<'_>) -> Option<()> {
        let spaces_at = |at: usize| text.get(at..).map(|rest| rest.len() - rest.trim_start().len());
        let mut end = 0;
        for &id in ids {
            if let Some(len) = self.short_at_start(id, &text.as_bytes()[end..]) {
                marks.add(end..end + len);
                end += len;
                continue;
            }
            let Spelling { bytes, strips: [before, after] } = &self.tokens[id as usize];
            let mut spelling = &self.bytes[bytes.clone()];
            let start = end;
            if *before {
                end += spaces_at(end)?;
            }
            let rest = &text.as_bytes()[end..];
            if !rest.starts_with(spelling) {
                // SentencePiece puts a space before a text, which counts as its first character.
                spelling = spelling.strip_prefix(b" ").filter(|word| rest.starts_with(word))?;
            }
            end += spelling.len();
            if *after {
                end += spaces_at(end)?;
            }
            marks.add(start..end.max(start + 1));
        }
        (end == text.len()).then_some(())
    }

    /// For each of `cuts`, which ascend, the length of the tokens before it.
    fn measure(&self, text: &str, cuts: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
        let length = |range: Range<usize>| -> Result<usize> {
            let ids = self.tokenizer.encode(&text[range], false)?;
            Ok(ids.iter().map(|&id| self.tokens[id as usize].bytes.len()).sum())
        };
        let mut lengths = Vec::new();
        let mut total = 0;
        // A stretch is tokenised after the one before it, so that it is not taken for a text's start.
        let mut before = 0..0;
        for cut in cuts {
            if cut > before.end {
                total += length(before.start..cut)?.saturating_sub(length(before.clone())?);
                before = before.end..cut;
            }
            lengths.push(total);
        }
        Ok(lengths)
    }
}

/// Whether each token so far overlaps a range.
struct Marks<'a> {
    /// Those that later tokens may yet reach.
    ranges: &'a [Range<usize>],
    of_tokens: Vec<bool>,
}

impl<'a> Marks<'a> {
    fn new(ranges: &'a [Range<usize>], tokens: usize) -> Self {
        Self { ranges, of_tokens: Vec::with_capacity(tokens) }
    }

    fn add(&mut self, token: Range<usize>) {
        while let [first, rest @ ..] = self.ranges
            && (first.end <= token.start || first.is_empty())
        {
            self.ranges = rest;
        }
        self.of_tokens.push(self.ranges.first().is_some_and(|range| range.start < token.end));
    }
}

/// The byte that a character of GPT-2's alphabet stands for. Those that do not print are numbered
/// from 256, in their order.
fn as_byte(character: char) -> u8 {
    match character as u32 {
        code @ 256..=288 => (code - 256) as u8,
        code @ 289..=322 => (code - 289 + 127) as u8,
        323 => 173,
        code => code as u8,
    }
}

/// The byte of a token like `<0x0A>`.
fn fallback_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
