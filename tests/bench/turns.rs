//! Measures non-interactive turns: startup, streaming, tool rounds and interrupts.

use std::io::{BufRead, BufReader};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;
use crate::support::*;

/// Returns `reply` with `index` encoded as whitespace after each call's arguments, so that the loop detector does not
/// trigger.
fn create_reply_with_unique_calls(reply: &ScriptedReply, index: usize) -> ScriptedReply {
    let suffix = format!("{index:b}").replace('0', " ").replace('1', "\t");
    let calls = reply.calls.iter().map(|(name, arguments)| (name.clone(), format!("{arguments}{suffix}"))).collect();
    ScriptedReply { delta_chars: 100, calls, ..reply.clone() }
}

/// Starts a model that returns `reply` `round_count` times per run, not counting compaction requests.
fn start_tool_calling_model(round_count: usize, reply: ScriptedReply) -> MockServer {
    let request_count = AtomicUsize::new(0);
    let server = MockServer::with_script(move |request, index| {
        if request.is_summary_request() {
            build_text_reply("A note.")
        } else if request_count.fetch_add(1, Ordering::Relaxed) % (round_count + 1) < round_count {
            create_reply_with_unique_calls(&reply, index)
        } else {
            build_text_reply("finished")
        }
    });
    server.retain_last_request_only();
    server
}

pub fn measure_round_time(
    env: &mut TestEnvironment,
    round_count: usize,
    reply: ScriptedReply,
    arguments: &[&str],
) -> Duration {
    let timer = RoundTimer::default();
    let server_timer = timer.clone();
    let server = MockServer::with_script(move |request, n| {
        server_timer.record_response(request);
        if n < round_count { create_reply_with_unique_calls(&reply, n) } else { build_text_reply("finished") }
    });
    server.retain_last_request_only();
    env.connect_server(&server);
    measure_wall_time(env.build_command(HAME_BINARY).args(arguments));
    timer.get_median_duration()
}

/// Starts a model that replies in `delta_count` deltas. The stream is encoded once, to exclude the server's cost from
/// timings.
pub fn start_streaming_model(protocol: &str, delta_count: usize) -> (TestEnvironment, MockServer) {
    let (reply, encoded_stream) = (
        build_text_reply("one two three four five six seven.\n\n".repeat(delta_count / 9) + " finished"),
        OnceLock::new(),
    );
    let server = MockServer::with_script(move |request, _| {
        ScriptedReply::from_body(
            200,
            encoded_stream.get_or_init(|| streams::encode_reply(request, &reply).concat()).clone(),
        )
    });
    let env = TestEnvironment::new();
    env.connect_with_protocol(&server, protocol, 10_000_000, json!({}));
    (env, server)
}

fn measure_time_to_output(
    env: &TestEnvironment,
    arguments: &[&str],
    substring: &str,
) -> (Duration, std::process::Child) {
    let start_time = Instant::now();
    let mut child = env.spawn_hame(arguments);
    assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().contains(substring)));
    (start_time.elapsed(), child)
}

pub fn run_benchmarks() {
    print_benchmark_row("`--version`", "", &[1], |_| measure_time_and_memory(&TestEnvironment::new(), &["--version"]));
    print_benchmark_row("`-p`, one short answer", "", &[1], |_| {
        measure_time_and_memory(&TestEnvironment::with_model([build_text_reply("ok")]).0, &["-p", "go"])
    });
    print_benchmark_row("start to the first event over TLS", "", &[1], |_| {
        let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
        let (url, test_certificate) = tls::start_tls_server(&server);
        let system_certificates = std::fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap_or_default();
        let roots = env.write_file("../roots.pem", system_certificates + &test_certificate);
        env.set_var("ANTHROPIC_BASE_URL", url).set_var("SSL_CERT_FILE", roots.display());
        format_milliseconds(measure_median(|| {
            let (time, mut child) = measure_time_to_output(&env, &["--jsonl", "--no-stdin", "go"], "\"text\"");
            child.wait().unwrap();
            time
        }))
    });
    for (protocol, flag) in PROTOCOLS.map(|protocol| (protocol, "-p")).into_iter().chain([("messages", "--jsonl")]) {
        print_benchmark_row(
            &format!("`{flag}` streaming, {protocol}"),
            "deltas",
            &[200, 20_000, 200_000],
            |delta_count| {
                measure_time_and_memory(&start_streaming_model(protocol, delta_count).0, &[flag, "go", "--no-save"])
            },
        );
    }
    print_benchmark_row("piped input", "KB", &[1, 1000, 10_000], |kb| {
        let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
        server.retain_last_request_only();
        env.connect_with_protocol(&server, "chat", 10_000_000, json!({"session": {"contextBudgetTokens": 10_000_000}}));
        let input = env.write_file("input", "a line of some log file, with \"quotes\"..\n".repeat(kb * 24));
        format_milliseconds(measure_median(|| {
            let start_time = Instant::now();
            measure_wall_time(
                env.build_command(HAME_BINARY).args(["-p", "go"]).stdin(std::fs::File::open(&input).unwrap()),
            );
            server.get_last_request().arrival_time - start_time
        }))
    });

    for (name, reply) in [("bash", build_bash_tool_call("echo hi")), ("read", build_read_tool_call("a"))] {
        print_benchmark_row(&format!("a round with `{name}`"), "", &[1], |_| {
            let mut env = TestEnvironment::new();
            env.write_file("a", "a line\n".repeat(20));
            format_milliseconds(measure_round_time(&mut env, 100, reply.clone(), &["-p", "go", "--yolo"]))
        });
    }
    print_benchmark_row("a long turn with compaction, server included", "rounds", &[20, 200, 2000], |round_count| {
        let (mut env, server) =
            (TestEnvironment::new(), start_tool_calling_model(round_count, build_bash_tool_call("seq 400")));
        env.connect_server(&server);
        let arguments = ["-p", "go", "--yolo"];
        format_milliseconds(measure_wall_time(env.build_command(HAME_BINARY).args(arguments)))
            + &measure_peak_memory(&env, &arguments)
    });
    print_benchmark_row("sub-agents side by side", "agents", &[1, 10, 100], |agent_count| {
        let agent_calls = (0..agent_count).fold(ScriptedReply::default(), |reply, n| {
            reply.with_call("agent", json!({"task": format!("survey {n}")}))
        });
        let server = MockServer::with_script(move |request, _| match request.get_tool_results().len() {
            _ if request.get_text_by_role("user").contains("survey") => build_text_reply("surveyed"),
            0 => agent_calls.clone(),
            _ => build_text_reply(request.get_tool_results().concat().matches("surveyed").count().to_string()),
        });
        server.retain_last_request_only();
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        env.run_hame(&["-p", "go"]).success().stdout_eq(format!("{agent_count}\n"));
        measure_time_and_memory(&env, &["-p", "go"])
    });
    print_benchmark_row("a turn through a handler", "", &[1], |_| {
        measure_time_and_memory(
            &TestEnvironment::new(),
            &["-p", "go", "--trust", "--cwd", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/offline-project")],
        )
    });
    print_benchmark_row("`-p` with skills", "skills", &[2, 200, 2000], |skill_count| {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
        (0..skill_count).for_each(|n| {
            drop(env.write_file(
                &format!(".hame/skills/s{n}/SKILL.md"),
                format!("---\ndescription: Number {n}\n---\n{}", "Text.\n".repeat(300)),
            ))
        });
        measure_time_and_memory(&env, &["-p", "go"])
    });
    let stalled = ScriptedReply { stall_after: Some(4), ..build_text_reply("some words") };
    for (name, reply, expected_output) in [
        ("stream", stalled, "\"text\""),
        ("command that ignores SIGTERM", build_bash_tool_call("trap '' TERM; sleep 100"), "tool_start"),
    ] {
        print_benchmark_row(&format!("Ctrl-C to exit, in a {name}"), "", &[1], |_| {
            let (env, _server) = TestEnvironment::with_model([reply.clone()]);
            format_milliseconds(measure_median(|| {
                let (_, mut child) =
                    measure_time_to_output(&env, &["--jsonl", "--no-stdin", "--yolo", "go"], expected_output);
                std::thread::sleep(Duration::from_millis(30));
                let start_time = Instant::now();
                send_signal(&child, rustix::process::Signal::INT);
                child.wait().unwrap();
                start_time.elapsed()
            }))
        });
    }
}
