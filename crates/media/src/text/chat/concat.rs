//! Jinja's `~`, which joins the `str` of its operands.
//!
//! minijinja writes `1e-05` as `0.00001` there, and takes no hook for that operator. So an operand
//! that may be a number from the data is given our filter `string`.

use super::source::{code_in, outside_strings};

/// What binds more tightly than `~`, and so makes the term beside it only a part of an operand.
const TIGHTER: [&str; 6] = ["*", "/", "%", "-", "is", "not"];
/// Words after which a parenthesis is no call.
const KEYWORDS: [&str; 8] = ["and", "elif", "else", "if", "in", "is", "not", "or"];

/// `source` with `|string` after those operands.
pub(super) fn with_text_operands(source: &str) -> String {
    let mut ends = Vec::new();
    for range in code_in(source).filter(|range| source[range.clone()].contains('~')) {
        // A tag's own signs are no operators.
        let code = source[range.clone()].trim_end_matches(['-', '+']);
        let start = code.len() - code.trim_start_matches(['-', '+']).len();
        ends.extend(operand_ends(&tokens(&code[start..])).map(|end| range.start + start + end));
    }
    ends.sort_unstable();
    let starts = [0].into_iter().chain(ends.iter().copied());
    let stretches = starts.zip(ends.iter().copied().chain([source.len()]));
    stretches.map(|(start, end)| &source[start..end]).collect::<Vec<_>>().join("|string")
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

/// Where each term ends that is a whole operand of `~`. A term is a name or a parenthesis, with its
/// attributes, items, calls and filters.
fn operand_ends<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = usize> + 'a {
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
    (0..tokens.len()).filter_map(move |first| {
        let before = token(first.wrapping_sub(1));
        let mut next = match token(first) {
            _ if matches!(before, "." | "|") => return None,
            "(" if !is_name(before) && !matches!(before, ")" | "]") => after_brackets(first)?,
            word if is_name(word) => first + 1,
            _ => return None,
        };
        loop {
            next = match token(next) {
                "." | "|" if is_word(token(next + 1)) => next + 2,
                "(" | "[" => after_brackets(next)?,
                _ => break,
            };
        }
        let beside = [before, token(next)];
        let is_operand = beside.contains(&"~") && !beside.iter().any(|one| TIGHTER.contains(one));
        is_operand.then(|| tokens[next - 1].1)
    })
}
