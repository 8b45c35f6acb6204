//! Measures sandbox overhead per command.

use crate::harness::*;
use crate::support::*;

const ROUND_COUNT: usize = 100;
const RATIO_RUN_COUNT: usize = 7;

/// Returns the marginal time of one `command`, averaged over `round_count` rounds.
fn measure_time_per_command(
    env: &mut TestEnvironment,
    flags: &[&str],
    command: &str,
    round_count: usize,
) -> std::time::Duration {
    let mut run = |round_count: usize| {
        // Make each command unique so that the loop detector does not end the turn.
        let calls = (0..round_count).map(|round| build_bash_tool_call(&format!("{command} # {round}")));
        let server = MockServer::start(calls.chain([build_text_reply("done")]));
        env.connect_server(&server);
        measure_wall_time(env.build_command(HAME_BINARY).args(["-p", "go"]).args(flags))
    };
    measure_median(|| run(round_count + 1).saturating_sub(run(1)) / round_count as u32)
}

fn measure_sandbox_overhead(env: &mut TestEnvironment, command: &str, round_count: usize) -> String {
    let unsandboxed_time = measure_time_per_command(env, &["--yolo", "--no-sandbox"], command, round_count);
    format!(
        "{} ({} with no sandbox)",
        format_milliseconds(measure_time_per_command(env, &["--auto"], command, round_count)),
        format_milliseconds(unsandboxed_time)
    )
}

/// Formats the ratio of the time of `command` under `--auto` to its time with no agent, as the median of alternating
/// runs. `command` must be repeatable.
fn measure_ratio_to_plain_command(env: &mut TestEnvironment, command: &str) -> String {
    let (mut sandboxed_times, mut plain_times) = (Vec::new(), Vec::new());
    for _ in 0..RATIO_RUN_COUNT {
        plain_times.push(measure_wall_time(env.build_command("bash").args(["-c", command])));
        let (timer, call) = (RoundTimer::default(), format!("{command} && echo finished"));
        let script_timer = timer.clone();
        let server = MockServer::with_script(move |request, _| {
            script_timer.record_response(request);
            if request.get_tool_results().is_empty() { build_bash_tool_call(&call) } else { build_text_reply("done") }
        });
        env.connect_server(&server);
        measure_wall_time(env.build_command(HAME_BINARY).args(["-p", "go", "--auto"]));
        assert_contains(&server.get_last_request().get_tool_results()[0], "finished");
        sandboxed_times.push(timer.get_median_duration());
    }
    let (sandboxed_time, plain_time) = (compute_median(sandboxed_times), compute_median(plain_times));
    format!("{:.2} times {}", sandboxed_time.div_duration_f64(plain_time), format_milliseconds(plain_time))
}

/// Creates an environment with `../package.tgz`, an npm package of `file_count` files of 2 KB.
fn create_package_env(file_count: usize) -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_file("../package/package.json", r#"{"name": "large", "version": "1.0.0"}"#);
    for index in 0..file_count {
        env.write_file(&format!("../package/{}/{index}.js", index / 100), format!("// {}", "x".repeat(2000)));
    }
    measure_wall_time(env.build_command("tar").args(["-C", "..", "-czf", "../package.tgz", "package"]));
    env
}

fn benchmark_real_commands() {
    print_benchmark_row("Unpacking and deleting under `--auto`, to no agent", "files", &[1000, 10_000], |count| {
        measure_ratio_to_plain_command(&mut create_package_env(count), "tar xf ../package.tgz && rm -r package")
    });
    print_benchmark_row("`npm ci` and a test under `--auto`, to no agent", "files", &[2000, 20_000], |count| {
        let mut env = create_package_env(count);
        env.write_file("package.json", r#"{"dependencies": {"large": "file:../package.tgz"}}"#);
        env.write_file("app.test.js", "require('node:test')('loads', () => require('large/0/0.js'))");
        measure_wall_time(env.build_command("npm").args(["install", "--offline", "--no-audit"]));
        measure_ratio_to_plain_command(&mut env, "npm ci --offline --no-audit && node --test app.test.js")
    });
    print_benchmark_row("`cargo build` and `cargo test` under `--auto`, to no agent", "tests", &[10, 1000], |count| {
        let mut env = TestEnvironment::new();
        let toolchain = std::path::Path::new(env!("CARGO")).with_file_name("");
        env.set_var("PATH", format!("{}:{}", toolchain.display(), std::env::var("PATH").unwrap()));
        env.write_file("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n[workspace]");
        let tests =
            (0..count).map(|index| format!("#[test] fn test{index}() {{ assert_eq!(vec![{index}].len(), 1) }}"));
        env.write_file("src/lib.rs", tests.collect::<String>());
        measure_ratio_to_plain_command(&mut env, "rm -rf target && cargo build -q && cargo test -q --lib")
    });
}

pub fn run_benchmarks() {
    benchmark_real_commands();
    print_benchmark_row(
        "A command in the sandbox that connects to its own server",
        "connections",
        &[10_000],
        |count| {
            let mut env = TestEnvironment::new();
            let program = format!(
                "import socket
server = socket.create_server(('127.0.0.1', 0))
for _ in range({count}):
    with socket.socket() as client:
        client.connect(server.getsockname())
        server.accept()[0].close()"
            );
            env.write_file("connect.py", program);
            measure_sandbox_overhead(&mut env, "/usr/bin/python3 connect.py", 2)
        },
    );
    print_benchmark_row("A command in the sandbox", "submodules", &[0, 200, 2000], |count| {
        let mut env = TestEnvironment::new();
        let mut gitmodules = String::new();
        for index in 0..count {
            env.write_file(&format!(".git/modules/m{index}/HEAD"), "ref: refs/heads/main\n");
            env.write_file(&format!(".git/modules/m{index}/config"), format!("[core]\nworktree = ../../../m{index}\n"));
            env.write_file(&format!("m{index}/.git"), format!("gitdir: ../.git/modules/m{index}\n"));
            gitmodules += &format!("[submodule \"m{index}\"]\npath = m{index}\n");
        }
        env.write_file(".gitmodules", gitmodules);
        measure_sandbox_overhead(&mut env, "touch file", ROUND_COUNT)
    });
}
