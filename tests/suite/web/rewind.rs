//! `/diff`, `/rewind` and `/redo` in the web front end.

use super::*;

#[test]
fn rewind_and_redo_revert_and_reapply_command_changes() {
    let (env, _server) = TestEnvironment::with_model([build_bash_tool_call("echo new > a"), build_text_reply("Done.")]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "make a");
    assert_contains(
        &web.submit_line_and_wait_until_idle(&session, "/diff").0.get_last_report(),
        r#""path":"a","added":1"#,
    );
    web.send_message(&session, "/rewind");
    for expected_choice in ["+1 -0  a", "Only the files"] {
        wait_until(expected_choice, || web.wait_for_question(&session).to_string().contains(expected_choice));
        web.answer_question(&session, &web.wait_for_question(&session), "0");
    }
    let mut tab = web.open_tab(&session);
    let state = tab.wait_for_state(|state| !get_returned_draft_texts(state).is_empty());
    assert_eq!((get_returned_draft_texts(&state), env.has_path("a")), (vec!["make a"], false));
    let (tab, _) = web.submit_line_and_wait_until_idle(&session, "/redo");
    assert_eq!(tab.collect_field("user", "content"), ["make a"]);
    assert_eq!(env.read_file("a"), "new\n");
}

#[test]
fn undo_conflict_asks_for_choice() {
    let (env, _server) = TestEnvironment::with_model([build_write_tool_call("a", "new\n"), build_text_reply("Done.")]);
    let web = WebServer::start(&env, &["web", "--yolo"]);
    let session = web.create_session();
    web.submit_line_and_wait_until_idle(&session, "make a");
    env.write_file("a", "mine\n");
    web.send_message(&session, "/undo");
    let question = web.wait_for_question(&session);
    assert_contains(&question.to_string(), "overwrite");
    assert!(env.has_path("a"));
    web.answer_question(&session, &question, "2");
    wait_until("the file is removed", || !env.has_path("a"));
}
