//! `/rewind` and `/redo`.

use super::*;

/// Runs three turns, each of which appends its number to the file `log`.
fn run_three_turns() -> (TestEnvironment, PipedRepl) {
    let mut env = TestEnvironment::new();
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    for n in 1..=3 {
        repl.run_commands(&[&format!("echo {n} >> log")]);
    }
    (env, repl)
}

/// Returns the numbers of the earlier user requests that a new turn sends to the model.
fn get_request_numbers_in_history(repl: &mut PipedRepl) -> String {
    repl.run_turn([]);
    let user_text = repl.server.get_last_request().get_text_by_role("user");
    repl.undo_turn();
    let mut numbers: Vec<_> = user_text.lines().filter_map(|line| line.strip_prefix("request ")).collect();
    numbers.pop();
    numbers.join(" ")
}

#[test]
fn rewind_reverts_files_conversation_or_both() {
    for (scope, log, expected_requests) in
        [("both", "1\n", "1"), ("files", "1\n", "1 2 3"), ("conversation", "1\n2\n3\n", "1")]
    {
        let (env, mut repl) = run_three_turns();
        repl.submit_line(&format!("/rewind 2 {scope}"), "/redo reverses");
        assert_eq!(
            (env.read_file("log").as_str(), get_request_numbers_in_history(&mut repl).as_str()),
            (log, expected_requests),
            "{scope}"
        );
        let is_model_notified = repl
            .server
            .get_last_request()
            .get_text_by_role("user")
            .contains("took back the changes to these files: log");
        assert_eq!(is_model_notified, scope == "files");
    }
}

#[test]
fn redo_reverses_each_rewind_scope() {
    for (scope, summary) in
        [("both", "Redid 2 turns"), ("files", "Brought the files"), ("conversation", "Redid 2 turns")]
    {
        let (env, mut repl) = run_three_turns();
        repl.submit_line(&format!("/rewind 2 {scope}"), "/redo reverses");
        repl.submit_line("/redo", summary);
        repl.submit_line("/redo", "there is nothing to redo");
        assert_eq!(
            (env.read_file("log").as_str(), get_request_numbers_in_history(&mut repl).as_str()),
            ("1\n2\n3\n", "1 2 3"),
            "{scope}"
        );
        repl.undo_turn();
        assert_eq!(env.read_file("log"), "1\n2\n");
    }
}

#[test]
fn redo_reaches_every_branch_after_new_turns() {
    let (env, mut repl) = run_three_turns();
    repl.undo_turn();
    repl.undo_turn();
    repl.run_commands(&["echo 4 >> log"]);
    repl.submit_line("/redo", "there have been new turns since");
    for (line, log) in [("/redo anyway", "1\n2\n"), ("/redo", "1\n2\n3\n"), ("/redo anyway", "1\n4\n")] {
        repl.submit_line(line, "Redid");
        assert_eq!(env.read_file("log"), log);
    }
    assert_eq!(get_request_numbers_in_history(&mut repl), "1 4");
}

#[test]
fn rewind_picker_lists_turns_and_restores_prompt_to_draft() {
    for mode in ["inline", "alt"] {
        let (env, repl) = run_three_turns();
        drop(repl);
        let terminal = env.start_repl(mode, &["-c"]);
        terminal
            .send_keys("/rewind\r")
            .wait_for_text("+1 -0  log")
            .send_keys("\x1b[B\r")
            .wait_for_text("Only the files")
            .send_keys("\r");
        terminal.wait_for_text("Went back 2 turns").send_keys(", but better").wait_for_text("request 2, but better");
        assert_eq!(env.read_file("log"), "1\n");
    }
}

#[test]
fn rewind_lists_turns_over_pipe() {
    let (env, repl) = run_three_turns();
    drop(repl);
    let output = run_slash_commands(&env, &["/rewind"]);
    assert_contains(&output, "+1 -0 log");
}

#[test]
fn rewind_rejects_unknown_scope() {
    let (env, repl) = run_three_turns();
    drop(repl);
    assert_contains(&run_slash_commands(&env, &["/rewind 1 sideways"]), "usage: /rewind");
}

#[test]
fn fork_can_undo_turns_of_deleted_parent_session() {
    let (env, repl) = run_three_turns();
    drop(repl);
    let original = get_latest_session_id(&env);
    run_slash_commands(&env, &["/fork"]);
    env.run_hame(&["sessions", "delete", &original]).success();
    run_slash_commands(&env, &["/undo 2"]);
    assert_eq!(env.read_file("log"), "1\n");
}

#[test]
fn failed_undo_retains_turn_and_can_be_retried() {
    let mut env = TestEnvironment::new();
    env.write_file("large", vec![b'x'; 9 << 20]);
    env.write_file("small", "old");
    let original = snapshot_tree(&env);
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("rm large; echo new > small")]);
    let limited_command = r#"ulimit -f 8000; echo /undo | "$0" -c --mode line 2>&1"#;
    let output =
        String::from_utf8(env.build_command("sh").args(["-c", limited_command, HAME_BINARY]).output().unwrap().stdout)
            .unwrap();
    assert_contains(&output, "enter the same command again");
    assert_contains(&output, "failed: large");
    let output = run_slash_commands(&env, &["/undo"]);
    assert_contains(&output, "Undid 1 turn");
    assert_tree_eq(&env, &original, &output);
    run_slash_commands(&env, &["/redo"]);
    assert_eq!((env.has_path("large"), env.read_file("small").as_str()), (false, "new\n"));
}
