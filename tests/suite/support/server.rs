//! A scripted mock model server on loopback. The request path selects one of the four protocols, and requests that the
//! real APIs would reject fail validation.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{request_validator, streams};

#[derive(Clone, Debug, Default)]
pub struct ScriptedReply {
    pub text: String,
    pub thinking: String,
    /// The tool name and JSON arguments of each call.
    pub calls: Vec<(String, String)>,
    /// The number of characters per delta; 0 selects the default of 4.
    pub delta_chars: usize,
    /// The delay before each stream event.
    pub event_delay: Duration,
    /// The number of events after which the server closes the connection.
    pub disconnect_after: Option<usize>,
    /// The number of events after which the server stops sending and leaves the connection open.
    pub stall_after: Option<usize>,
    /// The number of SSE comments sent before the first event.
    pub keep_alive_count: usize,
    pub truncated: bool,
    /// The reported input token count; defaults to a quarter of the request's size in bytes.
    pub input_tokens: Option<u64>,
    pub cached_tokens: u64,
    /// The number of input tokens reported as written to the prompt cache.
    pub cache_write_tokens: u64,
    /// Overrides the protocol's default stop reason.
    pub stop_reason: Option<&'static str>,
    /// An HTTP status and body to send verbatim instead of a generated stream.
    pub raw_response: Option<(u16, Vec<u8>)>,
    /// Repeats the body of `raw_response` until the client disconnects.
    pub repeats_body: bool,
    pub headers: Vec<(String, String)>,
}

pub fn build_text_reply(text: impl Into<String>) -> ScriptedReply {
    ScriptedReply { text: text.into(), ..ScriptedReply::default() }
}

pub fn call_tool(name: &str, arguments: Value) -> ScriptedReply {
    ScriptedReply::default().with_call(name, arguments)
}

impl ScriptedReply {
    pub fn with_call(mut self, name: &str, arguments: Value) -> ScriptedReply {
        self.calls.push((name.into(), arguments.to_string()));
        self
    }

    pub fn with_thinking(self, thinking: &str) -> ScriptedReply {
        ScriptedReply { thinking: thinking.into(), ..self }
    }

    pub fn from_body(status: u16, body: impl Into<Vec<u8>>) -> ScriptedReply {
        ScriptedReply { raw_response: Some((status, body.into())), ..ScriptedReply::default() }
    }

    pub fn from_error(status: u16, code: &str, message: &str) -> ScriptedReply {
        ScriptedReply::from_body(
            status,
            json!({"type": "error", "error": {"type": code, "code": code, "message": message}}).to_string(),
        )
    }

    pub fn with_header(mut self, name: &str, value: &str) -> ScriptedReply {
        self.headers.push((name.into(), value.into()));
        self
    }
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The protocol name, or an empty string for a non-completion request.
    pub protocol: &'static str,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub body_bytes: usize,
    /// The zero-based index of the TCP connection, in accept order.
    pub connection_index: usize,
    pub arrival_time: Instant,
}

pub fn as_array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn extract_text(content: &Value) -> String {
    content.as_str().map_or_else(
        || as_array_or_empty(content).iter().filter_map(|part| part["text"].as_str()).collect(),
        String::from,
    )
}

impl RecordedRequest {
    pub fn is_bedrock_stream(&self) -> bool {
        self.path.ends_with("/invoke-with-response-stream")
    }

    /// Returns the `messages` array, or the `input` array for the Responses protocol.
    pub fn get_history(&self) -> &[Value] {
        as_array_or_empty(&self.body[if self.protocol == "responses" { "input" } else { "messages" }])
    }

    pub fn get_system_prompt(&self) -> String {
        let first_message = self
            .get_history()
            .first()
            .filter(|first_message| first_message["role"] == "system" || first_message["role"] == "developer");
        extract_text(first_message.map_or(&self.body["system"], |first_message| &first_message["content"]))
    }

    pub fn get_tool_names(&self) -> Vec<&str> {
        as_array_or_empty(&self.body["tools"])
            .iter()
            .filter_map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str()))
            .collect()
    }

    /// Returns the text of every tool result, oldest first.
    pub fn get_tool_results(&self) -> Vec<String> {
        let extract_results = |message: &Value| match self.protocol {
            "messages" => as_array_or_empty(&message["content"])
                .iter()
                .filter(|block| block["type"] == "tool_result")
                .map(|block| extract_text(&block["content"]))
                .collect(),
            "responses" => Vec::from_iter(message.get("output").map(extract_text)),
            _ => Vec::from_iter((message["role"] == "tool").then(|| extract_text(&message["content"]))),
        };
        self.get_history().iter().flat_map(extract_results).collect()
    }

    /// Returns whether the last message requests a compaction summary, in the conversation or in a separate request.
    pub fn is_summary_request(&self) -> bool {
        self.get_history().last().is_some_and(|last| last.to_string().contains("Write the handover note"))
    }

    /// Returns the text of every message with `role`, joined by newlines.
    pub fn get_text_by_role(&self, role: &str) -> String {
        let texts = self
            .get_history()
            .iter()
            .filter(|message| message["role"] == role)
            .map(|message| extract_text(&message["content"]));
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

type ReplyScript = Box<dyn Fn(&RecordedRequest, usize) -> ScriptedReply + Send + Sync>;

#[derive(Default)]
struct ServerState {
    requests: Vec<RecordedRequest>,
    other_requests: Vec<RecordedRequest>,
    validation_errors: Vec<String>,
    routes: HashMap<String, ScriptedReply>,
    request_count: usize,
    retains_last_only: bool,
    skips_validation: bool,
}

/// A mock model server. Its `Drop` implementation fails the test if any request failed validation.
pub struct MockServer {
    pub url: String,
    shared: Arc<(Mutex<ServerState>, ReplyScript)>,
}

impl MockServer {
    /// Starts a server that returns `replies` in order and then repeats the last reply.
    pub fn start(replies: impl IntoIterator<Item = ScriptedReply>) -> MockServer {
        let replies: Vec<_> = replies.into_iter().collect();
        MockServer::with_script(move |_, index| replies[index.min(replies.len() - 1)].clone())
    }

    /// Starts a server that calls `script` with each completion request and its zero-based index.
    pub fn with_script(
        script: impl Fn(&RecordedRequest, usize) -> ScriptedReply + Send + Sync + 'static,
    ) -> MockServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new((Mutex::default(), Box::new(script) as ReplyScript));
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            for (connection_index, stream) in listener.incoming().flatten().enumerate() {
                let Some(shared) = weak.upgrade() else { break };
                stream.set_nodelay(true).unwrap();
                std::thread::spawn(move || serve_connection(stream, connection_index, &shared));
            }
        });
        MockServer { url, shared }
    }

    /// Returns a handler for connections that another listener accepted, such as the TLS server.
    pub fn create_connection_handler(&self) -> impl Fn(&mut dyn Duplex) + Send + use<> {
        let shared = self.shared.clone();
        move |stream| drop(serve_connection(stream, 0, &shared))
    }

    /// Serves `reply` at the non-completion `path`. The query string is matched only if `path` contains a query string.
    pub fn add_route(&self, path: &str, reply: ScriptedReply) -> &MockServer {
        self.shared.0.lock().unwrap().routes.insert(path.into(), reply);
        self
    }

    pub fn add_json_route(&self, path: &str, body: Value) -> &MockServer {
        self.add_route(path, ScriptedReply::from_body(200, body.to_string()))
    }

    /// Discards all but the latest request, to bound memory in long runs.
    pub fn retain_last_request_only(&self) {
        self.shared.0.lock().unwrap().retains_last_only = true;
    }

    /// Disables validation, for other agents' requests, which may contain fields that the validator does not support.
    pub fn disable_validation(&self) {
        self.shared.0.lock().unwrap().skips_validation = true;
    }

    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.shared.0.lock().unwrap().requests.clone()
    }

    /// Returns the non-completion requests.
    pub fn get_non_completion_requests(&self) -> Vec<RecordedRequest> {
        self.shared.0.lock().unwrap().other_requests.clone()
    }

    pub fn count_requests(&self) -> usize {
        self.shared.0.lock().unwrap().request_count
    }

    pub fn get_last_request(&self) -> RecordedRequest {
        self.shared.0.lock().unwrap().requests.last().cloned().expect("a request")
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        // Unblocks `accept` so that the listener thread exits.
        let _ = std::net::TcpStream::connect(self.url.trim_start_matches("http://"));
        if !std::thread::panicking() {
            assert_eq!(self.shared.0.lock().unwrap().validation_errors.clone(), [""; 0], "requests were invalid");
        }
    }
}

pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// Returns a non-JSON `body`, such as a form, as a string value, or null if `body` is empty.
fn parse_text_body(body: &[u8]) -> Value {
    if body.is_empty() { Value::Null } else { String::from_utf8_lossy(body).into() }
}

pub fn read_request(reader: &mut impl BufRead, connection_index: usize) -> io::Result<RecordedRequest> {
    let head: Vec<_> =
        reader.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<_, _>>()?;
    let path = head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?.to_owned();
    let headers: HashMap<_, _> =
        head.iter().filter_map(|line| line.split_once(": ")).map(|(k, v)| (k.to_lowercase(), v.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    let arrival_time = Instant::now();
    reader.read_exact(&mut body)?;
    let protocol_suffixes = [
        ("/messages", "messages"),
        ("/invoke-with-response-stream", "messages"),
        (":streamRawPredict", "messages"),
        ("/responses", "responses"),
        ("/chat/completions", "chat"),
        ("/api/chat", "ollama"),
    ];
    let protocol = protocol_suffixes
        .into_iter()
        .find(|(suffix, _)| path.split('?').next().unwrap().ends_with(suffix))
        .map_or("", |(_, protocol)| protocol);
    Ok(RecordedRequest {
        protocol,
        path,
        headers,
        body_bytes: body.len(),
        body: serde_json::from_slice(&body).unwrap_or_else(|_| parse_text_body(&body)),
        connection_index,
        arrival_time,
    })
}

fn handle_request(request: &RecordedRequest, (state, script): &(Mutex<ServerState>, ReplyScript)) -> ScriptedReply {
    let mut state = state.lock().unwrap();
    if request.protocol.is_empty() {
        state.other_requests.push(request.clone());
        let route = state.routes.get(&request.path).or(state.routes.get(request.path.split('?').next().unwrap()));
        return route.cloned().unwrap_or_else(|| ScriptedReply::from_error(404, "not_found_error", "no such path"));
    }
    if state.retains_last_only {
        state.requests.clear();
    }
    state.requests.push(request.clone());
    state.request_count += 1;
    if !state.skips_validation
        && let Err(error) = request_validator::validate_request(request)
    {
        state.validation_errors.push(error.clone());
        return ScriptedReply::from_error(400, "invalid_request_error", &error);
    }
    let request_index = state.request_count - 1;
    drop(state);
    script(request, request_index)
}

fn serve_connection(
    stream: impl Duplex,
    connection_index: usize,
    shared: &(Mutex<ServerState>, ReplyScript),
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let request = read_request(&mut reader, connection_index)?;
        let reply = handle_request(&request, shared);
        let (status, events) = reply
            .raw_response
            .clone()
            .map_or_else(|| (200, streams::encode_reply(&request, &reply)), |(status, body)| (status, vec![body]));
        let is_json = events[0].starts_with(b"{") && request.protocol != "ollama";
        let content_type = match is_json {
            true => "application/json",
            false if request.is_bedrock_stream() => "application/vnd.amazon.eventstream",
            false => "text/event-stream",
        };
        let content_type =
            reply.headers.iter().find(|(name, _)| name == "content-type").map_or(content_type, |(_, value)| value);
        let other_headers = reply.headers.iter().filter(|(name, _)| name != "content-type");
        let extra_headers: String = other_headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut pending = format!(
            "HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\ntransfer-encoding: chunked\r\n{extra_headers}\r\n"
        )
        .into_bytes();
        let event_count = if reply.repeats_body {
            1_000_000
        } else {
            reply.disconnect_after.or(reply.stall_after).unwrap_or(usize::MAX).min(events.len())
        };
        for event in events.iter().cycle().take(event_count).filter(|event| !event.is_empty()) {
            if reply.repeats_body || !reply.event_delay.is_zero() {
                reader.get_mut().write_all(&std::mem::take(&mut pending))?;
                std::thread::sleep(reply.event_delay);
            }
            pending.extend([format!("{:x}\r\n", event.len()).as_bytes(), event, b"\r\n"].concat());
        }
        let is_incomplete = reply.disconnect_after.or(reply.stall_after).is_some();
        pending.extend(if is_incomplete { &b""[..] } else { b"0\r\n\r\n" });
        reader.get_mut().write_all(&pending)?;
        reader.get_mut().flush()?;
        if reply.stall_after.is_some() {
            // Blocks until the client disconnects.
            reader.fill_buf()?;
        }
        if request.body_bytes > 100_000 {
            // Drop a large request on another thread: deallocation takes longer than a client round and would inflate
            // benchmark timings.
            std::thread::spawn(move || drop(request));
        }
        if is_incomplete {
            return Ok(());
        }
    }
}
