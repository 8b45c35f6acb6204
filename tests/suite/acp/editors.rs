//! Compatibility with specific ACP clients.

use super::*;

fn create_two_model_environment(replies: impl IntoIterator<Item = ScriptedReply>) -> (TestEnvironment, MockServer) {
    let (env, server) = (TestEnvironment::new(), MockServer::start(replies));
    let local = json!({"baseUrl": server.url, "models": {"m": {}, "other": {}}});
    env.write_settings(&json!({"model": "local/m", "providers": {"local": local}}));
    (env, server)
}

#[test]
#[ignore = "needs Node and the packages of tests/node"]
fn acpx_selects_model() {
    let (env, server) = create_two_model_environment([build_text_reply("Hello from the other.")]);
    let acpx = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/node_modules/.bin/acpx");
    let agent = format!("'{HAME_BINARY}' acp");
    let command = snapbox::cmd::Command::from_std(env.build_command(acpx)).timeout(Duration::from_secs(120));
    let run = command.args(["--agent", &agent, "--model", "local/other", "exec", "hi"]).assert().success();
    assert_contains(&run.get_stdout(), "Hello from the other.");
    assert_eq!(server.get_last_request().body["model"], "other");
}

#[test]
fn legacy_set_model_method_selects_model() {
    let (env, server) = create_two_model_environment([build_text_reply("Hello.")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let new_session = client.call_method("session/new", json!({"cwd": client.cwd}))["result"].take();
    assert_eq!(new_session["models"]["currentModelId"], "local/m");
    assert_eq!(new_session["models"]["availableModels"][1]["modelId"], "local/other");
    client.call_method("session/set_model", json!({"sessionId": new_session["sessionId"], "modelId": "local/other"}));
    assert_contains(&client.run_prompt(&new_session["sessionId"], "/model"), "/model local/m");
    client.run_prompt(&new_session["sessionId"], "hi");
    assert_eq!(server.get_last_request().body["model"], "other");
}

#[test]
fn codecompanion_receives_full_diff_full_command_and_unique_option_kinds() {
    let lines: String = (1..=30).map(|number| format!("line {number}\n")).collect();
    let rewritten = lines.replace("line 2\n", "second\n").replace("line 29\n", "last but one\n");
    let (env, _server) = TestEnvironment::with_model([
        build_read_tool_call("a"),
        crate::support::build_write_tool_call("a", &rewritten),
        build_bash_tool_call("touch b\ntouch c"),
        build_text_reply("Done."),
    ]);
    env.write_file("a", lines);
    let mut client =
        AcpClient::start_with_params(&env, &["acp"], json!({"clientInfo": {"name": "CodeCompanion.nvim"}}));
    let session = client.create_session();
    let turn = client.start_prompt(&session, "go");
    let edit_request = client.wait_for_permission_request();
    let first_content = &edit_request["params"]["toolCall"]["content"][0];
    assert_eq!(first_content["type"], "diff");
    assert_contains(first_content["newText"].as_str().unwrap(), "second\n");
    assert_contains(first_content["newText"].as_str().unwrap(), "last but one\n");
    let options = edit_request["params"]["options"].as_array().unwrap();
    assert_eq!(options.iter().map(|option| &option["optionId"]).collect::<Vec<_>>(), ["once", "remember", "no"]);
    client.select_option(&edit_request, "once");
    let command_request = client.wait_for_permission_request();
    assert_contains(command_request["params"]["toolCall"]["title"].as_str().unwrap(), "touch b\ntouch c");
    client.select_option(&command_request, "auto");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert!(!env.has_path("b"));
}

#[test]
fn connection_options_have_unique_kinds_only_for_codecompanion() {
    let all_ids = ["once", "session", "remember", "global", "no"];
    for (name, expected_ids) in [("Zed", &all_ids[..]), ("CodeCompanion.nvim", &["once", "remember", "no"])] {
        let call = call_tool("fetch", json!({"url": "https://packages.example.com/"}));
        let (env, _server) = TestEnvironment::with_model([call, build_text_reply("Done.")]);
        let mut client = AcpClient::start_with_params(&env, &["acp"], json!({"clientInfo": {"name": name}}));
        let session = client.create_session();
        let turn = client.start_prompt(&session, "go");
        let request = client.wait_for_permission_request();
        let options = request["params"]["options"].as_array().unwrap();
        assert_eq!(options.iter().map(|option| option["optionId"].as_str().unwrap()).collect::<Vec<_>>(), expected_ids);
        client.select_option(&request, "no");
        client.wait_for_stop_reason(turn);
    }
}

#[test]
fn auth_methods_match_client_capabilities() {
    let env = TestEnvironment::new();
    let mut client = AcpClient::start(&env, &["acp"]);
    let mut get_auth_methods = |capabilities: Value| {
        client.call_method("initialize", json!({"clientCapabilities": capabilities}))["result"]["authMethods"].take()
    };
    assert_eq!(get_auth_methods(json!({})), json!([]));
    assert_eq!(get_auth_methods(json!({"auth": {"terminal": true}}))[0]["args"], json!(["--login"]));
    let legacy_method = get_auth_methods(json!({"_meta": {"terminal-auth": true}}))[0]["_meta"]["terminal-auth"].take();
    assert_eq!(legacy_method["command"], json!(std::fs::canonicalize(HAME_BINARY).unwrap()));
    assert_eq!(legacy_method["args"], json!(["acp", "--login"]));
    assert_eq!(client.call_method("authenticate", json!({"methodId": "login"}))["result"], json!({}));
}

#[test]
fn usage_and_call_progress_are_reported_during_turn() {
    let long_write = crate::support::build_write_tool_call("notes.txt", &"a line of the file\n".repeat(400));
    let (env, _server) = TestEnvironment::with_model([
        ScriptedReply { delta_chars: 500, event_delay: Duration::from_millis(40), ..long_write },
        build_text_reply("Done."),
    ]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "write");
    let permission_request = client.wait_for_permission_request();
    let tool_call = client.wait_for_update("tool_call");
    assert_contains(tool_call["title"].as_str().unwrap(), "KB so far");
    assert_eq!(permission_request["params"]["toolCall"]["toolCallId"], tool_call["toolCallId"]);
    let first_cost = client.wait_for_update("usage_update")["cost"]["amount"].as_f64().unwrap();
    client.select_option(&permission_request, "once");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert!(client.wait_for_update("usage_update")["cost"]["amount"].as_f64().unwrap() > first_cost);
    let completion = client.wait_for_message(|message| message["params"]["update"]["status"] == "completed");
    assert_eq!(completion["params"]["update"]["toolCallId"], tool_call["toolCallId"]);
}

#[test]
fn elicitation_client_receives_questions_and_choices_as_forms() {
    let ask_call = call_tool("ask", json!({"question": "Which name?", "options": ["first", "second"]}));
    let (env, server) = create_two_model_environment([ask_call, build_text_reply("Thanks.")]);
    let mut client =
        AcpClient::start_with_params(&env, &["acp"], json!({"clientCapabilities": {"elicitation": {"form": {}}}}));
    let session = client.create_session();
    for (line, content) in [("/model", json!({"choice": "local/other"})), ("name it", json!({"text": "a third"}))] {
        let turn = client.start_prompt(&session, line);
        let form = client.wait_for_message(|message| message["method"] == "elicitation/create");
        assert_eq!(form["params"]["requestedSchema"]["properties"]["choice"]["oneOf"].as_array().unwrap().len(), 2);
        client.write_line(
            json!({"jsonrpc": "2.0", "id": form["id"], "result": {"action": "accept", "content": content}}),
        );
        assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    }
    assert_eq!(server.get_last_request().body["model"], "other");
    assert_contains(&server.get_last_request().get_tool_results()[0], "a third");
}
