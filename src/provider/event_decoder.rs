//! Splits a response body into the JSON text of its events.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::config::settings::Protocol;
use crate::context::{Error, Result};
use crate::http::{EventStreamDecoder, SseDecoder};

/// The decoder for the framing of a response.
pub(super) enum EventDecoder {
    Text(SseDecoder),
    Bedrock(EventStreamDecoder),
}

impl EventDecoder {
    pub fn new(protocol: Protocol, content_type: &str) -> EventDecoder {
        if content_type.starts_with("application/vnd.amazon.eventstream") {
            EventDecoder::Bedrock(EventStreamDecoder::default())
        } else if protocol == Protocol::Ollama {
            EventDecoder::Text(SseDecoder::for_json_lines())
        } else {
            EventDecoder::Text(SseDecoder::for_server_sent_events())
        }
    }

    /// Appends a chunk of the body. An empty `bytes` marks the end of the body.
    pub fn push(&mut self, bytes: &[u8]) {
        match self {
            EventDecoder::Text(decoder) => decoder.push(bytes),
            EventDecoder::Bedrock(decoder) => decoder.push(bytes),
        }
    }

    pub fn decode_next_event(&mut self) -> Result<Option<Cow<'_, str>>> {
        match self {
            EventDecoder::Text(decoder) => decoder.decode_next_event(),
            EventDecoder::Bedrock(decoder) => Ok(decode_bedrock_event(decoder)?.map(Cow::from)),
        }
    }
}

/// Returns the Messages event in the next frame. An exception frame is converted to an `error` event.
fn decode_bedrock_event(decoder: &mut EventStreamDecoder) -> Result<Option<String>> {
    let Some(frame) = decoder.decode_next_frame()? else { return Ok(None) };
    let payload: Value = serde_json::from_slice(frame.payload).unwrap_or_default();
    if let Some(kind) = frame.find_header(":exception-type").or(frame.find_header(":error-code")) {
        let status = match kind.to_lowercase().as_str() {
            "validationexception" => 400,
            "throttlingexception" => 429,
            "serviceunavailableexception" => 503,
            _ => 500,
        };
        let message = payload["message"].as_str().or(frame.find_header(":error-message")).unwrap_or(kind);
        return Ok(Some(json!({"type": "error", "error": {"code": status, "message": message}}).to_string()));
    }
    let Some(encoded) = payload["bytes"].as_str() else { return Ok(Some("{}".into())) };
    let bytes = STANDARD.decode(encoded).map_err(|_| Error::failure("an event stream chunk is not valid base64"))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into()))
}
