//! `apply_patch` as a custom tool of the Responses protocol.

use super::*;

const PATCH: &str = "*** Begin Patch\n*** Add File: a.txt\n+say \"hi\"\n*** End Patch\n";

fn build_custom_call_reply() -> ScriptedReply {
    let item =
        json!({"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "apply_patch", "input": PATCH});
    build_sse_reply(&[
        json!({"type": "response.output_item.added", "item": item}),
        json!({"type": "response.custom_tool_call_input.delta", "delta": PATCH}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {}}),
    ])
}

fn find_patch_tool(request: &RecordedRequest) -> &Value {
    request.body["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "apply_patch").unwrap()
}

#[test]
fn custom_patch_call_is_applied_and_resumes_on_any_model() {
    let server = MockServer::start([build_custom_call_reply(), build_text_reply("ok")]);
    let mut env = mock_hosted_provider("OPENAI", &server);
    env.run_hame(&["-p", "go", "--edits"]).success();
    assert_eq!(env.read_file("a.txt"), "say \"hi\"\n");
    assert_eq!(find_patch_tool(&server.get_last_request())["format"]["syntax"], "lark");
    assert!(server.get_requests()[0].body_bytes < 6144, "{}", server.get_requests()[0].body_bytes);
    env.run_hame(&["-p", "-c", "more", "--model", "gpt-5.5"]).success();
    let request = server.get_last_request();
    assert_eq!(request.get_history().iter().find(|item| item["type"] == "custom_tool_call").unwrap()["input"], PATCH);
    env.connect_server(&server);
    env.run_hame(&["-p", "-c", "more", "--model", "opus"]).success();
    assert_eq!(server.get_last_request().get_history()[1]["content"][0]["input"], json!({"patch": PATCH}));
}

#[test]
fn function_patch_call_keeps_function_output() {
    let server = MockServer::start([
        call_tool("apply_patch", json!({"patch": PATCH})).with_thinking("hm"),
        build_text_reply("ok"),
    ]);
    mock_hosted_provider("OPENAI", &server).run_hame(&["-p", "go", "--edits"]).success();
    assert_eq!(server.get_last_request().get_history().last().unwrap()["type"], "function_call_output");
}

#[test]
fn rejected_custom_tool_is_replaced_by_function() {
    let rejection = ScriptedReply::from_error(400, "invalid_request_error", "Tool type 'custom' is unavailable");
    let server = MockServer::start([build_custom_call_reply(), rejection, build_text_reply("ok")]);
    mock_hosted_provider("OPENAI", &server).run_hame(&["-p", "go", "--edits"]).success();
    assert_eq!(find_patch_tool(&server.get_last_request())["type"], "function");
    assert_not_contains(&server.get_last_request().body.to_string(), "custom_tool_call");
}
