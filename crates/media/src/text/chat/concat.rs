//! Jinja's `~`, which joins the `str` of its operands.
//!
//! minijinja writes `1e-05` as `0.00001` there, and takes no hook for that operator. So an operand
//! that may be a number from the data is given our filter `string`.

use std::ops::Range;

use super::source::{code_in, outside_strings};

/// The signs of the operators that bind more tightly than `~`, and so lie within its operands.
const TIGHTER: [&str; 3] = ["*", "/", "%"];
/// Words after which a parenthesis is no call.
const KEYWORDS: [&str; 8] = ["and", "elif", "else", "if", "in", "is", "not", "or"];

/// `source` with each of those operands as `(operand)|string`.
pub(super) fn with_text_operands(source: &str) -> String {
    let mut insertions = Vec::new();
    for range in code_in(source).filter(|range| source[range.clone()].contains('~')) {
        // A tag's own signs are no operators.
        let code = source[range.clone()].trim_end_matches(['-', '+']);
        let start = code.len() - code.trim_start_matches(['-', '+']).len();
        let offset = range.start + start;
        for operand in operands(&tokens(&code[start..])) {
            insertions.extend([(offset + operand.start, "("), (offset + operand.end, ")|string")]);
        }
    }
    insertions.sort_unstable();
    let mut text = source.to_owned();
    insertions.into_iter().rev().for_each(|(at, inserted)| text.insert_str(at, inserted));
    text
}

/// A word or a sign, and where it ends.
type Token<'a> = (&'a str, usize);

/// Those of `code`. A string literal is one token.
fn tokens(code: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token<'_>> = Vec::new();
    let mut end = 0;
    for at in outside_strings(code) {
        tokens.extend((end < at).then(|| (&code[end..at], at)));
        let sign = &code[at..code.ceil_char_boundary(at + 1)];
        end = at + sign.len();
        match tokens.last_mut() {
            Some(last) if last.1 == at && is_word(last.0) && is_word(sign) => {
                *last = (&code[at - last.0.len()..end], end);
            }
            _ if sign.trim().is_empty() => {}
            _ => tokens.push((sign, end)),
        }
    }
    tokens
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphanumeric() || first == '_')
}

/// The bytes of each operand of `~` that is terms with tighter operators between them. A term is a
/// name or a parenthesis, with its minus, attributes, items, calls and filters.
fn operands<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = Range<usize>> + 'a {
    let token = |at: usize| tokens.get(at).map_or("", |&(token, _)| token);
    let is_name = |token: &str| is_word(token) && !KEYWORDS.contains(&token);
    let after_brackets = move |open: usize| {
        let mut depth = 0;
        (open..tokens.len()).find_map(|at| {
            depth += i32::from(matches!(token(at), "(" | "["))
                - i32::from(matches!(token(at), ")" | "]"));
            (depth == 0).then_some(at + 1)
        })
    };
    let after_term = move |first: usize| {
        let first = first + usize::from(token(first) == "-");
        let mut next = match token(first) {
            "(" => after_brackets(first)?,
            word if is_name(word) => first + 1,
            _ => return None,
        };
        loop {
            next = match token(next) {
                "." | "|" if is_word(token(next + 1)) => next + 2,
                "(" | "[" => after_brackets(next)?,
                _ => return Some(next),
            };
        }
    };
    (0..tokens.len()).filter_map(move |first| {
        let ends_a_value = |at: usize| is_name(token(at)) || matches!(token(at), ")" | "]");
        let before = token(first.wrapping_sub(1));
        let goes_on = match before {
            "." | "|" | "is" => true,
            "not" => token(first.wrapping_sub(2)) == "is",
            // A minus after a value subtracts, and binds less tightly.
            "-" => !ends_a_value(first.wrapping_sub(2)),
            _ if TIGHTER.contains(&before) => true,
            _ => matches!(token(first), "(" | "-") && ends_a_value(first.wrapping_sub(1)),
        };
        if goes_on {
            return None;
        }
        let mut next = after_term(first)?;
        while TIGHTER.contains(&token(next)) {
            // `**` and `//` are two tokens each.
            next = after_term((next..).find(|&at| !TIGHTER.contains(&token(at)))?)?;
        }
        let is_operand = [before, token(next)].contains(&"~") && token(next) != "is";
        is_operand.then(|| tokens[first].1 - token(first).len()..tokens[next - 1].1)
    })
}
