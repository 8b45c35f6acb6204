//! Measures permission checks, secret redaction, schema validation, and inputs at their size limits.

use serde_json::json;

use crate::harness::*;
use crate::support::*;
use crate::turns::measure_round_time;

pub fn run_benchmarks() {
    print_benchmark_row("a round with `git status`, in the look sandbox", "", &[1], |_| {
        format_milliseconds(measure_round_time(
            &mut TestEnvironment::new(),
            50,
            build_bash_tool_call("git status --short"),
            &["-p", "go"],
        ))
    });
    print_benchmark_row("a round with a command under `--auto`", "", &[1], |_| {
        format_milliseconds(measure_round_time(
            &mut TestEnvironment::new(),
            50,
            build_bash_tool_call("echo $RANDOM > file"),
            &["-p", "go", "--auto"],
        ))
    });
    print_benchmark_row("`-p` with one `read`, behind rules", "rules", &[20, 2000, 20_000], |rule_count| {
        let server = MockServer::with_script(|request, _| {
            if request.get_tool_results().is_empty() { build_read_tool_call("a") } else { build_text_reply("ok") }
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        env.write_file("a", "text\n");
        env.write_settings(&json!({"deny": Vec::from_iter((0..rule_count).map(|n| format!("read:part{n}/**/*.key")))}));
        measure_time_and_memory(&env, &["-p", "go"])
    });
    print_benchmark_row("a round that is refused for its path", "KB", &[2, 20, 200], |kb| {
        let long_path_call = ScriptedReply { delta_chars: 100_000, ..build_read_tool_call(&"a/".repeat(kb * 500)) };
        format_milliseconds(measure_round_time(&mut TestEnvironment::new(), 3, long_path_call, &["-p", "go"]))
    });
    print_benchmark_row("10 MB of output, with values to mask", "secrets", &[1, 100, 1000], |secret_count| {
        let (mut env, mut rng) = (TestEnvironment::new(), create_seeded_rng());
        env.write_file(".env", String::from_iter((0..secret_count).map(|n| format!("KEY_{n}={:x}\n", rng.u128(..)))));
        format_milliseconds(measure_round_time(
            &mut env,
            5,
            build_bash_tool_call("seq 1400000"),
            &["-p", "go", "--yolo"],
        ))
    });
    print_benchmark_row("10 MB of source code as output, redacted", "secrets", &[1, 1000], |secret_count| {
        let (mut env, mut rng) = (TestEnvironment::new(), create_seeded_rng());
        env.write_file(".env", String::from_iter((0..secret_count).map(|n| format!("KEY_{n}={:x}\n", rng.u128(..)))));
        let source = include_str!("../../src/agent/session.rs");
        env.write_file("source.txt", source.repeat(10_000_000 / source.len()));
        let call = build_bash_tool_call("cat source.txt");
        format_milliseconds(measure_round_time(&mut env, 5, call, &["-p", "go", "--yolo"]))
    });
    print_benchmark_row("mentions of one 4 MB file", "mentions", &[1, 30, 300], |mention_count| {
        let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
        server.retain_last_request_only();
        env.connect_with_protocol(&server, "chat", 10_000_000, json!({"session": {"contextBudgetTokens": 10_000_000}}));
        env.write_file("big", "a line of a large file\n".repeat(170_000));
        let prompt = String::from_iter((0..mention_count).map(|n| format!("@{}big ", "./".repeat(n))));
        measure_time_and_memory(&env, &["-p", &prompt, "--no-save"])
    });
    print_benchmark_row("`--schema`", "items", &[10, 10_000, 100_000], |item_count| {
        let answer = json!(Vec::from_iter((0..item_count).map(|n| json!({"line": n, "file": format!("src/{n}.rs")}))));
        let (env, _server) = TestEnvironment::with_model([ScriptedReply {
            delta_chars: 10_000,
            ..build_text_reply(answer.to_string())
        }]);
        let fields =
            json!({"line": {"type": "integer", "minimum": 0}, "file": {"type": "string", "pattern": "\\.rs$"}});
        env.write_file("schema.json", json!({"items": {"properties": fields, "required": ["line"]}}).to_string());
        measure_time_and_memory(&env, &["-p", "go", "--schema", "schema.json", "--no-save"])
    });
    print_benchmark_row("the scripted provider", "replies", &[10, 100, 1000], |reply_count| {
        let env = TestEnvironment::new();
        let step = |n| json!({"calls": [{"name": "read", "arguments": {"path": "a", "limit": n + 1}}]});
        env.write_file("a", "text\n");
        env.write_file(
            "replies.json",
            json!(Vec::from_iter((0..reply_count).map(step).chain([json!({"text": "ok"})]))).to_string(),
        );
        measure_time_and_memory(&env, &["-p", "go", "--provider", "scripted", "--model", "replies.json"])
    });
}
