//! Undo plans first, merges unrelated changes, and asks before it applies a plan that conflicts or is uncertain.

use super::*;

const SOURCE: &str = "import old_name\n\nx = 1\ny = 2\nz = 3\n";

/// Runs a turn that renames a symbol in the files `1.py` to `8.py`.
fn run_rename_turn() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    for n in 1..=8 {
        env.write_file(&format!("{n}.py"), SOURCE);
    }
    run_commands_in_turn(&mut env, &["perl -pi -e s/old_name/new_name/ *.py"]);
    env
}

/// Like `run_rename_turn`, and the user then edits the renamed line of `3.py`.
fn create_conflict() -> TestEnvironment {
    let env = run_rename_turn();
    run_command_as_user(&env, "perl -pi -e 's/new_name/new_name as mine/' 3.py");
    env
}

#[test]
fn undo_and_redo_merge_unrelated_line() {
    let env = run_rename_turn();
    run_command_as_user(&env, "echo mine >> 3.py");
    let before = snapshot_tree(&env);
    assert_contains(&run_slash_commands(&env, &["/undo"]), "merged 3.py");
    assert_eq!([env.read_file("3.py"), env.read_file("4.py")], [format!("{SOURCE}mine\n"), SOURCE.into()]);
    let output = run_slash_commands(&env, &["/redo"]);
    assert_tree_eq(&env, &before, &output);
}

#[test]
fn undo_moves_user_edit_of_renamed_file_to_previous_name() {
    let mut env = TestEnvironment::new();
    env.write_file("old/a.py", SOURCE);
    run_commands_in_turn(&mut env, &["mv old new; perl -pi -e s/old_name/new_name/ new/a.py"]);
    run_command_as_user(&env, "echo mine >> new/a.py");
    let output = run_slash_commands(&env, &["/undo"]);
    assert!(!env.has_path("new"), "{output}");
    assert_eq!(env.read_file("old/a.py"), format!("{SOURCE}mine\n"));
}

#[test]
fn conflict_changes_nothing_and_retains_turn() {
    let env = create_conflict();
    let before = snapshot_tree(&env);
    let output = run_slash_commands(&env, &["/undo", "/redo"]);
    for expected in [PLAN_HEADING, "would restore 1.py", "conflict 3.py", "there is nothing to redo"] {
        assert_contains(&output, expected);
    }
    assert_not_contains(&output, "restored");
    assert_tree_eq(&env, &before, &output);
    assert_contains(&run_slash_commands(&env, &["/undo"]), PLAN_HEADING);
}

#[test]
fn keep_skips_only_conflicting_file() {
    let env = create_conflict();
    let output = run_slash_commands(&env, &["/undo keep"]);
    assert_contains(&output, "Undid 1 turn, except as listed below.");
    assert_contains(&output, "skipped 3.py");
    assert_contains(&env.read_file("3.py"), "as mine");
    assert_eq!(env.read_file("4.py"), SOURCE);
}

#[test]
fn redo_returns_version_that_undo_overwrote() {
    let env = create_conflict();
    let before = snapshot_tree(&env);
    run_slash_commands(&env, &["/undo overwrite"]);
    assert_eq!(env.read_file("3.py"), SOURCE);
    let output = run_slash_commands(&env, &["/redo"]);
    assert_tree_eq(&env, &before, &output);
}

#[test]
fn undo_returns_version_that_redo_overwrote() {
    let env = run_rename_turn();
    run_slash_commands(&env, &["/undo"]);
    env.write_file("3.py", "mine\n");
    assert_contains(&run_slash_commands(&env, &["/redo"]), "conflict 3.py");
    run_slash_commands(&env, &["/redo overwrite"]);
    assert_contains(&env.read_file("3.py"), "new_name");
    run_slash_commands(&env, &["/undo keep"]);
    assert_eq!(env.read_file("3.py"), "mine\n");
}

#[test]
fn terminal_picker_defaults_to_cancel_and_applies_choice() {
    for (mode, cancel_keys, keep_keys) in
        [("inline", "\r", "\x1b[B\r"), ("alt", "\r", "\x1b[B\r"), ("line", "1\r", "2\r")]
    {
        let env = create_conflict();
        let terminal = env.start_repl(mode, &["-c"]);
        terminal.send_keys("/undo\r").wait_for_text("Change nothing").send_keys(cancel_keys);
        terminal.wait_for_text("Nothing was changed.");
        assert_contains(&env.read_file("4.py"), "new_name");
        drop(terminal);
        let terminal = env.start_repl(mode, &["-c"]);
        terminal.send_keys("/rewind 1 both\r").wait_for_text("Change nothing").send_keys(keep_keys);
        terminal.wait_for_text("Went back 1 turn");
        assert_eq!(env.read_file("4.py"), SOURCE);
    }
}

#[test]
fn undo_asks_about_changes_during_long_unsandboxed_command() {
    let mut env = TestEnvironment::new();
    let command = format!("sleep 2.1; {PAUSE_COMMAND}");
    let server = MockServer::start([build_bash_tool_call(&command), build_text_reply("done")]);
    env.connect_server(&server);
    let child = env.spawn_hame(&[&["-p", "go", "--no-stdin"], UNRESTRICTED_FLAGS].concat());
    wait_until("the command runs", || env.has_path("../tmp/started"));
    run_command_as_user(&env, "echo mine > saved; touch ../tmp/go");
    child.wait_with_output().unwrap();
    assert_contains(&run_slash_commands(&env, &["/undo"]), "uncertain saved");
    assert!(env.has_path("saved"));
}

#[test]
fn undo_reports_file_that_user_already_reverted_as_unchanged() {
    let env = run_rename_turn();
    env.write_file("3.py", SOURCE);
    assert_contains(&run_slash_commands(&env, &["/undo"]), "unchanged 3.py");
}

#[test]
fn undo_leaves_created_directory_that_contains_user_file() {
    let mut env = TestEnvironment::new();
    run_commands_in_turn(&mut env, &["mkdir made; touch made/a"]);
    env.write_file("made/mine", "");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "not empty made/");
    assert_eq!([env.has_path("made/a"), env.has_path("made/mine")], [false, true]);
}

#[test]
fn plan_blocks_file_whose_parent_became_a_file() {
    let mut env = TestEnvironment::new();
    env.write_file("directory/a", "old");
    run_commands_in_turn(&mut env, &["rm directory/a; touch made"]);
    run_command_as_user(&env, "rmdir directory; echo mine > directory");
    assert_contains(&run_slash_commands(&env, &["/undo"]), "blocked directory/a: its parent is no longer a directory");
    assert!(env.has_path("made"));
}

#[test]
fn undo_with_missing_checkpoint_database_retains_turn() {
    let env = run_rename_turn();
    run_command_as_user(&env, "rm ../home/state/checkpoints.db*");
    for _ in 0..2 {
        let output = run_slash_commands(&env, &["/undo"]);
        assert_contains(&output, "cannot undo changes whose checkpoints are missing");
        assert_not_contains(&output, "Undid");
    }
}

/// Runs two turns, each of which appends its number to the files `a` and `sub dir/b`.
fn run_two_append_turns() -> (TestEnvironment, PipedRepl) {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir 'sub dir'; echo 0 | tee a 'sub dir/b'");
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    for n in 1..=2 {
        repl.run_commands(&[&format!("echo {n} | tee -a a 'sub dir/b'")]);
    }
    (env, repl)
}

#[test]
fn undo_path_reverts_one_file_and_retains_conversation() {
    let (env, mut repl) = run_two_append_turns();
    assert_contains(&repl.submit_line("/undo a", "/redo reverses"), "restored a");
    assert_eq!([env.read_file("a"), env.read_file("sub dir/b")], ["0\n", "0\n1\n2\n"]);
    repl.run_turn([]);
    let user_text = repl.server.get_last_request().get_text_by_role("user");
    assert_contains(&user_text, "request 2");
    assert_contains(&user_text, "took back the changes to these files: a.");
}

#[test]
fn undo_path_takes_turn_count_and_directory() {
    let (env, mut repl) = run_two_append_turns();
    repl.submit_line("/undo 1 sub dir", "/redo reverses");
    assert_eq!([env.read_file("a"), env.read_file("sub dir/b")], ["0\n1\n2\n", "0\n1\n"]);
}

#[test]
fn undo_of_turn_ignores_path_that_was_already_undone() {
    let (env, mut repl) = run_two_append_turns();
    repl.submit_line("/undo a", "/redo reverses");
    assert_not_contains(&repl.undo_turn(), "unchanged");
    assert_eq!([env.read_file("a"), env.read_file("sub dir/b")], ["0\n", "0\n1\n"]);
}

#[test]
fn redo_reverses_undo_of_path() {
    let (env, mut repl) = run_two_append_turns();
    repl.submit_line("/undo a", "/redo reverses");
    repl.submit_line("/redo", "restored");
    assert_eq!(env.read_file("a"), "0\n1\n2\n");
    repl.undo_turn();
    assert_eq!(env.read_file("a"), "0\n1\n");
}

#[test]
fn undo_path_rejects_unchanged_path() {
    let (_env, mut repl) = run_two_append_turns();
    assert_not_contains(&repl.submit_line("/undo other", "there are no changes to other to undo"), "Undid");
}
