//! The code in a template's source, and the names that it uses.

use std::ops::Range;

use minijinja::Environment;

/// The methods of Python's strings, lists and dicts that Jinja's sandbox allows, and we lack.
const MISSING_METHODS: &str = "casefold center copy encode expandtabs format_map fromkeys \
    isdecimal isidentifier isprintable istitle ljust maketrans rindex rjust swapcase translate zfill";

/// The ranges inside `{{ }}` and `{% %}`, but for those in comments and in raw blocks.
pub(super) fn code_in(source: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    let mut is_raw = false;
    std::iter::from_fn(move || {
        loop {
            let start = at + source[at..].find('{')?;
            let opening = source.get(start..start + 2).unwrap_or_default();
            let rest = &source[start + opening.len()..];
            let length = match opening {
                "{%" if is_raw => rest.find("%}")?,
                "{%" => end_of_code(rest, "%}")?,
                "{{" if !is_raw => end_of_code(rest, "}}")?,
                "{#" if !is_raw => rest.find("#}")?,
                _ => {
                    at = start + 1;
                    continue;
                }
            };
            at = start + 2 + length;
            match (opening, bare(&rest[..length])) {
                ("{%", word @ ("raw" | "endraw")) => is_raw = word == "raw",
                ("{%" | "{{", _) if !is_raw => return Some(start + 2..at),
                _ => {}
            }
        }
    })
}

/// Where `closing` ends a tag's `code`. The braces of a dict do not.
fn end_of_code(code: &str, closing: &str) -> Option<usize> {
    let mut open_dicts = 0_usize;
    for at in outside_strings(code) {
        match code.as_bytes()[at] {
            _ if open_dicts == 0 && code[at..].starts_with(closing) => return Some(at),
            b'{' => open_dicts += 1,
            b'}' => open_dicts = open_dicts.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// A tag's code without the signs and the spaces around it.
pub(super) fn bare(code: &str) -> &str {
    code.trim_matches(['-', '+']).trim()
}

/// The places of the characters of `code` that are in no string literal.
pub(super) fn outside_strings(code: &str) -> impl Iterator<Item = usize> {
    let mut quote = None;
    let mut is_escaped = false;
    code.char_indices().filter_map(move |(at, character)| {
        match (quote, character) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, _) => return Some(at),
        }
        None
    })
}

/// A filter or a method that `source` uses and `environment` lacks. minijinja itself would notice
/// it only at the first conversation that reaches it, which may be hours into a run.
pub(super) fn unknown_name(source: &str, environment: &Environment<'_>) -> Option<String> {
    let has_filter = |name: &str| {
        let test = environment.compile_expression_owned(format!("'{name}' is filter"));
        test.and_then(|test| test.eval(())).is_ok_and(|known| known.is_true())
    };
    code_in(source).map(|range| &source[range]).find_map(|code| {
        outside_strings(code).find_map(|at| {
            let sign = code[at..].chars().next().filter(|sign| matches!(sign, '|' | '.'))?;
            let rest = code[at + 1..].trim_start();
            let is_in_name =
                |character: char| character.is_ascii_alphanumeric() || character == '_';
            let (name, after) =
                rest.split_at(rest.len() - rest.trim_start_matches(is_in_name).len());
            if sign == '|' {
                return (!has_filter(name)).then(|| format!("the filter {name}"));
            }
            let is_missing =
                after.starts_with('(') && MISSING_METHODS.split(' ').any(|m| m == name);
            is_missing.then(|| format!("the method {name}"))
        })
    })
}
