//! The `search` tool, which uses each provider's built-in web search.

use super::*;

const URL: &str = "https://docs.example/page";

fn build_search_response(protocol: &str) -> ScriptedReply {
    let page = json!({"url": URL, "title": "The page"});
    let build_block_start =
        |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let message = json!({"type": "message", "content": [{"text": "It is 42.", "annotations": [page]}]});
    let search_call = json!({"type": "web_search_call", "action": {"type": "search"}});
    build_sse_reply(&match protocol {
        "messages" => vec![
            build_block_start(0, json!({"type": "server_tool_use", "id": "s", "name": "web_search"})),
            build_block_start(1, json!({"type": "web_search_tool_result", "content": [page]})),
            build_block_start(2, json!({"type": "text", "text": "It is "})),
            build_block_start(3, json!({"type": "text", "text": "42.", "citations": []})),
            json!({"type": "message_delta", "usage": {"input_tokens": 1000, "server_tool_use": {"web_search_requests": 2}}}),
            json!({"type": "message_stop"}),
        ],
        "responses" => vec![json!({
            "type": "response.completed",
            "response": {"output": [search_call, search_call, message], "usage": {"input_tokens": 1000}},
        })],
        _ => vec![json!({
            "choices": [{"delta": {"content": "It is 42.", "annotations": [{"url_citation": page}]}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1000, "cost": 0.03},
        })],
    })
}

fn start_search_server() -> MockServer {
    MockServer::with_script(|request, _| match request.get_tool_results().len() {
        _ if request.get_text_by_role("user") == "the answer" => build_search_response(request.protocol),
        0 => call_tool("search", json!({"query": "the answer"})),
        _ => build_text_reply("ok"),
    })
}

#[test]
fn search_sends_separate_request_and_counts_cost() {
    let cases = [
        ("ANTHROPIC", "/tools/0/type", "web_search_20250305", 0.024),
        ("OPENAI", "/tools/0/type", "web_search", 0.022),
        ("XAI", "/tools/0/type", "web_search", 0.012),
        ("OPENROUTER", "/plugins/1/id", "web", 0.03),
    ];
    for (service, pointer, expected, cost) in cases {
        let server = start_search_server();
        let events = mock_hosted_provider(service, &server)
            .run_hame(&["--jsonl", "go", "--allow", "search"])
            .success()
            .parse_events();
        let search_request = &server.get_requests()[1];
        assert_eq!(search_request.body.pointer(pointer), Some(&json!(expected)), "{service}");
        assert_eq!(server.get_last_request().get_tool_results(), [format!("It is 42.\n\nSources:\n- The page {URL}")]);
        let usages: Vec<_> = events.iter().filter(|event| event["type"] == "usage").collect();
        super::assert_cost_eq(&usages[1]["cost_usd"], cost);
        let input_tokens = usages.iter().map(|usage| usage["input_tokens"].as_u64().unwrap());
        assert_eq!(events.last().unwrap()["usage"]["input_tokens"], input_tokens.sum::<u64>());
    }
}

#[test]
fn search_cost_counts_toward_cost_limit() {
    let server = start_search_server();
    mock_hosted_provider("ANTHROPIC", &server)
        .run_hame(&["-p", "go", "--yolo", "--max-cost", "0.02"])
        .code(5)
        .assert_stderr_contains("cost limit");
}

#[test]
fn search_requires_network_permission() {
    for flags in [&["--auto"][..], &["--yolo", "--deny", "net"]] {
        let server = start_search_server();
        mock_hosted_provider("ANTHROPIC", &server).run_hame(&[&["-p", "go"], flags].concat());
        assert_eq!(server.count_requests(), 2);
        assert_contains(&server.get_last_request().get_tool_results()[0], "Refused");
    }
}

#[test]
fn search_tool_is_omitted_for_unsupported_provider() {
    let server = MockServer::start([build_text_reply("ok")]);
    mock_hosted_provider("DEEPSEEK", &server).run_hame(&["-p", "go"]).success();
    assert!(!server.get_last_request().get_tool_names().contains(&"search"));
}

#[test]
fn custom_search_tool_replaces_builtin() {
    let (env, server) = TestEnvironment::with_model([call_tool("search", json!({})), build_text_reply("ok")]);
    env.write_settings(&json!({"tools": {"search": {"description": "Mine", "command": "echo mine"}}}));
    env.run_hame(&["-p", "go", "--yolo"]).success();
    assert_eq!(server.get_last_request().get_tool_names().iter().filter(|name| **name == "search").count(), 1);
    assert_eq!(server.get_last_request().get_tool_results()[0].trim(), "mine");
}
