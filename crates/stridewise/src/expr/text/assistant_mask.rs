//! `assistant_mask`.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::text::Spellings;
use stridewise_media::text::chat::Turns;

use super::chat::{Chat, Rendered};
use crate::expr::{Call, Context, Expr, Outline, Properties, Step, Value};

impl Expr {
    /// For each token of a [`chat`](Expr::chat), whether the assistant says it, as it does the token
    /// that ends its turn.
    ///
    /// With `{% generation %}` in the template it is transformers' mask. Without, it is worked out
    /// from the template where that is sound, and is otherwise an error. So is a conversation in
    /// which the assistant says nothing.
    pub fn assistant_mask(&self) -> Self {
        self.try_then(Call::new("assistant_mask"), AssistantMask::new(self))
    }
}

struct AssistantMask {
    /// One for each of the chat's templates.
    turns: [Turns; 2],
    spellings: Spellings,
}

impl AssistantMask {
    fn new(ids: &Expr) -> Result<Self> {
        let Some(chat) = ids.step_as::<Chat>() else {
            bail!(
                Value,
                "it applies directly to the result of chat: take the mask first, and then give it \
                 the same steps as the ids"
            );
        };
        let [plain, with_tools] = chat.templates.clone().map(Turns::new);
        Ok(Self { turns: [plain?, with_tools?], spellings: Spellings::new(&chat.tokenizer) })
    }
}

impl Step for AssistantMask {
    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, _inputs: &[&Outline]) -> Result<Outline> {
        Ok(Outline::unmeasurable(Some(DType::Bool), Some(1)))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let chat: &Chat = row.of_input(0).expr().step_as().expect("it was made from a chat");
        let ids = row.input(0).tensor()?;
        let Rendered { conversation, text } = chat.rendered_again(&row.of_input(0), &ids)?;
        let turns = &self.turns[usize::from(conversation.has_tools())];
        let ranges = turns.find(&conversation, chat.add_generation_prompt, &text)?;
        let mask = self.spellings.overlapping(&text, ids.as_slice()?, &ranges)?;
        if !mask.contains(&true) {
            bail!(
                Format,
                "the conversation has nothing to train on: what the assistant says has no token"
            );
        }
        Tensor::from_vec(mask, ids.shape()).map(Value::Tensor)
    }
}
