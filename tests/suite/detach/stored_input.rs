//! The queue and the draft after the session's process ends.

use super::*;

/// Waits until the stored drafts contain `expected`.
#[track_caller]
fn wait_until_stored(env: &TestEnvironment, expected: &str) {
    let database = rusqlite::Connection::open(env.home.join("state/sessions.db")).unwrap();
    let query = "SELECT count(*) FROM facts WHERE kind = 'draft' AND instr(value, ?)";
    wait_until("the input is stored", || database.query_row(query, [expected], |row| row.get(0)) == Ok(1));
}

#[test]
fn queue_and_draft_survive_kill_and_terminal_is_restored() {
    let (env, server) = TestEnvironment::with_model([build_stalled_reply("Words"), build_text_reply("Heard.")]);
    let terminal = env.start_repl("alt", &[]);
    terminal.send_keys("go\r").wait_for_text("Words").send_keys("in the queue\rmy draft");
    wait_until_stored(&env, "my draft");
    kill_session(&wait_for_session(&env, "state", "working"));
    assert_eq!(terminal.wait_for_text("was killed").wait_for_exit(), 1);
    assert!(terminal.is_restored());
    let terminal = env.start_repl("inline", &["-c"]);
    terminal.wait_for_text("my draft").submit_line("", "Heard.").send_keys("\x04").wait_for_exit();
    assert_contains(&server.get_last_request().get_text_by_role("user"), "in the queue\nmy draft");
    assert_eq!(
        env.start_repl("inline", &["-c"]).wait_for_text("Ask anything").get_text().matches("my draft").count(),
        1
    );
}

#[test]
fn sent_message_survives_kill() {
    let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a.txt", "new")]);
    let id = env.start_detached_session(&["go"]);
    env.run_hame(&["wait", &id]).code(6);
    env.run_hame(&["send", &id, "sent words"]).success();
    kill_session(&wait_for_session(&env, "state", "waiting"));
    env.start_repl("inline", &["-c"]).wait_for_text("sent words");
}

#[test]
fn draft_of_first_message_moves_to_next_new_session() {
    for mode in MODES {
        let (env, _server) = TestEnvironment::with_model([build_text_reply("unused")]);
        let terminal = env.start_repl(mode, &[]);
        terminal.send_keys("unsent words");
        wait_until_stored(&env, "unsent words");
        let row = wait_for_session(&env, "state", "idle");
        let concurrent = env.start_repl("inline", &[]);
        concurrent.wait_for_text("Ask anything").send_keys("\x04").wait_for_exit();
        kill_session(&row);
        env.start_repl(mode, &[]).wait_for_text("unsent words");
    }
}

#[test]
fn idle_hangup_ends_process_and_stores_draft() {
    let (env, _server) = TestEnvironment::with_model([build_text_reply("Heard.")]);
    let terminal = env.start_repl("inline", &[]);
    terminal.submit_line("go", "Heard.").send_keys("my draft").wait_for_text("my draft");
    terminal.close_pty_and_wait_for_exit();
    wait_until_no_session_is_live(&env);
    env.start_repl("alt", &["-c"]).wait_for_text("my draft");
}
