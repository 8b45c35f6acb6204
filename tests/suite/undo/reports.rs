//! The `/undo` report for removed paths and for changes that cannot be reverted.

use super::*;

#[test]
fn undo_reports_deleted_fifo_and_socket() {
    let mut env = TestEnvironment::new();
    run_command_as_user(&env, "mkdir run; mkfifo pipe run/pipe kept; echo x > run/file");
    std::os::unix::net::UnixListener::bind(env.project.join("s")).unwrap();
    env.run_scripted_turn(UNRESTRICTED_FLAGS, [build_bash_tool_call("rm -r pipe s run")]);
    let output = run_slash_commands(&env, &["/diff", "/undo"]);
    assert_contains(&output, "pipe deleted, and checkpoints do not cover a FIFO");
    for name in ["pipe", "s", "run/pipe"] {
        assert_contains(&output, &format!("cannot undo {name}: checkpoints do not cover a FIFO, a socket or a device"));
    }
    assert_not_contains(&output, "kept");
    assert_eq!(env.read_file("run/file"), "x\n");
}

#[test]
fn undo_and_redo_label_paths_as_removed_or_restored() {
    let mut env = TestEnvironment::new();
    env.write_file("gone", "x");
    env.run_scripted_turn(
        UNRESTRICTED_FLAGS,
        [build_bash_tool_call("rm gone; echo y > made; for n in $(seq 50); do echo $n > z$n; done")],
    );
    let undo_output = run_slash_commands(&env, &["/undo"]);
    assert_contains(&undo_output, "restored gone\n removed made\n");
    assert_contains(&undo_output, "removed and 12 more");
    assert_contains(&run_slash_commands(&env, &["/redo"]), "removed gone\n restored made\n");
}
