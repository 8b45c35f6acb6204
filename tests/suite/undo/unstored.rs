//! Undo of changes to entries whose content is not stored: nested repositories, build output and large files.

use super::*;

#[test]
fn moved_directory_returns_with_its_repository_and_build_output() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "git init -q lib; mkdir lib/node_modules; echo text | tee lib/a lib/node_modules/b");
    let original = snapshot_tree(&env);
    let mut repl = PipedRepl::start(&mut env, UNRESTRICTED_FLAGS);
    repl.run_commands(&["mv lib first", "mkdir vendor; mv first vendor/second"]);
    let moved = snapshot_tree(&env);
    assert_contains(&repl.submit_line("/diff", "vendor/second/a"), "vendor/second/.git renamed from lib/.git");
    let output = repl.undo_turn();
    assert_tree_eq(&env, &original, &output);
    assert!(env.has_path("lib/.git/HEAD"));
    let output = repl.submit_line("/redo", "Redid");
    assert_tree_eq(&env, &moved, &output);
    assert!(env.has_path("vendor/second/.git/HEAD"));
}

#[test]
fn renamed_large_file_is_renamed_back() {
    let mut env = TestEnvironment::new();
    fs::File::create(env.project.join("huge")).unwrap().set_len(129 << 20).unwrap();
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("mv huge renamed")]);
    run_slash_commands(&env, &["/undo"]);
    assert_eq!([env.has_path("huge"), env.has_path("renamed")], [true, false]);
}

#[test]
fn small_file_overwritten_with_large_one_is_restored() {
    let mut env = TestEnvironment::new();
    env.write_file("file", "small\n");
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("dd of=file bs=1048576 seek=129 count=0")]);
    let output = run_slash_commands(&env, &["/undo"]);
    assert_eq!(env.project.join("file").metadata().unwrap().len(), 6, "{output}");
    assert_eq!(env.read_file("file"), "small\n");
    run_slash_commands(&env, &["/redo"]);
    assert_eq!(env.project.join("file").metadata().unwrap().len(), 129 << 20);
}

#[test]
fn large_file_that_user_changed_since_is_not_replaced() {
    let mut env = TestEnvironment::new();
    env.write_file("file", "small\n");
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("dd of=file bs=1048576 seek=129 count=0")]);
    run_command_as_user(&env, "echo mine >> file");
    run_slash_commands(&env, &["/undo"]);
    assert_eq!(env.project.join("file").metadata().unwrap().len(), (129 << 20) + 5);
}
