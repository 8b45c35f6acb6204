//! Provider-specific and model-specific behaviour.

use super::*;

/// Runs hame against `service` with `flags` and returns the value at `pointer` in the last request body.
fn get_request_field(service: &str, flags: &[&str], pointer: &str) -> Value {
    let server = MockServer::start([call_tool("ls", json!({})), build_text_reply("ok")]);
    mock_hosted_provider(service, &server).run_hame(&[&["-p", "go"], flags].concat()).success();
    server.get_last_request().body.pointer(pointer).cloned().unwrap_or_default()
}

#[test]
fn requests_include_provider_specific_fields() {
    let cases: [(&str, &[&str], &str, Value); 14] = [
        ("ANTHROPIC", &[], "/output_config/effort", json!("medium")),
        ("ANTHROPIC", &["--model", "claude-opus-4-8"], "/output_config/effort", json!("high")),
        ("OPENAI", &[], "/reasoning/effort", json!("low")),
        ("OPENAI", &[], "/text/verbosity", json!("low")),
        ("OPENAI", &["--model", "gpt-5.5"], "/reasoning/effort", json!("medium")),
        ("DEEPSEEK", &["--effort", "none"], "/thinking", json!({"type": "disabled"})),
        ("DEEPSEEK", &["--effort", "none"], "/reasoning_effort", Value::Null),
        ("DEEPSEEK", &["--effort", "medium"], "/reasoning_effort", json!("high")),
        ("GEMINI", &["--effort", "max"], "/reasoning_effort", json!("high")),
        ("KIMI", &[], "/thinking/keep", json!("all")),
        ("KIMI", &[], "/messages/2/content", Value::Null),
        ("MOONSHOT", &["--model", "kimi-k2.6", "--effort", "none"], "/thinking", json!({"type": "disabled"})),
        ("OPENROUTER", &[], "/plugins", json!([{"id": "auto-router", "cost_tier": "high"}])),
        ("OPENROUTER", &["--model", "qwen/qwen3"], "/plugins", Value::Null),
    ];
    for (service, flags, pointer, expected) in cases {
        assert_eq!(get_request_field(service, flags, pointer), expected, "{service} {flags:?} {pointer}");
    }
    assert!(get_request_field("KIMI", &[], "/prompt_cache_key").is_string());
}

#[test]
fn default_models_have_catalog_window_and_price() {
    for service in ["DEEPSEEK", "GEMINI", "KIMI"] {
        let server = MockServer::start([build_text_reply("ok")]);
        let events = mock_hosted_provider(service, &server).run_hame(&["--jsonl", "go"]).success().parse_events();
        assert!(
            events.last().unwrap()["usage"]["cost_usd"].is_f64() && server.get_non_completion_requests().is_empty(),
            "{service}"
        );
    }
}

#[test]
fn model_of_unconfigured_vendor_is_sent_to_gateway() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--model", "deepseek-v4-pro"]).success();
    assert_eq!(
        (server.get_last_request().protocol, &server.get_last_request().body["model"]),
        ("messages", &json!("deepseek-v4-pro"))
    );
}

#[test]
fn pdf_is_sent_only_to_supporting_models() {
    let messages =
        json!([{"role": "user", "content": "Read.", "documents": [{"name": "a.pdf", "data": "JVBERi0=", "pages": 1}]}]);
    for (service, expected) in [("ANTHROPIC", "JVBERi0="), ("OPENAI", "JVBERi0="), ("DEEPSEEK", "a.pdf is left out")] {
        let server = MockServer::start([build_text_reply("ok")]);
        mock_hosted_provider(service, &server)
            .build_hame_command(&["io"])
            .stdin(messages.to_string())
            .assert()
            .success();
        assert_contains(&server.get_last_request().body.to_string(), expected);
    }
}

#[test]
fn claude_4_5_uses_interleaved_thinking() {
    let (mut env, server) =
        TestEnvironment::with_model([call_tool("ls", json!({})).with_thinking("Look."), build_text_reply("ok")]);
    env.set_var("ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta: mine");
    env.run_hame(&["-p", "go", "--model", "claude-haiku-4-5"]).success();
    assert_eq!(server.get_last_request().headers["anthropic-beta"], "mine,interleaved-thinking-2025-05-14");
    assert_eq!(server.get_last_request().body["thinking"]["budget_tokens"], 8192);
    env.run_hame(&["-p", "go", "--model", "claude-haiku-4-5", "--effort", "none"]).success();
    assert_eq!(
        (server.get_last_request().headers["anthropic-beta"].as_str(), server.get_last_request().body.get("thinking")),
        ("mine", None)
    );
}

#[test]
fn unsigned_thinking_is_resent_only_when_accepted() {
    let build_block_start =
        |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let unsigned = build_sse_reply(&[
        build_block_start(0, json!({"type": "thinking", "thinking": "my thought"})),
        build_block_start(1, json!({"type": "tool_use", "id": "t1", "name": "ls"})),
        json!({"type": "message_stop"}),
    ]);
    let refusal = ScriptedReply::from_error(400, "invalid_request_error", "Invalid `signature` in `thinking` block");
    for (model, second_reply, is_resent) in [
        ("glm-5", build_text_reply("ok"), true),
        ("glm-5", refusal, false),
        ("claude-opus-5-6", build_text_reply("ok"), false),
    ] {
        let (env, server) = TestEnvironment::with_model([unsigned.clone(), second_reply, build_text_reply("ok")]);
        env.run_hame(&["-p", "go", "--model", model]).success();
        assert_eq!(server.get_last_request().body.to_string().contains("my thought"), is_resent, "{model}");
    }
}

#[test]
fn unknown_model_matches_family_with_single_notice() {
    let cases = [
        (
            "ANTHROPIC",
            "us.anthropic.claude-opus-5-6-v1:0",
            "/thinking/type",
            "like claude-opus-5-6, with a window of 1M",
        ),
        ("OPENAI", "gpt-6.4-sol", "/reasoning/effort", "like gpt-6.2-sol, with a window of 922k, reasoning and images"),
        ("AZURE_OPENAI", "production", "/reasoning/effort", "like a recent GPT, with a window of 272k"),
        ("OPENAI", "mystery", "/model", "taken to have a window of 128k and no images"),
    ];
    for (service, model, pointer, notice) in cases {
        let server = MockServer::start([build_text_reply("ok")]);
        let env = mock_hosted_provider(service, &server);
        let events = env.run_hame(&["--jsonl", "go", "--model", model]).success().parse_events();
        assert_contains(&json!(events).to_string(), notice);
        assert!(server.get_last_request().body.pointer(pointer).is_some(), "{model}");
        // The price is available only if the model name is an alias of a catalog model.
        assert_eq!(events.last().unwrap()["usage"]["cost_usd"].is_f64(), service == "ANTHROPIC");
        assert_not_contains(
            &env.run_hame(&["-p", "go", "--model", model]).success().get_stderr(),
            "not in the catalog",
        );
    }
}

#[test]
fn pasted_endpoint_url_is_normalized() {
    let cases = [
        ("AZURE_OPENAI", "/openai/v1/responses", "/openai/v1/responses", "gpt-6.2-sol"),
        ("AZURE_OPENAI", "/openai/responses?api-version=2025-04-01-preview", "/openai/v1/responses", "gpt-6.2-sol"),
        ("AZURE_OPENAI", "/openai/v1/?api-version=preview", "/openai/v1/responses?api-version=preview", "gpt-6.2-sol"),
        (
            "AZURE_OPENAI",
            "/openai/deployments/mine/chat/completions?api-version=2025-01-01",
            "/openai/v1/responses",
            "mine",
        ),
        ("ANTHROPIC", "/gateway/v1/messages", "/gateway/v1/messages", "claude-opus-5-6"),
        ("DEEPSEEK", "/v1/chat/completions?team=a", "/v1/chat/completions?team=a", "deepseek-v4-pro"),
    ];
    for (service, url_suffix, path, model) in cases {
        let server = MockServer::start([build_text_reply("ok")]);
        let mut env = mock_hosted_provider(service, &server);
        env.set_var(&format!("{service}_BASE_URL"), format!("{}{url_suffix}", server.url))
            .run_hame(&["-p", "go"])
            .success();
        assert_eq!(
            (server.get_last_request().path.as_str(), &server.get_last_request().body["model"]),
            (path, &json!(model))
        );
    }
}

#[test]
fn openrouter_upstream_errors_and_costs_are_parsed() {
    let raw = json!({"error": {"message": "tools.0.name is wrong"}}).to_string();
    let build_upstream_error = |metadata: Value| {
        ScriptedReply::from_body(
            400,
            json!({"error": {"message": "Provider returned error", "metadata": metadata}}).to_string(),
        )
    };
    let usage =
        json!({"prompt_tokens": 9, "cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 5}});
    let answer =
        build_sse_reply(&[json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage})]);
    let rate_limit_error =
        build_upstream_error(json!({"error_type": "rate_limit_exceeded"})).with_header("retry-after", "0");
    let server = MockServer::start([build_upstream_error(json!({"raw": raw})), rate_limit_error, answer]);
    let env = mock_hosted_provider("OPENROUTER", &server);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("Provider returned error: tools.0.name is wrong");
    super::assert_cost_eq(
        &env.run_hame(&["--jsonl", "go"]).success().parse_events().last().unwrap()["usage"]["cost_usd"],
        5.25,
    );
}

#[test]
fn gemini_retry_delay_is_parsed_from_message_or_details() {
    let build_quota_error = |message: &str, details: Value| {
        ScriptedReply::from_body(
            429,
            json!([{"error": {"code": 429, "message": message, "details": details}}]).to_string(),
        )
    };
    let server = MockServer::start([
        build_quota_error("You exceeded your current quota. Please retry in 0.012s.", json!([])),
        build_quota_error("You exceeded your current quota.", json!([{}, {"retryDelay": "0.034s"}])),
        build_text_reply("ok"),
    ]);
    let events = mock_hosted_provider("GEMINI", &server).run_hame(&["--jsonl", "go"]).success().parse_events();
    assert_eq!(events.iter().filter_map(|event| event["delay_ms"].as_u64()).collect::<Vec<_>>(), [12, 34]);
}

#[test]
fn one_hour_cache_writes_cost_twice_input_rate() {
    let usage = json!({"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}});
    let (env, _server) = TestEnvironment::with_model([build_sse_reply(&[
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "ok"}}),
        json!({"type": "message_stop"}),
    ])]);
    let events = env.run_hame(&["--jsonl", "go"]).success().parse_events();
    super::assert_cost_eq(&events.last().unwrap()["usage"]["cost_usd"], (2000.0 * 5.0 + 1000.0 * 8.0) / 1e6);
}

#[test]
fn lm_studio_window_is_queried_after_model_load() {
    let server = MockServer::start([build_text_reply("ok")]);
    server.add_json_route("/v1/models", json!({"data": [{"id": "m"}]}));
    server.add_json_route(
        "/api/v1/models",
        json!({"models": [{"key": "m", "max_context_length": 131_072, "loaded_instances": []}]}),
    );
    TestEnvironment::new()
        .set_var("LM_STUDIO_BASE_URL", &server.url)
        .run_hame(&["-p", "go"])
        .success()
        .assert_stderr_contains("a window of 8.2k");
    let request_paths: Vec<_> = server.get_non_completion_requests().into_iter().map(|request| request.path).collect();
    assert!(request_paths.ends_with(&["/v1/completions".into(), "/api/v1/models".into()]), "{request_paths:?}");
    assert_eq!(server.get_last_request().body["max_tokens"], 2048);
}

/// Returns an environment with a ChatGPT login whose subscription URL is the returned server.
fn create_chatgpt_subscription() -> (TestEnvironment, MockServer) {
    let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    env.write_settings(&json!({"providers": {"openai": {"subscriptionUrl": format!("{}/codex", server.url)}}}));
    env.write_file(
        "../home/.codex/auth.json",
        json!({"tokens": {"access_token": "made-up", "account_id": "a"}}).to_string(),
    );
    (env, server)
}

#[test]
fn chatgpt_subscription_lists_visible_models() {
    let (env, server) = create_chatgpt_subscription();
    let models = json!([{"slug": "gpt-6.2-sol", "visibility": "list"}, {"slug": "internal", "visibility": "hide"}]);
    server.add_json_route("/codex/models?client_version=0.0.0", json!({"models": models}));
    let listing = env.run_hame(&["models", "openai"]).success().stderr_eq("").get_stdout();
    assert_contains(&listing, "openai/gpt-6.2-sol  500k");
    assert_not_contains(&listing, "internal");
}

#[test]
fn chatgpt_subscription_sends_session_headers() {
    let (env, server) = create_chatgpt_subscription();
    let id = env.run_hame(&["--jsonl", "go"]).success().parse_events()[0]["id"].clone();
    assert_eq!(
        json!([
            server.get_last_request().headers["session-id"],
            server.get_last_request().headers["x-client-request-id"]
        ]),
        json!([id, id])
    );
}
