//! Detects the effective context window of a model on a local server, which can be smaller than the model's trained
//! context window.

use std::time::Duration;

use serde_json::{Value, json};

use super::list::{fetch_raw_models, parse_model_metadata};
use super::{REQUEST_TIMEOUT, get_json, post_json};
use crate::config::read_env_variable;
use crate::config::settings::Protocol;
use crate::model::catalog::ModelMetadata;
use crate::model::{Endpoint, Model};
use crate::provider::codec::read_items;

/// The context size in tokens requested from Ollama if neither the user nor the Modelfile sets a size. Ollama's default
/// of 4k tokens is insufficient.
const DEFAULT_OLLAMA_WINDOW: u64 = 32_768;
/// The minimum context size, in tokens, with which Ollama and LM Studio load a model.
const MIN_LOADED_WINDOW: u64 = 4096;
const MODEL_LOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Fetches `path` from the native API of `endpoint` instead of the OpenAI-compatible API.
fn query_native_api(endpoint: &Endpoint, path: &str) -> Option<Value> {
    get_json(endpoint, &format!("{}/{path}", endpoint.get_root_url())).ok()
}

fn matches_model_id(name: &Value, id: &str) -> bool {
    name.as_str().is_some_and(|name| name == id || name.strip_suffix(":latest") == Some(id))
}

/// Describes the model `id` on a server of unknown type, detecting llama.cpp, Ollama and LM Studio.
pub(super) fn describe_self_hosted_model(endpoint: &Endpoint, id: &str) -> Option<Model> {
    let models = fetch_raw_models(endpoint).ok()?;
    let entry = match &models[..] {
        // llama.cpp serves a single model and accepts any model name.
        [single] => single,
        entries => entries.iter().find(|model| matches_model_id(&model["id"], id))?,
    };
    let mut metadata = ModelMetadata { id: id.into(), ..parse_model_metadata(entry) };
    match entry["owned_by"].as_str() {
        _ if metadata.window.is_some() => {}
        Some("organization_owner") => return Some(describe_lm_studio_model(endpoint, id)),
        Some("llamacpp") => {
            let properties = query_native_api(endpoint, "props").unwrap_or_default();
            metadata.window = properties["default_generation_settings"]["n_ctx"].as_u64();
        }
        Some(_)
            if query_native_api(endpoint, "api/version").is_some_and(|response| response["version"].is_string()) =>
        {
            return Some(match endpoint.settings.protocol {
                None => describe_ollama_model(Endpoint { protocol: Protocol::Ollama, ..endpoint.clone() }, id),
                Some(_) => describe_ollama_compat_model(endpoint, id),
            });
        }
        _ => {}
    }
    Some(Model::new(endpoint.clone(), metadata))
}

pub(super) fn describe_ollama_model(endpoint: Endpoint, id: &str) -> Model {
    let details =
        post_json(&endpoint, &endpoint.build_url("show"), &json!({"model": id}), REQUEST_TIMEOUT).unwrap_or_default();
    let info = details["model_info"].as_object().into_iter().flatten();
    let trained_window = info.filter(|(key, _)| key.ends_with(".context_length")).find_map(|(_, size)| size.as_u64());
    let parameters = details["parameters"].as_str().unwrap_or_default();
    let modelfile_window = parameters.lines().find_map(|line| line.strip_prefix("num_ctx")).map(String::from);
    let requested_window =
        match modelfile_window.or(read_env_variable("OLLAMA_CONTEXT_LENGTH")).and_then(|size| size.trim().parse().ok())
        {
            Some(configured @ 1..) => configured,
            // Requesting less than the loaded context size would force a reload.
            _ => fetch_ollama_loaded_context_window(&endpoint, id).unwrap_or(0).max(DEFAULT_OLLAMA_WINDOW),
        };
    let has_capability = |capability: &str| {
        details.get("capabilities").map(|entries| read_items(entries).iter().any(|item| item == capability))
    };
    let window = Some(requested_window.min(trained_window.unwrap_or(u64::MAX)));
    let mut model = Model::new(
        endpoint,
        ModelMetadata {
            window,
            images: has_capability("vision"),
            thinks: has_capability("thinking"),
            ..ModelMetadata::from_id(id)
        },
    );
    // Older Ollama versions ignore the `truncate` request field.
    model.truncates_prompt = true;
    model
}

/// Describes the model `id` that Ollama serves through a compatibility protocol. In that protocol, Ollama accepts no
/// context size and truncates prompts without an error.
pub(super) fn describe_ollama_compat_model(endpoint: &Endpoint, id: &str) -> Model {
    // An empty request loads the model; the context size is reported only for loaded models.
    let _ = post_json(
        endpoint,
        &format!("{}/api/generate", endpoint.get_root_url()),
        &json!({"model": id}),
        MODEL_LOAD_TIMEOUT,
    );
    let mut model = Model::new(endpoint.clone(), ModelMetadata::from_id(id));
    model.known_window = Some(fetch_ollama_loaded_context_window(endpoint, id).unwrap_or(MIN_LOADED_WINDOW));
    model.truncates_prompt = true;
    model
}

fn fetch_ollama_loaded_context_window(endpoint: &Endpoint, id: &str) -> Option<u64> {
    let loaded = query_native_api(endpoint, "api/ps")?;
    read_items(&loaded["models"]).iter().find(|model| matches_model_id(&model["name"], id))?["context_length"].as_u64()
}

/// Describes the LM Studio model `id` by its loaded context size. Loads the model first, because an unloaded model
/// reports only its maximum context size.
pub(super) fn describe_lm_studio_model(endpoint: &Endpoint, id: &str) -> Model {
    let Some(mut model) = fetch_lm_studio_model(endpoint, id) else {
        return Model::new(endpoint.clone(), ModelMetadata::from_id(id));
    };
    if parse_lm_studio_loaded_context_window(&model).is_none() {
        // Any request loads the model with the user's LM Studio settings.
        let warmup_request = json!({"model": id, "prompt": "Hi", "max_tokens": 1});
        let _ = post_json(
            endpoint,
            &format!("{}/v1/completions", endpoint.get_root_url()),
            &warmup_request,
            MODEL_LOAD_TIMEOUT,
        );
        model = fetch_lm_studio_model(endpoint, id).unwrap_or(model);
    }
    let images = model["capabilities"]["vision"].as_bool().or(model["type"].as_str().map(|kind| kind == "vlm"));
    let metadata =
        ModelMetadata { window: parse_lm_studio_loaded_context_window(&model), images, ..ModelMetadata::from_id(id) };
    let mut described = Model::new(endpoint.clone(), metadata);
    // LM Studio defaults to 4k to 8k tokens. A context overflow error corrects this estimate.
    described.assumed_window = 2 * MIN_LOADED_WINDOW;
    described
}

fn fetch_lm_studio_model(endpoint: &Endpoint, id: &str) -> Option<Value> {
    let find = |path: &str, list: &str| {
        let response = query_native_api(endpoint, path)?;
        read_items(&response[list]).iter().find(|model| model["key"] == id || model["id"] == id).cloned()
    };
    find("api/v1/models", "models").or_else(|| find("api/v0/models", "data"))
}

fn parse_lm_studio_loaded_context_window(model: &Value) -> Option<u64> {
    model["loaded_instances"][0]["config"]["context_length"].as_u64().or(model["loaded_context_length"].as_u64())
}
