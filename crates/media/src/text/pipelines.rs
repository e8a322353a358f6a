//! The pipeline that each of transformers' classes builds around a vocabulary.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stridewise_core::error::{Result, bail, error};

use super::classes::Class;

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const CLIP_WORDS: &str =
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+";

impl Class {
    /// Makes `pipeline` the one that the class builds. It gives the special tokens that go before
    /// and after a text, unless the file's post-processor stays.
    pub fn rebuild(
        self,
        pipeline: &mut Value,
        config: &Value,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Option<[Vec<String>; 2]>> {
        if self == Self::Plain {
            return Ok(None);
        }
        if !pipeline["model"].is_object() {
            bail!(Format, "tokenizer.json has no model");
        }
        let token = |role: &str| {
            let token = special_tokens.get(&format!("{role}_token")).cloned();
            token.ok_or_else(|| error!(Format, "tokenizer_config.json has no {role}_token"))
        };
        let mut model = self.model(token("unk").ok());
        model["vocab"] = pipeline["model"]["vocab"].take();
        if model["type"] == "BPE" {
            model["merges"] = pipeline["model"]["merges"].take();
        }
        pipeline["model"] = model;
        pipeline["normalizer"] = self.normalizer(&pipeline["normalizer"], config);
        pipeline["pre_tokenizer"] = self.pre_tokenizer(config);
        Ok(Some(match self {
            Self::Bert | Self::MpNet | Self::Roberta => [vec![token("cls")?], vec![token("sep")?]],
            Self::Clip | Self::XlmRoberta => [vec![token("bos")?], vec![token("eos")?]],
            Self::T5 => [vec![], vec![token("eos")?]],
            Self::GptNeoX => [vec![], vec![]],
            Self::Whisper => [whisper_prefix(config), vec![token("eos")?]],
            _ => return Ok(None),
        }))
    }

    /// The model, without its vocabulary.
    fn model(self, unknown: Option<String>) -> Value {
        match self {
            Self::Bert | Self::MpNet => json!({
                "type": "WordPiece",
                "unk_token": unknown,
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            }),
            Self::Clip => {
                json!({"type": "BPE", "unk_token": unknown, "end_of_word_suffix": "</w>"})
            }
            Self::Gemma => {
                json!({"type": "BPE", "unk_token": unknown, "fuse_unk": true, "byte_fallback": true})
            }
            Self::Llama => json!({"type": "BPE", "fuse_unk": true, "byte_fallback": true}),
            Self::T5 => json!({"type": "Unigram", "unk_id": 2}),
            Self::XlmRoberta => json!({"type": "Unigram", "unk_id": 3}),
            _ => json!({"type": "BPE"}),
        }
    }

    fn normalizer(self, in_file: &Value, config: &Value) -> Value {
        match self {
            Self::Bert | Self::MpNet => json!({
                "type": "BertNormalizer",
                "clean_text": true,
                "handle_chinese_chars": config["tokenize_chinese_chars"] != false,
                "strip_accents": config["strip_accents"],
                "lowercase": config["do_lower_case"] != false,
            }),
            Self::Clip => json!({"type": "Sequence", "normalizers": [
                {"type": "NFC"},
                {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "},
                {"type": "Lowercase"},
            ]}),
            Self::Gemma => json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
            Self::GptNeoX | Self::Qwen2 | Self::Qwen3_5 => json!({"type": "NFC"}),
            Self::T5 | Self::XlmRoberta => {
                let mut all =
                    in_file["normalizers"].as_array().into_iter().flatten().chain([in_file]);
                all.find(|one| one["type"] == "Precompiled").cloned().unwrap_or_default()
            }
            _ => Value::Null,
        }
    }

    fn pre_tokenizer(self, config: &Value) -> Value {
        let prefix_space = config["add_prefix_space"].as_bool();
        let qwen =
            |words| both(split(words, "Isolated", false), bytes(prefix_space == Some(true), false));
        let words = |scheme| both(json!({"type": "WhitespaceSplit"}), metaspace(scheme, true));
        match self {
            Self::Bert | Self::MpNet => json!({"type": "BertPreTokenizer"}),
            Self::Clip => both(split(CLIP_WORDS, "Removed", true), bytes(false, true)),
            Self::Plain | Self::Gemma => Value::Null,
            Self::Llama if prefix_space == Some(false) => metaspace("never", false),
            Self::Llama if config["legacy"] == true => metaspace("always", false),
            Self::Llama => metaspace("first", false),
            Self::Qwen2 => qwen(QWEN2_WORDS),
            Self::Qwen3_5 => qwen(QWEN3_5_WORDS),
            Self::XlmRoberta if prefix_space == Some(false) => words("never"),
            Self::T5 | Self::XlmRoberta => words("always"),
            Self::Gpt2 | Self::GptNeoX | Self::Roberta | Self::Whisper => {
                bytes(prefix_space == Some(true), true)
            }
        }
    }
}

fn bytes(prefix_space: bool, use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": prefix_space, "use_regex": use_regex})
}

fn metaspace(scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split})
}

fn split(words: &str, behavior: &str, invert: bool) -> Value {
    json!({"type": "Split", "pattern": {"Regex": words}, "behavior": behavior, "invert": invert})
}

fn both(first: Value, second: Value) -> Value {
    json!({"type": "Sequence", "pretokenizers": [first, second]})
}

/// A language that is named in full has no such token, and is refused when the ids are looked up.
fn whisper_prefix(config: &Value) -> Vec<String> {
    let timestamps = (config["predict_timestamps"] != true).then_some("notimestamps");
    let words = [
        Some("startoftranscript"),
        config["language"].as_str(),
        config["task"].as_str(),
        timestamps,
    ];
    words.into_iter().flatten().map(|word| format!("<|{}|>", word.to_lowercase())).collect()
}
