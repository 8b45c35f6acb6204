//! The Chat Completions codec, with its provider-specific variants. This file decodes the response.

mod request;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub(super) use request::build_tool_list;

use super::codec::{
    HistorySegment, ProtocolCodec, StreamProgress, encode_json, parse_event, read_arguments, read_count, read_items,
    read_string,
};
use super::optional_fields::OptionalField;
use super::reply_writer::{ReplyWriter, is_complete_json};
use super::{FinishReason, ModelReply, ModelRequest, RequestError};
use crate::context::{ToolCall, Usage};

/// Provider-specific data that must be sent back with the text and tool calls. Stored as the reply's `RawReply`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ProviderData {
    /// The name of the field that contained the reasoning.
    field: String,
    /// OpenRouter's `reasoning_details`.
    details: Vec<Value>,
    /// The `extra_content` of each call, which holds Gemini's thought signature.
    extras: Vec<Value>,
}

/// The Chat Completions codec, with the state of a partial reply.
#[derive(Default)]
pub(super) struct ChatCodec {
    calls: Vec<PartialCall>,
    provider_data: ProviderData,
    has_finish_reason: bool,
}

/// A tool call that is being assembled from deltas.
#[derive(Default)]
struct PartialCall {
    /// The `index` field of the tool call's deltas.
    index: Option<u64>,
    call: ToolCall,
    extra_content: Value,
}

/// One event of the stream.
#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<ChunkChoice>>,
    usage: Option<Value>,
    error: Option<Value>,
}

/// One choice in a chunk. Requests ask for only one.
#[derive(Deserialize)]
struct ChunkChoice {
    delta: Option<ChunkDelta>,
    finish_reason: Option<String>,
    usage: Option<Value>,
    error: Option<Value>,
}

/// The reply content in one chunk.
#[derive(Default, Deserialize)]
struct ChunkDelta {
    /// A string, or in Mistral's reasoning replies a list of `text` and `thinking` parts.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
    tool_calls: Option<Vec<Value>>,
    annotations: Option<Vec<Value>>,
}

pub(super) fn parse_usage(counts: &Value) -> Usage {
    let prompt_tokens = read_count(&counts["prompt_tokens"]);
    let details = &counts["prompt_tokens_details"];
    let cached = [&details["cached_tokens"], &counts["prompt_cache_hit_tokens"], &counts["cached_tokens"]];
    let cache_read_tokens = cached.map(read_count).into_iter().max().unwrap_or(0);
    let cache_write_tokens = read_count(&details["cache_write_tokens"]);
    let mut cost_usd = counts["cost"].as_f64();
    // With bring-your-own-key, `cost` contains only OpenRouter's fee, so add the upstream cost.
    if counts["is_byok"] == true {
        let upstream = counts["cost_details"]["upstream_inference_cost"].as_f64();
        cost_usd = upstream.map(|upstream| upstream + cost_usd.unwrap_or(0.0));
    }
    Usage {
        input_tokens: prompt_tokens.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens),
        cache_read_tokens,
        cache_write_tokens,
        // xAI and Gemini include reasoning tokens only in the total token count.
        output_tokens: read_count(&counts["completion_tokens"])
            .max(read_count(&counts["total_tokens"]).saturating_sub(prompt_tokens)),
        cost_usd,
    }
}

impl ChatCodec {
    /// Returns the index of the tool call that a delta continues. Providers may omit `id` and `index`, reuse index 0,
    /// or repeat `id` and `name` in every delta.
    fn find_continued_call(&self, index: Option<u64>, id: &str, name: &str, fragment: &str) -> Option<usize> {
        let position = self.calls.iter().rposition(|partial| {
            let matches_id = id.is_empty() || partial.call.id.is_empty() || partial.call.id == id;
            matches_id && (index.is_none() || partial.index == index)
        })?;
        let is_repeated_header = !id.is_empty() && fragment.is_empty();
        let is_new_call =
            !name.is_empty() && !is_repeated_header && is_complete_json(&self.calls[position].call.arguments);
        if is_new_call { None } else { Some(position) }
    }

    fn apply_call_delta(&mut self, delta: &Value, writer: &mut ReplyWriter) {
        let index = delta["index"].as_u64();
        let id = delta["id"].as_str().unwrap_or_default();
        let name = delta["function"]["name"].as_str().unwrap_or_default();
        let fragment = read_arguments(&delta["function"]["arguments"]);
        let position = self.find_continued_call(index, id, name, &fragment).unwrap_or(self.calls.len());
        if position == self.calls.len() {
            if let Some(PartialCall { call, .. }) = self.calls.last() {
                writer.finish_call(&call.name, &call.arguments);
            }
            self.calls.push(PartialCall { index, ..PartialCall::default() });
        }
        let PartialCall { call, extra_content, .. } = &mut self.calls[position];
        if call.id.is_empty() {
            call.id = id.into();
        }
        if call.name.is_empty() {
            call.name = name.into();
        }
        call.arguments.push_str(&fragment);
        if let Some(extra) = delta.get("extra_content") {
            *extra_content = extra.clone();
        }
        writer.report_call_progress(&call.name, &call.arguments);
    }

    /// Merges a `reasoning_details` delta into the previous entry of the same type and index. Encrypted entries are
    /// never merged.
    fn apply_reasoning_detail(&mut self, delta: Map<String, Value>) {
        let is_continued = |last: &Value| {
            !delta.contains_key("data") && ["type", "index"].iter().all(|key| last.get(key) == delta.get(*key))
        };
        let Some(last) = self.provider_data.details.last_mut().filter(|last| is_continued(last)) else {
            self.provider_data.details.push(delta.into());
            return;
        };
        for (key, value) in delta.into_iter().filter(|(_, value)| !value.is_null()) {
            match (&mut last[&key], value) {
                (Value::String(text), Value::String(fragment)) if key == "text" || key == "summary" => {
                    text.push_str(&fragment)
                }
                (old, value) => *old = value,
            }
        }
    }

    fn apply_content_parts(&mut self, parts: &[Value], writer: &mut ReplyWriter) -> StreamProgress {
        let mut progress = StreamProgress::KeepAlive;
        for part in parts {
            let thinking: String = match &part["thinking"] {
                Value::String(text) => text.clone(),
                chunks => read_items(chunks).iter().filter_map(|chunk| chunk["text"].as_str()).collect(),
            };
            if !thinking.is_empty() {
                "content".clone_into(&mut self.provider_data.field);
            }
            progress =
                progress.max(writer.append_thinking(thinking)).max(writer.append_text(read_string(&part["text"])));
        }
        progress
    }

    fn apply_delta(&mut self, delta: ChunkDelta, writer: &mut ReplyWriter) -> StreamProgress {
        let mut progress = StreamProgress::KeepAlive;
        // Some providers send the same text in both reasoning fields.
        for (field, text) in [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)] {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                field.clone_into(&mut self.provider_data.field);
                progress = writer.append_thinking(text);
                break;
            }
        }
        progress = progress.max(match delta.content {
            Some(Value::String(text)) => writer.append_text(text),
            Some(Value::Array(parts)) => self.apply_content_parts(&parts, writer),
            _ => writer.append_text(delta.refusal.unwrap_or_default()),
        });
        for detail in delta.reasoning_details.unwrap_or_default() {
            self.apply_reasoning_detail(detail);
            progress = StreamProgress::Content;
        }
        for call_delta in delta.tool_calls.unwrap_or_default() {
            self.apply_call_delta(&call_delta, writer);
            progress = StreamProgress::Content;
        }
        for annotation in delta.annotations.unwrap_or_default() {
            writer.add_web_source(&annotation["url_citation"]);
        }
        progress
    }
}

fn apply_finish_reason(reason: String, writer: &mut ReplyWriter) -> Result<(), RequestError> {
    // Gemini appends a detail to the finish reason, as in `content_filter: RECITATION`.
    match reason.to_lowercase().split(':').next().unwrap_or_default() {
        "stop" | "tool_calls" | "tool_call" | "function_call" | "tool_use" | "end" | "end_turn" | "eos"
        | "eos_token" | "stop_sequence" | "complete" | "completed" => {}
        "length" | "max_tokens" | "model_length" => writer.reply.finish_reason = FinishReason::OutputLimit,
        "content_filter" | "safety" | "sensitive" | "recitation" | "prohibited_content" | "refusal" => {
            writer.reply.finish_reason = FinishReason::Refused("its content filter stopped the reply".into());
        }
        "error" | "network_error" | "insufficient_system_resource" => {
            return Err(RequestError::new_transient_error(format!("the reply ended with `{reason}`")));
        }
        "model_context_window_exceeded" => return Err(RequestError::new_context_overflow()),
        _ => writer.unknown_finish_reason = Some(reason),
    }
    Ok(())
}

impl ProtocolCodec for ChatCodec {
    fn get_request_path(&self) -> &'static str {
        "chat/completions"
    }

    fn build_parameters(&self, request: &ModelRequest, _omitted: &[OptionalField]) -> Value {
        request::build_parameters(request)
    }

    fn encode_history(&self, segment: &HistorySegment) -> Vec<u8> {
        encode_json(&request::build_history(segment))
    }

    fn decode_event(&mut self, data: &str, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError> {
        if data.trim_end() == "[DONE]" {
            return Ok(StreamProgress::End);
        }
        let Some(chunk) = parse_event::<Chunk>(data, |_| false)? else { return Ok(StreamProgress::KeepAlive) };
        if let Some(counts) = &chunk.usage {
            writer.reply.usage = parse_usage(counts);
        }
        if let Some(error) = &chunk.error {
            return Err(RequestError::from_stream_event(error));
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(StreamProgress::KeepAlive) };
        if let (None, Some(counts)) = (&chunk.usage, &choice.usage) {
            writer.reply.usage = parse_usage(counts);
        }
        if let Some(error) = &choice.error {
            return Err(RequestError::from_stream_event(error));
        }
        let progress = self.apply_delta(choice.delta.unwrap_or_default(), writer);
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty() && reason != "null") {
            self.has_finish_reason = true;
            apply_finish_reason(reason, writer)?;
        }
        Ok(progress)
    }

    fn finish_reply(&mut self, reply: &mut ModelReply) -> Vec<Value> {
        let has_extras = self.calls.iter().any(|partial| !partial.extra_content.is_null());
        for PartialCall { call, extra_content, .. } in self.calls.drain(..) {
            reply.message.calls.push(call);
            if has_extras {
                self.provider_data.extras.push(extra_content);
            }
        }
        if self.provider_data == ProviderData::default() { Vec::new() } else { vec![json!(self.provider_data)] }
    }

    /// Some providers close the stream without `[DONE]`.
    fn can_end_stream(&self) -> bool {
        self.has_finish_reason
    }
}
