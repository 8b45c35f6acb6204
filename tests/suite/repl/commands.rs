//! Slash commands, which behave identically in every mode. Most tests therefore use line mode over a pipe.

use super::*;
use crate::support::terminal::*;

fn run_piped_repl(env: &TestEnvironment, arguments: &[&str], lines: &[&str]) -> String {
    env.build_hame_command(&[&["--mode", "line"], arguments].concat())
        .stdin(lines.join("\n"))
        .assert()
        .success()
        .get_stdout()
}

#[test]
fn manual_documents_every_slash_command() {
    let help = run_piped_repl(&TestEnvironment::new(), &[], &["/help"]);
    let page = TestEnvironment::new().run_hame(&["help", "repl"]).success().get_stdout().replace("\\|", "|");
    let builtin_section = help.split("Commands\n").nth(1).unwrap().split("Prompts").next().unwrap();
    let usages: Vec<_> = builtin_section.trim().lines().map(|line| line.trim().split("  ").next().unwrap()).collect();
    assert!(usages.len() > 20);
    usages.iter().for_each(|usage| assert_contains(&page, &format!("`{usage}`")));
}

#[test]
fn text_resembling_command_is_sent_as_message() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    run_piped_repl(&env, &[], &["/etc/hosts is odd", "/tmp is full", " /quit"]);
    assert_eq!(server.get_last_request().get_text_by_role("user"), "/etc/hosts is odd\n/tmp is full\n /quit");
}

#[test]
fn invalid_command_prints_suggestion_or_usage() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let stdout = run_piped_repl(&env, &[], &["/modle", "/name", "/undo 0"]);
    assert_eq!(server.count_requests(), 0);
    for expected in ["there is no command /modle. Did you mean `/model`?", "usage: /name NAME", "usage: /undo [N]"] {
        assert_contains(&stdout, expected);
    }
}

#[test]
fn shell_output_prompt_and_skill_are_sent_to_model() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".hame/prompts/greet.md", "Say hello to $1.");
    env.write_file(".hame/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up\n---\nSweep the floor.");
    let stdout = run_piped_repl(&env, &[], &["!echo sum $((20+22))", "/greet Ada", "/tidy"]);
    for expected in ["sum 42", "Say hello to Ada.", "Sweep the floor."] {
        assert_contains(&server.get_last_request().get_text_by_role("user"), expected);
    }
    assert_contains(&stdout, "    sum 42\n");
}

#[test]
fn help_and_completion_menu_show_skill_description() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".hame/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up\n---\nSweep the floor.");
    assert_contains(&run_piped_repl(&env, &[], &["/help"]), "Tidies up");
    env.start_repl("inline", &[]).send_keys("/ti").wait_for_text("▸ /tidy").wait_for_text("Tidies up");
}

#[test]
fn diff_and_undo_work_after_restart() {
    let later_replies = [
        call_tool("write", json!({"path": "b.txt", "content": "b"})),
        build_bash_tool_call("true"),
        build_text_reply("Done."),
    ];
    let (env, _server) = TestEnvironment::with_model(build_edit_replies().into_iter().chain(later_replies));
    env.write_file("a.txt", SAMPLE_TEXT);
    run_piped_repl(&env, UNRESTRICTED_FLAGS, &["change it"]);
    env.write_file("b.txt", "mine");
    let stdout = run_piped_repl(&env, &["-c"], &["/diff", "/undo keep", "/undo"]);
    let expected = [
        "> change it",
        "a.txt +1 -1\n1   first\n2 - the quick brown",
        "restored   a.txt",
        "b.txt: another change overlaps",
    ];
    for expected in expected.into_iter().chain(["there is no turn to undo"]) {
        assert_contains(&stdout, expected);
    }
    assert_eq!([env.read_file("a.txt"), env.read_file("b.txt")], [SAMPLE_TEXT, "mine"]);
}

#[test]
fn plan_is_read_only_and_restores_level() {
    let write = || call_tool("write", json!({"path": "a", "content": ""}));
    let (env, server) = TestEnvironment::with_model([write(), build_text_reply("The plan.")]);
    let stdout = run_piped_repl(&env, &["--edits"], &["/plan add a", "/yolo", "/yolo"]);
    assert!(!env.has_path("a"));
    assert_contains(&server.get_last_request().get_text_by_role("user"), "end with a plan");
    for expected in ["failed write a, refused", "api key, edits, ", "yolo: edits and", "default: edits and"] {
        assert_contains(&stdout, expected);
    }
}

#[test]
fn session_commands_select_history_sent_to_model() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let lines = [
        "one",
        "/name first",
        "/fork",
        "/name second",
        "two",
        "/clear",
        "three",
        "/new",
        "four",
        "/resume first",
        "five",
    ];
    let stdout = run_piped_repl(&env, &[], &[&lines[..], &["/sessions"]].concat());
    let user_texts: Vec<_> = server.get_requests().iter().map(|request| request.get_text_by_role("user")).collect();
    assert_eq!(user_texts, ["one", "one\ntwo", "three", "four", "one\nfive"]);
    assert_contains(&stdout, "first (this one)");
    assert_contains(&stdout, "second");
}

#[test]
fn resume_picker_limits_scripted_sessions() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("The apple answer."), build_text_reply("ok")]);
    run_piped_repl(&env, &[], &["about apples"]);
    run_piped_repl(&env, &[], &["about pears"]);
    (0..6).for_each(|n| drop(env.run_hame(&["-p", &format!("scripted {n}")]).success()));
    for mode in MODES {
        let terminal = env.spawn_in_terminal("xterm", (80, 24), &[HAME_BINARY, "--mode", mode, "--resume"]);
        assert_eq!(
            terminal.wait_for_text("scripted 3").wait_for_text("about pears").get_text().matches("scripted").count(),
            3
        );
        match mode {
            "line" => terminal.send_keys("appl\r").wait_for_text("1. about apples").send_keys("1\r"),
            _ => terminal.send_keys("appl").wait_for_text_removal("pears").send_keys("\r"),
        };
        terminal.wait_for_text("The apple answer.");
    }
}

#[test]
fn model_picker_uses_live_list_and_saves_choice() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        server.add_json_route(
            "/v1/models",
            json!({"data": [{"id": "claude-one"}, {"id": "claude-two"}], "has_more": false}),
        );
        env.write_file("../home/settings/settings.json", "{\n  // mine\n}");
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("/model\r").wait_for_text("anthropic/claude-one");
        terminal
            .submit_line(if mode == "line" { "2" } else { "two" }, "now anthropic/claude-two")
            .submit_line("go", "Heard.");
        assert_eq!(server.get_last_request().body["model"], "claude-two");
        let settings = env.read_file("../home/settings/settings.json");
        assert!(settings.contains("// mine") && settings.contains("anthropic/claude-two"), "{settings}");
    }
}

#[test]
fn provider_and_effort_commands_change_request() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.set_var("OPENAI_API_KEY", FAKE_API_KEY).set_var("OPENAI_BASE_URL", &server.url);
    let stdout = run_piped_repl(&env, &[], &["/auth subscription", "/provider openai", "/effort low", "go", "/auth"]);
    assert_eq!(
        (server.get_last_request().protocol, &server.get_last_request().body["reasoning"]["effort"]),
        ("responses", &json!("low"))
    );
    assert_contains(&stdout, "error: ");
    assert_contains(&stdout, "openai uses: api key");
}

#[test]
fn endpoints_command_updates_settings() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.set_var("OPENAI_API_KEY", FAKE_API_KEY).set_var("OPENAI_BASE_URL", &server.url);
    let lines = ["/endpoints anthropic off", "/endpoints openai max 2", "/endpoints", "/endpoints opnai on"];
    let stdout = run_piped_repl(&env, &["--provider", "openai"], &lines);
    for expected in ["anthropic: off", "at most 2 at once", "Did you mean `openai`?"] {
        assert_contains(&stdout, expected);
    }
    let settings: serde_json::Value = serde_json::from_str(&env.read_file("../home/settings/settings.json")).unwrap();
    assert_eq!(settings["providers"], json!({"anthropic": {"disabled": true}, "openai": {"maxActive": 2}}));
}

#[test]
fn compact_summarizes_history_and_context_reports_summary() {
    let long_reply = "word ".repeat(2000);
    let (env, server) = TestEnvironment::with_model([
        build_text_reply(&long_reply),
        build_text_reply(&long_reply),
        build_text_reply("The handover."),
        build_text_reply("ok"),
    ]);
    let stdout = run_piped_repl(&env, &[], &["one", "two", "/compact the tests", "/context", "three"]);
    assert_contains(&server.get_requests()[2].body.to_string(), "the tests");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "The handover.");
    assert_contains(&stdout, "compacted the conversation from");
    assert_contains(&stdout, "handover summary");
}

#[test]
fn tasks_command_lists_awaits_and_kills_tasks() {
    let lines = ["/bg sleep 600", "/bg echo out$((1+1))", "/tasks wait 2", "/tasks", "/tasks kill 1", "/tasks 9"];
    let stdout = run_piped_repl(&TestEnvironment::new(), &[], &lines);
    for expected in ["\nout2\n", "task 1 is running: sleep 600", "task 1 has ended (killed)", "there is no task 9"] {
        assert_contains(&stdout, expected);
    }
}

#[test]
fn mcp_lists_servers_without_starting_them() {
    let env = TestEnvironment::new();
    env.write_settings(&json!({"mcpServers": {"notes": {"command": "touch", "args": ["started"]}}}));
    assert_contains(&run_piped_repl(&env, &[], &["/mcp"]), "  notes  ");
    assert!(!env.has_path("started"));
}

#[test]
fn copy_sends_markdown_source_via_osc52() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("**hi** there")]);
        env.start_repl(mode, &[])
            .submit_line("go", "hi there")
            .send_keys("/copy\r")
            .wait_for_bytes(0, "\x1b]52;c;KipoaSoqIHRoZXJl\x1b\\");
    }
}

#[test]
fn login_connects_session_without_model() {
    for mode in MODES {
        let (mut env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        server.add_json_route("/v1/models", json!({"data": []}));
        let terminal = env.remove_var("ANTHROPIC_API_KEY").start_repl(mode, &["--provider", "anthropic"]);
        terminal.wait_for_text("/login signs in").send_keys("/login anthropic\r").wait_for_text("not shown");
        terminal.submit_line(FAKE_API_KEY, "Signed in.").submit_line("go", "Heard.");
        assert_eq!(server.get_last_request().headers["x-api-key"], FAKE_API_KEY);
        assert_not_contains(&terminal.get_raw_output(), FAKE_API_KEY);
    }
}

#[test]
fn login_requires_terminal() {
    assert_contains(&run_piped_repl(&TestEnvironment::new(), &[], &["/login anthropic"]), "/login needs a terminal");
}
