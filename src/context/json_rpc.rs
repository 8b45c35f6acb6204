//! JSON-RPC 2.0 messages and error codes, for the MCP client and the ACP server. The caller implements framing and I/O.
//!
//! Parsing is lenient: `jsonrpc` is not checked, and a field of the wrong type is treated as missing.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::text;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

const MAX_DISPLAYED_ERROR_BYTES: usize = 4000;

/// The `error` member of a response.
#[derive(Default, Serialize)]
pub struct RpcError {
    /// The JSON-RPC error code. `None` only if a peer sent an error without an integer code.
    pub code: Option<i64>,
    pub message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> RpcError {
        RpcError { code: Some(code), message: message.into(), data: Value::Null }
    }

    fn from_value(value: Value) -> Option<RpcError> {
        let Value::Object(mut fields) = value else { return None };
        Some(RpcError {
            code: fields.get("code").and_then(Value::as_i64),
            message: fields.get("message").and_then(Value::as_str).unwrap_or_default().into(),
            data: fields.remove("data").unwrap_or_default(),
        })
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let code = self.code.map(|code| format!(" {code}")).unwrap_or_default();
        let data = if self.data.is_null() { String::new() } else { format!(" {}", self.data) };
        f.write_str(&text::truncate_middle(&format!("error{code}: {}{data}", self.message), MAX_DISPLAYED_ERROR_BYTES))
    }
}

/// An outgoing message. A request stores its parameters as type `P`, so that a transport can derive headers from the
/// parameters.
#[derive(Serialize)]
#[serde(untagged)]
pub enum OutgoingMessage<P = Box<RawValue>> {
    Request {
        id: Value,
        method: &'static str,
        params: P,
    },
    Notification {
        method: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        params: Option<Box<RawValue>>,
    },
    Success {
        id: Value,
        result: Box<RawValue>,
    },
    Failure {
        id: Value,
        error: RpcError,
    },
}

impl<P: Serialize> OutgoingMessage<P> {
    /// Serializes the message as one line of JSON, without a trailing newline.
    pub fn to_json_string(&self) -> String {
        #[derive(Serialize)]
        struct Envelope<'a, P> {
            jsonrpc: &'static str,
            #[serde(flatten)]
            message: &'a OutgoingMessage<P>,
        }
        Box::<str>::from(encode_raw_json(Envelope { jsonrpc: "2.0", message: self })).into()
    }
}

/// Serializes `value` for the `params` or `result` of a message.
#[expect(clippy::expect_used, reason = "no message type has non-string map keys or a fallible `Serialize`")]
pub fn encode_raw_json(value: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&value).expect("message types serialize infallibly")
}

/// A received message. A missing `params`, `result` or response `id` is `Value::Null`.
pub enum IncomingMessage {
    /// A request, or a notification if `id` is `None`.
    Call {
        id: Option<Value>,
        method: String,
        params: Value,
    },
    Response {
        id: Value,
        result: Value,
        error: Option<RpcError>,
    },
    /// Valid JSON that is not a JSON-RPC message.
    Invalid {
        id: Value,
        reason: &'static str,
    },
}

impl IncomingMessage {
    /// Parses a single message. A batch is `Invalid`.
    pub fn parse(json: &[u8]) -> serde_json::Result<IncomingMessage> {
        serde_json::from_slice(json).map(IncomingMessage::from_value)
    }

    /// Parses a single message or a batch.
    pub fn parse_batch(json: &str) -> serde_json::Result<Vec<IncomingMessage>> {
        Ok(match serde_json::from_str(json)? {
            Value::Array(batch) => batch.into_iter().map(IncomingMessage::from_value).collect(),
            message => vec![IncomingMessage::from_value(message)],
        })
    }

    /// Returns the `error` member of an error response, or `None` for any other message.
    pub fn into_error(self) -> Option<RpcError> {
        match self {
            IncomingMessage::Response { error, .. } => error,
            _ => None,
        }
    }

    fn from_value(value: Value) -> IncomingMessage {
        let Value::Object(mut fields) = value else {
            return IncomingMessage::Invalid { id: Value::Null, reason: "a message must be one JSON object" };
        };
        let id = fields.remove("id");
        if let Some(Value::String(method)) = fields.remove("method") {
            return IncomingMessage::Call { id, method, params: fields.remove("params").unwrap_or_default() };
        }
        let id = id.unwrap_or_default();
        match (fields.remove("result"), fields.remove("error")) {
            (None, None) => {
                IncomingMessage::Invalid { id, reason: "a message needs a `method`, a `result` or an `error`" }
            }
            (result, error) => IncomingMessage::Response {
                id,
                result: result.unwrap_or_default(),
                error: error.and_then(RpcError::from_value),
            },
        }
    }
}
