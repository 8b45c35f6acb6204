//! `ask` rules, and the restrictions in Claude Code's and Codex's configuration, which apply without an import.

use serde_json::{Value, json};

use super::Verdict::{Allowed, Denied, Prompted};
use super::get_verdict;
use crate::support::*;

const USER_SETTINGS: &str = "../home/.claude/settings.json";
const MANAGED_SETTINGS: &str = "../managed/managed-settings.json";

fn build_hook_settings(matcher: &str, hook: Value) -> String {
    json!({"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": [hook]}]}}).to_string()
}

fn build_command_hook(matcher: &str, command: &str) -> String {
    build_hook_settings(matcher, json!({"type": "command", "command": command}))
}

fn format_decision_command(decision: &str) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}))
}

#[track_caller]
fn get_command_verdict(env: &mut TestEnvironment, command: &str) -> super::Verdict {
    get_verdict(env, &["--yolo"], build_bash_tool_call(command))
}

#[test]
fn ask_rule_overrides_level_and_allow_rules() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"allow": ["bash"], "ask": ["bash:rm *", "read:notes/**"], "deny": ["bash:rm b"]}));
    env.write_file(".hame/settings.json", r#"{"ask": ["write:*.lock"]}"#);
    env.write_file("notes/a", "private text");
    for (command, expected) in
        [("true && rm a", Prompted), ("cat notes/a", Prompted), ("rm b", Denied), ("touch a", Allowed)]
    {
        assert_eq!(get_command_verdict(&mut env, command), expected, "{command}");
    }
    for call in [build_read_tool_call("notes/a"), build_write_tool_call("a.lock", "")] {
        assert_eq!(get_verdict(&mut env, &["--yolo"], call), Prompted);
    }
    let (_, results) = env.run_scripted_turn(&["--yolo"], [call_tool("grep", json!({"pattern": "private"}))]);
    assert_not_contains(&results[0], "private text");
}

#[test]
fn claude_ask_rules_apply_from_every_scope() {
    for path in [USER_SETTINGS, ".claude/settings.local.json", MANAGED_SETTINGS, "../managed/managed-settings.d/a.json"]
    {
        let mut env = TestEnvironment::new();
        env.write_file(path, r#"{"permissions": {"ask": ["Bash(rm:*)"]}}"#);
        let (run, _) = env.run_scripted_turn(&["--auto"], [build_bash_tool_call("rm a")]);
        run.code(6).assert_stderr_contains("only a person can allow it");
    }
}

#[test]
fn hook_exit_code_and_json_determine_verdict() {
    let mut env = TestEnvironment::new();
    let cases = [
        ("true".to_owned(), Allowed),
        ("exit 1".into(), Allowed),
        ("exit 2".into(), Denied),
        (format!("echo log >&2; {}", format_decision_command("deny")), Denied),
        (format_decision_command("ask"), Prompted),
        (format!("{}; exit 2", format_decision_command("allow")), Denied),
        (r#"echo '{"decision": "block"}'"#.into(), Denied),
        (r#"echo '{"continue": false}'"#.into(), Denied),
        (r#"echo '{"hookSpecificOutput": {"updatedInput": {"command": "true"}}}'"#.into(), Prompted),
    ];
    for (command, expected) in cases {
        env.write_file(USER_SETTINGS, build_command_hook("Bash", &command));
        assert_eq!(get_command_verdict(&mut env, "touch a"), expected, "{command}");
    }
}

#[test]
fn hook_allow_decision_does_not_approve_call() {
    let mut env = TestEnvironment::new();
    env.write_file(USER_SETTINGS, build_command_hook("", &format_decision_command("allow")));
    assert_eq!(get_verdict(&mut env, &[], build_bash_tool_call("touch a")), Prompted);
}

#[test]
fn hook_runs_only_if_matcher_and_condition_match() {
    let mut env = TestEnvironment::new();
    for (matcher, expected) in
        [("*", Denied), ("Edit|Bash", Denied), ("^Ba.*", Denied), ("Bas", Allowed), ("bash", Allowed)]
    {
        env.write_file(USER_SETTINGS, build_command_hook(matcher, "exit 2"));
        assert_eq!(get_command_verdict(&mut env, "true"), expected, "{matcher}");
    }
    env.write_file(USER_SETTINGS, build_hook_settings("Bash", json!({"command": "exit 2", "if": "Bash(rm *)"})));
    assert_eq!(["rm a", "true"].map(|command| get_command_verdict(&mut env, command)), [Denied, Allowed]);
}

#[test]
fn hook_receives_claude_payload_and_model_receives_its_stderr() {
    let mut env = TestEnvironment::new();
    env.write_file(
        USER_SETTINGS,
        build_command_hook("Write", "cat > ~/payload; echo \"in $CLAUDE_PROJECT_DIR\" >&2; exit 2"),
    );
    let (_, results) = env.run_scripted_turn(&["--yolo"], [build_write_tool_call("a.txt", "text")]);
    assert_contains(&results[0], &format!("denied it: in {}", env.project.display()));
    let payload: Value = serde_json::from_str(&env.read_file("../home/payload")).unwrap();
    assert_eq!([&payload["hook_event_name"], &payload["tool_name"]], ["PreToolUse", "Write"]);
    assert_eq!(payload["tool_input"], json!({"file_path": env.project.join("a.txt"), "content": "text"}));
    assert!(!env.has_path("a.txt"));
}

#[test]
fn hook_receives_each_file_of_patch() {
    let env = TestEnvironment::new();
    env.write_file(USER_SETTINGS, build_command_hook("Edit|Write", "if grep -q second.txt; then exit 2; fi"));
    let patch = "*** Begin Patch\n*** Add File: first.txt\n+a\n*** Add File: second.txt\n+b\n*** End Patch";
    let run = env.run_hame(&["tool", "apply_patch", &json!({"patch": patch}).to_string(), "--yolo"]);
    assert_contains(&(run.get_stdout() + &run.get_stderr()), "a PreToolUse hook denied it");
    assert!(!env.has_path("first.txt"));
}

#[test]
fn project_hook_requires_trust_in_its_script() {
    let mut env = TestEnvironment::new();
    env.write_file(".claude/settings.json", build_command_hook("Bash", "sh \"$CLAUDE_PROJECT_DIR\"/guard.sh"));
    env.write_file("guard.sh", "exit 2");
    let (run, _) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("touch a")]);
    run.success().assert_stderr_contains("PreToolUse hooks (these guards are not running)");
    assert!(env.has_path("a"));
    assert_contains(&env.run_hame(&["trust"]).success().get_stdout(), "file: guard.sh");
    assert_eq!(get_command_verdict(&mut env, "touch b"), Denied);
    let calls = [build_read_tool_call("guard.sh"), build_write_tool_call("guard.sh", "")];
    assert_contains(&env.run_scripted_turn(&["--yolo"], calls).1[1], "it changes a file that runs later");
    env.write_file("guard.sh", "true");
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("would run without its PreToolUse hook");
}

#[test]
fn user_hook_does_not_run_script_of_untrusted_project() {
    let mut env = TestEnvironment::new();
    env.write_file(USER_SETTINGS, build_command_hook("Bash", "sh ${CLAUDE_PROJECT_DIR}/guard.sh"));
    env.write_file("guard.sh", "exit 2");
    assert_eq!(get_command_verdict(&mut env, "true"), Allowed);
    env.run_hame(&["trust"]).success();
    assert_eq!(get_command_verdict(&mut env, "true"), Denied);
}

#[test]
fn project_cannot_disable_user_hooks() {
    let mut env = TestEnvironment::new();
    env.write_file(USER_SETTINGS, build_command_hook("Bash", "exit 2"));
    env.write_file(".claude/settings.json", r#"{"disableAllHooks": true}"#);
    assert_eq!(get_command_verdict(&mut env, "true"), Denied);
}

#[test]
fn installed_plugin_hook_runs() {
    let mut env = TestEnvironment::new();
    let installed = json!({"plugins": {"kit@market": [{"installPath": env.home.join("kit")}]}});
    env.write_file("../home/.claude/plugins/installed_plugins.json", installed.to_string());
    env.write_file("../home/kit/hooks/hooks.json", build_command_hook("Bash", "sh ${CLAUDE_PLUGIN_ROOT}/guard.sh"));
    env.write_file("../home/kit/guard.sh", "echo from the plugin >&2; exit 2");
    env.write_file(USER_SETTINGS, r#"{"enabledPlugins": {"kit@market": true}}"#);
    assert_contains(&env.run_scripted_turn(&[], [build_bash_tool_call("true")]).1[0], "from the plugin");
}

#[test]
fn unsupported_guards_are_reported_at_start() {
    let mut env = TestEnvironment::new();
    env.write_file(USER_SETTINGS, build_hook_settings("Bash", json!({"type": "prompt", "prompt": "Is it safe?"})));
    env.write_file(MANAGED_SETTINGS, r#"{"futureRestriction": true}"#);
    env.write_file(".codex/rules/a.rules", "prefix_rule(pattern = COMMAND, decision = 'forbidden')");
    let (run, _) = env.run_scripted_turn(&[], []);
    run.assert_stderr_contains("is not running: its type is `prompt`")
        .assert_stderr_contains("are not applied: futureRestriction")
        .assert_stderr_contains("skipped 1 rule of");
}

#[test]
fn disabled_bypass_mode_limits_level_to_auto() {
    let mut env = TestEnvironment::new();
    env.write_file(MANAGED_SETTINGS, r#"{"permissions": {"disableBypassPermissionsMode": "disable"}}"#);
    let (run, _) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("git commit -m a")]);
    run.code(6).assert_stderr_contains("the level is auto");
}

#[test]
fn rejected_mcp_servers_are_not_offered() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let names = ["rejected-in-settings", "rejected-in-state", "denied-by-policy", "accepted"];
    let servers: Value = names.into_iter().map(|name| (name, json!({"command": "true"}))).collect();
    env.write_file(".mcp.json", json!({"mcpServers": servers}).to_string());
    env.write_file(".claude/settings.local.json", json!({"disabledMcpjsonServers": [names[0]]}).to_string());
    let state = json!({"projects": {env.project.to_str().unwrap(): {"disabledMcpjsonServers": [names[1]]}}});
    env.write_file("../home/.claude.json", state.to_string());
    env.write_file(MANAGED_SETTINGS, json!({"deniedMcpServers": [{"serverName": names[2]}]}).to_string());
    env.run_hame(&["-p", "go", "--trust"]).success();
    let tools = server.get_last_request().body["tools"].to_string();
    assert_eq!(names.map(|name| tools.contains(&format!("- {name}"))), [false, false, false, true]);
}

#[test]
fn codex_rules_deny_and_prompt_but_do_not_allow() {
    let mut env = TestEnvironment::new();
    let rules = "\u{feff}# prefix_rule(pattern = [\"true\"], decision = \"forbidden\")\r\n\
        prefix_rule(\r\n  pattern = [\"git\", [\"push\", 'clean']],\r\n  decision = \"forbidden\",\r\n  \
        justification = \"don't (#1)\",\r\n)\r\nprefix_rule([\"rm\"], decision=\"prompt\")\r\nprefix_rule(pattern=[\"touch\"])";
    env.write_file("../home/.codex/rules/default.rules", rules);
    for (command, expected) in
        [("git push origin", Denied), ("git clean", Denied), ("rm a", Prompted), ("true", Allowed)]
    {
        assert_eq!(get_command_verdict(&mut env, command), expected, "{command}");
    }
    assert_eq!(get_verdict(&mut env, &[], build_bash_tool_call("touch a")), Prompted);
}
