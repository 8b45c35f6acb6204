//! `hame acp`, tested from the client's side.

mod editors;
mod prompts;
mod rewind;
mod sessions;

use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const PIXEL_PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

struct AcpClient {
    child: Child,
    receiver: Receiver<Value>,
    /// Received messages that no `wait_for_message` call has consumed.
    pending_messages: Vec<Value>,
    last_request_id: u64,
    cwd: String,
}

impl AcpClient {
    fn start(env: &TestEnvironment, arguments: &[&str]) -> AcpClient {
        AcpClient::start_with_params(env, arguments, json!({"protocolVersion": 1}))
    }

    /// Starts hame with `arguments` and sends `initialize` with `initialize_params`.
    fn start_with_params(env: &TestEnvironment, arguments: &[&str], initialize_params: Value) -> AcpClient {
        let mut child = env.spawn_hame(arguments);
        let (stdout, (sender, receiver)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap().parse().unwrap())));
        let cwd = env.project.display().to_string();
        let mut client = AcpClient { child, receiver, pending_messages: Vec::new(), last_request_id: 0, cwd };
        assert_eq!(client.call_method("initialize", initialize_params)["result"]["protocolVersion"], 1);
        client
    }

    fn write_line(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.last_request_id += 1;
        self.write_line(json!({"jsonrpc": "2.0", "id": self.last_request_id, "method": method, "params": params}));
        self.last_request_id
    }

    #[track_caller]
    fn wait_for_message(&mut self, predicate: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.pending_messages.iter().position(&predicate) {
            return self.pending_messages.remove(index);
        }
        loop {
            match self.receiver.recv_timeout(Duration::from_secs(60)) {
                Ok(message) if predicate(&message) => return message,
                Ok(message) => self.pending_messages.push(message),
                Err(error) => panic!("{error} after {:#?}", self.pending_messages),
            }
        }
    }

    fn wait_for_response(&mut self, id: u64) -> Value {
        self.wait_for_message(|message| message["id"] == id && message["method"].is_null())
    }

    fn call_method(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.wait_for_response(id)
    }

    fn wait_for_update(&mut self, kind: &str) -> Value {
        self.wait_for_message(|message| message["params"]["update"]["sessionUpdate"] == kind)["params"]["update"].take()
    }

    fn create_session(&mut self) -> Value {
        self.call_method("session/new", json!({"cwd": self.cwd, "mcpServers": []}))["result"]["sessionId"].take()
    }

    fn start_prompt(&mut self, session: &Value, text: &str) -> u64 {
        self.send_request("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}))
    }

    fn wait_for_stop_reason(&mut self, id: u64) -> String {
        let response = self.wait_for_response(id);
        response["result"]["stopReason"].as_str().unwrap_or_else(|| panic!("{response}")).into()
    }

    /// Runs a turn to completion and returns the reply text.
    fn run_prompt(&mut self, session: &Value, text: &str) -> String {
        let id = self.start_prompt(session, text);
        assert_eq!(self.wait_for_stop_reason(id), "end_turn");
        self.take_text("agent_message_chunk")
    }

    fn take_text(&mut self, kind: &str) -> String {
        let chunks =
            self.pending_messages.extract_if(.., |message| message["params"]["update"]["sessionUpdate"] == kind);
        chunks.map(|chunk| chunk["params"]["update"]["content"]["text"].as_str().unwrap().to_owned()).collect()
    }

    fn wait_for_permission_request(&mut self) -> Value {
        self.wait_for_message(|message| message["method"] == "session/request_permission")
    }

    fn select_option(&mut self, permission_request: &Value, option: &str) {
        let outcome = json!({"outcome": "selected", "optionId": option});
        self.write_line(json!({"jsonrpc": "2.0", "id": permission_request["id"], "result": {"outcome": outcome}}));
    }

    fn cancel_turn(&mut self, session: &Value) {
        self.write_line(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}}));
    }
}

impl Drop for AcpClient {
    fn drop(&mut self) {
        // `wait` closes the child's stdin first.
        let status = self.child.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

fn build_write_call(path: &str) -> ScriptedReply {
    call_tool("write", json!({"path": path, "content": "new\n"}))
}

#[test]
#[ignore = "needs Node and the packages of tests/node"]
fn official_client_completes_turn_with_approval_and_cancel() {
    let edit = json!({"path": "greeting.txt", "old_string": "hello", "new_string": "hello, world"});
    let (env, _server) = TestEnvironment::with_model([
        call_tool("edit", edit).with_thinking("One word has to change."),
        build_text_reply("Changed the greeting."),
        call_tool("bash", json!({"command": "echo $$ > pid; echo started; sleep 600"})),
        build_text_reply("Yes."),
    ]);
    env.write_file("greeting.txt", "hello\n");
    env.run_node_script("acp.js", &[HAME_BINARY]);
    assert!(!is_process_running(&env.read_file("pid")));
}

#[test]
fn documented_editor_settings_start_agent() {
    let example = manual::find_example("acp", "agent_servers");
    let agent = &example.parse::<Value>().unwrap()["agent_servers"]["hame"];
    let arguments: Vec<_> =
        agent["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()).collect();
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let mut client = AcpClient::start(&env, &arguments);
    let session = client.create_session();
    assert_eq!(client.run_prompt(&session, "hi"), "Hello.");
    assert!(client.wait_for_update("usage_update")["cost"]["amount"].as_f64().unwrap() > 0.0);
    assert_eq!(client.wait_for_update("session_info_update")["title"], "hi");
}

#[test]
fn only_offered_allow_option_approves_and_mode_applies_immediately() {
    let (env, server) = TestEnvironment::with_model([
        build_write_call("a"),
        build_write_call("b"),
        build_write_call("c"),
        build_write_call("d"),
        build_write_call("e"),
        build_text_reply("Done."),
    ]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "write");
    let permission_request = client.wait_for_permission_request();
    let diff = json!({"type": "diff", "path": env.project.join("a"), "oldText": null, "newText": "new\n"});
    assert_eq!(permission_request["params"]["toolCall"]["content"][0], diff);
    client.select_option(&permission_request, "no");
    let permission_request = client.wait_for_permission_request();
    client.select_option(&permission_request, "edits");
    let permission_request = client.wait_for_permission_request();
    client.write_line(
        json!({"jsonrpc": "2.0", "id": permission_request["id"], "error": {"code": -32601, "message": "what?"}}),
    );
    let permission_request = client.wait_for_permission_request();
    client.call_method("session/set_mode", json!({"sessionId": session, "modeId": "edits"}));
    client.select_option(&permission_request, "once");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert_eq!(["a", "b", "c", "d", "e"].map(|path| env.has_path(path)), [false, false, false, true, true]);
    assert_contains(&server.get_last_request().get_tool_results()[0], "the user said no");
    assert_eq!(client.wait_for_update("current_mode_update")["currentModeId"], "edits");
}

#[test]
fn cancel_affects_only_its_own_session() {
    let stalled = ScriptedReply { stall_after: Some(4), ..build_text_reply("a reply that never ends") };
    let (env, _server) = TestEnvironment::with_model([build_write_call("a"), stalled, build_text_reply("Back.")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let (first, second) = (client.create_session(), client.create_session());
    let blocked_turn = client.start_prompt(&first, "write");
    let permission_request = client.wait_for_permission_request();
    let streaming_turn = client.start_prompt(&second, "talk");
    client.wait_for_update("agent_message_chunk");
    client.cancel_turn(&second);
    assert_eq!(client.wait_for_stop_reason(streaming_turn), "cancelled");
    assert!(client.run_prompt(&second, "again").ends_with("Back."));
    assert!(!client.pending_messages.iter().any(|message| message["id"] == blocked_turn));

    let queued_turn = client.start_prompt(&first, "this one has not started");
    client.cancel_turn(&first);
    client.select_option(&permission_request, "once");
    assert_eq!([client.wait_for_stop_reason(blocked_turn), client.wait_for_stop_reason(queued_turn)], ["cancelled"; 2]);
    assert_eq!(client.run_prompt(&first, "again"), "Back.");
    assert!(!env.has_path("a"));
}

#[test]
fn closing_stdin_kills_running_command() {
    let (env, _server) =
        TestEnvironment::with_model([call_tool("bash", json!({"command": "echo $$ > pid; echo up; sleep 600"}))]);
    let mut client = AcpClient::start(&env, &["acp", "--yolo"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "wait");
    assert_eq!(client.wait_for_update("tool_call_update")["content"][0]["content"]["text"], "```\nup\n```\n");
    drop(client.child.stdin.take());
    assert_eq!(client.wait_for_stop_reason(turn), "cancelled");
    assert!(!is_process_running(&env.read_file("pid")));
}

#[test]
fn loaded_cli_session_is_replayed_and_resumable() {
    let (env, server) = TestEnvironment::with_model([
        build_write_call("a").with_thinking("Hmm."),
        build_text_reply("Written."),
        build_text_reply("More."),
    ]);
    let id = env.run_hame(&["--jsonl", "--edits", "write a"]).success().parse_events()[0]["id"].clone();
    let mut client = AcpClient::start(&env, &["acp"]);
    let loaded = client.call_method("session/load", json!({"sessionId": id, "cwd": client.cwd, "mcpServers": []}));
    assert_eq!(loaded["result"]["modes"]["currentModeId"], "default");
    let kinds: Vec<_> = client
        .pending_messages
        .drain(..)
        .map(|mut message| message["params"]["update"]["sessionUpdate"].take())
        .collect();
    assert_eq!(
        kinds,
        ["user_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "agent_message_chunk"]
    );
    assert_eq!(client.run_prompt(&id, "more"), "More.");
    assert_contains(&server.get_last_request().get_text_by_role("assistant"), "Written.");
    assert_eq!(client.call_method("session/list", json!({}))["result"]["sessions"][0]["sessionId"], id);
}

#[test]
fn loaded_session_is_locked_until_closed() {
    let (env, _server) = TestEnvironment::with_model([
        build_write_call("a").with_thinking("Hmm."),
        build_text_reply("Written."),
        build_text_reply("More."),
    ]);
    let id = env.run_hame(&["--jsonl", "--edits", "write a"]).success().parse_events()[0]["id"].clone();
    let mut client = AcpClient::start(&env, &["acp"]);
    client.call_method("session/load", json!({"sessionId": id, "cwd": client.cwd, "mcpServers": []}));
    let resume = ["-p", "--resume", id.as_str().unwrap(), "hi"];
    env.run_hame(&resume).failure().assert_stderr_contains("open in another process");
    client.call_method("session/close", json!({"sessionId": id}));
    env.run_hame(&resume).success();
}

#[test]
fn session_delete_removes_session_from_list() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let id = client.create_session();
    client.run_prompt(&id, "hi");
    client.call_method("session/close", json!({"sessionId": id}));
    assert_eq!(client.call_method("session/list", json!({}))["result"]["sessions"][0]["sessionId"], id);
    client.call_method("session/delete", json!({"sessionId": id}));
    assert_eq!(client.call_method("session/list", json!({}))["result"]["sessions"], json!([]));
}

#[test]
fn prompt_attachments_reach_model_and_secret_file_prompts() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Seen.")]);
    env.write_file("my notes.txt", "from the disk");
    env.write_file(".env", "TOKEN=hidden");
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let build_uri = |name: &str| format!("file://{}/{name}", client.cwd);
    let prompt = json!([
        {"type": "text", "text": "compare"},
        {"type": "resource_link", "name": "notes", "uri": build_uri("my%20notes.txt")},
        {"type": "resource_link", "name": "env", "uri": build_uri(".env")},
        {"type": "resource", "resource": {"uri": build_uri("draft.rs#L1:2"), "text": "not saved yet"}},
        {"type": "image", "mimeType": "image/png", "data": PIXEL_PNG},
    ]);
    let turn = client.send_request("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    let permission_request = client.wait_for_permission_request();
    assert_eq!(
        permission_request["params"]["toolCall"]["toolCallId"],
        client.wait_for_update("tool_call")["toolCallId"]
    );
    client.select_option(&permission_request, "no");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    let request_body = server.get_last_request().body.to_string();
    ["from the disk", "not saved yet", PIXEL_PNG].iter().for_each(|text| assert_contains(&request_body, text));
    assert_not_contains(&request_body, "TOKEN=hidden");
}

#[test]
fn config_options_change_model_effort_and_mode() {
    let (env, server) =
        (TestEnvironment::new(), MockServer::start([build_write_call("a"), build_text_reply("Refused.")]));
    let models = json!({"m": {}, "other": {"efforts": ["low", "high"]}});
    env.write_settings(&json!({"model": "local/m", "providers": {"local": {"baseUrl": server.url, "models": models}}}));
    let mut client = AcpClient::start(&env, &["acp"]);
    let new_session = client.call_method("session/new", json!({"cwd": client.cwd, "mcpServers": []}))["result"].take();
    assert_contains(&new_session["configOptions"].to_string(), "local/other");
    let session = &new_session["sessionId"];
    for (option, value) in [("model", "local/other"), ("effort", "high"), ("mode", "safe")] {
        let response = client.call_method(
            "session/set_config_option",
            json!({"sessionId": session, "configId": option, "value": value}),
        );
        let options = response["result"]["configOptions"].as_array().unwrap();
        assert_eq!(options.iter().find(|candidate| candidate["id"] == option).unwrap()["currentValue"], value);
    }
    client.run_prompt(session, "write");
    let request = server.get_last_request();
    assert_eq!([&request.body["model"], &request.body["reasoning_effort"]], ["other", "high"]);
    assert_contains(&request.get_tool_results()[0], "safe");
}

#[test]
fn slash_commands_and_prompts_are_advertised_and_run() {
    let (env, server) = TestEnvironment::with_model([build_write_call("a"), build_text_reply("Written.")]);
    env.write_file("../home/settings/prompts/greet.md", "Say hello to $1.");
    let mut client = AcpClient::start(&env, &["acp", "--edits"]);
    let session = client.create_session();
    let available_commands = client.wait_for_update("available_commands_update")["availableCommands"].to_string();
    ["\"undo\"", "\"compact\"", "\"greet\""].iter().for_each(|name| assert_contains(&available_commands, name));
    client.run_prompt(&session, "/greet Ada");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Say hello to Ada.");
    assert_contains(&client.run_prompt(&session, "/diff"), "+new");
    assert_contains(&client.run_prompt(&session, "/undo"), "removed    a");
    assert!(!env.has_path("a"));
    client.run_prompt(&session, "/safe");
    assert_eq!(client.wait_for_update("current_mode_update")["currentModeId"], "safe");
    assert_not_contains(&available_commands, "\"quit\"");
    for (input, expected_message) in
        [("/quit", "only works in the terminal"), ("/undoo", "`/undo`"), ("/plan", "/plan TASK")]
    {
        let turn = client.start_prompt(&session, input);
        assert_contains(client.wait_for_response(turn)["error"]["message"].as_str().unwrap(), expected_message);
    }
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn client_mcp_servers_start_lazily_with_environment() {
    let script = r#"touch started
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *tools/list*) answer='"result":{"tools":[{"name":"word","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) answer='"result":{"content":[{"type":"text","text":"'$WORD'"}]}' ;;
    *) answer='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
done"#;
    let mcp_call = call_tool("mcp", json!({"server": "editor", "tool": "word", "arguments": {}}));
    let (env, server) = TestEnvironment::with_model([build_text_reply("Hello."), mcp_call, build_text_reply("Done.")]);
    let mut client = AcpClient::start(&env, &["acp", "--allow", "mcp"]);
    let variables = json!([{"name": "WORD", "value": "harness"}]);
    let servers =
        json!([{"name": "editor", "command": "sh", "args": [env.write_file("server.sh", script)], "env": variables}]);
    let session =
        client.call_method("session/new", json!({"cwd": client.cwd, "mcpServers": servers}))["result"]["sessionId"]
            .take();
    client.run_prompt(&session, "hi");
    assert!(!env.has_path("started"));
    client.run_prompt(&session, "use it");
    assert_eq!(server.get_last_request().get_tool_results(), ["harness"]);
}

#[test]
fn handler_calls_always_have_start_and_end_updates() {
    let env = TestEnvironment::new();
    let events = [
        json!({"type": "tool_end", "id": "unannounced"}),
        json!({"type": "tool_start", "id": "abandoned", "name": "look"}),
        json!({"type": "final", "content": "Handled."}),
    ];
    env.write_file("events", events.map(|event| format!("{event}\n")).concat());
    env.write_settings(&json!({"handler": ["sh", "-c", "while read -r _; do cat events; done"]}));
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    assert_eq!(client.run_prompt(&session, "hi"), "Handled.");
    for (id, status) in [("unannounced", "completed"), ("abandoned", "failed")] {
        let (start, end) = (client.wait_for_update("tool_call"), client.wait_for_update("tool_call_update"));
        assert_eq!([&start["toolCallId"], &end["toolCallId"], &end["status"]], [id, id, status]);
    }
}

#[test]
fn limits_are_reported_as_stop_reasons() {
    let (env, _server) = TestEnvironment::with_model([
        call_tool("ls", json!({})),
        ScriptedReply { truncated: true, ..build_text_reply("cut") },
    ]);
    let mut client = AcpClient::start(&env, &["acp", "--max-turns", "1"]);
    let session = client.create_session();
    for expected in ["max_turn_requests", "max_tokens"] {
        let turn = client.start_prompt(&session, "go");
        assert_eq!(client.wait_for_stop_reason(turn), expected);
    }
}

#[test]
fn missing_key_returns_auth_error_until_login() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    server.add_json_route("/v1/models", json!({"data": []}));
    env.remove_var("ANTHROPIC_API_KEY");
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "hi");
    assert_eq!(client.wait_for_response(turn)["error"]["code"], -32000);
    env.build_hame_command(&["acp", "--login", "anthropic"]).stdin(FAKE_API_KEY).assert().success();
    assert_eq!(client.run_prompt(&session, "hi"), "Hello.");
}

#[test]
fn invalid_messages_return_errors_and_keep_connection() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    for (line, code) in [("{oops", -32700), (&"[".repeat(100_000), -32700), ("[]", -32600), ("{}", -32600)] {
        client.write_line(line);
        assert_eq!(client.wait_for_message(|message| message["error"].is_object())["error"]["code"], code);
    }
    let build_prompt_params = |block: Value| json!({"sessionId": session, "prompt": [block]});
    for (method, params, code, expected_message) in [
        ("session/dance", json!({}), -32601, "session/dance"),
        ("session/new", json!(7), -32602, "parameters"),
        ("session/new", json!({"cwd": "here"}), -32602, "absolute"),
        ("session/load", json!({"cwd": client.cwd, "sessionId": "nope"}), -32002, "nope"),
        ("session/list", json!({"cursor": "x"}), -32602, "cursor"),
        ("session/prompt", json!({"sessionId": "nope", "prompt": []}), -32002, "session/new"),
        ("session/prompt", build_prompt_params(json!({"type": "audio", "data": ""})), -32602, "audio"),
        ("session/prompt", build_prompt_params(json!({"type": "image", "data": "aGk="})), -32602, "PNG"),
        ("session/prompt", build_prompt_params(json!({"type": "text", "text": " "})), -32602, "empty"),
        ("session/set_mode", json!({"sessionId": session, "modeId": "wild"}), -32602, "yolo"),
    ] {
        let error = client.call_method(method, params)["error"].take();
        assert_eq!(error["code"], code, "{error}");
        assert_contains(error["message"].as_str().unwrap(), expected_message);
    }
    assert_eq!(client.run_prompt(&session, "hi"), "Hello.");
}

#[test]
fn oversized_message_is_rejected() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    env.build_hame_command(&["acp"])
        .stdin("x".repeat((32 << 20) + 1))
        .assert()
        .code(1)
        .assert_stderr_contains("limit of 32 MiB");
}
