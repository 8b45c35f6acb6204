//! Sources inside directories that look like build output.

use super::*;

/// Runs `command` as the model, and asserts that `/diff` lists `changed_path` and `/undo` restores the whole tree.
#[track_caller]
fn assert_command_is_covered(env: &TestEnvironment, repl: &mut PipedRepl, command: &str, changed_path: &str) {
    let original = snapshot_tree(env);
    repl.run_commands(&[command]);
    assert_contains(&repl.submit_line("/diff --stat", changed_path), "changed, +");
    let output = repl.undo_turn();
    assert_tree_eq(env, &original, &output);
}

#[test]
fn tracked_files_in_build_output_are_covered_with_each_index_format() {
    for index_setup in ["git init -q", "git init -q; git config index.version 4", "git init -q --object-format=sha256"]
    {
        let mut env = TestEnvironment::new();
        let setup = "mkdir -p node_modules/patched target; touch Cargo.toml; \
                     echo old | tee node_modules/patched/index.js target/notes; git add -f .";
        run_command_as_user(&env, &format!("rm -r .git; {index_setup}; {setup}"));
        let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
        let command = "echo new > node_modules/patched/index.js; rm target/notes";
        assert_command_is_covered(&env, &mut repl, command, "target/notes");
    }
}

#[test]
fn ignored_output_beside_tracked_file_stays_excluded() {
    let mut env = TestEnvironment::new();
    run_command_as_user(
        &env,
        "git init -q; mkdir target; touch Cargo.toml target/notes; echo target > .gitignore; git add -f .",
    );
    env.run_scripted_turn(
        UNRESTRICTED_FLAGS,
        [build_bash_tool_call("mkdir target/debug; echo built > target/debug/app")],
    );
    assert_contains(&run_slash_commands(&env, &["/diff"]), "changed nothing");
}

#[test]
fn file_that_becomes_tracked_during_session_is_covered() {
    let mut env = TestEnvironment::new();
    create_padding_files(&env);
    run_command_as_user(&env, "git init -q; mkdir node_modules; echo old > node_modules/a.js");
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&["true > /dev/null; touch pad/0/0"]);
    run_command_as_user(&env, "git add node_modules");
    assert_command_is_covered(&env, &mut repl, "echo new > node_modules/a.js", "node_modules/a.js");
}

#[test]
fn sources_beside_virtualenv_are_covered() {
    let mut env = TestEnvironment::new();
    run_command_as_user(
        &env,
        "mkdir -p app/lib/python3.13; touch app/pyvenv.cfg app/CACHEDIR.TAG; echo old | tee app/main.py app/lib/util.py",
    );
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    assert_command_is_covered(&env, &mut repl, "echo new > app/lib/util.py; rm app/main.py", "app/main.py");
    repl.run_commands(&["echo installed > app/lib/python3.13/package.py"]);
    repl.submit_line("/diff", "changed nothing");
}

#[test]
fn first_source_added_to_virtualenv_is_covered() {
    let mut env = TestEnvironment::new();
    create_padding_files(&env);
    run_command_as_user(&env, "mkdir -p app/bin; touch app/pyvenv.cfg app/bin/activate");
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&["touch pad/0/0"]);
    assert_command_is_covered(&env, &mut repl, "mkdir app/src; echo new > app/src/main.py", "app/src/main.py");
}
