//! `--until`: a turn ends successfully only when its check passes, and the report names changed tests.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::*;

const CHECK: &str = "grep -q fixed a.txt || { echo 1 test failed; exit 1; }";

/// Returns a reply that runs `command`, and a reply that claims success.
fn build_try(command: &str) -> [ScriptedReply; 2] {
    [build_bash_tool_call(command), build_text_reply("done")]
}

/// Runs one turn with `--until check`, asserts `exit_code`, and returns the last event.
#[track_caller]
fn run_until(env: &TestEnvironment, check: &str, exit_code: i32) -> Value {
    env.run_hame(&["--jsonl", "go", "--yolo", "--until", check]).code(exit_code).parse_events().pop().unwrap()
}

#[test]
fn false_success_claim_is_sent_back_until_check_passes() {
    let replies = [build_text_reply("too early"), build_write_tool_call("a.txt", "fixed\n"), build_text_reply("now")];
    let (env, server) = TestEnvironment::with_model(replies);
    let run = env.run_hame(&["-p", "go", "--edits", "--until", CHECK]).success().stdout_eq("now\n");
    run.assert_stderr_contains("passes, and failed before this turn · 3 runs · 1 file +1 -0 · $");
    assert_contains(&server.get_requests()[0].get_text_by_role("user"), "No such file");
    assert_contains(&server.get_requests()[1].get_text_by_role("user"), "You are not done yet. The check failed");
}

#[test]
fn turn_continues_while_files_keep_changing() {
    let (env, _server) = TestEnvironment::with_model((0..6).flat_map(|index| build_try(&format!("echo {index} >> a"))));
    let check = &run_until(&env, "test $(wc -l < a) = 6", 0)["check"];
    assert_eq!([&check["passed"], &check["passed_before"]], [true, false]);
    assert_eq!([&check["runs"], &check["changed_tests"]], [&json!(7), &json!([])]);
}

#[test]
fn before_finish_hook_continues_while_files_keep_changing() {
    let (env, _server) = TestEnvironment::with_model((0..6).flat_map(|index| build_try(&format!("echo {index} >> a"))));
    env.write_settings(&json!({"hooks": {"beforeFinish": "test $(wc -l < a) = 6"}}));
    env.run_hame(&["-p", "go", "--yolo"]).success();
}

#[test]
fn three_checks_without_change_exit_5_despite_check_output() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("done")]);
    let event = run_until(&env, "echo run >> coverage.log; false", 5);
    assert_eq!([&event["type"], &event["kind"]], ["error", "turn_limit"]);
    assert_eq!([&event["check"]["passed"], &event["check"]["changed_files"]], [&json!(false), &json!(0)]);
    assert_eq!(server.count_requests(), 3);
}

#[test]
fn return_to_earlier_state_exits_5() {
    let (env, server) = TestEnvironment::with_model(
        ["echo a > a.txt", "echo b > a.txt", "printf 'a\\n' > a.txt"].map(build_try).concat(),
    );
    assert_contains(run_until(&env, CHECK, 5)["message"].as_str().unwrap(), "returned to a state");
    assert_eq!(server.count_requests(), 6);
}

#[test]
fn deleted_test_is_named_in_report() {
    let (env, _server) = TestEnvironment::with_model(build_try("rm tests/retry.sh"));
    env.write_file("tests/retry.sh", "echo retry\nfalse\n");
    env.run_hame(&["-p", "go", "--auto", "--until", "find tests -type f | xargs -r sh"])
        .success()
        .assert_stderr_contains("! changed while making it pass: tests/retry.sh (+0 -2, deleted");
}

#[test]
fn test_moved_out_of_test_directory_is_named() {
    let (env, _server) = TestEnvironment::with_model(build_try("mv tests/retry.sh disabled.sh"));
    env.write_file("tests/retry.sh", "false\n");
    assert_eq!(run_until(&env, "test ! -e tests/*", 0)["check"]["changed_tests"], json!(["disabled.sh"]));
}

#[test]
fn report_counts_only_current_turn() {
    let (env, _server) =
        TestEnvironment::with_model(["seq 5 > test_a.py", "echo 6 >> test_a.py"].map(build_try).concat());
    env.run_hame(&["-p", "go", "--yolo"]).success();
    env.run_hame(&["-p", "-c", "go", "--yolo", "--until", "grep 6 test_a.py"])
        .success()
        .assert_stderr_contains("test_a.py (+1 -0)");
}

#[test]
fn scripts_and_configuration_of_check_are_named() {
    let (env, _server) = TestEnvironment::with_model(build_try("echo true > ci/inner.sh; touch pytest.ini main.py"));
    env.write_file("verify.sh", "sh ci/inner.sh\n");
    env.write_file("ci/inner.sh", "false\n");
    assert_eq!(run_until(&env, "sh verify.sh", 0)["check"]["changed_tests"], json!(["ci/inner.sh", "pytest.ini"]));
}

#[test]
fn change_in_rust_test_module_is_named() {
    let (env, _server) =
        TestEnvironment::with_model(build_try("perl -pi -e 's/1, 2/1, 1/' a.rs; perl -pi -e 's/f\\(/g(/' b.rs"));
    for path in ["a.rs", "b.rs"] {
        env.write_file(path, "fn f() {}\n#[cfg(test)]\nmod tests {\n#[test]\nfn t() {\nassert_eq!(1, 2);\n}\n}\n");
    }
    assert_eq!(run_until(&env, "true", 0)["check"]["changed_tests"], json!(["a.rs"]));
}

#[test]
fn passing_check_without_prompt_makes_no_request() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("unused")]);
    env.run_hame(&["--until", "true"]).success().assert_stderr_contains("✓ true passes, as it did before this turn");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn check_runs_in_sandbox_without_model_key() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("done")]);
    run_until(&env, "test -z \"$ANTHROPIC_API_KEY\" && ! touch ../outside", 0);
    assert!(!env.has_path("../outside"));
}

#[test]
fn check_without_sandbox_needs_approval() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("done")]);
    let arguments = ["-p", "go", "--cwd", env.home.to_str().unwrap(), "--until", "touch a"];
    env.run_hame(&arguments).code(6).assert_stderr_contains("--allow 'unsandboxed:touch a'");
    env.run_hame(&[&arguments[..], &["--allow", "unsandboxed:touch a"]].concat()).success();
}

#[test]
fn max_turns_ends_turn_with_failed_report() {
    let (env, _server) = TestEnvironment::with_model(build_try("echo a > a.txt"));
    env.run_hame(&["-p", "go", "--yolo", "--until", "test ! -e a.txt", "--max-turns", "1"])
        .code(5)
        .assert_stderr_contains("has not passed, and passed before this turn · 1 run");
}

#[test]
fn max_time_ends_running_command() {
    let (env, _server) = TestEnvironment::with_model(build_try("sleep 100"));
    let events = env.run_hame(&["--jsonl", "go", "--yolo", "--max-time", "1"]).code(5).parse_events();
    assert_eq!(events.last().unwrap()["kind"], "time_limit");
}

#[test]
fn usage_limit_is_waited_for() {
    let error = json!({"type": "usage_limit_reached", "message": "Limit reached", "resets_in_seconds": 7200});
    let (env, _server) =
        TestEnvironment::with_model([ScriptedReply::from_body(429, json!({"error": error}).to_string())]);
    env.run_hame(&["-p", "go"]).code(4);
    let mut child = env.spawn_hame(&["--jsonl", "go", "--no-stdin", "--until", "false"]);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let has_retry = lines.any(|line| line.contains(r#""type":"retry""#));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(has_retry);
}

#[test]
fn invalid_flags_are_rejected() {
    let env = TestEnvironment::new();
    env.run_hame(&["-p", "go", "--max-time", "soon"]).code(2).assert_stderr_contains("--max-time: `soon`");
    env.run_hame(&["-p", "go", "--until", " "]).code(2).assert_stderr_contains("--until takes a command");
    env.run_hame(&["-p", "go", "--until", "true", "--safe"]).code(2).assert_stderr_contains("mutually exclusive");
}

#[test]
fn handler_cannot_end_turn_with_failing_check() {
    let project = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/offline-project");
    let arguments = ["--trust", "--cwd", project, "-p", "hi", "--until", "false"];
    TestEnvironment::new().run_hame(&arguments).code(5).assert_stderr_contains("✗ false has not passed · 4 runs");
}

#[test]
fn slash_command_applies_until_check_passes() {
    let replies =
        [build_write_tool_call("a.txt", "fixed\n"), build_text_reply("fixed it"), build_text_reply("because")];
    let (env, _server) = TestEnvironment::with_model(replies);
    let run = env.build_hame_command(&["--mode", "line", "--edits"]).stdin("/until test -e a.txt\nwhy?\n").assert();
    let output = run.get_stdout() + &run.get_stderr();
    assert_contains(&output, "✓ test -e a.txt passes");
    assert_eq!(output.matches("checking:").count(), 2);
}

#[test]
fn job_log_has_report() {
    let (env, _server) = TestEnvironment::with_model(build_try("echo fixed > a.txt"));
    env.write_file(".hame/jobs/fix.md", "---\nschedule: manual\nuntil: grep -q fixed a.txt\n---\nFix it.\n");
    env.run_hame(&["jobs", "run", "fix", "--trust", "--yolo"]).success();
    assert_contains(&env.run_hame(&["jobs", "log", "fix"]).get_stdout(), "✓ grep -q fixed a.txt passes, and failed");
}
