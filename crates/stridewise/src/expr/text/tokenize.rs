//! `tokenize`.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;

use super::Tokenizer;
use crate::expr::{Argument, Call, Context, Expr, Holds, Outline, Properties, Step, Value};

impl Expr {
    /// The int32 ids of a text, the same as transformers gives. They are never truncated or padded:
    /// that is for the [`Field`](crate::Field). In a list, each text is tokenised.
    pub fn tokenize(&self, tokenizer: &Tokenizer, add_special_tokens: bool) -> Self {
        let call = Call::new("tokenize").argument(Argument::Tokenizer(tokenizer.clone()));
        let call = call.keyword("add_special_tokens", add_special_tokens, true);
        self.then(call, Tokenize { tokenizer: tokenizer.clone(), add_special_tokens })
    }
}

pub(super) struct Tokenize {
    tokenizer: Tokenizer,
    add_special_tokens: bool,
}

impl Tokenize {
    pub fn fingerprint(&self) -> u64 {
        self.tokenizer.fingerprint() ^ u64::from(self.add_special_tokens)
    }
}

impl Step for Tokenize {
    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].each_item(|item| match item.holds {
            Holds::Text | Holds::Bytes | Holds::Unknown => {
                Ok(Outline::unmeasurable(Some(DType::Int32), Some(1)))
            }
            Holds::Structs => bail!(
                Type,
                "the rows are {}, not text: use chat for messages, or name a child, as \
                 \"column.child\"",
                inputs[0].kind()
            ),
            _ => bail!(Type, "the rows are {}, not text", inputs[0].kind()),
        })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        row.input(0).map_items(&|item| {
            let text: &str = match item {
                Value::Text(text) => text,
                Value::Bytes(bytes) => match str::from_utf8(bytes.as_slice()) {
                    Ok(text) => text,
                    Err(cause) => bail!(Format, "the bytes are not UTF-8 text: {cause}"),
                },
                other => bail!(Type, "the row is {}, not text", other.kind()),
            };
            ids_as_row(self.tokenizer.encode(text, self.add_special_tokens)?)
        })
    }
}

pub(super) fn ids_as_row(ids: Vec<i32>) -> Result<Value> {
    let shape = [ids.len()];
    Tensor::from_vec(ids, &shape).map(Value::Tensor)
}
