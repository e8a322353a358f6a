//! Messages to text, as transformers' `apply_chat_template` renders them.
//!
//! | Module | Job |
//! |---|---|
//! | `conversation` | The messages and tools, as a template sees them |
//! | `template`, `tags` | Rendering, and the ranges that `{% generation %}` marks |
//! | `source` | The code in a template, and the names that it uses |
//! | `turns`, `layout` | Where the assistant speaks, in a template without that tag |
//! | `python`, `json`, `concat` | What Jinja does as Python does, and minijinja otherwise |

mod concat;
mod conversation;
mod json;
mod layout;
mod python;
mod source;
mod tags;
mod template;
mod turns;

pub use conversation::{Conversation, Data};
pub use template::ChatTemplate;
pub use turns::Turns;
