//! Skills, prompts, custom tools, hooks, handlers, sub-agents and the pipeline commands.

mod other_agents;
mod sub_agents;

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::*;

fn format_skill(description: &str, body: &str) -> String {
    format!("---\ndescription: {description}\n---\n{body}\n")
}

#[test]
fn unconfigured_extensions_add_nothing_to_request() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "go"]).success();
    assert_eq!(
        server.get_last_request().get_tool_names(),
        ["search", "agent", "task", "fetch", "ls", "grep", "glob", "bash", "edit", "write", "read"]
    );
    assert_not_contains(&server.get_last_request().get_system_prompt().to_lowercase(), "skill");
}

#[test]
fn skills_are_layered_listed_and_loaded() {
    let (mut env, server) = TestEnvironment::with_model([
        call_tool("skill", json!({"name": "pdf"})).with_call("skill", json!({"name": "deplyo"})),
        build_text_reply("ok"),
    ]);
    env.write_file("../home/.claude/skills/pdf/SKILL.md", format_skill("the user's", "old"));
    env.write_file("../home/settings/skills/deploy/SKILL.md", format_skill("the user's", "old"));
    env.write_file("../shelf/deploy/SKILL.md", format_skill(">\n  From the\n  shelf", "Ship it.").replace('\n', "\r"));
    env.write_file(
        ".agents/skills/pdf/skill.md",
        format!("\u{feff}{}", format_skill("Use when: a PDF is named", "Open it.").replace('\n', "\r\n")),
    );
    env.write_file(
        ".claude/skills/résumé/SKILL.md",
        "---\ndescription: Mine\ndisable-model-invocation: true\n---\nBy hand.",
    );
    env.write_file(".hame/skills/broken/SKILL.md", "---\ndescription: d\nname: [\n---\n");
    env.write_file(".hame/skills/bomb/SKILL.md", "---\ndescription: d\na: &a [1]\nb: [*a, *a]\n---\n");
    env.set_var("HAME_SKILLS_DIR", format!("/nowhere:{}", env.root.join("shelf").display()));
    env.run_hame(&["skills"])
        .success()
        .assert_stderr_contains("broken/SKILL.md: line")
        .assert_stderr_contains("aliases")
        .stdout_eq(str![[r#"
deploy  From the shelf
hame    Set up hame itself, or answer a question about it
pdf     Use when: a PDF is named
résumé  Mine

"#]]);
    env.run_hame(&["skills", "pdf"]).success().stdout_eq("Open it.\n");
    env.run_hame(&["-p", "/résumé now"]).success().assert_stderr_contains("broken/SKILL.md");
    let request = server.get_last_request();
    assert!(request.get_system_prompt().ends_with("first.\n- deploy: From the shelf\n- pdf: Use when: a PDF is named"));
    assert_contains(&request.get_tool_results()[0], ".agents/skills/pdf.\n\nOpen it.");
    assert_contains(&request.get_tool_results()[1], "Did you mean `deploy`?");
    assert_contains(&request.get_text_by_role("user"), "By hand.");
}

#[test]
fn prompt_arguments_are_substituted() {
    let (mut env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file("../home/settings/prompts/fix.md", "shadowed");
    env.write_file(
        "../more/Fix.MD",
        "---\r\nargument-hint: [a] [b]\r\n---\r\nFix $1 in $2 for $20 ($ARGUMENTS)$3.\r\n",
    );
    env.write_file(".claude/commands/plain.md", "No places.");
    env.set_var("HAME_PROMPTS_DIR", env.root.join("more").display());
    let cases = [
        ("/fix 'the $2' x", "Fix the $2 in x for $20 ('the $2' x)$3."),
        ("/plain extra", "No places.\n\nextra"),
        ("/etc/hosts is odd", "/etc/hosts is odd"),
    ];
    for (input, expected) in cases {
        env.run_hame(&["-p", input]).success();
        assert!(
            server.get_last_request().get_text_by_role("user").ends_with(expected),
            "{}",
            server.get_last_request().get_text_by_role("user")
        );
    }
}

#[test]
fn builtin_prompts_expand() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    for (input, expected) in [("/init", "Write an AGENTS.md"), ("/review", "git diff HEAD")] {
        env.run_hame(&["-p", input]).success();
        assert_contains(&server.get_last_request().get_text_by_role("user"), expected);
    }
}

#[test]
fn custom_tool_runs_sandboxed_with_json_on_stdin() {
    let mut env = TestEnvironment::new();
    let schema = json!({"properties": {"text": {"type": "string"}}, "required": ["text"]});
    let tools = json!({
        "echo": {"description": "d", "command": ["cat"], "schema": schema},
        "stray": {"description": "d", "command": "echo key:$ANTHROPIC_API_KEY; touch ~/x"},
        "slow": {"description": "d", "command": "sleep 100", "timeoutSeconds": 0.1},
    });
    env.write_settings(&json!({"tools": tools}));
    let shell_metacharacters = json!({"text": "$(touch x); '\n"});
    let (_, results) = env.run_scripted_turn(
        &["--yolo"],
        [call_tool("echo", shell_metacharacters.clone())
            .with_call("echo", json!({}))
            .with_call("stray", json!({}))
            .with_call("slow", json!({}))],
    );
    assert_eq!(results[0], shell_metacharacters.to_string());
    assert_contains(&results[1], "`text` is missing");
    assert!(
        results[2].starts_with("key:\n")
            && results[2].ends_with("[exit code 1]")
            && results[3].ends_with("[timed out]")
    );
    assert!(!env.has_path("x") && !env.has_path("../home/x"));
}

#[test]
fn custom_tool_cannot_use_reserved_name() {
    let env = TestEnvironment::new();
    env.write_settings(&json!({"tools": {"bash": {"description": "d", "command": ["cat"]}}}));
    env.run_hame(&["-p", "go"]).code(2).assert_stderr_contains("cannot name a tool `bash`");
}

#[test]
fn before_tool_hook_failure_denies_call() {
    let mut env = TestEnvironment::new();
    env.write_settings(
        &json!({"hooks": {"beforeTool": r#"if grep -q '"tool":"bash".*push'; then echo not on a Friday; exit 1; fi"#}}),
    );
    let (run, results) =
        env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("echo fine"), build_bash_tool_call("touch push")]);
    run.success();
    assert_eq!(results, ["fine", "Refused: The beforeTool hook failed (exit code 1): not on a Friday."]);
    assert!(!env.has_path("push"));
}

#[test]
fn missing_before_tool_hook_fails_closed() {
    let mut env = TestEnvironment::new();
    env.write_settings(&json!({"hooks": {"beforeTool": ["no-such-program"]}}));
    assert_contains(
        &env.run_scripted_turn(&["--yolo"], [build_bash_tool_call("touch push")]).1[0],
        "cannot start no-such-program",
    );
    assert!(!env.has_path("push"));
}

#[test]
fn after_edit_hook_rewrites_and_reports_without_invalidating_reads() {
    let mut env = TestEnvironment::new();
    env.write_file("other", "x");
    // A write is attributed to the hook if the write precedes, or closely follows, the hook's last open of the file.
    // The extra open guarantees that attribution on a slow machine.
    let hook = r#"echo formatted >> "$HAME_FILE"; : >> "$HAME_FILE"; echo >> other; ! grep bad "$HAME_FILE""#;
    env.write_settings(&json!({"hooks": {"afterEdit": hook}}));
    let (_, results) = env.run_scripted_turn(
        &["--edits"],
        [
            build_read_tool_call("other"),
            build_write_tool_call("a", "bad\n"),
            build_write_tool_call("a", "good\n"),
            build_write_tool_call("other", ""),
        ],
    );
    assert_eq!(
        results[1],
        "Created a (+1).\nThe afterEdit hook then rewrote a.\nThe afterEdit hook failed (exit code 1): bad"
    );
    assert_eq!(env.read_file("a"), "good\nformatted\n");
    assert_contains(&results[3], "Edited other");
}

#[test]
fn before_finish_hook_failure_continues_turn() {
    let hooks = json!({"hooks": {"beforeFinish": "test -e fixed || { echo 1 test failed; exit 1; }", "notify": "cat >> ../notified"}});
    let (env, server) = TestEnvironment::with_model([
        build_text_reply("too early"),
        build_write_tool_call("fixed", ""),
        build_text_reply("now"),
    ]);
    env.write_settings(&hooks);
    env.run_hame(&["-p", "go", "--edits"]).success().stdout_eq("now\n");
    assert_contains(&server.get_last_request().get_text_by_role("user"), "1 test failed");
    let notification: Value = serde_json::from_str(&env.read_file("../notified")).unwrap();
    assert_eq!([&notification["event"], &notification["message"]], ["done", "now"]);
}

#[test]
fn before_finish_hook_stops_after_max_retries() {
    let hooks = json!({"hooks": {"beforeFinish": "test -e fixed || { echo 1 test failed; exit 1; }", "notify": "cat >> ../notified"}});
    let (env, server) = TestEnvironment::with_model([build_text_reply("done, honestly")]);
    env.write_settings(&hooks);
    env.run_hame(&["-p", "go"]).code(5).assert_stderr_contains("stopped after 3 more tries");
    assert_eq!(server.count_requests(), 4);
}

#[test]
fn offline_project_runs_without_model() {
    let project = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/offline-project");
    let env = TestEnvironment::new();
    env.run_hame(&["--cwd", project, "-p", "hi"]).code(3).assert_stderr_contains("ignoring this project's handler");
    env.run_hame(&["--trust", "--cwd", project, "-p", "hi"])
        .success()
        .stdout_eq("Turn 1: **2** tasks are open in tasks.md.\n");
    let events = env.run_hame(&["--trust", "--cwd", project, "--jsonl", "hi"]).success().parse_events();
    assert_eq!(
        events.iter().map(|event| &event["type"]).collect::<Vec<_>>(),
        ["session", "tool_start", "tool_end", "artifact", "text", "final"]
    );
}

fn create_handler_environment(script: &str, mut settings: Value) -> TestEnvironment {
    let env = TestEnvironment::new();
    settings["handler"] = json!(["sh", "-c", script]);
    env.write_settings(&settings);
    env
}

#[test]
fn handler_receives_history_and_compaction_summary() {
    let script = r#"while read -r line; do printf '%s\n' "$line" > order; echo '{"type":"usage","output_tokens":7}'; echo '{"type":"final","content":"ok"}'; done; touch closed"#;
    let env = create_handler_environment(script, json!({"session": {"contextBudgetTokens": 1000}}));
    let read_handler_input = || serde_json::from_str::<Value>(&env.read_file("order")).unwrap();
    env.run_hame(&["-p", "one"]).success();
    assert_eq!(
        env.run_hame(&["--jsonl", "-c", "two"]).success().parse_events().last().unwrap()["usage"]["output_tokens"],
        7
    );
    assert_eq!(
        read_handler_input()["messages"],
        json!([{"role": "user", "content": "one"}, {"role": "assistant", "content": "ok"}])
    );
    assert_eq!(
        [&read_handler_input()["prompt"], &read_handler_input()["summary"], &read_handler_input()["cwd"]],
        [&json!("two"), &Value::Null, &json!(env.project)]
    );
    assert!(env.has_path("closed"));
    (0..5).for_each(|index| drop(env.run_hame(&["-p", "-c", &format!("{index} {}", "word ".repeat(200))]).success()));
    assert_contains(read_handler_input()["summary"].as_str().unwrap(), "User: one");
    assert!(
        read_handler_input()["prompt"].as_str().unwrap().starts_with("4 word") && env.read_file("order").len() < 3500
    );
}

#[test]
fn handler_failure_fails_turn_and_keeps_session() {
    let cases = [
        (
            "read -r _; echo out of luck >&2; exit 3",
            "no `final` event received: the process terminated (exit code 3), after printing:\nout of luck",
        ),
        ("read -r _; echo hello; sleep 100", "this line is not an event"),
        (r#"read -r _; echo '{"type":"error","message":"my own words"}'"#, "my own words"),
        ("sleep 100", "timed out after 200ms without output"),
    ];
    for (script, expected_message) in cases {
        let env = create_handler_environment(
            script,
            json!({"timeouts": {"idleSeconds": if script == "sleep 100" { 0.2 } else { 60.0 }}}),
        );
        env.run_hame(&["-p", "kept"]).code(1).assert_stderr_contains(expected_message);
        assert_contains(&env.run_hame(&["sessions"]).get_stdout(), "kept");
    }
}

#[test]
fn interrupt_kills_handler() {
    let env = create_handler_environment("echo $$ > pid; sleep 100", json!({}));
    let child = env.spawn_hame(&["-p", "go", "--no-stdin"]);
    wait_until("the handler starts", || env.has_path("pid") && env.read_file("pid").ends_with('\n'));
    send_signal(&child, Signal::INT);
    assert_eq!(
        (child.wait_with_output().unwrap().status.code(), is_process_running(&env.read_file("pid"))),
        (Some(130), false)
    );
}

#[test]
fn embed_example_runs_custom_tool_and_handler() {
    let build_output = build_cargo_command()
        .args(["build", "--offline", "--example", "embed", "--message-format", "json"])
        .output()
        .unwrap();
    let messages = String::from_utf8_lossy(&build_output.stdout);
    let program = messages
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(String::from));
    let (env, server) = (
        TestEnvironment::new(),
        MockServer::start([call_tool("count_words", json!({"text": "a b c"})), build_text_reply("Three.")]),
    );
    env.connect_with_protocol(&server, "ollama", 8192, json!({}));
    let run_example = |prompt: &str| env.build_command(program.as_ref().unwrap()).arg(prompt).output().unwrap().stdout;
    assert_eq!(
        (run_example("ping"), server.count_requests(), server.get_non_completion_requests().len()),
        (b"pong\n".into(), 0, 0)
    );
    assert_eq!(run_example("count"), b"count_words gave 3\nThree.\n");
    // A turn delegated to the model begins with the `/api/show` model metadata request.
    assert_eq!(server.get_non_completion_requests()[0].path, "/api/show");
}

#[test]
fn io_command_sends_one_request_and_runs_no_tools() {
    let (env, server) =
        TestEnvironment::with_model([build_text_reply("Sure.").with_call("bash", json!({"command": "touch x"}))]);
    let messages = json!([{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}, {"role": "user", "content": "three"}]);
    let context =
        json!({"system": "Mine.", "messages": messages, "tools": [{"name": "bash", "schema": {"type": "object"}}]});
    let events = env.build_hame_command(&["io"]).stdin(context.to_string()).assert().success().parse_events();
    assert_eq!(
        events.iter().map(|event| &event["type"]).collect::<Vec<_>>(),
        ["session", "text", "text", "usage", "tool_start", "final"]
    );
    assert_eq!(
        (
            server.get_last_request().get_system_prompt(),
            server.get_last_request().get_text_by_role("user"),
            server.get_last_request().get_tool_names()
        ),
        ("Mine.".into(), "one\nthree".into(), vec!["bash"])
    );
    env.build_hame_command(&["io"]).stdin("[1, 2] is plain text").assert().success();
    assert_eq!(server.get_last_request().get_text_by_role("user"), "[1, 2] is plain text");
    env.build_hame_command(&["io"]).stdin(r#"{"messages": 7}"#).assert().code(2).assert_stderr_contains("is not one");
    assert!(server.count_requests() == 2 && !env.has_path("x") && !env.has_path("../home/state"));
}

#[test]
fn tool_command_lists_describes_and_calls_tools() {
    let env = TestEnvironment::new();
    env.write_file("a b", "one\n2\n");
    assert_contains(&env.run_hame(&["tool", "--list"]).success().get_stdout(), "\ngrep ");
    assert_contains(
        &env.run_hame(&["tool", "read", "--help"]).success().get_stdout(),
        "offset  integer  optional  First line",
    );
    env.run_hame(&["tool", "read", r#"{"path": "a b", "limit": 5}"#]).success().stdout_eq("1\tone\n2\t2\n");
    env.run_hame(&["tool", "raed"]).code(2).assert_stderr_contains("Did you mean `read`?");
    env.run_hame(&["tool", "bash", "command=touch x"]).code(6).assert_stderr_contains("--allow 'bash:touch x'");
}

#[test]
fn tools2bash_generates_executable_wrappers() {
    let env = TestEnvironment::new();
    env.write_file("a b", "one\n2\n");
    env.run_hame(&["tools2bash", "../my bin"]).success();
    let output =
        env.build_command(env.root.join("my bin/hame-grep")).args(["pattern=2", "context=1"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "a b-1-one\na b:2:2\n");
}

#[test]
fn handler_session_needs_explicit_provider_to_resume() {
    let mut env = create_handler_environment(r#"read -r _; echo '{"type":"final","content":"ok"}'"#, json!({}));
    let server = MockServer::start([build_text_reply("moved")]);
    env.connect_server(&server);
    env.run_hame(&["-p", "private"]).success();
    env.write_settings(&json!({}));
    env.run_hame(&["-p", "-c", "more"]).code(2).assert_stderr_contains("this session ran on a handler");
    assert_eq!(server.count_requests(), 0);
    env.run_hame(&["-p", "-c", "more", "--provider", "anthropic"]).success().stdout_eq("moved\n");
}

#[test]
fn nested_prompt_attaches_mentioned_files() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".claude/commands/git/commit.md", "Follow @rules.txt.");
    env.write_file(".claude/CLAUDE.md", "Use tabs.");
    env.write_file("rules.txt", "Short subjects.");
    env.run_hame(&["-p", "/git:commit"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Short subjects.");
    assert_contains(&server.get_last_request().get_system_prompt(), "Use tabs.");
}

#[test]
fn project_skill_overrides_builtin_prompt() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.write_file(".claude/skills/review/SKILL.md", format_skill("Ours", "Our own way."));
    env.run_hame(&["-p", "/review"]).success();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "Our own way.");
}

#[test]
fn unknown_slash_command_is_rejected_unless_path() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("ok")]);
    env.run_hame(&["-p", "/reviw"]).code(2).assert_stderr_contains("Did you mean `/review`?");
    env.run_hame(&["-p", "/clear"]).code(2).assert_stderr_contains("a command of the REPL");
    env.run_hame(&["-p", "/etc/hosts is what?"]).success();
    assert_eq!(server.count_requests(), 1);
}
