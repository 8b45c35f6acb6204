//! Tests against the MCP reference servers, and against an SDK-based server for the stateless revision, which the
//! reference servers do not implement.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::oauth::LoginProcess;
use super::{connect_mcp_model, run_mcp_steps};
use crate::support::*;

const EVERYTHING_SERVER: &str = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";
const FILESYSTEM_SERVER: &str = "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";

fn resolve_node_path(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/node").join(path)
}

/// A Node.js server process on a free loopback port. The process is killed on drop.
struct NodeServer(Child);

impl Drop for NodeServer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn start_node_server(env: &TestEnvironment, script: &str, transport: &str) -> (NodeServer, Value) {
    let mut node = env.build_command("node");
    node.arg("--import").arg(resolve_node_path("mcp-loopback.js")).arg(resolve_node_path(script)).arg(transport);
    let mut server = NodeServer(node.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find(|line| line.starts_with("http://")).expect("the server prints its URL");
    (server, json!({"type": "http", "url": url + "/mcp"}))
}

fn check_everything_server(mut env: TestEnvironment, settings: Value) {
    env.write_settings(&json!({"mcpServers": {"s": settings}}));
    let steps = [
        "s",
        r#"s/echo {"message": "héllo\nthere"}"#,
        r#"s/get-sum {"a": 2, "b": "3"}"#,
        r#"s/get-sum {"a": "two"}"#,
        r#"s/trigger-long-running-operation {"duration": 0.2, "steps": 2}"#,
        r#"s/get-resource-links {"count": 1}"#,
        "s/get-tiny-image",
        r#"s/resources:read {"uri": "demo://resource/dynamic/text/1"}"#,
        "s/trigger-elicitation-request",
    ];
    let server = connect_mcp_model(&mut env, &steps);
    env.run_hame(&["-p", "go", "--allow", "mcp:s/*"]).success();
    let expected = [
        "\nget-sum: ",
        "Echo: héllo\nthere",
        "is 5",
        "validation error",
        "completed",
        "[link to ",
        "[image 1]",
        "Resource 1",
        "declined",
    ];
    let results = server.get_last_request().get_tool_results();
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, expected_text)| assert_contains(result, expected_text));
    assert_contains(&server.get_last_request().body.to_string(), r#""media_type":"image/png""#);
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn everything_server_works_over_stdio() {
    check_everything_server(
        TestEnvironment::new(),
        json!({"command": "node", "args": [resolve_node_path(EVERYTHING_SERVER), "stdio"]}),
    );
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn everything_server_works_over_http() {
    let env = TestEnvironment::new();
    let (_server, settings) = start_node_server(&env, EVERYTHING_SERVER, "streamableHttp");
    check_everything_server(env, settings);
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn everything_server_works_over_sse_with_and_without_type() {
    for transport in [Some("sse"), None] {
        let env = TestEnvironment::new();
        let (_server, settings) = start_node_server(&env, EVERYTHING_SERVER, "sse");
        let url = settings["url"].as_str().unwrap().replace("/mcp", "/sse");
        check_everything_server(env, json!({"type": transport, "url": url}));
    }
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn filesystem_server_reads_and_writes_within_root() {
    let mut env = TestEnvironment::new();
    env.write_settings(
        &json!({"mcpServers": {"fs": {"command": "node", "args": [resolve_node_path(FILESYSTEM_SERVER), "."]}}}),
    );
    env.write_file("../outside.txt", "private");
    let [list, _, read, outside] = run_mcp_steps(
        &mut env,
        [
            "fs",
            r#"fs/write_file {"path": "new.txt", "content": "made"}"#,
            r#"fs/read_text_file {"path": "new.txt"}"#,
            r#"fs/read_text_file {"path": "../outside.txt"}"#,
        ],
    );
    assert_contains(&list, "\nread_text_file: ");
    assert_eq!([read, env.read_file("new.txt")], ["made", "made"]);
    assert_contains(&outside, "Access denied");
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn sdk_accepts_stateless_revision_over_both_transports() {
    let mut env = TestEnvironment::new();
    let (_server, remote) = start_node_server(&env, "mcp-stateless.js", "http");
    let local = json!({"command": "node", "args": [resolve_node_path("mcp-stateless.js")]});
    // The server starts only after the first request has timed out, which can occur under `npx`.
    let slow =
        json!({"command": "sh", "args": ["-c", "sleep 3; exec node \"$0\"", resolve_node_path("mcp-stateless.js")]});
    for settings in [local, slow, remote] {
        env.write_settings(&json!({"mcpServers": {"s": settings}}));
        let [greeting, list] = run_mcp_steps(&mut env, [r#"s/greet {"who": " Zoë "}"#, "s"]);
        assert_eq!(greeting, "Hello, Zoë from 2026-07-28");
        assert_contains(&list, "1 tool.\n\ngreet: Greets.");
    }
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn documented_mcp_examples_run() {
    let mut env = TestEnvironment::new();
    let (_server, tracker) = start_node_server(&env, EVERYTHING_SERVER, "streamableHttp");
    env.set_var("TRACKER_URL", tracker["url"].as_str().unwrap()).set_var("TRACKER_TOKEN", "made-up");
    env.install_script(
        "mcp-server-filesystem",
        &format!("exec node '{}' \"$@\"", resolve_node_path(FILESYSTEM_SERVER).display()),
    );
    env.write_file(".mcp.json", manual::find_example("mcp", "mcpServers"));
    env.write_file("README.md", "Read me.");
    env.run_hame(&["trust"]).success();
    let stdout = env.run_shell(&manual::find_example("mcp", "hame tool mcp")).success().get_stdout();
    assert!(stdout.contains("\nlist_directory: ") && stdout.ends_with("\nRead me.\n"), "{stdout}");
    assert_contains(&env.run_hame(&["tool", "mcp", "server=tracker"]).success().get_stdout(), "\necho: ");
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn filesystem_server_receives_roots_before_first_call() {
    let mut env = TestEnvironment::new();
    env.write_settings(
        &json!({"mcpServers": {"fs": {"command": "node", "args": [resolve_node_path(FILESYSTEM_SERVER)]}}}),
    );
    let read = format!("fs/read_text_file {}", json!({"path": env.write_file("a.txt", "in the project")}));
    assert_eq!(run_mcp_steps(&mut env, ["fs", &read])[1], "in the project");
}

#[test]
#[ignore = "needs node, and npm install in tests/node"]
fn sdk_authorization_server_issues_and_refreshes_tokens() {
    let mut env = TestEnvironment::new();
    let (_server, settings) = start_node_server(&env, "mcp-oauth.js", "");
    env.write_settings(&json!({"mcpServers": {"s": settings}}));
    assert_contains(&run_mcp_steps(&mut env, ["s/whoami"])[0], "hame login mcp:s");
    let login = LoginProcess::start(&env, "mcp:s");
    LoginProcess::fetch_location(&login.grant_authorization());
    assert_contains(&login.assert_success(), "It has 1 tool");
    // The server revokes each token after one `whoami` call.
    assert_eq!(run_mcp_steps(&mut env, ["s/whoami", "s/whoami"]), ["token 1 for notes", "token 2 for notes"]);
}
