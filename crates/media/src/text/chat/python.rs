//! What Jinja does as Python does, where minijinja would give other text.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::value::{Kwargs, Rest, StringInput, Tuple, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};

/// Lists and dicts may nest so deeply. It also ends the printing of a namespace that holds itself.
const MAX_NESTING: usize = 64;

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.set_formatter(|out, _, value| Ok(out.write_str(&as_text(value)?)?));
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("string", string);
    environment.add_filter("join", join);
    environment.add_filter("trim", |value: &Value, characters: Option<&str>| {
        Ok::<_, Error>(Value::from(as_text(value)?.trim_matches(among(characters))))
    });
    install_text_filters(environment);
    // It would write Rust's spelling of every value, so a template that uses it is refused.
    environment.remove_filter("pprint");
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        // A slice of a list is an iterable of known length here, and a list in Python.
        matches!(value.kind(), Map | Seq | String | Undefined) || value.len().is_some()
    });
}

/// minijinja's filters that make text of their first few arguments, given Python's text of those.
fn install_text_filters(environment: &mut Environment<'_>) {
    for (name, filter, count) in [
        ("capitalize", Value::from_function(filters::capitalize), 1),
        ("e", Value::from_function(filters::escape), 1),
        ("escape", Value::from_function(filters::escape), 1),
        ("lower", Value::from_function(filters::lower), 1),
        ("replace", Value::from_function(filters::replace), 3),
        ("safe", Value::from_function(filters::safe), 1),
        ("title", Value::from_function(filters::title), 1),
        ("upper", Value::from_function(filters::upper), 1),
    ] {
        let call = move |state: &mut State<'_, '_>, Rest(mut arguments): Rest<Value>| {
            for argument in arguments.iter_mut().take(count) {
                *argument = string(argument)?;
            }
            filter.call(state, &arguments)
        };
        environment.add_filter(name, call);
    }
}

fn string(value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::String {
        Ok(value.clone())
    } else {
        as_text(value).map(Value::from)
    }
}

/// minijinja's, but with Python's floats.
fn join(
    state: &mut State<'_, '_>,
    items: &Value,
    joiner: Option<StringInput<'_>>,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let written = |item: Value| as_float(&item).map_or(item, |number| float_repr(number).into());
    let named: Option<Value> = options.get("attribute")?;
    let joiner = joiner.or(options.get("d")?);
    options.assert_all_used()?;
    let path = attribute.map(String::from).or(named.map(|path| path.to_string()));
    let child = |value: Value, key: &str| match key.parse() {
        Ok(index) => value.get_item_by_index(index),
        Err(_) => value.get_attr(key),
    };
    // One at a time, so that minijinja still charges for each.
    let items = Value::make_one_shot_iterator(items.try_iter()?.map(move |item| {
        let chosen = path.iter().flat_map(|path| path.split('.')).try_fold(item, child);
        chosen.map_or_else(Value::from, written)
    }));
    filters::join(state, &items, joiner, None, std::iter::empty::<(&str, Value)>().collect())
}

pub(super) fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// Python's white space has four separators that Unicode's lacks.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

/// What `strip` takes off, given these `characters`.
fn among(characters: Option<&str>) -> impl Fn(char) -> bool {
    move |character| characters.map_or(is_space(character), |all| all.contains(character))
}

fn call_method(
    state: &mut State<'_, '_>,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let of_text = value.as_str().map(|text| text_method(text, method, arguments)).transpose()?;
    if let Some(result) = of_text.flatten() {
        return Ok(result);
    }
    if let (ValueKind::Seq, "index", [wanted]) = (value.kind(), method, arguments) {
        let place = value.try_iter()?.position(|item| item == *wanted);
        return place.map(Value::from).ok_or_else(|| invalid("the item is not in the list"));
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
}

/// The result of a string's method, unless minijinja's own is right.
fn text_method(text: &str, method: &str, arguments: &[Value]) -> Result<Option<Value>, Error> {
    let optional = || from_args::<(Option<&str>,)>(arguments).map(|(given,)| given);
    let required = || from_args::<(&str,)>(arguments).map(|(given,)| given);
    let three = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from)));
    Ok(Some(match method {
        "strip" => text.trim_matches(among(optional()?)).into(),
        "lstrip" => text.trim_start_matches(among(optional()?)).into(),
        "rstrip" => text.trim_end_matches(among(optional()?)).into(),
        "isspace" => (!text.is_empty() && text.chars().all(is_space)).into(),
        "split" | "rsplit" if arguments.is_empty() => {
            text.split(is_space).filter(|word| !word.is_empty()).collect()
        }
        "rsplit" => {
            let (separator, most): (&str, Option<i64>) = from_args(arguments)?;
            let count =
                most.and_then(|most| usize::try_from(most).ok()).map_or(usize::MAX, |n| n + 1);
            text.rsplitn(count, separator).collect::<Vec<_>>().into_iter().rev().collect()
        }
        "splitlines" => lines(text, arguments.first().is_some_and(Value::is_true)),
        "removeprefix" => text.strip_prefix(required()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(required()?).unwrap_or(text).into(),
        "partition" => match text.split_once(required()?) {
            Some((before, after)) => three([before, required()?, after]),
            None => three([text, "", ""]),
        },
        "rpartition" => match text.rsplit_once(required()?) {
            Some((before, after)) => three([before, required()?, after]),
            None => three(["", "", text]),
        },
        "index" => {
            let at = text.find(required()?).ok_or_else(|| invalid("substring not found"))?;
            text[..at].chars().count().into()
        }
        "title" => title(text).into(),
        _ => return Ok(None),
    }))
}

fn lines(text: &str, keeps_ends: bool) -> Value {
    let ends_line =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let mut lines = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (line, after) = rest.split_at(rest.find(ends_line).unwrap_or(rest.len()));
        let ending = after.chars().next().map_or(0, char::len_utf8);
        let end = line.len() + if after.starts_with("\r\n") { 2 } else { ending };
        lines.push(Value::from(if keeps_ends { &rest[..end] } else { line }));
        rest = &rest[end..];
    }
    lines.into()
}

/// Unlike Jinja's filter of that name, the method begins a word after anything that has no case.
fn title(text: &str) -> String {
    let mut titled = String::with_capacity(text.len());
    let mut is_in_word = false;
    for character in text.chars() {
        match is_in_word {
            true => titled.extend(character.to_lowercase()),
            // `ß` becomes `Ss`.
            false => {
                let mut upper = character.to_uppercase();
                titled.extend(upper.next());
                titled.extend(upper.flat_map(char::to_lowercase));
            }
        }
        is_in_word = character.is_lowercase() || character.is_uppercase();
    }
    titled
}

/// Python's `str(value)`.
fn as_text(value: &Value) -> Result<Cow<'_, str>, Error> {
    if let Some(text) = value.as_str() {
        return Ok(text.into());
    }
    let mut text = String::new();
    write_repr(&mut text, value, 0)?;
    Ok(text.into())
}

/// Writes Python's `repr(value)`.
fn write_repr(out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
    check_size(out, depth)?;
    if let Some(text) = value.as_str() {
        write_quoted(out, text);
    } else if let Some(number) = as_float(value) {
        out.push_str(&float_repr(number));
    } else if matches!(value.kind(), ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) {
        let is_dict = value.kind() == ValueKind::Map;
        let [open, close] = match (is_dict, value.is_tuple()) {
            (true, _) => ["{", "}"],
            (_, true) => ["(", if value.len() == Some(1) { ",)" } else { ")" }],
            _ => ["[", "]"],
        };
        out.push_str(open);
        for (number, item) in value.try_iter()?.enumerate() {
            out.push_str(if number == 0 { "" } else { ", " });
            write_repr(out, &item, depth + 1)?;
            if is_dict {
                out.push_str(": ");
                write_repr(out, &value.get_item(&item)?, depth + 1)?;
            }
        }
        out.push_str(close);
    } else {
        write!(out, "{value}")?;
    }
    Ok(())
}

/// Refuses to go on writing a value that has no end, or one that repeats a large list many times.
pub(super) fn check_size(written: &str, depth: usize) -> Result<(), Error> {
    if depth > MAX_NESTING || written.len() > 1 << 28 {
        return Err(invalid("a value is too large or too deeply nested to be written"));
    }
    Ok(())
}

fn write_quoted(out: &mut String, text: &str) {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(quote);
    for character in text.chars() {
        _ = match (character, character as u32) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(out, "{}", character.escape_default()),
            _ if character == quote => write!(out, "\\{quote}"),
            _ if is_printable(character) => out.write_char(character),
            (_, code @ ..=0xff) => write!(out, "\\x{code:02x}"),
            (_, code @ ..=0xffff) => write!(out, "\\u{code:04x}"),
            (_, code) => write!(out, "\\U{code:08x}"),
        };
    }
    out.push(quote);
}

/// Rust leaves the same characters unescaped as Python does, if they are not the first.
fn is_printable(character: char) -> bool {
    match character.is_ascii() {
        true => !character.is_ascii_control(),
        false => format!("a{character}").escape_debug().count() == 2,
    }
}

pub(super) fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| value.clone().try_into().ok())?
}

/// Rust turns to exponents where Python does, but writes `1e-5` for its `1e-05`.
pub(super) fn float_repr(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
