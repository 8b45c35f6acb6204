//! Measures MCP, hooks, jobs, undo, and the `io`, ACP and web interfaces.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::*;
use crate::support::*;
use crate::turns::{measure_round_time, start_streaming_model};

const DELTA_COUNTS: [usize; 3] = [200, 20_000, 200_000];

fn run_acp_turn(env: &TestEnvironment) {
    let mut child = env.spawn_hame(&["acp", "--no-save"]);
    let (mut input, mut lines) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut send_request = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).unwrap();
        lines.find(|line| line.as_ref().unwrap().contains("\"result\"")).unwrap().unwrap().parse::<Value>().unwrap()
    };
    send_request("initialize", json!({"protocolVersion": 1}));
    let session =
        send_request("session/new", json!({"cwd": env.project, "mcpServers": []}))["result"]["sessionId"].take();
    send_request("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": "go"}]}));
    drop(input);
    child.wait().unwrap();
}

fn run_web_turn(env: &TestEnvironment) {
    let (mut child, mut url) = (env.spawn_hame(&["web", "--no-save"]), String::new());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
    let [_, _, host, token, ..] = url.split('/').collect::<Vec<_>>()[..] else { panic!("{url}") };
    let request = |method: &str, path: &str, body: &str| {
        let mut stream = TcpStream::connect(host).unwrap();
        // Only the `events` route reads `Sec-WebSocket-Key`.
        let headers = format!("Host: {host}\r\nSec-WebSocket-Key: a2V5\r\nContent-Length: {}", body.len());
        let head = format!("{method} /{token}/{path} HTTP/1.1\r\n{headers}\r\n\r\n");
        stream.write_all((head + body).as_bytes()).unwrap();
        BufReader::new(stream)
    };
    let mut created = String::new();
    request("POST", "sessions", "{}").read_to_string(&mut created).unwrap();
    let created: Value = created.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
    let session = format!("sessions/{}", created["id"].as_str().unwrap());
    let tab = request("GET", &format!("{session}/events"), "");
    let _response = request("POST", &session, r#"{"action": "send", "text": "go"}"#);
    assert!(tab.split(b':').any(|chunk| chunk.unwrap().ends_with(b"\"whole\"")));
    send_signal(&child, rustix::process::Signal::INT);
    child.wait().unwrap();
}

pub fn run_benchmarks() {
    print_benchmark_row("`io`", "deltas", &DELTA_COUNTS, |delta_count| {
        measure_time_and_memory(&start_streaming_model("messages", delta_count).0, &["io", "go"])
    });
    for (name, run_turn) in [("`acp`", run_acp_turn as fn(&TestEnvironment)), ("`web`", run_web_turn)] {
        print_benchmark_row(&format!("{name}, from start through one turn"), "deltas", &DELTA_COUNTS, |delta_count| {
            let (env, _server) = start_streaming_model("messages", delta_count);
            format_milliseconds(measure_median(|| {
                let start_time = Instant::now();
                run_turn(&env);
                start_time.elapsed()
            }))
        });
    }
    let server = json!({"command": "sh", "args": [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/mcp/server.sh"), "s"], "cwd": "."});
    let rounds = [
        (
            "an MCP call",
            json!({"mcpServers": {"s": server}}),
            call_tool("mcp", json!({"server": "s", "tool": "count"})),
        ),
        (
            "a custom tool",
            json!({"tools": {"own": {"description": "d", "command": ["true"]}}}),
            call_tool("own", json!({})),
        ),
        ("`ls` behind a hook", json!({"hooks": {"beforeTool": ["true"]}}), call_tool("ls", json!({}))),
    ];
    for (name, settings, reply) in rounds {
        print_benchmark_row(&format!("a round with {name}"), "", &[1], |_| {
            let mut env = TestEnvironment::new();
            env.write_settings(&settings);
            format_milliseconds(measure_round_time(&mut env, 100, reply.clone(), &["-p", "go", "--yolo"]))
        });
    }
    print_benchmark_row("`jobs run`, with none due", "jobs", &[1, 100, 1000], |job_count| {
        let env = TestEnvironment::new();
        (0..job_count).for_each(|n| {
            drop(
                env.write_file(
                    &format!(".hame/jobs/j{n}.md"),
                    "---\nschedule: mon-fri 09:00\nenabled: false\n---\nGo.",
                ),
            )
        });
        env.run_hame(&["trust"]).success();
        measure_time_and_memory(&env, &["jobs", "run"])
    });
    print_benchmark_row("`/undo`, synced to disk", "files", &[1, 100, 1000], |file_count| {
        let edits = (0..file_count).fold(ScriptedReply::default(), |reply, n| {
            reply.with_call("edit", json!({"path": format!("f{n}"), "old_string": "old", "new_string": "new"}))
        });
        let server = MockServer::with_script(move |request, _| {
            if request.get_tool_results().is_empty() {
                ScriptedReply { delta_chars: 100, ..edits.clone() }
            } else {
                build_text_reply("ok")
            }
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        (0..file_count).for_each(|n| drop(env.write_file(&format!("f{n}"), "old")));
        let command = env.write_file("../command", "/undo\n");
        format_milliseconds(measure_median(|| {
            env.run_hame(&["-p", "go", "--edits"]).success();
            measure_wall_time(
                env.build_command(HAME_BINARY)
                    .args(["-c", "--mode", "line"])
                    .stdin(std::fs::File::open(&command).unwrap()),
            )
        }))
    });
}
