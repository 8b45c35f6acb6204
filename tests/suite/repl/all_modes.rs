//! Behavior common to all three REPL modes.

use rustix::process::Signal;

use super::*;
use crate::support::terminal::*;

#[test]
fn turn_renders_reasoning_calls_diff_and_status() {
    for mode in MODES {
        let [read, edit] = build_edit_replies();
        let final_reply = ScriptedReply { input_tokens: Some(50_000), ..build_text_reply("All **done**.") };
        let (env, _server) = TestEnvironment::with_model([
            build_bash_tool_call("seq 30").with_thinking("Count first."),
            read,
            edit,
            final_reply,
        ]);
        env.write_file("a.txt", SAMPLE_TEXT);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .submit_line("go", "All done.")
            .wait_for_text("Count first.")
            .wait_for_text("30 lines")
            .wait_for_text("+1 -1");
        terminal
            .wait_for_text("2 - the quick brown fox\n")
            .wait_for_text("2 + the quick purple fox\n")
            .wait_for_text("3   last");
        for expected in ["anthropic/claude", "api key", "yolo", "$0.2", "26%"] {
            terminal.wait_for_text(expected);
        }
        if mode == "line" {
            terminal.wait_for_text(r#"("brown" became "purple")"#);
        } else {
            assert!(terminal.find_cell("purple").inverse() && !terminal.find_cell("quick purple").inverse());
            assert!(terminal.find_cell("Count first.").dim() && terminal.find_cell("done.").bold());
        }
        if mode != "alt" {
            terminal.wait_for_text("25 earlier lines (/show 1)\n    26\n");
        }
        terminal.submit_line("/show 1", "    17\n    18\n").send_keys("\x04");
        assert_eq!(terminal.wait_for_exit(), 0);
        terminal.wait_for_text("--resume");
        let text = terminal.get_text();
        assert!(text.lines().last().unwrap().starts_with("Resume this session with: hame --resume "), "{text}");
        assert!(terminal.is_restored());
    }
}

#[test]
fn message_typed_during_call_is_queued_into_turn() {
    for (mode, enter) in MODES.into_iter().zip(["\n", "\r", "\r\n"]) {
        let (env, server) =
            TestEnvironment::with_model([build_blocking_command_call(), build_text_reply("Both done.")]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .send_keys("go\r")
            .wait_for_text("waiting 2")
            .send_keys(&format!("also this{enter}"))
            .wait_for_text("queued")
            .wait_for_text("also this");
        terminal
            .send_keys(UP)
            .send_keys(&format!(" too{enter}"))
            .wait_for_text("also this too")
            .send_keys("half a thou");
        env.write_file("go", "");
        terminal.wait_for_text("Both done.").wait_until_idle().wait_for_text("half a thou");
        assert_eq!(
            (server.count_requests(), server.get_last_request().get_text_by_role("user")),
            (2, "go\nalso this too".into())
        );
        terminal.send_keys("ght\r");
        wait_until("the draft is sent", || {
            server.get_last_request().get_text_by_role("user").ends_with("\nhalf a thought")
        });
    }
}

#[test]
fn input_burst_loses_no_keys() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([
            build_text_reply("first reply"),
            build_text_reply("second reply"),
            build_text_reply("third reply"),
        ]);
        let terminal = env.start_repl(mode, &[]);
        terminal
            .send_keys("one\rtwö\rthr")
            .wait_for_text("second reply")
            .wait_until_idle()
            .submit_line("ee", "third reply");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "one\ntwö\nthree");
    }
}

#[test]
fn interrupt_retains_partial_reply_and_returns_queue() {
    for (mode, key) in MODES.into_iter().flat_map(|mode| [(mode, ESC), (mode, "\x03")]) {
        let (env, server) = TestEnvironment::with_model([
            build_stalled_stream_reply("Half of a sen"),
            build_text_reply("Carrying on."),
        ]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_text("Half of a sen").send_keys("later\r").wait_for_text("queued");
        terminal.send_keys(key).wait_for_text("Interrupted.").wait_until_idle().submit_line(" on", "Carrying on.");
        assert_eq!(
            (server.count_requests(), server.get_last_request().get_text_by_role("assistant")),
            (2, "Half of a sen".into())
        );
        assert!(server.get_last_request().get_text_by_role("user").ends_with("\nlater on"));
    }
}

#[test]
fn interrupt_kills_running_command() {
    for mode in MODES {
        let (env, _server) =
            TestEnvironment::with_model([build_bash_tool_call("echo $$ > pid; echo up $((1+1)); sleep 600")]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .send_keys("go\r")
            .wait_for_text("up 2")
            .send_keys(ESC)
            .wait_for_text(" interrupted")
            .wait_for_text("Interrupted.");
        assert!(!is_process_running(&env.read_file("pid")));
    }
}

#[test]
fn approval_ignores_input_typed_before_prompt() {
    for mode in MODES {
        let write = |path| call_tool("write", json!({"path": path, "content": "new text\n"}));
        let (env, server) = TestEnvironment::with_model([
            build_blocking_command_call(),
            write("a"),
            write("b"),
            write("c"),
            build_text_reply("Finished."),
        ]);
        let terminal = env.start_repl(mode, &["--no-sandbox"]);
        terminal
            .send_keys("go\r")
            .wait_for_text("Allow bash?")
            .wait_for_text("until [ -e go ]")
            .wait_for_bytes(0, "\x07")
            .send_keys("y\r");
        terminal.wait_for_text("waiting 2").send_keys("y\r").wait_for_text("queued").send_keys(UP).send_keys("\x15y");
        if mode != "line" {
            terminal.wait_for_text_removal("queued");
        }
        env.write_file("go", "");
        terminal
            .wait_for_text("write:a")
            .wait_for_text("1 + new text")
            .send_keys("\r")
            .wait_for_text("no answer")
            .send_keys("n not that name\r");
        terminal.wait_for_text("write:b").send_keys("e\r").wait_for_text("Finished.");
        assert_eq!([env.has_path("a"), env.has_path("b"), env.has_path("c")], [false, true, true]);
        assert_contains(&server.get_last_request().get_tool_results()[1], "the user said no: not that name");
        assert_eq!(terminal.get_raw_output().contains("\x1b]2;hame: approval needed"), mode != "line");
    }
}

#[test]
fn escape_sequences_in_untrusted_text_are_escaped() {
    const ESCAPE_SEQUENCES: &str = "\x1b]0;owned\x07\x1b[2J\u{9b}5A\r\u{202e}";
    for mode in MODES {
        let command = format!("cat evil #{ESCAPE_SEQUENCES}\necho second");
        let markdown =
            format!("`{ESCAPE_SEQUENCES}` [a](b&#27;[2J) &#27;[2J\n\n|{ESCAPE_SEQUENCES}|\n|-|\n|x|\n\nThe end.");
        let (env, _server) = TestEnvironment::with_model([
            build_bash_tool_call(&command).with_thinking(ESCAPE_SEQUENCES),
            build_text_reply(markdown),
        ]);
        env.write_file("evil", ESCAPE_SEQUENCES);
        let terminal = env.start_repl(mode, &["--no-sandbox"]);
        terminal
            .send_keys("go\r")
            .wait_for_text("cat evil #^[]0;owned^G^[[2J\\u{9b}5A^M\\u{202e}")
            .wait_for_text("echo second");
        terminal
            .submit_line("y", "The end.")
            .submit_line("/show", "command: cat evil")
            .paste_text(ESCAPE_SEQUENCES)
            .wait_for_text("[paste 1");
        for sequence in ["\x1b]0;", "\x1b[2J", "\u{9b}", "\u{202e}"] {
            assert_not_contains(&terminal.get_raw_output(), sequence);
        }
    }
}

#[test]
fn shift_tab_cycles_level_when_idle_and_during_turn() {
    for mode in MODES {
        let write = call_tool("write", json!({"path": "a", "content": ""}));
        let (env, _server) =
            TestEnvironment::with_model([build_blocking_command_call(), write, build_text_reply("Finished.")]);
        let terminal = env.start_repl(mode, &["--no-sandbox"]);
        terminal
            .send_keys(SHIFT_TAB)
            .wait_for_text("edits: edits run")
            .send_keys(SHIFT_TAB)
            .wait_for_text("auto: edits and");
        terminal.send_keys(SHIFT_TAB).wait_for_text("safe: reading only");
        terminal
            .send_keys(SHIFT_TAB)
            .wait_for_text("default: edits and")
            .send_keys("go\r")
            .wait_for_text("Allow bash?")
            .send_keys("y\r");
        let offset = terminal.wait_for_text("waiting 2").count_output_bytes();
        terminal.send_keys(SHIFT_TAB).wait_for_bytes(offset, "edits run");
        env.write_file("go", "");
        terminal.wait_for_text("Finished.");
        assert!(env.has_path("a"));
    }
}

#[test]
fn ctrl_c_clears_draft_and_second_press_exits() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("never mind\x03").wait_for_text("Ctrl-C again exits").submit_line("this", "Heard.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "this");
        assert_eq!(terminal.send_keys("\x03\x03").wait_for_exit(), 0);
    }
}

#[test]
fn paste_of_any_length_is_one_message() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.paste_text("a\n\tb\n/quit").wait_for_text("/quit").submit_line("!", "First.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "a\n\tb\n/quit!");
        let long_text = generate_numbered_rows(10_000).replace("row", "行");
        terminal
            .send_keys("see ")
            .paste_text(&long_text)
            .wait_for_text("see [paste 1: 10000 lines]")
            .submit_line("above", "Second.");
        assert!(server.get_last_request().get_text_by_role("user").ends_with(&format!("\nsee {long_text}above")));
    }
}

#[test]
fn backslash_and_alt_enter_insert_newlines() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("First.")]);
        env.start_repl(mode, &[]).submit_line("one\\\rtwo\x1b\rthree", "First.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "one\ntwo\nthree");
    }
}

#[test]
fn ctrl_g_opens_draft_in_external_editor() {
    for mode in MODES {
        let (mut env, server) = TestEnvironment::with_model([build_text_reply("First.")]);
        env.write_file("editor.sh", r#"echo "edited $(cat "$1")" > "$1.new"; mv "$1.new" "$1""#);
        let terminal = env.set_var("EDITOR", "sh editor.sh").start_repl(mode, &[]);
        terminal.send_keys("draft\x07").wait_for_text("edited draft").submit_line("", "First.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "edited draft");
    }
}

#[test]
fn input_history_persists_and_is_searchable() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model(["A1", "A2", "A3", "A4"].map(build_text_reply));
        let terminal = env.start_repl(mode, &[]);
        assert_eq!(
            terminal.submit_line("find the needle", "A1").submit_line("other", "A2").send_keys("\x04").wait_for_exit(),
            0
        );
        let terminal = env.start_repl(mode, &[]);
        terminal
            .send_keys(UP)
            .wait_for_text("other")
            .submit_line("", "A3")
            .send_keys("\x12need")
            .wait_for_text("find the needle");
        terminal.submit_line(if mode == "line" { "" } else { "\r" }, "A4");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "other\nfind the needle");
    }
}

#[test]
fn tab_completes_commands_and_arguments() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("unused")]);
        env.start_repl(mode, &[])
            .send_keys("/effo\t")
            .wait_for_text("/effort")
            .submit_line("xh\t", "The effort is xhigh");
    }
}

#[test]
fn tab_completes_paths_except_ignored_files() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Read it.")]);
        env.write_file(".gitignore", "build/\n");
        env.write_file("build/parser_notes.txt", "");
        env.write_file("src/parser notes.txt", "the content");
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("see @prsnot\t").wait_for_text("see @src/parser\\ notes.txt").submit_line("", "Read it.");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "the content");
    }
}

#[test]
fn task_exit_is_reported_at_idle_prompt_and_quit_kills_tasks() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.submit_line("/bg until [ -e go ]; do sleep 0.02; done; echo out$((1+1))", "Started task 1");
        terminal
            .submit_line("/bg echo $$ > pid; sleep 600", "Started task 2")
            .send_keys("half ty")
            .wait_for_text("half ty");
        env.write_file("go", "");
        terminal.wait_for_text("task 1 has ended (exit code 0)").submit_line("ped", "Heard.").wait_for_text("1 task");
        assert!(server.get_last_request().get_text_by_role("user").starts_with("half typed"));
        assert_eq!(terminal.submit_line("/tasks 1", "out2").send_keys("/quit\r").wait_for_exit(), 0);
        assert!(!is_process_running(&env.read_file("pid")));
    }
}

#[test]
fn sigterm_restores_terminal_and_saves_session() {
    for (mode, is_busy) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let (env, _server) = TestEnvironment::with_model([if is_busy {
            build_stalled_stream_reply("Kept words")
        } else {
            build_text_reply("Kept words")
        }]);
        let terminal = env.spawn_in_terminal("xterm", (80, 24), &[HAME_BINARY, "--mode", mode, "go"]);
        terminal.wait_for_text("Kept words").send_keys("typing");
        if !is_busy {
            terminal.wait_until_idle().wait_for_text("typing");
        }
        terminal.process.send_signal(Signal::TERM);
        assert_eq!(terminal.wait_for_exit(), 130);
        assert!(terminal.wait_for_text("hame --resume").is_restored());
        env.start_repl(mode, &["-c"]).wait_for_text("Kept words");
    }
}

#[test]
fn sigquit_restores_terminal() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.process.send_signal(Signal::QUIT);
        assert_eq!(terminal.wait_for_exit(), 130);
        assert!(terminal.is_restored());
    }
}

#[test]
fn terminal_hangup_exits_client_and_keeps_session() {
    for (mode, is_busy) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let (env, _server) = TestEnvironment::with_model([if is_busy {
            build_stalled_stream_reply("Kept words")
        } else {
            build_text_reply("Kept words")
        }]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_text("Kept words");
        assert!(matches!(terminal.close_pty_and_wait_for_exit(), 0 | 130));
        env.spawn_in_terminal("xterm", (80, 24), &[HAME_BINARY, "--mode", mode, "-c"]).wait_for_text("Kept words");
    }
}

#[test]
fn ctrl_z_restores_terminal_and_fg_redraws() {
    for mode in MODES {
        let (mut env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let terminal = env.set_var("PS1", "shell> ").spawn_in_terminal("xterm", (80, 24), &["sh", "-i"]);
        terminal
            .wait_for_text("shell>")
            .send_keys(&format!("'{HAME_BINARY}' --mode {mode}\r"))
            .wait_for_text("api key")
            .wait_until_idle();
        terminal.send_keys("my draft").wait_for_text("my draft").send_keys("\x1a").wait_for_text("Stopped");
        assert!(terminal.is_restored());
        let offset = terminal.count_output_bytes();
        terminal.send_keys("fg\r").wait_for_bytes(offset, "my draft").wait_until_idle().submit_line("", "Heard.");
    }
}

#[test]
fn tiny_terminal_with_wide_characters_does_not_panic() {
    for (mode, size) in MODES.into_iter().flat_map(|mode| [(mode, (2, 30)), (mode, (1, 1)), (mode, (7, 3))]) {
        let reply = "# 見出し\n- 日本語 👩‍👩‍👧 é\n\n|名|b|\n|-|-|\n|値|`c`|\n\n```\n\t字\n```\n";
        let (env, server) = TestEnvironment::with_model([
            build_text_reply(reply).with_call("write", json!({"path": "字", "content": "字\n"})),
            build_text_reply("§"),
        ]);
        let terminal = env.spawn_in_terminal("xterm", size, &[HAME_BINARY, "--mode", mode]);
        terminal
            .wait_until_idle()
            .send_keys("/\x7f日本語 👍\x1b[D@\t\x15字\r")
            .wait_for_bytes(0, "\x07")
            .send_keys("y\r");
        wait_until("the turn goes on", || server.count_requests() == 2);
        assert_eq!(terminal.wait_until_idle().send_keys("\x04").wait_for_exit(), 0);
        assert!(env.has_path("字"));
        terminal.wait_for_bytes(0, "--resume");
        assert_not_contains(&terminal.get_raw_output(), "panicked");
    }
}

#[test]
fn random_keys_and_resizes_do_not_crash() {
    #[rustfmt::skip]
    const KEYS: &[&str] = &[
        "a", "y", " ", "/", "@", "é", "字", "👩‍👩‍👧", "\\", "\r", "\t", "\x7f", "\x01", "\x05", "\x0b", "\x0c", "\x0e", "\x10", "\x12",
        "\x15", "\x17", "\x19", "\x1b\r", "\x1bb", "\x1bd", "\x1b[3~", "\x1b[6~", "\x1b[<64;1;1M", "\x1b[200~a\rb\x1b[201~",
        ESC, UP, DOWN, LEFT, RIGHT, PAGE_UP, SHIFT_TAB,
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for mode in MODES {
        let write = || call_tool("write", json!({"path": "字.txt", "content": "字\n"}));
        let server = MockServer::with_script(move |_, n| {
            if n % 2 == 0 { write() } else { build_text_reply("- **a** 字\n\n|a|\n|-|\n|b|") }
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        let terminal = env.start_repl(mode, &["--tools", "write"]);
        // The random keys may select `/quit`.
        for _ in (0..300).take_while(|_| !terminal.process.has_exited()) {
            terminal.set_pty_size(rng.u16(1..60), rng.u16(1..20));
            terminal.send_keys(&(0..rng.usize(1..6)).map(|_| KEYS[rng.usize(..KEYS.len())]).collect::<String>());
            // The delay prevents the keys from arriving in a single read.
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        terminal.process.send_signal(Signal::TERM);
        assert!(matches!(terminal.wait_for_exit(), 0 | 130), "{}", terminal.get_raw_output());
    }
}

#[test]
fn no_color_disables_color_sequences() {
    let color_pattern = regex::Regex::new(r"\x1b\[([0-9]+;)*[349][0-9](;[0-9]+)*m").unwrap();
    // Positive control: the pattern matches when `NO_COLOR` is unset.
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Use `this`.")]);
    assert!(
        color_pattern
            .is_match(&env.start_repl("inline", UNRESTRICTED_FLAGS).submit_line("go", "Use this.").get_raw_output())
    );
    for mode in MODES {
        let (mut env, _server) =
            TestEnvironment::with_model(build_edit_replies().into_iter().chain([build_text_reply("Use `this`.")]));
        env.write_file("a.txt", SAMPLE_TEXT);
        let terminal = env.set_var("NO_COLOR", "1").start_repl(mode, UNRESTRICTED_FLAGS);
        terminal.submit_line("go", "Use `this`.");

        assert_eq!(color_pattern.find(&terminal.get_raw_output()).map(|matched| matched.as_str().to_owned()), None);
    }
}

#[test]
fn trust_prompt_is_shown_once_per_handler_version() {
    for mode in MODES {
        let env = TestEnvironment::new();
        env.write_file(".hame/settings.json", r#"{"handler": ["sh", "handler.sh"]}"#);
        let handler_script =
            r#"touch ran; while read -r _; do echo '{"type":"final","content":"From **afar**."}'; done"#;
        env.write_file("handler.sh", handler_script);
        let start_hame = || env.spawn_in_terminal("xterm", (100, 24), &[HAME_BINARY, "--mode", mode]);
        start_hame()
            .wait_for_text("handler.sh")
            .wait_for_text("[y/N]")
            .submit_line("", "ignoring this project's handler");
        assert_not_contains(&start_hame().wait_until_idle().submit_line("go", "no model").get_text(), "[y/N]");
        assert!(!env.has_path("ran"));
        env.write_file("handler.sh", format!("{handler_script}\n"));
        start_hame().wait_for_text("[y/N]").send_keys("y\r").wait_until_idle().submit_line("go", "From afar.");
        start_hame().wait_until_idle().submit_line("go", "From afar.");
    }
}
