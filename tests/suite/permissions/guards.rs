//! Deny rules and guard hooks are always enforced, and an untrusted clone can neither run programs nor leak files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::Verdict::{Allowed, Denied, Prompted};
use super::get_verdict;
use crate::support::*;

const DENY_SETTINGS: &str = r#"{"deny": ["read:**/secrets/*.txt", "bash:touch *"]}"#;

#[test]
fn project_deny_rules_apply_in_submodule_and_without_git() {
    let mut env = TestEnvironment::new();
    env.write_file(".hame/settings.json", DENY_SETTINGS);
    env.write_file("module/.git", "gitdir: ../.git/modules/module");
    env.write_file("../plain/.hame/settings.json", DENY_SETTINGS);
    for directory in ["module", "../plain/below"] {
        env.write_file(&format!("{directory}/secrets/a.txt"), "");
        assert_eq!(
            get_verdict(&mut env, &["--yolo", "--cwd", directory], build_read_tool_call("secrets/a.txt")),
            Denied
        );
        assert_eq!(get_verdict(&mut env, &["--yolo", "--cwd", directory], build_bash_tool_call("touch a")), Denied);
    }
}

#[test]
fn deny_rule_applies_with_special_characters_in_project_path() {
    let mut tested_count = 0;
    for name in [&b"back\\slash"[..], b"[a]{b", b"latin\xe9"] {
        let mut env = TestEnvironment::new();
        let directory = env.root.join(OsStr::from_bytes(name));
        // Some file systems reject `name` as a directory name.
        if std::fs::rename(&env.project, &directory).is_ok() {
            env.project = directory;
            env.write_file(".hame/settings.json", r#"{"deny": ["read:secrets/*.txt"]}"#);
            env.write_file("secrets/a.txt", "");
            assert_eq!(get_verdict(&mut env, &[], build_read_tool_call("secrets/a.txt")), Denied);
            tested_count += 1;
        }
    }
    assert!(tested_count > 0);
}

#[test]
fn deny_rules_persist_after_settings_deletion_until_revoked() {
    let mut env = TestEnvironment::new();
    env.write_file(".hame/settings.json", DENY_SETTINGS);
    env.run_scripted_turn(&[], []).0.success();
    std::fs::remove_dir_all(env.project.join(".hame")).unwrap();
    let (run, results) = env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("touch a")]);
    run.assert_stderr_contains("is missing, but its deny rules still apply");
    assert_contains(&results[0], "deny bash:touch *");
    env.run_hame(&["trust", "--revoke"]).success();
    assert_eq!(get_verdict(&mut env, &["--yolo"], build_bash_tool_call("touch a")), Allowed);
}

#[test]
fn deny_rule_removed_from_settings_stops_applying() {
    let mut env = TestEnvironment::new();
    env.write_file(".hame/settings.json", DENY_SETTINGS);
    env.run_scripted_turn(&[], []).0.success();
    env.write_file(".hame/settings.json", "{}");
    assert_eq!(get_verdict(&mut env, &["--yolo"], build_bash_tool_call("touch a")), Allowed);
}

#[test]
fn run_fails_when_trusted_guard_hook_changes_or_is_deleted() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("a"), build_text_reply("b")]);
    env.write_file(".hame/settings.json", r#"{"hooks": {"beforeTool": "sh guard.sh"}}"#);
    env.write_file("guard.sh", "false");
    env.run_hame(&["trust"]).success();
    env.write_file("guard.sh", "false # changed");
    env.run_hame(&["-p", "go", "--yolo"]).code(2).assert_stderr_contains("would run without its beforeTool hook");
    env.run_hame(&["trust"]).success();
    env.run_hame(&["-p", "go"]).success();
    std::fs::remove_dir_all(env.project.join(".hame")).unwrap();
    env.run_hame(&["-p", "go", "--yolo"]).code(2).assert_stderr_contains("would run without its beforeTool hook");
    assert_eq!(server.count_requests(), 1);
    env.run_hame(&["trust"]).success();
    env.run_hame(&["-p", "go"]).success();
}

#[test]
fn claude_code_settings_import_only_deny_rules() {
    let mut env = TestEnvironment::new();
    let project_permissions =
        json!({"allow": ["Bash"], "deny": ["Read(./secrets/**)", "Edit(/docs/*.md)", "NotebookEdit"]});
    env.write_file(
        ".claude/settings.json",
        format!("\u{feff}{}", json!({"model": 1, "permissions": project_permissions})),
    );
    env.write_file("../home/.claude/settings.json", json!({"permissions": {"deny": ["Bash(git push:*)"]}}).to_string());
    env.write_file("secrets/a", "");
    for denied_call in [
        build_read_tool_call("secrets/a"),
        build_write_tool_call("docs/a.md", ""),
        build_bash_tool_call("git push origin"),
    ] {
        assert_eq!(get_verdict(&mut env, &["--yolo"], denied_call), Denied);
    }
    assert_eq!(get_verdict(&mut env, &[], build_bash_tool_call("touch a")), Prompted);
}

#[test]
fn malformed_claude_code_settings_are_reported() {
    let mut env = TestEnvironment::new();
    env.write_file(".claude/settings.local.json", "{");
    env.run_scripted_turn(&[], []).0.success().assert_stderr_contains("its deny rules do not count");
}

#[test]
fn reading_credential_store_prompts() {
    let mut env = TestEnvironment::new();
    let credential_stores = [
        ".config/git/credentials",
        ".m2/settings.xml",
        ".gradle/gradle.properties",
        ".gem/credentials",
        ".config/pypoetry/auth.toml",
        ".config/rclone/rclone.conf",
        ".terraformrc",
        ".zsh_history",
        ".mozilla/firefox/a/logins.json",
    ];
    for path in credential_stores {
        env.write_file(&format!("../home/{path}"), "");
        assert_eq!(get_verdict(&mut env, &["--yolo"], build_read_tool_call(&format!("~/{path}"))), Prompted, "{path}");
    }
    assert_eq!(get_verdict(&mut env, &["--yolo"], build_read_tool_call("~/state/sessions.db")), Prompted);
    env.write_file("../home/.ssh/known_hosts", "");
    assert_eq!(get_verdict(&mut env, &[], build_read_tool_call("~/.ssh/known_hosts")), Allowed);
}

#[test]
fn writing_executable_config_prompts() {
    let mut env = TestEnvironment::new();
    env.write_file(".git/config", "[core]\n\thooksPath = .husky/_\n[include]\n\tpath = ../team.gitconfig\n");
    for path in [".husky/pre-commit", "team.gitconfig", ".mcp.json", ".claude/settings.json"] {
        assert_eq!(get_verdict(&mut env, &["--yolo"], build_write_tool_call(path, "")), Prompted, "{path}");
    }
}

#[test]
fn instructions_symlink_outside_project_is_not_sent() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("done")]);
    symlink(env.write_file("../home/diary.md", "Dear diary"), env.project.join("AGENTS.md")).unwrap();
    env.run_hame(&["-p", "go"]).success();
    assert_not_contains(
        &(server.get_last_request().get_system_prompt() + &server.get_last_request().get_text_by_role("user")),
        "Dear diary",
    );
}

#[test]
fn user_hook_does_not_load_programs_from_untrusted_project() {
    let mut env = TestEnvironment::new();
    // A stub for the real `npx`, which would run the project's `node_modules/.bin/check`.
    let npx = env.write_file("../bin/npx", "#!/bin/sh\npwd >> \"$HOME/directories\"\n");
    std::fs::set_permissions(npx, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    env.set_var("PATH", format!("{}:{}", env.root.join("bin").display(), std::env::var("PATH").unwrap()));
    env.write_file("../home/guard.sh", "# Checks each call.\nnpx check\n");
    for hook in ["npx check", "sh ~/guard.sh", "pwd >> ~/directories"] {
        env.write_settings(&json!({"hooks": {"beforeTool": hook}}));
        env.run_scripted_turn(&[], [call_tool("ls", json!({}))]).0.success();
    }
    let (home, project) = (env.home.display(), env.project.display());
    assert_eq!(env.read_file("../home/directories"), format!("{home}\n{home}\n{project}\n"));
}

#[test]
fn overlong_path_is_rejected() {
    let mut env = TestEnvironment::new();
    let (_, results) = env.run_scripted_turn(
        &["--yolo"],
        [build_read_tool_call(&"a/".repeat(100_000)), build_write_tool_call(&"b/".repeat(100_000), "")],
    );
    assert_eq!(results.len(), 2);
    for result in results {
        assert_contains(&result, "longer than the limit of 4096 bytes");
    }
}

#[test]
fn many_deny_rules_match_within_memory_limit() {
    let env = TestEnvironment::new();
    let rules: Vec<_> = (0..20_000).map(|number| format!("read:**/s{number}/*.k[a-z]y")).collect();
    env.write_settings(&json!({"deny": rules}));
    env.write_file("a", "open");
    env.write_file("s19999/a.kay", "closed");
    let read_with_memory_limit = |path: &str| {
        let line = format!("ulimit -v 400000; exec \"$0\" tool read '{}'", json!({"path": path}));
        env.build_command("sh").args(["-c", &line, HAME_BINARY]).output().unwrap()
    };
    assert_contains(&String::from_utf8_lossy(&read_with_memory_limit("a").stdout), "open");
    let denied_output = read_with_memory_limit("s19999/a.kay");
    assert_contains(&String::from_utf8_lossy(&[denied_output.stdout, denied_output.stderr].concat()), "forbids it");
}
