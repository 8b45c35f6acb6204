//! Kills hame at random points during streaming, tool calls, writes and compaction, then checks the store and files.
//! `HAME_TEST_KILLS=1000` runs more iterations, and `HAME_TEST_SEED` sets the seed.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const KILLS_PER_SESSION: u64 = 25;
/// The line count of the file body, large enough that hame can be killed during a write.
const BODY_LINES: usize = 10_000;

fn format_file_content(state: &str) -> String {
    format!("state {state}\n{}end {state}\n", "a line of the body\n".repeat(BODY_LINES))
}

/// Starts a mock model that never ends its turn. The model toggles files between two states and runs commands that each
/// log a unique serial number.
fn start_infinite_loop_model() -> MockServer {
    let serial = AtomicUsize::new(0);
    MockServer::with_script(move |request, _| {
        let call_id = serial.fetch_add(1, Ordering::Relaxed);
        let (from, to) = if call_id % 8 < 4 { ("A", "B") } else { ("B", "A") };
        let build_toggle_edit = |path: &str| json!({"path": path, "old_string": format!(" {from}\n"), "new_string": format!(" {to}\n"), "replace_all": true});
        let build_patch_section = |path: &str| format!("*** Update File: {path}\n-{from}\n+{to}\n");
        let reply = match call_id % 4 {
            _ if request.get_text_by_role("user").ends_with("finish") => build_text_reply("finished"),
            _ if request.is_summary_request() => build_text_reply("A note."),
            0 => build_bash_tool_call(&format!("echo {call_id} >> log"))
                .with_call("read", json!({"path": "plain", "limit": 60}))
                .with_thinking("Next."),
            1 if request.get_tool_names().contains(&"edit") => {
                call_tool("edit", build_toggle_edit("plain")).with_call("edit", build_toggle_edit("linked"))
            }
            1 => call_tool(
                "apply_patch",
                json!({"patch": format!("*** Begin Patch\n{}{}*** End Patch", build_patch_section("left"), build_patch_section("right"))}),
            ),
            2 => build_text_reply("Some words that take a while to stream. ".repeat(10)).with_call("ls", json!({})),
            _ => build_bash_tool_call(&format!("echo {call_id} >> log"))
                .with_call("bash", json!({"command": format!("echo {call_id}b >> log")})),
        };
        ScriptedReply { delta_chars: 40, event_delay: Duration::from_micros(100), ..reply }
    })
}

fn export_entries(env: &TestEnvironment, id: &str) -> Vec<Value> {
    env.run_hame(&["sessions", "export", id, "--format", "jsonl"]).success().parse_events().split_off(1)
}

fn kill_session_repeatedly(protocol: &str, kill_count: u64, random: &mut fastrand::Rng) {
    let (env, server) = (TestEnvironment::new(), start_infinite_loop_model());
    server.retain_last_request_only();
    let models = json!({"m": {"contextWindow": 6000, "applyPatch": protocol == "responses"}});
    env.write_settings(
        &json!({"provider": "p", "providers": {"p": {"protocol": protocol, "baseUrl": server.url, "models": models}}}),
    );
    ["plain", "linked"].iter().for_each(|path| drop(env.write_file(path, format_file_content("A"))));
    ["left", "right"].iter().for_each(|path| drop(env.write_file(path, "A\n")));
    std::fs::hard_link(env.project.join("linked"), env.root.join("other-name")).unwrap();
    let id = env.run_hame(&["--jsonl", "finish"]).success().parse_events()[0]["id"].as_str().unwrap().to_owned();
    let is_intact = |path: &str| ["A", "B"].iter().any(|state| env.read_file(path) == format_file_content(state));
    let mut previous_entries = Vec::new();
    for _ in 0..kill_count {
        let mut child = env.spawn_hame(&["--jsonl", "-c", "--yolo", "--no-stdin", "work"]);
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        // Read a random number of events first, so that the distribution of kill points is independent of machine
        // speed.
        let mut emitted_lines: Vec<_> = lines.by_ref().take(random.usize(0..90)).collect();
        let max_delay_micros = 1 << random.u32(4..17);
        std::thread::sleep(Duration::from_micros(random.u64(0..max_delay_micros)));
        send_signal(&child, Signal::KILL);
        assert_eq!(child.wait().unwrap().code(), None, "hame exited before SIGKILL: {:?}", lines.last());
        emitted_lines.extend(lines);
        assert!(is_intact("plain"), "`plain` was partially written");

        let entries = export_entries(&env, &id);
        assert!(entries.starts_with(&previous_entries), "a stored entry was lost");
        for tool_end in emitted_lines
            .iter()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|event| event["type"] == "tool_end")
        {
            assert!(
                entries.iter().any(|entry| entry["call_id"] == tool_end["id"]),
                "a tool result was emitted but not stored"
            );
        }
        previous_entries = entries;
        // A forked child holds the session lock until it calls `exec`.
        wait_until("the session resumes", || {
            env.run_hame(&["-p", "-c", "--yolo", "finish"]).get_stdout() == "finished\n"
        });
        assert!(
            is_intact("linked") && env.read_file("left") == env.read_file("right"),
            "an interrupted write was not recovered"
        );
    }
    let log = if env.has_path("log") { env.read_file("log") } else { String::new() };
    assert_eq!(log.lines().count(), log.lines().collect::<HashSet<_>>().len(), "a call ran twice");
    let names: Vec<_> = env.project.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(
        names.iter().all(|name| !name.to_string_lossy().starts_with(".hame")),
        "temporary files were not removed: {names:?}"
    );
    assert!(kill_count < KILLS_PER_SESSION || previous_entries.iter().any(|entry| entry["type"] == "compaction"));
}

#[test]
fn sigkill_at_random_times_loses_no_data_and_repeats_no_calls() {
    let mut random = create_seeded_rng();
    let kill_count = read_env_override("HAME_TEST_KILLS", 2 * KILLS_PER_SESSION);
    for (completed_kills, protocol) in (0..kill_count).step_by(KILLS_PER_SESSION as usize).zip(PROTOCOLS.iter().cycle())
    {
        kill_session_repeatedly(protocol, (kill_count - completed_kills).min(KILLS_PER_SESSION), &mut random);
    }
}
