//! The model, effort and permission level are stored per session. The web and ACP tests cover the same behaviour.

use serde_json::json;

use crate::support::*;

/// A test environment with a hosted default model and a local model.
struct TwoModelFixture {
    env: TestEnvironment,
    hosted: MockServer,
    local: MockServer,
}

impl TwoModelFixture {
    fn new() -> TwoModelFixture {
        let (env, hosted) = TestEnvironment::with_model([build_text_reply("from hosted")]);
        let local = MockServer::start([build_text_reply("from local")]);
        let fixture = TwoModelFixture { env, hosted, local };
        fixture.set_local_disabled(false);
        fixture
    }

    fn set_local_disabled(&self, disabled: bool) {
        let model = json!({"contextWindow": 100_000, "efforts": ["low", "medium", "high"]});
        let local =
            json!({"protocol": "chat", "baseUrl": self.local.url, "models": {"m": model}, "disabled": disabled});
        self.env.write_settings(&json!({"model": "anthropic/claude-opus-5-6", "providers": {"local": local}}));
    }

    /// Creates a session and returns its id.
    fn create_session(&self, flags: &[&str]) -> String {
        let events = self.env.run_hame(&[&["--jsonl", "private"], flags].concat()).success().parse_events();
        events[0]["id"].as_str().unwrap().into()
    }

    /// Sends `lines` to the REPL and returns its stdout.
    fn run_repl(&self, flags: &[&str], lines: &[&str]) -> String {
        self.env
            .build_hame_command(&[&["--mode", "line"], flags].concat())
            .stdin(lines.join("\n") + "\n")
            .assert()
            .get_stdout()
    }

    fn get_last_request_permission_level(&self) -> String {
        let request = self.hosted.get_last_request();
        let prompt_text = request.get_system_prompt() + &request.get_text_by_role("user");
        prompt_text.rsplit("Permission level: ").next().unwrap().split(' ').next().unwrap().into()
    }
}

#[test]
fn resume_restores_session_model_over_current_model() {
    let fixture = TwoModelFixture::new();
    let resume = format!("/resume {}", fixture.create_session(&["--model", "local/m"]));
    fixture.run_repl(&[], &["/model anthropic/claude-sonnet-5-5", &resume, "more"]);
    fixture.run_repl(&["--model", "anthropic/claude-sonnet-5-5"], &[&resume, "more"]);
    fixture.run_repl(&["--provider", "anthropic"], &[&resume, "more"]);
    assert_eq!((fixture.local.count_requests(), fixture.hosted.count_requests()), (4, 0));
    // `/new` uses the default model, not the resumed session's model.
    assert_contains(&fixture.run_repl(&[], &[&resume, "/new", "hello"]), "from hosted");
}

#[test]
fn flags_passed_with_resume_change_session_model() {
    let fixture = TwoModelFixture::new();
    let id = fixture.create_session(&["--model", "local/m"]);
    fixture
        .env
        .run_hame(&["-p", "more", "--resume", &id, "--provider", "anthropic"])
        .success()
        .stdout_eq("from hosted\n");
    fixture.env.run_hame(&["-p", "more", "-c"]).success().stdout_eq("from hosted\n");
}

#[test]
fn session_is_not_resumed_at_different_base_url() {
    let fixture = TwoModelFixture::new();
    let resume = format!("/resume {}", fixture.create_session(&["--base-url", &fixture.local.url, "--model", "m"]));
    let stdout = fixture.run_repl(&["--base-url", &fixture.hosted.url, "--model", "m"], &[&resume, "more"]);
    assert_contains(&stdout, "that needs its --base-url");
    assert_eq!(fixture.hosted.count_requests(), 0);
    fixture.run_repl(&["--base-url", &fixture.local.url, "--model", "other"], &[&resume, "more"]);
    assert_eq!(
        (fixture.local.count_requests(), fixture.local.get_last_request().body["model"].as_str()),
        (2, Some("m"))
    );
}

#[test]
fn model_and_effort_are_stored_without_turn() {
    let fixture = TwoModelFixture::new();
    fixture.create_session(&[]);
    fixture.run_repl(&["-c"], &["/model local/m", "/effort high"]);
    fixture.set_local_disabled(false);
    fixture.env.run_hame(&["-p", "more", "-c"]).success().stdout_eq("from local\n");
    assert_eq!(fixture.local.get_last_request().body["reasoning_effort"], "high");
    fixture.env.run_hame(&["-p", "more", "-c", "--effort", "low"]).success();
    fixture.env.run_hame(&["-p", "more", "-c"]).success();
    assert_eq!(fixture.local.get_last_request().body["reasoning_effort"], "low");
}

#[test]
fn stored_level_only_restricts_resumed_run() {
    let fixture = TwoModelFixture::new();
    let get_resumed_level = |flags: &[&str]| {
        fixture.env.run_hame(&[&["-p", "more", "-c"], flags].concat()).success();
        fixture.get_last_request_permission_level()
    };
    let id = fixture.create_session(&["--yolo"]);
    assert_eq!(get_resumed_level(&[]), "default");
    fixture.run_repl(&["-c"], &["/safe"]);
    assert_eq!(get_resumed_level(&[]), "safe");
    fixture.run_repl(&["--yolo"], &[&format!("/resume {id}"), "more"]);
    assert_eq!(fixture.get_last_request_permission_level(), "safe");
    fixture.run_repl(&["--edits"], &[&format!("/resume {id}"), "/new", "more"]);
    assert_eq!(fixture.get_last_request_permission_level(), "edits");
    fixture.env.run_hame(&["-p", "more", "--resume", &id, "--edits"]).success();
    assert_eq!(fixture.get_last_request_permission_level(), "edits");
}

#[test]
fn reenabled_endpoint_applies_to_existing_session() {
    let fixture = TwoModelFixture::new();
    let resume = format!("/resume {}", fixture.create_session(&["--model", "local/m"]));
    for lines in [["/endpoints local on", &resume, "more"], [&resume, "/endpoints local on", "more"]] {
        fixture.set_local_disabled(true);
        fixture.local.retain_last_request_only();
        fixture.run_repl(&[], &lines);
        assert_eq!((fixture.local.get_requests().len(), fixture.hosted.count_requests()), (1, 0));
    }
}

#[test]
fn builtin_command_shadows_skill_unless_prefixed() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".hame/skills/diff/SKILL.md", "---\ndescription: Compare\n---\nThe skill's body.\n");
    env.run_hame(&["-p", "/diff"]).code(2).assert_stderr_contains("Your skill of that name is /skill:diff");
    assert_eq!(server.count_requests(), 0);
    env.run_hame(&["-p", "/skill:diff"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "The skill's body.");
}
