//! Writes by a process that outlives its command.

use super::*;

/// Starts a daemon that overwrites `file` once `../tmp/go` exists, and then creates `../tmp/done`.
const DAEMON_COMMAND: &str = "setsid sh -c 'touch $TMPDIR/started; until test -e $TMPDIR/go; do sleep 0.02; done; \
                              echo new > file; touch $TMPDIR/done' > /dev/null 2>&1 & \
                              until test -e $TMPDIR/started; do sleep 0.02; done";

/// Runs a turn that starts the daemon. After the turn, the user saves `mine` and the daemon writes `file`.
fn run_daemon_turn(env: &mut TestEnvironment) -> PipedRepl {
    env.write_file("file", "old\n");
    let mut repl = PipedRepl::start(env, &["--yolo"]);
    repl.run_commands(&[DAEMON_COMMAND]);
    env.write_file("mine", "saved\n");
    env.write_file("../tmp/go", "");
    wait_until("the daemon has written", || env.has_path("../tmp/done"));
    repl
}

#[test]
fn undo_reverts_daemon_writes_after_turn() {
    let mut env = TestEnvironment::new();
    run_daemon_turn(&mut env).undo_turn();
    assert_eq!([env.read_file("file"), env.read_file("mine")], ["old\n", "saved\n"]);
}

#[test]
fn daemon_writes_are_recorded_at_exit() {
    let mut env = TestEnvironment::new();
    drop(run_daemon_turn(&mut env));
    run_slash_commands(&env, &["/undo"]);
    assert_eq!([env.read_file("file"), env.read_file("mine")], ["old\n", "saved\n"]);
}
