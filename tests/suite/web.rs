//! Tests of `hame web`, over plain HTTP and in a browser.

mod browser;
mod rewind;
mod sessions;
mod worktrees;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

struct WebServer {
    child: Child,
    url: String,
    host: String,
    token: String,
}

/// A WebSocket client that simulates a browser tab and records one session's changes.
struct BrowserTab {
    socket: BufReader<TcpStream>,
    changes: Vec<Value>,
}

impl WebServer {
    fn start(env: &TestEnvironment, arguments: &[&str]) -> WebServer {
        let (mut child, mut url) = (env.spawn_hame(arguments), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let parts: Vec<_> = url.split('/').map(String::from).collect();
        WebServer { child, url: url.trim().into(), host: parts[2].clone(), token: parts[3].clone() }
    }

    fn open_connection(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn send_raw_request(&self, request: &str) -> String {
        let mut response = String::new();
        self.open_connection(request).read_to_string(&mut response).unwrap();
        response
    }

    fn format_request(&self, method: &str, path: &str, body: &str) -> String {
        let WebServer { host, token, .. } = self;
        format!("{method} /{token}/{path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }

    /// Sends a GET if `body` is null and a POST otherwise. Asserts status 200 and returns the parsed response.
    #[track_caller]
    fn request_json(&self, path: &str, body: Value) -> Value {
        let response = self.send_raw_request(&self.format_request(
            if body.is_null() { "GET" } else { "POST" },
            path,
            &body.to_string(),
        ));
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        response.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
    }

    /// Creates a session and returns its URL path.
    fn create_session(&self) -> String {
        format!("sessions/{}", self.request_json("sessions", json!({}))["id"].as_str().unwrap())
    }

    fn send_message(&self, session: &str, text: &str) {
        self.request_json(session, json!({"action": "send", "text": text}));
    }

    fn open_tab(&self, session: &str) -> BrowserTab {
        let request = self.format_request("GET", &format!("{session}/events"), "");
        let mut socket =
            BufReader::new(self.open_connection(&request.replace("Host:", "Sec-WebSocket-Key: a2V5\r\nHost:")));
        let head: Vec<_> = socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 101 Switching Protocols");
        BrowserTab { socket, changes: Vec::new() }
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        send_signal(&self.child, Signal::INT);
        let status = self.child.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

impl BrowserTab {
    fn read_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).unwrap_or_else(|error| panic!("{error} after {:#?}", self.changes));
        bytes
    }

    /// Reads the next WebSocket message and returns its changes.
    fn read_message(&mut self) -> Vec<Value> {
        let length_bytes = match self.read_bytes(2)[1] {
            126 => self.read_bytes(2),
            127 => self.read_bytes(8),
            length => vec![length],
        };
        let length = length_bytes.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        serde_json::from_slice(&self.read_bytes(length)).unwrap()
    }

    /// Reads messages until a `state` change satisfies `predicate`, and returns that change.
    fn wait_for_state(&mut self, predicate: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            let changes = self.read_message();
            if changes.iter().any(|change| change["type"] == "reset") {
                self.changes.clear();
            }
            self.changes.extend(changes.clone());
            if let Some(state) = changes.into_iter().find(|change| change["type"] == "state" && predicate(change)) {
                return state;
            }
        }
        panic!("no matching state within 60 s: {:#?}", self.changes)
    }

    fn collect_field(&self, kind: &str, key: &str) -> Vec<Value> {
        let matches = self.changes.iter().filter(|change| change["type"] == kind);
        matches.filter_map(|change| change.get(key).cloned()).collect()
    }
}

fn is_turn_finished(state: &Value) -> bool {
    state["activity"] == "idle" && state["title"] != ""
}

/// Returns the `text` of each entry in `state["returned"]`: the messages that the server restored to the draft.
fn get_returned_draft_texts(state: &Value) -> Vec<&str> {
    state["returned"].as_array().unwrap().iter().map(|entry| entry["text"].as_str().unwrap()).collect()
}

fn build_blocking_command_call() -> ScriptedReply {
    call_tool(
        "bash",
        json!({"command": "echo $$ > pid; echo waiting; until [ -e go ]; do sleep 0.05; done; touch finished"}),
    )
}

#[test]
fn page_receives_redacted_tool_output() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("cat app.log"), build_text_reply("done")]);
    let token = crate::secrets::generate_token(0, 36);
    env.write_file("app.log", format!("using ghp_{token}\n"));
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let mut tab = web.open_tab(&session);
    web.send_message(&session, "go");
    tab.wait_for_state(is_turn_finished);
    let changes = json!(tab.changes).to_string();
    assert_contains(&changes, &format!("using {}", crate::secrets::PLACEHOLDER));
    assert_not_contains(&changes, &token);
}

#[test]
fn request_with_invalid_token_host_or_origin_is_forbidden() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let web = WebServer::start(&env, &["web"]);
    let (WebServer { host, token, .. }, session) = (&web, web.create_session());
    assert!(host.starts_with("127.0.0.1:") && token.len() == 32 && *token != WebServer::start(&env, &["web"]).token);
    let post_request = web.format_request("POST", &session, r#"{"action": "send", "text": "hi"}"#);
    let get_paths = ["", "app.js", "sessions", "models", "endpoints", &format!("{session}/events")];
    for request in get_paths.map(|path| web.format_request("GET", path, "")).iter().chain([&post_request]) {
        let with_origin = |origin: &str| request.replace("Host:", &format!("Origin: {origin}\r\nHost:"));
        for unauthorized_request in [
            request.replace(&format!("/{token}"), ""),
            request.replace(token, &token[..31]),
            request.replace(token, &"0".repeat(32)),
            request.replace(host, "localhost.example.com"),
            request.replace("Host:", "Was:"),
            with_origin("http://example.com"),
            with_origin("http://127.0.0.1:1"),
            with_origin("null"),
        ] {
            let response = web.send_raw_request(&unauthorized_request);
            assert!(response.starts_with("HTTP/1.1 403"), "{unauthorized_request}\n{response}");
            assert_eq!(response.split_once("\r\n\r\n").unwrap().1.lines().count(), 1);
            assert_not_contains(&response, token);
        }
    }
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn tunneled_request_receives_page_with_security_headers() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web"]);
    let host = &web.host;

    // Simulate a tunnel from another local port.
    let page = web.send_raw_request(
        &web.format_request("GET", "", "").replace(host, "localhost:8000\r\nOrigin: http://localhost:8000"),
    );
    ["200 OK", "<title>", "default-src 'none'", "frame-ancestors 'none'", "Referrer-Policy: no-referrer"]
        .iter()
        .for_each(|expected| assert_contains(&page, expected));
}

#[test]
fn invalid_requests_are_rejected_while_idle_connections_are_open() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let _idle_connections = [(); 20].map(|()| web.open_connection("GET /"));
    let post = |body: &str| web.format_request("POST", &session, body);
    for (request, status, expected_message) in [
        ("\0\u{1}\r\n\r\n".to_owned(), 400, "not HTTP"),
        (format!("GET /{}", "a".repeat(100_000)), 431, "32 KiB"),
        (post("").replace("Length: 0", "Length: 99999999999"), 413, "4 MiB"),
        (post(&"x".repeat(5 << 20)), 413, "4 MiB"),
        (post("").replace("Content-Length: 0", "Transfer-Encoding: chunked"), 411, "Content-Length"),
        (post("{"), 400, "JSON"),
        (post(r#"{"action": "dance"}"#), 400, "dance"),
        (post(r#"{"action": "level", "level": "wild"}"#), 400, "yolo"),
        (post(r#"{"action": "answer", "number": 1, "choice": "once"}"#), 409, "no longer open"),
        (web.format_request("POST", "sessions/nope", r#"{"action": "interrupt"}"#), 400, "no session"),
        (web.format_request("POST", "sessions/..%2FCargo", r#"{"action": "interrupt"}"#), 400, "no session"),
        (web.format_request("GET", &format!("{session}/events"), ""), 426, "WebSocket"),
        (web.format_request("GET", "../Cargo.toml", ""), 404, "nothing"),
        (
            web.format_request("POST", "endpoints", r#"{"set": "disabled", "id": "nope", "value": true}"#),
            400,
            "no provider",
        ),
    ] {
        let response = web.send_raw_request(&request);
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert_contains(&response, expected_message);
    }
}

#[test]
fn port_in_use_is_usage_error() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web"]);
    env.run_hame(&["web", "--port", web.host.split(':').nth(1).unwrap()])
        .code(2)
        .assert_stderr_contains("choose another");
}

#[test]
fn websocket_for_unknown_session_reports_error() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web"]);
    assert_contains(&web.open_tab("sessions/nope").read_message()[0]["message"].to_string(), "no session");
}

#[test]
fn session_without_model_shows_warning() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let mut tab = web.open_tab(&session);
    assert_contains(tab.wait_for_state(|_| true)["warning"].as_str().unwrap(), "no model is connected");
}

#[test]
fn turn_runs_without_tab_and_consumes_queue() {
    let (env, server) = TestEnvironment::with_model([build_blocking_command_call(), build_text_reply("*Done.*")]);
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    web.send_message(&session, "wait");
    let number = web.open_tab(&session).wait_for_state(|state| state["activity"] == "waiting")["question"].take();
    web.request_json(&session, json!({"action": "answer", "number": number, "choice": "once"}));
    ["also this", "not this", "/name waited"].iter().for_each(|text| web.send_message(&session, text));
    let state = web.open_tab(&session).wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    web.request_json(&session, json!({"action": "unqueue", "number": state["queue"][1]["number"]}));
    assert_eq!(get_returned_draft_texts(&web.open_tab(&session).wait_for_state(|_| true)), ["not this"]);
    env.write_file("go", "");
    wait_until("the command has run", || web.request_json("sessions", Value::Null)["sessions"][0]["title"] == "waited");

    let mut tab = web.open_tab(&session);
    tab.wait_for_state(is_turn_finished);
    assert_eq!(tab.collect_field("user", "content"), ["wait", "also this", "/name waited"]);
    assert_eq!(tab.collect_field("text", "whole")[0], json!([{"tag": "p"}, {"tag": "em"}, "Done.", null, null]));
    assert_contains(&server.get_last_request().get_text_by_role("user"), "also this");
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn interrupt_kills_running_command_and_returns_queue() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    let mut tab = web.open_tab(&session);
    web.send_message(&session, "wait");
    tab.wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    web.send_message(&session, "queued");
    web.request_json(&session, json!({"action": "interrupt"}));
    assert_eq!(get_returned_draft_texts(&tab.wait_for_state(is_turn_finished)), ["queued"]);
    assert_eq!(tab.collect_field("error", "kind"), ["interrupted"]);
    assert!(!is_process_running(&env.read_file("pid")));
}

#[test]
fn server_shutdown_kills_running_command() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    let mut tab = web.open_tab(&session);
    web.send_message(&session, "wait again");
    tab.wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    drop(web);
    assert!(!is_process_running(&env.read_file("pid")));
}

#[test]
fn viewed_session_is_locked_until_tab_closes() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let id =
        env.run_hame(&["--jsonl", "hi \u{202e}there"]).success().parse_events()[0]["id"].as_str().unwrap().to_owned();
    let web = WebServer::start(&env, &["web", "-c"]);
    assert!(web.url.ends_with(&format!("/#{id}")));
    // Exceeding the open-session limit evicts idle sessions.
    let mut tab = web.open_tab(&format!("sessions/{id}"));
    (0..40).for_each(|_| drop(web.create_session()));
    tab.wait_for_state(is_turn_finished);
    assert_eq!(tab.collect_field("user", "content"), ["hi \\u{202e}there"]);
    env.run_hame(&["-p", "-c", "again"]).failure().assert_stderr_contains("open in another process");
    drop(tab);
    wait_until("the session is free", || env.run_hame(&["-p", "-c", "again"]).get_output().status.success());
}

#[test]
fn documented_web_commands_serve_page() {
    let env = TestEnvironment::new();
    let examples = include_str!("../../man/web.md").lines().filter_map(|line| match line.split_once("&& ") {
        Some((_, remote)) => remote.strip_prefix("hame ")?.strip_suffix('\''),
        None => line.strip_prefix("hame "),
    });
    let checked_examples = examples.map(|example| {
        let web = WebServer::start(&env, &example.replace("7420", "0").split(' ').collect::<Vec<_>>());
        assert_contains(&web.send_raw_request(&web.format_request("GET", "", "")), "<title>");
    });
    assert_eq!(checked_examples.count(), 4);
}

#[test]
fn demo_runs_in_each_session_and_leaves_no_files() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web", "--demo"]);
    for _ in 0..2 {
        let session = web.create_session();
        web.request_json(&session, json!({"action": "level", "level": "yolo"}));
        web.send_message(&session, "go");
        let mut tab = web.open_tab(&session);
        tab.wait_for_state(is_turn_finished);
        assert_eq!(tab.collect_field("tool_end", "status"), ["failed", "done", "done", "done"]);
    }
    assert_eq!(web.request_json("sessions", Value::Null)["sessions"].as_array().unwrap().len(), 2);
    drop(web);
    assert_eq!(["home", "tmp"].map(|directory| env.root.join(directory).read_dir().unwrap().count()), [0, 0]);
}
