//! `--attempts`.

use std::sync::Barrier;

use super::*;

/// Connects a model that runs `commands[n]` in the attempt with index `n`, and then claims success. No attempt gets a
/// reply before all have made a request.
fn connect_attempts(env: &mut TestEnvironment, commands: &[&str]) -> MockServer {
    let commands: Vec<String> = commands.iter().map(|command| command.to_string()).collect();
    let barrier = Barrier::new(commands.len());
    let server = MockServer::with_script(move |request, _| {
        let is_attempt = |index: &usize| request.get_system_prompt().contains(&format!("-{} (in a git", index + 1));
        match (0..commands.len()).find(is_attempt) {
            Some(index) if request.get_tool_results().is_empty() => {
                barrier.wait();
                build_bash_tool_call(&commands[index])
            }
            index => build_text_reply(format!("answer {index:?}")),
        }
    });
    env.connect_server(&server);
    server
}

#[test]
fn smallest_passing_attempt_without_test_changes_is_merged() {
    let mut env = create_repository();
    env.write_file("test.sh", "test -e fixed\n");
    let commands = ["true > test.sh", "seq 9 > fixed", "seq 5 > fixed", "touch wrong"];
    let server = connect_attempts(&mut env, &commands);
    let models = "claude-opus-5-6,claude-haiku-4-5";
    let run = env.run_hame(&["--jsonl", "go", "--yolo", "--until", "sh test.sh", "--attempts", "4", "--model", models]);
    let event = run.success().parse_events().pop().unwrap();
    let attempts = event["check"]["attempts"].as_array().unwrap();
    let collect_field = |name: &str| Value::from_iter(attempts.iter().map(|attempt| attempt[name].clone()));
    assert_eq!(collect_field("passed"), json!([true, true, true, false]));
    assert_eq!(collect_field("merged"), json!([false, false, true, false]));
    assert_eq!(collect_field("added_lines"), json!([0, 9, 5, 0]));
    assert!(attempts[0]["model"] == attempts[2]["model"] && attempts[0]["model"] != attempts[1]["model"]);
    assert!(server.get_requests().iter().any(|request| request.body["model"] == attempts[1]["model"]));
    let total_cost: f64 = attempts.iter().map(|attempt| attempt["cost_usd"].as_f64().unwrap()).sum();
    assert!((total_cost - event["usage"]["cost_usd"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!([event["content"].as_str().unwrap(), &env.read_file("fixed")], ["answer Some(2)", "1\n2\n3\n4\n5\n"]);
    assert!(list_worktrees(&env).is_empty());
    undo_last_turn(&env);
    assert!(!env.has_path("fixed"));
}

#[test]
fn failed_attempts_are_kept_and_workspace_is_unchanged() {
    let mut env = create_repository();
    let (_server, before) = (connect_attempts(&mut env, &["touch one", "touch two"]), snapshot_project(&env));
    env.run_hame(&["-p", "go", "--yolo", "--until", "date >> log; false", "--attempts", "2"])
        .code(5)
        .assert_stderr_contains("no attempt passed");
    assert_eq!((snapshot_project(&env), list_worktrees(&env).len()), (before, 2));
}

#[test]
fn check_that_fails_after_merge_goes_back_to_model() {
    let mut env = create_repository();
    let server = connect_attempts(&mut env, &["mkdir node_modules; touch node_modules/a"]);
    env.run_hame(&["-p", "go", "--yolo", "--until", "test -e node_modules/a", "--attempts", "1"]).code(5);
    assert_contains(&server.get_last_request().get_text_by_role("user"), "merged, except for ignored files");
}

#[test]
fn cost_limit_covers_all_attempts() {
    let mut env = create_repository();
    let server = MockServer::with_script(|_, index| ScriptedReply {
        input_tokens: Some(100_000),
        ..build_write_tool_call(&index.to_string(), "")
    });
    env.connect_server(&server);
    let run = env.run_hame(&["--jsonl", "go", "--yolo", "--until", "false", "--attempts", "3", "--max-cost", "2"]);
    let events = run.code(5).parse_events();
    assert_eq!(events.last().unwrap()["kind"], "cost_limit");
    let costs: Vec<_> = events.iter().filter_map(|event| event["cost_usd"].as_f64()).collect();
    // Each attempt can have one request in flight when the limit is reached.
    assert!(costs.iter().skip(3).sum::<f64>() < 2.0, "{costs:?}");
}

#[test]
fn interrupt_stops_all_attempts() {
    let mut env = create_repository();
    let commands = ["1", "2"].map(|name| format!("echo $$ > $TMPDIR/pid{name}; exec sleep 100"));
    let _server = connect_attempts(&mut env, &[&commands[0], &commands[1]]);
    let mut child = env.spawn_hame(&["-p", "go", "--no-stdin", "--yolo", "--until", "false", "--attempts", "2"]);
    let paths = ["../tmp/pid1", "../tmp/pid2"];
    wait_until("both commands", || paths.iter().all(|path| env.has_path(path) && env.read_file(path).ends_with('\n')));
    send_signal(&child, rustix::process::Signal::INT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until("both exits", || !paths.iter().any(|path| is_process_running(&env.read_file(path))));
    assert!(list_worktrees(&env).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn one_answer_about_host_serves_all_attempts() {
    let mut env = create_repository();
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let command = format!("true > /dev/tcp/127.0.0.1/{} && touch fixed", service.local_addr().unwrap().port());
    let _server = connect_attempts(&mut env, &[&command, &command]);
    let arguments = [HAME_BINARY, "--mode", "line", "--auto", "--until", "test -e fixed", "--attempts", "2"];
    let terminal = env.spawn_in_terminal("xterm", (200, 60), &arguments);
    terminal
        .wait_for_text("asked by attempt")
        .send_keys("y\r")
        .wait_for_text("✓ test -e fixed passes, and failed before this turn · 5 runs");
}

#[test]
fn attempts_need_until_command() {
    TestEnvironment::new().run_hame(&["-p", "go", "--attempts", "2"]).code(2).assert_stderr_contains("needs --until");
}
