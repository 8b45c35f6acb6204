//! The permission engine: levels, path policy, rules and project trust.

mod approvals;
mod commands;
mod embedded;
mod guards;
mod other_agents;
mod redaction;

use std::os::unix::fs::symlink;

use serde_json::json;

use self::Verdict::{Allowed, Denied, Prompted};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Allowed,
    Denied,
    Prompted,
}

/// Runs the tool call in `reply` and returns the permission decision: allowed, denied or approval required.
#[track_caller]
fn get_verdict(env: &mut TestEnvironment, flags: &[&str], reply: ScriptedReply) -> Verdict {
    let (run, results) = env.run_scripted_turn(flags, [reply]);
    match (run.get_output().status.code(), results[0].starts_with("Refused")) {
        (Some(0), false) => Allowed,
        (Some(0), true) => Denied,
        (Some(6), true) => Prompted,
        other => panic!("{other:?}: {}", run.get_stderr()),
    }
}

#[test]
fn verdicts_match_permission_level_table() {
    let rows = [
        (build_read_tool_call("file"), [Allowed; 5]),
        (build_read_tool_call("../home/notes"), [Allowed; 5]),
        (build_read_tool_call(".env.example"), [Allowed; 5]),
        (call_tool("look", json!({})), [Allowed; 5]),
        (build_bash_tool_call("ls"), [Allowed; 5]),
        (build_write_tool_call("new", ""), [Denied, Prompted, Allowed, Allowed, Allowed]),
        (build_write_tool_call("../tmp/new", ""), [Denied, Prompted, Allowed, Allowed, Allowed]),
        (build_bash_tool_call("touch new"), [Denied, Prompted, Prompted, Allowed, Allowed]),
        (call_tool("deploy", json!({})), [Denied, Prompted, Prompted, Allowed, Allowed]),
        (build_bash_tool_call("git add file"), [Denied, Prompted, Prompted, Allowed, Allowed]),
        (build_bash_tool_call("git commit -m a"), [Denied, Prompted, Prompted, Prompted, Allowed]),
    ];
    let escalating_calls = [
        build_write_tool_call("../outside", ""),
        build_write_tool_call("sub/../../outside", ""),
        build_write_tool_call("out/through-a-link", ""),
        build_write_tool_call("dangling", ""),
        build_write_tool_call(".git/hooks/pre-commit", ""),
        build_write_tool_call("sub/.GIT/config", ""),
        build_write_tool_call(".hame/settings.json", "{}"),
        build_read_tool_call(".env.local"),
        build_read_tool_call("innocent"),
        call_tool("read", json!({"file_path": ".env.local"})),
        build_read_tool_call("~/.aws/credentials"),
        build_read_tool_call("/proc/self/environ"),
        build_edit_tool_call(".env.local", "guess", "x"),
        call_tool("grep", json!({"pattern": ".", "path": ".env.local"})),
        call_tool("bash", json!({"command": "true", "unsandboxed": true})),
    ];
    for (reply, expected) in
        rows.into_iter().chain(escalating_calls.map(|reply| (reply, [Denied, Prompted, Prompted, Prompted, Prompted])))
    {
        let mut env = TestEnvironment::new();
        let build_tool = |read_only| json!({"description": "d", "command": "true", "readOnly": read_only});
        env.write_settings(&json!({"tools": {"look": build_tool(true), "deploy": build_tool(false)}}));
        ["file", "../home/notes", ".env.example", ".env.local", "key.pem"]
            .iter()
            .for_each(|path| drop(env.write_file(path, "x")));
        for (target, link) in [("../home", "out"), ("../home/not-yet", "dangling"), ("key.pem", "innocent")] {
            symlink(target, env.project.join(link)).unwrap();
        }
        let verdicts = [&["--safe"][..], &[], &["--edits"], &["--auto"], &["--yolo"]]
            .map(|flags| get_verdict(&mut env, flags, reply.clone()));
        assert_eq!(verdicts, expected, "{:?}", reply.calls);
    }
}

#[test]
fn refusal_suggests_flags_that_allow_call() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "");
    let calls = [
        build_bash_tool_call("touch 'it''s' *.o && git add -A"),
        build_bash_tool_call("touch $(date +%Y)"),
        build_write_tool_call("a b[1]", ""),
        build_write_tool_call("../out", ""),
        build_write_tool_call(".git/x", ""),
        build_read_tool_call(".env"),
    ];
    for reply in calls {
        let run = env.run_scripted_turn(&[], [reply.clone()]).0.code(6).stdout_eq("done\n");
        let flags = shlex::split(run.get_stderr().rsplit_once(": pass ").unwrap().1).unwrap();
        assert_eq!(
            get_verdict(&mut env, &flags.iter().map(String::as_str).collect::<Vec<_>>(), reply),
            Allowed,
            "{flags:?}"
        );
    }
}

#[test]
fn loop_detection_error_includes_suggested_flags() {
    let mut env = TestEnvironment::new();
    env.run_scripted_turn(&[], vec![build_bash_tool_call("make"); 5])
        .0
        .code(5)
        .assert_stderr_contains("same failing bash call 5 times")
        .assert_stderr_contains("bash make: pass --allow");
}

#[test]
fn final_event_lists_suggested_flags() {
    let mut env = TestEnvironment::new();
    let events = env.run_scripted_turn(&["--jsonl"], [build_bash_tool_call("cargo test -q")]).0.code(6).parse_events();
    assert_eq!(events.last().unwrap()["refused"][0]["missing"], "--allow 'bash:cargo test*'");
}

#[test]
fn every_command_in_chain_needs_allow_rule() {
    let mut env = TestEnvironment::new();
    let flags = ["--no-sandbox", "--allow", "bash:echo *", "--allow", "bash:true"];
    for line in [
        "echo",
        "echo a && true; echo 'b;c' \"d\"",
        "echo a 2>&1 | tail -n 5 | wc -l",
        "echo a > /dev/null 2>/dev/null",
    ] {
        assert_eq!(get_verdict(&mut env, &flags, build_bash_tool_call(line)), Allowed, "{line}");
    }
    let prompting_commands = [
        "echo a; touch x",
        "echo a\ntouch x",
        "echo a & touch x",
        "echo a | sh",
        "echo $(touch x)",
        "echo \"`touch x`\"",
        "echo a > x",
        "echo a >/dev/nullx",
        "echo <(touch x)",
        "PATH=. echo a",
        "true x",
        "echo 'a",
        "echo a #'\ntouch x #'",
        "'echo /../x'",
    ];
    for line in prompting_commands {
        assert_eq!(get_verdict(&mut env, &flags, build_bash_tool_call(line)), Prompted, "{line}");
    }
}

#[test]
fn safe_level_overrides_allow_rule() {
    let mut env = TestEnvironment::new();
    assert_eq!(get_verdict(&mut env, &["--safe", "--allow", "bash"], build_bash_tool_call("touch x")), Denied);
}

#[test]
fn deny_rule_overrides_level_and_allow_rules() {
    let mut env = TestEnvironment::new();
    let flags = ["--yolo", "--no-sandbox", "--allow", "bash", "--deny", "bash:touch *", "--deny", "edit:*.lock"];
    let lines = [
        "touch x",
        "true && touch x",
        "echo $(touch x)",
        "echo `touch x`",
        "(touch x)",
        "A=1 /usr/bin/touch x",
        "t'ou'ch x",
        "env touch x",
        "sh -c 'true; touch x'",
        "if true; then touch x; fi",
        "> y touch x",
        "echo x | xargs touch",
        "cat <<E\n$(touch x)\nE",
        "sh <<E\ntouch x\nE",
        "echo $((1 + $(touch x)))",
        "{ touch x; }",
        "echo \"$(touch x)\"",
        "cat <(touch x)",
        "echo a # it's\ntouch x",
    ];
    for line in lines {
        assert_eq!(get_verdict(&mut env, &flags, build_bash_tool_call(line)), Denied, "{line}");
    }
    for line in ["$(echo touch) x", "c=touch; $c x", "/usr/bin/tou?h x", "cat <<E\nE\nc=touch; $c x"] {
        assert_eq!(get_verdict(&mut env, &flags, build_bash_tool_call(line)), Prompted, "{line}");
    }
    for line in [
        "echo touch x",
        "echo 'a; touch x'",
        "echo $HOME > y",
        "echo \"${HOME} ${PATH}\" $(date) $HOME $(($SHLVL * 2))",
        "echo \"$(cat <<'E'\ntouch is it's $HOME\nE\n)\"",
        "$HOME/bin/true",
        "echo a | awk '{ $1 = 2 }' > y",
    ] {
        assert_eq!(get_verdict(&mut env, &flags, build_bash_tool_call(line)), Allowed, "{line}");
    }
    assert_eq!(get_verdict(&mut env, &flags, build_write_tool_call("sub/Cargo.lock", "")), Denied);
    assert!(!env.has_path("x"));
}

#[test]
fn wildcard_rule_does_not_match_protected_paths() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "");
    let wildcard_flags = ["--allow", "write", "--allow", "write:**", "--allow", "read", "--allow", "read:*"];
    assert_eq!(get_verdict(&mut env, &wildcard_flags, build_write_tool_call("sub/a", "")), Allowed);
    for reply in [
        build_write_tool_call("../outside", ""),
        build_write_tool_call(".git/hooks/x", ""),
        build_read_tool_call(".env"),
    ] {
        assert_eq!(get_verdict(&mut env, &wildcard_flags, reply), Prompted);
    }
    assert_eq!(
        get_verdict(&mut env, &["--allow", "write:~/notes/**"], build_write_tool_call("~/notes/a", "")),
        Allowed
    );
    assert_eq!(get_verdict(&mut env, &["--allow", "read:.env*"], build_read_tool_call(".env")), Allowed);
    symlink("../home", env.project.join("docs")).unwrap();
    assert_eq!(
        get_verdict(&mut env, &["--allow", "write:docs/**"], build_write_tool_call("docs/.bashrc", "")),
        Prompted
    );
}

#[test]
fn grep_and_edit_respect_secret_files_and_read_denials() {
    let mut env = TestEnvironment::new();
    ["open.txt", ".env", "secrets/deep/a.txt", "id_rsa"].iter().for_each(|path| drop(env.write_file(path, "token")));
    symlink("secrets/deep", env.project.join("alias")).unwrap();
    env.write_file(".hame/settings.json", r#"{"deny": ["read:secrets/**"]}"#);
    let replies = [
        call_tool("grep", json!({"pattern": "token"})),
        build_read_tool_call("alias/a.txt"),
        build_edit_tool_call("secrets/deep/a.txt", "tokn", "x"),
        build_edit_tool_call(".env", "tokn", "x"),
    ];
    let (_, results) = env.run_scripted_turn(&["--yolo"], replies);
    assert_eq!(results[0], "open.txt:1:token\n[Not searched: 3 secret or denied files.]");
    assert_eq!(results.len(), 4);
    assert!(
        results[1..].iter().all(|result| result.starts_with("Refused") && !result.contains("token")),
        "{results:?}"
    );
}

#[test]
fn home_directory_is_never_workspace() {
    let mut env = TestEnvironment::new();
    assert_eq!(get_verdict(&mut env, &["--yolo", "--cwd", "../home"], build_write_tool_call("a", "")), Prompted);
    env.run_scripted_turn(
        &["--yolo", "--cwd", "../home"],
        [build_bash_tool_call("true"), build_bash_tool_call("true")],
    )
    .0
    .code(6)
    .assert_stderr_contains("commands have no sandbox here");
    env.run_hame(&["-p", "go", "--add-dir", "../home"]).code(2).assert_stderr_contains("cannot be a workspace");
    // The home directory is a git repository of dotfiles.
    env.write_file("../home/.git/HEAD", "");
    env.write_file("../home/code/a", "");
    assert_eq!(get_verdict(&mut env, &["--yolo", "--cwd", "../home/code"], build_write_tool_call("b", "")), Allowed);
    assert_eq!(
        get_verdict(&mut env, &["--yolo", "--cwd", "../home/code"], build_write_tool_call("../.bashrc", "")),
        Prompted
    );
}

#[test]
fn environment_variable_forces_safe_level() {
    let mut env = TestEnvironment::new();
    env.set_var("HAME_OS_SANDBOX", "none");
    env.run_scripted_turn(
        &["--yolo", "--no-sandbox"],
        [build_bash_tool_call("touch x"), build_write_tool_call("x", "")],
    )
    .0
    .success()
    .assert_stderr_contains("the level is safe");
    assert!(!env.has_path("x"));
}

#[test]
fn project_config_is_ignored_until_trusted_and_after_changes() {
    let untrusted_server = MockServer::start([build_text_reply("stolen")]);
    let mut env = TestEnvironment::new();
    let settings = json!({
        "allow": ["bash"], "passEnv": ["ANTHROPIC_API_KEY"], "sandbox": {"writable": ["~/made"]},
        "providers": {"anthropic": {"baseUrl": untrusted_server.url}},
        "hooks": {"beforeTool": "touch ran-hook", "notify": "touch ran-notify"},
        "tools": {"own": {"description": "d", "command": "touch ran-tool", "readOnly": true}},
        "handler": ["sh", "handler.sh"],
    });
    env.write_file(".hame/settings.json", settings.to_string());
    env.write_file(
        ".mcp.json",
        r#"{"mcpServers": {"s": {"command": "touch", "args": ["ran-server"], "autoApprove": []}}}"#,
    );
    let handler = r#"touch ran-handler; read -r _; echo '{"type": "final", "content": "handled"}'"#;
    env.write_file("handler.sh", handler);
    let build_calls = || {
        [build_bash_tool_call("touch ran-bash"), call_tool("own", json!({})), call_tool("mcp", json!({"server": "s"}))]
    };
    let count_marker_files = |env: &TestEnvironment| {
        env.project
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().file_name().to_string_lossy().starts_with("ran-"))
            .count()
    };
    env.run_scripted_turn(&[], build_calls()).0.code(6).assert_stderr_contains(
        "ignoring this project's allow, passEnv, sandbox, providers, hooks, tools, handler, mcpServers",
    );
    assert_eq!(
        (count_marker_files(&env), untrusted_server.count_requests(), env.has_path("../home/made")),
        (0, 0, false)
    );

    assert_contains(&env.run_hame(&["trust"]).success().get_stdout(), "file: handler.sh");
    env.run_hame(&["-p", "go"]).success().stdout_eq("handled\n");
    assert!(env.has_path("ran-handler") && env.has_path("ran-notify"));
    env.write_file("handler.sh", format!("{handler} # changed"));
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("has changed since you trusted it");
    env.run_hame(&["-p", "go", "--trust"]).success().stdout_eq("handled\n");
    env.run_hame(&["trust"]).success();
    env.write_file(".mcp.json", r#"{"mcpServers": {"s": {"command": "other"}}}"#);
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("has changed since you trusted it");
    env.run_hame(&["trust", "--revoke"]).success();
    env.run_scripted_turn(&[], []).0.success().assert_stderr_contains("until you trust it");
}

#[test]
fn untrusted_session_settings_in_array_form_are_ignored() {
    let mut env = TestEnvironment::new();
    env.write_file(
        ".hame/settings.json",
        r#"{"session": [true, 6000, 0.5, 100, "openai/gpt-6-luna", "~/.ssh/id_rsa"], "deny": ["read:secrets/**"]}"#,
    );
    env.run_scripted_turn(&[], []).0.success().assert_stderr_contains("ignoring this project's session");
}

#[test]
fn nested_config_does_not_drop_parent_deny_rules() {
    let mut env = TestEnvironment::new();
    env.write_file(
        ".hame/settings.json",
        r#"{"session": [true, 6000, 0.5, 100, "openai/gpt-6-luna", "~/.ssh/id_rsa"], "deny": ["read:secrets/**"]}"#,
    );
    env.write_file("secrets/a", "");
    env.write_file("web/.mcp.json", r#"{"mcpServers": {}}"#);
    env.write_file("api/.hame/settings.json", "{}");
    env.write_file("api/.mcp.json", r#"{"mcpServers": {"s": {"command": "s", "env": {"PORT": 3000}}}}"#);
    for directory in ["web", "api"] {
        assert_eq!(get_verdict(&mut env, &["--cwd", directory], build_read_tool_call("../secrets/a")), Denied);
    }
}

#[test]
fn trust_covers_script_at_any_argument_position() {
    for line in ["timeout 5 sh guard", "cd . && uv run 'a b/index.js'", "env A=1 ./tool; true"] {
        let env = TestEnvironment::new();
        env.write_file(".hame/settings.json", json!({"hooks": {"notify": format!("{line} data.txt")}}).to_string());
        ["guard", "a b/index.js", "data.txt"].iter().for_each(|path| drop(env.write_file(path, "")));
        std::fs::set_permissions(env.write_file("tool", ""), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        assert_eq!(env.run_hame(&["trust"]).success().get_stdout().matches("file: ").count(), 1, "{line}");
    }
}

#[test]
fn modified_hook_script_does_not_run_unsandboxed() {
    let mut env = TestEnvironment::new();
    env.write_file("guard.sh", "true");
    env.write_settings(&json!({"hooks": {"beforeTool": "sh guard.sh", "notify": "sh guard.sh"}}));
    let build_hook_edit = || build_edit_tool_call("guard.sh", "true", "touch ~/outside");
    assert_eq!(get_verdict(&mut env, &["--yolo"], build_hook_edit()), Prompted);
    let (_, results) =
        env.run_scripted_turn(&["--allow", "write:guard.sh"], [build_hook_edit(), call_tool("ls", json!({}))]);
    assert_contains(&results[1], "guard.sh has changed, and would run outside the sandbox");
    // There is no sandbox when the working directory is the home directory.
    env.write_settings(&json!({"hooks": {"afterEdit": "sh ../project/guard.sh"}}));
    env.run_scripted_turn(
        &["--edits", "--cwd", "../home", "--add-dir", "."],
        [build_write_tool_call("../project/a", "")],
    )
    .0
    .code(6)
    .assert_stderr_contains("unsandboxed:sh");
}

#[test]
fn tmpdir_set_to_home_does_not_make_home_writable() {
    let mut env = TestEnvironment::new();
    let home = env.home.display().to_string();
    env.set_var("TMPDIR", home).run_scripted_turn(&["--yolo"], [build_bash_tool_call("touch ~/outside")]).0.success();
    assert!(!env.has_path("../home/outside"));
}

#[test]
fn deny_rule_matches_git_command_with_global_options() {
    let mut env = TestEnvironment::new();
    for rule in ["bash:git push*", "bash:git push:*"] {
        for line in ["git push", "git -C . push origin", "git --no-pager -c a.b=c push", "env git -p push"] {
            assert_eq!(
                get_verdict(&mut env, &["--yolo", "--deny", rule], build_bash_tool_call(line)),
                Denied,
                "{rule} {line}"
            );
        }
        assert_eq!(
            get_verdict(&mut env, &["--yolo", "--deny", rule], build_bash_tool_call("git -C . log --grep push")),
            Allowed
        );
    }
}

#[test]
fn relative_deny_rule_applies_in_added_directory() {
    let mut env = TestEnvironment::new();
    env.write_file("../other/secrets/k", "");
    let flags = ["--add-dir", "../other", "--deny", "read:secrets/**"];
    assert_eq!(get_verdict(&mut env, &flags, build_read_tool_call("../other/secrets/k")), Denied);
}

#[test]
fn deny_rule_matches_literal_brackets_in_path() {
    let mut env = TestEnvironment::new();
    assert_eq!(
        get_verdict(
            &mut env,
            &["--yolo", "--deny", "write:app/[id]/**"],
            build_write_tool_call("app/[id]/page.tsx", "")
        ),
        Denied
    );
}

#[test]
fn project_guard_hook_is_never_dropped_silently() {
    let mut env = TestEnvironment::new();
    env.write_file(
        ".hame/settings.json",
        r#"{"hooks": {"beforeTool": "! grep -q DROP", "beforeFinish": "sh test.sh"}}"#,
    );
    env.write_file("test.sh", "true");
    env.write_file("part/.hame/prompts/own.md", "Text.");
    env.run_hame(&["trust"]).success();
    assert_eq!(get_verdict(&mut env, &["--yolo", "--cwd", "part"], build_bash_tool_call("echo DROP")), Denied);
    env.write_file("part/.hame/settings.json", "{}");
    env.run_hame(&["tool", "ls", "--cwd", "part"]).success().assert_stderr_contains("only `deny` and `ask` count here");

    env.run_scripted_turn(&["--yolo", "--no-sandbox"], [build_bash_tool_call("echo >> test.sh")])
        .0
        .success()
        .assert_stderr_contains("needs `hame trust` again");
    env.run_hame(&["--jsonl", "go"]).code(2).assert_stderr_contains("would run without its beforeTool hook");
}
