//! Tests the built-in tools with the calls that real models make.

mod arguments;
mod edits;
mod fetch;
mod read;
mod search;
mod shell_pool;
mod tasks;

use serde_json::{Value, json};
use snapbox::cmd::OutputAssert;

use crate::support::*;

pub fn run_tool(env: &TestEnvironment, name: &str, arguments: Value) -> OutputAssert {
    env.build_hame_command(&["tool", name, "--yolo", "-"]).stdin(arguments.to_string()).assert()
}

/// Runs tool `name` with `arguments`, asserts that it succeeds, and returns its trimmed stdout.
#[track_caller]
fn get_tool_output(env: &TestEnvironment, name: &str, arguments: Value) -> String {
    run_tool(env, name, arguments).success().get_stdout().trim_end().to_owned()
}

pub fn build_patch_arguments(body: &str) -> Value {
    json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")})
}

/// Returns the content blocks of `block_type` in the last message sent to `server`, including those nested in tool
/// results.
fn get_attachments(server: &MockServer, block_type: &str) -> Vec<Value> {
    let request = server.get_last_request();
    let blocks = server::as_array_or_empty(&request.get_history().last().unwrap()["content"]);
    let nested_blocks = blocks.iter().flat_map(|block| server::as_array_or_empty(&block["content"]));
    nested_blocks.chain(blocks).filter(|block| block["type"] == block_type).cloned().collect()
}

#[test]
fn first_request_is_under_6_kb() {
    for protocol in PROTOCOLS {
        let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
        env.connect_with_protocol(&server, protocol, 200_000, json!({}));
        for index in 0..100 {
            env.write_file(&format!("a-file-with-a-long-name-{index}.txt"), "");
        }
        env.build_hame_command(&["--mode", "line"]).stdin("hello\n").assert().success();
        assert!(server.get_last_request().body_bytes < 6000, "{protocol}: {}", server.get_last_request().body);
    }
}
