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
    pub prefills: Vec<String>,
    /// What follows the content of the last message.
    pub ending: String,
    /// What follows that of an earlier one, if it is known.
    pub closing: Option<String>,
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
        let shared = shared_tags(&prompt, before);
        if !prompt[..shared].contains(SAID[0]) {
            bail!(Value, "the generation prompt is not how a finished turn begins");
        }
        let header = &prompt[shared_tags(&question, &prompt).min(shared)..shared];
        if header.is_empty() && !before[shared..].trim().is_empty() {
            bail!(Value, "it has no generation prompt, to tell a turn's header from what is said");
        }
        let mut prefills = vec![String::new(), prompt[shared..].into()];
        let mut closing = None;
        if let Ok(two_turns) = render(4, false)
            && let Some((before, rest)) = two_turns.split_once(SAID[1])
            && let Some((between, _)) = rest.split_once(SAID[2])
        {
            let shared = shared_tags(&prompt, before);
            prefills.extend(prompt[..shared].contains(SAID[0]).then(|| prompt[shared..].into()));
            closing = closing_of(between, ending, template.eos_token());
        }
        prefills.sort_by_key(String::len);
        prefills.dedup();
        Ok(Self { header: header.into(), prefills, ending: ending.into(), closing })
    }
}

/// The start of `between`, the text from an answer to the next question, that ends the answer.
fn closing_of(between: &str, ending: &str, eos_token: &str) -> Option<String> {
    // Some templates end the whole conversation with one more token, and some with another.
    let same = [ending, ending.strip_suffix(eos_token).unwrap_or(ending)];
    let same = same.into_iter().find(|same| !same.trim().is_empty() && between.starts_with(same));
    let other = first_tag(between).filter(|_| first_tag(ending) == Some(ending));
    same.or(other).map(Into::into)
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
