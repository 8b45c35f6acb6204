//! The `fallback` setting, and retries in an unattended session.

use hame::agent::{Options, Session, Setup, Start};
use hame::context::NullOutput;
use serde_json::json;

use crate::support::*;

fn build_usage_limit_error(resets_in_seconds: u64) -> ScriptedReply {
    let error =
        json!({"type": "usage_limit_reached", "message": "Limit reached", "resets_in_seconds": resets_in_seconds});
    ScriptedReply::from_body(429, json!({"error": error}).to_string())
}

/// Returns an environment whose primary model is `primary` and in which `openai` is `secondary`.
fn connect_two_providers(primary: &MockServer, secondary: &MockServer) -> TestEnvironment {
    let mut env = super::mock_hosted_provider("OPENAI", secondary);
    env.connect_server(primary);
    env
}

#[test]
fn fallback_model_finishes_turn_and_next_turn_uses_primary_model() {
    let failures = [
        ScriptedReply::from_error(500, "api_error", "Down"),
        ScriptedReply::from_error(429, "insufficient_quota", "No credit"),
        build_usage_limit_error(7200),
    ];
    for failure in failures {
        let first_reply = call_tool("ls", json!({})).with_thinking("hm");
        let primary = MockServer::start([first_reply, failure, build_text_reply("primary")]);
        let secondary = MockServer::start([call_tool("ls", json!({"path": "."})), build_text_reply("secondary")]);
        let env = connect_two_providers(&primary, &secondary);
        env.write_settings(&json!({"maxRetries": 0, "fallback": ["xai/grok-4.7", "openai/gpt-6.2-sol"]}));
        env.run_hame(&["-p", "go"])
            .success()
            .stdout_eq("secondary\n")
            .assert_stderr_contains("skipping the fallback model xai/grok-4.7: xai has no key")
            .assert_stderr_contains("continuing with openai/gpt-6.2-sol");
        assert_eq!((primary.count_requests(), secondary.count_requests()), (2, 2));
        env.run_hame(&["-p", "-c", "more"]).success().stdout_eq("primary\n");
    }
}

#[test]
fn turn_fails_after_every_fallback_model_fails() {
    let [primary, secondary] =
        [(); 2].map(|()| MockServer::start([ScriptedReply::from_error(500, "api_error", "Down")]));
    let env = connect_two_providers(&primary, &secondary);
    env.write_settings(&json!({"maxRetries": 0, "fallback": ["claude-opus-5-6", "openai/gpt-6.2-sol"]}));
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("openai: HTTP 500: Down");
    assert_eq!((primary.count_requests(), secondary.count_requests()), (1, 1));
}

#[test]
fn invalid_request_does_not_fall_back() {
    let primary = MockServer::start([ScriptedReply::from_error(400, "invalid_request_error", "Malformed")]);
    let secondary = MockServer::start([build_text_reply("secondary")]);
    let env = connect_two_providers(&primary, &secondary);
    env.write_settings(&json!({"fallback": ["openai/gpt-6.2-sol"]}));
    env.run_hame(&["-p", "go"]).code(4);
    assert_eq!(secondary.count_requests(), 0);
}

#[test]
fn project_settings_cannot_set_fallback() {
    let primary = MockServer::start([build_usage_limit_error(7200)]);
    let secondary = MockServer::start([build_text_reply("secondary")]);
    let env = connect_two_providers(&primary, &secondary);
    env.write_file(".hame/settings.json", r#"{"fallback": ["openai/gpt-6.2-sol"]}"#);
    env.run_hame(&["-p", "go", "--trust"])
        .code(4)
        .assert_stderr_contains("ignoring `fallback`")
        .assert_stderr_contains("a wait of 120 minutes");
    assert_eq!(secondary.count_requests(), 0);
}

#[test]
fn unattended_session_waits_for_model_that_recovers_first() {
    const CHILD_VARIABLE: &str = "HAME_TEST_UNATTENDED_CHILD";
    // The library reads the process environment, so the session runs in a child process with an isolated one.
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        let mut session = Session::open(Setup::load(Options::default()).unwrap(), &Start::New).unwrap();
        session.set_unattended(true);
        return assert_eq!(session.turn("go", &NullOutput).unwrap().content, "recovered");
    }
    let primary = MockServer::start([build_usage_limit_error(7200)]);
    let outage = ScriptedReply::from_error(500, "api_error", "Down").with_header("retry-after-ms", "1");
    // Six failures exhaust the retries before the fallback, and five more are retried while waiting.
    let secondary = MockServer::start(vec![outage; 11].into_iter().chain([build_text_reply("recovered")]));
    let mut env = connect_two_providers(&primary, &secondary);
    env.write_settings(&json!({"fallback": ["openai/gpt-6.2-sol"]}));
    let mut child = env.set_var(CHILD_VARIABLE, 1).build_command(std::env::current_exe().unwrap());
    let output = child.arg("unattended_session_waits_for_model_that_recovers_first").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!((primary.count_requests(), secondary.count_requests()), (1, 12));
}
