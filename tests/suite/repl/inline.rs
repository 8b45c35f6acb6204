//! Inline mode, and `-p` on a terminal, which uses the same renderer.

use std::time::Duration;

use super::*;
use crate::support::terminal::*;

#[test]
fn turn_output_matches_transcript_snapshot() {
    let reply = "## Plan\n\n- an item that is long enough to need a second row in this pane\n\n```sh\n  x=*a*\n```\n\n\
                 | Name | N |\n|---|--:|\n| `a` | 1 |\n| bb | 200 |\n";
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("echo out; exit 3"),
        ScriptedReply { input_tokens: Some(900), ..build_text_reply(reply) },
    ]);
    let terminal = env.spawn_in_terminal("xterm", (60, 20), &[HAME_BINARY, "--no-sandbox"]);
    terminal
        .wait_until_idle()
        .send_keys("go\r")
        .wait_for_text("Allow bash?")
        .submit_line("y", "200")
        .send_keys("next")
        .wait_for_text("› next");
    snapbox::assert_data_eq!(
        terminal.get_text(),
        snapbox::str![[r#"
hame [..]

› go

✗ bash echo out; exit 3 · exit code 3[..] · #1
    out

Plan

• an item that is long enough to need a second row in this
  pane

```sh
  x=*a*
```

Name    N
────  ───
a       1
bb    200

› next
  project (main) · claude-[..] · default · ctx 1% · $[..]
"#]]
    );
}

#[test]
fn typing_and_resizing_during_stream_duplicate_no_lines() {
    let (env, _server) = TestEnvironment::with_model([ScriptedReply {
        event_delay: Duration::from_millis(3),
        ..build_text_reply(generate_numbered_rows(150))
    }]);
    let terminal = env.start_repl("inline", &[]);
    terminal
        .send_keys("go\r")
        .wait_for_text("row 10.")
        .send_keys("my dra")
        .wait_for_text("row 60.")
        .set_pty_size(50, 24);
    // The emulator cannot disable auto-wrap, so resize the emulator only after the footer has been redrawn at the new
    // width.
    terminal.wait_for_text("… · default").resize_terminal(50, 24);
    terminal.send_keys("ft").wait_for_text("row 100.").resize_terminal(90, 30);
    let text = terminal.wait_for_text("row 150.").wait_until_idle().wait_for_text("› my draft").get_text();
    assert_contains(&text, &generate_numbered_rows(150));
    assert_eq!((text.matches("row ").count(), text.matches("my dra").count()), (150, 1), "{text}");
    assert!(terminal.get_raw_output().matches("77.").count() <= 1, "finished text was written again");
}

#[test]
fn resize_at_prompt_preserves_transcript() {
    let (env, server) =
        TestEnvironment::with_model([build_text_reply(generate_numbered_rows(5)), build_text_reply("Heard.")]);
    let (terminal, draft) = (env.start_repl("inline", &[]), "word ".repeat(30) + "end");
    terminal.submit_line("go", "row 5.").send_keys(&draft).wait_for_text("end");
    for columns in [30, 200] {
        let offset = terminal.count_output_bytes();
        terminal.resize_terminal(columns, 24);
        terminal.wait_for_bytes(offset, "end").wait_for_text(&generate_numbered_rows(5)).wait_for_text("anthropic");
    }
    terminal.submit_line("", "Heard.");
    assert_eq!(server.get_last_request().get_text_by_role("user"), format!("go\n{draft}"));
}

#[test]
fn footer_is_drawn_and_erased_below_partial_line() {
    let (env, _server) = TestEnvironment::with_model([build_stalled_stream_reply("Words so far **and an open")]);
    let terminal = env.start_repl("inline", &[]);
    terminal
        .send_keys("go\r")
        .wait_for_text("Words so far\n")
        .wait_for_text("Esc interrupts")
        .send_keys("draft")
        .wait_for_text("› draft");
    terminal
        .send_keys(ESC)
        .wait_for_text("Words so far **and an open\n\nInterrupted.")
        .wait_for_text_removal("Esc interrupts");
}

#[test]
fn code_lines_are_not_hard_wrapped() {
    let code = format!("\tlet x = [{}];", "1, ".repeat(60));
    let (env, _server) = TestEnvironment::with_model([ScriptedReply {
        delta_chars: 1000,
        ..build_text_reply(format!("```\n{code}\n```"))
    }]);
    assert_contains(
        &env.start_repl("inline", &[]).submit_line("go", "];\n```").get_raw_output(),
        &format!("\r\n{code}\r\n"),
    );
}

#[test]
fn approval_exceeding_screen_height_is_printed_completely() {
    let (env, _server) = TestEnvironment::with_model([
        call_tool("write", json!({"path": "a", "content": generate_numbered_rows(100)})),
        build_text_reply("Done."),
    ]);
    let terminal = env.start_repl("inline", &[]);
    terminal
        .send_keys("go\r")
        .wait_for_text("allow?")
        .wait_for_text("  1 + row 1.")
        .wait_for_text("100 + row 100.")
        .wait_for_text("starts further up")
        .submit_line("y", "Done.");
    assert_eq!(terminal.get_text().matches("row 5.").count(), 1);
}

#[test]
fn prompt_suggests_from_input_history() {
    let (env, server) = TestEnvironment::with_model(["A1", "A2"].map(build_text_reply));
    env.write_settings(&json!({"editMode": "vi"}));
    let terminal = env.start_repl("inline", &[]);
    terminal
        .submit_line("explain this", "A1")
        .send_keys("ex")
        .wait_for_text("\n\n› explain this\n\nA1")
        .send_keys(RIGHT)
        .submit_line("", "A2");
    assert_eq!(server.get_last_request().get_text_by_role("user"), "explain this\nexplain this");
}

#[test]
fn prompt_supports_vi_keys() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("A1")]);
    env.write_settings(&json!({"editMode": "vi"}));
    env.start_repl("inline", &[]).send_keys("wrong right").wait_for_text("wrong right").submit_line("\x1b0dw", "A1");
    assert_eq!(server.get_last_request().get_text_by_role("user"), "right");
}

#[test]
fn slash_menu_is_erased_after_selection() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("unused")]);
    let terminal = env.start_repl("inline", &[]);
    terminal
        .send_keys("/")
        .wait_for_text("▸ /help")
        .send_keys("co")
        .wait_for_text("▸ /compact")
        .send_keys(DOWN)
        .wait_for_text("▸ /context");
    terminal.submit_line("", "tokens are used").wait_for_text_removal("▸").wait_for_text("\n\n› /context\n");
}

#[test]
fn long_turn_completion_rings_bell_and_sets_title() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("sleep 10"), build_text_reply("Done.")]);
    env.start_repl("inline", UNRESTRICTED_FLAGS)
        .send_keys("go\r")
        .wait_for_bytes(0, "\x1b]2;hame: working")
        .wait_for_bytes(0, "hame: done · project\x1b\\\x07");
}

#[test]
fn print_mode_renders_markdown_and_calls_on_terminal() {
    let env = TestEnvironment::new();
    let terminal = env.spawn_in_terminal("xterm", (100, 40), &[HAME_BINARY, "--demo"]);
    assert_eq!(terminal.wait_for_exit(), 0);
    terminal
        .wait_for_text("✗ bash sh test.sh · exit code 1")
        .wait_for_text("5 +   total=$((total + n))")
        .wait_for_text("Fixed: total.sh subtracted");
}

#[test]
fn print_mode_writes_no_escape_sequences_on_dumb_terminal() {
    let env = TestEnvironment::new();
    let terminal = env.spawn_in_terminal("dumb", (100, 40), &[HAME_BINARY, "--demo"]);
    assert_not_contains(
        &terminal.wait_for_text("#3 ok edit total.sh, +1 -1").wait_for_text("passes now.").get_raw_output(),
        "\x1b",
    );
}

#[test]
fn print_mode_writes_progress_to_redirected_stderr() {
    let (env, _server) = TestEnvironment::with_model([
        build_text_reply("Looking.").with_call("ls", json!({})),
        build_text_reply("**Found** it."),
    ]);
    let terminal = env.spawn_in_terminal("xterm", (80, 24), &["sh", "-c", r#"exec "$0" -p go 2>log"#, HAME_BINARY]);
    assert_eq!(
        (terminal.wait_for_exit(), terminal.wait_for_text("it.").get_text()),
        (0, "Looking.\n\nFound it.".into())
    );
    assert_eq!(env.read_file("log"), "> ls \n");
}
