//! Bedrock, Vertex and Foundry. Every cloud CLI is a script, and every address is a mock server.

use std::os::unix::fs::PermissionsExt;

use super::*;

const AWS_SECRET: &str = "made-up-aws-secret-0123456789";
const AWS_TOKEN: &str = "made-up-session-token-0123456789";
const ACCESS_TOKEN: &str = "made-up-access-token-0123456789";

/// Returns an environment in which `cloud` is selected and served by `server`, and in which the cloud CLIs fail.
fn select_cloud(cloud: &str, server: &MockServer) -> TestEnvironment {
    let mut env = TestEnvironment::new();
    for program in ["aws", "gcloud", "az"] {
        install_cli(&env, program, "echo 'not signed in' >&2; exit 1");
    }
    let search_path = format!("{}:{}", env.home.join("bin").display(), std::env::var("PATH").unwrap());
    let base_path = match cloud {
        "VERTEX" => "/v1",
        "FOUNDRY" => "/anthropic/",
        _ => "",
    };
    env.set_var("PATH", search_path)
        .set_var("AWS_EC2_METADATA_DISABLED", "true")
        .set_var("METADATA_SERVER_DETECTION", "none")
        .set_var("ANTHROPIC_VERTEX_PROJECT_ID", "my-project")
        .set_var(&format!("CLAUDE_CODE_USE_{cloud}"), "1")
        .set_var(&format!("ANTHROPIC_{cloud}_BASE_URL"), format!("{}{base_path}", server.url));
    env
}

/// Installs `script` as `program`. Each run appends its arguments to `~/calls`.
fn install_cli(env: &TestEnvironment, program: &str, script: &str) {
    let path =
        env.write_file(&format!("../home/bin/{program}"), format!("#!/bin/sh\necho \"$*\" >> ~/calls\n{script}\n"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn set_aws_keys(env: &mut TestEnvironment) {
    env.set_var("AWS_ACCESS_KEY_ID", "MADEUPKEYID").set_var("AWS_SECRET_ACCESS_KEY", AWS_SECRET);
    env.set_var("AWS_SESSION_TOKEN", AWS_TOKEN);
}

fn install_aws_cli(env: &TestEnvironment, expiration: &str) {
    let credentials = json!({
        "Version": 1, "AccessKeyId": "EXPORTEDID", "SecretAccessKey": AWS_SECRET, "SessionToken": AWS_TOKEN, "Expiration": expiration,
    });
    install_cli(env, "aws", &format!("echo '{credentials:#}'"));
}

#[test]
fn selected_cloud_replaces_anthropic_for_claude_models() {
    let cases: [(&[&str], &str); 5] = [
        (&[], "eu.anthropic.claude-opus-5-6"),
        (&["--model", "sonnet"], "eu.anthropic.claude-sonnet-5-6"),
        (&["--model", "haiku"], "my-haiku"),
        (&["--model", "claude-haiku-4-5"], "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
        (&["--model", "arn:aws:bedrock:eu-west-1:1:profile/a"], "arn:aws:bedrock:eu-west-1:1:profile%2Fa"),
    ];
    let [server, anthropic] = [(); 2].map(|()| MockServer::start([build_text_reply("Héllo")]));
    let mut env = select_cloud("BEDROCK", &server);
    env.connect_server(&anthropic);
    env.set_var("AWS_BEARER_TOKEN_BEDROCK", ACCESS_TOKEN).set_var("AWS_REGION", "eu-west-1");
    env.set_var("ANTHROPIC_DEFAULT_HAIKU_MODEL", "my-haiku");
    for (flags, expected_model) in cases {
        env.run_hame(&[&["-p", "go"], flags].concat()).success().stdout_eq("Héllo\n");
        let RecordedRequest { path, headers, .. } = server.get_last_request();
        assert_eq!(path, format!("/model/{expected_model}/invoke-with-response-stream"));
        assert_eq!((&headers["authorization"], headers.get("x-api-key")), (&format!("Bearer {ACCESS_TOKEN}"), None));
    }
    assert_eq!((anthropic.count_requests(), server.get_non_completion_requests().len()), (0, 0));
}

#[test]
fn misconfigured_cloud_fails_instead_of_using_anthropic() {
    let cases = [
        ("BEDROCK", "", "`aws configure export-credentials --format process` gave no credentials"),
        ("VERTEX", "", "not signed in"),
        ("VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID", "vertex has no project"),
        ("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", "set ANTHROPIC_FOUNDRY_RESOURCE"),
    ];
    let server = MockServer::start([build_text_reply("ok")]);
    for (cloud, unset_variable, expected_message) in cases {
        let mut env = select_cloud(cloud, &server);
        env.remove_var(unset_variable).connect_server(&server);
        env.run_hame(&["-p", "go", "--model", "claude-opus-5-6"]).failure().assert_stderr_contains(expected_message);
    }
    assert_eq!(server.count_requests(), 0);
}

#[test]
fn cloud_is_selected_by_claude_code_user_settings() {
    let server = MockServer::start([build_bash_tool_call("cat token.txt"), build_text_reply("ok")]);
    let mut env = select_cloud("BEDROCK", &server);
    env.remove_var("CLAUDE_CODE_USE_BEDROCK").connect_server(&server);
    let variables =
        json!({"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_REGION": "sa-east-1", "AWS_BEARER_TOKEN_BEDROCK": ACCESS_TOKEN});
    env.write_file("../home/.claude/settings.json", json!({"env": variables}).to_string());
    env.write_file("token.txt", ACCESS_TOKEN);
    env.run_hame(&["-p", "go", "--yolo"]).success();
    assert_contains(&server.get_last_request().path, "/global.anthropic.claude-opus-5-6/");
    assert_contains(&server.get_last_request().get_tool_results()[0], "hidden");
}

#[test]
fn aws_keys_are_hidden_from_commands_only_when_bedrock_is_in_use() {
    let replies = [
        build_bash_tool_call("echo \"[${AWS_SECRET_ACCESS_KEY:+set}${AWS_SESSION_TOKEN:+set}]\""),
        build_text_reply("ok"),
    ];
    let server = MockServer::start([replies.clone(), replies].concat());
    let mut env = select_cloud("BEDROCK", &server);
    set_aws_keys(&mut env);
    env.connect_server(&server);
    env.run_hame(&["-p", "go", "--yolo"]).success();
    assert_contains(&server.get_last_request().get_tool_results()[0], "[]");
    env.remove_var("CLAUDE_CODE_USE_BEDROCK").run_hame(&["-p", "go", "--yolo"]).success();
    assert_eq!(server.get_last_request().path, "/v1/messages");
    assert_contains(&server.get_last_request().get_tool_results()[0], "[setset]");
    env.run_hame(&["-p", "go", "--provider", "bedrock"]).code(3).assert_stderr_contains("CLAUDE_CODE_USE_BEDROCK=1");
}

#[test]
fn aws_profile_provides_region_and_static_keys() {
    let server = MockServer::start([build_text_reply("ok")]);
    let mut env = select_cloud("BEDROCK", &server);
    let config = "\u{feff}[default]\r\nregion=us-west-2\r\n[profile  work] # team\r\nRegion = eu-north-1 ; near\r\ns3 =\r\n  region = x\r\n";
    env.write_file("../home/.aws/config", config);
    env.write_file(
        "../home/.aws/credentials",
        format!("[work]\naws_access_key_id = FILEID\naws_secret_access_key={AWS_SECRET}"),
    );
    env.set_var("AWS_PROFILE", "work").run_hame(&["-p", "go"]).success();
    let authorization = &server.get_last_request().headers["authorization"];
    assert_contains(authorization, "Credential=FILEID/");
    assert_contains(authorization, "/eu-north-1/bedrock/aws4_request");
}

#[test]
fn aws_cli_credentials_are_cached_until_rejected_and_are_redacted() {
    let expired_error =
        ScriptedReply::from_body(403, r#"{"message": "The security token included in the request is expired"}"#);
    let server = MockServer::start([build_read_tool_call("leak.txt"), expired_error, build_text_reply("ok")]);
    let mut env = select_cloud("BEDROCK", &server);
    env.write_file(
        "../home/.aws/config",
        "[profile admin]\nrole_arn = arn\naws_access_key_id = a\naws_secret_access_key = b",
    );
    env.write_file("leak.txt", format!("{AWS_SECRET} {AWS_TOKEN}"));
    install_aws_cli(&env, "2999-01-01T00:00:00+00:00");
    env.set_var("AWS_PROFILE", "admin").run_hame(&["-p", "go"]).success();
    assert_eq!(
        env.read_file("../home/calls"),
        "configure export-credentials --format process --profile admin\n".repeat(2)
    );
    assert_eq!(server.get_last_request().headers["x-amz-security-token"], AWS_TOKEN);
    assert_not_contains(&server.get_last_request().body.to_string(), "made-up");
}

#[test]
fn expiring_aws_credentials_are_renewed_before_use() {
    let server = MockServer::start([call_tool("ls", json!({})), build_text_reply("ok")]);
    let env = select_cloud("BEDROCK", &server);
    install_aws_cli(&env, "2000-01-01T00:00:00Z");
    env.run_hame(&["-p", "go"]).success();
    assert_eq!(env.read_file("../home/calls").lines().count(), 2);
}

#[test]
fn bedrock_stream_exception_is_classified() {
    let build_exception = |kind, message| {
        let headers = [(":message-type", "exception"), (":exception-type", kind)];
        ScriptedReply::from_body(200, streams::encode_event_frame(&headers, &json!({"message": message})))
    };
    let server = MockServer::start([
        build_exception("throttlingException", "Too many tokens, try again in 1ms"),
        build_exception("validationException", "Malformed input"),
    ]);
    let mut env = select_cloud("BEDROCK", &server);
    set_aws_keys(&mut env);
    env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains("bedrock: HTTP 400: Malformed input");
    assert_eq!(server.count_requests(), 2);
}

#[test]
fn corrupt_bedrock_frame_fails() {
    let mut frame = streams::encode_event_frame(&[], &json!({"bytes": ""}));
    frame[14] ^= 1;
    for (body, expected_message) in [(frame, "invalid checksum"), (vec![0xff; 20], "invalid length")] {
        let server = MockServer::start([ScriptedReply::from_body(200, body)]);
        let mut env = select_cloud("BEDROCK", &server);
        set_aws_keys(&mut env);
        env.run_hame(&["-p", "go"]).code(4).assert_stderr_contains(expected_message);
    }
}

#[test]
fn bedrock_regional_model_costs_ten_percent_more() {
    let server = MockServer::start([ScriptedReply { input_tokens: Some(100_000), ..build_text_reply("ok") }]);
    let mut env = select_cloud("BEDROCK", &server);
    set_aws_keys(&mut env);
    for (model, expected_cost) in [("global.anthropic.claude-opus-5-6", 0.40002), ("opus", 0.440022)] {
        let run = env.run_hame(&["--jsonl", "go", "--model", model]).success();
        assert_not_contains(&run.get_stdout(), "not in the catalog");
        assert_cost_eq(&run.parse_events().last().unwrap()["usage"]["cost_usd"], expected_cost);
    }
}

#[test]
fn vertex_and_foundry_use_cli_access_tokens() {
    let vertex_path =
        "/v1/projects/my-project/locations/global/publishers/anthropic/models/claude-opus-5-6:streamRawPredict";
    for (cloud, program, expected_path) in
        [("VERTEX", "gcloud", vertex_path), ("FOUNDRY", "az", "/anthropic/v1/messages")]
    {
        let server = MockServer::start([call_tool("ls", json!({})).with_thinking("hm"), build_text_reply("ok")]);
        let env = select_cloud(cloud, &server);
        install_cli(&env, program, &format!("echo {ACCESS_TOKEN}"));
        env.run_hame(&["-p", "go"]).success().stdout_eq("ok\n");
        let RecordedRequest { path, headers, body, .. } = server.get_last_request();
        assert_eq!((path.as_str(), headers.get("x-api-key")), (expected_path, None));
        assert_eq!(headers["authorization"], format!("Bearer {ACCESS_TOKEN}"));
        assert_eq!(body["tools"][0]["eager_input_streaming"], true);
        assert_eq!(env.read_file("../home/calls").lines().count(), 1);
    }
}

#[test]
fn gateway_with_skipped_auth_receives_no_cloud_credential() {
    let server = MockServer::start([build_text_reply("ok")]);
    let mut env = select_cloud("BEDROCK", &server);
    set_aws_keys(&mut env);
    env.set_var("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "true").run_hame(&["-p", "go"]).success();
    assert_eq!(server.get_last_request().headers.get("authorization"), None);
}

#[test]
fn doctor_checks_only_selected_cloud() {
    let server = MockServer::start([build_text_reply("ok")]);
    let mut env = select_cloud("BEDROCK", &server);
    set_aws_keys(&mut env);
    let path = "/model/us.anthropic.claude-opus-5-6/invoke";
    server.add_route(path, ScriptedReply::from_body(400, r#"{"message": "messages: Field required"}"#));
    let report = env.run_hame(&["doctor"]).get_stdout();
    assert_contains(&report, "from AWS_ACCESS_KEY_ID): answers");
    assert_contains(&report, "not set up (CLAUDE_CODE_USE_VERTEX)");
    server.add_route(path, ScriptedReply::from_body(403, r#"{"Message": "No access"}"#));
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "HTTP 403: No access. Check that the model is enabled");
    assert!(!env.home.join("calls").exists());
}

#[test]
fn claude_aliases_resolve_on_anthropic() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    for (alias, expected_id) in
        [("sonnet", "claude-sonnet-5-6"), ("Opus[1m]", "claude-opus-5-6"), ("anthropic/haiku", "claude-haiku-5-5")]
    {
        env.run_hame(&["-p", "go", "--model", alias]).success();
        assert_eq!(server.get_last_request().body["model"], expected_id);
    }
}

#[test]
#[ignore = "needs Node and the packages of tests/node"]
fn requests_match_official_cloud_sdks() {
    let arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc";
    let cases = [
        ("BEDROCK", "", "us.anthropic.claude-opus-5-6"),
        ("BEDROCK", "", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("BEDROCK", "", arn),
        ("BEDROCK", "AWS_BEARER_TOKEN_BEDROCK", "us.anthropic.claude-opus-5-6"),
        ("VERTEX", "", "claude-haiku-4-5@20251001"),
        ("FOUNDRY", "ANTHROPIC_FOUNDRY_API_KEY", "claude-opus-5-6"),
        ("FOUNDRY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN", "claude-opus-5-6"),
    ];
    for (cloud, key_variable, model) in cases {
        let server = MockServer::start([call_tool("ls", json!({})).with_thinking("Hm."), build_text_reply("Héllo")]);
        let mut env = select_cloud(cloud, &server);
        set_aws_keys(&mut env);
        install_cli(&env, "gcloud", &format!("echo {ACCESS_TOKEN}"));
        if !key_variable.is_empty() {
            env.set_var(key_variable, ACCESS_TOKEN);
        }
        env.set_var("CLOUD_ML_REGION", "us-east5").run_hame(&["-p", "gö", "--model", model]).success();
        let actual = server.get_last_request();
        env.write_file("request.json", json!({"headers": actual.headers, "body": actual.body}).to_string());
        env.run_node_script("cloud-sdks.js", &[cloud, model, ACCESS_TOKEN]);
        assert_eq!(server.count_requests(), 3);
        let expected = server.get_last_request();
        assert_eq!((&actual.path, &actual.body), (&expected.path, &expected.body));
        let ignored_names = ["user-agent", "connection", "accept-encoding", "accept-language", "sec-fetch-mode"];
        let [actual_headers, expected_headers] = [actual, expected].map(|mut request| {
            request.headers.retain(|name, _| !ignored_names.contains(&name.as_str()));
            request.headers
        });
        assert_eq!(actual_headers, expected_headers, "{cloud} {model}");
    }
}
