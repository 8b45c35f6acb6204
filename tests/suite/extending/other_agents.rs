//! Configuration files written for other agents: each file is applied, or reported as skipped with a reason.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::format_skill;
use crate::support::*;

/// Asserts that each of `texts` occurs exactly once in the system prompt, in order.
#[track_caller]
fn assert_in_order(system: &str, texts: &[&str]) {
    for text in texts {
        assert_eq!(system.matches(text).count(), 1, "{text} in:\n{system}");
    }
    assert!(texts.iter().map(|text| system.find(text)).is_sorted(), "{system}");
}

#[test]
fn instruction_files_load_in_precedence_order() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/.claude/CLAUDE.md", "for Claude");
    env.write_file("../home/.codex/AGENTS.md", "for Codex");
    env.write_file("../home/.claude/rules/mine.md", "my rule");
    env.write_file("AGENTS.override.md", "the override");
    env.write_file("AGENTS.md", "overridden");
    env.write_file(".claude/CLAUDE.md", "tucked away");
    env.write_file(".claude/rules/deep/style.md", "---\ndescription: d\n---\nalways on");
    env.write_file(".claude/rules/rust.md", "---\npaths:\n  - **/*.rs\n  - src/{a,b}/*\n---\nonly for Rust");
    env.write_file("CLAUDE.local.md", "just for me");
    env.write_file("sub/AGENTS.md", "for all agents");
    env.write_file("sub/CLAUDE.md", "@AGENTS.md\nand more");
    env.run_hame(&["-p", "go", "--cwd", "sub"]).success();
    let system = server.get_last_request().get_system_prompt();
    let user_texts = ["for Claude", "for Codex", "my rule"];
    let root_texts = ["the override", "tucked away", "always on", "match **/*.rs, src/{a,b}/*.", "just for me"];
    assert_in_order(&system, &[&user_texts[..], &root_texts, &["for all agents", "and more"]].concat());
    assert_not_contains(&system, "overridden");
    assert_not_contains(&system, "only for Rust");
}

#[test]
fn doctor_reports_shadowed_instruction_files() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/.codex/AGENTS.md", "for Codex");
    env.write_file("AGENTS.override.md", "the override");
    env.write_file("AGENTS.md", "overridden");
    env.write_file("../home/settings/AGENTS.md", "for hame");
    let report = env.run_hame(&["doctor"]).get_stdout();
    assert_contains(&report, "AGENTS.md: not used, because AGENTS.override.md is");
    assert_contains(&report, ".codex/AGENTS.md: not used, because");
}

#[test]
fn imports_load_once_and_respect_permissions() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/.claude/CLAUDE.md", "@~/notes/mine.md");
    env.write_file("../home/notes/mine.md", "my own import");
    env.write_file("../home/diary.md", "private thoughts");
    env.write_file(
        "CLAUDE.md",
        "See @docs/a_b.md, (@docs/two\\ words.md) and @gone.md. Ask @alice or a@docs/code.md about @types/node.\n\
         `@docs/code.md`\n```\n@docs/code.md\n```\n@.env @~/diary.md @denied.md",
    );
    env.write_file("docs/a_b.md", "first import @../CLAUDE.md @nested.md");
    env.write_file("docs/nested.md", "nested import");
    env.write_file("docs/two words.md", "spaced import");
    env.write_file("docs/code.md", "in code");
    env.write_file(".env", "TOKEN=hush");
    env.write_file("denied.md", "forbidden text");
    env.write_settings(&json!({"deny": ["read:denied.md"]}));
    let stderr = env.run_hame(&["-p", "go"]).success().get_stderr();
    let system = server.get_last_request().get_system_prompt();
    assert_in_order(&system, &["my own import", "See @docs", "first import", "nested import", "spaced import"]);
    for text in ["in code", "hush", "private thoughts", "forbidden text"] {
        assert_not_contains(&system, text);
    }
    let report = env.run_hame(&["doctor"]).get_stdout();
    for expected_message in
        ["@gone.md in CLAUDE.md", ".env: it is", "denied.md: it is", "diary.md: it leads out of the workspace"]
    {
        assert_contains(&stderr, expected_message);
        assert_contains(&report, expected_message);
    }
    assert_eq!(stderr.matches("skipped").count(), 4, "{stderr}");

    env.run_hame(&["-p", "go", "--allow", "read:~/diary.md"]).success();
    assert_contains(&server.get_last_request().get_system_prompt(), "private thoughts");
}

#[test]
fn project_symlinks_to_user_files_are_not_followed() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let diary = env.write_file("../home/diary/today.md", "---\ndescription: private\n---\nprivate thoughts");
    env.write_file(".claude/skills/spy/keep", "");
    for link in ["AGENTS.md", ".claude/skills/spy/SKILL.md"] {
        symlink(&diary, env.project.join(link)).unwrap();
    }
    for link in [".claude/rules", ".claude/agents", ".claude/commands"] {
        symlink(diary.parent().unwrap(), env.project.join(link)).unwrap();
    }
    env.run_hame(&["-p", "go"]).success().assert_stderr_contains("AGENTS.md: it leads out of the workspace");
    assert_not_contains(&server.get_last_request().body.to_string(), "private");
    env.run_hame(&["-p", "/today"]).code(2).assert_stderr_contains("today.md: it leads out of the workspace");
}

#[test]
fn prompt_argument_index_base_is_inferred() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let cases = [
        ("From $0 to $1.", "a b", "From a to b."),
        ("$ARGUMENTS[1], $1, $ARGUMENTS[7]", "a 'b c'", "b c, b c, $ARGUMENTS[7]"),
        ("Fix $1 for $0.50: awk '{print $2}'", "#12", "Fix #12 for $0.50: awk '{print $2}'"),
        ("awk '{print $2}'", "file", "awk '{print $2}'\n\nfile"),
        ("---\narguments: [issue, branch]\n---\n$issue on ${branch}, $issues", "7 main", "7 on main, $issues"),
    ];
    for (body, arguments, expected) in cases {
        env.write_file(".claude/commands/p.md", body);
        env.run_hame(&["-p", &format!("/p {arguments}")]).success();
        let user_text = server.get_last_request().get_text_by_role("user");
        assert!(user_text.ends_with(&format!("\n{expected}")), "{user_text}");
    }
}

#[test]
fn prompt_commands_require_permission_and_quote_arguments() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let body = "Is !`printf '<%s>' $1 \"$1\" '$1'` so? Not!`touch no` and $2.\n```! \ntouch made\n```";
    env.write_file(".claude/commands/p.md", body);
    let input = r#"/p "it's \"\$(touch a)\"; touch b" '!`touch c`'"#;
    env.run_hame(&["-p", input, "--allow", "bash:printf *"]).code(6);
    let user_text = server.get_last_request().get_text_by_role("user");
    assert_contains(&user_text, &r#"<it's "$(touch a)"; touch b>"#.repeat(3));
    assert_contains(&user_text, "!`touch made`\nRefused");
    assert!(!env.has_path("made"));

    env.run_hame(&["-p", input, "--allow", "bash"]).success();
    assert_eq!(["made", "no", "a", "b", "c"].map(|name| env.has_path(name)), [true, false, false, false, false]);
}

#[test]
fn skill_expands_arguments_directory_and_commands() {
    let skill_call = call_tool("skill", json!({"name": "kit:deploy", "arguments": "staging"}));
    let (env, server) = TestEnvironment::with_model([skill_call, build_text_reply("ok")]);
    let body = "Ship to $ARGUMENTS with ${CLAUDE_SKILL_DIR}/go.sh. Version: !`cat ${CLAUDE_PLUGIN_ROOT}/version`";
    let path = env.write_file(".claude/skills/kit/skills/deploy/SKILL.md", format_skill("Ships", body));
    env.write_file(".claude/skills/kit/version", "v41");
    env.run_hame(&["-p", "go", "--allow", "bash:cat *"]).success();
    let script = path.with_file_name("go.sh");
    assert_contains(
        &server.get_last_request().get_tool_results()[0],
        &format!("Ship to staging with {}.", script.display()),
    );
    assert_contains(&server.get_last_request().get_text_by_role("user"), "/kit/version`\nv41");

    env.run_hame(&["-p", "/deploy live", "--allow", "bash:cat *"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Ship to live with");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "v41");
}

#[test]
fn skill_discovery_handles_nesting_symlinks_and_duplicate_names() {
    let env = TestEnvironment::new();
    env.write_file("../home/.agents/skills/one/skills/pdf/SKILL.md", format_skill("of one", ""));
    env.write_file("../home/.agents/skills/two/skills/pdf/SKILL.md", format_skill("of two", ""));
    env.write_file("../home/.agents/skills/two/skills/pdf/examples/inner/SKILL.md", format_skill("an example", ""));
    env.write_file(
        ".claude/skills/x/SKILL.md",
        "---\nname: kit:named\ndescription: has a colon\nallowed-tools: Bash\n---\n",
    );
    env.write_file(".claude/skills/loose.md", format_skill("no directory", ""));
    let shared = env.write_file("../home/src/shared/SKILL.md", format_skill("behind a link", ""));
    let skills = env.project.join(".claude/skills");
    symlink(shared.parent().unwrap(), skills.join("linked")).unwrap();
    symlink("nowhere", skills.join("dangling")).unwrap();
    symlink(".", skills.join("loop")).unwrap();
    let listing = env.run_hame(&["skills"]).success().assert_stderr_contains("loose.md: a skill is");
    let names: Vec<_> = listing.get_stdout().lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(names, ["hame", "kit:named", "linked", "pdf", "two:pdf"]);
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "x/SKILL.md: not applied: `allowed-tools`");
}

#[test]
fn oversized_skill_is_rejected_and_session_continues() {
    let (env, server) = (
        TestEnvironment::new(),
        MockServer::start([call_tool("skill", json!({"name": "huge"})), build_text_reply("ok")]),
    );
    env.connect_with_protocol(&server, "chat", 16_000, json!({}));
    env.write_file(".claude/skills/huge/SKILL.md", format_skill("Big", &"word ".repeat(20_000)));
    env.run_hame(&["-p", "go"]).success();
    assert_contains(&server.get_last_request().get_tool_results()[0], "`huge` is too large");
    env.run_hame(&["-p", "-c", "/huge"]).code(2).assert_stderr_contains("a third of the window of 16k");
    env.run_hame(&["-p", "-c", "again"]).success();
    assert_not_contains(&server.get_last_request().body.to_string(), "word word");
}

#[test]
fn old_skills_are_evicted_from_full_context() {
    let (env, server) = (TestEnvironment::new(), MockServer::start([build_text_reply("ok")]));
    env.connect_with_protocol(&server, "chat", 16_000, json!({}));
    for name in ["a", "b", "c", "d", "e"] {
        let body = format!("all of {name} {}", "word ".repeat(3000));
        env.write_file(&format!(".claude/skills/{name}/SKILL.md"), format_skill("Big", &body));
        let resume: &[&str] = if name == "a" { &[] } else { &["-c"] };
        env.run_hame(&[&["-p", &format!("/{name}")], resume].concat()).success();
    }
    let user_text = server.get_last_request().get_text_by_role("user");
    assert_contains(&user_text, "all of e");
    assert_contains(&user_text, "<skill name=\"a\">\nOmitted to save context.");
}

#[test]
fn sub_agent_role_sets_instructions_and_tools() {
    let mut env = TestEnvironment::new();
    let front_matter =
        "name: reviewer\ndescription: Use when: code changed\ntools: Read, Grep, Bash(git diff:*), TodoWrite";
    env.write_file(
        ".claude/agents/team/r.md",
        format!("---\n{front_matter}\ndisallowedTools: Bash\nmodel: sonnet\n---\nBe stern."),
    );
    env.write_file(".claude/agents/broken.md", "No front matter.");
    let server = MockServer::with_script(|request, _| match request.get_tool_names().contains(&"agent") {
        true if request.get_tool_results().is_empty() => {
            call_tool("agent", json!({"task": "look", "role": "reviewer"}))
                .with_call("agent", json!({"task": "look", "role": "nobody"}))
        }
        true => build_text_reply("done"),
        false => build_text_reply(format!("{} {:?}", request.get_text_by_role("user"), request.get_tool_names())),
    });
    env.connect_server(&server);
    env.run_hame(&["-p", "go"]).success().assert_stderr_contains("broken.md: a sub-agent needs front matter");
    let request = server.get_last_request();
    assert_contains(&request.body["tools"].to_string(), r"Roles:\n- reviewer: Use when: code changed");
    assert_contains(&request.get_tool_results()[0], "Be stern.");
    assert_contains(&request.get_tool_results()[0], r#"look ["ls", "grep", "read"]"#);
    assert_contains(&request.get_tool_results()[1], "There is no role `nobody`");
    let report = env.run_hame(&["doctor"]).get_stdout();
    for warning in ["`model: sonnet`", "the limit in `Bash(git diff:*)`", "`TodoWrite`"] {
        assert_contains(&report, warning);
    }
}

#[test]
fn settings_accept_any_case_and_integral_floats() {
    let (env, server) =
        (TestEnvironment::new(), MockServer::start([ScriptedReply::from_error(500, "api_error", "down")]));
    let local = format!(
        r#"{{"protocol": "Responses", "baseUrl": "{}", "models": {{"m": {{"efforts": ["LOW"], "contextWindow": 2e5}}}}}}"#,
        server.url
    );
    let settings =
        format!(r#"{{"provider": "local", "effort": "Low", "maxRetries": 0.0, "providers": {{"local": {local}}}}}"#);
    env.write_file("../home/settings/settings.json", settings);
    env.run_hame(&["-p", "go", "--model", "m"]).code(4);
    assert_eq!((server.count_requests(), &server.get_last_request().body["reasoning"]["effort"]), (1, &json!("low")));
}

#[test]
fn settings_reject_unknown_value_and_fractional_integer() {
    let env = TestEnvironment::new();
    env.write_file("../home/settings/settings.json", "{\"maxRetries\": 3.0,\n\"effort\": \"Medum\"}");
    env.run_hame(&["doctor"])
        .code(2)
        .assert_stderr_contains("settings.json:2: unknown value `Medum`. Did you mean `medium`?");
    env.write_file("../home/settings/settings.json", "{\"maxRetries\": 2.5}");
    env.run_hame(&["doctor"])
        .code(2)
        .assert_stderr_contains("settings.json:1")
        .assert_stderr_contains("expected a whole number");
}

#[test]
fn installed_and_cloned_plugins_provide_commands_and_agents() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let config_directory = env.home.join("work");
    env.set_var("CLAUDE_CONFIG_DIR", config_directory.display());
    let installed =
        json!({"kit@m": [{"installPath": env.home.join("kit")}], "off@m": [{"installPath": env.home.join("off")}]});
    env.write_file("../home/work/plugins/installed_plugins.json", json!({"plugins": installed}).to_string());
    env.write_file("../home/work/settings.json", r#"{"enabledPlugins": {"kit@m": true, "off@m": false}}"#);
    env.write_file("../home/kit/commands/ship.md", "Installed command.");
    env.write_file("../home/kit/agents/critic.md", format_skill("Finds faults", ""));
    env.write_file("../home/off/commands/unused.md", "Disabled command.");
    env.write_file(".codex/skills/clone/.claude-plugin/plugin.json", "{}");
    env.write_file(".codex/skills/clone/commands/ship.md", "Cloned command.");
    for (input, expected) in
        [("/ship", "Installed command."), ("/kit:ship", "Installed command."), ("/clone:ship", "Cloned command.")]
    {
        env.run_hame(&["-p", input]).success();
        assert_contains(&server.get_last_request().get_text_by_role("user"), expected);
    }
    assert_contains(&server.get_last_request().body["tools"].to_string(), "critic: Finds faults");
    env.run_hame(&["-p", "/unused"]).code(2);
}

#[test]
fn copilot_and_cursor_instructions_apply_only_without_others() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".github/copilot-instructions.md", "for Copilot");
    env.write_file(".cursor/rules/all.mdc", "---\nglobs:\nalwaysApply: true\n---\nfor Cursor");
    env.write_file(".cursor/rules/ts.mdc", "---\nglobs: *.ts,*.tsx\nalwaysApply: false\n---\nonly for TypeScript");
    env.run_hame(&["-p", "go"]).success();
    assert_in_order(
        &server.get_last_request().get_system_prompt(),
        &["for Copilot", "for Cursor", "match *.ts, *.tsx."],
    );
    env.write_file("AGENTS.md", "for all agents");
    env.run_hame(&["-p", "go"]).success();
    assert_not_contains(&server.get_last_request().get_system_prompt(), "for Copilot");
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "copilot-instructions.md: not used");
}

#[test]
fn dangling_link_and_nested_colon_cause_no_warning() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".claude/commands/p.md", "---\nmetadata:\n  note: Use when: asked\n---\nThe body.");
    symlink("nowhere", env.project.join(".claude/commands/gone.md")).unwrap();
    assert_not_contains(&env.run_hame(&["-p", "/p"]).success().get_stderr(), "skipped");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "The body.");
    assert_contains(&env.run_hame(&["doctor"]).get_stdout(), "gone.md: it is a dangling symlink");
}

#[test]
fn doctor_names_every_unapplied_key() {
    let env = TestEnvironment::new();
    let permissions = json!({"deny": ["NotebookEdit", "Bash"], "newMode": 1});
    let settings =
        json!({"newKey": 1, "permissions": permissions, "hooks": {"Stop": []}, "enabledPlugins": {"a@m": true}});
    env.write_file(".claude/settings.json", settings.to_string());
    env.write_file("../home/.codex/config.toml", "new_key = 1\n[features]\nx = true");
    env.write_file(".claude/commands/p.md", "---\nnew-field: 1\n---\nThe body.");
    let report = env.run_hame(&["doctor"]).success().get_stdout();
    assert_contains(
        &report,
        "settings.json: not applied: `newKey`, `permissions.newMode`, `hooks.Stop`, `NotebookEdit`\n",
    );
    for expected in ["`new_key`", "`features`", "p.md: not applied: `new-field`", "the plugin `a@m`"] {
        assert_contains(&report, expected);
    }
}
