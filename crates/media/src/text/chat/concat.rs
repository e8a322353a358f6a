//! Jinja's `~`, which joins the `str` of its operands.
//!
//! minijinja writes `1e-05` as `0.00001` there, and takes no hook for that. So an operand
//! that may be a number from the data is given our filter `string`.

use std::ops::Range;

use super::source::{code_in, outside_strings};

/// The signs and the words that bind less tightly than `~`, and so end its operands. A minus may too.
const LOOSER: [&str; 16] = [
    "~",
    "+",
    "=",
    "!",
    "<",
    ">",
    ",",
    ":",
    "and",
    "or",
    "not",
    "in",
    "if",
    "elif",
    "else",
    "recursive",
];

/// `source` with each of those operands as `(operand)|string`.
pub(super) fn with_text_operands(source: &str) -> String {
    let mut insertions = Vec::new();
    for range in code_in(source).filter(|range| source[range.clone()].contains('~')) {
        // A tag's own signs are no operators.
        let code = source[range.clone()].trim_end_matches(['-', '+']);
        let start = code.len() - code.trim_start_matches(['-', '+']).len();
        let offset = range.start + start;
        let is_statement = source[..range.start].ends_with("{%");
        for operand in operands(&tokens(&code[start..]), is_statement) {
            insertions.extend([(offset + operand.start, "("), (offset + operand.end, ")|string ")]);
        }
    }
    insertions.sort_unstable();
    let mut text = source.to_owned();
    insertions.into_iter().rev().for_each(|(at, inserted)| text.insert_str(at, inserted));
    text
}

/// A word or a sign, and where it ends.
type Token<'a> = (&'a str, usize);

/// Those of `code`. A string literal is one token, and so is a number with an exponent.
fn tokens(code: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token<'_>> = Vec::new();
    let mut end = 0;
    for at in outside_strings(code) {
        tokens.extend((end < at).then(|| (&code[end..at], at)));
        let sign = &code[at..code.ceil_char_boundary(at + 1)];
        end = at + sign.len();
        match tokens.last_mut() {
            Some(last) if last.1 == at && goes_on(last.0, sign) => {
                *last = (&code[at - last.0.len()..end], end);
            }
            _ if sign.trim().is_empty() => {}
            _ => tokens.push((sign, end)),
        }
    }
    tokens.extend((end < code.len()).then(|| (&code[end..], code.len())));
    tokens
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphanumeric() || first == '_')
}

/// Whether `sign` belongs to the `token` just before it.
fn goes_on(token: &str, sign: &str) -> bool {
    let is_before_exponent =
        || token.strip_suffix(['e', 'E']).is_some_and(|n| n.parse::<f64>().is_ok());
    is_word(token) && (is_word(sign) || matches!(sign, "-" | "+") && is_before_exponent())
}

/// The bytes of each operand of `~` that is more than a string literal. An operand reaches to the
/// nearest looser operator within the same brackets, or else to those brackets.
fn operands(tokens: &[Token<'_>], is_statement: bool) -> Vec<Range<usize>> {
    let token = |at: usize| tokens.get(at).map_or("", |&(token, _)| token);
    let is_string = |token: &str| token.starts_with(['"', '\'']);
    let mut found = Vec::new();
    // Where the current operand begins: outside all brackets, and within each that is open. The
    // first word of a statement is its name.
    let mut starts = vec![usize::from(is_statement)];
    for at in starts[0]..=tokens.len() {
        let before = token(at.wrapping_sub(1));
        let is_closing = matches!(token(at), ")" | "]" | "}" | "");
        let ends_operand = match token(at) {
            "(" | "[" | "{" => {
                starts.push(at + 1);
                continue;
            }
            // It subtracts, unless it is where a value must begin.
            "-" => starts.last() != Some(&at) && !matches!(before, "-" | "*" | "/" | "%"),
            // Any word may name an attribute or a test, and `is not` belongs to its test.
            word if is_word(word) && matches!(before, "." | "is") => false,
            "in" if before == "not" && token(at.wrapping_sub(2)) == "is" => false,
            other => is_closing || LOOSER.contains(&other),
        };
        if !ends_operand {
            continue;
        }
        let start = starts.pop().unwrap_or(at);
        let is_beside_tilde = token(start.wrapping_sub(1)) == "~" || token(at) == "~";
        if is_beside_tilde && !(start..at).map(token).all(is_string) {
            found.push(tokens[start].1 - token(start).len()..tokens[at - 1].1);
        }
        starts.extend((!is_closing).then_some(at + 1));
    }
    found
}
