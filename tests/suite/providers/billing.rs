//! The cost of a long session, checked against a server that simulates each provider's prompt cache and billing.
//!
//! `HAME_TEST_ROUNDS=200 HAME_TEST_PAUSES=4 cargo test --test suite billing -- --nocapture` prints the costs for that
//! number of rounds and of commands that exceed Claude's cache lifetime. `HAME_TEST_BINARY` selects another build.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::cache::{PromptCache, build_keep_alive_response};
use super::*;

/// A provider and model. `rates` are USD per million tokens: input, output, cache read, cache write.
struct PricedModel {
    service: &'static str,
    model: &'static str,
    rates: [f64; 4],
    is_claude: bool,
}

const OPUS_RATES: [f64; 4] = [4.0, 20.0, 0.2, 5.0];
const PRICED_MODELS: [PricedModel; 5] = [
    PricedModel { service: "ANTHROPIC", model: "claude-opus-5-6", rates: OPUS_RATES, is_claude: true },
    PricedModel { service: "OPENROUTER", model: "anthropic/claude-opus-5.6", rates: OPUS_RATES, is_claude: true },
    // Assumes that the router selects Opus.
    PricedModel { service: "OPENROUTER", model: "openrouter/auto", rates: OPUS_RATES, is_claude: true },
    PricedModel { service: "OPENAI", model: "gpt-6.2-sol", rates: [2.0, 10.0, 0.1, 2.5], is_claude: false },
    PricedModel { service: "DEEPSEEK", model: "deepseek-v4-pro", rates: [1.32, 3.96, 0.044, 1.32], is_claude: false },
];

/// The server's accumulated charges in USD, and token counts.
#[derive(Clone, Copy, Default)]
struct Bill {
    total: f64,
    summaries: f64,
    prompt_tokens: u64,
    cached_tokens: u64,
}

/// Runs a session in which each round reads a 7 KB file. If `writes` is true, every second round writes a file instead.
fn run_billed_session(host: &'static PricedModel, writes: bool) -> (Bill, Vec<Value>) {
    let rounds = read_env_override("HAME_TEST_ROUNDS", 30);
    let pauses = read_env_override("HAME_TEST_PAUSES", 0);
    // Claude's five-minute cache lifetime is scaled to ten seconds. The other providers' cache lifetimes exceed every
    // pause.
    let lifetime = if host.is_claude && pauses > 0 { Duration::from_secs(10) } else { Duration::MAX };
    let cache = PromptCache::new(host.is_claude, lifetime);
    let bill = Arc::new(Mutex::new(Bill::default()));
    let shared_bill = bill.clone();
    let round = AtomicU64::new(0);
    let content = "a line of a file, as long as they usually are\n".repeat(150);
    let written_content = content.clone();
    let server = MockServer::with_script(move |request, _| {
        let is_summary = request.is_summary_request();
        let reply = if request_validator::is_cache_warmup(request) {
            ScriptedReply::default()
        } else if is_summary {
            build_text_reply("A note. ".repeat(rounds as usize * 4))
        } else {
            match round.fetch_add(1, Ordering::Relaxed) {
                index if index >= rounds => build_text_reply("done"),
                index if pauses > 0 && index % (rounds / pauses) == rounds / pauses / 2 => {
                    build_bash_tool_call("sleep 12")
                }
                index if writes && index % 2 == 0 => build_write_tool_call(&format!("new{index}"), &written_content),
                index => build_read_tool_call(&format!("f{index}")),
            }
        };
        let reply = cache.apply_cache_usage_to_reply(request, ScriptedReply { delta_chars: 10_000, ..reply });
        let prompt_tokens = reply.input_tokens.unwrap();
        let output_tokens =
            if request_validator::is_cache_warmup(request) { 0 } else { streams::count_output_tokens(&reply) };
        let counts = [
            prompt_tokens - reply.cached_tokens - reply.cache_write_tokens,
            output_tokens,
            reply.cached_tokens,
            reply.cache_write_tokens,
        ];
        let cost: f64 = counts.iter().zip(host.rates).map(|(count, rate)| *count as f64 * rate / 1e6).sum();
        let mut bill = shared_bill.lock().unwrap();
        bill.total += cost;
        bill.summaries += if is_summary { cost } else { 0.0 };
        bill.prompt_tokens += prompt_tokens;
        bill.cached_tokens += reply.cached_tokens;
        if request_validator::is_cache_warmup(request) { build_keep_alive_response(&reply) } else { reply }
    });
    server.retain_last_request_only();
    server.add_json_route("/v1/models", json!({"data": [{"id": host.model, "context_length": 1_000_000}]}));
    let env = mock_hosted_provider(host.service, &server);
    for index in 0..rounds {
        env.write_file(&format!("f{index}"), &content);
    }
    let provider = host.service.to_lowercase();
    let mut settings = json!({"session": {"contextBudgetTokens": rounds * 1000}});
    let other_build = std::env::var("HAME_TEST_BINARY").ok();
    if pauses > 0 && other_build.is_none() {
        settings["providers"] = json!({&provider: {"cacheSeconds": 9}});
    }
    env.write_settings(&settings);
    let command = snapbox::cmd::Command::from_std(env.build_command(other_build.as_deref().unwrap_or(HAME_BINARY)));
    let run = command.args(["--jsonl", "go", "--yolo", "--provider", &provider, "--model", host.model]).assert();
    let events = run.success().parse_events();
    (*bill.lock().unwrap(), events)
}

#[test]
fn long_session_is_mostly_cached_and_cost_matches_bill() {
    let mut results = Vec::new();
    for host in &PRICED_MODELS {
        for writes in [false, true] {
            let (bill, events) = run_billed_session(host, writes);
            let compactions = events.iter().filter(|event| event["type"] == "compacted").count();
            println!(
                "{} {}: ${:.2}, of which summaries ${:.2}; {compactions} compactions; {}% cached",
                host.model,
                if writes { "reading and writing" } else { "reading" },
                bill.total,
                bill.summaries,
                bill.cached_tokens * 100 / bill.prompt_tokens,
            );
            results.push((host, bill, compactions, events.last().unwrap()["usage"]["cost_usd"].as_f64()));
        }
    }
    for (host, bill, compactions, reported_cost) in results {
        assert!(compactions > 0 && bill.cached_tokens * 4 > bill.prompt_tokens * 3, "{}", host.model);
        // The price of `openrouter/auto` is available only from OpenRouter.
        if host.model != "openrouter/auto" {
            assert!((reported_cost.unwrap() / bill.total - 1.0).abs() < 0.001, "{} {reported_cost:?}", host.model);
        }
    }
}
