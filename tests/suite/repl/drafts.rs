//! Typed and pasted input is never lost, and never runs as an unintended command.

use super::{SAMPLE_TEXT, UNRESTRICTED_FLAGS, build_blocking_command_call, build_edit_replies};
use crate::support::terminal::*;
use crate::support::*;

#[test]
fn paste_starting_with_exclamation_mark_is_sent_as_message() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        for (line_count, answer) in [(20, "First."), (1, "Second.")] {
            terminal
                .paste_text(&format!("!touch ran\n{}", "import os\n".repeat(line_count)))
                .submit_line("why?", answer);
            assert_contains(&server.get_last_request().get_text_by_role("user"), "!touch ran\nimport os");
        }
        assert!(!env.has_path("ran"));
        terminal.paste_text(&format!("/name {}", "long\n".repeat(20))).wait_for_text("/name [paste");
    }
}

#[test]
fn queue_restored_to_draft_is_not_run_as_shell_command() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_blocking_command_call(), build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .send_keys("go\r")
            .wait_for_text("waiting 2")
            .send_keys("!echo status\rtouch up\r")
            .wait_for_text("touch up");
        terminal.send_keys(ESC).wait_for_text("Interrupted.").wait_until_idle().submit_line("", "Heard.");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "!echo status\ntouch up");
        assert!(!env.has_path("up"));
    }
}

#[test]
fn approval_prompt_does_not_split_draft() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([
            build_blocking_command_call(),
            build_write_tool_call("a", ""),
            build_text_reply("Finished."),
            build_text_reply("Heard."),
        ]);
        let terminal = env.start_repl(mode, &["--no-sandbox", "--allow", "bash"]);
        // Alt-T is an editing key in other programs, and must not be parsed as Esc.
        terminal.send_keys("go\r").wait_for_text("waiting 2").send_keys("see that there are \x1bt");
        env.write_file("go", "");
        terminal.wait_for_text("write:a");
        if mode != "line" {
            terminal.wait_for_text("draft: see that there are");
        }
        terminal
            .send_keys("no warnings\r")
            .wait_for_text("joined your draft")
            .submit_line("y", "Finished.")
            .submit_line("", "Heard.");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "see that there are no warnings");
    }
}

#[test]
fn draft_persists_across_history_navigation_and_level_change() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("First."), build_text_reply("Second.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal
            .submit_line("earlier", "First.")
            .send_keys("my draft")
            .wait_for_text("my draft")
            .send_keys(UP)
            .send_keys(SHIFT_TAB);
        terminal.wait_for_text("edits").wait_until_idle().send_keys(DOWN).submit_line("", "Second.");
        assert_contains(&server.get_last_request().get_text_by_role("user"), "my draft");
    }
}

#[test]
fn partial_destructive_command_name_completes_without_running() {
    for mode in ["inline", "alt"] {
        let (env, _server) =
            TestEnvironment::with_model(build_edit_replies().into_iter().chain([build_text_reply("Finished.")]));
        env.write_file("a.txt", SAMPLE_TEXT);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .submit_line("go", "Finished.")
            .send_keys("/do")
            .wait_for_text("/undo [N]")
            .send_keys("\r")
            .wait_for_text_removal("Take back");
        terminal.send_keys("\x15").submit_line("/diff", "a.txt +1 -1").submit_line("/undo", "Undid 1 turn");
    }
}

#[test]
fn new_session_resets_yolo_level() {
    let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a", ""), build_text_reply("done")]);
    env.build_hame_command(&["--mode", "line"]).stdin("/yolo\n/new\nwrite it\n").assert().code(6);
    assert!(!env.has_path("a"));
}

#[test]
fn fork_does_not_inherit_session_name() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let stdout = env
        .build_hame_command(&["--mode", "line"])
        .stdin("hi\n/name mine\n/fork\n/resume mine\n")
        .assert()
        .success()
        .get_stdout();
    assert_contains(&stdout, "Resumed");
}

#[test]
fn undo_stops_at_clear() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("ok")]);
    let stdout = env.build_hame_command(&["--mode", "line"]).stdin("hi\n/clear\n/undo\n").assert().get_stdout();
    assert_contains(&stdout, "no turn to undo since /clear");
}
