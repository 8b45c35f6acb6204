//! Endpoint discovery, login, model listing and cost accounting.

use std::os::unix::fs::MetadataExt;

use base64::Engine;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::*;

fn get_selected_model(env: &TestEnvironment, flags: &[&str]) -> String {
    let session_event = env.run_hame(&[&["--jsonl", "go"], flags].concat()).success().parse_events().remove(0);
    format!("{}/{}", session_event["provider"].as_str().unwrap(), session_event["model"].as_str().unwrap())
}

#[test]
fn endpoint_selection_follows_key_flag_and_settings_precedence() {
    let rows = [
        ("GEMINI", "gemini/gemini-pro-latest", "/v1/chat/completions", "authorization"),
        ("DEEPSEEK", "deepseek/deepseek-v4-pro", "/v1/chat/completions", "authorization"),
        ("OPENROUTER", "openrouter/openrouter/auto", "/v1/chat/completions", "authorization"),
        ("KIMI", "kimi/kimi-for-coding", "/v1/chat/completions", "authorization"),
        ("MOONSHOT", "moonshot/kimi-k3.1-pro", "/v1/chat/completions", "authorization"),
        ("XAI", "xai/grok-4.7", "/v1/responses", "authorization"),
        ("AZURE_OPENAI", "azure/gpt-6.2-sol", "/openai/v1/responses", "api-key"),
        ("OPENAI", "openai/gpt-6.2-sol", "/v1/responses", "authorization"),
        ("ANTHROPIC", "anthropic/claude-opus-5-6", "/v1/messages", "x-api-key"),
    ];
    let (mut env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    for (prefix, model, path, header) in rows {
        env.set_var(&format!("{prefix}_API_KEY"), format!("key-of-{prefix}"))
            .set_var(&format!("{prefix}_BASE_URL"), &server.url);
        assert_eq!((get_selected_model(&env, &[]).as_str(), server.get_last_request().path.as_str()), (model, path));
        assert!(server.get_last_request().headers[header].ends_with(&format!("key-of-{prefix}")));
    }
    assert_eq!(get_selected_model(&env, &["--model", "grok-4.3"]), "xai/grok-4.3");
    assert_eq!(get_selected_model(&env, &["--model", "azure/mine"]), "azure/mine");
    assert_eq!(
        get_selected_model(&env, &["--provider", "openrouter", "--model", "anthropic/claude"]),
        "openrouter/anthropic/claude"
    );
    env.write_settings(&json!({"providers": {"anthropic": {"disabled": true}}}));
    assert_eq!(get_selected_model(&env, &[]), "openai/gpt-6.2-sol");
    env.run_hame(&["-p", "go", "--provider", "anthropic"]).code(2).assert_stderr_contains("is disabled");
    env.write_settings(&json!({"provider": "xai", "model": "grok-4.5"}));
    assert_eq!(
        [get_selected_model(&env, &[]), get_selected_model(&env, &["--provider", "openai"])],
        ["xai/grok-4.5", "openai/gpt-6.2-sol"]
    );
    assert_eq!(get_selected_model(&env, &["--model", "claude-haiku-4-5"]), "anthropic/claude-haiku-4-5");
    for file in env.home.join("state").read_dir().unwrap() {
        assert_not_contains(&String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()), "key-of-");
    }
}

#[test]
fn session_switches_protocol_only_with_explicit_flags() {
    let server = MockServer::with_script(|_, request_index| {
        if request_index % 2 == 0 {
            call_tool("ls", json!({})).with_thinking(&format!("thought {request_index}"))
        } else {
            build_text_reply("ok")
        }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    env.run_hame(&["-p", "go"]).success();
    for protocol in ["responses", "chat", "ollama", "messages"] {
        env.run_hame(&["-p", "-c", "on", "--base-url", &server.url, "--protocol", protocol, "--model", "m"]).success();
        assert_eq!(server.get_last_request().get_tool_results().len(), server.count_requests() / 2);
        assert_not_contains(&server.get_last_request().body.to_string(), "thought 0");
    }
    env.run_hame(&["-p", "-c", "on"])
        .code(2)
        .assert_stderr_contains("this session ran on custom/m: that needs its --base-url");
}

fn mock_ollama_api(server: &MockServer, model_details: Value) {
    server
        .add_json_route("/api/tags", json!({"models": [{"name": "embedder"}, {"name": "qwen:latest"}]}))
        .add_json_route("/api/show", model_details);
}

#[test]
fn ollama_is_probed_last_and_receives_context_size() {
    let (mut env, local) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    let cloud = MockServer::start([build_text_reply("ok")]);
    mock_ollama_api(&local, json!({"model_info": {"qwen.context_length": 262_144}, "capabilities": ["tools"]}));
    env.set_var("OLLAMA_HOST", local.url.trim_start_matches("http://")).connect_server(&cloud);
    assert_eq!(
        (
            get_selected_model(&env, &[]).as_str(),
            local.get_non_completion_requests().len(),
            cloud.get_non_completion_requests().len()
        ),
        ("anthropic/claude-opus-5-6", 0, 0)
    );
    assert_eq!(get_selected_model(env.remove_var("ANTHROPIC_API_KEY"), &["--effort", "high"]), "ollama/qwen:latest");
    let body = local.get_last_request().body;
    assert_eq!(
        (&body["options"], &body["shift"], &body["think"]),
        (&json!({"num_ctx": 32_768, "num_predict": 8192}), &json!(false), &Value::Null)
    );
    mock_ollama_api(&local, json!({"parameters": "stop x\nnum_ctx     4096", "capabilities": ["thinking"]}));
    get_selected_model(&env, &["--effort", "high"]);
    assert_eq!(
        (&local.get_last_request().body["options"]["num_ctx"], &local.get_last_request().body["think"]),
        (&json!(4096), &json!(true))
    );
}

#[test]
fn ollama_at_base_url_never_truncates_prompt_silently() {
    let (env, server) = (
        TestEnvironment::new(),
        MockServer::start([
            build_text_reply("ok"),
            ScriptedReply { input_tokens: Some(4096), ..build_text_reply("clipped") },
        ]),
    );
    mock_ollama_api(&server, json!({}));
    server
        .add_json_route("/v1/models", json!({"data": [{"id": "qwen:latest", "owned_by": "library"}]}))
        .add_json_route("/api/version", json!({"version": "1"}));
    let url = format!("{}/v1", server.url);
    env.run_hame(&["-p", "go", "--base-url", &url]).success();
    assert_eq!(server.get_last_request().protocol, "ollama");
    env.run_hame(&["-p", "go", "--base-url", &url, "--protocol", "chat"]).code(5).stdout_eq("");
}

#[test]
fn local_context_window_scales_output_limits() {
    let (env, server) = (
        TestEnvironment::new(),
        MockServer::with_script(|request, _| {
            if request.get_tool_results().is_empty() { build_read_tool_call("big") } else { build_text_reply("ok") }
        }),
    );
    env.write_file("big", "a line of text\n".repeat(5000));
    server
        .add_json_route("/v1/models", json!({"data": [{"id": "m", "meta": {"n_ctx": 8192, "n_ctx_train": 131_072}}]}));
    env.run_hame(&["-p", "go", "--base-url", &server.url]).success();
    assert_eq!(server.get_last_request().body["max_tokens"], 2048);
    assert!((4000..5200).contains(&server.get_last_request().get_tool_results()[0].len()));
}

#[test]
fn lm_studio_loaded_context_length_sets_max_tokens() {
    let (mut env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    server.add_json_route("/v1/models", json!({"data": [{"id": "m"}]}));
    let loaded = json!([{"config": {"context_length": 6000}}]);
    server.add_json_route(
        "/api/v1/models",
        json!({"models": [{"key": "m", "max_context_length": 131_072, "loaded_instances": loaded}]}),
    );
    assert_eq!(get_selected_model(env.set_var("LM_STUDIO_BASE_URL", &server.url), &[]), "lmstudio/m");
    assert_eq!(server.get_last_request().body["max_tokens"], 1500);
}

#[test]
fn login_rejects_invalid_key() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.remove_var("ANTHROPIC_API_KEY");
    server.add_route("/v1/models", ScriptedReply::from_error(401, "authentication_error", "invalid x-api-key"));
    env.build_hame_command(&["login", "anthropic"])
        .stdin("wrong")
        .assert()
        .code(3)
        .assert_stderr_contains("the key was not stored");
    assert!(!env.has_path("../home/state/credentials.json"));
}

/// Returns an environment in which `hame login` has stored `FAKE_API_KEY` for the returned server.
fn log_in_with_key() -> (TestEnvironment, MockServer) {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.remove_var("ANTHROPIC_API_KEY");
    server.add_json_route("/v1/models", json!({"data": []}));
    assert_not_contains(
        &env.build_hame_command(&["login", "anthropic"])
            .stdin(format!("{FAKE_API_KEY}\r\n"))
            .assert()
            .success()
            .get_stdout(),
        FAKE_API_KEY,
    );
    (env, server)
}

#[test]
fn login_stores_key_in_private_file() {
    let (env, server) = log_in_with_key();
    assert_eq!(env.home.join("state/credentials.json").metadata().unwrap().mode() & 0o777, 0o600);
    env.run_hame(&["-p", "go"]).success();
    assert_eq!(server.get_last_request().headers["x-api-key"], FAKE_API_KEY);
}

#[test]
fn stored_key_is_hidden_from_tools() {
    let (env, _server) = log_in_with_key();
    env.run_hame(&["tool", "read", "path=~/state/credentials.json"]).code(6);
    let print_credentials = ["tool", "bash", "--yolo", "command=cat ~/state/credentials.json"];
    env.run_hame(&print_credentials).code(6);
    assert_not_contains(
        &env.run_hame(&[&print_credentials[..], &["--no-sandbox"]].concat()).success().get_stdout(),
        FAKE_API_KEY,
    );
}

#[test]
fn stored_key_is_bound_to_base_url() {
    let (mut env, _server) = log_in_with_key();
    let other_server = MockServer::start([build_text_reply("ok")]);
    env.set_var("ANTHROPIC_BASE_URL", &other_server.url)
        .run_hame(&["-p", "go", "--provider", "anthropic"])
        .code(3)
        .assert_stderr_contains("has no key");
}

#[test]
fn logout_deletes_stored_key() {
    let (env, _server) = log_in_with_key();
    env.run_hame(&["logout"]).success();
    env.run_hame(&["-p", "go"]).code(3);
}

#[test]
fn chatgpt_login_is_read_only_fallback_for_missing_key() {
    let (backend, api) = (MockServer::start([build_text_reply("plan")]), MockServer::start([build_text_reply("key")]));
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"providers": {"openai": {"subscriptionUrl": format!("{}/codex", backend.url)}}}));
    let build_login_json = |expiry: u64| {
        let claims =
            json!({"exp": expiry, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}).to_string();
        let token = format!("head.{}.tail", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(claims));
        json!({"OPENAI_API_KEY": null, "tokens": {"access_token": token, "refresh_token": "never-used", "account_id": null}}).to_string()
    };
    env.run_hame(&["-p", "go", "--auth", "subscription"]).code(3).assert_stderr_contains("no ChatGPT login was found");
    env.write_file("../home/.codex/auth.json", build_login_json(u32::MAX.into()));
    assert_eq!(
        env.run_hame(&["--jsonl", "go"]).success().parse_events().last().unwrap()["usage"]["cost_usd"],
        Value::Null
    );
    let RecordedRequest { headers, body, path, .. } = backend.get_last_request();
    assert_eq!(
        [&path, &headers["chatgpt-account-id"], &headers["originator"]],
        ["/codex/responses", "account", "hame"]
    );
    assert!(headers["authorization"].starts_with("Bearer head.") && body.get("max_output_tokens").is_none());
    env.set_var("OPENAI_BASE_URL", &api.url).run_hame(&["-p", "go"]).code(3);
    env.set_var("OPENAI_API_KEY", FAKE_API_KEY).run_hame(&["-p", "go"]).stdout_eq("key\n");
    env.run_hame(&["-p", "go", "--auth", "subscription"]).stdout_eq("plan\n");
    env.write_file("../home/.codex/auth.json", build_login_json(1));
    env.run_hame(&["-p", "go", "--auth", "subscription"])
        .code(3)
        .assert_stderr_contains("has expired. Run `codex` once");
    assert_eq!(
        (
            backend.count_requests(),
            backend.get_non_completion_requests().len(),
            env.read_file("../home/.codex/auth.json")
        ),
        (2, 0, build_login_json(1))
    );
}

#[test]
fn claude_subscription_is_rejected_with_explanation() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/.claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "made-up"}}"#);
    env.run_hame(&["-p", "go", "--auth", "subscription"])
        .code(3)
        .assert_stderr_contains("Anthropic's terms")
        .assert_stderr_contains("ANTHROPIC_API_KEY");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn model_list_paginates_and_falls_back_to_cache_or_catalog() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let catalog_listing =
        env.run_hame(&["models", "anthropic"]).success().assert_stderr_contains("not live").get_stdout();
    assert_contains(&catalog_listing, "anthropic/claude-haiku-4-5   200k    1 / 5");
    server
        .add_json_route("/v1/models", json!({"data": [{"id": "claude-opus-5-6"}], "has_more": true, "last_id": "a&b"}));
    server.add_json_route(
        "/v1/models?limit=1000&after_id=a%26b",
        json!({"data": [{"id": "claude-next", "max_input_tokens": 2_000_000}], "has_more": false}),
    );
    let live_listing = str![[r#"
MODEL                      WINDOW  USD PER MILLION IN / OUT
anthropic/claude-opus-5-6  1M      4 / 20
anthropic/claude-next      2M      unknown

"#]];
    env.run_hame(&["models", "anthropic"]).success().stderr_eq("").stdout_eq(live_listing.clone());
    server.add_route("/v1/models", ScriptedReply::from_error(500, "api_error", "down"));
    env.run_hame(&["models", "anthropic"]).success().assert_stderr_contains("not live").stdout_eq(live_listing);
}

#[test]
fn cost_includes_cache_and_long_prompt_rates() {
    let usage = json!({"input_tokens": 1000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 8000, "output_tokens": 400});
    let events = [
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "ok"}}),
        json!({"type": "message_stop"}),
    ];
    let (env, _server) = TestEnvironment::with_model([ScriptedReply::from_body(
        200,
        events.map(|event| format!("data: {event}\n\n")).concat(),
    )]);
    let get_cost = |model| {
        env.run_hame(&["--jsonl", "go", "--model", model]).success().parse_events().last().unwrap()["usage"]["cost_usd"]
            .clone()
    };
    // 1000 × 0.5 + 100,000 × 0.05 + 8000 × 0.625 + 400 × 2.5 = 11,500 micro-USD, at the long-prompt rates.
    crate::providers::assert_cost_eq(&get_cost("claude-haiku-5-5"), 0.0115);
    crate::providers::assert_cost_eq(&get_cost("claude-sonnet-5-6"), 0.036);
    assert_eq!(get_cost("unknown-model"), Value::Null);
    env.write_settings(&json!({"providers": {"anthropic": {"models": {"mine": {"price": {"input": 1, "output": 10}}, "alias": {"like": "claude-sonnet-5-6"}}}}}));
    crate::providers::assert_cost_eq(&get_cost("mine"), 0.113);
    crate::providers::assert_cost_eq(&get_cost("alias"), 0.036);
}

#[test]
fn cost_limit_requires_known_price() {
    let (env, server) =
        TestEnvironment::with_model([ScriptedReply { input_tokens: Some(10_000), ..call_tool("ls", json!({})) }]);
    env.run_hame(&["-p", "go", "--max-cost", "1", "--model", "unknown-model"])
        .code(2)
        .assert_stderr_contains("a cost limit needs a price");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn cost_limit_stops_turn() {
    let (env, server) =
        TestEnvironment::with_model([ScriptedReply { input_tokens: Some(10_000), ..call_tool("ls", json!({})) }]);
    env.run_hame(&["-p", "go", "--max-cost", "0.1"]).code(5).assert_stderr_contains("the cost limit is $0.1");
    assert_eq!(server.count_requests(), 3);
}

#[test]
fn effort_is_mapped_to_model_specific_field() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    ["OPENAI", "MOONSHOT"].iter().for_each(|host| {
        _ = env.set_var(&format!("{host}_API_KEY"), FAKE_API_KEY).set_var(&format!("{host}_BASE_URL"), &server.url)
    });
    let cases = [
        ("claude-opus-5-6", "none", "/output_config/effort", json!("low")),
        ("claude-sonnet-4-6", "xhigh", "/output_config/effort", json!("high")),
        ("claude-sonnet-5", "none", "/thinking/type", json!("disabled")),
        ("claude-haiku-4-5-20251001", "medium", "/thinking/budget_tokens", json!(4096)),
        ("gpt-5.5", "max", "/reasoning/effort", json!("xhigh")),
        ("gpt-5.5", "minimal", "/reasoning/effort", json!("low")),
        ("kimi-k3", "medium", "/reasoning_effort", json!("low")),
        ("kimi-k2.6", "high", "/reasoning_effort", Value::Null),
    ];
    for (model, effort, pointer, expected) in cases {
        env.run_hame(&["-p", "go", "--model", model, "--effort", effort]).success();
        assert_eq!(
            server.get_last_request().body.pointer(pointer).unwrap_or(&Value::Null),
            &expected,
            "{model} {effort}"
        );
    }
}

#[test]
fn doctor_reports_endpoints_without_secrets() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    server.add_json_route("/v1/models", json!({"data": []}));
    server.add_route(
        "/bad/models",
        ScriptedReply::from_error(401, "invalid_api_key", &format!("Incorrect API key {FAKE_API_KEY}")),
    );
    env.set_var("XAI_API_KEY", FAKE_API_KEY)
        .set_var("XAI_BASE_URL", format!("{}/bad", server.url.replace("//", "//user:password@")));
    let report = env.run_hame(&["doctor"]).success().get_stdout();
    let expected = [
        "(messages, api key, from ANTHROPIC_API_KEY): answers",
        "from XAI_API_KEY): FAILS",
        "not set up (OPENAI_API_KEY)",
        "holds: no writes",
        "state/sessions.db",
    ];
    expected.iter().for_each(|text| assert_contains(&report, text));
    [FAKE_API_KEY, "password"].iter().for_each(|secret| assert_not_contains(&report, secret));
}

#[test]
fn invalid_setting_error_includes_file_and_line() {
    let env = TestEnvironment::new();
    let cases = [
        ("{\n  // fine\n  \"modle\": \"x\"\n}", "settings.json:3: unknown key `modle`. Did you mean `model`?"),
        (
            "{\"session\": {\n\"autoCompact\": true,\n\"compactat\": 0.5}}",
            "settings.json:3: unknown key `compactat`. Did you mean `compactAt`?",
        ),
        ("{\n\"mode\": \"inlin\"}", "settings.json:2: unknown value `inlin`. Did you mean `inline`?"),
        ("{\n\n\"session\": {\"compactAt\": 80}}", "settings.json:3: 80 is not a fraction"),
        ("{\n\"allow\": \"bash\"}", "settings.json:2: invalid type"),
        ("{\n\"timeouts\": {\"idleSeconds\": -1}}", "settings.json:2: -1 is not a number of seconds"),
        ("{\n\"model\": \"x\"", "settings.json:"),
        (&format!("{{\"tools\": {{\"a\": {{\"schema\": {{\"b\": {}", "[".repeat(100_000)), "settings.json:1:"),
    ];
    for (content, expected_message) in cases {
        env.write_file("../home/settings/settings.json", content);
        env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains(expected_message);
    }
}

#[test]
fn settings_load_regardless_of_encoding_and_name_case() {
    let plain_settings = "{\n  // the model\n  \"model\": \"claude-haiku-4-5\",\n}\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain_settings}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let encodings = [
        ("settings.json", format!("\u{feff}{}", plain_settings.replace('\n', "\r\n")).into_bytes()),
        ("Settings.JSON", utf16),
        ("settings.jsonc", plain_settings.into()),
    ];
    for (name, content) in encodings {
        let (mut env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
        let path = env.write_file(&format!("../réglages/{name}"), content);
        assert_eq!(
            get_selected_model(env.set_var("HAME_SETTINGS_DIR", path.parent().unwrap().display()), &[]),
            "anthropic/claude-haiku-4-5"
        );
    }
}

#[test]
fn repeating_session_endpoint_flag_keeps_model() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    for endpoint in [["--provider", "anthropic"], ["--base-url", &server.url]] {
        env.run_hame(&[&["-p", "one", "--model", "claude-haiku-5-5"][..], &endpoint].concat()).success();
        env.run_hame(&[&["-p", "two", "-c"][..], &endpoint].concat()).success();
        assert_eq!(server.get_last_request().body["model"], "claude-haiku-5-5");
    }
}

#[test]
fn missing_usage_is_estimated_for_cost_limit() {
    let chunk = json!({"choices": [{"finish_reason": "tool_calls", "delta": {"tool_calls": [{"function": {"name": "ls", "arguments": "{}"}}]}}]});
    let (env, server) = (
        TestEnvironment::new(),
        MockServer::start([ScriptedReply::from_body(200, format!("data: {chunk}\n\ndata: [DONE]\n\n"))]),
    );
    let model = json!({"contextWindow": 100_000, "price": {"input": 10, "output": 50}});
    env.write_settings(
        &json!({"provider": "own", "providers": {"own": {"baseUrl": server.url, "models": {"m": model}}}}),
    );
    env.run_hame(&["-p", "go", "--max-cost", "0.015", "--max-turns", "9"])
        .code(5)
        .assert_stderr_contains("are estimates")
        .assert_stderr_contains("cost limit");
    assert_eq!(server.count_requests(), 2);
}
