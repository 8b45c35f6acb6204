//! `cargo bench -- --peers` compares hame with the other agents on `PATH`, against the same scripted model.
//!
//! Each agent gets a temporary home and a fake API key. Runs are interleaved, so that load changes affect all agents
//! equally.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::harness::{RoundTimer, compute_median, measure_wall_time};
use crate::support::*;

const RUN_COUNT: usize = 7;
const ROUND_COUNT: usize = 40;
const DELTA_COUNT: usize = 20_000;
/// The simulated model latency: far below real model latency, but sufficient for an agent's background work.
const MODEL_LATENCY: Duration = Duration::from_millis(20);
const CLAUDE_MODEL: &str = "claude-sonnet-5-5";
/// The name of each agent's shell tool and of its command argument.
const SHELL_TOOLS: [(&str, &str); 4] =
    [("bash", "command"), ("Bash", "command"), ("exec_command", "cmd"), ("shell_command", "command")];

/// An agent executable, and the setup that runs the prompt "go" non-interactively against a server URL.
struct Agent {
    program: &'static str,
    /// Writes the agent's configuration files and returns its command-line arguments.
    prepare: fn(&TestEnvironment, &str) -> String,
}

const AGENTS: [Agent; 7] = [
    Agent { program: HAME_BINARY, prepare: |_, _| format!("--model anthropic/{CLAUDE_MODEL} --yolo -p go") },
    Agent { program: "rpi", prepare: |_, url| format!("--offline --model claude-sonnet-5 --base-url {url} -p go") },
    Agent { program: "zerostack", prepare: configure_zerostack },
    Agent { program: "codex", prepare: configure_codex },
    Agent { program: "claude", prepare: |_, _| format!("--model {CLAUDE_MODEL} -p go --allowedTools Bash") },
    Agent { program: "pi", prepare: configure_pi },
    Agent { program: "opencode", prepare: configure_opencode },
];

fn configure_zerostack(env: &TestEnvironment, url: &str) -> String {
    let provider = json!({"provider_type": "anthropic", "base_url": url, "api_key_env": "ANTHROPIC_API_KEY"});
    let settings = json!({"custom_providers": {"test": provider}, "context_window": 200_000, "enable-exa-mcp": false});
    env.write_file("../home/.config/zerostack/config.json", settings.to_string());
    format!("--provider test --model {CLAUDE_MODEL} --yolo -p go")
}

fn configure_codex(env: &TestEnvironment, url: &str) -> String {
    let settings = [
        "model = 'gpt-5.5'",
        "model_provider = 'test'",
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        &format!("model_providers.test = {{ name = 'test', base_url = '{url}/v1', env_key = 'ANTHROPIC_API_KEY' }}"),
    ];
    env.write_file("../home/.codex/config.toml", settings.join("\n"));
    "exec --sandbox danger-full-access go".into()
}

fn configure_pi(env: &TestEnvironment, url: &str) -> String {
    env.write_file("../home/.pi/agent/models.json", json!({"providers": {"anthropic": {"baseUrl": url}}}).to_string());
    format!("--offline --provider anthropic --model {CLAUDE_MODEL} -p go")
}

fn configure_opencode(env: &TestEnvironment, url: &str) -> String {
    let settings =
        json!({"autoupdate": false, "provider": {"anthropic": {"options": {"baseURL": format!("{url}/v1")}}}});
    env.write_file("../home/.config/opencode/opencode.json", settings.to_string());
    format!("--pure --model anthropic/{CLAUDE_MODEL} run --title test go")
}

/// An agent with its test environment and collected samples.
struct AgentBenchmark {
    agent: Agent,
    env: TestEnvironment,
    answer_times: Vec<Duration>,
    peaks_kib: Vec<u64>,
    delta_cpu: Vec<Duration>,
    round_times: Vec<Duration>,
    round_times_with_latency: Vec<Duration>,
}

impl AgentBenchmark {
    fn new(agent: Agent) -> AgentBenchmark {
        let mut env = TestEnvironment::new();
        env.set_var("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", 1).set_var("OPENCODE_DISABLE_MODELS_FETCH", 1);
        env.set_var("SHELL", "/bin/bash");
        let (answer_times, peaks_kib, delta_cpu, round_times, round_times_with_latency) = Default::default();
        AgentBenchmark { agent, env, answer_times, peaks_kib, delta_cpu, round_times, round_times_with_latency }
    }

    /// Builds the agent's command line, prefixed by the program and arguments in `wrapper`.
    fn build_command(&mut self, server: &MockServer, wrapper: &[&str]) -> Command {
        server.disable_validation();
        server.retain_last_request_only();
        self.env.connect_server(server);
        let arguments = (self.agent.prepare)(&self.env, &server.url);
        let mut argv = wrapper.iter().copied().chain([self.agent.program]).chain(arguments.split(' '));
        let mut command = self.env.build_command(argv.next().unwrap());
        command.args(argv);
        command
    }

    /// Runs the agent under `wrapper` and returns the numbers on the last line of stderr.
    fn collect_wrapper_metrics(&mut self, server: &MockServer, wrapper: &[&str]) -> Vec<f64> {
        let output = self.build_command(server, wrapper).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}: {report}", self.agent.program);
        report.lines().last().unwrap().split(' ').map(|number| number.parse().unwrap()).collect()
    }

    fn collect_samples(&mut self) {
        let short_reply_server = MockServer::start([build_text_reply("finished")]);
        let answer = measure_wall_time(&mut self.build_command(&short_reply_server, &[]));
        self.answer_times.push(answer);
        let peak = self.collect_wrapper_metrics(&short_reply_server, &["/usr/bin/time", "-f", "%M"])[0];
        self.peaks_kib.push(peak as u64);
        let long_reply_server = MockServer::start([ScriptedReply {
            delta_chars: 4,
            ..build_text_reply("word or two\n".repeat(DELTA_COUNT / 3))
        }]);
        let cpu =
            self.collect_wrapper_metrics(&long_reply_server, &["bash", "-c", "TIMEFORMAT='%3U %3S'; time \"$@\"", "-"]);
        self.delta_cpu.push(Duration::from_secs_f64(cpu.iter().sum()));
        let round = self.measure_shell_round(Duration::ZERO);
        self.round_times.push(round);
        let round = self.measure_shell_round(MODEL_LATENCY);
        self.round_times_with_latency.push(round);
    }

    /// Returns the median time from a reply with a file-writing command to the next request. Each reply is delayed by
    /// `latency`.
    fn measure_shell_round(&mut self, latency: Duration) -> Duration {
        let timer = RoundTimer::default();
        let server_timer = timer.clone();
        let server = MockServer::with_script(move |request, _| {
            let Some((tool, argument)) = SHELL_TOOLS.iter().find(|(tool, _)| request.get_tool_names().contains(tool))
            else {
                return build_text_reply("A title");
            };
            let completed_rounds = request.get_tool_results().len();
            std::thread::sleep(latency);
            server_timer.record_response(request);
            if completed_rounds == ROUND_COUNT {
                return build_text_reply("finished");
            }
            ScriptedReply {
                delta_chars: 100,
                ..call_tool(tool, json!({*argument: format!("echo {completed_rounds} | tee round.txt")}))
            }
        });
        measure_wall_time(&mut self.build_command(&server, &[]));
        assert_eq!(self.env.read_file("round.txt").trim(), (ROUND_COUNT - 1).to_string(), "{}", self.agent.program);
        timer.get_median_duration()
    }

    fn print_row(mut self) {
        let name = self.agent.program.rsplit('/').next().unwrap();
        let median_ms = |samples: Vec<Duration>| compute_median(samples).as_secs_f64() * 1e3;
        self.peaks_kib.sort();
        let peak = self.peaks_kib[RUN_COUNT / 2] as f64 / 1024.0;
        println!(
            "| {name} | {:.1} | {peak:.1} | {:.0} | {:.1} | {:.1} |",
            median_ms(self.answer_times),
            median_ms(self.delta_cpu),
            median_ms(self.round_times),
            median_ms(self.round_times_with_latency)
        );
    }
}

fn is_installed(agent: &Agent) -> bool {
    let directories: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    directories.iter().any(|directory| directory.join(agent.program).is_file())
}

pub fn run_benchmarks() {
    let mut benchmarks: Vec<_> = AGENTS.into_iter().filter(is_installed).map(AgentBenchmark::new).collect();
    for benchmark in &mut benchmarks {
        // Warm up: the first run creates a database or unpacks a runtime.
        measure_wall_time(&mut benchmark.build_command(&MockServer::start([build_text_reply("finished")]), &[]));
    }
    for _ in 0..RUN_COUNT {
        for benchmark in &mut benchmarks {
            benchmark.collect_samples();
        }
    }
    println!(
        "| | One answer, ms | Peak memory, MiB | CPU for 20,000 deltas, ms | A shell round, ms | The same if the model takes 20 ms |"
    );
    println!("|---|---|---|---|---|---|");
    for benchmark in benchmarks {
        benchmark.print_row();
    }
}
