//! `cargo bench [WORD]` times each feature through its public interface and prints a Markdown table. The mock model
//! responds immediately, so every measurement is hame's overhead.

#[allow(dead_code, unused_imports)]
#[path = "../suite/support/mod.rs"]
mod support;

mod checkpoints;
mod guards;
mod harness;
mod integrations;
mod live_sessions;
mod peers;
mod repl;
mod sandbox;
mod storage;
mod tools;
mod turns;
mod worktrees;

fn main() {
    if std::env::args().any(|word| word == "--peers") {
        return peers::run_benchmarks();
    }
    println!("| What | Small | Large | Ten times that |\n|---|---|---|---|");
    turns::run_benchmarks();
    repl::run_benchmarks();
    live_sessions::run_benchmarks();
    tools::run_benchmarks();
    sandbox::run_benchmarks();
    storage::run_benchmarks();
    checkpoints::run_benchmarks();
    worktrees::run_benchmarks();
    guards::run_benchmarks();
    integrations::run_benchmarks();
}
