//! JSON-RPC over a transport. Sends one request at a time and handles server requests until the response arrives.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::elicitation::elicit_input;
use super::messages::{
    CREATE_ELICITATION, CancelledParams, Capabilities, ClientMessage, ClientMetadata, Implementation, LIST_ROOTS,
    McpRequest, ProgressParams, ProtocolRevision, RequestMeta, RequestParams, Roots, deserialize_or_default,
};
use super::transport::{McpError, Transport};
use crate::context::json_rpc::{IncomingMessage, METHOD_NOT_FOUND, RpcError, encode_raw_json};
use crate::{NAME, VERSION};

/// Maximum number of server requests during one client request.
const MAX_SERVER_REQUESTS: usize = 1000;
/// The maximum duration to which progress notifications can extend a call.
const MAX_CALL_DURATION: Duration = Duration::from_secs(3600);

/// Receives a call's progress, and answers the server's questions.
pub trait CallObserver {
    fn report_progress(&self, _line: String) {}

    /// Returns the user's answer to `question`, or `None` if there is no answer. `question` and `options` are untrusted.
    fn ask_user(&self, _question: &str, _options: &[&str]) -> Option<String> {
        None
    }
}

/// The observer of a request that is not a tool call.
pub struct NullObserver;

impl CallObserver for NullObserver {}

/// A request deadline that progress notifications extend.
pub struct RequestDeadline {
    expires_at: Instant,
    /// Each progress notification resets the deadline to the current time plus `timeout`.
    timeout: Duration,
    /// The instant after which progress notifications no longer extend the deadline.
    hard_limit: Instant,
}

impl RequestDeadline {
    pub fn from_timeout(timeout: Duration) -> RequestDeadline {
        let now = Instant::now();
        RequestDeadline { expires_at: now + timeout, timeout, hard_limit: now + timeout.max(MAX_CALL_DURATION) }
    }

    pub fn get_remaining_time(&self) -> Duration {
        self.expires_at.saturating_duration_since(Instant::now())
    }

    pub fn extend_deadline(&mut self) -> Result<(), McpError> {
        if Instant::now() > self.hard_limit {
            return Err(McpError::DurationExceeded(self.timeout.max(MAX_CALL_DURATION)));
        }
        self.expires_at = Instant::now() + self.timeout;
        Ok(())
    }
}

/// The responsiveness of a server whose transport is still open.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerHealth {
    Healthy,
    /// The last request was abandoned and may still be running on the server.
    Unknown,
    Unresponsive,
}

/// The client side of a JSON-RPC session with one server.
pub struct RpcChannel {
    pub transport: Box<dyn Transport>,
    /// The negotiated protocol revision, or `None` until the handshake completes.
    pub revision: Option<ProtocolRevision>,
    pub health: ServerHealth,
    pub has_sent_roots: bool,
    roots: Roots,
    last_id: u64,
}

pub fn build_client_info() -> Implementation {
    Implementation { name: NAME.into(), version: VERSION.into() }
}

impl RpcChannel {
    pub fn new(transport: Box<dyn Transport>, roots: Roots) -> RpcChannel {
        RpcChannel {
            transport,
            revision: None,
            health: ServerHealth::Healthy,
            has_sent_roots: false,
            roots,
            last_id: 0,
        }
    }

    /// Returns the advertised roots, if any. Returns `None` for a stateful HTTP server, which would request roots on a
    /// GET stream that this client does not open.
    pub fn get_advertised_roots(&self) -> Option<&Roots> {
        let can_request_roots = self.transport.is_child_process() || self.revision == Some(ProtocolRevision::STATELESS);
        (can_request_roots && !self.roots.roots.is_empty()).then_some(&self.roots)
    }

    pub fn build_capabilities(&self) -> Capabilities {
        Capabilities { roots: self.get_advertised_roots().is_some().then(Map::new), elicitation: Map::new() }
    }

    pub fn send_notification(&mut self, method: &'static str, deadline: &RequestDeadline) -> Result<(), McpError> {
        self.transport.send_message(
            &ClientMessage::Notification { method, params: None },
            self.revision,
            deadline.expires_at,
        )
    }

    /// Sends `request` and waits for the response. Sends no cancellation on timeout or interrupt.
    pub fn send_request(&mut self, request: &McpRequest, deadline: &mut RequestDeadline) -> Result<Value, McpError> {
        self.last_id += 1;
        self.send_request_with_id(&self.last_id.into(), request, deadline, &NullObserver)
    }

    /// Sends `request` and waits for the response. Cancels the request on timeout or interrupt.
    pub fn send_cancellable_request(
        &mut self,
        request: &McpRequest,
        deadline: &mut RequestDeadline,
        observer: &dyn CallObserver,
    ) -> Result<Value, McpError> {
        self.last_id += 1;
        let id = self.last_id.into();
        let response = self.send_request_with_id(&id, request, deadline, observer);
        let reason = match response {
            Err(McpError::Interrupted) => "the user interrupted",
            Err(McpError::TimedOut { .. } | McpError::DurationExceeded(_)) => "timed out",
            _ => return response,
        };
        let params = Some(encode_raw_json(CancelledParams { request_id: id, reason }));
        self.transport.cancel_request(&ClientMessage::Notification { method: "notifications/cancelled", params });
        if self.transport.is_child_process() {
            self.health = ServerHealth::Unknown;
        }
        response
    }

    pub fn send_request_with_id(
        &mut self,
        id: &Value,
        request: &McpRequest,
        deadline: &mut RequestDeadline,
        observer: &dyn CallObserver,
    ) -> Result<Value, McpError> {
        let params = RequestParams { request, meta: self.build_request_metadata(id, request) };
        let message = ClientMessage::Request { id: id.clone(), method: request.get_method(), params };
        self.transport.send_message(&message, self.revision, deadline.expires_at)?;
        let mut server_request_count = 0;
        while Instant::now() < deadline.expires_at {
            for message in self.transport.receive_messages(deadline.expires_at)? {
                match message {
                    IncomingMessage::Response { id: response_id, result, error }
                        if is_response_to(id, &response_id, error.as_ref()) =>
                    {
                        return extract_result(result, error);
                    }
                    IncomingMessage::Invalid { id: response_id, .. } if response_id == *id => {
                        return extract_result(Value::Null, None);
                    }
                    IncomingMessage::Response { .. } | IncomingMessage::Invalid { .. } => {}
                    IncomingMessage::Call { method, params, .. } if method == "notifications/progress" => {
                        let report: ProgressParams = deserialize_or_default(params);
                        if report.progress_token == *id {
                            observer.report_progress(report.format_progress_line());
                            deadline.extend_deadline()?;
                        }
                    }
                    IncomingMessage::Call { id: None | Some(Value::Null), .. } => {}
                    IncomingMessage::Call { .. } if server_request_count == MAX_SERVER_REQUESTS => {
                        self.health = ServerHealth::Unresponsive;
                        let reason = format!("it sent over {MAX_SERVER_REQUESTS} requests instead of an answer");
                        return Err(McpError::Failed(reason));
                    }
                    IncomingMessage::Call { id: Some(request_id), method, params } if method == CREATE_ELICITATION => {
                        server_request_count += 1;
                        let result = encode_raw_json(elicit_input(&params, observer));
                        deadline.extend_deadline()?;
                        let response = ClientMessage::Success { id: request_id, result };
                        self.transport.send_message(&response, self.revision, deadline.expires_at)?;
                    }
                    IncomingMessage::Call { id: Some(request_id), method, .. } => {
                        server_request_count += 1;
                        self.respond_to_server_request(&method, request_id, deadline)?;
                    }
                }
            }
        }
        Err(McpError::TimedOut { output_tail: self.transport.get_diagnostics().output_tail })
    }

    fn build_request_metadata<'a>(&self, id: &'a Value, request: &McpRequest) -> RequestMeta<'a> {
        let client_metadata = match self.revision {
            Some(revision @ ProtocolRevision::STATELESS) => {
                Some(ClientMetadata { revision, capabilities: self.build_capabilities(), client: build_client_info() })
            }
            _ => None,
        };
        RequestMeta { progress_token: matches!(request, McpRequest::CallTool(_)).then_some(id), client_metadata }
    }

    fn respond_to_server_request(
        &mut self,
        method: &str,
        id: Value,
        deadline: &RequestDeadline,
    ) -> Result<(), McpError> {
        let response = match (method, self.get_advertised_roots()) {
            ("ping", _) => ClientMessage::Success { id, result: encode_raw_json(json!({})) },
            (LIST_ROOTS, Some(roots)) => {
                let result = encode_raw_json(roots);
                self.has_sent_roots = true;
                ClientMessage::Success { id, result }
            }
            _ => ClientMessage::Failure { id, error: RpcError::new(METHOD_NOT_FOUND, "Method not found") },
        };
        self.transport.send_message(&response, self.revision, deadline.expires_at)
    }
}

/// An error with a null ID refers to an unparsable request, which must be the single in-flight request.
fn is_response_to(id: &Value, response_id: &Value, error: Option<&RpcError>) -> bool {
    response_id == id || (response_id.is_null() && error.is_some_and(|error| error.code.is_some()))
}

fn extract_result(result: Value, error: Option<RpcError>) -> Result<Value, McpError> {
    match error {
        _ if result.is_object() => Ok(result),
        Some(error) => Err(McpError::Rejected(error)),
        None => Err(McpError::Failed("its response has neither a result nor an error".into())),
    }
}
