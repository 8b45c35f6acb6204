//! REPL tests, on a pseudo-terminal and over a pipe.

mod all_modes;
mod alt;
mod attachments;
mod commands;
mod drafts;
mod inline;
mod keys;
mod line;
mod rendering;
mod steering;

use serde_json::json;

use crate::support::*;

/// Flags that allow every call without approval, whether or not the host supports a sandbox.
const UNRESTRICTED_FLAGS: &[&str] = &["--yolo", "--no-sandbox"];

/// Returns a `bash` call that prints `waiting 2` and blocks until the test creates the file `go`.
fn build_blocking_command_call() -> ScriptedReply {
    build_bash_tool_call("echo waiting $((1+1)); until [ -e go ]; do sleep 0.02; done")
}

/// Returns a reply that streams `text` and then stalls.
fn build_stalled_stream_reply(text: &str) -> ScriptedReply {
    ScriptedReply { delta_chars: text.len(), stall_after: Some(4), ..build_text_reply(text) }
}

/// Returns two replies: one reads `a.txt`, and one replaces a word in that file.
fn build_edit_replies() -> [ScriptedReply; 2] {
    [
        call_tool("read", json!({"path": "a.txt"})),
        call_tool("edit", json!({"path": "a.txt", "old_string": "brown", "new_string": "purple"})),
    ]
}

const SAMPLE_TEXT: &str = "first\nthe quick brown fox\nlast\n";

fn generate_numbered_rows(row_count: usize) -> String {
    (1..=row_count).map(|n| format!("row {n}.\n")).collect()
}
