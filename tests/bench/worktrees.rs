//! Measures worktree creation against `git worktree add`, and the copy of dependencies against `cp -a`.

use std::time::{Duration, Instant};

use crate::checkpoints::create_repository;
use crate::harness::*;
use crate::support::*;

const SAMPLE_COUNT: usize = 5;

/// Returns the times from the start of `hame --worktree` to its first request, and to the result of its first call.
fn measure_worktree_startup(env: &mut TestEnvironment) -> (Duration, Duration) {
    let server = MockServer::start([build_read_tool_call(".gitignore"), build_text_reply("done")]);
    env.connect_server(&server);
    let start_time = Instant::now();
    measure_wall_time(env.build_command(HAME_BINARY).args(["-p", "go", "--worktree"]));
    let requests = server.get_requests();
    (requests[0].arrival_time - start_time, requests[1].arrival_time - start_time)
}

/// Returns the median times of `measure_worktree_startup` and of the shell command `baseline`, run alternately.
fn compare_with_baseline(env: &mut TestEnvironment, baseline: &str) -> [String; 3] {
    let mut samples = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..SAMPLE_COUNT {
        let (first_request, first_call) = measure_worktree_startup(env);
        let baseline_time = measure_wall_time(env.build_command("sh").args(["-ec", baseline]));
        measure_wall_time(env.build_command("sh").args(["-ec", "rm -r ../copy; git worktree prune"]));
        for (samples, time) in samples.iter_mut().zip([first_request, first_call, baseline_time]) {
            samples.push(time);
        }
    }
    samples.map(|samples| format_milliseconds(compute_median(samples)))
}

fn create_repository_with_dependencies(file_count: usize, dependency_count: usize) -> TestEnvironment {
    let env = create_repository(file_count);
    env.write_file(".gitignore", "node_modules\n");
    for index in 0..dependency_count {
        env.write_file(
            &format!("node_modules/package{}/lib/file{index}.js", index / 20),
            "exports.a = 1;\n".repeat(200),
        );
    }
    env
}

pub fn run_benchmarks() {
    print_benchmark_row("Worktree: until the first request", "files", &[1000, 10_000], |file_count| {
        let mut env = create_repository_with_dependencies(file_count, 0);
        let [first_request, _, git] = compare_with_baseline(&mut env, "git worktree add -q --detach ../copy");
        format!("{first_request}; `git worktree add` {git}")
    });
    print_benchmark_row("Worktree of 10k files, with dependencies", "files", &[20_000], |dependency_count| {
        let mut env = create_repository_with_dependencies(10_000, dependency_count);
        let [first_request, first_call, copy] = compare_with_baseline(&mut env, "mkdir ../copy; cp -a * ../copy");
        format!("first request {first_request}, first call {first_call}; `cp -a` {copy}")
    });
}
