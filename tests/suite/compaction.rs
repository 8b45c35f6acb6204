//! Long conversations: history is append-only until a compaction frees context tokens.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::request_validator::strip_cache_markers;
use crate::support::*;

const TASK: &str = "Count the lines, and never touch the tests.";

fn is_summary_request(request: &RecordedRequest) -> bool {
    request.is_summary_request()
}

fn build_overflow_error() -> ScriptedReply {
    ScriptedReply::from_error(400, "invalid_request_error", "This model's maximum context length is exceeded")
}

/// Returns a `read` call for the file `a` whose arguments are unique to `round`.
fn build_unique_read_call(round: usize) -> ScriptedReply {
    call_tool("read", json!({"path": "a", "limit": 2000 - round}))
}

/// Starts a model that enforces a context of `window` tokens, at three bytes per token, and reads a file `rounds`
/// times.
fn start_limited_context_model(window: usize, rounds: usize, summary: ScriptedReply) -> MockServer {
    let completed_rounds = AtomicUsize::new(0);
    MockServer::with_script(move |request, _| {
        if request.body_bytes / 3 > window {
            return build_overflow_error();
        }
        let reply = if is_summary_request(request) {
            summary.clone()
        } else {
            let round = completed_rounds.fetch_add(1, Ordering::Relaxed);
            if round < rounds {
                build_unique_read_call(round).with_thinking("One more.")
            } else {
                build_text_reply("finished")
            }
        };
        ScriptedReply { input_tokens: Some(request.body_bytes as u64 / 3), delta_chars: 100, ..reply }
    })
}

fn count_compactions(events: &[Value]) -> usize {
    events.iter().filter(|event| event["type"] == "compacted").count()
}

#[test]
fn long_turn_completes_in_small_context_window() {
    for (protocol, window, rounds) in
        PROTOCOLS.map(|protocol| (protocol, 8192, 500)).into_iter().chain([("chat", 4096, 40)])
    {
        let (env, server) =
            (TestEnvironment::new(), start_limited_context_model(window, rounds, build_text_reply("Goal: count.")));
        env.connect_with_protocol(&server, protocol, window as u64, json!({}));
        env.write_file("AGENTS.md", "Use tabs.");
        env.write_file("a", "a line of the file\n".repeat(if rounds == 500 { 20 } else { 2000 }));
        let events = env.run_hame(&["--jsonl", TASK]).success().parse_events();
        assert_eq!(events.iter().filter(|event| event["type"] == "tool_end").count(), rounds);
        assert!(
            count_compactions(&events) > 5 && events.iter().all(|event| event["type"] != "retry"),
            "{protocol} {window}"
        );
        assert!(server.get_requests().len() > rounds);
        for request in server.get_requests().iter().skip(1).filter(|request| !is_summary_request(request)) {
            assert_contains(&request.get_text_by_role("user"), TASK);
            assert_contains(&request.get_system_prompt(), "Use tabs.");
            assert_contains(request.get_tool_results().last().expect("the newest result"), "1\ta line");
        }
        let stored_entries = env
            .run_hame(&["sessions", "export", events[0]["id"].as_str().unwrap(), "--format", "jsonl"])
            .parse_events();
        assert_eq!(stored_entries.iter().filter(|entry| entry["role"] == "tool").count(), rounds);
    }
}

#[test]
fn request_prefix_is_stable_across_turns_resumes_and_dates() {
    for protocol in PROTOCOLS {
        let server = MockServer::with_script(|_, index| {
            if index % 2 == 0 {
                call_tool("ls", json!({})).with_thinking("Look.")
            } else {
                build_text_reply("ok").with_thinking("Done.")
            }
        });
        let mut env = TestEnvironment::new();
        env.connect_with_protocol(&server, protocol, 100_000, json!({}));
        env.set_var("TZ", "AAA12").run_hame(&["-p", "one"]).success();
        env.write_file("AGENTS.md", "written since");
        env.write_file(".hame/skills/new/SKILL.md", "---\ndescription: added since\n---\n");
        env.set_var("TZ", "BBB-14").run_hame(&["-p", "-c", "two", "--edits", "--system", "Be terse."]).success();
        env.run_hame(&["-p", "-c", "three", "--edits", "--system", "Be terse."]).success();
        assert_eq!(server.get_requests().len(), 6);
        for pair in server.get_requests().windows(2) {
            let key = if protocol == "responses" { "input" } else { "messages" };
            let mut next_body = strip_cache_markers(&pair[1].body);
            next_body[key].as_array_mut().unwrap().truncate(pair[0].get_history().len());
            assert_eq!(next_body.to_string(), strip_cache_markers(&pair[0].body).to_string(), "{protocol}");
        }
        let user_text = server.get_last_request().get_text_by_role("user");
        assert_eq!(
            ["Today is ", "Permission level: edits", "Be terse."].map(|update| user_text.matches(update).count()),
            [1; 3],
            "{user_text}"
        );
    }
}

/// Stores a conversation of about 30,000 tokens under a large context window. The conversation is mostly assistant
/// text, so pruning tool results cannot shrink it.
fn create_long_history_environment() -> TestEnvironment {
    let server = MockServer::with_script(|request, index| {
        let verbose_reply =
            ScriptedReply { text: "Some words. ".repeat(500), delta_chars: 1000, ..build_unique_read_call(index) };
        ScriptedReply {
            input_tokens: Some(request.body_bytes as u64 / 3),
            ..if index < 10 { verbose_reply } else { build_text_reply("finished") }
        }
    });
    let env = TestEnvironment::new();
    env.connect_with_protocol(&server, "chat", 1 << 20, json!({}));
    env.write_file("a", "a line of the file\n".repeat(150));
    env.run_hame(&["-p", TASK]).success();
    env
}

#[test]
fn old_tool_results_are_pruned_before_summarizing() {
    for protocol in PROTOCOLS {
        let server = MockServer::with_script(|_, index| match index {
            0..14 => ScriptedReply {
                text: format!("Step {index}."),
                ..build_read_tool_call(&format!("f{index}")).with_thinking("One more.")
            },
            14 => build_text_reply("finished"),
            15 => build_write_tool_call("f0", "changed"),
            _ => build_text_reply("finished"),
        });
        let env = TestEnvironment::new();
        env.connect_with_protocol(&server, protocol, 100_000, json!({"session": {"contextBudgetTokens": 30_000}}));
        for index in 0..14 {
            env.write_file(&format!("f{index}"), format!("file {index}\n{}", "a line of the file\n".repeat(400)));
        }
        let events = env.run_hame(&["--jsonl", TASK]).success().parse_events();
        assert_eq!(count_compactions(&events), 1);
        env.run_hame(&["-p", "-c", "on", "--edits"]).success();
        assert!(!server.get_requests().iter().any(is_summary_request));
        let (request_body, results) =
            (server.get_last_request().body.to_string(), server.get_last_request().get_tool_results());
        assert!(request_body.contains(TASK) && request_body.contains("Step 0."));
        assert_contains(&results[0], "dropped to save context");
        assert_contains(&results[13], "file 13");
        // The `read` result was pruned, so the overwrite is rejected.
        assert_not_contains(&env.read_file("f0"), "changed");
        assert_contains(
            &env.run_hame(&["sessions", "export", events[0]["id"].as_str().unwrap()]).get_stdout(),
            "1\tfile 0",
        );
    }
}

#[test]
fn summary_is_retried_without_tools_after_tool_call() {
    let server = MockServer::with_script(|request, _| {
        match (is_summary_request(request), request.get_tool_names().is_empty()) {
            (true, false) => ScriptedReply { text: "Next:".into(), ..build_bash_tool_call("touch ran") },
            (true, true) => build_text_reply("A note."),
            (false, _) => build_text_reply("ok"),
        }
    });
    let env = create_long_history_environment();
    env.connect_with_protocol(&server, "chat", 1 << 20, json!({"session": {"contextBudgetTokens": 20_000}}));
    env.run_hame(&["-p", "-c", "on", "--yolo"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "A note.");
    assert!(server.count_requests() == 3 && !env.has_path("ran"));
}

#[test]
fn overflowing_history_is_summarized_in_chunks() {
    let (env, server) =
        (create_long_history_environment(), start_limited_context_model(4096, 0, build_text_reply("The note so far.")));
    env.connect_with_protocol(&server, "chat", 4096, json!({}));
    env.run_hame(&["-p", "-c", "And now?"])
        .success()
        .stdout_eq("finished\n")
        .assert_stderr_contains("compacted the conversation");
    let requests = server.get_requests();
    assert!(requests.len() > 3 && requests.iter().all(|request| request.body_bytes / 3 <= 4096));
    assert_contains(&requests[0].get_text_by_role("user"), TASK);
    assert_contains(&requests[1].get_text_by_role("user"), "<earlier-note>\nThe note so far.");
    assert!(server.get_last_request().get_text_by_role("user").ends_with("And now?"));
}

#[test]
fn context_overflow_error_triggers_compaction() {
    let (env, server) =
        (create_long_history_environment(), start_limited_context_model(20_000, 0, build_text_reply("A note.")));
    env.connect_with_protocol(&server, "chat", 1 << 20, json!({}));
    assert_eq!(count_compactions(&env.run_hame(&["--jsonl", "-c", "on"]).success().parse_events()), 1);
}

#[test]
fn context_overflow_after_compaction_fails() {
    let (env, server) = (
        create_long_history_environment(),
        MockServer::with_script(|request, _| {
            if is_summary_request(request) { build_text_reply("A note.") } else { build_overflow_error() }
        }),
    );
    env.connect_with_protocol(&server, "chat", 1 << 20, json!({}));
    env.run_hame(&["-p", "-c", "on"]).code(5).assert_stderr_contains("does not fit the model's window");
    assert_eq!(server.count_requests(), 3);
}

#[test]
fn failed_or_empty_summary_preserves_history() {
    let env = create_long_history_environment();
    for summary in [
        build_text_reply(" "),
        ScriptedReply::from_error(400, "invalid_request_error", "no"),
        ScriptedReply { truncated: true, ..build_text_reply("Goal") },
    ] {
        let server = start_limited_context_model(1 << 20, 0, summary);
        env.connect_with_protocol(&server, "chat", 1 << 20, json!({"session": {"contextBudgetTokens": 10_000}}));
        env.run_hame(&["-p", "-c", "on"]).code(4);
        // The turn continues without compaction while the prompt is within the token budget.
        env.connect_with_protocol(
            &server,
            "chat",
            1 << 20,
            json!({"session": {"contextBudgetTokens": 100_000, "compactAt": 0.2}}),
        );
        env.run_hame(&["-p", "-c", "on"]).success().assert_stderr_contains("not compacted");
        assert_eq!(server.get_last_request().get_tool_results().len(), 10);
    }
}

#[test]
fn oversized_prompt_error_reports_token_breakdown() {
    let (env, server) = (TestEnvironment::new(), start_limited_context_model(4096, 0, build_text_reply("A note.")));
    env.connect_with_protocol(&server, "chat", 4096, json!({}));
    env.build_hame_command(&["-p", "go"])
        .stdin("word ".repeat(10_000))
        .assert()
        .code(5)
        .assert_stderr_contains("of a budget of 3.1k: your messages and attachments 14.3k");
    assert_eq!(server.count_requests(), 0);
    env.run_hame(&["-p", "-c", "something smaller"]).success();
}

#[test]
fn exceeded_budget_fails_when_auto_compact_is_disabled() {
    let server = start_limited_context_model(4096, 0, build_text_reply("A note."));
    let env = create_long_history_environment();
    env.connect_with_protocol(
        &server,
        "chat",
        1 << 20,
        json!({"session": {"autoCompact": false, "contextBudgetTokens": 10_000}}),
    );
    env.run_hame(&["-p", "-c", "on"])
        .code(5)
        .assert_stderr_contains("autoCompact is off")
        .assert_stderr_contains("read results");
}

#[test]
fn summary_uses_configured_model_and_prompt_and_counts_usage() {
    let (mut env, main_server) = (
        create_long_history_environment(),
        MockServer::start([ScriptedReply { input_tokens: Some(5), ..build_text_reply("ok") }]),
    );
    let summary_server =
        MockServer::start([ScriptedReply { input_tokens: Some(1000), ..build_text_reply("Cheap note.") }]);
    env.connect_server(&summary_server);
    let session = json!({"contextBudgetTokens": 10_000, "compactModel": "anthropic/claude-haiku-4-5", "compactPrompt": "compact.md"});
    env.connect_with_protocol(&main_server, "chat", 1 << 20, json!({"session": session}));
    env.write_file("../home/settings/compact.md", "My own prompt.");
    let events = env.run_hame(&["--jsonl", "-c", "on"]).success().parse_events();
    assert_eq!(
        (
            summary_server.get_last_request().get_system_prompt().as_str(),
            &summary_server.get_last_request().body["model"]
        ),
        ("My own prompt.", &json!("claude-haiku-4-5"))
    );
    assert_contains(&main_server.get_last_request().get_text_by_role("user"), "Cheap note.");
    assert_eq!(events.last().unwrap()["usage"]["input_tokens"], 1005);
    assert!(events.iter().all(|event| event["content"] != "Chea"), "the summary streamed as if it were the answer");
}

#[test]
fn compaction_preserves_loaded_skill_verbatim() {
    let server = MockServer::with_script(|request, index| match index {
        0 => call_tool("skill", json!({"name": "style"})),
        _ if is_summary_request(request) => build_text_reply("A note."),
        1..30 => build_unique_read_call(index),
        _ => build_text_reply("ok"),
    });
    let env = TestEnvironment::new();
    env.connect_with_protocol(&server, "messages", 8192, json!({}));
    env.write_file("a", "a line of the file\n".repeat(100));
    env.write_file(".hame/skills/style/SKILL.md", "---\ndescription: d\n---\nIndent with three spaces.");
    assert!(count_compactions(&env.run_hame(&["--jsonl", "go"]).success().parse_events()) > 1);
    assert_eq!(server.get_last_request().body.to_string().matches("Indent with three spaces.").count(), 1);
}

#[test]
fn system_prompt_additions_persist_across_resume_and_compaction() {
    let (env, server) = (TestEnvironment::new(), start_limited_context_model(8192, 0, build_text_reply("A note.")));
    env.connect_with_protocol(&server, "chat", 8192, json!({}));
    env.run_hame(&["-p", "one", "--system", "First rule."]).success();
    env.run_hame(&["-p", "-c", "two", "--system", "Second rule."]).success();
    (0..4).for_each(|_| drop(env.run_hame(&["-p", "-c", &"word ".repeat(900)]).success()));
    assert_contains(&server.get_last_request().get_text_by_role("user"), "A note.");
    assert_eq!(
        ["First rule.", "Second rule."].map(|rule| server.get_last_request().body.to_string().matches(rule).count()),
        [1, 1]
    );
}

#[test]
fn parallel_call_results_reach_model_before_compaction() {
    for (window, calls) in [(32_768, 2), (32_768, 6), (8192, 2), (8192, 4), (65_536, 12)] {
        let reads = (0..calls).fold(ScriptedReply::default(), |reply, index| {
            reply.with_call("read", json!({"path": format!("a{index}")}))
        });
        let server = MockServer::with_script(move |request, index| match index {
            _ if is_summary_request(request) => build_text_reply("Goal: compare."),
            0 => build_text_reply("Some words. ".repeat(window / 8)),
            1 => reads.clone(),
            _ => build_text_reply("finished"),
        });
        let env = TestEnvironment::new();
        env.connect_with_protocol(&server, "chat", window as u64, json!({}));
        for index in 0..calls {
            env.write_file(&format!("a{index}"), "a line of the file\n".repeat(5000));
        }
        env.run_hame(&["-p", "talk"]).success();
        assert_eq!(
            count_compactions(&env.run_hame(&["-c", "--jsonl", "compare"]).success().parse_events()),
            1,
            "{window} {calls}"
        );
        let results = server.get_last_request().get_tool_results();
        assert!(
            results.len() == calls && results.iter().all(|result| result.contains("1\ta line")),
            "{window} {calls}"
        );
    }
}
