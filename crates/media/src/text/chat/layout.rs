//! How a template lays out the assistant's turns, learnt by rendering a few made-up messages.

use minijinja::Value;
use stridewise_core::error::{Result, bail};

use super::ChatTemplate;

/// The made-up messages, of the user and the assistant in turn. No template has their first letter.
const SAID: [&str; 4] = ["Ѯ asks", "Ѱ answers", "Ѳ asks again", "Ѵ answers again"];

/// The text around what the assistant says.
pub(super) struct Layout {
    /// What the generation prompt adds, but for what a finished turn may lack.
    pub header: String,
    /// The ends of the generation prompt that a finished turn may lack, such as `<think>\n`. The
    /// shortest, which is empty, comes first.
    pub prefills: [String; 3],
    /// What follows the content of the last message.
    pub ending: String,
    /// What follows that of an earlier one.
    pub closing: String,
    /// The characters at a turn's end that are not the assistant's. A space belongs to the next word.
    /// A line feed counts, as in TRL's templates, unless it follows the variable `eos_token`.
    pub unsaid: &'static [char],
}

impl Layout {
    pub fn of(template: &ChatTemplate) -> Result<Self> {
        // Templates for pictures take only a list of parts as the content.
        let as_parts =
            |text: &str| Value::from(vec![Value::from_pairs([("type", "text"), ("text", text)])]);
        Self::learn(template, |text| text.into())
            .or_else(|error| Self::learn(template, as_parts).or(Err(error)))
    }

    fn learn(template: &ChatTemplate, content: impl Fn(&str) -> Value) -> Result<Self> {
        let render = |count: usize, add_generation_prompt: bool| {
            let roles = ["user", "assistant"].into_iter().cycle();
            let messages = roles.zip(&SAID[..count]).map(|(role, said)| {
                Value::from_pairs([("role", role.into()), ("content", content(said))])
            });
            template.render_messages(messages.collect(), &().into(), add_generation_prompt)
        };
        let question = render(1, false)?;
        let prompt = render(1, true)?;
        let one_turn = render(2, false)?;
        let Some((before, ending)) = one_turn.split_once(SAID[1]) else {
            bail!(Value, "it does not write the assistant's content");
        };
        if ending.trim().is_empty() {
            bail!(Value, "the assistant's turn has no token that ends it");
        }
        let Some(shared) = before_prefill(&prompt, before) else {
            bail!(Value, "the generation prompt is not how a finished turn begins");
        };
        let header = &prompt[shared_tags(&question, &prompt).min(shared)..shared];
        if header.is_empty() && !before[shared..].trim().is_empty() {
            bail!(Value, "it has no generation prompt, to tell a turn's header from what is said");
        }

        let two_turns = render(4, false)?;
        let earlier = two_turns.split_once(SAID[1]).and_then(|(before, rest)| {
            Some((before_prefill(&prompt, before)?, rest.split_once(SAID[2])?.0))
        });
        let Some((shared_earlier, between)) = earlier else {
            bail!(Value, "it leaves out earlier turns");
        };
        let eos_token = template.eos_token.as_str();
        let Some(closing) = closing_of(between, ending, eos_token) else {
            bail!(Value, "it does not end the last turn as it ends the others");
        };
        let mut prefills = ["", &prompt[shared..], &prompt[shared_earlier..]].map(String::from);
        prefills.sort_by_key(String::len);
        let ends_sequence = closing.trim() == eos_token && !template.source().contains(eos_token);
        Ok(Self {
            header: header.into(),
            prefills,
            ending: ending.into(),
            closing: closing.into(),
            unsaid: if ends_sequence { &[' ', '\n'] } else { &[' '] },
        })
    }

    /// The length of what is not the assistant's at the start of `turn`, which follows `prompt`.
    pub fn lead(&self, prompt: &str, turn: &str) -> usize {
        let is_reasoning = prompt.trim_end().ends_with("<think>");
        let rest = match turn.strip_prefix("</think>") {
            // A prompt for an answer without reasoning ends so.
            Some(rest) if !is_reasoning => rest,
            // The two line feeds of empty reasoning are one token, which begins in the prompt.
            _ if is_reasoning && prompt.ends_with('\n') && turn.starts_with("\n</think>") => {
                &turn[1..]
            }
            // The prompt that follows a tool's result may lack the header.
            _ if !prompt.ends_with(&self.header) => turn.strip_prefix(&self.header).unwrap_or(turn),
            _ => turn,
        };
        turn.len() - rest.len()
    }
}

/// The length of `prompt` without its prefill, given the text `before` a finished turn's content.
fn before_prefill(prompt: &str, before: &str) -> Option<usize> {
    let mut shared = shared_tags(prompt, before);
    // White space is a prefill only together with the tag before it.
    if shared < prompt.len()
        && prompt[shared..].trim().is_empty()
        && prompt[..shared].ends_with("<think>")
    {
        shared -= "<think>".len();
    }
    prompt[..shared].contains(SAID[0]).then_some(shared)
}

/// The start of `between`, the text from an answer to the next question, that ends the answer.
fn closing_of<'a>(between: &'a str, ending: &'a str, eos_token: &str) -> Option<&'a str> {
    // Some templates end the whole conversation with one more token, and some with another.
    let same = [ending, ending.strip_suffix(eos_token).unwrap_or(ending)];
    let same = same.into_iter().find(|same| !same.trim().is_empty() && between.starts_with(same));
    same.or_else(|| {
        let tag = first_tag(between).filter(|_| first_tag(ending) == Some(ending))?;
        Some(&between[..between.len() - between[tag.len()..].trim_start().len()])
    })
}

/// The tag, such as `<|end|>`, with which `text` begins.
fn first_tag(text: &str) -> Option<&str> {
    text.split_inclusive('>').next().filter(|tag| tag.starts_with('<') && tag.ends_with('>'))
}

/// The length of the start that two texts share, short of any tag in which they part.
fn shared_tags(first: &str, second: &str) -> usize {
    let differing = first.char_indices().zip(second.chars()).find(|((_, a), b)| a != b);
    let Some(((length, _), _)) = differing else { return first.len().min(second.len()) };
    match first[..length].rfind(['<', '>']) {
        Some(at) if first[at..].starts_with('<') => at,
        _ => length,
    }
}
