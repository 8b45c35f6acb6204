//! Measures the REPL on a pseudo-terminal: startup, rendering long replies, scrolling, pasting and interrupts.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;
use crate::support::terminal::*;
use crate::support::*;

const PARAGRAPH: &str =
    "Some **bold** words, `code` and a line of ordinary prose that is long enough to wrap once or so.\n\n";

/// Returns the time from sending `keys` until the terminal receives `expected_output`.
fn measure_key_latency(terminal: &TestTerminal, keys: &str, expected_output: &str) -> Duration {
    let (offset, start_time) = (terminal.count_output_bytes(), Instant::now());
    terminal.send_keys(keys).wait_for_bytes(offset, expected_output);
    start_time.elapsed()
}

/// Measures the time from opening the terminal to the prompt, including a wrapper shell that only calls `exec`.
fn measure_startup_time(env: &TestEnvironment) -> String {
    format_milliseconds(measure_median(|| {
        let start_time = Instant::now();
        let terminal = env.spawn_in_terminal("xterm", (100, 30), &[HAME_BINARY]);
        terminal.wait_for_bytes(0, "Ask anything");
        start_time.elapsed()
    }))
}

/// Measures the time from Enter to the end of the reply `text`, and the output bytes per reply byte.
fn measure_reply_rendering(mode: &str, text: &str) -> String {
    let (env, server) = TestEnvironment::with_model([ScriptedReply {
        delta_chars: 20,
        ..build_text_reply(format!("{text}\n\nfinished"))
    }]);
    server.retain_last_request_only();
    let mut output_bytes = 0;
    let time = measure_median(|| {
        let terminal = env.start_repl(mode, &["--no-save"]);
        let time = measure_key_latency(&terminal, "go\r", "finished");
        output_bytes = terminal.count_output_bytes();
        time
    });
    // Alt mode drops frames under load, so its byte ratio is not meaningful.
    format_milliseconds(time)
        + &if mode == "alt" {
            String::new()
        } else {
            format!(", {:.2} bytes a byte", output_bytes as f64 / text.len() as f64)
        }
}

pub fn run_benchmarks() {
    print_benchmark_row("REPL: to the prompt, in a repository", "files", &[1000, 100_000], |file_count| {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
        (0..file_count).for_each(|n| drop(env.write_file(&format!("{}/{n}.rs", n / 100), "")));
        measure_startup_time(&env)
    });
    print_benchmark_row("REPL: to the prompt, with 5 idle MCP servers", "skills", &[20, 200, 2000], |skill_count| {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
        let servers: serde_json::Map<_, _> = (0..5).map(|n| (format!("s{n}"), json!({"command": "cat"}))).collect();
        env.write_settings(&json!({"mcpServers": servers}));
        for n in 0..skill_count {
            env.write_file(
                &format!(".hame/skills/s{n}/SKILL.md"),
                format!("---\nname: s{n}\ndescription: Does {n}\n---\nDo it."),
            );
        }
        measure_startup_time(&env)
    });
    for mode in MODES {
        print_benchmark_row(
            &format!("REPL, {mode}: a reply in Markdown"),
            "bytes",
            &[100_000, 1_000_000, 10_000_000],
            |bytes| measure_reply_rendering(mode, &PARAGRAPH.repeat(bytes / PARAGRAPH.len())),
        );
    }
    print_benchmark_row("REPL, inline: a reply on one line", "bytes", &[100_000, 1_000_000, 10_000_000], |bytes| {
        measure_reply_rendering("inline", &PARAGRAPH.replace('\n', " ").repeat(bytes / PARAGRAPH.len()))
    });
    print_benchmark_row("REPL, inline: one fence", "lines", &[2000, 20_000, 200_000], |line_count| {
        measure_reply_rendering(
            "inline",
            &format!("```rust\n{}```", "    let total = items.iter().sum::<u64>();\n".repeat(line_count)),
        )
    });
    print_benchmark_row(
        "REPL, alt: a frame of scrolling by pages, from key to screen",
        "lines",
        &[10_000, 100_000, 1_000_000],
        |line_count| {
            let text: String = (0..line_count).map(|n| format!("Line **{n}** of the transcript.\n")).collect();
            let (env, _server) = TestEnvironment::with_model([ScriptedReply {
                delta_chars: 1000,
                ..build_text_reply(text + "finished")
            }]);
            let terminal = env.start_repl("alt", &["--no-save"]);
            terminal.send_keys("go\r").wait_for_bytes(0, "hame: done").wait_until_idle();
            format_milliseconds(measure_median(|| measure_key_latency(&terminal, PAGE_UP, "\x1b[?2026l")))
        },
    );
    for mode in ["inline", "alt"] {
        print_benchmark_row(&format!("REPL, {mode}: from -c to the prompt"), "turns", &[10, 100, 1000], |turn_count| {
            let (env, server) = TestEnvironment::with_model([ScriptedReply {
                delta_chars: 1000,
                ..build_text_reply(PARAGRAPH.repeat(5))
            }]);
            server.retain_last_request_only();
            env.build_hame_command(&["--mode", "line"]).stdin("go on\n".repeat(turn_count)).assert().success();
            format_milliseconds(measure_median(|| {
                let start_time = Instant::now();
                let terminal = env.spawn_in_terminal("xterm", (100, 30), &[HAME_BINARY, "--mode", mode, "-c"]);
                terminal.wait_for_bytes(0, "Ask anything");
                let time = start_time.elapsed();
                terminal.send_keys("\x04").wait_for_exit();
                time
            }))
        });
    }
    print_benchmark_row(
        "REPL, inline: a paste, until it can be edited",
        "lines",
        &[1000, 10_000, 100_000],
        |line_count| {
            let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
            let paste =
                format!("\x1b[200~{}\x1b[201~", "a line of a log that is pasted into the prompt\r".repeat(line_count));
            format_milliseconds(measure_median(|| {
                measure_key_latency(env.start_repl("inline", &[]).wait_for_bytes(0, "Ask anything"), &paste, "[paste 1")
            }))
        },
    );
    print_benchmark_row("REPL, inline: Esc during a command, until it says so", "", &[1], |_| {
        let (env, _server) =
            TestEnvironment::with_model([call_tool("bash", json!({"command": "echo up $((1+1)); sleep 60"}))]);
        format_milliseconds(measure_median(|| {
            measure_key_latency(
                env.start_repl("inline", &["--yolo", "--no-sandbox"]).send_keys("go\r").wait_for_bytes(0, "up 2"),
                ESC,
                "Interrupted",
            )
        }))
    });
}
