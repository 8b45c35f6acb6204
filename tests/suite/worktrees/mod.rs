//! `--worktree`, `hame worktree`, sub-agents in worktrees, and `--attempts`.

mod attempts;
mod creation;
mod merging;
mod projects;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

const NUMBERS: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

/// Creates a repository with the committed files `a.txt` and `.gitignore`.
pub fn create_repository() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("a.txt", NUMBERS);
    env.write_file(".gitignore", ".env\nnode_modules\n.venv\nlocal/\n");
    env.write_file("../home/.gitconfig", "[user]\nname = a\nemail = a@example.com\n");
    run_script(&env, "rm -r .git; git init -q -b main; git add .; git commit -qm first");
    env
}

#[track_caller]
fn run_script(env: &TestEnvironment, script: &str) -> String {
    env.run_shell(script).success().get_stdout()
}

/// Has the model run `command` in the worktree `name`, and returns the command's output.
#[track_caller]
fn run_in_worktree(env: &mut TestEnvironment, name: &str, command: &str) -> String {
    let (run, mut results) = env.run_scripted_turn(&["--yolo", "--worktree", name], [build_bash_tool_call(command)]);
    run.success();
    results.remove(0)
}

fn list_worktrees(env: &TestEnvironment) -> Vec<Value> {
    env.run_hame(&["worktree", "list", "--json"]).success().parse_events()
}

fn locate_worktree(env: &TestEnvironment, name: &str) -> PathBuf {
    list_worktrees(env).iter().find(|worktree| worktree["name"] == name).unwrap()["path"].as_str().unwrap().into()
}

#[track_caller]
fn undo_last_turn(env: &TestEnvironment) {
    let run = env.build_hame_command(&["-c", "--mode", "line"]).stdin("/undo\n").assert().success();
    assert_contains(&run.get_stdout(), "Undid 1 turn");
}

/// Returns the type, mode and content of each path in the project, except `.git`.
fn snapshot_project(env: &TestEnvironment) -> String {
    let list_paths = "find . -path ./.git -prune -o -print | sort";
    let describe_path =
        r#"ls -ld "$path" | cut -c 1-10; echo "$path"; readlink "$path" || cat "$path" 2>/dev/null || true"#;
    run_script(env, &format!("{list_paths} | while read -r path; do {describe_path}; done"))
}
