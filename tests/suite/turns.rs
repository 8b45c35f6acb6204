//! The turn loop: system prompt, limits and cancellation.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn instructions_load_in_user_then_root_to_leaf_order() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/settings/AGENTS.md", "the user's");
    env.write_file("AGENTS.md", "\u{feff}the root's\r\nsecond line\r\n");
    env.write_file("CLAUDE.md", "shadowed");
    env.write_file("é/CLAUDE.md", "the middle's");
    env.write_file("é/b/agents.MD", "the leaf's");
    env.write_file("other/AGENTS.md", "elsewhere");
    env.run_hame(&["-p", "go", "--cwd", "é/b"]).success();
    let system = server.get_last_request().get_system_prompt();
    let offsets = ["the user's\n", "\nthe root's\nsecond line\n", "the middle's", "the leaf's"]
        .map(|text| system.find(text).expect(text));
    assert!(offsets.is_sorted(), "{system}");
    ["shadowed", "elsewhere"].iter().for_each(|text| assert_not_contains(&system, text));
    assert_contains(&system, &format!("Working folder: {}/é/b (in a git repository)", env.project.display()));
}

#[test]
fn secret_symlink_and_non_utf8_instructions_are_skipped() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    std::os::unix::fs::symlink(env.write_file("../home/.ssh/id_ed25519", "PRIVATE"), env.project.join("AGENTS.md"))
        .unwrap();
    env.write_file("sub/AGENTS.md", b"caf\xe9");
    env.run_hame(&["-p", "go", "--cwd", "sub"])
        .success()
        .assert_stderr_contains("links to, a file that may not be read")
        .assert_stderr_contains("save it as UTF-8");
    assert_not_contains(&server.get_last_request().get_system_prompt(), "PRIVATE");
}

#[test]
fn read_only_calls_run_concurrently_with_ordered_results() {
    let mut env = TestEnvironment::new();
    // Each tool blocks until the other has started.
    let build_barrier_tool = |own_marker, peer_marker| json!({"description": "d", "readOnly": true, "command": format!("touch {own_marker}; until [ -e {peer_marker} ]; do sleep 0.01; done; echo {own_marker}")});
    env.write_settings(&json!({"tools": {"one": build_barrier_tool("a", "b"), "two": build_barrier_tool("b", "a")}}));
    let (run, results) = env.run_scripted_turn(&[], [call_tool("one", json!({})).with_call("two", json!({}))]);
    run.success();
    assert_eq!(results, ["a", "b"]);
}

#[test]
fn mutating_calls_run_sequentially() {
    let reply = build_write_tool_call("a", "1")
        .with_call("read", json!({"path": "a"}))
        .with_call("bash", json!({"command": "echo 2 > a"}))
        .with_call("read", json!({"path": "a"}));
    assert_eq!(
        TestEnvironment::new().run_scripted_turn(&["--yolo"], [reply]).1,
        ["Created a (+1).", "1\t1", "[no output]", "1\t2"]
    );
}

#[test]
fn invalid_arguments_are_reported_to_model() {
    let mut invalid_reply = call_tool("read", json!({"offset": 1}))
        .with_call("read", json!({"path": [7]}))
        .with_call("ls", json!({"path": null}));
    invalid_reply.calls.push(("read".into(), r#"{"path": "#.into()));
    invalid_reply.calls.push(("read".into(), format!(r#"{{"path": {}"#, "[".repeat(5000))));
    let (run, results) =
        TestEnvironment::new().run_scripted_turn(&[], [ScriptedReply { delta_chars: 500, ..invalid_reply }]);
    run.success();
    let expected = [
        "`path` is missing",
        "`path` must be a string",
        "The directory is empty",
        "not a JSON object",
        "recursion limit",
    ];
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, expected)| assert_contains(result, expected));
}

#[test]
fn max_turns_stops_resumable_turn() {
    let (env, server) =
        TestEnvironment::with_model([call_tool("ls", json!({})), call_tool("ls", json!({})), build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--max-turns", "2"]).code(5).stdout_eq("").assert_stderr_contains("--max-turns 2");
    assert_eq!(server.count_requests(), 2);
    env.run_hame(&["-p", "-c", "go on"]).success().stdout_eq("ok\n");
}

#[test]
fn repeated_failing_call_warns_then_stops_turn() {
    let (env, server) = TestEnvironment::with_model([build_read_tool_call("missing")]);
    env.run_hame(&["-p", "go"]).code(5).assert_stderr_contains("same failing read call 5 times");
    let warned: Vec<_> = server
        .get_requests()
        .iter()
        .map(|request| request.get_text_by_role("user").contains("keep repeating"))
        .collect();
    assert_eq!(warned, [false, false, false, true, true]);
}

#[test]
fn failing_calls_between_edits_are_not_detected_as_loop() {
    let rounds =
        (0..6).flat_map(|index| [build_bash_tool_call("false"), build_write_tool_call(&format!("f{index}"), "")]);
    TestEnvironment::new().run_scripted_turn(&["--yolo"], rounds).0.success();
}

#[test]
fn truncated_reply_executes_no_calls() {
    for protocol in PROTOCOLS {
        let server = MockServer::start([
            ScriptedReply { truncated: true, ..build_bash_tool_call("touch ran") },
            ScriptedReply { truncated: true, ..build_text_reply("half an ans") },
        ]);
        let env = TestEnvironment::new();
        env.connect_with_protocol(&server, protocol, 100_000, json!({}));
        env.run_hame(&["-p", "go", "--yolo"]).code(5).stdout_eq("half an ans\n").assert_stderr_contains("output limit");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "smaller pieces");
        assert!(!env.has_path("ran"));
    }
}

#[test]
fn empty_reply_is_retried() {
    TestEnvironment::with_model([build_text_reply(""), build_text_reply("second try")])
        .0
        .run_hame(&["-p", "go"])
        .success()
        .stdout_eq("second try\n");
}

#[test]
fn repeated_empty_reply_fails() {
    TestEnvironment::with_model([build_text_reply(" ").with_thinking("hm")])
        .0
        .run_hame(&["-p", "go"])
        .code(4)
        .assert_stderr_contains("reply was empty");
}

#[test]
fn tool_call_printed_as_text_fails() {
    for reply_text in ["<tool_call>{}</tool_call>", "```json\n{\"name\": \"read\", \"arguments\": {}}\n```"] {
        TestEnvironment::with_model([build_text_reply(reply_text)])
            .0
            .run_hame(&["-p", "go"])
            .code(4)
            .assert_stderr_contains("printed a tool call as text");
    }
}

#[test]
fn signal_kills_command_and_descendants() {
    for signal_number in [Signal::INT, Signal::TERM, Signal::HUP] {
        let signal_ignoring_command = "trap '' TERM INT; echo early; sleep 100 & echo $! > child; (set -m; sleep 100 & echo $! > grouped; wait) & wait";
        let (env, server) = TestEnvironment::with_model([
            build_bash_tool_call(signal_ignoring_command).with_call("bash", json!({"command": "touch second"})),
            build_text_reply("ok"),
        ]);
        let child = env.spawn_hame(&["-p", "go", "--yolo", "--no-stdin"]);
        wait_until("the command runs", || env.has_path("grouped") && env.read_file("grouped").ends_with('\n'));
        send_signal(&child, signal_number);
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
        wait_until("its children end", || {
            !is_process_running(&env.read_file("child")) && !is_process_running(&env.read_file("grouped"))
        });
        env.run_hame(&["-p", "-c", "go on"]).success();
        assert_eq!(
            server.get_last_request().get_tool_results(),
            ["early\n[interrupted]", "Not run: the turn was interrupted."]
        );
        assert!(!env.has_path("second"));
    }
}

#[test]
fn interrupt_cancels_stream_or_backoff_and_keeps_partial_reply() {
    let rate_limit_reply =
        ScriptedReply::from_error(429, "rate_limit_error", "Later").with_header("retry-after", "200");
    let (env, server) = TestEnvironment::with_model([
        ScriptedReply { stall_after: Some(5), ..build_text_reply("Half of a reply") },
        rate_limit_reply,
        build_text_reply("ok"),
    ]);
    for (flags, expected_event) in [(&[][..], "\" of \""), (&["-c"], "\"retry\"")] {
        let mut child = env.spawn_hame(&[&["--jsonl", "--no-stdin", "go"], flags].concat());
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains(expected_event)));
        send_signal(&child, Signal::INT);
        assert_eq!(lines.last().unwrap(), r#"{"type":"error","kind":"interrupted","message":"interrupted"}"#);
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }
    env.run_hame(&["-p", "-c", "go on"]).success();
    assert_eq!(server.get_last_request().get_text_by_role("assistant"), "Half of ");
}

#[test]
fn mention_attaches_file_and_permits_overwrite() {
    let (env, server) =
        TestEnvironment::with_model([build_write_tool_call("my notes.txt", "new"), build_text_reply("ok")]);
    env.write_file("my notes.txt", "old");
    env.write_file("src/a.rs", "fn a() {}");
    env.write_file(".env", "TOKEN=hidden");
    let prompt = r#"see @"my notes.txt", @src/a.rs. and @src and @.env but not me@src or @nothing"#;
    env.run_hame(&["-p", "--edits", prompt]).code(6).assert_stderr_contains(".env was not attached");
    let attached = "<file path=\"my notes.txt\">\nold\n</file>\n\n<file path=\"src/a.rs\">\nfn a() {}\n</file>\n\n<file path=\"src\">\na.rs\n</file>";
    assert_eq!(server.get_last_request().get_text_by_role("user"), format!("{prompt}\n\n{attached}"));
    assert_eq!(env.read_file("my notes.txt"), "new");
}

#[test]
fn oversized_mention_is_rejected() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("huge", vec![b'x'; 5 << 20]);
    env.run_hame(&["-p", "see @huge"]).code(2).assert_stderr_contains("limit of 4 MiB");
}

#[test]
fn images_are_sent_only_to_vision_models() {
    for protocol in PROTOCOLS {
        let (env, server) =
            (TestEnvironment::new(), MockServer::start([build_read_tool_call("b.png"), build_text_reply("ok")]));
        env.connect_with_protocol(&server, protocol, 100_000, json!({}));
        env.write_file("a.jpg", b"\xff\xd8\xffAAA");
        env.write_file("b.png", b"\x89PNG\r\n");
        env.run_hame(&["-p", "see @a.jpg"]).success();
        ["/9j/QUFB", "iVBORw0K"]
            .iter()
            .for_each(|base64| assert_contains(&server.get_last_request().body.to_string(), base64));
        env.run_hame(&["-p", "-c", "--model", "blind", "again"]).success();
        assert_not_contains(&server.get_last_request().body.to_string(), "iVBORw0K");
        env.run_hame(&["-p", "--model", "blind", "see @a.jpg"])
            .code(2)
            .assert_stderr_contains("not known to see images");
    }
}
