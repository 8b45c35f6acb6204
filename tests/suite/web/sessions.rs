//! Web session state across commands, server restarts and concurrent sessions.

use super::*;

impl WebServer {
    /// Sends `line`, waits until the session is idle, and returns a new tab and its state.
    pub(super) fn submit_line_and_wait_until_idle(&self, session: &str, line: &str) -> (BrowserTab, Value) {
        self.send_message(session, line);
        let mut tab = self.open_tab(session);
        let state = tab.wait_for_state(|state| state["activity"] == "idle");
        (tab, state)
    }

    pub(super) fn wait_for_question(&self, session: &str) -> Value {
        let mut tab = self.open_tab(session);
        tab.wait_for_state(|state| !state["question"].is_null());
        tab.changes.into_iter().rfind(|change| change["type"] == "question").unwrap()
    }

    pub(super) fn answer_question(&self, session: &str, question: &Value, choice: &str) {
        self.request_json(session, json!({"action": "answer", "number": question["number"], "choice": choice}));
    }

    fn get_draft(&self, session: &str) -> Value {
        let mut tab = self.open_tab(session);
        tab.wait_for_state(|_| true);
        tab.collect_field("draft", "text").remove(0)
    }
}

impl BrowserTab {
    pub(super) fn get_last_report(&self) -> String {
        self.collect_field("report", "blocks").last().unwrap().to_string()
    }
}

/// Creates an environment with a hosted default model and a second model, `local/m`. Returns both mock servers.
fn create_env_with_two_providers(
    replies: impl IntoIterator<Item = ScriptedReply>,
) -> (TestEnvironment, MockServer, MockServer) {
    let (env, hosted) = TestEnvironment::with_model([build_text_reply("From the host.")]);
    let local = MockServer::start(replies);
    let models = json!({"m": {"efforts": ["low", "high"]}});
    env.write_settings(&json!({"providers": {"local": {"baseUrl": local.url, "models": models}}}));
    (env, hosted, local)
}

#[test]
fn session_settings_persist_across_eviction_and_restart() {
    let (env, hosted, local) = create_env_with_two_providers([build_text_reply("From here.")]);
    let flags = ["web", "--yolo", "--provider", "anthropic"];
    let web = WebServer::start(&env, &flags);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "hi");
    web.request_json(&session, json!({"action": "model", "provider": "local", "model": "m"}));
    web.request_json(&session, json!({"action": "effort", "effort": "high"}));
    web.request_json(&session, json!({"action": "level", "level": "safe"}));
    let assert_settings_persist = |web: &WebServer| {
        let status = web.submit_line_and_wait_until_idle(&session, "a secret").1["status"].take();
        assert_eq!([&status["provider"], &status["effort"], &status["level"]], ["local", "high", "safe"]);
        assert_eq!(local.get_last_request().body["reasoning_effort"], "high");
        assert_eq!(hosted.count_requests(), 1);
    };
    for _ in 0..40 {
        web.create_session();
    }
    assert_settings_persist(&web);
    drop(web);
    let web = WebServer::start(&env, &flags);
    assert_settings_persist(&web);
    let status = web.open_tab(&web.create_session()).wait_for_state(|_| true)["status"].take();
    assert_eq!([&status["provider"], &status["level"]], ["anthropic", "yolo"]);
}

#[test]
fn stored_level_cannot_exceed_server_level() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "hi");
    drop(web);
    assert_eq!(
        WebServer::start(&env, &["web"]).open_tab(&session).wait_for_state(|_| true)["status"]["level"],
        "default"
    );
}

#[test]
fn stored_session_resumes_after_endpoint_is_enabled() {
    let (env, _hosted, local) = create_env_with_two_providers([build_text_reply("From here.")]);
    let id = env.run_hame(&["--jsonl", "--model", "local/m", "hi"]).success().parse_events()[0]["id"].take();
    env.write_settings(&json!({"providers": {"local": {"baseUrl": local.url, "disabled": true}}}));
    let web = WebServer::start(&env, &["web"]);
    let session = format!("sessions/{}", id.as_str().unwrap());
    let (mut tab, state) = web.submit_line_and_wait_until_idle(&session, "again");
    assert_eq!(get_returned_draft_texts(&state), ["again"]);
    assert_contains(&state["warning"].to_string(), "disabled");
    web.request_json("endpoints", json!({"set": "disabled", "id": "local", "value": false}));
    assert_eq!(tab.wait_for_state(|state| state["status"]["provider"] == "local")["warning"], Value::Null);
    web.submit_line_and_wait_until_idle(&session, "again");
    assert_eq!(local.count_requests(), 2);
}

#[test]
fn level_set_during_plan_persists_until_plan_is_accepted() {
    let ask_call = call_tool("ask", json!({"question": "Which name?", "options": ["a", "b"]}));
    let (env, server) = TestEnvironment::with_model([
        ask_call,
        build_text_reply("The plan."),
        build_write_tool_call("b", "b"),
        build_text_reply("Done."),
    ]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.send_message(&session, "/plan add a file");
    let question = web.wait_for_question(&session);
    assert_eq!([&question["kind"], &question["title"]], ["inquiry", "Which name?"]);
    web.request_json(&session, json!({"action": "level", "level": "default"}));
    web.answer_question(&session, &question, "1");
    let plan_prompt = web.wait_for_question(&session);
    assert_contains(&server.get_last_request().get_tool_results()[0], "b");
    assert_eq!(web.open_tab(&session).wait_for_state(is_turn_finished)["status"]["level"], "default");
    assert_contains(&plan_prompt["choices"][1]["label"].to_string(), "edits");
    web.answer_question(&session, &plan_prompt, "1");
    assert_eq!(web.open_tab(&session).wait_for_state(is_turn_finished)["status"]["level"], "edits");
    assert!(env.has_path("b"));
}

#[test]
fn turn_queues_prompts_but_runs_read_only_commands() {
    let (env, server) = TestEnvironment::with_model([
        build_blocking_command_call(),
        build_text_reply("Waited."),
        build_text_reply("Reviewed."),
    ]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.send_message(&session, "wait");
    let mut tab = web.open_tab(&session);
    tab.wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    assert_contains(&web.request_json(&session, json!({"action": "send", "text": "/help"})).to_string(), "/undo");
    web.send_message(&session, "/review");
    env.write_file("go", "");
    tab.wait_for_state(is_turn_finished);
    // If `/review` had been appended to the running turn, the request count would be 2.
    assert_eq!(server.count_requests(), 3);
    assert_contains(&web.submit_line_and_wait_until_idle(&session, "/help").0.get_last_report(), "/review");
}

#[test]
fn undo_removes_turn_from_transcript() {
    let (env, _server) = TestEnvironment::with_model([
        build_write_tool_call("a.rs", "fn a() {}\n"),
        build_text_reply("Written."),
        build_blocking_command_call(),
    ]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "write it");
    let (mut tab, _) = web.submit_line_and_wait_until_idle(&session, "/diff");
    assert_contains(&tab.get_last_report(), r#""path":"a.rs","added":1"#);
    assert_contains(&tab.get_last_report(), r#""token":"keyword""#);
    web.submit_line_and_wait_until_idle(&session, "/undo");
    tab.wait_for_state(|state| state["activity"] == "idle");
    assert_eq!(tab.collect_field("user", "content"), [""; 0]);
    assert_contains(&tab.get_last_report(), "a.rs");
    assert!(!env.has_path("a.rs"));
}

#[test]
fn replay_shows_interrupt_and_clear_after_restart() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    let mut tab = web.open_tab(&session);
    web.send_message(&session, "wait");
    tab.wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    web.request_json(&session, json!({"action": "interrupt"}));
    web.submit_line_and_wait_until_idle(&session, "/clear");
    drop(web);
    let web = WebServer::start(&env, &["web"]);
    let mut tab = web.open_tab(&session);
    tab.wait_for_state(is_turn_finished);
    assert_eq!(tab.collect_field("user", "content"), ["wait"]);
    assert_eq!(tab.collect_field("error", "kind"), ["interrupted"]);
    assert_contains(&tab.collect_field("notice", "message")[0].to_string(), "cleared");
}

#[test]
fn interrupt_at_before_finish_approval_reports_interrupted() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Done.")]);
    env.write_settings(&json!({"hooks": {"beforeFinish": "touch checked"}}));
    // No sandbox is available when the workspace is the home directory, so the hook needs approval.
    let web = WebServer::start(&env, &["web", "--cwd", env.home.to_str().unwrap()]);
    let session = web.create_session();
    web.send_message(&session, "write");
    web.wait_for_question(&session);
    web.request_json(&session, json!({"action": "interrupt"}));
    let mut tab = web.open_tab(&session);
    tab.wait_for_state(is_turn_finished);
    assert_eq!(tab.collect_field("error", "kind"), ["interrupted"]);
}

#[test]
fn drafts_and_queued_messages_persist_across_server_restart() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_command_call()]);
    let build_draft_action = |text: &str| json!({"action": "draft", "text": text, "tab": "t", "taken": []});
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.send_message(&session, "wait");
    web.open_tab(&session).wait_for_state(|state| state["outputs"].to_string().contains("waiting"));
    web.send_message(&session, "queued");
    web.request_json(&session, build_draft_action("half a thought"));
    web.request_json(&web.create_session(), build_draft_action("never sent"));
    drop(web);

    let web = WebServer::start(&env, &["web"]);
    assert_eq!(web.get_draft(&session), "queued\nhalf a thought");
    let new_session = web.create_session();
    let _initial_state = web.open_tab(&new_session).wait_for_state(|_| true);
    assert_eq!(web.get_draft(&new_session), "never sent");
    drop(web);
    env.run_hame(&["sessions", "delete", session.trim_start_matches("sessions/")]).success();
    let web = WebServer::start(&env, &["web"]);
    assert_eq!(web.get_draft(&web.create_session()), "never sent");
}

#[test]
fn message_that_fails_before_storage_returns_to_draft() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    env.write_file("blob", [0, 159, 146, 150]);
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let (tab, state) = web.submit_line_and_wait_until_idle(&session, "look at @blob");
    assert_eq!(get_returned_draft_texts(&state), ["look at @blob"]);
    assert_eq!(tab.collect_field("user", "content"), [""; 0]);
    assert_contains(&tab.collect_field("error", "message")[0].to_string(), "binary");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn mistyped_command_returns_suggestion_without_model_request() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Hello.")]);
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let response =
        web.send_raw_request(&web.format_request("POST", &session, r#"{"action": "send", "text": "/undoo"}"#));
    assert_contains(&response, "`/undo`");
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn demo_summary_matches_actual_outcome() {
    let env = TestEnvironment::new();
    let web = WebServer::start(&env, &["web", "--demo"]);
    // Only the edit needs approval. The safe level denies the test run before or after the edit.
    let cases = [
        ("safe", None, "I changed nothing"),
        ("default", Some("no"), "still subtracts"),
        ("safe", Some("once"), "can't say"),
        ("default", Some("once"), "passes now"),
    ];
    for (level, answer, expected_text) in cases {
        let session = web.create_session();
        let set_level = || web.request_json(&session, json!({"action": "level", "level": level}));
        if let Some(answer) = answer {
            web.send_message(&session, "go");
            let question = web.wait_for_question(&session);
            set_level();
            web.answer_question(&session, &question, answer);
        } else {
            set_level();
            web.send_message(&session, "go");
        }
        web.open_tab(&session).wait_for_state(is_turn_finished);
        web.submit_line_and_wait_until_idle(&session, "and now?");
        let (tab, _) = web.submit_line_and_wait_until_idle(&session, "really?");
        let reply_text = json!(tab.collect_field("text", "whole")).to_string();
        assert_contains(&reply_text, expected_text);
        assert_eq!(reply_text.contains("Fixed"), expected_text == "passes now", "{reply_text}");
        assert_eq!(reply_text.matches("thank you").count(), 2, "{reply_text}");
        assert_eq!(tab.collect_field("error", "message"), [""; 0]);
    }
}

#[test]
fn demo_without_sandbox_does_not_report_successful_fix() {
    let mut unsandboxed_env = TestEnvironment::new();
    unsandboxed_env.set_var("HAME_OS_SANDBOX", "none");
    let run = unsandboxed_env.run_hame(&["--demo"]);
    assert_contains(&(run.get_stdout() + &run.get_stderr()), "test.sh");
    assert_not_contains(&run.get_stdout(), "Fixed");
}

#[test]
fn builtin_command_shadows_prompt_with_same_name() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Compared.")]);
    env.write_file("../home/settings/prompts/diff.md", "Compare the two.");
    let web = WebServer::start(&env, &["web"]);
    let session = web.create_session();
    let (tab, _) = web.submit_line_and_wait_until_idle(&session, "/diff");
    assert_contains(&tab.collect_field("menus", "commands")[0].to_string(), "prompt:diff");
    assert_eq!(server.count_requests(), 0);
    web.submit_line_and_wait_until_idle(&session, "/prompt:diff");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Compare the two.");
}

#[test]
fn session_list_marks_live_session() {
    let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a.txt", "new")]);
    env.run_hame(&["wait", &env.start_detached_session(&["go"])]).code(6);
    assert_eq!(
        WebServer::start(&env, &["web"]).request_json("sessions", Value::Null)["sessions"][0]["live"],
        "waiting"
    );
}
