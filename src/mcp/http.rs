//! The HTTP transports. Each message is a POST. In streamable HTTP, its response is one JSON value or an SSE stream. In
//! the older SSE transport, all responses arrive on one stream that a GET opens.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use iri_string::types::{UriAbsoluteStr, UriReferenceStr};

use super::headers::{self, Headers};
use super::messages::{ClientMessage, McpRequest, ProtocolRevision};
use super::transport::{McpError, Transport};
use crate::auth::oauth::StoredGrant;
use crate::auth::oauth::discovery::AuthChallenge;
use crate::context::json_rpc::{IncomingMessage, RpcError};
use crate::context::{Error, ErrorKind, text};
use crate::http::{self, SseDecoder};
use crate::os;

const MAX_BODY_BYTES: u64 = 32 << 20;
/// Timeout for a message whose response is ignored.
const BACKGROUND_SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// The HTTP transport that a server's settings select.
#[derive(Clone, Copy, PartialEq)]
pub enum HttpVariant {
    Streamable,
    Sse,
    /// Streamable HTTP, with SSE as a fallback if the URL accepts no POST.
    Detect,
}

/// A server's URL and credentials.
pub struct HttpEndpoint {
    pub variant: HttpVariant,
    pub url: String,
    /// The configured URL before variable expansion, which excludes secrets from variables.
    pub display_url: String,
    pub headers: Headers,
    /// Storage for the OAuth grant; `None` if `headers` contain the credentials.
    pub grant: Option<StoredGrant>,
}

/// The transport to an HTTP endpoint.
pub struct HttpTransport {
    endpoint: HttpEndpoint,
    token: Option<String>,
    revision: Option<ProtocolRevision>,
    session_id: Option<String>,
    /// The URL for messages in the SSE transport. `None` in streamable HTTP.
    message_url: Option<String>,
    /// Whether the last POST failed with HTTP 404 or 405.
    is_post_unsupported: bool,
    /// The response to the in-flight request, or the stream of the SSE transport.
    response: Option<PendingResponse>,
    is_broken: bool,
    background_threads: Vec<JoinHandle<()>>,
}

/// A response whose body is being read.
struct PendingResponse {
    body: http::HttpResponse,
    /// The SSE decoder, or `None` if the body is a single JSON value.
    events: Option<SseDecoder>,
    has_ended: bool,
}

impl HttpTransport {
    pub fn new(endpoint: HttpEndpoint) -> HttpTransport {
        let background_threads = Vec::new();
        HttpTransport {
            endpoint,
            token: None,
            revision: None,
            session_id: None,
            message_url: None,
            is_post_unsupported: false,
            response: None,
            is_broken: false,
            background_threads,
        }
    }

    fn get_request_url(&self) -> &str {
        self.message_url.as_ref().unwrap_or(&self.endpoint.url)
    }

    /// Opens the stream of the SSE transport, whose first event is the URL for messages.
    fn open_sse_session(&mut self, deadline: Instant) -> Result<(), McpError> {
        let response = self.send_request("GET", &Headers::new(), "", deadline)?;
        if response.events.is_none() {
            return Err(self.mark_connection_broken("this is not an SSE endpoint; check its `url`"));
        }
        let reference = self.receive_event(response, deadline)?;
        // The credentials of `url` are sent with each message, so the origin must be the same.
        let Some(message_url) = resolve_same_origin_url(&self.endpoint.url, reference.trim()) else {
            return Err(self.mark_connection_broken("its first event is not a URL on the same host"));
        };
        self.message_url = Some(message_url);
        self.is_broken = false;
        Ok(())
    }

    /// Sends `message` in a POST whose response body contains no JSON-RPC message.
    fn post_message(&mut self, message: &ClientMessage, deadline: Instant) -> Result<(), McpError> {
        self.send_request("POST", &Headers::new(), &message.to_json_string(), deadline)?.body.release_connection();
        Ok(())
    }

    /// Returns the data of the next event of the stream `response`, and stores the stream for the next call.
    fn receive_event(&mut self, mut response: PendingResponse, deadline: Instant) -> Result<String, McpError> {
        let mut buffer = [0; 16 << 10];
        while Instant::now() < deadline {
            let Some(events) = &mut response.events else {
                return Err(self.mark_connection_broken("its resumed response is not a stream"));
            };
            if let Some(data) = events.decode_next_event()? {
                let data = data.into_owned();
                self.response = Some(response);
                return Ok(data);
            }
            if response.has_ended {
                response = self.resume_stream(events, deadline)?;
                continue;
            }
            match response.body.read(&mut buffer, deadline) {
                Ok(byte_count) => {
                    response.has_ended = byte_count == 0;
                    events.push(&buffer[..byte_count]);
                }
                Err(http::HttpError::Transport(_)) => response.has_ended = true,
                Err(failure) => return Err(self.map_http_error(failure)),
            }
        }
        Err(McpError::new_timeout())
    }

    fn build_headers(&self, extra_headers: &[(String, String)]) -> Headers {
        let mut headers = extra_headers.to_vec();
        headers.push(("accept".into(), "application/json, text/event-stream".into()));
        if let Some(revision) = self.revision {
            headers.push(("mcp-protocol-version".into(), revision.0.into()));
        }
        if let Some(session_id) = &self.session_id {
            headers.push(("mcp-session-id".into(), session_id.clone()));
        }
        if let Some(token) = &self.token {
            headers.push(("authorization".into(), format!("Bearer {token}")));
        }
        for (name, value) in &self.endpoint.headers {
            let lowercase_name = name.to_lowercase();
            if lowercase_name != "content-type" && !headers.iter().any(|(existing, _)| *existing == lowercase_name) {
                headers.push((name.clone(), value.clone()));
            }
        }
        headers
    }

    fn send_request(
        &mut self,
        method: &str,
        extra_headers: &Headers,
        body: &str,
        deadline: Instant,
    ) -> Result<PendingResponse, McpError> {
        let send = |transport: &mut HttpTransport| {
            let result = http::send_request(
                method,
                transport.get_request_url(),
                &transport.build_headers(extra_headers),
                body.as_bytes(),
                deadline,
            );
            result.map_err(|failure| transport.map_http_error(failure))
        };
        if let Some(grant) = &self.endpoint.grant {
            self.token = grant.get_access_token().map_err(map_refresh_error)?;
        }
        let mut response = send(self)?;
        if response.status == 401
            && let (Some(grant), Some(rejected_token)) = (&self.endpoint.grant, &self.token)
        {
            self.token = Some(grant.refresh_access_token(rejected_token).map_err(map_refresh_error)?);
            response = send(self)?;
        }
        if !(200..300).contains(&response.status) {
            return Err(self.map_error_status(response, deadline));
        }
        if self.revision.is_none() {
            self.session_id = response.get_header("mcp-session-id").map(String::from);
        }
        let content_type = response.get_header("content-type").unwrap_or_default().to_lowercase();
        let events = content_type.starts_with("text/event-stream").then(SseDecoder::for_server_sent_events);
        Ok(PendingResponse { body: response, events, has_ended: false })
    }

    fn map_http_error(&mut self, failure: http::HttpError) -> McpError {
        match failure {
            http::HttpError::Interrupted => McpError::Interrupted,
            http::HttpError::TimedOut => McpError::new_timeout(),
            other => self.mark_connection_broken(&Error::from(other).message),
        }
    }

    fn mark_connection_broken(&mut self, reason: &str) -> McpError {
        self.is_broken = true;
        McpError::Failed(format!("{}: {reason}", self.endpoint.display_url))
    }

    fn map_error_status(&mut self, mut response: http::HttpResponse, deadline: Instant) -> McpError {
        let body = text::decode_bytes(&response.read_body(64 << 10, deadline).unwrap_or_default()).0;
        let status = response.status;
        // The specification requires 404 for an expired session, but many servers follow the SDK examples and send 400.
        let has_session = self.session_id.is_some() || self.message_url.is_some();
        self.is_post_unsupported = !has_session && matches!(status, 404 | 405);
        if has_session && (status == 404 || (status == 400 && body.to_lowercase().contains("session"))) {
            self.session_id = None;
            self.is_broken = true;
            return McpError::SessionExpired;
        }
        let error = IncomingMessage::parse_batch(&body).unwrap_or_default().pop().and_then(IncomingMessage::into_error);
        let advice = match (status, error) {
            (401 | 403, _) => return self.map_unauthorized_status(&response, &body),
            (300..=399, _) => {
                let target = http::redact_url(response.get_header("location").unwrap_or("another address"));
                format!("it redirects to {target}; if you trust that, make it the `url`")
            }
            (_, Some(error)) if error.code.is_some() => return McpError::Rejected(error),
            (404 | 405, _) if self.endpoint.variant == HttpVariant::Sse => {
                "this is not an SSE endpoint; check its `url`".into()
            }
            (404 | 405, _) => {
                "this is not a streamable HTTP endpoint; check its `url`, which often ends in /mcp".into()
            }
            _ => text::truncate_line(&body, 300),
        };
        self.mark_connection_broken(&format!("HTTP {status}: {advice}"))
    }

    fn map_unauthorized_status(&mut self, response: &http::HttpResponse, body: &str) -> McpError {
        let status = response.status;
        if self.endpoint.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            return self.mark_connection_broken(&format!("HTTP {status}: it rejects the token in its `headers`"));
        }
        let challenge = Box::new(AuthChallenge::parse(response.get_header("www-authenticate").unwrap_or_default()));
        let reason = match &self.endpoint.grant {
            Some(grant) if challenge.error == "insufficient_scope" => {
                if let Err(error) = grant.record_missing_scope(&challenge.scope) {
                    return error.into();
                }
                format!("it requires a sign-in with more permissions ({})", text::truncate_line(&challenge.scope, 200))
            }
            _ if self.token.is_some() => {
                format!("it rejects the sign-in (HTTP {status} {})", text::truncate_line(body, 200))
            }
            _ => "it requires a sign-in".into(),
        };
        McpError::Unauthorized { reason, challenge }
    }

    fn read_json(&mut self, mut body: http::HttpResponse, deadline: Instant) -> Result<Vec<IncomingMessage>, McpError> {
        let bytes = body.read_body(MAX_BODY_BYTES + 1, deadline).map_err(|failure| self.map_http_error(failure))?;
        if bytes.len() as u64 > MAX_BODY_BYTES {
            return Err(
                self.mark_connection_broken(&format!("its reply is over the limit of {} MiB", MAX_BODY_BYTES >> 20))
            );
        }
        let source = text::decode_bytes(&bytes).0;
        IncomingMessage::parse_batch(&source).map_err(|_| {
            self.mark_connection_broken(&format!(
                "its reply is not JSON; check its `url`: {}",
                text::truncate_line(&source, 100)
            ))
        })
    }

    /// Reconnects with `last-event-id`. A stateful server may close the stream before sending the response.
    fn resume_stream(&mut self, events: &SseDecoder, deadline: Instant) -> Result<PendingResponse, McpError> {
        let id = match &events.last_id {
            Some(id) if self.revision != Some(ProtocolRevision::STATELESS) && self.message_url.is_none() => id.clone(),
            _ => return Err(self.mark_connection_broken("it closed the stream without answering")),
        };
        let delay = Duration::from_millis(events.retry_ms.unwrap_or(1000).max(10));
        os::sleep(delay.min(deadline.saturating_duration_since(Instant::now())))?;
        let mut response = match self.send_request("GET", &vec![("last-event-id".into(), id.clone())], "", deadline) {
            // The server may have executed the request, so do not return the retryable `SessionExpired`.
            Err(McpError::SessionExpired) => {
                return Err(self.mark_connection_broken("it lost the session in the middle of a request"));
            }
            other => other?,
        };
        if let Some(next) = &mut response.events {
            next.last_id = Some(id);
            next.retry_ms = events.retry_ms;
        }
        Ok(response)
    }

    /// Sends `body` from a new thread, because the current thread may be cancelled and must not block.
    fn send_request_in_background(&mut self, method: &'static str, body: String) {
        let url = self.get_request_url().to_owned();
        let headers = self.build_headers(&[]);
        let thread = std::thread::Builder::new().spawn(move || {
            let _ =
                http::send_request(method, &url, &headers, body.as_bytes(), Instant::now() + BACKGROUND_SEND_TIMEOUT);
        });
        self.background_threads.retain(|thread| !thread.is_finished());
        self.background_threads.extend(thread);
    }

    fn join_background_threads(&mut self) {
        for thread in self.background_threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// Resolves `reference` against `base_url`. Returns `None` if the result is invalid or has a different origin.
fn resolve_same_origin_url(base_url: &str, reference: &str) -> Option<String> {
    let base = UriAbsoluteStr::new(base_url.split(['?', '#']).next()?).ok()?;
    let url = UriReferenceStr::new(reference).ok()?.resolve_against(base).to_string();
    let [base, resolved] = [base_url, &url].map(|url| http::parse_url(url).ok());
    let (base, resolved) = (base?, resolved?);
    (base.scheme() == resolved.scheme() && base.authority() == resolved.authority()).then_some(url)
}

fn map_refresh_error(error: Error) -> McpError {
    if error.kind != ErrorKind::Auth {
        return error.into();
    }
    McpError::Unauthorized { reason: format!("its sign-in could not be renewed: {error}"), challenge: Box::default() }
}

impl Transport for HttpTransport {
    fn send_message(
        &mut self,
        message: &ClientMessage,
        revision: Option<ProtocolRevision>,
        deadline: Instant,
    ) -> Result<(), McpError> {
        self.revision = revision;
        let (ClientMessage::Request { params, .. }, None) = (message, &self.message_url) else {
            return self.post_message(message, deadline);
        };
        if self.endpoint.variant == HttpVariant::Sse {
            // The stateless revision has no SSE transport.
            if matches!(params.request, McpRequest::Discover {}) {
                return Err(McpError::Rejected(RpcError::default()));
            }
            self.open_sse_session(deadline)?;
            return self.post_message(message, deadline);
        }
        if let Some(previous) = self.response.take() {
            previous.body.release_connection();
        }
        let is_stateless = revision == Some(ProtocolRevision::STATELESS);
        let extra_headers = if is_stateless { headers::build_routing_headers(params.request) } else { Headers::new() };
        let error = match self.send_request("POST", &extra_headers, &message.to_json_string(), deadline) {
            Ok(response) => {
                self.response = Some(response);
                return Ok(());
            }
            Err(error) => error,
        };
        let is_handshake = matches!(params.request, McpRequest::Initialize { .. });
        if !is_handshake || !self.is_post_unsupported || self.endpoint.variant != HttpVariant::Detect {
            return Err(error);
        }
        match self.open_sse_session(deadline) {
            Ok(()) => self.post_message(message, deadline),
            Err(sse_error @ (McpError::Interrupted | McpError::Unauthorized { .. })) => Err(sse_error),
            Err(_) => Err(error),
        }
    }

    fn receive_messages(&mut self, deadline: Instant) -> Result<Vec<IncomingMessage>, McpError> {
        let response = self
            .response
            .take()
            .ok_or_else(|| self.mark_connection_broken("its HTTP body contains no JSON-RPC response"))?;
        if response.events.is_none() {
            return self.read_json(response.body, deadline);
        }
        Ok(IncomingMessage::parse_batch(&self.receive_event(response, deadline)?).unwrap_or_default())
    }

    fn cancel_request(&mut self, notification: &ClientMessage) {
        // In the stateless revision, closing the connection cancels the request.
        self.response = None;
        if self.revision != Some(ProtocolRevision::STATELESS) {
            self.send_request_in_background("POST", notification.to_json_string());
        }
    }

    fn is_alive(&self) -> bool {
        // A session of the SSE transport ends with its stream.
        !self.is_broken && (self.message_url.is_none() || self.response.is_some())
    }
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        // Deliver pending cancellations before deleting the session.
        self.join_background_threads();
        if self.session_id.is_some() {
            self.send_request_in_background("DELETE", String::new());
        }
        self.join_background_threads();
    }
}
