//! A simulation of the providers' prompt caches, and tests of the requests that must produce cache hits.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::Instant;

use super::*;
use crate::support::request_validator::{is_cache_warmup, strip_cache_markers};
use crate::support::server::as_array_or_empty;

/// The number of blocks before a cache marker that Claude searches for an existing entry.
const LOOKBACK_BLOCKS: usize = 20;

/// A prompt cache. Each entry is a prompt prefix, and a cache hit requires an identical prefix.
pub struct PromptCache {
    /// Whether entries are created only at cache markers, as for Claude, instead of for every prefix.
    pub needs_markers: bool,
    pub lifetime: Duration,
    last_used: Mutex<HashMap<u64, Instant>>,
}

/// A prompt prefix that ends at a block boundary.
struct PromptPrefix {
    hash: u64,
    tokens: u64,
    is_marked: bool,
}

/// Returns the prefixes of `request`: the tools, the system prompt, then each message block. A token is four bytes.
fn compute_prefixes(request: &RecordedRequest) -> Vec<PromptPrefix> {
    let body = &request.body;
    let mut hasher = DefaultHasher::new();
    (body["model"].as_str(), body["prompt_cache_key"].as_str()).hash(&mut hasher);
    let mut prefixes: Vec<PromptPrefix> = Vec::new();
    let mut push_block = |block: &Value, hasher: &mut DefaultHasher| {
        let text =
            if block["type"] == "text" { block["text"].to_string() } else { strip_cache_markers(block).to_string() };
        text.hash(hasher);
        let tokens = prefixes.last().map_or(0, |prefix| prefix.tokens) + text.len() as u64 / 4;
        prefixes.push(PromptPrefix { hash: hasher.finish(), tokens, is_marked: block.get("cache_control").is_some() });
    };
    push_block(&body["tools"], &mut hasher);
    for block in as_array_or_empty(&body["system"]) {
        push_block(block, &mut hasher);
    }
    // Changing the effort invalidates all cached messages.
    for field in ["thinking", "output_config", "reasoning", "reasoning_effort"] {
        body[field].to_string().hash(&mut hasher);
    }
    for message in request.get_history() {
        match &message["content"] {
            Value::Array(blocks) => blocks.iter().for_each(|block| push_block(block, &mut hasher)),
            Value::String(_) => push_block(&message["content"], &mut hasher),
            _ => push_block(message, &mut hasher),
        }
        if let Some(calls) = message.get("tool_calls") {
            push_block(&json!([calls, message["reasoning_content"]]), &mut hasher);
        }
    }
    prefixes
}

impl PromptCache {
    pub fn new(needs_markers: bool, lifetime: Duration) -> PromptCache {
        PromptCache { needs_markers, lifetime, last_used: Mutex::default() }
    }

    /// Records `request` in the cache and returns `reply` with the resulting token counts.
    pub fn apply_cache_usage_to_reply(&self, request: &RecordedRequest, reply: ScriptedReply) -> ScriptedReply {
        let prefixes = compute_prefixes(request);
        let mut last_used = self.last_used.lock().unwrap();
        last_used.retain(|_, used_at| request.arrival_time.duration_since(*used_at) < self.lifetime);
        let is_entry = |prefix: &&PromptPrefix| prefix.is_marked || !self.needs_markers;
        let is_within_lookback =
            |index: usize| prefixes[index..].iter().take(LOOKBACK_BLOCKS + 1).any(|prefix| is_entry(&prefix));
        let hit = (0..prefixes.len())
            .rfind(|index| last_used.contains_key(&prefixes[*index].hash) && is_within_lookback(*index));
        let cached_tokens = hit.map_or(0, |index| prefixes[index].tokens);
        let written_tokens = prefixes.iter().rfind(is_entry).map_or(0, |prefix| prefix.tokens) - cached_tokens;
        for prefix in prefixes.iter().filter(is_entry) {
            last_used.insert(prefix.hash, request.arrival_time);
        }
        ScriptedReply {
            input_tokens: Some(prefixes.last().unwrap().tokens),
            cached_tokens,
            cache_write_tokens: written_tokens,
            ..reply
        }
    }
}

/// Builds the non-streaming response to a cache keep-alive request.
pub fn build_keep_alive_response(counts: &ScriptedReply) -> ScriptedReply {
    let ScriptedReply { cached_tokens: read, cache_write_tokens: written, .. } = counts;
    let prompt_tokens = counts.input_tokens.unwrap();
    let usage = json!({
        "input_tokens": prompt_tokens - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "prompt_tokens": prompt_tokens,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
    });
    ScriptedReply::from_body(200, json!({"content": [], "usage": usage}).to_string())
}

fn filter_usage_events(events: &[Value]) -> Vec<&Value> {
    events.iter().filter(|event| event["type"] == "usage").collect()
}

#[test]
fn openrouter_requests_have_cache_markers_when_model_needs_them() {
    let models = [
        ("anthropic/claude-opus-5.6", true),
        ("~anthropic/claude-sonnet-latest", true),
        ("qwen/qwen3-coder-plus", true),
        ("openrouter/auto", true),
        ("mistralai/devstral", false),
    ];
    for (model, is_marked) in models {
        let cache = PromptCache::new(true, Duration::MAX);
        // 25 calls produce more than `LOOKBACK_BLOCKS` blocks.
        let many_calls = (0..25).fold(ScriptedReply::default(), |reply, index| {
            reply.with_call("glob", json!({"pattern": format!("{index}")}))
        });
        let server = MockServer::with_script(move |request, index| {
            cache.apply_cache_usage_to_reply(
                request,
                if index == 0 { many_calls.clone() } else { build_text_reply("ok") },
            )
        });
        let env = mock_hosted_provider("OPENROUTER", &server);
        let events =
            env.run_hame(&["--jsonl", "go", "--provider", "openrouter", "--model", model]).success().parse_events();
        let [first, second] = filter_usage_events(&events)[..] else { panic!("{events:?}") };
        assert_eq!(first["input_tokens"] == 0, is_marked, "{model}");
        assert_eq!(second["cache_read_tokens"], first["cache_write_tokens"], "{model}");
        assert_eq!(server.get_last_request().headers["x-session-id"], events[0]["id"]);
    }
}

/// Sets up a cacheable conversation whose command blocks until the server has received `refreshes` keep-alive requests.
fn create_blocking_session(service: &str, refreshes: usize) -> (TestEnvironment, MockServer) {
    let mut env = TestEnvironment::new();
    let marker_path = env.project.join("warmed");
    let cache = PromptCache::new(true, Duration::MAX);
    let server = MockServer::with_script(move |request, index| {
        if index == refreshes && index > 0 {
            std::fs::write(&marker_path, "").unwrap();
        }
        match index {
            0 if refreshes == 0 => cache.apply_cache_usage_to_reply(request, build_bash_tool_call("sleep 2")),
            0 => cache.apply_cache_usage_to_reply(
                request,
                build_bash_tool_call("until [ -e warmed ]; do sleep 0.05; done; sleep 0.5"),
            ),
            _ if is_cache_warmup(request) => {
                build_keep_alive_response(&cache.apply_cache_usage_to_reply(request, ScriptedReply::default()))
            }
            _ => cache.apply_cache_usage_to_reply(request, build_text_reply("ok")),
        }
    });
    env.set_var(&format!("{service}_API_KEY"), FAKE_API_KEY).set_var(&format!("{service}_BASE_URL"), &server.url);
    env.write_file("AGENTS.md", "Keep to the style. ".repeat(1200));
    (env, server)
}

#[test]
fn cache_is_refreshed_during_command_and_cost_is_counted() {
    for (service, model) in [("ANTHROPIC", "claude-opus-5-6"), ("OPENROUTER", "openrouter/anthropic/claude-opus-5.6")] {
        let (env, server) = create_blocking_session(service, 2);
        // A third refresh would be due after `keepCacheSeconds` has elapsed.
        let provider = json!({service.to_lowercase(): {"cacheSeconds": 3}});
        env.write_settings(&json!({"providers": provider, "session": {"keepCacheSeconds": 7}}));
        let events = env.run_hame(&["--jsonl", "go", "--yolo", "--model", model]).success().parse_events();
        assert_eq!(server.get_requests().iter().map(is_cache_warmup).collect::<Vec<_>>(), [false, true, true, false]);
        let usage_events = filter_usage_events(&events);
        for refresh in &usage_events[1..3] {
            assert_eq!(refresh["cache_read_tokens"], usage_events[0]["cache_write_tokens"]);
        }
        let costs = usage_events.iter().map(|usage| usage["cost_usd"].as_f64().unwrap());
        super::assert_cost_eq(&events.last().unwrap()["usage"]["cost_usd"], costs.sum());
    }
}

#[test]
fn cache_is_not_refreshed_when_disabled_over_budget_or_unsupported() {
    let cases: [(u32, &[&str]); 3] =
        [(0, &[]), (1800, &["--max-cost", "0.001"]), (1800, &["--model", "claude-haiku-4-5"])];
    for (seconds, flags) in cases {
        let (env, server) = create_blocking_session("ANTHROPIC", 0);
        env.write_settings(
            &json!({"providers": {"anthropic": {"cacheSeconds": 1}}, "session": {"keepCacheSeconds": seconds}}),
        );
        env.run_hame(&[&["-p", "go", "--yolo"], flags].concat());
        assert!(server.count_requests() > 0 && !server.get_requests().iter().any(is_cache_warmup), "{flags:?}");
    }
}

#[test]
fn summary_request_reuses_cached_prefix() {
    for (service, needs_markers) in [("ANTHROPIC", true), ("OPENAI", false), ("DEEPSEEK", false)] {
        let cache = PromptCache::new(needs_markers, Duration::MAX);
        let server = MockServer::with_script(move |request, index| {
            let reply = match index {
                _ if request.is_summary_request() => build_text_reply("A note."),
                0..12 => build_write_tool_call(&format!("f{index}"), &"a line of the file\n".repeat(300))
                    .with_thinking("Hm."),
                _ => build_text_reply("ok"),
            };
            cache.apply_cache_usage_to_reply(request, ScriptedReply { delta_chars: 1000, ..reply })
        });
        let env = mock_hosted_provider(service, &server);
        env.write_settings(&json!({"session": {"contextBudgetTokens": 20_000}}));
        let events = env.run_hame(&["--jsonl", "go", "--edits", "--effort", "max"]).success().parse_events();
        let index = server.get_requests().iter().position(RecordedRequest::is_summary_request).expect("a summary");
        let get_token_count = |index: usize, field: &str| filter_usage_events(&events)[index][field].as_u64().unwrap();
        let previous_prompt_tokens =
            get_token_count(index - 1, "cache_read_tokens") + get_token_count(index - 1, "cache_write_tokens");
        assert!(
            previous_prompt_tokens > 10_000 && get_token_count(index, "cache_read_tokens") == previous_prompt_tokens,
            "{service}"
        );
        assert_contains(&server.get_last_request().get_text_by_role("user"), "A note.");
    }
}
