//! The Streamable HTTP transport, tested against a scripted server.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{connect_mcp_model, run_mcp_steps, with_short_timeout};
use crate::support::*;

pub struct HttpMcpServer {
    pub url: String,
    pub received: Arc<Mutex<Vec<RecordedRequest>>>,
}

/// A response suffix that keeps the connection open until the client disconnects.
const KEEP_OPEN: &str = ": hold\n\n";

impl HttpMcpServer {
    /// Starts the server. `script` returns a raw response that begins with the status code, or `None` for the default
    /// response of a session-based server.
    pub fn start(script: impl Fn(&RecordedRequest) -> Option<String> + Send + Sync + 'static) -> HttpMcpServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let remote =
            HttpMcpServer { url: format!("http://{}/mcp", listener.local_addr().unwrap()), received: Arc::default() };
        let (received, script) = (remote.received.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (received, script) = (received.clone(), script.clone());
                std::thread::spawn(move || {
                    let request = server::read_request(&mut BufReader::new(&stream), 0)?;
                    received.lock().unwrap().push(request.clone());
                    let session_count = received
                        .lock()
                        .unwrap()
                        .iter()
                        .filter(|previous| get_rpc_method(previous) == "initialize")
                        .count();
                    let response = script(&request).unwrap_or_else(|| format_default_response(&request, session_count));
                    write!(stream, "HTTP/1.1 {}", response.replacen('\n', " X\r\nconnection: close\r\n", 1))?;
                    if response.ends_with(KEEP_OPEN) { stream.read(&mut [0]) } else { Ok(0) }
                });
            }
        });
        remote
    }

    pub fn create_environment(&self) -> TestEnvironment {
        let env = TestEnvironment::new();
        env.write_settings(&json!({"mcpServers": {"s": {"url": self.url}}}));
        env
    }

    fn find_requests(&self, expected_method: &str) -> Vec<RecordedRequest> {
        self.received
            .lock()
            .unwrap()
            .iter()
            .filter(|request| get_rpc_method(request) == expected_method)
            .cloned()
            .collect()
    }
}

/// Returns the JSON-RPC method, or an empty string for a GET or DELETE request.
fn get_rpc_method(request: &RecordedRequest) -> &str {
    request.body["method"].as_str().unwrap_or_default()
}

pub fn get_tool_name(request: &RecordedRequest) -> &str {
    request.body["params"]["name"].as_str().unwrap_or_default()
}

fn build_rpc_result(request: &RecordedRequest, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result})
}

fn build_text_content(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn format_json_response(status: u16, body: impl std::fmt::Display) -> String {
    format!("{status}\ncontent-type: application/json\r\n\r\n{body}")
}

fn format_sse_response(events: &str) -> String {
    format!("200\ncontent-type: text/event-stream; charset=utf-8\r\n\r\n{events}")
}

fn format_default_response(request: &RecordedRequest, session_number: usize) -> String {
    match get_rpc_method(request) {
        "server/discover" => {
            format_json_response(400, json!({"id": null, "error": {"code": -32000, "message": "No session"}}))
        }
        "initialize" => {
            let body = build_rpc_result(request, json!({"protocolVersion": "2025-06-18"}));
            format!("200\nmcp-session-id: session{session_number}\r\n\r\n{body}")
        }
        "tools/call" => {
            let notification = json!({"jsonrpc": "2.0", "method": "notifications/message"});
            format_sse_response(&format!(
                "data: {notification}\n\ndata: {}\n\n",
                build_rpc_result(request, build_text_content(&request.headers["mcp-session-id"]))
            ))
        }
        _ => format_json_response(202, ""),
    }
}

#[test]
fn requests_carry_headers_and_session_id_until_close() {
    let remote = HttpMcpServer::start(|_| None);
    let mut env = TestEnvironment::new();
    env.set_var("TOKEN", "made-up").set_var("ADDRESS", &remote.url);
    let settings = json!({"type": "http", "url": "${ADDRESS}", "headers": {"Authorization": "Bearer ${TOKEN}"}});
    env.write_settings(&json!({"mcpServers": {"s": settings}}));
    assert_eq!(run_mcp_steps(&mut env, ["s/a", "s/b"]), ["session1", "session1"]);
    let received = remote.received.lock().unwrap();
    let methods: Vec<_> = received.iter().map(get_rpc_method).collect();
    assert_eq!(methods, ["server/discover", "initialize", "notifications/initialized", "tools/call", "tools/call", ""]);
    assert!(received.iter().all(|request| request.headers["authorization"] == "Bearer made-up"));
    for request in &received[2..] {
        let headers = ["mcp-session-id", "mcp-protocol-version"].map(|name| &request.headers[name]);
        assert_eq!(headers, ["session1", "2025-06-18"]);
    }
}

#[test]
fn expired_session_is_recreated_and_interrupted_call_is_not_retried() {
    let remote = HttpMcpServer::start(|request| match get_tool_name(request) {
        "later" if request.headers["mcp-session-id"] == "session1" => Some(format_json_response(404, "")),
        "cut" => Some(format_sse_response("")),
        _ => None,
    });
    let [first, later, cut, after] =
        run_mcp_steps(&mut remote.create_environment(), ["s/first", "s/later", "s/cut", "s/after"]);
    assert_eq!([first, later, after], ["session1", "session2", "session3"]);
    assert_contains(&cut, "it closed the stream without answering");
    assert_eq!(remote.find_requests("tools/call").iter().filter(|request| get_tool_name(request) == "cut").count(), 1);
}

#[test]
fn closed_stream_resumes_from_last_event_id() {
    let remote = HttpMcpServer::start(|request| match request.headers.get("last-event-id") {
        Some(id) => Some(format_sse_response(&format!(
            "data: {}\n\n",
            json!({"id": 3, "result": build_text_content(&format!("after {id}"))})
        ))),
        None => (get_rpc_method(request) == "tools/call").then(|| format_sse_response("id: e1\nretry: 20\ndata:\n\n")),
    });
    assert_eq!(run_mcp_steps(&mut remote.create_environment(), ["s/long"]), ["after e1"]);
}

#[test]
fn interrupt_cancels_call() {
    let remote =
        HttpMcpServer::start(|request| (get_tool_name(request) == "slow").then(|| format_sse_response(KEEP_OPEN)));
    let mut env = remote.create_environment();
    let _server = connect_mcp_model(&mut env, &["s/slow"]);
    let mut child = env.spawn_hame(&["-p", "go", "--allow", "mcp", "--no-stdin"]);
    wait_until("the call arrives", || !remote.find_requests("tools/call").is_empty());
    send_signal(&child, Signal::INT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until("the cancellation arrives", || remote.find_requests("notifications/cancelled").len() == 1);
    let notifications = remote.find_requests("notifications/cancelled");
    assert_eq!(notifications[0].body["params"], json!({"requestId": 3, "reason": "the user interrupted"}));
}

#[test]
fn timeout_cancels_call_and_keeps_session() {
    let remote =
        HttpMcpServer::start(|request| (get_tool_name(request) == "slow").then(|| format_sse_response(KEEP_OPEN)));
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": with_short_timeout(json!({"url": remote.url}))}}));
    let [slow, next] = run_mcp_steps(&mut env, ["s/slow", "s/next"]);
    assert_contains(&slow, "MCP server `s`: it timed out after 4 s");
    assert_eq!(next, "session1");
    wait_until("the cancellation arrives", || remote.find_requests("notifications/cancelled").len() == 1);
    let notifications = remote.find_requests("notifications/cancelled");
    assert_eq!(notifications[0].body["params"], json!({"requestId": 3, "reason": "timed out"}));
}

#[test]
fn stateless_revision_sends_call_metadata_in_encoded_headers() {
    let build_header_property = |name: &str| json!({"type": "string", "x-mcp-header": name});
    let properties = json!({"a": build_header_property("A"), "in": {"properties": {"b": build_header_property("B")}}, "c": build_header_property("no good")});
    let tools = json!({"tools": [{"name": "é", "inputSchema": {"properties": properties}}]});
    let remote = HttpMcpServer::start(move |request| {
        let payload = match get_rpc_method(request) {
            "server/discover" => json!({"supportedVersions": ["2099-01-01", "2026-07-28"]}),
            "tools/list" => tools.clone(),
            _ => build_text_content("ok"),
        };
        Some(format_json_response(200, build_rpc_result(request, payload)))
    });
    assert_eq!(
        run_mcp_steps(&mut remote.create_environment(), [r#"s/é {"a": "x\r\ny: z", "in": {"b": "west"}, "c": "1"}"#]),
        ["ok"]
    );
    let call = remote.find_requests("tools/call").remove(0);
    let mut mcp_headers: Vec<_> = call
        .headers
        .iter()
        .filter(|header| header.0.starts_with("mcp"))
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    mcp_headers.sort();
    let expected = [
        "mcp-method tools/call",
        "mcp-name =?base64?w6k=?=",
        "mcp-param-a =?base64?eA0KeTogeg==?=",
        "mcp-param-b west",
        "mcp-protocol-version 2026-07-28",
    ];
    assert_eq!(mcp_headers, expected);
    assert_eq!(remote.received.lock().unwrap().len(), 3);
}

#[test]
fn connection_errors_are_explained_without_leaking_secrets() {
    let redirect_target = HttpMcpServer::start(|_| None);
    let redirect_response = format!("307\nlocation: {}\r\n\r\n", redirect_target.url);
    let remote = HttpMcpServer::start(move |request| match request.path.rsplit('/').next() {
        Some("locked") => Some(format_json_response(401, json!({"error": {"code": -1, "message": "no"}}))),
        Some("moved") => Some(redirect_response.clone()),
        Some("page") => Some(format_json_response(200, "<html>")),
        _ => Some(format_json_response(404, "")),
    });
    let mut env = TestEnvironment::new();
    env.set_var("SECRET", "hush-hush").set_var("TWO_LINES", "hush\nx-more: 1");
    let build_config = |path: &str| json!({"url": format!("{}/${{SECRET}}/{path}", remote.url)});
    env.write_settings(&json!({"mcpServers": {
        "locked": build_config("locked"), "moved": build_config("moved"), "page": build_config("page"), "gone": build_config("gone"),
        "split": {"url": remote.url, "headers": {"X-Key": "${TWO_LINES}"}}, "odd": {"url": "${SECRET}"},
    }}));
    let errors = run_mcp_steps(&mut env, ["locked", "moved", "page", "gone", "split", "odd"]);
    let expected_messages =
        ["put a token in its `headers`", "it redirects to", "is not JSON", "check its `url`", "`X-Key`", "http://"];
    for (error, expected) in errors.iter().zip(expected_messages) {
        assert_contains(error, expected);
        assert_not_contains(error, "hush");
    }
    assert!(redirect_target.received.lock().unwrap().is_empty());
}

#[test]
fn sse_message_url_on_other_origin_is_rejected() {
    let other_server = HttpMcpServer::start(|_| None);
    let event = format!("200\ncontent-type: text/event-stream\r\n\r\nevent: endpoint\ndata: {}\n\n", other_server.url);
    let remote = HttpMcpServer::start(move |_| Some(event.clone()));
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": {"type": "sse", "url": remote.url}}}));
    assert_contains(&run_mcp_steps(&mut env, ["s"])[0], "not a URL on the same host");
    assert!(other_server.received.lock().unwrap().is_empty());
}
