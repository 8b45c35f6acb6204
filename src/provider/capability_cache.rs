//! Caches the model limitations discovered through failed requests, so that later runs do not repeat the failed
//! requests.

use serde::{Deserialize, Serialize};

use super::ModelRequest;
use super::optional_fields::{OPTIONAL_FIELDS, OptionalField};
use crate::http;
use crate::model::Model;
use crate::store::Store;

/// The lifetime of a cache entry: one week, since providers and account permissions change.
const TTL_SECONDS: i64 = 7 * 24 * 3600;

/// The discovered limitations of one model at one base URL. Store errors are ignored, since the cache only reduces the
/// number of requests.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CapabilityCache {
    /// The Unix timestamp at which the first limitation was recorded.
    #[serde(rename = "since")]
    created_at: i64,
    /// The rejected fields, as keys from `OptionalField::build_cache_key`.
    #[serde(rename = "refused")]
    rejected_fields: Vec<String>,
    /// The context window size in tokens, inferred from an overflow error if the size was otherwise unknown.
    pub(super) window: Option<u64>,
    /// The output token limit that the server stated in an error.
    pub(super) output_limit: Option<u64>,
}

fn build_store_key(topic: &str, model: &Model) -> String {
    format!("{topic} {} {}", model.format_qualified_name(), http::redact_url(&model.endpoint.base_url))
}

impl CapabilityCache {
    pub(super) fn load_capabilities(model: &Model, store: &Store) -> CapabilityCache {
        let now = jiff::Timestamp::now().as_second();
        let stored = store.get_cached_value(&build_store_key("lessons", model)).ok().flatten();
        match stored.and_then(|json| serde_json::from_str::<CapabilityCache>(&json).ok()) {
            Some(capabilities) if (0..TTL_SECONDS).contains(&now.saturating_sub(capabilities.created_at)) => {
                capabilities
            }
            _ => CapabilityCache { created_at: now, ..CapabilityCache::default() },
        }
    }

    fn save_capabilities(&self, model: &Model, store: &Store) {
        let _ = store.set_cached_value(&build_store_key("lessons", model), &serde_json::json!(self).to_string());
    }

    /// Returns the optional fields to omit from `request`.
    pub(super) fn list_rejected_fields(&self, request: &ModelRequest) -> Vec<OptionalField> {
        if self.rejected_fields.is_empty() {
            return Vec::new();
        }
        OPTIONAL_FIELDS
            .iter()
            .copied()
            .filter(|field| self.rejected_fields.contains(&field.build_cache_key(request)))
            .collect()
    }

    /// Records the rejected `fields`, and the enforced output limit of the model of `request`.
    pub(super) fn record_rejections(fields: &[OptionalField], request: &ModelRequest, store: &Store) {
        let mut capabilities = CapabilityCache::load_capabilities(request.model, store);
        capabilities.rejected_fields.extend(fields.iter().map(|field| field.build_cache_key(request)));
        capabilities.output_limit = request.model.enforced_output_limit;
        capabilities.save_capabilities(request.model, store);
    }

    pub fn record_context_window(model: &Model, store: &Store) {
        CapabilityCache {
            window: Some(model.get_context_window()),
            ..CapabilityCache::load_capabilities(model, store)
        }
        .save_capabilities(model, store);
    }

    /// Returns the notice about the assumed properties of `model` on the first call, and `None` afterwards.
    pub fn take_assumption_notice(model: &Model, store: &Store) -> Option<String> {
        let assumption = model.describe_assumptions()?;
        let key = build_store_key("assumption", model);
        if matches!(store.get_cached_value(&key), Ok(Some(_))) {
            return None;
        }
        let _ = store.set_cached_value(&key, "told");
        Some(assumption)
    }
}
