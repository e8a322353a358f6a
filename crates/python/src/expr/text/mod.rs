//! Tokenising and chat templates.

pub(crate) mod carrier;
mod tokenizer;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use stridewise::expr::text::{ChatOptions, Tools};

pub(super) use carrier::carrier;
use tokenizer::tokenizer_of;

use super::{ColumnArgument, PyExpr};
use crate::glue::Object;
use crate::tensor::{is_list_or_tuple, type_name};

#[pymethods]
impl PyExpr {
    /// The int32 ids of a text, the same as transformers gives. In a list, each text is tokenised.
    ///
    /// `tokenizer` is a model's folder, its tokenizer.json, its name on the Hub, or a tokenizer of
    /// transformers or tokenizers. The Field truncates and pads, not the tokenizer.
    #[pyo3(signature = (tokenizer, *, add_special_tokens=true))]
    fn tokenize(&self, tokenizer: &Object<'_>, add_special_tokens: bool) -> PyResult<Self> {
        Self::checked(self.0.tokenize(&tokenizer_of(tokenizer)?, add_special_tokens))
    }

    /// The int32 ids of a list of messages, or of its JSON, as `apply_chat_template` gives them.
    ///
    /// `template` is the text of a Jinja template, or the name of one of the tokenizer's. `tools` is
    /// a list of JSON schemas or of functions, or names a column of such schemas.
    #[pyo3(signature = (tokenizer, *, template=None, tools=None, add_generation_prompt=false))]
    fn chat(
        &self,
        tokenizer: &Object<'_>,
        template: Option<&str>,
        tools: Option<&Object<'_>>,
        add_generation_prompt: bool,
    ) -> PyResult<Self> {
        let mut options = ChatOptions::new().add_generation_prompt(add_generation_prompt);
        if let Some(template) = template {
            options = options.template(template);
        }
        if let Some(tools) = tools {
            options = options.tools(tools_of(tools)?);
        }
        Self::checked(self.0.chat(&tokenizer_of(tokenizer)?, options))
    }

    /// For each token of a `chat`, whether the assistant says it, as it does its end-of-turn token.
    ///
    /// With `{% generation %}` in the template it is transformers' mask. Without, it is worked out
    /// from the template where that is sound, and otherwise raises. So does a conversation in which
    /// the assistant says nothing.
    fn assistant_mask(&self) -> PyResult<Self> {
        Self::checked(self.0.assistant_mask())
    }
}

fn tools_of(tools: &Object<'_>) -> PyResult<Tools> {
    if let Ok(ColumnArgument(column)) = tools.extract() {
        return Ok(Tools::Column(column));
    }
    if !is_list_or_tuple(tools) {
        let found = type_name(tools);
        return Err(PyTypeError::new_err(format!(
            "tools is a list or a column's name, not {found}"
        )));
    }
    let py = tools.py();
    let schemas = tools.try_iter()?.map(|tool| match tool? {
        function if function.is_callable() => {
            py.import("transformers.utils")?.call_method1("get_json_schema", (function,))
        }
        schema => Ok(schema),
    });
    let schemas = schemas.collect::<PyResult<Vec<_>>>()?;
    py.import("json")?.call_method1("dumps", (schemas,))?.extract().map(Tools::Json)
}
