//! Measures checkpoint overhead per command and the duration of `/diff` and `/undo`, with `git status` on the same tree
//! as a baseline.

use std::fs::File;
use std::time::{Duration, Instant};

use crate::harness::*;
use crate::support::*;
use crate::turns::measure_round_time;

const TREE_FILE_COUNTS: [usize; 3] = [1000, 10_000, 80_000];
const RUN_ARGUMENTS: &[&str] = &["-p", "go", "--yolo"];

/// Creates a repository with `file_count` committed files of 1 to 4 KB, 20 per directory.
pub fn create_repository(file_count: usize) -> TestEnvironment {
    let (env, mut rng) = (TestEnvironment::new(), create_seeded_rng());
    let words: Vec<_> = include_str!("../../LICENSE").split_whitespace().collect();
    for n in 0..file_count {
        let line = |_| format!("{} {} {}\n", words[rng.usize(..words.len())], words[rng.usize(..words.len())], n);
        let text: String = (0..50 + n % 150).map(line).collect();
        env.write_file(&format!("part{}/module{}/file{n}.txt", n / 400, n / 20), text);
    }
    let git =
        "rm -r .git; git init -q; git add .; git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qm a";
    measure_wall_time(env.build_command("sh").args(["-ec", git]));
    env
}

fn build_append_command_call() -> ScriptedReply {
    build_bash_tool_call("echo $RANDOM >> part0/module0/file0.txt")
}

fn measure_slash_command_time(env: &TestEnvironment, line: &str) -> Duration {
    let input = env.write_file("../command", format!("{line}\n"));
    measure_wall_time(env.build_command(HAME_BINARY).args(["-c", "--mode", "line"]).stdin(File::open(input).unwrap()))
}

/// Takes all checkpoint measurements on one tree, because creating the tree takes much longer than measuring.
fn measure_checkpoint_costs(file_count: usize) -> String {
    let mut env = create_repository(file_count);
    let git_status = measure_median(|| measure_wall_time(env.build_command("git").arg("status")));
    let first_command_ever = measure_round_time(&mut env, 1, build_append_command_call(), RUN_ARGUMENTS);
    let first_command_of_run =
        measure_median(|| measure_round_time(&mut env, 1, build_append_command_call(), RUN_ARGUMENTS));
    let later_command = measure_round_time(&mut env, 41, build_append_command_call(), RUN_ARGUMENTS);
    measure_round_time(
        &mut env,
        1,
        build_bash_tool_call("sed -i.old 1d part0/module[0-4]/*; rm part0/module[0-4]/*.old"),
        RUN_ARGUMENTS,
    );
    let diff = measure_median(|| measure_slash_command_time(&env, "/diff"));
    let undo = measure_median(|| {
        let time = measure_slash_command_time(&env, "/undo");
        measure_slash_command_time(&env, "/redo");
        time
    });
    [git_status, first_command_ever, first_command_of_run, later_command, diff, undo]
        .map(format_milliseconds)
        .join("; ")
}

/// Returns the time per edit, the store size, and the peak memory of the same run with `--no-save`.
fn measure_repeated_edits(edit_count: usize) -> String {
    let mut rng = create_seeded_rng();
    let text: String = (0..50_000).map(|n| format!("line {n}: {:x}\n", rng.u128(..) >> 16)).collect();
    let server = MockServer::with_script(move |request, _| match request.get_tool_results().len() {
        n if n < edit_count => ScriptedReply {
            delta_chars: 1000,
            ..build_edit_tool_call("large", &format!("line {}:", n * 97), "a longer word:")
        },
        _ => build_text_reply("done"),
    });
    server.retain_last_request_only();
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    env.write_file("large", &text);
    let start_time = Instant::now();
    measure_wall_time(env.build_command(HAME_BINARY).args(RUN_ARGUMENTS));
    let time_per_edit = start_time.elapsed() / edit_count as u32;
    let files = env.home.join("state").read_dir().unwrap();
    let stored_bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    env.write_file("large", &text);
    format!(
        "{}, {:.1} MiB{}",
        format_milliseconds(time_per_edit),
        stored_bytes as f64 / f64::from(1 << 20),
        measure_peak_memory(&env, &[RUN_ARGUMENTS, &["--no-save"]].concat())
    )
}

/// Returns the time per command while a log of `size_mib` grows before each command.
fn measure_growing_log(size_mib: usize) -> String {
    let mut env = TestEnvironment::new();
    let mut rng = create_seeded_rng();
    let text: String = (0..size_mib << 15).map(|_| format!("{:031x}\n", rng.u128(..) >> 4)).collect();
    env.write_file("server.log", text);
    let call = || build_bash_tool_call("echo $RANDOM >> server.log");
    measure_round_time(&mut env, 1, call(), RUN_ARGUMENTS);
    format_milliseconds(measure_round_time(&mut env, 201, call(), RUN_ARGUMENTS))
}

/// Returns the time of `/diff` after a command has created a file of `line_count` lines.
fn measure_large_diff(line_count: usize) -> String {
    let mut env = TestEnvironment::new();
    measure_round_time(&mut env, 1, build_bash_tool_call(&format!("seq {line_count} > numbers")), RUN_ARGUMENTS);
    format_milliseconds(measure_median(|| measure_slash_command_time(&env, "/diff")))
}

/// Returns the time of `/undo` after a turn that changed one file and committed it.
fn measure_commit_undo(file_count: usize) -> String {
    let mut env = create_repository(file_count);
    let command =
        "echo >> part0/module0/file0.txt; git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qam b";
    measure_round_time(&mut env, 1, build_bash_tool_call(command), RUN_ARGUMENTS);
    format_milliseconds(measure_median(|| {
        let time = measure_slash_command_time(&env, "/undo");
        measure_slash_command_time(&env, "/redo");
        time
    }))
}

pub fn run_benchmarks() {
    print_benchmark_row("`/undo` of a commit", "files", &[100, 1000, 10_000], measure_commit_undo);
    print_benchmark_row("a command beside a growing log", "MiB", &[1, 10, 50], measure_growing_log);
    print_benchmark_row("`/diff` of one new file", "lines", &[100, 10_000, 1_000_000], measure_large_diff);
    let name = "checkpoints: `git status`; the first command ever; the first of a run; each later one; \
                `/diff` and `/undo` of 100 files";
    print_benchmark_row(name, "files", &TREE_FILE_COUNTS, measure_checkpoint_costs);
    print_benchmark_row(
        "edits of a 2 MiB file: each, the store, memory with `--no-save`",
        "edits",
        &[5, 50, 500],
        measure_repeated_edits,
    );
}
