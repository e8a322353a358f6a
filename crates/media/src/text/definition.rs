//! All that a tokeniser is made from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail, error};

/// The version of a stored [`Definition`].
const VERSION: u32 = 1;

/// A tokeniser, apart from the files or the object that it came from.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Definition {
    /// What messages call it.
    pub name: String,
    /// The text of a `tokenizer.json`.
    pub pipeline: String,
    /// Whether a Unigram model's scores are the nearest floats to what is written, as Python reads
    /// them. tokenizers reads some one bit away, which decides between splits of equal score.
    pub exact_scores: bool,
    /// The special tokens before and after a text, if not those of the pipeline's post-processor.
    pub around: Option<[Vec<String>; 2]>,
    /// Whether a special token that is typed in a text is split like any other word.
    pub split_special_tokens: bool,
    /// `bos_token` and its like, which templates use.
    pub special_tokens: BTreeMap<String, String>,
    /// By name. The usual one is `default`.
    pub chat_templates: BTreeMap<String, String>,
}

impl Definition {
    /// The form in which pickles hold it.
    pub fn to_stored(&self) -> String {
        serde_json::to_string(&(VERSION, self)).expect("a definition is only text and flags")
    }

    /// The reverse of [`Definition::to_stored`].
    pub fn from_stored(stored: &str) -> Result<Self> {
        if !stored.starts_with(&format!("[{VERSION},")) {
            bail!(Value, "the tokenizer was stored by a later version of stridewise: upgrade it");
        }
        let (_, definition): (u32, Self) = serde_json::from_str(stored)
            .map_err(|cause| error!(Format, "the stored tokenizer is damaged: {cause}"))?;
        Ok(definition)
    }

    /// The source of the template to use. `asked` is a template's name or its source.
    pub fn chat_template<'a>(&'a self, asked: Option<&'a str>, has_tools: bool) -> Result<&'a str> {
        let named = |name: &str| self.chat_templates.get(name).map(String::as_str);
        let names = || self.chat_templates.keys().collect::<Vec<_>>();
        if let Some(asked) = asked {
            let is_source = asked.contains("{{") || asked.contains("{%");
            return named(asked).or(is_source.then_some(asked)).ok_or_else(|| {
                error!(
                    Value,
                    "template is the text of a Jinja template, or one of the names {:?}, not \
                     {asked:?}: read a file with Path(name).read_text()",
                    names()
                )
            });
        }
        let usual = named("tool_use").filter(|_| has_tools).or(named("default"));
        usual.ok_or_else(|| match names() {
            names if names.is_empty() => {
                error!(Value, "the tokenizer {:?} has no chat template: give template=", self.name)
            }
            names => {
                error!(Value, "no chat template is the default: give template= one of {names:?}")
            }
        })
    }
}
