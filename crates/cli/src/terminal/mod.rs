//! All that the command prints. Text from files passes through here, and loses its power over the
//! terminal on the way.

pub(crate) mod numbers;
pub(crate) mod preview;
mod progress;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

pub(crate) use progress::Progress;
use stridewise::{Error, Result, take_warnings};

/// How much of a long name is allowed to widen its column, and of a metadata value is shown.
const MAX_WIDTH: usize = 80;

/// Text for standard output.
pub(crate) struct Report(String);

impl Report {
    pub fn new(first_line: String) -> Self {
        Self(escaped(&first_line) + "\n")
    }

    pub fn line(&mut self, text: impl Display) {
        self.0 += &escaped(&text.to_string());
        self.0.push('\n');
    }

    /// A blank line, and then columns. A heading that begins with `>` aligns its column right.
    /// One from a file must begin with `<`, for left, lest its own first character be taken for either.
    pub fn grid(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let titles =
            headings.iter().map(|&text| escaped(text.strip_prefix(['<', '>']).unwrap_or(text)));
        let mut lines = vec![titles.collect::<Vec<_>>()];
        lines.extend(rows.into_iter().map(|row| row.iter().map(|cell| escaped(cell)).collect()));
        if lines.len() == 1 {
            return;
        }
        let width = |column: usize| {
            let cells = lines.iter().filter_map(|line| line.get(column));
            cells.map(|cell| cell.chars().count()).filter(|&n| n <= MAX_WIDTH).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..headings.len()).map(width).collect();
        self.line("");
        for line in &lines {
            let cells = line.iter().zip(&widths).zip(headings).map(|((cell, &width), heading)| {
                if heading.starts_with('>') {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                }
            });
            self.line(cells.collect::<Vec<_>>().join("  ").trim_end());
        }
    }

    pub fn metadata(&mut self, metadata: &BTreeMap<String, String>) {
        let rows =
            metadata.iter().map(|(key, value)| vec![key.clone(), shortened(value, MAX_WIDTH)]);
        self.grid(&["metadata", ""], rows);
    }

    /// JSON, in which JSON's own escapes hide the characters that it would let through.
    pub fn json(value: &serde_json::Value) -> Self {
        let mut text = String::new();
        for c in format!("{value:#}\n").chars() {
            match c {
                c if c != '\n' && is_powerful(c) => text += &format!("\\u{:04x}", c as u32),
                c => text.push(c),
            }
        }
        Self(text)
    }

    /// A reader that has closed the pipe has all that it wants, so that is no error.
    pub fn print(self) -> Result<()> {
        let mut out = io::stdout().lock();
        match out.write_all(self.0.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::from(error).within("standard output"))
            }
            _ => Ok(()),
        }
    }
}

/// Prints an error or a note to standard error.
pub(crate) fn tell(label: &str, message: impl Display) {
    _ = writeln!(io::stderr(), "{label}: {}", escaped(&message.to_string()));
}

/// Prints the warnings that have been raised since the last call.
pub(crate) fn tell_warnings() {
    for warning in take_warnings() {
        tell("warning", warning);
    }
}

/// The start of `text`, with dots if it has more than `width` characters.
pub(crate) fn shortened(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether a terminal would obey `c`: a control character, or one that reorders text.
fn is_powerful(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if is_powerful(c) { plain.extend(c.escape_default()) } else { plain.push(c) }
    }
    plain
}
