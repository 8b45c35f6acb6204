//! Encodes request bodies incrementally. History is append-only, so the stable prefix of the previous body is reused
//! and the cost of a request is proportional to its new messages.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::codec::{HistorySegment, ProtocolCodec, encode_json};
use super::effort::EffortPlan;
use super::optional_fields::OptionalField;
use super::{ModelRequest, alternation};
use crate::context::Role;

thread_local! {
    /// The last encoded request body. The cache is thread-local, because each conversation runs on one thread.
    static BODY_CACHE: RefCell<RequestBody> = RefCell::default();
}

/// An encoded request body, and the length of the prefix that the next request can reuse.
#[derive(Default)]
struct RequestBody {
    bytes: Arc<Vec<u8>>,
    encoding_key: Option<EncodingKey>,
    stable_byte_count: usize,
    stable_message_count: usize,
}

/// The cache key of an encoded body: the history id and every other input that affects the encoding.
#[derive(PartialEq)]
struct EncodingKey {
    history_id: u64,
    replay_tag: String,
    images: bool,
    pdfs: bool,
    first_effort_update_index: Option<usize>,
    omitted: Vec<OptionalField>,
    /// The request prefix with only the first tool. The sample changes whenever the tool format changes, and is faster
    /// to encode than the full prefix.
    prefix_sample: Vec<u8>,
}

pub(super) fn encode_request(
    request: &ModelRequest,
    codec: &dyn ProtocolCodec,
    omitted: &[OptionalField],
) -> Arc<Vec<u8>> {
    let Some(history_id) = request.history_id else {
        return RequestBody::default().update_from_request(request, codec, omitted, None);
    };
    let (images, pdfs) = (request.model.images, request.model.pdfs);
    let first_tool = request.tools.get(..1).unwrap_or_default();
    let prefix_sample = encode_prefix(&ModelRequest { tools: first_tool, ..*request }, codec, omitted);
    let encoding_key = EncodingKey {
        history_id,
        replay_tag: request.build_replay_tag(),
        images,
        pdfs,
        first_effort_update_index: EffortPlan::from_request(request, omitted).first_update_index,
        omitted: omitted.into(),
        prefix_sample,
    };
    BODY_CACHE.with_borrow_mut(|body| body.update_from_request(request, codec, omitted, Some(encoding_key)))
}

impl RequestBody {
    fn update_from_request(
        &mut self,
        request: &ModelRequest,
        codec: &dyn ProtocolCodec,
        omitted: &[OptionalField],
        encoding_key: Option<EncodingKey>,
    ) -> Arc<Vec<u8>> {
        if encoding_key.is_none() || encoding_key != self.encoding_key {
            let prefix = encode_prefix(request, codec, omitted);
            *self = RequestBody {
                stable_byte_count: prefix.len(),
                stable_message_count: 0,
                bytes: Arc::new(prefix),
                encoding_key,
            };
        }
        // Re-encode the last two exchanges, whose cache markers change between requests. Splitting before an assistant
        // message never separates a tool call from its result.
        let replies = request.messages.iter().enumerate().rev().filter(|(_, message)| message.role == Role::Assistant);
        let split_index = replies.map(|(index, _)| index).nth(1).unwrap_or(0);
        let bytes = Arc::make_mut(&mut self.bytes);
        bytes.truncate(self.stable_byte_count);
        if split_index > self.stable_message_count {
            append_items(bytes, &encode_segment(request, codec, omitted, self.stable_message_count..split_index));
            self.stable_byte_count = bytes.len();
            self.stable_message_count = split_index;
        }
        append_items(bytes, &encode_segment(request, codec, omitted, split_index..request.messages.len()));
        bytes.extend_from_slice(b"]}");
        self.bytes.clone()
    }
}

/// Encodes the request up to the opening bracket of its history array.
fn encode_prefix(request: &ModelRequest, codec: &dyn ProtocolCodec, omitted: &[OptionalField]) -> Vec<u8> {
    let mut parameters = codec.build_parameters(request, omitted);
    for field in omitted {
        field.remove_from_parameters(&mut parameters);
    }
    if let Some(fields) = parameters.as_object_mut() {
        merge_overrides(fields, &request.model.endpoint.settings.body);
    }
    let mut prefix = encode_json(&parameters);
    prefix.pop();
    prefix.extend_from_slice(format!(",\"{}\":[", codec.get_history_key()).as_bytes());
    prefix
}

/// Merges the `body` setting `overrides` into `base` recursively. A `null` value removes the field.
fn merge_overrides(base: &mut Map<String, Value>, overrides: &Map<String, Value>) {
    for (name, value) in overrides {
        match (base.get_mut(name), value) {
            (Some(Value::Object(base)), Value::Object(overrides)) => merge_overrides(base, overrides),
            (_, Value::Null) => {
                base.shift_remove(name);
            }
            _ => {
                base.insert(name.clone(), value.clone());
            }
        }
    }
}

/// Encodes the messages in `range` as a JSON array.
fn encode_segment(
    request: &ModelRequest,
    codec: &dyn ProtocolCodec,
    omitted: &[OptionalField],
    range: Range<usize>,
) -> Vec<u8> {
    let previous_role = request.messages[..range.start].last().map(|message| message.role);
    let is_newest = range.end == request.messages.len();
    let start_index = range.start;
    let messages = &request.messages[range];
    let messages = if omitted.contains(&OptionalField::NonAlternatingRoles) {
        alternation::enforce_alternation(previous_role, messages)
    } else {
        messages.into()
    };
    codec.encode_history(&HistorySegment {
        model: request.model,
        system: if previous_role.is_none() { *request.system } else { "" },
        tools: if previous_role.is_none() { request.tools } else { &[] },
        messages: &messages,
        is_newest,
        replay_tag: &request.build_replay_tag(),
        omitted,
        start_index,
        effort_plan: EffortPlan::from_request(request, omitted),
    })
}

/// Appends the items of the JSON array `list` to the unterminated array at the end of `bytes`.
fn append_items(bytes: &mut Vec<u8>, list: &[u8]) {
    let items = &list[1..list.len() - 1];
    if !items.is_empty() && !bytes.ends_with(b"[") {
        bytes.push(b',');
    }
    bytes.extend_from_slice(items);
}
