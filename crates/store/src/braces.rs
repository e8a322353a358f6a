//! Braces that stand for several names, as in bash: `{a,b}`, `{008..011}`, `{0..10..2}`, `{a..e}`.
//!
//! Groups nest, and several multiply, with the last varying fastest. Any other brace, such as those
//! of `{}` and `{a}`, is an ordinary character.

use std::collections::BTreeMap;
use std::ops::Range;

use stridewise_core::error::{Result, bail};

/// The most names that one path may stand for. The largest public sets have a quarter as many shards.
pub const MOST_NAMES: usize = 1_000_000;
/// The most bytes of all those names together.
const MOST_BYTES: usize = 256 << 20;
/// The most groups in one path, nested or side by side.
const MOST_GROUPS: usize = 64;

/// A group, from which one item is taken.
enum Group {
    /// Where each item lies in the text.
    List(Vec<Range<usize>>),
    Sequence(Sequence),
}

/// Numbers or letters, with both ends included.
struct Sequence {
    first: i64,
    last: i64,
    step: u64,
    /// The least digits of a number, or `None` for letters.
    width: Option<usize>,
}

/// A text, and its groups by where they begin, each with where it ends.
pub struct Braces<'a> {
    text: &'a [u8],
    groups: BTreeMap<usize, (usize, Group)>,
}

/// What a stretch of the text is made of.
enum Piece<'a> {
    Literal(&'a [u8]),
    Group(&'a Group),
}

impl<'a> Braces<'a> {
    /// Finds the groups of `text`.
    pub fn parse(text: &'a [u8]) -> Self {
        let mut groups = BTreeMap::new();
        // For each brace that is open: its place, and then those of its commas.
        let mut open: Vec<Vec<usize>> = Vec::new();
        for (place, byte) in text.iter().enumerate() {
            match byte {
                b'{' => open.push(vec![place]),
                b',' if let Some(marks) = open.last_mut() => marks.push(place),
                b'}' if let Some(mut marks) = open.pop() => {
                    marks.push(place);
                    let items: Vec<_> = marks.windows(2).map(|two| two[0] + 1..two[1]).collect();
                    let group = match &items[..] {
                        [only] => Sequence::parse(&text[only.clone()]).map(Group::Sequence),
                        _ => Some(Group::List(items)),
                    };
                    groups.extend(group.map(|group| (marks[0], (place + 1, group))));
                }
                _ => {}
            }
        }
        Self { text, groups }
    }

    /// Where the first group begins, if there is one.
    pub fn start(&self) -> Option<usize> {
        self.groups.keys().next().copied()
    }

    /// Every name that the text stands for, unless there are more than `most`.
    pub fn expand(&self, most: usize) -> Result<Vec<Vec<u8>>> {
        if self.groups.len() > MOST_GROUPS {
            bail!(Value, "more than {MOST_GROUPS} groups in braces: pass a list of the files");
        }
        let count = self.count(0..self.text.len());
        if count > most {
            bail!(
                Value,
                "the braces stand for more than {most} names, which is the limit: pass a folder, a \
                 glob without braces or a list of the files"
            );
        }
        // No name is longer than the text.
        if count.saturating_mul(self.text.len()) > MOST_BYTES {
            bail!(
                Value,
                "the braces stand for over {} MiB of names, which is the limit: pass a folder or a \
                 glob without braces",
                MOST_BYTES >> 20
            );
        }
        Ok(self.names(0..self.text.len()))
    }

    fn pieces(&self, stretch: Range<usize>) -> Vec<Piece<'_>> {
        let mut pieces = Vec::new();
        let mut next = stretch.start;
        while let Some((&start, (end, group))) = self.groups.range(next..stretch.end).next() {
            pieces.extend([Piece::Literal(&self.text[next..start]), Piece::Group(group)]);
            next = *end;
        }
        pieces.push(Piece::Literal(&self.text[next..stretch.end]));
        pieces
    }

    fn count(&self, stretch: Range<usize>) -> usize {
        let own = |piece| match piece {
            Piece::Literal(_) => 1,
            Piece::Group(Group::Sequence(sequence)) => sequence.len(),
            Piece::Group(Group::List(items)) => {
                items.iter().map(|item| self.count(item.clone())).fold(0, usize::saturating_add)
            }
        };
        self.pieces(stretch).into_iter().map(own).fold(1, usize::saturating_mul)
    }

    fn names(&self, stretch: Range<usize>) -> Vec<Vec<u8>> {
        let mut names = vec![Vec::new()];
        for piece in self.pieces(stretch) {
            let endings: Vec<_> = match piece {
                Piece::Literal(text) => vec![text.to_vec()],
                Piece::Group(Group::Sequence(sequence)) => sequence.items().collect(),
                Piece::Group(Group::List(items)) => {
                    items.iter().flat_map(|item| self.names(item.clone())).collect()
                }
            };
            let longer = names.iter().flat_map(|name: &Vec<u8>| {
                endings.iter().map(move |ending| [&name[..], ending].concat())
            });
            names = longer.collect();
        }
        names
    }
}

impl Sequence {
    /// Longer text is no sequence. Without this, nested braces would be searched again and again.
    const MOST_BYTES: usize = 128;

    fn parse(text: &[u8]) -> Option<Self> {
        let text =
            str::from_utf8(Some(text).filter(|text| text.len() <= Self::MOST_BYTES)?).ok()?;
        let (first, rest) = text.split_once("..")?;
        let (last, step) = rest.split_once("..").unwrap_or((rest, "1"));
        let step = step.parse::<i64>().ok()?.unsigned_abs().max(1);
        if let (&[first], &[last]) = (first.as_bytes(), last.as_bytes())
            && first.is_ascii_alphabetic()
            && last.is_ascii_alphabetic()
        {
            // Between the two cases lie signs that are no letters.
            let is_one_case = first.is_ascii_lowercase() == last.is_ascii_lowercase();
            let letters = Self { first: first.into(), last: last.into(), step, width: None };
            return is_one_case.then_some(letters);
        }
        let is_padded = |end: &str| matches!(end.trim_start_matches('-').as_bytes(), [b'0', _, ..]);
        let width =
            if is_padded(first) || is_padded(last) { first.len().max(last.len()) } else { 0 };
        Some(Self {
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            step,
            width: Some(width),
        })
    }

    fn len(&self) -> usize {
        let steps = self.first.abs_diff(self.last) / self.step;
        usize::try_from(steps).unwrap_or(usize::MAX).saturating_add(1)
    }

    fn items(&self) -> impl Iterator<Item = Vec<u8>> {
        let step = i128::from(self.step) * if self.last < self.first { -1 } else { 1 };
        (0..self.len()).map(move |index| {
            let value = i128::from(self.first) + index as i128 * step;
            match self.width {
                Some(width) => format!("{value:0width$}").into_bytes(),
                None => vec![value as u8],
            }
        })
    }
}
