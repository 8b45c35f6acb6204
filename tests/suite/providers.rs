//! The wire protocols: request encoding, response decoding and error handling.

mod billing;
mod cache;
mod clouds;
mod customization;
mod fallback;
mod freeform;
mod hosts;
mod limits;
mod quirks;
mod rejections;
mod replies;
mod sdk_types;
mod search;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

fn connect_with_protocol(
    protocol: &str,
    replies: impl IntoIterator<Item = ScriptedReply>,
    settings: Value,
) -> (TestEnvironment, MockServer) {
    let (env, server) = (TestEnvironment::new(), MockServer::start(replies));
    env.connect_with_protocol(&server, protocol, 100_000, settings);
    (env, server)
}

/// Returns an environment in which `server` replaces the hosted provider whose variable prefix is `service`.
fn mock_hosted_provider(service: &str, server: &MockServer) -> TestEnvironment {
    let mut env = TestEnvironment::new();
    env.set_var(&format!("{service}_API_KEY"), FAKE_API_KEY).set_var(&format!("{service}_BASE_URL"), &server.url);
    env
}

/// Asserts that `actual` is a cost in USD equal to `expected`, within floating-point rounding error.
#[track_caller]
pub fn assert_cost_eq(actual: &Value, expected: f64) {
    let is_equal = actual.as_f64().is_some_and(|actual| (actual - expected).abs() < 1e-9);
    assert!(is_equal, "expected a cost of {expected}, got {actual}");
}

fn build_sse_reply(events: &[Value]) -> ScriptedReply {
    ScriptedReply::from_body(200, events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

fn build_chat_chunk(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn build_chat_reply(deltas: &[Value]) -> ScriptedReply {
    let finish = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    build_sse_reply(&deltas.iter().cloned().map(build_chat_chunk).chain([finish]).collect::<Vec<_>>())
}

#[test]
fn parallel_calls_and_reasoning_round_trip_on_one_connection() {
    for protocol in PROTOCOLS {
        let first = call_tool("read", json!({"path": "a"}))
            .with_call("read", json!({"path": "é"}))
            .with_thinking("Two files → two reads.");
        let last = ScriptedReply { input_tokens: Some(900), cached_tokens: 700, ..build_text_reply("Héllo 🌍") };
        let (env, server) = connect_with_protocol(protocol, [first, last], json!({}));
        env.write_file("a", "one\n");
        env.write_file("é", "two\n");
        let events = env.run_hame(&["--jsonl", "go"]).success().parse_events();
        assert_eq!(events.last().unwrap()["content"], "Héllo 🌍");
        let usage = events.iter().rfind(|event| event["type"] == "usage").unwrap();
        let expected = if protocol == "ollama" { [900, 0] } else { [200, 700] };
        assert_eq!([&usage["input_tokens"], &usage["cache_read_tokens"]], expected, "{protocol}");
        assert_eq!(usage["cost_usd"], Value::Null);
        assert_eq!(server.get_last_request().get_tool_results(), ["1\tone", "1\ttwo"]);
        assert_contains(&server.get_last_request().body.to_string(), "Two files → two reads.");
        assert_eq!(server.get_requests()[0].connection_index, server.get_last_request().connection_index);
        assert!(server.get_last_request().headers["user-agent"].starts_with("hame/"));
    }
}

#[test]
fn anthropic_request_has_key_thinking_and_cache_markers() {
    let (env, server) =
        TestEnvironment::with_model([call_tool("ls", json!({})), call_tool("ls", json!({})), build_text_reply("ok")]);
    env.run_hame(&["-p", "go"]).success();
    let RecordedRequest { body, headers, path, .. } = server.get_last_request();
    assert_eq!(
        (path.as_str(), headers["x-api-key"].as_str(), headers.get("authorization")),
        ("/v1/messages", FAKE_API_KEY, None)
    );
    assert_eq!((&body["thinking"]["type"], &body["output_config"]["effort"]), (&json!("adaptive"), &json!("medium")));
    let has_marker: Vec<_> = server
        .get_last_request()
        .get_history()
        .iter()
        .map(|message| message.to_string().contains("cache_control"))
        .collect();
    assert_eq!(has_marker, [false, false, true, false, true]);
    assert_eq!(body["system"][0]["cache_control"]["type"], "ephemeral");
}

#[test]
fn anthropic_auth_token_is_sent_as_bearer() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.remove_var("ANTHROPIC_API_KEY")
        .set_var("ANTHROPIC_AUTH_TOKEN", "token\r")
        .set_var("ANTHROPIC_BASE_URL", format!("{}/v1/", server.url));
    env.run_hame(&["-p", "go"]).success();
    let RecordedRequest { headers, path, .. } = server.get_last_request();
    assert_eq!(
        (path.as_str(), headers["authorization"].as_str(), headers.get("x-api-key")),
        ("/v1/messages", "Bearer token", None)
    );
}

#[test]
fn interrupted_stream_is_retried_without_running_calls() {
    for protocol in PROTOCOLS {
        let incomplete_reply =
            ScriptedReply { delta_chars: 1000, ..call_tool("bash", json!({"command": "touch ran"})) };
        // The number of events up to the end of the call, excluding the terminal event.
        let event_count = match protocol {
            "messages" => 6,
            "ollama" => 1,
            _ => 4,
        };
        let replies = [
            ScriptedReply { disconnect_after: Some(event_count), ..incomplete_reply.clone() },
            ScriptedReply { stall_after: Some(event_count), ..incomplete_reply },
            build_text_reply("ok"),
        ];
        let (env, server) = connect_with_protocol(protocol, replies, json!({"timeouts": {"idleSeconds": 0.3}}));
        env.run_hame(&["-p", "go", "--yolo"])
            .success()
            .stdout_eq("ok\n")
            .assert_stderr_contains("the stream was cut")
            .assert_stderr_contains("the stream stalled; retry 2");
        assert!(!env.has_path("ran"), "{protocol}");
        assert_eq!(server.get_requests()[0].body, server.get_last_request().body);
    }
}

#[test]
fn retry_delay_follows_server_hints() {
    let overloaded_error =
        ScriptedReply::from_error(529, "overloaded_error", "Overloaded").with_header("retry-after-ms", "7");
    let past_date_error = ScriptedReply::from_error(503, "api_error", "Later")
        .with_header("retry-after", "Sat, 01 Jan 2000 00:00:00 GMT");
    let message_delay_error =
        ScriptedReply::from_error(429, "rate_limit_exceeded", "Too many tokens. Please try again in 12ms.");
    let (env, _server) = TestEnvironment::with_model([
        overloaded_error.clone(),
        past_date_error,
        message_delay_error,
        build_text_reply("ok"),
    ]);
    let events = env.run_hame(&["--jsonl", "go"]).success().parse_events();
    let delays: Vec<_> =
        events.iter().filter(|event| event["type"] == "retry").map(|event| &event["delay_ms"]).collect();
    assert_eq!(delays, [7, 0, 12]);
}

#[test]
fn retry_stops_after_max_retries() {
    let overloaded_error =
        ScriptedReply::from_error(529, "overloaded_error", "Overloaded").with_header("retry-after-ms", "7");
    let in_stream_error =
        build_sse_reply(&[json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})]);
    let (env, server) = TestEnvironment::with_model([in_stream_error, overloaded_error]);
    env.write_settings(&json!({"maxRetries": 5}));
    env.run_hame(&["-p", "go"])
        .code(4)
        .stdout_eq("")
        .assert_stderr_contains("anthropic: HTTP 529: Overloaded (gave up after 6 attempts)");
    assert_eq!(server.count_requests(), 6);
}

#[test]
fn permanent_errors_are_not_retried() {
    let cases = [
        (
            ScriptedReply::from_error(429, "insufficient_quota", "You exceeded your quota"),
            4,
            "quota or credit is spent",
        ),
        (
            ScriptedReply::from_error(400, "invalid_request_error", "Your credit balance is too low"),
            4,
            "quota or credit is spent",
        ),
        (
            ScriptedReply::from_error(429, "rate_limit_error", "Slow down").with_header("retry-after", "7200"),
            4,
            "a wait of 120 minutes",
        ),
        (ScriptedReply::from_error(500, "api_error", "No").with_header("x-should-retry", "false"), 4, "HTTP 500: No"),
        (
            ScriptedReply::from_error(401, "authentication_error", &format!("bad key {FAKE_API_KEY}")),
            3,
            "Check the key from ANTHROPIC_API_KEY",
        ),
        (ScriptedReply::from_error(404, "not_found_error", "model: x"), 4, "and the model's name"),
        (ScriptedReply::from_body(400, r#"{"detail": "Unsupported parameter"}"#), 4, "HTTP 400: Unsupported parameter"),
        (
            ScriptedReply::from_body(400, r#"{"error": "\"m\" does not support tools"}"#),
            4,
            "This model cannot call tools",
        ),
        (
            ScriptedReply::from_body(200, r#"{"error": {"code": 402, "message": "No funds"}}"#),
            4,
            "quota or credit is spent",
        ),
    ];
    for (reply, code, expected_message) in cases {
        let (env, server) = TestEnvironment::with_model([reply]);
        assert_not_contains(
            &env.run_hame(&["-p", "go"]).code(code).assert_stderr_contains(expected_message).get_stderr(),
            FAKE_API_KEY,
        );
        assert_eq!(server.count_requests(), 1, "{expected_message}");
    }
}

#[test]
fn redirect_is_not_followed() {
    let other_server = MockServer::start([build_text_reply("ok")]);
    let (env, _server) =
        TestEnvironment::with_model([ScriptedReply::from_body(307, "moved")
            .with_header("location", &format!("{}/v1/messages", other_server.url))]);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("Redirects are not followed");
    assert_eq!(other_server.count_requests(), 0);
}

#[test]
fn credential_is_not_sent_to_ad_hoc_server() {
    let other_server = MockServer::start([build_text_reply("ok")]);
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go", "--base-url", &other_server.url, "--protocol", "messages", "--model", "m"]).success();
    assert_not_contains(
        &format!("{:?}{:?}", other_server.get_last_request().headers, other_server.get_non_completion_requests()),
        FAKE_API_KEY,
    );
}

#[test]
fn malformed_or_unbounded_response_fails() {
    let build_endless_reply = |body: &str, pace| ScriptedReply {
        repeats_body: true,
        event_delay: Duration::from_millis(pace),
        ..ScriptedReply::from_body(200, body)
    };
    let deeply_nested = format!("data: {{\"usage\": {}\n\n", "[".repeat(100_000));
    let cases = [
        (ScriptedReply::from_body(200, "<html>Welcome to the hotel's network</html>"), "ended before the reply did"),
        (ScriptedReply::from_body(200, b"data: \xff\xfe{]\n\n".to_vec()), "something unreadable"),
        (ScriptedReply::from_body(200, deeply_nested), "something unreadable"),
        (build_endless_reply(": keep-alive\n\ndata: {\"type\": \"ping\"}\n\n", 20), "the stream stalled"),
        (build_endless_reply(&"x".repeat(1 << 20), 0), "limit of 32 MiB"),
    ];
    for protocol in ["messages", "responses", "chat"] {
        for (reply, expected_message) in cases.clone() {
            let timeout_seconds = if expected_message.contains("stalled") { 0.3 } else { 60.0 };
            let (env, _server) = connect_with_protocol(
                protocol,
                [reply],
                json!({"maxRetries": 0, "timeouts": {"firstByteSeconds": timeout_seconds, "idleSeconds": timeout_seconds / 2.0}}),
            );
            env.run_hame(&["-p", "go"]).code(4).stdout_eq("").assert_stderr_contains(expected_message);
        }
    }
}

#[test]
fn reply_exceeding_size_limit_fails() {
    let build_endless_reply = |body: &str, pace| ScriptedReply {
        repeats_body: true,
        event_delay: Duration::from_millis(pace),
        ..ScriptedReply::from_body(200, body)
    };
    let text = format!("data: {}\n\n", build_chat_chunk(json!({"content": "x".repeat(1 << 20)})));
    connect_with_protocol("chat", [build_endless_reply(&text, 0)], json!({}))
        .0
        .run_hame(&["-p", "go"])
        .code(4)
        .assert_stderr_contains("limit of 128 MiB");
}

#[test]
fn chat_tool_call_deltas_are_reassembled() {
    let build_delta = |mut call: Value, name: Option<&str>, arguments: &str| {
        call["function"] = json!({"name": name, "arguments": arguments});
        json!({"tool_calls": [call]})
    };
    let (a, b) = (r#"{"path":"a"}"#, r#"{"path":"b"}"#);
    let read = Some("read");
    let chunkings = [
        // Tool calls without ids or indexes.
        vec![
            build_delta(json!({}), read, a),
            build_delta(json!({}), read, &b[..4]),
            build_delta(json!({}), None, &b[4..]),
        ],
        // Tool calls with a duplicate index.
        vec![
            build_delta(json!({"index": 0, "id": "x"}), read, a),
            build_delta(json!({"index": 0, "id": "y"}), read, b),
        ],
        // Tool calls with a duplicate id.
        vec![
            build_delta(json!({"index": 0, "id": "x"}), read, a),
            build_delta(json!({"index": 1, "id": "x"}), read, b),
        ],
        // Interleaved tool calls, with the id and name in every delta.
        vec![
            build_delta(json!({"index": 0, "id": "x"}), read, &a[..5]),
            build_delta(json!({"index": 1, "id": "y"}), read, &b[..5]),
            build_delta(json!({"index": 0, "id": "x"}), read, &a[5..]),
            build_delta(json!({"index": 1, "id": "y"}), read, &b[5..]),
        ],
    ];
    for deltas in chunkings {
        let (env, server) = connect_with_protocol(
            "chat",
            [build_chat_reply(&deltas), build_chat_reply(&deltas), build_text_reply("ok")],
            json!({}),
        );
        env.write_file("a", "A");
        env.write_file("b", "B");
        env.run_hame(&["-p", "go"]).success();
        assert_eq!(server.get_last_request().get_tool_results(), ["1\tA", "1\tB", "1\tA", "1\tB"], "{deltas:?}");
    }
}

#[test]
fn chat_provider_reasoning_fields_round_trip() {
    let ls = json!({"id": "c1", "function": {"name": "ls", "arguments": ""}});
    let signature = json!({"google": {"thought_signature": "sig"}});
    let build_detail =
        |text| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]});
    let cases = [
        (
            "GEMINI",
            vec![json!({"tool_calls": [ls]}), json!({"tool_calls": [{"extra_content": signature}]})],
            "/tool_calls/0/extra_content",
            signature.clone(),
        ),
        ("DEEPSEEK", vec![json!({"tool_calls": [ls]})], "/reasoning_content", json!(" ")),
        (
            "MOONSHOT",
            vec![json!({"reasoning_content": "hm"}), json!({"tool_calls": [ls]})],
            "/reasoning_content",
            json!("hm"),
        ),
        (
            "OPENROUTER",
            vec![build_detail("a"), build_detail("b"), json!({"tool_calls": [ls]})],
            "/reasoning_details/0/text",
            json!("ab"),
        ),
    ];
    for (host, deltas, pointer, expected) in cases {
        let (mut env, server) =
            (TestEnvironment::new(), MockServer::start([build_chat_reply(&deltas), build_text_reply("ok")]));
        env.set_var(&format!("{host}_API_KEY"), FAKE_API_KEY).set_var(&format!("{host}_BASE_URL"), &server.url);
        env.run_hame(&["-p", "go"]).success();
        assert_eq!(server.get_last_request().get_history()[2].pointer(pointer), Some(&expected), "{host}");
        assert_eq!(server.get_last_request().headers["authorization"], format!("Bearer {FAKE_API_KEY}"));
    }
}

#[test]
fn unsigned_reasoning_keeps_history_valid() {
    let build_block_start =
        |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: u32, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    // Simulates llama.cpp (overlapping blocks, an empty signature, a call without `input`) and adds an unknown event
    // type.
    let unsigned = build_sse_reply(&[
        build_block_start(0, json!({"type": "thinking", "thinking": ""})),
        build_block_start(1, json!({"type": "tool_use", "id": "t:1", "name": "ls"})),
        delta(0, json!({"type": "thinking_delta", "thinking": "hm"})),
        json!({"type": "new_event", "delta": 7}),
        delta(0, json!({"type": "signature_delta", "signature": ""})),
        json!({"type": "message_stop"}),
    ]);
    let item = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let empty_reasoning = build_sse_reply(&[
        item(json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": ""})),
        item(json!({"type": "function_call", "call_id": "c", "name": "ls", "arguments": ""})),
        json!({"type": "response.completed", "response": {}}),
    ]);
    for (protocol, first) in [("messages", unsigned), ("responses", empty_reasoning)] {
        let (env, server) = connect_with_protocol(protocol, [first, build_text_reply("ok")], json!({}));
        env.write_file("a", "");
        env.run_hame(&["-p", "go"]).success();
        assert_eq!(server.get_last_request().get_tool_results(), ["a"]);
    }
}

#[test]
fn rejected_reasoning_is_dropped_permanently() {
    let signature_error =
        ScriptedReply::from_error(400, "invalid_request_error", "Invalid `signature` in `thinking` block");
    let (env, server) = TestEnvironment::with_model([
        call_tool("ls", json!({})).with_thinking("old thought"),
        signature_error,
        build_text_reply("ok"),
    ]);
    env.run_hame(&["-p", "go"]).success().assert_stderr_contains("rejected earlier reasoning");
    env.run_hame(&["-p", "-c", "more"]).success();
    assert_not_contains(&server.get_last_request().body.to_string(), "old thought");
}

#[test]
fn proxy_is_bypassed_for_loopback() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("direct")]);
    let proxy = MockServer::start([build_text_reply("through the proxy")]);
    env.set_var("HTTP_PROXY", &proxy.url).set_var("ALL_PROXY", &proxy.url);
    env.run_hame(&["-p", "go"]).success().stdout_eq("direct\n");
    assert_eq!((server.count_requests(), proxy.count_requests(), proxy.get_non_completion_requests().len()), (1, 0, 0));
}

#[test]
fn https_proxy_receives_connect_request() {
    let (mut env, _server) = TestEnvironment::with_model([build_text_reply("direct")]);
    let proxy = MockServer::start([build_text_reply("through the proxy")]);
    // The hostname is sent in the CONNECT request to the proxy, so no DNS lookup occurs.
    env.write_settings(&json!({"maxRetries": 0}));
    env.set_var("ANTHROPIC_BASE_URL", "https://model.invalid").set_var("HTTPS_PROXY", &proxy.url);
    env.run_hame(&["-p", "go"]).code(4);
    assert_eq!(proxy.get_non_completion_requests()[0].path, "model.invalid:443");
}

#[test]
fn tls_trusts_only_configured_roots() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("secure")]);
    let (url, roots) = tls::start_tls_server(&server);
    env.set_var("ANTHROPIC_BASE_URL", url);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("SSL_CERT_FILE");
    assert_eq!(server.count_requests(), 0);
    let roots = env.write_file("roots.pem", roots);
    env.set_var("SSL_CERT_FILE", roots.display());
    env.run_hame(&["-p", "go"]).success().stdout_eq("secure\n");
}

#[test]
fn rejected_image_and_invalid_tool_name_are_removed_from_history() {
    let rejections = [
        ScriptedReply::from_error(400, "invalid_request_error", "image dimensions exceed 8000"),
        ScriptedReply::from_error(413, "request_too_large", ""),
    ];
    for rejection in rejections {
        let (env, server) = TestEnvironment::with_model([
            build_read_tool_call("a.png").with_call("multi.parallel", json!({})).with_thinking("hm"),
            rejection,
            build_text_reply("ok"),
        ]);
        env.write_file("a.png", b"\x89PNG\r\n");
        env.run_hame(&["-p", "go"]).success().assert_stderr_contains("continuing without the images");
        env.run_hame(&["-p", "-c", "on", "--model", "claude-haiku-5-5"]).success();
        ["iVBORw0K", "multi.parallel"]
            .iter()
            .for_each(|text| assert_not_contains(&server.get_last_request().body.to_string(), text));
    }
}

#[test]
fn usage_includes_failed_attempts() {
    let reply = ScriptedReply { input_tokens: Some(1000), ..build_text_reply("ok") };
    let (env, _server) =
        TestEnvironment::with_model([ScriptedReply { disconnect_after: Some(3), ..reply.clone() }, reply]);
    assert_eq!(
        env.run_hame(&["--jsonl", "go"]).success().parse_events().last().unwrap()["usage"]["input_tokens"],
        2000
    );
}
