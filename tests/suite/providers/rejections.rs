//! Requests that a provider rejects and that succeed when retried with adjustments.

use super::*;

fn build_bad_request_reply(message: &str) -> ScriptedReply {
    ScriptedReply::from_error(400, "invalid_request_error", message)
}

fn build_unverified_error() -> ScriptedReply {
    let message = "Your organization must be verified to generate reasoning summaries.";
    ScriptedReply::from_body(400, json!({"error": {"message": message, "param": "reasoning.summary"}}).to_string())
}

#[test]
fn rejected_optional_field_is_omitted_from_later_requests() {
    let cases = [
        ("OPENAI", "gpt-6.2-sol", "\"summary\":\"auto\"", build_unverified_error(), "\"effort\":\"low\""),
        (
            "OPENAI",
            "gpt-6.2-sol",
            "\"verbosity\"",
            build_bad_request_reply("Unknown parameter: 'text.verbosity'."),
            "\"summary\"",
        ),
        (
            "XAI",
            "grok-4.7",
            "\"prompt_cache_key\"",
            build_bad_request_reply("Argument not supported: prompt_cache_key"),
            "\"store\"",
        ),
        (
            "GEMINI",
            "gemini-pro-latest",
            "\"stream_options\"",
            build_bad_request_reply("Unknown name \"stream_options\""),
            "\"tools\"",
        ),
        (
            "DEEPSEEK",
            "deepseek-flash",
            "\"reasoning_content\"",
            ScriptedReply::from_error(422, "invalid", "messages.2.reasoning_content: Extra inputs are not permitted"),
            "\"tool_calls\"",
        ),
        (
            "ANTHROPIC",
            "claude-opus-5-6",
            "\"cache_control\"",
            build_bad_request_reply("system.0.cache_control: Extra inputs are not permitted"),
            "\"adaptive\"",
        ),
        (
            "ANTHROPIC",
            "claude-opus-5-6",
            "\"display\"",
            build_bad_request_reply("thinking.adaptive.display: Extra inputs are not permitted"),
            "\"adaptive\"",
        ),
    ];
    for (service, model, rejected_field, rejection, retained_field) in cases {
        let server = MockServer::with_script(move |request, _| match request.get_tool_results().len() {
            _ if request.body.to_string().contains(rejected_field) => rejection.clone(),
            0 => call_tool("ls", json!({})).with_thinking("Look."),
            _ => build_text_reply("ok"),
        });
        let env = mock_hosted_provider(service, &server);
        env.run_hame(&["-p", "go", "--model", model]).success().assert_stderr_contains("; going on without it");
        assert_not_contains(
            &env.run_hame(&["-p", "again", "--model", model]).success().get_stderr(),
            "going on without",
        );
        assert_eq!(server.count_requests(), 5, "{rejected_field}");
        assert_contains(&server.get_last_request().body.to_string(), retained_field);
    }
}

#[test]
fn optional_field_is_retained_if_retry_without_field_fails() {
    let server = MockServer::start([build_unverified_error(), build_bad_request_reply("No."), build_text_reply("ok")]);
    let env = mock_hosted_provider("OPENAI", &server);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("openai: HTTP 400: No");
    env.run_hame(&["-p", "go"]).success();
    assert_eq!(server.get_last_request().body["reasoning"]["summary"], "auto");
}

#[test]
fn rejected_effort_value_does_not_disable_other_values() {
    let server = MockServer::with_script(|request, _| match request.body["reasoning_effort"].as_str() {
        Some("max") => build_bad_request_reply("`reasoning_effort` must be one of low, medium, high"),
        _ => build_text_reply("ok"),
    });
    let env = TestEnvironment::new();
    for (effort, expected) in [("max", Value::Null), ("low", json!("low"))] {
        env.run_hame(&["-p", "go", "--base-url", &server.url, "--model", "m", "--effort", effort]).success();
        assert_eq!(server.get_last_request().body["reasoning_effort"], expected);
    }
}

#[test]
fn roles_alternate_when_chat_template_requires_it() {
    let script = |request: &RecordedRequest, _| {
        let last_message = request.get_history().last().unwrap().to_string();
        if !request_validator::has_alternating_roles(request) {
            ScriptedReply::from_error(
                500,
                "server_error",
                "Conversation roles must alternate user/assistant/user/assistant/...",
            )
        } else if last_message.contains("look") {
            call_tool("ls", json!({}))
        } else if last_message.contains("fail") {
            build_bad_request_reply("No.")
        } else {
            build_text_reply("Some words. ".repeat(50))
        }
    };
    // Requests to a local server always have alternating roles. Requests to a hosted provider alternate roles only
    // after the first rejection.
    for (provider, rejection_count) in [("local", 0), ("openrouter", 1)] {
        let server = MockServer::with_script(script);
        let env = mock_hosted_provider("OPENROUTER", &server);
        env.connect_with_protocol(&server, "chat", 100_000, json!({}));
        env.run_hame(&["-p", "look", "--max-turns", "1", "--provider", provider, "--model", "m"]).code(5);
        env.run_hame(&["-p", "-c", "after a result"]).success();
        env.run_hame(&["-p", "-c", "fail"]).code(4);
        env.run_hame(&["-p", "-c", "--edits", "with a note"]).code(4);
        env.run_hame(&["-p", "a fresh one", "--provider", provider, "--model", "m"]).success();
        env.build_hame_command(&["-c", "--mode", "line"])
            .stdin("!echo hi\nlook\none\n/compact\ntwo\n")
            .assert()
            .success();
        assert!(server.get_requests().iter().any(RecordedRequest::is_summary_request));
        assert!(server.get_last_request().get_text_by_role("user").ends_with("two"));
        assert_eq!(
            server.get_requests().iter().filter(|request| !request_validator::has_alternating_roles(request)).count(),
            rejection_count
        );
    }
}

/// Stores a conversation of about 12,000 tokens of text, with a model whose context window is unknown.
fn create_long_conversation(server: &MockServer) -> TestEnvironment {
    let env = TestEnvironment::new();
    let verbose_server =
        MockServer::start([ScriptedReply { delta_chars: 10_000, ..build_text_reply("Some words. ".repeat(700)) }]);
    env.write_settings(
        &json!({"provider": "own", "model": "m", "providers": {"own": {"baseUrl": verbose_server.url}}}),
    );
    env.run_hame(&["-p", "talk"]).success();
    for _ in 0..4 {
        env.run_hame(&["-p", "-c", "more"]).success();
    }
    env.write_settings(&json!({"provider": "own", "model": "m", "providers": {"own": {"baseUrl": server.url}}}));
    env
}

fn continue_session(env: &TestEnvironment) -> snapbox::cmd::OutputAssert {
    env.run_hame(&["--jsonl", "-c", "on"])
}

/// Starts a server that responds to requests of 30 KB or more with `rejection`.
fn start_size_limited_server(rejection: ScriptedReply) -> MockServer {
    MockServer::with_script(move |request, _| match request.body_bytes {
        30_000.. => rejection.clone(),
        _ if request.is_summary_request() => build_text_reply("A note."),
        _ => ScriptedReply { delta_chars: 10_000, ..build_text_reply("Some words. ".repeat(700)) },
    })
}

#[test]
fn context_overflow_is_recognized_in_each_provider_message() {
    let error_messages = [
        "Please reduce the length of the messages or completion.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
        "Input is too long for requested model.",
        "Range of input length should be [1, 8192]",
        "Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)",
        "However, the model is loaded with context length of only 8192 tokens, which is not enough.",
        "invalid params, context window exceeds limit",
    ];
    let rate_limit_message = "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested 12000";
    let upstream_error = json!({"error": {"message": "prompt is too long: 12000 tokens > 8000 maximum"}}).to_string();
    let forwarded_error =
        json!({"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": upstream_error}}});
    let other_errors = [
        ScriptedReply::from_error(413, "rate_limit_exceeded", rate_limit_message),
        ScriptedReply::from_body(200, forwarded_error.to_string()),
    ];
    for rejection in error_messages.map(build_bad_request_reply).into_iter().chain(other_errors) {
        let server = start_size_limited_server(rejection);
        let env = create_long_conversation(&server);
        assert_contains(&continue_session(&env).success().get_stdout(), "does not fit the model's window");
    }
}

#[test]
fn unexplained_rejection_of_long_prompt_triggers_compaction() {
    for rejection in [build_bad_request_reply("Bad request"), ScriptedReply::from_body(413, "<html>nginx</html>")] {
        let server = start_size_limited_server(rejection);
        let env = create_long_conversation(&server);
        assert_contains(&continue_session(&env).success().get_stdout(), "\"compacted\"");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "A note.");
        // The inferred context window now triggers compaction before a request is rejected.
        for _ in 0..5 {
            assert_not_contains(&continue_session(&env).success().get_stdout(), "\"retry\"");
        }
    }
}

#[test]
fn speculative_compaction_is_discarded_if_request_still_fails() {
    let server = MockServer::with_script(|request, _| {
        let is_accepted = request.is_summary_request() || request.get_text_by_role("user").ends_with("now it works");
        if is_accepted { build_text_reply("A note.") } else { build_bad_request_reply("Bad request") }
    });
    let env = create_long_conversation(&server);
    let stdout = continue_session(&env).code(4).get_stdout();
    assert_contains(&stdout, "HTTP 400: Bad request");
    assert_not_contains(&stdout, "\"compacted\"");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "A note.");
    env.run_hame(&["-p", "-c", "now it works"]).success();
    assert_eq!(server.get_last_request().get_text_by_role("assistant").matches("Some words.").count(), 5 * 700);
}

#[test]
fn server_error_stops_after_max_retries() {
    let (env, server) = TestEnvironment::with_model([
        ScriptedReply::from_error(500, "api_error", "Oops").with_header("retry-after-ms", "1")
    ]);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("gave up after 6 attempts");
    assert_eq!(server.count_requests(), 6);
}

#[test]
fn rate_limit_is_retried_beyond_max_retries() {
    use std::io::BufRead;
    let (env, _server) = TestEnvironment::with_model([
        ScriptedReply::from_error(429, "rate_limit_error", "Slow").with_header("retry-after-ms", "1")
    ]);
    let mut child = env.spawn_hame(&["--jsonl", "go"]);
    drop(child.stdin.take());
    let lines = std::io::BufReader::new(child.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let sixth_retry = events.find(|event| event["attempt"] == 6);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(sixth_retry.expect("a sixth retry")["delay_ms"].as_u64().unwrap() > 10_000);
}
