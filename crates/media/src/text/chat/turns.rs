//! Where in a conversation's text the assistant speaks.
//!
//! Generation tags say so. Without them, a turn is what the model would write: it begins where the
//! messages before it end, with the generation prompt, and ends where they end with the turn itself.
//! That holds only if those shorter conversations render as beginnings of the whole, which is checked
//! for every turn. There are three departures:
//!
//! - A generation prompt may end in a *prefill*, such as `<think>\n`, that a finished turn lacks.
//! - A template may write an earlier turn without its reasoning, or close it with another token. The
//!   turn then ends at its closing, if what comes before that is how the turn ended when it was last.
//! - Rendering every beginning takes a time that grows with the square of the turns. So the messages
//!   from the first answer up to the previous one are left out, if the rest still renders the same.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;
use stridewise_core::error::{Error, Result, bail, error};

use super::conversation::field;
use super::layout::Layout;
use super::{ChatTemplate, Conversation};

/// Finds the assistant's turns in what one template renders.
pub struct Turns {
    template: Arc<ChatTemplate>,
    /// `None` if the template has generation tags.
    layout: Option<Layout>,
}

impl Turns {
    /// It refuses a template whose turns could not be found in any conversation.
    pub fn new(template: Arc<ChatTemplate>) -> Result<Self> {
        let layout = (!template.has_generation_tags()).then(|| Layout::of(&template));
        Ok(Self { layout: layout.transpose().map_err(unsound)?, template })
    }

    /// The conversation's text, and the ranges of it that the assistant says, in order and apart.
    pub fn find(
        &self,
        conversation: &Conversation,
        add_generation_prompt: bool,
    ) -> Result<(String, Vec<Range<usize>>)> {
        let Self { template, layout } = self;
        let text = template.render(conversation, add_generation_prompt)?;
        let ranges = match layout {
            None => template.marked_ranges(conversation, add_generation_prompt, &text)?,
            Some(layout) => {
                Search { template, layout, conversation, add_generation_prompt, text: &text }
                    .run()?
            }
        };
        if ranges.iter().all(Range::is_empty) {
            bail!(
                Format,
                "the conversation has nothing to train on: no message has the role \"assistant\", or \
                 the template marks none"
            );
        }
        Ok((text, ranges))
    }
}

fn unsound(cause: impl std::fmt::Display) -> Error {
    error!(
        Value,
        "the template has no {{% generation %}} tags, and what the assistant says cannot be worked \
         out from it ({cause}): give chat a template= that has them, such as TRL's \
         get_training_chat_template gives"
    )
}

/// The search in one conversation.
struct Search<'a> {
    template: &'a ChatTemplate,
    layout: &'a Layout,
    conversation: &'a Conversation,
    add_generation_prompt: bool,
    text: &'a str,
}

/// A turn that has been found.
#[derive(Clone)]
struct Turn {
    message: usize,
    range: Range<usize>,
}

impl Search<'_> {
    fn run(&self) -> Result<Vec<Range<usize>>> {
        let is_assistant = |message: &Value| {
            field(message, "role").is_some_and(|role| role.as_str() == Some("assistant"))
        };
        let mut turns: Vec<Turn> = Vec::new();
        for (message, _) in
            self.conversation.messages.iter().enumerate().filter(|(_, m)| is_assistant(m))
        {
            let shortened = match &turns[..] {
                [first, .., previous] => self.turn(message, Some([first, previous])),
                _ => None,
            };
            let earliest = turns.last().map_or(0, |turn| turn.range.end);
            let is_sound = |range: &Range<usize>| earliest <= range.start && !range.is_empty();
            let range =
                shortened.filter(is_sound).or_else(|| self.turn(message, None).filter(is_sound));
            let range = range.ok_or_else(|| {
                unsound(format_args!(
                    "it renders message {message} or an earlier one differently once others follow"
                ))
            })?;
            turns.push(Turn { message, range });
        }
        Ok(turns.into_iter().map(|turn| turn.range).collect())
    }

    /// The range of the assistant's `message`. The messages from the first of `skipped` up to the
    /// second are left out of what is rendered.
    fn turn(&self, message: usize, skipped: Option<[&Turn; 2]>) -> Option<Range<usize>> {
        let Conversation { messages, tools } = self.conversation;
        let (gap, cut) = match skipped {
            Some([from, to]) => (from.message..to.message, from.range.start..to.range.start),
            None => (0..0, 0..0),
        };
        // The text of the messages before `end`, from the place that stands for `cut.end`.
        let render = |end: usize, add_generation_prompt: bool| {
            let kept = [&messages[..gap.start], &messages[gap.end..end]].concat();
            let mut text =
                self.template.render_messages(kept, tools, add_generation_prompt).ok()?;
            text.starts_with(&self.text[..cut.start]).then(|| text.split_off(cut.start))
        };
        let rest = &self.text[cut.end..];
        let start = match message {
            0 => self.start_of_greeting()?,
            _ => self.start(rest, &render(message, true)?)?,
        };
        let end = match message + 1 == messages.len() && !self.add_generation_prompt {
            true => rest.len(),
            false => self.end(rest, start, &render(message + 1, false)?, &messages[message])?,
        };
        Some(cut.end + start..cut.end + end)
    }

    /// Where the turn begins in `text`, after the `prompt` for it.
    fn start(&self, text: &str, prompt: &str) -> Option<usize> {
        let prefills = self.layout.prefills.iter();
        let mut prompts = prefills.filter_map(|prefill| prompt.strip_suffix(prefill.as_str()));
        prompts.find(|prompt| text.starts_with(prompt)).map(str::len)
    }

    /// Where the first message begins, for which there is no prompt to render.
    fn start_of_greeting(&self) -> Option<usize> {
        let Conversation { messages, tools } = self.conversation;
        let alone = self.template.render_messages(messages[..1].into(), tools, false).ok()?;
        let header = self.layout.header.as_str();
        let mut headers = alone.match_indices(header).filter(|_| !header.is_empty());
        let (at, _) = headers.next().filter(|_| headers.next().is_none())?;
        self.text.starts_with(&alone[..at + header.len()]).then_some(at + header.len())
    }

    /// Where the turn of `message` ends in `text`. `so_far` is the text up to and with that message.
    fn end(&self, text: &str, start: usize, so_far: &str, message: &Value) -> Option<usize> {
        let Layout { ending, closing, .. } = self.layout;
        if text.starts_with(so_far) {
            return Some(so_far.len());
        }
        let closing = closing.as_deref()?;
        let when_last = so_far.strip_suffix(ending.as_str())?;
        let (said, _) = text[start..].split_once(closing)?;
        let content =
            field(message, "content").map(|content| content.to_string()).unwrap_or_default();
        let ends_alike = |end: &str| when_last.ends_with(end) && said.ends_with(end);
        let is_same = ends_alike(said.trim_start())
            || !content.trim().is_empty() && ends_alike(content.trim());
        (is_same && !content.contains(closing)).then_some(start + said.len() + closing.len())
    }
}
