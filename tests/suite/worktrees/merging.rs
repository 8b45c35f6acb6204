//! Merges of a worktree into its original.

use super::*;

fn format_replacement(old: &str, new: &str) -> String {
    format!("perl -pi -e 's/^{old}$/{new}/' a.txt")
}

#[test]
fn merge_combines_both_sides_and_is_undone() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", &format_replacement("1", "one"));
    run_script(&env, &format_replacement("9", "nine"));
    env.run_hame(&["worktree", "merge", "w"]).success();
    assert_eq!(env.read_file("a.txt"), NUMBERS.replace('1', "one").replace('9', "nine"));
    undo_last_turn(&env);
    assert_eq!(env.read_file("a.txt"), NUMBERS.replace('9', "nine"));
}

#[test]
fn undone_merge_is_unmerged_work_again() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", "echo new > b");
    env.run_hame(&["worktree", "merge", "w"]).success();
    undo_last_turn(&env);
    env.run_hame(&["worktree", "remove", "w"]).code(1);
    env.run_hame(&["worktree", "merge", "w"]).success();
    assert_eq!(env.read_file("b"), "new\n");
}

#[test]
fn undone_merges_of_one_file_are_both_unmerged_work_again() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "first", &format_replacement("1", "one"));
    run_in_worktree(&mut env, "last", &format_replacement("9", "nine"));
    run_script(&env, "hame worktree merge first; hame worktree merge last");
    assert!(list_worktrees(&env).iter().all(|worktree| worktree["changed_files"] == 0));
    undo_last_turn(&env);
    undo_last_turn(&env);
    assert!(list_worktrees(&env).iter().all(|worktree| worktree["changed_files"] == 1));
}

#[test]
fn second_merge_applies_only_later_changes() {
    let mut env = create_repository();
    for (old, new) in [("1", "one"), ("one", "uno")] {
        run_in_worktree(&mut env, "w", &format_replacement(old, new));
        env.run_hame(&["worktree", "merge", "w"]).success();
    }
    assert_eq!(env.read_file("a.txt"), NUMBERS.replace('1', "uno"));
}

#[test]
fn every_kind_of_change_is_merged_and_undone() {
    let mut env = create_repository();
    run_script(
        &env,
        "mkdir gone was_directory; touch gone/a was_directory/a was_file script .env; ln -s a.txt link; printf '\\0a' > binary",
    );
    let before = snapshot_project(&env);
    let script = "rm -r gone was_directory was_file link; echo x > was_directory; mkdir was_file; echo x > was_file/a; \
                  chmod +x script; ln -s script link; printf '\\0b' > binary; echo A=1 > .env; mv a.txt 'b c.txt'";
    run_in_worktree(&mut env, "w", script);
    env.run_hame(&["worktree", "merge", "w"]).success();
    let merged = snapshot_project(&env);
    undo_last_turn(&env);
    assert_eq!(snapshot_project(&env), before);
    run_script(&env, script);
    assert_eq!(merged, snapshot_project(&env));
}

fn create_conflict() -> TestEnvironment {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", &format!("{}; echo new > b", format_replacement("1", "one")));
    run_script(&env, &format_replacement("1", "uno"));
    env
}

#[test]
fn conflict_changes_nothing_and_offers_resolution() {
    let env = create_conflict();
    let before = snapshot_project(&env);
    let run = env.run_hame(&["worktree", "merge", "w"]).code(1);
    run.assert_stderr_contains("in a.txt. `hame worktree merge w --resolve`");
    assert_eq!(snapshot_project(&env), before);
}

#[test]
fn model_resolves_conflict_in_worktree() {
    let mut env = create_conflict();
    let conflict = "<<<<<<< original\nuno\n=======\none\n>>>>>>> worktree\n";
    let server = MockServer::start([build_edit_tool_call("a.txt", conflict, "one uno\n"), build_text_reply("done")]);
    env.connect_server(&server);
    env.run_hame(&["worktree", "merge", "w", "--resolve"]).success();
    assert_eq!([env.read_file("a.txt"), env.read_file("b")], [NUMBERS.replace('1', "one uno"), "new\n".into()]);
}

#[test]
fn remaining_conflict_markers_are_not_merged() {
    let mut env = create_conflict();
    let server = MockServer::start([build_text_reply("resolved, honestly")]);
    env.connect_server(&server);
    env.run_hame(&["worktree", "merge", "w", "--resolve"]).code(1);
    assert_eq!(env.read_file("a.txt"), NUMBERS.replace('1', "uno"));
}

#[test]
fn merge_does_not_write_through_symlink() {
    let mut env = create_repository();
    run_in_worktree(&mut env, "w", "mkdir docs; echo new > docs/a");
    run_script(&env, "mkdir ../outside; ln -s ../outside docs");
    env.run_hame(&["worktree", "merge", "w"]).code(1).assert_stderr_contains("docs/a");
    assert!(!env.has_path("../outside/a"));
}

#[test]
fn slash_commands_move_session_and_merge() {
    let mut env = create_repository();
    let server =
        MockServer::start([build_text_reply("hello"), build_write_tool_call("b", "new"), build_text_reply("wrote")]);
    env.connect_server(&server);
    let terminal = env.start_repl("line", &["--edits"]);
    terminal.submit_line("first question", "hello").submit_line("/worktree w", "working in worktree w");
    terminal.submit_line("write it", "wrote");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "first question");
    assert!(!env.has_path("b") && locate_worktree(&env, "w").join("b").exists());
    env.run_hame(&["worktree", "remove", "w", "--force"]).code(1).assert_stderr_contains("a session is using");
    terminal.submit_line("/merge", "Merged worktree w").send_keys("/quit\r").wait_for_exit();
    assert_eq!(env.read_file("b"), "new");
    undo_last_turn(&env);
    assert!(!env.has_path("b"));
}

#[test]
fn sub_agents_in_worktrees_are_merged_into_turn() {
    let mut env = create_repository();
    let server = MockServer::with_script(|request, _| {
        let task = request.get_text_by_role("user");
        let build_arguments = |task| json!({"task": task, "worktree": true});
        match ["first", "last"].into_iter().zip(["1", "9"]).find(|(word, _)| task.contains(word)) {
            _ if !request.get_tool_results().is_empty() => build_text_reply("done"),
            Some((word, number)) => build_bash_tool_call(&format_replacement(number, word)),
            None => call_tool("agent", build_arguments("first")).with_call("agent", build_arguments("last")),
        }
    });
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--yolo"]).success();
    assert_contains(&server.get_last_request().get_tool_results()[0], "Merged 1 file +1 -1");
    assert_eq!(env.read_file("a.txt"), NUMBERS.replace('1', "first").replace('9', "last"));
    assert!(list_worktrees(&env).is_empty());
    undo_last_turn(&env);
    assert_eq!(env.read_file("a.txt"), NUMBERS);
}

#[test]
fn kill_during_merge_loses_nothing() {
    let mut env = create_repository();
    run_script(&env, "mkdir many; for i in $(seq 100); do echo 0 > many/$i; done");
    let mut rng = create_seeded_rng();
    for round in 1..=read_env_override("HAME_TEST_KILLS", 4) {
        run_in_worktree(&mut env, "w", &format!("for path in many/*; do echo {round} > $path; done"));
        let mut child = env.spawn_hame(&["worktree", "merge", "w"]);
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..250)));
        child.kill().unwrap();
        child.wait().unwrap();
        env.run_hame(&["worktree", "merge", "w"]).success();
        assert_eq!(run_script(&env, "cat many/* | uniq; ls -A many | wc -l | tr -d ' '"), format!("{round}\n100\n"));
    }
}
