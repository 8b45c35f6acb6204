//! The MCP client, tested against a shell-script server with configurable faults.

mod configuration;
mod http;
mod inputs;
mod oauth;
mod official;

use hame::agent::{AppDirectories, CancellationToken, Options, Session, Setup};
use hame::context::{ErrorKind, NullOutput, ToolCall};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Returns the configuration of a `server.sh` server. The script lists the values of `behavior`.
fn build_server_config(env: &TestEnvironment, name: &str, behavior: &str) -> Value {
    let script = env.write_file("../server.sh", include_str!("mcp/server.sh"));
    json!({"command": "sh", "args": [script, name, behavior], "cwd": "."})
}

/// Sets a 4 s timeout on `server`, for tests that expect the timeout to expire.
fn with_short_timeout(mut server: Value) -> Value {
    server["timeoutSeconds"] = 4.into();
    server
}

/// Returns an environment with one conforming server, `s`.
fn create_single_server_environment() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": build_server_config(&env, "s", "")}}));
    env
}

/// Converts `step` to `mcp` tool arguments. `step` is `SERVER/TOOL`, or `SERVER` to list tools, optionally followed by
/// a space and JSON arguments.
fn parse_step(step: &str) -> Value {
    let (target, arguments) = step.split_once(' ').unwrap_or((step, "null"));
    let (server, tool) = target.split_once('/').map_or((target, None), |(server, tool)| (server, Some(tool)));
    json!({"server": server, "tool": tool, "arguments": serde_json::from_str::<Value>(arguments).unwrap()})
}

/// Connects a model that makes one `mcp` call per step.
fn connect_mcp_model(env: &mut TestEnvironment, steps: &[&str]) -> MockServer {
    let server = MockServer::start(
        steps.iter().map(|step| call_tool("mcp", parse_step(step))).chain([build_text_reply("done")]),
    );
    env.connect_server(&server);
    server
}

/// Runs `steps` and returns the tool result of each.
#[track_caller]
fn run_mcp_steps<const N: usize>(env: &mut TestEnvironment, steps: [&str; N]) -> [String; N] {
    let server = connect_mcp_model(env, &steps);
    env.run_hame(&["-p", "go", "--allow", "mcp"]).success();
    server.get_last_request().get_tool_results().try_into().unwrap()
}

/// Opens a library session without a model, to test code paths that only long-lived front ends execute.
fn open_session(env: &TestEnvironment) -> Session {
    let [home, settings, state] = ["", "settings", "state"].map(|directory| env.home.join(directory));
    let (cwd, directories) = (Some(env.project.clone()), Some(AppDirectories { home, settings, state }));
    let options = Options { cwd, directories, allow: vec!["mcp".into()], ..Options::default() };
    Session::open_without_model(Setup::load(options).unwrap()).unwrap()
}

fn execute_step(session: &mut Session, step: &str) -> hame::context::Result<String> {
    let call = ToolCall { id: "step".into(), name: "mcp".into(), arguments: parse_step(step).to_string() };
    session.call_tool(&call, &NullOutput).map(|(result, _)| result.content)
}

fn wait_for_processes_to_exit(env: &TestEnvironment, pid_file: &str) {
    assert!(!env.read_file(pid_file).is_empty());
    env.read_file(pid_file).lines().for_each(|pid| wait_until("the server ends", || !is_process_running(pid)));
}

#[test]
fn servers_add_one_tool_and_start_lazily() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("hi")]);
    let disabled_config = json!({"command": "sh", "disabled": true});
    env.write_settings(&json!({"mcpServers": {"off": disabled_config}}));
    env.run_hame(&["-p", "go"]).success();
    let baseline_request = server.get_last_request();
    assert!(!baseline_request.get_tool_names().contains(&"mcp"));

    let mut notes = build_server_config(&env, "notes", "");
    notes["description"] = "My notes".into();
    env.write_settings(&json!({"mcpServers": {"notes": notes, "other": build_server_config(&env, "other", ""), "off": disabled_config}}));
    env.run_hame(&["-p", "go"]).success();
    let mcp_request = server.get_last_request();
    assert_eq!(
        (mcp_request.get_tool_names().len(), mcp_request.get_system_prompt()),
        (baseline_request.get_tool_names().len() + 1, baseline_request.get_system_prompt())
    );
    assert_contains(&mcp_request.body["tools"].to_string(), r#"Servers:\n- notes: My notes\n- other""#);
    assert!(!env.has_path("notes.pids") && !env.has_path("other.pids"));
}

#[test]
fn paginated_tool_list_and_calls_share_one_process() {
    let mut env = create_single_server_environment();
    let [list, first_result, second_result] =
        run_mcp_steps(&mut env, ["s", "s/count", r#"s/count "{\"as\": \"text\"}""#]);
    let tools = ["first", "second", "third"].map(|name| format!("\n\n{name}: About {name}.\n{{\"type\":\"object\"}}"));
    assert_eq!(list, format!("Be kind.\n\n3 tools.{}", tools.concat()));
    assert_eq!([first_result, second_result], ["call 1", "call 2"]);
    let log = env.read_file("s.log");
    assert_contains(&log, r#""arguments":{"as":"text"}"#);
    assert_contains(&log, "notifications/initialized");
    assert!(log.ends_with("input closed\n"), "{log}");
}

#[test]
fn long_tool_list_is_abbreviated_and_searchable() {
    let mut env = create_single_server_environment();
    let schema = json!({"type": "object", "description": "x".repeat(500)});
    let tools = (0..200).map(
        |index| json!({"name": format!("t{index}"), "description": format!("Kind{index}."), "inputSchema": schema}),
    );
    env.write_file("s.list", json!({"tools": Vec::from_iter(tools)}).to_string());
    let [full_list, matched_by_name, matched_by_description] =
        run_mcp_steps(&mut env, ["s", r#"s {"find": "t1, t150"}"#, r#"s {"find": "kind77"}"#]);
    assert!(
        (0..200).all(|index| full_list.contains(&format!("\nt{index}: Kind{index}.")))
            && full_list.contains(r#"{"find""#),
        "{full_list}"
    );
    assert_eq!(matched_by_name, format!("2 of 200 tools.\n\nt1: Kind1.\n{schema}\n\nt150: Kind150.\n{schema}"));
    assert_eq!(matched_by_description, format!("1 of 200 tools.\n\nt77: Kind77.\n{schema}"));
}

#[test]
fn infinite_tool_list_pagination_fails() {
    let mut env = create_single_server_environment();
    env.write_file("s.list", json!({"tools": [], "nextCursor": "again"}).to_string());
    assert_contains(&run_mcp_steps(&mut env, ["s"])[0], "MCP server `s`: its list of tools does not end");
}

#[test]
fn handshake_negotiates_each_supported_revision() {
    let behaviors = ["stateless", "late", "ignores", "fragile", "2025-06-18", "2025-03-26", "2024-11-05", "2023-01-01"];
    let mut env = TestEnvironment::new();
    let servers: Value =
        behaviors.iter().map(|behavior| (*behavior, build_server_config(&env, behavior, behavior))).collect();
    env.write_settings(&json!({"mcpServers": servers}));
    let steps = behaviors.map(|behavior| format!("{behavior}/count"));
    let [supported @ .., unsupported] = run_mcp_steps(&mut env, steps.each_ref().map(String::as_str));
    assert_eq!(supported, ["call 1"; 7]);
    assert_contains(&unsupported, "it uses protocol revision `2023-01-01`; hame supports 2026-07-28, 2025-11-25");
    for (behavior, is_stateless) in [("stateless", true), ("late", true), ("ignores", false)] {
        let log = env.read_file(&format!("{behavior}.log"));
        let call = log.lines().find(|line| line.contains("tools/call")).unwrap();
        assert_eq!(call.contains(r#""io.modelcontextprotocol/protocolVersion":"2026-07-28""#), is_stateless);
    }
}

#[test]
fn server_ping_and_input_required_result_are_handled() {
    let mut env = create_single_server_environment();
    assert_eq!(run_mcp_steps(&mut env, ["s/ask", "s/halves"]), ["asked", "both halves"]);
    let replies: Vec<Value> =
        env.read_file("s.replies").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replies[0], json!({"jsonrpc": "2.0", "id": "a", "result": {}}));
    assert_eq!(replies[1]["error"]["code"], -32601);
}

#[test]
fn image_result_is_sent_with_detected_media_type() {
    let mut env = create_single_server_environment();
    let server = connect_mcp_model(&mut env, &["s/image"]);
    env.run_hame(&["-p", "go", "--allow", "mcp"]).success();
    // The server declared the PNG as `image/jpeg`, which the provider would reject.
    assert_contains(&server.get_last_request().body.to_string(), r#""media_type":"image/png","data":"iVBOR"#);
}

#[test]
fn image_result_is_omitted_for_text_only_model() {
    let mut env = create_single_server_environment();
    let server = connect_mcp_model(&mut env, &["s/image"]);
    env.run_hame(&["-p", "go", "--allow", "mcp", "--base-url", &server.url, "--model", "blind"]).success();
    assert_eq!(
        server.get_last_request().get_tool_results(),
        ["[an image, left out: blind is not known to see images]"]
    );
}

#[test]
fn content_types_are_rendered_as_text_or_placeholder() {
    let env = create_single_server_environment();
    let render_result = |result: Value| {
        env.write_file("s.result", result.to_string());
        env.run_hame(&["tool", "mcp", "server=s", "tool=canned", "--allow", "mcp", "--json"]).parse_events().remove(0)
    };
    let content = json!([
        {"type": "text", "text": "plain"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a://1", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "a://2", "blob": "aGk="}},
        {"type": "resource", "resource": {"uri": "a://3", "blob": "AAAA", "mimeType": "x/y"}},
        {"type": "resource_link", "uri": "a://4", "name": "four"},
    ]);
    assert_eq!(
        render_result(json!({"content": content, "structuredContent": {"result": "plain"}}))["content"],
        "plain\n[an image, left out: it is not a PNG, JPEG, GIF or WebP]\n\
         [`audio` content, left out: it cannot be shown]\n[a://1]\ninside\n[a://2]\nhi\n\
         [a://3, left out: it is binary (x/y)]\n[link to four: a://4]\n\
         To open a link, call the tool `resources:read` with {\"uri\": URI}."
    );
    assert_eq!(render_result(json!({"content": 7, "structuredContent": {"n": 1}}))["content"], r#"{"n":1}"#);
    let long = render_result(json!({"content": [{"type": "text", "text": "line\n".repeat(50_000)}], "isError": true}));
    assert_eq!(long["is_error"], true);
    assert_contains(long["content"].as_str().unwrap(), "bytes left out. The whole output is in");
    assert_contains(render_result(json!(null))["content"].as_str().unwrap(), "neither a result nor an error");
}

#[test]
fn invalid_call_returns_error_without_restarting_server() {
    let mut env = create_single_server_environment();
    let [_, tool, server, invalid_arguments, after] =
        run_mcp_steps(&mut env, ["s/count", "s/nope", "t/count", "s/count [1]", "s/count"]);
    assert_eq!(tool, "MCP server `s`: error -32602: Unknown tool");
    assert_eq!(server, "There is no MCP server `t`. The servers are: s.");
    assert_contains(&invalid_arguments, "must be an object");
    assert_eq!(after, "call 2");
}

#[test]
fn server_startup_failure_does_not_affect_other_servers() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {
        "crashes": build_server_config(&env, "crashes", "crashes"),
        "mute": with_short_timeout(build_server_config(&env, "mute", "mute")),
        "absent": {"command": "no-such-program -y"},
        "empty": {},
        "old": {"type": "websocket", "url": "ws://unused.invalid"},
        "unset": {"command": "${NOT_SET}"},
        "s": build_server_config(&env, "s", ""),
    }}));
    let [crashes, mute, absent, empty, old, unset, healthy] =
        run_mcp_steps(&mut env, ["crashes", "mute", "absent", "empty", "old", "unset", "s/count"]);
    assert_eq!(
        crashes,
        "MCP server `crashes`: the process terminated (exit code 3), after printing:\nno database here"
    );
    assert_contains(&mute, "MCP server `mute`: it timed out after 4 s");
    assert_contains(&mute, "waiting for a lock");
    assert_contains(&absent, "Its arguments belong in `args`");
    assert_contains(&empty, "need a `command` or a `url`");
    assert_contains(&old, "must be `stdio`, `http` or `sse`");
    assert_contains(&unset, "the variable NOT_SET, which is not set");
    assert_eq!(healthy, "call 1");
    wait_for_processes_to_exit(&env, "mute.pids");
}

#[test]
fn crashed_or_hung_server_is_reported_and_restarted() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": with_short_timeout(build_server_config(&env, "s", "")), "t": build_server_config(&env, "t", "")}}));
    let [_, _, died, restarted, hung, restarted_again, other] =
        run_mcp_steps(&mut env, ["t/count", "s/count", "s/die", "s/count", "s/hang", "s/count", "t/count"]);
    assert_eq!(died, "MCP server `s`: the process terminated (exit code 7), after printing:\nout of cheese");
    assert_contains(&hung, "MCP server `s`: it timed out after 4 s");
    assert_eq!([restarted, restarted_again, other], ["call 1", "call 1", "call 2"]);
    wait_for_processes_to_exit(&env, "s.pids");
}

#[test]
fn late_response_to_timed_out_call_is_discarded() {
    let mut env = TestEnvironment::new();
    env.write_settings(
        &json!({"mcpServers": {"s": build_server_config(&env, "s", "")}, "timeouts": {"commandSeconds": 4}}),
    );
    let [_, slow, next] = run_mcp_steps(&mut env, ["s/count", "s/slow", "s/count"]);
    assert_contains(&slow, "it timed out after 4 s");
    assert_eq!(next, "call 2");
    assert_contains(&env.read_file("s.log"), r#""params":{"requestId":4,"reason":"timed out"}"#);
}

#[test]
fn unresponsive_server_is_restarted_after_interrupt() {
    let env = create_single_server_environment();
    let mut session = open_session(&env);
    let cancel = CancellationToken::get_current_token();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the call arrives", || env.has_path("s.log") && env.read_file("s.log").contains("hang"));
            cancel.cancel();
        });
        assert_eq!(execute_step(&mut session, "s/hang").unwrap_err().kind, ErrorKind::Interrupted);
    });
    cancel.reset();
    assert_eq!(execute_step(&mut session, "s/count").unwrap(), "call 1");
    assert_eq!(env.read_file("s.pids").lines().map(is_process_running).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn excessive_stderr_output_is_reported_once() {
    let mut env = create_single_server_environment();
    let server = connect_mcp_model(&mut env, &["s/shout", "s/shout"]);
    let stderr = env.run_hame(&["-p", "go", "--allow", "mcp"]).success().get_stderr();
    assert_eq!(stderr.matches("MCP server `s` floods stderr").count(), 1, "{stderr}");
    assert_not_contains(&stderr, "noise");
    assert_eq!(server.get_last_request().get_tool_results(), ["heard", "heard"]);
}

#[test]
fn unbounded_stdout_exceeds_timeout_or_line_limit() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": with_short_timeout(build_server_config(&env, "s", "")), "t": build_server_config(&env, "t", "")}}));
    let [invalid_lines, blank_lines, endless, after] =
        run_mcp_steps(&mut env, ["s/babble", "s/blanks", "t/endless", "t/count"]);
    assert_contains(&invalid_lines, "MCP server `s`: it timed out");
    assert_contains(&blank_lines, "MCP server `s`: it timed out");
    assert_eq!(endless, "MCP server `t`: a line is longer than the limit of 32 MiB");
    assert_eq!(after, "call 1");
}

#[test]
fn servers_terminate_when_hame_exits_or_is_killed() {
    for signal_number in [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::KILL)] {
        let mut env = create_single_server_environment();
        let _server =
            connect_mcp_model(&mut env, &["s/dig_in", if signal_number.is_some() { "s/slow" } else { "s/count" }]);
        let mut child = env.spawn_hame(&["-p", "go", "--allow", "mcp", "--no-stdin"]);
        if let Some(signal_number) = signal_number {
            wait_until("the call arrives", || env.has_path("s.log") && env.read_file("s.log").contains("slow"));
            assert!(env.read_file("s.pids").lines().all(is_process_running));
            send_signal(&child, signal_number);
        }
        let status = child.wait().unwrap();
        assert_eq!(env.read_file("s.pids").lines().count(), 2);
        wait_for_processes_to_exit(&env, "s.pids");
        if signal_number == Some(Signal::INT) {
            assert_eq!(status.code(), Some(130));
            assert_contains(&env.read_file("s.log"), r#""params":{"requestId":4,"reason":"the user interrupted"}"#);
        }
    }
}

#[test]
fn permission_rules_match_server_and_tool() {
    let env = TestEnvironment::new();
    let mut settings = build_server_config(&env, "s", "");
    settings["readOnly"] = json!(["image"]);
    env.write_settings(&json!({"mcpServers": {"s": settings}}));
    let run_mcp_tool = |flags: &[&str]| env.run_hame(&[&["tool", "mcp", "server=s"], flags].concat());
    run_mcp_tool(&["tool=count"]).code(6).assert_stderr_contains("--allow mcp:s/count");
    run_mcp_tool(&["tool=count", "--allow", "mcp:s/other"]).code(6);
    run_mcp_tool(&["tool=count", "--safe", "--allow", "mcp"]).failure().assert_stderr_contains("level is safe");
    run_mcp_tool(&["tool=count", "--yolo", "--deny", "mcp:*/count"]).failure().assert_stderr_contains("forbids it");
    run_mcp_tool(&["--deny", "mcp:s"]).failure().assert_stderr_contains("forbids it");
    run_mcp_tool(&["--deny", "mcp:s/*"]).failure().assert_stderr_contains("forbids it");
    assert!(!env.has_path("s.pids"));
    run_mcp_tool(&["tool=count", "--allow", "mcp:s/*"]).success().stdout_eq("call 1\n");
    run_mcp_tool(&["tool=image", "--safe"]).success();
    run_mcp_tool(&["--safe"]).success();
}

#[test]
fn sub_agents_share_one_server() {
    let mut env = create_single_server_environment();
    let task = json!({"task": "count"});
    let server = MockServer::with_script(move |request, _| match request.get_tool_results().first() {
        Some(result) => build_text_reply(result),
        None if request.get_tool_names().contains(&"agent") => {
            (0..3).fold(build_text_reply(""), |reply, _| reply.with_call("agent", task.clone()))
        }
        None => call_tool("mcp", parse_step("s/count")),
    });
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--allow", "mcp"]).success();
    let mut reports = server.get_last_request().get_tool_results();
    reports.sort();
    assert_eq!(reports, ["call 1", "call 2", "call 3"]);
}

#[test]
fn mcp_command_lists_server_states() {
    let mut env = TestEnvironment::new();
    let [crashes, idle, used] = [("crashes", "crashes"), ("idle", ""), ("used", "")]
        .map(|(name, behavior)| build_server_config(&env, name, behavior));
    let disabled_config = json!({"command": "sh", "disabled": true});
    env.write_settings(
        &json!({"mcpServers": {"crashes": crashes, "idle": idle, "off": disabled_config, "used": used}}),
    );
    let _server = connect_mcp_model(&mut env, &["crashes", "used"]);
    let stdout = env.build_hame_command(&["--mode", "line"]).stdin("go\n/mcp\n").assert().success().get_stdout();
    let rows: Vec<_> = stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let states: Vec<_> = rows.iter().skip_while(|row| !row.starts_with("crashes ")).take(4).collect();
    let expected = [
        "crashes failed: the process terminated (exit code 3), after printing: no database here",
        "idle not started; it starts on first use",
        "off disabled",
        "used connected: shell 1, protocol 2025-11-25, 3 tools",
    ];
    assert_eq!(states, expected, "{stdout}");
}

#[test]
fn progress_notification_extends_call_timeout() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"s": with_short_timeout(build_server_config(&env, "s", ""))}}));
    assert_eq!(run_mcp_steps(&mut env, ["s/steady"]), ["at last"]);
}

#[test]
fn structured_content_is_kept_unless_duplicated_by_text() {
    let env = create_single_server_environment();
    let cases = [
        (vec!["2 rows"], json!({"rows": [1, 2]}), "2 rows\n{\"rows\":[1,2]}\n"),
        (vec!["1"], json!({"errors": 1}), "1\n{\"errors\":1}\n"),
        (vec!["{ \"b\": 2, \"a\": 1 }"], json!({"a": 1, "b": 2}), "{ \"b\": 2, \"a\": 1 }\n"),
        (vec!["a", "2"], json!({"result": ["a", 2]}), "a\n2\n"),
        (vec!["a"], json!({"content": [{"type": "text", "text": "a"}]}), "a\n"),
    ];
    for (texts, structured, expected) in cases {
        let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        env.write_file("s.result", json!({"content": content, "structuredContent": structured}).to_string());
        assert_eq!(
            env.run_hame(&["tool", "mcp", "server=s", "tool=canned", "--allow", "mcp"]).success().get_stdout(),
            expected
        );
    }
}
