//! The codec for OpenAI's Responses protocol. This file decodes the response.

mod freeform;
mod request;

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::codec::{
    HistorySegment, ProtocolCodec, StreamProgress, encode_json, parse_event, read_arguments, read_count, read_items,
    read_string, sanitize_call_id,
};
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::{FinishReason, ModelReply, ModelRequest, RequestError};
use crate::context::{ToolCall, Usage};

/// The Responses codec, with the state of a partial reply.
#[derive(Default)]
pub(super) struct ResponsesCodec {
    /// The completed output items.
    items: Vec<Value>,
    /// The call whose arguments are streaming, used only for progress events. The completed item is authoritative.
    streaming_call: ToolCall,
}

/// One event of the stream.
#[derive(Deserialize)]
struct ResponsesEvent<'a> {
    #[serde(borrow, default, rename = "type")]
    kind: Cow<'a, str>,
    delta: Option<String>,
    #[serde(default, alias = "item", alias = "response", alias = "error")]
    payload: Value,
}

/// Parses token `counts`. In this protocol, `input_tokens` includes cache reads and writes.
fn parse_usage(counts: &Value) -> Usage {
    let details = &counts["input_tokens_details"];
    let cache_read_tokens = read_count(&details["cached_tokens"]);
    let cache_write_tokens = read_count(&details["cache_write_tokens"]);
    Usage {
        input_tokens: read_count(&counts["input_tokens"])
            .saturating_sub(cache_read_tokens)
            .saturating_sub(cache_write_tokens),
        cache_read_tokens,
        cache_write_tokens,
        output_tokens: read_count(&counts["output_tokens"]),
        cost_usd: None,
    }
}

fn is_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
}

fn is_tool_call(item: &Value) -> bool {
    item["type"] == "function_call" || item["type"] == "custom_tool_call"
}

fn read_call_arguments(item: &Value) -> String {
    if item["type"] == "custom_tool_call" {
        freeform::encode_arguments(&item["input"])
    } else {
        read_arguments(&item["arguments"])
    }
}

impl ResponsesCodec {
    fn start_item(&mut self, item: &Value, writer: &mut ReplyWriter) {
        if item["type"] == "message" {
            writer.start_paragraph();
        } else if is_tool_call(item) {
            self.streaming_call = ToolCall { name: read_string(&item["name"]), ..ToolCall::default() };
            writer.report_call_progress(&self.streaming_call.name, "");
        }
    }

    fn finish_item(&mut self, item: Value, writer: &mut ReplyWriter) {
        if is_tool_call(&item) {
            writer.finish_call(&read_string(&item["name"]), &read_call_arguments(&item));
        }
        self.items.push(item);
    }

    fn finish_response(&mut self, response: &Value, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError> {
        writer.reply.usage = parse_usage(&response["usage"]);
        match (response["status"].as_str(), response["incomplete_details"]["reason"].as_str()) {
            (_, Some("max_output_tokens" | "max_tokens")) | (Some("incomplete"), None) => {
                writer.reply.finish_reason = FinishReason::OutputLimit;
            }
            (_, Some("content_filter")) => {
                writer.reply.finish_reason = FinishReason::Refused("its content filter stopped the reply".into());
            }
            (_, Some(reason @ ("reasoning_deadline_exceeded" | "max_messages"))) => {
                let hint = "Lower the effort, or ask for a smaller step";
                return Err(RequestError::Permanent(format!("the server stopped the reply with `{reason}`. {hint}.")));
            }
            (Some("failed"), None) => return Err(RequestError::from_stream_event(&response["error"])),
            (None | Some("completed"), None | Some("")) => {}
            (_, Some(reason)) | (Some(reason), None) => writer.unknown_finish_reason = Some(reason.into()),
        }
        let output_items = read_items(&response["output"]);
        if self.items.is_empty() {
            self.items = output_items.to_vec();
        }
        // Azure sends encrypted reasoning only in the final response.
        for item in self.items.iter_mut().filter(|item| is_reasoning(item) && item["encrypted_content"].is_null()) {
            if let Some(final_item) = output_items.iter().find(|final_item| final_item["id"] == item["id"]) {
                item["encrypted_content"] = final_item["encrypted_content"].clone();
            }
        }
        let messages = self.items.iter().filter(|item| item["type"] == "message");
        let parts = messages.flat_map(|message| read_items(&message["content"]));
        if !writer.has_text() {
            writer.append_text(parts.clone().filter_map(|part| part["text"].as_str()).collect());
        }
        for citation in parts.flat_map(|part| read_items(&part["annotations"])) {
            writer.add_web_source(citation);
        }
        // Only `search` actions are billed; opening a result page is free.
        let is_search = |item: &&Value| {
            item["type"] == "web_search_call" && item["action"]["type"].as_str().is_none_or(|kind| kind == "search")
        };
        writer.reply.search_count = self.items.iter().filter(is_search).count() as u64;
        Ok(StreamProgress::End)
    }
}

impl ProtocolCodec for ResponsesCodec {
    fn get_request_path(&self) -> &'static str {
        "responses"
    }

    fn build_parameters(&self, request: &ModelRequest, omitted: &[OptionalField]) -> Value {
        request::build_parameters(request, omitted)
    }

    fn get_history_key(&self) -> &'static str {
        "input"
    }

    fn encode_history(&self, segment: &HistorySegment) -> Vec<u8> {
        encode_json(&request::build_history(segment))
    }

    fn decode_event(&mut self, data: &str, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError> {
        let is_handled =
            |kind: &str| kind.starts_with("response.output_") || kind == "response.completed" || kind == "error";
        let Some(event) = parse_event::<ResponsesEvent>(data, is_handled)? else {
            return Ok(StreamProgress::KeepAlive);
        };
        let delta = event.delta.unwrap_or_default();
        match event.kind.strip_prefix("response.").unwrap_or(&event.kind) {
            "output_text.delta" | "refusal.delta" => return Ok(writer.append_text(delta)),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => return Ok(writer.append_thinking(delta)),
            "reasoning_summary_part.done" => return Ok(writer.append_thinking("\n\n".into())),
            "output_item.added" => self.start_item(&event.payload, writer),
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.streaming_call.arguments.push_str(&delta);
                writer.report_call_progress(&self.streaming_call.name, &self.streaming_call.arguments);
            }
            "output_item.done" if event.payload.is_object() => self.finish_item(event.payload, writer),
            "completed" | "incomplete" | "done" => return self.finish_response(&event.payload, writer),
            "failed" => return Err(RequestError::from_stream_event(&event.payload["error"])),
            "error" | "" if !event.payload.is_null() => return Err(RequestError::from_stream_event(&event.payload)),
            "error" => return Err(RequestError::from_stream_event(&serde_json::from_str(data).unwrap_or_default())),
            _ => return Ok(StreamProgress::KeepAlive),
        }
        Ok(StreamProgress::Content)
    }

    fn finish_reply(&mut self, reply: &mut ModelReply) -> Vec<Value> {
        let mut items = std::mem::take(&mut self.items);
        for item in items.iter_mut().filter(|item| is_tool_call(item)) {
            let call = ToolCall {
                id: read_string(&item["call_id"]),
                name: read_string(&item["name"]),
                arguments: read_call_arguments(item),
            };
            item["call_id"] = sanitize_call_id(&call.id).into();
            if call.get_valid_arguments().get() != call.arguments.trim() {
                item["arguments"] = "{}".into();
            }
            reply.message.calls.push(call);
        }
        // With `store: false`, a reasoning item can be replayed only with its encrypted content and the next output
        // item.
        let lacks_encrypted_content =
            |item: &Value| is_reasoning(item) && item["encrypted_content"].as_str().is_none_or(str::is_empty);
        if items.iter().any(lacks_encrypted_content) || items.last().is_some_and(is_reasoning) {
            Vec::new()
        } else {
            items
        }
    }
}
