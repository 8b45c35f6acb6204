//! Turn completion: a turn ends with a valid answer or with an error that states the cause.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn repeated_call_with_same_result_warns_then_stops_turn() {
    let (env, server) = TestEnvironment::with_model([build_read_tool_call("a")]);
    env.write_file("a", "one\n");
    env.run_hame(&["-p", "go"]).code(5).assert_stderr_contains("same read call 5 times, with the same result");
    let warned: Vec<_> = server
        .get_requests()
        .iter()
        .map(|request| request.get_text_by_role("user").contains("keep repeating"))
        .collect();
    assert_eq!(warned, [false, false, false, true, true]);
}

#[test]
fn alternating_calls_are_detected_as_loop() {
    let server = MockServer::with_script(|_, request_index| build_read_tool_call(["a", "b"][request_index % 2]));
    let mut env = TestEnvironment::new();
    env.write_file("a", "one\n");
    env.write_file("b", "two\n");
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--max-turns", "30"]).code(5).assert_stderr_contains("same read call");
}

#[test]
fn repeated_call_with_changing_result_is_not_loop() {
    let rounds = (0..7).map(|_| build_bash_tool_call("echo x >> log; wc -l < log"));
    TestEnvironment::new().run_scripted_turn(&["--yolo"], rounds).0.success();
}

#[test]
fn waiting_for_task_is_loop_only_after_task_exits() {
    let build_wait_call = || call_tool("task", json!({"action": "wait", "id": 1, "timeout": 0.01}));
    let start = call_tool("bash", json!({"command": "sleep 100", "background": true}));
    let kill = call_tool("task", json!({"action": "kill", "id": 1}));
    let build_wait_calls =
        || (0..6).map(|_| build_wait_call()).chain((0..6).map(|_| build_bash_tool_call("sleep 0.01")));
    TestEnvironment::new()
        .run_scripted_turn(&["--yolo"], [start.clone()].into_iter().chain(build_wait_calls()).chain([kill.clone()]))
        .0
        .success();
    TestEnvironment::new()
        .run_scripted_turn(&["--yolo"], [start, kill].into_iter().chain(build_wait_calls()))
        .0
        .code(5)
        .assert_stderr_contains("same task call");
}

#[test]
fn tool_call_printed_as_text_is_requested_again() {
    let text_calls = [
        "<tool_call>\n{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}\n</tool_call>",
        "Let me look. <function=read><parameter=path>a</parameter></function>",
        "I will read it:\n```json\n{\n  \"name\": \"read\",\n  \"parameters\": {\"path\": \"a\"}\n}\n```",
        "[{\"type\": \"function\", \"function\": {\"name\": \"read\", \"arguments\": \"{}\"}}]",
        "[TOOL_CALLS]read[ARGS]{\"path\": \"a\"}",
    ];
    for text_call in text_calls {
        let (env, server) = TestEnvironment::with_model([
            build_text_reply(text_call),
            build_read_tool_call("a"),
            build_text_reply("it says one"),
        ]);
        env.write_file("a", "one\n");
        env.run_hame(&["-p", "go"])
            .success()
            .stdout_eq("it says one\n")
            .assert_stderr_contains("printed a tool call as text");
        assert_contains(&server.get_requests()[1].get_text_by_role("user"), "Send it again");
        TestEnvironment::with_model([build_text_reply(text_call)]).0.run_hame(&["-p", "go"]).code(4).stdout_eq("");
    }
}

#[test]
fn answer_mentioning_tool_call_syntax_is_accepted() {
    let answers = [
        "Qwen wraps a call in `<tool_call>` tags.",
        "Like this:\n```\n<tool_call>{}</tool_call>\n```",
        "{\"name\": \"get_weather\", \"parameters\": {\"type\": \"object\"}}",
        "Send\n```json\n{\"name\": \"read\", \"arguments\": {}}\n```\nand it reads.",
    ];
    for answer in answers {
        let (env, server) = TestEnvironment::with_model([build_text_reply(answer)]);
        assert_eq!(env.run_hame(&["-p", "go"]).success().get_stdout(), format!("{answer}\n"));
        assert_eq!(server.count_requests(), 1);
    }
}

fn build_verdict_schema() -> Value {
    json!({
        "type": "object",
        "properties": {"passes": {"type": "boolean"}, "files": {"type": "array", "items": {"$ref": "#/$defs/file"}}},
        "required": ["passes"],
        "additionalProperties": false,
        "$defs": {"file": {"type": "string", "pattern": "\\.rs$"}},
    })
}

#[test]
fn answer_is_retried_until_it_matches_schema() {
    for protocol in PROTOCOLS {
        let server = MockServer::start([
            build_text_reply("It passes."),
            build_text_reply(r#"{"files": ["a.rs", "b.py"], "extra": 1}"#),
            build_text_reply("```json\n{\"passes\": true, \"files\": [\"a.rs\"]}\n```"),
        ]);
        let env = TestEnvironment::new();
        env.connect_with_protocol(&server, protocol, 100_000, json!({}));
        env.write_file("schema.json", format!("\u{feff}{:#}", build_verdict_schema()).replace('\n', "\r\n"));
        let run = env.run_hame(&["-p", "go", "--schema", "schema.json"]).success();
        assert_eq!(run.get_stdout(), "{\"passes\": true, \"files\": [\"a.rs\"]}\n");
        let user_text = server.get_last_request().get_text_by_role("user");
        for expected in [
            "\"required\":[\"passes\"]",
            "not JSON",
            "$.files[1]: must match",
            "$.extra: is not",
            "$.passes: is missing",
        ] {
            assert_contains(&user_text, expected);
        }
    }
}

#[test]
fn persistent_schema_mismatch_fails_with_empty_stdout() {
    let (env, server) = TestEnvironment::with_model([build_text_reply(r#"{"passes": "yes"}"#)]);
    env.write_file("schema.json", build_verdict_schema().to_string());
    env.run_hame(&["-p", "go", "--schema", "schema.json"])
        .code(1)
        .stdout_eq("")
        .assert_stderr_contains("$.passes: must have the type");
    assert_eq!(server.count_requests(), 4);
}

#[test]
fn invalid_schema_is_rejected_before_request() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("{}")]);
    let schemas = [
        ("{", "the file is not JSON"),
        (r#"{"type": "text"}"#, "`type` cannot be"),
        (r#"{"items": {"$ref": "other.json"}}"#, "not in this file"),
        (r#"{"properties": {"a": {"unevaluatedProperties": false}}}"#, "not supported"),
        (r#"{"pattern": "(?=a)"}"#, "not supported"),
    ];
    for (schema, expected_message) in schemas {
        env.write_file("schema.json", schema);
        env.run_hame(&["-p", "go", "--schema", "schema.json"]).code(2).assert_stderr_contains(expected_message);
    }
    env.run_hame(&["-p", "go", "--schema", "missing.json"]).code(2).assert_stderr_contains("missing.json");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn exponential_schema_validation_is_aborted() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("{}")]);
    env.write_file("schema.json", r##"{"allOf": [{"$ref": "#"}, {"$ref": "#"}]}"##);
    env.run_hame(&["-p", "go", "--schema", "schema.json"])
        .code(1)
        .assert_stderr_contains("validation exceeded the limit");
}

#[test]
fn ask_tool_is_offered_only_in_interactive_sessions() {
    let question = call_tool("ask", json!({"question": "Which colour?", "options": ["red", "green"]}));
    let (env, server) = TestEnvironment::with_model([
        call_tool("agent", json!({"task": "look"})),
        build_text_reply("seen"),
        build_text_reply("done"),
    ]);
    let terminal = env.start_repl("line", &[]);
    terminal.submit_line("go", "done").send_keys("/quit\r").wait_for_exit();
    let has_ask_tool: Vec<_> =
        server.get_requests().iter().map(|request| request.get_tool_names().contains(&"ask")).collect();
    assert_eq!(has_ask_tool, [true, false, true], "the second request is the sub-agent's");

    // A non-interactive resume keeps the session's tool list, so the prompt cache stays valid.
    let mut env = env;
    let (run, results) = env.run_scripted_turn(&["-c"], [question.clone()]);
    run.success();
    assert_contains(results.last().unwrap(), "No answer came");
    assert_contains(&env.run_scripted_turn(&[], [question]).1[0], "There is no tool `ask`");
}

#[test]
fn interrupt_during_before_finish_approval_exits_130() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("all done")]);
    env.write_settings(&json!({"hooks": {"beforeFinish": "touch checked"}}));
    // There is no sandbox in the home directory, so the hook needs approval.
    let terminal =
        env.spawn_in_terminal("xterm", (100, 30), &[HAME_BINARY, "-p", "go", "--cwd", env.home.to_str().unwrap()]);
    terminal.wait_for_text("Allow beforeFinish hook?").send_keys("\x03");
    assert_eq!(terminal.wait_for_exit(), 130);
    assert!(!env.home.join("checked").exists());
}

#[test]
fn mentions_report_attached_and_missing_files() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("a.txt", "one\ntwo\n");
    let run = env.run_hame(&["-p", "compare @a.txt with @b.txt, for me@example.com"]).success();
    run.stderr_eq("hame: nothing was attached for @b.txt: there is no such file\nhame: attached a.txt (2 lines)\n");
}

#[test]
fn custom_tool_can_replace_ask_fetch_or_search() {
    for name in ["ask", "fetch", "search"] {
        let mut env = TestEnvironment::new();
        env.write_settings(
            &json!({"tools": {name: {"description": "Mine", "command": "echo my own", "readOnly": true}}}),
        );
        assert_eq!(env.run_scripted_turn(&[], [call_tool(name, json!({"anything": 1}))]).1, ["my own"]);
    }
}
