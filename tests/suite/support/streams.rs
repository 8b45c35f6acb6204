//! Encodes a `ScriptedReply` as the event stream of each protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::request_validator;
use super::server::{RecordedRequest, ScriptedReply};

static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

fn generate_id(prefix: &str) -> String {
    format!("{prefix}_{}", NEXT_ID.fetch_add(1, Ordering::Relaxed))
}

struct ReplyEncoder<'a> {
    reply: &'a ScriptedReply,
    prompt_tokens: u64,
    output_tokens: u64,
}

pub fn count_output_tokens(reply: &ScriptedReply) -> u64 {
    let arguments: usize = reply.calls.iter().map(|(_, arguments)| arguments.len()).sum();
    (reply.text.len() + arguments) as u64 / 4 + 1
}

pub fn encode_reply(request: &RecordedRequest, reply: &ScriptedReply) -> Vec<Vec<u8>> {
    let prompt_tokens = reply.input_tokens.unwrap_or(request.body_bytes as u64 / 4);
    let encoder = ReplyEncoder { reply, prompt_tokens, output_tokens: count_output_tokens(reply) };
    let frame = |event: Value| match event["type"].as_str() {
        _ if request.protocol == "ollama" => format!("{event}\n"),
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let events = match request.protocol {
        "messages" => encoder.build_messages_events(request),
        "responses" => encoder.build_responses_events(),
        "chat" => encoder.build_chat_events(),
        _ => encoder.build_ollama_events(),
    };
    if request.is_bedrock_stream() {
        let encode_chunk = |event: &Value| {
            let bytes = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, event.to_string());
            encode_event_frame(&[(":message-type", "event"), (":event-type", "chunk")], &json!({"bytes": bytes}))
        };
        return events.iter().map(encode_chunk).collect();
    }
    let done = (request.protocol == "chat").then(|| "data: [DONE]\n\n".to_owned());
    let keep_alives = vec![": still here\n\n".to_owned(); reply.keep_alive_count];
    keep_alives.into_iter().chain(events.into_iter().map(frame)).chain(done).map(String::into_bytes).collect()
}

/// Encodes one frame of AWS's binary event stream.
pub fn encode_event_frame(headers: &[(&str, &str)], payload: &Value) -> Vec<u8> {
    let append_checksum = |mut bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_be_bytes());
        bytes
    };
    let encode_header = |(name, value): &(&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7], &(value.len() as u16).to_be_bytes(), value.as_bytes()].concat()
    };
    let headers: Vec<u8> = headers.iter().flat_map(encode_header).collect();
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + headers.len() + payload.len(), headers.len()].map(|length| (length as u32).to_be_bytes());
    append_checksum([append_checksum(lengths.concat()), headers, payload].concat())
}

impl ReplyEncoder<'_> {
    fn split_into_deltas(&self, text: &str) -> Vec<String> {
        let chunk_chars = if self.reply.delta_chars == 0 { 4 } else { self.reply.delta_chars };
        text.chars().collect::<Vec<_>>().chunks(chunk_chars).map(String::from_iter).collect()
    }

    fn select_stop_reason<'w>(&self, [truncated, tool_use, done]: [&'w str; 3]) -> &'w str {
        if let Some(stop_reason) = self.reply.stop_reason {
            stop_reason
        } else if self.reply.truncated {
            truncated
        } else if self.reply.calls.is_empty() {
            done
        } else {
            tool_use
        }
    }

    fn build_messages_events(&self, request: &RecordedRequest) -> Vec<Value> {
        let ScriptedReply { text, thinking, calls, cached_tokens, cache_write_tokens: written_tokens, .. } = self.reply;
        let usage = json!({
            "input_tokens": self.prompt_tokens - cached_tokens - written_tokens,
            "cache_read_input_tokens": cached_tokens,
            "cache_creation_input_tokens": written_tokens,
            "output_tokens": 1,
        });
        let message = json!({
            "id": generate_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [],
            "stop_reason": null,
            "usage": usage,
        });
        let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
        let text_blocks =
            [("thinking", thinking), ("text", text)].into_iter().filter(|(_, content)| !content.is_empty());
        let text_blocks = text_blocks
            .map(|(kind, content)| (json!({"type": kind, kind: ""}), format!("{kind}_delta"), kind, content));
        let calls = calls.iter().map(|(name, arguments)| {
            (
                json!({"type": "tool_use", "id": generate_id("toolu"), "name": name, "input": {}}),
                "input_json_delta".into(),
                "partial_json",
                arguments,
            )
        });
        for (index, (block, kind, key, content)) in text_blocks.chain(calls).enumerate() {
            let delta = |delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.extend(self.split_into_deltas(content).iter().map(|chunk| delta(json!({"type": kind, key: chunk}))));
            if key == "thinking" {
                events.push(delta(json!({"type": "signature_delta", "signature": request_validator::compute_signatures(request).pop()})));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let stop_reason = self.select_stop_reason(["max_tokens", "tool_use", "end_turn"]);
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": self.output_tokens}}),
        );
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn build_responses_events(&self) -> Vec<Value> {
        let ScriptedReply { text, thinking, calls, cached_tokens, truncated, .. } = self.reply;
        let summary = json!([{"type": "summary_text", "text": thinking}]);
        let reasoning = json!({"type": "reasoning", "id": generate_id("rs"), "summary": summary, "encrypted_content": request_validator::ENCRYPTED_REASONING});
        let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
        let message = json!({"type": "message", "id": generate_id("msg"), "role": "assistant", "status": "completed", "content": content});
        let text_items = [(reasoning, "reasoning_summary_text", thinking), (message, "output_text", text)];
        let calls = calls.iter().map(|(name, arguments)| {
            let item = json!({"type": "function_call", "id": generate_id("fc"), "call_id": generate_id("call"), "name": name, "arguments": arguments});
            (item, "function_call_arguments", arguments)
        });
        let mut events = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
        for (item, kind, content) in text_items.into_iter().filter(|(_, _, content)| !content.is_empty()).chain(calls) {
            let mut empty_item = json!({"type": item["type"], "id": item["id"], "name": item["name"]});
            if kind == "output_text" {
                (empty_item["role"], empty_item["content"]) = (json!("assistant"), json!([]));
            }
            events.push(json!({"type": "response.output_item.added", "item": empty_item}));
            events.extend(
                self.split_into_deltas(content)
                    .iter()
                    .map(|chunk| json!({"type": format!("response.{kind}.delta"), "delta": chunk})),
            );
            events.push(json!({"type": "response.output_item.done", "item": item}));
        }
        let details = json!({"cached_tokens": cached_tokens, "cache_write_tokens": self.reply.cache_write_tokens});
        let usage = json!({
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": details,
            "output_tokens": self.output_tokens,
            "total_tokens": self.prompt_tokens + self.output_tokens,
        });
        let (status, incomplete_details) = (
            self.select_stop_reason(["incomplete", "completed", "completed"]),
            truncated.then(|| json!({"reason": "max_output_tokens"})),
        );
        let kind = if status == "completed" { status } else { "incomplete" };
        let response = json!({"id": generate_id("resp"), "status": status, "incomplete_details": incomplete_details, "usage": usage});
        events.push(json!({"type": format!("response.{kind}"), "response": response}));
        events
    }

    fn build_text_deltas(&self, thinking_key: &str) -> impl Iterator<Item = Value> {
        let parts = [(thinking_key, &self.reply.thinking), ("content", &self.reply.text)];
        parts.into_iter().flat_map(|(key, content)| {
            self.split_into_deltas(content).into_iter().map(move |chunk| json!({key: chunk}))
        })
    }

    fn build_chat_events(&self) -> Vec<Value> {
        let mut deltas = vec![json!({"role": "assistant", "content": ""})];
        deltas.extend(self.build_text_deltas("reasoning_content"));
        for (index, (name, arguments)) in self.reply.calls.iter().enumerate() {
            deltas.push(json!({"tool_calls": [{"index": index, "id": generate_id("call"), "function": {"name": name, "arguments": ""}}]}));
            deltas.extend(
                self.split_into_deltas(arguments)
                    .iter()
                    .map(|chunk| json!({"tool_calls": [{"index": index, "function": {"arguments": chunk}}]})),
            );
        }
        let details =
            json!({"cached_tokens": self.reply.cached_tokens, "cache_write_tokens": self.reply.cache_write_tokens});
        let finish = json!({"choices": [{"delta": {}, "finish_reason": self.select_stop_reason(["length", "tool_calls", "stop"])}]});
        let usage = json!({"choices": [], "usage": {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.output_tokens, "prompt_tokens_details": details}});
        deltas
            .into_iter()
            .map(|delta| json!({"choices": [{"delta": delta, "finish_reason": null}]}))
            .chain([finish, usage])
            .collect()
    }

    /// Builds Ollama events. Tool calls have no id, as in older Ollama versions.
    fn build_ollama_events(&self) -> Vec<Value> {
        let calls = self.reply.calls.iter().map(|(name, arguments)| {
            let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| Value::from(arguments.as_str()));
            json!({"content": "", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]})
        });
        let stop_reason = self.select_stop_reason(["length", "stop", "stop"]);
        let done = json!({"message": {"content": ""}, "done": true, "done_reason": stop_reason, "prompt_eval_count": self.prompt_tokens, "eval_count": self.output_tokens});
        self.build_text_deltas("thinking")
            .chain(calls)
            .map(|message| json!({"message": message, "done": false}))
            .chain([done])
            .collect()
    }
}
