//! Text to ids.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::guarded;
use tokenizers::{EncodeOptions, Token};
use twox_hash::{XxHash3_64, XxHash3_128};

use super::folder::parse_object;
use super::{Definition, scores};

/// A text on which tokenisers differ if their rules do.
pub const SAMPLE_TEXT: &str = " It's  12345.6 km...... to ZÜRICH,\tcafe\u{301} ﬁ①\r\n\n  \
    x_y(z)=={'a': 1}  7 東京タワー мир नमस्ते 한국어 👩‍💻\u{a0}\u{200b}end  ";

/// The most tokens that a thread keeps room for between texts.
const KEPT_ROOM: usize = 1 << 18;

/// Turns text into the ids that transformers gives. A clone shares the tables.
#[derive(Clone)]
pub struct Tokenizer(Arc<Shared>);

struct Shared {
    definition: Definition,
    pipeline: tokenizers::Tokenizer,
    options: EncodeOptions,
    /// The special tokens before and after a text.
    around: [Vec<i32>; 2],
    digest: u128,
    fingerprint: u64,
}

impl Tokenizer {
    /// Reads a model's folder, or the `tokenizer.json` in it, as transformers' `AutoTokenizer` does.
    /// A file of another name is taken alone, just as it is written.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(Definition::read(path, &path.to_string_lossy())?)
    }

    /// From the text of a `tokenizer.json`. It has no chat template.
    pub fn from_json(json: impl Into<String>) -> Result<Self> {
        let name = "tokenizer.json".into();
        Self::new(Definition { name, pipeline: json.into(), ..Definition::default() })
    }

    #[doc(hidden)]
    pub fn new(definition: Definition) -> Result<Self> {
        let name = definition.name.clone();
        let shared = Shared::new(definition);
        Ok(Self(Arc::new(
            shared.map_err(|error| error.within(format_args!("tokenizer {name:?}")))?,
        )))
    }

    /// The ids of `text`, never truncated or padded.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<i32>> {
        self.0.encode(text, add_special_tokens)
    }

    /// The id of a token, such as `"<|endoftext|>"`.
    pub fn token_id(&self, token: &str) -> Option<i32> {
        self.0.pipeline.token_to_id(token).map(|id| id as i32)
    }

    /// The path or the name that it was read from.
    pub fn name(&self) -> &str {
        &self.0.definition.name
    }

    #[doc(hidden)]
    pub fn definition(&self) -> &Definition {
        &self.0.definition
    }

    /// A hash of its whole definition but the name.
    #[doc(hidden)]
    pub fn digest(&self) -> u128 {
        self.0.digest
    }

    /// A hash of its vocabulary, its merges and what it does to a sample. That is the same whether
    /// it was read from files or taken from transformers. States store it, so it never changes.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> u64 {
        self.0.fingerprint
    }

    pub(super) fn pipeline(&self) -> &tokenizers::Tokenizer {
        &self.0.pipeline
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.name()).finish()
    }
}

impl Shared {
    fn new(definition: Definition) -> Result<Self> {
        let json = parse_object(&definition.pipeline)?;
        let merges = hash_of_merges(&json["model"]["merges"]);
        let pipeline = load(json, definition.exact_scores)?;
        let mut fingerprint = merges;
        for (token, id) in pipeline.get_vocab(true) {
            if i32::try_from(id).is_err() {
                bail!(
                    Overflow,
                    "the token {token:?} has the id {id}, which is too large for int32"
                );
            }
            let hash = XxHash3_64::oneshot_with_seed(id.into(), token.as_bytes());
            fingerprint = fingerprint.wrapping_add(hash);
        }
        let options = EncodeOptions::no_specials()
            .without_padding()
            .without_truncation()
            .with_encode_special_tokens(definition.split_special_tokens);
        let around = special_ids(&definition, &pipeline)?;
        let unnamed = Definition { name: String::new(), ..definition.clone() };
        let digest = XxHash3_128::oneshot(unnamed.to_stored().as_bytes());
        let mut shared = Self { definition, pipeline, options, around, digest, fingerprint };
        // A model without an unknown token may fail on the sample, and yet suit the user's text.
        let sample = SAMPLE_TEXT.split_inclusive(['\t', '\n', '7']).chain([SAMPLE_TEXT]);
        let sample = sample.flat_map(|text| shared.encode(text, true).unwrap_or_default());
        let sample: Vec<_> = sample.flat_map(i32::to_le_bytes).collect();
        shared.fingerprint = XxHash3_64::oneshot_with_seed(fingerprint, &sample);
        Ok(shared)
    }

    fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<i32>> {
        thread_local! {
            static TOKENS: RefCell<Vec<Token>> = const { RefCell::new(Vec::new()) };
        }
        let [before, after] = match add_special_tokens {
            true => self.around.each_ref().map(Vec::as_slice),
            false => [&[][..]; 2],
        };
        TOKENS.with_borrow_mut(|tokens| {
            tokens.clear();
            guarded(|| {
                let outcome = self.pipeline.encode_into(text, &self.options, tokens);
                outcome.map_err(|cause| error!(Value, "the tokenizer fails on the text: {cause}"))
            })?;
            let mut ids = Vec::with_capacity(before.len() + tokens.len() + after.len());
            ids.extend_from_slice(before);
            ids.extend(tokens.iter().map(|token| token.id() as i32));
            ids.extend_from_slice(after);
            tokens.clear();
            tokens.shrink_to(KEPT_ROOM);
            Ok(ids)
        })
    }
}

/// The pipeline that `json`, an object, describes.
fn load(mut json: Value, exact_scores: bool) -> Result<tokenizers::Tokenizer> {
    /// Stands for the vocabulary while the file is brought up to date, which writes its numbers anew.
    const PIECES: &str = "\u{0}pieces";

    if !json["model"].is_object() {
        bail!(Format, "it has no model, so it is not a tokenizer.json: name the model's folder");
    }
    if json["model"]["dropout"].as_f64().is_some_and(|chance| chance > 0.0) {
        return Err(cannot_run("its dropout draws random numbers of its own"));
    }
    for unused in ["truncation", "padding", "decoder"] {
        json[unused] = Value::Null;
    }
    let mut pieces = None;
    if exact_scores && let Some(vocab) = json["model"]["vocab"].as_array() {
        pieces = Some(scores::written_exactly(vocab));
        json["model"]["type"] = "Unigram".into();
        json["model"]["vocab"] = PIECES.into();
    }
    guarded(|| {
        let mut text = tokenizers::canonicalize_str(&json.to_string()).map_err(cannot_run)?;
        if let Some(pieces) = pieces {
            text = text.replacen(&Value::from(PIECES).to_string(), &pieces, 1);
        }
        tokenizers::from_json(&text).map_err(cannot_run)
    })
}

fn cannot_run(cause: impl fmt::Display) -> Error {
    error!(Value, "it cannot be run exactly ({cause}): call it in a function given to apply")
}

fn special_ids(definition: &Definition, pipeline: &tokenizers::Tokenizer) -> Result<[Vec<i32>; 2]> {
    let Some([before, after]) = &definition.around else {
        let template = pipeline.get_post_processor().single();
        let ids =
            |tokens: &[(Token, u8)]| tokens.iter().map(|(token, _)| token.id() as i32).collect();
        return Ok([ids(&template.prefix), ids(&template.suffix)]);
    };
    let id = |token: &String| match pipeline.token_to_id(token) {
        Some(id) => Ok(id as i32),
        None => bail!(
            Value,
            "it has no token {token:?}: in Python, pass AutoTokenizer.from_pretrained(name)"
        ),
    };
    Ok([
        before.iter().map(id).collect::<Result<_>>()?,
        after.iter().map(id).collect::<Result<_>>()?,
    ])
}

/// A hash of the merges in their order, whether each is written as `"a b"` or as `["a", "b"]`.
fn hash_of_merges(merges: &Value) -> u64 {
    let parts = merges.as_array().into_iter().flatten().flat_map(|merge| {
        let pair = || Some((merge[0].as_str()?, merge[1].as_str()?));
        let (left, right) = pair().or_else(|| merge.as_str()?.split_once(' ')).unwrap_or_default();
        [left, right]
    });
    parts.fold(0, |hash, part| XxHash3_64::oneshot_with_seed(hash, part.as_bytes()))
}
