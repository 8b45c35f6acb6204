//! Builds requests for the Messages protocol.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::settings::{Effort, Protocol};
use crate::context::{Message, Role};
use crate::model::CloudKind;
use crate::provider::ModelRequest;
use crate::provider::codec::{HistorySegment, build_cache_marker, find_cache_marker_indices, sanitize_call_id};
use crate::provider::effort::EffortPlan;
use crate::provider::optional_fields::{INTERLEAVED_THINKING, OptionalField};

const MIN_THINKING_BUDGET: u64 = 1024;

/// One item of `messages`.
#[derive(Serialize)]
pub(super) struct BlockMessage<'a> {
    role: &'static str,
    content: Vec<ContentBlock<'a>>,
    /// The effort level, in a `system` message that changes the level.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<Value>,
}

/// One item of a message's `content`.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock<'a> {
    Text {
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<Value>,
    },
    Image {
        source: Base64Source<'a>,
    },
    Document {
        source: Base64Source<'a>,
        title: &'a str,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: Vec<ContentBlock<'a>>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<Value>,
    },
    #[serde(untagged)]
    Replayed(&'a RawValue),
}

/// The bytes of an image or a PDF.
#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Base64Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

pub(super) fn build_parameters(request: &ModelRequest, omitted: &[OptionalField]) -> Value {
    let model = request.model;
    let mut parameters = json!({"model": model.id, "max_tokens": model.get_max_output_tokens(), "stream": true});
    add_thinking_parameters(request, omitted, &mut parameters);
    if let (Some(version), Some(fields)) = (model.endpoint.get_body_api_version(), parameters.as_object_mut()) {
        fields.shift_remove("model");
        fields.insert("anthropic_version".into(), version.into());
        // Bedrock selects streaming by the path, and ignores the `anthropic-beta` header.
        if model.endpoint.get_cloud_kind() == Some(CloudKind::Bedrock) {
            fields.shift_remove("stream");
            let betas = list_beta_features(request, omitted);
            if !betas.is_empty() {
                fields.insert("anthropic_beta".into(), betas.into());
            }
        }
    }
    let mut tools = Vec::new();
    for tool in request.tools {
        let mut spec = json!({"name": tool.name, "description": tool.description});
        // `clone` is faster than the serialization that `json!` would perform.
        spec["input_schema"] = tool.schema.clone();
        // Without `eager_input_streaming`, long tool arguments arrive only after minutes without stream events.
        // Gateways may reject the field.
        if model.endpoint.is_anthropic_api() || model.endpoint.cloud.is_some() {
            spec["eager_input_streaming"] = true.into();
        }
        tools.push(spec);
    }
    if request.web_search {
        tools.push(json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 8}));
    }
    if !tools.is_empty() {
        parameters["tools"] = tools.into();
    }
    if !request.system.is_empty() {
        parameters["system"] =
            json!([{"type": "text", "text": *request.system, "cache_control": build_cache_marker()}]);
    }
    parameters
}

/// Returns the beta features that `request` requires.
pub(in crate::provider) fn list_beta_features(request: &ModelRequest, omitted: &[OptionalField]) -> Vec<&'static str> {
    let mut betas = Vec::new();
    if request.model.endpoint.protocol != Protocol::Messages {
        return betas;
    }
    if compute_thinking_budget(request).is_some() && !omitted.contains(&OptionalField::InterleavedThinking) {
        betas.push(INTERLEAVED_THINKING);
    }
    if EffortPlan::from_request(request, omitted).first_update_index.is_some() {
        betas.push("mid-conversation-output-config-2026-07-01");
    }
    betas
}

/// Returns the thinking budget in tokens, or `None` if the model accepts no budget or thinking must be disabled.
fn compute_thinking_budget(request: &ModelRequest) -> Option<u64> {
    if !request.model.uses_thinking_budget() {
        return None;
    }
    // An unfinished tool loop must start with a thinking block, which is missing after a compaction or a model switch.
    let replies = request.messages.iter().rev().filter(|message| message.role == Role::Assistant);
    let first_loop_reply = replies.take_while(|reply| !reply.calls.is_empty()).last();
    if first_loop_reply.is_some_and(|reply| reply.replay.is_none()) {
        return None;
    }
    // Each effort level doubles the budget.
    let budget = (512 << request.effort.unwrap_or(Effort::High) as u64).min(request.model.get_max_output_tokens() / 2);
    if budget >= MIN_THINKING_BUDGET { Some(budget) } else { None }
}

fn add_thinking_parameters(request: &ModelRequest, omitted: &[OptionalField], parameters: &mut Value) {
    if let Some(budget) = compute_thinking_budget(request) {
        parameters["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
    }
    match EffortPlan::from_request(request, omitted).baseline {
        Some(Effort::None) => parameters["thinking"] = json!({"type": "disabled"}),
        Some(effort) => {
            parameters["thinking"] = json!({"type": "adaptive", "display": "summarized"});
            parameters["output_config"] = build_output_config(effort);
        }
        None => {}
    }
}

fn build_output_config(effort: Effort) -> Value {
    json!({"effort": effort.max(Effort::Low).name()})
}

pub(super) fn build_history<'a>(segment: &HistorySegment<'a>) -> Vec<BlockMessage<'a>> {
    let mut history = Vec::new();
    // Pairs of an index in `history` and the effort level to state before that message.
    let mut effort_updates = Vec::new();
    let mut message_index = 0;
    for group in segment.group_messages() {
        effort_updates.extend(segment.find_effort_update(message_index).map(|effort| (history.len(), effort)));
        message_index += group.len();
        let (role, content) = match group[0].role {
            Role::Assistant => ("assistant", build_reply_blocks(segment, &group[0])),
            Role::Tool => ("user", group.iter().map(|result| build_result_block(segment, result)).collect()),
            Role::User | Role::Note => ("user", build_content_blocks(segment, &group[0])),
        };
        if !content.is_empty() {
            history.push(BlockMessage { role, content, output_config: None });
        }
    }
    if segment.is_newest && segment.is_enabled(OptionalField::CacheMarkers) {
        for index in find_cache_marker_indices(history.iter().map(|message| message.role)) {
            if let Some(ContentBlock::Text { cache_control, .. } | ContentBlock::ToolResult { cache_control, .. }) =
                history[index].content.last_mut()
            {
                *cache_control = Some(build_cache_marker());
            }
        }
    }
    effort_updates.extend(segment.find_effort_update(message_index).map(|effort| (history.len(), effort)));
    for (index, effort) in effort_updates.into_iter().rev() {
        let output_config = Some(build_output_config(effort));
        history.insert(index, BlockMessage { role: "system", content: Vec::new(), output_config });
    }
    history
}

/// Builds the content blocks of `message`: attachments, then the text. Blank text is omitted, since the server rejects
/// blank text blocks.
fn build_content_blocks<'a>(segment: &HistorySegment<'a>, message: &'a Message) -> Vec<ContentBlock<'a>> {
    let mut blocks = Vec::new();
    // An error result may contain only text.
    if !message.is_error {
        for image in segment.get_images(message) {
            blocks.push(ContentBlock::Image {
                source: Base64Source { media_type: &image.media_type, data: &image.data },
            });
        }
        for document in segment.get_documents(message) {
            let source = Base64Source { media_type: "application/pdf", data: &document.data };
            blocks.push(ContentBlock::Document { source, title: &document.name });
        }
    }
    let text = segment.format_text(message);
    if !text.trim_start().is_empty() {
        blocks.push(ContentBlock::Text { text, cache_control: None });
    }
    blocks
}

fn build_result_block<'a>(segment: &HistorySegment<'a>, result: &'a Message) -> ContentBlock<'a> {
    ContentBlock::ToolResult {
        tool_use_id: sanitize_call_id(&result.call_id),
        content: build_content_blocks(segment, result),
        is_error: result.is_error,
        cache_control: None,
    }
}

fn build_reply_blocks<'a>(segment: &HistorySegment<'a>, reply: &'a Message) -> Vec<ContentBlock<'a>> {
    if let Some(replay) = segment.get_raw_reply(reply)
        && (segment.is_enabled(OptionalField::UnsignedThinking)
            || !replay.items.iter().any(|item| item.get().contains("\"signature\":\"\"")))
    {
        return replay.items.iter().map(|item| ContentBlock::Replayed(item)).collect();
    }
    let mut blocks = build_content_blocks(segment, reply);
    for call in &reply.calls {
        blocks.push(ContentBlock::ToolUse {
            id: sanitize_call_id(&call.id),
            name: &call.name,
            input: call.get_valid_arguments(),
        });
    }
    blocks
}
