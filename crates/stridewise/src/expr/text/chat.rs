//! `chat`.

use std::cell::Cell;
use std::sync::Arc;

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::tensor::Tensor;
use stridewise_media::text::chat::{ChatTemplate, Conversation, Data};
use twox_hash::XxHash3_64;

use super::Tokenizer;
use super::messages::{check_dicts, data_of};
use super::tokenize::ids_as_row;
use crate::expr::{Argument, Call, Context, Expr, Outline, Properties, Step, Value};

/// The tools that a conversation may call, each described by a JSON schema.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Tools {
    /// Each row's own: a list of structs, or its JSON. A null row has none.
    Column(Expr),
    /// The JSON of one list for all rows.
    Json(String),
}

/// How [`Expr::chat`] renders a conversation.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChatOptions {
    template: Option<String>,
    tools: Option<Tools>,
    add_generation_prompt: bool,
}

impl ChatOptions {
    /// The tokeniser's own template, with no tools and no generation prompt.
    pub fn new() -> Self {
        Self::default()
    }

    /// The text of a Jinja template, or the name of one of the tokeniser's.
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { template: Some(template.into()), ..self }
    }

    /// What the template is given as `tools`.
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools: Some(tools), ..self }
    }

    /// Whether the text ends with the header of the assistant's next turn.
    pub fn add_generation_prompt(self, add_generation_prompt: bool) -> Self {
        Self { add_generation_prompt, ..self }
    }
}

impl Expr {
    /// The int32 ids of a conversation, as transformers' `apply_chat_template` gives them. A row is
    /// a list of messages, or the JSON of one.
    pub fn chat(&self, tokenizer: &Tokenizer, options: ChatOptions) -> Self {
        let mut call = Call::new("chat").argument(Argument::Tokenizer(tokenizer.clone()));
        call = call.keyword("template", options.template.as_deref(), None);
        call.keywords.extend(options.tools.clone().map(|tools| match tools {
            Tools::Column(column) => ("tools", Argument::Expr(column)),
            Tools::Json(json) => ("tools", Argument::Json(json)),
        }));
        call = call.keyword("add_generation_prompt", options.add_generation_prompt, false);
        self.try_then(call, Chat::new(tokenizer, &options))
    }
}

pub(super) struct Chat {
    pub tokenizer: Tokenizer,
    /// The template for conversations without tools, and that for those with them.
    pub templates: [Arc<ChatTemplate>; 2],
    /// `None` if they are the step's second input.
    tools: Option<Data>,
    pub add_generation_prompt: bool,
    /// A hash of what decides the number of a conversation's tokens.
    pub fingerprint: u64,
}

/// A conversation and its text.
pub(super) struct Rendered {
    pub conversation: Conversation,
    pub text: String,
}

thread_local! {
    /// The ids that `chat` made last on this thread, and what from, since their mask usually comes next.
    /// While they are held here, no others can have their address.
    static LATEST: Cell<Option<(Tensor, Rendered)>> = const { Cell::new(None) };
}

impl Chat {
    fn new(tokenizer: &Tokenizer, options: &ChatOptions) -> Result<Self> {
        let definition = tokenizer.definition();
        let compile = |has_tools| {
            let source = definition.chat_template(options.template.as_deref(), has_tools)?;
            ChatTemplate::new(source, &definition.special_tokens).map(Arc::new)
        };
        let first = compile(matches!(options.tools, Some(Tools::Json(_))))?;
        let (second, tools) = match &options.tools {
            None => (first.clone(), Some(Data::none())),
            Some(Tools::Json(json)) => (first.clone(), Some(Data::from(&**json).as_tools()?)),
            Some(Tools::Column(_)) => (compile(true)?, None),
        };
        let mut chat = Self {
            tokenizer: tokenizer.clone(),
            templates: [first, second],
            tools,
            add_generation_prompt: options.add_generation_prompt,
            fingerprint: tokenizer.fingerprint(),
        };
        // Some templates write the day's date. That matters to a state only if its length differs.
        let greeting = Data::from(r#"[{"role": "user", "content": "Hello"}]"#);
        let sample = Conversation::new(&greeting, chat.tools.clone().unwrap_or(Data::none()))?;
        let ids = chat.render(sample).and_then(|sample| tokenizer.encode(&sample.text, false));
        let length = ids.map_or(0, |ids| ids.len());
        let [plain, with_tools] = chat.templates.each_ref().map(|template| template.source());
        let all = format!("{length} {plain} {with_tools}");
        chat.fingerprint = XxHash3_64::oneshot_with_seed(chat.fingerprint, all.as_bytes());
        Ok(chat)
    }

    fn render(&self, conversation: Conversation) -> Result<Rendered> {
        let template = &self.templates[usize::from(conversation.has_tools())];
        let text = template.render(&conversation, self.add_generation_prompt)?;
        Ok(Rendered { conversation, text })
    }

    /// What the step `chat` has made `ids` from.
    pub fn rendered_again(&self, chat: &Context<'_>, ids: &Tensor) -> Result<Rendered> {
        match LATEST.take() {
            Some((own, rendered)) if own.as_ptr() == ids.as_ptr() && own.shape() != [0] => {
                Ok(rendered)
            }
            _ => self.render(self.conversation(chat)?),
        }
    }

    /// The conversation that the step `chat` sees.
    fn conversation(&self, chat: &Context<'_>) -> Result<Conversation> {
        let tools = match &self.tools {
            Some(tools) => tools.clone(),
            None => data_of(chat, 1)?.as_tools()?,
        };
        Conversation::new(&data_of(chat, 0)?, tools)
    }
}

impl Step for Chat {
    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        check_dicts(inputs[0], "messages")?;
        inputs.get(1).map_or(Ok(()), |tools| check_dicts(tools, "tools"))?;
        Ok(Outline::unmeasurable(Some(DType::Int32), Some(1)))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let rendered = self.render(self.conversation(row)?)?;
        let ids = ids_as_row(self.tokenizer.encode(&rendered.text, false)?)?;
        LATEST.set(Some((ids.tensor()?, rendered)));
        Ok(ids)
    }
}
