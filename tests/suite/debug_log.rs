//! `HAME_LOG=FILE`: the records, their format, and their redaction.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use regex::Regex;
use serde_json::json;

use crate::support::*;

/// The log file path, relative to the project directory and outside the project.
const LOG_PATH: &str = "../debug.log";

fn create_logging_environment() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    let log_path = env.project.join(LOG_PATH);
    env.set_var("HAME_LOG", log_path.display());
    env
}

fn read_log_file_mode(env: &TestEnvironment) -> u32 {
    env.project.join(LOG_PATH).metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_record_matches(env: &TestEnvironment, pattern: &str) {
    let (log, regex) = (env.read_file(LOG_PATH), Regex::new(pattern).unwrap());
    assert!(log.lines().any(|line| regex.is_match(line)), "expected a record matching {pattern:?} in:\n{log}");
}

/// Runs a turn whose first request fails with `error_message` and is retried. Returns the server's URL.
fn run_turn_with_retry(env: &mut TestEnvironment, error_message: &str) -> String {
    let server = MockServer::start([
        ScriptedReply::from_error(500, "api_error", error_message).with_header("retry-after", "0"),
        build_text_reply("ok"),
    ]);
    env.connect_server(&server);
    env.run_hame(&["-p", "go"]).success();
    server.url.clone()
}

#[test]
fn log_records_request_endpoint_status_and_retry() {
    let mut env = create_logging_environment();
    let url = regex::escape(&run_turn_with_retry(&mut env, "try later"));
    assert_record_matches(
        &env,
        &format!(r"model request: endpoint=anthropic model=\S+ url={url}/v1/messages bytes=\d+$"),
    );
    assert_record_matches(&env, &format!(r"http: POST {url} status=500 elapsed_ms=\d+$"));
    assert_record_matches(&env, "model retry: attempt=1 delay_ms=0 reason=anthropic: .*try later");
    assert_record_matches(&env, &format!(r"http: POST {url} status=200 elapsed_ms=\d+$"));
}

#[test]
fn log_records_permission_verdict_and_reason() {
    let mut env = create_logging_environment();
    env.write_file("a.txt", "");
    env.run_scripted_turn(
        &["--deny", "read:b.txt"],
        [build_read_tool_call("a.txt"), build_read_tool_call("b.txt"), build_write_tool_call("c.txt", "")],
    );
    assert_record_matches(&env, r"permission: call=\S+ tool=read level=default verdict=allow$");
    assert_record_matches(&env, "tool=read level=default verdict=deny reason=the rule `deny read:b.txt` forbids it$");
    assert_record_matches(&env, "tool=write level=default verdict=prompt reason=it changes a file$");
    assert_record_matches(&env, r"approval: call=\S+ tool=write answer=unattended$");
}

#[cfg(target_os = "linux")]
#[test]
fn log_records_sandbox_violation() {
    let mut env = create_logging_environment();
    env.write_file("../step.sh", "echo x > ../outside.txt");
    env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("bash ../step.sh")]);
    assert_record_matches(&env, r"sandbox violation: write \S+/outside.txt ");
}

#[test]
fn log_records_snapshots_before_and_after_command() {
    let mut env = create_logging_environment();
    env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("touch a.txt b.txt")]);
    assert_record_matches(&env, r"snapshot: recorded_changes=0 elapsed_ms=\d+$");
    assert_record_matches(&env, r"snapshot: recorded_changes=2 elapsed_ms=\d+$");
}

#[test]
fn log_records_hook_exit_status() {
    let mut env = create_logging_environment();
    env.write_settings(&json!({"hooks": {"beforeTool": "exit 3"}}));
    env.run_scripted_turn(&[], [build_read_tool_call("a.txt")]);
    assert_record_matches(&env, r"hook: name=beforeTool elapsed_ms=\d+ result=.*3$");
}

#[test]
fn each_record_is_one_timestamped_line_without_control_characters() {
    let mut env = create_logging_environment();
    env.run_scripted_turn(&["--deny", "read:a\n\u{1b}b"], [build_read_tool_call("a\n\u{1b}b")]);
    let log = env.read_file(LOG_PATH);
    assert_contains(&log, r"a\n\u{1b}b");
    let record = Regex::new(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \[\d+\] [a-z ]+: \P{Cc}+$").unwrap();
    for line in log.lines() {
        assert!(record.is_match(line), "malformed record: {line:?}");
    }
}

#[test]
fn log_omits_headers_and_dependency_records() {
    let mut env = create_logging_environment();
    run_turn_with_retry(&mut env, "try later");
    let record = Regex::new(r"\] (start|exit|http|model request|model retry): ").unwrap();
    let log = env.read_file(LOG_PATH);
    assert!(log.lines().count() > 4 && log.lines().all(|line| record.is_match(line)), "{log}");
    assert_not_contains(&log, "x-api-key");
}

#[test]
fn log_redacts_api_key_echoed_by_server() {
    let mut env = create_logging_environment();
    run_turn_with_retry(&mut env, &format!("bad key {FAKE_API_KEY}"));
    assert_contains(&env.read_file(LOG_PATH), "bad key [redacted]");
    assert_not_contains(&env.read_file(LOG_PATH), FAKE_API_KEY);
}

#[test]
fn log_redacts_environment_secret_in_permission_reason() {
    let mut env = create_logging_environment();
    env.set_var("DEPLOY_TOKEN", "made-up-token-0123456789");
    env.run_scripted_turn(
        &["--deny", "read:made-up-token-0123456789"],
        [build_read_tool_call("made-up-token-0123456789")],
    );
    assert_contains(&env.read_file(LOG_PATH), "deny read:[redacted]");
    assert_not_contains(&env.read_file(LOG_PATH), "made-up-token");
}

#[test]
fn log_strips_userinfo_and_query_from_urls() {
    let mut env = create_logging_environment();
    run_turn_with_retry(&mut env, "see https://me:hunter2@a.test/x?sig=hunter2 or https://b.test/?to=a@hunter2 now");
    assert_contains(&env.read_file(LOG_PATH), "see https://a.test/x or https://[redacted] now");
    assert_not_contains(&env.read_file(LOG_PATH), "hunter2");
}

#[test]
fn log_omits_tool_arguments_and_output() {
    let mut env = create_logging_environment();
    let (_, results) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("echo hunter2")]);
    assert_contains(&results[0], "hunter2");
    assert_contains(&env.read_file(LOG_PATH), "tool=bash");
    assert_not_contains(&env.read_file(LOG_PATH), "hunter2");
}

#[test]
fn commands_do_not_inherit_log_environment_variable() {
    let mut env = create_logging_environment();
    let (_, results) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("echo ${HAME_LOG-unset}")]);
    assert_eq!(results[0].trim(), "unset");
}

#[test]
fn log_file_is_created_with_mode_0600() {
    let env = create_logging_environment();
    env.run_hame(&["--version"]).success();
    assert_eq!(read_log_file_mode(&env), 0o600);
}

#[test]
fn existing_log_file_is_appended_and_mode_is_restricted() {
    let env = create_logging_environment();
    fs::set_permissions(env.write_file(LOG_PATH, "earlier\n"), fs::Permissions::from_mode(0o644)).unwrap();
    env.run_hame(&["--version"]).success();
    assert!(env.read_file(LOG_PATH).starts_with("earlier\n"));
    assert_record_matches(&env, "exit: code=0$");
    assert_eq!(read_log_file_mode(&env), 0o600);
}

#[test]
fn log_file_open_failure_is_usage_error() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.set_var("HAME_LOG", "missing/debug.log");
    env.run_hame(&["-p", "go"])
        .code(2)
        .assert_stderr_contains("cannot open the debug log missing/debug.log")
        .assert_stderr_contains("Set HAME_LOG to");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn empty_environment_variable_disables_log() {
    let mut env = TestEnvironment::new();
    env.set_var("HAME_LOG", "");
    env.run_hame(&["--version"]).success().stderr_eq("");
}
