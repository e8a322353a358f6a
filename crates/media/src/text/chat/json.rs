//! The filter `tojson`, which in transformers is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::python::{as_float, check_size, float_repr, invalid};

/// Its first option is `ensure_ascii`, and not Jinja's `indent`.
pub(super) fn tojson(
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = match option("indent")? {
        Some(indent) if indent.is_integer() => {
            Some(" ".repeat(indent.as_i64().unwrap_or(0).clamp(0, 1 << 16) as usize))
        }
        indent => indent.map(|indent| indent.to_string()),
    };
    let separators = match option("separators")? {
        Some(pair) => {
            [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()]
        }
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let mut writer = Writer {
        out: String::new(),
        indent,
        separators,
        is_ascii: ensure_ascii.or(option("ensure_ascii")?).is_some_and(|flag| flag.is_true()),
        sorts_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
    };
    options.assert_all_used()?;
    writer.write(value, 0)?;
    Ok(writer.out)
}

struct Writer {
    out: String,
    indent: Option<String>,
    /// What follows an item, and what follows a key.
    separators: [String; 2],
    is_ascii: bool,
    sorts_keys: bool,
}

impl Writer {
    fn write(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        check_size(&self.out, depth)?;
        match value.kind() {
            ValueKind::String => self.write_text(value.as_str().unwrap_or_default()),
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => {
                self.write_items(value, depth)?
            }
            _ => self.out.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn write_items(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_dict = value.kind() == ValueKind::Map;
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_dict && self.sorts_keys {
            items.sort();
        }
        self.out.push(if is_dict { '{' } else { '[' });
        for (number, item) in items.iter().enumerate() {
            self.out.push_str(if number == 0 { "" } else { &self.separators[0] });
            self.begin_line(depth + 1);
            if !is_dict {
                self.write(item, depth + 1)?;
                continue;
            }
            match item.as_str() {
                Some(key) => self.write_text(key),
                None => self.write_text(&scalar(item)?),
            }
            self.out.push_str(&self.separators[1]);
            self.write(&value.get_item(item)?, depth + 1)?;
        }
        if !items.is_empty() {
            self.begin_line(depth);
        }
        self.out.push(if is_dict { '}' } else { ']' });
        Ok(())
    }

    fn begin_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn write_text(&mut self, text: &str) {
        self.out.push('"');
        for character in text.chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => self.out.extend(character.escape_default()),
                '\x08' => self.out.push_str("\\b"),
                '\x0c' => self.out.push_str("\\f"),
                _ if character < ' ' || self.is_ascii && character > '~' => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        _ = write!(self.out, "\\u{unit:04x}");
                    }
                }
                _ => self.out.push(character),
            }
        }
        self.out.push('"');
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match (value.kind(), as_float(value)) {
        (ValueKind::None, _) => "null".into(),
        (ValueKind::Bool, _) => value.is_true().to_string(),
        (_, Some(number)) => float_repr(number).replace("inf", "Infinity").replace("nan", "NaN"),
        (ValueKind::Number, None) => value.to_string(),
        (kind, _) => return Err(invalid(format!("tojson cannot write a value that is {kind}"))),
    })
}
