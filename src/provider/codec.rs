//! The `ProtocolCodec` trait, and helpers shared by its implementations.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::effort::{EffortPlan, read_reply_effort};
use super::optional_fields::OptionalField;
use super::reply_writer::ReplyWriter;
use super::{ModelReply, ModelRequest, RequestError, chat, messages, ollama, responses};
use crate::config::settings::{Effort, Protocol};
use crate::context::{Document, Image, Message, RawReply, Role, text};
use crate::model::Model;

/// The encoder and stream decoder of one protocol, with the state of one reply. Register a new codec in `create_codec`.
pub(super) trait ProtocolCodec {
    fn get_request_path(&self) -> &'static str;

    /// Builds every field of the request body except the history. The caller removes the `omitted` fields that
    /// have a fixed path.
    fn build_parameters(&self, request: &ModelRequest, omitted: &[OptionalField]) -> Value;

    fn get_history_key(&self) -> &'static str {
        "messages"
    }

    /// Encodes `segment` as a JSON array.
    fn encode_history(&self, segment: &HistorySegment) -> Vec<u8>;

    /// Decodes one stream event into `writer`.
    fn decode_event(&mut self, data: &str, writer: &mut ReplyWriter) -> Result<StreamProgress, RequestError>;

    /// Completes `reply` after a successful stream. Returns the items that later requests must replay verbatim.
    fn finish_reply(&mut self, reply: &mut ModelReply) -> Vec<Value>;

    /// Returns whether the reply is complete even if the stream closes without its terminal event.
    fn can_end_stream(&self) -> bool {
        false
    }
}

pub(super) fn create_codec(model: &Model) -> Box<dyn ProtocolCodec> {
    match model.endpoint.protocol {
        Protocol::Chat => Box::<chat::ChatCodec>::default(),
        Protocol::Messages => Box::new(messages::MessagesCodec::new(model)),
        Protocol::Ollama => Box::<ollama::OllamaCodec>::default(),
        Protocol::Responses => Box::<responses::ResponsesCodec>::default(),
    }
}

/// The progress that a stream event represents. Variants are ordered from least to most progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StreamProgress {
    /// An event without content, which only indicates that the connection is open.
    KeepAlive,
    Content,
    End,
}

/// Consecutive messages of a request, to be encoded.
pub(super) struct HistorySegment<'a> {
    pub model: &'a Model,
    /// The system prompt; empty except in the first segment.
    pub system: &'a str,
    /// The tool specifications; empty except in the first segment.
    pub tools: &'a [Arc<crate::context::ToolSpec>],
    pub messages: &'a [Message],
    /// Whether this is the last segment. Only the last segment has cache markers.
    pub is_newest: bool,
    pub replay_tag: &'a str,
    pub omitted: &'a [OptionalField],
    /// The index of the first of `messages` in the request.
    pub start_index: usize,
    pub effort_plan: EffortPlan,
}

impl<'a> HistorySegment<'a> {
    pub fn is_enabled(&self, field: OptionalField) -> bool {
        !self.omitted.contains(&field)
    }

    /// Returns the effort level to state before `messages[index]`, or before the new reply if `index` is the length of
    /// `messages`.
    pub fn find_effort_update(&self, index: usize) -> Option<Effort> {
        if self.start_index + index < self.effort_plan.first_update_index? {
            return None;
        }
        match self.messages.get(index) {
            Some(message) => read_reply_effort(message, self.replay_tag),
            None => self.effort_plan.current.filter(|_| self.is_newest),
        }
    }

    /// Groups consecutive tool results. Every other message forms a group of one.
    pub fn group_messages(&self) -> impl Iterator<Item = &'a [Message]> + use<'a> {
        self.messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool)
    }

    /// Returns the provider-native form of `message` if the current model produced `message`.
    pub fn get_raw_reply(&self, message: &'a Message) -> Option<&'a RawReply> {
        message.replay.as_ref().filter(|replay| replay.model == self.replay_tag && !replay.items.is_empty())
    }

    /// Returns the images of `message`, or an empty slice if the current model does not accept image input.
    pub fn get_images(&self, message: &'a Message) -> &'a [Image] {
        if self.model.images { &message.images } else { &[] }
    }

    pub fn get_documents(&self, message: &'a Message) -> &'a [Document] {
        if self.model.pdfs { &message.documents } else { &[] }
    }

    /// Returns the text of `message`, with a placeholder for each document that the model cannot accept.
    pub fn format_text(&self, message: &'a Message) -> Cow<'a, str> {
        let mut text = message.to_model_text();
        if !self.model.pdfs {
            for document in &message.documents {
                text.to_mut().push_str(&format!("\n[{} is left out: read it again to get its text]", document.name));
            }
        }
        text
    }

    /// Returns the text of `result`, prefixed with `Error:` on failure, for protocols without an error flag.
    pub fn format_result_text(&self, result: &'a Message) -> Cow<'a, str> {
        if result.is_error { format!("Error: {}", self.format_text(result)).into() } else { self.format_text(result) }
    }
}

/// Returns `id`, or its hash if a provider would reject the length or characters of `id`.
pub(super) fn sanitize_call_id(id: &str) -> Cow<'_, str> {
    let is_portable = id.len() <= 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_portable { id.into() } else { format!("call_{}", &text::compute_sha256(id.as_bytes())[..24]).into() }
}

pub(super) fn build_cache_marker() -> Value {
    serde_json::json!({"type": "ephemeral"})
}

/// Returns the message indices for cache markers: the end of the previous request, and the last message. The first
/// marker is required because the server searches only 20 blocks before a marker for an earlier cache entry.
pub(super) fn find_cache_marker_indices<'r>(
    roles: impl DoubleEndedIterator<Item = &'r str> + ExactSizeIterator,
) -> Vec<usize> {
    let newest = roles.len().checked_sub(1);
    let last_reply = roles.enumerate().rfind(|(_, role)| *role == "assistant");
    let last_end = last_reply.and_then(|(index, _)| index.checked_sub(1));
    last_end.into_iter().chain(newest).collect()
}

#[expect(clippy::expect_used, reason = "request types have only string map keys and no fallible `Serialize` impl")]
pub(super) fn encode_json(data: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(data).expect("request types always serialize")
}

/// Deserializes `data` as a `T`. Returns `None` if deserialization fails and `is_handled` is false for the event's
/// type.
pub(super) fn parse_event<'a, T: Deserialize<'a>>(
    data: &'a str,
    is_handled: fn(&str) -> bool,
) -> Result<Option<T>, RequestError> {
    serde_json::from_str(data).map(Some).or_else(|error| match serde_json::from_str::<Value>(data) {
        Ok(event) if event["type"].as_str().is_some_and(|kind| !is_handled(kind)) => Ok(None),
        _ => Err(RequestError::new_malformed_response(format!(
            "it sent something unreadable ({error}): {}",
            text::truncate_line(data, 80)
        ))),
    })
}

pub(super) fn read_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(super) fn read_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Returns the items of `list`, or an empty slice if `list` is not an array.
pub(super) fn read_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns tool call arguments as JSON text. Providers send either a JSON string or an object, regardless of protocol.
pub(super) fn read_arguments(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        object => object.to_string(),
    }
}
