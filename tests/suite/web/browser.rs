//! Tests the web page in Chromium. Each test supplies the model replies for one scenario in `tests/node/web.js`.

use super::*;

/// Runs `scenario` against `hame web` started with `flags`.
#[track_caller]
fn run_browser_scenario(env: &TestEnvironment, scenario: &str, flags: &[&str]) {
    let web = WebServer::start(env, &[&["web"], flags].concat());
    env.run_node_script("web.js", &[scenario, &web.url, HAME_BINARY]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn page_reload_preserves_edit_and_approval() {
    let edit = call_tool("edit", json!({"path": "greeting.txt", "old_string": "hello", "new_string": "hello, world"}));
    let (env, server) =
        TestEnvironment::with_model([edit, build_blocking_command_call(), build_text_reply("It is **done**.")]);
    env.write_file("greeting.txt", "hello\n");
    run_browser_scenario(&env, "edit", &[]);
    assert_contains(&server.get_last_request().get_text_by_role("user"), "and be brief");
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn page_neutralizes_markup_and_script_links() {
    let reply = "<script>window.hacked = 1</script>\n\nSome <b onclick=\"window.hacked = 2\">bold</b>, a \
        [script link](javascript:window.hacked=3), a [data link](data:text/html,hi), an [odd link](<\tJaVaScRiPt:alert(4)>), \
        a [real link](https://example.com/) and ![a picture](https://example.com/pixel.png).\n\nthe end";
    let write =
        call_tool("write", json!({"path": "<svg onload=alert(5)>", "content": "<iframe src=javascript:alert(6)>"}));
    let (env, _server) =
        TestEnvironment::with_model([write.with_thinking("<img src=x onerror=alert(7)>"), build_text_reply(reply)]);
    run_browser_scenario(&env, "markup", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn page_controls_interrupt_deny_and_change_settings() {
    let long_code: String = (0..3000).map(|n| format!("line {n}\n")).collect();
    let (env, server) = TestEnvironment::with_model([
        ScriptedReply { disconnect_after: Some(4), ..build_text_reply("a false start") },
        ScriptedReply { stall_after: Some(6), ..build_text_reply("one two three four five six") },
        call_tool("write", json!({"path": "a", "content": "a"})),
        ScriptedReply {
            delta_chars: 200,
            event_delay: Duration::from_millis(5),
            ..build_text_reply(format!("```\n{long_code}```"))
        },
    ]);
    run_browser_scenario(&env, "controls", &[]);
    assert!(!env.has_path("a"));
    let (request, settings) =
        (server.get_last_request(), env.read_file("../home/settings/settings.json").parse::<Value>().unwrap());
    let model = request.body["model"].as_str().unwrap();
    assert_contains(model, "haiku");
    assert_eq!(settings, json!({"model": format!("anthropic/{model}"), "providers": {"ollama": {"disabled": true}}}));
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn demo_fits_mobile_viewport() {
    let env = TestEnvironment::new();
    run_browser_scenario(&env, "demo", &["--demo"]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn draft_persists_across_tab_close_send_failure_and_session_switch() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    env.write_file("blob", [0, 159, 146, 150]);
    run_browser_scenario(&env, "typing", &["--yolo"]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn draft_persists_across_server_restart() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    run_browser_scenario(&env, "restart", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn locked_session_loads_after_lock_release() {
    let (env, _server) = TestEnvironment::with_model([
        build_blocking_command_call(),
        build_text_reply("Waited."),
        build_text_reply("Seen."),
    ]);
    run_browser_scenario(&env, "locked", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn page_controls_work_with_nine_open_tabs() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    run_browser_scenario(&env, "tabs", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn failed_endpoint_save_shows_error() {
    run_browser_scenario(&TestEnvironment::new(), "saving", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn double_click_triggers_one_action() {
    let (env, _server) = TestEnvironment::with_model([
        build_write_tool_call("first", "1"),
        build_write_tool_call("second", "2"),
        build_text_reply("Done."),
    ]);
    run_browser_scenario(&env, "clicks", &[]);
    assert_eq!([env.has_path("first"), env.has_path("second")], [true, false]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn approval_scrolls_into_view_and_escape_closes_dialogs_first() {
    let lines: String = (0..200).map(|number| format!("line {number}\n")).collect();
    let call_after_long_text = ScriptedReply { text: "A paragraph.\n\n".repeat(80), ..build_blocking_command_call() };
    let (env, _server) = TestEnvironment::with_model([call_after_long_text, build_write_tool_call("long", &lines)]);
    run_browser_scenario(&env, "question", &["--allow", "bash"]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn transcript_renders_on_mobile_viewport() {
    let reply = "```rust\nfn main() {\n\tlet a = \"<b>\";\n}\n```\n\n\
        See [the parser](src/parse.rs), https://example.com/__init__.py and ![](shot.png).\n\n\
        | Name | Kind | Default | Since | What it is for |\n|---|---|---|---|---|\n\
        | `maxActive` | a whole number | unlimited | 0.1 | Limits how many requests run at once |\n\nThe end.";
    let read_calls = build_read_tool_call("notes").with_call("glob", json!({"pattern": "*"}));
    let (env, _server) = TestEnvironment::with_model([
        read_calls,
        build_write_tool_call("a.rs", "fn a() {}\n"),
        build_text_reply(reply),
        build_blocking_command_call(),
    ]);
    env.write_file("notes", "some");
    run_browser_scenario(&env, "reading", &["--yolo"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn page_answers_each_prompt_type_and_shows_streaming_call() {
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    let long_write = build_write_tool_call("notes.txt", &"a line of the file\n".repeat(400));
    let stalled =
        ScriptedReply { text: "One more thing.".into(), delta_chars: 100, stall_after: Some(40), ..long_write };
    let (env, _server) = TestEnvironment::with_model([
        call_tool("ask", json!({"question": "Which name?"})),
        build_text_reply("The plan."),
        build_bash_tool_call("bash reach.sh"),
        build_bash_tool_call("bash reach.sh again"),
        stalled,
    ]);
    env.write_file("reach.sh", format!("[ -z \"$1\" ] || exec 3<>/dev/tcp/127.0.0.1/{port} && echo reached"));
    run_browser_scenario(&env, "answers", &[]);
}

#[test]
#[ignore = "needs Chromium, Node and the packages of tests/node"]
fn clicking_listed_session_opens_it_at_both_widths() {
    for scenario in ["sessionList", "phoneSessionList"] {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("first answer")]);
        run_browser_scenario(&env, scenario, &[]);
    }
}
