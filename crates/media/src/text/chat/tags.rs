//! `{% generation %}`, which transformers adds to Jinja.
//!
//! minijinja takes no new tags, so each becomes a filter block. When the ranges are wanted, the
//! filter puts a marker on either side of its body, and these are then taken out of the text.

use std::ops::Range;

use super::source::{bare, code_in};

/// The filter's name.
pub(super) const FILTER: &str = "stridewise_generation";

/// It begins with a character that Unicode keeps for a program's own use.
pub(super) const MARKER: &str = "\u{fdd0}5c1e93a7generation\u{fdd1}";

/// `source` with filter blocks for its generation tags, if it has any.
pub(super) fn rewritten(source: &str) -> Option<String> {
    let mut result = String::new();
    let mut copied = 0;
    for range in code_in(source).filter(|range| source[..range.start].ends_with("{%")) {
        let tag = &source[range.clone()];
        let word = bare(tag);
        // The tag's body is a scope of its own, as `with` makes it.
        let replacement = match word {
            "generation" => format!("filter {FILTER} %}}{{% with"),
            "endgeneration" => "endwith %}{% endfilter".into(),
            _ => continue,
        };
        result.extend([&source[copied..range.start], &tag.replacen(word, &replacement, 1)]);
        copied = range.end;
    }
    (copied > 0).then(|| result + &source[copied..])
}

/// The text without its markers, and the ranges of it that lay between a pair of them.
pub(super) fn unmarked(marked: &str) -> (String, Vec<Range<usize>>) {
    let mut text = String::with_capacity(marked.len());
    let mut ranges = Vec::new();
    for (number, stretch) in marked.split(MARKER).enumerate() {
        if number % 2 == 1 {
            ranges.push(text.len()..text.len() + stretch.len());
        }
        text.push_str(stretch);
    }
    (text, ranges)
}
