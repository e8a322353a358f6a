//! Tokenisers and chat templates, which give what transformers gives.
//!
//! | Module | Job |
//! |---|---|
//! | `definition` | All that a tokeniser is made from, which a pickle carries |
//! | `folder`, `classes`, `pipelines` | A definition from a model's files, read as `AutoTokenizer` reads them |
//! | `tokenizer`, `scores` | Text to ids |
//! | `offsets` | Which tokens lie in a range of the text |
//! | `chat` | Messages to text, and where in it the assistant speaks |

pub mod chat;
mod classes;
mod definition;
mod folder;
mod offsets;
mod pipelines;
mod scores;
mod tokenizer;

pub use definition::Definition;
pub use folder::TOKENIZER_FILES;
pub use offsets::Spellings;
pub use tokenizer::{SAMPLE_TEXT, Tokenizer};
