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
//!   The next prompt is then matched from that end.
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
        let layout = (!template.has_generation_tags).then(|| Layout::of(&template));
        Ok(Self { layout: layout.transpose().map_err(unsound)?, template })
    }

    /// The ranges that the assistant says of `text`, which the conversation renders as. They are in
    /// order and apart.
    pub fn find(
        &self,
        conversation: &Conversation,
        add_generation_prompt: bool,
        text: &str,
    ) -> Result<Vec<Range<usize>>> {
        let Self { template, layout } = self;
        let ranges = match layout {
            None => template.marked_ranges(conversation, add_generation_prompt, text)?,
            Some(layout) => {
                Search { template, layout, conversation, add_generation_prompt, text }.run()?
            }
        };
        if ranges.iter().all(Range::is_empty) {
            bail!(
                Format,
                "the conversation has nothing to train on: no message has the role \"assistant\", or \
                 the template marks none"
            );
        }
        Ok(ranges)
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
struct Turn {
    message: usize,
    /// From the end of its prompt to the end of its closing.
    range: Range<usize>,
}

impl Search<'_> {
    fn run(&self) -> Result<Vec<Range<usize>>> {
        let mut turns: Vec<Turn> = Vec::new();
        for (message, fields) in self.conversation.messages.iter().enumerate() {
            if field(fields, "role").is_none_or(|role| role.as_str() != Some("assistant")) {
                continue;
            }
            if field(fields, "tool_responses").is_some() {
                return Err(unsound(format_args!("message {message} holds its tools' responses")));
            }
            let shortened = match &turns[..] {
                [first, .., previous] => self.turn(message, Some([first, previous])),
                _ => None,
            };
            let Some(range) =
                shortened.or_else(|| self.turn(message, turns.last().map(|t| [t, t])))
            else {
                return Err(unsound(format_args!(
                    "it renders message {message}, or one before it, otherwise once more follow"
                )));
            };
            turns.push(Turn { message, range });
        }
        Ok(turns.into_iter().map(|turn| self.said(turn.range)).collect())
    }

    /// What the assistant says of a turn.
    fn said(&self, turn: Range<usize>) -> Range<usize> {
        let text = self.text[turn.clone()].trim_end_matches(self.layout.unsaid);
        turn.start + self.layout.lead(&self.text[..turn.start], text)..turn.start + text.len()
    }

    /// The range of the assistant's `message`. `earlier` is a turn before it and then the previous
    /// one, and the messages from the one up to the other are left out of what is rendered.
    fn turn(&self, message: usize, earlier: Option<[&Turn; 2]>) -> Option<Range<usize>> {
        let Conversation { messages, tools } = self.conversation;
        let (gap, cut) = match earlier {
            Some([from, to]) => (from.message..to.message, from.range.start..to.range.start),
            None => (0..0, 0..0),
        };
        let render = |end: usize, add_generation_prompt: bool| {
            let kept = [&messages[..gap.start], &messages[gap.end..end]].concat();
            self.template.render_messages(kept, tools, add_generation_prompt).ok()
        };
        // Where a shorter text ends in the whole, if it is a beginning of that but for the cut.
        let end_of = |shorter: &str| {
            let rest = shorter.strip_prefix(&self.text[..cut.start])?;
            self.text[cut.end..].starts_with(rest).then_some(cut.end + rest.len())
        };
        let after_previous = |prompt: &str| {
            let [_, previous] = earlier?;
            let rest = prompt.strip_prefix(&render(previous.message + 1, false)?)?;
            let from = previous.range.end;
            self.text[from..].starts_with(rest).then_some(from + rest.len())
        };

        let start = if message == 0 {
            self.start_of_greeting()?
        } else {
            let prompt = render(message, true)?;
            let prompts = self.layout.prefills.iter().filter_map(|end| prompt.strip_suffix(end));
            prompts.clone().find_map(end_of).or_else(|| prompts.clone().find_map(after_previous))?
        };
        let end = if message + 1 == messages.len() && !self.add_generation_prompt {
            self.text.len()
        } else {
            let so_far = render(message + 1, false)?;
            end_of(&so_far).or_else(|| self.end_of_changed(start, &so_far, &messages[message]))?
        };
        let earliest = earlier.map_or(0, |[_, previous]| previous.range.end);
        (earliest <= start && start < end).then_some(start..end)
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

    /// The end of the turn of `message`, which was written otherwise as the last of `so_far`.
    fn end_of_changed(&self, start: usize, so_far: &str, message: &Value) -> Option<usize> {
        let Layout { ending, closing, .. } = self.layout;
        let when_last = so_far.strip_suffix(ending)?;
        let (said, _) = self.text[start..].split_once(closing)?;
        let content = field(message, "content").unwrap_or_default().to_string();
        let ends_alike = |end: &str| when_last.ends_with(end) && said.ends_with(end);
        let is_same = ends_alike(said.trim_start())
            || !content.trim().is_empty() && ends_alike(content.trim());
        (is_same && !content.contains(closing)).then_some(start + said.len() + closing.len())
    }
}
