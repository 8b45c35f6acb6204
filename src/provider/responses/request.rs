//! Builds requests for the Responses protocol.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::freeform;
use crate::auth::chatgpt::ChatGptLogin;
use crate::context::{Message, Role, ToolSpec};
use crate::model::{Credential, Model};
use crate::provider::ModelRequest;
use crate::provider::codec::{HistorySegment, read_string, sanitize_call_id};
use crate::provider::effort::EffortPlan;
use crate::provider::optional_fields::OptionalField;

/// One item of `input`.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum InputItem<'a> {
    Message {
        role: &'static str,
        content: InputContent<'a>,
    },
    FunctionCall {
        call_id: Cow<'a, str>,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: InputContent<'a>,
    },
    CustomToolCall {
        call_id: Cow<'a, str>,
        name: &'a str,
        input: String,
    },
    CustomToolCallOutput {
        call_id: Cow<'a, str>,
        output: InputContent<'a>,
    },
    ConfigurationUpdate {
        reasoning: Value,
    },
    AdditionalTools {
        role: &'static str,
        tools: Vec<Value>,
    },
    #[serde(untagged)]
    Replayed(&'a RawValue),
}

/// The content of a message or tool result.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum InputContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<InputPart<'a>>),
}

/// One content part.
#[derive(Serialize)]
#[serde(tag = "type")]
pub(super) enum InputPart<'a> {
    #[serde(rename = "input_text")]
    Text { text: Cow<'a, str> },
    #[serde(rename = "input_image")]
    Image { image_url: String, detail: &'static str },
    #[serde(rename = "input_file")]
    File { filename: &'a str, file_data: String },
}

pub(super) fn build_parameters(request: &ModelRequest, omitted: &[OptionalField]) -> Value {
    let model = request.model;
    let mut parameters =
        json!({"model": model.id, "stream": true, "store": false, "prompt_cache_key": request.cache_key});
    if model.has_known_output_limit() && !model.endpoint.credential.is_subscription() {
        parameters["max_output_tokens"] = model.get_max_output_tokens().into();
    }
    if let Some(effort) = EffortPlan::from_request(request, omitted).baseline {
        parameters["reasoning"] = json!({"effort": effort.name(), "summary": "auto"});
        parameters["include"] = json!(["reasoning.encrypted_content"]);
    }
    if model.is_terse {
        parameters["text"] = json!({"verbosity": "low"});
    }
    let mut tools = if needs_tools_in_input(model) { Vec::new() } else { build_tools(request.tools, model, omitted) };
    if request.web_search {
        tools.push(json!({"type": "web_search"}));
    }
    if !tools.is_empty() {
        parameters["tools"] = tools.into();
    }
    parameters
}

/// Returns whether tools must be sent in `input`. With hame's ChatGPT login, OpenAI rejects functions in `tools`.
fn needs_tools_in_input(model: &Model) -> bool {
    matches!(model.endpoint.credential, Credential::ChatGpt(ChatGptLogin::Native(_)))
}

fn build_tools(specs: &[Arc<ToolSpec>], model: &Model, omitted: &[OptionalField]) -> Vec<Value> {
    let mut tools = Vec::new();
    for tool in specs {
        if tool.name == freeform::TOOL_NAME && freeform::is_enabled(model, omitted) {
            tools.push(freeform::build_tool(tool));
            continue;
        }
        // If omitted, `strict` may default to true, which makes models set every optional argument.
        tools.push(json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            "strict": false,
        }));
    }
    tools
}

pub(super) fn build_history<'a>(segment: &HistorySegment<'a>) -> Vec<InputItem<'a>> {
    let mut items = Vec::new();
    if needs_tools_in_input(segment.model) && !segment.tools.is_empty() {
        items.push(InputItem::AdditionalTools {
            role: "developer",
            tools: build_tools(segment.tools, segment.model, segment.omitted),
        });
    }
    // Avoid the `instructions` field: newer models insert its text after the input, which prevents prompt caching.
    if !segment.system.is_empty() {
        let content = InputContent::Parts(vec![InputPart::Text { text: segment.system.into() }]);
        items.push(InputItem::Message { role: "developer", content });
    }
    let build_effort_update = |index| {
        let effort = segment.find_effort_update(index)?;
        Some(InputItem::ConfigurationUpdate { reasoning: json!({"effort": effort.name()}) })
    };
    let mut custom_call_ids = Vec::new();
    for (index, message) in segment.messages.iter().enumerate() {
        items.extend(build_effort_update(index));
        match message.role {
            Role::Assistant => custom_call_ids = append_reply_items(segment, message, &mut items),
            Role::Tool => {
                let is_text = segment.get_images(message).is_empty() && segment.get_documents(message).is_empty();
                let output = if is_text {
                    InputContent::Text(segment.format_result_text(message))
                } else {
                    build_content_parts(segment, message)
                };
                let call_id = sanitize_call_id(&message.call_id);
                items.push(if custom_call_ids.contains(&call_id) {
                    InputItem::CustomToolCallOutput { call_id, output }
                } else {
                    InputItem::FunctionCallOutput { call_id, output }
                });
            }
            Role::User | Role::Note => {
                items.push(InputItem::Message { role: "user", content: build_content_parts(segment, message) })
            }
        }
    }
    items.extend(build_effort_update(segment.messages.len()));
    items
}

/// Appends the items of `reply`. Returns the ids of its custom tool calls, whose results need the matching item type.
fn append_reply_items<'a>(
    segment: &HistorySegment<'a>,
    reply: &'a Message,
    items: &mut Vec<InputItem<'a>>,
) -> Vec<Cow<'a, str>> {
    let mut custom_call_ids = Vec::new();
    if let Some(replay) = segment.get_raw_reply(reply) {
        let candidates = replay.items.iter().filter(|item| item.get().contains("\"custom_tool_call\""));
        let candidates = candidates.filter_map(|item| serde_json::from_str::<Value>(item.get()).ok());
        let calls = candidates.filter(|item| item["type"] == "custom_tool_call");
        let call_ids: Vec<_> = calls.map(|call| Cow::from(read_string(&call["call_id"]))).collect();
        if call_ids.is_empty() || segment.is_enabled(OptionalField::FreeformPatch) {
            items.extend(replay.items.iter().map(|item| InputItem::Replayed(item)));
            return call_ids;
        }
    }
    // Send plain text, since content parts would require the server's item id.
    if !reply.content.is_empty() {
        items
            .push(InputItem::Message { role: "assistant", content: InputContent::Text(reply.content.as_str().into()) });
    }
    for call in &reply.calls {
        let (call_id, name) = (sanitize_call_id(&call.id), call.name.as_str());
        if freeform::is_enabled(segment.model, segment.omitted)
            && let Some(input) = freeform::extract_input(call)
        {
            custom_call_ids.push(call_id.clone());
            items.push(InputItem::CustomToolCall { call_id, name, input });
        } else {
            items.push(InputItem::FunctionCall { call_id, name, arguments: call.get_valid_arguments().get() });
        }
    }
    custom_call_ids
}

fn build_content_parts<'a>(segment: &HistorySegment<'a>, message: &'a Message) -> InputContent<'a> {
    let mut parts = vec![InputPart::Text { text: segment.format_result_text(message) }];
    for image in segment.get_images(message) {
        parts.push(InputPart::Image { image_url: image.to_data_url(), detail: "auto" });
    }
    for document in segment.get_documents(message) {
        parts.push(InputPart::File { filename: &document.name, file_data: document.to_data_url() });
    }
    InputContent::Parts(parts)
}
