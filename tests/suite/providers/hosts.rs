//! The request fields and reply formats of individual hosts.

use super::*;

#[test]
fn each_host_has_default_model_price_and_effort_fields() {
    let cases = [
        ("GROQ", "openai/gpt-oss-120b", "/reasoning_effort", json!("high")),
        ("MISTRAL", "mistral-large-latest", "/reasoning_effort", json!("high")),
        ("ZAI", "glm-5.4", "/thinking", json!({"type": "enabled", "clear_thinking": false})),
        ("ZAI", "glm-5.4", "/tool_stream", json!(true)),
        ("MINIMAX", "MiniMax-M4", "/output_config/effort", json!("high")),
        ("DASHSCOPE", "qwen4-max", "/enable_thinking", json!(true)),
        ("CEREBRAS", "gpt-oss-120b", "/reasoning_effort", json!("high")),
        ("TOGETHER", "moonshotai/Kimi-K3.1-Pro", "/reasoning", json!({"enabled": true})),
    ];
    for (host, model, pointer, expected) in cases {
        let server = MockServer::start([call_tool("ls", json!({})), build_text_reply("ok")]);
        mock_hosted_provider(host, &server).run_hame(&["-p", "go", "--effort", "high", "--max-cost", "1"]).success();
        let body = server.get_last_request().body;
        assert_eq!((&body["model"], body.pointer(pointer)), (&json!(model), Some(&expected)), "{host}");
    }
}

#[test]
fn hosted_model_id_selects_its_host() {
    let server = MockServer::start([build_text_reply("ok")]);
    let mut env = mock_hosted_provider("MINIMAX", &server);
    env.connect_server(&server);
    let events = env.run_hame(&["--jsonl", "go", "--model", "MiniMax-M3", "--effort", "high"]).success().parse_events();
    assert_eq!(
        (&events[0]["provider"], server.get_last_request().body.get("output_config")),
        (&json!("minimax"), None)
    );
}

#[test]
fn mistral_content_parts_round_trip_with_nine_character_call_ids() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let text = json!({"type": "text", "text": "Looking."});
    let call = json!({"id": "call_from_another_host", "function": {"name": "ls", "arguments": "{}"}});
    let first_reply =
        build_chat_reply(&[json!({"content": [thinking]}), json!({"content": [text], "tool_calls": [call]})]);
    let server = MockServer::start([first_reply, build_text_reply("ok")]);
    mock_hosted_provider("MISTRAL", &server).run_hame(&["-p", "go"]).success().stdout_eq("ok\n");
    let request = server.get_last_request();
    assert_eq!(request.get_history()[2]["content"], json!([thinking, text]));
    assert_eq!(request.get_history()[3]["tool_call_id"].as_str().unwrap().len(), 9);
    assert_eq!(request.body.get("stream_options"), None);
}

#[test]
fn gemini_4_models_have_window_and_price() {
    let server = MockServer::start([build_text_reply("ok")]);
    for model in ["gemini-4-neon", "gemini-helium"] {
        let run = mock_hosted_provider("GEMINI", &server).run_hame(&["-p", "go", "--model", model, "--max-cost", "1"]);
        assert_not_contains(&run.success().get_stderr(), "not in the catalog");
    }
}

/// Returns the request's effort parameter, followed by the level of each effort update in its history.
fn list_efforts(request: &RecordedRequest) -> Vec<&str> {
    let objects = [&request.body].into_iter().chain(request.get_history());
    objects
        .filter_map(|object| object["output_config"]["effort"].as_str().or(object["reasoning"]["effort"].as_str()))
        .collect()
}

#[test]
fn effort_change_extends_previous_request() {
    for host in ["ANTHROPIC", "OPENAI"] {
        let server = MockServer::start([build_text_reply("plain"), build_text_reply("ok").with_thinking("hm")]);
        let env = mock_hosted_provider(host, &server);
        env.run_hame(&["-p", "go", "--effort", "low"]).success();
        for effort in ["low", "high", "high", "low"] {
            env.run_hame(&["-p", "-c", "more", "--effort", effort]).success();
        }
        let requests = server.get_requests();
        assert_eq!(list_efforts(&requests[1]), ["low"]);
        assert_eq!(list_efforts(&requests[4]), ["low", "high", "high", "low"], "{host}");
        let strip_history = |request: &RecordedRequest| {
            request.get_history().iter().map(request_validator::strip_cache_markers).collect::<Vec<_>>()
        };
        for pair in requests.windows(2) {
            assert!(strip_history(&pair[1]).starts_with(&strip_history(&pair[0])), "{host}");
        }
    }
}

#[test]
fn rejected_effort_update_is_replaced_by_effort_parameter() {
    let rejection = ScriptedReply::from_error(400, "invalid_request_error", "messages: Unexpected role \"system\"");
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok"), rejection, build_text_reply("ok")]);
    env.run_hame(&["-p", "go"]).success();
    env.run_hame(&["-p", "-c", "more", "--effort", "high"]).success();
    assert_eq!(list_efforts(&server.get_last_request()), ["high"]);
}
