//! Tokenising and chat templates.

mod assistant_mask;
mod chat;
mod messages;
mod tokenize;

pub use chat::{ChatOptions, Tools};
pub use stridewise_media::text::Tokenizer;

use self::chat::Chat;
use self::tokenize::Tokenize;
use super::Program;

impl Program {
    /// A fingerprint of each step that makes tokens. States store them, so they never change.
    pub(crate) fn tokenizers(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().filter_map(|node| match node.expr.step_as::<Chat>() {
            Some(chat) => Some(chat.fingerprint),
            None => node.expr.step_as().map(Tokenize::fingerprint),
        })
    }
}
