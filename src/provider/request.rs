//! A protocol-independent model request.

use std::sync::Arc;

use crate::config::settings::{Effort, Protocol};
use crate::context::{Message, ToolSpec, text};
use crate::model::catalog::Family;
use crate::model::{Dialect, Model};
use crate::store::Redacted;

/// One model request. Create it with `ModelRequest::new`, and override fields with struct update syntax.
#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    pub model: &'a Model,
    pub system: Redacted<&'a str>,
    pub tools: &'a [Arc<ToolSpec>],
    pub messages: Redacted<&'a [Message]>,
    /// The effort level that the user selected, if any.
    pub effort: Option<Effort>,
    /// The prompt cache key, constant within a conversation.
    pub cache_key: &'a str,
    /// The id of an append-only history. Requests with the same id share their system prompt and tools, and each
    /// request extends the previous request's `messages`.
    pub history_id: Option<u64>,
    /// Whether to enable the provider's web search. Requires a model for which `get_search_price` is `Some`.
    pub web_search: bool,
}

impl<'a> ModelRequest<'a> {
    pub fn new(model: &'a Model, messages: Redacted<&'a [Message]>, cache_key: &'a str) -> ModelRequest<'a> {
        ModelRequest {
            model,
            system: Redacted::default(),
            tools: &[],
            messages,
            effort: None,
            cache_key,
            history_id: None,
            web_search: false,
        }
    }

    pub(super) fn estimate_tokens(&self) -> u64 {
        let history: u64 = self.messages.iter().map(Message::estimate_tokens).sum();
        text::estimate_token_count(self.system.len() + super::codec::encode_json(&self.tools).len()) + history
    }

    /// Returns the tag that a `RawReply` must have to be included in this request.
    pub(super) fn build_replay_tag(&self) -> String {
        format!("{} {}", self.model.format_qualified_name(), self.model.endpoint.protocol.name())
    }

    /// Returns the effort level to send, in order of precedence: the user's selection, the model's default, then
    /// `fallback` if the model is known to support effort levels.
    pub(super) fn resolve_effort(&self, fallback: Option<Effort>) -> Option<Effort> {
        let default_effort = if self.model.efforts.is_some() { self.model.default_effort.or(fallback) } else { None };
        self.model.clamp_effort(self.effort.or(default_effort)?)
    }
}

/// Returns the price of one web search in USD, excluding tokens, or `None` if the provider has no web search.
pub fn get_search_price(model: &Model) -> Option<f64> {
    match (model.endpoint.dialect, model.endpoint.protocol, model.family) {
        (Dialect::Anthropic, Protocol::Messages, Some(Family::Claude)) => Some(0.01),
        (Dialect::OpenAi | Dialect::Azure, Protocol::Responses, Some(Family::Gpt)) => Some(0.01),
        (Dialect::XAi, Protocol::Responses, Some(Family::Grok)) => Some(0.005),
        // OpenRouter's reported cost already includes web searches.
        (Dialect::OpenRouter, Protocol::Chat, _) => Some(0.0),
        _ => None,
    }
}
