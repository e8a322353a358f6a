//! A chat template, compiled as transformers compiles it.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Object;
use minijinja::{AutoEscape, Environment, ErrorKind, State, Value};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;

use super::conversation::field;
use super::{Conversation, concat, json, python, source, tags};

const NAME: &str = "chat template";

/// A template is someone else's code. One conversation may take so many instructions, each of which
/// pays for 64 bytes too: under a second, and 1 GiB.
const FUEL: u64 = 1 << 24;

/// Macros that call each other take much of a thread's stack.
const DEPTH: usize = 100;

/// Renders conversations.
pub struct ChatTemplate {
    environment: Environment<'static>,
    source: String,
    pub(super) has_generation_tags: bool,
    pub(super) eos_token: String,
}

impl ChatTemplate {
    /// `special_tokens` are variables, such as `bos_token`. `strftime_now` gives the time of this
    /// call, so that a conversation's text does not change while it is in use.
    pub fn new(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(cannot_run)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(DEPTH);
        python::install(&mut environment);
        environment.add_filter("tojson", json::tojson);
        environment.add_filter(tags::FILTER, mark);
        environment.add_function("raise_exception", raise_exception);
        let now = chrono::Local::now().naive_local();
        environment.add_function("strftime_now", move |format: &str| {
            let mut text = String::new();
            write!(text, "{}", now.format(format)).map(|()| text).map_err(|_| {
                python::invalid(format!("strftime_now does not know the format {format:?}"))
            })
        });
        for (role, token) in special_tokens {
            environment.add_global(role.clone(), token.as_str());
        }

        // Jinja reads every kind of line ending as a line feed.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        let rewritten = tags::rewritten(&source);
        let has_generation_tags = rewritten.is_some();
        let compiled = concat::with_text_operands(rewritten.as_ref().unwrap_or(&source));
        environment.add_template(NAME, interned(&compiled)).map_err(cannot_run)?;
        if let Some(name) = source::unknown_name(&source, &environment) {
            return Err(cannot_run(format_args!("it uses {name}")));
        }
        let eos_token = special_tokens.get("eos_token").cloned().unwrap_or_default();
        Ok(Self { environment, source, has_generation_tags, eos_token })
    }

    /// What it was compiled from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The text of a conversation.
    pub fn render(
        &self,
        conversation: &Conversation,
        add_generation_prompt: bool,
    ) -> Result<String> {
        let Conversation { messages, tools } = conversation;
        // Many templates would write ShareGPT's messages as empty turns.
        if field(&messages[0], "role").is_none()
            && field(&messages[0], "from").is_some()
            && !["'from'", "\"from\"", ".from"].iter().any(|key| self.source.contains(key))
        {
            bail!(
                Value,
                "the messages have ShareGPT's \"from\", which the template does not read: give them \
                 \"role\" and \"content\" with apply, as under \"Chat\" in the manual's page on text"
            );
        }
        self.render_messages(messages.clone(), tools, add_generation_prompt)
    }

    pub(super) fn render_messages(
        &self,
        messages: Vec<Value>,
        tools: &Value,
        add_generation_prompt: bool,
    ) -> Result<String> {
        let messages = messages.into();
        self.run(Variables { messages, tools: tools.clone(), add_generation_prompt, marks: false })
    }

    /// The ranges of `text`, which the conversation renders as, that generation tags mark.
    pub(super) fn marked_ranges(
        &self,
        conversation: &Conversation,
        add_generation_prompt: bool,
        text: &str,
    ) -> Result<Vec<Range<usize>>> {
        let messages = conversation.messages.clone().into();
        let tools = conversation.tools.clone();
        let marked = self.run(Variables { messages, tools, add_generation_prompt, marks: true })?;
        let (unmarked, ranges) = tags::unmarked(&marked);
        if unmarked != text {
            bail!(
                Value,
                "the template changes what {{% generation %}} has marked, so its place is lost: put \
                 the tags around the text where it is written out"
            );
        }
        Ok(ranges)
    }

    fn run(&self, variables: Variables) -> Result<String> {
        guarded(|| {
            let template = self.environment.get_template(NAME).map_err(failure)?;
            template.render(Value::from_object(variables)).map_err(failure)
        })
    }
}

/// `source`, kept once until the process ends. minijinja finds a template that it owns under a lock,
/// which a fork could catch held, and one that it borrows without any.
fn interned(source: &str) -> &'static str {
    static SOURCES: PerProcess<Mutex<HashSet<&'static str>>> = PerProcess::new();
    let mut sources = lock(SOURCES.get());
    let kept = sources.get(source).copied().unwrap_or_else(|| source.to_owned().leak());
    sources.insert(kept);
    kept
}

/// What a template is given for one conversation.
#[derive(Debug)]
struct Variables {
    messages: Value,
    tools: Value,
    add_generation_prompt: bool,
    /// Whether generation tags leave their markers.
    marks: bool,
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        Some(match name {
            "messages" => self.messages.clone(),
            "tools" => self.tools.clone(),
            "documents" => ().into(),
            "add_generation_prompt" => self.add_generation_prompt.into(),
            tags::FILTER => self.marks.into(),
            _ => return None,
        })
    }
}

fn mark(state: &State<'_, '_>, body: Value) -> Value {
    match state.lookup(tags::FILTER).is_some_and(|marks| marks.is_true()) {
        true => [tags::MARKER, body.as_str().unwrap_or_default(), tags::MARKER].concat().into(),
        false => body,
    }
}

fn raise_exception(message: Value) -> Result<Value, minijinja::Error> {
    let refusal =
        error!(Format, "the template refuses the conversation: {:?}", message.to_string());
    Err(python::invalid("raise_exception").with_source(refusal))
}

/// What went wrong in rendering: the fault of the conversation, unless minijinja lacks something.
fn failure(error: minijinja::Error) -> Error {
    let outermost: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(outermost), |cause| cause.source());
    if let Some(refusal) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return refusal.clone();
    }
    match error.kind() {
        ErrorKind::OutOfFuel => error!(
            Value,
            "the template takes over {FUEL} steps on this conversation: if it must, render it with \
             transformers, in a function given to apply"
        ),
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::TooManyArguments => {
            cannot_run(error)
        }
        _ => error!(Format, "the template fails on the conversation: {error}"),
    }
}

fn cannot_run(cause: impl std::fmt::Display) -> Error {
    error!(
        Value,
        "the template cannot be run exactly ({cause}): render it with transformers, in a function \
         given to apply"
    )
}
