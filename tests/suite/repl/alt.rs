//! The REPL's alternate-screen mode.

use super::*;
use crate::support::terminal::*;

#[test]
fn scrolled_viewport_is_stable_and_counts_new_rows() {
    let first_reply = ScriptedReply { text: generate_numbered_rows(100), ..build_blocking_command_call() };
    let (env, _server) = TestEnvironment::with_model([first_reply, build_text_reply("new one\nnew two")]);
    let terminal = env.start_repl("alt", UNRESTRICTED_FLAGS);
    terminal
        .send_keys("go\r")
        .wait_for_text("waiting 2")
        .send_keys(PAGE_UP)
        .wait_for_text_removal("row 100.")
        .wait_for_text("more below");
    terminal
        .send_keys(&"\x1b[<64;5;5M".repeat(40))
        .wait_for_text("› go\n\nrow 1.")
        .send_keys("\x1b[<65;5;5M")
        .wait_for_text_removal("hame 0.");
    env.write_file("go", "");
    terminal
        .wait_for_text("4 new below")
        .wait_for_text("row 1.")
        .send_keys(ESC)
        .wait_for_text("new one\nnew two")
        .wait_for_text_removal("below");
    assert_not_contains(&terminal.get_text(), "Interrupted");
}

#[test]
fn latest_call_is_expanded_and_keys_toggle_others() {
    let (env, _server) = TestEnvironment::with_model([
        build_bash_tool_call("seq 101 110"),
        build_bash_tool_call("seq 201 202"),
        build_text_reply("Done."),
    ]);
    let terminal = env.start_repl("alt", UNRESTRICTED_FLAGS);
    assert_not_contains(&terminal.submit_line("go", "Done.").wait_for_text("    201\n    202").get_text(), "    110");
    terminal.send_keys("\x10\x10").send_keys(RIGHT).wait_for_text("    101\n").wait_for_text("    110\n");
    assert!(terminal.find_cell("seq 101").inverse());
    terminal
        .send_keys(LEFT)
        .wait_for_text_removal("    101")
        .send_keys("\x0e")
        .send_keys(LEFT)
        .wait_for_text_removal("    201")
        .send_keys("\r")
        .wait_for_text("    201");
}

#[test]
fn text_reflows_on_resize() {
    let (env, _server) =
        TestEnvironment::with_model([build_text_reply("alpha beta gamma delta epsilon zeta eta theta")]);
    let terminal = env.start_repl("alt", &[]);
    terminal.submit_line("go", "zeta eta theta").resize_terminal(20, 20);
    terminal.wait_for_text("alpha beta gamma\ndelta epsilon zeta\neta theta\n").resize_terminal(80, 24);
    terminal.wait_for_text("alpha beta gamma delta epsilon zeta eta theta\n");
}

#[test]
fn repaint_writes_only_changed_rows() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply(generate_numbered_rows(100))]);
    let terminal = env.start_repl("alt", &[]);
    let offset = terminal.submit_line("go", "row 100.").send_keys("a").wait_for_text("› a").count_output_bytes();
    terminal.send_keys("b").wait_for_text("› ab");
    assert_not_contains(&terminal.get_raw_output()[offset..], "row");
    terminal.send_keys("\x1b[<64;5;5M").wait_for_text_removal("row 100.").wait_for_text("more below");
    assert_eq!(terminal.get_raw_output()[offset..].matches("row").count(), 3);
    assert_contains(&terminal.get_text(), &generate_numbered_rows(98)[generate_numbered_rows(80).len()..]);
}

#[test]
fn completion_menu_lists_commands_and_files() {
    let (env, server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    env.write_file("src/alpha.rs", "");
    env.write_file("src/beta.rs", "");
    let terminal = env.start_repl("alt", &[]);
    terminal
        .send_keys("/")
        .wait_for_text("▸ /help")
        .send_keys(ESC)
        .wait_for_text_removal("▸")
        .send_keys("\x15look at @")
        .wait_for_text("▸ src/")
        .send_keys("\t");
    terminal
        .wait_for_text("▸ src/alpha.rs")
        .send_keys(DOWN)
        .wait_for_text("▸ src/beta.rs")
        .send_keys("\r")
        .wait_for_text_removal("▸")
        .submit_line("", "Heard.");
    assert!(server.get_last_request().get_text_by_role("user").starts_with("look at @src/beta.rs\n"));
}
