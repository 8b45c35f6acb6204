//! Limits and failure reasons that a server reports.

use super::*;

#[test]
fn reported_output_limit_is_applied_and_cached() {
    let messages = [
        "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens for codestral-2508",
        "max_tokens is too large: 64000. This model supports at most 8,192 completion tokens.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    ];
    for message in messages {
        let rejection = ScriptedReply::from_error(400, "invalid_request_error", message);
        let (env, server) = TestEnvironment::with_model([rejection, build_text_reply("ok")]);
        env.run_hame(&["-p", "go"]).success().assert_stderr_contains("limits replies to 8192 tokens");
        env.run_hame(&["-p", "again"]).success();
        let limits: Vec<_> = server.get_requests().iter().map(|request| request.body["max_tokens"].clone()).collect();
        assert_eq!(limits, [64000, 8192, 8192]);
    }
}

#[test]
fn small_reported_prompt_size_is_treated_as_truncation() {
    let reply = ScriptedReply { input_tokens: Some(4096), ..build_text_reply("answer to half a prompt") };
    let (env, _server) = connect_with_protocol("chat", [reply], json!({}));
    env.write_file("a.txt", "let value = compute(index);\n".repeat(1500));
    env.run_hame(&["-p", "explain @a.txt"])
        .code(5)
        .stdout_eq("")
        .assert_stderr_contains("the server truncated it: it counted 4096");
}

#[test]
fn compressible_prompt_is_not_treated_as_truncated() {
    let reply = ScriptedReply { input_tokens: Some(4096), ..build_text_reply("ok") };
    let (env, _server) = connect_with_protocol("chat", [reply], json!({}));
    env.write_file("a.txt", format!("{:40}{}\n", "", "=".repeat(80)).repeat(300));
    env.run_hame(&["-p", "explain @a.txt"]).success();
}

#[test]
fn optional_field_is_dropped_for_any_message_that_names_it() {
    for (message, pointer) in [
        ("reasoning.summary needs a verified organization", "/reasoning/summary"),
        ("We lack 'include' here", "/include"),
    ] {
        let server = MockServer::start([
            ScriptedReply::from_error(400, "invalid_request_error", message),
            build_text_reply("ok"),
        ]);
        mock_hosted_provider("OPENAI", &server).run_hame(&["-p", "go"]).success();
        let body = server.get_last_request().body;
        assert_eq!((body.pointer(pointer), &body["reasoning"]["effort"]), (None, &json!("low")));
    }
}

#[test]
fn unparsable_response_is_retried_once() {
    let replies = [
        ScriptedReply::from_body(200, "data: {]\n\n"),
        ScriptedReply::from_body(200, r#"{"choices": []}"#),
        ScriptedReply::from_body(200, "<html>").with_header("content-type", "text/html"),
    ];
    for reply in replies {
        let (env, server) = connect_with_protocol("chat", [reply], json!({}));
        env.run_hame(&["-p", "go"]).code(4);
        assert_eq!(server.count_requests(), 2);
    }
}

#[test]
fn exhausted_daily_or_plan_quota_is_not_retried() {
    let details =
        json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}, {"retryDelay": "1s"}]);
    let cases = [
        ("GEMINI", json!({"message": "Quota exceeded", "details": details})),
        ("GEMINI", json!({"message": "Quota exceeded for metric: requests, limit: 0, model: x. Please retry in 1s."})),
        ("ZAI", json!({"code": "1308", "message": "Limit"})),
    ];
    for (host, error) in cases {
        let server = MockServer::start([ScriptedReply::from_body(429, json!({"error": error}).to_string())]);
        mock_hosted_provider(host, &server)
            .run_hame(&["-p", "go"])
            .code(4)
            .assert_stderr_contains("quota or credit is spent");
        assert_eq!(server.count_requests(), 1);
    }
}

#[test]
fn image_error_in_stream_removes_image() {
    let error = json!({"code": "image_parse_error", "message": "Unreadable upload"});
    let failure = build_sse_reply(&[json!({"type": "response.failed", "response": {"error": error}})]);
    let server = MockServer::start([build_read_tool_call("a.png"), failure, build_text_reply("ok")]);
    let env = mock_hosted_provider("OPENAI", &server);
    env.write_file("a.png", b"\x89PNG\r\n");
    env.run_hame(&["-p", "go"]).success().assert_stderr_contains("continuing without the images");
    assert_not_contains(&server.get_last_request().body.to_string(), "input_image");
}

#[test]
fn incomplete_response_with_known_reason_is_not_repeated() {
    for reason in ["reasoning_deadline_exceeded", "max_messages"] {
        let response = json!({"status": "incomplete", "incomplete_details": {"reason": reason}});
        let server =
            MockServer::start([build_sse_reply(&[json!({"type": "response.incomplete", "response": response})])]);
        mock_hosted_provider("OPENAI", &server).run_hame(&["-p", "go"]).code(4).assert_stderr_contains(reason);
        assert_eq!(server.count_requests(), 1);
    }
}

#[test]
fn refusal_reports_category() {
    let delta = json!({"stop_reason": "refusal", "stop_details": {"category": "cyber"}});
    let reply = build_sse_reply(&[json!({"type": "message_delta", "delta": delta}), json!({"type": "message_stop"})]);
    TestEnvironment::with_model([reply]).0.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("(category: cyber)");
}
