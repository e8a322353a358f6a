//! The options that turn a column of text or of conversations into tokens.

use std::path::PathBuf;

use stridewise::{
    ChatOptions, Error, Expr, Result, Table, TableExt, Tokenizer, Tools, col, concat_list,
};
use stridewise_core::error::{bail, error};

use super::stored::holds_messages;
use super::{Input, Tables};

/// The columns that hold text and conversations by convention, and that of a conversation's tools.
const TEXT: &str = "text";
const MESSAGES: &str = "messages";
const TOOLS: &str = "tools";
/// The new columns, under the names that transformers and TRL know.
const IDS: &str = "input_ids";
const MASK: &str = "assistant_masks";

#[derive(clap::Args)]
#[command(next_help_heading = "Text")]
pub(crate) struct Tokenizing {
    /// Put input_ids in the place of a column of text or of chat messages. It is a model's folder,
    /// or its tokenizer.json
    #[arg(long, value_name = "PATH")]
    tokenizer: Option<PathBuf>,

    /// The column to tokenise [default: text or messages, or else the only one of text]
    #[arg(long, value_name = "COLUMN", requires = "tokenizer")]
    text_column: Option<String>,

    /// End each row with the tokenizer's eos_token, to set documents apart in a pack
    #[arg(long, requires = "tokenizer")]
    append_eos: bool,

    /// For chats, also give assistant_masks: true on what the assistant says
    #[arg(long, requires = "tokenizer", conflicts_with = "append_eos")]
    assistant_mask: bool,

    /// Render chats with the Jinja template in this file, and not with the tokenizer's own
    #[arg(long, value_name = "FILE", requires = "tokenizer")]
    chat_template: Option<PathBuf>,
}

/// Makes the tokens of one input.
pub(crate) struct Tokens {
    /// The column that they replace.
    source: String,
    columns: Vec<(&'static str, Expr)>,
}

impl Tokenizing {
    /// What these options make of `input`, if they are given.
    pub fn tokens(&self, input: &Input) -> Result<Option<Tokens>> {
        let Some(path) = &self.tokenizer else { return Ok(None) };
        let Input::Tables(tables) = input else {
            bail!(Value, "{}: --tokenizer is for tables of text, not arrays", input.label());
        };
        if !path.exists() {
            bail!(
                Value,
                "--tokenizer: there is no file or folder {path:?}; for a model on the Hub, name the \
                 folder that `hf download NAME` prints"
            );
        }
        let tokens = self.plan(&Tokenizer::open(path)?, &tables.schema);
        tokens.map(Some).map_err(|error| error.within(&tables.label))
    }

    /// `input` with these options applied, for work that goes through its rows more than once.
    pub fn apply(&self, input: Input) -> Result<Input> {
        match (self.tokens(&input)?, input) {
            (Some(tokens), Input::Tables(tables)) => {
                let replace =
                    |tables: &Tables, rows: Table, first| tokens.replace(&rows, first, tables);
                Ok(Input::Tables(tables.rewritten("tokenising", replace)?.into()))
            }
            (_, input) => Ok(input),
        }
    }

    fn plan(&self, tokenizer: &Tokenizer, schema: &Table) -> Result<Tokens> {
        let source = self.source(schema)?;
        // Messages may also be stored as their JSON, which only the name or the options tell from text.
        let is_chat = holds_messages(schema, &source)
            || source == MESSAGES
            || self.assistant_mask
            || self.chat_template.is_some();
        let mut ids = match is_chat {
            true => col(&*source).chat(tokenizer, self.chat_options(schema)?),
            false => col(&*source).tokenize(tokenizer, true),
        };
        let mask = self.assistant_mask.then(|| (MASK, ids.assistant_mask()));
        if self.append_eos {
            let token = tokenizer.definition().special_tokens.get("eos_token");
            let Some(eos) = token.and_then(|token| tokenizer.token_id(token)) else {
                bail!(
                    Value,
                    "--append-eos: the tokenizer names no eos_token; give --tokenizer a folder \
                     whose tokenizer_config.json does"
                );
            };
            ids = concat_list([ids.into(), eos.into()]);
        }
        let columns: Vec<_> = [(IDS, ids)].into_iter().chain(mask).collect();
        for (name, _) in &columns {
            if *name != source && schema.column_names().contains(name) {
                bail!(
                    Value,
                    "it has a column {name:?} already; --skip {name} lets the new one take its place"
                );
            }
        }
        Ok(Tokens { source, columns })
    }

    /// The name of the column to tokenise.
    fn source(&self, schema: &Table) -> Result<String> {
        if let Some(name) = &self.text_column {
            return schema.select([name]).map(|_| name.clone());
        }
        let names = schema.column_names();
        let is_text = |name: &&str| {
            schema.holds_strings(name).unwrap_or(false) || holds_messages(schema, name)
        };
        let texts: Vec<_> = names.iter().copied().filter(is_text).collect();
        let usual: Vec<_> =
            [TEXT, MESSAGES].into_iter().filter(|name| texts.contains(name)).collect();
        match (&usual[..], &texts[..]) {
            ([name], _) | ([], [name]) => Ok((*name).into()),
            (_, []) => bail!(Value, "--tokenizer finds no text in the columns {names:?}"),
            _ => bail!(Value, "any of {texts:?} could be tokenised; name one with --text-column"),
        }
    }

    fn chat_options(&self, schema: &Table) -> Result<ChatOptions> {
        let mut options = ChatOptions::new();
        if let Some(path) = &self.chat_template {
            let read = std::fs::read_to_string(path);
            options = options.template(read.map_err(|cause| error!(Value, "{path:?}: {cause}"))?);
        }
        if schema.column_names().contains(&TOOLS) {
            options = options.tools(Tools::Column(col(TOOLS)));
        }
        Ok(options)
    }
}

impl Tokens {
    /// Some `rows` of `tables`, from the row `first` on, with the tokens in the place of the text.
    pub fn replace(&self, rows: &Table, first: usize, tables: &Tables) -> Result<Table> {
        let wider = rows.with_columns(self.columns.iter().cloned()).map_err(|error| {
            in_flags(&error.rename_row(|row| tables.name_of_row(first + row))).within(&tables.label)
        })?;
        let mut names = wider.column_names();
        names.retain(|&name| name != self.source || name == IDS);
        wider.select(names)
    }
}

/// An error of the library's, in the command's words.
fn in_flags(error: &Error) -> Error {
    let message = error.to_string().replace("with_columns: ", "column ");
    let message = message.replace("give chat a template=", "give a --chat-template");
    Error::new(error.kind(), message.replace("give template=", "give --chat-template"))
}
