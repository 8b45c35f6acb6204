//! The codec for Ollama's native protocol, the only protocol in which Ollama accepts a context size and rejects an
//! oversized prompt instead of truncating the prompt.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::codec::{
    HistorySegment, ProtocolCodec, StreamProgress, encode_json, parse_event, read_arguments, read_string,
};
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::{FinishReason, ModelReply, ModelRequest, RequestError};
use crate::config::settings::Effort;
use crate::context::{Role, ToolCall};

/// One item of `messages`.
#[derive(Default, Serialize)]
struct OllamaMessage<'a> {
    role: &'static str,
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<OllamaCall<'a>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    tool_name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    tool_call_id: &'a str,
}

/// One item of `tool_calls`.
#[derive(Serialize)]
struct OllamaCall<'a> {
    id: &'a str,
    function: OllamaFunction<'a>,
}

/// The function of a tool call. `arguments` is a JSON object, not a string.
#[derive(Serialize)]
struct OllamaFunction<'a> {
    name: &'a str,
    arguments: &'a RawValue,
}

fn build_history<'a>(segment: &HistorySegment<'a>) -> Vec<OllamaMessage<'a>> {
    let mut history = Vec::new();
    if !segment.system.is_empty() {
        history.push(OllamaMessage { role: "system", content: segment.system.into(), ..OllamaMessage::default() });
    }
    let mut latest_calls: &[ToolCall] = &[];
    for message in segment.messages {
        if message.role == Role::Assistant {
            latest_calls = &message.calls;
        }
        let convert_call = |call: &'a ToolCall| OllamaCall {
            id: &call.id,
            function: OllamaFunction { name: &call.name, arguments: call.get_valid_arguments() },
        };
        history.push(OllamaMessage {
            role: match message.role {
                Role::Assistant => "assistant",
                Role::Tool => "tool",
                Role::User | Role::Note => "user",
            },
            content: segment.format_result_text(message),
            thinking: if segment.get_raw_reply(message).is_some() { &message.thinking } else { "" },
            images: segment.get_images(message).iter().map(|image| image.data.as_str()).collect(),
            tool_calls: message.calls.iter().map(convert_call).collect(),
            tool_name: latest_calls.iter().find(|call| call.id == message.call_id).map_or("", |call| &call.name),
            tool_call_id: &message.call_id,
        });
    }
    history
}

/// The Ollama codec, with the tool calls received so far.
#[derive(Default)]
pub(super) struct OllamaCodec {
    calls: Vec<ToolCall>,
}

/// One line of the stream.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OllamaEvent {
    message: OllamaDelta,
    error: Option<Value>,
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: Option<u64>,
    eval_count: Option<u64>,
}

/// The reply content in one stream line. Tool calls arrive complete.
#[derive(Default, Deserialize)]
struct OllamaDelta {
    content: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<Value>>,
}

impl ProtocolCodec for OllamaCodec {
    fn get_request_path(&self) -> &'static str {
        "chat"
    }

    fn build_parameters(&self, request: &ModelRequest, _omitted: &[OptionalField]) -> Value {
        let model = request.model;
        let options = json!({"num_ctx": model.get_context_window(), "num_predict": model.get_max_output_tokens()});
        let mut parameters =
            json!({"model": model.id, "stream": true, "truncate": false, "shift": false, "options": options});
        match request.resolve_effort(None) {
            Some(Effort::None) => parameters["think"] = false.into(),
            // Only gpt-oss supports effort levels; other models accept a boolean.
            Some(effort) if model.id.contains("gpt-oss") => {
                parameters["think"] = effort.clamp(Effort::Low, Effort::High).name().into();
            }
            Some(_) => parameters["think"] = true.into(),
            None => {}
        }
        if !request.tools.is_empty() {
            parameters["tools"] = super::chat::build_tool_list(request.tools);
        }
        parameters
    }

    fn encode_history(&self, segment: &HistorySegment) -> Vec<u8> {
        encode_json(&build_history(segment))
    }

    fn decode_event(&mut self, data: &str, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError> {
        let Some(event) = parse_event::<OllamaEvent>(data, |_| false)? else { return Ok(StreamProgress::KeepAlive) };
        if let Some(error) = event.error {
            return Err(RequestError::from_stream_event(&error));
        }
        let OllamaDelta { content, thinking, tool_calls } = event.message;
        let mut progress = writer.append_thinking(thinking.unwrap_or_default());
        progress = progress.max(writer.append_text(content.unwrap_or_default()));
        for call in tool_calls.unwrap_or_default() {
            let call = ToolCall {
                id: read_string(&call["id"]),
                name: read_string(&call["function"]["name"]),
                arguments: read_arguments(&call["function"]["arguments"]),
            };
            writer.finish_call(&call.name, &call.arguments);
            self.calls.push(call);
            progress = StreamProgress::Content;
        }
        if !event.done {
            return Ok(progress);
        }
        writer.reply.usage.input_tokens = event.prompt_eval_count.unwrap_or(0);
        writer.reply.usage.output_tokens = event.eval_count.unwrap_or(0);
        match event.done_reason.as_deref() {
            None | Some("" | "stop" | "tool_calls") => {}
            Some("length") => writer.reply.finish_reason = FinishReason::OutputLimit,
            Some(_) => writer.unknown_finish_reason = event.done_reason,
        }
        Ok(StreamProgress::End)
    }

    fn finish_reply(&mut self, reply: &mut ModelReply) -> Vec<Value> {
        reply.message.calls = std::mem::take(&mut self.calls);
        // The reasoning is plain text, so the replay data requires only the model tag and an empty item.
        if reply.message.thinking.is_empty() { Vec::new() } else { vec![json!({})] }
    }
}
