//! In the Linux sandbox, changes that the user makes during a command are distinguished from the command's changes.

use serde_json::json;

use super::*;

#[test]
fn undo_preserves_user_changes_made_during_command() {
    for (level, is_padded) in [("--auto", false), ("--yolo", true)] {
        let mut env = TestEnvironment::new();
        if is_padded {
            create_padding_files(&env);
        }
        run_command_as_user(&env, "mkdir src; echo old | tee src/theirs src/mine src/deleted");
        let mut expected = snapshot_tree(&env);
        let command = format!("touch src; echo new > src/theirs; {PAUSE_COMMAND}; echo new > src/made");
        run_with_concurrent_user_command(
            &mut env,
            level,
            &command,
            "echo mine | tee src/mine src/added; rm src/deleted",
        );
        let diff = run_slash_commands(&env, &["/diff"]);
        assert_contains(&diff, "src/theirs");
        assert_not_contains(&diff, "mine");
        expected.remove(Path::new("src/deleted"));
        expected.extend(["src/mine", "src/added"].map(|path| (path.into(), read_tree_entry(&env.project.join(path)))));
        assert_not_contains(&run_slash_commands(&env, &["/undo"]), "skipped");
        assert_tree_eq(&env, &expected, level);
    }
}

#[test]
fn undo_preserves_user_changes_made_during_task() {
    let mut env = TestEnvironment::new();
    let mut repl = PipedRepl::start(&mut env, &["--auto"]);
    let project = env.project.clone();
    let task_command = "echo up; until test -e ../go; do sleep 0.02; done; echo built > output";
    repl.run_turn([
        TurnStep::from_reply(call_tool("bash", json!({"command": task_command, "background": true}))),
        TurnStep::User(Box::new(move || {
            for name in ["mine", "../go"] {
                fs::write(project.join(name), "mine").unwrap();
            }
        })),
        TurnStep::from_reply(call_tool("task", json!({"action": "wait", "id": 1}))),
    ]);
    assert!(env.has_path("output"));
    assert_not_contains(&repl.undo_turn(), "uncertain");
    assert_eq!([env.has_path("output"), env.has_path("mine")], [false, true]);
}

#[test]
fn undo_asks_about_file_changed_by_both_user_and_command() {
    let mut env = TestEnvironment::new();
    env.write_file("shared", "old\n");
    run_with_concurrent_user_command(
        &mut env,
        "--auto",
        &format!("{PAUSE_COMMAND}; echo theirs >> shared"),
        "echo mine >> shared",
    );
    let output = run_slash_commands(&env, &["/undo"]);
    assert_contains(&output, "uncertain shared: it changed while bash");
    assert_eq!(env.read_file("shared"), "old\nmine\ntheirs\n");
    run_slash_commands(&env, &["/undo overwrite"]);
    assert_eq!(env.read_file("shared"), "old\n");
}

#[test]
fn undo_asks_about_possible_local_service_writes() {
    let mut env = TestEnvironment::new();
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let command = format!("echo build > /dev/tcp/127.0.0.1/{}; {PAUSE_COMMAND}", service.local_addr().unwrap().port());
    run_with_concurrent_user_command(&mut env, "--yolo", &command, "echo built > output");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "uncertain output");
    assert!(env.has_path("output"));
}

#[test]
fn undo_reverts_changes_through_renames_links_and_descriptors() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir -p outer/inner; echo old | tee outer/inner/file linked; ln linked other-name");
    let original = snapshot_tree(&env);
    let command = "mv outer moved; echo new >> linked; rm linked; exec 3> held; sleep 0.4; echo late >&3";
    env.run_scripted_turn(&["--auto"], [build_bash_tool_call(command)]).0.success();
    assert!(env.has_path("moved") && env.has_path("held"));
    assert_not_contains(&run_slash_commands(&env, &["/undo"]), "uncertain");
    assert_tree_eq(&env, &original, command);
}

#[test]
fn undo_reverts_database_writes_triggered_by_command() {
    let mut env = TestEnvironment::new();
    let _database = std::os::unix::net::UnixListener::bind(env.root.join("redis.sock")).unwrap();
    let connect = "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(q{../redis.sock}) or die'";
    run_with_concurrent_user_command(
        &mut env,
        "--yolo",
        &format!("{connect} && {PAUSE_COMMAND}"),
        "echo saved > dump.rdb",
    );
    run_slash_commands(&env, &["/undo overwrite"]);
    assert!(!env.has_path("dump.rdb"));
}

#[test]
fn undo_reverts_unsandboxed_hook_changes() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"hooks": {"beforeTool": "echo hook > made"}}));
    env.run_scripted_turn(&["--auto"], [build_bash_tool_call("ls")]).0.success();
    assert!(env.has_path("made"));
    run_slash_commands(&env, &["/undo"]);
    assert!(!env.has_path("made"));
}

/// Returns a step that starts a task, which runs `first_command`, waits for `../go`, and runs `second_command`.
fn build_two_phase_task(first_command: &str, second_command: &str) -> TurnStep {
    let command = format!("{first_command}; echo up; until test -e ../go; do sleep 0.02; done; {second_command}");
    TurnStep::from_reply(call_tool("bash", json!({"command": command, "background": true})))
}

/// Returns steps that run `command` as the user, unblock the two-phase task, and wait for it to exit.
fn build_task_completion_steps(env: &TestEnvironment, command: &str) -> [TurnStep; 2] {
    let mut shell = env.build_command("sh");
    shell.args(["-ec", &format!("{command}; touch ../go")]);
    let action = move || assert!(shell.status().unwrap().success());
    [TurnStep::User(Box::new(action)), TurnStep::from_reply(call_tool("task", json!({"action": "wait", "id": 1})))]
}

#[test]
fn undo_asks_about_user_change_overwritten_by_task() {
    let mut env = TestEnvironment::new();
    env.write_file("file", "one\n");
    let mut repl = PipedRepl::start(&mut env, &["--auto"]);
    let formatter = build_two_phase_task("sed -i s/one/ONE/ file", "sed -i s/mine/MINE/ file");
    repl.run_turn([formatter].into_iter().chain(build_task_completion_steps(&env, "sleep 0.4; echo mine >> file")));
    assert_contains(&repl.submit_line("/undo", "overwrite"), "uncertain file: it changed while task 1 ran");
}

#[test]
fn undo_reverts_task_writes_to_renamed_open_file() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir data; echo old | tee data/db log");
    let original = snapshot_tree(&env);
    let mut repl = PipedRepl::start(&mut env, &["--auto"]);
    let server = build_two_phase_task("exec 3>> data/db 4>> log", "echo new >&3; echo new >&4");
    let moves = ["mv data moved; mv log log.1", "touch later"]
        .map(|command| TurnStep::from_reply(build_bash_tool_call(command)));
    repl.run_turn([server].into_iter().chain(moves).chain(build_task_completion_steps(&env, "true")));
    assert_eq!(env.read_file("moved/db"), "old\nnew\n");
    let output = repl.submit_line("/undo overwrite", "/redo reverses");
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn undo_warns_only_when_attribution_is_uncertain() {
    let warning = "If you saved one of these";
    let cases = [
        ("--auto", "mkdir made", false),
        ("--no-sandbox", "mkdir made", true),
        ("--auto", "(sleep 0.4; echo late) > log", true),
    ];
    for (flag, command, expects_warning) in cases {
        let mut env = TestEnvironment::new();
        env.run_scripted_turn(&[flag, "--allow", "bash"], [build_bash_tool_call(command)]).0.success();
        assert_eq!(run_slash_commands(&env, &["/undo"]).contains(warning), expects_warning, "{flag} {command}");
    }
}

#[test]
fn undo_reports_task_that_is_still_running() {
    let mut env = TestEnvironment::new();
    let mut repl = PipedRepl::start(&mut env, &["--auto"]);
    repl.run_turn([build_two_phase_task("touch made", "true")]);
    assert_contains(&repl.submit_line("/undo", "ends it"), "/tasks kill 1 ends it");
}

#[test]
fn undo_keeps_user_saves_after_task_connected_to_local_service() {
    let mut env = TestEnvironment::new();
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", service.local_addr().unwrap().port());
    let mut repl = PipedRepl::start(&mut env, &["--yolo"]);
    let steps = [TurnStep::from_reply(build_write_tool_call("made", "")), build_two_phase_task(&connect, "true")];
    repl.run_turn(steps.into_iter().chain(build_task_completion_steps(&env, "echo mine > saved")));
    assert_contains(&repl.submit_line("/undo", "overwrite"), "uncertain saved");
    assert_contains(&repl.submit_line("/undo keep", "/redo reverses"), "skipped saved");
    assert_eq!([env.has_path("made"), env.has_path("saved")], [false, true]);
}

#[test]
fn undo_does_not_attribute_user_deletion_to_task_that_wrote_the_file_earlier() {
    let mut env = TestEnvironment::new();
    let mut repl = PipedRepl::start(&mut env, &["--auto"]);
    repl.run_turn([build_two_phase_task("touch made; sleep 0.3", "true")]);
    repl.run_turn(build_task_completion_steps(&env, "rm made"));
    repl.undo_turn();
    assert!(!env.has_path("made"));
}

#[test]
fn undo_does_not_ask_about_directories_changed_by_long_command() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir old deleted; echo x | tee old/file deleted/file");
    let original = snapshot_tree(&env);
    run_commands_in_turn(
        &mut env,
        &["mv old new; rm -r deleted; mkdir draft; touch draft/a; mv draft made; sleep 2.1; touch made/b"],
    );
    let output = run_slash_commands(&env, &["/undo"]);
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn undo_asks_about_save_shortly_after_command_wrote_the_file() {
    let mut env = TestEnvironment::new();
    env.write_file("shared", "old\n");
    let command = format!("echo theirs >> shared; {PAUSE_COMMAND}");
    run_with_concurrent_user_command(&mut env, "--auto", &command, "sleep 0.3; echo mine >> shared");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "uncertain shared");
    assert_eq!(env.read_file("shared"), "old\ntheirs\nmine\n");
}
