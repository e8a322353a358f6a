//! transformers' tokeniser classes.
//!
//! Most of them take only the vocabulary from `tokenizer.json`, and build the rest by their own
//! rules, which can differ from the file's: `GPT2Tokenizer` drops SmolLM2's splitting of digits.
//! The ids that a model is served with are those of the class, so we follow it.

use serde_json::Value;
use stridewise_core::error::{Result, bail};

/// The classes that are followed. `Plain` takes the file as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Plain,
    Bert,
    Clip,
    Gemma,
    Gpt2,
    GptNeoX,
    Llama,
    MpNet,
    Qwen2,
    Qwen3_5,
    Roberta,
    T5,
    Whisper,
    XlmRoberta,
}

/// Types of model whose files are taken as they are, whatever class they declare.
const PLAIN_TYPES: &str = "arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 \
    ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr \
    got_ocr2 gpt_bigcode gradium_phonon_tts granite granitemoe granitemoehybrid granitemoeshared \
    h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 iquestcoder jamba kimi_k25 \
    kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 \
    minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert \
    modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 nystromformer olmo2 olmo3 \
    olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v phimoe \
    pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava voxtral voxtral_realtime \
    xlm-roberta-xl";

/// The beginnings of the Hub names of which the same holds.
const PLAIN_NAMES: &str = "allenai/dolma2-tokenizer deepseek-ai/deepseek-coder- \
    deepseek-ai/deepseek-r1-distill-llama- google/umt5-small naver-clova-ix/donut- \
    salesforce/blip2-flan-t5- salesforce/blip2-opt- salesforce/instructblip-flan-t5- \
    stepfun-ai/step-3.7-";

impl Class {
    /// The class that `AutoTokenizer` picks, from the Hub name, the model's config, the tokeniser's
    /// config and its file.
    pub fn of(name: &str, model: &Value, config: &Value, pipeline: &Value) -> Result<Self> {
        let model_type = model["model_type"].as_str().unwrap_or_default();
        let declared = config["tokenizer_class"].as_str().or(model["tokenizer_class"].as_str());
        let name = name.to_lowercase();
        if PLAIN_TYPES.split(' ').any(|plain| plain == model_type)
            || PLAIN_NAMES.split(' ').any(|plain| name.starts_with(plain))
        {
            return Ok(Self::Plain);
        }
        let class = match (model_type, declared) {
            ("qwen2", _) => Some(Self::Qwen2),
            ("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" | "qwen4_exp", _) => {
                Some(Self::Qwen3_5)
            }
            ("hyperclovax_vision_v2", _) => Some(Self::Gpt2),
            ("siglip2", _) => None,
            (_, Some(declared)) => Self::named(declared),
            (_, None) => Self::of_model_type(model_type),
        };
        match class {
            Some(Self::Llama)
                if pipeline["pre_tokenizer"].to_string().contains("\"ByteLevel\"") =>
            {
                Ok(Self::Plain)
            }
            Some(class) => Ok(class),
            None => bail!(
                Value,
                "transformers builds a {:?} by rules of its own, so its files do not tell its ids: \
                 in Python, pass AutoTokenizer.from_pretrained(name). To take tokenizer.json just as \
                 it is written, name a copy of it that has another name",
                declared.unwrap_or(model_type)
            ),
        }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
            "PreTrained" | "TokenizersBackend" | "PythonBackend" => Self::Plain,
            "Bert" | "ConvBert" | "DistilBert" | "MobileBert" | "SqueezeBert" => Self::Bert,
            "CLIP" => Self::Clip,
            "Gemma" => Self::Gemma,
            "GPT2" => Self::Gpt2,
            "GPTNeoX" => Self::GptNeoX,
            "Llama" => Self::Llama,
            "MPNet" => Self::MpNet,
            "Qwen2" => Self::Qwen2,
            "Qwen3_5" => Self::Qwen3_5,
            "Roberta" | "Bart" => Self::Roberta,
            "T5" => Self::T5,
            "Whisper" => Self::Whisper,
            "XLMRoberta" => Self::XlmRoberta,
            _ => return None,
        })
    }

    /// The class of a model whose files declare none, as those of the oldest models do not.
    fn of_model_type(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "" | "llama" => Self::Plain,
            "bert" | "distilbert" | "electra" => Self::Bert,
            "clip" => Self::Clip,
            "gpt2" | "gpt_neo" | "gptj" | "opt" => Self::Gpt2,
            "gpt_neox" => Self::GptNeoX,
            "mpnet" => Self::MpNet,
            "roberta" | "bart" | "longformer" => Self::Roberta,
            "t5" | "mt5" => Self::T5,
            "whisper" => Self::Whisper,
            "xlm-roberta" => Self::XlmRoberta,
            _ => return None,
        })
    }

    /// Its tokens for bos, eos, unk, sep, pad, cls and mask, where the config names none.
    pub fn special_tokens(self) -> [&'static str; 7] {
        const END: &str = "<|endoftext|>";
        match self {
            Self::Plain => [""; 7],
            Self::Bert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
            Self::Clip => ["<|startoftext|>", END, END, "", END, "", ""],
            Self::Gemma => ["<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"],
            Self::Gpt2 | Self::Whisper => [END, END, END, "", "", "", ""],
            Self::GptNeoX => [END, END, END, "", "<|padding|>", "", ""],
            Self::Llama => ["<s>", "</s>", "<unk>", "", "", "", ""],
            Self::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            Self::Qwen2 | Self::Qwen3_5 => ["", END, END, "", END, "", ""],
            Self::Roberta | Self::XlmRoberta => {
                ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
            }
            Self::T5 => ["", "</s>", "<unk>", "", "<pad>", "", ""],
        }
    }
}
