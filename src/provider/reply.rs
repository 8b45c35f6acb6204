//! A model's reply, with its usage and cost.

use super::{CacheRefresh, ModelRequest, get_search_price};
use crate::context::{Error, ErrorKind, Message, Role, Usage};

/// A reply, updated as the stream arrives so that an interrupted request retains its partial content.
#[derive(Default)]
pub struct ModelReply {
    pub message: Message,
    pub usage: Usage,
    pub finish_reason: FinishReason,
    /// Whether `usage` is estimated because the server reported none.
    pub is_estimated: bool,
    /// The pages returned by web searches.
    pub sources: Vec<WebSource>,
    /// The request to resend; `Some` if the provider's cache entry for this prompt expires without a refresh.
    pub cache_refresh: Option<CacheRefresh>,
    /// The number of web searches that the provider ran.
    pub(super) search_count: u64,
    /// The cache write tokens with a one-hour TTL, billed at twice the input rate.
    pub(super) one_hour_cache_write_tokens: u64,
    /// The total usage of failed attempts.
    failed_attempt_usage: Usage,
}

/// The reason that a reply ended.
#[derive(Debug, Default, PartialEq)]
pub enum FinishReason {
    #[default]
    Done,
    OutputLimit,
    Refused(String),
}

/// A page returned by a web search.
#[derive(Debug, PartialEq)]
pub struct WebSource {
    pub title: String,
    pub url: String,
}

impl ModelReply {
    /// Returns the billable usage, including failed attempts.
    pub fn sum_usage(&self) -> Usage {
        let mut total = self.failed_attempt_usage;
        total += self.usage;
        total
    }

    /// Returns an error if the reply was refused, truncated or empty.
    pub fn to_error(&self) -> Option<Error> {
        Some(match &self.finish_reason {
            FinishReason::Refused(reason) => {
                let message = format!("the model refused to go on. {reason}");
                Error { is_model_refusal: true, ..Error::new(ErrorKind::Provider, message.trim_end()) }
            }
            FinishReason::OutputLimit => Error::new(
                ErrorKind::OutputLimit,
                "the reply was cut off at the model's output limit; ask it to go on, or raise maxOutput",
            ),
            FinishReason::Done if self.message.content.trim().is_empty() && self.message.calls.is_empty() => {
                Error::new(
                    ErrorKind::Provider,
                    "the model's reply was empty. Some local servers drop a tool call that they cannot parse; try another model",
                )
            }
            FinishReason::Done => return None,
        })
    }

    /// Clears the reply for a new attempt, retaining only the accumulated usage.
    pub(super) fn reset_for_retry(&mut self) {
        *self = ModelReply {
            message: Message::new(Role::Assistant, ""),
            failed_attempt_usage: self.sum_usage(),
            ..ModelReply::default()
        };
    }

    /// Estimates the token counts that the server did not report.
    pub(super) fn estimate_usage(&mut self, request: &ModelRequest) {
        if self.usage.sum_prompt_tokens() == 0 {
            self.usage.input_tokens = request.estimate_tokens();
        }
        self.usage.output_tokens = self.usage.output_tokens.max(self.message.estimate_tokens());
    }

    /// Sets `usage.cost_usd` from the model's rates, unless the server reported a cost.
    pub(super) fn compute_cost(&mut self, request: &ModelRequest) {
        let model = request.model;
        if self.usage.cost_usd.is_none()
            && let Some(rates) = model.select_rates(&self.usage)
        {
            let one_hour_cache_cost = self.one_hour_cache_write_tokens as f64 * (2.0 * rates.input - rates.write) / 1e6;
            let search_cost = self.search_count as f64 * get_search_price(model).unwrap_or(0.0);
            self.usage.cost_usd = model.compute_cost(&self.usage).map(|cost| cost + one_hour_cache_cost + search_cost);
        }
    }
}
