//! Line mode, on limited terminals and over a pipe.

use std::io::{BufRead, BufReader, Write};

use snapbox::str;

use super::*;

const TABLE: &str = "| Name | Size |\n|---|---|\n| a | 1 |\n| b | 2 |";

#[test]
fn dumb_or_zero_size_terminal_receives_no_escape_sequences() {
    for (term_name, size, mode) in [("dumb", (80, 24), "inline"), ("xterm", (0, 0), "alt"), ("", (80, 24), "line")] {
        let (env, server) = TestEnvironment::with_model([build_blocking_command_call(), build_text_reply(TABLE)]);
        let terminal = env.spawn_in_terminal(term_name, size, &[HAME_BINARY, "--no-sandbox", "--mode", mode]);
        terminal
            .wait_until_idle()
            .send_keys("gox")
            .wait_for_text("> gox")
            .send_keys("\x7f\r")
            .wait_for_text("n [reason]:")
            .send_keys("y\r");
        terminal.wait_for_text("waiting 2").send_keys("typed meanwhile\r").wait_for_text("\nqueued: typed meanwhile\n");
        env.write_file("go", "");
        terminal
            .wait_for_text("Name: a\nSize: 1\n\nName: b\nSize: 2")
            .wait_until_idle()
            .submit_line("/copy", "needs a terminal");
        assert_eq!(
            (terminal.send_keys("\x04").wait_for_exit(), server.get_last_request().get_text_by_role("user")),
            (0, "go\ntyped meanwhile".into())
        );
        let raw_output = terminal.wait_for_text("--resume").wait_for_text("> go\n").get_raw_output();
        assert!(raw_output.is_ascii() && !raw_output.contains('\x1b'), "{raw_output:?}");
    }
}

#[test]
fn turn_output_is_append_only_on_capable_terminal() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("seq 20"),
        build_text_reply(format!("# Title\n\n**Bold** and `code`.\n\n{TABLE}")),
    ]);
    let raw_output = env.start_repl("line", UNRESTRICTED_FLAGS).submit_line("go", "context 1%").get_raw_output();
    let turn_output = &raw_output[raw_output.find("#1").unwrap()..raw_output.find("context 1%").unwrap()];
    assert!(turn_output.is_ascii() && !turn_output.replace("\r\n", "").contains(char::is_control), "{turn_output:?}");
    assert_contains(turn_output, "# Title\r\n\r\nBold and `code`.");
}

#[test]
fn piped_input_runs_multi_turn_conversation() {
    let (env, server) =
        TestEnvironment::with_model([call_tool("ls", json!({})), build_text_reply("One."), build_text_reply("Two.")]);
    let input = "first\r\n\n/safe\nsecond \\\nline";
    env.build_hame_command(&["--mode", "line"]).stdin(input).assert().success().stderr_eq("").stdout_eq(str![[r#"
hame [..], anthropic/[..], api key, default

> first

#1 ok ls, [..]

One.

anthropic/[..], api key, default, [..] up, [..] down, $[..], context 1%

> /safe
safe: reading only, with commands such as git log too

> second
  line

Two.

anthropic/[..], safe, [..]

Resume this session with: hame --resume [..]

"#]]);
    assert_contains(&server.get_last_request().get_text_by_role("user"), "second \nline");
}

#[test]
fn piped_approval_ignores_lines_sent_before_prompt() {
    let write = |path| call_tool("write", json!({"path": path, "content": ""}));
    let (env, server) =
        TestEnvironment::with_model([write("a"), build_text_reply("One."), write("b"), build_text_reply("Two.")]);
    let mut child = env.spawn_hame(&["--mode", "line"]);
    let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    input.write_all(b"go\nn early\n").unwrap();
    let mut lines = output.lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("y once")));
    input.write_all(b"y\n").unwrap();
    drop(input);
    assert!(lines.last().unwrap().contains("--resume"));
    let process_output = child.wait_with_output().unwrap();
    assert_eq!((process_output.status.code(), env.has_path("a"), env.has_path("b")), (Some(6), true, false));
    assert_eq!(server.get_last_request().get_text_by_role("user"), "go\nn early");
}

#[test]
fn piped_repl_exits_with_status_of_last_turn() {
    let (env, _server) =
        TestEnvironment::with_model([ScriptedReply::from_error(401, "authentication_error", "bad key")]);
    env.build_hame_command(&["--mode", "line"]).stdin("go\n").assert().code(3).assert_stderr_contains("bad key");
}

#[test]
fn piped_repl_without_model_warns_and_succeeds() {
    assert_contains(
        &TestEnvironment::new()
            .build_hame_command(&["--mode", "line"])
            .stdin("/help\n")
            .assert()
            .success()
            .get_stdout(),
        "no model is connected",
    );
}
