//! Undo in a workspace that was copied or renamed, and in a session that was resumed in another directory.

use super::*;

/// Runs a turn that edits `sub/a.txt` and deletes `top.txt`.
fn create_changed_workspace() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    env.write_file("sub/a.txt", "old\n");
    env.write_file("top.txt", "deleted\n");
    let calls = [build_edit_tool_call("sub/a.txt", "old", "new"), build_bash_tool_call("rm top.txt")];
    env.run_scripted_turn(UNRESTRICTED_FLAGS, calls).0.success();
    env
}

/// Installs a format 2 session with the changes of `create_changed_workspace`, and a change to `../extra/b.txt`.
fn create_format_2_workspace() -> TestEnvironment {
    let env = TestEnvironment::new();
    install_database_fixture(&env, "sessions.db", include_str!("../../../fixtures/store-2-subdirectory.sql"));
    install_database_fixture(&env, "checkpoints.db", include_str!("../../../fixtures/checkpoints-1-subdirectory.sql"));
    env.write_file("sub/a.txt", "new\n");
    env.write_file("../extra/b.txt", "new\n");
    run_command_as_user(&env, "git init -q");
    env
}

/// Resumes the latest session in `directory`, which is relative to the project's parent, and submits `lines`.
fn run_slash_commands_in(env: &TestEnvironment, directory: &str, lines: &[&str]) -> String {
    let parent = env.project.parent().unwrap();
    let sessions = env.build_hame_command(&["sessions", "--all", "--json"]).current_dir(parent).assert();
    let id = sessions.parse_events()[0]["id"].as_str().unwrap().to_owned();
    let command = env.build_hame_command(&["--resume", &id, "--mode", "line"]).current_dir(parent.join(directory));
    let run = command.stdin(lines.join("\n") + "\n").assert();
    collapse_spaces(&(run.get_stdout() + &run.get_stderr()))
}

#[track_caller]
fn assert_restored(env: &TestEnvironment, directory: &str) {
    let read_file = |name| fs::read_to_string(env.project.with_file_name(directory).join(name)).unwrap();
    assert_eq!([read_file("sub/a.txt"), read_file("top.txt")], ["old\n", "deleted\n"]);
}

#[test]
fn undo_and_redo_in_copy_leave_original_unchanged() {
    let env = create_changed_workspace();
    let original = snapshot_tree(&env);
    run_command_as_user(&env, "cp -a . ../copy");
    let output = run_slash_commands_in(&env, "copy", &["/undo"]);
    assert_restored(&env, "copy");
    assert_tree_eq(&env, &original, &output);
    run_slash_commands_in(&env, "copy", &["/redo"]);
    run_command_as_user(&env, "diff -r . ../copy");
}

#[test]
fn undo_after_rename_does_not_recreate_old_directory() {
    let env = create_changed_workspace();
    fs::rename(&env.project, env.project.with_file_name("renamed")).unwrap();
    run_slash_commands_in(&env, "renamed", &["/undo"]);
    assert_restored(&env, "renamed");
    assert!(!env.project.exists());
}

#[test]
fn undo_from_unrelated_directory_restores_original_workspace() {
    let env = create_changed_workspace();
    env.write_file("../other/notes.txt", "");
    run_slash_commands_in(&env, "other", &["/undo"]);
    assert_restored(&env, "project");
    assert_eq!(run_command_as_user(&env, "ls ../other"), "notes.txt\n");
}

#[test]
fn format_2_steps_are_undone_in_copy() {
    let env = create_format_2_workspace();
    let original = snapshot_tree(&env);
    run_command_as_user(&env, "cp -a . ../copy");
    let output = run_slash_commands_in(&env, "copy/sub", &["/undo"]);
    assert_restored(&env, "copy");
    assert_eq!(env.read_file("../extra/b.txt"), "old\n");
    assert_tree_eq(&env, &original, &output);
}

#[test]
fn format_2_steps_are_undone_after_rename_that_precedes_migration() {
    let env = create_format_2_workspace();
    fs::rename(&env.project, env.project.with_file_name("renamed")).unwrap();
    run_slash_commands_in(&env, "renamed/sub", &["/undo"]);
    assert_restored(&env, "renamed");
    assert!(!env.project.exists());
}

/// The fixtures use store format 3 and must never be regenerated.
#[test]
fn format_3_steps_are_undone_in_copy() {
    let env = TestEnvironment::new();
    install_database_fixture(&env, "sessions.db", include_str!("../../../fixtures/store-3.sql"));
    install_database_fixture(&env, "checkpoints.db", include_str!("../../../fixtures/checkpoints-2.sql"));
    env.write_file("../copy/sub/a.txt", "new\n");
    env.write_file("../extra/b.txt", "new\n");
    run_slash_commands_in(&env, "copy", &["/undo"]);
    assert_restored(&env, "copy");
    assert_eq!(env.read_file("../extra/b.txt"), "old\n");
}
