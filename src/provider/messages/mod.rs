//! The codec for Anthropic's Messages protocol. This file decodes the response.

mod request;

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use request::list_beta_features;

use super::codec::{
    HistorySegment, ProtocolCodec, StreamProgress, encode_json, parse_event, read_arguments, read_items, read_string,
    sanitize_call_id,
};
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::{FinishReason, ModelReply, ModelRequest, RequestError};
use crate::context::{ToolCall, Usage};
use crate::model::Model;
use crate::model::catalog::Family;

/// The Messages codec, with the state of a partial reply.
pub(super) struct MessagesCodec {
    blocks: Vec<PartialBlock>,
    /// Whether thinking blocks require a signature to be replayed. Claude rejects unsigned blocks; other vendors'
    /// models produce no signatures and require the blocks to be replayed.
    needs_signatures: bool,
}

/// A content block's start payload, and the concatenated content of its deltas.
struct PartialBlock {
    index: u64,
    start: Value,
    content: String,
}

/// One stream event. Rare fields are boxed, since serde moves the struct several times per delta.
#[derive(Deserialize)]
struct MessagesEvent<'a> {
    #[serde(borrow, default, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(default)]
    index: u64,
    #[serde(default)]
    delta: MessagesDelta,
    #[serde(alias = "content_block", alias = "message", alias = "error")]
    payload: Option<Box<Value>>,
    usage: Option<Box<Value>>,
}

/// The delta of a content block or of the message.
#[derive(Default, Deserialize)]
struct MessagesDelta {
    text: Option<String>,
    thinking: Option<String>,
    partial_json: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
    stop_details: Option<Box<Value>>,
}

/// Parses cumulative token `counts`. Missing fields keep their values from `previous`.
pub(super) fn parse_usage(previous: Usage, counts: &Value) -> Usage {
    let read_count = |key: &str, previous: u64| counts[key].as_u64().unwrap_or(previous);
    Usage {
        input_tokens: read_count("input_tokens", previous.input_tokens),
        cache_read_tokens: read_count("cache_read_input_tokens", previous.cache_read_tokens),
        cache_write_tokens: read_count("cache_creation_input_tokens", previous.cache_write_tokens),
        output_tokens: read_count("output_tokens", previous.output_tokens),
        cost_usd: None,
    }
}

fn apply_usage(reply: &mut ModelReply, counts: &Value) {
    reply.usage = parse_usage(reply.usage, counts);
    if let Some(tokens) = counts["cache_creation"]["ephemeral_1h_input_tokens"].as_u64() {
        reply.one_hour_cache_write_tokens = tokens;
    }
    if let Some(searches) = counts["server_tool_use"]["web_search_requests"].as_u64() {
        reply.search_count = searches;
    }
}

fn apply_stop_reason(delta: MessagesDelta, writer: &mut ReplyWriter) -> Result<(), RequestError> {
    match delta.stop_reason.as_deref() {
        None | Some("" | "end_turn" | "stop_sequence" | "tool_use" | "stop") => {}
        // The server pauses a long web search; the sources found so far are sufficient.
        Some("pause_turn") if !writer.reply.sources.is_empty() => {}
        Some("max_tokens") => writer.reply.finish_reason = FinishReason::OutputLimit,
        Some("refusal") => {
            let details = delta.stop_details.unwrap_or_default();
            let category = details["category"].as_str().map(|name| format!(" (category: {name})")).unwrap_or_default();
            let reason = read_string(&details["explanation"]) + &category;
            writer.reply.finish_reason = FinishReason::Refused(reason.trim_start().into());
        }
        Some("model_context_window_exceeded") => return Err(RequestError::new_context_overflow()),
        Some(_) => writer.unknown_finish_reason = delta.stop_reason,
    }
    Ok(())
}

impl PartialBlock {
    /// Returns the tool name if this is a `tool_use` block.
    fn get_tool_name(&self) -> Option<&str> {
        if self.start["type"] == "tool_use" { self.start["name"].as_str() } else { None }
    }

    fn get_call_arguments(&self) -> Cow<'_, str> {
        if self.content.is_empty() { read_arguments(&self.start["input"]).into() } else { self.content.as_str().into() }
    }
}

impl MessagesCodec {
    pub(super) fn new(model: &Model) -> MessagesCodec {
        MessagesCodec { blocks: Vec::new(), needs_signatures: model.family == Some(Family::Claude) }
    }

    fn find_block(&mut self, index: u64) -> Option<&mut PartialBlock> {
        self.blocks.iter_mut().rev().find(|block| block.index == index)
    }

    fn start_block(&mut self, index: u64, start: Value, writer: &mut ReplyWriter) {
        // The server splits a paragraph into separate blocks around each citation.
        let is_cited = |block: &Value| block["citations"].is_array();
        let is_continuation = is_cited(&start) || self.blocks.last().is_some_and(|last| is_cited(&last.start));
        if start["type"] == "text" && !is_continuation {
            writer.start_paragraph();
        }
        if start["type"] == "web_search_tool_result" {
            for page in read_items(&start["content"]) {
                writer.add_web_source(page);
            }
        }
        let text = read_string(&start["text"]);
        let thinking = read_string(&start["thinking"]);
        let block = PartialBlock { index, content: format!("{text}{thinking}"), start };
        if let Some(name) = block.get_tool_name() {
            writer.report_call_progress(name, "");
        }
        self.blocks.push(block);
        writer.append_text(text);
        writer.append_thinking(thinking);
    }

    fn apply_delta(
        &mut self,
        index: u64,
        delta: MessagesDelta,
        writer: &mut ReplyWriter,
    ) -> Result<StreamProgress, RequestError> {
        let block = self.find_block(index).ok_or_else(|| {
            RequestError::new_malformed_response("it sent a delta for a content block that has not started")
        })?;
        if let Some(signature) = delta.signature {
            block.start["signature"] = signature.into();
        }
        if let Some(text) = delta.text {
            block.content.push_str(&text);
            return Ok(writer.append_text(text));
        }
        if let Some(thinking) = delta.thinking {
            block.content.push_str(&thinking);
            return Ok(writer.append_thinking(thinking));
        }
        block.content.push_str(&delta.partial_json.unwrap_or_default());
        if let Some(name) = block.get_tool_name() {
            writer.report_call_progress(name, &block.content);
        }
        Ok(StreamProgress::Content)
    }
}

impl ProtocolCodec for MessagesCodec {
    fn get_request_path(&self) -> &'static str {
        "messages"
    }

    fn build_parameters(&self, request: &ModelRequest, omitted: &[OptionalField]) -> Value {
        request::build_parameters(request, omitted)
    }

    fn encode_history(&self, segment: &HistorySegment) -> Vec<u8> {
        encode_json(&request::build_history(segment))
    }

    fn decode_event(&mut self, data: &str, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError> {
        let is_handled =
            |kind: &str| kind.starts_with("message_") || kind.starts_with("content_block_") || kind == "error";
        let Some(event) = parse_event::<MessagesEvent>(data, is_handled)? else { return Ok(StreamProgress::KeepAlive) };
        if event.kind == "content_block_delta" {
            return self.apply_delta(event.index, event.delta, writer);
        }
        let payload = *event.payload.unwrap_or_default();
        match &*event.kind {
            "message_start" => {
                apply_usage(writer.reply, &payload["usage"]);
                // A local server sends `message_start` before processing the prompt, so the event does not indicate
                // progress.
                return Ok(StreamProgress::KeepAlive);
            }
            "content_block_start" if payload.is_object() => self.start_block(event.index, payload, writer),
            "content_block_stop" => {
                if let Some(block) = self.find_block(event.index)
                    && let Some(name) = block.get_tool_name()
                {
                    writer.finish_call(name, &block.get_call_arguments());
                }
                return Ok(StreamProgress::KeepAlive);
            }
            "message_delta" => {
                apply_usage(writer.reply, &event.usage.unwrap_or_default());
                apply_stop_reason(event.delta, writer)?;
            }
            "message_stop" => return Ok(StreamProgress::End),
            "error" | "" if !payload.is_null() => return Err(RequestError::from_stream_event(&payload)),
            _ => return Ok(StreamProgress::KeepAlive),
        }
        Ok(StreamProgress::Content)
    }

    fn finish_reply(&mut self, reply: &mut ModelReply) -> Vec<Value> {
        let mut replay = Vec::new();
        let mut has_thinking = false;
        let mut is_signature_missing = false;
        for mut block in self.blocks.drain(..) {
            match block.start["type"].as_str() {
                Some("text") if !block.content.trim_start().is_empty() => block.start["text"] = block.content.into(),
                Some("thinking") => {
                    has_thinking = true;
                    let signature = read_string(&block.start["signature"]);
                    is_signature_missing |= signature.is_empty();
                    block.start["thinking"] = block.content.into();
                    block.start["signature"] = signature.into();
                }
                Some("redacted_thinking") => has_thinking = true,
                Some("tool_use") => {
                    let arguments = block.get_call_arguments().into_owned();
                    let call = ToolCall {
                        id: read_string(&block.start["id"]),
                        name: read_string(&block.start["name"]),
                        arguments,
                    };
                    block.start["id"] = sanitize_call_id(&call.id).into();
                    block.start["input"] = serde_json::from_str(call.get_valid_arguments().get()).unwrap_or(json!({}));
                    reply.message.calls.push(call);
                }
                _ => continue,
            }
            replay.push(block.start);
        }
        // A reply without thinking blocks can be rebuilt from the stored `Message`, so no replay data is required.
        if has_thinking && !(is_signature_missing && self.needs_signatures) { replay } else { Vec::new() }
    }
}
