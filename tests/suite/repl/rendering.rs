//! Transcript rendering: colors, collapsed entries, failures, tables, progress and the status line.

use std::time::Duration;

use vt100::Color;

use super::*;
use crate::support::terminal::*;

const STYLED_MODES: [&str; 2] = ["inline", "alt"];
const MAGENTA: Color = Color::Idx(5);
const GREEN: Color = Color::Idx(2);

#[test]
fn code_is_highlighted_in_streams_and_diffs() {
    for mode in STYLED_MODES {
        let code = "```rust\n/* one\ntwo */\n  let name = \"text\"; more";
        let (env, _server) = TestEnvironment::with_model([
            build_write_tool_call("a.py", "import os\n"),
            build_stalled_stream_reply(code),
        ]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal.send_keys("go\r").wait_for_text(code);
        assert_eq!([terminal.find_cell("let").fgcolor(), terminal.find_cell("\"text").fgcolor()], [MAGENTA, GREEN]);
        assert!(terminal.find_cell("two").dim() && terminal.find_cell("name =").fgcolor() == Color::Default);
        assert_eq!(
            [terminal.find_cell("import").fgcolor(), terminal.find_cell("+ import").fgcolor()],
            [MAGENTA, GREEN]
        );
    }
}

#[test]
fn reads_and_reasoning_are_collapsed_until_ctrl_o() {
    for mode in STYLED_MODES {
        let thinking = format!("First thought. {}\nLast thought.", "More of it. ".repeat(30));
        let read_calls =
            build_read_tool_call("a.txt").with_call("grep", json!({"pattern": "fox"})).with_thinking(&thinking);
        let (env, _server) = TestEnvironment::with_model([
            read_calls,
            build_read_tool_call("b.txt"),
            build_read_tool_call("missing"),
            build_text_reply("Done."),
        ]);
        env.write_file("a.txt", SAMPLE_TEXT);
        env.write_file("b.txt", SAMPLE_TEXT);
        let terminal = env.spawn_in_terminal("xterm", (80, 50), &[HAME_BINARY, "--mode", mode]);
        terminal
            .wait_until_idle()
            .submit_line("go", "Done.")
            .wait_for_text("✓ 2 reads, 1 search a.txt, fox, b.txt · #1-3\n✗ read missing");
        assert_not_contains(
            &terminal.wait_for_text("First thought.").wait_for_text("… Ctrl-O shows all").get_text(),
            "Last thought.",
        );
        terminal
            .send_keys("\x0f")
            .wait_for_text("Last thought.")
            .wait_for_text("✓ read a.txt · 3 lines")
            .wait_for_text("✓ grep fox");
    }
}

#[test]
fn user_message_is_highlighted() {
    for mode in STYLED_MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("An answer.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.submit_line("my words", "An answer.");
        assert!(terminal.find_cell("› my words").inverse() && terminal.find_cell("my words").bold());
    }
}

#[test]
fn failed_command_excerpt_includes_error_lines() {
    for mode in MODES {
        let blank_lines_call =
            build_bash_tool_call("printf 'the %s\\n\\n\\n\\n\\n\\n\\n\\n\\n\\n\\n\\n\\n \\nbye\\n' cause; exit 1");
        let early_error_call = build_bash_tool_call("echo Error: $((6*7)); seq 101 140; exit 1");
        let (env, _server) =
            TestEnvironment::with_model([blank_lines_call, early_error_call, build_text_reply("Done.")]);
        let terminal =
            env.spawn_in_terminal("xterm", (80, 50), &[&[HAME_BINARY, "--mode", mode], UNRESTRICTED_FLAGS].concat());
        terminal
            .wait_until_idle()
            .submit_line("go", "Done.")
            .wait_for_text("    the cause\n    bye\n")
            .wait_for_text("    Error: 42\n");
        terminal.wait_for_text("    140\n");
    }
}

#[test]
fn table_shrinks_prose_column_first() {
    let prose = "words that go on and on, ".repeat(8);
    let table = format!("| File | Kind | Why |\n|-|-|-|\n| src/some/long/path/to/a_file.rs | two words | {prose} |");
    let (env, _server) = TestEnvironment::with_model([build_text_reply(table + "\n\nDone.")]);
    env.start_repl("inline", &[])
        .submit_line("go", "Done.")
        .wait_for_text("\nsrc/some/long/path/to/a_file.rs  two words  words that go");
}

#[test]
fn inline_mode_always_shows_one_status_line() {
    const STATUS: &str = "project (main) · claude-opus-5-6 · default · ctx ";
    let first_reply = ScriptedReply { input_tokens: Some(50_000), ..build_write_tool_call("a", "") };
    let (env, _server) =
        TestEnvironment::with_model([first_reply, build_stalled_stream_reply(&generate_numbered_rows(40))]);
    let terminal = env.start_repl("inline", &[]);
    terminal
        .wait_for_text(STATUS)
        .send_keys("go")
        .wait_for_text("› go\n")
        .wait_for_text(STATUS)
        .send_keys("\r")
        .wait_for_text("Allow write?");
    terminal
        .wait_for_text(&format!("{STATUS}26% · $0.2"))
        .send_keys("y\r")
        .wait_for_text("row 40.")
        .wait_for_text(STATUS);
    terminal.send_keys(ESC).wait_for_text("Interrupted.").wait_until_idle().wait_for_text(STATUS);
    assert_eq!(terminal.get_text().matches(STATUS).count(), 1);
}

#[test]
fn status_line_repaint_count_is_bounded_during_stream() {
    let text = "Some **bold** words, `code` and a line of prose that is about as long as a row is wide, or so.\n\n";
    let text = text.repeat(80) + "finished";
    let (env, _server) = TestEnvironment::with_model([ScriptedReply {
        event_delay: Duration::from_millis(1),
        ..build_text_reply(&text)
    }]);
    let terminal = env.spawn_in_terminal("xterm", (100, 60), &[HAME_BINARY]);
    let offset = terminal.wait_until_idle().wait_for_text("ctx").count_output_bytes();
    terminal.submit_line("go", "finished");
    let repaint_count = terminal.get_raw_output()[offset..].matches(" · ctx ").count();
    assert!(repaint_count < 40, "the status was written {repaint_count} times for 160 rows");
    assert_eq!(terminal.get_text().matches("wide, or so.\n\n").count(), 80);
}

#[test]
fn streaming_call_shows_name_path_and_size() {
    for mode in STYLED_MODES {
        let large_write = ScriptedReply {
            delta_chars: 500,
            stall_after: Some(8),
            ..build_write_tool_call("a/big.txt", &"x".repeat(9000))
        };
        let (env, _server) = TestEnvironment::with_model([large_write]);
        env.start_repl(mode, &[])
            .send_keys("go\r")
            .wait_for_text("• write a/big.txt · ")
            .wait_for_text(" KB")
            .send_keys(ESC)
            .wait_for_text_removal("• write");
    }
}

#[test]
fn elapsed_time_resets_for_each_command() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("until [ -e first ]; do sleep 0.02; done"),
        build_blocking_command_call(),
    ]);
    let terminal = env.start_repl("inline", UNRESTRICTED_FLAGS);
    terminal.send_keys("go\r").wait_for_text("Running 2s");
    let offset = terminal.count_output_bytes();
    env.write_file("first", "");
    terminal.wait_for_text("waiting 2").wait_for_bytes(offset, " 0s · Esc interrupts");
}

#[test]
fn each_sub_agent_has_progress_line() {
    for mode in STYLED_MODES {
        let server = MockServer::with_script(|request, index| match request.get_text_by_role("user").as_str() {
            _ if index == 0 => {
                call_tool("agent", json!({"task": "Left part"})).with_call("agent", json!({"task": "Right part"}))
            }
            _ if !request.get_tool_results().is_empty() => build_stalled_stream_reply("…"),
            task => ScriptedReply {
                input_tokens: Some(2000),
                ..build_read_tool_call(if task.contains("Left") { "l.txt" } else { "r.txt" })
            },
        });
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_text("• agent Left part · read l.txt · 2k tokens\n");
        terminal.wait_for_text("• agent Right part · read r.txt · 2k tokens\n");
    }
}
