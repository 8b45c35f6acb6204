//! Input during a turn, answers to prompts, and resumed sessions.

use super::*;
use crate::support::terminal::*;

fn start_repl_in_tall_terminal(env: &TestEnvironment, mode: &str, arguments: &[&str]) -> TestTerminal {
    let terminal = env.spawn_in_terminal("xterm", (100, 60), &[&[HAME_BINARY, "--mode", mode], arguments].concat());
    terminal.wait_until_idle();
    terminal
}

#[test]
fn read_only_slash_command_runs_during_turn() {
    for mode in MODES {
        let (env, server) =
            TestEnvironment::with_model([build_blocking_command_call(), build_stalled_stream_reply("Half a line ")]);
        let terminal = start_repl_in_tall_terminal(&env, mode, UNRESTRICTED_FLAGS);
        terminal
            .send_keys("go\r")
            .wait_for_text("waiting 2")
            .send_keys("/tasks\r")
            .wait_for_text("There are no tasks.");
        env.write_file("go", "");
        terminal
            .wait_for_text("Half a line")
            .send_keys("/show 1\r")
            .wait_for_text("command: echo waiting")
            .send_keys("/clear\r")
            .wait_for_text("queued");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "go");
        assert_not_contains(&terminal.get_text(), "The context is empty");
    }
}

#[test]
fn diff_and_model_queries_run_during_shell_command() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([
            build_write_tool_call("early", "first-line\n"),
            build_blocking_command_call(),
            build_text_reply("Finished."),
        ]);
        let terminal = start_repl_in_tall_terminal(&env, mode, UNRESTRICTED_FLAGS);
        terminal.send_keys("go\r").wait_for_text("waiting 2");
        env.write_file("early", "second-line\n");
        env.write_file("late", "third-line\n");
        terminal.send_keys("/diff\r").wait_for_text("second-line").wait_for_text("may have changed other files");
        assert_not_contains(&terminal.get_text(), "third-line");
        terminal.send_keys("/effort\r").wait_for_text("The effort is").send_keys("/auth\r").wait_for_text(" uses: ");
        terminal
            .send_keys("/endpoints\r")
            .wait_for_text("needs a key")
            .send_keys("/effort low\r")
            .wait_for_text("queued");
        env.write_file("go", "");
        terminal
            .wait_for_text("Finished.")
            .wait_for_text("The effort is low")
            .wait_until_idle()
            .submit_line("/diff", "third-line");
    }
}

#[test]
fn ctrl_b_backgrounds_command_and_its_exit_resumes_model() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([
            build_blocking_command_call(),
            build_text_reply("Meanwhile."),
            build_text_reply("It ended."),
            build_text_reply("Heard."),
        ]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .send_keys("go\r")
            .wait_for_text("waiting 2")
            .send_keys("\x02")
            .wait_for_text("Meanwhile.")
            .wait_until_idle()
            .wait_for_text("1 task");
        terminal.send_keys("half ty").wait_for_text("half ty");
        env.write_file("go", "");
        terminal
            .wait_for_text("task 1 has ended")
            .wait_for_text("It ended.")
            .wait_until_idle()
            .submit_line("ped", "Heard.");
        assert!(server.get_last_request().get_text_by_role("user").ends_with("\nhalf typed"));
    }
}

#[test]
fn double_escape_opens_rewind() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.submit_line("my first message", "Heard.").send_keys("\x1b\x1b").wait_for_text("/rewind\n");
        wait_until("the turn is offered", || terminal.get_text().matches("my first message").count() == 2);
    }
}

#[test]
fn arrow_keys_select_approval_choice_only_after_prompt() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([
            build_blocking_command_call(),
            build_write_tool_call("a", ""),
            build_write_tool_call("b", ""),
            build_text_reply("Finished."),
        ]);
        let terminal = env.start_repl(mode, &["--no-sandbox", "--allow", "bash"]);
        terminal
            .send_keys("go\r")
            .wait_for_text("waiting 2")
            .send_keys(DOWN)
            .send_keys("\r/tasks\r")
            .wait_for_text("There are no tasks.");
        env.write_file("go", "");
        terminal.wait_for_text("write:a").send_keys("\r").wait_for_text("no answer").send_keys(UP).send_keys("\r");
        terminal.wait_for_text("write:b").send_keys(DOWN).send_keys(DOWN).send_keys(UP).submit_line("", "Finished.");
        assert_eq!([env.has_path("a"), env.has_path("b")], [false, true]);
    }
}

#[test]
fn model_question_accepts_selected_option() {
    for mode in MODES {
        let ask_call = call_tool("ask", json!({"question": "Which colour?", "options": ["crimson", "teal"]}));
        let (env, server) = TestEnvironment::with_model([ask_call, build_text_reply("Finished.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal
            .send_keys("go\r")
            .wait_for_text("The model asks")
            .wait_for_text("teal")
            .send_keys(DOWN)
            .send_keys(DOWN)
            .submit_line("", "Finished.");
        assert_contains(&server.get_last_request().get_tool_results()[0], "teal");
    }
}

#[test]
fn plan_ends_with_prompt_to_execute() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([
            build_text_reply("The plan."),
            build_write_tool_call("a", ""),
            build_text_reply("Finished."),
        ]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("/plan add a\r").wait_for_text("Carry out the plan?").wait_for_text("at the edits level");
        terminal.submit_line(if mode == "line" { "2" } else { DOWN }, "Finished.");
        assert!(env.has_path("a"));
    }
}

#[test]
fn unsendable_message_returns_to_draft() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        env.write_file("blob", [0, 1, 2]);
        let terminal = env.start_repl(mode, &[]);
        terminal.submit_line("@blob is odd", "Leave out the @").submit_line("\x01\x04", "Heard.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "blob is odd");
    }
}

#[test]
fn resume_replays_errors_interrupts_clear_and_compaction() {
    let long_reply = "word ".repeat(2000);
    let failure = ScriptedReply::from_error(401, "authentication_error", "bad key");
    let replies = [
        build_text_reply(&long_reply),
        build_text_reply(&long_reply),
        build_text_reply("The handover."),
        failure,
        build_stalled_stream_reply("Half said"),
    ];
    let (env, _server) = TestEnvironment::with_model(replies);
    let terminal = env.start_repl("line", &[]);
    terminal
        .submit_line("one", "word")
        .send_keys("two\r/compact\r")
        .wait_for_text("compacted")
        .submit_line("three", "bad key");
    terminal
        .send_keys("four\r")
        .wait_for_text("Half said")
        .send_keys(ESC)
        .wait_for_text("Interrupted.")
        .wait_until_idle();
    assert_eq!(terminal.submit_line("/clear", "is empty").send_keys("\x04").wait_for_exit(), 0);
    for mode in MODES {
        let terminal = start_repl_in_tall_terminal(&env, mode, &["-c"]);
        terminal
            .wait_for_text("compacted here")
            .wait_for_text("bad key")
            .wait_for_text("Half said\n\nInterrupted.")
            .wait_for_text("cleared here");
        assert_eq!(terminal.send_keys("\x04").wait_for_exit(), 0);
    }
}

#[test]
fn resume_reports_omitted_turns_and_show_finds_their_calls() {
    let server = MockServer::with_script(|_, index| {
        if index % 2 == 0 {
            build_bash_tool_call(&format!("echo $((100+{index}))"))
        } else {
            build_text_reply(generate_numbered_rows(9))
        }
    });
    let mut env = TestEnvironment::new();
    env.connect_server(&server);
    let messages: String = (1..=40).map(|index| format!("message {index}.\n")).collect();
    env.build_hame_command(&[&["--mode", "line"], UNRESTRICTED_FLAGS].concat()).stdin(messages).assert().success();
    for mode in MODES {
        let terminal = start_repl_in_tall_terminal(&env, mode, &["-c"]);
        terminal.wait_for_text("message 40.").wait_for_text("#40");
        if mode == "alt" {
            terminal.send_keys(&PAGE_UP.repeat(20)).wait_for_text("› message 1.\n");
        } else {
            assert_not_contains(&terminal.wait_for_text("37 earlier turns not shown").get_text(), "message 37.");
        }
        assert_eq!(terminal.submit_line("/show 3", "    104\n").send_keys("\x04").wait_for_exit(), 0);
    }
}

#[test]
fn call_numbers_are_per_session() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("echo $((6*7))"),
        build_text_reply("One."),
        build_bash_tool_call("true"),
        build_text_reply("Two."),
    ]);
    let lines = "first\n/name mine\n/new\nsecond\n/resume mine\n/show 1\n/show 2\n";
    let stdout = env
        .build_hame_command(&[&["--mode", "line"], UNRESTRICTED_FLAGS].concat())
        .stdin(lines)
        .assert()
        .success()
        .get_stdout();
    assert_contains(&stdout, "> /show 1\n#1 ok bash echo $((6*7))");
    assert_contains(&stdout, "there is no such call; 1 call so far");
}

#[test]
fn session_picker_marks_live_session() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    let other_terminal = env.start_repl("inline", &[]);
    other_terminal.submit_line("hello", "Heard.");
    start_repl_in_tall_terminal(&env, "inline", &[])
        .send_keys("/resume\r")
        .wait_for_text("▸ hello")
        .wait_for_text("live, idle");
}

/// Starts the REPL under the conditions of Emacs `M-x shell`: a dumb terminal with echo disabled, which sends each
/// input in one write.
fn start_emacs_repl(env: &TestEnvironment, arguments: &[&str]) -> TestTerminal {
    let terminal = env.spawn_in_terminal(
        "dumb",
        (80, 24),
        &[&["sh", "-c", r#"stty -echo; exec "$0" "$@""#, HAME_BINARY], arguments].concat(),
    );
    terminal.wait_until_idle().wait_for_text("\n>");
    terminal
}

#[test]
fn emacs_multiline_input_is_one_message() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
    let terminal = start_emacs_repl(&env, &[]);
    terminal.send_keys("fix this:\n\n\tline one\nline two\n").wait_for_text("First.").wait_until_idle();
    assert_eq!(
        (server.count_requests(), server.get_last_request().get_text_by_role("user")),
        (1, "fix this:\n\n\tline one\nline two".into())
    );
    terminal.send_keys("/safe\nnext\n").wait_for_text("safe: reading only").wait_for_text("Second.");
}

#[test]
fn emacs_interrupt_prints_queue_without_bell() {
    let (env, server) = TestEnvironment::with_model([build_blocking_command_call(), build_text_reply("Heard.")]);
    let terminal = start_emacs_repl(&env, &["--no-sandbox"]);
    terminal
        .send_keys("go\n")
        .wait_for_text("n [reason]:")
        .send_keys("y\n")
        .wait_for_text("waiting 2")
        .send_keys("for later\n")
        .wait_for_text("queued");
    terminal
        .send_keys("\x03")
        .wait_for_text("not sent: for later")
        .wait_until_idle()
        .send_keys("other\n")
        .wait_for_text("Heard.");
    assert_not_contains(&server.get_last_request().get_text_by_role("user"), "for later");
    assert_not_contains(&terminal.get_raw_output(), "\x07");
}
