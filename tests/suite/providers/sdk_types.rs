//! Type-checks hame's requests against the vendors' official TypeScript SDKs.

use super::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

#[test]
#[ignore = "needs Node and the packages of tests/node"]
fn requests_conform_to_official_sdk_types() {
    let server = MockServer::with_script(|request, _| {
        if request_validator::is_cache_warmup(request) {
            return ScriptedReply::from_body(200, r#"{"usage": {"cache_read_input_tokens": 0}}"#);
        }
        let last_message = request.get_history().last().unwrap().to_string();
        let reply = if last_message.contains("look at these") {
            let reads = build_read_tool_call("a.png").with_call("read", json!({"path": "missing"}));
            let calls = reads
                .with_call("search", json!({"query": "weather"}))
                .with_call("bash", json!({"command": "sleep 1.5"}));
            ScriptedReply { text: "Looking.".into(), input_tokens: Some(9000), cache_write_tokens: 8000, ..calls }
        } else {
            build_text_reply("Done. ".repeat(300))
        };
        // OpenAI's Chat Completions protocol has no reasoning content to include in later requests.
        if request.protocol == "chat" { reply } else { reply.with_thinking("Hm.") }
    });
    let mut env = mock_hosted_provider("ANTHROPIC", &server);
    env.set_var("OPENAI_API_KEY", FAKE_API_KEY).set_var("OPENAI_BASE_URL", &server.url);
    env.write_settings(&json!({"providers": {"anthropic": {"cacheSeconds": 1}}}));
    env.write_file("a.png", base64::Engine::decode(&base64::engine::general_purpose::STANDARD, PNG).unwrap());
    let models: [&[&str]; 6] = [
        &["--model", "claude-opus-5-6"],
        &["--model", "gpt-6.2-sol"],
        &["--model", "claude-haiku-4-5"],
        &["--model", "gpt-5.5", "--protocol", "chat", "--effort", "high"],
        &["--model", "claude-sonnet-5", "--effort", "none"],
        &["--model", "gpt-6-sol", "--effort", "none"],
    ];
    env.run_hame(&["-p", "hello"]).success();
    // Each model receives the history produced by the previous models.
    for model in models {
        env.run_hame(&[&["-p", "-c", "--yolo", "look at these"], model].concat()).success();
        let documents = json!([{"name": "a.pdf", "data": "JVBERi0=", "pages": 1}]);
        let with_pdfs = json!([
            {"role": "user", "content": "Compare.", "documents": documents},
            {"role": "assistant", "calls": [{"id": "c", "name": "read", "arguments": "{}"}]},
            {"role": "tool", "call_id": "c", "content": "A PDF.", "documents": documents},
        ]);
        env.build_hame_command(&[&["io"], model].concat()).stdin(with_pdfs.to_string()).assert().success();
    }
    let recorded: Value = server
        .get_requests()
        .iter()
        .map(|request| json!({"protocol": request.protocol, "body": request.body}))
        .collect();
    let recorded = recorded.to_string();
    for expected in ["web_search_20250305", "\"web_search\"}", "input_file", "\"document\"", "\"file\"", "input_image"]
    {
        assert!(recorded.contains(expected), "no request has {expected}");
    }
    env.write_file("requests.json", recorded);
    env.run_node_script("sdk-types.js", &["requests.json"]);
}
