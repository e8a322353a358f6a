//! Reads a model's folder as transformers' `AutoTokenizer` does.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde_json::{Map, Value, json};
use stridewise_core::error::{Error, Result, bail, error};

use super::Definition;
use super::classes::Class;

/// Patterns for all the files of a folder that are read.
pub const TOKENIZER_FILES: [&str; 7] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "chat_template.j*",
    "additional_chat_templates/*.jinja",
];

impl Definition {
    /// That of a folder, or of the `tokenizer.json` in it. A file of another name stands alone.
    pub fn read(path: &Path, name: &str) -> Result<Self> {
        let within = |error: Error| error.within(format_args!("tokenizer {name:?}"));
        let definition = match path.metadata().map_err(|error| within(error.into()))?.is_dir() {
            true => read_folder(path, name),
            false if path.ends_with("tokenizer.json") => {
                read_folder(&path.with_file_name(""), name)
            }
            false => read_text(path)
                .map(|pipeline| Self { pipeline: pipeline.unwrap_or_default(), ..Self::default() }),
        };
        Ok(Self { name: name.into(), ..definition.map_err(within)? })
    }
}

fn read_folder(folder: &Path, name: &str) -> Result<Definition> {
    let Some(mut pipeline) = read_json(folder, "tokenizer.json")? else {
        bail!(
            Value,
            "it has no tokenizer.json: in Python, pass AutoTokenizer.from_pretrained(name), whose \
             save_pretrained also writes that file"
        );
    };
    let mut config = read_json(folder, "tokenizer_config.json")?.unwrap_or(json!({}));
    let model = read_json(folder, "config.json")?.unwrap_or_default();
    let class = Class::of(name, &model, &config, &pipeline)?;

    let listed = listed_tokens(folder, &mut config, &pipeline)?;
    let special_tokens = special_tokens(&config, class);
    // A class that builds its own pipeline knows only the tokens that are listed for it.
    let in_file = pipeline["added_tokens"].as_array().filter(|_| class == Class::Plain);
    let mut added = in_file.cloned().unwrap_or_default();
    for token in listed {
        match added.iter_mut().find(|known| known["content"] == token["content"]) {
            Some(known) => *known = token,
            None => added.push(token),
        }
    }
    let extra = ["extra_special_tokens", "additional_special_tokens"].map(|key| &config[key]);
    let extra =
        extra.into_iter().find_map(|tokens| tokens.as_array().filter(|all| !all.is_empty()));
    for token in special_tokens.iter().map(|(_, token)| token).chain(extra.into_iter().flatten()) {
        if !added.iter().any(|known| known["content"].as_str() == content(token)) {
            added.push(added_token(token, true));
        }
    }
    pipeline["added_tokens"] = added.into();

    let contents = special_tokens.iter();
    let contents =
        contents.filter_map(|(role, token)| Some((role.clone(), content(token)?.into())));
    let special_tokens = contents.collect();
    let around = class.rebuild(&mut pipeline, &config, &special_tokens)?;
    Ok(Definition {
        name: name.into(),
        pipeline: pipeline.to_string(),
        exact_scores: class != Class::Plain,
        around,
        split_special_tokens: config["split_special_tokens"] == true,
        special_tokens,
        chat_templates: chat_templates(folder, &config)?,
    })
}

/// The added tokens that the config lists, by id. An older folder has them in other files, whose
/// special tokens are then put into `config`.
fn listed_tokens(folder: &Path, config: &mut Value, pipeline: &Value) -> Result<Vec<Value>> {
    let mut by_id = BTreeMap::new();
    if let Some(tokens) = config["added_tokens_decoder"].as_object() {
        by_id.extend(tokens.iter().map(|(id, token)| (id.parse().ok(), added_token(token, false))));
        return Ok(by_id.into_values().collect());
    }
    for (role, token) in entries(read_json(folder, "special_tokens_map.json")?) {
        config[role] = token;
    }
    for (token, id) in entries(read_json(folder, "added_tokens.json")?) {
        let is_named = |named: &Value| content(named) == Some(&token);
        let is_special = config.as_object().into_iter().flatten().any(|(key, named)| {
            key.ends_with("_token") && is_named(named)
                || key.ends_with("_special_tokens")
                    && named.as_array().is_some_and(|all| all.iter().any(is_named))
        });
        by_id.insert(id.as_u64(), added_token(&token.into(), is_special));
    }
    for token in pipeline["added_tokens"].as_array().into_iter().flatten() {
        by_id.insert(token["id"].as_u64(), added_token(token, false));
    }
    Ok(by_id.into_values().collect())
}

/// Each role, such as `eos_token`, with its token. Those that are new get their ids in this order.
fn special_tokens(config: &Value, class: Class) -> Vec<(String, Value)> {
    const ROLES: [&str; 7] = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];
    let usual = ROLES.into_iter().zip(class.special_tokens()).map(|(role, default)| {
        let role = format!("{role}_token");
        let token = config.get(&role).cloned().unwrap_or(default.into());
        (role, token)
    });
    let is_own =
        |role: &str| role.strip_suffix("_token").is_some_and(|role| !ROLES.contains(&role));
    let own = config.as_object().into_iter().flatten().filter(|(role, _)| is_own(role));
    let extra = config["extra_special_tokens"].as_object().into_iter().flatten();
    let others = own.chain(extra).map(|(role, token)| (role.clone(), token.clone()));
    usual.chain(others).filter(|(_, token)| content(token).is_some()).collect()
}

/// The text of a token that is written as text, or as an object with flags.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str()).filter(|content| !content.is_empty())
}

/// An entry of a pipeline's `added_tokens`. Its place in the list gives it its id.
fn added_token(token: &Value, is_special: bool) -> Value {
    let is_special = is_special || token["special"] == true;
    json!({
        "id": 0,
        "content": content(token).unwrap_or_default(),
        "single_word": token["single_word"] == true,
        "lstrip": token["lstrip"] == true,
        "rstrip": token["rstrip"] == true,
        "normalized": token["normalized"].as_bool().unwrap_or(!is_special),
        "special": is_special,
    })
}

/// Files of their own win over the config, and that over a processor's `chat_template.json`.
fn chat_templates(folder: &Path, config: &Value) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    let default = read_text(&folder.join("chat_template.jinja"))?;
    templates.extend(default.map(|source| ("default".into(), source)));
    let others = folder.join("additional_chat_templates");
    if others.is_dir() {
        for entry in others.read_dir()? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".jinja") {
                templates.extend(read_text(&entry.path())?.map(|source| (name.into(), source)));
            }
        }
    }
    if !templates.is_empty() {
        return Ok(templates);
    }
    let written = match &config["chat_template"] {
        Value::Null => read_json(folder, "chat_template.json")?.unwrap_or_default(),
        _ => config.clone(),
    };
    let named = |name: &str, source: &Value| Some((name.into(), source.as_str()?.into()));
    Ok(match &written["chat_template"] {
        Value::Array(all) => {
            all.iter().filter_map(|one| named(one["name"].as_str()?, &one["template"])).collect()
        }
        Value::Object(all) => all.iter().filter_map(|(name, source)| named(name, source)).collect(),
        source => named("default", source).into_iter().collect(),
    })
}

fn entries(object: Option<Value>) -> Map<String, Value> {
    match object {
        Some(Value::Object(entries)) => entries,
        _ => Map::new(),
    }
}

/// The object in a file, unless there is no such file.
fn read_json(folder: &Path, name: &str) -> Result<Option<Value>> {
    let Some(text) = read_text(&folder.join(name))? else { return Ok(None) };
    parse_object(&text).map(Some).map_err(|error| error.within(name))
}

/// The JSON object that `text` holds.
pub(super) fn parse_object(text: &str) -> Result<Value> {
    if text.starts_with("version https://git-lfs") {
        bail!(Format, "it is a Git LFS pointer, and not the file itself: run git lfs pull");
    }
    let object: Map<String, Value> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| error!(Format, "it is not a JSON object: {cause}"))?;
    Ok(object.into())
}

/// A file's text, unless there is no such file.
fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!(
                Format,
                "{path:?} is not UTF-8 text: name the model's folder or its tokenizer.json"
            )
        }
        Err(error) => Err(Error::from(error).within(format_args!("{path:?}"))),
    }
}
