//! Refreshes Claude's prompt cache, which evicts an entry five minutes after its last use. A cache write costs 25 times
//! as much as a cache read. Resending the last request with a minimal output limit resets the entry's TTL.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use super::codec::{create_codec, encode_json};
use super::optional_fields::OptionalField;
use super::{ModelRequest, chat, concurrency, messages, stream};
use crate::config::settings::{Effort, Protocol};
use crate::context::{Result, Usage};
use crate::model::catalog::Family;
use crate::model::{Dialect, Model};
use crate::{http, os};

const DEFAULT_CACHE_TTL: Duration = Duration::from_secs(300);
/// The minimum size of a cache entry to refresh, in tokens. Rewriting a smaller entry costs at most a few cents.
const MIN_CACHED_TOKENS: u64 = 5000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A completed request, retained so that it can be resent.
pub struct CacheRefresh {
    model: Model,
    cache_key: String,
    betas: Vec<&'static str>,
    body: Arc<Vec<u8>>,
    /// The wall-clock time of the entry's last use. The wall clock advances during system suspend, as does the
    /// provider's cache timer.
    last_used: SystemTime,
}

impl CacheRefresh {
    /// Returns `None` unless `request` created a cache entry that can be refreshed and has at least
    /// `MIN_CACHED_TOKENS`.
    pub(super) fn from_request(
        request: &ModelRequest,
        omitted: &[OptionalField],
        usage: &Usage,
        body: Arc<Vec<u8>>,
        sent_at: SystemTime,
    ) -> Option<CacheRefresh> {
        let model = request.model;
        let can_repeat = match model.endpoint.protocol {
            Protocol::Messages => true,
            Protocol::Chat => model.endpoint.dialect == Dialect::OpenRouter,
            Protocol::Responses | Protocol::Ollama => false,
        };
        // A thinking budget is part of the cache key and must be below `max_tokens`, so a request with a budget cannot
        // be resent.
        let has_budget = model.uses_thinking_budget() && request.effort != Some(Effort::None);
        let is_cost_effective = request.history_id.is_some()
            && model.family == Some(Family::Claude)
            && usage.cache_read_tokens.saturating_add(usage.cache_write_tokens) >= MIN_CACHED_TOKENS;
        if !can_repeat || has_budget || !is_cost_effective {
            return None;
        }
        let betas = messages::list_beta_features(request, omitted);
        Some(CacheRefresh {
            model: model.clone(),
            cache_key: request.cache_key.into(),
            betas,
            body,
            last_used: sent_at,
        })
    }

    /// Refreshes the entry until the thread is cancelled, `duration` elapses or the cost reaches `max_cost_usd`.
    /// Returns the usage of each request.
    pub fn run_refresh_loop(mut self, duration: Duration, max_cost_usd: Option<f64>) -> Vec<Usage> {
        let ttl = self.model.endpoint.settings.cache_lifetime.unwrap_or(DEFAULT_CACHE_TTL);
        let deadline = SystemTime::now() + duration;
        let mut usages: Vec<Usage> = Vec::new();
        loop {
            let next_refresh = self.last_used + ttl.mul_f64(0.9);
            let is_within_budget = max_cost_usd
                .is_none_or(|max_cost| usages.iter().filter_map(|usage| usage.cost_usd).sum::<f64>() < max_cost);
            if next_refresh > deadline
                || !is_within_budget
                || os::sleep(next_refresh.duration_since(SystemTime::now()).unwrap_or_default()).is_err()
            {
                return usages;
            }
            // The entry may already have expired during a long reply or a system suspend.
            if self.last_used.elapsed().is_ok_and(|idle_time| idle_time >= ttl) {
                return usages;
            }
            self.last_used = SystemTime::now();
            // Stop on failure: a retry would fail too, and the next regular request reports persistent errors.
            let Ok(Some(usage)) = self.send_refresh_request() else { return usages };
            usages.push(Usage { cost_usd: usage.cost_usd.or_else(|| self.model.compute_cost(&usage)), ..usage });
            if usage.cache_read_tokens == 0 {
                return usages;
            }
        }
    }

    fn send_refresh_request(&self) -> Result<Option<Usage>> {
        let endpoint = &self.model.endpoint;
        let Ok(Value::Object(mut body)) = serde_json::from_slice(&self.body) else { return Ok(None) };
        // The API rejects streaming when `max_tokens` is 0.
        body.shift_remove("stream");
        body.shift_remove("stream_options");
        if endpoint.protocol == Protocol::Messages {
            body.insert("max_tokens".into(), 0.into());
        } else {
            body.insert("max_completion_tokens".into(), 1.into());
        }
        let _permit = concurrency::acquire_permit(&self.model)?;
        let body = encode_json(&body);
        let url = endpoint.build_completion_url(create_codec(&self.model).get_request_path(), &self.model.id, false);
        let headers = stream::build_completion_headers(endpoint, &url, &body, &self.cache_key, &self.betas)?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut response = http::send_request("POST", &url, &headers, &body, deadline)?;
        let response_body: Value = serde_json::from_slice(&response.read_body(1 << 20, deadline)?).unwrap_or_default();
        Ok(response_body.get("usage").map(|counts| match endpoint.protocol {
            Protocol::Messages => messages::parse_usage(Usage::default(), counts),
            _ => chat::parse_usage(counts),
        }))
    }
}
