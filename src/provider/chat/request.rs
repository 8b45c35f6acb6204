//! Builds Chat Completions requests, including provider-specific fields.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::ProviderData;
use crate::config::settings::Effort;
use crate::context::{Message, Role, ToolSpec, text};
use crate::model::catalog::Family;
use crate::model::{Dialect, Model};
use crate::provider::ModelRequest;
use crate::provider::alternation::ASSISTANT_FILLER;
use crate::provider::codec::{HistorySegment, build_cache_marker, find_cache_marker_indices, sanitize_call_id};
use crate::provider::optional_fields::OptionalField;

const AUTO_ROUTER: &str = "openrouter/auto";

/// One item of `messages`.
#[derive(Default, Serialize)]
pub(super) struct ChatMessage<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<ChatContent<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ChatCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<Cow<'a, str>>,
}

/// Message content. `Text` is used where possible, since some providers reject `Parts`.
#[derive(Serialize)]
#[serde(untagged)]
enum ChatContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

/// One item of `tool_calls`.
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ChatCall<'a> {
    id: Cow<'a, str>,
    function: ChatFunction<'a>,
    #[serde(skip_serializing_if = "Value::is_null")]
    extra_content: Value,
}

/// The function name and arguments of a tool call.
#[derive(Serialize)]
struct ChatFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl<'a> ChatMessage<'a> {
    fn from_text(role: &'static str, text: Cow<'a, str>) -> ChatMessage<'a> {
        ChatMessage { role, content: Some(ChatContent::Text(text)), ..ChatMessage::default() }
    }

    fn from_user(text: Cow<'a, str>, mut attachments: Vec<Value>) -> ChatMessage<'a> {
        if attachments.is_empty() {
            return ChatMessage::from_text("user", text);
        }
        attachments.insert(0, json!({"type": "text", "text": text}));
        ChatMessage { role: "user", content: Some(ChatContent::Parts(attachments)), ..ChatMessage::default() }
    }

    fn add_cache_marker(&mut self) {
        if let Some(ChatContent::Text(text)) = &self.content {
            self.content = Some(ChatContent::Parts(vec![json!({"type": "text", "text": text})]));
        }
        if let Some(ChatContent::Parts(parts)) = &mut self.content {
            parts[0]["cache_control"] = build_cache_marker();
        }
    }
}

pub(super) fn build_parameters(request: &ModelRequest) -> Value {
    let model = request.model;
    let dialect = model.endpoint.dialect;
    let mut parameters = json!({"model": model.id, "stream": true, "stream_options": {"include_usage": true}});
    if model.has_known_output_limit() {
        let uses_completion_tokens =
            matches!(dialect, Dialect::OpenAi | Dialect::Azure | Dialect::OpenRouter) || model.apply_patch;
        parameters[if uses_completion_tokens { "max_completion_tokens" } else { "max_tokens" }] =
            model.get_max_output_tokens().into();
    }
    // Mistral always reports usage, and rejects unknown fields.
    if let (Dialect::Mistral, Some(fields)) = (dialect, parameters.as_object_mut()) {
        fields.shift_remove("stream_options");
    }
    if matches!(dialect, Dialect::OpenAi | Dialect::Azure | Dialect::Kimi | Dialect::Mistral) {
        parameters["prompt_cache_key"] = request.cache_key.into();
    }
    add_effort(request, &mut parameters);
    let mut plugins = Vec::new();
    if dialect == Dialect::OpenRouter && model.id == AUTO_ROUTER {
        // The automatic router's default `cost_tier` selects models whose capability is insufficient for coding tasks.
        plugins.push(json!({"id": "auto-router", "cost_tier": "high"}));
    }
    if request.web_search {
        plugins.push(json!({"id": "web"}));
    }
    if !plugins.is_empty() {
        parameters["plugins"] = plugins.into();
    }
    if !request.tools.is_empty() {
        parameters["tools"] = build_tool_list(request.tools);
        if dialect == Dialect::ZAi {
            parameters["tool_stream"] = true.into();
        }
    }
    parameters
}

fn add_effort(request: &ModelRequest, parameters: &mut Value) {
    let dialect = request.model.endpoint.dialect;
    match (request.resolve_effort(None), dialect) {
        (Some(Effort::None), Dialect::DeepSeek | Dialect::Kimi | Dialect::ZAi) => {
            parameters["thinking"] = json!({"type": "disabled"});
            return;
        }
        (Some(effort), Dialect::OpenRouter) => parameters["reasoning"] = json!({"effort": effort.name()}),
        (Some(effort), Dialect::Together) => parameters["reasoning"] = json!({"enabled": effort != Effort::None}),
        (Some(effort), Dialect::Qwen) => {
            parameters["enable_thinking"] = (effort != Effort::None).into();
            if effort != Effort::None {
                parameters["reasoning_effort"] = effort.name().into();
            }
        }
        (Some(effort), _) => parameters["reasoning_effort"] = effort.name().into(),
        (None, _) => {}
    }
    // By default these servers drop earlier reasoning, which invalidates the prompt cache.
    if dialect == Dialect::ZAi {
        parameters["thinking"] = json!({"type": "enabled", "clear_thinking": false});
    }
    if dialect == Dialect::Kimi && request.model.family == Some(Family::Kimi) {
        parameters["thinking"] = json!({"type": "enabled", "keep": "all"});
    }
}

pub(in crate::provider) fn build_tool_list(tools: &[Arc<ToolSpec>]) -> Value {
    let function =
        |tool: &ToolSpec| json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
    tools.iter().map(|tool| json!({"type": "function", "function": function(tool)})).collect()
}

pub(super) fn build_history<'a>(segment: &HistorySegment<'a>) -> Vec<ChatMessage<'a>> {
    let mut history = Vec::new();
    for group in segment.group_messages() {
        let attachments = build_attachment_parts(segment, group);
        match group[0].role {
            Role::Assistant => history.push(build_assistant_message(segment, &group[0])),
            Role::User | Role::Note => {
                history.push(ChatMessage::from_user(segment.format_text(&group[0]), attachments))
            }
            Role::Tool => {
                for result in group {
                    let message = ChatMessage::from_text("tool", segment.format_result_text(result));
                    history.push(ChatMessage {
                        tool_call_id: Some(convert_call_id(&result.call_id, segment.model)),
                        ..message
                    });
                }
                // A tool message can contain only text, so attachments follow in a user message.
                if !attachments.is_empty() {
                    if !segment.is_enabled(OptionalField::NonAlternatingRoles) {
                        history.push(ChatMessage::from_text("assistant", ASSISTANT_FILLER.into()));
                    }
                    history.push(ChatMessage::from_user("The files from those results:".into(), attachments));
                }
            }
        }
    }
    let has_markers = needs_cache_markers(segment.model) && segment.is_enabled(OptionalField::CacheMarkers);
    if has_markers && segment.is_newest {
        for index in find_cache_marker_indices(history.iter().map(|message| message.role)) {
            history[index].add_cache_marker();
        }
    }
    if !segment.system.is_empty() {
        history.insert(0, ChatMessage::from_text("system", segment.system.into()));
        if has_markers {
            history[0].add_cache_marker();
        }
    }
    history
}

/// Returns whether `model` caches only at explicit cache markers. True for Claude and, on OpenRouter, for Alibaba
/// models and the automatic router, which may select a Claude or Alibaba model.
fn needs_cache_markers(model: &Model) -> bool {
    let id = model.id.trim_start_matches('~');
    let has_matching_prefix =
        ["anthropic/", "qwen/", "alibaba/", AUTO_ROUTER].iter().any(|prefix| id.starts_with(prefix));
    model.family == Some(Family::Claude) || (model.endpoint.dialect == Dialect::OpenRouter && has_matching_prefix)
}

/// Returns the images and PDFs of `messages` as content parts.
fn build_attachment_parts<'a>(segment: &HistorySegment<'a>, messages: &'a [Message]) -> Vec<Value> {
    let mut parts = Vec::new();
    for message in messages {
        for image in segment.get_images(message) {
            parts.push(json!({"type": "image_url", "image_url": {"url": image.to_data_url()}}));
        }
        for document in segment.get_documents(message) {
            parts.push(
                json!({"type": "file", "file": {"filename": document.name, "file_data": document.to_data_url()}}),
            );
        }
    }
    parts
}

fn build_assistant_message<'a>(segment: &HistorySegment<'a>, message: &'a Message) -> ChatMessage<'a> {
    let dialect = segment.model.endpoint.dialect;
    let stored =
        segment.get_raw_reply(message).and_then(|replay| serde_json::from_str(replay.items.first()?.get()).ok());
    let ProviderData { field, details, mut extras } = stored.unwrap_or_default();
    if dialect == Dialect::Gemini && extras.is_empty() {
        extras.push(json!({"google": {"thought_signature": "skip_thought_signature_validator"}}));
    }
    let mut reply = ChatMessage::from_text("assistant", message.to_model_text());
    let mut extras = extras.into_iter();
    for call in &message.calls {
        reply.tool_calls.push(ChatCall {
            id: convert_call_id(&call.id, segment.model),
            function: ChatFunction { name: &call.name, arguments: call.get_valid_arguments().get() },
            extra_content: extras.next().unwrap_or_default(),
        });
    }
    let is_kimi = dialect == Dialect::Kimi || segment.model.family == Some(Family::Kimi);
    if is_kimi && message.content.trim().is_empty() && !message.calls.is_empty() {
        reply.content = None;
    }
    if segment.is_enabled(OptionalField::ReplayedReasoning("reasoning_content")) {
        if field == "reasoning_content" {
            reply.reasoning_content = Some(&message.thinking);
        } else if matches!(dialect, Dialect::Kimi | Dialect::DeepSeek) {
            // Kimi and DeepSeek require `reasoning_content` on every assistant message, even without reasoning.
            reply.reasoning_content = Some(" ");
        }
    }
    if field == "reasoning" && details.is_empty() && segment.is_enabled(OptionalField::ReplayedReasoning("reasoning")) {
        reply.reasoning = Some(&message.thinking);
    }
    if field == "content" && segment.is_enabled(OptionalField::ReplayedReasoning("thinking")) {
        let mut parts = vec![json!({"type": "thinking", "thinking": [{"type": "text", "text": message.thinking}]})];
        if !message.content.is_empty() {
            parts.push(json!({"type": "text", "text": message.content}));
        }
        reply.content = Some(ChatContent::Parts(parts));
    }
    reply.reasoning_details = details;
    reply
}

/// Returns `id`, or its hash if the host of `model` would reject `id`. Kimi requires unmodified tool call ids, including
/// special characters, and Mistral requires nine alphanumeric characters.
fn convert_call_id<'a>(id: &'a str, model: &Model) -> Cow<'a, str> {
    let is_mistral_id = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if model.endpoint.dialect == Dialect::Mistral && !is_mistral_id {
        text::compute_sha256(id.as_bytes())[..9].to_owned().into()
    } else if id.len() > 40 {
        sanitize_call_id(id)
    } else {
        id.into()
    }
}
