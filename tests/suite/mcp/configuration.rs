//! MCP server configuration: `.mcp.json`, project trust, working directories and roots.

use super::*;

#[test]
fn project_server_requires_trust_and_receives_only_declared_credentials() {
    let mut env = TestEnvironment::new();
    env.set_var("WORD", "${NOT_AGAIN}; $(touch x)").set_var("EMPTY", "");
    let script = &build_server_config(&env, "", "")["args"][0];
    env.write_file("sub/keep", "");
    let variable_config = json!({
        "type": "stdio", "command": "${SHELL_NAME:-sh}", "args": [script, "s", "", "${WORD} $1 ${a.b}${EMPTY}"],
        "env": {"GIVEN": "${EMPTY:-é}"}, "cwd": "sub", "alwaysAllow": ["another program's key"],
    });
    let credential_config =
        json!({"command": "sh", "args": [script, "k"], "env": {"ANTHROPIC_API_KEY": "${ANTHROPIC_API_KEY}"}});
    env.write_file(".mcp.json", json!({"mcpServers": {"s": variable_config, "k": credential_config}}).to_string());
    env.run_hame(&["tool", "mcp", "server=s"]).code(2).assert_stderr_contains("until you trust it");
    assert!(!env.has_path("sub/s.pids"));
    env.run_hame(&["trust"]).success();
    let expected = ["${NOT_AGAIN}; $(touch x) $1 ${a.b}|é||sub", "||has the key|project"];
    assert_eq!(run_mcp_steps(&mut env, ["s/env", "k/env"]), expected);
}

#[test]
fn user_server_starts_in_project_only_when_arguments_reference_it() {
    let cases = [
        ("../home/settings/settings.json", "", "../home"),
        ("../home/settings/settings.json", "--root=.", "."),
        (".mcp.json", "", "."),
    ];
    for (file, argument, directory) in cases {
        let env = TestEnvironment::new();
        let mut server = build_server_config(&env, "s", argument);
        server.as_object_mut().unwrap().remove("cwd");
        env.write_file(file, json!({"mcpServers": {"s": server}}).to_string());
        if file == ".mcp.json" {
            env.run_hame(&["trust"]).success();
        }
        env.run_hame(&["tool", "mcp", "server=s"]).success();
        assert!(env.has_path(&format!("{directory}/s.pids")), "{file} {argument}");
    }
}

#[test]
fn invalid_mcp_json_entry_skips_only_that_server() {
    let env = TestEnvironment::new();
    let mut valid_config = build_server_config(&env, "s", "");
    valid_config["args"][1] = 3000.into();
    env.write_file(
        ".mcp.json",
        json!({"mcpServers": {"s": valid_config, "odd": {"command": ["a"]}, "none": null}}).to_string(),
    );
    env.run_hame(&["tool", "mcp", "server=s", "--trust"])
        .success()
        .assert_stderr_contains("skipped the server `odd`")
        .assert_stderr_contains("`none`");
}

#[test]
fn malformed_mcp_json_is_reported_with_line_number() {
    let env = TestEnvironment::new();
    env.write_file(".mcp.json", "{\n\"mcpServers\": {");
    env.run_hame(&["tool", "ls"]).success().assert_stderr_contains(".mcp.json:2");
}

#[test]
fn user_server_starts_in_trusted_project() {
    let env = TestEnvironment::new();
    let mut server = build_server_config(&env, "s", "");
    server.as_object_mut().unwrap().remove("cwd");
    env.write_settings(&json!({"mcpServers": {"s": server}}));
    let get_server_directory =
        || env.run_hame(&["tool", "mcp", "server=s", "tool=roots", "--allow", "mcp"]).success().get_stdout();
    assert_eq!(get_server_directory(), "home\n");
    assert_contains(&env.run_hame(&["tool", "mcp", "server=s"]).get_stdout(), "give it absolute paths");
    env.run_hame(&["trust"]).success();
    assert_eq!(get_server_directory(), "project\n");
    assert_not_contains(&env.run_hame(&["tool", "mcp", "server=s"]).get_stdout(), "absolute paths");
    env.run_hame(&["trust", "--revoke"]).success();
    assert_eq!(get_server_directory(), "home\n");
}

#[test]
fn roots_default_to_workspace_unless_arguments_list_paths() {
    let mut env = TestEnvironment::new();
    let notes = env.write_file("../my notés/a", "").parent().unwrap().canonicalize().unwrap();
    let mut explicit_root_config = build_server_config(&env, "own", "");
    explicit_root_config["args"].as_array_mut().unwrap().push(json!(notes));
    let servers = json!({"s": build_server_config(&env, "s", ""), "own": explicit_root_config, "new": build_server_config(&env, "new", "stateless")});
    env.write_settings(&json!({"mcpServers": servers}));
    assert_eq!(run_mcp_steps(&mut env, ["s/roots", "own/roots", "new/wants_roots"]), ["project", "project", "given"]);
    let workspace = json!({"roots": [{"uri": format!("file://{}", env.project.display()), "name": "project"}]});
    assert_contains(&env.read_file("s.log"), r#""capabilities":{"roots":{},"elicitation":{}}"#);
    assert_contains(&env.read_file("s.roots"), &workspace.to_string());
    assert_contains(&env.read_file("new.log"), &format!(r#""inputResponses":{{"r":{workspace}}}"#));
    assert_contains(&env.read_file("own.roots"), r#"/my%20not%C3%A9s","name":"my notés"}]"#);
    assert_not_contains(&env.read_file("own.roots"), "/project");
}

#[test]
fn mcp_json_variants_load_from_project_and_parent_directory() {
    let env = TestEnvironment::new();
    env.write_file("run.sh", include_str!("server.sh"));
    let servers = json!({"s": {"command": "sh", "args": ["run.sh", "s"]}});
    let call_env_tool =
        |directory| env.run_hame(&["tool", "mcp", "server=s", "tool=env", "--allow", "mcp", "--cwd", directory]);
    for form in [json!({"servers": servers, "inputs": []}), servers] {
        env.write_file(".mcp.json", form.to_string());
        env.run_hame(&["trust"]).success();
        call_env_tool(".").success().stdout_eq("|||project\n");
    }
    env.write_file("sub/.hame/settings.json", "{}");
    call_env_tool("sub").code(2).assert_stderr_contains("until you trust it");
    env.run_hame(&["trust", "--cwd", "sub"]).success();
    call_env_tool("sub").success().stdout_eq("|||project\n");
    env.write_file("run.sh", "touch changed");
    call_env_tool("sub").code(2).assert_stderr_contains("until you trust it");
}

#[test]
fn doctor_reports_ignored_mcp_json_and_unsupported_transport() {
    let env = TestEnvironment::new();
    env.write_file("sub/.hame/settings.json", "{}");
    env.write_file("sub/deeper/.mcp.json", "{}");
    env.write_settings(&json!({"mcpServers": {"old": {"type": "websocket", "url": "ws://unused.invalid"}}}));
    let report = env.run_hame(&["doctor", "--cwd", "sub/deeper"]).get_stdout();
    assert_contains(&report, "deeper/.mcp.json: the project is");
    assert_contains(&report, "MCP server `old`: its `type` is `websocket`");
}
