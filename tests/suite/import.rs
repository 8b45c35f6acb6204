//! `hame import` and `hame mcp`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const SETTINGS: &str = "../home/settings/settings.json";

fn read_settings(env: &TestEnvironment) -> Value {
    serde_json::from_str(&env.read_file(SETTINGS)).unwrap()
}

#[test]
fn import_without_confirmation_only_shows_plan() {
    let env = TestEnvironment::new();
    let settings =
        json!({"permissions": {"allow": ["Bash(make:*)"]}, "env": {"A": "hidden-value"}, "hooks": {"Stop": []}});
    env.write_file("../home/.claude/settings.json", settings.to_string());
    let report = env.run_hame(&["import"]).success().get_stdout();
    for expected in ["allow: bash:make *", "env.A", "not imported: port it", "Nothing was changed"] {
        assert_contains(&report, expected);
    }
    assert_not_contains(&report, "hidden-value");
    assert!(!env.has_path(SETTINGS));
}

#[test]
fn import_converts_user_configuration_once() {
    let env = TestEnvironment::new();
    let permissions = json!({"allow": ["Edit(/docs/**)", "Read", "mcp__db"], "additionalDirectories": ["~/out"]});
    let settings = json!({"permissions": permissions, "env": {"A": 1, "ANTHROPIC_API_KEY": FAKE_API_KEY}});
    env.write_file("../home/.claude/settings.json", settings.to_string());
    env.write_file(
        "../home/.claude.json",
        r#"{"mcpServers": {"db": {"command": "db-server"}, "own": {"command": "b"}}}"#,
    );
    let config = "[mcp_servers.web]\nurl = 'http://web.invalid'\nbearer_token_env_var = 'T'\ndisabled_tools = ['drop']";
    env.write_file("../home/.codex/config.toml", config);
    env.write_file("../home/.codex/rules/a.rules", "prefix_rule(pattern=['make'], decision='allow')");
    env.write_settings(&json!({"mcpServers": {"own": {"command": "a"}}}));
    env.run_hame(&["import", "--yes"]).success();
    let web = json!({"url": "http://web.invalid", "headers": {"Authorization": "Bearer ${T}"}});
    let expected = json!({
        "allow": ["write:./docs/**", "mcp:db/*", "bash:make *"],
        "deny": ["mcp:web/drop"],
        "sandbox": {"writable": ["~/out"]},
        "env": {"A": "1"},
        "mcpServers": {"own": {"command": "a"}, "db": {"command": "db-server"}, "web": web},
    });
    assert_eq!(read_settings(&env), expected);
    assert_eq!(env.project.join(SETTINGS).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(&env.run_hame(&["import", "--yes"]).success().get_stdout(), "There is nothing to import");
}

#[test]
fn imported_project_rules_apply_without_changing_user_settings() {
    let mut env = TestEnvironment::new();
    env.write_file(".claude/settings.local.json", r#"{"permissions": {"allow": ["Bash(touch:*)", "Edit(/docs/**)"]}}"#);
    env.run_hame(&["import", "--yes"]).success();
    env.run_scripted_turn(&[], [build_bash_tool_call("touch a"), build_write_tool_call("docs/b", "")]).0.success();
    assert_eq!(["a", "docs/b", SETTINGS].map(|path| env.has_path(path)), [true, true, false]);
}

#[test]
fn env_setting_reaches_commands() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"env": {"GREETING": "hello"}}));
    assert_contains(&env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("echo $GREETING")]).1[0], "hello");
}

#[test]
fn mcp_add_list_and_remove_edit_user_settings() {
    let env = TestEnvironment::new();
    env.run_hame(&["mcp", "add", "files", "--env", "A=b=c", "--", "server", "--root", "."]).success();
    env.run_hame(&["mcp", "add", "web", "https://web.invalid/mcp", "--header", "X-Team: one"]).success();
    env.run_hame(&["mcp", "add", "web", "other"]).code(2).assert_stderr_contains("already exists");
    let files = json!({"command": "server", "args": ["--root", "."], "env": {"A": "b=c"}});
    let web = json!({"url": "https://web.invalid/mcp", "headers": {"X-Team": "one"}});
    assert_eq!(read_settings(&env)["mcpServers"], json!({"files": files, "web": web}));
    env.run_hame(&["mcp", "remove", "web"]).success();
    env.run_hame(&["mcp", "remove", "web"]).code(2).assert_stderr_contains("has no server `web`");
    env.run_hame(&["mcp", "list"]).success().stdout_eq("files  server --root .\n");
}
