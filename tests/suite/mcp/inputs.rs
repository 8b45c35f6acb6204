//! Argument conversion, elicitation and resource links.

use super::*;

#[test]
fn string_arguments_are_converted_to_schema_types() {
    let mut env = create_single_server_environment();
    let properties = json!({
        "offset": {"type": "integer"},
        "force": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
        "zip": {"type": ["string", "integer"]},
        "invalid": {"type": "integer"},
        "cyclic": {"$ref": "#/properties/cyclic"},
    });
    let schema = json!({"properties": properties, "$defs": {"point": {"properties": {"x": {"type": "number"}}}}});
    env.write_file("s.list", json!({"tools": [{"name": "count", "inputSchema": schema}]}).to_string());
    let sent = json!({"offset": "-3", "force": "True", "points": r#"[{"x": "1.5"}]"#, "zip": "123", "invalid": "1.5", "cyclic": "1"});
    run_mcp_steps(&mut env, [&format!("s/count {sent}")]);
    let expected =
        json!({"offset": -3, "force": true, "points": [{"x": 1.5}], "zip": "123", "invalid": "1.5", "cyclic": "1"});
    assert_contains(&env.read_file("s.log"), &expected.to_string());
}

#[test]
fn resource_is_read_only_with_approval() {
    let mut env = create_single_server_environment();
    let step = r#"s/resources:read {"uri": "a://4"}"#;
    let server = connect_mcp_model(&mut env, &[step]);
    env.run_hame(&["-p", "go"]);
    assert_not_contains(&server.get_last_request().get_tool_results()[0], "linked text");
    let server = connect_mcp_model(&mut env, &[step]);
    env.run_hame(&["-p", "go", "--allow", "mcp:s/resources:read"]).success();
    assert_eq!(server.get_last_request().get_tool_results(), ["[a://4]\nlinked text"]);
}

fn create_form_environment() -> TestEnvironment {
    let env = create_single_server_environment();
    let schema = json!({"properties": {"replicas": {"type": "integer"}, "force": {"type": "boolean"}}, "required": ["replicas"]});
    env.write_file("form.json", json!({"message": "Deploy?", "requestedSchema": schema}).to_string());
    env
}

#[test]
fn elicitation_asks_user_for_each_field() {
    for (step, log_file) in [("s/form", "s.log"), ("s/confirm", "s.replies")] {
        let mut env = create_form_environment();
        let _server = connect_mcp_model(&mut env, &[step]);
        let terminal = env.start_repl("line", &["--allow", "mcp"]);
        terminal.send_keys("go\r").wait_for_text("MCP server `s` asks: Deploy?").send_keys("30\r");
        terminal.wait_for_text("force (optional)").send_keys("yes\r").wait_for_text("done");
        assert_contains(&env.read_file(log_file), r#"{"action":"accept","content":{"replicas":30,"force":true}}"#);
    }
}

#[test]
fn elicitation_is_declined_without_user() {
    let mut env = create_form_environment();
    assert_eq!(run_mcp_steps(&mut env, ["s/form", "s/confirm"]), ["submitted", "confirmed"]);
    assert_contains(&env.read_file("s.replies"), r#"{"action":"decline"}"#);
}
