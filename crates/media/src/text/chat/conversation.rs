//! The messages and tools, as a template sees them.

use minijinja::Value;
use minijinja::value::ValueKind;
use stridewise_core::error::{Result, bail, error};

/// The names under which a message may have its reasoning. The first that is set counts.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// What JSON can hold. A dict keeps the order of its keys.
#[derive(Clone, Debug)]
pub struct Data(pub(super) Value);

impl Data {
    /// Python's `None`.
    pub fn none() -> Self {
        Self(().into())
    }

    /// A list.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self(items.into_iter().map(|item| item.0).collect())
    }

    /// The items of `lists` end to end. Anything else among them counts as one item.
    pub fn joined(lists: impl IntoIterator<Item = Self>) -> Self {
        let items = lists.into_iter().flat_map(|Self(list)| match list.try_iter() {
            Ok(items) if list.kind() == ValueKind::Seq => items.collect(),
            _ => vec![list],
        });
        Self(items.collect())
    }

    /// A dict.
    pub fn dict(entries: impl IntoIterator<Item = (Self, Self)>) -> Self {
        Self(Value::from_pairs(entries.into_iter().map(|(key, item)| (key.0, item.0))))
    }

    /// What `json` describes.
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json)
            .map(Self)
            .map_err(|cause| error!(Format, "it is not JSON: {cause}"))
    }

    /// A list of dicts, from such a list, or from the JSON of it or of each of them.
    fn dicts(&self) -> Result<Vec<Value>> {
        let parsed = |value: Value| match value.as_str() {
            Some(json) => Self::from_json(json).map(|data| data.0),
            None => Ok(value),
        };
        let list = parsed(self.0.clone())?;
        let Some(items) = list.try_iter().ok().filter(|_| list.kind() == ValueKind::Seq) else {
            bail!(Format, "expected a list of dicts, not a {}", list.kind());
        };
        let dict = |item| match parsed(item)? {
            dict if dict.kind() == ValueKind::Map => Ok(dict),
            other => bail!(Format, "expected a list of dicts, but one item is a {}", other.kind()),
        };
        items.map(dict).collect()
    }

    /// The same as a list of tools, each of which is a dict.
    pub fn as_tools(&self) -> Result<Self> {
        if self.0.is_none() {
            return Ok(self.clone());
        }
        Ok(Self(self.dicts().map_err(|error| error.within("tools"))?.into()))
    }
}

macro_rules! data_from {
    ($($rust:ty),*) => {$(
        impl From<$rust> for Data {
            fn from(value: $rust) -> Self {
                Self(value.into())
            }
        }
    )*};
}

data_from!(&str, bool, i128, f64);

/// Messages that are ready for a template.
pub struct Conversation {
    pub(super) messages: Vec<Value>,
    pub(super) tools: Value,
}

impl Conversation {
    /// `tools` has been through [`Data::as_tools`].
    pub fn new(messages: &Data, tools: Data) -> Result<Self> {
        let messages = messages.dicts().map_err(|error| error.within("the messages"))?;
        if messages.is_empty() {
            bail!(Format, "the conversation has no messages");
        }
        Ok(Self { messages: messages.into_iter().map(prepared).collect(), tools: tools.0 })
    }

    /// Whether it has a list of tools, even an empty one.
    pub fn has_tools(&self) -> bool {
        !self.tools.is_none()
    }
}

/// The message without the keys that are `None`, and with its reasoning under the usual names.
fn prepared(message: Value) -> Value {
    let entries =
        || message.as_object().and_then(|dict| dict.try_iter_pairs()).into_iter().flatten();
    let is_reasoning = |key: &Value| key.as_str().is_some_and(|key| REASONING.contains(&key));
    if !entries().any(|(key, item)| item.is_none() || is_reasoning(&key)) {
        return message;
    }
    let reasoning = REASONING.into_iter().find_map(|key| field(&message, key));
    let under = |key: &str| reasoning.clone().map(|reasoning| (Value::from(key), reasoning));
    let kept = entries().filter(|(_, item)| !item.is_none());
    Value::from_pairs(under("thinking").into_iter().chain(kept).chain(under("reasoning_content")))
}

/// The value of a dict's key, if it is set.
pub(super) fn field(dict: &Value, key: &str) -> Option<Value> {
    dict.get_attr(key).ok().filter(|item| !item.is_none() && !item.is_undefined())
}
