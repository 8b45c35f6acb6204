//! Tests one table of editing keys in every REPL mode and every state that accepts text.

use super::*;
use crate::support::terminal::*;

const LONG_PASTE: &str = "\x1b[200~1\r2\r3\r4\r5\r6\r7\r8\r9\r10\r11\r12\r13\x1b[201~";

/// Each case has a name, a key sequence and the expected text.
#[rustfmt::skip]
const EDIT_CASES: &[(&str, &[&str], &str)] = &[
    ("Left and Right", &["ac", LEFT, "b", RIGHT, "d"], "abcd"),
    ("Ctrl-B and Ctrl-F", &["ac", "\x02", "b", "\x06", "d"], "abcd"),
    ("Home and End", &["b", "\x1b[H", "a", "\x1b[F", "c", "\x1bOH", "0", "\x1b[4~", "d"], "0abcd"),
    ("Ctrl-A and Ctrl-E", &["b", "\x01", "a", "\x05", "c"], "abc"),
    ("Alt-B and Alt-F", &["a b c", "\x1bb", "\x1bb", "<", "\x1bf", ">"], "a <b> c"),
    ("Ctrl-Left and Ctrl-Right", &["a b c", "\x1b[1;5D", "\x1b[1;5D", "<", "\x1b[1;5C", ">"], "a <b> c"),
    ("Backspace and Ctrl-H", &["aé字", "\x7f", "\x08", "b"], "ab"),
    ("Delete and Ctrl-D", &["abc", "\x01", "\x1b[3~", "\x04"], "c"),
    ("Ctrl-W", &["a b-c", "\x17", "d"], "a d"),
    ("Alt-Backspace", &["a b-c", "\x1b\x7f", "d"], "a b-d"),
    ("Alt-D", &["ab-c", "\x01", "\x1bd"], "-c"),
    ("Ctrl-U and Ctrl-Y", &["ab", "\x15", "c", "\x19"], "cab"),
    ("Ctrl-K and Ctrl-Y", &["ab", LEFT, "\x0b", "\x01", "\x19"], "ba"),
    ("Ctrl-T", &["acb", "\x14"], "abc"),
    ("Alt-U, Alt-L and Alt-C", &["ab CD ef", "\x01", "\x1b[117;3u", "\x1b[108;3u", "\x1b[99;3u"], "AB cd Ef"),
    ("Ctrl-_", &["a b", "\x17", "\x1f"], "a b"),
    ("Shift-Enter in kitty's form", &["a", "\x1b[13;2u", "b"], "a\nb"),
    ("Shift-Enter in xterm's form", &["a", "\x1b[27;2;13~", "b"], "a\nb"),
    ("Alt-Enter", &["a", "\x1b\r", "b"], "a\nb"),
    ("Ctrl-J in kitty's form", &["a", "\x1b[106;5u", "b"], "a\nb"),
    ("Up and Down", &["ab", "\x1b\r", "cd", UP, "1", DOWN, "2"], "ab1\ncd2"),
    ("control keys in kitty's form, with Num Lock", &["b", "\x1b[97;133u", "a", "\x1b[101;5u", "\x1b[57400;129u"], "ab1"),
    ("Ctrl-A and Ctrl-E on a Russian layout", &["b", "\x1b[1092;5u", "a", "\x1b[27;5;1091~", "c"], "abc"),
    ("Ctrl-A on a Greek layout, with its base key", &["b", "\x1b[945::97;5u", "a"], "ab"),
    ("function keys", &["a", "\x1bOP", "\x1b[24~", "\x1b[15;2~", "\x1b[[A", "\x1b[57376u", "\x1b[2$", "b"], "ab"),
    ("reports", &["a", "\x1b[I", "\x1b[?62;4c", "\x1b[12;40R", "\x1b[<0;3;4M", "\x1b[27;6;97~", "b"], "ab"),
    ("answers to queries", &["a", "\x1b]11;rgb:0/0/0\x07", "\x1bP>|xterm\x1b\\", "b"], "ab"),
];

/// Cases for paste labels, which occur only in messages, not in answers.
#[rustfmt::skip]
const PASTE_LABEL_EDIT_CASES: &[(&str, &[&str], &str)] = &[
    ("Backspace on a label", &["a", LONG_PASTE, "\x7f", "b"], "ab"),
    ("Backspace after more typing", &["a", LONG_PASTE, "xy", "\x7f", "\x7f", "\x7f", "b"], "ab"),
    ("Delete on a label", &["a", LONG_PASTE, "b", "\x01", RIGHT, "\x1b[3~"], "ab"),
    ("Ctrl-W on a label", &["a ", LONG_PASTE, "\x17", "b"], "a b"),
    ("Left and Right over a label", &[LONG_PASTE, LEFT, "<", RIGHT, ">"], "<1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13>"),
];

/// Sends `keys` one at a time, then Enter. The result must not depend on how the keys are batched into reads.
fn send_keys_and_enter(terminal: &TestTerminal, keys: &[&str]) {
    for key in keys {
        terminal.send_keys(key);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    terminal.send_keys("\r");
}

#[test]
fn editing_keys_work_at_idle_prompt() {
    for mode in MODES {
        let server = MockServer::with_script(|_, index| build_text_reply(format!("Heard {index}.")));
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        let terminal = env.start_repl(mode, &[]);
        for (index, (name, keys, text)) in EDIT_CASES.iter().chain(PASTE_LABEL_EDIT_CASES).enumerate() {
            send_keys_and_enter(&terminal, keys);
            terminal.wait_for_text(&format!("Heard {index}.")).wait_until_idle();
            assert!(
                server.get_last_request().get_text_by_role("user").ends_with(text),
                "{name} in {mode}: {}",
                server.get_last_request().get_text_by_role("user")
            );
        }
        let expected_texts: Vec<_> = EDIT_CASES.iter().chain(PASTE_LABEL_EDIT_CASES).map(|(.., text)| *text).collect();
        assert_eq!(server.get_last_request().get_text_by_role("user"), expected_texts.join("\n"), "{mode}");
    }
}

#[test]
fn editing_keys_work_during_turn() {
    for mode in MODES {
        let (env, server) =
            TestEnvironment::with_model([build_stalled_stream_reply("Still going"), build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_text("Still going");
        for (_, keys, _) in EDIT_CASES.iter().chain(PASTE_LABEL_EDIT_CASES) {
            send_keys_and_enter(&terminal, keys);
        }
        terminal.send_keys("\x1b[27u").wait_for_text("Interrupted.").wait_until_idle().submit_line("", "Heard.");
        let expected_texts: Vec<_> = EDIT_CASES.iter().chain(PASTE_LABEL_EDIT_CASES).map(|(.., text)| *text).collect();
        assert_contains(&server.get_last_request().get_text_by_role("user"), &expected_texts.join("\n"));
    }
}

#[test]
fn editing_keys_work_in_question_answer() {
    for mode in MODES {
        let server =
            MockServer::with_script(|_, index| call_tool("ask", json!({"question": format!("Number {index}?")})));
        let mut env = TestEnvironment::new();
        env.connect_server(&server);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("go\r").wait_for_bytes(0, "\x07");
        for (index, (name, keys, text)) in EDIT_CASES.iter().enumerate() {
            let offset = terminal.count_output_bytes();
            send_keys_and_enter(&terminal, keys);
            // The next question emits BEL.
            terminal.wait_for_bytes(offset, "\x07");
            let result = &server.get_last_request().get_tool_results()[index];
            assert!(result.ends_with(text), "{name} in {mode}: {result}");
        }
    }
}

#[test]
fn ctrl_j_inserts_newline_in_inline_and_alt_modes() {
    for mode in ["inline", "alt"] {
        let (env, server) = TestEnvironment::with_model([build_blocking_command_call(), build_text_reply("Heard.")]);
        let terminal = env.start_repl(mode, UNRESTRICTED_FLAGS);
        terminal
            .wait_for_text("Ask anything")
            .send_keys("a\nb\r")
            .wait_for_text("waiting 2")
            .send_keys("c\nd\r")
            .wait_for_text("queued");
        env.write_file("go", "");
        terminal.wait_for_text("Heard.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "a\nb\nc\nd");
    }
}

#[test]
fn input_typed_before_startup_is_sent() {
    for mode in MODES {
        let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
        let script = r#"echo ready; until [ -e go ]; do sleep 0.02; done; exec "$0" --mode "$1""#;
        let terminal = env.spawn_in_terminal("xterm", (80, 24), &["sh", "-c", script, HAME_BINARY, mode]);
        terminal.wait_for_text("ready").send_keys("early\r").wait_for_text("early");
        env.write_file("go", "");
        terminal.wait_for_text("Heard.");
        assert_eq!(server.get_last_request().get_text_by_role("user"), "early");
    }
}

#[test]
fn keyboard_protocols_are_enabled_and_reset() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_stalled_stream_reply("Still going")]);
        let terminal = env.start_repl(mode, &[]);
        terminal
            .wait_for_bytes(0, "\x1b[>5u\x1b[>4;1m")
            .send_keys("go\r")
            .wait_for_text("Still going")
            .send_keys("\x1b[99;5u");
        assert_eq!(
            terminal.wait_for_text("Interrupted.").wait_until_idle().send_keys("\x1b[100;5u").wait_for_exit(),
            0
        );
        terminal.wait_for_bytes(0, "\x1b[<u\x1b[>4m");
    }
}

#[test]
fn long_draft_wraps_at_words_and_up_moves_one_row() {
    let first_row = "abcdefgh ".repeat(8) + "abc";
    for (mode, is_busy) in [("inline", false), ("inline", true), ("alt", false), ("alt", true)] {
        let (env, _server) = TestEnvironment::with_model([if is_busy {
            build_stalled_stream_reply("Heard.")
        } else {
            build_text_reply("Heard.")
        }]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("earlier\r").wait_for_text("Heard.");
        if !is_busy {
            terminal.wait_until_idle();
        }
        for word in first_row.split_inclusive(' ') {
            terminal.send_keys(word);
        }
        terminal.send_keys(" wrapped").wait_for_text(&format!("› {first_row}\n  wrapped"));
        terminal
            .send_keys(UP)
            .send_keys("X")
            .wait_for_text("› abcdefgXh")
            .send_keys(UP)
            .wait_for_text_removal("wrapped")
            .send_keys(DOWN)
            .wait_for_text("wrapped");
    }
}

#[test]
fn vi_commands_apply_to_draft_from_builtin_editor() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    env.write_settings(&json!({"editMode": "vi"}));
    let terminal = env.start_repl("inline", &[]);
    terminal.send_keys("wrong a/b right").wait_for_text("a/b right").submit_line("\x1b0df/", "Heard.");
    assert_eq!(server.get_last_request().get_text_by_role("user"), "b right");
}
