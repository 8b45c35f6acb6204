//! Measures live sessions: attaching, listing, and the cost of sessions that wait.

use std::time::{Duration, Instant};

use crate::harness::*;
use crate::support::*;

const IDLE_DURATION: Duration = Duration::from_secs(5);

/// Starts `session_count` detached sessions, each of which waits for the approval of a command.
fn start_waiting_sessions(session_count: usize) -> (TestEnvironment, MockServer) {
    let (env, server) = TestEnvironment::with_model([build_bash_tool_call("touch a.txt")]);
    server.retain_last_request_only();
    for _ in 0..session_count {
        env.run_hame(&["wait", &env.start_detached_session(&["go"])]).code(6);
    }
    (env, server)
}

/// Returns the `/proc` directories of the threads of process `pid`.
fn list_thread_directories(pid: &str) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Returns `pid` and its descendants, such as the watchdog and the pooled shells.
fn list_process_tree(pid: &str) -> Vec<String> {
    let mut pids = vec![pid.to_owned()];
    for thread in list_thread_directories(pid) {
        let children = std::fs::read_to_string(thread.join("children")).unwrap_or_default();
        pids.extend(children.split_whitespace().flat_map(list_process_tree));
    }
    pids
}

fn read_proportional_kib(pid: &str) -> u64 {
    let summary = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let value = summary.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next());
    value.map_or(0, |kib| kib.parse().unwrap())
}

fn sum_cpu_time(pids: &[String]) -> Duration {
    let threads = pids.iter().flat_map(|pid| list_thread_directories(pid));
    let statistics = threads.filter_map(|thread| std::fs::read_to_string(thread.join("schedstat")).ok());
    statistics.map(|line| Duration::from_nanos(line.split(' ').next().unwrap().parse().unwrap())).sum()
}

pub fn run_benchmarks() {
    for mode in ["inline", "alt"] {
        print_benchmark_row(&format!("Live sessions: attach, {mode}"), "turns", &[10, 100, 1000], |turn_count| {
            let answer = "Some **bold** words, `code` and a line of ordinary prose that is long enough to wrap.\n\n";
            let server = MockServer::with_script(move |_, index| match index < turn_count {
                true => ScriptedReply { delta_chars: 1000, ..build_text_reply(answer.repeat(5)) },
                false => build_write_tool_call("a.txt", "new"),
            });
            server.retain_last_request_only();
            let mut env = TestEnvironment::new();
            env.connect_server(&server);
            env.build_hame_command(&["--mode", "line"]).stdin("go on\n".repeat(turn_count)).assert().success();
            let id = env.start_detached_session(&["-c", "write it"]);
            env.run_hame(&["wait", &id]).code(6);
            format_milliseconds(measure_median(|| {
                let start_time = Instant::now();
                let terminal = env.spawn_in_terminal("xterm", (100, 30), &[HAME_BINARY, "attach", &id, "--mode", mode]);
                terminal.wait_for_bytes(0, "Allow once");
                let time = start_time.elapsed();
                terminal.send_keys("/detach\r").wait_for_exit();
                time
            }))
        });
    }
    print_benchmark_row("Live sessions: `ps`", "sessions", &[1, 10, 100], |session_count| {
        let (env, _server) = start_waiting_sessions(session_count);
        format_milliseconds(measure_median(|| measure_wall_time(env.build_command(HAME_BINARY).arg("ps"))))
    });
    if !cfg!(target_os = "linux") {
        return;
    }
    let name = "Live sessions: proportional memory, and CPU in 5 s, while waiting";
    print_benchmark_row(name, "sessions", &[1, 20], |session_count| {
        let (env, _server) = start_waiting_sessions(session_count);
        let pids: Vec<_> =
            env.list_live_sessions().iter().flat_map(|row| list_process_tree(&row["pid"].to_string())).collect();
        // Exclude the work that the question itself starts, such as loading the checkpoint baseline.
        std::thread::sleep(Duration::from_secs(1));
        let initial_cpu_time = sum_cpu_time(&pids);
        std::thread::sleep(IDLE_DURATION);
        let cpu_time = sum_cpu_time(&pids).saturating_sub(initial_cpu_time);
        let kib: u64 = pids.iter().map(|pid| read_proportional_kib(pid)).sum();
        format!("{:.1} MiB, {}", kib as f64 / 1024.0, format_milliseconds(cpu_time))
    });
}
