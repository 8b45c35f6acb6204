//! Newline-delimited JSON-RPC 2.0 on standard input and output, which only the main thread accesses.

use std::collections::HashMap;
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::context::json_rpc::{self, IncomingMessage, OutgoingMessage, RpcError, encode_raw_json};
use crate::context::{Error, ErrorKind, LineSplitter, Result};
use crate::os::{self, Interest, PollableChannel, Sender, stdio};

const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The number of bytes written before input is polled again, so that high output volume cannot delay a cancellation.
const BATCH_BYTES: usize = 64 << 10;

// The error codes that ACP adds to those of JSON-RPC.
const AUTH_REQUIRED: i64 = -32000;
pub const NOT_FOUND: i64 = -32002;

impl From<Error> for RpcError {
    fn from(error: Error) -> RpcError {
        let code = match error.kind {
            ErrorKind::Auth => AUTH_REQUIRED,
            ErrorKind::Usage => json_rpc::INVALID_PARAMS,
            _ => json_rpc::INTERNAL_ERROR,
        };
        RpcError::new(code, error.message)
    }
}

/// A request or notification from the client.
pub struct RpcRequest {
    pub method: String,
    params: Value,
    pub responder: Responder,
}

impl RpcRequest {
    pub fn parse_params<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.params).map_err(|error| Error::usage(format!("invalid parameters: {error}")))
    }
}

/// A message to the client.
struct OutboxEntry {
    message: OutgoingMessage,
    /// For a request, the channel that receives its result. `id` is assigned when the request is written.
    waiter: Option<Sender<Value>>,
}

/// A handle for sending messages to the client from any thread.
#[derive(Clone)]
pub struct ClientHandle(Sender<OutboxEntry>);

impl ClientHandle {
    pub fn send_notification(&self, method: &'static str, params: impl Serialize) {
        let message = OutgoingMessage::Notification { method, params: Some(encode_raw_json(params)) };
        self.0.send(OutboxEntry { message, waiter: None });
    }

    /// Sends a request and waits without a timeout. Returns `None` on an interrupt, an error response or a malformed
    /// result.
    pub fn send_request<T: DeserializeOwned>(&self, method: &'static str, params: impl Serialize) -> Option<T> {
        let result = PollableChannel::new().ok()?;
        let message = OutgoingMessage::Request { id: Value::Null, method, params: encode_raw_json(params) };
        self.0.send(OutboxEntry { message, waiter: Some(result.sender()) });
        serde_json::from_value(result.receive_message(None).ok()??).ok()
    }
}

/// Sends the response to a request from any thread. Sends nothing for a notification, which has no `id`.
#[derive(Clone)]
pub struct Responder {
    client: ClientHandle,
    pub id: Option<Value>,
}

impl Responder {
    pub fn send_result(&self, result: impl Serialize) {
        self.send_response(|id| OutgoingMessage::Success { id, result: encode_raw_json(result) });
    }

    pub fn send_error(&self, error: impl Into<RpcError>) {
        self.send_response(|id| OutgoingMessage::Failure { id, error: error.into() });
    }

    pub fn send_outcome(&self, outcome: Result<impl Serialize>) {
        match outcome {
            Ok(result) => self.send_result(result),
            Err(error) => self.send_error(error),
        }
    }

    fn send_response(&self, build_response: impl FnOnce(Value) -> OutgoingMessage) {
        if let Some(id) = &self.id {
            self.client.0.send(OutboxEntry { message: build_response(id.clone()), waiter: None });
        }
    }
}

/// The outgoing message queue, and the requests that await a response.
pub struct Connection {
    outbox: PollableChannel<OutboxEntry>,
    waiters: HashMap<u64, Sender<Value>>,
    requests_sent: u64,
}

impl Connection {
    pub fn new() -> Result<Connection> {
        Ok(Connection { outbox: PollableChannel::new()?, waiters: HashMap::new(), requests_sent: 0 })
    }

    pub fn create_client_handle(&self) -> ClientHandle {
        ClientHandle(self.outbox.sender())
    }

    /// Calls `handle` for each request and notification until the end of input.
    pub fn serve_requests(&mut self, mut handle: impl FnMut(RpcRequest)) -> Result<()> {
        let mut lines = LineSplitter::new(MAX_MESSAGE_BYTES);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let ready =
                os::wait_for_readiness(&[Interest::Read(stdio::stdin()), Interest::Read(self.outbox.as_fd())], None)?;
            if ready == Some(0) {
                let byte_count = stdio::read_stdin(&mut buffer, None)?.unwrap_or(0);
                if byte_count == 0 {
                    lines.mark_end_of_input();
                } else {
                    lines.push(&buffer[..byte_count]);
                }
                while let Some(line) = lines.read_next_line()? {
                    if let Some(request) = self.parse_message(line) {
                        handle(request);
                    }
                }
                if byte_count == 0 {
                    return Ok(());
                }
            }
            self.write_batch()?;
        }
    }

    /// Parses `line` and returns the message if it is a request or notification. Handles responses and malformed lines
    /// internally.
    fn parse_message(&mut self, line: &[u8]) -> Option<RpcRequest> {
        if line.trim_ascii().is_empty() {
            return None;
        }
        match IncomingMessage::parse(line) {
            Ok(IncomingMessage::Call { id, method, params }) => {
                let params = if params.is_null() { Value::Object(Default::default()) } else { params };
                Some(RpcRequest { method, params, responder: Responder { client: self.create_client_handle(), id } })
            }
            Ok(IncomingMessage::Response { id, result, .. }) => {
                self.waiters.remove(&id.as_u64()?)?.send(result);
                None
            }
            Ok(IncomingMessage::Invalid { id, reason }) => {
                self.reject_message(id, json_rpc::INVALID_REQUEST, reason.into())
            }
            Err(error) => {
                self.reject_message(Value::Null, json_rpc::PARSE_ERROR, format!("this line is not JSON: {error}"))
            }
        }
    }

    fn reject_message(&self, id: Value, code: i64, message: String) -> Option<RpcRequest> {
        Responder { client: self.create_client_handle(), id: Some(id) }.send_error(RpcError::new(code, message));
        None
    }

    /// Writes up to `BATCH_BYTES` of queued messages. Returns whether any message was written.
    fn write_batch(&mut self) -> Result<bool> {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES
            && let Some(OutboxEntry { mut message, waiter }) = self.outbox.try_receive_message()
        {
            if let (OutgoingMessage::Request { id, .. }, Some(waiter)) = (&mut message, waiter) {
                self.requests_sent += 1;
                self.waiters.insert(self.requests_sent, waiter);
                *id = self.requests_sent.into();
            }
            batch.extend_from_slice(message.to_json_string().as_bytes());
            batch.push(b'\n');
        }
        stdio::write_all(stdio::stdout(), &batch)?;
        Ok(!batch.is_empty())
    }

    pub fn flush(&mut self) -> Result<()> {
        while self.write_batch()? {}
        Ok(())
    }
}
