//! The rows of an open buffer that are still to be given.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A list of *items*, each a row or a fragment of one. A row is known by its place in the buffer's
/// shuffled order, and the places never fall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Due(Vec<Selected>);

/// Neighbouring rows or items, or some elements of one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Selected {
    Whole(Range<usize>),
    /// What packing has left of a row.
    Fragment(usize, Range<usize>),
}

impl Selected {
    pub fn places(&self) -> Range<usize> {
        match *self {
            Self::Whole(ref places) => places.clone(),
            Self::Fragment(place, _) => place..place + 1,
        }
    }

    fn start(&self) -> (usize, usize) {
        match self {
            Self::Whole(places) => (places.start, 0),
            Self::Fragment(place, elements) => (*place, elements.start),
        }
    }
}

impl FromIterator<Selected> for Due {
    /// Sorts the entries, which must not overlap, and joins those that touch.
    fn from_iter<I: IntoIterator<Item = Selected>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.retain(|entry| !entry.places().is_empty());
        entries.sort_by_key(Selected::start);
        entries.dedup_by(|next, last| match (last, next) {
            (Selected::Whole(last), Selected::Whole(next)) if last.end == next.start => {
                last.end = next.end;
                true
            }
            (Selected::Fragment(row, last), Selected::Fragment(other, next))
                if row == other && last.end == next.start =>
            {
                last.end = next.end;
                true
            }
            _ => false,
        });
        Self(entries)
    }
}

impl Due {
    /// Every row of a buffer.
    pub fn all(rows: usize) -> Self {
        Self::from_iter([Selected::Whole(0..rows)])
    }

    pub fn entries(&self) -> &[Selected] {
        &self.0
    }

    /// The count of items.
    pub fn len(&self) -> usize {
        self.0.iter().map(|entry| entry.places().len()).sum()
    }

    /// The place after the last row.
    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |entry| entry.places().end)
    }

    /// Some of the items, by their numbers in this list. A fragment's elements are counted from the
    /// start of its row.
    pub fn select(&self, items: impl IntoIterator<Item = Selected>) -> Self {
        let mut selected = Vec::new();
        let mut entries = self.0.iter().peekable();
        // The number of the first item of the next entry.
        let mut first = 0;
        for wanted in Self::from_iter(items).0 {
            let mut left = wanted.places();
            while let Some(entry) = entries.peek().filter(|_| !left.is_empty()) {
                let places = entry.places();
                if left.start >= first + places.len() {
                    first += places.len();
                    entries.next();
                    continue;
                }
                let start = places.start + (left.start - first);
                let count = left.len().min(places.end - start);
                selected.push(match (&wanted, entry) {
                    (Selected::Fragment(_, elements), _) => {
                        Selected::Fragment(start, elements.clone())
                    }
                    (_, Selected::Fragment(..)) => (*entry).clone(),
                    _ => Selected::Whole(start..start + count),
                });
                left.start += count;
            }
        }
        selected.into_iter().collect()
    }
}

/// A number is written in base 26, low digits first. Its last digit is a small letter, and the
/// others are capitals. Half of a pool's rows then take about a byte each.
const BASE: usize = 26;

impl From<Due> for String {
    /// An entry is its distance from the last one's start, and its count of rows. A fragment has a
    /// count of 0, and then its first element and its length.
    fn from(due: Due) -> Self {
        let mut text = Self::new();
        let mut write = |mut number: usize| {
            while number >= BASE {
                text.push(char::from(b'A' + (number % BASE) as u8));
                number /= BASE;
            }
            text.push(char::from(b'a' + number as u8));
        };
        let mut last_start = 0;
        for entry in &due.0 {
            write(entry.places().start - last_start);
            last_start = entry.places().start;
            match entry {
                Selected::Whole(places) => write(places.len()),
                Selected::Fragment(_, elements) => {
                    [0, elements.start, elements.len()].into_iter().for_each(&mut write);
                }
            }
        }
        text
    }
}

impl TryFrom<String> for Due {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse(&text).ok_or("its list of rows is damaged")
    }
}

fn parse(text: &str) -> Option<Due> {
    /// Sums of a few such numbers cannot overflow.
    const MOST_DIGITS: usize = 12;

    let number = |digits: &str| {
        let digit = |letter: u8| usize::from(letter.to_ascii_lowercase() - b'a');
        let is_valid = digits.len() <= MOST_DIGITS
            && digits.bytes().all(|letter| letter.is_ascii_alphabetic())
            && digits.ends_with(|last: char| last.is_ascii_lowercase());
        is_valid.then(|| digits.bytes().rfold(0, |number, letter| number * BASE + digit(letter)))
    };
    let mut numbers = text.split_inclusive(|letter: char| letter.is_ascii_lowercase()).map(number);
    let mut entries: Vec<Selected> = Vec::new();
    let mut start = 0usize;
    while let Some(distance) = numbers.next() {
        start = start.checked_add(distance?).filter(|&start| start < usize::MAX / 2)?;
        if matches!(entries.last(), Some(Selected::Whole(last)) if start < last.end) {
            return None;
        }
        entries.push(match numbers.next()?? {
            0 => {
                let first = numbers.next()??;
                Selected::Fragment(start, first..first + numbers.next()??)
            }
            count => Selected::Whole(start..start + count),
        });
    }
    Some(Due(entries))
}
