//! Fetches and caches the model list of an endpoint.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::get_json;
use crate::config::settings::{Price, Protocol};
use crate::context::{Error, Result};
use crate::http;
use crate::model::Endpoint;
use crate::model::catalog::{self, ModelMetadata, Rates};
use crate::provider::codec::{read_items, read_string};
use crate::store::Store;

const CACHE_TTL_SECONDS: i64 = 24 * 3600;
const MAX_PAGES: usize = 50;
const QUERY_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// A model list as cached in the store.
#[derive(Serialize, Deserialize)]
struct CachedModelList {
    #[serde(rename = "at")]
    fetched_at: i64,
    models: Vec<ModelMetadata>,
}

/// Returns the model list of `endpoint`, cached for `CACHE_TTL_SECONDS`. If fetching fails, returns the stale or
/// built-in list together with the error.
pub fn list_models(endpoint: &Endpoint, store: &Store, refresh: bool) -> (Vec<ModelMetadata>, Option<Error>) {
    let key = format!("models {} {}", endpoint.id, http::redact_url(&endpoint.base_url));
    let now = jiff::Timestamp::now().as_second();
    let mut cached = store
        .get_cached_value(&key)
        .ok()
        .flatten()
        .and_then(|text| serde_json::from_str::<CachedModelList>(&text).ok());
    let mut fetch_error = None;
    // Always refetch from a local server: its loaded models change often, and the request overhead is low.
    if refresh
        || endpoint.is_local()
        || endpoint.cloud.is_some()
        || cached.as_ref().is_none_or(|cached| now - cached.fetched_at > CACHE_TTL_SECONDS)
    {
        match fetch_models(endpoint) {
            Ok(models) => {
                let fresh = CachedModelList { fetched_at: now, models };
                let _ = store.set_cached_value(&key, &json!(fresh).to_string());
                cached = Some(fresh);
            }
            Err(error) => fetch_error = Some(error),
        }
    }
    let mut models = match cached {
        Some(cached) => cached.models,
        None => catalog::list_built_in_models(&endpoint.id).map(ModelMetadata::from_id).collect(),
    };
    for id in endpoint.settings.models.keys() {
        if !models.iter().any(|model| model.id == *id) {
            models.push(ModelMetadata::from_id(id));
        }
    }
    (models, fetch_error)
}

/// Fetches the model list from `endpoint`, bypassing the cache.
pub fn fetch_models(endpoint: &Endpoint) -> Result<Vec<ModelMetadata>> {
    // The clouds have no model list.
    if endpoint.cloud.is_some() {
        let ids = catalog::list_built_in_models("anthropic").map(|id| endpoint.resolve_model_id(id));
        return Ok(ids.map(ModelMetadata::from_id).collect());
    }
    // ChatGPT's list includes hidden models that users should not select.
    let is_visible = |model: &&Value| !matches!(model["visibility"].as_str(), Some("hide" | "hidden" | "none"));
    Ok(fetch_raw_models(endpoint)?
        .iter()
        .filter(is_visible)
        .map(parse_model_metadata)
        .filter(|model| !model.id.is_empty())
        .collect())
}

pub(super) fn fetch_raw_models(endpoint: &Endpoint) -> Result<Vec<Value>> {
    let mut path = String::from(match endpoint.protocol {
        Protocol::Ollama => "tags",
        // The server omits models that require a Codex version newer than `client_version`, unless `client_version` is
        // 0.0.0.
        _ if endpoint.credential.is_subscription() => "models?client_version=0.0.0",
        Protocol::Messages => "models?limit=1000",
        _ => "models",
    });
    let mut models = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = get_json(endpoint, &endpoint.build_url(&path))?;
        // Together's response is a top-level array.
        models.extend_from_slice(read_items(page.get("data").or(page.get("models")).unwrap_or(&page)));
        let (Some(true), Some(last)) = (page["has_more"].as_bool(), page["last_id"].as_str()) else { break };
        path = format!("models?limit=1000&after_id={}", utf8_percent_encode(last, QUERY_ESCAPE_SET));
    }
    Ok(models)
}

/// Parses one entry of a model list, trying each provider's field names.
pub(super) fn parse_model_metadata(model: &Value) -> ModelMetadata {
    let find_first =
        |pointers: &[&str]| pointers.iter().find_map(|pointer| model.pointer(pointer).filter(|v| !v.is_null()));
    let find_size = |pointers: &[&str]| find_first(pointers).and_then(Value::as_u64).filter(|find_size| *find_size > 0);
    let modalities = find_first(&["/architecture/input_modalities", "/input_modalities"]);
    let images = find_first(&["/capabilities/image_input/supported", "/supports_image_in"]).and_then(Value::as_bool);
    ModelMetadata {
        id: find_first(&["/id", "/slug", "/name"])
            .map(read_string)
            .unwrap_or_default()
            .trim_start_matches("models/")
            .into(),
        window: find_size(&[
            "/meta/n_ctx",
            "/max_model_len",
            "/max_input_tokens",
            "/context_length",
            "/context_window",
        ]),
        max_output: find_size(&["/max_tokens", "/top_provider/max_completion_tokens"]),
        images: images.or(modalities.map(|list| read_items(list).iter().any(|kind| kind == "image"))),
        thinks: find_first(&["/capabilities/thinking/types/adaptive/supported"]).and_then(Value::as_bool),
        rates: parse_rates(&model["pricing"]),
    }
}

/// Parses OpenRouter's `pricing`: strings in USD per token, with -1 for a router whose price varies.
fn parse_rates(pricing: &Value) -> Option<Rates> {
    let parse_price = |key: &str| {
        let price = pricing[key].as_str()?.parse::<f64>().ok()?;
        if price >= 0.0 { Some(price * 1e6) } else { None }
    };
    Some(Rates::from(Price {
        input: parse_price("prompt")?,
        output: parse_price("completion")?,
        cache_read: parse_price("input_cache_read"),
        cache_write: parse_price("input_cache_write"),
    }))
}
