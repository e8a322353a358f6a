//! A tokeniser, from whatever Python names it by.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pyo3::exceptions::{PyImportError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyString};
use stridewise::expr::text::Tokenizer;
use stridewise_media::text::{Definition, SAMPLE_TEXT, TOKENIZER_FILES};

use super::carrier::Carrier;
use crate::glue::{Object, detached};
use crate::tensor::type_name;

pub(super) fn tokenizer_of(object: &Object<'_>) -> PyResult<Tokenizer> {
    let py = object.py();
    if let Ok(carrier) = object.cast::<Carrier>() {
        return Ok(carrier.get().0.clone());
    }
    if let Ok(path) = object.extract::<PathBuf>() {
        let name = path.to_string_lossy();
        let is_on_hub = object.is_instance_of::<PyString>() && is_hub_name(&name) && !path.exists();
        let folder = if is_on_hub { download(py, &name)? } else { path.clone() };
        return detached(py, || Tokenizer::new(Definition::read(&folder, &name)?));
    }
    if let Some(backend) = object.getattr_opt("backend_tokenizer")? {
        return of_transformers(object, &backend);
    }
    if object.hasattr("to_str")? {
        let definition = of_backend(object, type_name(object).to_string())?;
        return detached(py, || Tokenizer::new(definition));
    }
    Err(PyTypeError::new_err(format!(
        "tokenizer is a folder, a tokenizer.json, a name on the Hub, or a tokenizer of transformers \
         or tokenizers that has a Rust backend, not {}: call any other in a function given to apply",
        type_name(object)
    )))
}

/// Whether it has the form of `gpt2` or of `owner/model`.
fn is_hub_name(name: &str) -> bool {
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.splitn(2, '/').all(is_word) && Path::new(name).extension().is_none_or(|end| end != "json")
}

/// The folder in huggingface_hub's cache that has the tokeniser's files, and none of the weights.
fn download(py: Python<'_>, name: &str) -> PyResult<PathBuf> {
    let hub = py.import("huggingface_hub").map_err(|_| {
        PyImportError::new_err(format!(
            "there is no folder {name:?}, and to fetch a tokenizer of that name from the Hub needs \
             huggingface_hub: pip install huggingface_hub"
        ))
    })?;
    let options = [("allow_patterns", TOKENIZER_FILES.to_vec())].into_py_dict(py)?;
    let folder =
        hub.call_method("snapshot_download", (name,), Some(&options)).inspect_err(|error| {
            let note =
                format!("tokenizer {name:?} is no file or folder, so it was sought on the Hub");
            _ = error.add_note(py, note);
        });
    folder?.extract()
}

/// The definition of a tokeniser of the package tokenizers.
fn of_backend(backend: &Object<'_>, name: String) -> PyResult<Definition> {
    let pipeline = backend.call_method0("to_str").map_err(|cause| cannot_run(&name, cause))?;
    let splits = backend.getattr_opt("encode_special_tokens")?;
    Ok(Definition {
        pipeline: pipeline.extract()?,
        exact_scores: true,
        split_special_tokens: splits.map_or(Ok(false), |splits| splits.is_truthy())?,
        name,
        ..Definition::default()
    })
}

fn of_transformers(object: &Object<'_>, backend: &Object<'_>) -> PyResult<Tokenizer> {
    let name = match object.getattr("name_or_path")?.str()?.to_string() {
        name if name.is_empty() => type_name(object).to_string(),
        name => name,
    };
    if object.getattr_opt("sanitize_control_tokens")?.map_or(Ok(false), |on| on.is_truthy())? {
        return Err(cannot_run(&name, "it has sanitize_control_tokens"));
    }
    // Calling it comes first, since some classes set their special tokens only then.
    let theirs = object.call1((SAMPLE_TEXT,)).and_then(|encoded| encoded.get_item("input_ids"));
    let theirs = theirs.and_then(|ids| ids.extract::<Vec<i32>>()).ok();

    let mut definition = of_backend(backend, name.clone())?;
    let special_tokens: BTreeMap<String, Object<'_>> =
        object.getattr("special_tokens_map")?.extract()?;
    let special_tokens = special_tokens.into_iter();
    definition.special_tokens =
        special_tokens.filter_map(|(role, token)| Some((role, token.extract().ok()?))).collect();
    let templates = object.getattr("chat_template")?;
    definition.chat_templates = match templates.extract::<Option<String>>() {
        Ok(source) => source.map(|source| ("default".into(), source)).into_iter().collect(),
        Err(_) => templates.extract()?,
    };
    let tokenizer = detached(object.py(), || Tokenizer::new(definition))?;
    if tokenizer.encode(SAMPLE_TEXT, true).ok() != theirs {
        return Err(cannot_run(&name, "its class does more to a text than its backend does"));
    }
    Ok(tokenizer)
}

fn cannot_run(name: &str, cause: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!(
        "tokenizer {name:?}: it cannot be run exactly ({cause}): call it in a function given to apply"
    ))
}
