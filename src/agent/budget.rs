//! Token accounting for the context window.

use std::sync::Arc;

use crate::config::Settings;
use crate::context::{Error, ErrorKind, Message, Role, ToolCall, text};
use crate::model::Model;
use crate::store::{Conversation, PromptPrefix};

/// The token usage of a conversation relative to its limit.
pub(super) struct ContextBudget<'a> {
    settings: Arc<Settings>,
    conversation: &'a Conversation,
    model: Option<&'a Model>,
}

pub(super) fn estimate_message_tokens(messages: &[Message]) -> u64 {
    messages.iter().map(Message::estimate_tokens).sum()
}

fn estimate_system_tokens(prefix: &PromptPrefix) -> u64 {
    text::estimate_token_count(prefix.system.len())
}

fn estimate_tool_tokens(prefix: &PromptPrefix) -> u64 {
    text::estimate_token_count(serde_json::to_vec(&prefix.tools).map_or(0, |json| json.len()))
}

impl<'a> ContextBudget<'a> {
    pub fn new(settings: Arc<Settings>, conversation: &'a Conversation, model: Option<&'a Model>) -> ContextBudget<'a> {
        ContextBudget { settings, conversation, model }
    }

    /// Returns the prompt token limit: the lower of `contextBudgetTokens` and the context window minus the output
    /// limit.
    pub fn compute_token_limit(&self) -> u64 {
        let configured_limit = self.settings.session.context_budget_tokens.get();
        match self.model {
            Some(model) => {
                configured_limit.min(model.get_context_window().saturating_sub(model.get_max_output_tokens()).max(1))
            }
            None => configured_limit,
        }
    }

    /// Returns the token count last reported by the provider plus an estimate for the messages appended after that
    /// report.
    pub fn estimate_used_tokens(&self) -> u64 {
        let messages = &self.conversation.messages;
        match messages.iter().enumerate().rev().find_map(|(index, message)| Some((index, message.usage?))) {
            Some((index, usage)) => {
                usage.sum_total_tokens().saturating_add(estimate_message_tokens(&messages[index + 1..]))
            }
            None => self.estimate_prefix_tokens() + estimate_message_tokens(messages),
        }
    }

    pub fn estimate_prefix_tokens(&self) -> u64 {
        self.conversation
            .prefix
            .as_ref()
            .map_or(0, |prefix| estimate_system_tokens(prefix) + estimate_tool_tokens(prefix))
    }

    pub fn estimate_token_breakdown(&self, prefix: Option<&PromptPrefix>) -> Vec<(String, u64)> {
        estimate_context_breakdown(self.conversation, prefix)
    }

    /// Builds an `ErrorKind::ContextLimit` error that contains `reason` and the message categories with the highest
    /// token counts.
    pub fn build_overflow_error(&self, reason: &str) -> Error {
        let parts = self.estimate_token_breakdown(self.conversation.prefix.as_ref());
        let largest =
            parts.iter().take(4).map(|(label, tokens)| format!("{label} {}", text::abbreviate_number(*tokens)));
        let largest = largest.collect::<Vec<_>>().join(", ");
        let limit = text::abbreviate_number(self.compute_token_limit());
        let first_remedy = if self.settings.session.auto_compact { "Shorten those" } else { "Run /compact" };
        let advice = format!(
            "{first_remedy}, start afresh with /clear, or raise session.contextBudgetTokens or the model's window"
        );
        Error::new(ErrorKind::ContextLimit, format!("{reason}. Tokens, of a budget of {limit}: {largest}. {advice}."))
    }
}

/// Returns the estimated token count per message category, in descending order.
pub fn estimate_context_breakdown(conversation: &Conversation, prefix: Option<&PromptPrefix>) -> Vec<(String, u64)> {
    let mut parts = vec![
        ("system prompt and instructions".to_owned(), prefix.map_or(0, estimate_system_tokens)),
        ("tool definitions".to_owned(), prefix.map_or(0, estimate_tool_tokens)),
    ];
    let mut calls: &[ToolCall] = &[];
    for (index, message) in conversation.messages.iter().enumerate() {
        if message.role == Role::Assistant {
            calls = &message.calls;
        }
        let label = match message.role {
            Role::Note if index == 0 && conversation.compaction.is_some() => "handover summary".into(),
            _ if message.pinned => "skills".into(),
            Role::User => "your messages and attachments".into(),
            Role::Note => "notes".into(),
            Role::Assistant => "replies and calls".into(),
            Role::Tool => {
                let call = calls.iter().find(|call| call.id == message.call_id);
                format!("{} results", call.map_or("tool", |call| &call.name))
            }
        };
        match parts.iter_mut().find(|(existing_label, _)| *existing_label == label) {
            Some((_, tokens)) => *tokens += message.estimate_tokens(),
            None => parts.push((label, message.estimate_tokens())),
        }
    }
    parts.retain(|(_, tokens)| *tokens > 0);
    parts.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
    parts
}
