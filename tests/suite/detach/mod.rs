//! Live sessions: `--detach`, the commands that address a session, and terminals that attach and disappear.

mod commands;
mod ssh;
mod stored_input;
mod terminals;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::terminal::*;
use crate::support::*;

/// Flags that allow every call without approval, whether or not the host supports a sandbox.
const UNRESTRICTED_FLAGS: &[&str] = &["--yolo", "--no-sandbox"];

/// Returns a `bash` call that prints `started 2`, blocks until the test creates the file `go`, and prints `ended 3`.
fn build_blocking_call() -> ScriptedReply {
    build_bash_tool_call("echo started $((1+1)); until [ -e go ]; do sleep 0.02; done; echo ended $((1+2))")
}

/// Returns a reply that streams `text` and then stalls.
fn build_stalled_reply(text: &str) -> ScriptedReply {
    ScriptedReply { delta_chars: text.len(), stall_after: Some(4), ..build_text_reply(text) }
}

/// Waits until the only live session's row has the `expected` value in `field`, and returns the row.
#[track_caller]
fn wait_for_session(env: &TestEnvironment, field: &str, expected: impl Into<Value>) -> Value {
    let (expected, mut rows) = (expected.into(), Vec::new());
    wait_until(&format!("one session has {field} = {expected}"), || {
        rows = env.list_live_sessions();
        rows.len() == 1 && rows[0][field] == expected
    });
    rows.remove(0)
}

#[track_caller]
fn wait_until_no_session_is_live(env: &TestEnvironment) {
    wait_until("no session is live", || env.list_live_sessions().is_empty());
}

fn get_id(row: &Value) -> String {
    row["id"].as_str().unwrap().into()
}

/// Sends SIGKILL to the process of the session that `row` describes, and waits until it is gone.
fn kill_session(row: &Value) {
    kill_process(Pid::from_raw(row["pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("the session's process is gone", || !is_process_running(&row["pid"].to_string()));
}

fn spawn_client(env: &TestEnvironment, arguments: &[&str]) -> TestTerminal {
    env.spawn_in_terminal("xterm", (100, 30), &[&[HAME_BINARY], arguments].concat())
}

/// Returns the mode after `mode` in `MODES`.
fn get_next_mode(mode: &str) -> &'static str {
    MODES[(MODES.iter().position(|other| *other == mode).unwrap() + 1) % MODES.len()]
}
