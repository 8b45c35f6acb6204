//! Argument handling: other agents' tool and argument names are normalized, and unknown arguments are rejected.

use serde_json::json;

use super::{get_tool_output, run_tool};
use crate::support::*;

#[test]
fn bash_runs_in_directory_given_by_cwd_alias() {
    let env = TestEnvironment::new();
    for name in ["cwd", "workdir", "workingDirectory"] {
        env.write_file("out/kept", "");
        env.write_file("web/out/gone", "");
        get_tool_output(&env, "bash", json!({"command": "rm -r out", name: "web"}));
        assert!(env.has_path("out/kept") && !env.has_path("web/out"), "{name}");
    }
}

#[test]
fn bash_rejects_missing_cwd() {
    let env = TestEnvironment::new();
    env.write_file("out/kept", "");
    run_tool(&env, "bash", json!({"command": "rm -r out", "cwd": "wbe"}))
        .code(1)
        .assert_stderr_contains("there is no directory");
    assert!(env.has_path("out/kept"));
}

#[test]
fn invalid_bash_arguments_are_rejected_before_execution() {
    let env = TestEnvironment::new();
    let cases = [
        (json!({"command": "touch ran", "location": "web"}), "bash has no argument `location`"),
        (json!({"command": "touch ran", "timeot": 3}), "Did you mean `timeout`?"),
        (json!({"command": "touch ran", "background": "maybe"}), "`background` must be true or false, not \"maybe\""),
        (json!({"command": "touch ran", "timeout": -1}), "`timeout` must be a number, 0 or more, not -1"),
        (json!({"command": "touch ran", "cmd": "true"}), "given twice"),
        (json!({"command": {"run": "touch ran"}}), "`command` must be a string, not an object"),
        (json!({"command": "touch ran", "file_path": "x"}), "bash has no argument `file_path`"),
        (json!({}), "`command` is missing"),
    ];
    for (arguments, expected_message) in cases {
        run_tool(&env, "bash", arguments)
            .code(1)
            .assert_stderr_contains(expected_message)
            .assert_stderr_contains("bash takes: command, cwd (optional), timeout");
    }
    assert!(!env.has_path("ran"));
}

#[test]
fn invalid_enum_and_integer_arguments_are_rejected() {
    let env = TestEnvironment::new();
    run_tool(&env, "task", json!({"action": "stop"}))
        .code(1)
        .assert_stderr_contains("must be one of list, read, wait, send, kill");
    run_tool(&env, "read", json!({"path": "a", "offset": 1.5}))
        .code(1)
        .assert_stderr_contains("must be a whole number");
}

#[test]
fn tool_and_argument_aliases_are_normalized() {
    let mut env = TestEnvironment::new();
    env.write_file("a.py", "one\nTwo\nthree\n");
    env.write_file("b.txt", "two\n");
    let cases = [
        ("Grep", json!({"pattern": "two", "-i": true, "-n": true, "include": "*.py"}), "a.py:2:Two"),
        ("grep", json!({"pattern": "two", "ignoreCase": "True", "output_mode": "files_with_matches"}), "a.py\nb.txt"),
        ("grep", json!({"pattern": "e", "type": "py", "output_mode": "count", "path": ""}), "a.py:2"),
        ("grep", json!({"pattern": "Two", "-A": "1"}), "a.py:2:Two\na.py-3-three"),
        ("grep", json!({"pattern": "one\\nTwo", "multiline": true}), "a.py:1:one\na.py:2:Two"),
        ("grep", json!({"pattern": "t.o", "literal": true}), "No matches."),
        ("Read", json!({"file_path": "a.py", "start_line": "3", "end_line": 3}), "3\tthree"),
        ("read_file", json!({"path": "a.py", "view_range": [2, -1]}), "2\tTwo\n3\tthree"),
        ("find", json!({"pattern": "*.py", "limit": 5}), "a.py"),
        ("Bash", json!({"command": "echo a", "description": "Say a", "timeout": 120_000}), "a"),
        ("shell", json!({"command": ["bash", "-lc", "echo b | cat"], "timeout_ms": 60_000}), "b"),
        ("exec_command", json!({"cmd": ["echo", "c  $HOME"], "yield_time_ms": 1000}), "c  $HOME"),
        ("str_replace", json!({"path": "b.txt", "old_str": "two", "new_str": ""}), "Edited b.txt (+1 -1)."),
        (
            "MultiEdit",
            json!({"path": "a.py", "edits": [{"oldText": "one", "newText": "1"}, {"oldText": "1\nTwo", "newText": "2"}]}),
            "Edited a.py (+1 -2).",
        ),
        ("Bash", json!({"command": "echo up; sleep 100", "run_in_background": true}), "Started as task 1."),
        ("KillShell", json!({"shell_id": "1"}), "[task 1 has ended (killed)"),
    ];
    let (run, results) =
        env.run_scripted_turn(&["--yolo"], cases.iter().map(|(name, arguments, _)| call_tool(name, arguments.clone())));
    run.success();
    for (index, (name, _, expected)) in cases.iter().enumerate() {
        let is_task = expected.contains("task 1");
        assert!(
            results[index] == *expected || (is_task && results[index].starts_with(expected)),
            "{name}: {results:?}"
        );
    }
}

#[test]
fn rules_hooks_and_events_receive_normalized_calls() {
    let mut env = TestEnvironment::new();
    env.write_file("private/a", "hidden");
    env.write_settings(&json!({"hooks": {"beforeTool": ["sh", "-c", "cat >> seen"]}}));
    let replies = [
        call_tool("shell", json!({"cmd": ["bash", "-lc", "rm private/a"]})),
        call_tool("Read", json!({"filePath": "private/a"})),
        call_tool("Bash", json!({"cmd": "true", "timeout": 30_000})),
        call_tool("bash", json!({"command": "true", "timeout": 7200})),
    ];
    let (run, results) =
        env.run_scripted_turn(&["--yolo", "--jsonl", "--deny", "bash:rm *", "--deny", "read:private/**"], replies);
    assert!(results[0].starts_with("Refused") && results[1].starts_with("Refused"), "{results:?}");
    let start_events: Vec<_> = run.parse_events().into_iter().filter(|event| event["type"] == "tool_start").collect();
    assert_eq!((&start_events[0]["name"], &start_events[0]["summary"]), (&json!("bash"), &json!("rm private/a")));
    assert_contains(&env.read_file("seen"), r#"{"command":"true","timeout":30.0}"#);
    assert_contains(&env.read_file("seen"), r#"{"command":"true","timeout":7200}"#);
}

#[test]
fn apply_patch_shell_command_is_treated_as_edit() {
    let mut env = TestEnvironment::new();
    env.write_file("web/a", "one\n");
    let patch = |from: &str, to: &str| format!("*** Begin Patch\n*** Update File: a\n-{from}\n+{to}\n*** End Patch");
    let replies = [
        build_bash_tool_call(&format!("cd web && apply_patch <<'EOF'\n{}\nEOF\n", patch("one", "$two"))),
        call_tool("shell", json!({"command": ["apply_patch", patch("$two", "three")], "workdir": "web"})),
    ];
    let (run, results) = env.run_scripted_turn(&["--edits"], replies.clone());
    run.success();
    assert_eq!(results, ["Edited web/a (+1 -1)."; 2]);
    assert_eq!(env.read_file("web/a"), "three\n");
    env.write_file("web/a", "one\n");
    let (_, results) = env.run_scripted_turn(&["--allow", "bash", "--deny", "write:web/**"], replies);
    assert!(results[0].starts_with("Refused"), "{results:?}");
    assert_eq!(env.read_file("web/a"), "one\n");
}
