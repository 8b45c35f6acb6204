//! Custom provider headers, request body overrides and `apiKeyCommand`.

use super::*;

fn configure_custom_provider(env: &TestEnvironment, server: &MockServer, mut provider: Value) {
    provider["baseUrl"] = server.url.as_str().into();
    provider["models"] = json!({"m": {"contextWindow": 100_000}});
    env.write_settings(&json!({"provider": "own", "providers": {"own": provider}}));
}

#[test]
fn custom_headers_and_body_override_defaults() {
    let server = MockServer::start([build_bash_tool_call("echo token=$PROXY_TOKEN"), build_text_reply("ok")]);
    let mut env = TestEnvironment::new();
    let headers = json!({"Authorization": "Basic ${PROXY_TOKEN}", "X-Team": "${TEAM:-tools}"});
    let body = json!({"stream_options": {"extra": 1}, "temperature": 0.2, "tools": null});
    configure_custom_provider(&env, &server, json!({"headers": headers, "body": body}));
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("the variable PROXY_TOKEN, which is not set");
    env.set_var("PROXY_TOKEN", "a\r\nx-evil: b")
        .run_hame(&["-p", "go"])
        .code(2)
        .assert_stderr_contains("only printable ASCII");
    env.set_var("PROXY_TOKEN", FAKE_API_KEY).run_hame(&["-p", "go", "--yolo"]).success();
    let RecordedRequest { headers, body, .. } = server.get_last_request();
    assert_eq!([&headers["authorization"], &headers["x-team"]], [&format!("Basic {FAKE_API_KEY}"), "tools"]);
    assert_eq!(body["stream_options"], json!({"include_usage": true, "extra": 1}));
    assert_eq!((&body["temperature"], body.get("tools")), (&json!(0.2), None));
    assert_eq!(server.get_last_request().get_tool_results()[0].trim(), "token=");
}

#[test]
fn body_override_cannot_set_messages() {
    let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    configure_custom_provider(&env, &server, json!({"body": {"messages": []}}));
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("`body` cannot set `messages`");
}

#[test]
fn key_command_is_cached_and_rerun_after_401() {
    let server = MockServer::with_script(|request, request_index| {
        match (request.headers["authorization"].ends_with("-1"), request_index) {
            (true, 0) => call_tool("ls", json!({})),
            (true, _) => ScriptedReply::from_error(401, "invalid_api_key", "expired"),
            (false, 2) => build_read_tool_call("leak"),
            _ => build_text_reply("ok"),
        }
    });
    let env = TestEnvironment::new();
    env.write_file("leak", format!("{FAKE_API_KEY}-2"));
    // A relative path resolves against the home directory, not the project.
    env.write_file("key.sh", "echo the-projects-key");
    env.write_file("../home/key.sh", format!("echo >> runs; echo noise >&2; echo {FAKE_API_KEY}-$(($(wc -l < runs)))"));
    configure_custom_provider(&env, &server, json!({"apiKeyCommand": "sh key.sh"}));
    env.run_hame(&["-p", "go"]).success().assert_stderr_contains("getting a new one");
    assert_eq!(server.get_last_request().headers["authorization"], format!("Bearer {FAKE_API_KEY}-2"));
    assert_eq!(env.read_file("../home/runs"), "\n\n");
    assert_not_contains(&server.get_last_request().body.to_string(), FAKE_API_KEY);
}

#[test]
fn key_command_failure_reports_cause() {
    let server =
        MockServer::start([ScriptedReply::from_error(401, "invalid_api_key", &format!("bad key {FAKE_API_KEY}"))]);
    let env = TestEnvironment::new();
    let cases = [
        (json!("echo locked >&2; exit 3"), "exit code 3. locked"),
        (json!("true"), "it printed nothing"),
        (json!("echo a; echo b"), "several lines"),
        (json!("yes"), "more than 64 KiB"),
        (json!(["no-such-program"]), "no-such-program: No such file"),
        (json!(["echo", FAKE_API_KEY]), "Check the key from apiKeyCommand"),
    ];
    for (command, expected_message) in cases {
        configure_custom_provider(&env, &server, json!({"apiKeyCommand": command}));
        assert_not_contains(
            &env.run_hame(&["-p", "go"]).code(3).assert_stderr_contains(expected_message).get_stderr(),
            FAKE_API_KEY,
        );
    }
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn project_key_command_requires_trust() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(
        ".hame/settings.json",
        json!({"providers": {"anthropic": {"apiKeyCommand": "touch ran"}}}).to_string(),
    );
    env.run_hame(&["-p", "go"]).success();
    assert!(!env.has_path("../home/ran") && server.get_last_request().headers["x-api-key"] == FAKE_API_KEY);
}

#[test]
fn claude_code_environment_variables_are_applied() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.remove_var("ANTHROPIC_API_KEY")
        .set_var("ANTHROPIC_CUSTOM_HEADERS", "Authorization: Bearer a:b\r\nX-Team: one\\nX-Unit: two");
    let names = [("sonnet[1m]", "claude-sonnet-5-6"), ("us.anthropic.claude-opus-5-6", "us.anthropic.claude-opus-5-6")];
    for (alias, model) in names {
        env.set_var("ANTHROPIC_MODEL", alias).run_hame(&["-p", "go"]).success();
        assert_eq!(server.get_last_request().body["model"], model);
    }
    let headers = server.get_last_request().headers;
    assert_eq!([&headers["authorization"], &headers["x-team"], &headers["x-unit"]], ["Bearer a:b", "one", "two"]);
    env.run_hame(&["-p", "go", "--model", "claude-haiku-5-5"]).success();
    assert_eq!(server.get_last_request().body["model"], "claude-haiku-5-5");
    env.run_hame(&["-p", "go", "--base-url", &server.url, "--protocol", "messages", "--model", "m"]).success();
    assert!(!server.get_last_request().headers.contains_key("x-team"));
}

#[test]
fn stored_key_for_other_base_url_is_reported_and_not_sent() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    server.add_json_route("/v1/models", json!({"data": []}));
    env.remove_var("ANTHROPIC_API_KEY")
        .build_hame_command(&["login", "anthropic"])
        .stdin(FAKE_API_KEY)
        .assert()
        .success();
    let other_server = MockServer::start([build_text_reply("ok")]);
    let expected_message = format!("the stored key belongs to {}", server.url);
    env.set_var("ANTHROPIC_BASE_URL", &other_server.url)
        .run_hame(&["-p", "go"])
        .code(3)
        .assert_stderr_contains(&expected_message);
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), &expected_message);
    assert_eq!(other_server.count_requests() + other_server.get_non_completion_requests().len(), 0);
}
