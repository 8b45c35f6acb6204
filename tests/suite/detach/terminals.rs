//! Terminals that disappear, detach and attach.

use super::*;

#[test]
fn hangup_keeps_command_queue_draft_and_level() {
    for mode in MODES {
        let replies = [build_text_reply("First answer."), build_blocking_call(), build_text_reply("Second answer.")];
        let (env, server) = TestEnvironment::with_model(replies);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal.submit_line("first", "First answer.").send_keys("second\r").wait_for_text("started 2");
        terminal.send_keys("in the queue\rmy draft").wait_for_text("in the queue");
        terminal.close_pty_and_wait_for_exit();
        wait_for_session(&env, "attached", false);

        let terminal = spawn_client(&env, &["-c", "--mode", get_next_mode(mode)]);
        for expected in ["yolo", "First answer.", "second", "started 2", "in the queue"] {
            terminal.wait_for_text(expected);
        }
        assert_eq!(terminal.with_screen(|screen| screen.alternate_screen()), get_next_mode(mode) == "alt");
        env.write_file("go", "");
        terminal.wait_for_text("ended 3").wait_for_text("Second answer.").wait_for_text("my draft");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "in the queue");
        assert_eq!(terminal.get_text().matches("First answer.").count(), 1);
    }
}

#[test]
fn attach_shows_reply_so_far_and_can_interrupt_it() {
    for (mode, interrupt_key) in MODES.into_iter().zip(["\x03", ESC, "\x03"]) {
        let (env, _server) = TestEnvironment::with_model([build_stalled_reply("Words so far")]);
        let id = env.start_detached_session(&["go"]);
        wait_for_session(&env, "step", "replying");
        let terminal = spawn_client(&env, &["attach", &id[..3], "--mode", mode]);
        terminal.wait_for_text("Words so far").send_keys(interrupt_key).wait_for_text("Interrupted").wait_until_idle();
        assert_eq!(terminal.send_keys("\x04").wait_for_exit(), 0);
        assert!(terminal.wait_for_text("hame --resume").is_restored());
    }
}

#[test]
fn question_survives_killed_client() {
    for mode in MODES {
        let (env, _server) =
            TestEnvironment::with_model([build_write_tool_call("a.txt", "new"), build_text_reply("Done.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_text("Allow").process.send_signal(Signal::KILL);
        let id = get_id(&wait_for_session(&env, "attached", false));
        wait_until("the terminal is restored", || terminal.is_restored());
        let terminal = spawn_client(&env, &["--resume", &id, "--mode", get_next_mode(mode)]);
        terminal.wait_for_text("Allow").send_keys("y\r").wait_for_text("Done.");
        assert_eq!(env.read_file("a.txt"), "new");
    }
}

#[test]
fn keys_typed_before_attach_do_not_answer_question() {
    let (env, _server) =
        TestEnvironment::with_model([build_write_tool_call("a.txt", "new"), build_text_reply("Done.")]);
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).code(6);
    let script = format!("read line; exec '{HAME_BINARY}' attach");
    let terminal = env.spawn_in_terminal("xterm", (100, 30), &["sh", "-c", &script]);
    terminal.send_keys("\ry\r").wait_for_text("Allow").send_keys("n\r").wait_for_text("Done.");
    assert!(!env.has_path("a.txt"));
}

#[test]
fn session_without_terminal_exits_after_its_turn() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Finished alone.")]);
    let terminal = env.start_repl("inline", UNRESTRICTED_FLAGS);
    terminal.submit_line("/bg echo $$ > pid; sleep 600", "Started task").send_keys("go\r").wait_for_text("started 2");
    terminal.close_pty_and_wait_for_exit();
    let id = get_id(&wait_for_session(&env, "attached", false));
    env.write_file("go", "");
    env.run_hame(&["wait", &id]).success().stdout_eq("Finished alone.\n");
    assert!(env.list_live_sessions().is_empty() && !is_process_running(&env.read_file("pid")));
}

#[test]
fn detach_command_returns_shell_prompt_during_turn() {
    for mode in MODES {
        let (mut env, _server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Done.")]);
        let terminal = env.set_var("PS1", "shell> ").spawn_in_terminal("xterm", (100, 30), &["sh", "-i"]);
        let command = format!("'{HAME_BINARY}' --mode {mode} --yolo --no-sandbox go; echo status $?\r");
        terminal.send_keys(&command).wait_for_text("started 2").send_keys("/detach\r").wait_for_text("status 0");
        let id = get_id(&wait_for_session(&env, "attached", false));
        assert!(terminal.wait_for_text(&format!("hame attach {id}")).is_restored());
        terminal.send_keys("touch go; echo $((6*7))\r").wait_for_text("42");
        env.run_hame(&["wait", &id]).success().stdout_eq("Done.\n");
    }
}

#[test]
fn detach_command_leaves_question_open() {
    let (env, _server) = TestEnvironment::with_model([call_tool("ask", json!({"question": "Which colour?"}))]);
    let terminal = env.start_repl("inline", &[]);
    assert_eq!(terminal.send_keys("go\r").wait_for_bytes(0, "answer needed").send_keys("/detach\r").wait_for_exit(), 0);
    wait_for_session(&env, "state", "waiting");
}

#[test]
fn tasks_keep_session_alive_after_detach_command() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("unused")]);
    let terminal = env.start_repl("inline", &[]);
    terminal.submit_line("/bg until [ -e go ]; do sleep 0.02; done", "Started task");
    assert_eq!(terminal.send_keys("/detach\r").wait_for_exit(), 0);
    assert_eq!(wait_for_session(&env, "step", "1 task")["state"], "idle");
    env.write_file("go", "");
    wait_until_no_session_is_live(&env);
}

#[test]
fn detach_command_ends_session_that_has_no_work() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    let terminal = env.start_repl("inline", &[]);
    assert_eq!(terminal.submit_line("go", "Heard.").send_keys("/detach\r").wait_for_exit(), 0);
    terminal.wait_for_text("hame --resume");
    assert!(env.list_live_sessions().is_empty());
}

#[test]
fn attach_takes_over_and_tells_earlier_terminal() {
    for mode in MODES {
        let (mut env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let earlier = env.start_repl(mode, &[]);
        earlier.submit_line("go", "Heard.").send_keys("my draft").wait_for_text("my draft");
        let terminal = spawn_client(env.set_var("NO_COLOR", "1"), &["attach", "--mode", "inline", "--edits"]);
        assert_eq!(earlier.wait_for_text("Another terminal attached").wait_for_exit(), 0);
        assert!(earlier.is_restored());
        terminal.wait_for_text("Heard.").wait_for_text("my draft").wait_for_text("edits");
        assert_eq!(terminal.find_cell("hame").fgcolor(), vt100::Color::Default);
    }
}

#[test]
fn attached_terminal_sets_size() {
    let (env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    env.start_detached_session(&["go"]);
    let terminal = env.spawn_in_terminal("xterm", (50, 20), &[HAME_BINARY, "attach", "--mode", "alt"]);
    let has_rule_of_width =
        |width| terminal.get_text().lines().any(|row| row.ends_with('─') && row.chars().count() == width);
    wait_until("the frame is 50 columns wide", || has_rule_of_width(50));
    terminal.resize_terminal(120, 20);
    wait_until("the frame is 120 columns wide", || has_rule_of_width(120));
}

#[test]
fn turn_and_takeover_proceed_while_terminal_accepts_no_output() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Done unseen.")]);
        let frozen = env.start_repl(mode, UNRESTRICTED_FLAGS);
        frozen.send_keys("go\r").wait_for_text("started 2").set_output_enabled(false);
        env.write_file("go", "");
        env.run_hame(&["wait", "go"]).success().stdout_eq("Done unseen.\n");
        spawn_client(&env, &["-c", "--mode", get_next_mode(mode)]).wait_for_text("Done unseen.");
        frozen.set_output_enabled(true);
        assert_eq!(frozen.wait_for_text("Another terminal attached").wait_for_exit(), 0);
        assert!(frozen.is_restored());
    }
}

#[test]
fn takeover_proceeds_while_line_editor_is_blocked_on_output() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    let frozen = env.start_repl("inline", &[]);
    frozen.wait_for_text("Ask anything").send_keys("seen").wait_for_text("seen").set_output_enabled(false);
    frozen.send_keys(" unseen");
    wait_until("the session reads the keys", || !frozen.has_unread_input());
    spawn_client(&env, &["attach"]).wait_for_text("seen unseen");
}

#[test]
fn stalled_terminal_receives_all_output_when_it_recovers() {
    let (env, _server) = TestEnvironment::with_model([build_blocking_call(), build_text_reply("Done late.")]);
    let terminal = env.start_repl("inline", UNRESTRICTED_FLAGS);
    terminal.send_keys("go\r").wait_for_text("started 2").set_output_enabled(false);
    env.write_file("go", "");
    env.run_hame(&["wait", "go"]).success();
    terminal.set_output_enabled(true);
    terminal.wait_for_text("ended 3").wait_for_text("Done late.").submit_line("/status", "level");
}

#[test]
fn bare_attach_picks_among_sessions() {
    let (env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    env.start_detached_session(&["older"]);
    let id = env.start_detached_session(&["newer"]);
    let terminal = spawn_client(&env, &["attach"]);
    terminal.wait_for_text("which session?").send_keys("2\r").wait_for_text(&format!("Attached to {id}: newer"));
}

#[test]
fn attach_resumes_ended_session_in_its_directory() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Stored answer.")]);
    env.write_file("subdirectory/a.txt", "");
    let id = env.start_detached_session(&["--cwd", "subdirectory", "go"]);
    env.run_hame(&["wait", &id]).success();
    let terminal = spawn_client(&env, &["attach", &id, "--mode", "alt"]);
    assert!(
        terminal
            .wait_for_text("Stored answer.")
            .wait_for_text("subdirectory")
            .with_screen(|screen| screen.alternate_screen())
    );
}

#[test]
fn pickers_mark_live_session_and_join_it() {
    for (arguments, keys) in [(&["--resume"][..], ""), (&[], "/resume\r")] {
        let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a.txt", "new")]);
        let id = env.start_detached_session(&["write it"]);
        env.run_hame(&["wait", &id]).code(6);
        let terminal = spawn_client(&env, arguments);
        terminal.send_keys(keys).wait_for_text("live, waiting").send_keys("\r").wait_for_text("Allow");
        wait_for_session(&env, "attached", true);
    }
}

#[test]
fn stop_tells_attached_terminal() {
    let (env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    let terminal = env.start_repl("alt", &[]);
    terminal.send_keys("go\r").wait_for_text("Words");
    env.run_hame(&["stop", "go"]).success();
    assert_eq!(terminal.wait_for_text("terminated").wait_for_exit(), 130);
    assert!(terminal.is_restored());
}

#[test]
fn attach_proceeds_while_earlier_client_is_suspended() {
    let (mut env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    let shell = env.set_var("PS1", "shell> ").spawn_in_terminal("xterm", (100, 30), &["sh", "-i"]);
    shell.send_keys(&format!("'{HAME_BINARY}' go\r")).wait_for_text("Words").send_keys("\x1a").wait_for_text("Stopped");
    let terminal = spawn_client(&env, &["attach"]);
    terminal.wait_for_text("Words");
    shell.send_keys("fg\r").wait_for_text("Another terminal attached");
}

#[test]
fn session_list_shows_live_session_during_turn() {
    let (env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    env.start_detached_session(&["other session"]);
    wait_for_session(&env, "step", "replying");
    let terminal = spawn_client(&env, &["go"]);
    terminal.wait_for_text("Words").send_keys("/sessions\r").wait_for_text("(this one)").wait_for_text("live, working");
}

#[test]
fn external_editor_runs_in_attached_terminal() {
    let (mut env, _server) = TestEnvironment::with_model([build_stalled_reply("Words")]);
    env.start_detached_session(&["go"]);
    let terminal = spawn_client(env.set_var("EDITOR", "test -t 0 </dev/tty && echo edited $((6*7)) >"), &["attach"]);
    terminal.wait_for_text("Words").send_keys("\x07").wait_for_text("edited 42");
}

#[test]
fn session_without_socket_refuses_detach_and_ends_with_terminal() {
    let (env, _server) =
        TestEnvironment::with_model([build_bash_tool_call("echo $$ > pid; echo started $((1+1)); sleep 600")]);
    let terminal = env.start_repl("inline", &[UNRESTRICTED_FLAGS, &["--no-save"]].concat());
    terminal.send_keys("go\r").wait_for_text("started 2").send_keys("/detach\r").wait_for_text("cannot detach");
    terminal.close_pty_and_wait_for_exit();
    wait_until("the command ends", || !is_process_running(&env.read_file("pid")));
}
