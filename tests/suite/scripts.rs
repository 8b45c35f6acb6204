//! The scripting interface: flags, standard streams, `--jsonl` and exit codes.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::*;

#[test]
fn demo_fixes_sample_project_and_leaves_no_files() {
    let env = TestEnvironment::new();
    env.run_hame(&["--demo"])
        .success()
        .assert_stderr_contains("scripted")
        .assert_stderr_contains("> edit total.sh")
        .stdout_eq(str![[r#"
Fixed: `total.sh` subtracted each number instead of adding it. The test passes now.

"#]]);
    let tool_ends: Vec<_> = env
        .run_hame(&["--demo", "--jsonl"])
        .parse_events()
        .into_iter()
        .filter(|event| event["type"] == "tool_end")
        .collect();
    assert_contains(tool_ends[0]["content"].as_str().unwrap(), "FAIL: total of 1 2 3 is -6");
    assert_eq!(tool_ends[3]["content"], "ok: 1 test passed");
    assert_eq!(env.home.read_dir().unwrap().count() + env.root.join("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn missing_model_error_explains_setup() {
    TestEnvironment::new().run_hame(&["-p", "hi"]).code(3).stdout_eq("").stderr_eq(str![[r#"
hame: no model is connected. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or run `hame login`.
For a local model, start Ollama or LM Studio, or pass --base-url http://127.0.0.1:8080/v1.
To see a turn without any model, run `hame --demo`.

"#]]);
}

#[test]
fn piped_stdout_contains_only_final_answer() {
    let truncated_stream = ScriptedReply { disconnect_after: Some(5), ..build_text_reply("text of a failed attempt") };
    let (env, _server) = TestEnvironment::with_model([
        build_text_reply("Let me look.").with_call("ls", json!({})),
        truncated_stream,
        build_text_reply("The \x1b[1manswer.").with_thinking("hm"),
    ]);
    env.run_hame(&["-p", "go"])
        .success()
        .assert_stderr_contains("> ls")
        .assert_stderr_contains("retry 1")
        .stdout_eq("The \x1b[1manswer.\n");
}

#[test]
fn jsonl_events_are_flat_and_end_with_final() {
    let first = ScriptedReply {
        input_tokens: Some(1000),
        cached_tokens: 400,
        ..call_tool("ls", json!({})).with_thinking("hm")
    };
    let (env, _server) =
        TestEnvironment::with_model([first, ScriptedReply { input_tokens: Some(2000), ..build_text_reply("done") }]);
    env.write_file("a.txt", "");
    env.run_hame(&["-p", "--jsonl", "go"]).success().stderr_eq("").stdout_eq(str![[r#"
{"type":"session","version":1,"id":"[..]","provider":"anthropic","model":"claude-opus-5-6"}
{"type":"thinking","content":"hm"}
{"type":"usage","input_tokens":600,"cache_read_tokens":400,"cache_write_tokens":0,"output_tokens":1,"cost_usd":0.0025}
{"type":"tool_start","id":"toolu_[..]","name":"ls","arguments":{},"summary":""}
{"type":"tool_end","id":"toolu_[..]","name":"ls","is_error":false,"content":"a.txt"}
{"type":"text","content":"done"}
{"type":"usage","input_tokens":2000,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":2,"cost_usd":0.00804}
{"type":"final","content":"done","usage":{"input_tokens":2600,"cache_read_tokens":400,"cache_write_tokens":0,"output_tokens":3,"cost_usd":0.01054},"refused":[]}

"#]]);
}

#[test]
fn jsonl_ends_with_error_event_on_failure() {
    let (env, _server) =
        TestEnvironment::with_model([ScriptedReply::from_error(401, "authentication_error", "invalid x-api-key")]);
    let get_event_kinds = |arguments: &[&str], code| {
        let events = env.run_hame(arguments).code(code).parse_events();
        events.iter().map(|event| format!("{} {}", event["type"], event["kind"])).collect::<Vec<_>>()
    };
    assert_eq!(get_event_kinds(&["--jsonl", "go"], 3), [r#""session" null"#, r#""error" "auth""#]);
    assert_eq!(get_event_kinds(&["--jsonl", "--resume", "nothing", "go"], 2), [r#""error" "usage""#]);
}

#[test]
fn stdin_is_prompt_or_attachment() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.build_hame_command(&[]).stdin("\u{feff}line one\r\nline two\r\n").assert().success().stdout_eq("ok\n");
    assert_eq!(server.get_last_request().get_text_by_role("user"), "line one\nline two");
    env.build_hame_command(&["explain", "this"]).stdin("a log\n").assert().success();
    assert_eq!(server.get_last_request().get_text_by_role("user"), "explain this\n\n<stdin>\na log\n</stdin>");
}

#[test]
fn command_names_can_be_passed_as_prompt() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.build_hame_command(&["--no-stdin", "--", "--sessions"]).stdin("ignored").assert().success();
    assert_eq!(server.get_last_request().get_text_by_role("user"), "--sessions");
    env.run_hame(&["-p", "sessions"]).success().stdout_eq("ok\n");
}

#[test]
fn empty_prompt_is_rejected() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p"]).code(2).assert_stderr_contains("there is no prompt");
}

#[test]
fn binary_stdin_is_rejected() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.build_hame_command(&["-p", "go"])
        .stdin(snapbox::Data::binary(b"\x7fELF\0\xff\0".to_vec()))
        .assert()
        .code(2)
        .assert_stderr_contains("binary");
}

#[test]
fn idle_stdin_pipe_prints_hint_and_is_read() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let mut child = env.spawn_hame(&["-p", "go"]);
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_contains(&line, "--no-stdin");
    child.stdin.take().unwrap().write_all(b"late").unwrap();
    assert!(child.wait().unwrap().success());
    assert_contains(&server.get_last_request().get_text_by_role("user"), "late");
}

#[test]
fn stdin_over_size_limit_is_rejected() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let output = env
        .build_command(HAME_BINARY)
        .args(["-p", "go"])
        .stdin(std::fs::File::open("/dev/zero").unwrap())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), server.count_requests()), (Some(2), 0));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "limit of 16 MiB");
}

#[test]
fn closed_stdout_pipe_exits_silently() {
    let (env, _server) = TestEnvironment::with_model([ScriptedReply {
        event_delay: Duration::from_millis(5),
        ..build_text_reply("word ".repeat(50_000))
    }]);
    let mut child = env.spawn_hame(&["--jsonl", "--no-stdin", "go"]);
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
}

#[test]
fn interrupt_works_while_stdout_is_blocked() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("word ".repeat(50_000))]);
    let mut child = env.spawn_hame(&["--jsonl", "--no-stdin", "go"]);
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 200]).unwrap();
    send_signal(&child, Signal::INT);
    assert_eq!((child.wait().unwrap().code(), server.count_requests()), (Some(130), 1));
}

#[test]
fn usage_errors_suggest_correction() {
    let env = TestEnvironment::new();
    env.run_hame(&["--yollo"]).code(2).assert_stderr_contains("there is no flag `--yollo`. Did you mean `--yolo`?");
    env.run_hame(&["--mode", "inlin"]).code(2).assert_stderr_contains("Did you mean `inline`?");
    env.run_hame(&["-p", "x", "--safe", "--yolo"])
        .code(2)
        .assert_stderr_contains("--safe and --yolo are mutually exclusive");
    env.run_hame(&["-p", "x", "--max-turns", "0"]).code(2).assert_stderr_contains("--max-turns 0");
    env.run_hame(&["-p", "x", "--max-cost", "NaN"]).code(2).assert_stderr_contains("above 0");
    env.run_hame(&["-p", "x", "--model"]).code(2).assert_stderr_contains("--model");
    env.run_hame(&["-p", "x", "--provider", "antropic"]).code(2).assert_stderr_contains("Did you mean `anthropic`?");
    env.run_hame(&["-p", "x", "--tools", "read,gerp"]).code(2).assert_stderr_contains("Did you mean `grep`?");
    env.run_hame(&["-p", "x", "--deny", "bsah:rm*"]).code(2).assert_stderr_contains("Did you mean `bash`?");
    env.run_hame(&["-p", "x", "--allow", "Bash(ls)"]).code(2).assert_stderr_contains("TOOL:PATTERN");
    env.run_hame(&["-p", "x", "--cwd", "missing"]).code(2).assert_stderr_contains("cannot work in missing");
    env.run_hame(&["-p", "x", "--base-url", "localhost:8080"]).code(2).assert_stderr_contains("use the form http://");
    env.run_hame(&["sessions", "are", "slow"]).code(2).assert_stderr_contains("put `--` before them");
}

#[test]
fn version_flag_prints_version() {
    let env = TestEnvironment::new();
    env.run_hame(&["--version"]).success().stdout_eq("hame [..]\n");
}

#[test]
fn system_and_tools_flags_apply_to_request() {
    let (env, server) =
        TestEnvironment::with_model([call_tool("bash", json!({"command": "touch made"})), build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--yolo", "--system", "Answer in French.", "--tools", "read,ls"]).success();
    assert!(server.get_last_request().get_system_prompt().ends_with("Answer in French."));
    assert_eq!(server.get_last_request().get_tool_names(), ["ls", "read"]);
    assert_eq!(server.get_last_request().get_tool_results(), ["There is no tool `bash`. The tools are: read, ls."]);
    assert!(!env.has_path("made"));
}

#[test]
fn output_escapes_terminal_control_sequences() {
    let (env, _server) = TestEnvironment::with_model([
        call_tool("read", json!({"path": "\x1b]0;owned\x07\u{9b}2J"})),
        build_text_reply("\u{9b}2J"),
    ]);
    assert_contains(&env.run_hame(&["-p", "go"]).success().get_stderr(), "> read ^[]0;owned^G\\u{9b}2J");
    assert_contains(&env.run_hame(&["--jsonl", "go"]).success().get_stdout(), "\\u009b2J");
}

#[test]
fn scripted_provider_runs_tool_calls() {
    let env = TestEnvironment::new();
    env.write_file(
        "replies.json",
        r#"[{"calls": [{"name": "write", "arguments": {"path": "a", "content": "b"}}]}, {"text": "ok"},]"#,
    );
    env.run_hame(&["-p", "go", "--edits", "--provider", "scripted", "--model", "replies.json"])
        .success()
        .stdout_eq("ok\n");
    assert_eq!(env.read_file("a"), "b");
}

#[test]
fn scripted_provider_rejects_unknown_key() {
    let env = TestEnvironment::new();
    env.write_file("typo.json", "[\n{\"txet\": \"ok\"}]");
    env.run_hame(&["-p", "go", "--model", "scripted/typo.json"])
        .code(2)
        .assert_stderr_contains("typo.json:2: unknown key `txet`. Did you mean `text`?");
}

#[test]
fn subcommand_of_another_agent_gets_advice_instead_of_a_request() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    for (word, advice) in [("update", "to upgrade"), ("config", "hame help settings"), ("resume", "hame --resume")] {
        assert_contains(&env.run_hame(&[word]).code(2).get_stderr(), advice);
    }
    env.run_hame(&["--", "update"]).success().stdout_eq("ok\n");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "update");
}

#[test]
fn dissimilar_name_gets_no_suggestion() {
    let stderr = TestEnvironment::new().run_hame(&["--usage"]).code(2).get_stderr();
    assert_contains(&stderr, "there is no flag");
    assert!(!stderr.contains("Did you mean"), "{stderr}");
}
