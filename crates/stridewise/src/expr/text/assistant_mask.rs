//! `assistant_mask`.

use std::sync::Arc;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;
use stridewise_media::text::Spellings;
use stridewise_media::text::chat::Turns;

use super::chat::{Chat, Rendered, Renderer};
use crate::expr::{Call, Context, Expr, Outline, Properties, Step, Value};

impl Expr {
    /// For each token of a [`chat`](Expr::chat), whether the assistant says it, as it does the token
    /// that ends its turn.
    ///
    /// With `{% generation %}` in the template it is transformers' mask. Without, it is worked out
    /// from the template where that is sound, and is otherwise an error. So is a conversation in
    /// which the assistant says nothing.
    pub fn assistant_mask(&self) -> Self {
        self.then(Call::new("assistant_mask"), AssistantMask(Masker::new(self)))
    }
}

/// It holds the error of a wrong argument, which `check` reports.
struct AssistantMask(Result<Masker>);

struct Masker {
    renderer: Arc<Renderer>,
    /// One for each of the renderer's templates.
    turns: [Turns; 2],
    spellings: Spellings,
}

impl Masker {
    fn new(chat: &Expr) -> Result<Self> {
        let Some(Chat(renderer)) = chat.step_as() else {
            bail!(
                Value,
                "it applies directly to the result of chat: take the mask first, and then give it \
                 the same steps as the ids"
            );
        };
        let renderer = renderer.clone()?;
        let [plain, with_tools] = renderer.templates.clone().map(Turns::new);
        let turns = [plain?, with_tools?];
        Ok(Self { turns, spellings: Spellings::new(&renderer.tokenizer), renderer })
    }
}

impl Step for AssistantMask {
    fn check(&self, _inputs: &[Expr]) -> Result<()> {
        self.0.as_ref().map(drop).map_err(Clone::clone)
    }

    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, _inputs: &[&Outline]) -> Result<Outline> {
        Ok(Outline::unmeasurable(Some(DType::Bool), Some(1)))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let Masker { renderer, turns, spellings } = self.0.as_ref().map_err(Clone::clone)?;
        let ids = row.input(0).tensor()?;
        let Rendered { conversation, text } = renderer.rendered_again(&row.of_input(0), &ids)?;
        let turns = &turns[usize::from(conversation.has_tools())];
        let ranges = turns.find(&conversation, renderer.add_generation_prompt, &text)?;
        let mask = spellings.overlapping(&text, ids.as_slice()?, &ranges)?;
        if !mask.contains(&true) {
            bail!(
                Format,
                "the conversation has nothing to train on: what the assistant says has no token"
            );
        }
        Tensor::from_vec(mask, ids.shape()).map(Value::Tensor)
    }
}
