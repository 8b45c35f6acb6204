//! Session state and history replay over ACP.

use super::*;

impl AcpClient {
    fn load_session(&mut self, session: &Value) -> Value {
        self.pending_messages.clear();
        self.call_method("session/load", json!({"sessionId": session, "cwd": self.cwd, "mcpServers": []}))["result"]
            .take()
    }

    fn set_config_option(&mut self, session: &Value, option: &str, value: &str) {
        let params = json!({"sessionId": session, "configId": option, "value": value});
        assert_eq!(self.call_method("session/set_config_option", params)["error"], Value::Null);
    }
}

#[test]
fn session_id_must_match_exactly() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let lock_file = env.write_file("Cargo.lock", "kept");
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    client.run_prompt(&session, "a title");
    for id in [lock_file.with_extension("").to_str().unwrap(), "../../project/Cargo", "", "a title"] {
        assert_eq!(client.call_method("session/delete", json!({"sessionId": id}))["error"]["code"], -32602, "{id}");
    }
    assert_eq!(env.read_file("Cargo.lock"), "kept");
    for id in [&session.as_str().unwrap()[..4], "a title", "../../project/Cargo"] {
        let loaded = client.call_method("session/load", json!({"sessionId": id, "cwd": client.cwd}));
        assert_eq!(loaded["error"]["code"], -32002, "{id}");
    }
    assert_eq!(client.call_method("session/list", json!({}))["result"]["sessions"][0]["sessionId"], session);
}

#[test]
fn loaded_session_keeps_model_effort_and_level_despite_flags() {
    let (env, hosted) = TestEnvironment::with_model([build_text_reply("From the host.")]);
    let local = MockServer::start([build_text_reply("From here.")]);
    let models = json!({"m": {"efforts": ["low", "high"]}});
    env.write_settings(&json!({"providers": {"local": {"baseUrl": local.url, "models": models}}}));
    let flags = ["acp", "--yolo", "--provider", "anthropic"];
    let mut client = AcpClient::start(&env, &flags);
    let session = client.create_session();
    client.run_prompt(&session, "hi");
    for (option, value) in [("model", "local/m"), ("effort", "high"), ("mode", "safe")] {
        client.set_config_option(&session, option, value);
    }
    drop(client);

    env.write_settings(&json!({"providers": {"local": {"baseUrl": local.url, "disabled": true}}}));
    let mut client = AcpClient::start(&env, &flags);
    assert_eq!(client.load_session(&session)["modes"]["currentModeId"], "safe");
    let rejected_turn = client.start_prompt(&session, "a secret");
    assert_contains(&client.wait_for_response(rejected_turn)["error"].to_string(), "disabled");
    env.write_settings(&json!({"providers": {"local": {"baseUrl": local.url, "models": models}}}));
    assert!(client.run_prompt(&session, "a secret").ends_with("From here."));
    assert_eq!(local.get_last_request().body["reasoning_effort"], "high");
    assert_eq!(hosted.count_requests(), 1);
}

#[test]
fn level_set_during_plan_persists() {
    let ask_call = call_tool("ask", json!({"question": "Which name?", "options": ["first", "second"]}));
    let (env, server) = TestEnvironment::with_model([ask_call, build_text_reply("The plan.")]);
    let mut client = AcpClient::start(&env, &["acp", "--yolo"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "/plan add a file");
    let model_question = client.wait_for_permission_request();
    assert_eq!(model_question["params"]["toolCall"]["title"], "Which name?");
    client.set_config_option(&session, "mode", "default");
    client.select_option(&model_question, "1");
    let plan_request = client.wait_for_permission_request();
    client.select_option(&plan_request, "none");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert_contains(&server.get_last_request().get_tool_results()[0], "second");
    assert_contains(&client.run_prompt(&session, "/status"), "default: ");
}

#[test]
fn accepted_plan_runs_at_selected_level() {
    let (env, _server) =
        TestEnvironment::with_model([build_text_reply("The plan."), build_write_call("a"), build_text_reply("Done.")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "/plan again");
    let plan_request = client.wait_for_permission_request();
    assert_eq!(plan_request["params"]["toolCall"]["kind"], "switch_mode");
    assert_contains(&plan_request["params"]["options"][1]["name"].to_string(), "edits");
    client.select_option(&plan_request, "1");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert!(env.has_path("a"));
}

#[test]
fn replay_includes_interrupt_and_clear_but_not_undone_turn() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Undone."), build_write_call("a")]);
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    client.run_prompt(&session, "first");
    client.run_prompt(&session, "/undo");
    let turn = client.start_prompt(&session, "second");
    client.wait_for_permission_request();
    client.cancel_turn(&session);
    assert_eq!(client.wait_for_stop_reason(turn), "cancelled");
    assert_contains(&client.run_prompt(&session, "/help"), "/undo [N]");
    client.run_prompt(&session, "/clear");
    client.load_session(&session);
    assert_eq!(client.take_text("user_message_chunk"), "second");
    let replayed_text = client.take_text("agent_message_chunk");
    assert_contains(&replayed_text, "> interrupted");
    assert_contains(&replayed_text, "cleared");
    assert_not_contains(&replayed_text, "Undone.");
}

#[test]
fn cancel_during_before_finish_approval_cancels_turn() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Done.")]);
    env.write_settings(&json!({"hooks": {"beforeFinish": "touch checked"}}));
    let mut client = AcpClient::start(&env, &["acp"]);
    // There is no sandbox in the home directory, so the hook needs approval.
    client.cwd = env.home.display().to_string();
    let session = client.create_session();
    let turn = client.start_prompt(&session, "write");
    client.wait_for_permission_request();
    client.cancel_turn(&session);
    assert_eq!(client.wait_for_stop_reason(turn), "cancelled");
    client.load_session(&session);
    assert_contains(&client.take_text("agent_message_chunk"), "> interrupted");
}

#[test]
fn session_list_reports_latest_additional_directories() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let directories = ["../z/file", "../a/file"].map(|file| env.write_file(file, "").parent().unwrap().to_owned());
    let mut client = AcpClient::start(&env, &["acp"]);
    let new_session =
        client.call_method("session/new", json!({"cwd": client.cwd, "additionalDirectories": directories}));
    let session = &new_session["result"]["sessionId"];
    client.run_prompt(session, "hi");
    drop(client);
    let mut client = AcpClient::start(&env, &["acp"]);
    let get_first_listed_session =
        |client: &mut AcpClient| client.call_method("session/list", json!({}))["result"]["sessions"][0].take();
    assert_eq!(get_first_listed_session(&mut client)["additionalDirectories"], json!(directories));
    client.load_session(session);
    assert_eq!(get_first_listed_session(&mut client)["additionalDirectories"], json!([]));
}

#[test]
#[cfg(target_os = "linux")]
fn auto_level_requests_network_approval_during_command() {
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    let (env, server) = TestEnvironment::with_model([
        build_bash_tool_call("bash reach.sh"),
        build_bash_tool_call("bash reach.sh again"),
        build_text_reply("Done."),
    ]);
    env.write_file("reach.sh", format!("[ -z \"$1\" ] || exec 3<>/dev/tcp/127.0.0.1/{port} && echo reached"));
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    let turn = client.start_prompt(&session, "go");
    let command_request = client.wait_for_permission_request();
    client.set_config_option(&session, "mode", "auto");
    client.select_option(&command_request, "once");
    let network_request = client.wait_for_permission_request();
    assert_contains(&network_request["params"]["toolCall"]["title"].to_string(), &format!("localhost:{port}"));
    assert_eq!(client.wait_for_update("current_mode_update")["currentModeId"], "auto");
    client.pending_messages.clear();
    client.select_option(&network_request, "once");
    assert_eq!(client.wait_for_update("tool_call_update")["title"], "bash bash reach.sh again");
    assert_eq!(client.wait_for_stop_reason(turn), "end_turn");
    assert_contains(&server.get_last_request().get_tool_results()[1], "reached");
}

#[test]
fn builtin_command_shadows_skill_unless_prefixed() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Compared.")]);
    env.write_file(
        "../home/settings/skills/diff/SKILL.md",
        "---\nname: diff\ndescription: Compares\n---\nCompare the two.",
    );
    let mut client = AcpClient::start(&env, &["acp"]);
    let session = client.create_session();
    assert_contains(&client.wait_for_update("available_commands_update").to_string(), "skill:diff");
    client.run_prompt(&session, "/diff");
    assert_eq!(server.count_requests(), 0);
    client.run_prompt(&session, "/skill:diff");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Compare the two.");
}
