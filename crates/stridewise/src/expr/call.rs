//! A step as it is written in Python. Expressions are compared, printed and pickled by their calls.

use std::fmt::{self, Write};
use std::sync::Arc;

use stridewise_core::dtype::Scalar;
use stridewise_core::tensor::Tensor;
use twox_hash::XxHash3_128;

use super::{Expr, RowFunction, col};

/// A call of a function, or of a method of an expression.
#[derive(Clone)]
pub struct Call {
    /// The expression whose method it is.
    pub receiver: Option<Expr>,
    /// The function's or the method's.
    pub name: &'static str,
    /// Those given by position.
    pub arguments: Vec<Argument>,
    /// Those given by name, which differ from their defaults.
    pub keywords: Vec<(&'static str, Argument)>,
}

/// A value in a [`Call`].
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Argument {
    None,
    Bool(bool),
    Number(Scalar),
    Text(String),
    Bytes(Vec<u8>),
    Tensor(Tensor),
    Tuple(Vec<Argument>),
    List(Vec<Argument>),
    Dict(Vec<(String, Argument)>),
    Expr(Expr),
    Function(Arc<dyn RowFunction>),
    #[cfg(feature = "text")]
    Tokenizer(super::text::Tokenizer),
    /// Lists and dicts, written as JSON.
    Json(String),
}

/// The methods of Python's operators, and what messages call them. `add` stands for `__add__`, and for
/// `__radd__`, whose receiver is on the right.
const OPERATORS: &[(&str, &str)] = &[
    ("eq", "operator =="),
    ("ne", "operator !="),
    ("lt", "operator <"),
    ("le", "operator <="),
    ("gt", "operator >"),
    ("ge", "operator >="),
    ("and", "operator &"),
    ("or", "operator |"),
    ("add", "operator +"),
    ("sub", "operator -"),
    ("mul", "operator *"),
    ("truediv", "operator /"),
    ("floordiv", "operator //"),
    ("mod", "operator %"),
    ("neg", "operator -"),
    ("invert", "operator ~"),
];

impl Call {
    /// What messages call the step.
    pub(crate) fn label(&self) -> &'static str {
        self.operator().unwrap_or(self.name)
    }

    fn operator(&self) -> Option<&'static str> {
        let method = self.name.strip_prefix("__")?.strip_suffix("__")?.trim_start_matches('r');
        OPERATORS.iter().find(|(known, _)| *known == method).map(|&(_, label)| label)
    }

    pub(crate) fn new(name: &'static str) -> Self {
        Self { receiver: None, name, arguments: Vec::new(), keywords: Vec::new() }
    }

    pub(crate) fn argument(mut self, value: impl Into<Argument>) -> Self {
        self.arguments.push(value.into());
        self
    }

    /// Adds a keyword, unless it has its default value.
    pub(crate) fn keyword<V>(mut self, name: &'static str, value: V, default: V) -> Self
    where
        V: Into<Argument> + PartialEq,
    {
        if value != default {
            self.keywords.push((name, value.into()));
        }
        self
    }

    /// The receiver, and then the expressions among the arguments.
    pub(super) fn expressions(&self) -> Vec<Expr> {
        let mut found = Vec::from_iter(self.receiver.clone());
        for argument in self.arguments.iter().chain(self.keywords.iter().map(|(_, value)| value)) {
            argument.add_expressions(&mut found);
        }
        found
    }

    pub(super) fn fingerprint(&self) -> u128 {
        let mut text = String::new();
        self.write(&mut text, Style::Identifying).expect("a string takes any text");
        XxHash3_128::oneshot(text.as_bytes())
    }

    fn write(&self, out: &mut dyn Write, style: Style) -> fmt::Result {
        match (&self.receiver, style) {
            (Some(receiver), Style::AsWritten) if let Some(label) = self.operator() => {
                let symbol = label.trim_start_matches("operator ");
                let own = Argument::Expr(receiver.as_bare_name().map_or(receiver.clone(), col));
                return match self.arguments.first() {
                    Some(other) if self.name.starts_with("__r") => {
                        write!(out, "{other:#} {symbol} {own:#}")
                    }
                    Some(other) => write!(out, "{own:#} {symbol} {other:#}"),
                    None => write!(out, "{symbol}{own:#}"),
                };
            }
            (Some(receiver), Style::AsWritten) if receiver.call().operator().is_some() => {
                write!(out, "({receiver}).")?;
            }
            (Some(receiver), Style::AsWritten) => write!(out, "{receiver}.")?,
            (Some(receiver), Style::Identifying) => write!(out, "#{:x}.", receiver.fingerprint())?,
            (None, _) => {}
        }
        write!(out, "{}(", self.name)?;
        write_all(&self.arguments, out, style)?;
        for (index, (name, value)) in self.keywords.iter().enumerate() {
            let is_first = index == 0 && self.arguments.is_empty();
            write!(out, "{}{name}=", if is_first { "" } else { ", " })?;
            value.write(out, style)?;
        }
        out.write_char(')')
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, Style::AsWritten)
    }
}

/// With `#`, as an operand: in parentheses if it ends in an operator itself.
impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expr(expr) if f.alternate() && expr.call().operator().is_some() => {
                write!(f, "({expr})")
            }
            _ => self.write(f, Style::AsWritten),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    AsWritten,
    /// With the fingerprints of expressions, and the identities of functions.
    Identifying,
}

impl Argument {
    /// The elements of `tensor`, as `tolist` gives them.
    pub(super) fn nested_lists(tensor: &Tensor) -> Self {
        let Some(&length) = tensor.shape().first() else {
            return Self::Number(tensor.to_ref().get(&[]).expect("a scalar has one element"));
        };
        let item = |at: isize| tensor.index(&[at.into()]).expect("the index is in range");
        Self::List((0..length as isize).map(|at| Self::nested_lists(&item(at))).collect())
    }

    fn add_expressions(&self, found: &mut Vec<Expr>) {
        match self {
            Self::Expr(expression) => found.push(expression.clone()),
            Self::Tuple(items) | Self::List(items) => {
                items.iter().for_each(|item| item.add_expressions(found));
            }
            _ => {}
        }
    }

    fn write(&self, out: &mut dyn Write, style: Style) -> fmt::Result {
        match self {
            Self::None => out.write_str("None"),
            Self::Bool(value) => out.write_str(if *value { "True" } else { "False" }),
            Self::Number(Scalar::Float(value)) if !value.is_finite() => {
                write!(out, "float('{}')", value.to_string().to_lowercase())
            }
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) => write_quoted(text, out),
            Self::Bytes(bytes) => write!(out, "b'{}'", bytes.escape_ascii()),
            Self::Tensor(tensor) => {
                let name = tensor.dtype().name();
                write!(out, "np.array({}, '{name}')", Self::nested_lists(tensor))?;
                // Lists do not tell the extents after an empty axis.
                if tensor.shape().contains(&0) {
                    write!(out, ".reshape({:?})", tensor.shape())?;
                }
                Ok(())
            }
            Self::Tuple(items) => {
                out.write_char('(')?;
                write_all(items, out, style)?;
                out.write_str(if items.len() == 1 { ",)" } else { ")" })
            }
            Self::Dict(entries) => {
                out.write_char('{')?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    out.write_str(if index == 0 { "" } else { ", " })?;
                    write_quoted(key, out)?;
                    out.write_str(": ")?;
                    value.write(out, style)?;
                }
                out.write_char('}')
            }
            Self::List(items) => {
                out.write_char('[')?;
                write_all(items, out, style)?;
                out.write_char(']')
            }
            Self::Expr(expression) => match (style, expression.as_bare_name()) {
                (Style::Identifying, _) => write!(out, "#{:x}", expression.fingerprint()),
                (Style::AsWritten, Some(name)) => write_quoted(name, out),
                (Style::AsWritten, None) => write!(out, "{expression}"),
            },
            #[cfg(feature = "text")]
            Self::Tokenizer(tokenizer) => match style {
                Style::Identifying => write!(out, "@{:x}", tokenizer.digest()),
                Style::AsWritten => write_quoted(tokenizer.name(), out),
            },
            Self::Json(json) => {
                out.write_str("json.loads(")?;
                write_quoted(json, out)?;
                out.write_char(')')
            }
            Self::Function(function) => match style {
                Style::Identifying => write!(out, "@{:x}", function.identity()),
                Style::AsWritten => out.write_str(&function.name()),
            },
        }
    }
}

fn write_all(items: &[Argument], out: &mut dyn Write, style: Style) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        out.write_str(if index == 0 { "" } else { ", " })?;
        item.write(out, style)?;
    }
    Ok(())
}

/// Writes `text` as a literal of Python's.
fn write_quoted(text: &str, out: &mut dyn Write) -> fmt::Result {
    out.write_char('\'')?;
    for character in text.chars() {
        match character {
            '\'' | '\\' => write!(out, "\\{character}")?,
            _ if character.is_control() => write!(out, "\\x{:02x}", character as u32)?,
            _ => out.write_char(character)?,
        }
    }
    out.write_char('\'')
}

macro_rules! argument_from {
    ($($value:ident: $rust:ty => $argument:expr;)*) => {$(
        impl From<$rust> for Argument {
            fn from($value: $rust) -> Self {
                $argument
            }
        }
    )*};
}

argument_from! {
    value: bool => Self::Bool(value);
    number: Scalar => Self::Number(number);
    number: f64 => Self::Number(number.into());
    number: i64 => Self::Number(number.into());
    number: u64 => Self::Number(number.into());
    number: isize => Self::Number(Scalar::Int(number as i128));
    number: usize => Self::Number(Scalar::Int(number as i128));
    text: &str => Self::Text(text.into());
    expression: Expr => Self::Expr(expression);
}

impl<T: Into<Self>> From<Option<T>> for Argument {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Self>> From<(T, T)> for Argument {
    fn from((first, second): (T, T)) -> Self {
        Self::Tuple(vec![first.into(), second.into()])
    }
}

impl<T: Into<Self>> From<Vec<T>> for Argument {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
